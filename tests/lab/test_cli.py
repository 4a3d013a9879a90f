import os

import nbformat
import pytest
import torch
from support import ROOT

from attncore.files import write_whole
from attncore.lab import site
from attncore.runs import runner


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run statik", "cannot be 'statik'; choose from introduction, should_i, method"),
        ("run static_attention -p seedz 3", "no parameter 'seedz'; choose from profile"),
        ("run static_attention -p dropout 2", "dropout should be less than 1, not 2"),
        ("run static_attention -p profile smoke --profile paper", "given twice"),
        ("run static_attention --device cuda", "CUDA was asked for"),
        ("run meta_classification -p datasets cora", "at least two datasets"),
        ("build --profile huge", "choose from smoke, cpu, paper"),
        ("train nothing", "choose from introduction"),
        ("train -p datasets chameleon -p scores dot", "name a chapter"),
        ("run absent.ipynb", "there is no notebook at absent.ipynb"),
        ("train --jobs 0", "jobs should be greater than or equal to 1"),
        ("run static_attention -p lr 0,001", "could be a decimal mark"),
        ("run sparsify_ppi -p threshold 0,1", "could be a decimal mark"),
        ("run static_attention -p scores absent.py:f", "the score absent.py:f cannot be used"),
        ("run static_attention -p seeds", "requires 2 arguments"),
        ("export table2", "the chapter cannot be 'table2'"),
        ("verify --sample 0", "--sample"),
        ("train --job 2", "No such option"),
        ("verify --store .", "has no record"),
        ("audit --edges e.csv --label y --out out", "either --edges with --nodes"),
        ("audit --smiles m.csv --out out", "give --label"),
        ("audit --smiles m.csv --label y --out out", "cannot read m.csv"),
        ("audit --smiles out/summary.json --label y --out out", "would overwrite"),
    ],
)
def test_refusals_come_before_any_work(cli, line, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(runner, "train", lambda *_: pytest.fail("it trained"))
    status, _, messages = cli(*line.split())
    assert status == 2 and message in messages
    assert not list(tmp_path.iterdir())


def test_the_published_chapters_cannot_be_overwritten(cli):
    status, _, messages = cli("run", "method", "--out", ROOT / "book")
    assert status == 2 and "inside the published book" in messages


@pytest.mark.parametrize(
    ("line", "name"), [("run method", "method.html"), ("build", "notebooks/method.ipynb")]
)
def test_a_file_of_the_users_is_never_replaced(cli, tmp_path, line, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    status, _, messages = cli(*line.split(), "--out", tmp_path)
    assert status == 2 and "would be replaced" in messages
    assert (tmp_path / name).read_text() == "mine"


def test_a_dry_run_lists_what_is_missing_and_writes_nothing(cli, tmp_path):
    base = ["train", "static_attention", "--dry-run", "--store", tmp_path / "store"]
    base += ["-p", "datasets", "cora", "-p", "scores", "dot"]
    assert "Nothing is missing" in cli(*base)[1]
    status, out, _ = cli(*base, "-p", "seeds", "103")
    assert status == 0 and "3 x cora transductive dot" in out and "3 runs to train: about" in out
    assert not (tmp_path / "store").exists() and "leaves out" not in out


def test_a_dry_run_says_that_a_search_has_runs_which_are_not_known_yet(cli):
    words = "train comparison --dry-run -p datasets esol -p trials 1 -p epochs 7"
    assert "leaves out what follows a search's trials" in cli(*words.split())[1]


def test_export_replaces_only_its_own_files(cli, tmp_path):
    words = "export", "sparsify_pubmed", "--out", tmp_path
    assert cli(*words)[0] == 0 and cli(*words, "--per-seed")[0] == 0
    (tmp_path / "table4.csv").write_text("mine")
    assert cli(*words)[0] == 2 and (tmp_path / "table4.csv").read_text() == "mine"


@pytest.mark.parametrize("asked", [False, True])
def test_a_build_reads_your_records_only_if_asked(cli, tmp_path, monkeypatch, asked):
    def execute(chapter, values, folder):
        seen.add(values.get("store") or os.environ["ATTNCORE_STORE"])
        notebook = nbformat.v4.new_notebook()
        return write_whole(folder / f"{chapter.name}.ipynb", nbformat.writes(notebook))

    seen, mine = set(), str(tmp_path / "mine")
    write_whole(tmp_path / "mine" / "toy" / "some.jsonl", "")
    monkeypatch.setenv("ATTNCORE_STORE", mine)
    monkeypatch.setattr(site, "execute", execute)
    monkeypatch.setattr(site, "_render", lambda *_, strict: seen.add(strict))
    assert cli("build", "--out", tmp_path / "out", *["--store", mine] * asked)[0] == 0
    assert (mine in seen, True in seen) == (asked, not asked)
