"""Generated graphs, in which we know what a node needs from its neighbours.

Each seed draws a new graph, and splits its labelled nodes 60 / 20 / 20. With ``labels``, only that
many of the training nodes keep theirs, and the graph and the other parts stay as they were.
"""

from __future__ import annotations

import numpy as np
from numpy.random import Generator
from scipy import sparse

from attncore.data.graphs import TRAIN, UNUSED, Array, Graphs, offsets, undirected
from attncore.data.sampling import random_split
from attncore.errors import UserError


def gaussians(
    seed: int, homophily: float = 0.7, separation: float = 1.0, nodes: int = 2000, labels: int = 0
) -> Graphs:
    """Two classes with 8 Gaussian features, whose means are ``separation`` deviations apart.

    A node has 10 neighbours on average, and a share ``homophily`` of the edges join equal classes.
    """
    if not 0 <= homophily <= 1:
        raise UserError(f"homophily must be from 0 to 1, not {homophily}")
    rng, y = np.random.default_rng(seed), np.arange(nodes) % 2
    x = rng.normal(size=(nodes, 8)) + (y[:, None] - 0.5) * separation / 8**0.5
    ends = rng.integers(nodes, size=5 * nodes)
    their_class = y[ends] ^ (rng.random(len(ends)) >= homophily)
    others = 2 * rng.integers(nodes // 2, size=len(ends)) + their_class
    return _graphs(x, np.column_stack([ends, others]), y, nodes, labels, rng)


def anchors(seed: int, distractors: int = 8, nodes: int = 1000, labels: int = 0) -> Graphs:
    """A neighbour's worth shows in its own features.

    Each labelled node has one marked neighbour, whose reading is its class of four, and
    ``distractors`` unmarked ones, whose readings are random classes. Every reading is noisy.
    """
    rng, classes, pool = np.random.default_rng(seed), 4, nodes // 4
    shown = np.arange(2 * pool) % classes
    marked = np.arange(2 * pool) < pool
    readings = np.eye(classes)[shown] + 0.3 * rng.normal(size=(2 * pool, classes))
    x = np.vstack([np.zeros((nodes, classes + 2)), np.column_stack([readings, marked, ~marked])])
    guide = rng.integers(pool, size=nodes)
    others = [pool + rng.choice(pool, distractors, replace=False) for _ in range(nodes)]
    pairs = _links(np.column_stack([guide, others]))
    return _graphs(x, pairs, shown[guide], nodes, labels, rng)


def lookup(seed: int, keys: int = 8, nodes: int = 1000, labels: int = 0) -> Graphs:
    """A neighbour's worth depends on the pair, as in the lookup of Brody et al. (2022).

    Each labelled node asks for one key, and has a neighbour for each of the ``keys``, which holds
    one of 8 values. Its class is the value under its own key.
    """
    rng, values = np.random.default_rng(seed), 8
    asked, held = rng.integers(keys, size=nodes), rng.integers(values, size=(nodes, keys))
    key, value = np.divmod(np.arange(keys * values), values)  # of each entry, which nodes share
    askers = np.eye(keys)[asked]
    entries = np.hstack([np.eye(keys)[key], np.eye(values)[value]])
    x = sparse.block_diag([askers, entries]).toarray()
    pairs = _links(np.arange(keys) * values + held)
    return _graphs(x, pairs, held[np.arange(nodes), asked], nodes, labels, rng)


def _links(neighbours: Array) -> Array:
    """Pairs from a row of neighbours for each labelled node, which are numbered after those."""
    nodes, each = neighbours.shape
    return np.column_stack([np.repeat(np.arange(nodes), each), nodes + neighbours.ravel()])


def _graphs(x: Array, pairs: Array, y: Array, labelled: int, labels: int, rng: Generator) -> Graphs:
    rest = (0, len(x) - labelled)
    part = np.pad(random_split(labelled, 0.6, 0.2, rng), rest, constant_values=UNUSED)
    training = rng.permutation(np.flatnonzero(part == TRAIN))
    if not 0 <= labels <= len(training):
        raise UserError(f"labels must be at most the {len(training)} training nodes, not {labels}")
    part[training[labels or len(training) :]] = UNUSED
    structure = x.astype(np.float32), undirected(pairs, len(x)), offsets([len(x)])
    return Graphs(*structure, np.pad(y, rest), part, "multiclass")
