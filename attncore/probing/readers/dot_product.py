"""The reader of ``scaled_dot_product_attention``, which spells it out and checks the result."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from attncore.attention import check_pairs
from attncore.probing.interception import register_reader
from attncore.probing.masking import mask_in
from attncore.probing.probe import Call
from attncore.probing.readers.matrix import Layout, offer_matrix


def read_dot_product(
    call: Call,
    fused: Callable[..., Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    layout: Layout | None = None,
    **options: Any,
) -> Tensor:
    """The fused function's own result, unless the weights are edited."""
    (q, targets), (k, sources), (v, _) = map(padded, (query, key, value))
    check_pairs(q.shape[: min(q.dim() - 2, 1)].numel(), q.shape[-2], k.shape[-2])
    own = fused(query, key, value, attn_mask, 0.0, is_causal, **options)
    mask, device = attn_mask, q.device.type
    if hasattr(mask, "_materialize"):  # a CausalBias, whose own values mean nothing
        mask = mask._materialize(q.device)
    elif mask is not None and mask.is_floating_point():
        bars = mask_in(mask)
        mask = mask.to(own.dtype) if torch.is_autocast_enabled(device) else mask
    if targets is not None and sources is not None:
        mask = (targets[..., None] & sources[:, None])[(slice(None), *[None] * (q.dim() - 3))]
        layout = Layout(None, torch.equal(targets, sources), sources, targets, False)
    if options.get("enable_gqa"):
        k, v = (each.repeat_interleave(q.size(-3) // each.size(-3), -3) for each in (k, v))
    q, k, v = (x.to(own.dtype).to(torch.promote_types(own.dtype, torch.float)) for x in (q, k, v))
    q = q * (q.shape[-1] ** -0.5 if options.get("scale") is None else options["scale"])
    with torch.autocast(device, enabled=False):
        scores, added = q @ k.mT, mask is not None and mask.is_floating_point()
        if mask is not None:
            scores = scores + mask if added else scores.where(mask, -torch.inf)
        if is_causal:
            scores = scores.where(q.new_ones(scores.shape[-2:]).tril().bool(), -torch.inf)
        barred_rows = scores.isneginf().all(-1, keepdim=True)
        weights = scores.masked_fill(barred_rows, 0).softmax(-1).masked_fill(barred_rows, 0)
        # A score is rounded in proportion to its terms, and a weight in proportion to that.
        terms = (weights * (q.abs() @ k.abs().mT + scores.nan_to_num().abs())).sum(-1, keepdim=True)
        check(weights @ v, own, v, terms)
        shared = mask is None or (mask.dim() == 2 and len(mask) > 1)  # by a batch's graphs
        layout = layout or Layout(infer_padding=not shared)
        edited = offer_matrix(call, scores, bars if added else None, weights, layout)
        if edited is not weights:
            return nested_as(own, (F.dropout(edited, dropout_p) @ v).to(own.dtype))
    if dropout_p:
        return fused(query, key, value, attn_mask, dropout_p, is_causal, **options)
    return own


def check(ours: Tensor, theirs: Tensor, size: Tensor, terms: Tensor | int = 0) -> None:
    """Raise unless two results differ only by the rounding of values as large as ``size``."""
    ours, theirs = padded(ours)[0], padded(theirs)[0]
    product = 2**-21 if ours.is_cpu else 2**-10  # a GPU may multiply in TensorFloat-32
    share = 1e-3 + 4 * torch.finfo(theirs.dtype).eps + product * terms
    if size.numel() and ((ours - theirs).abs() > share * size.nan_to_num().abs().max()).any():
        raise RuntimeError(
            "attncore's reading of this attention does not give PyTorch's result for these "
            "arguments, so it can neither report nor change it"
        )


def padded(x: Tensor) -> tuple[Tensor, Tensor | None]:
    """``[graphs, ..., places, width]`` as a plain tensor, and its real places if it was nested."""
    if not x.is_nested:
        return x, None
    parts = [each.movedim(-2, 0) for each in x.unbind()]
    real = [each.new_ones(len(each), dtype=torch.bool) for each in parts]
    return pad_sequence(parts, True).movedim(1, -2), pad_sequence(real, True)


def nested_as(like: Any, x: Tensor) -> Tensor:
    """The reverse of ``padded``, into the layout and the lengths of ``like``."""
    if not like.is_nested:
        return x
    parts = [row.movedim(-2, 0)[: own.size(-2)] for row, own in zip(x, like.unbind(), strict=True)]
    if like.layout == torch.jagged:  # only tensors that share their offsets can be added
        nested = torch.nested.nested_tensor_from_jagged(torch.cat(parts), like.offsets())
    else:
        nested = torch.nested.as_nested_tensor(parts)
    return nested.transpose(1, 2) if x.dim() == 4 else nested


register_reader(F.scaled_dot_product_attention, read_dot_product)
