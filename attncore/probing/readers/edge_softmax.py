"""The readers of a softmax over each target's incoming edges: PyG's, and that of our own layer.

PyG's is told only the targets, so the whole edges are sought among the layer's variables.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import torch
from torch import Tensor

from attncore.attention import Attention
from attncore.nn.adjacency import Adjacency
from attncore.nn.gat import GATLayer
from attncore.nn.scores import FusedScore
from attncore.probing.interception import SET_UP, redirected, register_reader
from attncore.probing.masking import mask_of, open_pairs
from attncore.probing.probe import Call
from attncore.probing.stack import edge_list, frames_of, heads_among, is_a, unpacked, variables


def _read(
    call: Call,
    softmax: Callable[..., Tensor],
    src: Tensor,
    index: Tensor | None = None,
    ptr: Tensor | None = None,
    num_nodes: int | None = None,
    dim: int = 0,
) -> Tensor:
    out = softmax(src, index, ptr, num_nodes, dim)
    targets = index
    if targets is None:  # without `ptr` either, PyG has raised an error
        targets = torch.repeat_interleave(cast(Tensor, ptr).flatten().diff())
    if (found := _find(call, targets, num_nodes)) is None:
        call.cannot_read("a softmax whose groups are not the targets of one list of edges")
        return out
    layer, edges, sources, nodes, name = found
    exact = out if src.itemsize >= 4 else softmax(src.float(), index, ptr, num_nodes, dim)
    dim %= src.dim()
    before, count, after = src.shape[:dim].numel(), src.shape[dim], src.shape[dim + 1 :].numel()
    heads = heads_among(before, layer) if after == 1 else 1
    copies = before // heads  # a batch of signals on one graph is read as copies of the graph

    def by_edge(values: Tensor) -> Tensor:
        moved = values.reshape(copies, heads, count, after).transpose(1, 2)
        return moved.reshape(copies * count, heads * after)

    starts = edges.new_tensor([[sources or nodes], [nodes]]) * edges.new_tensor(range(copies))
    edges = (edges[:, None] + starts[..., None]).flatten(1)
    nodes, sources = copies * nodes, sources and copies * sources

    def highest(values: Tensor) -> Tensor:
        rows, index = values.new_zeros(nodes, values.shape[1]), edges[1, :, None].expand_as(values)
        return rows.scatter_reduce(0, index, values, "amax", include_self=False)[edges[1]]

    is_pygs = type(layer).__module__.startswith("torch_geometric.")  # which mask nothing
    mask = None if is_pygs else mask_of(src)
    allowed, meant = open_pairs(by_edge(src), None if mask is None else by_edge(mask), highest)
    weights, counted = by_edge(exact), meant.any(1)
    kept: Any = slice(None)  # which copies nothing
    if not counted.all():
        kept = torch.cat([counted.nonzero(), (allowed.any(1) & ~counted).nonzero()])[:, 0]
    att, shown = (
        Attention(edges[:, at], weights[at], nodes, num_sources=sources, name=name, validate=False)
        for at in (kept, kept if counted.all() else counted)
    )
    edited = call.offer(att, layer=layer, allowed=allowed[kept], counted=shown)
    if edited is att.weights:
        return out
    weights = weights.clone()
    weights[kept] = edited
    return weights.reshape(copies, count, heads, after).transpose(1, 2).reshape(out.shape).to(out)


def _find(call: Call, index: Tensor, num_targets: int | None) -> tuple[Any, ...] | None:
    """The layer, its edges into ``index``, its numbers of sources and targets, and the relation."""
    conv = next((each for each in call.modules if is_a(each, "MessagePassing")), call.modules[0])
    steps = [f for f in frames_of(conv) if f.f_code.co_name in ("propagate", "edge_updater")]
    passing = [step.f_locals["edge_index"] for step in steps if "edge_index" in step.f_locals]
    layer = conv if passing else call.modules[0]
    scope = variables(layer)
    if is_a(layer, "Aggregation"):  # a readout, from nodes to their graphs
        members = torch.stack([torch.arange(len(index), device=index.device), index.long()])
        return layer, members, len(index), num_targets or _count(index), ""

    backwards = getattr(layer, "flow", "") == "target_to_source"
    held = (getattr(each, "edge_index", each) for each in unpacked([*scope.values(), index._base]))
    edges = _matching(passing[:1] or list(held), index, scope, backwards)
    if edges is None:
        return None
    x = next((f.f_locals["x"] for f in frames_of(layer)[::-1] if "x" in f.f_locals), None)
    calls = [f.f_locals for f in frames_of(layer) if f.f_code.co_name == "_call_impl"]
    if calls and is_a(layer, "MessagePassing"):  # whose `forward` may have rebound its `x`
        x = calls[0]["args"][0] if calls[0]["args"] else calls[0]["kwargs"].get("x", x)
    relation = scope["edge_type"] if isinstance(scope.get("edge_type"), str) else ""
    if is_a(layer, "HANConv"):
        x = [scope["x_src"], scope["x_dst"]]
    elif is_a(layer, "RGATConv") and "r" in scope:
        relation = f"relation_{scope['r']}"
    elif is_a(layer, "HGTConv"):
        edges = _renumbered(edges, scope["src_offset"], scope["dst_offset"])
    pair = x if isinstance(x, tuple | list) and len(x) == 2 else (x, x)
    axis = getattr(layer, "node_dim", 0)
    rows = [end.size(axis) if isinstance(end, Tensor) and end.dim() > 1 else 0 for end in pair]
    sources, targets = rows[::-1] if backwards else rows
    two_sets = pair[0] is not pair[1] or is_a(layer, "HypergraphConv")
    if num_targets is None:
        num_targets = max(targets, _count(edges[1] if two_sets else edges))
    sources = max(sources if two_sets else 0, _count(edges[0]))
    two_sets |= sources > num_targets
    return layer, edges, sources if two_sets else None, num_targets, relation


def _matching(
    candidates: list[Any], index: Tensor, scope: dict[str, Any], backwards: bool
) -> Tensor | None:
    """The one candidate, or the part of it that a mask picks, whose targets are ``index``."""
    masks = [v for v in scope.values() if isinstance(v, Tensor) and v.dtype == torch.bool]
    found: list[Tensor] = []
    for candidate in candidates:
        if (edges := edge_list(candidate)) is None or edges.device != index.device:
            continue
        edges = edges.flip(0) if backwards else edges
        parts = [edges] if edges[1].shape == index.shape else []
        parts += [edges[:, mask] for mask in masks if not parts and mask.shape == edges[1].shape]
        found += [part for part in parts if torch.equal(part[1], index.long())]
        if candidate is index._base and found and found[-1] is edges:  # `index` was cut from it
            return edges
    return found[0] if found and all(torch.equal(each, found[0]) for each in found) else None


def _count(nodes: Tensor) -> int:
    return int(nodes.max()) + 1 if nodes.numel() else 0


def _renumbered(edges: Tensor, by_relation: dict[Any, int], by_type: dict[str, int]) -> Tensor:
    """``HGTConv`` copies the sources for each relation; number them as it numbers the targets."""
    source = edges[0].clone()
    for relation, start in by_relation.items():  # in rising order
        later = edges[0] >= start
        source[later] = edges[0, later] - start + by_type[relation[0]]
    return torch.stack([source, edges[1]])


def _gat_edge_update(original: Callable[..., Tensor], /, *args: Any, **kwargs: Any) -> Tensor:
    """``GATConv`` skips its softmax if it has no edges, but is a layer all the same."""
    scores = original(*args, **kwargs)
    if not len(scores):
        sys.modules["torch_geometric"].utils.softmax(scores, scores.new_zeros(0, dtype=torch.long))
    return scores


def _set_up() -> AbstractContextManager[None]:
    """PyG is slow to import, so its reader is registered once it is in use."""
    if (pyg := sys.modules.get("torch_geometric")) is None:
        return nullcontext()
    register_reader(pyg.utils.softmax, _read)
    return redirected(pyg.nn.GATConv.edge_update, _gat_edge_update)


def _read_ours(call: Call, attend: Any, layer: GATLayer, x: Any, z: Tensor, adj: Adjacency) -> Any:
    weights = layer.weights(x, z, adj)
    sources = None if adj.num_sources == adj.num_targets else adj.num_sources
    att = Attention(adj.edge_index, weights, adj.num_targets, num_sources=sources, validate=False)
    edited = call.offer(att).to(weights.dtype)
    fused = edited is weights and isinstance(layer.scorer, FusedScore)  # which keeps its rounding
    return attend(layer, x, z, adj, None if fused else edited)


register_reader(GATLayer.attend, _read_ours)
SET_UP.append(_set_up)
