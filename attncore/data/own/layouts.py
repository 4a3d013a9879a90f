"""Edges as a list, an adjacency list, two rows or a matrix, with or without a header."""

import re
from dataclasses import replace
from decimal import Decimal
from itertools import zip_longest
from statistics import mode

import numpy as np

from attncore.data.graphs import Array
from attncore.data.own import formats, tables
from attncore.data.own.sheets import SAMPLE, Grid, Row, read_rows, trimmed, without_formula
from attncore.data.own.sources import Source, key, listed
from attncore.data.own.tables import INDEX, Table, column_number

Ends = tuple[int, int]  # the columns of an edge's two nodes
_NODE = r"(node|vertex|id|protein|gene|user)(id)?"
_END_NAMES = [  # the surest first
    (
        r"(source|src|from)(node|vertex)?(id|name)?",
        r"(target|dst|dest|destination|to)(node|vertex)?(id|name)?",
    ),
    (f"{_NODE}[1a]", f"{_NODE}[2b]"),
    (r"(start|head)(node)?(id)?", r"(end|tail)(node)?(id)?"),
]
_NEIGHBOURS = re.compile(r"neighbou?r(s|list|ids|1)|adj(acent|acency)?(list)?")
_ZERO = re.compile(r"(0+([.,]0*)?(e[+-]0+)?|false|na|nan)?", re.IGNORECASE)
_AS_FLOAT = re.compile(r"\d{1,20}(\.\d{1,30})?[eE]\+?\d\d?|\d{1,20}\.0+")
_DICT_ITEM = re.compile(r"'([^']*)': (?:np\.\w+\()?('[^']*'|\[[^]]*\]|[^,)}]*)")


def read_edges(source: Source, choices: list[Array]) -> Table:
    """A row for each edge. ``choices`` are the columns that may be the ids, the likeliest first."""
    held, options = list(map(set, choices)), source.options
    if (frame := formats.read_frame(source)) is None:
        rows = _with_whole_ids(source, held)
    else:
        table = tables.from_frame(source, frame)
        if options.source and options.target:
            return replace(table, ids=(table.place(options.source), table.place(options.target)))
        if ends := _named_ends(table.names):
            return replace(table, ids=ends)
        rows = _as_rows(table, set(frame.index) == set(frame.columns) and len(frame) > 4)
    # If the likeliest column is in use, a weight must not pass for an id of another.
    in_use = np.mean([not held[0].isdisjoint(row.cells[:3]) for row in rows[:SAMPLE]]) > 0.5
    known = held[0] if in_use else set().union(*held)
    known |= set(map(without_formula, known))
    if options.source:
        return _edge_list(source, rows, known)
    if formats.format_of(source) == "sif":  # a node, a relation, and any number of neighbours
        rows = tables.data_rows(source, rows, 0, None, lambda cells: _is_comment(cells, known))
        edges = [Row(line, [c[0], end, c[1]]) for line, c in rows for end in c[2:] if end]
        return _table(source, edges, "relation")
    matrix = _matrix(source, rows, list(choices[0]), known)
    return matrix or _edge_list(source, _upright(source, rows, known), known)


def _table(source: Source, edges: list[Row], *names: str) -> Table:
    return tables.from_rows(source, Row(-1, ["source", "target", *names]), edges, (0, 1))


def _with_whole_ids(source: Source, held: list[set[str]]) -> list[Row]:
    """The file's rows, with 7.0 or 7.0e+00 as 7 if it writes ids that way, as NumPy does."""
    known = set().union(*held)

    def whole(cell: str) -> str:
        if cell in known or not _AS_FLOAT.fullmatch(cell) or Decimal(cell) != int(Decimal(cell)):
            return cell
        return str(int(Decimal(cell)))

    def fitting(grid: Grid) -> int:
        grid = [list(map(whole, cells)) for cells in grid]
        return max(sum(sum(c in ids for c in cells) > 1 for cells in grid) for ids in held)

    rows = read_rows(source, fitting)
    starts = (cell for row in rows[:SAMPLE] for cell in row.cells[:2])
    if cell := next((cell for cell in starts if cell not in known and whole(cell) in known), None):
        source.note(f"an id such as {cell} is read as {whole(cell)}")
        return [Row(line, list(map(whole, cells))) for line, cells in rows]
    return rows


def _as_rows(table: Table, square: bool) -> list[Row]:
    """A DataFrame as a file would have it. Its index comes first, or else is left out."""
    index = table.ids or (len(table.names) - 1,)
    order = [*(index if table.ids or square else ()), *range(index[0])]
    header = Row(-1, [table.names[i].replace(INDEX, "") for i in order])
    rows = map(trimmed, zip(*map(table.text, order), strict=True))
    return [header, *(Row(line, cells) for line, cells in enumerate(rows) if cells)]


def _edge_list(source: Source, rows: list[Row], known: set[str]) -> Table:
    """From a line for each edge, or for each node and its neighbours."""
    start, header, ends = _header(source, rows, known)
    body = tables.data_rows(source, rows, start, header, lambda cells: _is_comment(cells, known))
    if body and tables.is_total(body[-1]) and body[-1].cells[0] not in known:
        source.note("skipped as a row of totals", [body.pop().line])
    line, names = header or Row(-1, [])
    named, spaced = source.options.source or _named_ends(names), source.delimiter == " "
    if line >= 0 and not named:
        source.note(f"taken as the header, [{listed(names)}]", [line])
    if not named and _lists_neighbours(source, rows[:start], body, known):
        source.note("read as an adjacency list: a node, then its neighbours")
        edges = [
            Row(line, [cells[0], other])
            for line, cells in body
            for cell in cells[1:]
            for other in ([cell] if cell in known else re.findall(r"[^\s,;|\[\]]+", cell))
        ]
        return _table(source, edges)
    if spaced and body and "".join(body[0].cells[2:3]).startswith("{"):
        return _with_dictionaries(source, body)
    if body and not header and source.delimiter == "," and _numbers_columns(body[0].cells):
        source.note("taken as an edge; delete it if it numbers the columns", [body[0].line])
    if len(names) <= 2 or spaced:  # otherwise a long row has a stray separator
        width = max(2, max((len(row.cells) for row in body), default=0))
        names = names + ["" if header else f"edge {n + 1}" for n in range(len(names), width)]
    if max(ends) >= len(names):
        raise source.error(f"there is no column {max(ends) + 1}", rows[0].line)
    if len(names) > 2 and not named:
        source.note(f"columns {ends[0] + 1} and {ends[1] + 1} are taken as an edge's ends")
    return tables.from_rows(source, Row(line, names), body, ends)


def _named_ends(names: list[str]) -> Ends | None:
    keys = [key(name.partition("(")[0]) for name in names]  # Neo4j has :START_ID(Person)
    for patterns in _END_NAMES:
        sources, targets = ([i for i, k in enumerate(keys) if re.fullmatch(p, k)] for p in patterns)
        if sources and targets:
            return sources[0], targets[0]
    return None


def _header(source: Source, rows: list[Row], known: set[str]) -> tuple[int, Row | None, Ends]:
    """Where the edges start, their header, and the columns of their two ends."""
    sample, given = rows[:SAMPLE], [source.options.source or "", source.options.target or ""]
    if given[0] and not all(map(column_number, given)):
        for index, row in enumerate(sample):
            if set(map(key, given)) <= set(keys := list(map(key, row.cells))):
                return index + 1, row, (keys.index(key(given[0])), keys.index(key(given[1])))
        problem = f"no header has the columns {given[0]!r} and {given[1]!r}"
        raise source.error(f"{problem}; give two names or two numbers", rows[0].line)
    usual = (column_number(given[0]) - 1, column_number(given[1]) - 1) if given[0] else (0, 1)
    shapes = {_shape(name) for name in known if any(map(str.isdigit, name))}
    spaced, spaced_ids = source.delimiter == " ", any(" " in name for name in known)
    width, header, ends = mode(len(row.cells) for row in sample[len(sample) // 2 :]), None, usual
    for index, row in enumerate(sample):
        names = [row.cells[end] for end in ends if end < len(row.cells)]
        found, comment = sum(name in known for name in names), _is_comment(row.cells, known)
        fits = len(row.cells) == width
        if row.line >= 0:  # or it holds a DataFrame's names, whatever they are
            if found == 2:
                return index, header, ends
            if (named := _named_ends(row.cells)) and (fits or not (comment or spaced)):
                return index + 1, row, usual if given[0] else named
            full = fits and sum(map(bool, row.cells)) > 1
            if comment or len(row.cells) < 2 or not (full or (found and not spaced)):
                continue
            like_ids = found or all(_shape(name) in shapes for name in names)
            under_header = header and (spaced_ids or " " not in "".join(header.cells))
            named_below = any(_named_ends(each.cells) for each in sample[index + 1 : index + 4])
            if (like_ids or under_header) and not named_below:
                return index, header, ends  # an edge with an unknown id, to be reported
        numbered = width > 2 and key(row.cells[0]) in ("", "id", "edge", "edgeid", "index")
        header, ends = row, (1, 2) if numbered and not given[0] else usual
    return int(rows[0].line < 0), None, usual  # no line has known ids, so the first is reported


def _upright(source: Source, rows: list[Row], known: set[str]) -> list[Row]:
    """The rows, turned if they are an ``edge_index``: a few long ones, of sources and targets."""
    long = [r for r in rows[:SAMPLE] if len(r.cells) > 4 and sum(c in known for c in r.cells) > 2]
    if not 2 <= len(long) <= 4 or rows[-3:][0].line > long[-1].line:
        return rows
    width = len(long[-1].cells)
    if len(long) > 2 and _numbers_columns(long[0].cells):  # as pandas writes a header
        long = long[1:] if long[0].cells[0] else [Row(n, cells[1:]) for n, cells in long[1:]]
    first, second = long[:2]
    others = [row for row in rows if row.line > first.line and row not in long]
    if any(row.cells[0] in known and len(row.cells) < width - 1 for row in others):
        return rows  # an adjacency list with a few hubs
    if len(first.cells) != len(second.cells):
        sizes = f"but have {len(first.cells)} and {len(second.cells)}"
        raise source.error(f"rows of sources and targets must match, {sizes}", second.line)
    source.note("read as a row of sources and a row of targets", [first.line, second.line])
    below = [row for row in others if row.line > long[-1].line and len(row.cells) == width]
    turned = zip_longest(*(row.cells for row in long + below), fillvalue="")
    return [Row(first.line, list(cells)) for cells in turned]


def _lists_neighbours(source: Source, above: list[Row], body: list[Row], known: set[str]) -> bool:
    """Whether the cells after the second are further neighbours, and not weights or the like."""
    if any(_NEIGHBOURS.fullmatch(key(row.cells[-1])) for row in above if len(row.cells) < 4):
        return True
    further = [cell for row in body for cell in row.cells[2:]]
    if 2 * sum(cell in known for cell in further) <= len(further):
        return False
    widths = {len(row.cells) for row in body}
    one_line_each = len({row.cells[0] for row in body}) > 0.9 * len(body)
    like_weights = len(set(further)) < min(len(further), len(known)) / 4
    if one_line_each and len(widths) > 1 and not (like_weights and max(widths) == 3):
        return True
    if max(widths) - min(widths) < 2 and (like_weights or not one_line_each):
        return False
    problem = "the third value may be a neighbour or a weight"
    advice = "give source=1 and target=2, or add the header 'node, neighbours'"
    raise source.error(f"{problem}; {advice}", next(row.line for row in body if row.cells[2:]))


def _matrix(source: Source, rows: list[Row], ids: list[str], known: set[str]) -> Table | None:
    """The entries other than 0, if the rows are about square and have many that are."""
    spaced = source.delimiter == " "
    width = len(rows[-1].cells) if spaced else max(len(row.cells) for row in rows)
    if (
        width <= 4
        or not -1 <= len(rows) - width <= 6
        or any(_named_ends(r.cells) for r in rows[:6])
    ):
        return None
    if all(sum(bool(_ZERO.fullmatch(cell)) for cell in row.cells) < 3 for row in rows[-6:]):
        return None
    targets, body, order = ids, rows[-len(ids) :], ", in the order of the nodes"
    for index, (_, cells) in enumerate(rows[:6]):
        if len(set(names := [cell for cell in cells if cell in known])) >= width - 1:
            targets, body, order = names, rows[index + 1 :], ""
    blanks = [] if spaced else [""] * width  # a spreadsheet may leave its zeros empty
    body = [Row(line, cells + blanks[len(cells) :]) for line, cells in body]
    named = width == len(targets) + 1
    sources = [row.cells[0] for row in body] if named else targets
    if {len(body), len(set(sources)), *(len(row.cells) - named for row in body)} != {len(targets)}:
        problem = f"this looks like an adjacency matrix, but is not {len(targets)} nodes square"
        raise source.error(f"{problem}; put the ids in its first row and column", rows[0].line)
    source.note(f"read as an adjacency matrix{order}; all but 0 is an edge")
    edges = [
        Row(line, [one, other, cell])
        for one, (line, cells) in zip(sources, body, strict=True)
        for other, cell in zip(targets, cells[named:], strict=True)
        if not _ZERO.fullmatch(cell)
    ]
    if formats.weights(np.array([row.cells[2] for row in edges], object)):
        return _table(source, edges, "weight")
    return _table(source, [Row(line, cells[:2]) for line, cells in edges])


def _with_dictionaries(source: Source, body: list[Row]) -> Table:
    """From edges as networkx writes them: ``a b {'weight': 2}``."""
    found = [dict(_DICT_ITEM.findall(" ".join(row.cells[2:]))) for row in body]
    names = list(dict.fromkeys(name for values in found for name in values))
    edges = [
        Row(line, cells[:2] + [values.get(name, "").strip("'") for name in names])
        for (line, cells), values in zip(body, found, strict=True)
    ]
    return _table(source, edges, *names)


def _numbers_columns(cells: list[str]) -> bool:
    return all(cell == str(place) for place, cell in enumerate(cells[not cells[0] :]))


def _is_comment(cells: list[str], known: set[str]) -> bool:
    """A line that starts with ``#`` or ``%``, unless it joins a node whose id does."""
    return cells[0].startswith(("#", "%")) and not (
        cells[0] in known or (len(cells[0]) > 1 and " " not in cells[0] and cells[-1] in known)
    )


def _shape(name: str) -> str:
    return re.sub(r"\d+", "0", name)
