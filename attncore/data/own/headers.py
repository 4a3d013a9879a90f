"""The table of nodes or molecules in a file, found by its label among titles and comments."""

import re
from collections import Counter
from statistics import mode

from attncore.data.own import formats, tables
from attncore.data.own.sheets import SAMPLE, Grid, Row, read_rows
from attncore.data.own.sources import Source, key
from attncore.data.own.tables import Table, column_number

ID_COLUMNS = ("id", "node_id", "node", "vertex")
SMILES_COLUMNS = ("smiles", "canonical_smiles", "isomeric_smiles", "smi", "mol", "molecule")
_SURE_NAMES = {key(name) for name in (*ID_COLUMNS, *SMILES_COLUMNS, "name")}
_NUMBER = re.compile(r"[-+−]?[\d.,]+([eE][-+]?\d+)?%?")


def read_table(source: Source) -> Table:
    if (frame := formats.read_frame(source)) is not None:
        return tables.from_frame(source, frame)
    label = source.options.label

    def under_a_header(grid: Grid) -> int:
        if column_number(label):
            return max(Counter(len(c) for c in grid if len(c) > 1).values(), default=0)
        named = [i for i, cells in enumerate(grid) if _has(cells, label)][:20]
        return max((sum(1 < len(c) <= len(grid[i]) for c in grid[i:]) for i in named), default=0)

    rows = read_rows(source, under_a_header)
    sample = rows[:SAMPLE]
    start, header = _by_number(source, sample, column_number(label)) or _by_name(source, sample)
    body, width = tables.data_rows(source, rows, start, header, _is_comment), len(header.cells)
    if source.delimiter == " ":
        least = width - (key(label) in (key(header.cells[-1]), str(width)))  # a last label may lack
        problem = "a value is missing, and spaces do not show which; write NA"
        short = [row.line for row in body if len(row.cells) < least]
        source.reject(problem, short, "skipped, with too few values")
        body = [row for row in body if len(row.cells) >= least]
    if body and tables.is_total(body[-1]) and sum(map(bool, body[-1].cells)) < width:
        source.note("skipped as a row of totals", [body.pop().line])
    if not len((table := tables.from_rows(source, header, body)).lines):
        raise table.error("there are no rows under the header")
    return table


def _has(cells: list[str], name: str) -> bool:
    return key(name) in key("".join(cells)) and key(name) in map(key, cells)  # the first is quick


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and (cells[0] == "#" or " " in cells[0])


def _by_number(source: Source, rows: list[Row], number: int) -> tuple[int, Row] | None:
    """Where the rows start, and their header, if the label may be a column's ``number``."""
    plain = [row for row in rows if not _is_comment(row.cells)]
    width = max((len(row.cells) for row in plain[len(plain) // 2 :]), default=0)
    if not 0 < number <= width:
        return None
    least = min(mode(len(row.cells) for row in plain), width)
    first, *below = (row for row in plain if len(row.cells) >= least)
    if _is_header(first.cells, [row.cells for row in below]):
        return rows.index(first) + 1, first
    unlabelled = (r for r in plain if len(r.cells) + 1 == width == number and " " not in r.cells[0])
    first = min(first, next(unlabelled, first))  # rows above may only lack their label
    source.note("taken as data, not a header, so the columns go by their numbers", [first.line])
    return rows.index(first), Row(first.line, [str(place + 1) for place in range(width)])


def _is_header(cells: list[str], below: Grid) -> bool:
    """Whether a row has a usual name, numbers the columns, or is text above a column of numbers."""
    counting = [[str(n) for n in range(low, low + len(cells))] for low in (0, 1)]
    id_recurs = len(cells) > 1 and any(row[0] == cells[0] for row in below)
    if not cells[0] or _SURE_NAMES & set(map(key, cells)) or (cells in counting and id_recurs):
        return True
    for place, cell in enumerate(cells):
        column = [row[place] for row in below if place < len(row) and row[place]]
        word = any(map(str.isalpha, cell)) and not _NUMBER.fullmatch(cell)
        if (
            word
            and column
            and all(map(_NUMBER.fullmatch, column))
            and key(cell) not in ("na", "nan")
        ):
            return True
    return False


def _by_name(source: Source, rows: list[Row]) -> tuple[int, Row]:
    """Where the rows start, and the likeliest header that names the label."""
    label, spaced = source.options.label, source.delimiter == " "
    usual = mode(len(row.cells) for row in rows)
    widest = max(len(row.cells) for row in rows[len(rows) // 2 :])
    candidates = []
    for index, (line, cells) in enumerate(rows):
        commented = cells[0].startswith("#") and cells[0] != label
        if commented and (cells[0] != "#" or spaced):
            cells = [cells[0].lstrip("# "), *cells[1:]][cells[0] == "#" :]
        if len(cells) >= min(widest, 2) and _has(cells, label):
            # Between spaces, a title that mentions the column shows only by its length.
            misfit = abs(len(cells) - widest) if spaced else len(cells) < usual
            candidates.append((misfit, commented, index + 1, Row(line, cells)))
    if candidates:
        return min(candidates)[2:]
    plain = [row for row in rows if not row.cells[0].startswith("#")] or rows
    line, cells = next((row for row in plain if len(row.cells) >= usual), plain[0])
    advice = "if this is no header, give label= the column's number"
    advice = advice if len(cells) > 1 else "if they have a separator, give it with delimiter="
    raise source.error(f"{tables.no_column(label, cells)}; {advice}", line)
