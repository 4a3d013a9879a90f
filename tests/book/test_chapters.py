"""The chapters as readers run them."""

import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace

import nbformat
import numpy as np
import papermill
import pytest
from chapter_support import chapter_of_the_guide, write_chapter
from nbclient.exceptions import DeadKernelError
from support import COMMAND, ROOT, toy_graphs

from attncore.data.catalog import DATASETS
from attncore.errors import UserError
from attncore.lab import export, site, style, webpage
from attncore.lab.chapters import CHAPTERS, find_chapter
from attncore.lab.exhibits import UNMET
from attncore.lab.parameters import Parameters, parse
from attncore.lab.study import Study
from attncore.runs.store import Store

GUIDE = "".join(path.read_text("utf-8") for path in (ROOT / "book" / "guide").glob("*.md"))


def read(path):
    return nbformat.read(path, as_version=4)


def published_files():
    return {path: path.stat().st_mtime_ns for path in (ROOT / "book").rglob("*.*[bl]")}


def assigned(cells):
    """The names that the cells bind at their top level."""
    steps = [step for cell in cells for step in ast.parse(cell.source).body]
    names = {step.name for step in steps if isinstance(step, ast.FunctionDef)}
    nodes = [n for step in steps if not isinstance(step, ast.FunctionDef) for n in ast.walk(step)]
    inner = {n for each in nodes if isinstance(each, ast.comprehension) for n in ast.walk(each)}
    for node in set(nodes) - inner:
        if isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_a_chapter_can_be_run_again_in_jupyter(chapter):
    """So no cell may reuse the name of a parameter, or of something that its plan may need."""
    found = find_chapter(chapter)
    assert parse({}, found.defaults) == Parameters()
    cells = [cell for cell in found.cells if not {"parameters", "install"} & set(cell.tags)]
    defined = assigned(cell for cell in cells if "definitions" in cell.tags)
    later = assigned(cell for cell in cells if "definitions" not in cell.tags)
    assert (defined | later) & set(found.defaults) == set() == defined & later


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_a_committed_chapter_is_executed_and_its_prose_holds(chapter):
    notebook, text = read(CHAPTERS[chapter]), CHAPTERS[chapter].read_text("utf-8")
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    assert not re.search(r'"papermill"|"/(home|tmp|Users|root|work)/', text)
    assert webpage.noted(notebook, UNMET) == [] and "%pip install" in text
    webpage.fill_prose(notebook)
    assert notebook == read(CHAPTERS[chapter]), "run `make chapters`"


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_a_chapter_imports_only_names_that_the_guide_shows(chapter):
    cells = [cell for cell in find_chapter(chapter).cells if "install" not in cell.tags]
    for node in (node for cell in cells for node in ast.walk(ast.parse(cell.source))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("attncore"):
            assert node.module.count(".") < 2
            assert [n.name for n in node.names if not re.search(rf"\b{n.name}\b", GUIDE)] == []


def test_prose_that_the_records_contradict_stops_the_build(tmp_path, monkeypatch):
    def execute(chapter, values, folder):
        notebook = read(chapter.path)
        failed = nbformat.v4.new_output("display_data", metadata={UNMET: "pigs fly"})
        notebook.cells.append(nbformat.v4.new_code_cell(outputs=[failed]))
        nbformat.write(notebook, tmp_path / "method.ipynb")
        return tmp_path / "method.ipynb"

    monkeypatch.setattr(site, "execute", execute)
    with pytest.raises(UserError, match="method: pigs fly"):
        site.build(["method"], tmp_path / "out", {}, as_published=True)


def test_the_source_archive_takes_no_stray_file(tmp_path, monkeypatch):
    strays = ["secrets.env", "notes.md", "book/draft.ipynb", "book/keys.txt", "tests/data.csv"]
    for name in [*strays, "README.md", "book/recipes.toml"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setattr(site, "book_root", lambda: tmp_path)
    monkeypatch.setattr(site, "CHAPTERS", {})
    site.pack_source(tmp_path / "a.zip")
    names = zipfile.ZipFile(tmp_path / "a.zip").namelist()
    outside = [name for name in names if not name.startswith("attncore/attncore/")]
    assert outside == ["attncore/README.md", "attncore/book/recipes.toml"]


@pytest.mark.slow
def test_the_costliest_chapters_on_a_small_ppi(cli, inline, own_cache, tmp_path, monkeypatch):
    chapters = ["control_genes", "control_frozen", "control_gaps", "control_no_teacher"]
    toy = toy_graphs("multilabel", graphs=3, size=200)  # whose genes then recur
    toy = replace(toy, x=np.tile(toy.x[:200], (3, 1)), y=np.tile(toy.y[:200], (3, 1)))
    monkeypatch.setitem(DATASETS, "ppi", replace(DATASETS["ppi"], read=lambda: toy))
    monkeypatch.chdir(tmp_path)
    before = published_files()
    chosen = {"profile": "smoke", "store": "store", "datasets": "ppi", "scores": "concat"}
    options = [word for pair in chosen.items() for word in ("-p", *pair)]
    status, _, messages = cli("train", *chapters, *options)
    assert status == 0, messages
    studies = [Study(find_chapter(each), parse(chosen), Store("store")) for each in chapters]
    exhibits = [each for study in studies for each in study.exhibits()]
    table = export.table(studies)
    assert all(table["exhibit"].str.startswith(chapter).any() for chapter in chapters)
    assert not table.duplicated(["exhibit", "row", "column"]).any()
    assert not [each.name for each in exhibits if "not run yet" in each.small_print()]
    assert all(b"<svg" in style.render(each.draw, "svg")[0] for each in exhibits if each.draw)
    assert published_files() == before


@pytest.mark.data
@pytest.mark.slow
def test_run_trains_what_is_missing_and_leaves_a_page_that_explains_itself(tmp_path):
    before = published_files()
    line = "run static_attention -p datasets cora -p scores concat -p seeds 2 -p dropout 0,0.3"
    command = [*COMMAND, *line.split(), "-p", "epochs", "4", "--jobs", "1", "--store", "s"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "dropout takes 2 values" in done.stderr, done.stderr
    out = tmp_path / "_build" / "runs" / "static_attention"
    assert "- `dropout`: 0.0, 0.3" in read(out / "static_attention.ipynb").cells[0].source
    page = (out / "static_attention.html").read_text("utf-8")
    assert all(words in page for words in ["dropout 0.3", "paper 0.0083", "published 0.0119"])
    assert "Citeseer (" not in page and "not run yet" not in page
    assert "do not show" not in page and "static_attention-table2_heads-2.svg" in page
    assets = re.findall(r'(?:href|src|srcset)="(static_attention_files/[^"?#]+)', page)
    assert assets and all((out / each).is_file() for each in assets) and '="_static' not in page
    ours = {".attncore.json", *(f"static_attention{e}" for e in (".ipynb", ".html", "_files"))}
    assert {path.name for path in out.iterdir()} == ours
    assert (out / re.search(r'href="([^"]+table2\.csv)"', page)[1]).read_text().count("\n") == 5
    assert len(list(Store(tmp_path / "s", published=False))) == 4
    assert published_files() == before


def test_plain_papermill_refuses_a_misspelled_parameter():
    with pytest.raises(papermill.PapermillExecutionError, match="no parameter 'seedz'"):
        papermill.execute_notebook(ROOT / "book/static_attention.ipynb", None, {"seedz": 1})


def test_a_dead_kernel_is_a_message(cli, monkeypatch, tmp_path):
    def die(*_, **__):
        raise DeadKernelError("Kernel died")

    monkeypatch.setattr(papermill, "execute_notebook", die)
    status, _, messages = cli("run", "method", "--out", tmp_path)
    assert status == 2 and "run the same command again" in messages


@pytest.mark.slow
def test_a_changed_slope_makes_nbval_fail(tmp_path):
    shutil.copytree(ROOT / "attncore", tmp_path / "attncore")
    for name in ("book/method.ipynb", "_toc.yml"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "book").symlink_to(ROOT / "book")
    (path,) = [p for p in tmp_path.rglob("*.py") if "\nSLOPE = 0.2" in p.read_text("utf-8")]
    path.write_text(path.read_text("utf-8").replace("\nSLOPE = 0.2", "\nSLOPE = 0.5"), "utf-8")
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "method.ipynb"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and "Cell outputs differ" in done.stdout


@pytest.mark.data
def test_the_guides_chapter_plans_trains_and_shows_a_claim_from_the_wheel(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert any(name.endswith("templates/page.html") for name in wheel.namelist())
    where = {"last": "import warnings\nprint(attncore.__file__)\nwarnings.warn('take care')"}
    write_chapter(tmp_path / "mine.ipynb", chapter_of_the_guide() | where)
    line = "run mine.ipynb -p seeds 2 -p epochs 3 -p jobs 1 --store store --out out"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(
        [*COMMAND, *line.split()], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert len(list(Store(tmp_path / "store", published=False))) == 4
    page = (tmp_path / "out" / "mine.html").read_text("utf-8")
    assert str(tmp_path / "site") in page and 'class="verdict ' in page
    assert re.search(r'<data value="one_head">0\.\d{3}</data>', page)
    assert "These runs do not show that one head learns the task" in page
    assert "Warning: take care" in page and "ipykernel_" not in page
    assert not re.search("published runs|paper.s recipe", page)
