"""Tables and figures: their numbers, for export, and how a notebook shows them."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from attncore.data.graphs import Array
from attncore.report.names import counted, name, task
from attncore.study.arms import Arm, Reading
from attncore.study.chapter import Study
from attncore.study.paper import Quoted
from attncore.study.profiles import departures
from attncore.study.recipes import LIGHT_WIDTHS

COLUMNS = ["exhibit", "row", "column", "paper", "mean", "std", "runs"]
NOT_RUN = "not run yet"
_DAGGER = "[†](learning_curves.ipynb)"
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

    def __str__(self) -> str:
        ours, small = self._number(self.mean, self.std), []
        if not len(self.values):
            ours = "diverged" if self.arm and self.arm.diverged else f"*{NOT_RUN}*"
        elif self.unit:
            small.append(counted(len(self.values), self.unit))
        if self.arm and self.arm.unconverged:
            ours += f"&nbsp;{_DAGGER}"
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
        origin = f"<small>{provenance(self.study, self.all_arms, bool(self.draw))}</small>"
        if self.draw or not self.cells:
            return f"{self.caption}\n\n{origin}"
        rows = dict.fromkeys(c.row for c in self.cells)
        columns = list(dict.fromkeys(c.column for c in self.cells))
        shown = {(c.row, c.column): self.show(c) for c in self.cells}
        pieces = math.ceil(len(columns) / self.widest)  # so that each fits the page
        tables = []
        for part in np.array_split(columns, pieces):
            body = [[row, *(shown.get((row, column), "") for column in part)] for row in rows]
            tables.append(markdown_table(["", *part], (line for line in body if any(line[1:]))))
        return "\n\n".join([self.caption, *tables, origin])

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


def provenance(study: Study, arms: Sequence[Arm], with_counts: bool = False) -> str:
    """The profile, the runs, and each departure from the paper, read from the records."""
    if not arms:
        return "Counted from the data files."
    ran = [arm for arm in arms if arm.records]
    words = [f"Profile `{study.parameters.profile}`."]
    if with_counts and ran:
        counts: dict[str, set[int]] = {}
        for arm in ran:
            counts.setdefault(task(arm), set()).add(len(arm.records))
        words.append(f"Runs: {'; '.join(f'{_span(v)} on {k}' for k, v in counts.items())}.")
    if with_counts and (waiting := [arm for arm in arms if not arm.found]):
        which = dict.fromkeys(f"{task(arm)} ({name(arm['score'])})" for arm in waiting)
        words.append(f"Wholly or partly {NOT_RUN}: {'; '.join(which)}.")
    if with_counts and (diverged := sum(arm.diverged for arm in arms)):
        words.append(f"**{counted(diverged, 'run')} diverged** and cannot be drawn.")
    if ran:
        words.append(_departures(ran))
    if improving := dict.fromkeys(task(arm) for arm in ran if arm.unconverged):
        words.append(f"{_DAGGER} Still improving at the epoch cap: {'; '.join(improving)}.")
    return " ".join(words)


def _departures(arms: Sequence[Arm]) -> str:
    where: dict[str, dict[str, None]] = {}
    table5 = any(arm.specs[0].model == "sage" for arm in arms)  # whose narrow GATs are the paper's
    for arm in arms:
        spec = arm.records[0].spec
        for each, teaches in ((spec, arm["method"] == "teacher"), (spec.teacher, True)):
            light = table5 and each and each.model == "gat" and each.width in LIGHT_WIDTHS
            for change in departures(each) if each else ():
                if light and change.startswith("width"):
                    continue
                where.setdefault(change, {})[name(spec.dataset) + " teacher" * teaches] = None
    listed = "; ".join(f"{change} ({', '.join(datasets)})" for change, datasets in where.items())
    return f"Departures from the paper's recipe: {listed or 'none'}."


def _span(counts: set[int]) -> str:
    return f"{min(counts)}" + f" to {max(counts)}" * (len(counts) > 1)
