"""Training, validation and test parts for a user's data: from their masks, or in folds.

These functions take graphs whose ``part`` is ``UNUSED`` for just the items without a label.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from attncore.data.graphs import TEST, TRAIN, UNUSED, VALIDATION, Array, Graphs
from attncore.errors import UserError

FOLDS = 5
PARTS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}
MASKS = {"train_mask": TRAIN, "val_mask": VALIDATION, "test_mask": TEST}
_PART, _KIND = f"(?P<part>{'|'.join(PARTS)})", "(?:masks?|idx|index|indices|ids)"
_MASK_NAMES = (rf"(?:is|in)?{_PART}(?P<kind>{_KIND})?\d*", rf"(?P<kind>{_KIND}){_PART}\d*")
_FLAGS = {
    **dict.fromkeys(("1", "1.0", "true", "t", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "false", "f", "no", "n", "", "nan"), False),
}
_IN_NO_PART = {"", "nan", "none", "na", "n/a", "<na>", "null", "-", "?", "unused", "unknown"}
_IN_NO_PART |= {"unlabeled", "unlabelled"}


def part_named(name: str) -> int | None:
    """The part that a name such as ``train_mask_0``, ``is_valid`` or ``idx_test`` stands for."""
    return PARTS[match["part"]] if (match := _mask_name(name)) else None


def names_a_split(name: str) -> bool:
    """Whether a name such as ``split`` or ``split_0`` says that its values are parts."""
    return bool(re.fullmatch(r"splits?\d*", _plain(name)))


def named_masks(columns: Mapping[str, Array], items: int) -> tuple[dict[str, Array], list[str]]:
    """The ``[items, splits]`` masks that some of these columns or arrays give, and their names.

    Those are columns of words such as ``train`` and ``test``, under any name; and masks or items'
    numbers, under a name such as ``train_mask``. A lone ``test`` or ``is_valid`` is not taken.
    """
    by_words = {name: parts for name in columns if (parts := _worded(name, columns[name], items))}
    by_name = dict(_flagged({k: v for k, v in columns.items() if k not in by_words}, items))
    found: dict[str, list[Array]] = defaultdict(list)
    for parts in by_words.values():
        for name, part in MASKS.items():
            found[f"{name} in words"].append(np.equal(parts, part))
    for name, mask in by_name.items():
        found[re.sub(r"[\W_]*\d+\W*$", "", name)].append(mask)  # one of several splits has a number
    masks = {name: np.column_stack(each) for name, each in found.items()}
    empty = [name for name, mask in masks.items() if name.endswith(" in words") and not mask.any()]
    return {name: mask for name, mask in masks.items() if name not in empty}, [*by_words, *by_name]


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


def parts_of(masks: Mapping[str, Array]) -> Array:
    """``[splits, items]`` parts, from ``[items, splits]`` masks by name; each split only once.

    A mask with one column holds in every split. With no test mask, the other items are the test.
    """
    by_part: dict[int | None, Array] = {}
    for name, mask in masks.items():
        part = part_named(name.removesuffix(" in words"))
        if not np.array_equal(by_part.setdefault(part, mask), mask):
            raise UserError(f"{name} disagrees with another mask of the same part; remove one")
    if TRAIN not in by_part:
        raise UserError(f"it has {', '.join(masks)}, but no train_mask")
    counts = {name: mask.shape[1] for name, mask in masks.items()}
    if len(set(counts.values()) - {1}) > 1:
        raise UserError(f"its masks hold different numbers of splits: {counts}")
    full = np.broadcast_arrays(*by_part.values())
    if (np.sum(full, axis=0) > 1).any():
        raise UserError("its masks overlap, so a test label could reach training")
    parts = np.select(full, np.array([*by_part]), UNUSED if TEST in by_part else TEST).T
    return np.array([*{row.tobytes(): row for row in parts}.values()], np.int8)


def as_given(parts: Array, graphs: Graphs, seed: int) -> Graphs:
    """Seeds take the splits in turn. With no validation part, a fifth of training is held out."""
    part = np.where(graphs.part == UNUSED, UNUSED, parts[seed % len(parts)]).astype(np.int8)
    if VALIDATION not in parts[seed % len(parts)]:
        train = np.flatnonzero(part == TRAIN)
        part[train[_places(graphs, train) % FOLDS == 1]] = VALIDATION
    return replace(graphs, part=part)


def in_folds(graphs: Graphs, seed: int) -> Graphs:
    """A fifth is validation for every seed. The rest make five folds, which seeds test in turn."""
    labelled = np.flatnonzero(graphs.part != UNUSED)
    rounds, turn = np.divmod(_places(graphs, labelled) + 3, FOLDS)  # validation has the third
    fold = (rounds * (FOLDS - 1) + turn) % FOLDS
    part = graphs.part.copy()
    part[labelled] = np.select([turn == 0, fold == seed % FOLDS], [VALIDATION, TEST], TRAIN)
    return replace(graphs, part=part)


def check(graphs: Graphs, where: str) -> None:
    """Refuse a split with a part that cannot be trained on or scored."""
    for part, name in {TRAIN: "training", VALIDATION: "validation", TEST: "test"}.items():
        labels = np.unique(graphs.y[graphs.part == part])
        if len(labels) < (2 if graphs.kind == "binary" else 1):
            lack = "only one class" if len(labels) else "no label"
            raise UserError(f"its {name} part has {lack}{where}")


def _places(graphs: Graphs, items: Array) -> Array:
    """Each item's place in one shuffled order, class by class. A group has one place."""
    group = np.unique(items if graphs.groups is None else graphs.groups[items], return_inverse=True)
    index, rank = group[1], np.zeros(len(group[0]))
    if graphs.kind in ("multiclass", "binary"):
        np.maximum.at(rank, index, graphs.y[items].ravel())
    order = np.random.RandomState(0).permutation(len(rank))
    return order[rank[order].argsort(kind="stable")].argsort()[index]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _mask_name(name: str) -> re.Match[str] | None:
    return next(filter(None, (re.fullmatch(each, _plain(name)) for each in _MASK_NAMES)), None)


def _words(values: Array, most: int) -> tuple[Array, list[str]] | None:
    """Each value's code, and each code's word in lower case; ``None`` for too many words."""
    if values.ndim != 1 or (
        values.dtype.kind == "O" and not all(map(pd.api.types.is_hashable, values))
    ):
        return None
    codes, found = pd.factorize(values, use_na_sentinel=False)
    return (codes, [str(each).strip().casefold() for each in found]) if len(found) <= most else None


def _worded(name: str, values: Array, items: int) -> list[int]:
    """Each item's part, if the column names them; otherwise nothing."""
    worded = values.dtype.kind in "OUT" and len(values) == items
    codes, words = (worded and _words(values, 20)) or (np.empty(0, int), [])
    stray = sorted(set(words) - PARTS.keys() - _IN_NO_PART)
    if TRAIN in map(PARTS.get, words) and not stray and len(words) > 1:
        return np.array([PARTS.get(word, UNUSED) for word in words])[codes].tolist()
    if names_a_split(name):
        found = f"has {', '.join(map(repr, stray[:5]))}" if stray else "does not name parts"
        raise UserError(
            f"{name!r} {found}, so it cannot be read as a split. Write train, val and test in it; "
            "or if it is no split, rename it or leave it out with ignore="
        )
    return []


def _flagged(columns: Mapping[str, Array], items: int) -> Iterator[tuple[str, Array]]:
    masks, sure = {}, False
    for name, match in ((name, match) for name in columns if (match := _mask_name(name))):
        values = np.atleast_1d(columns[name])
        codes, words = (len(values) == items and _words(values, 20)) or (np.empty(0, int), ["?"])
        if set(words) <= _FLAGS.keys():
            values = np.array([_FLAGS[word] for word in words])[codes]
        elif values.shape == (items,) and not match["kind"]:
            continue  # an ordinary column, such as a score in a test
        masks[name] = as_mask(name, values, items)
        sure |= bool(match["kind"]) or match[0].startswith("istrain")
    if sure or len(set(map(part_named, masks))) > 1:
        yield from masks.items()
