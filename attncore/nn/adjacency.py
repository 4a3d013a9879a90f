"""A graph's edges in compressed rows: sorted once, then shared by every layer and step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from attncore.attention import checked_edges
from attncore.nn import kernels


@dataclass(frozen=True, eq=False)
class Adjacency:
    """Target ``i`` receives from ``source[ptr[i]:ptr[i + 1]]``."""

    ptr: Tensor  # [targets + 1]
    source: Tensor  # [E]
    num_sources: int
    own: Tensor | None = None  # [targets]: each target's row among the sources, if not its own

    @classmethod
    def from_edges(cls, edge_index: Tensor, num_nodes: int, self_loops: bool) -> Adjacency:
        """Check and sort ``edge_index``; with ``self_loops``, add one where a node has none."""
        source, target = checked_edges(edge_index, num_nodes)
        if self_loops:
            lacking = torch.bincount(source[source == target], minlength=num_nodes) == 0
            loops = lacking.nonzero()[:, 0]
            source, target = torch.cat([source, loops]), torch.cat([target, loops])
        order = (target * num_nodes + source).argsort(stable=True)
        return cls(_offsets(target[order], num_nodes), source[order], num_nodes)

    @classmethod
    def sorting(
        cls, source: Tensor, target: Tensor, sources: int, targets: int
    ) -> tuple[Adjacency, Tensor]:
        """Sort checked edges by target alone. Also returns where each of them was."""
        if source.is_cpu:
            ptr, source, order = kernels.load("cpu").sort_by_key(target, source, targets)
        else:
            target, order = target.sort(stable=True)
            ptr, source = _offsets(target, targets), source.index_select(0, order)
        return cls(ptr, source, sources), order

    @property
    def num_targets(self) -> int:
        return self.ptr.shape[0] - 1

    @cached_property
    def degree(self) -> Tensor:
        """``[targets]``: each one's number of edges."""
        return self.ptr.diff()

    @cached_property
    def target(self) -> Tensor:
        """``[E]``: each edge's target."""
        return torch.repeat_interleave(self.degree, output_size=len(self.source))

    @property
    def edge_index(self) -> Tensor:
        return torch.stack([self.source, self.target])

    @cached_property
    def reverse(self) -> tuple[Adjacency, Tensor]:
        """The edges turned round, and where each of them stands in this adjacency."""
        return Adjacency.sorting(self.target, self.source, self.num_targets, self.num_sources)

    @cached_property
    def by_edge(self) -> Adjacency:
        """The same targets, each of whose edges has a source of its own."""
        edges = torch.arange(len(self.source), device=self.ptr.device)
        return Adjacency(self.ptr, edges, len(edges))

    @cached_property
    def by_edge_after_nodes(self) -> Adjacency:
        """``by_edge``, for a table that has the targets' own rows first."""
        rows = torch.arange(self.num_targets + len(self.source), device=self.ptr.device)
        return Adjacency(self.ptr, rows[self.num_targets :], len(rows), rows[: self.num_targets])

    def at_targets(self, values: Any, rowwise: Callable[[Any], Tensor] | None = None) -> Tensor:
        """The targets' rows of ``rowwise(values)``, computed on whichever side has fewer rows."""
        if self.own is not None and self.num_targets <= self.num_sources:
            values = values.index_select(0, self.own)
        values = rowwise(values) if rowwise else values
        if self.own is not None and self.num_targets > self.num_sources:
            values = values.index_select(0, self.own)
        return values

    def uniform(self, dtype: torch.dtype) -> Tensor:
        """``[E, 1]``: one over the degree of each edge's target, in float32 or better."""
        degree = self.degree.to(torch.promote_types(dtype, torch.float32))
        return degree.reciprocal().index_select(0, self.target).unsqueeze(1)


@dataclass(frozen=True, eq=False)
class SparseFeatures:
    """Node features held as their non-zeros: an adjacency from feature columns to nodes."""

    pattern: Adjacency
    values: Tensor  # [non-zeros, 1]

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.num_targets, self.pattern.num_sources

    def to_dense(self) -> Tensor:
        dense = self.values.new_zeros(self.shape)
        return dense.index_put_((self.pattern.target, self.pattern.source), self.values[:, 0])


Features = Tensor | SparseFeatures


def _offsets(index: Tensor, size: int) -> Tensor:
    """Where each value starts in a sorted index. Unlike ``bincount``, it never waits for a GPU."""
    return torch.searchsorted(index, torch.arange(size + 1, device=index.device))
