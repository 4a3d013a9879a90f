"""Dense attention as edges, and the reader of a softmax over a matrix of all pairs of nodes.

A batch's graphs are numbered one after another, as PyG numbers them, and padding comes last.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attncore.attention import Attention, check_pairs
from attncore.probing.interception import register_reader
from attncore.probing.masking import is_learned, mask_of, open_pairs
from attncore.probing.probe import Call
from attncore.probing.stack import frames_of, heads_among, is_a, variables
from attncore.probing.unread import TRACED, Candidate

# Each layer's lines on which a softmax was once not square, so that it is square only by chance.
_NOT_SQUARE = weakref.WeakKeyDictionary[nn.Module, set[int]]()


@dataclass(frozen=True)
class Layout:
    """What a layer says about its ``[..., targets, sources]`` scores."""

    heads: int | None = None
    one_set: bool = True  # if they are square
    sources: Tensor | None = None  # [graphs, sources]: false at padding
    targets: Tensor | None = None
    infer_padding: bool = True


def offer_matrix(
    call: Call, scores: Tensor, mask: Tensor | None, weights: Tensor, layout: Layout
) -> Tensor:
    """``call.offer`` for a matrix of weights. ``mask`` is the masks' part of the scores."""
    leading, shape = weights.shape[:-2], weights.shape
    heads = layout.heads or (
        leading[-1] if len(leading) > 1 else heads_among(leading.numel(), call.modules[0])
    )
    allowed, meant, by_pair = (  # each [graphs, targets, sources, heads]
        each.expand(shape).reshape(leading.numel() // heads, heads, *shape[-2:]).movedim(1, 3)
        for each in (*open_pairs(scores, mask, lambda x: x.amax(-1, keepdim=True)), weights)
    )
    one_set, pairs = layout.one_set and shape[-1] == shape[-2], allowed.any(3)
    counted = pairs & meant.any(2).all(2)[..., None]
    sources, targets = _nodes(counted, layout, one_set)
    counted &= targets[..., None] & sources[:, None]
    if any(is_a(each, "GPSConv", "DenseGATConv") for each in call.modules[:2]):
        pairs = counted  # these throw their padded rows away, so there is nothing to edit
    at = torch.cat([counted.nonzero(), (pairs ^ counted).nonzero()]).unbind(1)
    edges = torch.stack([_numbered(sources)[at[0], at[2]], _numbered(targets)[at[0], at[1]]])

    def part(count: int, size: Callable[[Tensor], Any]) -> Attention:
        given = edges[:, :count], by_pair[at][:count], int(size(targets))
        others = None if one_set else int(size(sources))
        return Attention(*given, num_sources=others, dense=True, validate=False)

    att, shown = part(len(at[0]), torch.numel), part(int(counted.sum()), torch.sum)
    edited = call.offer(att, allowed=allowed[at], counted=shown)
    if edited is att.weights:
        return weights
    return by_pair.index_put(at, edited.to(weights.dtype)).movedim(3, 1).reshape(shape)


def _numbered(real: Tensor) -> Tensor:
    return (~real).flatten().byte().argsort(stable=True).argsort().view_as(real)


def _nodes(pairs: Tensor, layout: Layout, one_set: bool) -> tuple[Tensor, Tensor]:
    """The sources and the targets that statistics count, each ``[graphs, places]``."""
    targets, sources = (pairs.new_ones(len(pairs), places) for places in pairs.shape[1:])
    if layout.sources is not None:  # any keys that the layer adds come after them
        sources[:, : layout.sources.shape[1]] = layout.sources
    if layout.infer_padding:  # last places that none attends to, and that attend to all or none
        attended = pairs.any(1)
        idle = (pairs == attended[:, None]).all(2) | ~pairs.any(2) if one_set else True
        sources &= ~(~attended & idle).flip(1).cummin(1).values.flip(1)
    if one_set:
        targets = sources
    elif layout.targets is not None:
        targets = layout.targets
    sources |= (pairs & targets[..., None]).any(1)
    return sources, targets


def _softmax(call: Call, softmax: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """A softmax over a square matrix's rows is attention, once the model computes with it."""
    weights, layer = softmax(*args, **kwargs), call.modules[0]
    given = dict(zip(("input", "dim"), args, strict=False)) | kwargs
    scores, rank = given["input"], max(weights.dim(), 1)
    dim = given.get("dim", given.get("axis"))
    dim = (int(rank not in (1, 3)) if dim is None else dim) % rank  # PyTorch's own default
    line = next((frame.f_lineno for frame in frames_of(layer)), 0)
    if scores.is_nested or not dim or scores.shape[dim - 1] != scores.shape[dim]:
        _NOT_SQUARE.setdefault(layer, set()).add(line)
    if line in _NOT_SQUARE.get(layer, ()):
        why = "a softmax that is not over pairs of nodes"
        why = "its semantic attention, across relations" if is_a(layer, "HANConv") else why
        TRACED[weights] = Candidate(call, why)
        return weights
    graphs, nodes = scores.shape[: dim - 1].numel(), scores.shape[dim]
    heads = scores.shape[dim + 1 :].numel() if dim < rank - 1 else None  # if they come last
    stated = is_a(layer, "DenseGATConv")  # which gives its padding self loops
    real = variables(layer)["mask"] if stated else None
    real = None if real is None else real.view(-1, nodes).bool()
    layout = Layout(heads, sources=real, infer_padding=dim > 1 and not stated)
    mask = mask_of(scores)

    def by_head(values: Any) -> Any:
        moves = heads and values is not None
        return values.reshape(graphs, nodes, nodes, heads).movedim(3, 1) if moves else values

    def read(used: Tensor, masks: list[Tensor]) -> None:
        if any(_cuts_rows(weights, each, dim) for each in masks):
            return call.cannot_read("a softmax that is masked afterwards")
        check_pairs(scores.shape[: min(dim - 1, 1)].numel(), nodes, nodes)
        edited = offer_matrix(call, by_head(scores), by_head(mask), by_head(weights), layout)
        used.copy_((edited.movedim(1, 3) if heads else edited).reshape(used.shape))

    why = "a softmax that is sliced, sorted or clamped before it is used"
    TRACED[copied := weights.clone()] = Candidate(call, why, read)
    return copied


def _cuts_rows(weights: Tensor, mask: Tensor, dim: int) -> bool:
    """Whether some row has weight both on and off a mask's zeros. Values to weigh are no mask."""
    if is_learned(mask) or torch.broadcast_shapes(weights.shape, mask.shape) != weights.shape:
        return False
    on, off = (weights.where(side, 0).sum(dim) for side in (mask == 0, mask != 0))
    return bool((on.minimum(off) > 1e-3).any())


for _function in (torch.softmax, torch.special.softmax, F.softmax, Tensor.softmax):
    register_reader(_function, _softmax)
