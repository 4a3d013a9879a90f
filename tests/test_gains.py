"""``attncore.gain``, against the paired t test and simulations whose truth is known."""

import numpy as np
import pytest
import torch
from scipy import special, stats
from sklearn.metrics import accuracy_score, average_precision_score, f1_score, roc_auc_score

import attncore
from attncore.errors import UserError

RNG = np.random.default_rng(0)
Y = RNG.normal(size=200)
OURS, RIVAL = Y + 0.5 * RNG.normal(size=(3, 200)), Y + 0.9 * RNG.normal(size=(3, 200))
FLAGS = (Y > 0.5).astype(int)


def test_one_run_gets_the_paired_t_interval():
    found = attncore.gain(Y, OURS[0], RIVAL[0], metric="MAE")
    test = stats.ttest_rel(abs(RIVAL[0] - Y), abs(OURS[0] - Y))
    assert (found.low, found.high) == pytest.approx(test.confidence_interval())
    assert (
        found.verdict == "helps" and attncore.gain(Y, RIVAL, OURS, metric="MAE").verdict == "hurts"
    )


def test_repeating_the_runs_or_a_groups_items_is_no_new_evidence():
    once = attncore.gain(Y, OURS[:1], RIVAL[:1], metric="RMSE")
    again = attncore.gain(Y, OURS[[0] * 9], RIVAL[[0] * 9], metric="RMSE")
    copies = [each.repeat(5, axis=-1) for each in (Y, OURS[:1], RIVAL[:1])]
    names = [f"gene {each // 5}" for each in range(1000)]
    grouped = attncore.gain(*copies, metric="RMSE", groups=names)
    assert again[:3] == pytest.approx(once[:3]) and grouped[:3] == pytest.approx(once[:3])
    assert attncore.gain(*copies, metric="RMSE").high < once.high


def test_every_form_of_the_same_predictions_gives_the_same_gain():
    def both(scores):
        return np.stack([-scores, scores], axis=2)

    forms = [np.asarray, special.expit, both, lambda s: special.softmax(both(s), axis=2)]
    forms += [lambda s: list(torch.tensor(s[..., None]))]
    for metric in ("accuracy", "ROC AUC", "micro-F1"):
        found = [attncore.gain(FLAGS, f(OURS), f(RIVAL), metric=metric)[:3] for f in forms]
        assert found == [pytest.approx(found[0])] * len(forms)
    leads = [
        roc_auc_score(FLAGS, a) - roc_auc_score(FLAGS, b) for a, b in zip(OURS, RIVAL, strict=True)
    ]
    assert attncore.gain(2 * FLAGS - 1, OURS, RIVAL, metric="ROC AUC").gain == pytest.approx(
        np.mean(leads)
    )
    right = [((each > 0) == FLAGS).mean() for each in (OURS, RIVAL)]
    found = attncore.gain(FLAGS, OURS > 0, RIVAL > 0, metric="accuracy")
    assert found.gain == pytest.approx(right[0] - right[1])


@pytest.mark.parametrize("metric", ["accuracy", "micro-F1", "ROC AUC", "average precision"])
def test_every_form_of_three_classes_gives_scikit_learns_gain(metric):
    rng = np.random.default_rng(2)
    y, (ours, rival) = rng.integers(3, size=200), rng.normal(size=(2, 1, 200, 3))
    ours += np.eye(3)[y] + 5 * rng.normal(size=(1, 200, 1))  # which no probability shows
    score = {
        "accuracy": lambda p: accuracy_score(y, p.argmax(1)),
        "micro-F1": lambda p: f1_score(y, p.argmax(1), average="micro"),
        "ROC AUC": lambda p: roc_auc_score(y, p, multi_class="ovr"),
        "average precision": lambda p: average_precision_score(y, p),
    }[metric]
    lead = score(special.softmax(ours[0], 1)) - score(special.softmax(rival[0], 1))
    for labels in (y, np.eye(3)[y]):
        for form in (ours, special.softmax(ours, 2), special.log_softmax(ours, 2)):
            assert attncore.gain(labels, form, rival, metric=metric).gain == pytest.approx(lead)


def test_a_negative_label_is_none_unless_the_scores_make_it_a_class():
    y = np.arange(30) % 3 - 1
    right, wrong = np.eye(2)[y.clip(0)][None], 1 - y.clip(0)[None]
    assert attncore.gain(y, right, wrong, metric="accuracy").gain == 1
    for scores in (np.eye(3)[y + 1], np.where(y == 0, -1, y)):
        with pytest.raises(UserError, match="take -1 for a class"):
            attncore.gain(y, scores[None], wrong, metric="accuracy")
    with pytest.raises(UserError, match="one class for each item"):
        attncore.gain(np.eye(3)[y][:, :2], right, right, metric="accuracy")


@pytest.mark.parametrize("metric", ["accuracy", "micro-F1"])
@pytest.mark.parametrize("form", [np.log, lambda p: 100 * p, lambda p: 1 + (p > 0.5)])
def test_scores_with_no_known_threshold_are_refused_unless_they_are_only_ranked(metric, form):
    ours = form(special.expit(OURS))
    with pytest.raises(UserError, match="pass probabilities"):
        attncore.gain(FLAGS, ours, RIVAL, metric=metric)
    assert attncore.gain(FLAGS, ours, RIVAL, metric="ROC AUC").gain == pytest.approx(
        np.mean([roc_auc_score(FLAGS, a) for a in ours])
        - np.mean([roc_auc_score(FLAGS, b) for b in RIVAL])
    )


def test_classes_that_are_numbered_from_another_start_are_refused():
    y = np.arange(30) % 5
    for labels, predicted in ((y, y + 1), (y + 1, y)):
        with pytest.raises(UserError, match="number both from 0"):
            attncore.gain(labels, predicted, labels, metric="accuracy")
    for always in (0, 2, 4):
        assert attncore.gain(y, y, 0 * y + always, metric="accuracy").gain == pytest.approx(0.8)


def test_agreement_on_few_items_is_not_certainty_and_no_bound_passes_1():
    assert attncore.gain(FLAGS[:50], OURS[:, :50], OURS[:, :50], metric="accuracy").high > 0.02
    found = attncore.gain([0, 1, 2], [[0, 1, 0]], [[1, 0, 2]], metric="accuracy")
    assert (found.low, found.high) == (-1, 1)


@pytest.mark.parametrize("luck", [0, 0.15])
@pytest.mark.parametrize("plan", ["one test set", "folds", "overlapping"])
def test_the_interval_holds_the_truth_and_is_not_much_wider_than_it_must_be(plan, luck):
    rng, found = np.random.default_rng(1), []
    for _ in range(300):
        lead = 0.2 + rng.normal(size=150) + luck * rng.normal(size=(10, 1))
        tested = {
            "one test set": True,
            "folds": np.arange(150) % 5 == np.arange(10)[:, None] % 5,
            "overlapping": rng.random((10, 150)) < 0.3,
        }[plan]
        rival = np.where(tested, 10 + lead + rng.normal(size=(10, 150)), np.nan)
        found.append(attncore.gain(np.zeros(150), 10 + 0 * rival, rival, metric="MAE")[:3])
    gain, low, high = np.array(found).T
    assert 0.92 <= np.mean((low < 0.2) & (high > 0.2)) < 0.99
    assert np.mean(high - gain) < 1.25 * 1.96 * gain.std()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"metric": "auc"}, "choose from accuracy"),
        ({"metric": "accuracy"}, "needs class numbers"),
        ({"ours": OURS[:2]}, "same number of runs"),
        ({"ours": np.where(OURS > 1, np.nan, OURS)}, "must test the same items"),
        ({"ours": OURS.T}, r"must be \[runs, 200\]"),
        ({"ours": OURS * np.inf}, "NaN or infinity"),
        ({"y": ["a"] * 200}, "array of numbers"),
        ({"groups": [1, 2]}, "a value for each of 200"),
        ({"groups": np.ones(200)}, "all one group"),
        ({"margin": -1}, "margin should be"),
        ({"y": np.arange(200) % 3, "metric": "ROC AUC"}, "a score for each class"),
        ({"y": np.arange(200) % 3, "metric": "accuracy"}, "predicted class"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(UserError, match=message):
        attncore.gain(**{"y": Y, "ours": OURS, "rival": RIVAL, "metric": "MAE"} | change)
