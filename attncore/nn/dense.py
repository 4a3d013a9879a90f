"""Projections and dropout, for dense or sparse node features."""

from dataclasses import replace
from functools import cache, reduce
from math import prod
from typing import TypeVar

import torch
from torch import Tensor, nn

from attncore.nn import kernels, ops
from attncore.nn.adjacency import Features, SparseFeatures

_Values = TypeVar("_Values", bound=Features)
_SIMD = torch.backends.cpu.get_cpu_capability()
_WITHOUT_MKL_FROM = 2**20  # multiplications; below this a call costs more than it saves
_NARROW = 2**14  # the most weights that our own kernels take


class Linear(nn.Module):
    """``x @ weight + bias``, Glorot-initialised. ``weight`` is ``[in, out]``, a row per feature."""

    def __init__(self, in_channels: int, out_channels: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = glorot(in_channels, out_channels, gain=gain)
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def forward(self, x: Features) -> Tensor:
        return linear(x, self.weight, self.bias)


def glorot(*shape: int, gain: float = 1.0) -> nn.Parameter:
    """Uniform weights whose variance is ``2 gain^2`` over the sum of the last two sizes."""
    bound = gain * (6 / (shape[-2] + shape[-1])) ** 0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def linear(x: Features, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``x @ weight + bias``, by a sparse product, by a quicker dense one, or by PyTorch."""
    if isinstance(x, SparseFeatures):
        out = ops.aggregate(x.pattern, x.values, weight.unsqueeze(1)).squeeze(1)
        return out if bias is None else out + bias
    # Our kernel checks no bounds, so PyTorch gets whatever does not fit, and says why.
    fits = x.shape[1:] == weight.shape[:1] and (bias is None or bias.shape == weight.shape[1:])
    plain = fits and x.is_cpu and x.dtype == weight.dtype == torch.float32
    if plain and x.numel() * weight.shape[1] >= _WITHOUT_MKL_FROM and _mkl_is_slow():
        return ops.Kernel.apply(_plain_linear, _quick_linear, _quick_gradients, x, weight, bias)
    return _plain_linear(x, weight, bias)


def per_head(z: Tensor, matrices: Tensor) -> Tensor:
    """Multiply each head of ``z [N, heads, width]`` by its own ``[width, width]`` matrix."""
    if not z.is_cpu:
        return torch.bmm(z.transpose(0, 1), matrices).transpose(0, 1)
    pairs = zip(z.unbind(1), matrices.unbind(0), strict=True)
    return torch.stack([linear(head, matrix, None) for head, matrix in pairs], dim=1)


def dropout(x: _Values, p: float, training: bool) -> _Values:
    """Dropout that skips the zeros of sparse features."""
    if not training or p == 0:
        return x
    if isinstance(x, SparseFeatures):
        return replace(x, values=dropout(x.values, p, training))
    assert isinstance(x, Tensor)
    return x * dropout_mask(x.shape, p, x.device).to(x.dtype)  # type: ignore[return-value]


def dropout_mask(shape: tuple[int, ...], p: float, device: torch.device) -> Tensor:
    """0 with probability ``p``, or else ``1 / (1 - p)``. It draws 16 random bits a value."""
    words = torch.empty(prod(shape) // 4 + 1, dtype=torch.int64, device=device)
    bits = words.random_(-(2**63), None).view(torch.int16).as_strided(shape, (shape[1], 1))
    return bits.float().ge_(round(p * 2**16) - 2**15).mul_(1 / (1 - p))


def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """``a @ b`` by our kernel or by oneDNN, which unlike MKL use AVX-512 on AMD processors."""
    if b.numel() <= _NARROW:
        return kernels.load("narrow").product(a, b, bias)
    return torch.ops.mkldnn._linear_pointwise(a, b.T, bias, "none", [], "")


def transposed_product(a: Tensor, b: Tensor) -> Tensor:
    """``a.T @ b``. oneDNN copies ``a.T``, so it gets the narrower one, in cache-sized pieces."""
    if a.shape[1] * b.shape[1] <= _NARROW:
        return kernels.load("narrow").transposed_product(a, b)
    if a.shape[1] > b.shape[1]:
        return transposed_product(b, a).T
    if _SIMD != "AVX512" and a.shape[1] >= 32:  # then the copy costs more than oneDNN saves
        return a.T @ b
    pieces = (product(p.T, q) for p, q in zip(a.split(1024), b.split(1024), strict=True))
    return reduce(Tensor.add_, pieces)


def _plain_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return x @ weight if bias is None else torch.addmm(bias, x, weight)


def _quick_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return product(x.contiguous(), weight.contiguous(), bias if bias is None else bias.contiguous())


def _quick_gradients(grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> ops.Gradients:
    grad = grad.contiguous()
    of_x = product(grad, weight.contiguous().T) if x.requires_grad else None
    return of_x, transposed_product(x.contiguous(), grad), None if bias is None else grad.sum(0)


@cache
def _mkl_is_slow() -> bool:
    """Only on AMD's processors. On Intel's, MKL finds a weight's gradient up to 8 times as fast."""
    from llvmlite import binding  # here, since it is slow to load

    return torch.backends.mkldnn.is_available() and binding.get_host_cpu_name().startswith("znver")
