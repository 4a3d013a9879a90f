"""Where readers and tools meet. A reader offers a layer's weights; a probe sees or changes them."""

from __future__ import annotations

import re
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn

from attncore.attention import Attention, sum_by_target
from attncore.nn.gat import GATLayer
from attncore.probing.stack import ForwardPass, is_a
from attncore.probing.state import named_modules
from attncore.sparsify import edge_keys, place_in_group


@dataclass(frozen=True)
class Reading:
    """One call of one layer. Nothing is validated, since a model in training may give NaN."""

    number: int
    att: Attention  # what statistics count
    whole: Attention  # what edits get: the same, then the rows that look like padding
    graphs: Sequence[Tensor] = ()  # the input's lists of edges, in the messages' direction
    on_graph: bool = False  # whether the layer's nodes are that input's

    @cached_property
    def graph(self) -> Tensor | None:
        """The one of ``graphs`` that is most like the layer's edges, and most in their order."""

        def likeness(graph: Tensor) -> tuple[int, int]:
            order, shared = self._against(graph)
            return 2 * shared - graph.shape[1], int((order.diff() == 1).sum())

        return max(self.graphs, key=likeness) if self.graphs[1:] else next(iter(self.graphs), None)

    def order(self) -> Tensor:
        """``[E]``: the input's edges first and in their order, then those that the layer added."""
        edges = self.att.edge_index
        if self.graph is not None:
            order, shared = self._against(self.graph)
            if self.att.num_sources is None or shared == self.graph.shape[1]:  # or it is a readout
                return order
        return torch.arange(edges.shape[1], device=edges.device)

    def _against(self, graph: Tensor) -> tuple[Tensor, int]:
        """The order of the layer's edges by that list, and how many are in it."""
        edges, count = self.att.edge_index, graph.shape[1]
        theirs, places = edge_keys(graph).to(edges.device).sort(stable=True)
        ours, order = edge_keys(edges).sort(stable=True)
        repeat = place_in_group(ours.unique_consecutive(return_inverse=True)[1])
        at = torch.searchsorted(theirs, ours) + repeat  # a repeated edge is matched copy by copy
        inside = at.clamp(max=count - 1)
        matched = (at < count) & (theirs[inside] == ours)
        ranks = torch.where(matched, places[inside], count + order)
        return order[ranks.argsort()], int(matched.sum())


def in_order(att: Attention, order: Tensor, validate: bool = True) -> Attention:
    edges, weights = att.edge_index[:, order], att.weights[order]
    return replace(att, edge_index=edges, weights=weights, validate=validate)


class Probe:
    """What one tool wants from one model, and what it has met so far.

    Args:
        observe: gets each reading, after every edit.
        edit: returns ``[E, heads]`` weights to use in place of a reading's, or ``None``.

    Attributes:
        layers: the number, and the number of heads, of each layer that was read, by its name.
        read: the paths of the modules that were running when a layer was read.
        missed: why attention was not read, by its module's path.
        mark: an attribute that gives a module's path. Copies of the model carry it too.
    """

    def __init__(
        self,
        model: nn.Module,
        observe: Callable[[Reading], None] | None = None,
        edit: Callable[[Reading], Tensor | None] | None = None,
    ) -> None:
        self.paths, self.observe, self.edit = named_modules(model), observe, edit
        self.layers: dict[str, tuple[int, int]] = {}
        self.read: set[str] = set()
        self.missed: dict[str, str] = {}
        self.mark = f"_attncore_{uuid.uuid4().hex}"
        self._numbers: dict[str, int] = {}
        if any(isinstance(module, torch.jit.ScriptModule) for module in self.paths):
            raise ValueError("TorchScript is not supported; pass the model as it was before")

    def path(self, module: nn.Module) -> str | None:
        """Where the module stands in the model, or in a copy of it."""
        return self.paths.get(module) or vars(module).get(self.mark)

    def identify(self, call: Call, layer: nn.Module, att: Attention) -> tuple[int, str]:
        """The layer's number and name. One that runs again in a pass is a new layer each time."""
        path = self.path(layer) or type(layer).__name__
        part = f".{att.name}" if att.name else ""
        call.this_pass.calls[self.mark, path + part] += 1
        count = call.this_pass.calls[self.mark, path + part]
        name = path + part + (f" (call {count})" if count > 1 else "")
        if name not in self._numbers and self.path(layer):
            for module, earlier in self.paths.items():  # one that was skipped keeps its number
                alike = [part] if type(module) is type(layer) else []
                for each in layer_suffixes(module) or alike:
                    self._numbers.setdefault(earlier + each, len(self._numbers))
                if earlier == path:
                    break
        number = self._numbers.setdefault(name, len(self._numbers))
        self.layers[name] = number, att.heads
        self.read.update(filter(None, map(self.path, call.modules)))
        return number, name

    def unread(self) -> tuple[str, ...]:
        """A phrase for each module with attention that was not read."""
        reasons, kinds = dict(self.missed), {path: type(m) for m, path in self.paths.items()}
        read = {kinds[path] for path in self.read}  # one of these that was not read did not run
        covered = set[nn.Module]()
        for module, path in self.paths.items():  # outer modules come first
            names = " ".join(kind.__name__ for kind in type(module).__mro__)
            if module in covered or not re.search("Attention|Attn|GAT", names):
                continue
            inside = set(module.modules())
            readable = any(type(each) in read or layer_suffixes(each) for each in inside)
            if not readable and reasons.keys().isdisjoint(map(self.paths.get, inside)):
                reasons[path] = "no softmax ran in it"
                covered |= inside
        labels = {p: p if p == k.__name__ else f"{p} ({k.__name__})" for p, k in kinds.items()}
        return tuple(f"{labels[path]}: {why}" for path, why in reasons.items())

    def nothing_read(self) -> str:
        """What to say if no layer was read."""
        return (
            "no attention layer ran in this model, on this thread; attncore reads GATLayer, "
            "PyG's softmax over edges and dense attention, and attncore.register_reader adds others"
        ) + "".join(f"\n  not read: {each}" for each in self.unread())


@dataclass(frozen=True)
class Call:
    """One call of a function that has a reader. ``modules`` are running, innermost first."""

    probes: Sequence[Probe]
    modules: Sequence[nn.Module]
    this_pass: ForwardPass
    repeated: bool  # by gradient checkpointing, so it was observed before

    def offer(
        self,
        att: Attention,
        *,
        layer: nn.Module | None = None,
        allowed: Tensor | None = None,
        counted: Attention | None = None,
    ) -> Tensor:
        """Show a layer's attention to the tools, and get the weights to go on with.

        Args:
            att: the weights before dropout. Its name, if any, is added to the module's.
            layer: the module that they belong to; by default the innermost.
            allowed: ``[E, heads]``: false where a head bars an edge, which no edit then restores.
            counted: its first edges and nodes, if the rest look like padding. Only edits get those.

        Returns:
            ``[E, heads]``: the very tensor ``att.weights``, if no tool changes it.
        """
        layer, graphs = self.modules[0] if layer is None else layer, self.this_pass.edges
        if getattr(layer, "flow", "") == "target_to_source":
            graphs = [each.flip(0) for each in graphs]
        shown, count = counted or att, len((counted or att).weights)
        on_graph = shown.num_sources is None and shown.num_nodes == self.this_pass.nodes
        met = {probe: probe.identify(self, layer, att) for probe in self.probes}

        def reading(probe: Probe, weights: Tensor) -> Reading:
            number, name = met[probe]
            whole = replace(att, weights=weights, name=name, validate=False)
            first = replace(shown, weights=weights[:count], name=name, validate=False)
            edited = whole if count < len(weights) else first
            return Reading(number, first, edited, graphs, on_graph)

        weights = att.weights
        for probe in self.probes:
            if probe.edit and (edited := probe.edit(reading(probe, weights))) is not None:
                weights = edited if allowed is None else _without_barred(att, edited, allowed)
        for probe in self.probes:
            if probe.observe and not self.repeated:
                probe.observe(reading(probe, weights.detach().clone()))  # dropout may be in place
        return weights

    def cannot_read(self, why: str) -> None:
        """List the innermost module as one whose attention was not read."""
        for probe in self.probes:
            probe.missed[next(filter(None, map(probe.path, self.modules)))] = why


def layer_suffixes(module: nn.Module) -> list[str]:
    """What follows the module's path in each of its layers' names, if that shows before it runs."""
    if is_a(module, "HANConv"):
        return [f".{relation}" for relation in vars(module)["_modules"]["lin_src"]]
    if getattr(module, "attention_mechanism", "") == "within-relation":
        return [f".relation_{each}" for each in range(vars(module)["num_relations"])]
    steps = (getattr(type(module), step, None) for step in ("message", "edge_update"))
    normalises = any("softmax" in step.__code__.co_names for step in steps if step)
    attends = normalises and getattr(module, "attention", True) is not False
    return [""] if attends or isinstance(module, GATLayer | nn.MultiheadAttention) else []


def _without_barred(att: Attention, weights: Tensor, allowed: Tensor) -> Tensor:
    """Share what barred edges were given among their target's other edges."""
    if allowed.all():
        return weights
    target, kept = att.edge_index[1], weights * allowed

    def total(values: Tensor) -> Tensor:
        return sum_by_target(values.to(weights.dtype), target, att.num_nodes)[target]

    shares = kept.where(total(kept).abs() > 1e-9, allowed)  # evenly, if the others got nothing
    return shares / total(shares).where(allowed, 1) * total(weights)
