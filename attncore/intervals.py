"""The project's one confidence interval, and the verdict that is read from it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


@dataclass(frozen=True)
class Interval:
    """A mean and its bounds, which are NaN if there were too few values.

    The mean's variance has two parts: what more items would shrink, and what more runs would.
    """

    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan
    item_variance: float = 0.0
    run_variance: float = 0.0

    def within(self, above: float = -math.inf, below: float = math.inf) -> bool | None:
        """Whether the truth is between two bounds, if the whole interval says so; else ``None``."""
        if above < self.low and self.high < below:
            return True
        return False if self.high <= above or self.low >= below else None

    def verdict(self, margin: float) -> str:
        """What a gain shows, where one within ``margin`` of zero is too small to matter."""
        if self.within(above=0) and self.mean > margin:
            return "helps"
        if self.within(below=0) and self.mean < -margin:
            return "hurts"
        return "equivalent" if self.within(-margin, margin) else "unclear"


def interval(
    totals: ArrayLike,
    counts: ArrayLike | None = None,
    *,
    overlap: float = 0.0,
    comparisons: int = 1,
    step: float = 0.0,
) -> Interval:
    """The 95% interval for a mean over runs and items, such as that of two models' differences.

    Its variance is that of the items, each with all the runs that tested it, plus as much of the
    runs' variance as their different samples of items do not explain. With only a value for each
    run, that is Student's interval.

    Args:
        totals: ``[runs, groups]``: each run's sum over each group of items, which are independent
            of the other groups. Or ``[runs]``: each run's mean.
        counts: how many items each of those sums has; by default one.
        overlap: with only a value for each run: a split's test items over its training items. It
            stands in for the items' variance, which is then unknown (Nadeau and Bengio).
        comparisons: how many intervals are shown together. They then all hold with probability
            0.95 at least (Bonferroni).
        step: what one test item is worth. Scores that move in steps can agree by chance, so the
            items, or failing those the runs, are taken to vary by at least that.
    """
    sums = np.asarray(totals, float)
    sums = sums[:, None] if sums.ndim == 1 else sums
    sizes = np.ones_like(sums) if counts is None else np.asarray(counts, float).reshape(sums.shape)
    used = np.ix_(sizes.any(1), sizes.any(0))
    sums, sizes = sums[used], sizes[used]
    (runs, groups), total = sums.shape, sizes.sum()
    mean = float(sums.sum() / total) if total else math.nan
    if max(runs, groups) < 2:
        return Interval(mean)
    residuals = (sums - mean * sizes) / total
    between_runs = np.square(residuals.sum(1)).sum()
    if groups == 1:
        spread = max(between_runs * runs**2 / (runs - 1), step**2)
        of_items, of_runs = spread * overlap, spread / runs
        return _bounded(mean, of_items, of_runs, runs - 1, comparisons)
    by_group = residuals.sum(0)
    of_items = max(np.square(by_group).sum() * groups / (groups - 1), step**2)
    explained = np.square(residuals - np.outer(sizes.sum(1) / total, by_group)).sum()
    of_runs = max(between_runs - explained, 0) * runs / max(runs - 1, 1)
    doubt = of_items**2 / (groups - 1) + of_runs**2 / max(runs - 1, 1)
    freedom = (of_items + of_runs) ** 2 / doubt if doubt else 1  # Satterthwaite's
    return _bounded(mean, of_items, of_runs, freedom, comparisons)


def _bounded(mean: float, items: float, runs: float, freedom: float, comparisons: int) -> Interval:
    reach = float(stats.t.ppf(1 - 0.05 / (2 * comparisons), freedom)) * math.sqrt(items + runs)
    return Interval(mean, mean - reach, mean + reach, float(items), float(runs))
