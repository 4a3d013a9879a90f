"""A reader's run of one of the book's chapters as a lab report: what changed, and what moved."""

import re

from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell

from attncore.lab.exhibits import CHANGED, COMPARED, IDLE, OVERTURNED, Contrast
from attncore.lab.notebooks import exhibit_names
from attncore.markup import counted, folded, markdown_table

_MOST_EXHIBITS, _MOST_NUMBERS = 3, 4  # in the summary; every verdict that moved is listed
_HEADING = re.compile(r"^```.*?^```|^#+ ([^\n]+)", re.MULTILINE | re.DOTALL)  # or code, to skip
_WITHIN_PAGE = re.compile(r"\[([^\[\]]+)\]\(#[\w-]+\)")


def rewrite(notebook: NotebookNode, chapter: str) -> None:
    """Put a summary first, then the code cells, and last the book's prose, untouched and folded."""
    prose = "\n\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    title, _, prose = prose.partition("\n")
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    code = [cell for cell in code if "book-only" not in cell.metadata.get("tags", [])]
    opening = [f"# Your run: {title.lstrip('# ')}"]
    for cell in code:
        notes = [each for each in cell.outputs if CHANGED in each.get("metadata", {})]
        opening += [each.data["text/markdown"] for each in notes]
        idle = [each for each in cell.outputs if IDLE in each.get("metadata", {})]
        cell.outputs = [each for each in cell.outputs if each not in notes + idle]
        cell.metadata["tags"] = list(dict.fromkeys([*cell.metadata.get("tags", []), "hide-input"]))
    opening += ["## What moved most", *_summary(code, chapter), "## Your results"]
    # Some headings are findings too, so they fold away with the rest.
    prose = _HEADING.sub(lambda found: f"**{found[1]}**" if found[1] else found[0], prose)
    text = folded("It describes the published runs, not yours", _WITHIN_PAGE.sub(r"\1", prose))
    closing = new_markdown_cell(f"## The book's text\n\n{text}")
    notebook.cells = [new_markdown_cell("\n\n".join(opening)), *code, closing]


def _summary(cells: list[NotebookNode], chapter: str) -> list[str]:
    """A short table for each of the exhibits that moved furthest."""
    seen: set[Contrast] = set()  # two exhibits may show the same number
    tables = []
    for cell in cells:
        names = exhibit_names(cell.metadata.get("tags", []))
        for output in (each for each in cell.outputs if COMPARED in each.get("metadata", {})):
            caption, rows = output.metadata[COMPARED]
            found = [each for row in rows if (each := Contrast(*row)) not in seen]
            seen.update(found)
            link = f" [See all](#{chapter}-{names[0]})" if names else ""
            if moved := sorted((c for c in found if c.shift), key=lambda c: -c.shift):
                tables.append((moved[0].shift, f"{caption}{link}\n\n{_table(moved)}"))
    if not seen:
        return ["No mean or claim here pairs with one of the book's, so there is nothing to rank."]
    tables.sort(key=lambda each: -each[0])
    differing = sum(each.shift > 0 for each in seen)
    count = f"You differ from the book in {differing:,} of {counted(len(seen), 'shared result')}."
    count += " A small difference may be the luck of the seeds." * bool(differing)
    return [count, *(table for _, table in tables[:_MOST_EXHIBITS])]


def _table(moved: list[Contrast]) -> str:
    shown = [c for n, c in enumerate(moved) if n < _MOST_NUMBERS or c.shift >= OVERTURNED]
    return markdown_table(["", "Yours", "Published"], ([c.label, c.yours, c.book] for c in shown))
