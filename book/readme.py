"""Copy the first page's opening into the README. `make chapters` runs this."""

import re
from pathlib import Path

import nbformat

from attncore.lab.exhibits import FILES

BOOK = Path(__file__).parent
README, FIGURE = BOOK.parent / "README.md", BOOK / "_static" / "overview.svg"


def generated() -> dict[Path, str]:
    """The page's opening, after its title and first paragraph, and its first picture."""
    cells = nbformat.read(BOOK / "introduction.ipynb", 4).cells
    opening = cells[0].source.split("\n\n", 2)[2]
    image, *_, notes = next(
        cell.outputs
        for cell in cells
        if any("image/png" in o.data for o in cell.get("outputs", []))
    )
    picture = f"![{image.metadata['image/png']['alt']}](book/_static/{FIGURE.name})"
    results = re.sub(r"</?data[^>]*>", "", "\n\n".join([opening, picture]))
    results = re.sub(r"\]\(#[\w-]+\)", "](introduction.ipynb)", results)
    results = re.sub(r"\]\((?!book/)([\w/]+\.(?:ipynb|md))[^)]*\)", r"](book/\1)", results)
    before, rest = README.read_text("utf-8").split("## Results\n")
    page = f"{before}## Results\n\n{results}\n{rest[rest.index(chr(10) + '## ') :]}"
    return {README: page, FIGURE: notes.metadata[FILES]["svg"]}


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content, "utf-8")
