"""A column's numbers, dates, lists of numbers or words, as people write them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from attncore.data.graphs import Array
from attncore.data.own.limits import check_limit
from attncore.data.own.tables import Table

MOST_CODES = 20  # a column with no more values than this may number categories
BLANKS = {"", "na", "n/a", "n.a.", "#n/a", "nan", "null", "?", "<na>", "missing", "not available"}
BLANKS |= {"unknown", "not known", "unlabeled", "unlabelled", "undefined"}
MISSING = BLANKS | {"none", "nat", "-", "–", "—", "."}  # among words, these may be classes

_NUMBER = r"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:{0}\d{{3}})+)(?:{1}\d*)?|{1}\d+)(?:[eE][+-]?\d+)?%?"
_STYLES = {".": re.compile(_NUMBER.format(",", r"\.")), ",": re.compile(_NUMBER.format(r"\.", ","))}
_ORNAMENTS = re.compile(r"[$€£¥]|(?<=\d)['’\s](?=\d{3}\b)|\s(?=%)")
_NEGATIVE = re.compile(r"^\((.*)\)$|^(.*[.,]\d+)-$")  # as accountants write it
_ITEM = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|nan", re.IGNORECASE)
_TO_ASCII = str.maketrans("\u2212\uff0d\uff0b\uff0e\uff0c\uff05", "--+.,%")  # minus; wide forms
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
    values = _numbers(table, index, strict)
    return None if values is None else _checked(table, index, values)


def _numbers(table: Table, index: int, strict: bool) -> Array | None:
    if (cells := table.columns[index]).dtype != object:
        return cells.astype(float)
    if not re.search(r"[^\d.eE+-]", "".join(cells)) and not _reads_both_ways(cells):
        with suppress(ValueError):  # the quick way, for plain numbers
            return np.where(cells == "", "nan", cells).astype(float)
    if not any(_fitting(_sample(cells)).values()):
        return None
    counts, source = _counts(cells), table.source
    fits = _fitting(counts)
    tied = _decimal_mark(table, counts) if len(fits["."]) == len(fits[","]) else ""
    mark = max(tied + ".,", key=lambda mark: sum(counts[cell] for cell in fits[mark]))
    if not _mostly(counts, fits["."] | fits[","]) or not (strict or len(fits[mark]) == len(counts)):
        return None
    example = next((cell for cell in fits[mark] if re.search("[,.]", cell)), "")
    if example and fits["."].keys() == fits[","].keys():
        reading = f"{example} is read as {fits[mark][example]:.15g}"
        if "," in example + mark or source.delimiter == ";":
            source.note(f"in column {table.names[index]!r}, {reading}", kind="decimal mark")
    return _values(table, index, fits[mark], "a number")


def dates(table: Table, index: int) -> Array | None:
    """A column's dates or times as days since 1970, in UTC; ``None`` for any other column."""
    cells, name = table.columns[index], table.names[index]
    if cells.dtype != object or not any(map(_MAY_BE_DATE.fullmatch, _sample(cells))):
        return None
    counts, days = _counts(cells), dict[str, float]()
    left = list(filter(_MAY_BE_DATE.fullmatch, counts))
    pairs = {c: (int(m[1]), int(m[2])) for c in left if (m := _DAY_AND_MONTH.match(c))}
    day_first, month_first = (sum(pair[i] > 12 for pair in pairs.values()) for i in (0, 1))
    for format in ("ISO8601", None, "mixed"):  # from the quickest to the most lenient
        if left:
            texts = [f"1970-01-01 {cell}" if _TIME.match(cell) else cell for cell in left]
            with table.source.reading():
                format = format or guess_datetime_format(texts[0], day_first > 0) or "mixed"
                times = pd.to_datetime(texts, "coerce", day_first > 0, utc=True, format=format)
            found = times.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "us")
            found = zip(left, (found / np.timedelta64(1, "D")).tolist(), strict=True)
            days |= {cell: value for cell, value in found if value == value}
            left = [cell for cell in left if cell not in days]
    if not _mostly(counts, days):
        return None
    doubtful = [cell for cell, (one, other) in pairs.items() if one != other]
    if doubtful and bool(day_first) == bool(month_first):
        raise table.source.error(
            f"column {name!r} does not show whether the day or the month comes first in "
            f"{doubtful[0]!r}. Write its dates as 2024-01-31, or parse them with pandas and pass "
            "the DataFrame, or leave it out with ignore=",
            table.lines[cells == doubtful[0]][0],
        )
    return _values(table, index, days, "a date")


def packed_numbers(table: Table, index: int) -> Array | None:
    """``[rows, n]`` if each cell of a column lists n numbers, and is not itself one number."""
    if (cells := table.columns[index]).dtype != object:
        return None
    sample = _sample(cells)
    one_number = any(2 * len(fit) > len(sample) for fit in _fitting(sample).values())
    if one_number or not any(map(_items, sample)):
        return None
    lists = {cell: _items(cell) for cell in _counts(cells)}
    lengths = Counter(len(lists[cell]) for cell in cells if cell in lists)
    length, rows = lengths.most_common(1)[0]
    if not length or rows < 0.8 * lengths.total():
        return None
    with table.source.reading():
        check_limit(length, "columns")
        check_limit(length * len(cells), "cells")
    odd = [cell in lists and len(lists[cell]) != length for cell in cells]
    problem = f"column {table.names[index]!r} lists {length} numbers in other rows, but not here"
    table.source.reject(problem, table.lines[odd], "an odd list of numbers is taken as missing")
    values = np.full((len(cells), length), np.nan)
    for row in np.flatnonzero([len(lists.get(cell, ())) == length for cell in cells]):
        values[row] = lists[cells[row]]
    _checked(table, index, np.nan_to_num(np.abs(values)).max(1))
    return values


def words(table: Table, index: int) -> Array:
    """A column's words, each in its commonest spelling. A mark for "missing" becomes a blank."""
    cells, usual = table.text(index), dict[str, str]()
    spelling = {c: usual.setdefault(_folded(c), c) for c, _ in Counter(cells).most_common()}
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


def _sample(cells: Array) -> list[str]:
    """Some cells that are not missing, from the start and from all over the column."""
    spread = (*cells[:: len(cells) // 50 + 1], *islice(filter(None, cells), 50))
    found = [cell for cell in spread if cell.casefold() not in MISSING]
    return list(dict.fromkeys(found or islice(_counts(cells), 50)))


def _mostly(counts: Counter[str], fitting: Iterable[str]) -> bool:
    few = len(counts) <= MOST_CODES  # such as the codes 1, 2, 3 and X
    return sum(counts[cell] for cell in fitting) >= (0.9 if few else 0.5) * counts.total()


def _values(table: Table, index: int, parsed: Mapping[str, float], what: str) -> Array:
    """Each cell's ``parsed`` value. One that has none must be a mark for "missing"."""
    cells, name = table.columns[index], table.names[index]
    values = np.array([parsed.get(cell, np.nan) for cell in cells])
    if stray := [i for i in np.flatnonzero(np.isnan(values)) if cells[i].casefold() not in MISSING]:
        problem = f"{cells[stray[0]][:80]!r} is not {what} like the rest of column {name!r}"
        outcome = f"in {name!r}, what is not {what} is taken as missing"
        table.source.reject(f"{problem}; correct it or leave it empty", table.lines[stray], outcome)
    return values


def _checked(table: Table, index: int, values: Array) -> Array:
    if (huge := np.abs(values) > 1e100).any():
        problem = f"{table.text(index)[huge][0]!r} in column {table.names[index]!r} is too large"
        raise table.source.error(problem, table.lines[huge][0])
    return values


def _items(cell: str) -> list[str]:
    items = re.split(r"[,;|\s]+", cell.strip("[](){} "))
    return items if (len(items) > 1 or cell[0] == "[") and all(map(_ITEM.fullmatch, items)) else []


def _reads_both_ways(cells: Array) -> bool:
    return all(map(_STYLES[","].fullmatch, filter(None, cells))) and "." in "".join(cells)


def _fitting(cells: Iterable[str]) -> dict[str, dict[str, float]]:
    """For each decimal mark, the cells that are numbers with it, and their values."""
    found: dict[str, dict[str, float]] = {".": {}, ",": {}}
    for cell in cells:
        text = _NEGATIVE.sub(r"-\1\2", _ORNAMENTS.sub("", cell.translate(_TO_ASCII)).strip())
        for mark, grouping in (".,", ",."):
            if _STYLES[mark].fullmatch(text):
                digits = text.removesuffix("%").replace(grouping, "").replace(mark, ".")
                found[mark][cell] = float(digits) / (100 if text.endswith("%") else 1)
    return found


def _decimal_mark(table: Table, column: Iterable[str]) -> str:
    """The mark for a column that reads both ways (1,234), going by the file's other numbers."""
    if table.source.delimiter:
        for cell in (cell for other in table.columns[:50] for cell in other[:5]):
            if len(marks := [m for m, style in _STYLES.items() if style.fullmatch(cell)]) == 1:
                return marks[0]
    return "," if table.source.delimiter == ";" and any("," in cell for cell in column) else "."
