"""Text and tables as Markdown, CSV and LaTeX, in which a user's text stays text."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence

import pandas as pd

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"},
    **{"±": r"$\pm$", "†": r"$^\dagger$", "–": "--", "−": "$-$", "’": "'", "*": "{*}"},
}


def plain(text: object) -> str:
    """Text that Markdown will show as it is."""
    return re.sub(r"[\\`*|<>\[\]$&]|\b_|_\b", lambda mark: f"\\{mark[0]}", str(text))


def unmarked(markdown: str) -> str:
    """A line of Markdown as it reads, without its links, emphasis or escapes."""
    return re.sub(r"\\(\W|_)|\[(.*?)\]\(.*?\)|\*\*|`|\B\*(\w.*?)\*", r"\1\2\3", markdown)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A narrow cell may break before a ``±``, and never after it."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines).replace(" ± ", " ±&nbsp;")


def folded(summary: str, markdown: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{markdown}\n\n</details>"


def number(value: object, form: str) -> str:
    """``format``, but the order of a sum cannot tip a tie such as 0.7795 either way."""
    return format(float(f"{value:.12g}") if isinstance(value, float) else value, form)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _quoted(item: object) -> str:
    return repr(item[:60] + "..." if isinstance(item, str) and item[63:] else item)


def listed(items: Sequence[object], most: int = 5, spelt: Callable[[object], str] = _quoted) -> str:
    """The first few of ``items``, and how many more there are."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(spelt, items[:most])) + more


def csv(frame: pd.DataFrame) -> str:
    """A label that a spreadsheet would run as a formula gets an apostrophe."""
    text = frame.select_dtypes(exclude=["number", "bool"])
    labels = {
        c: text[c].astype(str).str.replace(r"^(?=[=+\-@])(?!-[\d.]+$)", "'", regex=True)
        for c in text
    }
    return frame.assign(**labels).to_csv(index=False, float_format="%.10g", lineterminator="\n")


def latex(
    grid: pd.DataFrame, caption: str, label: str, bold: Iterable[tuple[str, str]] = ()
) -> str:
    """A ``table`` that shrinks to fit its column, with the cells at some places in ``bold``."""
    cells = grid.map(_escaped)
    for place in bold:
        cells.loc[place] = f"\\textbf{{{cells.loc[place]}}}"
    grid = cells.T if len(grid.columns) > max(len(grid), 6) else cells
    escaped = grid.rename(index=_escaped, columns=_escaped)
    tabular = escaped.style.to_latex(column_format="l" + "r" * len(grid.columns), hrules=True)
    lines = [
        "% Needs \\usepackage{booktabs, graphicx}\n\\begin{table}\n\\centering",
        caption and f"\\caption{{{_escaped(caption)}}}",
        label and f"\\label{{tab:{label}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        f"{tabular.strip()}}}\n\\end{{table}}\n",
    ]
    return "\n".join(filter(None, lines))


def _escaped(text: str) -> str:
    signed = re.sub(r"(?<![^\s(])-(?=\d)", "−", text)
    return "".join(_LATEX.get(mark, mark) for mark in signed)
