"""Edges joined to their nodes: which column has the ids, and which rows are the same edge."""

import re
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd

from attncore.data.graphs import Array
from attncore.data.own import features, formats, layouts, tables
from attncore.data.own.headers import ID_COLUMNS
from attncore.data.own.sheets import SAMPLE, Grid, Row, read_rows, trimmed, without_formula
from attncore.data.own.sources import Source, listed
from attncore.data.own.tables import INDEX, Table
from attncore.errors import UserError

_AS_FLOAT = re.compile(r"\d{1,20}(\.\d{1,30})?[eE]\+?\d\d?|\d{1,20}\.0+")


class Joined(NamedTuple):
    nodes: Table
    id_at: int
    edges: Table
    ends: layouts.Ends
    pairs: Array  # [edges, 2] rows of the nodes


def join(nodes: Table, source: Source, label_at: int) -> Joined:
    """The edges, by the usual column of ids, or else by the only other one that they fit."""
    options = source.options
    if len(nodes.names) == 1 or (nodes.names[1:] == [INDEX] and _counts_rows(nodes, 1)):
        nodes = _numbered(nodes, source)
    if (usual := _usual_ids(nodes, label_at)) == label_at:
        raise UserError("the columns given as id= and label= are the same")
    others = [i for i in range(len(nodes.names)) if i not in (usual, label_at) and not options.id]
    ids = {i: nodes.text(i) for i in [usual, *(i for i in others if _may_be_ids(nodes, i))]}
    content = _content(source, set().union(*ids.values()))
    try:
        found = [_joined(nodes, usual, source, content)]
    except UserError:
        found, cells = [], _cells(content)
        for index in list(ids)[1:]:
            # Numbers always fit an index, so that must not hide a slip among the real ids.
            if nodes.names[index] != INDEX or np.mean([i in cells for i in set(ids[usual])]) < 0.5:
                with suppress(UserError):
                    found.append(_joined(nodes, index, source, content))
        if not found or (nodes.find(*ID_COLUMNS) == usual and nodes.names[found[0].id_at] == INDEX):
            raise
    found = [each for each in found if nodes.names[each.id_at] != INDEX] or found
    if any(not np.array_equal(each.pairs, found[0].pairs) for each in found):
        fitting = listed([nodes.names[each.id_at] for each in found])
        raise source.error(f"its ids fit the columns {fitting}; choose one with id=")
    chosen = ids[at := found[0].id_at]
    same = [i for i, each in ids.items() if (each != chosen).any() and set(each) == set(chosen)]
    rivals = [nodes.names[index] for index in same if nodes.names[index] != INDEX]
    if rivals or not (options.id or at == nodes.find(*ID_COLUMNS)):
        also = f", although the edges also fit {listed(rivals)}" if rivals else ""
        where = f"column {at + 1}, {nodes.names[at]!r}{also}"
        found[0].nodes.source.note(f"the node ids are taken from {where}; id= can change that")
    return found[0]


def distinct_edges(
    joined: Joined, ignored: set[int], kept: set[int]
) -> tuple[Array, Array | None, list[str]]:
    """``[edges, 2]`` pairs without loops or repeats, their features if any, and those' names."""
    table, pairs, skip = joined.edges, np.sort(joined.pairs), {*joined.ends, *ignored}
    loops = pairs[:, 0] == pairs[:, 1]
    cells = [column for index, column in enumerate(table.columns) if index not in skip]
    rows = ~loops & ~_repeats(pairs, cells)  # so that listing both ways changes no column's kind
    found = features.read_features(table.only(rows), skip, kept) if rows.any() else []
    new = ~_repeats(pairs := pairs[rows], [each.values for each in found])
    if loops.any():
        table.source.note(f"self loops, left out because every node gets one: {loops.sum()}")
    if again := (~loops).sum() - new.sum():
        table.source.note(f"edges listed again, either way round, and counted once: {again}")
    if not found:
        return pairs[new], None, []
    values, names = features.encoded(found, new)
    return pairs[new], values.toarray(), names


def _repeats(pairs: Array, columns: list[Array]) -> Array:
    """Which rows equal an earlier one."""
    found = pd.DataFrame(pairs).duplicated(keep=False).to_numpy(copy=True)
    parallel = dict(enumerate(column[found] for column in [*pairs.T, *columns]))
    found[found] = pd.DataFrame(parallel).duplicated()
    return found


def _usual_ids(nodes: Table, label_at: int) -> int:
    if given := nodes.source.options.id:
        return nodes.place(given)
    choices = (nodes.find(*ID_COLUMNS), nodes.index, 0, 1)
    return next(index for index in choices if index is not None and index != label_at)


def _may_be_ids(nodes: Table, index: int) -> bool:
    column = nodes.columns[index]
    fractions = re.fullmatch(r"-?\d*[.,]\d*[1-9].*", str(column[0]))
    return not fractions and len(set(column) - {""}) == len(column)


def _counts_rows(nodes: Table, index: int) -> bool:
    return np.array_equal(nodes.columns[index], nodes.lines)


def _numbered(nodes: Table, source: Source) -> Table:
    """A lone column of labels, with its rows' numbers as ids: from 0 or 1, as the edges count."""
    count = len(nodes.lines)
    cells = _cells(_content(replace(source, remarks=[]), set(map(str, range(count + 1)))))
    first = int(str(count) in cells)
    if not {str(first), str(first + count - 1)} <= cells:
        problem = f"the edges do not show whether its {count} rows count from 0 or from 1"
        raise nodes.error(f"there is no column of ids, and {problem}; add one")
    nodes.source.note(f"there are no ids, so the rows are numbered from {first}")
    ids = np.arange(first, first + count).astype(str).astype(object)
    return replace(nodes, names=[nodes.names[0], "id"], columns=[nodes.columns[0], ids], index=None)


def _content(source: Source, ids: set[str]) -> tuple[Table, layouts.Ends] | list[Row]:
    """A table whose ends are known by their names, or else rows whose layout is to be found."""

    def whole(cell: str) -> str:  # NumPy writes 7 as 7.0e+00
        if cell in ids or not _AS_FLOAT.fullmatch(cell) or Decimal(cell) != int(Decimal(cell)):
            return cell
        return str(int(Decimal(cell)))

    def fitting(grid: Grid) -> int:
        return sum(sum(whole(cell) in ids for cell in cells) > 1 for cells in grid)

    if (frame := formats.read_frame(source)) is not None:
        table, options = tables.from_frame(source, frame), source.options
        if options.source and options.target:
            return table, (table.place(options.source), table.place(options.target))
        if ends := layouts.named_ends(table.names):
            return table, ends
        count = len(frame.columns)
        square = count > 4 and set(frame.index) == set(frame.columns)
        meant = square or table.index is not None or frame.index.nlevels > 1
        order = [*range(count, len(table.names))] * meant + [*range(count)]
        grid = [
            [table.names[i].replace(INDEX, "") for i in order],
            *zip(*map(table.text, order), strict=True),
        ]
        return [
            Row(line, trimmed(c) or [""]) for line, c in enumerate(grid, -1) if line < 0 or any(c)
        ]
    rows = read_rows(source, fitting)
    starts = (cell for row in rows[:SAMPLE] for cell in row.cells[:2])
    if cell := next((cell for cell in starts if cell not in ids and whole(cell) in ids), None):
        source.note(f"an id such as {cell} is read as {whole(cell)}")
        return [Row(line, list(map(whole, cells))) for line, cells in rows]
    return rows


def _cells(content: tuple[Table, layouts.Ends] | list[Row]) -> set[str]:
    """Whatever may be a node's id."""
    if isinstance(content, list):
        return {cell for row in content for cell in row.cells}
    return set().union(*map(content[0].text, content[1]))


def _joined(
    nodes: Table, id_at: int, source: Source, content: tuple[Table, layouts.Ends] | list[Row]
) -> Joined:
    """The edges by one column of ids. The notes are copies, since another may be tried next."""
    source = replace(source, remarks=[*source.remarks])
    nodes = replace(nodes, source=replace(nodes.source, remarks=[*nodes.source.remarks]))
    ids = (nodes := _one_row_each(nodes, id_at)).text(id_at).tolist()
    places = {without_formula(n): i for i, n in enumerate(ids)} | {n: i for i, n in enumerate(ids)}
    if isinstance(content, list):
        content = layouts.edge_table(source, content, ids, places)
    edges, ends = replace(content[0], source=source), content[1]
    if not len(edges.lines):
        raise edges.error("the file ends with no edge")
    names = np.column_stack([edges.text(end) for end in ends])
    pairs = np.array([places.get(name, -1) for name in names.flat]).reshape(-1, 2)
    if (bad := (pairs < 0).any(1)).any():
        problem = f"an edge needs two node ids, but here is only {listed([''.join(names[bad][0])])}"
        if all(names[bad][0]):
            unknown = names[pairs < 0][0]
            problem = (
                f"node {listed([unknown])} is not in {nodes.source}{_hint(edges, unknown, ids)}"
            )
        outcome = f"skipped, for want of two nodes of {nodes.source.name}"
        source.reject(problem, pd.unique(edges.lines[bad]), outcome)
        if bad.mean() > 0.5:
            problem = f"most edges do not join two nodes of {nodes.source}; is id= right?"
            raise source.error(problem, edges.lines[bad][0])
    return Joined(nodes, id_at, edges.only(~bad), ends, pairs[~bad])


def _one_row_each(nodes: Table, id_at: int) -> Table:
    """The table, once each row is known to have an id of its own."""
    ids, source = nodes.text(id_at), nodes.source
    blank = ids == ""
    source.reject("the node has no id", nodes.lines[blank], "skipped, with no id")
    if (again := pd.Index(ids).duplicated() & ~blank).any():
        name = ids[again][0]
        problem = f"node {name!r} is repeated from {source.unit} {nodes.lines[ids == name][0]}"
        advice = "if another column has the ids, name it with id="
        source.reject(f"{problem}; {advice}", nodes.lines[again], "skipped, with a repeated id")
    return nodes.only(~blank & ~again) if (blank | again).any() else nodes


def _hint(edges: Table, unknown: str, ids: list[str]) -> str:
    def loose(name: str) -> str:
        return name.casefold().lstrip("0").removesuffix(".0")

    if near := next((name for name in ids if loose(name) == loose(unknown)), None):
        return f"; ids are compared as text, and it has {near!r}"
    wide = len(set(edges.names) - {INDEX}) > 2 and not edges.source.options.source
    return "; if other columns are an edge's ends, give source= and target=" if wide else ""
