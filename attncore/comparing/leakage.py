"""Leaks: test items that repeat a training item and its label, and features that are the label."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.util import hash_array
from scipy import sparse
from sklearn.feature_selection import r_regression
from torch.nn import functional as F

from attncore.data.graphs import TEST, TRAIN, UNUSED, Array, Graphs
from attncore.data.label_copies import View, at_edges, label_leak
from attncore.data.labels import MIN_LABELLED, Labels

_RARE = 0.01  # features that more of the training nodes share may name a category, not a node
_LEAST_SHARE, _LEAST_ITEMS, _LEAST_AGREEMENT = 0.05, 5, 0.9
_CLOSE = 0.05  # two numbers agree within this many standard deviations of the labels
_SKETCH = 64  # random directions, along which neighbourhoods are compared
_SAMPLE = 2000  # labelled items, on which each feature is set against the label


def leaks_in(graphs: Graphs, names: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """The table of ``attncore.leakage``, for one split. ``names`` are those of its dataset."""
    edges, x = graphs.without_loops().adjacency, sparse.csr_array(graphs.x, dtype=np.float32)
    features = _hashed(x.indices.astype(np.uint64) << np.uint64(32) | x.data.view("u4"), x.indptr)
    if graphs.graph_level:
        for _ in range(3):  # Weisfeiler and Leman's colours
            features = hash_array(features) + _hashed(features[edges.indices], edges.indptr)
        matches = {"same graph": _matches(graphs, _hashed(features, graphs.ptr), None)}
    else:
        sketch = x @ np.random.default_rng(0).normal(size=(x.shape[1], _SKETCH)).astype(np.float32)
        looks = describe(replace(graphs, x=sketch), hops=2).numpy()
        neighbours = _hashed(edges.indices, edges.indptr)
        matches = {
            "same features": _matches(graphs, features, looks, _categories(graphs, features)),
            "same neighbours": _matches(graphs, neighbours, looks, passed_over=[0]),
        }
    rows = [_row(check, pairs, graphs) | {"features": ""} for check, pairs in matches.items()]
    if copies := _label_copies(graphs.without_loops(), names):
        found = {"share": 1.0, "agreement": 1.0, "chance": np.nan, "leaks": True}
        rows.append({"check": "label as a feature", **found, "features": ", ".join(copies)})
    return pd.DataFrame(rows)


def leak_sentences(table: pd.DataFrame) -> list[str]:
    """One for each check that leaks."""
    return [
        f"These data leak: the label can be read from {row.features}. Leave that out of the "
        "features, unless it will be known before the label is."
        if row.features
        else f"These data leak: {row.share:.0%} of the test items have the {row.check} as a "
        f"training item, and {row.agreement:.0%} of those have its label too. Scores here partly "
        "measure memory; pass groups to keep repeats in one fold."
        for row in table[table["leaks"]].itertuples()
    ]


def describe(graphs: Graphs, hops: int) -> torch.Tensor:
    """Each node's features, their mean over its neighbourhood, that mean's mean, and so on.

    Each of the ``hops + 1`` parts is scaled to length 1. A neighbourhood includes the node.
    """
    parts = [graphs.x.toarray() if sparse.issparse(graphs.x) else graphs.x]
    for _ in range(hops):
        parts.append(graphs.adjacency @ parts[-1] / graphs.degree[:, None].astype(np.float32))
    return torch.cat([F.normalize(torch.as_tensor(part)) for part in parts], dim=1)


def _categories(graphs: Graphs, key: Array) -> Array:
    """The keys that many training items share because they name a kind of item, not one item.

    Many copies of one item all have its label. So if most common keys have one label each, and
    not all the same one, those are copies.
    """
    train = graphs.part == TRAIN
    label = pd.util.hash_pandas_object(pd.DataFrame(graphs.y[train]), index=False)
    by_key = label.groupby(key[train]).agg(["size", "nunique", "first"])
    common = by_key[by_key["size"] > max(_RARE * train.sum(), 2)]
    alike = common["nunique"] == 1
    copies = alike.mean() > 0.75 and common.loc[alike, "first"].nunique() > 1
    return np.asarray(common.index[~alike] if copies else common.index)


def _label_copies(graphs: Graphs, names: Mapping[str, Sequence[str]]) -> list[str]:
    """The names of the features that are a label recoded. A graph's is its first node's."""
    rows = graphs.ptr[:-1] if graphs.graph_level else np.arange(graphs.num_nodes)
    classes = () if graphs.kind == "regression" else ("some",)
    labels = [
        Labels(y, (graphs.part != UNUSED) & ~np.isnan(y), graphs.kind, classes)
        for y in graphs.y.reshape(len(rows), -1).T
    ]
    found = _copies(graphs.x, [(rows, each) for each in labels], names.get("features"), "x")
    if graphs.edge_attr is not None and not graphs.graph_level:
        views = [view for each in labels for view in at_edges(each, np.column_stack(graphs.ends))]
        found += _copies(graphs.edge_attr, views, names.get("edge features"), "edge_attr")
    return found


def _copies(features: Any, views: list[View], names: Sequence[str] | None, array: str) -> list[str]:
    found = set()
    for rows, labels in views:
        items = np.random.default_rng(0).permutation(np.flatnonzero(labels.known))[:_SAMPLE]
        if len(items) < MIN_LABELLED:
            continue
        columns = features[rows[items]].astype(float)
        sample = replace(labels, y=labels.y[items], known=labels.known[items])
        for column in _related(columns, sample):
            values = sparse.csr_array(columns[:, [column]]).toarray()[:, 0]
            if label_leak(values, sample, ordered=True) == "copy":
                found.add(int(column))
    return [names[column] if names else f"{array}[:, {column}]" for column in sorted(found)]


def _related(columns: Any, labels: Labels) -> Array:
    """The columns worth a closer look: their values go with the label, or their being unusual."""
    away = (
        columns if sparse.issparse(columns) else sparse.csr_array(columns - np.median(columns, 0))
    )
    both = sparse.hstack([away, away != 0], "csr")
    rank = np.unique(labels.y, return_inverse=True)[1][:, None]
    targets = rank == np.arange(rank.max() + 1) if labels.classes else rank
    with np.errstate(invalid="ignore"):  # rounding can put a constant column's variance below 0
        strength = np.abs([r_regression(both, each.astype(float)) for each in targets.T])
    return np.flatnonzero(strength.reshape(-1, columns.shape[1]).max(0) > 0.15)


def _hashed(values: Array, ptr: Array) -> Array:
    """A hash of each row's values, in any order. An empty row's is 0."""
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(hash_array(values + 1))])
    return sums[ptr[1:]] - sums[ptr[:-1]]


def _matches(
    graphs: Graphs, key: Array, looks: Array | None, passed_over: Sequence[int] | Array = ()
) -> list[tuple[int, int]]:
    """Test items, each with the training item that has its key and ``looks`` most like it."""
    train, test = (np.flatnonzero(graphs.part == part) for part in (TRAIN, TEST))
    train = train[~np.isin(key[train], np.array(passed_over, np.uint64))]
    known, pairs = pd.Series(train).groupby(key[train]).indices, []
    for shared, rows in pd.Series(test).groupby(key[test]).indices.items():
        if len(candidates := train[known.get(shared, [])]):
            for item in test[rows]:
                nearest = 0 if looks is None else (looks[candidates[:1000]] @ looks[item]).argmax()
                pairs.append((item, candidates[nearest]))
    return pairs


def _row(check: str, pairs: list[tuple[int, int]], graphs: Graphs) -> dict[str, object]:
    share = len(pairs) / np.count_nonzero(graphs.part == TEST)
    agreement = chance = np.nan
    if pairs:
        copies, originals = np.array(pairs).T
        others = np.random.default_rng(0).choice(np.flatnonzero(graphs.part == TRAIN), len(pairs))
        agreement, chance = (_agreement(graphs, copies, each) for each in (originals, others))
    many = share >= _LEAST_SHARE and len(pairs) >= _LEAST_ITEMS
    # With one dominant class, high agreement is cheap: copying must remove most of chance's errors.
    leaks = many and agreement >= _LEAST_AGREEMENT and 1 - agreement < (1 - chance) / 4
    found = {"share": share, "agreement": agreement, "chance": chance, "leaks": leaks}
    return {"check": check, **found}


def _agreement(graphs: Graphs, items: Array, others: Array) -> float:
    """The share of the items whose known labels all equal the other's."""
    y = graphs.y.reshape(len(graphs.y), -1)
    close = _CLOSE * np.nanstd(y[graphs.part == TRAIN], 0) if graphs.kind == "regression" else 0
    return float(1 - (np.abs(y[items] - y[others]) > close).any(1).mean())
