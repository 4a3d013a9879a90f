"""Delimited text and workbooks as numbered rows of cells, and the header among them.

Rows are not padded until their layout is known: in an adjacency list, one may be far the longest.
"""

import csv
import io
import re
import sys
import unicodedata
from collections.abc import Callable, Collection, Iterable
from itertools import islice
from statistics import mode

from attncore.data.own import formats
from attncore.data.own.sources import Source, key
from attncore.data.own.tables import Cells, Rows, as_text
from attncore.errors import UserError
from attncore.markup import listed

Test = Callable[[Cells], bool]
_SAMPLE = 200
_DELIMITERS = ("\t", ";", ",", "|", " ")  # a tie goes to the first
_COMMENT = re.compile(r"[#%]+$|[#%].* |```")


def read_rows(source: Source, expected: Test) -> Rows:
    """The rows that are not blank, with the separator or sheet that gives an ``expected`` row."""
    read = _from_workbook if (format := formats.format_of(source)) == "xlsx" else _from_text
    with source.reading(format):
        if not (rows := read(source, expected)):
            raise UserError(f"{source} is empty")
    while not any(cells[0] for cells in rows.values()):  # an empty column on the left
        rows = {line: cells[1:] for line, cells in rows.items()}
    return rows


def sample(rows: Rows) -> Rows:
    """The first rows, by which a layout is judged."""
    return dict(islice(rows.items(), _SAMPLE))


def trimmed(cells: Iterable[str]) -> Cells:
    """Without padding or empty cells at the end. What repeats is stored once."""
    found = list(map(sys.intern, map(str.strip, cells)))
    while found and not found[-1]:
        found.pop()
    return tuple(found)


def find_header(source: Source, rows: Rows, test: Test) -> tuple[int, Cells] | None:
    """The line and cells of the first row that passes, and is as wide as the table if any is."""
    widths, spaced = list(map(len, sample(rows).values())), source.delimiter == " "
    usual, widest, found = mode(widths), max(widths[len(widths) // 2 :]), []
    for line, cells in sample(rows).items():
        if commented := is_comment(cells):
            cells = (cells[0].lstrip("# "), *cells[1:])[spaced:]
        # Between spaces, a title that mentions a column shows only by its length.
        if test(cells) and not (spaced and len(cells) > widest):
            found.append((len(cells) < usual, commented, line, cells))
    return min(found)[2:] if found else None


def body(source: Source, rows: Rows, line: int, header: Cells, ids: Collection[str] = ()) -> Rows:
    """The rows below a header's line, less comments, its repeats and a last row of totals."""
    repeat = header if any(map(str.isalpha, "".join(header))) else ()  # numbers may be a row too
    found = {n: c for n, c in rows.items() if n > line and c != repeat and not is_comment(c, ids)}
    last = found[max(found)] if found else ("",)
    gaps = "" in last or len(last) < len(header)  # a full row may be of a class "total"
    if gaps and last[0] not in ids and key(last[0]).rstrip(":") in ("total", "grandtotal"):
        found.popitem()
    skipped = [n for n in rows if n not in found and n != (line if header else -1)]
    source.note("skipped as a title, a comment, a repeat of the header or a total", skipped)
    return found


def is_comment(cells: Cells, ids: Collection[str] = ()) -> bool:
    """Whether a line starts with ``#`` or ``%`` and is no row, or is a fence round pasted text."""
    no_edge = ids and cells[0].startswith(("#", "%")) and cells[-1] not in ids
    return bool(no_edge or _COMMENT.match(cells[0])) and cells[0] not in ids


def _from_workbook(source: Source, expected: Test) -> Rows:
    """The sheet that is called "nodes" or "edges", or else the one with an ``expected`` row."""
    sheets, count = dict[str, Rows](), 0
    for sheet in formats.read_workbook(source).worksheets:
        sheet.reset_dimensions()  # or one far-off cell would pad every row
        for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
            source.limit(count := count + max(len(values), 1), "cells")
            if cells := trimmed(map(as_text, values)):
                sheets.setdefault(sheet.title, {})[line] = cells
    if len(sheets) < 2:
        return next(iter(sheets.values()), {})
    fit = [title for title, rows in sheets.items() if any(map(expected, sample(rows).values()))]
    titles = [title for title in sheets if key(title) == source.holds] or fit or list(sheets)[:1]
    if len(titles) > 1:
        raise UserError(f"it has the sheets {listed(titles)}; call the right one {source.holds!r}")
    source.note(f"the sheet {titles[0]!r} is read")
    return sheets[titles[0]]


def _from_text(source: Source, expected: Test) -> Rows:
    text = unicodedata.normalize("NFC", re.sub(r"\r\n?", "\n", formats.read_text(source)))
    firsts = [line[: 10**5] for line in text[: 10**6].split("\n") if line.strip(" \t,;|")][:_SAMPLE]

    def merit(delimiter: str) -> tuple[bool, bool]:
        readers = (csv.reader([n], delimiter=delimiter, skipinitialspace=True) for n in firsts)
        split = [trimmed(next(reader)) for reader in readers]
        return any(map(expected, split)), 2 * sum(len(cells) > 1 for cells in split) > len(split)

    source.delimiter = delimiter = max(source.options.delimiter or _DELIMITERS, key=merit)
    source.limit(text.count("\n"), "rows")
    source.limit(text.count(delimiter), "cells of text")
    text = text.replace("\t", " ") if delimiter == " " else text
    text = re.sub(rf'" +(?=[{re.escape(delimiter.strip())}\n])', '"', text)  # padding after a quote
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = {}, 1
    try:
        for record in reader:
            if cells := trimmed(record):
                rows[line] = cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise source.error(f"its quotes do not match, or a cell is huge ({error})", line) from error
    return rows
