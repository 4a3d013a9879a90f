"""Tables and figures: their numbers, for export, and how a notebook shows them."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from attncore.data.graphs import Array
from attncore.report.names import DAGGER, NOT_RUN, counted
from attncore.report.provenance import provenance
from attncore.study.arms import Arm, Reading
from attncore.study.chapter import Study
from attncore.study.paper import Quoted

COLUMNS = ["exhibit", "row", "column", "paper", "mean", "std", "runs"]
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.markersize": 4.5,
    "errorbar.capsize": 2,
    "savefig.facecolor": "white",  # so that a dark page does not show through
}


@dataclass(frozen=True, eq=False)
class Cell:
    """One number of an exhibit: a value from each run, and the paper's value if it gives one."""

    row: str
    column: str
    values: Array
    paper: Quoted | None = None
    arm: Arm | None = None
    digits: int = 3
    unit: str = "run"  # what each value comes from; "" for a value that is counted once

    @property
    def mean(self) -> float:
        return float(self.values.mean()) if len(self.values) else np.nan

    @property
    def std(self) -> float:
        """The sample standard deviation, which one value does not have."""
        return float(self.values.std(ddof=1)) if len(self.values) > 1 else np.nan

    @property
    def count(self) -> str:
        """Such as "3 runs"; empty if there is nothing to count."""
        return counted(len(self.values), self.unit) if self.unit and len(self.values) else ""

    def __str__(self) -> str:
        ours, small = self._number(self.mean, self.std), []
        if not len(self.values):
            ours = "diverged" if self.arm and self.arm.diverged else f"*{NOT_RUN}*"
        elif self.count:
            small.append(self.count)
        if self.arm and self.arm.unconverged:
            ours += f"&nbsp;{DAGGER}"
        if self.arm and self.arm.diverged and len(self.values):
            small.append(f"**{self.arm.diverged} diverged**")
        if self.paper:
            small.insert(0, f"paper {self._number(*self.paper)}")
        return ours + "".join(f"<br><small>{line}</small>" for line in small)

    def _number(self, mean: float, std: float | None) -> str:
        spread = f"&nbsp;±&nbsp;{std:,.{self.digits}f}" if std and std == std else ""
        return f"{round(mean, self.digits) + 0.0:,.{self.digits}f}{spread}"


def cell(
    row: str, column: str, arm: Arm, read: Reading, paper: Quoted | None = None, digits: int = 3
) -> Cell:
    return Cell(row, column, arm.values(read), paper, arm, digits)


@dataclass(frozen=True)
class Text:
    """Markdown that is computed from records, so that it cannot outlive them."""

    markdown: str

    def _repr_markdown_(self) -> str:
        return self.markdown

    def __repr__(self) -> str:
        return self.markdown


@dataclass(frozen=True, eq=False)
class Exhibit:
    """A table, or with ``draw`` a figure. ``name`` is what the export calls it."""

    name: str
    caption: str
    study: Study
    cells: Sequence[Cell] = ()
    draw: Callable[[Any], None] | None = None  # on a Matplotlib figure
    alt: str = ""
    size: tuple[float, float] = (7.5, 3.2)
    arms: Sequence[Arm] = field(default_factory=list)  # besides those of the cells
    show: Callable[[Cell], str] = str
    widest: int = 4  # columns side by side

    def frame(self) -> pd.DataFrame:
        """The cells that have a value, as the export gives them."""
        rows = [
            (self.name, c.row, c.column, c.paper and c.paper.mean, c.mean, c.std, len(c.values))
            for c in self.cells
            if len(c.values)
        ]
        return pd.DataFrame(rows, columns=COLUMNS).astype({"paper": float})

    @property
    def all_arms(self) -> list[Arm]:
        return list(dict.fromkeys([*self.arms, *(c.arm for c in self.cells if c.arm)]))

    def markdown(self) -> str:
        """The caption and where the numbers come from, and a table's cells."""
        origin = provenance(self.study.parameters.profile, self.all_arms, bool(self.draw))
        if self.draw or not self.cells:
            return f"{self.caption}\n\n<small>{origin}</small>"
        count, cells = _with_one_count(self.cells)
        columns = list(dict.fromkeys(c.column for c in cells))
        pieces = math.ceil(len(columns) / self.widest)  # so that each fits the page
        tables = [self._table(cells, list(part)) for part in np.array_split(columns, pieces)]
        origin = f"Each value is from {count}. {origin}" if count else origin
        return "\n\n".join([self.caption, *tables, f"<small>{origin}</small>"])

    def _table(self, cells: Sequence[Cell], columns: list[str]) -> str:
        body = []
        for row in dict.fromkeys(c.row for c in cells):
            count, own = _with_one_count([c for c in cells if c.row == row and c.column in columns])
            shown = {c.column: self.show(c) for c in own}
            if any(shown.values()):
                label = f"{row} <small>({count})</small>" if count else row
                body.append([label, *(shown.get(column, "") for column in columns)])
        return markdown_table(["", *columns], body)

    def png(self) -> bytes | None:
        """The figure, unless there is nothing to draw yet."""
        arms = self.all_arms
        if not self.draw or (arms and not any(arm.records for arm in arms)):
            return None
        return render(self.draw, self.size)

    def _ipython_display_(self) -> None:
        from IPython.display import display

        if png := self.png():
            show_png(png, self.alt, self.size[0])
        display({"text/markdown": self.markdown()}, raw=True)


def _with_one_count(cells: Sequence[Cell]) -> tuple[str, Sequence[Cell]]:
    """If the cells agree on their count: that count, and the cells without it."""
    counts = {c.count for c in cells} - {""}
    if len(counts) != 1:
        return "", cells
    return counts.pop(), [replace(c, unit="") for c in cells]


def render(draw: Callable[[Any], None], size: tuple[float, float]) -> bytes:
    import matplotlib  # slow to import, and the export draws nothing
    from matplotlib.figure import Figure

    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        figure = Figure(size, layout="constrained")
        draw(figure)
        figure.savefig(buffer, dpi=200, metadata={"Software": None})
    return buffer.getvalue()


def show_png(png: bytes, alt: str, inches: float) -> None:
    from IPython.display import Image, display

    display(Image(png, alt=alt, width=round(100 * inches)))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)
