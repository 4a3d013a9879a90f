"""Read the attention of a model as it runs, without changing the model."""

import copy
import warnings
from dataclasses import replace

import torch
from torch import nn
from torch.utils.data import DataLoader

from attncore.attention import Attention
from attncore.probing.interception import probing
from attncore.probing.probe import Probe, Reading, in_order
from attncore.probing.state import evaluating, parameters
from attncore.probing.unread import nothing_read, unread


def capture(model: nn.Module, /, *inputs: object, **keywords: object) -> list[Attention]:
    """Run ``model(*inputs, **keywords)`` in evaluation mode, and return its attention.

    There is one ``Attention`` for each call of an attention layer, in call order. Each lists the
    edges that the layer used: those of the input's ``edge_index`` first and in their order, then
    any that the model added, such as self loops. The model is left as it was, even after an error.
    A warning names any attention that could not be read.

    Raises:
        ValueError: if no such layer runs, and for TorchScript or lazy parameters.
        RuntimeError: if another thread is examining the model.
    """
    readings, missed = read_once(model, inputs, keywords)
    if missed:
        warnings.warn(f"attention that was not read: {'; '.join(missed)}", stacklevel=2)
    return [each.att for each in readings]


def read_once(
    model: nn.Module, inputs: tuple[object, ...], keywords: dict[str, object]
) -> tuple[list[Reading], tuple[str, ...]]:
    """The layers, validated and ordered, and a phrase for each that could not be read."""
    if any(isinstance(each, DataLoader) for each in [*inputs, *keywords.values()]):
        raise TypeError(
            "this takes one batch, not a loader; run your loop inside "
            "`with attncore.watch(model) as seen:`, then call seen.audit()"
        )
    if lazy := len(parameters(model, lazy=True)):
        model = copy.deepcopy(model)  # running it may give them values
    readings: list[Reading] = []
    with probing(Probe(model, readings.append)) as probe, evaluating(model), torch.no_grad():
        model(*inputs, **keywords)
    if len(parameters(model, lazy=True)) < lazy:
        raise ValueError("the model has lazy parameters with no values yet; run it once first")
    if not readings:
        raise ValueError(nothing_read(probe))
    return [replace(each, att=in_order(each.att, each.order())) for each in readings], unread(probe)
