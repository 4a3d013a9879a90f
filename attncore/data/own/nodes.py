"""The table of nodes or molecules in a file, found by its label among titles and comments."""

import re
from itertools import zip_longest
from statistics import mode

from attncore.data.own import formats
from attncore.data.own.rows import body, find_header, is_comment, read_rows, sample
from attncore.data.own.sources import Source, key
from attncore.data.own.tables import Cells, Rows, Table, column_number, from_frame, from_rows
from attncore.markup import listed

ID_COLUMNS = ("id", "node_id", "node", "vertex")
SMILES_COLUMNS = ("smiles", "canonical_smiles", "isomeric_smiles", "smi", "mol", "molecule")
_USUAL_NAMES = {key(name) for name in (*ID_COLUMNS, *SMILES_COLUMNS, "name")}
_NUMBER = re.compile(r"[-+−]?[\d.,]+(e[-+]?\d+)?%?|nan?|", re.IGNORECASE)  # or a missing one


def read_nodes(source: Source) -> Table:
    """A row for each node or molecule. With no header, the columns are called "1", "2", ..."""
    if (frame := formats.read_frame(source)) is not None:
        return from_frame(source, frame)
    label, number = source.options.label, column_number(source.options.label)

    def names_label(cells: Cells) -> bool:
        return key(label) in map(key, cells)

    rows = read_rows(source, lambda cells: 0 < number <= len(cells) or names_label(cells))
    plain = {line: cells for line, cells in sample(rows).items() if not is_comment(cells)} or rows
    usual = mode(map(len, plain.values()))
    first = next(line for line in plain if len(plain[line]) >= usual)
    if 0 < number <= max(map(len, plain.values())):
        line, names = _numbered(source, plain, first)
    elif found := find_header(source, rows, names_label):
        line, names = found
    else:
        problem = f"there is no column {label!r}; the columns are {listed(rows[first], 30)}"
        advice = "if this is no header, give label= the column's number"
        advice = advice if usual > 1 else "if they have a separator, give it with delimiter="
        raise source.error(f"{problem}; {advice}", first)
    rows = body(source, rows, line, names)
    if source.delimiter == " ":
        least = len(names) - (names_label(names[-1:]) or number == len(names))  # it may be blank
        problem = "a value is missing, and spaces do not show which; write NA"
        source.reject(problem, [n for n in rows if len(rows[n]) < least], "skipped, as too short")
        rows = {n: cells for n, cells in rows.items() if len(cells) >= least}
    return from_rows(source, line, names, rows.items())


def _numbered(source: Source, rows: Rows, first: int) -> tuple[int, Cells]:
    """The line above the data and the columns' names, for a label that is given by its number.

    The ``first`` full row is a header if it has a usual name, or text above a column of numbers,
    or numbers the columns.
    """
    cells, below = rows[first], [rows[line] for line in rows if line > first]
    columns = ([c for c in column if c] for column in zip_longest(*below))
    numeric = [column and all(map(_NUMBER.fullmatch, column)) for column in columns]

    def worded(row: Cells) -> bool:
        return any(n and not _NUMBER.fullmatch(c) for c, n in zip(row, numeric, strict=False))

    counts = cells == tuple(map(str, range(len(cells)))) and any(r[0] == "0" for r in below)
    if (
        worded(cells)
        or (counts and cells[1:])
        or not cells[0]
        or _USUAL_NAMES & set(map(key, cells))
    ):
        return first, cells
    width = max(map(len, (cells, *below)))
    if width == int(source.options.label):  # rows above may only lack their label
        short = (n for n, row in rows.items() if len(row) == width - 1 and " " not in row[0])
        first = min([first, *(n for n in short if not worded(rows[n]))])
    source.note("taken as data, not a header, so the columns go by their numbers", [first])
    return first - 1, tuple(str(place + 1) for place in range(width))
