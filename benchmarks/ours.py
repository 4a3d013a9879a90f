"""attncore's side: the book's own training loop, its dense products alone, and the metrics."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from attncore import Attention, sparsify
from attncore.book_code import experiments
from attncore.data.batches import Batch
from attncore.data.graphs import TRAIN, Graphs, compact, directed
from attncore.lab.paper import paper_spec
from attncore.metrics import METRICS
from attncore.nn import GAT, GATLayer, dense
from attncore.training.loop import Trainer
from attncore.training.spec import Spec
from benchmarks.worker import CPU, Work


def work(who: str, case: dict[str, Any]) -> Work:
    if not case:
        return _metrics(10**7)
    x, ptr, y, part = (case[name].numpy() for name in ("x", "ptr", "y", "part"))
    source, target = case["edge_index"].numpy()
    features = x if case["graph_level"] else compact(x)
    adjacency = directed(source, target, len(x))
    graphs = Graphs(features, adjacency, ptr, y, part, case["kind"], case["graph_level"])
    spec = Spec(**case["spec"])
    if who in ("dot", "general"):  # with the paper's heads for that score, on the same two graphs
        other = paper_spec("ppi", score=who)
        spec = replace(other, width=spec.width * spec.heads[0] // other.heads[0], batch_size=2)
    experiments()  # whose GAT has the book's ways to batch
    trainer = Trainer(spec, graphs, CPU)
    if who == "dense":
        return _dense_products(trainer, graphs.num_nodes)
    if who == "layer":
        return _sparse_layer(next(trainer.batches()))
    GAT(2, 2, 2)(torch.ones(2, 2), torch.tensor([[0], [1]])).sum().backward()  # idle, with LLVM

    def check() -> tuple[torch.Tensor, ...]:
        batch = next(trainer.batches(graphs.holding(TRAIN)[:64]))
        out = trainer.model.eval()(batch)
        first = trainer.model.attention_layers[0].project.weight
        return out, *torch.autograd.grad(trainer.model.objective.loss(out, batch.y), first)

    if spec.dataset == "ppi":  # one step, with its batching and sorting of edges
        return Work(lambda: trainer.train_epoch(1), check)
    if graphs.graph_level:
        return Work(
            lambda: trainer.train_epoch(1),
            check,
            lambda: [trainer.step(batch) for batch in islice(trainer.batches(), 5)],
        )
    return Work(lambda: (trainer.train_epoch(1), trainer.validate()), check)


def _dense_products(trainer: Trainer, nodes: int) -> Work:
    """Each projection and residual, forward and backward, and nothing else."""
    products = []
    for depth, layer in enumerate(trainer.model.attention_layers):
        x, joined = torch.randn(nodes, layer.in_channels), layer.heads * layer.out_channels
        residual = [joined if layer.concat else layer.out_channels] if layer.residual else []
        for columns in [joined, *residual]:
            linear = dense.Linear(layer.in_channels, columns)
            products.append((linear, x.requires_grad_(depth > 0), torch.randn(nodes, columns)))
    return Work(
        lambda: [
            torch.autograd.grad(linear(x), [linear.weight, x][: 1 + x.requires_grad], upstream)[0]
            for linear, x, upstream in products
        ]
    )


def _sparse_layer(batch: Batch) -> Work:
    """PPI's last layer at width 4, forward and backward, which is mostly sparse loops."""
    layer, nodes = GATLayer(16, 121, 6, concat=False), len(batch.y)
    x, upstream = torch.randn(nodes, 16, requires_grad=True), torch.randn(nodes, 121)
    return Work(lambda: layer(x, batch.adjacency).backward(upstream))


def _metrics(edges: int) -> Work:
    """No dataset here is this large, so the graph is random: unsorted, with 20 edges a node."""
    rng, nodes = np.random.default_rng(0), edges // 20
    index = torch.from_numpy(rng.integers(nodes, size=(2, edges)))
    weights = torch.from_numpy(rng.random((edges, 8), np.float32)).add_(0.01)
    weights /= torch.zeros(nodes, 8).index_add_(0, index[1], weights)[index[1]]

    def everything() -> None:
        att = Attention(index, weights, nodes)
        for metric in METRICS.values():
            metric(att)
        sparsify.top_k(att, 2)

    return Work(everything, warm_up=tuple)
