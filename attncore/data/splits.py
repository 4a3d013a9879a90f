"""Training, validation and test parts for a user's data: from their masks, or in folds.

These functions take graphs whose ``part`` is ``UNUSED`` for just the items without a label.
"""

from dataclasses import replace

import numpy as np

from attncore.data.graphs import TEST, TRAIN, UNUSED, VALIDATION, Array, Graphs
from attncore.errors import UserError

FOLDS = 5
MASKS = {"train_mask": TRAIN, "val_mask": VALIDATION, "test_mask": TEST}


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
