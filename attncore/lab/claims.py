"""Effects with their intervals, checks on them, and the verdict that checks give a claim."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from attncore.intervals import Interval, interval
from attncore.scoring import direction

REPRODUCED, PARTLY, NOT_REPRODUCED = "reproduced", "partly", "not reproduced"
INCONCLUSIVE = "inconclusive"
NOT_RUN, IMPROVING = "not run yet", "still improving"
MARGIN = 0.015  # the difference in a test score under which the book calls two scores alike
_TEST_SCORES = ("test", "test_sparse", "test_uniform")


@dataclass(frozen=True)
class Effect(Interval):
    """A mean, a difference or a ratio, with its interval (NaN below two runs a side)."""

    runs: int = 0
    obstacle: str = ""  # why it can decide nothing
    drifts: frozenset[int] = frozenset()  # 1 if more training could raise it, -1 if lower it


@dataclass(frozen=True)
class Check:
    """The statement that an effect lies between two bounds."""

    label: str
    effect: Effect
    above: float = -math.inf
    below: float = math.inf

    @property
    def holds(self) -> bool | None:
        """True or false if the whole interval says so and nothing is in the way, else ``None``."""
        return None if self.obstacle else self.effect.within(self.above, self.below)

    @property
    def obstacle(self) -> str:
        """Why it cannot be decided, such as that more training could overturn it; else empty."""
        holds = self.effect.within(self.above, self.below)
        if holds:
            ways = {way for way, end in ((-1, self.above), (1, self.below)) if math.isfinite(end)}
        else:
            ways = {1 if self.effect.high <= self.above else -1}
        overturned = holds is not None and self.effect.drifts & ways
        return self.effect.obstacle or (IMPROVING if overturned else "")

    @property
    def outcome(self) -> str:
        if self.holds is None:
            return self.obstacle or "too close to call"
        return "holds" if self.holds else "fails"


@dataclass(frozen=True)
class Claim:
    checks: Callable[..., Iterable[Check]]
    statement: str
    criterion: str
    source: str = ""  # where the paper says it, such as "section 5.1"
    amended: str = ""  # how the criterion changed after first results, and the verdict before
    narrow: str = ""  # why its published verdict is weaker than it looks
    also: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # other readings' arguments


def claim(statement: str, criterion: str, **more: Any) -> Callable[..., Claim]:
    """Decorates a function that takes a study and yields the checks that decide a statement."""
    return lambda checks: Claim(checks, statement, criterion, **more)


def verdict(checks: Sequence[Check]) -> str:
    outcomes = {check.holds for check in checks}
    if False in outcomes:
        return PARTLY if True in outcomes else NOT_REPRODUCED
    return REPRODUCED if outcomes == {True} else INCONCLUSIVE


def effect(
    runs: pd.DataFrame,
    column: str = "test",
    less: pd.DataFrame | None = None,
    *,
    final: bool = False,
    tests: int = 1,
) -> Effect:
    """A column's mean over one condition's runs, or its lead over those of ``less``.

    Conditions on one dataset are paired by seed. ``final`` marks a final score, which unconverged
    runs may still change. The interval allows for a number of ``tests``, and for the ``overlap`` of
    the seeds' splits.
    """
    sides = [runs] if less is None else [runs, less]
    values = [side.groupby("seed")[column].mean().dropna() for side in sides]
    overlaps = [side["overlap"].max() for side in sides]
    if less is not None and set(runs["dataset"]) == set(less["dataset"]):
        values, overlaps = [(values[0] - values[1]).dropna()], [max(overlaps)]
    step = max(map(_one_test_item, sides)) if column in _TEST_SCORES else 0
    found = [
        interval(each, overlap=overlap, comparisons=tests, step=step)
        for each, overlap in zip(values, overlaps, strict=True)
    ]
    mean, count = found[0].mean - sum(each.mean for each in found[1:]), min(map(len, values))
    reach = math.hypot(*(each.high - each.mean for each in found))  # unpaired errors add in squares
    drifts = _drifts(sides) if final else frozenset()
    doubts: dict[str, Any] = {"obstacle": _obstacle(sides, count), "drifts": drifts}
    return Effect(mean, mean - reach, mean + reach, runs=count, **doubts)


def spread_ratio(
    pairs: Sequence[tuple[pd.DataFrame, pd.DataFrame]], column: str, tests: int = 1
) -> Effect:
    """The first condition's standard deviation over the second's.

    One pair gets the F interval. Several get their geometric mean, whose logarithm is near normal.
    """
    sides = [side for pair in pairs for side in pair]
    counts = np.array([side[column].count() for side in sides])
    if obstacle := _obstacle(sides, counts.min()):
        return Effect(obstacle=obstacle)
    logs = np.log(np.array([side[column].std() for side in sides]).clip(1e-12))
    mean, level = math.exp(np.mean(logs[::2] - logs[1::2])), 1 - 0.05 / tests
    if len(pairs) == 1:
        high, low = mean / np.sqrt(stats.f.interval(level, *(counts - 1)))
    else:
        error = math.sqrt(special.polygamma(1, (counts - 1) / 2).sum()) / 2 / len(pairs)
        low, high = mean * np.exp(stats.norm.interval(level, scale=error))
    return Effect(mean, low, high, runs=int(counts.min()))


def _one_test_item(runs: pd.DataFrame) -> float:
    """What one test item adds to these runs' score. An error has no such step."""
    if "test_items" not in runs or (runs["metric"].dropna().map(direction) < 0).any():
        return 0.0
    return max(1 / runs["test_items"].dropna(), default=0.0)


def _drifts(sides: list[pd.DataFrame]) -> frozenset[int]:
    return frozenset(
        sign * direction(metric)
        for sign, side in zip((1, -1), sides, strict=False)
        for metric in side.loc[~side["converged"], "metric"].dropna()
    )


def _obstacle(sides: Sequence[pd.DataFrame], runs: int) -> str:
    if any(side["diverged"].any() for side in sides):
        return "a run diverged"
    if runs < 2:
        return "one seed" if runs else NOT_RUN
    # Datasets and models differ in their budgets by design.
    columns = "dataset", "model", "max_epochs", "patience"
    budgets = {
        run for side in sides for run in zip(*(side[c].tolist() for c in columns), strict=True)
    }
    return "unequal budgets" if len({run[:2] for run in budgets}) < len(budgets) else ""
