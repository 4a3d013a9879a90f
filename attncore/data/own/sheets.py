"""Delimited text and workbooks as numbered rows of cells.

Rows stay lists until their layout is known: in an adjacency list, one may be far the longest.
"""

import csv
import gc
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from attncore.data.own import formats
from attncore.data.own.limits import check_bytes, check_limit
from attncore.data.own.sources import Source, key, listed
from attncore.errors import UserError
from attncore.files import write_whole

SAMPLE = 200  # rows, by which a layout is judged
Grid = list[list[str]]
_DELIMITERS = ("\t", ";", ",", "|", " ")  # a tie goes to the first


class Row(NamedTuple):
    line: int
    cells: list[str]  # stripped, without the empty ones at the end


def read_rows(source: Source, fitting: Callable[[Grid], int]) -> list[Row]:
    """The rows that are not blank.

    ``fitting`` counts how many of a table's first rows look right. It chooses the separator, or
    the sheet of a workbook.
    """
    read = _from_workbook if (format := formats.format_of(source)) == "xlsx" else _from_text
    with source.reading(format):
        rows = read(source, fitting)
    if not rows:
        raise UserError(f"{source} is empty")
    if not any(row.cells[0] for row in rows):  # empty columns on the left
        margin = min(next(i for i, cell in enumerate(row.cells) if cell) for row in rows)
        rows = [Row(row.line, row.cells[margin:]) for row in rows]
    return rows


def as_text(value: object) -> str:
    """A value as a CSV file would have it; a whole number has no ``.0``, since it may be an id."""
    if isinstance(value, str | bytes):
        text = value if isinstance(value, str) else value.decode(errors="replace")
        return unicodedata.normalize("NFC", str(text)).strip()
    if isinstance(value, list | tuple | np.ndarray):
        return f"[{' '.join(as_text(each) or 'nan' for each in value)}]"
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 2**53:
        return str(int(value))
    return "" if pd.isna(value) else str(value)


def trimmed(cells: Iterable[str]) -> list[str]:
    found = list(map(str.strip, cells))
    while found and not found[-1]:
        found.pop()
    return found


def write_csv(path: Path, rows: Iterable[Sequence[str]]) -> None:
    """Write text so that a spreadsheet shows it, and never runs it as a formula."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows([map(without_formula, row) for row in rows])
    text = buffer.getvalue()  # without a byte-order mark, Excel garbles what is not ASCII
    write_whole(path, text.encode("ascii" if text.isascii() else "utf-8-sig"))


def without_formula(text: str) -> str:
    formula = text.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{text}" if formula and not re.fullmatch(r"-\d+(\.\d+)?", text) else text


def _from_workbook(source: Source, fitting: Callable[[Grid], int]) -> list[Row]:
    """The rows of the sheet that is called "nodes" or "edges", or else of the one that fits."""
    sheets, count, size = dict[str, list[Row]](), 0, 0
    for sheet in formats.read_workbook(source).worksheets:
        sheet.reset_dimensions()  # or one far-off cell would pad every row
        for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
            check_limit(count := count + max(len(values), 1), "cells")
            if cells := trimmed(map(as_text, values)):
                check_bytes(size := size + sum(map(len, cells)))  # they may be stored once
                sheets.setdefault(sheet.title, []).append(Row(line, cells))
    if len(sheets) < 2:
        return next(iter(sheets.values()), [])
    fit = [title for title, rows in sheets.items() if fitting([r.cells for r in rows[:SAMPLE]])]
    titles = [title for title in sheets if key(title) == source.holds] or fit or list(sheets)[:1]
    if len(titles) > 1:
        raise UserError(f"it has the sheets {listed(titles)}; call the right one {source.holds!r}")
    source.note(f"the sheet {titles[0]!r} is read")
    return sheets[titles[0]]


def _from_text(source: Source, fitting: Callable[[Grid], int]) -> list[Row]:
    text = re.sub(r"\r\n?", "\n", unicodedata.normalize("NFC", formats.read_text(source)))
    check_limit(text.count("\n"), "rows")
    text = re.sub(r"```\w*[ \t]*(?=\n|$)", "", text)  # the fence round a pasted table
    choices = source.options.delimiter or _DELIMITERS
    if hint := re.match(r'"?sep=(.)"?[ \t]*(?=\n)', text):  # as Excel writes it
        text, choices = text[hint.end() :], source.options.delimiter or [hint[1]]
    source.delimiter = delimiter = _delimiter(text, choices, fitting)
    long_lines = re.findall(r"\n.{9999,}", f"\n{text}")
    longest = max((line.count(delimiter) for line in long_lines), default=0)
    check_limit(longest, "columns" if source.holds == "nodes" else "rows")  # two long rows of edges
    if '"' in text:  # a comment opens no quote, and padding may follow a closing one
        text = re.sub(r'(?m)^ *#[^"\n]*"[^"\n]*$', lambda line: line[0].replace('"', "'"), text)
        text = re.sub(rf'(?m)" +(?=[{re.escape(delimiter.strip())}\n]|$)', '"', text)
    lines, rows, line, seen = _lines(text, delimiter), [], 1, dict[str, str]()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    collecting = gc.isenabled()
    gc.disable()  # it would scan the rows again and again, which doubles the time
    try:
        for record in reader:
            if cells := trimmed(record):
                cells[:] = map(seen.setdefault, cells, cells)  # what repeats is stored once
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise source.error(f"its quotes do not match, or a cell is huge ({error})", line) from error
    finally:
        if collecting:
            gc.enable()
    return rows


def _lines(text: str, delimiter: str) -> Iterator[str]:
    lines = (match[0] for match in re.finditer(r".*\n|.+", text))
    return (line.strip(" \t").replace("\t", " ") for line in lines) if delimiter == " " else lines


def _delimiter(text: str, choices: Sequence[str], fitting: Callable[[Grid], int]) -> str:
    def merit(delimiter: str) -> tuple[int, int]:
        lines = (line[:100_000] for line in _lines(text, delimiter) if line.strip(" \t\n,;|"))
        sample = islice(lines, SAMPLE)
        split = (csv.reader([line], delimiter=delimiter, skipinitialspace=True) for line in sample)
        found = fitting(grid := [[cell.strip() for cell in next(each, [])] for each in split])
        # If nothing makes sense, the likeliest separator gives the best error message.
        return found, 0 if found else sum(len(cells) > 1 for cells in grid)

    return max(choices, key=merit)
