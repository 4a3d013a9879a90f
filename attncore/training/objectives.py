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
from attncore.training.spec import Spec

Loss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Objective:
    metric: str
    loss: Loss
    score: Callable[[Tensor, Tensor], float]


def objective_for(spec: Spec, graphs: Graphs, loss: Loss) -> Objective:
    """That loss, and the score that ``spec`` asks for. Both skip unknown labels."""
    metric = spec.metric or metrics_of(graphs.kind)[0]
    score = partial(micro_f1, cut=spec.logit_cut) if metric == "micro-F1" else SCORERS[metric].score
    return Objective(
        metric, partial(_where_known, loss) if np.isnan(graphs.y).any() else loss, score
    )


def usual_loss(graphs: Graphs) -> Loss:
    losses: dict[str, Loss] = {"multiclass": F.cross_entropy, "regression": F.smooth_l1_loss}
    return losses.get(graphs.kind, F.binary_cross_entropy_with_logits)


def focal_loss(logits: Tensor, y: Tensor, weight: float) -> Tensor:
    """The mean of ``-(w y (1 - p)^2 log p + (1 - y) p^2 log(1 - p))``, for ``y`` 0 or 1."""
    wrong = torch.addcmul(logits, logits, y, value=-2)  # the logit of the other label
    mistake = wrong.sigmoid()
    return (y.mul(weight - 1).add_(1) * mistake * mistake * F.softplus(wrong)).mean()


def other_scores(graphs: Graphs, metric: str, out: Tensor, y: Tensor) -> dict[str, float]:
    """The task's metrics besides that one."""
    return {name: SCORERS[name].score(out, y) for name in metrics_of(graphs.kind) if name != metric}


def blind(graphs: Graphs) -> Tensor:
    """The one output that suits the training labels best, whatever the input.

    For labels of 0 and 1, that is the set of them with the highest micro-F1.
    """
    labels = graphs.y[graphs.part == TRAIN]
    if graphs.kind == "multiclass":
        return torch.as_tensor(np.bincount(labels, minlength=graphs.outputs)).float()
    if graphs.kind == "regression":
        return torch.as_tensor(np.nanmedian(labels, 0))
    frequency = torch.as_tensor(labels).nanmean(0)
    commonest, order = frequency.sort(descending=True)
    f1 = 2 * commonest.cumsum(0) / (torch.arange(1, len(order) + 1) + frequency.sum())
    return torch.where(order.argsort() <= f1.argmax(), 1.0, -1.0)


def _where_known(loss: Loss, out: Tensor, y: Tensor) -> Tensor:
    return loss(*known(out, y))
