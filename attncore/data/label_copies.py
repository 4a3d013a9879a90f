"""Columns of features that give the label away."""

import math
from typing import Literal

import numpy as np

from attncore.data.graphs import Array
from attncore.data.labels import MIN_LABELLED, Labels

_BY_CHANCE = 1e-6


def label_leak(values: Array, labels: Labels, ordered: bool) -> Literal["copy", "near copy", ""]:
    """Whether a column gives the label away, or predicts it so well that it may derive from it.

    A copy is the label recoded, in finer or coarser classes, or on another scale.
    """
    both = labels.known & ~np.isnan(values)
    x, y = (np.unique(v[both], return_inverse=True)[1] for v in (values, labels.y.ravel()))  # ranks
    if len(x) < MIN_LABELLED or not x.any() or not y.any():
        return ""
    pairs, counts = np.unique(x * len(x) + y, return_counts=True)
    recoded = len(pairs) == x.max() + 1 == y.max() + 1 <= len(x) / 2
    correlation = abs(np.corrcoef(x, y)[0, 1]) if ordered and not labels.classes else 0
    coded = recoded or _determines(x, y, pairs) or _determines(y, x, pairs)
    # Where whole rows repeat, a measurement determines the label too, but it is no code for it.
    measured = (values[both] % 1).any() and x.max() >= (y.max() + 1 if labels.classes else 2)
    if correlation > 0.9999 or (coded and not measured):
        return "copy"
    if len(x) < 2 * MIN_LABELLED:
        return ""
    if labels.classes:
        commonest = np.zeros(x.max() + 1, np.int64)
        np.maximum.at(commonest, pairs // len(x), counts)
        errors, blind_errors = len(x) - commonest.sum(), len(x) - np.bincount(y).max()
        repeats = x.max() < len(x) / 5 and blind_errors >= 5
        near = (repeats and errors <= 0.15 * blind_errors) or (ordered and _in_bands(x, y))
    else:
        near = correlation > 0.99 or (ordered and _in_bands(y, x))
    return "near copy" if near else ""


def _determines(x: Array, y: Array, pairs: Array) -> bool:
    """Whether equal ``x`` always have equal ``y``, more often than chance could explain."""
    if len(pairs) > x.max() + 1 or (repeats := len(x) - len(pairs)) < len(x) / 2:
        return False
    shares = np.bincount(y) / len(y)
    return repeats * (shares * np.log(shares)).sum() < math.log(_BY_CHANCE)


def _in_bands(x: Array, groups: Array) -> bool:
    """Whether cuts along ``x`` separate the ``groups``, of five or more rows each."""
    sizes, order = np.bincount(groups), np.argsort(x)
    cuts = np.flatnonzero(np.diff(groups[order]))
    return bool(sizes.min() >= 5 and len(cuts) < len(sizes) and np.diff(x[order])[cuts].all())
