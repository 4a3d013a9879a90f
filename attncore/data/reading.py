"""Sentences that say how a dataset was read."""

import re
from collections.abc import Sequence

import numpy as np

from attncore.data.catalog import Dataset
from attncore.data.graphs import TEST, TRAIN, UNUSED, VALIDATION, Graphs
from attncore.data.splits import in_folds
from attncore.markup import counted, listed

_MOST_NAMED = 12


def reading(dataset: Dataset, graphs: Graphs, metric: str) -> list[str]:
    """The task, features, edges and split of ``graphs``, the first split; then any notes."""
    return [
        _task(dataset, graphs, metric),
        _features(dataset, graphs),
        _edges(dataset, graphs),
        _split(dataset, graphs),
        *dataset.notes,
    ]


def _task(dataset: Dataset, graphs: Graphs, metric: str) -> str:
    y, item = graphs.y[graphs.part != UNUSED], "graph" if graphs.graph_level else "node"
    which = f"{len(y):,} of {counted(len(graphs.y), item)} have a label"
    if graphs.kind == "regression":
        what = f"regression of {counted(y.shape[1], 'number')} for each {item}"
        detail = f"from {np.nanmin(y):.4g} to {np.nanmax(y):.4g}"
    elif graphs.kind == "multilabel":
        what = f"{y.shape[1]} yes-or-no labels for each {item}"
        detail = f"and {np.nanmean(y):.0%} of the known ones are yes"
    else:
        counts = np.bincount(y.ravel().astype(int))
        names = dataset.names.get("classes") or range(len(counts))
        what = f"{item} classification, with {len(counts):,} classes"
        sizes = [f"{n} ({c:,})" for n, c in zip(names, counts, strict=False)]
        detail = "by class: " + listed(sizes, _MOST_NAMED, str)
    what += "".join(f" (in {name!r})" for name in dataset.names.get("label", ()))
    return f"The task is {what}, scored by {metric}. {which}, {detail}."


def _features(dataset: Dataset, graphs: Graphs) -> str:
    constant = graphs.x.shape[1] - int((graphs.x.max(axis=0) != graphs.x.min(axis=0)).sum())
    found = f"Each node has {counted(graphs.x.shape[1], 'feature')}"
    found += _made_from(dataset.names.get("features"))
    found += f", of which the arms drop {constant:,} as constant" if constant else ""
    return f"{found}. The arms get each by its ranks, so units do not matter."


def _edges(dataset: Dataset, graphs: Graphs) -> str:
    source, target = (ends[~graphs.loops].astype(np.int64) for ends in graphs.ends)
    forth, back = source * graphs.num_nodes + target, target * graphs.num_nodes + source
    found = f"There are {counted(len(source) // 2, 'edge')}, each both ways"
    if one_way := int(np.count_nonzero(~np.isin(forth, back))):
        found = (
            f"There are {counted(len(source), 'directed edge')}, and {one_way:,} go one way only. "
            "A node hears only the edges that reach it (directed=False would add their reverses)"
        )
    if graphs.edge_attr is None:
        return f"{found}. They have no features."
    names = _made_from(dataset.names.get("edge features"))
    return f"{found}. Each has {counted(graphs.edge_attr.shape[1], 'feature')}{names}."


def _split(dataset: Dataset, graphs: Graphs) -> str:
    train, validation, test = (int((graphs.part == p).sum()) for p in (TRAIN, VALIDATION, TEST))
    if dataset.generated:
        found = "Each run draws a new graph, with its own split."
    elif masks := dataset.names.get("masks"):
        where = listed(masks, _MOST_NAMED, str)
        found = f"The data give {counted(dataset.splits or 1, 'split')}, in {where}."
    elif dataset.settings[dataset.resampled] is in_folds:
        found = (
            "With no masks, a fifth is validation, and runs test five folds of the rest in turn."
        )
    else:
        found = "The splits are the dataset's own."
    found += f" The first trains on {train:,}, validates on {validation:,} and tests on {test:,}."
    if graphs.groups is None:
        return found
    trained, tested = (graphs.groups[graphs.part == part] for part in (TRAIN, TEST))
    count = len(np.unique(graphs.groups[graphs.part != UNUSED]))
    found += f" There are {counted(count, 'group')}, each one item in the interval"
    if parted := len(np.intersect1d(trained, tested)):
        return f"{found}, but the masks put {parted:,} in both training and test."
    return f"{found}, and never both trained and tested on."


def _made_from(features: Sequence[str] | None) -> str:
    """Each column once, although it may have become ``colour=red``, ``x[0]`` and more."""
    columns = dict.fromkeys(re.sub(r"(?<=.)(=.*|\[\d+\])$", "", name) for name in features or ())
    return f" (from {listed(list(columns), _MOST_NAMED, str)})" if columns else ""
