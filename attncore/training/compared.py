"""The models of a fair comparison for the trainer: the built-in arms, and a user's own."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

import attncore
from attncore.data import scaling
from attncore.data.batches import Batch, to_batch
from attncore.data.graphs import TEST, TRAIN, Graphs
from attncore.errors import UserError
from attncore.nn.adjacency import Adjacency, SparseFeatures
from attncore.nn.arms import ARMS
from attncore.nn.backbones import BACKBONES, Network
from attncore.training import by_item
from attncore.training.base import History, Model, Run
from attncore.training.objectives import Loss, usual_loss
from attncore.training.plugins import entries
from attncore.training.spec import Spec

Factory = Callable[..., nn.Module]
SIZES = ("width", "layers", "dropout")


def sizes_taken(factory: Factory) -> tuple[str, ...]:
    """Which of ``width``, ``layers`` and ``dropout`` a factory names among its arguments."""
    return tuple(name for name in SIZES if name in inspect.signature(factory).parameters)


class ComparedModel(Model):
    """What all models of a comparison share. Each predicts a number in standard units."""

    curve_points = 0  # a search has many runs
    centre: Tensor
    spread: Tensor

    def __init__(self, spec: Spec, graphs: Graphs, network: nn.Module) -> None:
        super().__init__(spec, graphs)
        self.network = network
        # On one graph an epoch is one step, and validating each would take a third of the time.
        self.validates_every = 4 if graphs.num_graphs == 1 else 1
        centre, spread = np.zeros(graphs.outputs), np.ones(graphs.outputs)
        if graphs.kind == "regression":
            known = graphs.y[graphs.part == TRAIN]
            centre, spread = np.nanmean(known, 0, np.float64), np.nanstd(known, 0, np.float64)
        self.register_buffer("centre", torch.as_tensor(centre, dtype=torch.float32))
        self.register_buffer("spread", torch.as_tensor(spread, dtype=torch.float32))

    @classmethod
    def loss_on(cls, spec: Spec, graphs: Graphs) -> Loss:
        """An error is trained on as it is scored, in standard units."""
        if graphs.kind != "regression":
            return usual_loss(graphs)
        spread = float(np.nanstd(graphs.y[graphs.part == TRAIN], 0, np.float64).mean()) or 1
        return partial(_standard_loss, F.mse_loss if spec.metric == "RMSE" else F.l1_loss, spread)

    def forward(self, batch: Batch) -> Tensor:
        out = self.standard_outputs(batch)
        out = out if batch.rows is None else out.index_select(0, batch.rows)
        return torch.addcmul(self.centre, out, self.spread)

    def standard_outputs(self, batch: Batch) -> Tensor:
        """The network's row for every node or graph."""
        raise NotImplementedError

    def last_progress(self, history: History) -> int:
        """No run may stop on the plateau before it learns.

        So patience starts late, and a falling validation loss is progress too.
        """
        return max(history.best_epoch, history.lowest_loss[1], self.spec.patience)

    def measure(self, run: Run) -> dict[str, Any]:
        everything = replace(run.whole, part=np.full_like(run.whole.part, TEST))
        out = self.predict(self.part_batches(everything, TEST, run.device))[0].cpu()
        return {"outputs": out, **by_item.measured(self.objective, out, run)}


class ArmModel(ComparedModel):
    """The arm that the spec's ``score`` names, in its ``backbone``."""

    def __init__(self, spec: Spec, graphs: Graphs) -> None:
        edge_features = 0 if graphs.edge_attr is None else graphs.edge_attr.shape[1]
        degree, kind = max(graphs.adjacency.nnz / graphs.num_nodes, 1), ARMS[spec.score]
        arm = kind and partial(kind, edge_features=edge_features, typical_degree=degree)
        sizes = graphs.x.shape[1], spec.width, len(spec.heads), spec.dropout
        backbone = BACKBONES[spec.backbone](arm, *sizes)
        network = Network(backbone, spec.width, graphs.outputs, graphs.graph_level)
        super().__init__(spec, graphs, network)
        self.reach = len(spec.heads) + (kind.extra_hops if kind else 0)

    @classmethod
    def reads(cls, spec: Spec, graphs: Graphs) -> Graphs:
        if ARMS[spec.score] is None:
            graphs = graphs.with_edges(*np.empty((2, 0), np.int64))
        graphs = scaling.for_arms(graphs)
        return graphs if spec.backbone == "looped" else graphs.without_loops()

    def standard_outputs(self, batch: Batch) -> Tensor:
        return self.network(batch.x, batch.adjacency, batch.edge_attr, batch.members)


class OwnModel(ComparedModel):
    """What a user's ``factory`` makes; by default the plug-in that the spec's ``score`` names."""

    def __init__(self, spec: Spec, graphs: Graphs, factory: Factory | None = None) -> None:
        factory = factory or entries("model", {}, spec.plugins)[spec.score]
        sizes = dict(zip(SIZES, (spec.width, len(spec.heads), spec.dropout), strict=True))
        taken = {name: sizes[name] for name in sizes_taken(factory)}
        network = factory(graphs.x.shape[1], graphs.outputs, **taken)
        if not isinstance(network, nn.Module):
            raise UserError(f"it must return a torch.nn.Module, not {type(network).__name__}")
        super().__init__(spec, graphs, network)
        self.edge_columns = graphs.edge_columns
        if any(map(nn.parameter.is_lazy, self.parameters())):  # as PyG's layers of size -1 are
            first = graphs.select(graphs.holding(TRAIN)[:2])
            self.eval()(to_batch(first, TRAIN, torch.device("cpu")))
            self.train()

    @classmethod
    def reads(cls, spec: Spec, graphs: Graphs) -> Graphs:
        return graphs.without_loops()

    def running(self) -> AbstractContextManager[object]:
        """A twin's attention is uniform."""
        return attncore.uniform(self) if self.spec.twin else nullcontext()

    def standard_outputs(self, batch: Batch) -> Tensor:
        data = _as_data(batch, self.edge_columns)
        arguments, keywords = attncore.transforms.usual_inputs(self.network, data)
        out = self.network(*arguments, **keywords)
        rows, items = (
            (batch.members.num_targets, "graph") if batch.members else (len(data.x), "node")
        )
        wanted = [rows, len(self.centre)]
        found = list(out.shape) if isinstance(out, Tensor) else type(out).__name__
        if found != wanted and [*found, 1] != wanted:
            raise UserError(f"it must return a row for each {items}, here {wanted}, not {found}")
        return out.reshape(wanted)


def _standard_loss(loss: Loss, spread: float, out: Tensor, y: Tensor) -> Tensor:
    return loss(out / spread, y / spread)


def _as_data(batch: Batch, edge_columns: dict[str, range]) -> Any:
    """A PyG ``Data`` without the batch's padding. It is a copy, which a model may edit in place."""
    from torch_geometric.data import Data

    assert isinstance(batch.adjacency, Adjacency) and batch.ptr is not None
    graph = torch.repeat_interleave(batch.ptr.diff())
    x = batch.x.to_dense() if isinstance(batch.x, SparseFeatures) else batch.x[: len(graph)].clone()
    data = Data(x, batch.adjacency.edge_index, batch=graph, ptr=batch.ptr.clone())
    if batch.edge_attr is not None:
        data.edge_attr = batch.edge_attr.clone()
        for name, columns in edge_columns.items():  # each as the user gave it
            values = batch.edge_attr[:, list(columns)]
            values = values if name == "edge_attr" else values.squeeze(1)
            data[name] = values.long() if name == "edge_type" else values
    return data
