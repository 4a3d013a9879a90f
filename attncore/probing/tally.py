"""Running sums of a model's attention, whose size does not grow with the number of batches."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attncore import metrics
from attncore.attention import Attention
from attncore.metrics import METRICS
from attncore.probing.probe import Reading
from attncore.sparsify import ranked_edges

LARGEST_K = 8
_NEED_ONE_NODE_SET = ("discrepancy_gcn", "self_loop_attention")


@dataclass(frozen=True)
class Focus:
    """Which nodes count, and their classes. Either may be a dict, by layer name or node type."""

    nodes: Any = None
    labels: Any = None

    def mask(self, att: Attention) -> Tensor:
        """``[N]``: the targets that count."""
        nodes = _for_layer("nodes", self.nodes, att)
        mask = torch.zeros(att.num_nodes, dtype=torch.bool, device=att.weights.device)
        if nodes is None or isinstance(nodes, slice):
            mask[nodes or slice(None)] = True
            return mask
        is_mask = nodes.dtype in (torch.bool, torch.uint8)  # as PyTorch reads an index
        inside = not nodes.is_floating_point() and ((nodes >= 0) & (nodes < len(mask))).all()
        are_indices = nodes.dim() <= 1 and (inside or not nodes.numel())
        if not (nodes.shape == mask.shape if is_mask else are_indices):
            raise ValueError(
                f"nodes must be a mask, indices or a slice for the {len(mask)} targets of "
                f"{att.name or 'the layer'}, not {nodes.dtype} of shape {list(nodes.shape)}; "
                "if layers differ, pass a dict by layer name or node type"
            )
        return nodes.bool().clone() if is_mask else mask.index_fill(0, nodes.long(), True)

    def check_keys(self, layers: list[Attention]) -> None:
        known = {key for att in layers for key in _keys(att)}
        for given in (self.nodes, self.labels):
            if isinstance(given, Mapping) and known.isdisjoint(given):
                raise ValueError(f"none of {list(given)} is a layer or node type: {sorted(known)}")


def _keys(att: Attention) -> tuple[str, str]:
    """The layer's name, and the type of its targets if the name ends in a relation."""
    return att.name, att.name.partition(" (")[0].rpartition("__")[2]


def _for_layer(what: str, given: Any, att: Attention) -> Any:
    if isinstance(given, Mapping):
        given = next((given[key] for key in _keys(att) if key in given), None)
    if given is None or isinstance(given, slice):
        return given
    try:
        return torch.as_tensor(given, device=att.weights.device)
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"{what} must be integers or booleans, not {given!r:.60}") from None


@dataclass(frozen=True)
class LayerTally:
    """A layer's sums over all its calls, and the last one's reading, mask and labels."""

    reading: Reading
    mask: Tensor
    labels: Tensor | None
    calls: int
    counts: Counter[str]  # of each kind of node
    sums: dict[tuple[str, str], np.ndarray]  # by kind of node, and metric

    def mean(self, among: str, name: str, of_none: float = 0.0) -> np.ndarray:
        """``[heads]``; NaN if the layer has no such metric."""
        total, count = self.sums.get((among, name), np.nan), self.counts[among]
        return np.broadcast_to(total / count if count else total + of_none, self.reading.att.heads)


def _added(before: LayerTally | None, reading: Reading, focus: Focus) -> LayerTally:
    att, mask = reading.att, focus.mask(reading.att)
    if before and att.heads != (heads := before.reading.att.heads):
        raise ValueError(f"{att.name} had {heads} heads, and now has {att.heads}")
    names = [name for name in METRICS if att.num_sources is None or name not in _NEED_ONE_NODE_SET]
    values = {name: METRICS[name](att) for name in names}
    values["head_overlap"] = metrics.head_overlap(att)[:, None]
    groups = [("with_edges", att.degree > 0, values), ("with_choice", att.degree > 1, values)]
    labels = _for_layer("labels", focus.labels, att) if att.num_sources is None else None
    if labels is not None:
        gain, labels = metrics.same_class_gain(att, labels), labels.flatten().clone()
        (source, target), known = att.edge_index, labels >= 0
        told = target[(source != target) & known[source]].bincount(minlength=att.num_nodes) > 0
        groups.append(("labelled", known & told, {"same_class_gain": gain}))
    counts, sums = Counter(before.counts if before else {}), dict(before.sums if before else {})
    for among, nodes, measures in groups:
        counts[among] += int((mask & nodes).sum())
        for name, each in measures.items():
            more = each[mask & nodes].detach().cpu().double().sum(0).numpy()
            sums[among, name] = sums.get((among, name), 0) + more
    return LayerTally(reading, mask, labels, before.calls + 1 if before else 1, counts, sums)


class Tally:
    """Every layer's sums, and how many edges top-k would keep."""

    def __init__(self, readings: Iterable[Reading] = (), focus: Focus | None = None) -> None:
        self.focus = focus or Focus()
        self.layers: dict[int, LayerTally] = {}
        self._batch: list[int] = []  # the layers since one last came round again
        self._ranks: np.ndarray | None = np.zeros(LARGEST_K + 2, np.int64)
        for reading in readings:
            self.add(reading)

    def add(self, reading: Reading) -> None:
        key = reading.number
        if key in self._batch:
            self._ranks, self._batch = self._all_ranks(), []
        layer = _added(self.layers.get(key), reading, self.focus)
        if key not in self.layers and any(each.calls > 1 for each in self.layers.values()):
            self._ranks = None  # earlier batches were joined without this layer
        self.layers[key] = layer
        self._batch.append(key)

    def edge_shares(self, loops: bool) -> dict[int, float]:
        """For each k, the share that ``top_k`` keeps; empty if the layers cannot be joined."""
        if (ranks := self._all_ranks()) is None:
            return {}
        kept = ranks.cumsum() - (0 if loops else ranks[0])
        return {k: kept[k] / kept[-1] if kept[-1] else 1.0 for k in range(1, LARGEST_K + 1)}

    def _all_ranks(self) -> np.ndarray | None:
        """How many distinct edges have each best rank from 1, with the open batch. A loop has 0."""
        batch = {self.layers[key].reading.att: self.layers[key].mask for key in self._batch}
        layers = [att for att in batch if not att.dense and not att.is_readout]
        typed = any(att.num_sources is not None or "__" in att.name for att in layers)
        if self._ranks is None or typed or len({att.num_nodes for att in layers}) != 1:
            return None
        edges, rank, _ = ranked_edges(layers)
        counted = torch.stack([batch[att] for att in layers]).any(0)[edges[1]]
        rank = (rank.clamp(max=LARGEST_K) + 1).masked_fill(edges[0] == edges[1], 0)[counted]
        return self._ranks + rank.bincount(minlength=LARGEST_K + 2).cpu().numpy()
