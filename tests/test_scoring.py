"""Each metric and its items' influence, against scikit-learn with weights on the items."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from attncore.scoring import SCORERS

RNG = np.random.default_rng(0)
OUT = RNG.normal(size=(40, 3)).round(1)  # with ties
FLAGS = (OUT + RNG.normal(size=OUT.shape) > 0.3).astype(float)
NUMBERS, CLASSES = OUT + RNG.normal(size=OUT.shape), (OUT + RNG.normal(size=OUT.shape)).argmax(1)
CASES = {
    "accuracy": (OUT, CLASSES, lambda y, out, **w: metrics.accuracy_score(y, out.argmax(1), **w)),
    "ROC AUC": (OUT[:, :1], FLAGS[:, :1], metrics.roc_auc_score),
    "mean AUC": (OUT, FLAGS, metrics.roc_auc_score),
    "average precision": (OUT, FLAGS, metrics.average_precision_score),
    "micro-F1": (
        OUT,
        FLAGS,
        lambda y, out, **w: metrics.f1_score(y, out > 0, average="micro", **w),
    ),
    "MAE": (OUT, NUMBERS, metrics.mean_absolute_error),
    "RMSE": (OUT, NUMBERS, lambda y, out, **w: metrics.mean_squared_error(y, out, **w) ** 0.5),
}


@pytest.mark.parametrize("metric", SCORERS)
def test_an_items_influence_is_the_derivative_by_its_weight(metric):
    (out, y, reference), scorer = CASES[metric], SCORERS[metric]
    assert scorer.score(torch.tensor(out), torch.tensor(y)) == pytest.approx(reference(y, out))
    moved = [reference(y, out, sample_weight=1 + 1e-6 * row) for row in np.eye(40)]
    slopes = 40 * (np.array(moved) - reference(y, out)) / 1e-6
    assert scorer.influence(out, y) == pytest.approx(slopes, abs=1e-4)


@pytest.mark.parametrize("metric", ["mean AUC", "average precision", "micro-F1", "MAE", "RMSE"])
def test_an_unknown_label_has_no_say(metric):
    out, y, _ = CASES[metric]
    y = np.where(RNG.random(y.shape) < 0.2, np.nan, y)
    influence = SCORERS[metric].influence
    assert influence(out, y) == pytest.approx(influence(np.where(np.isnan(y), 9, out), y))
    assert influence(out, y).sum() == pytest.approx(0, abs=1e-9)
