"""The paper's learning settings, and our controls', as further settings of the datasets."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from attncore.data.catalog import DATASETS, Setting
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
from attncore.data.sampling import random_split

from . import genes, walks


def add_settings() -> None:
    """Each comes with the ``overlap`` of its seeds' splits, so that the book needs no data."""

    def add(dataset: str, name: str, setting: Setting, overlap: float = 0.0) -> None:
        DATASETS[dataset].settings[name], DATASETS[dataset].overlaps[name] = setting, overlap

    for citation in ("cora", "citeseer", "pubmed"):
        add(citation, "inductive", _walks, 0.333)
        add(citation, "all_labels", _all_labels)
    for dataset in ("cora", "citeseer", "pubmed", "ppi", "cep", "hiv", "esol", "lipophilicity"):
        add(dataset, "meta", _meta)
    add("cora", "split_2019", lambda *_: cora_2019())
    add("ppi", "transductive_5", partial(_random_nodes, 0.05, 0.18), 1.0)
    add("ppi", "transductive_79", partial(_random_nodes, 0.79, 0.11), 0.127)
    add("ppi", "unseen_genes", genes.held_out, 0.25)
    add("ppi", "shuffled_genes", genes.shuffled)


def _meta(graphs: Graphs, seed: int) -> Graphs:
    """The same graphs for every seed, so that seeds can be compared on them."""
    return walks.meta_sample(graphs, np.random.default_rng(0))


def _walks(graphs: Graphs, seed: int) -> Graphs:
    return walks.from_walks(graphs, *walks.inductive_walks(graphs, np.random.default_rng(seed)))


def _all_labels(graphs: Graphs, seed: int) -> Graphs:
    labelled = (graphs.part == UNUSED) & (np.diff(graphs.x.indptr) > 0)
    return replace(graphs, part=np.where(labelled, np.int8(TRAIN), graphs.part))


def _random_nodes(train: float, validation: float, graphs: Graphs, seed: int) -> Graphs:
    rng = np.random.default_rng(seed)
    parts = [random_split(n, train, validation, rng) for n in np.diff(graphs.ptr)]
    return replace(graphs, part=np.concatenate(parts))


def cora_2019() -> Graphs:
    """Cora in its first publishers' order, split by row as DGL did until June 2020."""
    arrays = processed(fetch("cora_raw/cora.content"), _read_cora)
    ids, order = arrays["ids"], np.argsort(arrays["ids"])
    cites = np.loadtxt(fetch("cora_raw/cora.cites"), np.int64)
    adjacency = undirected(order[np.searchsorted(ids, cites, sorter=order)], len(ids))
    part = np.full(len(ids), UNUSED, np.int8)
    part[:140], part[200:500], part[500:1500] = TRAIN, VALIDATION, TEST
    x = compact(arrays["x"])
    return Graphs(x, adjacency, offsets([len(ids)]), arrays["y"], part, "multiclass")


def _read_cora(path: Path) -> dict[str, Array]:
    rows = np.loadtxt(path, str)
    y = np.unique(rows[:, -1], return_inverse=True)[1]
    return {"ids": rows[:, 0].astype(np.int64), "x": rows[:, 1:-1] == "1", "y": y}
