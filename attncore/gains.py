"""``attncore.gain``: by how much one model beats another, from their predictions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import special

from attncore.errors import UserError, one_of
from attncore.intervals import Interval, interval
from attncore.scoring import SCORERS, Array, direction

_HALF_A_POINT, _SHARE_OF_ERROR = 0.005, 0.02


class Gain(NamedTuple):
    """A gain, its 95% interval, and ``helps``, ``equivalent``, ``hurts`` or ``unclear``."""

    gain: float
    low: float
    high: float
    verdict: str


@dataclass(frozen=True)
class Tested:
    """What an interval needs of one run: its score, and each group's items and their influence."""

    score: float
    counts: Array
    influence: Array

    @classmethod
    def of(cls, metric: str, out: Array, y: Array, group: Array, groups: int) -> Tested:
        """From the tested items' outputs and labels, and each one's group, below ``groups``."""
        scorer, counts = SCORERS[metric], np.bincount(group, minlength=groups)
        score = scorer.score(torch.as_tensor(out), torch.as_tensor(y))
        influence = scorer.influence(out.astype(float), y)
        return cls(score, counts, np.bincount(group, influence, groups))


def paired(
    metric: str, pairs: Sequence[tuple[Tested, Tested]], items: float, comparisons: int = 1
) -> Interval:
    """The first model's gain over the second, from pairs of runs that tested ``items`` in all."""
    counts = np.array([ours.counts for ours, _ in pairs])
    leads = [a.counts * (a.score - b.score) + a.influence - b.influence for a, b in pairs]
    if SCORERS[metric].is_error:
        return interval(-np.array(leads), counts, comparisons=comparisons)
    found = interval(leads, counts, comparisons=comparisons, step=1 / items)
    low, high = np.clip([found.low, found.high], -1, 1).tolist()  # since scores go from 0 to 1
    return replace(found, low=low, high=high)


def usual_margin(metric: str, rivals_score: float) -> float:
    """The largest gain that is too small to matter: half a point, or 2% of an error."""
    return _HALF_A_POINT if direction(metric) > 0 else _SHARE_OF_ERROR * abs(rivals_score)


def gain(
    y: Any, ours: Any, rival: Any, *, metric: str, margin: float | None = None, groups: Any = None
) -> Gain:
    """By how much ``ours`` beats ``rival`` on the same items. Above 0 favours ``ours``.

    The interval covers both the sample of items and the luck of training. Leave out any item that
    helped to choose either model. With one run, it speaks of those two trained models alone.

    Args:
        y: ``[items]`` class numbers or targets, or ``[items, labels]``. NaN is unknown, and so is
            a negative class number. One-hot rows are classes.
        ours: ``[runs, items]`` or ``[runs, items, classes or labels]``: logits, probabilities, or
            predicted classes or numbers. NaN where a run did not test an item. For accuracy and
            micro-F1, a label's logits must have both signs, or they could be something else.
        rival: the same. Its run ``r`` is paired with that of ``ours``, and tests the same items.
        metric: ``accuracy``, ``ROC AUC``, ``average precision``, ``micro-F1``, ``mean AUC``,
            ``MAE`` or ``RMSE``.
        margin: the largest gain that is too small to matter. By default 0.005, or 2% of an error.
        groups: a value for each item. Items that share one count as one in the interval.

    >>> y, noise = np.zeros(500), np.random.default_rng(0).normal(size=(2, 5, 500))
    >>> attncore.gain(y, y + 0.5 * noise[0], y + 0.6 * noise[1], metric="MAE")
    Gain(gain=0.0..., low=0.0..., high=0.1..., verdict='helps')
    """
    one_of("the metric", metric, SCORERS)
    if margin is not None and not 0 <= margin < math.inf:
        raise UserError(f"margin should be a number from 0 up, not {margin!r}")
    labels = _labels(y := _numbers("y", y), metric)
    scores = [_runs(name, each, labels) for name, each in (("ours", ours), ("rival", rival))]
    if not SCORERS[metric].is_error and any(_has_negative_class(y, each) for each in scores):
        raise UserError(
            f"the scores take {np.nanmin(y):g} for a class, but in y a negative number means no "
            "label; number the classes from 0, or else write NaN in y where there is none"
        )
    several = (labels > 1).any() or any(each.shape[2] > 2 for each in scores)
    if metric == "micro-F1" and labels.shape[1] == 1 and several:
        metric = "accuracy"  # which it equals, when each item has one of several classes
    tested, theirs = (np.asarray(~np.isnan(s).all(2) & ~np.isnan(labels).all(1)) for s in scores)
    if tested.shape != theirs.shape or (tested != theirs).any():
        raise UserError(
            "ours and rival must have the same number of runs, and run r of both must test the "
            "same items; put NaN in both wherever either has none"
        )
    if not tested.any():
        raise UserError("no run has a score for a labelled item")
    group = group_numbers(groups, len(labels))
    if (items := len(np.unique(group[tested.any(0)]))) < 2:
        raise UserError("the tested items are all one group; an interval needs at least two")
    first, second = (_tested(each, labels, metric, tested, group) for each in scores)
    found = paired(metric, list(zip(first, second, strict=True)), items)
    if margin is None:
        margin = usual_margin(metric, float(np.mean([run.score for run in second])))
    return Gain(found.mean, found.low, found.high, found.verdict(margin))


def group_numbers(groups: Any, items: int) -> Array:
    """A number from 0 for each item's group. An item with no value is a group of its own."""
    if groups is None:
        return np.arange(items)
    values = np.asarray(groups.cpu() if torch.is_tensor(groups) else groups, object)
    if values.shape not in ((items,), (items, 1)):
        raise UserError(f"groups needs a value for each of {items} items, not {list(values.shape)}")
    codes = pd.factorize(values.ravel())[0]
    return np.where(codes < 0, codes.max() + np.cumsum(codes < 0), codes)


def _numbers(name: str, values: Any) -> Array:
    if isinstance(values, list | tuple) and values and torch.is_tensor(values[0]):
        return np.stack([_numbers(name, each) for each in values])
    try:
        plain = values.detach().cpu().double().numpy() if torch.is_tensor(values) else values
        return np.array(plain, float)
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} must be an array of numbers: {error}") from error


def _labels(y: Array, metric: str) -> Array:
    """``[items, columns]``, with NaN for each label that is unknown."""
    if y.ndim not in (1, 2) or not y.size or np.isinf(y).any():
        raise UserError(f"y must be finite, and [items] or [items, labels], not {list(y.shape)}")
    y, levels = y.reshape(len(y), -1), np.unique(y[~np.isnan(y)])
    if SCORERS[metric].is_error:
        return y
    if (levels % 1).any():
        raise UserError(f"{metric} needs class numbers in y; for amounts, use MAE or RMSE")
    y = y.clip(0) if levels.tolist() == [-1, 1] else np.where(y < 0, np.nan, y)
    known = ~np.isnan(y).all(1, keepdims=True)
    one_hot = y.shape[1] > 1 and (y.sum(1, keepdims=True)[known] == 1).all()
    return np.where(known, y.argmax(1, keepdims=True), np.nan) if one_hot else y


def _has_negative_class(y: Array, scores: Array) -> bool:
    """Whether a model predicts the negative number among classes from 0, or has a column for it."""
    if y.size > len(y) or not ((y < 0).any() and (y == 0).any()):
        return False
    if scores.shape[2] > 1:
        return scores.shape[2] > np.nanmax(y) + 1
    return bool((scores < 0).any() and np.isin(scores[~np.isnan(scores)], y).all())


def _runs(name: str, given: Any, labels: Array) -> Array:
    """``[runs, items, columns]``."""
    scores = _numbers(name, given)
    if scores.ndim not in (1, 2, 3) or np.atleast_2d(scores).shape[1] != len(labels):
        raise UserError(
            f"{name} must be [runs, {len(labels)}] or [runs, {len(labels)}, classes or labels], "
            f"not {list(scores.shape)}; for one run, pass {name}[None]"
        )
    return np.atleast_3d(scores)


def _tested(out: Array, y: Array, metric: str, tested: Array, group: Array) -> list[Tested]:
    out, y = _as_scored(out, y, metric, tested)
    runs = [(out[run, rows], y[rows], group[rows]) for run, rows in enumerate(tested) if rows.any()]
    return [Tested.of(metric, *run, group.max() + 1) for run in runs]


def _as_scored(out: Array, y: Array, metric: str, tested: Array) -> tuple[Array, Array]:
    """Outputs and labels in the form that the metric's scorer takes."""
    given, columns = out[tested], out.shape[2]
    if np.isnan(given).any() or (SCORERS[metric].is_error and np.isinf(given).any()):
        raise UserError("a tested item has NaN or infinity among its scores")
    probabilities = given.min() >= 0 and given.max() <= 1
    if metric in ("accuracy", "micro-F1") and columns == y.shape[1] and not probabilities:
        _check_threshold(given, y)
    if metric == "accuracy":
        return _as_classes(out, y, probabilities, whole=not (given % 1).any())
    if y.shape[1] == 1 < columns and not SCORERS[metric].is_error:  # a score for each class
        if columns == 2:
            out = out[..., 1:] - out[..., :1] + 0.5 * probabilities
        else:  # a logit ranks items only beside the same item's others
            out = out if probabilities else special.softmax(out, axis=2)
            y = np.where(np.isnan(y), np.nan, y == np.arange(columns))
    if y.shape[1] != out.shape[2] or (not SCORERS[metric].is_error and np.nanmax(y) > 1):
        raise UserError(
            f"{metric} needs a score for each column of y, and labels of 0 and 1 or a score for "
            f"each class; y has {y.shape[1]} columns up to {np.nanmax(y):g}, the scores {columns}"
        )
    return out - 0.5 * (metric == "micro-F1" and probabilities), y


def _check_threshold(given: Array, y: Array) -> None:
    """Refuse scores for labels of 0 and 1 that would all fall on one side, if read as logits."""
    if np.nanmax(y) <= 1 and not given.min() < 0 < given.max():
        raise UserError(
            f"the scores go from {given.min():g} to {given.max():g}, so they may be logits, or "
            "else log-probabilities, percentages or other classes; pass probabilities, or 0 and 1"
        )


def _as_classes(out: Array, y: Array, probabilities: bool, whole: bool) -> tuple[Array, Array]:
    """For accuracy, as one of two classes: is the prediction right?"""
    if y.shape[1] > 1:
        raise UserError(
            "accuracy needs one class for each item, or a row of NaN; for several, use micro-F1"
        )
    truth = y[:, 0]
    if np.nanmax(truth) >= out.shape[2] > 1:
        raise UserError(
            f"y has the class {np.nanmax(truth):g}, but only {out.shape[2]} have scores"
        )
    if out.shape[2] > 1:
        predicted = out.argmax(2)
    elif whole and np.nanmin(out) >= 0:
        predicted = out[..., 0]
        if (np.nanmin(out) - np.nanmin(truth)) * (np.nanmax(out) - np.nanmax(truth)) > 0:
            raise UserError(
                f"the predicted classes start at {np.nanmin(out):g}, and those in y at "
                f"{np.nanmin(truth):g}; number both from 0, or pass a score for each class"
            )
    elif np.nanmax(truth) <= 1:
        predicted = out[..., 0] > 0.5 * probabilities
    else:
        raise UserError("accuracy needs each item's predicted class, or a score for each class")
    return np.stack([predicted != truth, predicted == truth], axis=2) * 1.0, np.ones(len(y), int)
