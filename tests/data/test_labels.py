"""What is plain about labels is read, and what has two readings is asked."""

import numpy as np
import pytest

from attncore.data.labels import read_labels
from attncore.errors import UserError

ROWS, RNG = np.arange(240), np.random.default_rng(0)
ONE_HOT = np.eye(3)[ROWS % 3]
BLANKED = np.where(ROWS % 7 == 0, np.nan, ROWS % 4)
SIGNED = RNG.choice([-1, -1, -1, 0, 1], (240, 3))
SOME_UNKNOWN = RNG.choice([-1, 0, 0, 0, 1, 1], (240, 3))


@pytest.mark.parametrize(
    ("values", "stored", "hints", "kind", "classes", "known"),
    [
        (ROWS % 3 * 10, "integers", {}, "multiclass", 3, 240),
        (ROWS % 3, "text", {}, "multiclass", 3, 240),
        (ROWS % 30, "integers", {}, "multiclass", 30, 240),
        (ROWS % 2 * 2 - 1, "integers", {}, "binary", 2, 240),
        (ROWS % 2 * 0.5, "floats", {}, "binary", 2, 240),
        (ROWS < 4, "integers", {}, "multiclass", 2, 240),  # too few for an AUC in each fold
        (ROWS % 3 - 1, "integers", {}, "binary", 2, 160),
        (ROWS % 3 - 1, "text", {}, "binary", 2, 160),
        (ROWS % 3 - 1, "integers", {"unknown": np.nan}, "multiclass", 3, 240),
        (np.where(ROWS < 40, -100, ROWS % 3), "integers", {}, "multiclass", 3, 200),
        (np.where(ROWS < 40, 255, ROWS % 3), "integers", {"unknown": 255}, "multiclass", 3, 200),
        (ROWS % 5 - 2, "integers", {}, "multiclass", 5, 240),
        (ROWS / 7, "floats", {}, "regression", 0, 240),
        (300 + ROWS // 2, "integers", {}, "regression", 0, 240),
        (18 + ROWS % 40, "text", {}, "regression", 0, 240),
        (BLANKED, "floats", {"task": "classification"}, "multiclass", 4, 205),
        (BLANKED, "floats", {"task": "regression"}, "regression", 0, 205),
        (ONE_HOT, "floats", {}, "multiclass", 3, 240),
        (ONE_HOT, "floats", {"task": "multilabel"}, "multilabel", 0, 240),
        (ONE_HOT[:, :2], "integers", {"task": "classification"}, "binary", 2, 160),
        (SIGNED, "integers", {"unknown": 0}, "multilabel", 0, SIGNED.any(1).sum()),
        (SOME_UNKNOWN, "integers", {}, "multilabel", 0, (SOME_UNKNOWN >= 0).any(1).sum()),
    ],
)
def test_plain_labels(values, stored, hints, kind, classes, known):
    found = read_labels(values, stored, **hints)
    assert (found.kind, len(found.classes), found.known.sum()) == (kind, classes, known)


def test_signed_labels_keep_their_meaning():
    found = read_labels(SIGNED, "integers", unknown=0)
    expected = np.choose(SIGNED + 1, [0, np.nan, 1])
    assert np.array_equal(found.y[found.known], expected[found.known], equal_nan=True)


@pytest.mark.parametrize(
    ("values", "stored", "message"),
    [
        (BLANKED, "floats", 'task="classification"'),
        (RNG.poisson(3, 240), "integers", 'task="regression"'),
        (RNG.poisson(3, 240), "text", 'task="regression"'),
        (ROWS % 30, "text", "classes or amounts"),
        (18 + ROWS % 40, "integers", "classes or amounts"),
        (np.column_stack([ROWS, ROWS]), "integers", "classes or amounts"),
        (np.where(ROWS < 9, -1, ROWS), "integers", "unknown=-1"),
        (np.where(ROWS < 9, -999, ROWS / 7), "floats", "unknown=-999"),
        (BLANKED - 1, "text", "unknown=-1"),
        (np.where(ROWS < 60, 255, ROWS % 3), "integers", "unknown=255"),
        (np.where(ROWS < 60, 9999, ROWS / 7), "floats", "unknown=9999"),
        (np.where(ROWS < 2, -999, np.sin(ROWS)), "floats", "unknown=-999"),
        (np.where(ROWS < 60, 99, ROWS % 2 + 1), "text", "unknown=99"),
        (SIGNED, "integers", "unknown=0"),
        (SOME_UNKNOWN, "floats", "unknown=-1"),
        (ONE_HOT[:, :2], "integers", 'task="multilabel"'),
        (ROWS * 0, "integers", "every label is the same"),
        (ROWS[:9] % 2, "integers", "at least 10"),
        (np.append(ROWS / 7, np.inf), "floats", "infinite"),
        (1e9 + ROWS / 7, "floats", "subtract their mean"),
    ],
)
def test_doubtful_labels_are_refused_with_what_settles_them(values, stored, message):
    with pytest.raises(UserError, match=message):
        read_labels(values, stored)
