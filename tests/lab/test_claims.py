import numpy as np
import pandas as pd
import pytest
from chapter_support import doctored
from scipy import stats

from attncore.lab import definitions
from attncore.lab.claims import Check, Effect, effect, spread_ratio, verdict

A, B = np.random.default_rng(0).normal(size=(2, 6)) * [[1], [3]]


def runs(test, **more):
    usual = {
        "dataset": "cora",
        "model": "gat",
        "metric": "accuracy",
        "max_epochs": 9,
        "patience": 5,
    }
    usual |= {"converged": True, "diverged": False, "overlap": 0.0, "seed": range(len(test))}
    return pd.DataFrame(usual | {"test": test} | more)


def judged(study):
    return {each.name: each for each in study.judge()}


def test_intervals_are_paired_on_one_dataset_and_widened_for_several_tests():
    for found, test, level in [
        (effect(runs(A)), stats.ttest_1samp(A, 0), 0.95),
        (effect(runs(A), "test", runs(B[:4]), tests=5), stats.ttest_rel(A[:4], B[:4]), 0.99),
    ]:
        assert (found.low, found.high) == pytest.approx(test.confidence_interval(level))


def test_two_equal_seeds_vary_by_one_test_item_at_least():
    assert effect(runs([0.8, 0.8], test_items=500)).high == pytest.approx(
        0.8 + 12.706 / 500 / 2**0.5, abs=1e-4
    )
    assert (
        effect(doctored("test_performance", datasets="cora", seeds=2).runs.assign(test=0.8)).high
        > 0.8
    )


def test_overlapping_splits_widen_an_interval_and_unpaired_errors_add_in_squares():
    # Three values with a standard deviation of 1, and t = 4.303 for two degrees of freedom.
    assert effect(runs([0.0, 1, 2], overlap=2 / 3)).high == pytest.approx(1 + 4.303, abs=1e-3)
    apart = effect(runs([0.0, 1, 2]), "test", runs([3.0, 4, 5], dataset="ppi"))
    assert apart.high == pytest.approx(-3 + 4.303 * (2 / 3) ** 0.5, abs=1e-3)


def test_only_seeds_with_different_splits_overlap():
    plan = doctored("control_uniform", datasets="cora,cep,hiv,minesweeper", seeds=1).plan
    found = plan.groupby("dataset")["overlap"].max().to_dict()
    assert found == {"cora": 0, "cep": 0.333, "hiv": 0, "minesweeper": 0.5}


@pytest.mark.parametrize("points", [1, 8])
def test_the_interval_of_a_ratio_of_spreads_covers_the_truth_19_times_in_20(points):
    rng, template = np.random.default_rng(0), runs(np.zeros(3))
    pairs = [(template.copy(), template.copy()) for _ in range(points)]
    for scale, side in zip([2, 1] * points, sum(pairs, ()), strict=True):
        side["test"] = scale * rng.normal(size=3)
    found = spread_ratio(pairs, "test")
    spreads = np.log(rng.normal(size=(20_000, points, 2, 3)).std(-1, ddof=1))
    errors = np.exp((spreads[..., 0] - spreads[..., 1]).mean(1))  # of estimates of a ratio of 1
    covered = (errors * found.low / found.mean < 1) & (errors * found.high / found.mean > 1)
    assert covered.mean() == pytest.approx(0.95, abs=0.01)


def test_a_refuted_part_with_no_confirmed_one_is_not_reproduced():
    clear, wide = Effect(2, 1, 3, runs=5), Effect(2, -1, 5, runs=5)
    holds, fails, open_ = Check("", clear, above=0), Check("", clear, below=0), Check("", wide, 0)
    cases = [[holds], [fails], [fails, open_], [holds, fails, open_], [holds, open_], []]
    expected = ["reproduced", *["not reproduced"] * 2, "partly", *["inconclusive"] * 2]
    assert list(map(verdict, cases)) == expected


@pytest.mark.parametrize(
    ("metric", "improving", "bounds", "holds"),
    [
        ("accuracy", "ours", {"above": 0}, True),
        ("accuracy", "ours", {"below": 0}, False),
        ("accuracy", "ours", {"above": 2}, None),
        ("accuracy", "ours", {"above": 0, "below": 2}, None),
        ("accuracy", "theirs", {"above": 0}, None),
        ("accuracy", "theirs", {"above": 2}, False),
        ("MAE", "ours", {"below": 2}, True),
        ("MAE", "ours", {"above": 0}, None),
    ],
)
def test_still_improving_blocks_only_what_more_training_could_overturn(
    metric, improving, bounds, holds
):
    ours = runs([1, 1.01, 0.99], metric=metric, converged=improving != "ours")
    theirs = runs([0, 0, 0], metric=metric, converged=improving != "theirs")
    assert Check("", effect(ours, "test", theirs, final=True), **bounds).holds is holds


def test_what_else_stands_in_the_way():
    assert effect(runs(A[:1])).obstacle == "one seed"
    assert effect(runs([np.nan] * 3)).obstacle == "not run yet"
    assert effect(runs(A, diverged=A > 0)).obstacle == "a run diverged"
    assert effect(runs(A), "test", runs(B, max_epochs=99)).obstacle == "unequal budgets"


@pytest.mark.parametrize(
    ("sharp", "expected"),
    [((), "reproduced"), (("cora",), "partly"), (("cora", "citeseer"), "not reproduced")],
)
def test_doctored_records_flip_a_verdict_which_stands_beside_the_published(sharp, expected):
    def change(spec, fields):
        fields["attention"]["trained"][0]["discrepancy_uniform"][0] = 0.5 * (spec.dataset in sharp)

    study = doctored("static_attention", change, datasets="cora,citeseer", seeds=3)
    first = study.exhibit("evidence").markdown().strip().splitlines()[0]
    assert f">{expected.capitalize()}</b>: On the citation networks, the first head" in first
    assert f"published verdict is {'' if sharp else 'also '}*reproduced*" in first
    assert study.glued["first_head_uniform"] == expected


def test_one_sharp_layer_is_not_averaged_away():
    def change(spec, fields):
        for layer, value in zip(fields["attention"]["trained"], (0.0, 0.15), strict=True):
            layer["discrepancy_uniform"] = [value]

    found = judged(doctored("static_attention", change, datasets="cora", seeds=3))
    assert [check.holds for check in found["citation_averages"].checks] == [True, False] * 3


def test_attention_that_was_as_sharp_before_training_fails():
    def change(spec, fields):
        fields["attention"]["untrained"] = fields["attention"]["trained"]

    assert (
        judged(doctored("static_attention", change, datasets="hiv"))["others_attend"].verdict
        == "partly"
    )


@pytest.mark.parametrize(("test", "expected"), [(0.95, "reproduced"), (0.4, "not reproduced")])
def test_section_6_1_is_judged_on_whole_test_graphs_with_sparsified_ones_beside(test, expected):
    def change(spec, fields):
        method = spec.sparsifier.method if spec.sparsifier else "whole"
        scores = {"whole": (0.96, 0.96), "top_k": (test, 0.955)}.get(method, (0.5, 0.5))
        fields["scores"].update(zip(("test", "test_sparse"), scores, strict=True))
        fields["training"].update(late_gain=0.0)

    study = doctored("sparsify_ppi", change, sparsifiers="top_k")
    for name in ("beats_random_on_ppi", "half_the_edges_suffice"):
        found = judged(study)[name]
        assert (found.verdict, verdict(found.also["On thinned test graphs"])) == (
            expected,
            "reproduced",
        )


@pytest.mark.parametrize(("sparse", "expected"), [(0.95, "reproduced"), (0.6, "not reproduced")])
def test_table_5_is_judged_on_sparsified_test_graphs(sparse, expected):
    def change(spec, fields):
        fields["scores"].update(
            {"test": 0.7, "test_sparse": sparse} if spec.teacher else {"test": 0.96}
        )
        fields["training"].update(late_gain=0.0)

    found = judged(doctored("light_gat", change, k=1))
    assert (
        found["light_teacher_suffices"].verdict
        == found["test_graphs_must_match"].verdict
        == expected
    )


def test_the_meta_classifier_finds_signal_and_only_signal():
    meta = definitions("meta_classification")
    dataset = np.repeat(["cora", "citeseer", "ppi"], 100)
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 4))).add_prefix("layer0_")
    assert meta.scored(meta.classify(noise.assign(dataset=dataset)))["accuracy"].mean() < 0.4
    confusion = meta.classify(noise.add(50 * (dataset == "ppi"), axis=0).assign(dataset=dataset))
    assert confusion.groupby("split")["graphs"].sum().tolist() == [240] * 10
    assert meta.scored(confusion)["accuracy"].mean() == pytest.approx(2 / 3, abs=0.05)
    assert (meta.scored(confusion)["citation_errors"] == 1).all()
