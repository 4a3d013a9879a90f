"""Predictions with no network: a lookup, a constant, a node's degree, and its neighbours' vote."""

from __future__ import annotations

import time
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy import sparse, special
from torch import Tensor
from torch.nn import functional as F

from attncore.data.graphs import TEST, TRAIN, UNSEEN_TEST, VALIDATION, Graphs
from attncore.errors import UserError
from attncore.scoring import direction
from attncore.training import genes
from attncore.training.measure import rounded
from attncore.training.objectives import objective_for, other_scores
from attncore.training.spec import Spec

_PRIOR_VOTES = (1, 3, 10, 30)
# The values of each one's only setting, among which it chooses on the validation part.
MODELS = {
    "lookup": (0, 1, 2, 3),  # hops
    "constant": (0,),
    "degree": (0,),
    "vote": _PRIOR_VOTES,
    "vote_and_degree": _PRIOR_VOTES,
}


def guess(spec: Spec, whole: Graphs, graphs: Graphs) -> dict[str, Any]:
    """The measured fields of a record. ``graphs`` has the edges that a student would train on."""
    if whole.graph_level or (spec.model != "lookup" and whole.kind != "multilabel"):
        raise UserError(f"the {spec.model} guess does not fit the labels of {spec.dataset}")
    started, objective = time.process_time(), objective_for(whole, spec)
    fitted = cache(lambda setting: from_neighbours(graphs, spec.model, setting))

    def answers(setting: int, asked: Graphs, part: int) -> tuple[Tensor, Tensor]:
        y = torch.as_tensor(asked.y[asked.part == part])
        if spec.model == "constant":
            return best_constant(graphs).expand(len(y), -1), y
        if spec.model == "lookup":
            return look_up(graphs, asked, part, setting), y
        return fitted(setting)[asked.part == part], y

    tried = MODELS[spec.model]
    validation = [objective.score(*answers(setting, graphs, VALIDATION)) for setting in tried]
    best = int(np.argmax(direction(objective.metric) * np.array(validation)))
    chosen, tested = tried[best], answers(tried[best], whole, TEST)
    scores = {"validation": validation[best], "test": objective.score(*tested)}
    if spec.metric:
        scores |= other_scores(whole, spec.metric, *tested)
    if spec.sparsifier:
        scores["test_sparse"] = objective.score(*answers(chosen, graphs, TEST))
    fields: dict[str, Any] = {"scores": {name: rounded(s, 6) for name, s in scores.items()}}
    if spec.model == "lookup":
        fields["lookup"] = {"hops": chosen, "validation": rounded(validation, 6)}
    if (whole.part == UNSEEN_TEST).any():
        fields["genes"] = [
            {"chosen_on": "seen f1", "epoch": 0, "genes": name}
            | genes.scored(*answers(chosen, whole, part))
            for name, part in genes.PARTS.items()
        ]
    curve: dict[str, list[float]] = {"epoch": [], "loss": [], "validation": []}
    training = {"stopped": "untrained", "best_epoch": 0, "last_epoch": 0, "late_gain": None}
    seconds = round(time.process_time() - started, 3)
    return fields | {"parameters": 0, "training": training | {"curve": curve}, "seconds": seconds}


def describe(graphs: Graphs, hops: int) -> Tensor:
    """Each node's features, their mean over its neighbourhood, that mean's mean, and so on.

    Each of the ``hops + 1`` parts is scaled to length 1. A neighbourhood includes the node.
    """
    parts = [graphs.x.toarray() if sparse.issparse(graphs.x) else graphs.x]
    for _ in range(hops):
        parts.append(graphs.adjacency @ parts[-1] / graphs.degree[:, None].astype(np.float32))
    return torch.cat([F.normalize(torch.as_tensor(part)) for part in parts], dim=1)


def look_up(known: Graphs, asked: Graphs, part: int, hops: int) -> Tensor:
    """Logits that copy the labels of the training node with the largest dot product."""
    keys, labels = describe(known, hops)[known.part == TRAIN], known.y[known.part == TRAIN]
    queries = describe(asked, hops)[asked.part == part].split(512)
    copied = torch.as_tensor(labels)[torch.cat([(q @ keys.T).argmax(1) for q in queries])]
    if known.kind == "multiclass":
        return F.one_hot(copied, known.outputs).float()
    return copied if known.kind == "regression" else copied - 0.5


def from_neighbours(graphs: Graphs, model: str, prior_votes: int) -> Tensor:
    """Every node's logits, from its degree or its neighbours' training labels, or from both.

    A vote is the share of those neighbours with a label, among ``prior_votes`` more who have it at
    its overall frequency. The other two fit a logistic model for each label.
    """
    from sklearn.linear_model import LogisticRegression  # slow to import

    train, edges = graphs.part == TRAIN, graphs.without_loops().adjacency.astype(np.float32)
    known, log_degree = graphs.y[train], np.log(graphs.degree)
    ayes = edges[:, train] @ known + prior_votes * known.mean(0)
    votes = special.logit(ayes / (edges @ train + prior_votes)[:, None]).clip(-20, 20)
    if model == "vote":
        return torch.as_tensor(votes)
    for label in np.flatnonzero(known.std(0)):
        x = np.column_stack([log_degree] if model == "degree" else [log_degree, votes[:, label]])
        votes[:, label] = LogisticRegression().fit(x[train], known[:, label]).decision_function(x)
    return torch.as_tensor(votes)


def blind(graphs: Graphs) -> Tensor:
    """The one output that suits the training labels best, whatever the input."""
    known = graphs.y[graphs.part == TRAIN]
    if graphs.kind == "multiclass":
        return torch.as_tensor(np.bincount(known, minlength=graphs.outputs)).float()
    if graphs.kind == "regression":
        return torch.as_tensor(np.nanmedian(known, 0))
    return best_constant(graphs)


def best_constant(graphs: Graphs) -> Tensor:
    """Logits for the one set of labels with the highest micro-F1 on the training nodes."""
    frequency = torch.as_tensor(graphs.y[graphs.part == TRAIN]).nanmean(0)
    commonest, order = frequency.sort(descending=True)
    f1 = 2 * commonest.cumsum(0) / (torch.arange(1, len(order) + 1) + frequency.sum())
    return torch.where(order.argsort() <= f1.argmax(), 1.0, -1.0)
