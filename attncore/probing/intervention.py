"""Put other weights in place of a model's attention."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from attncore.attention import Attention
from attncore.errors import one_of
from attncore.probing.interception import probing
from attncore.probing.probe import Probe, Reading, in_order
from attncore.sparsify import random_rank

Edit = Callable[[Attention], Tensor]
Layers = int | str | Iterable[int | str] | None
Heads = int | Iterable[int] | None


def averaged(att: Attention) -> Tensor:
    """One over the degree of each edge's target."""
    degree = att.degree.to(torch.promote_types(att.weights.dtype, torch.float32))
    return degree.reciprocal()[att.edge_index[1], None].expand_as(att.weights)


def shuffled(att: Attention, seed: int = 0) -> Tensor:
    """Each target's weights in a random order. It leaves PyTorch's random state alone."""
    target = att.edge_index[1]
    drawn = (target * len(target) + random_rank(target, seed)).argsort()
    return att.weights[drawn[target.argsort(stable=True).argsort()]]


EDITS: dict[str, Edit] = {
    "uniform": averaged,
    "zero": lambda att: torch.zeros_like(att.weights),
    "shuffle": shuffled,
}


@contextmanager
def intervene(
    model: nn.Module, edit: Edit | str, layers: Layers = None, heads: Heads = None
) -> Iterator[None]:
    """Inside this block, and on this thread, the chosen heads use the weights that ``edit`` gives.

    So does a copy of the model that is made in the block. Afterwards both have their attention
    back, so score them inside it. ``capture``, ``audit`` and ``watch`` show the edited weights, if
    those sum to 1. A warning names any attention that was out of reach. Every PyTorch call in the
    block passes through Python, which can double a small model's time.

    Args:
        model: it is not changed.
        edit: ``"uniform"``; ``"zero"``, which passes no message; ``"shuffle"``, a target's own
            weights in a fixed random order; or a function from a layer's ``Attention`` to
            ``[E, heads]`` weights, which are not rescaled and pass gradients. It gets the edges in
            ``capture``'s order, then any rows of padding, which ``GPSConv`` and ``DenseGATConv``
            lack. If it returns ``capture``'s shape, those keep their weights, with a warning.
        layers: numbers from 0, as in an audit, or names; a module's name covers every layer
            in it. ``None`` is all.
        heads: numbers from 0, in each chosen layer that has them. ``None`` is all.

    Raises:
        ValueError: at the end of the block, for a layer or head that never ran.
    """
    wanted_layers, wanted_heads = _chosen("layers", layers), _chosen("heads", heads)
    unused_layers, unused_heads = set(wanted_layers or ()), set(wanted_heads or ())
    check_edit(edit)

    def apply(reading: Reading) -> Tensor | None:
        name = reading.att.name
        keys = {reading.number, name, *(name[: m.start()] for m in re.finditer(r"\.| \(", name))}
        if wanted_layers is not None and keys.isdisjoint(wanted_layers):
            return None
        chosen = [h for h in range(reading.att.heads) if wanted_heads is None or h in wanted_heads]
        unused_layers.difference_update(keys)
        unused_heads.difference_update(chosen)
        return edited(reading, edit, chosen) if chosen else None

    with probing(Probe(model, edit=apply)) as probe:
        yield
    if not probe.layers:
        warnings.warn(probe.nothing_read(), stacklevel=3)
    elif unused_layers or unused_heads:
        kind, unused = ("layer", unused_layers) if unused_layers else ("head", unused_heads)
        known = (f"{i} is {name!r} (heads: {n})" for name, (i, n) in probe.layers.items())
        raise ValueError(f"no {kind} {unused.pop()!r} ran in the block; layer {', '.join(known)}")
    elif missed := probe.unread():
        warnings.warn(f"attention that is left as it is: {'; '.join(missed)}", stacklevel=3)


def uniform(
    model: nn.Module, layers: Layers = None, heads: Heads = None
) -> AbstractContextManager[None]:
    """``intervene``, with a plain average. Training inside it gives the model's uniform twin."""
    return intervene(model, "uniform", layers, heads)


def check_edit(edit: Edit | str) -> None:
    if not callable(edit):
        one_of("an edit that is not a function", edit, EDITS)


def edited(reading: Reading, edit: Edit | str, heads: Iterable[int]) -> Tensor:
    """The reading's weights, with the edit's in those heads."""
    att, own = reading.whole, reading.whole.weights
    if isinstance(edit, str):  # these need no particular order of edges
        new = EDITS[edit](att)
    else:
        order = reading.order()
        order = torch.cat([order, torch.arange(len(order), len(own), device=own.device)])
        new = edit(in_order(att, order, validate=False))
        if not isinstance(new, Tensor) or new.shape not in (own.shape, reading.att.weights.shape):
            found = list(new.shape) if isinstance(new, Tensor) else type(new).__name__
            raise ValueError(
                f"an edit must return a tensor [E, heads], which for {att.name} "
                f"is {list(own.shape)}, not {found}"
            )
        if len(new) < len(own):  # as weights from `capture` are
            warnings.warn(f"{att.name}: rows taken for padding are left as they are", stacklevel=1)
        new = torch.cat([new.to(own), own[len(new) :]])[order.argsort()]
    chosen = torch.tensor([head in heads for head in range(own.shape[1])], device=own.device)
    return torch.where(chosen, new.to(own.dtype), own)


def _chosen(what: str, values: Any) -> list[Any] | None:
    values = values.tolist() if hasattr(values, "tolist") else values
    if values is None:
        return None
    several = isinstance(values, Iterable) and not isinstance(values, str)
    for value in (listed := list(values) if several else [values]):
        if not str(value).isdigit() and not (what == "layers" and isinstance(value, str)):
            raise ValueError(f"{what} are counted from 0 in whole numbers, so {value!r} is none")
    return listed
