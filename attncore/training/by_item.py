"""What a comparison's run records of its test items, so that two runs can be paired by item."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from attncore.data.graphs import TEST, VALIDATION
from attncore.gains import Tested
from attncore.training.base import Run
from attncore.training.objectives import Objective, blind, other_scores
from attncore.training.records import Record, rounded

BLOCKS = 100  # into which the groups of items are dealt, so that a record stays small


def measured(objective: Objective, out: Tensor, run: Run) -> dict[str, Any]:
    """A record's ``scores``, ``chooses`` and ``tested``, from the outputs for every item."""
    graphs, first, test = run.whole, run.first_split(), run.whole.part == TEST
    assert graphs.groups is not None and first.groups is not None
    y = torch.as_tensor(graphs.y[test])
    scores = {
        "validation": run.history.validation[run.history.best_epoch - 1],
        "test": objective.score(out[test], y),
        "blind": objective.score(blind(graphs).expand(len(y), -1), y),
        **other_scores(graphs, objective.metric, out[test], y),
    }
    chosen_on = first.groups[first.part == VALIDATION]
    fields: dict[str, Any] = {
        "scores": {name: rounded(score, 6) for name, score in scores.items()},
        "chooses": np.array_equal(graphs.groups[graphs.part == VALIDATION], chosen_on),
    }
    fresh = test & ~np.isin(graphs.groups, chosen_on)
    if len(np.unique(graphs.y[fresh])) > 1:
        block = np.random.RandomState(0).permutation(graphs.groups.max() + 1) % BLOCKS
        items = out.numpy()[fresh], graphs.y[fresh], block[graphs.groups[fresh]]
        found = Tested.of(objective.metric, *items, BLOCKS)
        fields["tested"] = {
            "score": rounded(found.score, 6),
            "counts": found.counts.tolist(),
            "influence": rounded(found.influence, 3),
        }
    return fields


def tested_in(record: Record) -> Tested | None:
    """``None`` if the run diverged, or has no test items that took no part in a choice."""
    if not (found := record.fields.get("tested")):
        return None
    counts, influence = np.array(found["counts"]), np.array(found["influence"])
    rounding = counts * influence.sum() / counts.sum()  # since influences sum to 0
    return Tested(found["score"], counts, influence - rounding)
