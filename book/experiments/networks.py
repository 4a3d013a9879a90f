"""The library's GAT and the paper's GraphSAGE, with all that the book's experiments ask of them."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional as F

import attncore
from attncore.data.batches import Batch, to_batch
from attncore.data.graphs import TEST, TRAIN, Array, Graphs
from attncore.nn import GAT, GATLayer
from attncore.nn.scores import SCORES
from attncore.training.base import Batcher, Run
from attncore.training.devices import isolated
from attncore.training.gnns import GATModel, GNNModel
from attncore.training.records import rounded
from attncore.training.spec import Spec

from . import attention, genes
from .costs import measure_costs
from .explanations import explain
from .sage import GraphSAGE
from .stages import EqualAtoms, needed_nodes


class Studied(GNNModel):
    """Also records its scores on any held-out genes, and a student's costs."""

    def side_scores(self, graphs: Graphs, device: torch.device) -> Callable[[], dict[str, float]]:
        return genes.on_unseen(self, graphs, device)

    def measure(self, run: Run) -> dict[str, Any]:
        fields, edges = super().measure(run), self.spec.sparsifier
        if run.history.side_bests:
            fields["genes"] = genes.at_best_epochs(self, run)
        if run.may_time and edges and not edges.baseline:
            with isolated(run.device):  # on one thread, like every other record's
                fields["costs"] = measure_costs(self.spec, run)
        return fields


class StudiedSAGE(Studied):
    """It takes only its depth from the spec's ``heads``."""

    def build(self, outputs: int) -> nn.Module:
        spec = self.spec
        return GraphSAGE(self.in_channels, spec.width, outputs, len(spec.heads), spec.dropout)


class Edgeless(StudiedSAGE):
    """GraphSAGE on self loops alone."""

    @classmethod
    def reads(cls, spec: Spec, graphs: Graphs) -> Graphs:
        return graphs.with_edges(*np.empty((2, 0), np.int64))


class StudiedGAT(Studied, GATModel):
    """Also records its attention. That may be frozen: its untrained self's, throughout."""

    network: GAT

    def __init__(self, spec: Spec, graphs: Graphs) -> None:
        super().__init__(spec, graphs)
        self.frozen = None
        if spec.frozen_attention:
            self.frozen = copy.deepcopy(self.network).requires_grad_(False)
            for name, parameter in self.network.named_parameters():  # its own scores are idle
                parameter.requires_grad_(name.split(".")[2] in ("project", "residual"))
        # Whether equal atoms keep equal states, in batches with enough to repay finding them.
        steady = spec.score in SCORES and not spec.dropout and not sparse.issparse(graphs.x)
        self.shares_states = graphs.graph_level and steady and spec.batch_size >= 32
        self.evaluation_nodes *= 10 if self.shares_states else 1

    @property
    def attention_layers(self) -> list[GATLayer]:
        modules = (self.frozen or self.network).modules()
        return [module for module in modules if isinstance(module, GATLayer)]

    def batcher(self, graphs: Graphs, part: int, device: torch.device) -> Batcher:
        if graphs.num_graphs == 1 or sparse.issparse(graphs.x):
            return super().batcher(graphs, part, device)
        depth = len(self.spec.heads)
        if self.shares_states and part == TRAIN:  # found once, for all epochs
            return EqualAtoms(graphs, depth, device).batch

        def batch(chosen: Array) -> Batch:
            some = graphs.select(chosen)
            if self.shares_states:
                return EqualAtoms(some, depth, device).batch(np.arange(len(chosen)))
            if graphs.graph_level or (some.part == part).all():
                return to_batch(some, part, device)
            return needed_nodes(some, part, depth, device)

        return batch

    def states(self, batch: Batch) -> Tensor:
        stages = batch.adjacency
        stages = stages if isinstance(stages, tuple) else (stages,) * len(self.spec.heads)
        if self.frozen is None:
            return self.network.through(batch.x, stages)
        weights: list[Tensor] = []
        x = batch.x  # the frozen copy has its own states, which training cannot move
        for layer, adj in zip(self.attention_layers, stages, strict=True):
            out, own = layer.eval().propagate(x, adj)
            weights.append(own)
            x = F.elu(out)
        with attncore.intervene(self.network, lambda _: weights.pop(0)):
            return self.network.through(batch.x, stages)

    def measure(self, run: Run) -> dict[str, Any]:
        fields = super().measure(run) | attention.measured(self, run.whole, run.device)
        test = self.part_batches(run.whole, TEST, run.device)
        with attncore.uniform(self):
            fields["scores"]["test_uniform"] = rounded(self.evaluate(test)[0], 6)
        if self.spec.explained:
            fields["explanation"] = explain(self, run.kept, run.device)
        return fields
