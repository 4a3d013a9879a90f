"""An executed notebook as a page: prose first, with anchors, downloads and figures for phones."""

import copy
import html
import re
from collections.abc import Iterator
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any

from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell

from attncore.errors import UserError
from attncore.lab.chapters import CHAPTERS, find_chapter
from attncore.lab.exhibits import FILES, GLUED, UNMET
from attncore.lab.notebooks import exhibit_names
from attncore.markup import plain

_LONGEST_SHOWN = 16  # lines of an exhibit's code; longer code folds away
_UNSEEN = {"parameters", "injected-parameters", "install", "remove-cell"}
_DOWNLOADS = {"svg": "SVG", "csv": "Data (CSV)", "tex": "LaTeX"}
_SLOT = re.compile(r'\{glue:text\}`(\w+)`|<data value="(\w+)">.*?</data>')  # unfilled, or filled


def as_page(notebook: NotebookNode, chapter: str, static: Path, address: str) -> NotebookNode:
    """Its files go into the folder ``static``, which the page reaches at ``address``."""
    page, cells, notices = copy.deepcopy(notebook), [], []
    for place, cell in enumerate(page.cells):
        tags = set(cell.metadata.get("tags", []))
        if cell.cell_type == "markdown":
            cells.append(new_markdown_cell(linked(cell.source)))
        elif cell.cell_type == "code" and not tags & _UNSEEN:
            names = exhibit_names(cell.metadata.get("tags", []))
            stem = f"exhibits/{chapter}-{names[0] if names else place}"
            cell.outputs = [each for each in cell.outputs if GLUED not in each.get("metadata", {})]
            prose = list(_prose(cell, static / stem, f"{address}/exhibits"))
            long = names and cell.source.count("\n") >= _LONGEST_SHOWN
            if tags & {"numbers", "remove-input"}:
                tags = tags - {"hide-input"} | {"remove-input"}
            elif long or "definitions" in tags:
                tags.add("hide-input")
            what = "definitions" if "definitions" in tags else "code"
            prompts = {f"code_prompt_{v}": f"{v.title()} the {what}" for v in ("show", "hide")}
            cell.metadata |= {"tags": sorted(tags), "mystnb": prompts | _alt(cell)}
            if cell.outputs or "remove-input" not in tags:
                cells.append(cell)
            if "open_study(" in cell.source and not names:
                notices += prose
            elif prose:
                anchors = "\n".join(f"({chapter}-{name})=" for name in names)
                cells.append(
                    new_markdown_cell(linked("\n\n".join([*_index(prose), anchors, *prose])))
                )
    if unmet := noted(notebook, UNMET):
        notices.append(
            "These runs do not show that:\n\n" + "\n".join(f"- {each}" for each in unmet)
        )
    if notices:  # go right under the title
        title, _, rest = cells[0].source.partition("\n")
        cells[0].source = "\n\n".join([title, ":::{note}", *notices, ":::", rest])
    page.cells = cells
    return page


def noted(notebook: NotebookNode, key: str) -> list[Any]:
    """What the outputs' metadata hold under one key."""
    outputs = [each for cell in notebook.cells for each in cell.get("outputs", [])]
    return [each.metadata[key] for each in outputs if key in each.get("metadata", {})]


def fill_prose(notebook: NotebookNode) -> None:
    """Write each glued value into the Markdown, so that the notebook reads well anywhere."""
    values = {name: value for each in noted(notebook, GLUED) for name, value in each.items()}

    def filled(slot: re.Match[str]) -> str:
        if (name := slot[1] or slot[2]) not in values:
            raise UserError(f"the prose asks for {name!r}, and no cell glues that")
        return f'<data value="{name}">{plain(values[name])}</data>'

    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = _SLOT.sub(filled, cell.source)


def linked(markdown: str) -> str:
    """Points a link such as ``light_gat.ipynb#table5`` at that exhibit's anchor.

    One to a claim, as ``#claim-costs_fall``, becomes HTML, since Sphinx does not know its anchor.
    """

    def target(link: re.Match[str]) -> str:
        known = link[1] in CHAPTERS and link[2] in find_chapter(link[1]).exhibits
        return f"](#{link[1]}-{link[2]})" if known else link[0]

    to_claim = r"\[([^]]+)\]\((\w+)\.ipynb(#claim-\w+)\)"
    markdown = re.sub(to_claim, r'<a href="\2.html\3">\1</a>', markdown)
    return re.sub(r"\]\((?:\.\./)?(\w+)\.ipynb#(\w+)\)", target, markdown)


def _prose(cell: NotebookNode, first: Path, folder: str) -> Iterator[str]:
    """Takes each Markdown output out of the cell, with the picture that it explains.

    The first one's files are named after ``first``, whose folder the page reaches at ``folder``.
    """
    outputs = [each for each in cell.outputs if "text/markdown" in each.get("data", {})]
    for number, output in enumerate(outputs, 1):
        stem = first.with_name(f"{first.name}-{number}") if number > 1 else first
        address = f"{folder}/{stem.name}"
        files, place = output.metadata.get(FILES, {}), cell.outputs.index(output)
        cell.outputs.remove(output)
        stem.parent.mkdir(parents=True, exist_ok=True)
        for ending, text in files.items():
            Path(f"{stem}.{ending}").write_text(text, "utf-8")
        if "svg" in files:
            alt = html.escape(cell.outputs.pop(place - 1).metadata["image/png"]["alt"])
            yield (  # in a directive, since raw HTML cannot take an anchor
                '```{container} picture\n<picture><source media="(max-width: 600px)" '
                f'srcset="{address}.phone.svg"><img src="{address}.svg" alt="{alt}">'
                "</picture>\n```"
            )
        if "js" in files:
            library = package_files("plotly") / "package_data" / "plotly.min.js"
            (stem.parent / library.name).write_bytes(library.read_bytes())
            scripts = f"{folder}/{library.name}", f"{address}.js", f"{folder}/../explorer.js"
            tags = "".join(f'<script defer src="{script}"></script>' for script in scripts)
            yield f'<div id="explorer"><noscript>This needs scripts.</noscript></div>{tags}'
            continue
        yield output.data["text/markdown"]
        links = [
            f'<a download href="{address}.{e}">{w}</a>' for e, w in _DOWNLOADS.items() if e in files
        ]
        if links:
            yield f'<p class="downloads">Download: {" · ".join(links)}</p>'


def _index(prose: list[str]) -> Iterator[str]:
    """So that a search for "Figure 5" finds that figure first."""
    for kind, numbers in re.findall(r"<small>\*\*(Table|Figure)s? (.+?)\.\*\*", "\n".join(prose)):
        yield from (f"```{{index}} ! {kind} {n}\n```" for n in re.findall(r"\d+", numbers))


def _alt(cell: NotebookNode) -> dict[str, object]:
    """The alt text of a picture that is no exhibit, where Sphinx reads it."""
    found = [each.get("metadata", {}).get("image/png", {}).get("alt") for each in cell.outputs]
    return {"image": {"alt": alt}} if (alt := next(filter(None, found), "")) else {}
