"""Columns of features that give the label away."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import numpy as np
from scipy import stats

from attncore.data.graphs import Array
from attncore.data.labels import MIN_LABELLED, Labels

Leak = Literal["copy", "near copy", ""]
View = tuple[Array, Labels]  # some rows of a table of features, and a label for each
_BY_CHANCE = 1e-6
_MOST_EDGES = 20_000  # that are set against the labels


def label_leak(values: Array, labels: Labels, ordered: bool) -> Leak:
    """Whether a column gives the label away, or predicts it so well that it may derive from it.

    A copy is the label recoded, in finer or coarser classes, or on another scale. A class may also
    show in which rows are blank, or else hold a value so common that it may stand for a blank.
    """
    levels, counts = np.unique(values, return_counts=True)
    if not (blank := np.isnan(values)).any() and len(levels) > 2:
        blank = np.isin(values, levels[counts > 2 * np.sort(counts)[-2]])
    found = [_leak(values, labels, ordered)]
    if blank.any() and labels.classes:
        found.append(_leak(blank.astype(float), labels, ordered=False))
    return worst(found)


def worst(leaks: Iterable[Leak]) -> Leak:
    return max(leaks, key=["", "near copy", "copy"].index)


def at_edges(labels: Labels, pairs: Array) -> list[View]:
    """What an edge's features could give away: either end's label, and whether they share a class.

    Each node or pair of nodes is seen through one edge, since its other edges are no new evidence.
    """
    rows = np.random.default_rng(0).permutation(len(pairs))[:_MOST_EDGES]
    y, known, views = labels.y.ravel()[pairs[rows]], labels.known[pairs[rows]], []
    for end in (0, 1):
        one = np.unique(pairs[rows, end], return_index=True)[1]
        views.append((rows[one], replace(labels, y=y[one, end], known=known[one, end])))
    if labels.classes:
        one = np.unique(np.sort(pairs[rows]), axis=0, return_index=True)[1]
        alike, both = np.equal(*y[one].T), np.logical_and(*known[one].T)
        views.append((rows[one], replace(labels, y=alike, known=both)))
        one = one[alike & both]  # on which it does not matter whose label an edge carries
        one = one[np.unique(pairs[rows[one], 0], return_index=True)[1]]
        views.append((rows[one], replace(labels, y=y[one, 0], known=known[one, 0])))
    return views


def _leak(values: Array, labels: Labels, ordered: bool) -> Leak:
    both = labels.known & ~np.isnan(values)
    x, y = (np.unique(v[both], return_inverse=True)[1] for v in (values, labels.y.ravel()))  # ranks
    if len(x) < MIN_LABELLED or not x.any() or not y.any():
        return ""
    pairs, counts = np.unique(x * len(x) + y, return_counts=True)
    recoded = len(pairs) == x.max() + 1 == y.max() + 1 <= len(x) / 2
    correlation = abs(stats.spearmanr(x, y).statistic) if ordered and not labels.classes else 0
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
