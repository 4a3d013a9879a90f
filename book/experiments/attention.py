"""Everything that the chapters need from a model's attention, taken while its weights exist."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from attncore.attention import Attention
from attncore.data.batches import in_groups, to_batch
from attncore.data.graphs import TEST, TRAIN, VALIDATION, Array, Graphs
from attncore.metrics import METRICS, Metric
from attncore.sparsify import ranked_edges
from attncore.training.gnns import GATModel
from attncore.training.plugins import entries
from attncore.training.records import rounded

TOP_K = (1, 2, 3, 4, 5, 6, 7, 8)  # the grids of the paper's Figure 5
THRESHOLDS = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05, 0.03, 0.01, 0.005)

GRAPH_FEATURES = tuple(METRICS)[:5]
DEGREE_BINS = (1, 2, 3, 4, 5, 9, 17, 33)  # lower ends; a degree counts the self loop
_BY_DEGREE = ("discrepancy_uniform", "max_pairwise_difference")
_EXAMPLE_DEGREE, _EXAMPLE_ATOMS = 9, 20


def measured(model: GATModel, graphs: Graphs, device: torch.device) -> dict[str, Any]:
    """A record's ``attention``; and for a GAT on whole graphs, ``edge_shares`` and ``example``."""
    spec, per_graph = model.spec, model.spec.setting == "meta"
    metrics = entries("metric", METRICS, spec.plugins)
    attention = {
        "degree_counts": degree_counts(graphs).tolist(),
        "trained": summarise(metrics, model, graphs, device, per_graph),
    }
    if spec.sparsifier or spec.score == "uniform":
        return {"attention": attention}
    untrained = model.initial(spec, graphs, device)
    attention["untrained"] = summarise(metrics, untrained, graphs, device, per_graph)
    fields = {"attention": attention, "edge_shares": edge_shares(model, graphs, device)}
    drawable = graphs.smiles is not None or not graphs.graph_level
    if spec.seed == 0 and drawable and not per_graph:
        fields["example"] = example(model, graphs, device)
    return fields


def attention_in(
    model: GATModel, graphs: Graphs, chosen: Array, device: torch.device
) -> Iterator[list[Attention]]:
    """The layers' attention on the ``chosen`` graphs, a batch at a time."""
    for group in in_groups(graphs, chosen, nodes=4000):
        yield model.attention(to_batch(graphs.select(group), None, device))


def summarise(
    measures: dict[str, Metric],
    model: GATModel,
    graphs: Graphs,
    device: torch.device,
    per_graph: bool,
) -> list[dict[str, Any]]:
    """Per layer: each metric's mean over all nodes for each head, and some by degree or graph.

    A mean leaves out the nodes where its metric is not finite, and is ``None`` if that is all.
    """
    batches = [
        [{name: f(att).cpu().numpy() for name, f in measures.items()} for att in layers]
        for layers in attention_in(model, graphs, np.arange(graphs.num_graphs), device)
    ]
    bins, counts, summaries = _bins(graphs), degree_counts(graphs), []
    for layer in zip(*batches, strict=True):
        values = {name: np.concatenate([batch[name] for batch in layer]) for name in measures}
        summary: dict[str, Any] = {name: _finite_means(nodes) for name, nodes in values.items()}
        summary["by_degree"] = {
            name: rounded(np.bincount(bins, values[name].mean(1), len(counts)) / counts.clip(1), 3)
            for name in _BY_DEGREE
        }
        if per_graph:
            nodes = np.column_stack([values[name].mean(1) for name in GRAPH_FEATURES])
            rows = [[*g.mean(0), *g.std(0)] for g in np.split(nodes, graphs.ptr[1:-1])]
            summary["per_graph"] = rounded(np.round(np.array(rows, np.float64), 6), 3)
        summaries.append(summary)
    return summaries


def _finite_means(nodes: Array) -> list[float | None]:
    heads = [head[np.isfinite(head)] for head in nodes.T]
    return [rounded(head.mean(dtype=np.float64)) if len(head) else None for head in heads]


def degree_counts(graphs: Graphs) -> Array:
    return np.bincount(_bins(graphs), minlength=len(DEGREE_BINS))


def edge_shares(model: GATModel, graphs: Graphs, device: torch.device) -> dict[str, Any]:
    """The share of the training and validation graphs' edges that each k and threshold keeps."""
    kept, total = np.zeros(len(TOP_K) + len(THRESHOLDS)), 0
    for layers in attention_in(model, graphs, graphs.holding(TRAIN, VALIDATION), device):
        (source, target), rank, largest = ranked_edges(layers)
        loops = source == target
        masks = [rank < k for k in TOP_K] + [largest > t for t in THRESHOLDS]
        kept += [int((mask | loops).count_nonzero()) for mask in masks]
        total += len(loops)
    shares = rounded(kept / total)
    return {"top_k": shares[: len(TOP_K)], "threshold": shares[len(TOP_K) :]}


def example(model: GATModel, graphs: Graphs, device: torch.device) -> dict[str, Any]:
    """Attention for a drawing, chosen without looking at it.

    That is the first test molecule nearest to 20 atoms, or the first test node nearest to 8
    neighbours. ``agreement`` is the overlap (Jaccard) of each source's labels with that node's.
    """
    test = np.flatnonzero(graphs.part == TEST)
    if graphs.smiles is not None:
        graph = test[np.abs(np.diff(graphs.ptr)[test] - _EXAMPLE_ATOMS).argmin()]
        layers = next(attention_in(model, graphs, np.array([graph]), device))
        return {
            "smiles": graphs.smiles[graph].decode(),
            "edge_index": layers[0].edge_index.tolist(),
            "weights": [rounded(att.weights.T.cpu().numpy(), 3) for att in layers],
        }
    node = int(test[np.abs(graphs.degree[test] - _EXAMPLE_DEGREE).argmin()])
    graph = np.searchsorted(graphs.ptr, node, side="right") - 1
    layers = next(attention_in(model, graphs, np.array([graph]), device))
    first = int(graphs.ptr[graph])
    incoming = layers[0].edge_index[1] == node - first
    sources = layers[0].edge_index[0, incoming].cpu().numpy() + first
    theirs, own = graphs.y[sources], graphs.y[node]
    if graphs.kind == "multilabel":
        agreement = np.minimum(theirs, own).sum(1) / np.maximum(theirs, own).sum(1).clip(1)
    else:
        agreement = (theirs == own).reshape(len(sources), -1).all(1)
    return {
        "node": node,
        "sources": sources.tolist(),
        "agreement": rounded(agreement, 2),
        "weights": [rounded(att.weights[incoming].T.cpu().numpy(), 3) for att in layers],
    }


def _bins(graphs: Graphs) -> Array:
    return np.digitize(graphs.degree, DEGREE_BINS) - 1
