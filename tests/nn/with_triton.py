"""The Triton kernels without a GPU. ``make test-triton`` runs this file in Triton's interpreter.

The interpreter accepts code that the compiler refuses, so run as a script this compiles them too.
"""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
import triton
from torch.testing import assert_close
from triton.backends.compiler import GPUTarget

from attncore.nn import GATLayer, ops
from attncore.nn.adjacency import Adjacency
from attncore.nn.formulas import Concat
from attncore.nn.kernels import gpu


def case(heads, width, own, **options):
    """A graph with a hub, and nodes that receive nothing. With ``own``, targets share sources."""
    torch.manual_seed(0)
    edges = torch.randint(8, (2, 70))
    edges[1, :40] = 0
    adj = Adjacency.from_edges(edges, 10, self_loops=False)
    layer = GATLayer(3, width, heads, **options)
    layer.att_bias.data.normal_()
    return layer, torch.randn(10, 3), replace(adj, own=torch.randint(10, (10,))) if own else adj


def results(layer, x, adj):
    torch.manual_seed(1)  # for the same dropout masks
    out, weights = layer.propagate(x.requires_grad_(), adj)
    return out, weights, torch.autograd.grad(out.square().sum(), [x, *layer.parameters()])


CASES = [
    case(1, 7, own=False),
    case(3, 4, own=True, dropout=0.5),
    case(2, 121, own=False, concat=False, dropout=0.3),
    case(2, 200, own=True, concat=False),
]


@pytest.mark.parametrize(("layer", "x", "adj"), CASES)
@pytest.mark.parametrize("scale", [1, 100])
def test_outputs_and_gradients_equal_the_portable_path(layer, x, adj, scale, monkeypatch):
    monkeypatch.setattr(ops, "fused_kernels", lambda _: None)
    monkeypatch.setattr(ops, "_backend", lambda _: ops.portable)
    out, weights, grads = results(layer, scale * x.detach(), adj)
    monkeypatch.setattr(ops, "fused_kernels", lambda _: gpu)
    found = results(layer, scale * x.detach(), adj)
    assert_close(found[:2], (out, weights), atol=1e-4 * scale, rtol=1e-4)
    assert_close(found[2], grads, atol=1e-4 * max(each.abs().max() for each in grads), rtol=0)


@pytest.mark.parametrize("slope", [-0.5, 0.0, 2.0])
def test_any_slope_gives_the_portable_paths_gradients(slope, monkeypatch):
    adj = CASES[0][2]
    inputs = [
        torch.randn(shape, requires_grad=True) for shape in [(10, 2, 4), (2, 4), (2, 4), (2,)]
    ]

    def gradients(kernels):
        monkeypatch.setattr(ops, "fused_kernels", lambda _: kernels)
        out, _ = ops.attend(adj, Concat(*inputs, None, slope))
        return torch.autograd.grad(out.square().sum(), inputs)

    assert_close(gradients(gpu), gradients(None), atol=1e-4, rtol=1e-4)


def test_they_are_used_only_when_asked_for(monkeypatch):
    z = torch.empty(0, device="meta")
    monkeypatch.delenv("ATTNCORE_TRITON", raising=False)
    assert ops.fused_kernels(z) is None
    monkeypatch.setenv("ATTNCORE_TRITON", "1")
    assert ops.fused_kernels(z) is gpu


def test_they_compile_for_sm_90(tmp_path):
    compiling = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    lines = subprocess.check_output([sys.executable, __file__], env=compiling, text=True).split()
    assert lines == ["_halves", "_attend", "_target_backward", "_source_backward"] * len(CASES)


def compile_instead(kernel, given, *, grid, warmup, num_warps, **sizes):
    """Stands in for a launch, and compiles what a GPU would be given."""
    types = {torch.float32: "*fp32", torch.int64: "*i64", float: "fp32", int: "i32"}
    # Triton makes a constant of None, and of the integer 1.
    fixed = {(0, at): v for at, v in enumerate(given) if v is None or (type(v) is int and v == 1)}
    kinds = tuple(
        "constexpr" if (0, at) in fixed else types[getattr(v, "dtype", type(v))]
        for at, v in enumerate(given)
    )
    signature = {"given": kinds} | dict.fromkeys(sizes, "constexpr")
    source = triton.compiler.ASTSource(kernel, signature, fixed | sizes)
    compiled = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": num_warps})
    assert compiled.asm["cubin"] and "sm_90" in compiled.asm["ptx"]
    print(kernel.__name__)


if __name__ == "__main__":
    triton.JITFunction.run, ops.fused_kernels = compile_instead, lambda _: gpu
    for each in CASES:
        results(*each)
