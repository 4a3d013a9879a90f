"""Graphs as tensors on a device."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from attncore.data.graphs import Array, Graphs, offsets
from attncore.nn.adjacency import Adjacency, Features, SparseFeatures

PAD_TO = 64  # oneDNN compiles a product for each new shape, so molecule batches share a few


@dataclass(frozen=True, eq=False)
class Batch:
    x: Features
    adjacency: Adjacency | tuple[Adjacency, ...]  # for every layer, or one for each
    members: Adjacency | None  # from nodes to their graphs, if labels belong to graphs
    rows: Tensor | None  # the outputs that have a label in `y`; None for all
    y: Tensor
    ptr: Tensor | None = None  # where each graph's nodes start, for a reader's own model
    edge_attr: Tensor | None = None


def to_batch(graphs: Graphs, part: int | None, device: torch.device) -> Batch:
    """All of ``graphs`` as one batch, with the labels of ``part``; ``None`` gives no labels."""

    index = partial(torch.as_tensor, dtype=torch.int64, device=device)
    values = partial(torch.as_tensor, dtype=torch.float32, device=device)
    pads = graphs.graph_level and part is not None and not sparse.issparse(graphs.x)
    padding = -graphs.num_nodes % PAD_TO if pads else 0
    size, ptr, members = graphs.num_nodes + padding, graphs.adjacency.indptr, None
    x: Features
    if sparse.issparse(graphs.x):
        pattern = Adjacency(index(graphs.x.indptr), index(graphs.x.indices), graphs.x.shape[1])
        x = SparseFeatures(pattern, values(graphs.x.data[:, None]))
    else:
        x = values(graphs.x)
        if padding:  # with nodes that have no edges and belong to no graph
            x = torch.cat([x, x.new_zeros(padding, x.shape[1])])
            ptr = np.concatenate([ptr, np.full(padding, ptr[-1])])
    if graphs.graph_level:
        members = Adjacency(index(graphs.ptr), torch.arange(graphs.num_nodes, device=device), size)
    adjacency = Adjacency(index(ptr), index(graphs.adjacency.indices), size)
    attr = None if graphs.edge_attr is None else values(graphs.edge_attr)
    return Batch(x, adjacency, members, *labels(graphs, part, device), index(graphs.ptr), attr)


def labels(graphs: Graphs, part: int | None, device: torch.device) -> tuple[Tensor | None, Tensor]:
    """A batch's ``rows`` and ``y``."""
    labelled = graphs.part == part
    rows = None if labelled.all() else torch.as_tensor(np.flatnonzero(labelled), device=device)
    y = graphs.y if rows is None else graphs.y[labelled]
    return rows, torch.as_tensor(y, dtype=label_type(graphs), device=device)


def label_type(graphs: Graphs) -> torch.dtype:
    return torch.int64 if graphs.kind == "multiclass" else torch.float32


def receptive_field(graphs: Graphs, part: int, depth: int) -> Graphs:
    """Only the nodes and edges that ``depth`` layers need for the labelled nodes of ``part``."""
    reached = graphs.part == part
    if graphs.graph_level or reached.all():
        return graphs
    for _ in range(depth):
        receiving = reached.copy()
        _, senders = graphs.incoming(np.flatnonzero(receiving))
        reached[senders] = True
    nodes = np.flatnonzero(reached)
    sources = (np.cumsum(reached) - 1)[senders]
    indptr = offsets((graphs.degree * receiving)[nodes])
    adjacency = sparse.csr_array((np.ones(len(sources), bool), sources, indptr), (len(nodes),) * 2)
    attr = graphs.edge_attr
    return replace(
        graphs,
        x=graphs.x[nodes],
        adjacency=adjacency,
        ptr=offsets([len(nodes)]),
        y=graphs.y[nodes],
        part=graphs.part[nodes],
        edge_attr=None if attr is None else attr[np.repeat(receiving, graphs.degree)],
        groups=None,
    )


def in_groups(graphs: Graphs, chosen: Array, nodes: int) -> list[Array]:
    """``chosen`` graphs cut into consecutive groups of about ``nodes`` nodes."""
    sizes = np.diff(graphs.ptr)[chosen]
    return np.split(chosen, np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // nodes)) + 1)
