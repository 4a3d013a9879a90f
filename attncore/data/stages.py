"""Batches in which each layer computes only the node states that can change the result.

Without dropout, atoms with equal surroundings have equal states, so one stands for them all. And
where few nodes have a label, each layer needs fewer nodes than the one before.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import torch

from attncore.data.batches import PAD_TO, Batch, labels
from attncore.data.graphs import Array, Graphs
from attncore.nn.adjacency import Adjacency


@dataclass(frozen=True)
class _Level:
    """The states that are computed at one depth."""

    nodes: Array  # the node behind each state
    row: Array  # each node's state; meaningless for a node that is not needed


def staged_batch(graphs: Graphs, part: int, depth: int, device: torch.device) -> Batch:
    """What ``to_batch`` gives a GAT of ``depth`` layers, for less work. ``x`` must be dense."""

    index = partial(torch.as_tensor, dtype=torch.int64, device=device)
    levels = _distinct(graphs, depth) if graphs.graph_level else _needed(graphs, part, depth)
    stages = []
    for before, after in pairwise(levels):
        ptr, sources = graphs.incoming(after.nodes)
        edges = index(ptr), index(before.row[sources])
        stages.append(Adjacency(*edges, len(before.nodes), index(before.row[after.nodes])))
    x = torch.as_tensor(graphs.x[levels[0].nodes], dtype=torch.float32, device=device)
    if not graphs.graph_level:
        return Batch(x, tuple(stages), None, None, labels(graphs, part, device)[1])
    members = Adjacency(index(graphs.ptr), index(levels[-1].row), len(levels[-1].nodes))
    return Batch(x, tuple(stages), members, *labels(graphs, part, device))


def _needed(graphs: Graphs, part: int, depth: int) -> list[_Level]:
    """Back from the labelled nodes, a hop a layer. Self loops keep each level in the one before."""
    reached, levels = graphs.part == part, []
    for hop in range(depth + 1):
        levels.append(_Level(np.flatnonzero(reached), np.cumsum(reached) - 1))
        if hop < depth:
            reached[graphs.incoming(levels[-1].nodes)[1]] = True
    return levels[::-1]


def _distinct(graphs: Graphs, depth: int) -> list[_Level]:
    """Colour refinement: nodes share a state while their own and their sources' states agree.

    States are compared by random 64-bit sums, which two unequal ones share once in 2^56 or less.
    """
    rng, adjacency = np.random.default_rng(0), graphs.adjacency

    def salts(*shape: int) -> Array:
        return rng.integers(2**64, size=shape, dtype=np.uint64)

    features = np.ascontiguousarray(graphs.x).view(np.uint8)
    levels = [_grouped(features @ salts(features.shape[1]))]
    for _ in range(depth):
        row, (own, sent) = levels[-1].row, salts(2, len(levels[-1].nodes))
        received = np.add.reduceat(sent[row][adjacency.indices], adjacency.indptr[:-1])
        levels.append(_grouped(own[row] + received))
    return levels


def _grouped(keys: Array) -> _Level:
    row, distinct = pd.factorize(keys)
    nodes = np.zeros(len(distinct) + -len(distinct) % PAD_TO, np.int64)  # nothing reads the spares
    nodes[row] = np.arange(len(row))
    return _Level(nodes, row)
