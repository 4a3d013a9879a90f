"""Differentiable sparse operations, on ``[N, heads, width]`` and ``[E, heads]`` tensors.

They compute in float32 or better: half precision can neither count a hub's edges nor hold their
weights. Kernels give first derivatives. When those must be differentiated in turn, they come from
each operation's ``plain`` formula, which builds a message for every edge.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor
from torch.autograd.function import Function
from torch.nn import functional as F

from attncore.errors import require
from attncore.nn import kernels
from attncore.nn.adjacency import Adjacency
from attncore.nn.formulas import Concat, Formula, Pairs
from attncore.nn.kernels import portable

Gradients = tuple[Tensor | None, ...]
_TRITON_FROM = (8, 0)  # the least compute capability that it supports


def aggregate(adj: Adjacency, weights: Tensor, x: Tensor, sum_heads: bool = False) -> Tensor:
    """Each target's weighted sum of its sources' values, per head or added over heads."""
    _require(weights, adj.source.shape[0], x.shape[1])
    _require(x, adj.num_sources)
    return _Aggregate.apply(adj, 1 if sum_heads else x.shape[1], *_widened(x, weights))


def edge_scores(adj: Adjacency, formula: Formula) -> Tensor:
    """``[E, heads]``: the formula's scores."""
    formula = _checked(adj, formula)
    if isinstance(formula, Concat):
        z, u, v, bias, edge, slope = formula
        of_target, of_source = adj.at_targets((z * u).sum(2) + bias), (z * v).sum(2)
        pairs = of_target.index_select(0, adj.target) + of_source.index_select(0, adj.source)
        return F.leaky_relu(pairs if edge is None else pairs + edge, slope)
    query, key, _, vector, edge, slope, scale = formula
    if edge is None:
        scores = _PairScores.apply(adj, slope, query, key, vector)
    else:
        scores = _PairScores.plain(adj, slope, query, key, vector, edge)
    return scores if scale == 1 else scores * scale


def edge_softmax(adj: Adjacency, scores: Tensor) -> Tensor:
    """The softmax of ``scores`` over each target's incoming edges."""
    _require(scores, adj.source.shape[0])
    return _Softmax.apply(adj, *_widened(scores))


def gpu_kernels_wanted() -> bool:
    return os.environ.get("ATTNCORE_TRITON") == "1"


def fused_kernels(values: Tensor) -> ModuleType | None:
    """The kernels that can ``attend`` to those values in one loop. Triton's must be asked for."""
    if values.dtype == torch.float64:
        return None
    if values.is_cpu:
        return kernels.load("cpu")
    if not gpu_kernels_wanted():
        return None
    if values.is_cuda and torch.cuda.get_device_capability(values.device) < _TRITON_FROM:
        return None
    require("triton", "triton")
    return kernels.load("gpu")


def attend(
    adj: Adjacency, formula: Formula, keep: Tensor | None = None, sum_heads: bool = False
) -> tuple[Tensor, Tensor]:
    """``edge_scores``, ``edge_softmax`` and ``aggregate``, in one loop where there is one.

    ``keep [E, heads]`` multiplies the weights. Returns the output, and the weights before that.
    """
    formula = _checked(adj, formula)
    if keep is not None:
        _require(keep := keep.to(formula.values.dtype), len(adj.source), formula.values.shape[1])
    on_any_device = isinstance(formula, Concat) and formula.edge is None
    if (formula.values.is_cpu or on_any_device) and fused_kernels(formula.values):
        return _Attend.apply(adj, type(formula), sum_heads, keep, *formula)
    return _in_steps(adj, formula, keep, sum_heads)


def _in_steps(
    adj: Adjacency, formula: Formula, keep: Tensor | None, sum_heads: bool
) -> tuple[Tensor, Tensor]:
    weights = edge_softmax(adj, edge_scores(adj, formula))
    kept = weights if keep is None else weights * keep
    out = aggregate(adj, kept, formula.values, sum_heads)
    if isinstance(formula, Pairs) and formula.vector is None and formula.edge is not None:
        sent = kept.unsqueeze(2) * formula.edge
        out = out.index_add(0, adj.target, sent.sum(1, keepdim=True) if sum_heads else sent)
    return out, weights


def _checked(adj: Adjacency, formula: Formula) -> Formula:
    """The formula in one precision, if its shapes fit the graph. The kernels check no bounds."""
    (_, *row), dtype = formula.values.shape, torch.promote_types(formula.values.dtype, torch.float)
    sources, edges = (adj.num_sources, *row), len(adj.source)
    shapes: list[Sequence[int]] = [sources, row, row, row[:1], (edges, row[0])]
    if isinstance(formula, Pairs):
        shapes = [(adj.num_targets, *row), sources, sources, row, (edges, *row)]
    fields: list[Any] = list(formula)
    for place, (tensor, shape) in enumerate(zip(fields, shapes, strict=False)):
        if tensor is not None:
            _require(tensor, *shape)
            fields[place] = tensor if tensor.dtype == dtype else tensor.to(dtype)
    return type(formula)(*fields)


def _backend(values: Tensor) -> ModuleType:
    return kernels.load("cpu") if values.is_cpu and values.dtype == torch.float32 else portable


def _require(values: Tensor, *leading: int) -> None:
    if values.shape[: len(leading)] != leading:
        raise ValueError(f"expected a shape that starts {list(leading)}, not {list(values.shape)}")


def _widened(*tensors: Tensor) -> list[Tensor]:
    """All in the precision of the first, and at least float32."""
    dtype = torch.promote_types(tensors[0].dtype, torch.float32)
    return [each if each.dtype == dtype else each.to(dtype) for each in tensors]


def _differentiable(plain: Callable[..., Any], inputs: Sequence[Any], *grads: Any) -> Gradients:
    """Autograd's gradients of ``plain(*inputs)``. Any input, or any output's grad, may be None."""
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views, so that one input's gradient leaves out its path through another.
        views = [None if each is None else each.view_as(each).requires_grad_() for each in inputs]
        pairs = zip(plain(*views) if len(grads) > 1 else [plain(*views)], grads, strict=True)
        outputs, given = zip(*(pair for pair in pairs if pair[1] is not None), strict=True)
    wanted = [view for view in views if view is not None]
    found = iter(torch.autograd.grad(outputs, wanted, given, create_graph=again, allow_unused=True))
    return tuple(None if view is None else next(found) for view in views)


class _Aggregate(Function):
    @staticmethod
    def plain(adj: Adjacency, out_heads: int, x: Tensor, weights: Tensor) -> Tensor:
        messages = weights[..., None] * x[adj.source]
        out = x.new_zeros(adj.num_targets, *x.shape[1:]).index_add(0, adj.target, messages)
        return out.sum(1, keepdim=True) if out_heads == 1 else out

    @staticmethod
    def forward(ctx: Any, adj: Adjacency, out_heads: int, x: Tensor, weights: Tensor) -> Tensor:
        ctx.adj = adj
        ctx.save_for_backward(x, weights)
        return _backend(x).aggregate(adj, weights, x, out_heads)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        x, weights = inputs = ctx.saved_tensors
        if torch.is_grad_enabled():
            plain = partial(_Aggregate.plain, ctx.adj, grad.shape[1])
            return None, None, *_differentiable(plain, inputs, grad)
        if not ctx.needs_input_grad[3]:
            return None, None, _backend(x).send_back(ctx.adj, weights, grad), None
        return None, None, *_backend(x).aggregate_backward(ctx.adj, weights, x, grad)[::-1]


class _Softmax(Function):
    @staticmethod
    def forward(ctx: Any, adj: Adjacency, scores: Tensor) -> Tensor:
        weights = _backend(scores).softmax(adj, scores)
        ctx.adj = adj
        ctx.save_for_backward(weights)
        return weights

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        return None, portable.softmax_backward(ctx.adj, ctx.saved_tensors[0], grad)


class _PairScores(Function):
    """The dot product's scores, or with a ``vector``, GATv2's."""

    @staticmethod
    def plain(
        adj: Adjacency, slope: float, query: Tensor, key: Tensor, vector: Any, edge: Any = 0
    ) -> Tensor:
        query, key = query[adj.target], key[adj.source] + edge
        return (query * key if vector is None else F.leaky_relu(query + key, slope) * vector).sum(2)

    @staticmethod
    def forward(
        ctx: Any, adj: Adjacency, slope: float, query: Tensor, key: Tensor, vector: Tensor | None
    ) -> Tensor:
        ctx.adj, ctx.slope = adj, slope
        ctx.save_for_backward(query, key, vector)
        return _backend(key).sample(adj, query, key, vector, slope)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        (query, key, vector), adj, slope = ctx.saved_tensors, ctx.adj, ctx.slope
        if torch.is_grad_enabled():
            plain = partial(_PairScores.plain, adj, slope)
            return None, None, *_differentiable(plain, (query, key, vector), grad)
        if vector is None:
            grad_query = _backend(key).aggregate(adj, grad, key, key.shape[1])
            return None, None, grad_query, _backend(key).send_back(adj, grad, query), None
        # LeakyReLU is its input times its slope there, so sums of slopes give every gradient.
        reverse, order = adj.reverse
        at_target = portable.slope_sum(adj, grad, query, key, slope)
        at_source = portable.slope_sum(reverse, grad.index_select(0, order), key, query, slope)
        grad_vector = (query * at_target).sum(0) + (key * at_source).sum(0)
        return None, None, at_target.mul_(vector), at_source.mul_(vector), grad_vector


class _Attend(Function):
    """The fused loops. A loss on the weights, or a second derivative, goes back ``_in_steps``."""

    @staticmethod
    def forward(
        ctx: Any, adj: Adjacency, kind: Any, sum_heads: bool, keep: Tensor | None, *fields: Any
    ) -> tuple[Tensor, Tensor]:
        formula = kind(*fields)
        ctx.adj, ctx.kind, ctx.sum_heads, ctx.numbers = adj, kind, sum_heads, fields[5:]
        ctx.kernels, heads = fused_kernels(formula.values), formula.values.shape[1]
        out, *saved = ctx.kernels.attend(adj, formula, keep, 1 if sum_heads else heads)
        ctx.save_for_backward(keep, *fields[:5], *saved)
        ctx.set_materialize_grads(False)
        return out, saved[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, grad_weights: Tensor | None) -> Gradients:
        def in_steps(*tensors: Tensor | None) -> tuple[Tensor, Tensor]:
            return _in_steps(ctx.adj, ctx.kind(*tensors, *ctx.numbers), keep, ctx.sum_heads)

        keep, *saved = ctx.saved_tensors
        batched = (is_legacy_batchedtensor(g) for g in (grad, grad_weights) if g is not None)
        plainly = torch.is_grad_enabled() or any(batched)  # as in a vectorised Jacobian
        if grad is None and grad_weights is None:
            grads: Gradients = (None,) * 5
        elif grad_weights is None and not plainly:
            formula = ctx.kind(*saved[:5], *ctx.numbers)
            grads = ctx.kernels.attend_backward(ctx.adj, formula, keep, grad, *saved[5:])
        else:
            with torch.set_grad_enabled(plainly):
                grads = _differentiable(in_steps, saved[:5], grad, grad_weights)
        return None, None, None, None, *grads, *(None for _ in ctx.numbers)
