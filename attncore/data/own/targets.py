"""A table's label, splits and groups, by the same rules as for data from Python."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from attncore.data import masks
from attncore.data.graphs import Array
from attncore.data.labels import Labels, read_labels
from attncore.data.own import parsing
from attncore.data.own.parsing import MISSING
from attncore.data.own.tables import Table
from attncore.errors import UserError
from attncore.markup import listed

_RELATION = re.compile("'?[<>≤≥=~]{0,2}'?")


class Targets(NamedTuple):
    labels: Labels
    parts: Array | None  # [splits, rows]
    groups: Array | None
    used: set[int]  # the columns that are no features


def read_targets(table: Table, ignored: set[int], kept: set[int]) -> Targets:
    options, groups = table.source.options, None
    label_at = table.place(options.label)
    grouping = [table.place(options.group)] if options.group else []
    labels, used = _label(table, label_at, label_at in kept), {label_at, *table.ids, *grouping}
    for index in grouping:
        words = table.text(index) if index in kept else parsing.words(table, index)
        table.source.note("no group, so each is a group of its own", table.lines[words == ""])
        groups = pd.factorize(np.where(words == "", np.arange(len(words)), words))[0]
    parts, in_splits = _splits(table, used | ignored | kept)
    return Targets(labels, parts, groups, used | ignored | in_splits)


def _label(table: Table, index: int, kept: bool) -> Labels:
    """Text is classes, and numbers may be. In a ``kept`` column, only an empty cell is unknown."""
    source, name, cells = table.source, table.names[index], table.text(index)
    task, classes = source.options.task, None
    if (values := _numbers(table, index, kept)) is None:
        if task == "regression":
            raise table.error(f"regression needs numbers in column {name!r}")
        words = cells if kept else parsing.words(table, index)
        codes, classes = pd.factorize(pd.Series(words).mask(words == ""), sort=True)
        values, task = np.where(codes < 0, np.nan, codes), "classification"
    try:
        labels = read_labels(values, "text", task, np.nan if kept else None)
    except UserError as error:
        held = "" if classes is None else f"; it holds {listed(list(classes))}"
        raise table.error(f"in column {name!r}, {error}{held}") from error
    labels = labels if classes is None else replace(labels, classes=tuple(classes))
    if not source.options.task and (several := _combination(labels.classes)):
        raise table.error(
            f"in column {name!r}, {several!r} may be several labels. To take each combination as a "
            'class, pass task="classification"; or else give attncore.compare a y with a column '
            "of 0 and 1 for each label"
        )
    marks = listed(sorted(set(cells[~labels.known])))
    source.note(f"no label ({marks}), so neither trained on nor scored", table.lines[~labels.known])
    if classes is None:
        _note_bounds(table, labels.known)
    if not labels.classes:
        _note_target(table, name, values, labels.known)
    for place, word in enumerate(labels.classes):
        lines = table.lines[labels.known & (labels.y.ravel() == place)]
        if len(lines) < 3 or word.casefold() in MISSING or re.fullmatch("-1|-?999+|-99?", word):
            what = f"{word!r} is taken as a class; correct or empty it if it is not one"
            source.note(what, lines, "doubtful class")
    return labels


def _combination(classes: tuple[str, ...]) -> str:
    """A class that lists two others, as ``drama|war`` does, if there is one."""
    words = {name: set(re.findall(r"[^\s;|,\[\]'\"]+", name)) for name in classes}
    lists = (name for name in classes if re.search(r"[;|,\[]", name))
    return next(
        (n for n in lists if sum(set() < each < words[n] for each in words.values()) > 1), ""
    )


def _splits(table: Table, skip: set[int]) -> tuple[Array | None, set[int]]:
    """``[splits, rows]`` parts or ``None``, and the columns that hold them."""
    places = {name: index for index, name in enumerate(table.names) if index not in skip}
    columns = {name: table.columns[index] for name, index in places.items()}
    with table.source.reading():
        parts, used = masks.given_splits(columns, len(table.lines))
    if parts is None:
        return None, set()
    what = f"{len(parts)} splits are" if len(parts) > 1 else "split is"
    names = listed(list(dict.fromkeys(name.partition("[")[0] for name in used)))
    table.source.note(f"the {what} taken from {names}; use ignore= on those for random splits")
    return parts, {places[name] for name in used}


def _numbers(table: Table, index: int, kept: bool) -> Array | None:
    """The label's numbers, unless its classes are better taken as they are written."""
    task, cells = table.source.options.task, table.text(index)
    values = parsing.numbers(table, index, strict=task != "classification")
    if values is None and (task == "regression" if task else len(set(cells)) > parsing.MOST_CODES):
        values = _measurements(table, index)
    if values is None or task == "regression":
        return values
    worded = kept and any(cell and cell.casefold() in MISSING for cell in cells)
    fractions = task == "classification" and (np.nan_to_num(values) % 1).any()  # 1.1 is not 1.10
    return None if worded or fractions or table.columns[index].dtype == bool else values


def _measurements(table: Table, index: int) -> Array | None:
    """A label's amounts or dates, which are read as a feature's are."""
    for parse, what in (
        (parsing.amounts, "numbers without their unit"),
        (parsing.dates, "days since 1970"),
    ):
        if (values := parse(table, index)) is not None:
            table.source.note(f"{table.names[index]!r} is read as {what}")
            return values
    return None


def _note_target(table: Table, name: str, values: Array, known: Array) -> None:
    if not table.source.options.task:
        table.source.note(f"{name!r} is taken as a number to predict; task= can change that")
    away = np.abs(values[known] - np.median(values[known]))
    if away.max() > 30 * np.median(away[away > 0]):
        far = np.flatnonzero(known)[away.argmax()]
        what = f"{values[far]:g} is so far from the usual {name!r} that such rows decide the error"
        advice = "correct it, or predict the logarithm if the values span orders of magnitude"
        table.source.note(f"{what}; {advice}", [table.lines[far]])


def _note_bounds(table: Table, known: Array) -> None:
    """A column of relations, as ChEMBL exports, marks values that were not measured."""
    for name, column in zip(table.names, table.columns, strict=True):
        if column.dtype == object and all(map(_RELATION.fullmatch, column)):
            bounds = known & np.array([bool(re.search("[<>≤≥]", cell)) for cell in column])
            what = f"{bounds.sum()} of {known.sum()} labels are bounds by column {name!r}, but are"
            what += " taken as measurements; empty them if they should not count"
            table.source.note(what, table.lines[bounds])
