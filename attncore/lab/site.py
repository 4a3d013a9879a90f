"""Execute chapters with papermill, and make HTML of them. The sources are never changed."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock
from zipfile import ZIP_DEFLATED, ZipFile

import nbformat
import yaml
from nbclient.exceptions import DeadKernelError

import attncore
from attncore.errors import UserError
from attncore.files import book_root, deliver, scratch_folder, write_whole
from attncore.lab import report, webpage
from attncore.lab.chapters import CHAPTERS, Chapter, find_chapter
from attncore.lab.exhibits import CHANGED, FOR_SITE, UNMET
from attncore.runs.workers import default_jobs

_PAGE_LINK = re.compile(r"\[([^\[\]]+)\]\([\w/.]+\.(?:ipynb|md)(?:#[\w-]+)?\)")
_ASSET = re.compile(r'(?<==")(?=_static/|_images/|_sources/|search\w*\.|genindex\.)|(?<=root=")\./')
# What the site may publish, besides the chapters and the package.
_GUIDE = "book/guide/**/*.md book/guide/speed/* book/_static/*.css book/_static/*.js"
_PROJECT = f"""CHANGELOG.md CITATION.cff LICENSE Makefile README.md _config.yml _toc.yml
build_hook.py environment.yml pyproject.toml requirements.txt {_GUIDE} book/_static/*.svg
book/*.py book/experiments/*.py book/*.toml book/results/*/*.jsonl book/results/*/statistics.json
book/results/*.csv benchmarks/*.py benchmarks/*.json tests/**/*.py tests/book/*.ipynb
tests/released/*.*"""
_DOWNLOADS = "_sources/**/* **/CITATION.cff **/exhibits/*.csv **/exhibits/*.tex **/exhibits/*.svg"
_RARE_COLLECTIONS = "__import__('gc').set_threshold(100_000)"  # the usual take a fifth of the time
_PLAIN_WARNINGS = (  # with no path and no line of code, as the commands show them
    "__import__('warnings').formatwarning = lambda message, *_, **__: f'Warning: {message}\\n'"
)
_INSTALL = """import sys

if "google.colab" in sys.modules:  # {hint}
    %pip install --quiet "{source}"
"""


def build(
    chapters: Iterable[str], out: Path, values: Mapping[str, object], as_published: bool
) -> Path:
    """Run the chapters into ``out/notebooks``, and build the whole site in ``out/html``.

    ``as_published`` reads the book's own runs alone, so that its prose must hold.
    """
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # or the kernels' threads wait for each other
    with (
        scratch_folder() as made,
        scratch_folder() as empty,
        mock.patch.dict(os.environ, {"ATTNCORE_STORE": str(empty)} if as_published else {}),
        ThreadPoolExecutor(min(default_jobs("cpu"), 4)) as pool,
    ):
        execute_one = partial(execute, values=values, folder=made / "notebooks")
        notebooks = list(pool.map(execute_one, map(find_chapter, chapters)))
        unmet = [
            f"{path.stem}: {statement}"
            for path in notebooks
            for statement in webpage.noted(nbformat.read(path, 4), UNMET)
        ]
        if unmet and as_published:
            raise UserError("\n".join(["the prose says what the records do not show:", *unmet]))
        pages = {f"book/{path.stem}": path for path in [*CHAPTERS.values(), *notebooks]}
        # A reader's reports lack the headings that some links name, so they get warnings.
        _render(pages, made / "html", strict=as_published)
        deliver(made, out)
    return out / "html" / "index.html"


def run(chapter: Chapter, values: Mapping[str, object], out: Path) -> list[Path]:
    """One executed notebook, and a page of it whose other files are in ``out/NAME_files``."""
    with scratch_folder() as made:
        name, notebook = _page_name(chapter), execute(chapter, values, made)
        _render({name: notebook}, assets := made / f"{name}_files")
        html = _ASSET.sub(f"{assets.name}/", (assets / f"{name}.html").read_text("utf-8"))
        write_whole(notebook.with_suffix(".html"), html)
        deliver(made, out)
    return [out / f"{chapter.name}.{ending}" for ending in ("ipynb", "html")]


def execute(chapter: Chapter, values: Mapping[str, object], folder: Path) -> Path:
    """Run a chapter in a kernel. It gets its glued values, or if varied, becomes a report."""
    import papermill  # slow to import

    os.environ[FOR_SITE] = "1"
    notebook = nbformat.read(chapter.path, 4)
    if chapter.published:
        _add_install_cell(notebook)
    start = f"--IPKernelApp.code_to_run={_RARE_COLLECTIONS}; {_PLAIN_WARNINGS}"
    options = {"progress_bar": False, "extra_arguments": ["--log-level=CRITICAL", start]}
    try:
        notebook = papermill.execute_notebook(
            notebook, None, dict(values), kernel_name="python3", language="python", **options
        )
    except papermill.PapermillExecutionError as error:
        raise UserError(f"chapter {chapter.name} failed: {error.ename}: {error.evalue}") from error
    except DeadKernelError as error:
        raise UserError(
            f"the kernel of chapter {chapter.name} died, perhaps for lack of memory. Finished runs "
            "are saved, so run the same command again"
        ) from error
    notebook.metadata.pop("papermill", None)  # its times and paths
    notebook.metadata["language_info"] = {"name": "python", "pygments_lexer": "ipython3"}
    for cell in notebook.cells:
        cell.metadata = {"tags": tags} if (tags := cell.metadata.get("tags")) else {}
    if webpage.noted(notebook, CHANGED):
        report.rewrite(notebook, _page_name(chapter))
    else:
        webpage.fill_prose(notebook)
    path = write_whole(folder / f"{chapter.name}.ipynb", nbformat.writes(notebook) + "\n")
    print(f"Executed {chapter.name}", file=sys.stderr, flush=True)
    return path


def pack_source(path: Path) -> None:
    """The project as a checkout has it. A wheel keeps the package apart from the rest."""
    root, package = book_root(), Path(attncore.__file__).resolve().parent
    found = {each.relative_to(root): each for each in [*_files(_PROJECT), *CHAPTERS.values()]}
    for each in _files("**/*.py **/*.html **/*.json **/SHA256SUMS", package):
        if "_site" not in each.relative_to(package).parts:
            found[each.relative_to(package.parent)] = each
    with ZipFile(path, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, each in sorted(found.items()):
            archive.write(each, "attncore" / name)


def _files(patterns: str, root: Path | None = None) -> list[Path]:
    """The files that match, leaving out hidden ones such as Jupyter's checkpoints."""
    root = root or book_root()
    found = [each for pattern in patterns.split() for each in root.glob(pattern) if each.is_file()]
    return [each for each in found if "/." not in f"/{each.relative_to(root).as_posix()}"]


def _page_name(chapter: Chapter) -> str:
    return re.sub(r"\W", "_", chapter.name)


def _config() -> dict[str, Any]:
    return yaml.safe_load((book_root() / "_config.yml").read_bytes())


def _add_install_cell(notebook: nbformat.NotebookNode) -> None:
    """After the parameters. It installs the library alone, which is all that a chapter needs."""
    extras, url = "[molecules]", _config()["repository"]["url"]
    source = f"attncore{extras} @ git+{url}" if url else f"./attncore.zip{extras}"
    hint = "which lacks attncore" if url else 'first upload the archive from "Cite and download"'
    code = _INSTALL.format(source=source, hint=hint).strip()
    cells = [cell for cell in notebook.cells if "install" not in cell.metadata.get("tags", [])]
    place = next(n for n, cell in enumerate(cells) if cell.cell_type == "code") + 1
    cell = nbformat.v4.new_code_cell(code, id="install", metadata={"tags": ["install"]})
    notebook.cells = [*cells[:place], cell, *cells[place:]]


def _render(pages: Mapping[str, Path], html: Path, strict: bool = False) -> None:
    """Build notebooks into the pages that name them: one alone, or else the book's with the guide.

    ``strict`` makes warnings errors.
    """
    alone = len(pages) == 1
    with scratch_folder() as source:
        static = source / "book" / "_static"
        for path in _files(f"_config.yml _toc.yml {_GUIDE}"):
            write_whole(source / path.relative_to(book_root()), path.read_bytes())
        if alone:
            write_whole(source / "_toc.yml", f"format: jb-book\nroot: '{min(pages)}'\n")
        else:
            _complete_book(source)
        for name, path in pages.items():
            text, address = path.read_text("utf-8"), "_static" if alone else "../_static"
            notebook = nbformat.reads(_PAGE_LINK.sub(r"\1", text) if alone else text, 4)
            page = webpage.as_page(notebook, Path(name).name, static, address)
            nbformat.write(page, source / f"{name}.ipynb")
        shutil.copytree(_sphinx(source, strict), html)
    for name, path in pages.items():  # a page's download is the notebook that runs
        shutil.copy(path, html / "_sources" / f"{name}.ipynb")
    for path in _files(_DOWNLOADS, html):  # opened from disk, book.js can save only from a script
        arguments = json.dumps(path.name), json.dumps(path.read_bytes().decode())
        Path(f"{path}.js").write_text(f"saveText({', '.join(arguments)})", "utf-8")


def _complete_book(source: Path) -> None:
    """Add what only the whole site has: the guide's links, its downloads, and buttons to GitHub."""
    for path in (source / "book").rglob("*.md"):
        write_whole(path, webpage.linked(path.read_text("utf-8")))
    pack_source(source / "book" / "_static" / "attncore.zip")
    for name in ("CITATION.cff", "LICENSE"):
        shutil.copy(book_root() / name, source / "book" / "_static")
    if (config := _config())["repository"]["url"]:
        config["launch_buttons"] = {"colab_url": "https://colab.research.google.com"}
        config["html"]["use_repository_button"] = True
        config["sphinx"]["config"]["html_theme_options"]["use_source_button"] = True
        write_whole(source / "_config.yml", yaml.safe_dump(config))


def _sphinx(source: Path, strict: bool) -> Path:
    program = f"{_RARE_COLLECTIONS}; from jupyter_book.cli.main import main; main()"
    options = ["-W", "--keep-going"] if strict else []
    command = [sys.executable, "-c", program, "build", *options, "--all", "-q", "."]
    environment = os.environ | {"PYTHONUTF8": "1"}
    done = subprocess.run(command, cwd=source, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"Jupyter Book failed, or gave a warning:\n{done.stderr[-6000:]}")
    return source / "_build" / "html"
