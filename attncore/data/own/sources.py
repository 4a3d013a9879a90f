"""Where a table comes from, for errors that name the place and notes on how it was read."""

import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from attncore.data.graphs import Array
from attncore.data.own.options import Options
from attncore.errors import UserError
from attncore.markup import listed

LIMITS = {  # of a file; each is checked before the memory is spent
    "MB": 256,  # after unpacking
    "rows": 15_000_000,
    "columns": 50_000,
    "cells": 30_000_000,  # of a table that is not text, which may be packed far more tightly
    "cells of text": 2**27,  # once short rows are padded
}
_NOTES_OF_A_KIND = 3


@dataclass
class Source:
    """A file or a DataFrame. Lines count from 1, as do a workbook's rows; other rows from 0."""

    given: Any  # a Path or a DataFrame
    holds: Literal["nodes", "edges"]  # molecules count as nodes
    options: Options
    delimiter: str = ""  # empty unless it is text
    remarks: dict[str, list[str]] = field(default_factory=dict)  # the notes of each kind

    def __str__(self) -> str:
        if isinstance(self.given, pd.DataFrame):
            return "the DataFrame" + " of edges" * (self.holds == "edges")
        return str(self.given)

    @property
    def unit(self) -> str:
        return "line" if self.delimiter else "row"

    @property
    def notes(self) -> list[str]:
        """Whatever was assumed or left out; of many notes of one kind, only the first few."""
        found = []
        for notes in self.remarks.values():
            found += notes[:_NOTES_OF_A_KIND]
            if more := len(notes[_NOTES_OF_A_KIND:]):
                found[-1] += f" Notes like this, left out: {more:,}."
        return found

    def note(self, what: str, lines: Sequence[int] | Array | None = None, kind: str = "") -> None:
        """Note something about the whole table, or else about ``lines`` if there are any."""
        where = Path(str(self)).name
        if lines is not None:
            where += f", {self.unit}{'s' * (len(lines) > 1)} {listed(list(map(int, lines)))}"
        if lines is None or len(lines):
            self.remarks.setdefault(kind or what, []).append(f"{where}: {what}.")

    def error(self, problem: str, line: int = -1) -> UserError:
        return UserError(f"{self}{f', {self.unit} {line}' * bool(line >= 0)}: {problem}")

    def reject(self, problem: str, lines: Sequence[int] | Array, outcome: str) -> None:
        """Stop at the first of these faulty lines, or with ``skip_invalid`` note the outcome."""
        if len(lines) and not self.options.skip_invalid:
            advice = "or pass skip_invalid=True to go on without it"
            raise self.error(f"{problem}; {advice}", lines[0])
        self.note(outcome, lines)

    def limit(self, count: float, what: str) -> None:
        """Refuse a file that holds too much. A DataFrame is in memory already."""
        if count > LIMITS[what] and not isinstance(self.given, pd.DataFrame):
            raise self.error(f"it holds more than the limit of {LIMITS[what]:,} {what}")

    @contextmanager
    def reading(self, format: str = "a table") -> Iterator[None]:
        """Put the file's name on an error. Each format's library has its own kinds."""
        try:
            with warnings.catch_warnings(action="ignore"):  # about styles and the like
                yield
        except UserError as error:
            raise error if str(self) in str(error) else self.error(str(error)) from None
        except Exception as error:
            cause = getattr(error, "strerror", None)
            problem = f": {cause}" if cause else f" as {format}: {error}"
            raise UserError(f"cannot read {self}{problem}") from error


def key(name: str) -> str:
    """A column's name without case, spacing, or the marks in ``#id``, ``~from`` and ``:ID``."""
    return re.sub(r"^[#~:]|[\s_\-]+", "", unicodedata.normalize("NFC", name)).casefold()
