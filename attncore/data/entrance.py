"""The one way in for a user's data: from PyG's ``Data`` to a dataset, with notes on its reading."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from attncore.data import masks, splits, tensors
from attncore.data.catalog import Dataset
from attncore.data.graphs import TEST, TRAIN, UNUSED, Array, Graphs, offsets
from attncore.data.labels import MIN_LABELLED, TASKS, Labels, Stored, read_labels
from attncore.errors import UserError, one_of
from attncore.gains import group_numbers
from attncore.markup import counted

_READ = ("x", "y", "edge_index", "groups", *tensors.EDGE_FEATURES)


@dataclass(frozen=True)
class Hints:
    """A user's answers where their data have two readings. ``attncore.compare`` explains each."""

    task: str | None = None
    groups: Any = None
    unknown: float | None = None
    directed: bool | None = None
    level: str | None = None


def dataset(title: str, data: Any, hints: Hints | None = None) -> Dataset:
    """From a ``Data``, or a list, batch, dataset or loader of them."""
    items, hints = tensors.graphs_in(data), hints or Hints()
    first, ptr = items[0], offsets([item.num_nodes for item in items])
    hints = replace(hints, task=hints.task or _own_task(items))
    graph_level = _level(items, hints) == "graph"
    parts, mask_names = _given_splits(data, items, graph_level)
    values, stored = _values(items, graph_level)
    labels = _labels(values, stored, parts, hints)
    unread = _unread(first, mask_names)
    x, filled = tensors.features(items)
    part = np.where(labels.known, TRAIN, UNUSED).astype(np.int8)
    no_edges = sparse.csr_array((x.shape[0],) * 2)
    graphs = Graphs(x, no_edges, ptr, labels.y, part, labels.kind, graph_level)
    graphs, edge_notes = _with_edges(graphs, items, hints.directed)
    graphs = replace(graphs, groups=_groups(graphs, items, hints, whole_graphs=parts is None))
    if "smiles" in first:
        graphs = replace(graphs, smiles=np.array([str(each.smiles).encode() for each in items]))

    split = splits.in_folds if parts is None else partial(splits.as_given, parts)
    count = splits.FOLDS if parts is None else len(parts)
    for number in range(count):
        splits.check(split(graphs, number), f" in split {number}" if number else "")
    shared = np.intersect1d(split(graphs, 0).holding(TRAIN), split(graphs, 0).holding(TEST))
    settings: dict[str, Any] = {"transductive" if len(shared) else "inductive": split}
    notes = [*_unlabelled(values, labels, parts), *filled, *edge_notes, *unread]
    notes += _text(first, "notes")
    names = _names(first, graphs, labels, values) | {"masks": mask_names}
    return Dataset(title, lambda: graphs, settings, splits=count, names=names, notes=notes)


def _level(items: Sequence[Any], hints: Hints) -> str:
    """Whether the labels belong to nodes or to graphs."""
    shapes = [(tensors.as_array(item.y).shape, item.num_nodes) for item in items]
    fits = {
        "node": all(shape[:1] == (nodes,) for shape, nodes in shapes),
        "graph": len(items) > 1
        and len({np.prod(shape) for shape, _ in shapes}) == 1
        and all(len(shape) < 2 or shape[0] == 1 for shape, _ in shapes),
    }
    if hints.level is not None:
        one_of("the level", hints.level, fits)
        fits = {hints.level: fits[hints.level]}
    if not (levels := [level for level in fits if fits[level]]):
        raise UserError("y must have a row for each node, or one row for each of several graphs")
    if len(levels) == 1 or shapes[0][1] == 1:
        return levels[-1]
    values, stored = _values(items, graph_level=True)
    classes = stored == "integers" and len(np.unique(values[values >= 0])) > 2
    if len(items) < MIN_LABELLED or (classes and hints.task != "regression"):
        return "node"
    raise UserError(
        f"each graph has {shapes[0][1]} nodes and as many labels, which may be its nodes' or its "
        'own. Pass level="node" or level="graph"'
    )


def _values(items: Sequence[Any], graph_level: bool) -> tuple[Array, Stored]:
    """A row of labels for each node or graph, and how they were held."""
    each = [tensors.as_array(item.y) for item in items]
    rows = [y.reshape(1 if graph_level else len(y), -1) for y in each if y.size]
    if len({y.shape[1] for y in rows}) > 1:
        raise UserError("y has different numbers of columns in different graphs")
    if (values := np.vstack(rows)).dtype.kind not in "biuf":
        raise UserError("y must hold numbers; attncore.datasets.read takes classes as text")
    return values.astype(np.float64), "floats" if values.dtype.kind == "f" else "integers"


def _labels(values: Array, stored: Stored, parts: Array | None, hints: Hints) -> Labels:
    """Only the values in some part of a split are read, since others often mark the unknown."""
    used = np.ones(len(values), bool) if parts is None else (parts != UNUSED).any(0)
    found = read_labels(values[used], stored, hints.task, hints.unknown)
    y, known = np.zeros((len(used), *found.y.shape[1:]), found.y.dtype), used.copy()
    y[used], known[used] = found.y, found.known
    return replace(found, y=y, known=known)


def _given_splits(
    data: Any, items: Sequence[Any], graph_level: bool
) -> tuple[Array | None, list[str]]:
    """Any ``[splits, nodes or graphs]`` parts that the data give, and the names that hold them."""
    names = sorted({name for item in items for name in item.to_dict()})
    names = list(filter(masks.may_give_splits, names))
    count = len(items) if graph_level else sum(item.num_nodes for item in items)
    columns = {name: _split_column(items, name, graph_level) for name in names}
    parts, used = masks.given_splits(columns, count)
    if used or not (indexed := tensors.own_split(data)):
        return parts, used
    given, order, size = indexed
    found = {f"{part}_idx": masks.as_mask(part, each, size)[order] for part, each in given.items()}
    return masks.given_splits(found, len(order))[0], ["get_idx_split()"]


def _split_column(items: Sequence[Any], name: str, graph_level: bool) -> Array:
    """An attribute's masks, words or folds, for all the graphs together."""
    if not all(name in item for item in items):
        raise UserError(f"only some of its graphs have {name}")
    values = [tensors.as_array(item[name]) for item in items]
    if len(items) == 1:
        return values[0]
    sizes = [1 if graph_level else item.num_nodes for item in items]
    # A value for a whole graph holds for each of its nodes.
    values = [v.repeat(n) if v.size == 1 else v for v, n in zip(values, sizes, strict=True)]
    if masks.part_named(name) is None:
        return np.concatenate(values)
    rows = [v.reshape(1, -1) for v in values] if graph_level else values
    found = [masks.as_mask(name, v, n) for v, n in zip(rows, sizes, strict=True)]
    counts = [each.shape[1] for each in found]
    if graph_level and max(counts) > 1 and counts == [item.num_nodes for item in items]:
        raise UserError(f"the labels belong to graphs, but {name} has a value for each node")
    if len(set(counts)) > 1:
        raise UserError(f"{name} holds different numbers of splits in different graphs")
    return np.vstack(found)


def _with_edges(
    graphs: Graphs, items: Sequence[Any], directed: bool | None
) -> tuple[Graphs, list[str]]:
    (source, target), attr, columns, notes = tensors.edges(items, graphs.ptr)
    loops = int((source == target).sum())
    if directed is False:
        source, target = np.append(source, target), np.append(target, source)
        attr = None if attr is None else np.vstack([attr, attr])
    graphs = replace(graphs.with_edges(source, target, attr), edge_columns=columns)
    links = graphs.adjacency.nnz - graphs.num_nodes
    if directed is None and not graphs.graph_level:
        labelled = graphs.part != UNUSED
        sends = np.bincount(graphs.adjacency.indices) > 1
        if (sends & labelled).sum() > 10 * ((graphs.degree > 1) & labelled).sum():
            raise UserError(
                "the edges go one way, and hardly any reaches a labelled node. If each is listed "
                "once but joins its nodes both ways, pass directed=False, or use PyG's "
                "ToUndirected; to use them as they are, pass directed=True"
            )
    if loops:
        notes.append(
            f"{counted(loops, 'self loop')} left out, since a node knows its own features."
        )
    if directed is not False and (repeats := len(source) - loops - links):
        notes.append(f"{counted(repeats, 'exact repeat')} of an edge counted once.")
    return graphs, notes


def _groups(graphs: Graphs, items: Sequence[Any], hints: Hints, whole_graphs: bool) -> Array | None:
    """The user's groups. Failing those, enough graphs with labelled nodes are each a group."""
    given, labelled = hints.groups, graphs.part != UNUSED
    if given is None and all("groups" in item for item in items):
        given = np.concatenate([tensors.as_array(item.groups).ravel() for item in items])
    if given is None:
        return _separate_graphs(graphs) if whole_graphs and not graphs.graph_level else None
    if not hasattr(given, "__len__") or isinstance(given, str):
        raise UserError(f"groups needs a value for each labelled item, not {given!r}")
    if len(given) == graphs.num_graphs < len(labelled):
        return group_numbers(given, len(given)).repeat(np.diff(graphs.ptr))
    found = np.zeros(len(labelled), np.int64)
    at = labelled if len(given) == labelled.sum() else np.ones_like(labelled)
    found[at] = group_numbers(given, int(at.sum()))
    if whole_graphs and (count := len(np.unique(found[labelled]))) <= splits.FOLDS:
        raise UserError(f"there are {count} groups; validation and five folds need at least six")
    return found


def _separate_graphs(graphs: Graphs) -> Array | None:
    """Each node's graph, if enough have labelled nodes.

    Small components with one label each count too: they are graphs' labels, written on the nodes.
    """
    if len(graphs.holding(TRAIN)) > splits.FOLDS:
        return np.repeat(np.arange(graphs.num_graphs), np.diff(graphs.ptr))
    component = sparse.csgraph.connected_components(graphs.adjacency, directed=False)[1]
    labelled = graphs.part != UNUSED
    by_component = pd.DataFrame(graphs.y[labelled]).groupby(component[labelled])
    sizes, alike = by_component.size(), (by_component.nunique() <= 1).all(axis=1)
    small, several = sizes.max() < sizes.sum() / splits.FOLDS, alike[sizes > 1]
    return component if small and len(several) > splits.FOLDS and several.mean() > 0.8 else None


def _unlabelled(values: Array, labels: Labels, parts: Array | None) -> Iterator[str]:
    """Why some labels are not used."""
    outside = np.zeros(len(values), bool) if parts is None else (parts == UNUSED).all(0)
    inside = values[~outside]
    causes = {
        "lie in no mask": int(outside.sum()),
        "are blank (NaN)": int(np.isnan(inside).sum()),
        f"are marked {labels.unknown or 0:g}": int((inside == labels.unknown).sum()),
        "have no 1 in their row": int((~labels.known[~outside] & (inside == 0).all(1)).sum()),
    }
    if found := [f"{count:,} {cause}" for cause, count in causes.items() if count]:
        yield f"Labels that are not used: {', and '.join(found)}."


def _unread(item: Any, used: list[str]) -> list[str]:
    """A note on the arrays that no model sees. It asks if one may be all the nodes' features."""
    held = {n: v for n, v in item if isinstance(v, torch.Tensor | np.ndarray)}
    names = [name for name in held if name not in (*_READ, *used)]
    for name in names if item.x is None else ():
        if "float" in str(held[name].dtype) and item.is_node_attr(name):
            raise UserError(
                f"there is no x, but {name} has a row for each node. Set x to the features, or to "
                "a column of ones if the models should see only the edges"
            )
    note = f"Not read: {', '.join(names)}. To use one, put it in x or edge_attr."
    return [note] if names else []


def _names(item: Any, graphs: Graphs, labels: Labels, values: Array) -> dict[str, list[Any]]:
    """What ``attncore.datasets.read`` named, unless it has since been added to, merged or cut."""

    def fitting(name: str, count: float) -> list[str]:
        return names if len(names := _text(item, name)) == count else []

    numbers = [int(each) if float(each).is_integer() else float(each) for each in labels.classes]
    classes = fitting("class_names", max(np.nanmax(values) + 1, values.shape[1]))
    named = all(number in range(len(classes)) for number in numbers)
    widths = {name: len(places) for name, places in graphs.edge_columns.items()}
    by_place = [f"{name}[{i}]" for name, width in widths.items() for i in range(width)]
    return {
        "label": [str(item.label_name)] if "label_name" in item else [],
        "classes": [classes[int(number)] for number in numbers] if named else numbers,
        "features": fitting("feature_names", graphs.x.shape[1]),
        "edge features": fitting("edge_feature_names", len(by_place)) or by_place,
        "items": fitting("node_ids", graphs.num_nodes),
    }


def _own_task(items: Sequence[Any]) -> str | None:
    """The ``task``, unless ``read`` set that for a target which has since been cut into classes."""
    task = str(getattr(items[0], "task", None))
    if task != "regression" or "label_name" not in items[0]:
        return task if task in TASKS else None
    y = np.concatenate([tensors.as_array(item.y).ravel() for item in items])
    if y.dtype.kind != "f":
        return None
    if np.isin(y[~np.isnan(y)], (0, 1)).all():
        raise UserError(
            "y was read as a number to predict, but now holds only 0 and 1. Set data.task to "
            '"classification", or pass task="classification" or task="regression"'
        )
    return task


def _text(item: Any, name: str) -> list[str]:
    """One of the lists of text that ``attncore.datasets.read`` leaves on a ``Data``."""
    found = getattr(item, name, None)
    return list(map(str, found)) if isinstance(found, list | tuple) else []
