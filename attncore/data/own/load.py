"""A user's files or DataFrames as PyG data, with a note of all that was assumed or left out."""

from collections.abc import Iterable
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data

from attncore.data.graphs import Array, offsets
from attncore.data.own import features, formats
from attncore.data.own.edges import distinct, join
from attncore.data.own.nodes import read_nodes
from attncore.data.own.options import Options
from attncore.data.own.sources import Source, key
from attncore.data.own.tables import INDEX, Table
from attncore.data.own.targets import Targets, read_targets
from attncore.data.splits import MASKS
from attncore.errors import UserError, require
from attncore.markup import listed

Column = str | int
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_MOST_DENSE = 2**24  # entries of ``x``; a larger one is sparse if nine in ten are 0


def read(
    nodes: str | PathLike[str] | pd.DataFrame,
    edges: str | PathLike[str] | pd.DataFrame | None = None,
    *,
    label: Column,
    task: str | None = None,
    group: Column | None = None,
    id: Column | None = None,
    source: Column | None = None,
    target: Column | None = None,
    ignore: Column | Iterable[Column] = (),
    keep: Column | Iterable[Column] = (),
    format: str | Iterable[str] = (),
    encoding: str | None = None,
    delimiter: str | Iterable[str] = (),
    skip_invalid: bool = False,
) -> Data | list[Data]:
    """Read an undirected graph as a PyG ``Data``, or molecules as a list of them.

    The keywords are the flags of ``attncore audit``. A column is given by its name, or else by its
    number from 1. A DataFrame's index may be the ids, and messages count its rows from 0.

    Args:
        nodes: a path or a DataFrame, with a row for each node or molecule.
        edges: a path or a DataFrame. Without it, ``nodes`` is a file that holds both (GraphML,
            GML, npz or xlsx), or else a table of molecules.
        label: the column to predict.
        task: "classification" or "regression", where the labels leave it open.
        group: a column whose equal values must stay in one part of a split.
        id: the column of node ids, or of SMILES.
        source: the column of each edge's first end.
        target: the column of its other end.
        ignore: columns of either table that are not features, or not splits.
        keep: columns to take as they are, although they look like ids or copies of the label.
        format: an extension that overrules the files' own, or two: the edges', then the nodes'.
        encoding: of text files, such as "cp1251".
        delimiter: a character, "tab" or "space", or several to choose from.
        skip_invalid: go on without the rows that cannot be read, and note them.

    Returns:
        ``x`` and ``feature_names``; ``edge_index``, with each edge both ways and no self loops;
        any ``edge_attr`` and ``edge_feature_names``; ``y``, with -1 or NaN for no label, and
        ``task``, ``label_name`` and ``class_names``; the table's own masks, and any ``groups``;
        ``node_ids`` or ``smiles``; and ``notes``, of whatever was assumed or left out.
    """
    columns = {"group": group, "id": id, "source": source, "target": target}
    names: dict[str, Any] = {k: None if v is None else str(v) for k, v in columns.items()}
    options = Options(
        **names,
        label=str(label),
        task=task,
        ignore=_several(ignore),
        keep=_several(keep),
        format=_several(format),
        encoding=encoding,
        delimiter=[_DELIMITER_NAMES.get(each, each) for each in _several(delimiter)],
        skip_invalid=skip_invalid,
    )
    links = Source(_checked(nodes if edges is None else edges), "edges", options)
    formats.format_of(links)  # refuse it before anything is read
    table = read_nodes(Source(_checked(nodes), "nodes", options))
    label_at = table.place(options.label)
    if label_at in [table.place(each) for each in (options.id, options.group) if each]:
        raise UserError("the column given as label= cannot also be given as id= or group=")
    if edges is None and not _has_edges(table):
        return _molecules(table, label_at)
    return _graph(*join(table, links, label_at))


def _several(given: Any) -> list[str]:
    many = isinstance(given, Iterable) and not isinstance(given, str)
    return [str(each) for each in (given if many else [given]) if each is not None]


def _checked(given: object) -> Path | pd.DataFrame:
    if isinstance(given, str | PathLike):
        return Path(given).expanduser()
    if not isinstance(given, pd.DataFrame):
        raise UserError(f"a table must be a path or a DataFrame, not {type(given).__name__}")
    return given


def _has_edges(table: Table) -> bool:
    """Whether the file of this table is a whole graph. A workbook may hold molecules instead."""
    if (format := formats.format_of(table.source)) != "xlsx":
        return format in ("graphml", "gml", "npz")
    sheets = list(map(key, formats.read_workbook(table.source).sheetnames))
    if "edges" in sheets or len(sheets) == 1 or not find_spec("rdkit"):
        return len(sheets) > 1
    from attncore.data.own.smiles import smiles_columns

    return not smiles_columns(table, set())


def _graph(nodes: Table, edges: Table, pairs: Array) -> Data:
    options, count = nodes.source.options, len(nodes.lines)
    ignored, edges_ignored = _places(options.ignore, nodes, edges)
    kept, edges_kept = _places(options.keep, nodes, edges)
    targets = read_targets(nodes, ignored, kept)
    pairs, attr, edge_names = distinct(edges, pairs, targets.labels, edges_ignored, edges_kept)
    alone = np.bincount(pairs.ravel(), minlength=count) == 0
    nodes.source.note("kept as a node, although no edge reaches it", nodes.lines[alone])
    found = features.read_features(nodes, targets.used, kept, [(np.arange(count), targets.labels)])
    if not found:
        nodes.source.note("the nodes have no features, so the models see only each one's degree")
    x, names = features.encoded(found or [features.Feature("one", np.ones(count))])
    return Data(
        x=_tensor(x),
        **_both_ways(pairs, attr),
        **_per_row(targets),
        **_about(nodes, targets, names, edge_names),
        notes=list(dict.fromkeys(nodes.source.notes + edges.source.notes)),
        node_ids=nodes.text(*nodes.ids).tolist(),
    )


def _molecules(table: Table, label_at: int) -> list[Data]:
    require("molecules", "rdkit")
    from attncore.data import molecules
    from attncore.data.own import smiles

    source = table.source
    ignored, kept = _places(source.options.ignore, table)[0], _places(source.options.keep, table)[0]
    table, parsed = smiles.parsed(table, {label_at, *ignored})
    targets = read_targets(table, ignored, kept)
    if unused := [n for i, n in enumerate(table.names) if i not in targets.used and n != INDEX]:
        source.note(f"columns not used ({len(unused):,}): {listed(unused)}")
    per_row = _per_row(targets._replace(groups=smiles.groups(table, parsed, targets)))
    shared = _about(table, targets, [*molecules.ATOM_FEATURES], [*molecules.BOND_FEATURES])
    arrays, notes, found = molecules.featurise(parsed), source.notes, []
    ptr = offsets(arrays["sizes"])
    each_x = np.split(arrays["x"], ptr[1:])
    each_bonds = np.split(arrays["bonds"], np.searchsorted(arrays["bonds"][:, 0], ptr[1:]))
    for row, text in enumerate(table.text(*table.ids)):
        x, bonds = torch.from_numpy(each_x[row]).float(), each_bonds[row].astype(np.int64)
        own = {name: values[row : row + 1].clone() for name, values in per_row.items()}
        own |= _both_ways(bonds[:, :2] - ptr[row], bonds[:, 2:].astype(np.float32))
        found.append(Data(x=x, **own, **shared, notes=notes, smiles=text))
    return found


def _places(columns: list[str], nodes: Table, edges: Table | None = None) -> list[set[int]]:
    """These columns' places among the nodes' and among the edges'. A number counts the nodes'."""
    in_nodes, in_edges = set[int](), set[int]()
    for column in columns:
        in_edges |= (found := edges.named(column) if edges else set())
        in_nodes |= nodes.named(column) or (set() if found else {nodes.place(column)})
    return [in_nodes, in_edges]


def _per_row(targets: Targets) -> dict[str, Tensor]:
    labels, parts, groups, _ = targets
    y = np.where(labels.known, labels.y.ravel(), -1 if labels.classes else np.nan)
    found = {"y": y.astype(np.int64 if labels.classes else np.float32)}
    if parts is not None:
        parts = parts[0] if len(parts) == 1 else parts.T
        found |= {n: parts == part for n, part in MASKS.items() if n != "val_mask" or part in parts}
    if groups is not None:
        found["groups"] = groups.astype(np.int64)
    return {name: torch.from_numpy(values).contiguous() for name, values in found.items()}


def _about(table: Table, targets: Targets, names: list[str], edge_names: list[str]) -> dict:
    return {
        "task": "classification" if targets.labels.classes else "regression",
        "label_name": table.names[table.place(table.source.options.label)],
        "class_names": list(targets.labels.classes),
        "feature_names": names,
        "edge_feature_names": edge_names,
    }


def _both_ways(pairs: Array, attr: Array | None) -> dict[str, Tensor]:
    """``edge_index``, sorted by source and then target, and ``edge_attr`` if there is any."""
    ends = np.hstack([pairs.T, pairs.T[::-1]])
    order = np.argsort(ends[0] * 2**32 + ends[1], kind="stable")
    found = {"edge_index": torch.from_numpy(ends.take(order, axis=1))}
    if attr is not None:
        found["edge_attr"] = torch.from_numpy(attr.take(order, axis=0, mode="wrap"))
    return found


def _tensor(x: Any) -> Tensor:
    if (size := x.shape[0] * x.shape[1]) <= _MOST_DENSE or x.nnz > size / 10:
        return torch.from_numpy(x.toarray(order="C"))
    x = x.tocoo()
    places = torch.from_numpy(np.vstack([x.row, x.col]))
    return torch.sparse_coo_tensor(places, x.data, x.shape, check_invariants=False).coalesce()
