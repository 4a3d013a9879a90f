"""Named columns with a row for each node, edge or molecule, from a DataFrame or from rows."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd

from attncore.data.graphs import Array
from attncore.data.own.limits import check_limit
from attncore.data.own.sheets import Row, as_text
from attncore.data.own.sources import Source, key, listed
from attncore.errors import UserError

INDEX = "pandas index"  # the column for an index with no name: it may be the ids, but is no feature


@dataclass(frozen=True)
class Table:
    source: Source
    header_line: int  # -1 if there is none
    names: list[str]
    lines: Array  # each row's line in the file
    columns: list[Array]  # of text, or of numbers if the source has them as such
    ids: tuple[int, ...] = ()  # the column of a node's id, or those of an edge's ends, once known

    def find(self, *names: str) -> int | None:
        """The column with the first of these names that occurs, in any case or padding."""
        for name in names:
            found = [i for i, each in enumerate(self._keys) if each == key(name)]
            exact = [i for i in found if self.names[i] == name]
            if len(found) > 1 and len(exact) != 1:
                raise self.error(f"several columns are named {name!r}")
            if found:
                return (exact or found)[0]
        return None

    def place(self, column: str) -> int:
        """The column that the user gave by its name, or else by its number from 1."""
        if (found := self.find(column)) is not None:
            return found
        if 0 < column_number(column) <= len(self.names):
            return column_number(column) - 1
        raise self.error(no_column(column, self.names))

    def named(self, column: str) -> set[int]:
        """The columns of this name; an array's name ``x`` stands for ``x[0]``, ``x[1]``, ..."""
        parts = {i for i, name in enumerate(self.names) if name.startswith(f"{column}[")}
        return parts or ({found} if (found := self.find(column)) is not None else set())

    def text(self, index: int) -> Array:
        column = self.columns[index]
        return column if column.dtype == object else _texts(column)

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
    levels = [frame.index.get_level_values(n) for n in range(frame.index.nlevels)]
    named = [
        *frame.items(),
        *((INDEX if each.name is None else each.name, each) for each in levels),
    ]
    names = [re.sub(r"^Unnamed: \d+$", "", as_text(name)) for name, _ in named]
    meant = frame.index.name is not None or frame.index.dtype.kind != "i"
    ids = tuple(range(len(frame.columns), len(names))) if meant else ()
    return Table(source, -1, names, np.arange(len(frame)), [_column(v) for _, v in named], ids)


def from_rows(source: Source, header: Row, rows: list[Row], ids: tuple[int, ...] = ()) -> Table:
    """The rows under a header. Short ones are padded, and long ones are faulty."""
    width = len(header.cells)
    with source.reading():
        check_limit(width, "columns")
        check_limit(width * len(rows), "cells of text")
    if long := [row for row in rows if len(row.cells) > width]:
        problem = f"there are {len(long[0].cells)} values, but the header has {width} columns"
        problem += "; put quotes round a value that holds the separator"
        source.reject(problem, [row.line for row in long], "skipped, with too many values")
        rows = [row for row in rows if len(row.cells) <= width]
    grid = (c if len(c) == width else c + [""] * (width - len(c)) for _, c in rows)
    cells = np.fromiter(chain.from_iterable(grid), object, width * len(rows))
    columns = list(cells.reshape(-1, width).T)
    return Table(source, *header, np.array([row.line for row in rows], int), columns, ids)


def data_rows(
    source: Source, rows: list[Row], start: int, header: Row | None, is_comment: Callable
) -> list[Row]:
    """The rows from ``start``, less comments and repeats of the header. The others get a note."""
    body, skipped = [], [row.line for row in rows[:start] if not header or row.line != header.line]
    repeat = header.cells if header and not all(map(column_number, header.cells[1:])) else None
    for row in rows[start:]:
        if row.cells == repeat or is_comment(row.cells):
            skipped.append(row.line)
        else:
            body.append(row)
    source.note("skipped as a title, a comment or a repeat of the header", skipped)
    return body


def is_total(row: Row) -> bool:
    return key(row.cells[0]).rstrip(":") in ("total", "grandtotal")


def column_number(column: str) -> int:
    """0 for a column that is given by its name."""
    return int(column) if re.fullmatch(r"[0-9]{1,6}", column) else 0


def no_column(column: str, names: list[str]) -> str:
    return f"there is no column {column!r}; the columns are {listed(names, 30)}"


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
