"""Which pairs a mask bars.

A low score may be a mask's or the layer's own opinion, and only the first bars a pair. So a mask is
followed from where it is added or filled in to the softmax, by doing to it what is done to the
scores.
"""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from attncore.probing.stack import unpacked

DEPTH = 30.0  # the least by which a mask lowers a score
_UNSEEN_DEPTH = 1e6  # the same, in scores to which no mask was seen to be applied
_NEGLIGIBLE = 16.0  # this far below its row's highest, a score's weight is lost in rounding
_ADDS = {"add": 1, "radd": 1, "baddbmm": 1, "sub": -1, "subtract": -1}
_FILLS = ("masked_fill", "where", "setitem", "index_put", "index_fill", "fill_diagonal")
MOVES = re.compile(
    "getitem|select|gather|view|reshape|squeeze|flatten|expand|repeat|transpose|permute|movedim"
    "|swap|^m?[tT]$|^cat$|concat|stack|split|chunk|unbind|narrow|flip|roll"
)
MASKS = WeakIdKeyDictionary()  # for a tensor, what masks have put into it
LEARNED = WeakIdKeyDictionary()  # the tensors that would have a gradient, were gradients on


def follow_mask(name: str, function: Any, args: Any, kwargs: Any, result: Any) -> None:
    """Take note of one call of a PyTorch function."""
    masking = name in _ADDS or name in _FILLS
    results = list(unpacked([args[0] if name == "setitem" else result]))
    if not (masking or MASKS) or not results or not _is_plain(results[0]) or "elu" in name:
        return
    given = unpacked([*args, *kwargs.values()])
    parts = {id(each): part for each in given if (part := _part(each, name)) is not None}
    if not parts or not results[0].is_floating_point():
        return

    def part_of(each: Tensor) -> Tensor:
        is_value = each.is_floating_point() or name in _ADDS
        return parts.get(id(each), torch.zeros_like(each)) if is_value else each

    found = next(iter(parts.values()))  # a scale or a cast leaves it where it is
    if masking or MOVES.search(name):
        args, kwargs = tree_map_only(Tensor, part_of, (args, kwargs))
        found = function(*args, **kwargs)
    for each, part in zip(results, unpacked([args[0] if found is None else found]), strict=False):
        if each.shape == part.shape:
            MASKS[each] = torch.empty_like(each).copy_(part)  # with its strides, for `view`


def follow_learning(name: str, sources: list[Tensor], result: Any) -> None:
    """What parameters gave is no mask, whether or not autograd is there to say so."""
    if torch.is_grad_enabled() or re.search("_like$|^new|detach", name):
        return
    if any(map(is_learned, sources)):
        for each in unpacked([result]):
            if isinstance(each, Tensor) and each.is_floating_point():
                LEARNED[each] = True


def is_learned(value: Tensor) -> bool:
    return value.requires_grad or value in LEARNED


def mask_in(term: Tensor, depth: float = DEPTH) -> Tensor:
    """The values of an added term that lie apart, far below the others; 0 in place of the rest.

    So a bias that falls by degrees bars nothing, however low it goes.
    """
    known, term = MASKS.get(term), term.detach()
    floor = -float(term.max().clamp(min=0)) if term.numel() else 0.0
    while term.numel() and (low := float(term.where(term > 2 * floor - depth, 0).min())) < floor:
        floor = low
    found = term.where(term <= 2 * floor - depth, 0)
    return found if known is None else found.minimum(known)


def mask_of(scores: Tensor, depth: float = _UNSEEN_DEPTH) -> Tensor | None:
    """The mask in what may be mere scores. Unlike those, a mask leaves some pairs near 0."""
    low, high = scores.detach().aminmax() if _is_plain(scores) else (0, 0)
    return mask_in(scores, depth) if low <= -depth < high < depth else MASKS.get(scores)


def open_pairs(
    scores: Tensor, mask: Tensor | None, highest: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """The pairs that are not barred, and those that the mask meant to leave open.

    They differ where a finite mask lowers a whole row, whose softmax then weighs every pair.
    ``highest`` gives each pair the highest value in its row.
    """
    allowed = ~scores.isneginf()
    if mask is None or not scores.numel():
        return allowed, allowed
    top, least_masked = highest(scores := scores.detach()), highest(mask)
    allowed &= ~((mask - least_masked <= -DEPTH) & (scores - top < -_NEGLIGIBLE))
    return allowed, allowed & ~((least_masked <= -DEPTH) & (top < -_NEGLIGIBLE))


def _part(value: Any, name: str) -> Any:
    """How much of one argument is a mask, or ``None``."""
    if not _is_plain(value):
        fills = name in _FILLS and isinstance(value, int | float) and value <= -DEPTH
        return value if fills else None
    if value.dtype == torch.bool or is_learned(value):
        return MASKS.get(value)
    if name in _FILLS and value.is_floating_point() and value.min() == value.max() <= -DEPTH:
        return value.detach().clone()
    if _ADDS.get(name) == -1 and (found := mask_of(-value, DEPTH)) is not None:
        return -found
    return mask_of(value, DEPTH) if _ADDS.get(name) == 1 else MASKS.get(value)


def _is_plain(value: Any) -> bool:
    """Whether it is an ordinary tensor, with real values that can be looked at."""
    if type(value) not in (Tensor, nn.Parameter) or torch._C._are_functorch_transforms_active():
        return False
    unusual = value.is_nested or value.is_meta or value.is_complex() or value.is_quantized
    return not unusual and value.layout == torch.strided and value.numel() > 0
