import pytest

from attncore.errors import UserError
from attncore.study.arms import specs_of
from attncore.study.parameters import COMMON, OVERRIDES, STUDENT, Parameters, from_notebook, parse
from attncore.study.plans import CHAPTERS, arms_of
from attncore.study.profiles import departures
from attncore.study.recipes import paper_spec

ALLOWED = (*COMMON, *OVERRIDES, *STUDENT)


@pytest.mark.parametrize("given", ["cora,ppi", "Cora PPI", "['cora', 'ppi']", ["cora", "ppi"]])
def test_a_list_may_be_typed_in_any_way(given):
    assert parse({"datasets": given}, ALLOWED).datasets == ("cora", "ppi")


def test_text_and_values_give_the_same_parameters():
    typed = parse({"seeds": "3", "lr": "1e-3", "k": "1,2", "use_published": "false"}, ALLOWED)
    assert typed == parse({"seeds": 3, "lr": 0.001, "k": [1, 2], "use_published": False}, ALLOWED)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"seed": 3}, "no parameter 'seed'; choose from profile, "),
        ({"datasets": "kora"}, "cannot be 'kora'; choose from cora, "),
        ({"scores": "add"}, "choose from concat, general, dot, gatv2, uniform"),
        ({"profile": "big"}, "choose from smoke, cpu, paper"),
        ({"device": "tpu"}, "choose from auto, cpu, cuda"),
        *[({"seeds": bad}, "whole number of at least 1") for bad in (0, 1.5, True, "many")],
        *[({"dropout": bad}, "from 0 up to") for bad in (1, "nan", "0,3")],
        ({"datasets": []}, "must not be empty"),
    ],
)
def test_refusals_give_the_valid_choices(values, message):
    with pytest.raises(UserError, match=message):
        parse(values, ALLOWED)


def test_a_name_that_papermill_injects_is_checked():
    with pytest.raises(UserError, match="no parameter 'seedz'"):
        from_notebook({"seedz": 3, "In": ["# Parameters\nseedz = 3\n", ""]}, ALLOWED)


def test_the_paper_profile_is_the_papers_protocol():
    arms = arms_of("test_performance", Parameters("paper"))
    assert len(arms) == 11 * 3 and not any(departures(spec) for spec in specs_of(arms))
    assert {len(arm.specs) for arm in arms.where(dataset="cora")} == {100}
    assert {len(arm.specs) for arm in arms.where(dataset="hiv")} == {10}
    grid = arms_of("sparsify_ppi", Parameters("paper"))
    assert (len(grid.where(method="top_k")), len(grid.where(method="threshold"))) == (8, 13)


def test_hyperparameters_of_appendix_b2():
    def row(*which):
        spec = paper_spec(*which)
        return spec.heads, spec.width, spec.lr, spec.weight_decay, spec.dropout, spec.batch_size

    assert row("citeseer") == ((8, 1), 8, 0.005, 0.0005, 0.6, 1)
    assert row("pubmed") == ((8, 8), 8, 0.01, 0.001, 0.6, 1)
    assert row("pubmed", "inductive") == ((4, 4, 6), 8, 0.005, 0.001, 0.6, 24)
    assert row("ppi") == ((4, 4, 6), 256, 0.005, 0, 0, 2)
    assert row("ppi", "transductive_5", "general") == ((8, 8, 6), 128, 0.0001, 0, 0, 1)
    assert row("cep") == ((4, 4, 4), 32, 0.001, 0, 0, 512)
    assert row("hiv") == ((4, 4), 32, 0.0005, 0, 0, 64)


def test_departures_are_named():
    assert departures(Parameters().gat("ppi", score="dot")) == [
        "width 64 for 256",
        "scores divided by the square root of the width",
        "learning rate 0.005 for 0.0001",
        "at most 150 epochs",
    ]


def test_an_override_reaches_every_run_and_teacher():
    p = parse({"dropout": 0.3, "seeds": 2}, ALLOWED)
    for chapter in set(CHAPTERS) - {"control_recipe", "learning_curves"}:  # which vary dropout
        for spec in specs_of(arms_of(chapter, p)):
            assert spec.dropout == (spec.teacher or spec).dropout == 0.3 and spec.seed < 2


def test_a_chapter_that_gathers_others_plans_just_their_runs():
    def keys(*chapters, **values):
        return {spec.key for c in chapters for spec in specs_of(arms_of(c, Parameters(**values)))}

    assert keys("learning_curves") == keys(*CHAPTERS["learning_curves"].gathers)
    assert keys("introduction", datasets=("cora",)) == keys("test_performance", datasets=("cora",))
