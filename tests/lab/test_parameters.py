import numpy as np
import pytest
from chapter_support import book_store

import attncore
from attncore.errors import UserError
from attncore.lab import definitions
from attncore.lab.chapters import CHAPTERS, find_chapter, specs_of
from attncore.lab.paper import paper_spec
from attncore.lab.parameters import Parameters, parse
from attncore.lab.provenance import departures
from attncore.lab.study import Study

ALLOWED = find_chapter("sparsify_ppi").defaults


def conditions_of(chapter, parameters):
    return find_chapter(chapter).conditions(parameters, book_store())


@pytest.mark.parametrize("given", ["cora,ppi", "Cora PPI", "['cora', 'ppi']", ["cora", "ppi"]])
def test_a_list_may_be_typed_in_any_way(given):
    assert parse({"datasets": given}, ALLOWED).datasets == ("cora", "ppi")


def test_text_and_values_give_the_same_parameters():
    typed = parse({"seeds": "3", "lr": "1e-3", "k": "1,2", "use_published": "false"}, ALLOWED)
    values = parse({"seeds": 3, "lr": 0.001, "k": [1, 2], "use_published": False}, ALLOWED)
    assert typed.but(given={}) == values.but(given={})
    assert typed.given == values.given | {"k": "1,2"}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"seed": 3}, "no parameter 'seed'; choose from profile, "),
        ({"datasets": "kora"}, "cannot be 'kora'; choose from cora, "),
        ({"scores": "add"}, "choose from concat, general, dot, gatv2, uniform"),
        ({"profile": "big"}, "choose from smoke, cpu, paper"),
        ({"device": "tpu"}, "choose from auto, cpu, cuda"),
        *[({"seeds": bad}, "^seeds should be") for bad in (0, 1.5, True, "many", 10**9)],
        *[({"dropout": bad}, "^dropout should be") for bad in (1, "nan", "0.1,2")],
        *[({"lr": bad}, "decimal mark") for bad in ("0,001", "0,3", "0,1,0,2", "0.1 0,05")],
        ({"epochs": "1,000"}, "decimal mark"),
        ({"layers": 10**7}, "less than or equal to 100"),
        ({"lr": np.linspace(1, 2, 11), "width": range(1, 11)}, "at most 100 combinations"),
        ({"datasets": []}, "must not be empty"),
    ],
)
def test_refusals_give_the_valid_choices(values, message):
    with pytest.raises(UserError, match=message):
        parse(values, ALLOWED)


def test_a_name_that_papermill_injects_is_checked():
    with pytest.raises(UserError, match="no parameter 'seedz'"):
        attncore.open_study("method", {"seedz": 3, "In": ["# Parameters\nseedz = 3\n", ""]})


@pytest.mark.parametrize("chapter", ["test_performance", "sparsify_ppi", "light_gat"])
def test_where_runs_are_trained_or_found_does_not_change_the_plan(chapter):
    elsewhere = parse({"use_published": "false", "store": "mine", "jobs": 1, "device": "cpu"})
    assert conditions_of(chapter, elsewhere) == conditions_of(chapter, Parameters())


def test_the_paper_profile_is_the_papers_protocol():
    found = conditions_of("test_performance", Parameters(profile="paper"))
    assert len(found) == 11 * 3 and not any(departures(each.spec) for each in found)
    seeds = {(each.spec.dataset, each.seeds) for each in found}
    assert {("cora", 100), ("hiv", 10)} < seeds and len(seeds) == 6
    grid = [
        each.labels["method"] for each in conditions_of("sparsify_ppi", Parameters(profile="paper"))
    ]
    assert (grid.count("top_k"), grid.count("threshold")) == (8, 13)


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
        "epochs capped at 150",
    ]


def test_an_override_reaches_every_run_and_teacher():
    parameters = parse({"dropout": 0.3, "seeds": 2}, ALLOWED)
    taking = {chapter for chapter in CHAPTERS if "dropout" in find_chapter(chapter).defaults}
    for chapter in taking - {"control_recipe", "learning_curves"}:  # which vary dropout
        for spec in specs_of(conditions_of(chapter, parameters)):
            assert spec.dropout == 0.3 or spec.model in ("lookup", "constant")
            assert spec.seed < 2 and (not spec.teacher or spec.teacher.dropout == 0.3)


@pytest.mark.parametrize(
    "given", ["0,0.3,0.6", "0 0.3 0.6", "[0, .3, .6]", np.array([0, 0.3, 0.6])]
)
def test_a_list_for_an_override_is_a_sweep(given):
    values = {"dropout": given, "heads": "2,4", "datasets": "cora", "scores": "dot", "seeds": 1}
    plan = Study(find_chapter("static_attention"), parse(values, ALLOWED), book_store()).plan
    assert plan[["dropout", "heads"]].to_numpy().tolist() == [
        [d, h] for d in (0, 0.3, 0.6) for h in (2, 4)
    ]
    assert plan["task"][2] == "Cora, dropout 0.3, heads 2" and plan["key"].is_unique


def test_heads_and_layers_change_the_hidden_layers_alone():
    def shape(dataset, **values):
        spec = parse(values, ALLOWED).gat(dataset)
        return spec.heads, spec.residual_layers

    assert shape("cora", heads=4, layers=3) == ((4, 4, 1), 0)
    assert shape("ppi", layers=5) == ((4, 4, 4, 4, 6), 4)
    assert shape("ppi", layers=1) == ((6,), 0)
    assert parse({"heads": 8, "layers": 2}, ALLOWED).gat("cora") == paper_spec("cora")


def test_a_chapter_that_gathers_others_plans_just_their_runs():
    def keys(*chapters, **values):
        return {
            spec.key for c in chapters for spec in specs_of(conditions_of(c, Parameters(**values)))
        }

    assert keys("learning_curves") == keys(*definitions("learning_curves").GATHERS)
    assert keys("introduction", datasets=("cora",)) == keys("test_performance", datasets=("cora",))
