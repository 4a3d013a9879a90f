"""Take a model's attention away, and see what its score loses."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor, nn

from attncore.probing.interception import probing
from attncore.probing.intervention import Edit, check_edit, edited
from attncore.probing.probe import Probe, Reading
from attncore.probing.state import fingerprint, restoring

Evaluate = Callable[[Any], Any]


def ablate(
    model: nn.Module,
    evaluate: Evaluate,
    how: Edit | str = "uniform",
    name: str | None = None,
    higher_is_better: bool | None = None,
) -> pd.DataFrame:
    """Score the model with all its attention, each layer and each head replaced in turn.

    This measures how far the trained model *relies* on its attention. Whether attention is a
    *benefit* takes models that are trained without it, as in ``compare``.

    Args:
        model: it is scored in evaluation mode, from the same parameters and the same state of
            PyTorch's, NumPy's and Python's generators each time, and left as it was.
        evaluate: runs the model that it is given, and returns one number. If two calls on the
            untouched model differ by over 0.1%, that is a ``ValueError``.
        how: ``"uniform"``, ``"zero"``, ``"shuffle"``, or an edit as in ``intervene``.
        name: what a report calls the score.
        higher_is_better: the score's direction. With it, a report says that the model relies on
            attention if the score gets worse by over 2%; without, only that the score changes.

    Returns:
        A row for each trial, with the ``layer`` and ``head``, counted from 0 and empty for all, the
        ``value``, and its ``change`` from the untouched model's, which is ``attrs["baseline"]``.
    """
    check_edit(how)
    if higher_is_better not in (None, True, False):
        raise TypeError(f"higher_is_better must be True, False or None, not {higher_is_better!r}")
    probe = Probe(model)
    baseline = checked_baseline(model, evaluate, probe)

    def score_with(layer: str | None, head: int | None) -> float:
        def edit(reading: Reading) -> Tensor | None:
            heads = range(reading.att.heads) if head is None else [head]
            return edited(reading, how, heads) if layer in (None, reading.att.name) else None

        return evaluate_under(model, evaluate, Probe(model, edit=edit))

    rows: list[tuple[int | None, int | None, float]] = [(None, None, score_with(None, None))]
    for layer, (number, heads) in sorted(probe.layers.items(), key=lambda item: item[1]):
        whole = score_with(layer, None)
        rows.append((number, None, whole))
        rows += [(number, h, score_with(layer, h) if heads > 1 else whole) for h in range(heads)]
    frame = pd.DataFrame(rows, columns=["layer", "head", "value"])
    frame = frame.astype({"layer": "Int64", "head": "Int64"})
    frame["change"] = frame["value"] - baseline
    frame.attrs = {
        "baseline": baseline,
        "how": how if isinstance(how, str) else "edit",
        "name": name or "score",
        "higher_is_better": higher_is_better,
        "layers": {layer: number for layer, (number, _) in probe.layers.items()},
        "unread": probe.unread(),
        "model": fingerprint(model),
    }
    return frame


def evaluate_under(model: nn.Module, evaluate: Evaluate, probe: Probe) -> float:
    """``evaluate(model)`` under the probe, leaving no trace on the model or the generators."""
    with probing(probe), restoring(model):
        value = evaluate(model)
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"evaluate must return one number, not {value!r:.80}") from None


def checked_baseline(model: nn.Module, evaluate: Evaluate, probe: Probe) -> float:
    """The untouched model's value, if nothing would spoil a comparison with it."""
    baseline = evaluate_under(model, evaluate, probe)
    if not probe.layers:
        raise ValueError(probe.nothing_read())
    if not np.isfinite(baseline):
        raise ValueError(f"evaluate returns {baseline} for the untouched model")
    if missed := probe.unread():
        warnings.warn(f"attention that is left as it is: {'; '.join(missed)}", stacklevel=3)
    again = evaluate_under(model, evaluate, Probe(model))
    if not np.isclose(again, baseline, rtol=1e-3, atol=1e-6):
        raise ValueError(
            f"evaluate gave {baseline:.4g} and then {again:.4g} for the untouched model, so "
            "a change could be noise; seed any generator of its own inside it, and keep no state"
        )
    return baseline
