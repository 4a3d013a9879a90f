"""The sparse operations in plain PyTorch, for any device and precision.

Node values are ``[N, heads, width]``, where a single head stands for every head. Edge values
are ``[E, heads]``, in the adjacency's order. No ``[E, heads, width]`` tensor is ever built, one
call takes all heads, and none makes the host wait for the device.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from attncore.nn.adjacency import Adjacency

MOST_SAMPLES = 2**24  # in one call: CUDA gives each 32 or 64 threads, and counts those in 32 bits


def aggregate(adj: Adjacency, weights: Tensor, x: Tensor, out_heads: int) -> Tensor:
    """``out[i, h] = sum_e weights[e, h] x[source[e], h]``; ``out_heads=1`` adds the heads up."""
    (edges, heads), width = weights.shape, x.shape[2]
    if not edges:
        return x.new_zeros(adj.num_targets, out_heads, width)
    # A bag for each head and target; the edges are listed once for each head.
    offsets = adj.ptr[:-1]
    if heads > 1:
        offsets = (offsets + _column(heads, edges, x.device)).view(-1)
    rows, factors = _rows(adj.source, x, heads), weights.T.reshape(-1)
    out = F.embedding_bag(rows, x.flatten(0, 1), offsets, mode="sum", per_sample_weights=factors)
    out = out.view(heads, -1, width).transpose(0, 1)
    return out.sum(1, keepdim=True) if out_heads < heads else out.contiguous()


def send_back(adj: Adjacency, weights: Tensor, x: Tensor) -> Tensor:
    """``aggregate`` along the reversed edges."""
    reverse, order = adj.reverse
    return aggregate(reverse, weights.index_select(0, order), x, weights.shape[1])


def aggregate_backward(
    adj: Adjacency, weights: Tensor, x: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of ``aggregate`` for its weights and for ``x``."""
    return sample(adj, grad, x), send_back(adj, weights, grad)


def sample(
    adj: Adjacency, query: Tensor, key: Tensor, vector: Tensor | None = None, slope: float = 0.0
) -> Tensor:
    """Per edge and head, ``query[i] . key[j]``, or ``vector . LeakyReLU(query[i] + key[j])``."""
    if vector is not None:
        out = key.new_empty(len(adj.source), key.shape[1])
        for edges in _chunks(adj, vector.numel()):
            pairs = query[adj.target[edges]].add_(key[adj.source[edges]])
            out[edges] = F.leaky_relu_(pairs, slope).mul_(vector).sum(2)
        return out
    heads = key.shape[1]
    if not len(adj.source):
        return key.new_empty(0, heads)
    query_rows, key_rows, parts = query.flatten(0, 1), key.flatten(0, 1), []
    step = max(MOST_SAMPLES // heads, 1)
    for target, source in zip(adj.target.split(step), adj.source.split(step), strict=True):
        queries, keys = _rows(target, query, heads), _rows(source, key, heads)
        # The gradient of a bag's weights is this very product, and it reads no offsets.
        products = torch.ops.aten._embedding_bag_per_sample_weights_backward(
            query_rows, key_rows, keys, adj.ptr, queries, mode=0
        )
        parts.append(products.view(heads, -1).T)
    return torch.cat(parts) if len(parts) > 1 else parts[0]


def slope_sum(adj: Adjacency, weights: Tensor, query: Tensor, key: Tensor, slope: float) -> Tensor:
    """``out[i, h] = sum_e weights[e, h] LeakyReLU'(query[i, h] + key[source[e], h])``."""
    out = torch.zeros_like(query)
    for edges in _chunks(adj, key.shape[1] * key.shape[2]):
        pairs, weight = query[adj.target[edges]] + key[adj.source[edges]], weights[edges, :, None]
        out.index_add_(0, adj.target[edges], torch.where(pairs > 0, weight, slope * weight))
    return out


def softmax(adj: Adjacency, scores: Tensor) -> Tensor:
    """The softmax over each target's edges."""
    index = adj.target[:, None].expand_as(scores)
    largest = scores.new_zeros(adj.num_targets, scores.shape[1])
    largest.scatter_reduce_(0, index, scores, "amax", include_self=False)
    weights = (scores - largest.index_select(0, adj.target)).exp_()
    return weights.div_(_target_totals(adj, weights))


def softmax_backward(adj: Adjacency, weights: Tensor, grad: Tensor) -> Tensor:
    """The gradient of ``softmax``, given its result. Autograd can differentiate it again."""
    return weights * (grad - _target_totals(adj, weights * grad))


def _target_totals(adj: Adjacency, values: Tensor) -> Tensor:
    """For each edge, the sum over all the edges of its target."""
    totals = values.new_zeros(adj.num_targets, values.shape[1]).index_add_(0, adj.target, values)
    return totals.index_select(0, adj.target)


def _rows(nodes: Tensor, values: Tensor, heads: int) -> Tensor:
    """Where those nodes are in ``values.flatten(0, 1)``, for one head after another."""
    if values.shape[1] == 1:
        return nodes.repeat(heads) if heads > 1 else nodes
    return torch.add(_column(heads, 1, nodes.device), nodes, alpha=heads).view(-1)


def _column(count: int, step: int, device: torch.device) -> Tensor:
    return torch.arange(0, count * step, step, device=device).unsqueeze(1)


def _chunks(adj: Adjacency, per_edge: int) -> Iterator[slice]:
    """Runs of edges whose vectors fit a CPU's cache, or 64 MB of a GPU."""
    step = max((2**17 if adj.source.is_cpu else 2**24) // per_edge, 1)
    return (slice(start, start + step) for start in range(0, len(adj.source), step))
