"""A table's other columns as the features of its nodes or edges."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from attncore.data.graphs import Array
from attncore.data.label_copies import View, label_leak, worst
from attncore.data.labels import MIN_LABELLED
from attncore.data.own import parsing
from attncore.data.own.tables import INDEX, Table
from attncore.markup import listed

_MOST_EDGE_CATEGORIES = 100  # edges' features are held dense
_ID_WORDS = {"id", "uid", "uuid", "key", "index", "idx", "identifier", "serial", "unnamed", "row"}
_KEEP = "keep= makes a column a feature"
_NOTES = {
    "empty": "not features, because they are empty: {}",
    "constant": "not features, because they are the same in every row: {}",
    "unnamed": "not features, because they have no name: columns {}",
    "free text": f"not features, because they are text that hardly repeats: {{}}; {_KEEP}",
    "wide": f"not features, because they have over {_MOST_EDGE_CATEGORIES} values: {{}}; {_KEEP}",
    "identifier": f"left out, because they look like identifiers: {{}}; {_KEEP}",
    "copy": f"left out, because they give the label away: {{}}; {_KEEP}",
    "near copy": "each of these nearly gives the label: {}; use ignore= on any derived from it",
    "packed": "read as lists of numbers, each number a feature: {}",
    "amounts": "read as numbers, without their unit: {}",
    "dates": "read as dates or times: {}",
    "categories": "read as categories: {}",
}


class Feature(NamedTuple):
    name: str
    values: Array  # numbers with NaN for a missing one, or else places in ``categories``
    kind: str = "numbers"  # or "amounts", "packed", "dates" or "categories"
    categories: tuple[str, ...] = ()


def read_features(table: Table, skip: set[int], kept: set[int], views: list[View]) -> list[Feature]:
    """The columns that tell a model something, and do not give away the labels in any view."""
    features, noted = [], defaultdict[str, dict[object, None]](dict)
    for index, name in enumerate(table.names):
        if index in skip or name == INDEX:
            continue
        for feature in _features(table, index, index in kept):
            if isinstance(feature, str):
                noted[feature][name or index + 1] = None
                continue
            doubt = "" if index in kept else _doubt(table, feature, views)
            noted[doubt][feature.name] = None
            if doubt in ("", "near copy"):
                features.append(feature)
                noted[feature.kind][name] = None
                what = f"{feature.name!r} is missing; its mean is used"
                table.source.note(what, table.lines[np.isnan(feature.values)], "missing")
    for kind, words in _NOTES.items():
        if noted[kind]:
            table.source.note(words.format(listed(list(noted[kind]))))
    return features


def encoded(features: list[Feature], rows: Array | slice = slice(None)) -> tuple[Any, list[str]]:
    """A sparse matrix of standardised numbers, flags and one-hot categories; its columns' names."""
    blocks, names = [], []
    for name, values, _, categories in features:
        column = values[rows, None]
        if categories:
            block = OneHotEncoder(categories=[range(len(categories))]).fit_transform(column)
        elif ((column == 0) | (column == 1) | np.isnan(column)).all():  # flags stay sparse
            block = np.where(np.isnan(column), np.nanmean(column), column)
        else:
            block = np.nan_to_num(StandardScaler().fit_transform(column))
        blocks.append(sparse.csc_array(block, dtype=np.float32))
        names += [f"{name}={each}" for each in categories] or [name]
    return sparse.hstack(blocks, "csc"), names


def _features(table: Table, index: int, kept: bool) -> Iterator[Feature | str]:
    """What one column holds, or else why it holds nothing."""
    name, cells = table.names[index], table.columns[index]
    distinct = pd.unique(cells) if cells.dtype == object else ()
    if len(distinct) and all(cell.casefold() in parsing.MISSING for cell in distinct):
        yield "empty"
    elif not (name or kept):
        yield "unnamed"
    elif (values := parsing.numbers(table, index)) is not None:
        yield "empty" if np.isnan(values).all() else Feature(name, values)
    elif (values := parsing.amounts(table, index)) is not None:
        yield Feature(name, values, "amounts")
    elif (days := parsing.dates(table, index)) is not None:
        yield Feature(name, days, "dates")
    elif (lists := parsing.packed_numbers(table, index)) is not None:
        parts = (Feature(f"{name}[{i}]", values, "packed") for i, values in enumerate(lists.T))
        yield from (part for part in parts if not np.isnan(part.values).all())
    elif len(distinct) > max(len(cells) / 2, parsing.MOST_CODES) and not kept:
        yield "free text"
    else:
        codes, found = pd.factorize(cells if kept else parsing.words(table, index), sort=True)
        flags = [{"false": 0, "true": 1, "": np.nan}.get(word.lower()) for word in found]
        if None not in flags:
            yield Feature(name, np.array(flags, float)[codes])
        else:
            yield Feature(name, codes, "categories", tuple(found))


def _doubt(table: Table, feature: Feature, views: list[View]) -> str:
    """Any reason to leave a feature out, or to point it out."""
    if np.nanmin(feature.values) == np.nanmax(feature.values):
        return "constant"
    if table.source.holds == "edges" and len(feature.categories) > _MOST_EDGE_CATEGORIES:
        return "wide"
    blank = feature.categories.index("") if "" in feature.categories else np.nan
    values = np.where(feature.values == blank, np.nan, feature.values)
    leak = worst(label_leak(values[rows], y, not feature.categories) for rows, y in views)
    numeric = feature.kind not in ("dates", "categories")
    is_id = leak != "copy" and numeric and _is_identifier(feature)
    return "identifier" if is_id else leak


def _is_identifier(feature: Feature) -> bool:
    """Whole numbers that do not repeat, and are named like ids, evenly spaced, or long codes."""
    given = feature.values[~np.isnan(feature.values)]
    if (given % 1).any() or len(distinct := np.unique(given)) < max(0.9 * len(given), MIN_LABELLED):
        return False
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", feature.name) or [""]
    named = words[-1].casefold() in _ID_WORDS or words[0].casefold() == "id"
    even = len(distinct) == len(feature.values) and np.ptp(np.diff(distinct)) == 0
    return named or even or 1e8 <= distinct[-1] / 100 < distinct[0]
