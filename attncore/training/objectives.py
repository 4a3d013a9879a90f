"""The loss and the score of each kind of task."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from attncore.data.graphs import TRAIN, Graphs
from attncore.scoring import SCORERS, known, metrics_of, micro_f1
from attncore.training.spec import ENTRANTS, Spec

Loss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Objective:
    metric: str
    loss: Loss
    score: Callable[[Tensor, Tensor], float]


def objective_for(graphs: Graphs, spec: Spec | None = None) -> Objective:
    """The task's loss and score, as ``spec`` asks for them. Both skip unknown labels."""
    metric = (spec and spec.metric) or metrics_of(graphs.kind)[0]
    score = SCORERS[metric].score
    if metric == "micro-F1" and spec:
        score = partial(micro_f1, cut=spec.logit_cut)
    if graphs.kind == "multiclass":
        return Objective(metric, F.cross_entropy, score)
    loss: Loss = F.binary_cross_entropy_with_logits
    compared = spec is not None and spec.model in ENTRANTS
    if graphs.kind == "regression" and compared:  # in standard units, whatever the labels' own
        spread = float(np.nanstd(graphs.y[graphs.part == TRAIN], 0, np.float64).mean()) or 1
        loss = partial(_standard_loss, F.mse_loss if metric == "RMSE" else F.l1_loss, spread)
    elif graphs.kind == "regression":
        loss = F.smooth_l1_loss
    elif graphs.kind == "binary" and not compared:  # the paper's loss for HIV
        positive = float(graphs.y[graphs.part == TRAIN].mean())
        loss = partial(focal_loss, weight=(1 - positive) / positive)
    if np.isnan(graphs.y).any():
        return Objective(metric, lambda out, y: loss(*known(out, y)), score)
    return Objective(metric, loss, score)


def other_scores(graphs: Graphs, metric: str, out: Tensor, y: Tensor) -> dict[str, float]:
    """The task's metrics besides that one."""
    return {name: SCORERS[name].score(out, y) for name in metrics_of(graphs.kind) if name != metric}


def focal_loss(logits: Tensor, y: Tensor, weight: float) -> Tensor:
    """The mean of ``-(w y (1 - p)^2 log p + (1 - y) p^2 log(1 - p))``, for ``y`` 0 or 1."""
    wrong = torch.addcmul(logits, logits, y, value=-2)  # the logit of the other label
    mistake = wrong.sigmoid()
    return (y.mul(weight - 1).add_(1) * mistake * mistake * F.softplus(wrong)).mean()


def _standard_loss(loss: Loss, spread: float, out: Tensor, y: Tensor) -> Tensor:
    return loss(out / spread, y / spread)
