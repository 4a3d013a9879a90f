"""Differentiable sparse operations, on ``[N, heads, width]`` and ``[E, heads]`` tensors.

They compute in float32 or better: half precision can neither count a hub's edges nor hold their
weights. Kernels give first derivatives. Any others come from autograd on an operation's ``plain``
formula, which builds a message for every edge.
"""

import os
from collections.abc import Sequence
from functools import partial
from itertools import compress
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor
from torch.autograd.function import Function
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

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
    x, weights = _widened(x, weights)
    loops = _backend(x)

    def plain(weights: Tensor, x: Tensor) -> Tensor:
        messages = weights[..., None] * x[adj.source]
        out = x.new_zeros(adj.num_targets, *x.shape[1:]).index_add(0, adj.target, messages)
        return out.sum(1, keepdim=True) if sum_heads else out

    def backward(grad: Tensor, weights: Tensor, x: Tensor) -> Gradients:
        if weights.requires_grad:
            return loops.aggregate_backward(adj, weights, x, grad)
        return None, loops.send_back(adj, weights, grad)

    def forward(weights: Tensor, x: Tensor) -> Tensor:
        return loops.aggregate(adj, weights, x, 1 if sum_heads else x.shape[1])

    return Kernel.apply(plain, forward, backward, weights, x)


def gated(adj: Adjacency, x: Tensor, attr: Tensor, *maps: Tensor) -> Tensor:
    """``[E, width]``: ``x[source] * (attr @ G + g) + attr @ S + s``, with ``maps`` G, g, S, s."""
    _require(x, adj.num_sources)
    _require(attr, len(adj.source), len(maps[0]))

    def plain(x: Tensor, attr: Tensor, *maps: Tensor) -> Tensor:
        gate, shift = attr @ maps[0] + maps[1], attr @ maps[2] + maps[3]
        return torch.addcmul(shift, x.index_select(0, adj.source), gate)

    return _on_messages("gated", adj, plain, *_widened(x, attr, *maps))


def maximum(adj: Adjacency, x: Tensor) -> Tensor:
    """``[targets, width]``: each column's maximum over a target's sources, or 0 without any."""
    _require(x, adj.num_sources)

    def plain(x: Tensor) -> Tensor:
        return F.embedding_bag(adj.source, x, adj.ptr, mode="max", include_last_offset=True)

    return _on_messages("maximum", adj, plain, x)


def _on_messages(name: str, adj: Adjacency, plain: Any, *inputs: Tensor) -> Tensor:
    """The kernel of that name where it runs, and elsewhere its ``plain`` formula."""
    if _backend(inputs[0]) is portable:
        return plain(*inputs)
    ways = (getattr(kernels.load("messages"), each) for each in (name, f"{name}_backward"))
    return Kernel.apply(plain, *(partial(way, adj) for way in ways), *inputs)


def edge_scores(adj: Adjacency, formula: Formula) -> Tensor:
    """``[E, heads]``: the formula's scores."""
    formula = _checked(adj, formula)
    if isinstance(formula, Concat):
        z, u, v, bias, edge, slope = formula
        of_target, of_source = adj.at_targets((z * u).sum(2) + bias), (z * v).sum(2)
        pairs = of_target.index_select(0, adj.target) + of_source.index_select(0, adj.source)
        return F.leaky_relu(pairs if edge is None else pairs + edge, slope)
    query, key, _, vector, edge, slope, scale = formula
    loops = _backend(key)

    def plain(query: Tensor, key: Tensor, vector: Tensor | None, edge: Any = 0) -> Tensor:
        query, key = query[adj.target], key[adj.source] + edge
        return (query * key if vector is None else F.leaky_relu(query + key, slope) * vector).sum(2)

    def backward(grad: Tensor, query: Tensor, key: Tensor, vector: Tensor | None) -> Gradients:
        if vector is None:
            grad_query = loops.aggregate(adj, grad, key, key.shape[1])
            return grad_query, loops.send_back(adj, grad, query), None
        # LeakyReLU is its input times its slope there, so sums of slopes give every gradient.
        reverse, order = adj.reverse
        at_target = portable.slope_sum(adj, grad, query, key, slope)
        at_source = portable.slope_sum(reverse, grad.index_select(0, order), key, query, slope)
        grad_vector = (query * at_target).sum(0) + (key * at_source).sum(0)
        return at_target.mul_(vector), at_source.mul_(vector), grad_vector

    if edge is None:
        forward = partial(loops.sample, adj, slope=slope)
        scores = Kernel.apply(plain, forward, backward, query, key, vector)
    else:
        scores = plain(query, key, vector, edge)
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
    if not (loops := (formula.values.is_cpu or on_any_device) and fused_kernels(formula.values)):
        return _in_steps(adj, formula, keep, sum_heads)
    kind: Any = type(formula)
    numbers, out_heads = formula[5:], 1 if sum_heads else formula.values.shape[1]

    def plain(keep: Tensor | None, *tensors: Any) -> tuple[Tensor, Tensor]:
        return _in_steps(adj, kind(*tensors, *numbers), keep, sum_heads)

    def forward(keep: Tensor | None, *tensors: Any) -> tuple[Tensor, ...]:
        return loops.attend(adj, kind(*tensors, *numbers), keep, out_heads)

    def backward(grad: Tensor, keep: Tensor | None, *rest: Any) -> Gradients:
        return None, *loops.attend_backward(adj, kind(*rest[:5], *numbers), keep, grad, *rest[5:])

    return Kernel.apply(plain, forward, backward, keep, *formula[:5])[:2]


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


class Kernel(Function):
    """``forward(*inputs)``, whose first output has the gradient ``backward(grad, *inputs, *rest)``.

    ``plain(*inputs)`` computes the same with autograd. It takes over for a second derivative, a
    vectorised Jacobian, or a loss on the ``rest`` of the outputs.
    """

    @staticmethod
    def forward(ctx: Any, plain: Any, forward: Any, backward: Any, *inputs: Tensor | None) -> Any:
        out = forward(*inputs)
        ctx.ways = plain, backward
        ctx.save_for_backward(*inputs, *(out[1:] if isinstance(out, tuple) else ()))
        ctx.set_materialize_grads(False)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Gradients:
        (plain, backward), saved, again = ctx.ways, ctx.saved_tensors, torch.is_grad_enabled()
        used = [place for place, grad in enumerate(grads) if grad is not None]
        if used == [0] and not again and not is_legacy_batchedtensor(grads[0]):
            return None, None, None, *backward(grads[0], *saved)
        needed = ctx.needs_input_grad[3:]
        with torch.enable_grad():  # views, so that one input's gradient leaves out another's path
            inputs = [x.view_as(x) if need else x for x, need in zip(saved, needed, strict=False)]
            outputs = tree_leaves(plain(*inputs))
        used = [place for place in used if outputs[place].requires_grad]
        ends, given = [outputs[at] for at in used], [grads[at] for at in used]
        wanted = list(compress(inputs, needed))
        found = iter(torch.autograd.grad(ends, wanted, given, None, again, allow_unused=True))
        return None, None, None, *(next(found) if need else None for need in needed)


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
