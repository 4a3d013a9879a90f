"""The readers of ``nn.MultiheadAttention``, on its ordinary path and on its two fast ones.

The fast paths compute something else: they zero an encoder's padded rows, and take any float mask
for a boolean one. So a probe must not turn them off, as a function mode would.
"""

import inspect
import sys
from dataclasses import replace
from functools import partial
from types import FunctionType, NoneType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import _get_current_function_mode_stack, has_torch_function

from attncore.attention import check_pairs
from attncore.probing.interception import SET_UP, register_reader
from attncore.probing.masking import mask_in
from attncore.probing.probe import Call
from attncore.probing.readers.dot_product import check, nested_as, padded, read_dot_product
from attncore.probing.readers.matrix import Layout, offer_matrix
from attncore.probing.stack import variables

_NATIVE: Any = torch._native_multi_head_attention


def _layout(heads: int, one_set: bool, padding: Tensor | None, mask: Tensor | None) -> Layout:
    """A mask that every graph shares pads none."""
    real = None if padding is None else torch.atleast_2d(padding == 0)
    return Layout(heads, one_set, real, infer_padding=mask is not None and mask.dim() > 2)


def _ordinary(call: Call, forward: Any, *args: Any, **kwargs: Any) -> Any:
    """Run PyTorch's own function, with our two ways to attend among its global names."""
    given = inspect.signature(forward).bind(*args, **kwargs).arguments
    query, key, padding = given["query"], given["key"], given.get("key_padding_mask")
    check_pairs(query.shape[1:-1].numel(), len(query), len(key))
    padding = mask_in(padding) if padding is not None and padding.is_floating_point() else padding
    layout = _layout(given["num_heads"], torch.equal(query, key), padding, given.get("attn_mask"))

    def softmax(scores: Tensor, dim: int) -> Tensor:
        merged = sys._getframe(1).f_locals["attn_mask"]
        mask = None if merged is None else mask_in(merged)
        return offer_matrix(call, scores, mask, scores.softmax(dim), layout)

    fused = partial(read_dot_product, call, F.scaled_dot_product_attention, layout=layout)
    names = {"softmax": softmax, "scaled_dot_product_attention": fused}
    scope = forward.__globals__ | names | {"has_torch_function": lambda _: False}
    return FunctionType(forward.__code__, scope, None, forward.__defaults__)(*args, **kwargs)


def _fast_edit(call: Call, layer: nn.Module, x: Tensor, own: Any, mask: Any, kind: int) -> Any:
    """The fast self-attention's output and weights, or ``None`` if they are not edited."""
    (_, heads, into, into_bias, out, out_bias), (plain, real) = own, padded(x)
    check_pairs(len(plain), places := plain.shape[1], places)
    result, weights = _NATIVE(x, x, x, *own, mask, True, False, kind)
    values = F.linear(plain, into.chunk(3)[2], into_bias.chunk(3)[2])

    def output(weights: Tensor) -> Tensor:
        mixed = torch.einsum("ghts,gshw->gthw", weights, values.unflatten(2, (heads, -1)))
        return nested_as(x, F.linear(mixed.flatten(2), out, out_bias))

    weights, size = (
        weights[..., :places, :places],
        F.linear(values.abs(), out.abs(), out_bias.abs()),
    )
    check(output(weights), result, size)
    given, prefix = variables(call.modules[0]), "src_" * (layer is not call.modules[0])
    padding = given.get(f"{prefix}key_padding_mask") if real is None else ~real
    layout = _layout(heads, True, padding, given.get("src_mask" if prefix else "attn_mask"))
    if real is not None:
        mask = ~(real[:, None, :, None] & real[:, None, None])
    elif kind == 1:  # only the keys' padding
        mask = mask[:, None, None]
    scores = weights if mask is None else weights.masked_fill(mask != 0, -torch.inf)
    call = replace(call, modules=[layer, *call.modules])
    edited = offer_matrix(call, scores, None, weights, layout)
    return None if edited is weights else (output(edited), edited)


def _fast_attention(call: Call, native: Any, x: Tensor, *args: Any) -> Any:
    _, _, *own, mask, need_weights, average, kind = args
    if (edited := _fast_edit(call, call.modules[0], x, own, mask, kind)) is None:
        return native(x, *args)
    return edited[0], (edited[1].mean(1) if average else edited[1]) if need_weights else None


def _fast_encoder_layer(call: Call, native: Any, x: Tensor, *args: Any) -> Tensor:
    layer: Any = call.modules[0]
    own, (gelu, norm_first), masks = args[:6], args[6:8], args[-2:]

    def output(attended: Tensor) -> Tensor:
        y = x + attended if norm_first else layer.norm1(x + attended)
        hidden = (F.gelu if gelu else F.relu)(layer.linear1(layer.norm2(y) if norm_first else y))
        return y + layer.linear2(hidden) if norm_first else layer.norm2(y + layer.linear2(hidden))

    z, result = layer.norm1(x) if norm_first else x, native(x, *args)
    attended = _NATIVE(z, z, z, *own, masks[0], False, False, masks[1])
    check(output(attended[0]), result, 4 * padded(result)[0])
    edited = _fast_edit(call, layer.self_attn, z, own, *masks)
    return result if edited is None else output(edited[0])


def _as_if_unprobed(arguments: Any) -> bool:
    """``has_torch_function``, which tells PyTorch's layers nothing of our own modes."""
    if not sys._getframe(1).f_globals.get("__name__", "").startswith("torch.nn.modules."):
        return has_torch_function(arguments)
    homes = (type(mode).__module__ for mode in _get_current_function_mode_stack())
    overriding = (type(each) not in (Tensor, nn.Parameter, NoneType) for each in arguments)
    return any(not home.startswith("attncore.") for home in homes) or any(overriding)


register_reader(F.multi_head_attention_forward, _ordinary)
register_reader(_NATIVE, _fast_attention)
register_reader(torch._transformer_encoder_layer_fwd, _fast_encoder_layer)
SET_UP.append(partial(patch.object, torch.overrides, "has_torch_function", _as_if_unprobed))
