"""A chapter that a reader wrote outside the book."""

import pandas as pd
import pytest
from chapter_support import write_chapter
from support import toy_graphs

import attncore
from attncore.data.catalog import DATASETS, Dataset
from attncore.errors import UserError

PARAMETERS = 'store = None\nseeds = 2\nrates = "small"'
# The last runs take the rate whose first run was best on validation.
STAGED = """
from attncore.lab import Check, Spec, claim, condition, effect, select

def plan(p, store):
    choices = {"small": [0.001, 0.01], "large": [0.1]}[rates]
    trials = [Spec("toy", "transductive", epochs=2, lr=lr) for lr in choices]
    for spec in trials:
        yield condition(spec, stage="trial")
    if all(map(store.get, trials)):
        best = max(trials, key=lambda spec: store.get(spec)["scores"]["validation"])
        yield condition(Spec("toy", "transductive", epochs=3, lr=best.lr), p.seeds, stage="final")

@claim("Accuracy is under 100.", "It is.")
def bounded(study):
    yield Check("toy", effect(select(study.plan, stage="final")), below=100)
"""
CELLS = {
    "parameters": PARAMETERS,
    "definitions": STAGED,
    "": "%matplotlib inline\n%time n = 7\nprint('chatter')\nstudy = open_study('x', globals())",
    "exhibit:means": "study.table(study.runs, 'stage', values='test')",
    "exhibit:plain": "study.table(study.runs.groupby('stage')[['seed']].count() * n)",
    "exhibit:early": "from matplotlib import pyplot\nn = 1\n"
    "def draw():\n    return pyplot.subplots(n)[0].suptitle(f'drawn with {n}')\n"
    "study.figure(draw, study.runs, caption='A.', alt='A.')",
    "exhibit:evidence": "n = 2\nstudy.verdicts()",
}


@pytest.fixture(autouse=True)
def toy(monkeypatch, inline, own_cache):
    monkeypatch.setitem(DATASETS, "toy", Dataset("Toy", toy_graphs))
    monkeypatch.setattr("attncore.runs.store.published_dir", lambda: own_cache)  # for speed


@pytest.fixture
def path(tmp_path):
    return write_chapter(tmp_path / "mine.ipynb", CELLS)


def test_a_plan_in_stages_is_trained_until_nothing_is_missing(path, tmp_path, inline):
    study = attncore.open_study(path, store=tmp_path / "store")
    assert study.runs["stage"].tolist() == ["trial", "trial", "final", "final"]
    assert [spec.epochs for spec in inline] == [2, 2, 3, 3]
    assert [(each.name, each.verdict) for each in study.judge()] == [("bounded", "reproduced")]
    attncore.open_study(path, store=tmp_path / "store")
    assert len(inline) == 4
    assert set(attncore.records(tmp_path / "store")["key"]) == set(study.runs["key"])


def test_its_own_parameter_reaches_its_plan_from_the_commands(path, tmp_path, cli, inline):
    options = ["--store", tmp_path / "store", "-p", "rates", "large", "-p", "seeds", "3"]
    assert cli("train", path, *options)[0] == 0
    assert [spec.lr for spec in inline] == [0.1] * 4
    status, out, said = cli("export", path, *options)
    assert status == 0 and "chatter" in said and "chatter" not in out
    assert [line.split(",")[1::5] for line in out.split()[1:]] == [["trial", "1"], ["final", "3"]]
    assert "no parameter 'rate'" in cli("train", path, "-p", "rate", "large")[2]


def test_a_parameters_variable_is_what_the_reader_gave(tmp_path):
    plan = STAGED.replace("p.seeds", "seeds").replace('"large": [0.1]', "None: [0.1]")
    path = write_chapter(tmp_path / "mine.ipynb", CELLS | {"definitions": plan})
    runs = attncore.open_study(path, store=tmp_path / "store", seeds="3", rates="none").runs
    assert runs["lr"].tolist() == [0.1] * 4


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"definitions": f"width = 6\n{STAGED}"}, "defines 'width'"),
        ({"": "study = open_study('x', globals(), seeds=5)"}, "set seeds in the cell tagged"),
    ],
)
def test_what_only_a_kernel_would_take_for_a_parameter_is_refused(tmp_path, cli, cells, message):
    path = write_chapter(tmp_path / "mine.ipynb", CELLS | cells)
    with pytest.raises(UserError, match=message):
        attncore.open_study(path, store=tmp_path / "store")
    assert message in cli("train", path, "--dry-run")[2]


def test_an_expectation_goes_by_every_value(path, tmp_path):
    study = attncore.open_study(path, store=tmp_path / "store")
    scores = study.runs[["test", "validation"]]
    conditions = {"frame": scores > 1, "nan": float("nan"), "met": scores <= 1, "none": []}
    for name, condition in conditions.items():
        study.expect(condition, name)
    assert study.unmet == ["frame", "nan", "none"]


def test_a_saved_table_counts_the_runs_that_diverged(path, tmp_path):
    study = attncore.open_study(path, store=tmp_path / "store")
    runs = study.runs.assign(diverged=[True, False, False, False])
    table = study.table(
        runs.assign(test=runs["test"].mask(runs["diverged"])), "stage", values="test"
    )
    assert pd.read_csv(table.save(tmp_path / "a.csv"))["diverged"].tolist() == [1, 0]


def test_its_cells_may_hold_magics_and_any_frame(path, tmp_path):
    study = attncore.open_study(path, store=tmp_path / "store")
    plain = study.exhibit("plain")
    assert "| stage | seed |\n| --- | --- |\n| final | 14 |" in plain.markdown()
    assert pd.read_csv(plain.save(tmp_path / "a.csv"))["seed"].tolist() == [14, 14]
    assert "Toy & " in study.exhibit("evidence").save(tmp_path / "a.tex").read_text()
    assert "drawn with 1" in study.exhibit("early").save(tmp_path / "a.svg").read_text()


def test_an_edited_notebook_is_read_again(path, tmp_path):
    attncore.open_study(path, store=tmp_path / "store")
    write_chapter(path, CELLS | {"parameters": PARAMETERS.replace("2", "3")})
    assert len(attncore.open_study(path, store=tmp_path / "store").runs) == 5


def test_a_running_copy_of_a_books_chapter_uses_its_own_plan(tmp_path):
    exec(f"{PARAMETERS}\n{STAGED}", variables := {})
    study = attncore.open_study("static_attention", variables, store=tmp_path / "store")
    assert set(study.runs["dataset"]) == {"toy"}


@pytest.mark.parametrize("content", [None, "", "[1]", '{"cells": [{}]}'])
def test_a_file_that_is_no_notebook_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "a.ipynb").write_text(content)
    with pytest.raises(UserError, match=r"no notebook at|cannot read"):
        attncore.open_study(tmp_path / "a.ipynb")
