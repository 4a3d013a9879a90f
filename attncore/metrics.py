"""Per-node measures of one layer's attention (section 5.1 of the paper).

Below, ``a[i, j]`` is the weight of the edge from ``j`` to ``i``, and ``j`` runs over the incoming
edges of ``i``. A node with no incoming edge scores 0 on every measure; leave such nodes out of
an average with ``att.degree > 0``. A bipartite layer is refused by ``self_loop_attention``,
``same_class_gain``, ``by_distance`` and the discrepancy from GCN.

>>> att = attncore.Attention.from_dense(torch.tensor([[0.2, 0.8], [0.5, 0.5]]))
>>> attncore.metrics.discrepancy(att)[:, 0]
tensor([0.3000, 0.0000])
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from torch import Tensor

from attncore.attention import Attention, checked_edges, require_one_node_set, sum_by_target

if TYPE_CHECKING:
    import pandas as pd

# A discrepancy. The paper calls 0.0083 very small, and treats CEP's 0.1754 as clearly not uniform.
NEAR_UNIFORM = 0.1


def discrepancy(att: Attention, static: Literal["uniform", "gcn"] = "uniform") -> Tensor:
    """Distance from static attention, ``sum_j |a[i, j] - s[i, j]| / 2``.

    Args:
        att: one layer.
        static: ``"uniform"`` for ``s = 1 / d[i]``, or ``"gcn"`` for ``1 / sqrt(d[i] d[j])``
            rescaled to sum to 1 per node. ``d`` is ``att.degree``, and at least 1.

    Returns:
        ``[N, heads]`` in [0, 1]; 0 where the two agree.
    """
    source, target = att.edge_index
    degree = att.degree.clamp(min=1).to(att.weights.dtype)[:, None]
    if static == "uniform":
        reference = 1 / degree[target]
    elif static == "gcn":
        require_one_node_set(att, "the discrepancy from GCN")
        reference = degree.rsqrt()[source]
        reference = reference / _per_node(att, reference)[target]
    else:
        raise ValueError(f"static must be 'uniform' or 'gcn', not {static!r}")
    return _per_node(att, (att.weights - reference).abs_()) / 2


def head_variance(att: Attention) -> Tensor:
    """Mean over heads of ``sum_j |a[i, j] - m[i, j]| / 2``, where ``m`` is the heads' mean.

    Returns:
        ``[N]`` in [0, 1 - 1 / heads]; 0 where all heads agree.
    """
    spread = (att.weights - att.weights.mean(1, keepdim=True)).abs_().mean(1, keepdim=True)
    return _per_node(att, spread)[:, 0] / 2


def head_overlap(att: Attention) -> Tensor:
    """The weight that two heads share, ``sum_j min(a[i, j], b[i, j])``, averaged over all pairs.

    Returns:
        ``[N]`` in [0, 1]; 1 where the heads agree or there is one, 0 where no two share an edge.
    """
    if att.heads == 1:
        return _per_node(att, att.weights)[:, 0]
    # An edge's k-th largest weight, counted from 0, is the smaller one in k pairs.
    pairs = torch.arange(att.heads, device=att.weights.device)
    shared = (att.weights.sort(1, descending=True).values * pairs).sum(1, keepdim=True)
    return _per_node(att, shared / pairs.sum())[:, 0]


def max_pairwise_difference(att: Attention) -> Tensor:
    """A node's largest incoming weight less its smallest.

    Returns:
        ``[N, heads]`` in [0, 1]; 0 for uniform attention, 1 for all on one edge of several.
    """
    target, zeros = att.edge_index[1], att.weights.new_zeros(att.num_nodes)

    def spread(weights: Tensor) -> Tensor:  # a head at a time, so that its results stay in cache
        largest = zeros.scatter_reduce(0, target, weights, "amax", include_self=False)
        return largest - zeros.scatter_reduce(0, target, weights, "amin", include_self=False)

    return torch.stack([spread(head.contiguous()) for head in att.weights.unbind(1)], dim=1)


def self_loop_attention(att: Attention) -> Tensor:
    """The weight a node gives itself, ``a[i, i]``.

    Returns:
        ``[N, heads]`` in [0, 1]; 0 for a node with no self loop.
    """
    require_one_node_set(att, "self-loop attention")
    source, target = att.edge_index
    loops = source == target
    return sum_by_target(att.weights[loops], target[loops], att.num_nodes)


def entropy(att: Attention) -> Tensor:
    """Shannon entropy in nats, ``-sum_j a[i, j] ln a[i, j]``.

    Returns:
        ``[N, heads]`` in [0, ln d[i]]; largest for uniform attention.
    """
    return _per_node(att, torch.special.entr(att.weights))


def same_class_gain(att: Attention, labels: Tensor) -> Tensor:
    """The share of attention that goes to a node's own class, less the share that uniform gives.

    Both are shares of what goes to labelled neighbours. Self loops are left out, since they always
    match.

    Args:
        att: one layer.
        labels: ``[N]`` classes as integers; a negative one is unknown.

    Returns:
        ``[N, heads]`` in [-1, 1]; 0 for a node with no label or no labelled neighbour.
    """
    require_one_node_set(att, "the same-class gain")
    labels = torch.as_tensor(labels, device=att.weights.device)
    if labels.shape not in ((att.num_nodes,), (att.num_nodes, 1)) or labels.is_floating_point():
        raise ValueError(
            f"labels must be one integer class for each of {att.num_nodes} nodes, "
            f"not {labels.dtype} of shape {list(labels.shape)}"
        )
    theirs, own = labels.flatten()[att.edge_index, None]
    known = (att.edge_index[0] != att.edge_index[1])[:, None] & (theirs >= 0) & (own >= 0)
    both = torch.cat([att.weights, torch.ones_like(att.weights[:, :1])], dim=1) * known
    total = _per_node(att, both)
    share = _per_node(att, both * (theirs == own)) / total.where(total > 0, 1)
    return (share[:, :-1] - share[:, -1:]).where(total[:, :-1] > 0, 0)


def by_distance(att: Attention, edge_index: Tensor) -> pd.DataFrame:
    """How far each head looks: its share of attention at 0, 1, 2, ... hops along a graph's edges.

    Args:
        att: one layer, usually a dense one.
        edge_index: ``[2, E]``: the graph, on the same nodes.

    Returns:
        A row for each ``head`` and number of ``hops`` from source to target, which is infinite if
        there is no path. Its ``share`` is the mean over the nodes that have an incoming edge, and
        ``uniform`` is what uniform attention would give. Each sums to 1 over a head's rows.
    """
    import pandas as pd

    require_one_node_set(att, "attention by distance")
    weights = pd.DataFrame(att.weights.detach().cpu().double().numpy())
    weights["uniform"] = 1 / att.degree[att.edge_index[1]].cpu().numpy()
    hops = _hops(att, checked_edges(edge_index, att.num_nodes).cpu())
    shares = weights.groupby(hops).sum() / int(att.degree.count_nonzero())
    rows = shares.reset_index(names="hops").melt(
        ["hops", "uniform"], var_name="head", value_name="share"
    )
    return rows[["head", "hops", "share", "uniform"]].astype({"head": int})


# What records and audits hold. Each gives [N, heads], or [N, 1] for the one that compares the
# heads. Add new ones at the end.
Metric = Callable[[Attention], Tensor]
METRICS: dict[str, Metric] = {
    "discrepancy_uniform": discrepancy,
    "discrepancy_gcn": lambda att: discrepancy(att, "gcn"),
    "head_variance": lambda att: head_variance(att)[:, None],
    "max_pairwise_difference": max_pairwise_difference,
    "self_loop_attention": self_loop_attention,
    "entropy": entropy,
}


def _hops(att: Attention, edges: Tensor) -> np.ndarray:
    """``[E]``: shortest paths, found for a few targets at a time in their components alone."""
    from scipy.sparse import csgraph, csr_matrix

    nodes, (source, target) = att.num_nodes, att.edge_index.cpu().numpy()
    backwards = csr_matrix((np.ones(edges.shape[1]), edges.flip(0).numpy()), (nodes, nodes))
    _, component = csgraph.connected_components(backwards, directed=False)
    hops = np.full(len(source), np.inf)
    joined = np.flatnonzero(component[source] == component[target])
    joined = joined[np.argsort(target[joined], kind="stable")]
    for some in np.split(joined, np.searchsorted(target[joined], range(256, nodes, 256))):
        starts, row = np.unique(target[some], return_inverse=True)
        near = np.flatnonzero(np.isin(component, component[starts]))
        graph, indices = backwards[near][:, near], near.searchsorted(starts)
        found = csgraph.dijkstra(graph, indices=indices, unweighted=True)
        hops[some] = found[row, near.searchsorted(source[some])]
    return hops


def _per_node(att: Attention, values: Tensor) -> Tensor:
    return sum_by_target(values, att.edge_index[1], att.num_nodes)
