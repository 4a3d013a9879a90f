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
from attncore.probing.state import fingerprint, trial
from attncore.probing.unread import nothing_read, unread

Evaluate = Callable[[Any], Any]
_LITTLE = 0.02  # of the score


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
        model: it is scored in evaluation mode, from the same parameters and random state each
            time, and left as it was.
        evaluate: runs the model that it is given, and returns one number.
        how: ``"uniform"``, ``"zero"``, ``"shuffle"``, or an edit as in ``intervene``.
        name: what a report calls the score.
        higher_is_better: the score's direction. Without it, a report can say only that the score
            changes.

    Returns:
        A row for each trial: the ``layer`` and ``head``, counted from 0 and empty for all, the
        ``value``, and its ``change`` from the untouched model's, which is ``attrs["baseline"]``.
    """
    check_edit(how)
    if higher_is_better not in (None, True, False):
        raise TypeError(f"higher_is_better must be True, False or None, not {higher_is_better!r}")
    probe = Probe(model)
    baseline = untouched_score(model, evaluate, probe)

    def score_with(layer: str | None, head: int | None) -> float:
        def edit(reading: Reading) -> Tensor | None:
            heads = range(reading.att.heads) if head is None else [head]
            return edited(reading, how, heads) if layer in (None, reading.att.name) else None

        return score(model, evaluate, Probe(model, edit=edit))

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
        "unread": unread(probe),
        "model": fingerprint(model),
    }
    return frame


def score(model: nn.Module, evaluate: Evaluate, probe: Probe) -> float:
    """``evaluate(model)`` under the probe, leaving no trace on the model or the generators."""
    with probing(probe), trial(model):
        value = evaluate(model)
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"evaluate must return one number, not {value!r:.80}") from None


def untouched_score(model: nn.Module, evaluate: Evaluate, probe: Probe) -> float:
    """The first ``score``, with a warning for anything that would spoil a comparison with it."""
    baseline = score(model, evaluate, probe)
    if not probe.layers:
        raise ValueError(nothing_read(probe))
    if not np.isfinite(baseline):
        raise ValueError(f"evaluate returns {baseline} for the untouched model")
    if missed := unread(probe):
        warnings.warn(f"attention that is left as it is: {'; '.join(missed)}", stacklevel=3)
    again = score(model, evaluate, Probe(model))
    if not np.isclose(again, baseline, rtol=1e-3, atol=1e-6):
        raise ValueError(
            f"evaluate gave {baseline:.4g} and then {again:.4g} for the untouched model, so "
            "a change could be noise; seed any generator of its own inside it, and keep no state"
        )
    return baseline


class Reliance:
    """What an ablation says.

    Attributes:
        trials: its rows, worst first, with each one's ``harm``: how far the score got worse, or
            how far it moved if its direction is unknown. It ``matters`` past 2% of the score. A
            trial that gave no finite score has ``failed``, and shows neither harm nor its absence.
        whole, layers, heads: the rows for all attention, each layer and each head.
    """

    def __init__(self, ablation: pd.DataFrame) -> None:
        self.about = getattr(ablation, "attrs", {})
        if "model" not in self.about or not ablation["layer"].isna().any():
            raise ValueError("ablation must be the whole frame that attncore.ablate returns")
        change = ablation["change"].where(np.isfinite)
        harm = {True: -change, False: change, None: change.abs()}[self.about["higher_is_better"]]
        self.little = _LITTLE * abs(self.about["baseline"])
        names = ablation["layer"].map({i: name for name, i in self.about["layers"].items()})
        rows = ablation.assign(
            harm=harm, matters=harm > self.little, failed=harm.isna(), name=names
        )
        self.trials = rows = rows.sort_values("harm", ascending=False, kind="stable")
        self.whole, self.heads = rows[rows["layer"].isna()].iloc[0], rows[rows["head"].notna()]
        self.layers = rows[rows["layer"].notna() & rows["head"].isna()]

    def check_model(self, fingerprint: int | None, verdicts: pd.DataFrame) -> None:
        """Refuse the ablation unless it is of the audited model, with its layers' numbers."""
        ablated, audited = self.about["layers"], verdicts["name"]
        same = fingerprint == self.about["model"]
        if fingerprint is None:  # the audit is of bare layers, which only their names identify
            same = set(audited) == set(ablated)
        if not same or any(ablated.get(name, i) != i for i, name in audited.items()):
            raise ValueError(
                "the ablation is of another model than the audit, or of this one with other "
                "parameters or layers; run attncore.ablate and attncore.audit on the same model"
            )
