"""The sparsifiers as PyG transforms.

Each returns a copy of a ``Data`` or ``Batch`` with only the chosen edges, in their old order and
with every edge attribute aligned. Self loops in the data stay, and none is added. A ``share`` is of
the data's own edges. The labels of link prediction are left alone, and a ``Batch`` is sparsified as
one graph. With one ``seed``, a graph always gets the same edges.

>>> from torch_geometric.data import Data
>>> from torch_geometric.nn import GATConv
>>> edge_index = torch.tensor([[0, 1, 2, 0], [0, 0, 0, 1]])
>>> data = Data(torch.zeros(3, 4), edge_index, edge_attr=torch.tensor([10, 11, 12, 13]))
>>> attncore.transforms.TopK(GATConv(4, 8), k=2)(data).edge_attr
tensor([10, 11, 13])
"""

import copy
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import DirGNNConv
from torch_geometric.transforms import BaseTransform

from attncore import sparsify
from attncore.attention import Attention
from attncore.probing.capture import capture
from attncore.probing.state import named_modules

__all__ = ["DSpar", "LocalDegree", "Threshold", "TopK", "UniformGraphwise", "UniformNeighbor"]

_Inputs = Callable[[Data], tuple[object, ...]]


class _Sparsify(BaseTransform):
    _function: Callable[..., Tensor]  # of ``sparsify``

    def forward(self, data: Any) -> Any:
        if not isinstance(data, Data) or data.edge_index is None:
            raise ValueError("a sparsifier needs a homogeneous Data that has an edge_index")
        edges = data.edge_index.long()
        kept = self._choose(data).to(edges.device)
        keep = torch.isin(sparsify.edge_keys(edges), sparsify.edge_keys(kept))
        return _with_edges(data, keep | (edges[0] == edges[1]))

    def _choose(self, data: Data) -> Tensor:
        return self._function(data.edge_index, **self._settings())

    def _settings(self) -> dict[str, Any]:
        found = {n: getattr(self, n, None) for n in ("k", "t", "share", "undirected", "seed")}
        return {n: v for n, v in found.items() if v is not None and v is not False}

    def __repr__(self) -> str:  # by which PyG tells whether a dataset's pre_transform has changed
        given = (f"{name}={value}" for name, value in self._settings().items())
        return f"{type(self).__name__}({', '.join(given)})"


class TopK(_Sparsify):
    """``sparsify.top_k`` on the attention that ``model`` gives each graph.

    Args:
        model: one that ``capture`` can read, on any device, also compiled or in ``DataParallel``.
            Readouts take no part, nor do dense layers in a model that has others.
        k: the places for each node, head and layer.
        share: in place of ``k``, the share of the data's edges to keep.
        undirected: keep an edge together with its reverse.
        inputs: a function from a ``Data`` to the tuple of the model's arguments. By default a
            model of one argument gets the ``Data``; any other gets ``x`` and ``edge_index``, and
            by name any further attribute that it takes.
    """

    def __init__(
        self,
        model: nn.Module,
        k: int | None = None,
        *,
        share: float | None = None,
        undirected: bool = False,
        inputs: _Inputs | None = None,
    ) -> None:
        sparsify.check_amount(k=k, share=share, least_k=1)
        self.model, self.k, self.share = model, k, share
        self.undirected, self.inputs = undirected, inputs

    def _choose(self, data: Data) -> Tensor:
        layers = _attention(self.model, data, self.inputs)
        if self.share is None:
            return sparsify.top_k(layers, self.k, undirected=self.undirected)
        edges, rank, weight = sparsify.ranked_edges(layers)
        given = sparsify.edge_keys(data.edge_index.long()).to(edges.device).unique()
        own = torch.isin(sparsify.edge_keys(edges), given)  # the model may have added self loops
        priority, count = sparsify.by_rank_and_weight(rank, weight), round(self.share * len(given))
        return sparsify.within_budget(edges[:, own], priority[own], None, count, self.undirected)


class Threshold(_Sparsify):
    """``sparsify.threshold`` on the attention that ``model`` gives each graph; see ``TopK``."""

    def __init__(
        self, model: nn.Module, t: float, *, undirected: bool = False, inputs: _Inputs | None = None
    ) -> None:
        sparsify.check_fraction("the threshold t", t)
        self.model, self.t, self.undirected, self.inputs = model, t, undirected, inputs

    def _choose(self, data: Data) -> Tensor:
        return sparsify.threshold(_attention(self.model, data, self.inputs), **self._settings())


class UniformNeighbor(_Sparsify):
    """``sparsify.uniform_neighbor`` on each graph."""

    _function = staticmethod(sparsify.uniform_neighbor)

    def __init__(
        self,
        k: int | None = None,
        *,
        share: float | None = None,
        undirected: bool = False,
        seed: int = 0,
    ) -> None:
        sparsify.check_amount(k=k, share=share)
        self.k, self.share, self.undirected, self.seed = k, share, undirected, seed


class _ToShare(_Sparsify):
    def __init__(self, share: float, *, undirected: bool = False, seed: int = 0) -> None:
        sparsify.check_fraction("share", share)
        self.share, self.undirected, self.seed = share, undirected, seed


class UniformGraphwise(_ToShare):
    """``sparsify.uniform_graphwise`` on each graph."""

    _function = staticmethod(sparsify.uniform_graphwise)


class LocalDegree(_ToShare):
    """``sparsify.local_degree`` on each graph."""

    _function = staticmethod(sparsify.local_degree)


class DSpar(_ToShare):
    """``sparsify.dspar`` on each graph."""

    _function = staticmethod(sparsify.dspar)


def _with_edges(data: Data, keep: Tensor) -> Data:
    sparse, chosen = copy.copy(data), keep.nonzero()[:, 0].cpu()
    slices = dict(getattr(data, "_slice_dict", {}))  # where each graph of a Batch starts
    for key in filter(lambda key: _follows_edges(data, key), data.keys()):
        value = data[key]
        if isinstance(value, Tensor):
            sparse[key] = value.index_select(data.__cat_dim__(key, value), chosen.to(value.device))
        elif isinstance(value, list | tuple):
            sparse[key] = [value[i] for i in chosen]
        else:
            sparse[key] = value[chosen.numpy()]
        if key in slices:
            slices[key] = torch.searchsorted(chosen, slices[key].cpu())
    if slices:
        sparse._slice_dict = slices
    return sparse


def _follows_edges(data: Data, key: str) -> bool:
    """PyG's rule, less the labels of link prediction, and with ``weight`` where sizes tie."""
    if key != "edge_index" and (key.endswith("index") or f"{key}_index" in data):
        return False
    tied = data.num_nodes == data.num_edges and key in ("weight", "weights")
    return data.is_edge_attr(key) or (tied and data.is_node_attr(key))


def _attention(model: nn.Module, data: Data, inputs: _Inputs | None) -> list[Attention]:
    for module in named_modules(model):
        if getattr(module, "flow", "") == "target_to_source" or isinstance(module, DirGNNConv):
            raise ValueError("the sparsifiers need messages to flow from source to target")
    model, own = _unwrapped(model), copy.copy(data)  # a model may assign to the data
    if (parameter := next(model.parameters(), None)) is not None:
        own = own.to(parameter.device)
    arguments, keywords = (inputs(own), {}) if inputs else usual_inputs(model, own)
    layers = [att for att in capture(model, *arguments, **keywords) if not att.is_readout]
    layers = [att for att in layers if not att.dense] or layers  # global heads ignore the edges
    if not layers or any(att.num_nodes != data.num_nodes for att in layers):
        raise ValueError("the model pools or adds nodes, so its attention is not on these edges")
    return [replace(att, num_sources=None) for att in layers]  # even a pair holds the data's nodes


def _unwrapped(model: Any) -> nn.Module:
    """Without ``torch.compile``, and the parallel wrappers, which would cut up ``edge_index``."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    return _unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model


def usual_inputs(model: nn.Module, data: Data) -> tuple[tuple[object, ...], dict[str, object]]:
    """The arguments and keywords with which a model is called on ``data``."""
    parameters = inspect.signature(model.forward).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    passes_on = any(p.kind is p.VAR_KEYWORD for p in parameters)
    if passes_on and not named and len(inner := list(model.children())) == 1:
        return usual_inputs(inner[0], data)  # a wrapper, such as AveragedModel
    if len(named) == 1 or (named and named[0].name in ("data", "batch", "graph")):
        return (data,), {}
    values = {"batch": data.edge_index.new_zeros(data.num_nodes)} | data.to_dict()
    reads_edges = any(getattr(module, "edge_dim", None) for module in named_modules(model))
    # PyG's own models take `edge_attr` even if they were built with no use for it.
    if type(model).__module__.startswith("torch_geometric") and not reads_edges:
        values.pop("edge_attr", None)
    if absent := [p.name for p in named[2:] if p.default is p.empty and p.name not in values]:
        raise ValueError(f"the model needs {absent[0]}, which the data lacks; pass inputs=")
    wanted = [p.name for p in named[2:]] + (["edge_attr"] if passes_on and reads_edges else [])
    return (data.x, data.edge_index), {name: values[name] for name in wanted if name in values}
