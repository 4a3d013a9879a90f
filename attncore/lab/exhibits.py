"""A table or figure: its numbers, how a notebook shows it, and the files that it saves."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from attncore import markup
from attncore.errors import UserError
from attncore.files import write_whole
from attncore.lab import style
from attncore.lab.claims import NOT_RUN
from attncore.lab.paper import name as named
from attncore.markup import counted, folded, markdown_table, number, plain
from attncore.scoring import direction

COLUMNS = ["exhibit", "row", "column", "paper", "mean", "std", "runs"]
PER_SEED = ["exhibit", "row", "column", "seed", "value"]
FOR_SITE = "ATTNCORE_FOR_SITE"  # set in the kernels that the site starts
# Keys in an output's metadata: files for the page to offer, numbers for the prose, a failed expect.
FILES, GLUED, UNMET = "attncore/files", "attncore/glued", "attncore/unmet"
# And for a reader's report: what they changed, contrasts with the book, an exhibit to leave out.
CHANGED, COMPARED, IDLE = "attncore/changed", "attncore/compared", "attncore/idle"
OVERTURNED = 3.0  # the shift of a changed verdict or a diverged cell, above that of any number
Digits = int | Mapping[str, int] | Callable[[float], str]


class Contrast(NamedTuple):
    """A reader's number or verdict beside the book's, in Markdown. ``shift`` is 0 if they agree."""

    label: str
    yours: str
    book: str
    shift: float


def rise(book: float, yours: float) -> float:
    """Scores and shares count by their difference, and larger numbers by its share."""
    return (yours - book) / max(abs(yours), abs(book), 1)


@dataclass(frozen=True)
class Text:
    """Markdown as a cell's result, with the text of files that its page needs, by their ending."""

    markdown: str
    files: Mapping[str, str] = field(default_factory=dict)

    def _repr_mimebundle_(self, **_: object) -> tuple[dict[str, str], dict[str, object]]:
        return {"text/markdown": self.markdown, "text/plain": ""}, {FILES: dict(self.files)}

    def __repr__(self) -> str:
        return self.markdown


@dataclass(frozen=True, eq=False)
class Exhibit:
    """A DataFrame, shown as it is or as a figure. Its cell's tag gives its ``name``."""

    caption: str
    numbers: pd.DataFrame
    small_print: Callable[[], str] = str
    published: Callable[[], Exhibit | None] = lambda: None  # the book's, beside a reader's own
    name: str = ""
    digits: Digits = 3
    draw: style.Drawing | None = None
    alt: str = ""
    body: str = ""  # Markdown to show in place of the table
    verdicts: Sequence[Contrast] = ()  # of claims, which a reader's run compares in place of it

    @property
    def frame(self) -> pd.DataFrame:
        """Its numbers."""
        return self.numbers

    def save(self, path: str | os.PathLike[str], per_seed: bool = False) -> Path:
        """Numbers as ``.csv`` or ``.tex``, or a picture as ``.svg``, ``.pdf`` or ``.png``."""
        path = Path(path).expanduser()
        form = path.suffix.lower().lstrip(".")
        if form not in ("csv", "tex", "svg", "pdf", "png"):
            raise UserError(f"cannot save {path.name}; use .csv, .tex, .svg, .pdf or .png")
        return write_whole(path, self._file(form, per_seed))

    def markdown(self) -> str:
        """The caption and the table, with the small print folded away."""
        parts, small_print = [self.caption and f"<small>{self.caption}</small>"], self.small_print()
        if self.body:
            parts.append(self.body)
        elif self.numbers.empty:
            parts.append("*Nothing here applies.*" if self._idle else f"*{NOT_RUN}*")
        elif not self.draw:
            parts += self._tables()
        parts.append(small_print and folded("The runs behind this", small_print))
        return "\n\n".join(filter(None, parts))

    def contrasts(self) -> list[Contrast]:
        """In a reader's run, each of its values that the book has too; in rows, each verdict."""
        judges = {"gain", "verdict"} <= set(self.numbers) and not self.draw
        if not (book := judges and self.published()):
            return []
        ours, theirs = (each._grid().groupby(level=0, sort=False).first() for each in (self, book))
        found = []
        for row in ours.index.intersection(theirs.index):
            sides = ours.loc[row], theirs.loc[row]
            a, b = (f"{each['verdict']}, gain {each['gain']}" for each in sides)
            overturned = sides[0]["verdict"] != sides[1]["verdict"]
            found.append(Contrast(plain(row), a, b, OVERTURNED if overturned else float(a != b)))
        return found

    def __repr__(self) -> str:
        return self.caption if self.draw or self.numbers.empty else self._grid().to_string()

    def _ipython_display_(self) -> None:
        """For the site, the output's metadata holds the files that the page offers under it."""
        from IPython.display import Image, display

        files, for_site = {}, FOR_SITE in os.environ
        if self.draw:
            png, *svg = style.render(self.draw, *(["png", "svg"] if for_site else ["png"]))
            if for_site:
                svg += style.render(self.draw, "svg", width=style.PHONE)
                files["svg"], files["phone.svg"] = svg
            pixels = int.from_bytes(png[16:20]) * 96 // style.DPI
            display(Image(png, alt=self.alt, width=pixels))
        if for_site and len(self.frame):
            files |= {form: self._file(form) for form in (["csv"] if self.draw else ["csv", "tex"])}
        texts = {form: content.decode() for form, content in files.items()}
        metadata: dict[str, object] = {FILES: texts, IDLE: True} if self._idle else {FILES: texts}
        if found := list(self.verdicts) or self.contrasts():
            metadata[COMPARED] = title_of(self.caption) or "The claims' verdicts.", found
        display({"text/markdown": self.markdown()}, metadata=metadata, raw=True)
        # A table of means or intervals has the book's values in its cells. Any other is followed
        # by the book's, unless `study.exhibit` fetched it by name for some other page.
        book = (
            None if self.name or (isinstance(self, Cells) and not self.draw) else self.published()
        )
        if book and len(self.numbers) and markup.csv(book.numbers) != markup.csv(self.numbers):
            display(replace(book, caption="**Published:** the same, from the book's runs."))

    @property
    def _idle(self) -> bool:
        """Whether it has nothing to show, and waits for no run."""
        return not self.body and self.numbers.empty and NOT_RUN not in self.small_print()

    def _file(self, form: str, per_seed: bool = False) -> bytes:
        if form == "csv":
            return markup.csv(self._rows(per_seed)).encode()
        if form != "tex" and self.draw:
            return style.render(self.draw, form)[0]
        if self.frame.empty:
            raise UserError(f"{self.name or 'this exhibit'} has no numbers to set as a table")
        if form == "tex":
            unnumbered = re.sub(r"^\*\*(Table|Figure).*?\*\* ", "", self.caption)
            caption = markup.unmarked(" ".join([unnumbered, *self._notes()]).strip())
            return markup.latex(self._grid(), caption, self.name).encode()
        return style.render(lambda: style.table_picture(self._grid()), form)[0]

    def _rows(self, per_seed: bool) -> pd.DataFrame:
        """What its CSV file holds."""
        return self.frame

    def _notes(self) -> list[str]:
        """Sentences that its table cannot be read without."""
        return []

    def _number(self, value: Any, *where: str) -> str:
        """``where`` is its column and row, either of which may have its own number of digits."""
        if not isinstance(value, float) or math.isnan(value):
            return "" if value is None or value is pd.NA or value != value else str(value)
        if callable(digits := self.digits):
            return digits(value)
        if not isinstance(digits, int):
            digits = next((digits[each] for each in (*where, "") if each in digits), 3)
        return number(value, f"z,.{digits}f")

    def _grid(self) -> pd.DataFrame:
        """The table as words. Its first column names the rows."""
        words = {c: [self._number(v, c) for v in self.numbers[c]] for c in self.numbers.columns}
        return pd.DataFrame(words).set_index(self.numbers.columns[0]).rename_axis(None)

    def _tables(self) -> list[str]:
        return [_as_markdown(self._grid().map(plain).rename(index=plain), self.numbers.columns[0])]


class Cells(Exhibit):
    """A ``mean`` for each ``row`` and ``column``, which a reader's run sets beside the book's."""

    def contrasts(self) -> list[Contrast]:
        found = []
        for cell in self.numbers.itertuples():
            book = self._books.get(_condition(cell))
            if book and book.runs and (cell.runs or getattr(cell, "diverged", 0)):
                shift = abs(rise(book.mean, cell.mean))
                if len({self._number(c.mean, cell.column, cell.row) for c in (cell, book)}) == 1:
                    shift = 0
                words = plain(f"{cell.row}, {cell.column}"), self._words(cell), self._words(book)
                found.append(Contrast(*words, OVERTURNED if math.isnan(shift) else shift))
        return found

    @cached_property
    def _books(self) -> dict[object, Any]:
        book = self.published()
        return {_condition(c): c for c in book.numbers.itertuples()} if book else {}

    def _words(self, cell: Any) -> str:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class Means(Cells):
    """Cells of mean ± standard deviation. Its ``numbers`` are as ``cells.summarise`` gives them."""

    values: pd.DataFrame = field(default_factory=pd.DataFrame)  # as `cells.place` gives them
    unit: str = "run"  # what each value comes from; "" for one that is counted once
    widest: int = 4  # columns side by side
    source: str = "paper"  # of the values beside ours; any other also names their column
    meanings: Mapping[str, str] = field(default_factory=dict)  # of rows that are named by an id

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each cell that has a value, as ``attncore export`` prints it."""
        cells = self.numbers[self.numbers["mean"].notna()].reset_index(drop=True)
        cells = cells if self._of_the_paper else cells.assign(paper=math.nan)
        return cells.assign(exhibit=self.name).reindex(columns=COLUMNS)

    @property
    def per_seed(self) -> pd.DataFrame:
        """The values behind each cell."""
        values = self.values[self.values["value"].notna()].reset_index(drop=True)
        return values.assign(exhibit=self.name).reindex(columns=PER_SEED).astype({"seed": "Int64"})

    @property
    def _of_the_paper(self) -> bool:
        return self.source.startswith("paper")

    def _rows(self, per_seed: bool) -> pd.DataFrame:
        """With a column for whatever else the page shows in any cell."""
        rows = self.per_seed if per_seed else self.frame
        if not per_seed:
            cells = self.numbers.dropna(subset="mean").reset_index(drop=True)
            source = "paper" if self._of_the_paper else self.source
            more = {source: "paper", f"{source}_std": "paper_std", "still_improving": "improving"}
            more["diverged"] = "diverged"
            rows = rows.assign(**{k: cells[v] for k, v in more.items() if cells[v].any()})
        if self.meanings:
            rows = rows.assign(meaning=rows["row"].map(self.meanings))
        return rows if self.name else rows.drop(columns="exhibit")

    def _words(self, cell: Any) -> str:
        return self._spread(cell, cell.mean, cell.std)

    def _spread(self, cell: Any, mean: float, std: float) -> str:
        words = [self._number(each, cell.column, cell.row) for each in (mean, std)]
        return " ± ".join(words) if std > 0 else words[0] or "diverged"

    def _grid(self) -> pd.DataFrame:
        """With a line for the paper's values under each row that has any."""
        words = []
        for row, rows in self.numbers.groupby("row", sort=False):
            for c in rows.itertuples():
                lost = f" ({c.diverged} diverged)" if c.runs and c.diverged else ""
                words.append((row, c.column, self._words(c) + ("†" if c.improving else "") + lost))
                if pd.notna(c.paper):
                    theirs = self._spread(c, c.paper, c.paper_std)
                    words.append((f"{row} ({self.source})", c.column, theirs))
        return _laid_out(words)[self.numbers["column"].unique()]

    def _notes(self, with_count: bool = True) -> list[str]:
        notes = []
        if with_count and self.unit and (counts := _run_counts(self.numbers)):
            whose = "Each of your values" if self._books else "Each value"
            least = f"{min(counts):,} to " if len(counts) > 1 else ""
            notes.append(f"{whose} is from {least}{counted(max(counts), self.unit)}.")
        if {"metric", "dataset", "measure"} <= set(self.values):
            scored = self.values[self.values["measure"].str.match("test|validation")]
            metrics = [
                f"{metric}{' (lower is better)' if direction(metric) < 0 else ''} on "
                + plain(", ".join(map(named, rows["dataset"].unique())))
                for metric, rows in scored.groupby("metric", sort=False)
            ]
            notes += [f"The score is {'; '.join(metrics)}."] if metrics else []
        if self.numbers["improving"].any():
            notes.append("† Still improving at the epoch cap.")
        return notes

    def _tables(self) -> list[str]:
        """Wide tables are cut into pieces that fit a page, with one line of notes under them."""
        once, columns = len(_run_counts(self.numbers)) == 1, self.numbers["column"].unique()
        notes = self._notes(with_count=once)
        pieces = np.array_split(columns, math.ceil(len(columns) / self.widest))
        tables = [self._table(list(piece), bool(self.unit) and not once) for piece in pieces]
        return [*tables, f"<small>{' '.join(notes)}</small>" if notes else ""]

    def _table(self, columns: list[str], with_counts: bool) -> str:
        words = []
        shown = self.numbers[self.numbers["column"].isin(columns)]
        for row, cells in shown.groupby("row", sort=False):
            counts = _run_counts(cells) if with_counts else set()
            one = f" <small>({counted(min(counts), self.unit)})</small>" if len(counts) == 1 else ""
            for c in cells.itertuples():
                words.append((plain(row) + one, c.column, self._cell(c, len(counts) > 1)))
        return _as_markdown(_laid_out(words)[columns])

    def _cell(self, cell: Any, with_count: bool) -> str:
        words, book = self._words(cell), self._books.get(cell.condition)
        words += "&nbsp;[†](learning_curves.ipynb)" if cell.improving else ""
        small = [
            with_count and cell.runs and f"from {counted(cell.runs, self.unit)}",
            cell.runs and cell.diverged and f"**{cell.diverged} diverged**",
            pd.notna(cell.paper)
            and f"{self.source} {self._spread(cell, cell.paper, cell.paper_std)}",
            book and f"published {self._words(book)}",
        ]
        return _stacked(words, small)


class Intervals(Cells):
    """Differences with their intervals, by ``row`` and ``column``. A clear one is bold."""

    def _words(self, cell: Any) -> str:
        return " ".join(self._lead(cell))

    def _grid(self) -> pd.DataFrame:
        return _laid_out((c.row, c.column, self._words(c)) for c in self.numbers.itertuples())

    def _tables(self) -> list[str]:
        words = ((plain(c.row), c.column, self._cell(c)) for c in self.numbers.itertuples())
        return [_as_markdown(_laid_out(words))]

    def _cell(self, cell: Any) -> str:
        mean, *small = self._lead(cell)
        if book := self._books.get(_condition(cell)):
            small.append(f"published {self._lead(book)[0]}")
        clear = not cell.obstacle and (cell.low > 0 or cell.high < 0)
        return _stacked(f"**{mean}**" if clear else mean, small)

    def _lead(self, cell: Any) -> list[str]:
        mean, low, high = (number(each, "+.3f") for each in (cell.mean, cell.low, cell.high))
        return [mean, f"({cell.obstacle or f'{low} to {high}'})"] if cell.runs else [NOT_RUN]


def title_of(caption: str) -> str:
    """A caption's first sentence, with any number. It says what is shown, and not how."""
    return re.split(r"(?<=\.) ", caption)[0]


def _condition(cell: Any) -> object:
    """What a reader's cell shares with the book's."""
    return getattr(cell, "condition", (cell.row, cell.column))


def _run_counts(cells: pd.DataFrame) -> set[int]:
    return set(cells["runs"]) - {0}


def _stacked(words: str, small: Iterable[object]) -> str:
    return words + "".join(f"<br><small>{line}</small>" for line in small if line)


def _laid_out(cells: Iterable[tuple[str, str, str]]) -> pd.DataFrame:
    """A grid from each cell's row, column and words, in the order in which they come."""
    rows: dict[str, dict[str, str]] = {}
    for row, column, words in cells:
        rows.setdefault(row, {})[column] = words
    return pd.DataFrame(rows.values(), index=list(rows)).fillna("")


def _as_markdown(grid: pd.DataFrame, corner: str = "") -> str:
    return markdown_table([plain(each) for each in (corner, *grid)], list(grid.itertuples()))
