"""Batches in which each layer computes only the node states that can change the result.

Without dropout, atoms with equal surroundings have equal states, so one stands for them all. And
where few nodes have a label, each layer needs fewer nodes than the one before.
Both need dense features.
"""

import numpy as np
import torch
from torch import Tensor

from attncore.data.batches import PAD_TO, Batch, label_type, labels
from attncore.data.graphs import Array, Graphs, ranges
from attncore.nn.adjacency import Adjacency


def needed_nodes(graphs: Graphs, part: int, depth: int, device: torch.device) -> Batch:
    """What ``to_batch`` gives a GAT of ``depth`` layers, where only some nodes have a label."""
    x, stages = _stages(graphs, np.flatnonzero(graphs.part == part), [None] * depth, device)
    return Batch(x, stages, None, None, labels(graphs, part, device)[1])


class EqualAtoms:
    """Molecules, and at each depth the one atom that stands for all those with the same state.

    Colour refinement finds them: atoms share a state while their own and their sources' agree.
    States are compared by random 64-bit sums, which two unequal ones share once in 2^56 or less.
    """

    def __init__(self, graphs: Graphs, depth: int, device: torch.device) -> None:
        self._graphs, self._device = graphs, device
        rng = np.random.default_rng(0)
        features, adjacency = np.ascontiguousarray(graphs.x).view(np.uint8), graphs.adjacency
        keys = np.einsum(
            "nf,f->n", features, rng.integers(2**64, size=features.shape[1], dtype=np.uint64)
        )
        self._stand_ins: list[Array] = []
        for _ in range(depth + 1):
            _, first, state = np.unique(keys, return_index=True, return_inverse=True)
            self._stand_ins.append(first[state])
            own, sent = rng.integers(2**64, size=(2, len(first)), dtype=np.uint64)[:, state]
            keys = own + np.add.reduceat(sent[adjacency.indices], adjacency.indptr[:-1])

    def batch(self, chosen: Array) -> Batch:
        """Those molecules, each with its label."""
        graphs, device = self._graphs, self._device
        ptr, atoms = ranges(graphs.ptr, chosen)
        nodes, rows = _distinct(atoms, self._stand_ins[-1])
        members = Adjacency(_index(ptr, device), _index(rows, device), len(nodes))
        y = torch.as_tensor(graphs.y[chosen], dtype=label_type(graphs), device=device)
        return Batch(*_stages(graphs, nodes, self._stand_ins[-2::-1], device), members, None, y)


def _stages(
    graphs: Graphs, nodes: Array, stand_ins: list[Array] | list[None], device: torch.device
) -> tuple[Tensor, tuple[Adjacency, ...]]:
    """The features and each layer's edges, found by going back from ``nodes`` a layer at a time."""
    stages = []
    for level in stand_ins:
        ptr, sources = graphs.incoming(nodes)
        nodes, rows = _distinct(np.concatenate([sources, nodes]), level)
        source, own = _index(rows[: len(sources)], device), _index(rows[len(sources) :], device)
        stages.append(Adjacency(_index(ptr, device), source, len(nodes), own))
    return torch.as_tensor(graphs.x[nodes], dtype=torch.float32, device=device), (*stages[::-1],)


def _distinct(nodes: Array, stand_ins: Array | None) -> tuple[Array, Array]:
    """The nodes to compute, in order, and the row among them of each of ``nodes``."""
    if stand_ins is None:
        return np.unique(nodes, return_inverse=True)
    distinct, rows = np.unique(stand_ins[nodes], return_inverse=True)
    spares = np.zeros(-len(distinct) % PAD_TO, np.int64)  # which nothing reads
    return np.concatenate([distinct, spares]), rows


def _index(values: Array, device: torch.device) -> Tensor:
    return torch.as_tensor(values, dtype=torch.int64, device=device)
