"""``ops.attend`` for the concat score as Triton kernels, which ``ATTNCORE_TRITON=1`` turns on.

A program takes one node, one head and a block of columns or edges. Nothing is added atomically,
so a result repeats.
"""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from attncore.nn.adjacency import Adjacency
from attncore.nn.formulas import Concat

_EDGES, _MOST_COLUMNS = 16, 128  # in a block


def attend(
    adj: Adjacency, score: Concat, keep: Tensor | None, out_heads: int
) -> tuple[Tensor, ...]:
    z, concat, slope = score.z, score[1:4], score.slope
    z, (nodes, heads, width) = z.contiguous(), z.shape
    halves, weights = z.new_empty(nodes, 2, heads), z.new_empty(adj.source.shape[0], heads)
    out = z.new_empty(adj.num_targets, heads, width)
    launch(_halves, nodes, z, *concat, halves)
    launch(_attend, len(out), z, adj.ptr, adj.source, adj.own, halves, slope, keep, weights, out)
    return out.sum(1, keepdim=True) if out_heads < heads else out, weights, halves


def attend_backward(
    adj: Adjacency, score: Concat, keep: Tensor | None, grad: Tensor, *saved: Tensor
) -> tuple[Tensor | None, ...]:
    (z, u, v, _, _, slope), (weights, halves), (reverse, order) = score, saved, adj.reverse
    z, grad, (nodes, heads, _) = z.contiguous(), grad.contiguous(), z.shape
    edges, of_target = torch.empty_like(weights), z.new_empty(adj.num_targets, heads)
    both = weights, keep, grad, grad.shape[1], edges
    arguments = adj.ptr, adj.source, adj.own, halves, slope, *both, of_target
    launch(_target_backward, adj.num_targets, z, *arguments)
    of_target, of_halves = adj.to_sources(of_target), z.new_empty(heads, 2, nodes)
    grad_z = torch.empty_like(z)
    turned = reverse.ptr, reverse.source, order, *both, u, v, of_target, of_halves
    launch(_source_backward, nodes, grad_z, *turned)
    grad_u, grad_v = torch.bmm(of_halves, z.transpose(0, 1)).unbind(1)
    return grad_z, grad_u, grad_v, of_target.sum(0), None


def launch(kernel: Any, rows: int, z: Tensor, *arguments: Tensor | float | None) -> None:
    """Run ``kernel`` for each row and head. ``z [N, heads, width]`` gives it its sizes."""
    _, heads, width = z.shape
    plain = [each.contiguous() if isinstance(each, Tensor) else each for each in arguments]
    columns = min(triton.next_power_of_2(width), _MOST_COLUMNS)
    with torch.cuda.device_of(z):
        kernel[rows, heads](z, *plain, H=heads, W=width, C=columns, B=_EDGES, num_warps=1)


@triton.jit
def _place() -> tl.tuple:
    return tl.program_id(0).to(tl.int64), tl.program_id(1)


@triton.jit
def _block(first: tl.tensor, stop: tl.tensor, index: tl.tensor, B: tl.constexpr) -> tl.tuple:
    """Edges from ``first`` on, which of them exist, and the nodes at their other ends."""
    e = first + tl.arange(0, B)
    return e, e < stop, tl.load(index + e, e < stop, 0)


@triton.jit
def _rows(
    values: tl.tensor, rows: tl.tensor, real: tl.tensor, c: tl.tensor, W: tl.constexpr
) -> tl.tensor:
    """Columns ``c`` of those rows of ``[rows, W]``, with 0 for what does not exist."""
    return tl.load(values + rows[:, None] * W + c[None, :], real[:, None] & (c < W)[None, :], 0.0)


@triton.jit
def _kept(values: tl.tensor, keep: tl.tensor, at: tl.tensor, real: tl.tensor) -> tl.tensor:
    if keep is not None:
        values *= tl.load(keep + at, real, 0.0)
    return values


@triton.jit
def _own_half(
    halves: tl.tensor, own: tl.tensor, node: tl.tensor, h: tl.tensor, H: tl.constexpr
) -> tl.tensor:
    if own is not None:
        node = tl.load(own + node)
    return tl.load(halves + 2 * node * H + h)


@triton.jit
def _halves(
    z: tl.tensor,
    u: tl.tensor,
    v: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    H: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
    B: tl.constexpr,
) -> None:
    node, h = _place()
    of_target, of_source = tl.load(bias + h), 0.0
    for start in range(0, W, C):
        c = start + tl.arange(0, C)
        row = tl.load(z + (node * H + h) * W + c, c < W, 0.0)
        of_target += tl.sum(row * tl.load(u + h * W + c, c < W, 0.0))
        of_source += tl.sum(row * tl.load(v + h * W + c, c < W, 0.0))
    tl.store(out + 2 * node * H + h, of_target)
    tl.store(out + (2 * node + 1) * H + h, of_source)


@triton.jit
def _scores(
    halves: tl.tensor,
    mine: tl.tensor,
    j: tl.tensor,
    real: tl.tensor,
    h: tl.tensor,
    slope: tl.tensor,
    H: tl.constexpr,
) -> tl.tensor:
    pair = mine + tl.load(halves + (2 * j + 1) * H + h)
    return tl.where(real, tl.where(pair > 0, pair, pair * slope), float("-inf"))


@triton.jit
def _attend(
    z: tl.tensor,
    ptr: tl.tensor,
    source: tl.tensor,
    own: tl.tensor,
    halves: tl.tensor,
    slope: tl.tensor,
    keep: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    H: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
    B: tl.constexpr,
) -> None:
    node, h = _place()
    begin, stop = tl.load(ptr + node), tl.load(ptr + node + 1)
    mine, largest, total = _own_half(halves, own, node, h, H), float("-inf"), 0.0
    for first in range(begin, stop, B):
        e, real, j = _block(first, stop, source, B)
        scores = _scores(halves, mine, j, real, h, slope, H)
        higher = tl.maximum(largest, tl.max(scores))
        total = total * tl.exp(largest - higher) + tl.sum(tl.exp(scores - higher))
        largest = higher
    for start in range(0, W, C):
        c, sums = start + tl.arange(0, C), tl.zeros([C], tl.float32)
        for first in range(begin, stop, B):
            e, real, j = _block(first, stop, source, B)
            w = tl.exp(_scores(halves, mine, j, real, h, slope, H) - largest) / total
            tl.store(weights + e * H + h, w, real)
            w = _kept(w, keep, e * H + h, real)
            sums += tl.sum(w[:, None] * _rows(z, j * H + h, real, c, W), 0)
        tl.store(out + (node * H + h) * W + c, sums, c < W)


@triton.jit
def _target_backward(
    z: tl.tensor,
    ptr: tl.tensor,
    source: tl.tensor,
    own: tl.tensor,
    halves: tl.tensor,
    slope: tl.tensor,
    weights: tl.tensor,
    keep: tl.tensor,
    grad: tl.tensor,
    grad_heads: tl.tensor,
    edges: tl.tensor,
    of_target: tl.tensor,
    H: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
    B: tl.constexpr,
) -> None:
    """Leave in ``edges`` the gradient of each sum of halves, and add that up for each target."""
    node, h = _place()
    begin, stop = tl.load(ptr + node), tl.load(ptr + node + 1)
    mine, mean, total = _own_half(halves, own, node, h, H), 0.0, 0.0
    for first in range(begin, stop, B):
        e, real, j = _block(first, stop, source, B)
        dots = tl.zeros([B], tl.float32)
        for start in range(0, W, C):
            c = start + tl.arange(0, C)
            row = tl.load(grad + (node * grad_heads + h % grad_heads) * W + c, c < W, 0.0)
            dots += tl.sum(row[None, :] * _rows(z, j * H + h, real, c, W), 1)
        dots = _kept(dots, keep, e * H + h, real)
        mean += tl.sum(dots * tl.load(weights + e * H + h, real, 0.0))
        tl.store(edges + e * H + h, dots, real)
    tl.debug_barrier()  # another thread may have written what this one reads next
    for first in range(begin, stop, B):
        e, real, j = _block(first, stop, source, B)
        found = tl.load(edges + e * H + h, real, 0.0) - mean
        found *= tl.load(weights + e * H + h, real, 0.0)
        pair = mine + tl.load(halves + (2 * j + 1) * H + h)  # the score's sign may be another
        found *= tl.where(pair > 0, 1.0, slope)
        total += tl.sum(found)
        tl.store(edges + e * H + h, found, real)
    tl.store(of_target + node * H + h, total)


@triton.jit
def _source_backward(
    grad_z: tl.tensor,
    ptr: tl.tensor,
    target: tl.tensor,
    order: tl.tensor,
    weights: tl.tensor,
    keep: tl.tensor,
    grad: tl.tensor,
    grad_heads: tl.tensor,
    edges: tl.tensor,
    u: tl.tensor,
    v: tl.tensor,
    of_target: tl.tensor,
    of_halves: tl.tensor,
    H: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
    B: tl.constexpr,
) -> None:
    node, h = _place()
    begin, stop = tl.load(ptr + node), tl.load(ptr + node + 1)
    as_target, as_source = tl.load(of_target + node * H + h), 0.0
    for first in range(begin, stop, B):
        _, real, e = _block(first, stop, order, B)
        as_source += tl.sum(tl.load(edges + e * H + h, real, 0.0))
    nodes = tl.num_programs(0).to(tl.int64)
    tl.store(of_halves + 2 * h * nodes + node, as_target)
    tl.store(of_halves + (2 * h + 1) * nodes + node, as_source)
    for start in range(0, W, C):
        c = start + tl.arange(0, C)
        sums = as_target * tl.load(u + h * W + c, c < W, 0.0)
        sums += as_source * tl.load(v + h * W + c, c < W, 0.0)
        for first in range(begin, stop, B):
            place, real, i = _block(first, stop, target, B)
            at = tl.load(order + place, real, 0) * H + h
            w = _kept(tl.load(weights + at, real, 0.0), keep, at, real)
            sums += tl.sum(w[:, None] * _rows(grad, i * grad_heads + h % grad_heads, real, c, W), 0)
        tl.store(grad_z + (node * H + h) * W + c, sums, c < W)
