"""Networks for the trainer that can teach or learn from sparsified graphs, such as a GAT."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from attncore.attention import Attention
from attncore.data.batches import Batch
from attncore.data.graphs import TEST, TRAIN, Graphs
from attncore.nn import GAT, GATLayer
from attncore.nn.adjacency import Adjacency
from attncore.nn.gat import read_graph
from attncore.nn.readout import GatedReadout
from attncore.nn.scores import SCORES
from attncore.training.base import Model, Run
from attncore.training.objectives import Loss, focal_loss, usual_loss
from attncore.training.plugins import entries
from attncore.training.records import rounded
from attncore.training.spec import Spec


class GNNModel(Model):
    """A network on graphs with self loops, and a readout if labels belong to graphs."""

    def __init__(self, spec: Spec, graphs: Graphs) -> None:
        super().__init__(spec, graphs)
        self.in_channels, self.reach = graphs.x.shape[1], len(spec.heads)
        self.network = self.build(spec.width if graphs.graph_level else graphs.outputs)
        self.readout = GatedReadout(spec.width, graphs.outputs) if graphs.graph_level else None

    def build(self, outputs: int) -> nn.Module:
        raise NotImplementedError

    @classmethod
    def loss_on(cls, spec: Spec, graphs: Graphs) -> Loss:
        """One label of 0 and 1 gets a focal loss, in which both classes weigh the same."""
        if graphs.kind != "binary":
            return usual_loss(graphs)
        positive = float(graphs.y[graphs.part == TRAIN].mean())
        return partial(focal_loss, weight=(1 - positive) / positive)

    def forward(self, x: Any, edge_index: Tensor | None = None) -> Tensor:
        """A ``Batch``'s outputs that have a label; or all, for ``x`` and edges, or a ``Data``."""
        batch = x if isinstance(x, Batch) else self._as_batch(x, edge_index)
        out = self.states(batch)
        if self.readout is not None:
            out = self.readout(out, batch.members)
        return out if batch.rows is None else out.index_select(0, batch.rows)

    def states(self, batch: Batch) -> Tensor:
        """The network's output for each node."""
        return self.network(batch.x, batch.adjacency)

    def measure(self, run: Run) -> dict[str, Any]:
        tested = {"test": run.whole} | ({"test_sparse": run.kept} if run.teacher else {})
        scores = {"validation": run.history.validation[run.history.best_epoch - 1]}
        for name, graphs in tested.items():
            scores[name] = self.evaluate(self.part_batches(graphs, TEST, run.device))[0]
        return {"scores": {name: rounded(score, 6) for name, score in scores.items()}}

    def _as_batch(self, data: Any, edge_index: Tensor | None) -> Batch:
        x, adj = read_graph(data, edge_index, self.in_channels, self_loops=True)
        ptr = getattr(data, "ptr", torch.tensor([0, len(x)], device=x.device))  # a PyG batch's
        members = Adjacency(ptr.long(), torch.arange(len(x), device=x.device), len(x))
        return Batch(x, adj, members, None, x.new_empty(0))


class GATModel(GNNModel):
    teaches = True

    def build(self, outputs: int) -> nn.Module:
        spec = self.spec
        own: dict[str, Any] = entries("score", {}, spec.plugins)
        return GAT(
            self.in_channels,
            spec.width,
            outputs,
            spec.heads,
            spec.score if spec.score in SCORES else own[spec.score],
            residual_layers=spec.residual_layers,
            dropout=spec.dropout,
            scale_scores=spec.scale_scores,
            init_gain=spec.init_gain,
        )

    @classmethod
    def widths(cls, spec: Spec, graphs: Graphs) -> list[int]:
        last = spec.width if graphs.graph_level else graphs.outputs
        return [*(count * spec.width for count in spec.heads[:-1]), spec.heads[-1] * last]

    @property
    def attention_layers(self) -> list[GATLayer]:
        return [module for module in self.network.modules() if isinstance(module, GATLayer)]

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
