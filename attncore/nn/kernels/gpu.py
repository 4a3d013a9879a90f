"""``ops.attend`` for the concat score as Triton kernels, which ``ATTNCORE_TRITON=1`` turns on.

A program takes one node and one head, and goes through the node's edges in blocks of ``B``. A head
has ``W`` columns, padded to ``C``. Nothing is added atomically, so a result repeats.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from attncore.nn.adjacency import Adjacency
from attncore.nn.formulas import Concat

_MOST_EDGES, _MOST_NUMBERS = 16, 2048  # in a block


def attend(
    adj: Adjacency, score: Concat, keep: Tensor | None, out_heads: int
) -> tuple[Tensor, ...]:
    (z, u, v, bias, _, slope), (nodes, heads, width) = score, score.z.shape
    halves, weights = z.new_empty(nodes, 2, heads), z.new_empty(adj.source.shape[0], heads)
    out = z.new_empty(adj.num_targets, heads, width)
    launch(_halves, nodes, z, u, v, bias, halves)
    launch(_attend, len(out), z, adj.ptr, adj.source, adj.own, halves, slope, keep, weights, out)
    return out.sum(1, keepdim=True) if out_heads < heads else out, weights, halves


def attend_backward(
    adj: Adjacency, score: Concat, keep: Tensor | None, grad: Tensor, *saved: Tensor
) -> tuple[Tensor | None, ...]:
    (z, u, v, _, _, slope), (weights, halves), (reverse, order) = score, saved, adj.reverse
    grad, (nodes, heads, _) = grad.contiguous(), z.shape
    edges, of_target = torch.empty_like(weights), z.new_empty(adj.num_targets, heads)
    both = weights, keep, grad, grad.shape[1], edges
    arguments = adj.ptr, adj.source, adj.own, halves, slope, *both, of_target
    launch(_target_backward, adj.num_targets, z, *arguments)
    if adj.own is not None:  # each target's gradient goes to its own row among the sources
        of_target = z.new_zeros(nodes, heads).index_add_(0, adj.own, of_target)
    grad_z, of_halves = z.new_empty(z.shape), z.new_empty(heads, 2, nodes)
    turned = reverse.ptr, reverse.source, order, *both, u, v, of_target, of_halves
    launch(_source_backward, nodes, grad_z, *turned)
    grad_u, grad_v = torch.bmm(of_halves, z.transpose(0, 1)).unbind(1)
    return grad_z, grad_u, grad_v, of_target.sum(0), None


def launch(kernel: Any, rows: int, z: Tensor, *more: Tensor | float | None) -> None:
    """Run ``kernel`` for each row and head. ``z [N, heads, width]`` gives it its sizes."""
    (_, heads, width), columns = z.shape, triton.next_power_of_2(z.shape[2])
    given = tuple(each.contiguous() if isinstance(each, Tensor) else each for each in (z, *more))
    edges = min(max(_MOST_NUMBERS // columns, 1), _MOST_EDGES)
    with torch.cuda.device_of(z):
        kernel[rows, heads](given, W=width, C=columns, B=edges, num_warps=1)


@triton.jit
def _place(C: constexpr) -> tl.tuple:
    """This program's node and head, the number of heads, and the columns."""
    return tl.program_id(0).to(tl.int64), tl.program_id(1), tl.num_programs(1), tl.arange(0, C)


@triton.jit
def _block(first: tensor, stop: tensor, index: tensor, B: constexpr) -> tl.tuple:
    """Edges from ``first`` on, which of them exist, and the nodes at their other ends."""
    e = first + tl.arange(0, B)
    return e, e < stop, tl.load(index + e, e < stop, 0)


@triton.jit
def _row(values: tensor, row: tensor, c: tensor, W: constexpr) -> tensor:
    return tl.load(values + row * W + c, c < W, 0.0)


@triton.jit
def _rows(values: tensor, rows: tensor, real: tensor, c: tensor, W: constexpr) -> tensor:
    """Those rows of ``[rows, W]``, with 0 for what does not exist."""
    return tl.load(values + rows[:, None] * W + c[None, :], real[:, None] & (c < W)[None, :], 0.0)


@triton.jit
def _kept(values: tensor, keep: tensor, at: tensor, real: tensor) -> tensor:
    if keep is not None:
        values *= tl.load(keep + at, real, 0.0)
    return values


@triton.jit
def _pair(halves: tensor, own: tensor, i: tensor, j: tensor) -> tensor:
    """The scores of the edges from ``j`` to ``i``, before the LeakyReLU."""
    h, H = tl.program_id(1), tl.num_programs(1)
    if own is not None:
        i = tl.load(own + i)
    return tl.load(halves + 2 * i * H + h) + tl.load(halves + (2 * j + 1) * H + h)


@triton.jit
def _scores(pair: tensor, real: tensor, slope: tensor) -> tensor:
    return tl.where(real, tl.where(pair > 0, pair, pair * slope), float("-inf"))


@triton.jit
def _halves(given: tl.tuple, W: constexpr, C: constexpr, B: constexpr) -> None:
    """The two parts of a concat score that a node gives: as a target, and as a source."""
    z, u, v, bias, out = given
    node, h, H, c = _place(C)
    row = _row(z, node * H + h, c, W)
    tl.store(out + 2 * node * H + h, tl.sum(row * _row(u, h, c, W)) + tl.load(bias + h))
    tl.store(out + (2 * node + 1) * H + h, tl.sum(row * _row(v, h, c, W)))


@triton.jit
def _attend(given: tl.tuple, W: constexpr, C: constexpr, B: constexpr) -> None:
    z, ptr, source, own, halves, slope, keep, weights, out = given
    i, h, H, c = _place(C)
    begin, stop = tl.load(ptr + i), tl.load(ptr + i + 1)
    largest, total, sums = float("-inf"), 0.0, tl.zeros([C], tl.float32)
    for first in range(begin, stop, B):
        e, real, j = _block(first, stop, source, B)
        scores = _scores(_pair(halves, own, i, j), real, slope)
        higher = tl.maximum(largest, tl.max(scores))
        total = total * tl.exp(largest - higher) + tl.sum(tl.exp(scores - higher))
        largest = higher
    for first in range(begin, stop, B):
        e, real, j = _block(first, stop, source, B)
        w = tl.exp(_scores(_pair(halves, own, i, j), real, slope) - largest) / total
        tl.store(weights + e * H + h, w, real)
        sums += tl.sum(
            _kept(w, keep, e * H + h, real)[:, None] * _rows(z, j * H + h, real, c, W), 0
        )
    tl.store(out + (i * H + h) * W + c, sums, c < W)


@triton.jit
def _target_backward(given: tl.tuple, W: constexpr, C: constexpr, B: constexpr) -> None:
    """Leave in ``edges`` the gradient of each sum of halves, and add that up for each target."""
    z, ptr, source, own, halves, slope, weights, keep, grad, grad_heads, edges, of_target = given
    i, h, H, c = _place(C)
    begin, stop = tl.load(ptr + i), tl.load(ptr + i + 1)
    row, mean, total = _row(grad, i * grad_heads + h % grad_heads, c, W), 0.0, 0.0
    for first in range(begin, stop, B):
        e, real, j = _block(first, stop, source, B)
        dots = tl.sum(row[None, :] * _rows(z, j * H + h, real, c, W), 1)
        dots = _kept(dots, keep, e * H + h, real)
        mean += tl.sum(dots * tl.load(weights + e * H + h, real, 0.0))
        tl.store(edges + e * H + h, dots, real)
    tl.debug_barrier()  # another thread may have written what this one reads next
    for first in range(begin, stop, B):
        e, real, j = _block(first, stop, source, B)
        found = tl.load(edges + e * H + h, real, 0.0) - mean
        found *= tl.load(weights + e * H + h, real, 0.0)
        found *= tl.where(_pair(halves, own, i, j) > 0, 1.0, slope)
        total += tl.sum(found)
        tl.store(edges + e * H + h, found, real)
    tl.store(of_target + i * H + h, total)


@triton.jit
def _source_backward(given: tl.tuple, W: constexpr, C: constexpr, B: constexpr) -> None:
    out, ptr, target, order, weights, keep, grad, grad_heads, edges, u, v, of_target, halves = given
    j, h, H, c = _place(C)
    begin, stop = tl.load(ptr + j), tl.load(ptr + j + 1)
    as_target, as_source, sums = tl.load(of_target + j * H + h), 0.0, tl.zeros([C], tl.float32)
    for first in range(begin, stop, B):
        place, real, i = _block(first, stop, target, B)
        at = tl.load(order + place, real, 0) * H + h
        as_source += tl.sum(tl.load(edges + at, real, 0.0))
        w = _kept(tl.load(weights + at, real, 0.0), keep, at, real)
        sums += tl.sum(w[:, None] * _rows(grad, i * grad_heads + h % grad_heads, real, c, W), 0)
    sums += as_target * _row(u, h, c, W) + as_source * _row(v, h, c, W)
    tl.store(out + (j * H + h) * W + c, sums, c < W)
    nodes = tl.num_programs(0).to(tl.int64)
    tl.store(halves + 2 * h * nodes + j, as_target)
    tl.store(halves + (2 * h + 1) * nodes + j, as_source)
