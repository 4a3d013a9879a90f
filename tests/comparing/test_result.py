"""Verdicts, advice and tables, from records that are made up so that the answer is known."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from attncore.comparing.result import Comparison, Contender
from attncore.comparing.search import BUILT_IN
from attncore.errors import UserError
from attncore.training.records import Record

RECIPE = {"parameters": 1200, "backbone": "plain", "layers": 2, "width": 32, "dropout": 0.2}
RECIPE |= {"lr": 0.01, "weight_decay": 0.0, "epochs": 100, "converged": True}


def result(
    test, validation=None, metric="accuracy", own=(), rest=0.7, items=0.0, luck=5e-4, **more
):
    """Each model scores ``rest``, or what ``test`` says, on ten runs of 100 blocks of 50 items.

    ``items`` is the standard error that those add to a model's score, and ``luck`` a run's.
    """
    rng, contenders, rows, records = np.random.default_rng(0), (*BUILT_IN, *own), [], {}
    for each in contenders:
        chosen = {"validation": (validation or test).get(each.name, rest)}
        influence, runs = (draw - draw.mean() for draw in map(rng.standard_normal, (100, 10)))
        for split, score in enumerate(test.get(each.name, rest) + luck * runs):
            tested = {"score": score, "counts": [50] * 100, "influence": 500 * items * influence}
            fields = {"scores": chosen, "chooses": True, "tested": tested, "data": split}
            records.setdefault(each.name, []).append(Record(None, fields))
            rows.append({"model": each.name, "split": split, "test": score, **chosen})
    columns = RECIPE | {"metric": metric, "drift": 0.0, "blind": 0.25} | more
    return Comparison(pd.DataFrame(rows).assign(**columns), contenders, records)


def test_both_sides_are_chosen_on_validation_and_only_the_table_is_widened():
    found = result(
        {"gatv2": 0.9, "concat": 0.8, "sum": 0.6}, {"concat": 0.8, "sum": 0.75}, items=0.01
    )
    gain = found.headline()
    assert (gain.model, gain.rival, found.verdict) == ("concat", "sum", "helps")
    assert (gain.gain, gain.high - gain.gain) == pytest.approx((0.2, 1.98 * 0.01 * 2**0.5), rel=0.1)
    assert found.gains.set_index("model").loc["concat", "low"] == found.headline(8).low < gain.low
    assert "The table's intervals are widened" in str(found)
    assert found.gain("gatv2", "concat").gain == pytest.approx(0.1)
    with pytest.raises(UserError, match="a model cannot be 'gat'"):
        found.gain("gat", "mean")


def test_a_lower_error_is_better_and_its_margin_is_relative():
    errors = {"metric": "MAE", "blind": 9, "rest": 5}
    assert result({"concat": 4.8}, **errors).verdict == "helps"
    assert result({"concat": 4.95}, **errors).verdict == "equivalent"
    assert result({"gcn": 4.8}, **errors).verdict == "hurts"
    assert "removes at least 3.9 and at most 4.1% of" in result({"concat": 4.8}, **errors).answer[0]


def test_every_answer_states_its_bound_and_the_model_to_use():
    tie, loss = result({"max": 0.8, "gatv2": 0.802}), result({"max": 0.8, "gatv2": 0.75})
    assert "and at most 0.3 points of accuracy" in tie.answer[0] and tie.verdict == "equivalent"
    assert "costs at least 4.9 points" in loss.answer[0]
    assert [each.advice[0][:8] for each in (tie, loss)] == ["Use max "] * 2 and len(tie.advice) == 1


def test_the_bound_holds_even_if_validation_chose_a_weak_model():
    found = result({"gcn": 0.8, "general": 0.75, "gatv2": 0.82}, {"gcn": 0.8, "general": 0.8})
    assert found.verdict == "hurts" and found.bounds()[1].model == "gatv2"
    assert "adds at most 2.1 points" in found.answer[0] and "luck, since gatv2" in found.answer[0]
    found = result({"mean": 0.7, "max": 0.79, "gatv2": 0.8}, {"mean": 0.75, "gatv2": 0.8})
    assert "at least 0.9 and at most 10.1 points" in found.answer[0]


def test_a_gain_can_be_ruled_out_while_a_loss_is_not():
    found = result({"max": 0.8, "gatv2": 0.796}, items=0.002)
    assert found.verdict == "unclear" and found.answer[0].startswith("Not by enough to matter")
    assert result({"max": 0.8, "gatv2": 0.804}, items=0.002).answer[0].startswith("Not clearly")


def test_an_unclear_answer_says_whether_runs_or_labels_would_settle_it():
    scores = {"mean": 0.8, "general": 0.81}
    by_luck, by_items = result(scores, luck=0.015), result(scores, items=0.01)
    assert by_luck.verdict == by_items.verdict == "unclear"
    assert "more runs should settle it: attncore.compare(data, splits=" in by_luck.advice[1]
    again = replace(by_luck, arguments={"trials": "2", "splits": "10"}).advice[1]
    assert re.search(r"compare\(data, trials=2, splits=[2-9]\d\)", again)
    assert "More runs would not settle it" in by_items.advice[1]
    margin = float(by_items.advice[1].rpartition("margin=")[2].rstrip(")."))
    assert replace(by_items, margin=margin).verdict == "equivalent"


def test_it_says_when_the_graph_does_not_help():
    found = result({"none": 0.8})
    assert (found.verdict, found.headline().rival) == ("hurts", "none")
    assert "The graph itself does not help" in found.answer[-1]
    assert len(result({"none": 0.5}).answer) == 1


@pytest.mark.parametrize(
    ("doubt", "words"), [({"blind": 0.73}, "ignores the input"), ({"drift": 0.03}, "more epochs")]
)
def test_a_win_needs_a_winner_that_learnt_and_a_loser_that_finished(doubt, words):
    assert result({"concat": 0.72}).verdict == "helps"
    found = result({"concat": 0.72}, **doubt)
    assert found.verdict == "unclear" and words in found.answer[0]


def test_a_tie_of_models_that_learnt_nothing_says_so():
    assert "ignores the input" not in result({}).answer[0]
    tie, vague = result({}, blind=0.7), result({}, blind=0.7, items=0.01)
    assert tie.verdict == "equivalent" and "neither clearly beats a guess" in tie.answer[0]
    assert vague.verdict == "unclear" and "better features or labels" in vague.advice[1]


def test_a_model_whose_runs_all_diverged_predicts_nothing():
    found = result({"concat": 0.8})
    found.records["concat"][:] = [Record(None, {"training": {"stopped": "diverged"}})]
    with pytest.raises(UserError, match="every run of concat diverged"):
        found.predict("concat")


def test_a_diverged_run_is_named_and_its_split_left_out():
    found = result({"concat": 0.8})
    found.runs.loc[50, ["test", "validation"]] = np.nan
    found.records["concat"][0] = Record(None, {})
    assert found.verdict == "helps" and "concat diverged" in found.cautions[0]
    means = found.runs.query("split > 0").groupby("model")["test"].mean()
    assert found.headline().gain == pytest.approx(means["concat"] - means["none"])


def test_saved_files_name_the_metric_and_keep_a_label_as_text(tmp_path):
    label = "=<b>50%_net"
    found = result({"concat": 0.8, "mean": 0.75}, own=[Contender(label, None, unread=("a gate",))])
    found = replace(found, reading=["The task is <i>this."])
    page, table, tex = (found.save(tmp_path / f"x.{kind}") for kind in ("html", "csv", "tex"))
    text = page.read_text("utf-8")
    order = [text.index(each) for each in ("is &lt;i&gt;this", "Yes: attention helps", "<table")]
    assert order == sorted(order) and label not in text and "<td>helps" not in text
    assert "a gate" in text and "accuracy (higher is better)" in text
    saved = pd.read_csv(table).set_index("model")
    assert saved.loc["concat", "gain"] == pytest.approx(0.05, abs=0.001)
    assert saved.loc[f"'{label}", "rival"] == "mean" and saved["higher_is_better"].all()
    parts = r"50\%\_net", r"\textbf{0.800", "$-$0.050", "a gate", "paired by test item"
    assert [part for part in parts if part not in tex.read_text("utf-8")] == []
    with pytest.raises(UserError, match=r"\.html, \.csv, \.tex"):
        found.save(tmp_path / "x.pdf")
