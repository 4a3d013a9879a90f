"""Which modules are running, on which graph, and what they say about themselves.

The call stack says so however a module was called, and leaves nothing on the model.
"""

import sys
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from traceback import walk_stack
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

Stack = list[tuple[nn.Module, FrameType]]
_HEADS = ("heads", "num_heads", "n_heads", "n_head", "nheads", "nhead", "num_attention_heads")


@dataclass(frozen=True)
class ForwardPass:
    """A forward pass: its input's edge lists and number of nodes, and each layer's calls so far."""

    edges: list[Tensor]
    nodes: int | None
    calls: Counter[Hashable] = field(default_factory=Counter)


def running() -> Stack:
    """The methods of modules that are running on this thread, innermost first."""
    frames = (f for f, _ in walk_stack(sys._getframe(1)) if f.f_code.co_varnames[:1] == ("self",))
    return [(owner, f) for f in frames if isinstance(owner := f.f_locals.get("self"), nn.Module)]


def frames_of(layer: nn.Module) -> list[FrameType]:
    """The layer's running methods, innermost first."""
    return [frame for module, frame in running() if module is layer]


def variables(layer: nn.Module) -> dict[str, Any]:
    """The local variables of the layer's running methods."""
    return {name: x for frame in frames_of(layer)[::-1] for name, x in frame.f_locals.items()}


def is_a(module: nn.Module, *classes: str) -> bool:
    """``isinstance`` by name, since PyG is slow to import."""
    return any(kind.__name__ in classes for kind in type(module).__mro__)


def heads_among(count: int, layer: nn.Module) -> int:
    """How many heads an axis holds that may hold heads, graphs, or each graph's heads in turn."""
    stated = (getattr(layer, name, None) for name in _HEADS)
    return next((n for n in stated if isinstance(n, int) and n > 0 and count % n == 0), 1)


def pass_of(stack: Stack) -> ForwardPass:
    """The pass of the outermost module that was called. It is kept in that call's own frame."""
    calls = [f for _, f in stack if f.f_code.co_name.endswith(("forward", "_call_impl"))]
    scope = (calls[-1] if calls else stack[0][1]).f_locals
    if "<pass>" not in scope:
        inputs = [each for each in unpacked(scope.values()) if not isinstance(each, nn.Module)]
        lists = (edge_list(getattr(each, "edge_index", each), sparse=False) for each in inputs)
        features = (getattr(each, "x", each) for each in inputs)
        scope["<pass>"] = ForwardPass(
            [edges for edges in lists if edges is not None and edges.numel()],
            next((x.size(0) for x in features if isinstance(x, Tensor) and x.dim()), None),
        )
    return scope["<pass>"]


def unpacked(values: Any) -> Iterator[Any]:
    """The values, with each plain list, tuple or dict among them replaced by its items."""
    for value in values:
        if type(value) in (list, tuple, dict):
            yield from value.values() if isinstance(value, dict) else value
        else:
            yield value


def edge_list(edges: Any, sparse: bool = True) -> Tensor | None:
    """A plain int64 copy of an ``edge_index``, or of a sparse matrix with a row for each target."""
    if not isinstance(edges, Tensor) or edges.is_nested or edges.dim() < 2:
        return None
    if edges.layout != torch.strided:
        if not sparse:
            return None
        from torch_geometric.utils import to_edge_index

        edges = to_edge_index(edges)[0].flip(0)
    if edges.dim() != 2 or len(edges) != 2 or edges.dtype not in (torch.int32, torch.int64):
        return None
    return torch.stack([edges[0], edges[1]]).as_subclass(Tensor).long()
