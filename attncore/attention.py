"""One layer's attention weights, together with the edges they belong to."""

from __future__ import annotations

import operator
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    import pandas as pd

_SUM_TOLERANCE = 1e-3
MOST_PAIRS = 10_000_000  # in one call of a dense layer, padding included


@dataclass(frozen=True, eq=False)
class Attention:
    """The attention of one layer.

    Args:
        edge_index: ``[2, E]`` integers, sources in row 0 and targets in row 1, in any order.
            An edge that is listed twice counts as two edges, as it does in message passing.
        weights: ``[E, heads]``, or DGL's ``[E, heads, 1]``. Each head's weights sum to 1 over a
            node's incoming edges. Where rounding can spoil that sum, at a hub or in half
            precision, they are rescaled.
        num_nodes: the number of nodes, including any that no edge touches.
        num_sources: given only if the sources are another set of nodes, as in a bipartite graph.
            ``num_nodes`` then counts the targets.
        name: the layer's name in reports.
        dense: whether the layer scored every pair of nodes, and not just the graph's edges.
        validate: false takes int64 edges and ``[E, heads]`` weights as they are, unchecked.

    Raises:
        ValueError: for a wrong shape, an index out of range, or weights that are not a
            distribution over each target's incoming edges.

    >>> edge_index = torch.tensor([[0, 1], [0, 0]])
    >>> attncore.Attention(edge_index, torch.tensor([[0.2], [0.8]]), 2).degree
    tensor([2, 0])
    """

    edge_index: Tensor
    weights: Tensor
    num_nodes: int
    _: KW_ONLY
    num_sources: int | None = None
    name: str = ""
    dense: bool = False
    validate: InitVar[bool] = True

    def __post_init__(self, validate: bool) -> None:
        if not validate:
            return
        edge_index = checked_edges(self.edge_index, self.num_nodes, self.num_sources)
        weights = _checked_weights(self.weights, edge_index, self.num_nodes)
        object.__setattr__(self, "edge_index", edge_index)
        object.__setattr__(self, "weights", weights)
        object.__setattr__(self, "num_nodes", int(self.num_nodes))

    @classmethod
    def from_dense(
        cls, weights: Tensor, mask: Tensor | None = None, *, name: str = ""
    ) -> Attention:
        """From ``[targets, sources]`` or ``[heads, targets, sources]``, whose rows sum to 1.

        The edges are the pairs where the ``[targets, sources]`` mask is true. With no mask, they
        are those with any weight, which misses an edge whose weight has underflowed.
        """
        weights = torch.as_tensor(weights)
        if weights.dim() not in (2, 3):
            raise ValueError(
                "weights must have shape [targets, sources] or [heads, targets, sources], "
                f"not {list(weights.shape)}; pass a batch's graphs one by one"
            )
        targets, sources = weights.shape[-2:]
        check_pairs(1, targets, sources)
        weights = (weights if weights.dim() == 3 else weights[None]).movedim(0, 2)
        mask = weights.ne(0).any(2) if mask is None else torch.as_tensor(mask).to(weights.device)
        if mask.shape != (targets, sources):
            raise ValueError(f"mask must have shape {[targets, sources]}, not {list(mask.shape)}")
        edges, others = mask.nonzero().T.flip(0), None if sources == targets else sources
        return cls(edges, weights[mask.bool()], targets, num_sources=others, name=name, dense=True)

    @property
    def heads(self) -> int:
        """The number of heads."""
        return self.weights.shape[1]

    @property
    def degree(self) -> Tensor:
        """Each node's number of incoming edges, self loops included."""
        return torch.bincount(self.edge_index[1], minlength=self.num_nodes)

    @property
    def is_readout(self) -> bool:
        """Whether it has one edge from each node, in their order, to another set such as graphs."""
        source = self.edge_index[0]
        in_order = torch.arange(len(source), device=source.device)
        return self.num_sources == len(source) and torch.equal(source, in_order)

    def to_frame(self) -> pd.DataFrame:
        """A row for each edge and head: its ``source``, ``target``, ``head`` and ``weight``."""
        import pandas as pd

        source, target = self.edge_index.cpu().numpy().repeat(self.heads, axis=1)
        weight = self.weights.detach().cpu().numpy().ravel()
        head = pd.RangeIndex(len(weight)) % self.heads
        return pd.DataFrame({"source": source, "target": target, "head": head, "weight": weight})


def require_one_node_set(att: Attention, what: str) -> None:
    """Refuse a bipartite layer, in which source 0 and target 0 are different nodes."""
    if att.num_sources is not None:
        raise ValueError(
            f"{what} needs sources and targets to be one set of nodes, "
            f"but {att.name or 'this attention'} is bipartite"
        )


def check_pairs(graphs: int, targets: int, sources: int) -> None:
    """Refuse dense attention that is too large to list as edges."""
    if graphs * targets * sources > MOST_PAIRS:
        raise ValueError(
            f"dense attention over {graphs:,} × {targets:,} × {sources:,} pairs of nodes is past "
            f"the limit of {MOST_PAIRS:,} in one call; use a smaller batch or graph"
        )


def checked_edges(edge_index: Tensor, num_nodes: int, num_sources: int | None = None) -> Tensor:
    """Return ``edge_index`` as int64, or say what is wrong with it."""
    if not isinstance(edge_index, Tensor):
        raise TypeError(f"edge_index must be a torch.Tensor, not {type(edge_index).__name__}")
    if edge_index.layout != torch.strided:
        raise ValueError("edge_index must be a dense [2, E] tensor, not a sparse matrix")
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        advice = "for a matrix of weights, use Attention.from_dense"
        if edge_index.shape[1:] == (2,):
            advice = "transpose it if it has one edge per row"
        raise ValueError(
            f"edge_index must have shape [2, E], not {list(edge_index.shape)}; {advice}"
        )
    for name, count in {"num_nodes": num_nodes, "num_sources": num_sources or 0}.items():
        if operator.index(count) < 0:
            raise ValueError(f"{name} must not be negative, but is {count}")
    if edge_index.numel() == 0:
        return edge_index.long()
    if edge_index.is_floating_point() or edge_index.dtype == torch.bool:
        raise ValueError(f"edge_index must hold integers, not {edge_index.dtype}")
    parts = [(edge_index, num_nodes, "nodes")]
    if num_sources is not None:
        parts = [(edge_index[0], num_sources, "sources"), (edge_index[1], num_nodes, "targets")]
    for indices, count, name in parts:
        low, high = (int(bound) for bound in torch.aminmax(indices))
        if low < 0 or high >= count:
            raise ValueError(
                f"edge_index holds the index {low if low < 0 else high}, which is out of range "
                f"for {count} {name}"
            )
    return edge_index.long()


def _checked_weights(weights: Tensor, edge_index: Tensor, num_nodes: int) -> Tensor:
    if not isinstance(weights, Tensor):
        raise TypeError(f"weights must be a torch.Tensor, not {type(weights).__name__}")
    edges = edge_index.shape[1]
    weights = weights[..., 0] if weights.shape[2:] == (1,) else weights
    if weights.dim() != 2 or weights.shape[0] != edges or weights.shape[1] == 0:
        advice, found = "", list(weights.shape)
        if weights.shape == (edges,):
            advice = "; for a single head pass weights[:, None]"
        elif weights.shape[-2:] == (num_nodes, num_nodes):
            advice = "; for a matrix of weights, use Attention.from_dense"
        raise ValueError(
            f"weights must have shape [E, heads] with E = {edges}, not {found}{advice}"
        )
    if weights.device != edge_index.device:
        raise ValueError(
            f"weights are on {weights.device}, but edge_index is on {edge_index.device}"
        )
    eps = torch.finfo(weights.dtype).eps if weights.is_floating_point() else 0.0
    weights = weights.to(torch.promote_types(weights.dtype, torch.float32))
    if edges == 0:
        return weights
    low, high = torch.aminmax(weights.detach())
    if not (low.isfinite() and high.isfinite()):
        raise ValueError("weights contain NaN or infinity; has the model diverged?")
    if low < 0:
        raise ValueError("weights contain negative values; pass them after the softmax")
    target = edge_index[1]
    degree = torch.bincount(target, minlength=num_nodes)[:, None]
    total = sum_by_target(weights.detach(), target, num_nodes).masked_fill_(degree == 0, 1)
    rounding = degree.clamp(min=4) * eps  # a softmax adds its terms one by one
    wrong = ((total - 1).abs() > rounding.clamp(min=_SUM_TOLERANCE)) | (total == 0)
    if wrong.any():
        node, head = divmod(int(((total - 1).abs() * wrong).argmax()), weights.shape[1])
        raise ValueError(
            "weights must sum to 1 over each target's incoming edges, but sum to "
            f"{float(total[node, head]):.4g} at node {node}, head {head}; row 1 of edge_index must "
            "hold the targets, dropout must be off, and the softmax must not overflow"
        )
    coarse = rounding > _SUM_TOLERANCE / 10
    return weights / total.where(coarse, 1)[target] if coarse.any() else weights


def sum_by_target(values: Tensor, target: Tensor, num_nodes: int) -> Tensor:
    """``[E, heads]`` to ``[N, heads]``, added in float64 so that hubs lose no precision."""
    exact = torch.float32 if values.device.type == "mps" else torch.float64
    total = values.new_zeros(values.shape[1], num_nodes, dtype=exact)
    for head, column in enumerate(values.unbind(1)):
        total[head].scatter_add_(0, target, column.to(exact))
    return total.T.to(torch.promote_types(values.dtype, torch.float32)).contiguous()
