"""The datasets' sizes, counted from the files and kept beside the records."""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from attncore.data import catalog
from attncore.data.graphs import TEST, TRAIN, VALIDATION, Graphs
from attncore.files import write_whole
from attncore.runs.store import Store, published_dir

from .walks import inductive_walks

_PARTS = {"train": TRAIN, "validation": VALIDATION, "test": TEST}
_OVERLAP_SEEDS = 10


def dataset_sizes(parameters: Any, dataset: str) -> dict[str, Any]:
    """A dataset's ``task``, ``setting``, ``counts`` and ``walks``: as stored, or counted now."""
    if dataset not in catalog.DATASETS:  # a plug-in may change, so its counts are never kept
        return count(parameters.dataset(dataset))
    own = Store(parameters.store).root
    for root in [own, published_dir()] if parameters.use_published else [own]:
        if found := _stored(dataset, root):
            return found
    found = count(catalog.DATASETS[dataset])
    write_whole(own / dataset / "statistics.json", json.dumps(found, indent=1) + "\n")
    return found


@cache
def usual_test_items(dataset: str) -> int | None:
    """For a record that does not count its own: those of its dataset's usual setting."""
    if not (found := _stored(dataset, published_dir())):
        return None
    return found["counts"]["test graphs" if found["task"] == "graph prediction" else "test nodes"]


def _stored(dataset: str, root: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        return json.loads((root / dataset / "statistics.json").read_bytes())
    return None


def count(dataset: catalog.Dataset) -> dict[str, Any]:
    """The counts for the dataset's usual setting, with the split of seed 0."""
    graphs = dataset.in_setting(dataset.usual, 0)
    nodes = np.diff(graphs.ptr)
    edges = np.add.reduceat(graphs.degree - 1, graphs.ptr[:-1]) // 2
    counts = {
        "features": graphs.x.shape[1],
        "outputs": graphs.outputs,
        "graphs": graphs.num_graphs,
        "nodes": graphs.num_nodes,
        "isolates": int((graphs.degree == 1).sum()),
        "edges": int(edges.sum()),
        "edges per node": round(float(edges.sum() / graphs.num_nodes), 4),
    }
    for name, part in _PARTS.items():
        held = graphs.holding(part)
        if graphs.num_graphs > 1:
            counts[f"{name} graphs"] = len(held)
        labelled = nodes[held] if graphs.graph_level else graphs.part == part
        counts |= {f"{name} nodes": int(labelled.sum()), f"{name} edges": int(edges[held].sum())}
    shared = np.intersect1d(graphs.holding(TRAIN), graphs.holding(TEST))
    return {
        "data": graphs.fingerprint,
        "task": "graph prediction" if graphs.graph_level else "node classification",
        "setting": "transductive" if len(shared) else "inductive",
        "counts": counts,
    } | ({"walks": _walks(graphs)} if dataset.family == "citation" else {})


def _walks(graphs: Graphs) -> dict[str, list[float]]:
    """For each seed of the inductive setting: how its walks overlap, and how many end short."""
    seen, short = [], []
    for seed in range(_OVERLAP_SEEDS):
        walks, parts = inductive_walks(graphs, np.random.default_rng(seed))
        nodes = np.concatenate([visited for visited, _ in walks])
        sizes = np.array([len(visited) for visited, _ in walks])
        part = np.repeat(parts, sizes)
        seen.append(round(float(np.isin(nodes[part == TEST], nodes[part == TRAIN]).mean()), 4))
        short.append(round(float((sizes < 100).mean()), 4))
    return {"test nodes seen in training": seen, "walks that end short": short}
