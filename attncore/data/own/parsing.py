"""A column's numbers, amounts, dates, lists of numbers or words, as people write them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from statistics import mode

import numpy as np
import pandas as pd

from attncore.data.graphs import Array
from attncore.data.masks import YES_AND_NO
from attncore.data.own.tables import Table

MOST_CODES = 20  # a column with no more values than this may number categories
BLANKS = {"", "na", "n/a", "n.a.", "#n/a", "nan", "null", "?", "<na>", "missing", "not available"}
BLANKS |= {"unknown", "not known", "unlabeled", "unlabelled", "undefined"}
BLANKS |= {r"\n"}  # \N, as databases write it
MISSING = BLANKS | {"none", "nat", "-", "–", "—", "."}  # among words, these may be classes

_NUMBER = r"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:{0}\d{{3}})+)(?:{1}\d*)?|{1}\d+)(?:[eE][+-]?\d+)?%?"
_STYLES = {".": re.compile(_NUMBER.format(",", r"\.")), ",": re.compile(_NUMBER.format(r"\.", ","))}
_PLAIN = re.compile(r"[\d.eE+-]*")
_ORNAMENTS = re.compile(r"[$€£¥]|(?<=\d)['’\s](?=\d{3}\b)|\s(?=%)")
_NEGATIVE = re.compile(r"^\((.*)\)$|^(.*[.,]\d+)-$")  # as accountants write it
_ITEM = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|nan", re.IGNORECASE)
_PRINTED = re.compile(r"(np\.\w+|array|tensor)\(|, (dtype|device|grad_fn)=[^,)]*|\)")  # by Python
_TO_ASCII = str.maketrans("\u2212\uff0d\uff0b\uff0e\uff0c\uff05", "--+.,%")  # minus; wide forms
_UNIT = re.compile(r"(?<=\d)\s?[^\d\s.,]\D{0,11}[23]?$")
_DURATION = re.compile(r"(-?\d+ days?,? \+?)?\d\d?:\d\d:\d\d(\.\d+)?")  # as Python prints it
_DAY_AND_MONTH = re.compile(r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?\d\d")
_TIME = re.compile(r"\d\d?:\d\d")
_MAY_BE_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(\d\d)?|\d\d?\. ?\d\d?\. ?\d{4}"
    r"|\d\d\.\d\d\.\d\d|(19|20)\d\d-(0[1-9]|1[0-2])|\d\d?:\d\d(:\d\d(\.\d+)?)?)([T, ].{1,30})?"
    r"|(?=.*(\d{4}|\d\D+\d)).{0,16}\b(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec).{2,40}",
    re.IGNORECASE,
)


def numbers(table: Table, index: int, strict: bool = True) -> Array | None:
    """A column's numbers, with NaN where one is missing; ``None`` for a column of text.

    A few stray words among numbers are faults if ``strict``, and otherwise make the column text.
    """
    if (cells := table.columns[index]).dtype != object:
        return _checked(table, index, cells.astype(float))
    if all(map(_PLAIN.fullmatch, cells)) and not _reads_both_ways(cells):
        with suppress(ValueError):  # the quick way
            return _checked(table, index, np.where(cells == "", "nan", cells).astype(float))
    counts = _counts(cells)
    fits = {mark: _readings(counts, mark) for mark in ".,"}
    if not _mostly(counts, fits["."] | fits[","]):
        return None
    mark = max(_decimal_mark(table, counts) + ".,", key=lambda m: sum(counts[c] for c in fits[m]))
    if not strict and len(fits[mark]) < len(counts):
        return None
    example = next((cell for cell in fits[mark] if re.search("[,.]", cell)), "")
    if example and fits["."].keys() == fits[","].keys():
        reading = f"{example} is read as {fits[mark][example]:.15g}"
        table.source.note(f"in column {table.names[index]!r}, {reading}", kind="decimal mark")
    return _values(table, index, fits[mark], "a number")


def amounts(table: Table, index: int) -> Array | None:
    """A column of text as numbers; ``None`` unless all have the same unit, or all are durations."""
    given = list(_counts(cells := table.columns[index]))
    if all(map(_DURATION.fullmatch, given)) and any("day" in cell for cell in given):
        days = pd.Series(pd.to_timedelta(given, errors="coerce") / pd.Timedelta(days=1), given)
        return _values(table, index, days.dropna().to_dict(), "a duration")
    units = {unit[0].strip() if (unit := _UNIT.search(cell)) else "" for cell in given}
    if len(units) > 1 or not any(units):
        return None
    bare = np.array([_UNIT.sub("", cell) for cell in cells], object)
    return numbers(table.with_column(index, bare), index, strict=False)


def dates(table: Table, index: int) -> Array | None:
    """A column of text as days since 1970, in UTC; ``None`` unless it has dates or times."""
    counts = _counts(cells := table.columns[index])
    found = list(filter(_MAY_BE_DATE.fullmatch, counts))
    pairs = {c: (int(m[1]), int(m[2])) for c in found if (m := _DAY_AND_MONTH.match(c))}
    day_first, month_first = (any(pair[i] > 12 for pair in pairs.values()) for i in (0, 1))
    texts = [f"1970-01-01 {cell}" if _TIME.match(cell) else cell for cell in found]
    with table.source.reading():
        times = pd.to_datetime(texts, "coerce", day_first, utc=True, format="mixed")
    since = (times - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(days=1)
    if not _mostly(counts, days := pd.Series(since, found).dropna().to_dict()):
        return None
    doubtful = [cell for cell, (one, other) in pairs.items() if one != other]
    if doubtful and day_first == month_first:
        raise table.source.error(
            f"column {table.names[index]!r} does not show whether the day or the month comes first "
            f"in {doubtful[0]!r}. Write its dates as 2024-01-31, or parse them with pandas and "
            "pass the DataFrame, or leave it out with ignore=",
            table.lines[cells == doubtful[0]][0],
        )
    return _values(table, index, days, "a date")


def packed_numbers(table: Table, index: int) -> Array | None:
    """A column of text as ``[rows, n]``; ``None`` unless its cells each list n numbers."""
    counts = _counts(table.columns[index])
    lists = {cell: _items(cell) for cell in counts}
    length = mode(len(lists[cell]) for cell in counts.elements())
    lists = {cell: items for cell, items in lists.items() if len(items) == length}
    if not length or sum(counts[cell] for cell in lists) < 0.8 * counts.total():
        return None
    table.source.limit(length, "columns")
    table.source.limit(length * len(table.lines), "cells")
    return _values(table, index, lists, f"a list of {length} numbers", [np.nan] * length)


def words(table: Table, index: int) -> Array:
    """A column's words, each in its commonest spelling. A mark for "missing" becomes a blank."""
    cells, usual = table.text(index), dict[str, str]()
    meaning = {cell: _folded(cell) for cell, _ in Counter(cells).most_common()}
    pairs = [pair for pair in YES_AND_NO if set(pair) <= set(meaning.values())]
    flags = {word: side for pair in pairs for word, side in zip(pair, pairs[0], strict=True)}
    if set(meaning.values()) - BLANKS <= flags.keys():  # but T, F and N are three classes
        meaning = {cell: flags.get(word, word) for cell, word in meaning.items()}
    spelling = {cell: usual.setdefault(word, cell) for cell, word in meaning.items()}
    if len(usual.keys() - BLANKS) < 2:  # as with AA, Aa and aa, the case is all that differs
        spelling = {cell: cell for cell in spelling}
    if not all(re.fullmatch("[A-Z]{2}|", cell) for cell in spelling):  # or NA is one of the codes
        spelling |= {cell: "" for cell in spelling if {cell.casefold(), _folded(cell)} & BLANKS}
    found = np.array([spelling[cell] for cell in cells], object)
    if len(odd := np.flatnonzero((found != cells) & (found != ""))):
        what = f"in {table.names[index]!r}, a spelling such as {cells[odd[0]]!r} is read as"
        what += f" {found[odd[0]]!r}; keep= leaves a column as it is"
        table.source.note(what, table.lines[odd], "spelling")
    return found


def _folded(word: str) -> str:
    """In one letter case and width, with single spaces and no full stop."""
    plain = " ".join(unicodedata.normalize("NFKC", word).casefold().split())
    return re.sub(r"(?<=[^\W\d])\.$", "", plain)


def _counts(cells: Array) -> Counter[str]:
    return Counter({c: n for c, n in Counter(cells).items() if c.casefold() not in MISSING})


def _mostly(counts: Counter[str], fitting: Iterable[str]) -> bool:
    few = len(counts) <= MOST_CODES  # such as the codes 1, 2, 3 and X
    return sum(counts[cell] for cell in fitting) >= (0.9 if few else 0.5) * counts.total() > 0


def _values(
    table: Table, index: int, parsed: Mapping[str, object], what: str, blank: object = np.nan
) -> Array:
    """Each cell's ``parsed`` value. One that has none must be a mark for "missing"."""
    cells, name = table.columns[index], table.names[index]
    if stray := [i for i, c in enumerate(cells) if c not in parsed and c.casefold() not in MISSING]:
        problem = f"{cells[stray[0]][:80]!r} is not {what} like the rest of column {name!r}"
        outcome = f"in {name!r}, what is not {what} is taken as missing"
        table.source.reject(f"{problem}; correct it or leave it empty", table.lines[stray], outcome)
    return _checked(table, index, np.array([parsed.get(cell, blank) for cell in cells], float))


def _checked(table: Table, index: int, values: Array) -> Array:
    if (huge := (np.abs(values) > 1e100).reshape(len(values), -1).any(1)).any():
        problem = f"{table.text(index)[huge][0]!r} in column {table.names[index]!r} is too large"
        raise table.source.error(problem, table.lines[huge][0])
    return values


def _items(cell: str) -> list[str]:
    items = re.split(r"[,;|\s]+", _PRINTED.sub("", cell).strip("[]({} "))
    return items if (len(items) > 1 or "[" in cell) and all(map(_ITEM.fullmatch, items)) else []


def _reads_both_ways(cells: Array) -> bool:
    return all(map(_STYLES[","].fullmatch, filter(None, cells))) and any("." in c for c in cells)


def _readings(cells: Iterable[str], mark: str) -> dict[str, float]:
    """The cells that are numbers with that decimal mark, and their values."""
    found = {}
    for cell in cells:
        text = _NEGATIVE.sub(r"-\1\2", _ORNAMENTS.sub("", cell.translate(_TO_ASCII)).strip())
        if _STYLES[mark].fullmatch(text):
            digits = text.removesuffix("%").replace(",."[mark == ","], "").replace(mark, ".")
            found[cell] = float(digits) / (100 if text.endswith("%") else 1)
    return found


def _decimal_mark(table: Table, column: Iterable[str]) -> str:
    """The mark for a column that reads both ways (1,234), going by the file's other numbers."""
    if table.source.delimiter:
        for cell in (cell for other in table.columns[:50] for cell in other[:5]):
            if len(marks := [m for m, style in _STYLES.items() if style.fullmatch(cell)]) == 1:
                return marks[0]
    return "," if table.source.delimiter == ";" and any("," in cell for cell in column) else "."
