"""The one rule for labels, from a file or from Python: read what is plain, and else ask."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from attncore.data.graphs import Array, Kind
from attncore.errors import UserError, one_of

TASKS = ("classification", "regression", "multilabel")
MIN_LABELLED, MAX_CLASSES = 10, 1000
_FEW = 20  # whole numbers, up to which they are usually classes
_FAR = 4  # times the other labels' range, beyond which one such as 255 or -999 may mean "no label"
_LEAST_FOR_AUC = 7  # items of each class, so that validation and every fold get one
Stored = Literal["integers", "floats", "text"]


@dataclass(frozen=True)
class Labels:
    """The label of each node or graph."""

    y: Array  # as `Graphs` holds it, in the labels' own units
    known: Array  # which items have a label
    kind: Kind
    classes: tuple[str, ...] = ()  # the value that each class had, or its column if one-hot
    unknown: float | None = None  # a value that was taken to mean "no label"


def read_labels(
    values: Array, stored: Stored = "text", task: str | None = None, unknown: float | None = None
) -> Labels:
    """From a value for each item, or a row of them, with NaN for a blank.

    Args:
        stored: how the numbers were held. A tensor's type is evidence of the task; text gives none.
        task: one of ``TASKS``, where the values leave it open.
        unknown: the value that means "no label". By default that is a lone negative one among
            class numbers; with NaN, no value is.
    """
    values = np.asarray(values, np.float64).reshape(len(values), -1)
    if task is not None:
        one_of("the task", task, TASKS)
    if (np.abs(values) > np.finfo(np.float32).max).any():
        raise UserError("a label is infinite, or too large; mark an unknown one with NaN")
    if unknown is None and task != "regression":
        unknown = _lone_negative(values, stored, task)
    values = np.where(values == unknown, np.nan, values)
    known, levels = np.asarray(~np.isnan(values).all(1)), np.unique(values[~np.isnan(values)])
    if known.sum() < MIN_LABELLED:
        raise UserError(f"there are {known.sum()} labels; at least {MIN_LABELLED} are needed")
    if len(levels) < 2:
        raise UserError("every label is the same; there must be at least two different values")
    if values.shape[1] > 1 and task != "regression" and len(levels) == 2:
        return _flags(np.where(np.isnan(values), np.nan, values == levels[1]), task, unknown)
    if (task or _task(values[known], stored)) == "regression":
        if (np.nanstd(values, 0) < 1e-5 * np.abs(np.nanmean(values, 0))).all():
            raise UserError("the labels differ only in their last digits; subtract their mean")
        y = np.where(known[:, None], values, 0).astype(np.float32)
        return Labels(y, known, "regression", unknown=unknown)
    if values.shape[1] > 1 or task == "multilabel":
        raise UserError(
            "several labels for one item must be columns of 0 and 1, and classes must be one column"
        )
    names = tuple(f"{level:.15g}" for level in levels)
    return _classes(np.searchsorted(levels, values[:, 0]), known, names, unknown)


def _lone_negative(values: Array, stored: Stored, task: str | None) -> float | None:
    """The one negative value among two or more class numbers, such as -1 or -100."""
    given = values[~np.isnan(values)]
    levels = np.unique(given)
    if len(levels) < 3 or levels[0] % 1 or (levels < 0).sum() != 1:
        return None
    mark, several = float(levels[0]), values.shape[1] > 1
    if (several or task) and ((levels % 1).any() or (several and len(levels) > 3)):
        return None
    if not (several or task) and _task(given[given != mark, None], stored) == "regression":
        if (given == mark).sum() == 1:
            return None
        raise UserError(
            f"{mark:g} is the only negative label, and it repeats. If it means that there is no "
            f"label, pass unknown={mark:g} (in a table, blank it); if it is a value, pass "
            'task="regression"'
        )
    signed = several and (stored == "floats" or np.mean(given == mark) > 1 / 3)
    if signed or len(given) < values.size:
        other = (
            "unknown=0 if 0 does"
            if several
            else 'unknown=float("nan") (in a table, keep= the column) if not'
        )
        raise UserError(
            f"{mark:g} may be a label, or may mean that there is none. Pass unknown={mark:g} "
            f"(in a table, blank it) if it means that, or {other}"
        )
    return mark


def _task(given: Array, stored: Stored) -> str:
    """Whether known labels are classes or numbers to predict, if only one reading is likely."""
    levels, counts = np.unique(given[~np.isnan(given)], return_counts=True)
    if len(levels) == 2:
        return "classification"
    few = len(levels) <= min(_FEW, len(given) / 2)
    for end in (0, -1):
        mark, rest = levels[end], np.delete(levels, end)
        if (few or counts[end] > 1) and np.abs(rest - mark).min() > _FAR * np.ptp(rest):
            raise UserError(
                f"{mark:g} is far from the other labels. If it means that there is no label, pass "
                f'unknown={mark:g} (in a table, blank it); or else task="classification" or '
                'task="regression"'
            )
    if (levels % 1).any() or (given.shape[1] > 1 and stored != "integers"):
        return "regression"
    if given.shape[1] == 1:
        numbered = levels[0] in (0, 1) and len(levels) > 0.8 * (np.ptp(levels) + 1)
        thins_out = len(levels) > 5 and counts[-1] < counts.mean() / 8  # as a count does
        if not few and (len(levels) > len(given) / 5 or not (numbered or stored == "integers")):
            return "regression"
        if not thins_out and (stored != "floats" if few else numbered and stored == "integers"):
            return "classification"
    raise UserError(
        f"the labels are {len(levels)} different whole numbers, from {levels[0]:g} to "
        f'{levels[-1]:g}, which may be classes or amounts. Pass task="classification" or '
        'task="regression"'
    )


def _flags(flags: Array, task: str | None, unknown: float | None) -> Labels:
    """Columns of 0 and 1: one-hot classes if no row has two 1s, and otherwise several labels."""
    known, ones = np.asarray(~np.isnan(flags).all(1)), np.nansum(flags, axis=1)
    if task == "multilabel" or ones.max() > 1 or np.isnan(flags[known]).any():
        y = np.where(known[:, None], flags, 0).astype(np.float32)
        return Labels(y, known, "multilabel", unknown=unknown)
    if task is None and (ones[known] == 0).any():
        raise UserError(
            'no row of the labels has two 1s, and some have none. Pass task="classification" if '
            'they are one-hot classes and those rows are unlabelled, or task="multilabel"'
        )
    columns = np.flatnonzero(np.nansum(flags, axis=0))
    index = np.nan_to_num(flags[:, columns]).argmax(1)
    return _classes(index, ones == 1, tuple(map(str, columns)), unknown)


def _classes(index: Array, known: Array, names: tuple[str, ...], unknown: float | None) -> Labels:
    if not 2 <= len(names) <= min(MAX_CLASSES, known.sum() / 2):
        problem = "too many classes" if len(names) > 1 else "too few classes"
        raise UserError(f"there are {problem}: {len(names)} in {known.sum()} labels")
    y = np.where(known, index, 0).astype(np.int64)
    if len(names) > 2 or np.bincount(y[known]).min() < _LEAST_FOR_AUC:
        return Labels(y, known, "multiclass", names, unknown)
    return Labels(y[:, None].astype(np.float32), known, "binary", names, unknown)
