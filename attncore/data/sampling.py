"""Random splits, and the subgraph samples of the paper's appendices B.1 and B.5."""

from dataclasses import replace
from itertools import chain

import numpy as np
from numpy.random import Generator

from attncore.data.graphs import (
    TEST,
    TRAIN,
    UNSEEN_TEST,
    UNSEEN_VALIDATION,
    UNUSED,
    VALIDATION,
    Array,
    Graphs,
    offsets,
    undirected,
)
from attncore.errors import UserError

Walk = tuple[Array, Array]  # the nodes visited, and the edges walked as pairs of places among them
META_GRAPHS = 480
GENE_FOLDS = 5


def random_split(count: int, train: float, validation: float, rng: Generator) -> Array:
    part = np.full(count, TEST, np.int8)
    first, second = int(train * count), int(validation * count)
    part[:first], part[first : first + second] = TRAIN, VALIDATION
    return rng.permutation(part)


def genes(graphs: Graphs) -> Array:
    """A number for each node, shared by nodes with equal features and labels.

    PPI's archive has no gene ids, and these groups stand in for them.
    """
    rows = np.ascontiguousarray(np.hstack([graphs.x, graphs.y]))
    return np.unique(rows.view(f"V{rows.strides[0]}").ravel(), return_inverse=True)[1]


def without_genes(graphs: Graphs, share: float, rng: Generator) -> Graphs:
    """Take a share of the genes out of the training and validation labels. Their nodes stay."""
    gene = genes(graphs)
    count = gene.max() + 1
    held_out = rng.permutation(count)[gene] < share * count
    seen = np.isin(gene, gene[(graphs.part == TRAIN) & ~held_out])
    unseen = np.array([UNUSED, UNSEEN_VALIDATION, UNSEEN_TEST], np.int8)[graphs.part]
    return replace(graphs, part=np.where(seen, graphs.part, unseen))


def gene_folds(graphs: Graphs, split: int) -> Graphs:
    """Five folds of genes: one is for testing, the next for validation, and three for training."""
    gene = genes(graphs)
    fold = np.random.RandomState(0).permutation(gene.max() + 1) % GENE_FOLDS
    parts = np.array([TEST, VALIDATION, TRAIN, TRAIN, TRAIN], np.int8)
    return replace(graphs, part=parts[(fold[gene] - split) % GENE_FOLDS], groups=gene)


def shuffled_genes(graphs: Graphs, seed: int) -> Graphs:
    """Give each gene the labels of another, wherever it occurs. Only memory can predict them."""
    gene = genes(graphs)
    first = np.unique(gene, return_index=True)[1]
    return replace(graphs, y=graphs.y[np.random.default_rng(seed).permutation(first)[gene]])


def few_labels(graphs: Graphs, seed: int) -> Graphs:
    """The public split for seed 0, and after it random ones of the same sizes in each class."""
    if seed == 0:
        return graphs
    order = np.random.default_rng(seed).permutation(np.flatnonzero(np.diff(graphs.x.indptr)))
    part, sizes = np.full_like(graphs.part, UNUSED), np.bincount(graphs.y[graphs.part == TRAIN])
    for label, size in enumerate(sizes):
        part[order[graphs.y[order] == label][:size]] = TRAIN
    held_out = graphs.part[graphs.part > TRAIN]
    part[order[part[order] == UNUSED][: len(held_out)]] = held_out
    return replace(graphs, part=part)


def with_false_edges(graphs: Graphs, share: float, rng: Generator) -> Graphs:
    """Add undirected edges between random nodes of one graph, until they are ``share`` of all."""
    if graphs.num_graphs > 1:
        raise UserError(f"false edges need a dataset of one graph, not {graphs.num_graphs}")
    true = np.column_stack(graphs.adjacency.nonzero())
    count = round((len(true) - graphs.num_nodes) / 2 * share / (1 - share))
    pairs = np.vstack([true, rng.integers(graphs.num_nodes, size=(count, 2))])
    return replace(graphs, adjacency=undirected(pairs, graphs.num_nodes), edge_attr=None)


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
