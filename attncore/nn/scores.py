"""The scores of a ``GATLayer`` by name, each as a formula that the kernels know."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from attncore.nn import dense
from attncore.nn.adjacency import Adjacency, Features
from attncore.nn.formulas import Concat, Formula, Pairs

Parts = dict[str, nn.Parameter | nn.Module]
Layer = Any  # a GATLayer, with the parts that its score asked for


def _no_parts(*sizes: float) -> Parts:
    return {}


@dataclass(frozen=True)
class FusedScore:
    """A score that builds nothing of the size ``[E, heads, width]``."""

    # From the layer, its input, its projected input [N, heads, width], and the edges.
    formula: Callable[[Layer, Features, Tensor, Adjacency], Formula]
    # From the input's size, heads, width and initialisation gain: what the layer must hold.
    parts: Callable[[int, int, int, float], Parts] = _no_parts


Score = FusedScore | Callable[[Tensor, Tensor], Tensor] | type[nn.Module]


def _concat(layer: Layer, x: Features, z: Tensor, adj: Adjacency) -> Formula:
    return Concat(z, layer.att_target, layer.att_source, layer.att_bias)


def _concat_parts(inputs: int, heads: int, width: int, gain: float) -> Parts:
    vectors = {name: dense.glorot(heads, width) for name in ("att_target", "att_source")}
    return {**vectors, "att_bias": nn.Parameter(torch.zeros(heads))}


def _dot(layer: Layer, x: Features, z: Tensor, adj: Adjacency) -> Formula:
    return Pairs(adj.at_targets(z), z, scale=layer.scale)


def _general(layer: Layer, x: Features, z: Tensor, adj: Adjacency) -> Formula:
    turned = adj.at_targets(z, partial(dense.per_head, matrices=layer.bilinear))
    return Pairs(turned, z, scale=layer.scale)


def _general_parts(inputs: int, heads: int, width: int, gain: float) -> Parts:
    return {"bilinear": dense.glorot(heads, width, width)}


def _gatv2(layer: Layer, x: Features, z: Tensor, adj: Adjacency) -> Formula:
    query = adj.at_targets(x, layer.project_target).unflatten(1, z.shape[1:])
    return Pairs(query, z, vector=layer.att)


def _gatv2_parts(inputs: int, heads: int, width: int, gain: float) -> Parts:
    projection = dense.Linear(inputs, heads * width, gain)
    return {"project_target": projection, "att": dense.glorot(heads, width)}


def _uniform(target: Tensor, source: Tensor) -> Tensor:
    """Equal scores. ``GATLayer`` never calls this: it takes one over the degree."""
    return target.new_zeros(target.shape[:2])


SCORES: dict[str, Score] = {
    "concat": FusedScore(_concat, _concat_parts),
    "general": FusedScore(_general, _general_parts),
    "dot": FusedScore(_dot),
    "gatv2": FusedScore(_gatv2, _gatv2_parts),
    "uniform": _uniform,
}
