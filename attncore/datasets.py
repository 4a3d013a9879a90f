"""The built-in datasets and your own files as PyG ``Data``, and the scores of the former."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from attncore.data import pyg
from attncore.data.catalog import DATASETS
from attncore.data.graphs import TEST, TRAIN, VALIDATION, Graphs
from attncore.data.own.load import read
from attncore.errors import UserError, one_of
from attncore.scoring import SCORERS, metrics_of

if TYPE_CHECKING:
    from torch_geometric.data import Data

__all__ = ["evaluate", "load", "read"]

_PARTS = {"train": TRAIN, "validation": VALIDATION, "val": VALIDATION, "test": TEST}


def load(name: str, split: int = 0, **options: float) -> Data | list[Data]:
    """One graph, or a list of them, with ``train_mask``, ``val_mask`` and ``test_mask``.

    The splits are those of ``attncore.compare``. There are no self loops. ``options`` are a
    generated dataset's, as in ``load("lookup", keys=16)``.
    """
    found = pyg.to_data(_graphs(name, split, options).without_loops())
    return found[0] if len(found) == 1 else found


def evaluate(
    name: str, scores: Any, split: int = 0, part: str = "test", **options: float
) -> dict[str, float]:
    """Each metric of the dataset's task on one part of a split. Those with no threshold come first.

    ``scores`` has a row of logits or predicted numbers for every node or graph, in the order of
    ``load``, or only for those of the ``part``. It may be a list with an array for each graph.
    ``micro-F1`` counts a label as predicted if its score is above 0, or above 0.5 if all the
    scores are probabilities.

    >>> data = attncore.datasets.load("lookup", keys=4)
    >>> attncore.datasets.evaluate("lookup", data.x[:, -8:] * 0, keys=4)
    {'accuracy': 0.1...}
    """
    one_of("the part", part, _PARTS)
    graphs = _graphs(name, split, options)
    chosen = graphs.part == _PARTS[part]
    pieces = scores if isinstance(scores, list | tuple) else [scores]
    rows = [torch.as_tensor(each).detach().cpu().double() for each in pieces]
    one_row = (0, 1) if graphs.outputs > 1 else (0,)
    out = torch.cat([each[None] if each.dim() in one_row else each for each in rows])
    out = out[:, None] if out.dim() == 1 else out
    if out.shape not in [(count, graphs.outputs) for count in (len(chosen), chosen.sum())]:
        raise UserError(
            f"scores must have the shape [{len(chosen)}, {graphs.outputs}], or "
            f"[{chosen.sum()}, {graphs.outputs}] for the {part} part alone, not {list(out.shape)}"
        )
    out = out[chosen] if len(out) == len(chosen) else out
    if out.isnan().any():
        raise UserError("the scores contain NaN")
    if graphs.kind == "multilabel" and out.min() >= 0 and out.max() <= 1:
        out = out - 0.5
    y = torch.as_tensor(graphs.y[chosen])
    metrics = sorted(metrics_of(graphs.kind), key=lambda metric: metric == "micro-F1")
    return {metric: SCORERS[metric].score(out, y) for metric in metrics}


def _graphs(name: str, split: int, options: dict[str, float]) -> Graphs:
    one_of("the dataset", name, DATASETS)
    dataset = DATASETS[name]
    count = dataset.splits or 2**32
    if not isinstance(split, int | np.integer) or not 0 <= split < count:
        limit = f"to {count - 1}" if dataset.splits else "up"
        raise UserError(f"a split of {name} is a whole number from 0 {limit}, not {split!r}")
    if options and not dataset.generated:
        raise UserError(f"{name} is not generated, so it has no option {next(iter(options))}")
    return dataset.in_setting(dataset.resampled, split, **options)
