"""Random splits of the built-in datasets, and false edges."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from attncore.data.graphs import TEST, TRAIN, UNUSED, VALIDATION, Array, Graphs, undirected
from attncore.errors import UserError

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


def gene_folds(graphs: Graphs, split: int) -> Graphs:
    """Five folds of genes: one is for testing, the next for validation, and three for training."""
    gene = genes(graphs)
    fold = np.random.RandomState(0).permutation(gene.max() + 1) % GENE_FOLDS
    parts = np.array([TEST, VALIDATION, TRAIN, TRAIN, TRAIN], np.int8)
    return replace(graphs, part=parts[(fold[gene] - split) % GENE_FOLDS], groups=gene)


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
