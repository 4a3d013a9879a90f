"""The subgraph samples of the paper's appendices B.1 and B.5."""

from dataclasses import replace
from itertools import chain

import numpy as np
from numpy.random import Generator

from attncore.data.graphs import TEST, TRAIN, VALIDATION, Array, Graphs, offsets, undirected
from attncore.data.sampling import random_split

Walk = tuple[Array, Array]  # the nodes visited, and the edges walked as pairs of places among them
META_GRAPHS = 480


def random_walk(graphs: Graphs, start: int, size: int, rng: Generator) -> Walk:
    """Algorithm 1: visit up to ``size`` nodes, going back to ``start`` with probability 0.15.

    Only the edges walked are kept. A walk in a small component ends short.
    """
    indptr, indices = graphs.adjacency.indptr, graphs.adjacency.indices
    neighbours: dict[int, list[int]] = {}
    places, pairs, node = {start: 0}, set(), start
    draws = rng.random((100, size, 2))  # unpacked a block at a time, since most walks need few
    for back, choice in chain.from_iterable(block.tolist() for block in draws):
        if node not in neighbours:
            row = indices[indptr[node] : indptr[node + 1]]
            neighbours[node] = row[row != node].tolist()
        if len(places) == size or not neighbours[node]:
            break
        if back < 0.15:
            node = start
        else:
            step = neighbours[node][int(choice * len(neighbours[node]))]
            pairs.add((places[node], places.setdefault(step, len(places))))
            node = step
    return np.array(list(places)), np.array(sorted(pairs), np.int64).reshape(-1, 2)


def inductive_walks(graphs: Graphs, rng: Generator) -> tuple[list[Walk], Array]:
    """Appendix B.1: 120 walks of up to 100 nodes, and their 60 / 20 / 20 split."""
    starts = rng.integers(graphs.num_nodes, size=120).tolist()
    walks = [random_walk(graphs, start, 100, rng) for start in starts]
    return walks, random_split(len(walks), 0.6, 0.2, rng)


def from_walks(graphs: Graphs, walks: list[Walk], part: Array) -> Graphs:
    """A graph per walk, with the features and labels of the nodes that it visited."""
    nodes = np.concatenate([visited for visited, _ in walks])
    ptr = offsets([len(visited) for visited, _ in walks])
    pairs = np.concatenate([edges + first for (_, edges), first in zip(walks, ptr, strict=False)])
    return replace(
        graphs,
        x=graphs.x[nodes],
        adjacency=undirected(pairs, len(nodes)),
        ptr=ptr,
        y=graphs.y[nodes],
        part=np.repeat(part, np.diff(ptr)),
        groups=None,
    )


def meta_sample(graphs: Graphs, rng: Generator) -> Graphs:
    """Appendix B.5: 480 small graphs, split 60 / 20 / 20."""
    if graphs.kind == "regression":  # five molecules from each of 96 bands of the target
        bands = np.array_split(np.argsort(graphs.y[:, 0], kind="stable"), META_GRAPHS // 5)
        chosen = np.concatenate([rng.choice(band, 5, replace=False) for band in bands])
        part = np.tile(np.array([TRAIN, TRAIN, TRAIN, VALIDATION, TEST], np.int8), len(bands))
        return replace(graphs.select(chosen), part=part)
    if graphs.graph_level:  # as many positives as negatives, from each part of the split
        groups = [
            rng.choice(np.flatnonzero((graphs.part == part) & (graphs.y[:, 0] == label)), n, False)
            for part, n in ((TRAIN, 144), (VALIDATION, 48), (TEST, 48))
            for label in (0, 1)
        ]
        return graphs.select(np.concatenate(groups))
    walks: list[Walk] = []
    while len(walks) < META_GRAPHS:  # the same number from each original graph
        graph = len(walks) % graphs.num_graphs
        start = int(rng.integers(graphs.ptr[graph], graphs.ptr[graph + 1]))
        walk = random_walk(graphs, start, int(rng.integers(20, 31)), rng)
        if len(walk[0]) >= 20:
            walks.append(walk)
    return from_walks(graphs, walks, random_split(META_GRAPHS, 0.6, 0.2, rng))
