"""The map's analysis, on values worked by hand."""

import numpy as np
import pandas as pd
import pytest

from attncore.lab import definitions

mapped = definitions("when_attention_helps")
LABELS = [12, 24, 48, 96, 192, 384]


def curves(**arms):
    """Among distractors. An arm's accuracy on test and validation is 1 from its two labels on."""
    rows = [
        (
            "anchors",
            "",
            arm,
            count,
            *(0.8 + 0.2 * (count >= at) for at in arms.get(arm, (999, 999))),
        )
        for arm in mapped.fair.ARMS
        for count in LABELS
    ]
    return pd.DataFrame(rows, columns=["dataset", "sweep", "arm", "labels", "test", "validation"])


def gains(*rows):
    columns = ["dataset", "x", "verdict", "top", "without"]
    found = pd.DataFrame(rows, columns=columns).assign(line="")
    return found.assign(point=found["x"].map(str), generated=found["dataset"].isin(mapped.POINTS))


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0.5, 0.8, 1.0], (200, 200)),  # halfway from 100 to 400, on a log scale
        ([0.9, 0.5, 1.0], (0, 25)),
        ([0.5, 0.89, 0.8], (400, np.inf)),
    ],
)
def test_the_labels_needed_are_interpolated_or_else_bounded(scores, expected):
    assert mapped.labels_needed(pd.Series(scores, [25, 100, 400])) == pytest.approx(expected)


def test_validation_chooses_the_arm_that_the_others_are_measured_by():
    runs = curves(concat=(24, 96), gatv2=(48, 48), max=(192, 192))
    times = mapped.needs_of(runs).set_index("arm")[["times_low", "times_high"]]
    assert times.loc[["concat", "gatv2", "max"], "times_high"].tolist() == pytest.approx(
        [0.5, 1, 4]
    )
    assert times.loc["mean"].tolist() == pytest.approx([384 / (24 * 48) ** 0.5, np.inf])
    assert mapped.needs_of(runs[runs["labels"] != 96]).empty


def test_without_a_study_no_arm_needs_anything():
    needs = mapped.needs_of(mapped.curves_of(mapped.finals_of(None)))
    assert needs.empty and needs["high"].dtype == float


def test_a_prediction_can_hold_fail_or_stay_undecided():
    points = gains(
        ("lookup", 2, "helps", 1, 0.9),
        ("lookup", 4, "helps", 1, 0.5),
        ("cora", 0.0, "unclear", 0.8, 0.8),
        ("cora", 0.25, "unclear", 0.72, 0.7),  # a fifth is won back
        ("cora", 0.5, "helps", 0.7, 0.6),  # and here a half
    )
    needs = mapped.needs_of(curves(gatv2=(384, 384), max=(384, 384)))  # 384 is under twice 272
    assert mapped.foretold(points, needs).iloc[:, 1:].to_numpy().tolist() == [
        ["1 of 2", "A lookup, 2.0", ""],
        ["1 of 2", "", "Marked, mean"],
        ["1 of 2", "Cora, 0.5", ""],
        ["1 of 2", "Cora, 0.5", ""],
    ]
