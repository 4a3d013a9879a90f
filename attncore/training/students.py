"""The sparsified graphs that a student trains on."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from attncore import sparsify
from attncore.attention import Attention, checked_edges
from attncore.data.batches import in_groups, to_batch
from attncore.data.graphs import Graphs
from attncore.training.gnns import GATModel
from attncore.training.plugins import entries
from attncore.training.spec import Spec

Rule = Callable[..., Tensor]  # from the layers and a value, such as k, to the edges to keep


def top_k_neighbours(layers: list[Attention], k: int) -> Tensor:
    """Top-k in which the self loop takes none of the k places."""
    kept = [att.edge_index[:, sparsify.best_rank(att, loops_last=True) < k] for att in layers]
    return torch.cat(kept, dim=1)


def top_share(layers: list[Attention], share: float, undirected: bool = False) -> Tensor:
    """Top-k to a budget, which is a share of the edges other than self loops."""
    nodes, edges = layers[0].num_nodes, layers[0].edge_index.shape[1]
    count = nodes + round(share * (edges - nodes))
    return sparsify.top_k(layers, count=count, undirected=undirected)


RULES: dict[str, Rule] = {
    "top_k": sparsify.top_k,
    "threshold": sparsify.threshold,
    "top_k_neighbours": top_k_neighbours,
    "top_share": top_share,
}
# These keep as many edges as a rule does, without its teacher's attention.
BLIND: dict[str, Callable[..., Tensor]] = {
    "uniform_neighbor": sparsify.uniform_neighbor,
    "uniform_graphwise": sparsify.uniform_graphwise,
    "local_degree": sparsify.local_degree,
    "dspar": sparsify.dspar,
}
BASELINES = (*BLIND, "untrained", "redrawn")  # one untrained GAT for all graphs, or one for each


def sparsified(graphs: Graphs, student: Spec, teacher: GATModel, device: torch.device) -> Graphs:
    """``graphs``, as the teacher reads them, with only the chosen edges. No label is read."""
    assert student.sparsifier
    sparsifier, spec = student.sparsifier, student.sparsifier.teacher
    kept, everything = [], np.arange(graphs.num_graphs)
    # Networks go one at a time, so that a baseline matches the share of edges in each.
    for group in in_groups(graphs, everything, nodes=4000 if graphs.graph_level else 1):
        batch = to_batch(graphs.select(group), None, device)
        layers = teacher.attention(batch)
        seed = int(np.random.default_rng([spec.seed, group[0]]).integers(2**32))
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)  # for a rule that draws
            edges = chosen_edges(student, layers)
        count = edges.shape[1]
        if sparsifier.baseline in BLIND:
            blind = partial(BLIND[sparsifier.baseline], undirected=sparsifier.undirected)
            edges = blind(layers[0].edge_index, count=count, seed=seed)
        elif sparsifier.baseline:
            drawn = spec if sparsifier.baseline == "untrained" else replace(spec, seed=seed)
            edges = sparsify.top_k(
                teacher.initial(drawn, graphs, device).attention(batch), count=count
            )
        kept.append(edges.cpu().numpy() + graphs.ptr[group[0]])
    source, target = np.concatenate(kept, axis=1)
    return graphs.with_edges(source, target)


def chosen_edges(student: Spec, layers: list[Attention]) -> Tensor:
    """What a student's rule keeps of its teacher's attention."""
    assert student.sparsifier
    rule = entries("sparsifier", RULES, student.plugins)[student.sparsifier.rule]
    if student.sparsifier.undirected:
        rule = partial(rule, undirected=True)
    return apply_rule(rule, layers, student.sparsifier.value)


def apply_rule(rule: Rule, layers: list[Attention], value: float) -> Tensor:
    """The rule's edges once each, and the self loops, which a student always has."""
    edges = layers[0].edge_index
    chosen = checked_edges(rule(layers, value), layers[0].num_nodes).to(edges.device)
    kept = torch.isin(sparsify.edge_keys(edges), sparsify.edge_keys(chosen))
    if int(kept.sum()) < sparsify.distinct(chosen).shape[1]:
        raise ValueError("it returned an edge that the graph does not have")
    return edges[:, kept | (edges[0] == edges[1])]
