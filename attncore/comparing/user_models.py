"""A user's own models, each tried on a few graphs before it joins a comparison."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

import attncore
from attncore.comparing.result import Contender
from attncore.data.batches import Batch, to_batch
from attncore.data.graphs import TRAIN, Graphs
from attncore.errors import UserError
from attncore.nn.arms import ARMS
from attncore.training.compared import Factory, OwnModel, sizes_taken
from attncore.training.devices import isolated
from attncore.training.loading import load_plugin
from attncore.training.plugins import Plugin
from attncore.training.spec import Spec

_CPU = torch.device("cpu")
_TRIAL = Spec("", "", model="own", heads=(4, 4), width=32)


def contenders_from(models: Any, graphs: Graphs) -> Iterator[Contender]:
    """Each model, and if it has attention also its twin, which is trained with uniform weights.

    ``models`` is ``{label: factory}``, or one factory or ``file.py:name``, or a list of them.
    """
    if not isinstance(models, Mapping):
        given = models.split(",") if isinstance(models, str) else models
        given = given if isinstance(given, list | tuple) else [given]
        models = {_label(each): each for each in given}
        if len(models) < len(given):
            raise UserError("two models have one name; give them as {'label': factory}")
    sample, taken = _sample(graphs), set(ARMS)
    for label, factory in models.items():
        if isinstance(factory, nn.Module):
            raise UserError(
                f"the model {label} is built already, but each run needs a new one; give a "
                "function (in_channels, out_channels) that returns it"
            )
        if clash := taken & {str(label), f"{label} twin"}:
            raise UserError(f"another model is called {clash.pop()}; give yours another label")
        taken |= {str(label), f"{label} twin"}
        name = "-".join(re.findall(r"[A-Za-z0-9]+", str(label)))[:64] or "own"  # for a file's name
        plugin = load_plugin("model", factory, name, case=partial(_outputs, sample))
        assert isinstance(plugin, Plugin)
        with isolated(_CPU):
            if fault := _shared_weights(plugin.entry, sample) or _probabilities(
                plugin.entry, sample
            ):
                raise UserError(f"the model {label} cannot be used: {fault}")
            with attncore.watch(model := OwnModel(_TRIAL, sample, plugin.entry).eval()) as seen:
                model(_batch(sample))
        attends = bool(seen.layers) or (None if seen.unread else False)
        meaning = "yours, with attention" if attends else "yours"
        sizes = sizes_taken(plugin.entry)
        yield (own := Contender(str(label), attends, meaning, plugin, sizes, unread=seen.unread))
        if attends:
            side, meaning = None if seen.unread else False, "yours, with equal weights"
            yield Contender(f"{label} twin", side, meaning, plugin, sizes, twin_of=own.name)


def _label(model: Any) -> str:
    return (
        model.rpartition(":")[2] if isinstance(model, str) else getattr(model, "__name__", "mine")
    )


def _sample(graphs: Graphs) -> Graphs:
    """A few of the training graphs. One graph is kept whole, since a model may count its nodes."""
    sample = graphs.select(graphs.holding(TRAIN)[: 8 if graphs.graph_level else 1])
    if graphs.kind == "multiclass":  # so that it has every output
        sample = replace(sample, y=np.full_like(sample.y, graphs.outputs - 1))
    return sample.without_loops()


def _batch(sample: Graphs) -> Batch:
    return replace(to_batch(sample, None, _CPU), rows=None)


def _outputs(sample: Graphs, factory: Factory) -> Tensor:
    """What a new model gives for the sample, which shows whether its code has changed."""
    try:
        out = OwnModel(_TRIAL, sample, factory).eval()(_batch(sample))
    except (RuntimeError, IndexError) as error:
        if not re.search(r"\b(long|int|LongTensor)\b", str(error), re.IGNORECASE):
            raise
        advice = "x and edge_attr reach a model as float32; to look codes up, call x.long()"
        raise UserError(f"{advice}. PyTorch said: {error}") from error
    if not out.requires_grad:
        raise UserError("its output has no gradient, so it cannot be trained")
    return out.detach()


def _shared_weights(factory: Factory, sample: Graphs) -> str:
    """A complaint if two models share weights, which may then have seen the test labels."""
    with mock.patch("torch.manual_seed"):  # which tutorials call in `__init__`
        first, second = (OwnModel(_TRIAL, sample, factory).network for _ in range(2))
    for (name, a), b in zip(first.named_parameters(), second.parameters(), strict=False):
        drawn = a.requires_grad and a.dim() > 1 and len(a.unique()) > 3  # no zeros, no identity
        if first is second or (drawn and a.equal(b)):
            return (
                f"it has the same {name} each time, so it returns one module, or one that is "
                "trained already. Each run needs a new, untrained one. Freeze any part that was "
                "pretrained on other data"
            )
    return ""


@torch.no_grad()
def _probabilities(factory: Factory, sample: Graphs) -> str:
    """A complaint if a model's outputs stay in the range of a probability, whatever its weights."""
    model, batch, found = OwnModel(_TRIAL, sample, factory).eval(), _batch(sample), []
    model.centre.zero_()
    model.spread.fill_(1)
    for _ in range(12):
        for parameter in (each for each in model.parameters() if each.requires_grad):
            parameter.normal_(0, 1)
        found.append(model(batch).flatten())
    out = torch.cat(found)
    if not len(out := out[~out.isnan()]):  # such weights were too wild for it
        return ""
    # The logarithm of a softmax over classes serves as logits, but over one output it is all 0.
    if (out.min() >= 0 and out.max() <= 1) or (out.max() <= 0 and sample.kind != "multiclass"):
        return (
            "it returns probabilities; return logits or plain numbers, and leave out the final "
            "softmax or sigmoid. Two classes have one output"
        )
    return ""
