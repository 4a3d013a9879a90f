"""An arm's messages, and their maximum, compiled for float32 on the CPU.

Each gradient is scattered in the order of the edges, by one thread.
"""

import torch
from torch import Tensor

from attncore.nn.adjacency import Adjacency
from attncore.nn.kernels.jit import kernel
from attncore.nn.kernels.lanes import Array, Span, Value, Variable, if_above, loop, spans
from attncore.nn.kernels.narrow import transposed_product

_COLUMNS = 32  # how many a loop holds in registers


def gated(adj: Adjacency, x: Tensor, attr: Tensor, *maps: Tensor) -> Tensor:
    out = x.new_empty(len(attr), x.shape[1])
    _gated(len(attr), adj.source, x, attr, out, *maps)
    return out


def gated_backward(
    adj: Adjacency, grad: Tensor, x: Tensor, attr: Tensor, *maps: Tensor
) -> tuple[Tensor | None, ...]:
    of_x, of_gate = x.new_zeros(x.shape), grad.new_empty(grad.shape)
    _gated_backward(1, adj.source, x, attr, grad, of_x, of_gate, *maps[:2])
    of_attr = of_gate @ maps[0].T + grad @ maps[2].T if attr.requires_grad else None
    gate, shift = ((transposed_product(attr, each), each.sum(0)) for each in (of_gate, grad))
    return of_x, of_attr, *gate, *shift


def maximum(adj: Adjacency, x: Tensor) -> Tensor:
    out = x.new_empty(adj.num_targets, x.shape[1])
    _maximum(adj.num_targets, adj.ptr, adj.source, x, out)
    return out


def maximum_backward(adj: Adjacency, grad: Tensor, x: Tensor) -> tuple[Tensor]:
    _maximum_backward(1, adj.ptr, adj.source, x, grad, out := x.new_zeros(x.shape))
    return (out,)


@kernel
def _gated(e: Value, source: Array, x: Array, attr: Array, out: Array, *maps: Array) -> None:
    for columns in spans(x.row[0], _COLUMNS):
        gate, shift = (_mapped(attr, e, columns, *maps[at : at + 2]) for at in (0, 2))
        out[e, columns] = x[source[e], columns] * gate + shift


@kernel
def _gated_backward(_: Value, source: Array, x: Array, attr: Array, *arrays: Array) -> None:
    grad, of_x, of_gate, weight, bias = arrays
    for e in loop(0, source.length):
        for columns in spans(x.row[0], _COLUMNS):
            of_x[source[e], columns] += grad[e, columns] * _mapped(attr, e, columns, weight, bias)
            of_gate[e, columns] = grad[e, columns] * x[source[e], columns]


def _mapped(attr: Array, e: Value, columns: Span, weight: Array, bias: Array) -> Value:
    """Those columns of ``attr[e] @ weight + bias``."""
    total = Variable(columns.lanes)
    for feature in loop(0, attr.row[0]):
        total.add(attr[e, feature] * weight[feature, columns])
    return total + bias[columns]


@kernel
def _maximum(node: Value, ptr: Array, source: Array, x: Array, out: Array) -> None:
    for columns in spans(x.row[0], _COLUMNS):
        largest = _largest(node, ptr, source, x, columns)
        out[node, columns] = if_above(torch.finfo(torch.float32).min, largest, 0, largest)


@kernel
def _maximum_backward(_: Value, ptr: Array, source: Array, x: Array, *arrays: Array) -> None:
    """Of several equal maxima, the first gets the whole gradient."""
    grad, out = arrays
    for node in loop(0, grad.length):
        for columns in spans(x.row[0], _COLUMNS):
            largest, left = _largest(node, ptr, source, x, columns), Variable(columns.lanes)
            left.set(grad[node, columns])
            for e in loop(ptr[node], ptr[node + 1]):
                taken = if_above(largest, x[source[e], columns], 0, left)
                out[source[e], columns] += taken
                left.set(left - taken)


def _largest(node: Value, ptr: Array, source: Array, x: Array, columns: Span) -> Value:
    largest = Variable(columns.lanes, -torch.inf)
    for e in loop(ptr[node], ptr[node + 1]):
        found = x[source[e], columns]
        largest.set(if_above(largest, found, largest, found))  # a diverged column stays NaN
    return largest
