"""Generated graphs whose truth is known, for the checks of the comparison in ``trust.py``.

Each is a PyG ``Data`` with no masks, drawn from a seed.
"""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

import attncore
from attncore.data import generators
from attncore.data.graphs import UNUSED, Array, Graphs, undirected
from attncore.data.own.example import LABEL, write_example

NODES = 150


def as_data(x: Array, pairs: Array, y: Array, attr: Array | None = None) -> Data:
    """With each pair both ways."""
    edges = torch.as_tensor(np.vstack([pairs, pairs[:, ::-1]]).T, dtype=torch.int64)
    both = None if attr is None else torch.as_tensor(np.vstack([attr, attr])).float()
    return Data(torch.as_tensor(x).float(), edges, both, torch.as_tensor(y))


def _parts(graphs: Graphs) -> tuple[Array, Array, Array]:
    pairs = np.column_stack(graphs.ends)
    return graphs.x, pairs[pairs[:, 0] < pairs[:, 1]], np.where(graphs.part == UNUSED, -1, graphs.y)


def _noise(rng: Any, nodes: int = NODES) -> tuple[Array, Array]:
    return rng.normal(size=(nodes, 3)), rng.integers(nodes, size=(3 * nodes, 2))


def random_classes(rng: Any) -> Data:
    return as_data(*_noise(rng), rng.integers(3, size=NODES))


def random_numbers(rng: Any) -> Data:
    return as_data(*_noise(rng), rng.normal(size=NODES))


def neighbours_mean(rng: Any) -> Data:
    x, pairs = _noise(rng)
    return as_data(x, pairs, (undirected(pairs, NODES) @ x).argmax(1))


def noisy_sum(rng: Any) -> Data:
    """A number: the sum of one feature over the neighbours, and noise."""
    x, pairs = _noise(rng, 2 * NODES)
    return as_data(x, pairs, undirected(pairs, len(x)) @ x[:, 0] + rng.normal(size=len(x)))


def two_classes(rng: Any) -> Data:
    return as_data(*_parts(generators.gaussians(rng.integers(2**31), nodes=2 * NODES)))


def marked_neighbours(rng: Any, distractors: int = 5, nodes: int = 2 * NODES) -> Data:
    return as_data(*_parts(generators.anchors(rng.integers(2**31), distractors, nodes)))


def loud_neighbours(rng: Any) -> Data:
    """Noise drowns a plain mean of the features, but a nonlinear map before it can silence that.

    A fifth of the nodes are marked, and show their class. Each other node is linked to a marked one
    of its class, and to five unmarked ones.
    """
    label, marked = np.arange(2 * NODES) % 3, np.arange(2 * NODES) % 5 == 0
    noise = rng.normal(size=(len(label), 3)) * np.where(marked, 0.3, 3)[:, None]
    x = np.column_stack([np.eye(3)[label] * marked[:, None] + noise, marked, ~marked])
    rest = np.flatnonzero(~marked)
    guides = [rng.choice(np.flatnonzero(marked & (label == label[node]))) for node in rest]
    ends = np.column_stack([guides, rng.choice(rest, size=(len(rest), 5))])
    return as_data(x, np.column_stack([rest.repeat(6), ends.ravel()]), label)


def half_the_example(rng: Any) -> Data:
    """The lookup of ``attncore audit --example`` at half its size, read from its files."""
    with tempfile.TemporaryDirectory() as folder:
        edges, nodes = write_example(Path(folder), 2 * NODES, rng.integers(2**31))
        return attncore.datasets.read(nodes, edges, label=LABEL)


def lookup(rng: Any, keys: int = 8, nodes: int = 1000, idle: int = 0, false: float = 0) -> Data:
    """With ``idle`` columns of noise, and ``false`` edges between askers for each true one."""
    x, pairs, y = _parts(generators.lookup(rng.integers(2**31), keys, nodes))
    x = np.column_stack([x, rng.normal(size=(len(x), idle))])
    return as_data(x, np.vstack([pairs, rng.integers(nodes, size=(int(false * len(pairs)), 2))]), y)


def namesakes(rng: Any, nodes: int = 1500, kinds: int = 5) -> Data:
    """A node is positive if its one neighbour of its own kind has a high first feature.

    It has about six neighbours of other kinds. Eight columns of the nodes, and both of the edges,
    are idle.
    """
    kind, x = np.arange(nodes) // 2 % kinds, rng.normal(size=(nodes, 9))
    others = rng.integers(nodes, size=(4 * nodes, 2))
    others = others[kind[others[:, 0]] != kind[others[:, 1]]]
    pairs = np.vstack([np.arange(nodes).reshape(-1, 2), others])
    y = (x[np.arange(nodes) ^ 1, 0] > 0.8).astype(int)
    attr = rng.lognormal(size=(len(pairs), 2))
    return as_data(np.column_stack([x, np.eye(kinds)[kind]]), pairs, y, attr)
