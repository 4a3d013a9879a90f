"""Where a table comes from, for errors that name the place and notes on how it was read."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from attncore.data.graphs import Array
from attncore.data.own.options import Options
from attncore.errors import UserError

_NOTES_OF_A_KIND = 3


@dataclass
class Source:
    """A file or a DataFrame. Lines count from 1, as do a workbook's rows; other rows from 0."""

    given: Any  # a Path or a DataFrame
    holds: Literal["nodes", "edges"]  # molecules count as nodes
    options: Options
    delimiter: str = ""  # empty unless it is text
    remarks: list[tuple[str, str]] = field(default_factory=list)  # each note's kind and words

    def __str__(self) -> str:
        if isinstance(self.given, pd.DataFrame):
            return "the DataFrame" + " of edges" * (self.holds == "edges")
        return str(self.given)

    @property
    def name(self) -> str:
        return Path(str(self)).name

    @property
    def unit(self) -> str:
        return "line" if self.delimiter else "row"

    @property
    def notes(self) -> list[str]:
        """Whatever was assumed or left out; of many notes of one kind, only the first few."""
        kinds = defaultdict(list)
        for kind, words in self.remarks:
            kinds[kind or words].append(words)
        for notes in kinds.values():
            if (more := len(notes) - _NOTES_OF_A_KIND) > 0:
                del notes[_NOTES_OF_A_KIND:]
                notes[-1] += f" Notes like this, left out: {more:,}."
        return [note for notes in kinds.values() for note in notes]

    def note(self, what: str, lines: Sequence[int] | Array | None = None, kind: str = "") -> None:
        """Note something about the whole table, or else about ``lines`` if there are any."""
        if lines is None:
            self.remarks.append((kind, f"{self.name}: {what}."))
        elif numbers := list(map(int, lines)):
            where = f"{self.unit}{'s' * (len(numbers) > 1)} {listed(numbers)}"
            self.remarks.append((kind, f"{self.name}, {where}: {what}."))

    def error(self, problem: str, line: int = -1) -> UserError:
        return UserError(f"{self}{f', {self.unit} {line}' * bool(line >= 0)}: {problem}")

    def reject(self, problem: str, lines: Sequence[int] | Array, outcome: str) -> None:
        """Stop at the first of these faulty lines, or with ``skip_invalid`` note the outcome."""
        if len(lines) and not self.options.skip_invalid:
            advice = "or pass skip_invalid=True to go on without it"
            raise self.error(f"{problem}; {advice}", lines[0])
        self.note(outcome, lines)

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


def listed(items: Sequence[object], most: int = 5) -> str:
    """The first few of ``items``, and how many more there are."""
    shown = (repr(i[:60] + "..." if isinstance(i, str) and i[63:] else i) for i in items[:most])
    return ", ".join(shown) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def key(name: str) -> str:
    """A column's name without case, spacing, or the marks in ``#id``, ``~from`` and ``:ID``."""
    return re.sub(r"^[#~:]|[\s_\-]+", "", unicodedata.normalize("NFC", name)).casefold()
