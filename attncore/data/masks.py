"""The splits that a user's data give: as masks, as items' numbers, in words, or as folds."""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd

from attncore.data.graphs import TEST, TRAIN, UNUSED, VALIDATION, Array
from attncore.errors import UserError
from attncore.markup import listed

_PARTS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}
_PART, _KIND = f"(?P<part>{'|'.join(_PARTS)})", "(?:masks?|idx|index|indices|ids)"
_MASK_NAMES = (rf"(?:is|in)?{_PART}(?P<kind>{_KIND})?\d*", rf"(?P<kind>{_KIND}){_PART}\d*")
_SPLIT_NAME, _FOLD_NAME = r"splits?\d*", r"(k|cv|test)?fold(id|index|number)?"
YES_AND_NO = [("1", "0"), ("1.0", "0.0"), ("true", "false"), ("t", "f"), ("yes", "no"), ("y", "n")]
_FLAGS = {word: word == pair[0] for pair in YES_AND_NO for word in (*pair, "", "nan")}
_FOLD = re.compile(r"(?:fold[ _]?)?(-?[0-9]{1,9})(?:\.0)?")
_HELD_OUT = {"eval", "evaluation", "holdout", "heldout"}  # for validation or for the test
_IN_NO_PART = {"", "nan", "none", "na", "n/a", "<na>", "null", "-", "?", "unused", "unknown"}
_IN_NO_PART |= {"unlabeled", "unlabelled"}


def part_named(name: str) -> int | None:
    """The part that a name such as ``train_mask_0``, ``is_valid`` or ``idx_test`` stands for."""
    return _PARTS[match["part"]] if (match := _mask_name(name)) else None


def may_give_splits(name: str) -> bool:
    """Whether a name is like ``train_mask``, ``split_0`` or ``fold``."""
    return bool(_mask_name(name) or re.fullmatch(f"{_SPLIT_NAME}|{_FOLD_NAME}", _plain(name)))


def given_splits(columns: Mapping[str, Array], items: int) -> tuple[Array | None, list[str]]:
    """The ``[splits, items]`` parts that some of these columns or arrays give, and their names.

    Those are columns of words such as ``train`` and ``test``, under any name; and masks or items'
    numbers, under a name such as ``train_mask``. A lone ``test`` or ``is_valid`` is not taken.
    Failing those, a column that numbers folds gives a split for each, which tests it.
    """
    worded = {name: parts for name in columns if (parts := _worded(name, columns[name], items))}
    flagged = _flagged({k: v for k, v in columns.items() if k not in worded}, items)
    stacks = defaultdict[str, list[Array]](list)
    for name, mask in flagged.items():
        stacks[re.sub(r"[\W_]*\d+\W*$", "", name)].append(mask)  # one of several has a number
    masks = [(name, part_named(name), np.hstack(each)) for name, each in stacks.items()]
    words = np.array([*worded.values()]).T
    masks += [(min(worded), part, words == part) for part in np.unique(words[words != UNUSED])]
    return (_parts(masks), [*worded, *flagged]) if masks else _folds(columns, items)


def as_mask(name: str, values: Array, items: int) -> Array:
    """``[items, splits]`` booleans, from masks laid either way round or from items' numbers."""
    if values.ndim > 2:
        raise UserError(f"{name} must have one or two dimensions, not {values.ndim}")
    if items in values.shape and np.isin(values, (0, 1)).all():
        if values.shape == (items, items) and items > 1:
            raise UserError(f"{name} is square, so its splits may be its rows or its columns")
        return (values if len(values) == items else values.T).reshape(items, -1) != 0
    rows = np.atleast_2d(values.T if values.shape[0] > values.shape[-1] else values)
    numbers = values.dtype.kind in "iu" and ((values >= 0) & (values < items)).all()
    if not numbers or len(np.unique(rows[0])) < 0.9 * rows.shape[1]:
        raise UserError(
            f"{name} must hold only 0 and 1, as a mask over {items} items, or else their numbers "
            f"from 0 to {items - 1}; it is {values.dtype} of shape {list(values.shape)}"
        )
    return np.column_stack([np.isin(np.arange(items), row) for row in rows])


def _parts(masks: list[tuple[str, int | None, Array]]) -> Array:
    """``[splits, items]`` parts, each split only once, from each name, part and mask.

    A mask with one column holds in every split. With no test mask, the other items are the test.
    """
    by_part: dict[int | None, Array] = {}
    for name, part, mask in masks:
        if not np.array_equal(by_part.setdefault(part, mask), mask):
            raise UserError(f"{name} disagrees with another mask of the same part; remove one")
    counts = {name: mask.shape[1] for name, _, mask in masks}
    if TRAIN not in by_part:
        raise UserError(f"it has {', '.join(counts)}, but no train_mask")
    if len(set(counts.values()) - {1}) > 1:
        raise UserError(f"its masks hold different numbers of splits: {counts}")
    full = np.broadcast_arrays(*by_part.values())
    if (np.sum(full, axis=0) > 1).any():
        raise UserError("its masks overlap, so a test label could reach training")
    parts = np.select(full, np.array([*by_part]), UNUSED if TEST in by_part else TEST).T
    return np.array([*{row.tobytes(): row for row in parts}.values()], np.int8)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _mask_name(name: str) -> re.Match[str] | None:
    return next(filter(None, (re.fullmatch(each, _plain(name)) for each in _MASK_NAMES)), None)


def _words(values: Array, items: int) -> tuple[Array, list[str]]:
    """Each item's code, and each code's word in lower case; no words unless there are few."""
    plain = values.dtype.kind != "O" or all(map(pd.api.types.is_hashable, values.ravel()))
    column = values if plain and values.shape == (items,) else np.empty(0)
    codes, found = pd.factorize(column, use_na_sentinel=False)
    return codes, [str(each).strip().casefold() for each in found] if len(found) <= 20 else []


def _worded(name: str, values: Array, items: int) -> list[int]:
    """Each item's part, if the column names them; otherwise nothing."""
    codes, words = _words(values if values.dtype.kind in "OUT" else np.empty(0), items)
    stray = sorted(set(words) - _PARTS.keys() - _IN_NO_PART)
    parts = {_PARTS[word] for word in words if word in _PARTS}
    if TRAIN in parts and not stray and len(words) > 1:
        return np.array([_PARTS.get(word, UNUSED) for word in words])[codes].tolist()
    holds_out = len(parts) > 1 or _HELD_OUT & set(map(_plain, stray))
    if re.fullmatch(_SPLIT_NAME, _plain(name)) or (TRAIN in parts and holds_out):
        found = f"has {listed(stray)}" if stray else "does not name parts"
        raise UserError(
            f"{name!r} {found}, so it cannot be read as a split. Write train, val and test in it; "
            "or if it is no split, rename it or leave it out with ignore="
        )
    return []


def _folds(columns: Mapping[str, Array], items: int) -> tuple[Array | None, list[str]]:
    """From the first column that numbers folds. Others of that name, such as fold changes, stay."""
    for name in (name for name in columns if re.fullmatch(_FOLD_NAME, _plain(name))):
        codes, words = _words(columns[name], items)
        found = {word: _FOLD.fullmatch(word) for word in words if word not in _IN_NO_PART}
        if None in found.values():
            continue
        numbers = {word: int(match[1]) for word, match in found.items() if match}
        if len(folds := np.unique([*numbers.values()])) < 2:
            continue
        if folds[0] not in (0, 1) or (np.diff(folds) > 1).any():
            raise UserError(
                f"{name!r} has {', '.join(map(str, folds))}, so it cannot be read as folds. Number "
                "them from 0 or 1; or if they are no folds, rename it or leave it out with ignore="
            )
        fold = np.array([numbers.get(word, -1) for word in words])[codes]
        parts = np.select([fold < 0, fold == folds[:, None]], [UNUSED, TEST], TRAIN)
        return parts.astype(np.int8), [name]
    return None, []


def _flagged(columns: Mapping[str, Array], items: int) -> dict[str, Array]:
    """The masks among the columns that are named after a part."""
    masks, sure = {}, False
    for name, match in ((name, match) for name in columns if (match := _mask_name(name))):
        codes, words = _words(values := np.atleast_1d(columns[name]), items)
        if words and set(words) <= _FLAGS.keys():
            values = np.array([_FLAGS[word] for word in words])[codes]
        elif values.shape == (items,) and not match["kind"]:
            continue  # an ordinary column, such as a score in a test
        masks[name] = as_mask(name, values, items)
        sure |= bool(match["kind"]) or match[0].startswith("istrain")
    return masks if sure or len(set(map(part_named, masks))) > 1 else {}
