"""Named columns with a row for each node, edge or molecule, from a DataFrame or from rows."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from attncore.data.graphs import Array
from attncore.data.own.sources import Source, key
from attncore.errors import UserError
from attncore.markup import listed

Cells = tuple[str, ...]
Rows = dict[int, Cells]  # by their lines in the file
INDEX = "pandas index"  # the column for an index with no name: it may be the ids, but is no feature
_AS_FLOAT = re.compile(r"\d{1,20}(\.\d{1,30})?[eE]\+?\d\d?|\d{1,20}\.0+")


@dataclass(frozen=True)
class Table:
    """What a source holds. Its columns go by their places, since names may repeat or be blank."""

    source: Source
    header_line: int  # -1 if there is none
    names: Sequence[str]
    lines: Array  # each row's line in the file
    columns: list[Array]  # of text, or of numbers if the source has them as such
    ids: tuple[int, ...] = ()  # the column of a node's id, or those of an edge's ends, once known

    def find(self, *names: str) -> int | None:
        """The column with the first of these names that occurs, in any case or padding."""
        for name in names:
            found = [i for i, each in enumerate(self._keys) if each == key(name)]
            if len(found := [i for i in found if self.names[i] == name] or found) > 1:
                raise self.error(f"several columns are named {name!r}")
            if found:
                return found[0]
        return None

    def place(self, column: str) -> int:
        """The column that the user gave by its name, or else by its number from 1."""
        if (found := self.find(column)) is not None:
            return found
        if 0 < column_number(column) <= len(self.names):
            return column_number(column) - 1
        raise self.error(f"there is no column {column!r}; the columns are {listed(self.names, 30)}")

    def named(self, column: str) -> set[int]:
        """The columns of this name; an array's name ``x`` stands for ``x[0]``, ``x[1]``, ..."""
        parts = {i for i, name in enumerate(self.names) if name.startswith(f"{column}[")}
        return parts or ({found} if (found := self.find(column)) is not None else set())

    def text(self, index: int) -> Array:
        column = self.columns[index]
        return column if column.dtype == object else _texts(column)

    def with_column(self, index: int, cells: Array) -> Table:
        return replace(self, columns=[*self.columns[:index], cells, *self.columns[index + 1 :]])

    def only(self, rows: Array) -> Table:
        if rows.all():
            return self
        return replace(self, lines=self.lines[rows], columns=[c[rows] for c in self.columns])

    def error(self, problem: str) -> UserError:
        return self.source.error(problem, self.header_line)

    @cached_property
    def _keys(self) -> list[str]:
        return list(map(key, self.names))


def from_frame(source: Source, frame: pd.DataFrame) -> Table:
    """The frame's columns, then its index. Numbers stay numbers, and the rest becomes text."""
    if frame.empty:
        raise source.error("the table is empty")
    levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    named = [*frame.items(), *((INDEX if i.name is None else i.name, i) for i in levels)]
    names = [re.sub(r"^Unnamed: \d+$", "", as_text(name)) for name, _ in named]
    meant = frame.index.name is not None or frame.index.dtype.kind != "i"
    ids = tuple(range(len(frame.columns), len(names))) if meant else ()
    return Table(source, -1, names, np.arange(len(frame)), [_column(v) for _, v in named], ids)


def from_rows(
    source: Source, line: int, names: Sequence[str], rows: Iterable[tuple[int, Cells]]
) -> Table:
    """From a header's line and names, and each row's line and cells. Short rows are padded."""
    rows, width = list(rows), len(names)
    source.limit(width, "columns")
    source.limit(width * len(rows), "cells of text")
    if long := {n: len(cells) for n, cells in rows if len(cells) > width}:
        if 2 * sum(count == width + 1 for count in long.values()) > len(rows):
            raise source.error(
                "the header has one name too few. If the first column has the rows' names, as R's "
                "write.table saves them, add a name for it in front; or else name the last "
                "column, or put quotes round the values that hold the separator",
                line,
            )
        problem = f"there are {long[min(long)]} values, but the header has {width} columns; put "
        problem += "quotes round a value that holds the separator, or give another as delimiter="
        source.reject(problem, list(long), "skipped, with too many values")
    if not (rows := [row for row in rows if row[0] not in long]):
        raise source.error("there are no rows under the header", line)
    grid = np.array([cells + ("",) * (width - len(cells)) for _, cells in rows], object)
    return Table(source, line, names, np.array([n for n, _ in rows]), list(grid.T))


def as_text(value: object) -> str:
    """A value as a CSV file would have it; a whole number has no ``.0``, since it may be an id.

    One that is too large for a float to hold exactly stays a float, and so matches no id.
    """
    if isinstance(value, str | bytes):
        text = value if isinstance(value, str) else value.decode(errors="replace")
        return unicodedata.normalize("NFC", str(text)).strip()
    if isinstance(value, list | tuple | np.ndarray):  # only numbers are of use, and none is longer
        return f"[{' '.join(as_text(each)[:40] or 'nan' for each in value)}]"
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 2**53:
        return str(int(value))
    return "" if pd.isna(value) else str(value)


def whole_id(cell: str) -> str:
    """7.0 or 7.0e+00 as 7, and any other text as it is."""
    text = as_text(float(cell)) if _AS_FLOAT.fullmatch(cell) else ""
    return text if text.isdigit() else cell


def column_number(column: str) -> int:
    """0 for a column that is given by its name."""
    return int(column) if re.fullmatch(r"[0-9]{1,6}", column) else 0


def _column(values: pd.Series | pd.Index) -> Array:
    if values.dtype.kind == "m":
        return np.asarray(values / pd.Timedelta(days=1))
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        return values.to_numpy(np.float32 if values.dtype == np.float16 else None)
    return _texts(values)


def _texts(values: Array | pd.Series | pd.Index) -> Array:
    if values.dtype == object:  # it may hold lists, which cannot be factorised
        return np.array(list(map(as_text, values)), object)
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return np.array(list(map(as_text, distinct)), object)[codes]
