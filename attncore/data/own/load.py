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
from attncore.data.labels import Labels
from attncore.data.own import features, formats, targets
from attncore.data.own.edges import distinct_edges, join
from attncore.data.own.headers import read_table
from attncore.data.own.options import Options
from attncore.data.own.sources import Source, key, listed
from attncore.data.own.tables import INDEX, Table
from attncore.data.splits import MASKS
from attncore.errors import UserError, require

Given = str | PathLike[str] | pd.DataFrame
Column = str | int
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_MOST_DENSE = 2**24  # entries of ``x``; a larger one is sparse if nine in ten are 0


def read(
    nodes: Given,
    edges: Given | None = None,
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

    A column is given by its name, or else by its number from 1. The result's ``notes`` say what
    was assumed or left out.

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
    """
    columns = {"label": label, "group": group, "id": id, "source": source, "target": target}
    names: dict[str, Any] = {k: None if v is None else str(v) for k, v in columns.items()}
    if label is None:
        raise UserError("give label=, the column to predict")
    options = Options(
        **names,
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
    table = read_table(Source(_checked(nodes), "nodes", options))
    return _graph(table, links) if edges is not None or _has_edges(table) else _molecules(table)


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


def _graph(table: Table, links: Source) -> Data:
    options, label_at = links.options, table.place(links.options.label)
    joined = join(table, links, label_at)
    table, edges, count = joined.nodes, joined.edges, len(joined.nodes.lines)
    ignored, edges_ignored = _places(options.ignore, table, edges)
    kept, edges_kept = _places(options.keep, table, edges)
    labels, parts, groups, used = _targets(table, label_at, {joined.id_at, *ignored}, kept)
    alone = (
        np.bincount(joined.pairs[np.ptp(joined.pairs, axis=1) > 0].ravel(), minlength=count) == 0
    )
    table.source.note("kept as a node, although no edge reaches it", table.lines[alone])
    if found := features.read_features(table, used, kept, labels):
        x, names = features.encoded(found)
    else:
        table.source.note("the nodes have no features, so the models see only each one's degree")
        x, names = features.encoded([features.Feature("one", np.ones(count))])
    pairs, attr, edge_names = distinct_edges(joined, edges_ignored, edges_kept)
    return Data(
        x=_tensor(x),
        **_both_ways(pairs, attr),
        **_per_row(labels, parts, groups),
        **_about(table, label_at, labels),
        feature_names=names,
        edge_feature_names=edge_names,
        notes=list(dict.fromkeys(table.source.notes + edges.source.notes)),
        node_ids=table.text(joined.id_at).tolist(),
    )


def _molecules(table: Table) -> list[Data]:
    require("molecules", "rdkit")
    from attncore.data import molecules
    from attncore.data.own import smiles

    options, label_at = table.source.options, table.place(table.source.options.label)
    ignored, kept = _places(options.ignore, table)[0], _places(options.keep, table)[0]
    if (smiles_at := smiles.smiles_column(table, {label_at, *ignored})) == label_at:
        raise UserError("the columns given as id= and label= are the same")
    table, parsed = smiles.parsed(table, smiles_at)
    labels, parts, groups, used = _targets(table, label_at, {smiles_at, *ignored}, kept)
    if unused := [name for i, name in enumerate(table.names) if i not in used and name != INDEX]:
        table.source.note(f"columns not used ({len(unused):,}): {listed(unused)}")
    same = smiles.structures(table, parsed, labels, parts)
    per_row = _per_row(labels, parts, same if groups is None else smiles.merged(same, groups))
    atoms, bonds = molecules.featurise(parsed), molecules.bonds(parsed)
    shared = _about(table, label_at, labels) | {
        "feature_names": list(smiles.ATOM_FEATURES),
        "edge_feature_names": list(molecules.BOND_FEATURES),
        "notes": table.source.notes,
    }
    first_atom, first_bond = offsets(atoms["sizes"]), offsets([m.GetNumBonds() for m in parsed])
    found = []
    for row, text in enumerate(table.text(smiles_at)):
        x, own = (
            atoms["x"][slice(*first_atom[row : row + 2])],
            bonds[slice(*first_bond[row : row + 2])],
        )
        edges = _both_ways(own[:, :2] - first_atom[row], own[:, 2:].astype(np.float32))
        mine = {name: values[row : row + 1].clone() for name, values in per_row.items()}
        found.append(Data(x=torch.from_numpy(x).float(), **edges, **mine, **shared, smiles=text))
    return found


def _places(
    columns: list[str], table: Table, edges: Table | None = None
) -> tuple[set[int], set[int]]:
    """These columns' places in both tables. A number counts the first table's columns."""
    in_table, in_edges = set[int](), set[int]()
    for column in columns:
        found = edges.named(column) if edges else set()
        in_table |= table.named(column) or (set() if found else {table.place(column)})
        in_edges |= found
    return in_table, in_edges


def _targets(
    table: Table, label_at: int, skip: set[int], kept: set[int]
) -> tuple[Labels, Array | None, Array | None, set[int]]:
    """The labels, the splits' parts and the groups; and ``skip`` with the columns of those."""
    labels, groups = targets.read_label(table, label_at, label_at in kept), None
    skip = {*skip, label_at}
    if group := table.source.options.group:
        if (group_at := table.place(group)) == label_at:
            raise UserError("the columns given as group= and label= are the same")
        groups, skip = targets.read_groups(table, group_at), {*skip, group_at}
    parts, in_splits = targets.read_splits(table, skip | kept)
    return labels, parts, groups, skip | in_splits


def _per_row(labels: Labels, parts: Array | None, groups: Array | None) -> dict[str, Tensor]:
    y = np.where(labels.known, labels.y.ravel(), -1 if labels.classes else np.nan)
    found = {"y": y.astype(np.int64 if labels.classes else np.float32)}
    if parts is not None:
        parts = parts[0] if len(parts) == 1 else parts.T
        found |= {n: parts == part for n, part in MASKS.items() if n != "val_mask" or part in parts}
    if groups is not None:
        found["groups"] = groups.astype(np.int64)
    return {name: torch.from_numpy(values).contiguous() for name, values in found.items()}


def _about(table: Table, label_at: int, labels: Labels) -> dict[str, Any]:
    task = "classification" if labels.classes else "regression"
    return {"task": task, "label_name": table.names[label_at], "class_names": list(labels.classes)}


def _both_ways(pairs: Array, attr: Array | None) -> dict[str, Tensor]:
    """``edge_index``, sorted by source and then target, and ``edge_attr`` if there is any."""
    ends = np.hstack([pairs.T, pairs.T[::-1]])
    order = np.lexsort(ends[::-1])
    found = {"edge_index": torch.from_numpy(ends.take(order, axis=1))}
    if attr is not None:
        found["edge_attr"] = torch.from_numpy(attr.take(order, axis=0, mode="wrap"))
    return found


def _tensor(x: Any) -> Tensor:
    if (size := x.shape[0] * x.shape[1]) <= _MOST_DENSE or x.nnz > size / 10:
        return torch.from_numpy(x.toarray(order="C"))
    x = x.tocoo()
    places = np.vstack([x.row, x.col])
    return torch.sparse_coo_tensor(places, x.data, x.shape, check_invariants=False).coalesce()
