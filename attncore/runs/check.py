"""``attncore check``: the versions, device and data, and whether the device computes correctly."""

import copy
import os
import platform
import shutil
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attncore.data.graphs import TRAIN, Graphs, offsets, undirected
from attncore.files import cache_dir, folder_from_environment
from attncore.nn import GAT, ops
from attncore.nn.scores import SCORES
from attncore.runs.workers import cores
from attncore.training.loop import Trainer
from attncore.training.models import clock, isolated
from attncore.training.run import processor, versions
from attncore.training.spec import Spec

TOLERANCE = 1e-3  # of the largest value; float32 rounding stays far below it
PPI_NODES = 2245  # in an average training graph
_PPI_PAIRS, _PPI_FEATURES, _PPI_LABELS, _PPI_HEADS = 14, 50, 121, (4, 4, 6)  # pairs for each node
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
        say(f"Triton: {_triton()}")
    say(f"Data: {_data()}")
    if fused and device.type == "cuda" and not c_compiler():
        say("Install a C compiler, or unset ATTNCORE_TRITON.")
        return False
    with isolated(device, threads):
        say("Outputs and gradients, against the CPU in float64:")
        for score in SCORES:
            error = largest_error(score, device)
            agreed &= error < TOLERANCE
            say(f"  {score}: {'agrees' if error < TOLERANCE else 'DIFFERS'}, within {error:.0e}")
        say(f"A training step on random graphs of PPI's size, at width {width}:")
        spec = Spec("ppi", "", heads=_PPI_HEADS, width=width, residual_layers=2, batch_size=2)
        trainer = Trainer(spec, graphs := _like_ppi(), device)
        ours = _seconds(lambda: trainer.train_epoch(1), device)
        say(f"  attncore: {ours * 1000:,.1f} ms")
        theirs = _seconds(_pyg_step(graphs, width, device), device)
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


def _triton() -> str:
    installed = "installed" if find_spec("triton") else "not installed"
    compiler = c_compiler() or "none was found; install gcc or clang, or set CC"
    return f"{installed}. It needs a C compiler: {compiler}"


def _data() -> str:
    def held(folder: Path) -> str:
        names = sorted({path.parent.name for path in folder.glob("*/*")})
        return f"{folder} holds {', '.join(names) or 'nothing'}"

    folders = filter(None, [folder_from_environment("ATTNCORE_DATA"), cache_dir() / "raw"])
    return "; ".join(map(held, folders)) + ". Training downloads what is absent."


def _like_ppi() -> Graphs:
    nodes = 2 * PPI_NODES
    pairs = torch.randint(PPI_NODES, (2, _PPI_PAIRS * PPI_NODES, 2))
    pairs[1] += PPI_NODES
    x, y = torch.randn(nodes, _PPI_FEATURES), torch.rand(nodes, _PPI_LABELS).round()
    structure = x.numpy(), undirected(pairs.numpy(), nodes), offsets([PPI_NODES] * 2)
    return Graphs(*structure, y.numpy(), torch.full([nodes], TRAIN).numpy(), "multilabel")


def _pyg_step(graphs: Graphs, width: int, device: torch.device) -> Callable[[], None]:
    from torch_geometric.nn import GATConv

    first, second, third = _PPI_HEADS
    convs = nn.ModuleList(
        [
            GATConv(_PPI_FEATURES, width, first, add_self_loops=False),
            GATConv(first * width, width, second, add_self_loops=False, residual=True),
            GATConv(second * width, _PPI_LABELS, third, False, add_self_loops=False, residual=True),
        ]
    ).to(device)
    optimiser = torch.optim.Adam(convs.parameters(), fused=True)
    edges = torch.stack([torch.from_numpy(ends) for ends in graphs.adjacency.nonzero()[::-1]])
    edges = edges.to(device, torch.int64)
    features, y = (torch.from_numpy(each).to(device) for each in (graphs.x, graphs.y))

    def step() -> None:
        x = features
        for depth, conv in enumerate(convs):
            x = conv(F.elu(x) if depth else x, edges)
        optimiser.zero_grad()
        F.binary_cross_entropy_with_logits(x, y).backward()
        optimiser.step()

    return step


def _seconds(step: Callable[[], object], device: torch.device) -> float:
    """The median wall time, after a first step that compiles and allocates."""
    times = []
    for _ in range(1 + (_CPU_STEPS if device.type == "cpu" else _GPU_STEPS)):
        started = time.perf_counter()
        step()
        clock(device)  # which waits for a GPU
        times.append(time.perf_counter() - started)
    return median(times[1:])
