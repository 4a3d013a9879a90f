"""The model that a spec describes, and the device that it runs on."""

from __future__ import annotations

import copy
import re
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from attncore.attention import Attention
from attncore.data.batches import Batch
from attncore.data.graphs import Graphs
from attncore.errors import UserError, one_of
from attncore.nn import GAT, GATLayer
from attncore.nn.adjacency import Adjacency
from attncore.nn.gat import read_graph
from attncore.nn.readout import GatedReadout
from attncore.nn.sage import GraphSAGE
from attncore.nn.scores import SCORES
from attncore.training.entrants import Entrant
from attncore.training.plugins import entries
from attncore.training.spec import ENTRANTS, Spec

DEVICES = ("auto", "cpu", "cuda")
_ONE_RUN = threading.RLock()  # torch's generator and thread count belong to the whole process


class Model(nn.Module):
    """A GAT or GraphSAGE, with a readout if labels belong to graphs."""

    def __init__(self, spec: Spec, graphs: Graphs) -> None:
        super().__init__()
        sizes = graphs.x.shape[1], spec.width, spec.width if graphs.graph_level else graphs.outputs
        self.in_channels = sizes[0]
        self.network: nn.Module
        if spec.model != "gat":
            self.network = GraphSAGE(*sizes, len(spec.heads), spec.dropout)
        else:
            self.network = GAT(
                *sizes,
                spec.heads,
                spec.score
                if spec.score in SCORES
                else entries("score", {}, spec.plugins)[spec.score],
                residual_layers=spec.residual_layers,
                dropout=spec.dropout,
                scale_scores=spec.scale_scores,
                init_gain=spec.init_gain,
            )
        self.readout = GatedReadout(spec.width, graphs.outputs) if graphs.graph_level else None
        self.frozen = None  # the untrained network, if the attention stays its own
        if spec.frozen_attention:
            self.frozen = copy.deepcopy(self.network).requires_grad_(False)

    @property
    def attention_layers(self) -> list[GATLayer]:
        modules = (self.frozen or self.network).modules()
        return [module for module in modules if isinstance(module, GATLayer)]

    def made_uniform(self) -> Model:
        """A copy that averages its neighbours plainly."""
        swapped = copy.deepcopy(self)
        for layer in swapped.attention_layers:
            layer.score = "uniform"
        return swapped

    def forward(self, x: Any, edge_index: Tensor | None = None) -> Tensor:
        """A ``Batch``'s outputs that have a label; or all, for ``x`` and edges, or a ``Data``."""
        batch = x if isinstance(x, Batch) else self._as_batch(x, edge_index)
        if self.frozen is not None:
            out = self._with_frozen_attention(batch)
        elif isinstance(batch.adjacency, tuple):
            assert isinstance(self.network, GAT)
            out = self.network.through(batch.x, batch.adjacency)
        else:
            out = self.network(batch.x, batch.adjacency)
        if self.readout is not None:
            out = self.readout(out, batch.members)
        return out if batch.rows is None else out.index_select(0, batch.rows)

    def _as_batch(self, data: Any, edge_index: Tensor | None) -> Batch:
        x, adj = read_graph(data, edge_index, self.in_channels, self_loops=True)
        ptr = getattr(data, "ptr", torch.tensor([0, len(x)], device=x.device))  # a PyG batch's
        members = Adjacency(ptr.long(), torch.arange(len(x), device=x.device), len(x))
        return Batch(x, adj, members, None, x.new_empty(0))

    def _with_frozen_attention(self, batch: Batch) -> Tensor:
        """The frozen copy runs alongside on its own states, so training cannot move a weight."""
        guides, stages = self.attention_layers, batch.adjacency
        stages = stages if isinstance(stages, tuple) else (stages,) * len(guides)
        layers = [module for module in self.network.modules() if isinstance(module, GATLayer)]
        x = untrained = batch.x
        for layer, guide, adj in zip(layers, guides, stages, strict=True):
            untrained, weights = guide.eval().propagate(untrained, adj)
            out = layer.propagate(x, adj, weights)[0]
            x, untrained = nn.functional.elu(out), nn.functional.elu(untrained)
        return out

    @torch.no_grad()
    def attention(self, batch: Batch) -> list[Attention]:
        """Each layer's attention in evaluation mode."""
        assert isinstance(batch.adjacency, Adjacency)
        self.eval()
        *hidden, last = self.attention_layers
        x, layers = batch.x, []
        for layer in hidden:
            layers.append(layer.attention(x, batch.adjacency))
            x = nn.functional.elu(layer(x, batch.adjacency))
        return [*layers, last.attention(x, batch.adjacency)]


def initial_model(spec: Spec, graphs: Graphs, device: torch.device) -> Any:
    """The model before training. It is drawn on the CPU, so it is the same on every device."""
    torch.default_generator.manual_seed(spec.seed)  # torch.manual_seed would reseed every GPU
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(spec.seed)
    with torch.device("cpu"):
        return (Entrant if spec.model in ENTRANTS else Model)(spec, graphs).to(device)


def least_bytes(spec: Spec, graphs: Graphs) -> int:
    """A lower bound on a run's memory: its projections five times over, and one graph's states.

    The five are the weights, their gradients, Adam's two moments and the best epoch's copy.
    """
    heads = spec.heads if spec.model == "gat" else (1,) * len(spec.heads)
    hidden = [graphs.x.shape[1], *(count * spec.width for count in heads[:-1])]
    sizes = [*hidden, heads[-1] * (spec.width if graphs.graph_level else graphs.outputs)]
    weights = sum(inputs * outputs for inputs, outputs in pairwise(sizes))
    if spec.score == "general":
        weights += sum(heads[:-1]) * spec.width**2
    return 4 * (5 * weights + 2 * int(np.diff(graphs.ptr).max()) * max(sizes[1:]))


def choose_device(name: str) -> torch.device:
    """``auto`` takes a GPU that this PyTorch can use, and says why if it passes one over."""
    one_of("the device", name, DEVICES)
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not (problem := _cuda_problem()):
        return torch.device("cuda")
    if name == "cuda":
        raise UserError(f"CUDA was asked for, but {problem}")
    warnings.warn(f"Using the CPU, because {problem}.", stacklevel=1)
    return torch.device("cpu")


def _cuda_problem() -> str:
    if not torch.cuda.is_available():
        build = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        return f"this PyTorch {build}; use device cpu or auto"
    found = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    built = [(kind, (int(major), int(minor))) for kind, major, minor in found]  # none for ROCm
    for gpu in range(torch.cuda.device_count() if built else 0):
        own = torch.cuda.get_device_capability(gpu)
        # Machine code runs on later cards of its own generation, and PTX on any later card.
        if any(needs <= own and (kind == "compute" or needs[0] == own[0]) for kind, needs in built):
            continue
        known = sorted({needs for _, needs in built})
        advice = "a build of PyTorch for a later CUDA"
        if own < known[0]:
            advice = "the CUDA 12.6 build (cu126) of PyTorch 2.14 or earlier, for 5.0 to 9.0"
        return (
            f"the {torch.cuda.get_device_name(gpu)} has compute capability {own[0]}.{own[1]}, and "
            f"this PyTorch was built for {', '.join(f'{a}.{b}' for a, b in known)}; "
            f"install {advice}, or hide that card with CUDA_VISIBLE_DEVICES"
        )
    return ""


def clock(device: torch.device) -> float:
    """A GPU's wall time; or all threads' processor time, which a busy machine does not stretch."""
    if device.type == "cpu":
        return time.process_time()
    torch.get_device_module(device).synchronize(device)
    return time.perf_counter()


@contextmanager
def isolated(device: torch.device, threads: int = 1) -> Iterator[None]:
    """That many threads and private random state, so that a run is the same wherever it starts."""
    forked = [] if device.type == "cpu" else [device]
    with _ONE_RUN, torch.random.fork_rng(forked, device_type=device.type):
        before = torch.get_num_threads()
        torch.set_flush_denormal(True)  # sharp attention underflows, which is slow on some CPUs
        torch.set_num_threads(threads)
        try:
            yield
        finally:
            torch.set_flush_denormal(False)
            torch.set_num_threads(before)
