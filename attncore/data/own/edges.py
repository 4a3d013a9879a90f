"""Edges joined to their nodes: which column has the ids, and which rows are the same edge."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from attncore.data.graphs import Array
from attncore.data.label_copies import at_edges
from attncore.data.labels import Labels
from attncore.data.own import features
from attncore.data.own.layouts import ZERO, read_edges
from attncore.data.own.nodes import ID_COLUMNS
from attncore.data.own.sources import Source, key
from attncore.data.own.tables import INDEX, Table, whole_id
from attncore.markup import listed

_TWO_KINDS = r"(user|customer)(id)?", r"(item|product|movie|book|song|artist|business)(id)?"


def join(nodes: Table, source: Source, label_at: int) -> tuple[Table, Table, Array]:
    """The sound rows of both tables, and for each edge the rows of its two nodes."""
    count, columns = len(nodes.lines), nodes.columns
    numbered = nodes.names[1:] == [INDEX] and np.array_equal(columns[1], np.arange(count))
    if lone := len(columns) == 1 or numbered:  # only labels, whose rows count from 0 or from 1
        columns = [columns[0], np.arange(count), np.arange(count) + 1]
        nodes = replace(nodes, names=[nodes.names[0], INDEX, INDEX], columns=columns)
    nodes = _with_integer_ids(nodes, _usual_ids(nodes, label_at))
    choices = _possible_ids(nodes, label_at)
    edges = read_edges(source, list(choices.values()))
    ends, names = pd.factorize(np.column_stack([edges.text(end) for end in edges.ids]).ravel())
    id_at = _numbering(nodes, set(names)) if lone else _fitting_ids(nodes, choices, set(names))
    nodes = _one_row_each(replace(nodes, ids=(id_at,)))
    ids, ends = nodes.text(id_at).tolist(), ends.reshape(-1, 2)
    places = {name: place for place, name in enumerate(ids)}
    # An apostrophe in front keeps a spreadsheet from running an id as a formula.
    spelt = (name if name in places else whole_id(name.removeprefix("'")) for name in names)
    pairs = np.array([places.get(name, -1) for name in spelt])[ends]
    if (bad := (pairs < 0).any(1)).any():
        first, unknown = names[ends[bad][0]].tolist(), names[ends[pairs < 0][0]]
        problem = f"node {listed([unknown])} is not in {nodes.source}, whose ids are compared as "
        problem += "text; if the wrong columns were read, give id=, or source= and target="
        if not all(first):
            problem = f"an edge needs two node ids, but has {listed(first)}"
        source.reject(problem, pd.unique(edges.lines[bad]), "skipped, for want of two known nodes")
        if bad.mean() > 0.5:
            problem = f"most edges do not join two nodes of {nodes.source}; is id= right?"
            raise source.error(problem, edges.lines[bad][0])
    edges, pairs = edges.only(~bad), pairs[~bad]
    _refuse_two_kinds(edges, pairs)
    return nodes, edges, pairs


def distinct(
    edges: Table, ends: Array, labels: Labels, ignored: set[int], kept: set[int]
) -> tuple[Array, Array | None, list[str]]:
    """The pairs without loops or repeats, their features if there are any, and those' names."""
    pairs, skip = np.sort(ends), {*edges.ids, *ignored}
    _refuse_long_matrix(edges, ends, skip | kept)
    loops = pairs[:, 0] == pairs[:, 1]
    cells = [c for i, c in enumerate(edges.columns) if i not in skip and edges.names[i] != INDEX]
    rows = ~loops & ~_repeats(pairs, cells)  # so that listing both ways changes no column's kind
    views = at_edges(labels, ends[rows])
    found = features.read_features(edges.only(rows), skip, kept, views) if rows.any() else []
    new = ~_repeats(pairs := pairs[rows], [each.values for each in found])
    if loops.any():
        edges.source.note(f"self loops, left out because every node gets one: {loops.sum()}")
    if again := (~loops).sum() - new.sum():
        edges.source.note(f"edges listed again, either way round, and counted once: {again}")
    values, names = features.encoded(found, new) if found else (None, [])
    return pairs[new], None if values is None else values.toarray(), names


def _refuse_two_kinds(edges: Table, pairs: Array) -> None:
    """Users and items are often each numbered from 0, and then user 7 is not item 7."""
    names = [edges.names[end] for end in edges.ids]
    named = all(any(re.fullmatch(kind, key(name)) for name in names) for kind in _TWO_KINDS)
    if named and not edges.source.options.source and np.isin(*pairs.T).any():
        raise edges.error(
            f"{names[0]!r} and {names[1]!r} share ids, but may be two kinds of node. Give each "
            "kind its own, as in u7 and i7; or if they are one kind, give source= and target="
        )


def _refuse_long_matrix(edges: Table, ends: Array, skip: set[int]) -> None:
    """If every pair of nodes has a row, those with a 0 may be a matrix's empty cells."""
    sources, targets = map(np.unique, ends.T)
    both, links = len(np.intersect1d(sources, targets)), ends[:, 0] != ends[:, 1]
    possible = len(sources) * len(targets) - both * (both + 1) / 2
    few = min(len(sources), len(targets)) <= 4 or len(ends) < 0.9 * possible
    if few or (links & ~_repeats(np.sort(ends), [])).sum() < 0.9 * possible:
        return
    for index, name in enumerate(edges.names):
        if index in skip or name in ("", INDEX):
            continue
        zeros = links & [bool(ZERO.fullmatch(cell)) for cell in edges.text(index)]
        if 0 < zeros.sum() < links.sum():
            raise edges.source.error(
                f"nearly every pair of nodes has a row, so one whose {name!r} is 0 or empty may be "
                "no edge. Delete such rows, or if they are edges, name that column in keep=",
                edges.lines[zeros][0],
            )


def _repeats(pairs: Array, columns: list[Array]) -> Array:
    """Which rows equal an earlier one."""
    return pd.DataFrame(dict(enumerate([*pairs.T, *columns]))).duplicated().to_numpy()


def _usual_ids(nodes: Table, label_at: int) -> int:
    if given := nodes.source.options.id:
        return nodes.place(given)
    usual = (nodes.find(*ID_COLUMNS), *nodes.ids, 0, 1)
    return next(index for index in usual if index is not None and index != label_at)


def _with_integer_ids(nodes: Table, index: int) -> Table:
    """With 7.0 as 7 and 1e+05 as 100000, if the ids are whole numbers and stay apart."""
    cells = nodes.text(index)
    whole = np.array(list(map(whole_id, cells)), object)
    floats = cells[whole != cells]
    if len(floats) and all(map(str.isdigit, whole)) and len(set(whole)) == len(set(cells)):
        nodes.source.note(f"an id such as {floats[0]} is read as {whole_id(floats[0])}")
        return nodes.with_column(index, whole)
    return nodes


def _possible_ids(nodes: Table, label_at: int) -> dict[int, Array]:
    """The usual column of ids, and then the others in which no value repeats."""
    found = [_usual_ids(nodes, label_at)]
    for index, column in enumerate([] if nodes.source.options.id else nodes.columns):
        fractions = re.fullmatch(r"-?\d*[.,]\d*[1-9].*", str(column[0]))
        if index != label_at and not fractions and len(set(column) - {""}) == len(column):
            found.append(index)
    return {index: nodes.text(index) for index in found}


def _fitting_ids(nodes: Table, choices: dict[int, Array], names: set[str]) -> int:
    """The usual column of ids, unless the edges' ``names`` fit only another."""
    held, named = {i: set(ids) for i, ids in choices.items()}, nodes.find(*ID_COLUMNS)
    chosen, count = next(iter(choices)), len(nodes.lines)
    fitting = [i for i, ids in held.items() if names <= ids and len(ids) == count]
    # The rows' numbers fit easily, and must not hide a slip among real ids.
    plausible = len(held[chosen]) > 0.9 * count and len(names & held[chosen]) > len(names) / 2
    if plausible or chosen == named or len(fitting) > 1:
        fitting = [index for index in fitting if nodes.names[index] != INDEX or index in nodes.ids]
    if moved := fitting and chosen not in fitting:
        chosen = fitting[0]
    rivals = [nodes.names[i] for i in fitting if (choices[i] != choices[chosen]).any()]
    if moved and rivals:
        columns = listed([nodes.names[chosen], *rivals])
        raise nodes.error(f"the edges' ids fit the columns {columns}; choose one with id=")
    if rivals or not (nodes.source.options.id or chosen == named):
        also = f", although the edges also fit {listed(rivals)}" if rivals else ""
        where = f"column {chosen + 1}, {nodes.names[chosen]!r}{also}"
        nodes.source.note(f"the node ids are taken from {where}; id= can change that")
    return chosen


def _numbering(nodes: Table, names: set[str]) -> int:
    """For a lone column of labels: the column that numbers its rows as the edges do."""
    count = len(nodes.lines)
    if ("0" in names) == (from_one := str(count) in names):
        problem = f"the edges do not show whether its {count} rows count from 0 or from 1"
        raise nodes.error(f"there is no column of ids, and {problem}; add one")
    nodes.source.note(f"there are no ids, so the rows are numbered from {from_one:d}")
    return 1 + from_one


def _one_row_each(nodes: Table) -> Table:
    """The table, once each row is known to have an id of its own."""
    ids, source = nodes.text(*nodes.ids), nodes.source
    source.reject("the node has no id", nodes.lines[blank := ids == ""], "skipped, with no id")
    if (again := pd.Index(ids).duplicated() & ~blank).any():
        name = ids[again][0]
        problem = f"node {name!r} is repeated from {source.unit} {nodes.lines[ids == name][0]}"
        advice = "if another column has the ids, name it with id="
        source.reject(f"{problem}; {advice}", nodes.lines[again], "skipped, with a repeated id")
    return nodes.only(~blank & ~again)
