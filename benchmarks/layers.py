"""One PyG layer, forward and backward: stock, at its best, and accelerated.

``accelerated`` runs these functions in processes of their own, and ``gpu`` runs them on a GPU.
"""

from __future__ import annotations

import copy
import json
import resource
import sys
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.utils import add_self_loops, sort_edge_index

from attncore import accelerate
from attncore.nn import dense
from attncore.training.devices import clock
from benchmarks.worker import CPU, memory

KINDS = ("GATConv", "GATv2Conv", "TransformerConv")
INPUTS, HEADS, WIDTH, EDGE_DIM = 64, 4, 16, 8
Graph = tuple[int, Tensor]  # the number of nodes, and edge_index with no self loops
Step = Callable[..., list[Tensor]]


def contender(
    who: str, kind: str, graphs: list[Graph], edge_dim: int, device: torch.device
) -> Step:
    """A step on each graph, which returns the last output and its gradients.

    ``tuned`` and ``compiled`` are PyG at its best: their edges come sorted, with their self loops.
    Where there are several graphs, each is a new tensor at every step, as from a loader.
    """
    torch.manual_seed(0)
    looped = who in ("tuned", "compiled") and kind != "TransformerConv"
    options = {"edge_dim": edge_dim or None} | ({"add_self_loops": False} if looped else {})
    layer = getattr(torch_geometric.nn, kind)(INPUTS, WIDTH, HEADS, **options).to(device)
    parameters, batches = list(layer.parameters()), list[Any]()
    for nodes, edges in graphs:
        x, upstream = torch.randn(nodes, INPUTS), torch.randn(nodes, HEADS * WIDTH)
        attr = torch.randn(edges.shape[1], edge_dim) if edge_dim else None
        if looped:
            edges, attr = add_self_loops(edges, attr, "mean", nodes)
        if who in ("tuned", "compiled"):
            edges, attr = sort_edge_index(edges, attr, nodes, sort_by_row=False)
        batches.append([t if t is None else t.to(device) for t in (x, edges, attr, upstream)])
    if who == "compiled":
        layer = torch.compile(layer, dynamic=len(graphs) > 1)
    elif who == "accelerated":
        accelerate(layer)
    elif who == "projections":
        return _projections(layer, batches)

    def step(new: bool = len(graphs) > 1) -> list[Tensor]:
        for x, edges, attr, upstream in batches:
            out = layer(x.requires_grad_(), edges.clone() if new else edges, attr)
            grads = torch.autograd.grad(out, [x, *parameters], upstream)
        return [out.detach(), grads[0], torch.cat([each.flatten() for each in grads[1:]])]

    return step


def _projections(layer: Any, batches: list[Any]) -> Step:
    """A layer's dense products and nothing else, as an accelerated one computes them."""
    linears = [each for each in layer.children() if isinstance(each, torch_geometric.nn.Linear)]

    def step() -> list[Tensor]:
        for (x, _, _, upstream), linear in product(batches, linears):
            out = dense.linear(x.requires_grad_(), linear.weight.T, linear.bias)
            torch.autograd.grad(out, [x, *linear.parameters()], upstream)
        return []

    return step


def race(
    names: list[str],
    kind: str,
    graphs: list[Graph],
    edge_dim: int,
    rounds: int,
    device: torch.device = CPU,
) -> dict[str, Any]:
    """Each contender's seconds for one graph, in turns. All must agree with the first."""
    torch.compiler.reset()
    steps = {who: contender(who, kind, graphs, edge_dim, device) for who in names}
    expected, found = steps[names[0]](), dict[str, Any]()
    for who, step in steps.items():
        pairs = zip(step(), expected, strict=False)
        error = max((float((a - b).norm() / b.norm()) for a, b in pairs), default=0)
        if not error < 1e-3:
            raise SystemExit(f"{kind}: {who} computes something else (error {error:.2g})")
        found[who] = {"error": error, "seconds": []}
    for _ in range(rounds):
        for who, step in steps.items():
            started = clock(device)
            step()
            found[who]["seconds"].append(round((clock(device) - started) / len(graphs), 6))
    return found


def peak_mb(
    who: str, kind: str, graphs: list[Graph], edge_dim: int, device: torch.device = CPU
) -> float:
    """The most memory that a step on a new graph adds, the sorting of its edges included."""
    contender(who, kind, [random_graph(2000, 40_000)], edge_dim, device)()  # which compiles
    step = contender(who, kind, graphs, edge_dim, device)
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        step(True)
        return round((torch.cuda.max_memory_allocated() - held) / 1e6, 1)
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = memory("VmRSS")
    step(True)
    return round(memory("VmHWM") - before, 1)


def first_call(kind: str) -> dict[str, float]:
    """The seconds of a process's first step on a tiny graph, and of a step with other heads."""
    layer, (nodes, edges) = getattr(torch_geometric.nn, kind), random_graph(100, 500)
    x, found = torch.randn(nodes, INPUTS, requires_grad=True), {}
    layer(INPUTS, WIDTH, HEADS)(x, edges).sum().backward()  # for what PyTorch itself loads late
    for name, heads in {"first": HEADS, "another shape": 2 * HEADS}.items():
        model, started = layer(INPUTS, WIDTH, heads), time.process_time()
        accelerate(model)(x, edges).sum().backward()
        found[name] = round(time.process_time() - started, 3)
    return found


def growth(kind: str, sizes: list[int], rounds: int) -> dict[str, list[float]]:
    """The seconds of an accelerated step on random graphs with those numbers of edges."""
    found = {}
    for edges in sizes:
        graphs = [random_graph(edges // 20, edges)]
        found[str(edges)] = race(["accelerated"], kind, graphs, 0, rounds)["accelerated"]["seconds"]
    return found


def largest(who: str, kind: str, edges: int, limit: int) -> dict[str, Any]:
    """Whether a model of two layers trains on a random graph, with ``limit`` bytes of data."""
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    layer = getattr(torch_geometric.nn, kind)(INPUTS, WIDTH, HEADS)
    model = torch.nn.ModuleList([layer, copy.deepcopy(layer)])
    first, second = accelerate(model) if who == "accelerated" else model
    optimiser, idle = torch.optim.Adam(model.parameters()), memory("VmRSS")
    try:
        nodes, index = random_graph(edges // 20, edges)
        x, y = torch.randn(nodes, INPUTS), torch.randint(HEADS * WIDTH, (nodes,))
        torch.nn.functional.cross_entropy(second(first(x, index).relu(), index), y).backward()
        optimiser.step()
    except RuntimeError as error:
        if "allocate" not in str(error):
            raise
        return {"fits": False}
    return {"fits": True, "idle_mb": round(idle), "peak_mb": round(memory("VmHWM"))}


def random_graph(nodes: int, edges: int) -> Graph:
    """Unsorted and with no locality, which is the worst case for a cache."""
    index = torch.randint(nodes, (2, edges), generator=torch.Generator().manual_seed(0))
    index[0] = torch.where(index[0] == index[1], (index[0] + 1) % nodes, index[0])
    return nodes, index


if __name__ == "__main__":  # for each line, a function's name and its arguments
    torch.set_num_threads(1)
    for name, arguments in map(json.loads, sys.stdin):
        if "graphs" in arguments:
            arguments["graphs"] = torch.load(arguments["graphs"])
        print(json.dumps(globals()[name](**arguments)), flush=True)
