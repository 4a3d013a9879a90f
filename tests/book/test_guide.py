"""The examples in the README, the guide, the docstrings and the chapters' suggestions."""

import doctest
import pkgutil
import re
import runpy
import shlex

import nbformat
import numpy as np
import pytest
import torch
import typer
from chapter_support import book_store, chapter_of_the_guide, write_chapter
from support import ROOT

import attncore
from attncore import cli as command_line
from attncore.cli import app
from attncore.lab.chapters import CHAPTERS, find_chapter
from attncore.runs import runner
from attncore.runs.store import Store

GUIDE = ROOT / "book" / "guide"
TEXTS = {p.stem: p.read_text("utf-8") for p in [ROOT / "README.md", *sorted(GUIDE.glob("*.md"))]}
PROSE = {
    name: "\n".join(c.source for c in nbformat.read(ROOT / f"book/{name}.ipynb", 4).cells)
    for name in CHAPTERS
}
COMMANDS = {
    line.strip(): page
    for page, text in (TEXTS | PROSE).items()
    for line in re.findall(r"^attncore ([^#>\n]+)", text, re.M)
}

DOCUMENTED = re.findall(r"^\.\. auto\w+:: ([\w.]+)", TEXTS["api"], re.M)
FLAGS = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS


def commands(*names):
    lines = [line for line in COMMANDS if line.split()[0] in names]
    return [pytest.param(x, marks=pytest.mark.slow) if "--profile paper" in x else x for x in lines]


@pytest.fixture(autouse=True)
def readers_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ATTNCORE_STORE", str(tmp_path / "store"))
    (tmp_path / "mine.py").write_text(re.search(r"# mine.py\n[^`]+", TEXTS["plugins"])[0])
    write_chapter(tmp_path / "mine.ipynb", chapter_of_the_guide())


@pytest.mark.parametrize("page", [page for page, text in TEXTS.items() if ">>>" in text])
def test_the_python_examples(page):
    example = doctest.DocTestParser().get_doctest(TEXTS[page].replace("```", "\n"), {}, page, "", 0)
    failed, attempted = doctest.DocTestRunner(optionflags=FLAGS).run(example)
    assert attempted and not failed


def test_the_examples_of_the_reference():
    tester, imports = doctest.DocTestRunner(optionflags=FLAGS), {"torch": torch, "np": np}
    for name in DOCUMENTED:
        shown = pkgutil.resolve_name(name)
        for example in doctest.DocTestFinder().find(shown, globs=imports | {"attncore": attncore}):
            tester.run(example)
    assert tester.tries > 15 and not tester.failures


def test_the_reference_has_every_public_name():
    assert set(attncore.__all__) <= {name.split(".")[1] for name in DOCUMENTED}


@pytest.mark.parametrize("line", commands("run", "train"))
def test_a_command_that_trains_is_accepted_and_says_what_it_would_cost(cli, line, monkeypatch):
    read, store = Store._read, book_store()
    monkeypatch.setattr(Store, "_read", lambda _, path: read(store, path))  # each file once
    words = shlex.split(re.sub(r"--(out|scheduler) \S+|--dry-run", "", line))
    status, out, messages = cli("train", *words[1:], "--dry-run")
    assert status == 0, messages
    assert re.search(r"runs? to train: about \d|^Nothing is missing", out)


@pytest.mark.parametrize("line", [line for line in COMMANDS if "mine.py" in line])
def test_the_plugins_of_the_guide_train(cli, line, inline, own_cache):
    _, chapter, *options = [*shlex.split(line), "-p", "epochs", "2"]
    assert cli("train", chapter, *options)[0] == 0 and inline
    status, out, _ = cli("export", chapter, *options)
    assert status == 0 and re.findall(r"mine.py:(\w+)", line)[-1] in out


@pytest.mark.parametrize("line", commands("export"))
def test_export_prints_numbers_or_writes_files(cli, line, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "train", lambda *_: pytest.fail("it trained"))
    status, out, _ = cli(*shlex.split(line))
    if "--out" in line:
        assert all((tmp_path / path).stat().st_size for path in re.findall("Wrote (.+)", out))
        assert "table2.tex" in out and "table2_heads.pdf" in out
    else:
        assert "\ntable8,Cora,concat,0.83,0.8259," in out and "Citeseer" not in out
    assert status == 0


@pytest.mark.data
@pytest.mark.parametrize("line", commands("verify"))
@pytest.mark.slow
def test_verify_agrees(cli, line):
    status, out, _ = cli(*shlex.split(line), "--seed", 0)
    assert status == 0 and out.count(": cora ") == 2 and out.endswith("2 of 2 agree.\n")


@pytest.mark.parametrize("line", [line for line in commands("audit") if "--example" in line][:1])
def test_the_example_audit_gives_an_answer(cli, line):
    status, out, _ = cli(*shlex.split(line), "--seeds=1", "--trials=1", "--epochs=2")
    assert status == 0 and out.startswith("The task is") and "\nDoes attention help? " in out
    assert "report.html" in out


def test_every_command_of_the_program_has_an_example():
    own = {each.callback.__name__ for each in command_line.app.registered_commands}
    assert own == {line.split()[0] for line in COMMANDS}


def test_the_map_names_only_real_exhibits():
    real = {name for chapter in CHAPTERS for name in find_chapter(chapter).exhibits}
    rows = [line for line in TEXTS["exhibits"].splitlines() if line.startswith("| [")]
    assert set(re.findall(r"`(\w+)`", "".join(rows))) <= real


def test_the_readmes_results_are_those_of_the_first_page():
    for path, content in runpy.run_path(str(ROOT / "book" / "readme.py"))["generated"]().items():
        assert path.read_text("utf-8") == content, "run `make chapters`"


def test_the_reference_names_every_flag():
    text = (ROOT / "book" / "guide" / "commands.md").read_text("utf-8")
    flags = [each.opts[0] for each in typer.main.get_command(app).commands["audit"].params]
    assert len(flags) > 15 and [flag for flag in flags if f"`{flag}`" not in text] == []


def test_the_guides_recipe_for_graphsage_runs():
    page = (ROOT / "book" / "guide" / "faster_sage.md").read_text("utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(code.replace("2000, 60, 30", "200, 2, 2"), names := {})
    assert len(names["table"]) == 5
    assert names["sparse"].num_edges == round(0.2 * names["data"].num_edges)
