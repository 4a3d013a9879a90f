"""``attncore check``: the versions, device and data, and whether the device computes correctly."""

import copy
import os
import platform
import shutil
import timeit
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attncore.files import cache_dir, folder_from_environment
from attncore.nn import GAT, ops
from attncore.nn.adjacency import Adjacency
from attncore.nn.scores import SCORES
from attncore.runs.workers import cores
from attncore.training.devices import clock, isolated
from attncore.training.origin import processor, versions

TOLERANCE = 1e-3  # of the largest value; float32 rounding stays far below it
PPI_NODES = 2245  # in an average training graph
_DEGREE, _FEATURES, _LABELS, _HEADS = 28, 50, 121, (4, 4, 6)  # as in PPI and its GAT
_CPU_STEPS, _GPU_STEPS = 3, 30


def check(device: torch.device, width: int, say: Callable[[str], None]) -> bool:
    """Say what is found, a line at a time. Returns whether every score agrees."""
    threads, agreed = cores() if device.type == "cpu" else 1, True
    say("Versions: " + ", ".join(f"{name} {number}" for name, number in versions().items()))
    say(f"System: {platform.system()} {platform.machine()}, CUDA {torch.version.cuda or 'absent'}")
    fused = ops.fused_kernels(torch.empty(0, device=device))
    loops = f"compiled loops on {threads} thread{'s' * (threads > 1)}"
    path = loops if device.type == "cpu" else "Triton kernels" if fused else "the portable path"
    say(f"Device: {device.type}, {processor(device)}, with {path}")
    if device.type == "cuda":
        triton = "installed" if find_spec("triton") else "not installed"
        compiler = c_compiler() or "none was found; install gcc or clang, or set CC"
        say(f"Triton: {triton}. It needs a C compiler: {compiler}")
        if fused and not c_compiler():
            say("Install a C compiler, or unset ATTNCORE_TRITON.")
            return False
    folders = filter(None, [folder_from_environment("ATTNCORE_DATA"), cache_dir() / "raw"])
    say(f"Data: {'; '.join(map(_held, folders))}. Training downloads what is absent.")
    with isolated(device, threads):
        say("Outputs and gradients, against the CPU in float64:")
        for score in SCORES:
            error = largest_error(score, device)
            agreed &= error < TOLERANCE
            say(f"  {score}: {'agrees' if error < TOLERANCE else 'DIFFERS'}, within {error:.0e}")
        say(f"A training step on random graphs of PPI's size, at width {width}:")
        ours, theirs = _step_seconds(width, device)
        say(f"  attncore: {ours * 1000:,.1f} ms")
        say(f"  PyG: {theirs * 1000:,.1f} ms, or {theirs / ours:.2f} times as long")
    return agreed


def largest_error(score: str, device: torch.device) -> float:
    """Over a small model's outputs and gradients, as a share of the largest of each."""
    torch.default_generator.manual_seed(0)
    model = GAT(6, 20, 5, (3, 2), score, residual_layers=1, scale_scores=True)
    x, edges = torch.randn(100, 6), torch.randint(100, (2, 600))
    edges[1, :150] = 0  # a hub

    def results(network: GAT, x: Tensor) -> list[Tensor]:
        out = network(x, edges.to(x.device))
        grads = torch.autograd.grad(out.square().sum(), list(network.parameters()))
        return [out.detach().cpu(), torch.cat([each.flatten() for each in grads]).cpu()]

    exact = results(copy.deepcopy(model).double(), x.double())
    pairs = zip(results(model.to(device), x.to(device)), exact, strict=True)
    return float(torch.stack([(a - b).abs().max() / b.abs().max() for a, b in pairs]).max())


def c_compiler() -> str | None:
    """The one that Triton would use: it builds a launcher for its kernels."""
    names = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    return next(filter(None, map(shutil.which, names)), None)


def _held(folder: Path) -> str:
    names = sorted({path.parent.name for path in folder.glob("*/*")})
    return f"{folder} holds {', '.join(names) or 'nothing'}"


def _step_seconds(width: int, device: torch.device) -> list[float]:
    """The median wall time of a step on two graphs: our GAT's, and that of PyG's layers."""
    from torch_geometric.nn import GATConv

    nodes, (first, second, third) = 2 * PPI_NODES, _HEADS
    pairs = torch.randint(PPI_NODES, (2, 2, _DEGREE * PPI_NODES))
    edges = torch.cat([pairs[0], pairs[1] + PPI_NODES, torch.arange(nodes).expand(2, -1)], 1)
    x, y = torch.randn(nodes, _FEATURES), torch.rand(nodes, _LABELS)
    x, y, edges = x.to(device), y.to(device), edges.to(device)
    ours = GAT(_FEATURES, width, _LABELS, _HEADS, residual_layers=2)
    conv = partial(GATConv, add_self_loops=False, residual=True)
    convs = nn.ModuleList([conv(_FEATURES, width, first, residual=False)])
    convs += [conv(first * width, width, second), conv(second * width, _LABELS, third, False)]

    def seconds(model: nn.Module, forward: Callable[[], Tensor]) -> float:
        optimiser = torch.optim.Adam(model.to(device).parameters(), fused=True)

        def step() -> None:
            optimiser.zero_grad()
            F.binary_cross_entropy_with_logits(forward(), y).backward()
            optimiser.step()
            clock(device)  # which waits for a GPU

        steps = _CPU_STEPS if device.type == "cpu" else _GPU_STEPS
        return median(timeit.repeat(step, number=1, repeat=1 + steps)[1:])  # the first compiles

    def theirs() -> Tensor:
        return convs[2](F.elu(convs[1](F.elu(convs[0](x, edges)), edges)), edges)

    sorted_edges = Adjacency.from_edges(edges, nodes, False)
    return [seconds(ours, partial(ours, x, sorted_edges)), seconds(convs, theirs)]
