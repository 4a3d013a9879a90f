"""Choose edges by attention, by degree, or at random (section 6.1 of the paper).

Every function returns an ``edge_index`` that holds each kept edge once, sorted by source and
then target. Self loops in the input are always kept, and none is added. A bipartite layer has no
self loops, and refuses ``undirected``: its source 0 and target 0 are different nodes.

A budget is a ``count`` of edges, or a ``share`` of the distinct edges. It includes the self loops,
as the paper's "% edges left" does; if they alone exceed it, only they are kept. With
``undirected=True`` an edge stays together with its reverse, if the input has that, so one place
may go unspent. A ``seed`` gives the same edges on every device and for every order of the edges.

>>> att = attncore.Attention.from_dense(torch.tensor([[0.2, 0.8], [0.4, 0.6]]))
>>> attncore.sparsify.top_k([att], 1).tolist()
[[0, 1, 1], [0, 0, 1]]
"""

from collections.abc import Sequence
from numbers import Integral, Real

import torch
from torch import Tensor

from attncore.attention import Attention, checked_edges, require_one_node_set

__all__ = ["dspar", "local_degree", "threshold", "top_k", "uniform_graphwise", "uniform_neighbor"]


def top_k(
    layers: Attention | Sequence[Attention],
    k: int | None = None,
    *,
    share: float | None = None,
    count: int | None = None,
    undirected: bool = False,
) -> Tensor:
    """Keep an edge if any head of any layer ranks it in its target's ``k`` highest.

    A self loop competes for the ``k`` places like any other edge. Weights are compared in
    float32, and a tie goes to the lower source index, whatever the order of the edges.

    A budget is filled rank by rank. Within the last rank the highest weights win, and among equal
    weights the edge that is listed first.
    """
    check_amount(k=k, share=share, count=count, least_k=1)
    layers = _checked_layers(layers)
    apart = _apart(layers[0], undirected)
    if k is not None:
        edges = torch.cat([att.edge_index for att in layers], dim=1)
        rank = torch.cat([best_rank(att) for att in layers])
        return _kept(edges + apart, rank < min(k, 2**62), undirected) - apart
    edges, rank, weight = ranked_edges(layers)
    priority = by_rank_and_weight(rank, weight)
    return within_budget(edges + apart, priority, share, count, undirected) - apart


def threshold(
    layers: Attention | Sequence[Attention], t: float, *, undirected: bool = False
) -> Tensor:
    """Keep an edge if any head of any layer gives it a weight strictly above ``t``."""
    check_fraction("the threshold t", t)
    layers = _checked_layers(layers)
    edges, apart = torch.cat([att.edge_index for att in layers], 1), _apart(layers[0], undirected)
    chosen = torch.cat([att.weights.amax(1) > t for att in layers])
    return _kept(edges + apart, chosen, undirected) - apart


def uniform_neighbor(
    edge_index: Tensor,
    k: int | None = None,
    *,
    share: float | None = None,
    count: int | None = None,
    undirected: bool = False,
    num_nodes: int | None = None,
    seed: int = 0,
) -> Tensor:
    """Keep each node's self loop, and up to ``k`` of its other incoming edges, drawn uniformly.

    A budget is spread evenly: every node draws k or k + 1 edges, if it has that many.
    """
    check_amount(k=k, share=share, count=count, least_k=0)
    if k is not None:
        loops, others = _loops_and_others(distinct(edge_index, num_nodes))
        chosen = random_rank(others[1], seed) < min(k, others.shape[1])
        return _kept(*_with_loops(loops, others, chosen), undirected)
    loops, others, noise = _drawn(edge_index, num_nodes, seed)
    priority = random_rank(others[1], seed + 1) + noise
    return within_budget(*_with_loops(loops, others, priority), share, count, undirected)


def uniform_graphwise(
    edge_index: Tensor,
    share: float | None = None,
    *,
    count: int | None = None,
    undirected: bool = False,
    num_nodes: int | None = None,
    seed: int = 0,
) -> Tensor:
    """Keep the self loops, and other edges drawn uniformly until the budget is spent.

    ``share`` and ``count`` make different draws from one ``seed``.
    """
    check_amount(share=share, count=count)
    if share is None:
        edges, priority = _with_loops(*_drawn(edge_index, num_nodes, seed))
    else:
        edges = distinct(edge_index, num_nodes)
        priority = _shuffled(edges.shape[1], seed, edges.device)
    return within_budget(edges, priority, share, count, undirected)


def local_degree(
    edge_index: Tensor,
    share: float | None = None,
    *,
    count: int | None = None,
    undirected: bool = False,
    num_nodes: int | None = None,
    seed: int = 0,
) -> Tensor:
    """A node of degree d keeps the edges from its ``d ** a`` neighbours of highest degree.

    The exponent ``a`` is the one that spends the budget, and ``seed`` settles ties between nodes.
    A degree is the number of incoming edges, without the self loop.
    """
    check_amount(share=share, count=count)
    loops, others, noise = _drawn(edge_index, num_nodes, seed)
    target, (source_degree, target_degree) = others[1], _degrees(others)
    by_degree = ((target << 32) - source_degree).argsort(stable=True)
    rank = torch.empty_like(target).scatter_(0, by_degree, place_in_group(target[by_degree]))
    exponent = rank.double().log1p() / target_degree.double().clamp(min=2).log()
    priority = exponent + 1e-9 * noise
    return within_budget(*_with_loops(loops, others, priority), share, count, undirected)


def dspar(
    edge_index: Tensor,
    share: float | None = None,
    *,
    count: int | None = None,
    undirected: bool = False,
    num_nodes: int | None = None,
    seed: int = 0,
) -> Tensor:
    """Draw edges without replacement, in proportion to ``1 / d[source] + 1 / d[target]``.

    A degree ``d`` is the number of incoming edges, without the self loop, so in a directed graph
    the edges from a node that receives none come first. Kept edges are not reweighted.
    """
    check_amount(share=share, count=count)
    loops, others, noise = _drawn(edge_index, num_nodes, seed)
    priority = -noise.log() / (1 / _degrees(others).double()).sum(0)
    return within_budget(*_with_loops(loops, others, priority), share, count, undirected)


def ranked_edges(layers: Attention | Sequence[Attention]) -> tuple[Tensor, Tensor, Tensor]:
    """The layers' distinct edges as first listed, with each one's best rank and highest weight."""
    layers = _checked_layers(layers)
    edges = torch.cat([att.edge_index for att in layers], dim=1)
    keys, edge = edge_keys(edges).unique(return_inverse=True)

    def best(values: Tensor, reduce: str) -> Tensor:
        return values.new_empty(len(keys)).scatter_reduce_(
            0, edge, values, reduce, include_self=False
        )

    first, order = best(torch.arange(len(edge), device=edge.device), "amin").sort()
    rank = best(torch.cat([best_rank(att) for att in layers]), "amin")
    weight = best(torch.cat([att.weights.detach().amax(1) for att in layers]), "amax")
    return edges[:, first], rank[order], weight[order]


def by_rank_and_weight(rank: Tensor, weight: Tensor) -> Tensor:
    """Top-k's priority under a budget; the lowest is kept first."""
    return rank.double() - weight / 2


def best_rank(att: Attention, loops_last: bool = False) -> Tensor:
    """``[E]``: the best place that any head gives each edge at its target, counted from 0."""
    source, target = att.edge_index
    order = (target * (att.num_sources or att.num_nodes) + source).argsort(stable=True)
    target, loops = target[order], (source == target)[order]
    place = place_in_group(target)
    best = torch.full_like(place, len(place))
    for weights in att.weights.detach().unbind(1):
        # Non-negative floats sort as their bits do, so one integer sort orders by both keys.
        bits = weights[order].float().abs().view(torch.int32)
        bits = bits.masked_fill(loops, -1) if loops_last else bits
        ranked = ((target << 32) - bits).argsort(stable=True)
        best.scatter_reduce_(0, ranked, place, "amin")
    return torch.empty_like(best).scatter_(0, order, best)


def within_budget(
    edges: Tensor, priority: Tensor, share: float | None, count: int | None, undirected: bool
) -> Tensor:
    """Of distinct ``edges``, the self loops and then the lowest priorities, up to the budget."""
    if count is None:
        count = round((share or 0) * edges.shape[1])
    keep = edges[0] == edges[1]
    others = (~keep).nonzero()[:, 0]
    queue = others[priority[others].argsort(stable=True)]
    room = min(max(count - int(keep.sum()), 0), len(queue))
    if undirected:  # a pair takes the place of its better half, and must fit whole
        _, pair, sizes = edge_keys(edges[:, queue].sort(0).values).unique(
            return_inverse=True, return_counts=True
        )
        places = torch.arange(len(queue), device=queue.device)
        first = torch.full_like(sizes, len(queue)).scatter_reduce_(0, pair, places, "amin")
        spent = torch.zeros_like(queue).scatter_(0, first, sizes).cumsum(0)
        keep[queue[spent[first[pair]] <= room]] = True
    else:
        keep[queue[:room]] = True
    return distinct(edges[:, keep])


def place_in_group(groups: Tensor) -> Tensor:
    """Number the members of each group from 0; ``groups`` is sorted."""
    sizes = torch.bincount(groups)
    return torch.arange(len(groups), device=groups.device) - (sizes.cumsum(0) - sizes)[groups]


def edge_keys(edges: Tensor) -> Tensor:
    """``[E]``: one integer for each int64 edge, which sorts by source and then target."""
    return (edges[0] << 32) + edges[1]


def distinct(edge_index: Tensor, num_nodes: int | None = None) -> Tensor:
    """Each edge once, sorted by source and then target."""
    edges = checked_edges(edge_index, 2**31 if num_nodes is None else num_nodes)
    keys = edge_keys(edges).sort().values.unique_consecutive()
    return torch.stack([keys >> 32, keys & 0xFFFFFFFF])


def check_amount(least_k: int = 0, **amounts: object) -> None:
    """Exactly one of the ``amounts`` (``k``, ``share``, ``count``) must be given, and be valid."""
    given = {name: value for name, value in amounts.items() if value is not None}
    if len(given) != 1:
        found = " and ".join(given) or "none"
        raise ValueError(f"give exactly one of {', '.join(amounts)}; got {found}")
    ((name, value),) = given.items()
    least = least_k if name == "k" else 0
    if name == "share":
        check_fraction(name, value)
    elif isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def check_fraction(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, not {value!r}")


def _checked_layers(layers: Attention | Sequence[Attention]) -> list[Attention]:
    layers = [layers] if isinstance(layers, Attention) else list(layers)
    if not layers:
        raise ValueError("layers is empty; pass at least one Attention")
    if not all(isinstance(att, Attention) for att in layers):
        raise TypeError("layers must be Attention objects, such as attncore.capture returns")
    sizes = sorted({att.num_nodes for att in layers})
    if len(sizes) > 1:
        raise ValueError(f"the layers must share one set of nodes, but num_nodes are {sizes}")
    if len({att.num_sources for att in layers}) > 1:
        raise ValueError("the layers must share one set of sources, but their num_sources differ")
    return layers


def _apart(att: Attention, undirected: bool) -> Tensor:
    """``[2, 1]``: added to a bipartite layer's edges, it numbers the sources after the targets."""
    if undirected:
        require_one_node_set(att, "undirected=True")
    first = 0 if att.num_sources is None else att.num_nodes
    return torch.tensor([[first], [0]], device=att.edge_index.device)


def _kept(edges: Tensor, chosen: Tensor, undirected: bool) -> Tensor:
    if undirected:
        pairs = edge_keys(edges.sort(0).values)
        chosen = torch.isin(pairs, pairs[chosen])
    return distinct(edges[:, chosen | (edges[0] == edges[1])])


def _drawn(edge_index: Tensor, num_nodes: int | None, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """The self loops, the other edges by target, and a uniform number for each of the latter."""
    loops, others = _loops_and_others(distinct(edge_index, num_nodes))
    others = others[:, others[1].argsort(stable=True)]
    generator = torch.Generator().manual_seed(seed)
    noise = torch.rand(others.shape[1], generator=generator, dtype=torch.float64, device="cpu")
    return loops, others, noise.to(others.device)


def _loops_and_others(edges: Tensor) -> tuple[Tensor, Tensor]:
    is_loop = edges[0] == edges[1]
    return edges[:, is_loop], edges[:, ~is_loop]


def _with_loops(loops: Tensor, others: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """All the edges, and the others' ``values`` padded to match."""
    return torch.cat([others, loops], dim=1), torch.cat([values, values.new_zeros(loops.shape[1])])


def _degrees(edges: Tensor) -> Tensor:
    """``[2, E]``: the number of incoming edges at both ends of each edge."""
    return torch.bincount(edges[1], minlength=int(edges.max()) + 1 if edges.numel() else 0)[edges]


def random_rank(target: Tensor, seed: int) -> Tensor:
    """``[E]``: each edge's place in a random order of its target's edges, counted from 0."""
    order = (target * len(target) + _shuffled(len(target), seed, target.device)).argsort()
    return torch.empty_like(target).scatter_(0, order, place_in_group(target[order]))


def _shuffled(count: int, seed: int, device: torch.device) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randperm(count, generator=generator, device="cpu").to(device)
