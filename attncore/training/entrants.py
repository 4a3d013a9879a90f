"""The models of a fair comparison: the built-in arms, and a reader's own."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import attncore
from attncore.data.batches import Batch, to_batch
from attncore.data.graphs import TRAIN, Graphs
from attncore.errors import UserError
from attncore.nn.adjacency import Adjacency, SparseFeatures
from attncore.nn.arms import ARMS
from attncore.nn.backbones import BACKBONES, Network
from attncore.training.plugins import entries
from attncore.training.spec import Spec

Factory = Callable[..., nn.Module]
SIZES = ("width", "layers", "dropout")


def sizes_taken(factory: Factory) -> tuple[str, ...]:
    """Which of ``width``, ``layers`` and ``dropout`` a factory names among its arguments."""
    return tuple(name for name in SIZES if name in inspect.signature(factory).parameters)


class Entrant(nn.Module):
    """A factory's network, as the trainer calls it. It predicts a number in standard units."""

    centre: Tensor
    spread: Tensor

    def __init__(self, spec: Spec, graphs: Graphs, factory: Factory | None = None) -> None:
        super().__init__()
        self.own, self.twin = spec.model == "own", spec.twin
        self.edge_columns = graphs.edge_columns
        factory = factory or _factory(spec, graphs)
        sizes = dict(zip(SIZES, (spec.width, len(spec.heads), spec.dropout), strict=True))
        taken = {name: sizes[name] for name in sizes_taken(factory)}
        self.network = factory(graphs.x.shape[1], graphs.outputs, **taken)
        if not isinstance(self.network, nn.Module):
            raise UserError(f"it must return a torch.nn.Module, not {type(self.network).__name__}")
        centre, spread = np.zeros(graphs.outputs), np.ones(graphs.outputs)
        if graphs.kind == "regression":
            known = graphs.y[graphs.part == TRAIN]
            centre, spread = np.nanmean(known, 0, np.float64), np.nanstd(known, 0, np.float64)
        self.register_buffer("centre", torch.as_tensor(centre, dtype=torch.float32))
        self.register_buffer("spread", torch.as_tensor(spread, dtype=torch.float32))
        if any(map(nn.parameter.is_lazy, self.parameters())):  # as PyG's layers of size -1 are
            first = graphs.select(graphs.holding(TRAIN)[:2])
            self.eval()(to_batch(first, TRAIN, torch.device("cpu")))
            self.train()

    def forward(self, batch: Batch) -> Tensor:
        if self.own:
            out = self._call_own(batch)
        else:
            out = self.network(batch.x, batch.adjacency, batch.edge_attr, batch.members)
        out = out if batch.rows is None else out.index_select(0, batch.rows)
        return torch.addcmul(self.centre, out, self.spread)

    def _call_own(self, batch: Batch) -> Tensor:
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


def weighing(model: nn.Module) -> AbstractContextManager[object]:
    """The context in which to train and test a model: a twin's attention is uniform there."""
    twin = isinstance(model, Entrant) and model.twin
    return attncore.uniform(model) if twin else nullcontext()


def _factory(spec: Spec, graphs: Graphs) -> Factory:
    if spec.model == "own":
        return entries("model", {}, spec.plugins)[spec.score]
    edge_features = 0 if graphs.edge_attr is None else graphs.edge_attr.shape[1]
    degree, kind = max(graphs.adjacency.nnz / graphs.num_nodes, 1), ARMS[spec.score]
    arm = kind and partial(kind, edge_features=edge_features, typical_degree=degree)

    def network(inputs: int, outputs: int, width: int, layers: int, dropout: float) -> Network:
        backbone = BACKBONES[spec.backbone](arm, inputs, width, layers, dropout)
        return Network(backbone, width, outputs, graphs.graph_level)

    return network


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
