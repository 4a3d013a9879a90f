"""Loaders for the citation networks, PPI and the heterophilous graphs."""

import io
import json
import pickle
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from attncore.data.download import fetch
from attncore.data.graphs import (
    TEST,
    TRAIN,
    UNUSED,
    VALIDATION,
    Array,
    Graphs,
    compact,
    offsets,
    processed,
    undirected,
)
from attncore.errors import UserError

# Graphs, nodes, undirected edges and positive labels. Copies of PPI differ in their bytes and
# node order, so an archive is known by these counts instead of a checksum.
_PPI_COUNTS = {
    "train": (20, 44_906, 613_184, 1_670_496),
    "valid": (2, 6_514, 99_460, 232_177),
    "test": (2, 5_524, 80_988, 200_096),
}


def citation(name: str) -> Graphs:
    """Cora, Citeseer or Pubmed with the public split of Yang et al. (2016)."""

    def read(suffix: str) -> Any:
        path = fetch(f"planetoid/ind.{name}.{suffix}")  # checked before it is unpickled
        if suffix == "test.index":
            return np.loadtxt(path, dtype=np.int64)
        with warnings.catch_warnings(action="ignore"):  # the pickles name old SciPy modules
            return pickle.loads(path.read_bytes(), encoding="latin1")

    known, test, neighbours = read("allx"), read("test.index"), read("graph")
    num_nodes, num_train = len(neighbours), len(read("y"))
    rows = np.concatenate([np.arange(known.shape[0]), test])  # Citeseer leaves 15 nodes blank
    x = np.zeros((num_nodes, known.shape[1]), np.float32)
    x[rows] = sparse.vstack([known, read("tx")]).toarray()
    y, part = np.zeros(num_nodes, np.int64), np.full(num_nodes, UNUSED, np.int8)
    y[rows] = np.vstack([read("ally"), read("ty")]).argmax(1)
    part[:num_train], part[num_train : num_train + 500], part[test] = TRAIN, VALIDATION, TEST
    pairs = np.array([(node, other) for node, others in neighbours.items() for other in others])
    adjacency = undirected(pairs, num_nodes)
    return Graphs(sparse.csr_array(x), adjacency, offsets([num_nodes]), y, part, "multiclass")


def heterophilous(name: str) -> Graphs:
    """A graph of Platonov et al. (2023), with the first of its ten published splits."""
    with np.load(fetch(f"heterophilous/{name}.npz")) as arrays:
        x, y, pairs = arrays["node_features"], arrays["node_labels"], arrays["edges"]
    part = published_split(name, 0)
    structure = compact(x), undirected(pairs, len(x)), offsets([len(x)])
    if y.max() == 1:
        return Graphs(*structure, y[:, None].astype(np.float32), part, "binary")
    return Graphs(*structure, y, part, "multiclass")


def published_split(name: str, split: int) -> Array:
    with np.load(fetch(f"heterophilous/{name}.npz")) as arrays:
        masks = [arrays[f"{part}_masks"][split] for part in ("train", "val", "test")]
    return np.select(masks, [TRAIN, VALIDATION, TEST], UNUSED).astype(np.int8)


def ppi() -> Graphs:
    """The 24 protein interaction graphs, split 20 / 2 / 2."""
    arrays = processed(fetch("ppi/ppi.zip", "https://data.dgl.ai/dataset/ppi.zip"), read_ppi)
    adjacency = undirected(arrays["pairs"], len(arrays["x"]))
    y = arrays["y"].astype(np.float32)
    return Graphs(arrays["x"], adjacency, offsets(arrays["sizes"]), y, arrays["part"], "multilabel")


def read_ppi(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            parts = [_read_ppi_part(archive, name) for name in _PPI_COUNTS]
    except (zipfile.BadZipFile, zlib.error, LookupError, ValueError, EOFError) as error:
        problem = f"{path} is not a complete PPI archive ({error})"
        raise UserError(f"{problem}; remove it, and it is downloaded again") from error
    first = 0
    for index, part in enumerate(parts):
        part["pairs"] += first
        part["part"] = np.full(len(part["x"]), index, np.int8)
        first += len(part["x"])
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def _read_ppi_part(archive: zipfile.ZipFile, name: str) -> dict[str, Array]:
    members = {Path(member).name: member for member in archive.namelist()}
    x, y, graph = (
        np.load(io.BytesIO(archive.read(members[f"{name}_{key}.npy"])))
        for key in ("feats", "labels", "graph_id")
    )
    links = json.loads(archive.read(members[f"{name}_graph.json"]))["links"]
    order = np.argsort(graph, kind="stable")
    pairs = np.argsort(order)[np.array([(link["source"], link["target"]) for link in links])]
    pairs = np.column_stack(sparse.triu(undirected(pairs, len(x)), 1).nonzero()).astype(np.int64)
    sizes = np.unique(graph, return_counts=True)[1]
    counts = (len(sizes), len(x), len(pairs), int(y.sum()))
    if counts != _PPI_COUNTS[name] or x.shape[1:] != (50,) or y.shape != (len(x), 121):
        raise ValueError(
            f"its {name} graphs, nodes, edges and positive labels number {counts}, "
            f"not {_PPI_COUNTS[name]} with 50 features and 121 labels"
        )
    x, y = x[order].astype(np.float32), y[order].astype(bool)
    return {"x": x, "y": y, "pairs": pairs, "sizes": sizes}
