"""A table's molecules: the column that has them, and the rows that hold the same one."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from attncore.data import molecules
from attncore.data.graphs import Array
from attncore.data.own.nodes import SMILES_COLUMNS
from attncore.data.own.tables import Table
from attncore.data.own.targets import Targets
from attncore.markup import listed

# RDKit would take whatever follows a space or a foreign character for the molecule's name.
_SMILES = re.compile(r"[!-~]{1,5000}( \|[ -~]*)?")


def _column(table: Table, skip: set[int]) -> int:
    """The column that is given, or has a usual name, or is the only one that reads as SMILES."""
    if given := table.source.options.id:
        return table.place(given)
    named, fitting = table.find(*SMILES_COLUMNS), smiles_columns(table, skip)
    if named is not None and named not in skip and (named in fitting or not fitting):
        return named
    if len(fitting) > 1:
        names = listed([table.names[index] for index in fitting])
        raise table.error(f"the columns {names} all read as SMILES; choose one with id=")
    if not fitting:
        problem = f"there is no column of SMILES among {listed(table.names, 30)}"
        raise table.error(f"{problem}; name it with id=, or if these are nodes, give edges=")
    table.source.note(f"the SMILES are taken from {table.names[fitting[0]]!r}; id= can change that")
    return fitting[0]


def smiles_columns(table: Table, skip: set[int]) -> list[int]:
    """The columns with several molecules among their first values, and little else."""
    texts = (i for i, column in enumerate(table.columns) if column.dtype == object)
    firsts = {i: pd.unique(table.columns[i])[:30] for i in texts if i not in skip}
    readable = {i: sum(_parse(cell) is not None for cell in firsts[i]) for i in firsts}
    return [i for i in firsts if readable[i] > max(len(firsts[i]) / 2, 4)]


def parsed(table: Table, skip: set[int]) -> tuple[Table, list[Any]]:
    """The rows with a readable SMILES, and their molecules."""
    index = _column(table, skip)
    cells, source = table.text(index), table.source
    found = list(map(_parse, cells))
    if (bad := np.array([each is None for each in found])).any():
        problem = f"{listed([cells[bad][0]])} is not a readable SMILES"
        problem += " of at most 5,000 characters" if len(cells[bad][0]) > 5000 else ""
        if len(lines := table.lines[bad].tolist()) > 1:
            problem += f" (the unreadable {source.unit}s are {listed(lines, 10)})"
        source.reject(problem, lines, "skipped, with no readable SMILES")
    if bad.all():
        raise table.error(f"column {table.names[index]!r} has no readable SMILES")
    return replace(table, ids=(index,)).only(~bad), [each for each in found if each is not None]


def groups(table: Table, found: list[Any], targets: Targets) -> Array:
    """A number that rows of one structure share, as do those of one given group."""
    labels, parts, given, _ = targets
    codes = pd.factorize(np.array(list(map(molecules.structure, found)), object))[0]
    repeats, y = pd.Index(codes).duplicated(), pd.Series(labels.y.ravel()).where(labels.known)
    conflicts = table.lines[labels.known & (y != y.groupby(codes).transform("first"))].tolist()
    what = f"repeats of an earlier molecule, stereochemistry aside: {repeats.sum()}"
    what += f"; with a conflicting label: {len(conflicts)}"
    what += f" ({table.source.unit} {listed(conflicts)})" if conflicts else ""
    if parts is None:
        what += ". A molecule's rows always share one part of a split"
    else:
        first = np.flatnonzero(~repeats)[codes]
        what += f"; in another part of your split: {(parts != parts[:, first]).any(0).sum()}"
    table.source.note(what, table.lines[repeats])
    if given is None:
        return codes
    count = len(codes)
    links = sparse.coo_array((np.ones(count), (codes, count + given)), (2 * count, 2 * count))
    return pd.factorize(sparse.csgraph.connected_components(links, directed=False)[1][codes])[0]


def _parse(cell: str) -> Any:
    return molecules.parse(cell) if _SMILES.fullmatch(cell) else None
