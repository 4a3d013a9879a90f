"""The graphs, features and edges that PyG's containers hold, as checked arrays."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence, Sized
from typing import Any

import numpy as np
import torch
from scipy import sparse

from attncore.attention import checked_edges
from attncore.data.graphs import TRAIN, Array, compact, offsets
from attncore.data.masks import part_named
from attncore.errors import UserError
from attncore.markup import counted

EDGE_FEATURES = ("edge_attr", "edge_weight", "edge_type")


def graphs_in(data: Any) -> list[Any]:
    """Each ``Data`` of a batch, list, dataset or loader, with its edges in ``edge_index``."""
    from torch_geometric.data import Batch, Data, HeteroData

    data = _unloaded(data)
    several = isinstance(data, list | tuple | Iterator | torch.utils.data.Dataset)
    items = [
        item
        for each in (several and list(data)) or [data]
        for item in (each.to_data_list() if isinstance(each, Batch) else [each])
    ]
    for item in items:
        if isinstance(item, HeteroData):
            raise UserError(
                "a HeteroData has several kinds of node. Pass data.to_homogeneous(), with its "
                "node_type as a column of x; its edge_type is read as an edge feature"
            )
        if not isinstance(item, Data):
            raise UserError(
                f"it must be a PyG Data, or a list of them, not this {type(item).__name__}; "
                "attncore.datasets.read makes one from files or DataFrames"
            )
        if item.y is None or not ("edge_index" in item or "adj_t" in item) or not item.num_nodes:
            raise UserError(f"each Data needs nodes, y, and edge_index or adj_t; one is {item}")
    items = [item if "edge_index" in item else _with_edge_index(item) for item in items]
    return list(map(_with_parts_unpacked, items))


def own_split(data: Any) -> tuple[dict[str, Array], Array, int] | None:
    """A dataset's ``get_idx_split()``, as OGB's have.

    Its numbers are those from before any shuffling or slicing. So with it come each item's number
    from then, and how many there were.
    """
    if not hasattr(data := _unloaded(data), "get_idx_split"):
        return None
    given = {part: as_array(each) for part, each in data.get_idx_split().items()}
    size = data.len() if hasattr(data, "indices") else len(data)
    if size == 1:  # the numbers are those of one graph's nodes
        return given, np.arange(data[0].num_nodes), data[0].num_nodes
    return given, np.array(data.indices() if hasattr(data, "indices") else range(size)), size


def as_array(values: Any) -> Array:
    """A tensor, or a list of them or of plain values, as a NumPy array."""
    if isinstance(values, list | tuple) and values and torch.is_tensor(values[0]):
        values = torch.stack(list(values))
    if not torch.is_tensor(values):
        return np.asarray(values)
    values = values.detach().cpu().to_dense()
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy()


def features(items: Sequence[Any]) -> tuple[Any, list[str]]:
    """Every node's row, and a note if any value was filled in. Without ``x``, a constant."""
    rows = [_rows(item, "x", item.num_nodes) for item in items]
    rows = [each if each.shape[1] else np.ones((each.shape[0], 1), np.float32) for each in rows]
    if len({each.shape[1] for each in rows}) > 1:
        raise UserError("x has different numbers of columns in different graphs")
    if any(map(sparse.issparse, rows)):
        x = sparse.vstack([sparse.csr_array(each) for each in rows], "csr")
        if not np.isfinite(x.data).all():
            raise UserError("a sparse x must not contain NaN or infinity")
        x.sum_duplicates()
        x.eliminate_zeros()
        return compact(x), []
    x, notes = _filled("x", np.vstack(rows))
    return x if x.dtype == np.float64 else compact(x), notes


def edges(
    items: Sequence[Any], ptr: Array
) -> tuple[Array, Array | None, dict[str, range], list[str]]:
    """``[2, E]`` ends, the edges' features, which columns each attribute has there, and notes."""
    ends = [checked_edges(item.edge_index, item.num_nodes).cpu().numpy() for item in items]
    pairs = np.hstack([each + first for each, first in zip(ends, ptr, strict=False)])
    linked, found, notes = [item for item in items if item.num_edges], {}, []
    for name in (name for name in EDGE_FEATURES if any(name in item for item in linked)):
        if not all(name in item for item in linked):
            raise UserError(f"only some of its graphs have {name}")
        rows = [_rows(item, name, item.num_edges) for item in linked]
        rows = [each.toarray() if sparse.issparse(each) else each for each in rows]
        found[name], filled = _filled(name, np.vstack(rows))
        notes += filled
    starts = offsets([each.shape[1] for each in found.values()]).tolist()
    columns = {name: range(*starts[place : place + 2]) for place, name in enumerate(found)}
    return pairs, np.hstack([*found.values()]) if found else None, columns, notes


def _unloaded(data: Any) -> Any:
    return data.dataset if isinstance(data, torch.utils.data.DataLoader) else data


def _with_edge_index(item: Any) -> Any:
    """A copy of a ``Data`` whose edges are in a transposed sparse matrix."""
    from torch_geometric.utils import to_edge_index

    index, values = to_edge_index(item.adj_t)
    found = {"edge_index": index.flip(0)}
    if values is not None and len(values) and (values != values[0]).any():
        found["edge_weight" if values.dim() == 1 else "edge_attr"] = values
    rest = {name: value for name, value in item if name != "adj_t"}
    return type(item).from_dict(rest | found | {"num_nodes": item.num_nodes})


def _with_parts_unpacked(item: Any) -> Any:
    """With a dict of parts, such as ``split_idx["train"]``, as the attribute ``train_idx``."""
    for name, held in item.to_dict().items():
        pairs = held.items() if isinstance(held, dict) else ()
        parts = {str(part): each for part, each in pairs if isinstance(each, Sized)}
        if TRAIN in map(part_named, parts):
            item = copy.copy(item)
            del item[name]
            item.update({f"{part}_idx" if part.isalpha() else part: parts[part] for part in parts})
    return item


def _rows(item: Any, name: str, count: int) -> Any:
    """An attribute as ``[count, columns]``: sparse if it was, and in float64 if float32 loses."""
    values = item[name] if name in item else np.ones(count, np.float32)
    if torch.is_tensor(values) and values.layout != torch.strided and values.dim() == 2:
        entries = values.detach().cpu().to_sparse_coo().coalesce()
        stored = entries.values().float().numpy(), tuple(entries.indices().numpy())
        values = sparse.csr_array(stored, tuple(values.shape))
    values = values if sparse.issparse(values) else as_array(values)
    if values.shape[:1] != (count,) or values.dtype.kind not in "biuf":
        raise UserError(
            f"{name} must have a row for each of {count} {'nodes' if name == 'x' else 'edges'}, "
            f"of numbers; it is {values.dtype} of shape {list(values.shape)}"
        )
    if sparse.issparse(values):
        return values
    values = values.reshape(count, values.size // count)
    large = values.dtype.itemsize == 8 and np.abs(np.nan_to_num(values)).max(initial=0) > 2**16
    return values.astype(np.float64 if large else np.float32)


def _filled(name: str, values: Array) -> tuple[Array, list[str]]:
    """With each NaN at its column's mean."""
    if (np.abs(values) > np.finfo(np.float32).max).any():
        raise UserError(f"{name} contains infinity, or a number too large for float32")
    if not (blank := np.isnan(values)).any():
        return values, []
    means = np.nansum(values, 0, np.float64) / (~blank).sum(0).clip(1)
    note = f"In {name}, the column's mean stands for {counted(int(blank.sum()), 'NaN')}."
    return np.where(blank, means.astype(values.dtype), values), [note]
