import math

import numpy as np
import pytest
from scipy import stats

from attncore.intervals import Interval, interval


def test_a_worked_interval():
    # Variance 0.025, times 1/5 + 1/3. With 4 degrees of freedom t is 2.776, or 4.604 for five.
    gains, error = [0.1, 0.2, 0.3, 0.4, 0.5], math.sqrt(0.025 * 8 / 15)
    assert interval(gains, overlap=1 / 3).low == pytest.approx(0.3 - 2.776 * error, abs=1e-3)
    assert interval(gains, overlap=1 / 3, comparisons=5).high == pytest.approx(
        0.3 + 4.604 * error, abs=1e-3
    )


def test_independent_runs_get_students_interval():
    values = np.random.default_rng(0).normal(size=7)
    found = interval(values)
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )


def test_a_worked_interval_by_item():
    # The items' means are 2, 3, 4 and 7, with variance 14 / 3. The runs' means are 2 and 6, with
    # variance 8; each item lies 2 from its mean, which explains 2 * 4 / 4 = 2 of that.
    found = interval([[0, 1, 2, 5], [4, 5, 6, 9]])
    assert (found.mean, found.item_variance, found.run_variance) == pytest.approx(
        (4, 14 / 3 / 4, (8 - 2) / 2)
    )
    freedom = (7 / 6 + 3) ** 2 / ((7 / 6) ** 2 / 3 + 3**2 / 1)
    assert found.high == pytest.approx(4 + stats.t.ppf(0.975, freedom) * (7 / 6 + 3) ** 0.5)


def test_equal_scores_are_not_certainty():
    assert interval([0.02] * 3, step=0.02).low < 0
    assert math.isnan(interval([0.5]).low)


@pytest.mark.parametrize(
    ("bounds", "verdict"),
    [
        ((0.02, 0.001, 0.04), "helps"),
        ((-0.02, -0.04, -0.001), "hurts"),
        ((0.003, 0.002, 0.004), "equivalent"),
        ((0.004, 0.001, 0.007), "unclear"),
        ((0.02, -0.001, 0.04), "unclear"),
        ((0.5,), "unclear"),
    ],
)
def test_verdicts(bounds, verdict):
    assert Interval(*bounds).verdict(0.005) == verdict
