"""Edges as a list, an adjacency list, two rows or a matrix, with or without a header."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile
from statistics import mode

import numpy as np

from attncore.data.graphs import Array
from attncore.data.own import formats
from attncore.data.own.rows import body, find_header, is_comment, read_rows, sample, trimmed
from attncore.data.own.sources import Source, key
from attncore.data.own.tables import INDEX, Cells, Rows, Table, from_frame, from_rows, whole_id
from attncore.markup import listed

_NODE, _SUFFIX = r"(node|vertex|id|protein|gene|user)(id)?", r"(node|vertex)?(id|name)?"
_END_NAMES = [  # the surest first
    (f"(source|src|from){_SUFFIX}", f"(target|dst|dest|destination|to){_SUFFIX}"),
    (f"{_NODE}[1a]", f"{_NODE}[2b]"),
    (f"(start|head){_SUFFIX}", f"(end|tail){_SUFFIX}"),
]
_NEIGHBOURS = re.compile(r"neighbou?r(s|list|ids|1)|adj(acent|acency)?(list)?")
ZERO = re.compile(r"(0+([.,]0*)?(e[+-]0+)?|false|na|nan)?", re.IGNORECASE)
_LISTED = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,;|\[\]]+)""")  # as in ['Ann Lee', "O'Dea", 7]
_DICT_ITEM = re.compile(r"'([^']*)': (?:np\.\w+\()?('[^']*'|\[[^]]*\]|[^,)}]*)")


def read_edges(source: Source, choices: list[Array]) -> Table:
    """A row for each edge. ``choices`` are the columns that may be the ids, the likeliest first."""
    held = list(map(set, choices))
    if (frame := formats.read_frame(source)) is None:
        rows = read_rows(source, lambda row: any(sum(c in ids for c in row) > 1 for ids in held))
        rows = _with_whole_ids(source, rows, set().union(*held))
        rows = _without_counts(source, rows, held[0])
    else:
        table = from_frame(source, frame)
        if source.options.source or _named_ends(table.names):
            return _with_ends(table, held[0])
        rows = _as_rows(table, set(frame.index) == set(frame.columns) and len(frame) > 4)
    # If the likeliest column is in use, a weight must not pass for an id of another.
    in_use = np.mean([not held[0].isdisjoint(row[:3]) for row in sample(rows).values()]) > 0.5
    ids = held[0] if in_use else set().union(*held)
    given = {key(source.options.source or ""), key(source.options.target or "")}

    def names_ends(cells: Cells) -> bool:
        named = _named_ends(cells) or ("" not in given and given <= set(map(key, cells)))
        return bool(named) and sum(cell in ids for cell in cells) < 2 and cells[0] not in ids

    if formats.format_of(source) == "sif":  # a node, a relation, and any number of neighbours
        lines = body(source, rows, 0, (), ids).items()
        edges = ((line, (c[0], end, c[1])) for line, c in lines for end in c[2:] if end)
        return _built(source, edges, "relation")
    if header := find_header(source, rows, names_ends):
        return _edge_list(source, rows, *header, ids)
    return _unnamed(source, rows, list(choices[0]), ids)


def _unnamed(source: Source, rows: Rows, order: list[str], ids: set[str]) -> Table:
    """From rows with no header that names an edge's ends. ``order`` is that of the nodes."""
    shapes = {_shape(name) for name in ids if any(map(str.isdigit, name))}
    spaced, width = source.delimiter == " ", mode(map(len, reversed(sample(rows).values())))

    def is_title(line: int) -> bool:
        """Whether a row is no edge, not even one with unknown ids, which is to be reported."""
        ends = rows[line][: None if source.options.source else 2]
        found = sum(end in ids for end in ends) or shapes.issuperset(map(_shape, ends))
        sentence = spaced and len(rows[line]) != width
        return line < 0 or is_comment(rows[line], ids) or found < (2 if sentence else 1)

    titles = [*takewhile(is_title, sample(rows))]
    titles = titles if len(titles) < len(sample(rows)) else titles[:1]  # the next is reported
    above = max(titles, default=-1)
    plain = {line: cells for line, cells in rows.items() if line < 0 or not is_comment(cells, ids)}
    data = {line: cells for line, cells in plain.items() if line > above}
    if plain and not source.options.source:
        stated = any(_NEIGHBOURS.fullmatch(key(rows[n][-1])) for n in titles if len(rows[n]) < 4)
        if not stated and (table := _matrix(source, plain, order, ids)):
            return table
        if not stated and (table := _two_rows(source, data, ids)):
            return table
        if stated or (not _has_index(plain, ids) and _lists_neighbours(source, data, ids)):
            return _adjacency_list(source, body(source, rows, above, (), ids), ids)
    # The header is the first full row after any blank line, so no faulty edge is passed over.
    for line in [n for n in titles if all(m in rows for m in range(n, above + 2))] or titles[-1:]:
        fits = len(rows[line]) == width or (len(rows[line]) > width and not spaced)
        if fits and line in plain:
            source.note(f"taken as the header, [{listed(rows[line])}]", [line] * (line >= 0))
            return _edge_list(source, rows, line, rows[line], ids)
    if data and _numbers_columns(first := data[min(data)]):  # as pandas writes them
        if not first[0]:
            return _edge_list(source, rows, min(data), first, ids)
        if source.delimiter == ",":
            source.note("taken as an edge; delete it if it numbers the columns", [min(data)])
    return _edge_list(source, rows, above, (), ids)


def _edge_list(source: Source, rows: Rows, line: int, header: Cells, ids: set[str]) -> Table:
    """From a row for each edge, below that line."""
    rows, names = body(source, rows, line, header, ids), list(header)
    if source.delimiter == " " and any(c[2:3] and c[2][0] == "{" for c in sample(rows).values()):
        return _with_dictionaries(source, rows)
    # Under two names, a further value is a feature, unless the first may be the row's name.
    firsts = (cells[0] for cells in rows.values() if cells[2:] and cells[2] in ids)
    if len(names) <= 2 and not (header and len(set(firsts)) == len(rows)):
        width = max(map(len, [("", ""), *rows.values()]))
        names += ["" if header else f"edge {n + 1}" for n in range(len(names), width)]
    return _with_ends(from_rows(source, line if header else -1, names, rows.items()), ids)


def _with_ends(table: Table, ids: set[str]) -> Table:
    """The ends are the given columns, or have usual names, or are the first two after any index."""
    options, names = table.source.options, table.names
    if options.source and options.target:
        return replace(table, ids=(table.place(options.source), table.place(options.target)))
    if not (ends := _named_ends(names)):
        indexed = len(names) > 2 and key(names[0]) in ("", "id", "edge", "edgeid", "index")
        ends = (1, 2) if indexed else (0, 1)
        if len(names) > 2:
            _refuse_other_ends(table, ends, ids)
            table.source.note(f"columns {ends[0] + 1} and {ends[1] + 1} are taken as the two ends")
    return replace(table, ids=ends)


def _refuse_other_ends(table: Table, ends: tuple[int, int], ids: set[str]) -> None:
    """A further column of ids is a weight or a type only if it has far fewer than either end."""
    fewest = min(len(ids.intersection(table.text(end))) for end in ends)
    for index in range(ends[1] + 1, len(table.names)):
        values = set(table.text(index)) - {""}
        if 0 < fewest < 2 * len(values) and values <= ids:
            raise table.error(
                f"columns {ends[0] + 1}, {ends[1] + 1} and {index + 1} all hold node ids; give the "
                "names or numbers of an edge's two ends as source= and target="
            )


def _named_ends(names: Iterable[str]) -> tuple[int, int] | None:
    keys = [key(name.partition("(")[0]) for name in names]  # Neo4j has :START_ID(Person)
    for patterns in _END_NAMES:
        sources, targets = ([i for i, k in enumerate(keys) if re.fullmatch(p, k)] for p in patterns)
        if sources and targets:
            return sources[0], targets[0]
    return None


def _built(source: Source, edges: Iterable[tuple[int, Cells]], *features: str) -> Table:
    """From each edge's line, and its two ends and then its features."""
    return replace(from_rows(source, -1, ["source", "target", *features], edges), ids=(0, 1))


def _with_whole_ids(source: Source, rows: Rows, ids: set[str]) -> Rows:
    """With 7.0 or 7.0e+00 as 7, if the file writes ids that way, as NumPy does."""

    def whole(cell: str) -> str:
        return cell if cell in ids else whole_id(cell)

    ends = (cell for cells in sample(rows).values() for cell in cells[:2])
    if cell := next((cell for cell in ends if cell not in ids and whole(cell) in ids), None):
        source.note(f"an id such as {cell} is read as {whole(cell)}")
        return {line: tuple(map(whole, cells)) for line, cells in rows.items()}
    return rows


def _without_counts(source: Source, rows: Rows, ids: set[str]) -> Rows:
    """Less a first line that gives the number of nodes, once or twice, and of the edges below."""
    plain = (line for line, cells in rows.items() if not is_comment(cells, ids))
    *nodes, edges = rows[first := next(plain, min(rows))]
    if set(nodes) != {str(len(ids))} or edges != str(sum(1 for _ in plain)):
        return rows
    if ids.issuperset(rows[first][:2]):
        problem = "this may be an edge, or the numbers of nodes and edges"
        raise source.error(f"{problem}; delete it, or add the header 'source target'", first)
    source.note("skipped as the numbers of nodes and edges", [first])
    return {line: cells for line, cells in rows.items() if line != first}


def _as_rows(table: Table, square: bool) -> Rows:
    """A DataFrame as a file would have it, with its names on line -1 and any index first."""
    index = table.ids or (len(table.names) - 1,)
    order = [*(index if table.ids or square else ()), *range(index[0])]
    header = tuple(table.names[i].replace(INDEX, "") for i in order)
    rows = map(trimmed, zip(*map(table.text, order), strict=True))
    return {line: cells for line, cells in enumerate([header, *rows], -1) if cells}


def _two_rows(source: Source, rows: Rows, ids: set[str]) -> Table | None:
    """From an ``edge_index``: a long row of sources, one of targets, and a few of features."""
    if not 2 <= len(rows) <= 5 or len(rows[min(rows)]) <= 4:
        return None
    lines, grid = list(rows), list(rows.values())
    if len(grid) > 2 and _numbers_columns(grid[0]):  # as pandas writes a header and an index
        lines, grid = lines[1:], [cells[not grid[0][0] :] for cells in grid[1:]]
    if sum(cell in ids for cell in grid[0]) < 3:
        return None
    for line, cells in zip(lines, grid, strict=True):
        if len(cells) != len(grid[0]):
            problem = f"rows of sources and targets must match, but have {len(grid[0])} and "
            problem += f"{len(cells)}; over an adjacency list, add the header 'node, neighbours'"
            raise source.error(problem, line)
    source.note("read as a row of sources and a row of targets", lines[:2])
    edges = [(lines[0], cells) for cells in zip(*grid, strict=True)]
    if _named_ends(edges[0][1]):
        return _with_ends(from_rows(source, *edges[0], edges[1:]), ids)
    return _built(source, edges, *(f"edge {n + 1}" for n in range(2, len(grid))))


def _has_index(rows: Rows, ids: set[str]) -> bool:
    """Whether the first of three columns has no name, and numbers the rows and not the nodes."""
    header, *others = rows.values()
    known = (cells[0] in ids for cells in others)
    return len(header) == 3 and not header[0] and sum(known) < 0.9 * len(others)


def _lists_neighbours(source: Source, rows: Rows, ids: set[str]) -> bool:
    """Whether the cells after the second are further neighbours, and not weights or the like."""
    found = list(rows.values())
    further = [cell in ids for cells in found for cell in cells[2:]]
    if 2 * sum(further) <= len(further):
        return False
    ragged = max(map(len, found)) - min(map(len, found)) > 1
    if ragged == (len({cells[0] for cells in found}) > 0.9 * len(found)):  # a line for each node
        return ragged
    problem = "the third value may be a neighbour or a weight"
    advice = "give the ends, as in source=1 and target=2, or add the header 'node, neighbours'"
    raise source.error(f"{problem}; {advice}", next(n for n in rows if rows[n][2:]))


def _adjacency_list(source: Source, rows: Rows, ids: set[str]) -> Table:
    source.note("read as an adjacency list: a node, then its neighbours")
    edges = (
        (line, (cells[0], other))
        for line, cells in rows.items()
        for cell in cells[1:]
        for other in ([cell] if cell in ids else map("".join, _LISTED.findall(cell)))
    )
    return _built(source, edges)


def _matrix(source: Source, rows: Rows, targets: list[str], ids: set[str]) -> Table | None:
    """The entries other than 0, if the rows are about square and have many that are."""
    grid, spaced = list(rows.items()), source.delimiter == " "
    width = len(grid[-1][1]) if spaced else max(map(len, rows.values()))
    zeros = max(sum(bool(ZERO.fullmatch(cell)) for cell in cells) for _, cells in grid[-6:])
    if width <= 4 or not -1 <= len(rows) - width <= 6 or zeros < 3:
        return None
    start, order = max(len(rows) - len(targets), 0), ", in the order of the nodes"
    for index, (_, cells) in enumerate(grid[:6]):
        if len(set(names := [cell for cell in cells if cell in ids])) >= width - 1:
            targets, start, order = names, index + 1, ""
    blanks = () if spaced else ("",) * width  # a spreadsheet may leave its zeros empty
    grid = [(line, cells + blanks[len(cells) :]) for line, cells in grid[start:]]
    named = width == len(targets) + 1
    sources = [cells[0] for _, cells in grid] if named else targets
    if {len(grid), len(set(sources)), *(len(c) - named for _, c in grid)} != {len(targets)}:
        problem = f"this looks like an adjacency matrix, but is not {len(targets)} nodes square"
        raise source.error(f"{problem}; put the ids in its first row and column", min(rows))
    source.note(f"read as an adjacency matrix{order}; all but 0 is an edge")
    edges = (
        (line, (one, other, cell))
        for one, (line, cells) in zip(sources, grid, strict=True)
        for other, cell in zip(targets, cells[named:], strict=True)
        if not ZERO.fullmatch(cell)
    )
    return _built(source, edges, "weight")


def _with_dictionaries(source: Source, rows: Rows) -> Table:
    """From edges as networkx writes them: ``a b {'weight': 2}``."""
    found = {line: dict(_DICT_ITEM.findall(" ".join(cells[2:]))) for line, cells in rows.items()}
    names = list(dict.fromkeys(name for values in found.values() for name in values))
    edges = ((n, (*rows[n][:2], *(found[n].get(k, "").strip("'") for k in names))) for n in rows)
    return _built(source, edges, *names)


def _numbers_columns(cells: Cells) -> bool:
    return all(cell == str(place) for place, cell in enumerate(cells[not cells[0] :]))


def _shape(name: str) -> str:
    return re.sub(r"\d+", "0", name.casefold())
