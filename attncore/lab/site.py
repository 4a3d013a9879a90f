"""Execute chapters with papermill, and make HTML of them. The sources are never changed."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import nbformat
import yaml
from nbclient.exceptions import DeadKernelError

import attncore
from attncore.errors import UserError
from attncore.files import book_root, deliver, write_whole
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
book/*.py book/*.toml book/results/*/*.jsonl book/results/*/statistics.json benchmarks/*.py
benchmarks/*.json tests/**/*.py tests/book/*.ipynb tests/released/*.*"""
_DOWNLOADS = "_sources/**/* **/CITATION.cff **/exhibits/*.csv **/exhibits/*.tex **/exhibits/*.svg"
_PLAIN_WARNINGS = (  # with no path and no line of code, as the commands show them
    "--IPKernelApp.code_to_run="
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

    ``as_published`` says that the runs are the book's own, so that its prose must hold.
    """
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # or the kernels' threads wait for each other
    with TemporaryDirectory() as folder, ThreadPoolExecutor(min(default_jobs("cpu"), 4)) as pool:
        made = Path(folder)
        jobs = [pool.submit(execute, find_chapter(c), values, made / "notebooks") for c in chapters]
        try:
            notebooks = [job.result() for job in jobs]
        finally:
            pool.shutdown(cancel_futures=True)
        unmet = [
            f"{path.stem}: {statement}"
            for path in notebooks
            for statement in webpage.noted(nbformat.read(path, 4), UNMET)
        ]
        if unmet and as_published:
            raise UserError("\n".join(["the prose says what the records do not show:", *unmet]))
        _render(made / "html", notebooks, strict=as_published)
        deliver(made, out)
    return out / "html" / "index.html"


def _render(html: Path, notebooks: Iterable[Path], strict: bool) -> None:
    """The site, from the committed chapters or ``notebooks`` in their place.

    ``strict`` makes warnings errors. A reader's reports lack the headings that some links name.
    """
    chapters = {path.stem: path for path in [*CHAPTERS.values(), *notebooks]}
    with TemporaryDirectory() as folder:
        source = _staged(Path(folder), with_buttons=True)
        static = source / "book" / "_static"
        for path in (source / "book").rglob("*.md"):
            path.write_text(webpage.linked(path.read_text("utf-8")), "utf-8")
        for name, path in chapters.items():
            page = webpage.as_page(nbformat.read(path, 4), name, static, "../_static")
            nbformat.write(page, source / "book" / path.name)
        pack_source(static / "attncore.zip")
        for name in ("CITATION.cff", "LICENSE"):
            shutil.copy(book_root() / name, static)
        options = ["-W", "--keep-going"] if strict else []
        shutil.copytree(_sphinx(source, *options), html, dirs_exist_ok=True)
    for path in chapters.values():  # a page's download is the notebook that runs
        shutil.copy(path, html / "_sources" / "book")
    _script_downloads(html)


def run(chapter: Chapter, values: Mapping[str, object], out: Path) -> list[Path]:
    """One executed notebook, and a page of it whose other files are in ``out/NAME_files``."""
    with TemporaryDirectory() as folder:
        made, name = Path(folder, "made"), _page_name(chapter)
        notebook = execute(chapter, values, made)
        source, assets = _staged(Path(folder), with_buttons=False), made / f"{name}_files"
        (source / "_toc.yml").write_text(f"format: jb-book\nroot: '{name}'\n", "utf-8")
        text = _PAGE_LINK.sub(r"\1", notebook.read_text("utf-8"))  # it has no other pages
        page = webpage.as_page(nbformat.reads(text, 4), name, source / "book/_static", "_static")
        nbformat.write(page, source / f"{name}.ipynb")
        shutil.copytree(_sphinx(source), assets)
        shutil.copy(notebook, assets / "_sources" / f"{name}.ipynb")
        _script_downloads(assets)
        html = _ASSET.sub(f"{assets.name}/", (assets / f"{name}.html").read_text("utf-8"))
        notebook.with_suffix(".html").write_text(html, "utf-8")
        deliver(made, out)
    return [out / f"{chapter.name}.{ending}" for ending in ("ipynb", "html")]


def execute(chapter: Chapter, values: Mapping[str, object], folder: Path) -> Path:
    """Run a chapter in a kernel. It gets its glued values, or if varied, becomes a report."""
    import papermill  # slow to import

    os.environ[FOR_SITE] = "1"
    notebook = nbformat.read(chapter.path, 4)
    if chapter.published:
        _add_install_cell(notebook)
    options = {"progress_bar": False, "extra_arguments": ["--log-level=CRITICAL", _PLAIN_WARNINGS]}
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


def _script_downloads(site: Path) -> None:
    """Puts a script beside each text that a page offers. Opened from disk, book.js saves that."""
    for path in _files(_DOWNLOADS, site):
        arguments = json.dumps(path.name), json.dumps(path.read_bytes().decode())
        Path(f"{path}.js").write_text(f"saveText({', '.join(arguments)})", "utf-8")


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


def _staged(folder: Path, with_buttons: bool) -> Path:
    source, config = folder / "source", _config()
    for path in _files(f"_toc.yml {_GUIDE}"):
        write_whole(source / path.relative_to(book_root()), path.read_bytes())
    if with_buttons and config["repository"]["url"]:
        config["launch_buttons"] = {"colab_url": "https://colab.research.google.com"}
        config["html"]["use_repository_button"] = True
        config["sphinx"]["config"]["html_theme_options"]["use_source_button"] = True
    (source / "_config.yml").write_text(yaml.safe_dump(config), "utf-8")
    return source


def _sphinx(source: Path, *options: str) -> Path:
    program = "from jupyter_book.cli.main import main; main()"
    command = [sys.executable, "-c", program, "build", *options, "--all", "-q", "."]
    environment = os.environ | {"PYTHONUTF8": "1"}
    done = subprocess.run(command, cwd=source, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"Jupyter Book failed, or gave a warning:\n{done.stderr[-6000:]}")
    return source / "_build" / "html"
