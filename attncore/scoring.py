"""The metrics of a prediction: each one's value, and how far each item moves it.

An item's *influence* is the derivative of the metric by that item's weight, times the number of
items. The influences sum to 0, and the metric varies from sample to sample as their mean would.
Labels are class numbers, or rows of numbers with NaN for one that is unknown.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from attncore.errors import UserError

Array = NDArray[Any]
_OfOneLabel = Callable[[Array, Array], Any]  # from the scores, and which items have the label


@dataclass(frozen=True)
class Scorer:
    score: Callable[[Tensor, Tensor], float]  # from the outputs and the labels
    influence: Callable[[Array, Array], Array]
    tasks: tuple[str, ...]  # the kinds of label that it suits
    is_error: bool = False  # lower is better, and it has the labels' units; others go from 0 to 1


def metrics_of(kind: str) -> list[str]:
    """The metrics for a kind of label, the usual one first."""
    return [name for name, each in SCORERS.items() if kind in each.tasks]


def direction(metric: str) -> int:
    """1 if a higher score is better, -1 if a lower one is."""
    return -1 if metric in SCORERS and SCORERS[metric].is_error else 1


def known(out: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The outputs that have a label, and those labels."""
    has_label = ~y.isnan()
    return out[has_label], y[has_label]


def accuracy(logits: Tensor, y: Tensor) -> float:
    return int((logits.argmax(1) == y).sum()) / len(y)


def micro_f1(logits: Tensor, y: Tensor, cut: float = 0.0) -> float:
    predicted, actual = (logits > cut) & ~y.isnan(), y > 0.5
    positives = int(predicted.count_nonzero() + actual.count_nonzero())
    return 2 * int((predicted & actual).count_nonzero()) / max(positives, 1)


def mean_auc(logits: Tensor, y: Tensor) -> float:
    """The mean of the labels' ROC AUCs, so 0.5 for a constant guess. Constant labels have none."""
    return _mean_score(_auc, logits, y)


def _auc(scores: Array, actual: Array) -> float:
    return float(_below(scores[actual], scores[~actual]).mean())


def _auc_influence(scores: Array, actual: Array) -> Array:
    """DeLong's placements: the share of the other class that each item is in order with."""
    in_order = np.where(actual, _below(scores, scores[~actual]), 1 - _below(scores, scores[actual]))
    return (in_order - _auc(scores, actual)) / np.where(actual, actual.mean(), 1 - actual.mean())


def _below(scores: Array, others: Array) -> Array:
    """The share of ``others`` that lie below each score, with ties as half."""
    others = np.sort(others)
    return (others.searchsorted(scores) + others.searchsorted(scores, "right")) / (2 * len(others))


def _thresholds(scores: Array, actual: Array) -> tuple[Array, Array, Array, Array]:
    """Each item's place among the distinct scores, from the lowest.

    Then, at each of those: its positives, the items at or above it, and their precision.
    """
    place = np.unique(scores, return_inverse=True)[1]
    positives = np.bincount(place, actual)
    found, above = (each[::-1].cumsum()[::-1] for each in (positives, np.bincount(place)))
    return place, positives, above, found / above


def _precision(scores: Array, actual: Array) -> float:
    _, positives, _, precision = _thresholds(scores, actual)
    return float(positives @ precision / actual.sum())


def _precision_influence(scores: Array, actual: Array) -> Array:
    """A positive adds its own precision, and any item shifts that of the positives below it."""
    place, positives, above, precision = _thresholds(scores, actual)
    if_positive, always = np.cumsum([positives / above, positives * precision / above], axis=1)
    own = precision[place] - _precision(scores, actual)
    return (actual * (own + if_positive[place]) - always[place]) / actual.mean()


def _varied(y: Array) -> list[tuple[int, Array]]:
    """Each label that has both values, with the items for which it is known."""
    both = np.flatnonzero((y > 0.5).any(0) & (y <= 0.5).any(0))
    if not len(both):
        raise UserError("a validation or test part has only one class, so no ranking can be scored")
    return [(label, ~np.isnan(y[:, label])) for label in both.tolist()]


def _mean_score(score: _OfOneLabel, logits: Tensor, y: Tensor) -> float:
    out, labels = logits.cpu().numpy(), y.cpu().numpy()
    return fmean(score(out[rows, at], labels[rows, at] > 0.5) for at, rows in _varied(labels))


def _mean_influence(influence: _OfOneLabel, out: Array, y: Array) -> Array:
    total, labels = np.zeros(len(y)), _varied(y)
    for at, rows in labels:
        total[rows] += influence(out[rows, at], y[rows, at] > 0.5) / rows.mean()
    return total / len(labels)


def _ratio_influence(above: Array, below: Array) -> Array:
    """For the sum of ``above`` over the sum of ``below``, which have a row for each item."""
    above, below = (np.nansum(each.reshape(len(each), -1), axis=1) for each in (above, below))
    return (above - below * above.sum() / below.sum()) / below.mean() if below.any() else 0 * above


def _accuracy_influence(out: Array, y: Array) -> Array:
    return _ratio_influence(out.argmax(1) == y, np.ones(len(y)))


def _f1_influence(out: Array, y: Array) -> Array:
    return _ratio_influence(2 * y * (out > 0), y + (out > 0))


def _mae_influence(out: Array, y: Array) -> Array:
    return _ratio_influence(np.abs(out - y), ~np.isnan(y))


def _rmse_influence(out: Array, y: Array) -> Array:
    squares = (out - y) ** 2
    return _ratio_influence(squares, ~np.isnan(y)) / (2 * np.sqrt(np.nanmean(squares)) or 1)


SCORERS = {
    "accuracy": Scorer(accuracy, _accuracy_influence, ("multiclass",)),
    "ROC AUC": Scorer(mean_auc, partial(_mean_influence, _auc_influence), ("binary",)),
    "micro-F1": Scorer(micro_f1, _f1_influence, ("multilabel",)),
    "mean AUC": Scorer(mean_auc, partial(_mean_influence, _auc_influence), ("multilabel",)),
    "average precision": Scorer(
        partial(_mean_score, _precision),
        partial(_mean_influence, _precision_influence),
        ("binary", "multilabel"),
    ),
    "MAE": Scorer(
        lambda out, y: float(F.l1_loss(*known(out, y))), _mae_influence, ("regression",), True
    ),
    "RMSE": Scorer(
        lambda out, y: float(F.mse_loss(*known(out, y)).sqrt()),
        _rmse_influence,
        ("regression",),
        True,
    ),
}
