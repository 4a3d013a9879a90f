"""The one training loop."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import torch
from scipy import sparse
from torch import Tensor

from attncore.data.batches import Batch, Resident, in_groups, receptive_field, to_batch
from attncore.data.graphs import TRAIN, UNSEEN_VALIDATION, VALIDATION, Array, Graphs
from attncore.data.stages import Twins, staged_batch
from attncore.nn.scores import SCORES
from attncore.scoring import direction, mean_auc
from attncore.training import checkpoints
from attncore.training.entrants import weighing
from attncore.training.models import Model, clock, initial_model
from attncore.training.objectives import Objective, objective_for
from attncore.training.spec import ENTRANTS, Spec

_EVALUATION_NODES = 2000  # per batch, so that its activations stay in cache
_CHECKPOINT_FORMAT = 3


@dataclass
class History:
    """Epochs count from 1; the lists have an entry per epoch."""

    loss: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)
    best_epoch: int = 0
    best_rank: tuple[float, float] = (-math.inf, -math.inf)
    lowest_loss: tuple[float, int] = (math.inf, 0)  # on validation, and its epoch
    stopped: str = ""  # "patience", "cap" or "diverged"
    seconds: float = 0.0
    # By each score of the unseen validation genes, if there are any: its best value and epoch,
    # and that epoch's weights.
    unseen: dict[str, tuple[float, int, dict[str, Tensor]]] = field(default_factory=dict)


class Trainer:
    """A model with its optimiser and batches. ``whole`` is a student's graphs with every edge."""

    def __init__(
        self, spec: Spec, graphs: Graphs, device: torch.device, whole: Graphs | None = None
    ) -> None:
        self.spec, self.graphs, self.device = spec, graphs, device
        self.objective = objective_for(graphs, spec)
        self.model = initial_model(spec, graphs, device)
        self.optimiser = torch.optim.Adam(
            self.model.parameters(), spec.lr, weight_decay=spec.weight_decay, fused=True
        )
        self._batcher = lru_cache(maxsize=1)(partial(_batcher, spec, device=device))
        self._held = graphs.holding(TRAIN)
        self._whole = whole if spec.restore or spec.fine_tune else None
        self._only = part_batches(spec, graphs, TRAIN, device) if graphs.num_graphs == 1 else []
        self._validation = part_batches(spec, self._whole or graphs, VALIDATION, device)
        self._unseen = []
        if (graphs.part == UNSEEN_VALIDATION).any():
            self._unseen = part_batches(spec, graphs, UNSEEN_VALIDATION, device)

    def step(self, batch: Batch) -> Tensor:
        loss = self.objective.loss(self.model(batch), batch.y)
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.detach()

    def train_epoch(self, epoch: int) -> float:
        """One pass over the training graphs in a random order. Returns the mean loss."""
        self.model.train()
        self.optimiser.param_groups[0]["lr"] = self.spec.lr * self.spec.lr_decay ** (epoch - 1)
        return float(torch.stack([self.step(b) for b in self.batches(epoch=epoch)]).mean())

    def validate(self) -> tuple[float, float]:
        return evaluate(self.model, self._validation, self.objective)

    def validate_unseen(self) -> dict[str, float]:
        if not self._unseen:
            return {}
        out, y = predict(self.model, self._unseen)
        return {"f1": self.objective.score(out, y), "auc": mean_auc(out, y)}

    def batches(self, order: Array | None = None, epoch: int = 1) -> Iterator[Batch]:
        """The training graphs in this order, or else shuffled."""
        graphs = self.graphs
        if self._whole and epoch > self.spec.epochs - self.spec.fine_tune:
            graphs = self._whole
        elif self._whole and self.spec.restore:
            graphs = restored(graphs, self._whole, self.spec.restore)
        if self._only:
            same = graphs is self.graphs
            yield from self._only if same else part_batches(self.spec, graphs, TRAIN, self.device)
            return
        if order is None:
            order = self._held[torch.randperm(len(self._held), device="cpu").numpy()]
        for start in range(0, len(order), self.spec.batch_size):
            yield self._batcher(graphs)(order[start : start + self.spec.batch_size])


def restored(kept: Graphs, whole: Graphs, share: float) -> Graphs:
    """``kept``, and each other edge of ``whole`` with probability ``share``."""
    drawn = whole.adjacency.copy()
    drawn.data = torch.rand(drawn.nnz, device="cpu").numpy() < share
    return replace(kept, adjacency=kept.adjacency + drawn)  # a sum stores no zeros


def fit(
    spec: Spec,
    graphs: Graphs,
    device: torch.device,
    checkpoint: checkpoints.Checkpoint | None = None,
    whole: Graphs | None = None,
) -> tuple[Model, History]:
    """Train until the stopping rule ends the run, and return the model of the best epoch."""
    trainer = Trainer(spec, graphs, device, whole)
    model, history, best = trainer.model, History(), _weights(trainer.model)
    origin = [graphs.fingerprint, device.type, _CHECKPOINT_FORMAT]
    if checkpoint and (saved := checkpoints.read(checkpoint.path)) and saved["origin"] == origin:
        history, best = History(**saved["history"]), saved["best"]
        _restore(trainer, saved)
    # On one graph an epoch is a single step, and validating each would take a third of the time.
    every = 4 if spec.model in ENTRANTS and graphs.num_graphs == 1 else 1
    while not history.stopped:
        started, epoch = clock(device), len(history.loss) + 1
        with weighing(model):
            loss = trainer.train_epoch(epoch)
            if (epoch - 1) % every == 0 or epoch == spec.epochs:
                score, validation_loss = trainer.validate()
        if not math.isfinite(loss + score + validation_loss):
            history.stopped = "diverged"
            break
        history.loss.append(loss)
        history.validation.append(score)
        rank = (direction(trainer.objective.metric) * score, -validation_loss)
        rank = rank if spec.stop_on == "score" else (rank[1], rank[0])
        if rank > history.best_rank:
            history.best_epoch, history.best_rank, best = epoch, rank, _weights(model)
        for name, value in trainer.validate_unseen().items():
            if name not in history.unseen or value > history.unseen[name][0]:
                history.unseen[name] = value, epoch, _weights(model)
        history.lowest_loss = min(history.lowest_loss, (validation_loss, epoch))
        if epoch - _last_progress(spec, history) >= spec.patience and not spec.fine_tune:
            history.stopped = "patience"
        elif epoch == spec.epochs:
            history.stopped = "cap"
        history.seconds += clock(device) - started
        if checkpoint and checkpoint.due(epoch) and epoch % every == 0:
            state = {"origin": origin, "history": asdict(history), "best": best}
            checkpoint.save(state | _snapshot(trainer))
    model.load_state_dict(best)
    return model.eval(), history


def _last_progress(spec: Spec, history: History) -> int:
    """The epoch from which patience runs.

    A comparison must not stop a run on the plateau before it learns. So there, patience starts
    late, and a falling validation loss is progress too.
    """
    if spec.model not in ENTRANTS:
        return history.best_epoch
    return max(history.best_epoch, history.lowest_loss[1], spec.patience)


def part_batches(spec: Spec, graphs: Graphs, part: int, device: torch.device) -> list[Batch]:
    """Batches that together hold every label of ``part``."""
    if graphs.num_graphs == 1:
        if spec.model != "own":  # which may read any node
            reach = len(spec.heads) + (spec.score == "gcn")  # whose weights need sources' degrees
            graphs = receptive_field(graphs, part, reach)
        return [to_batch(graphs, part, device)]
    nodes = _EVALUATION_NODES * (10 if _shares_states(spec, graphs) or device.type != "cpu" else 1)
    groups = in_groups(graphs, graphs.holding(part), nodes)
    return [_batch(spec, graphs.select(group), part, device) for group in groups]


def _batcher(spec: Spec, graphs: Graphs, device: torch.device) -> Callable[[Array], Batch]:
    """From some of the training graphs' numbers to their batch."""
    if device.type != "cpu" and spec.model not in ENTRANTS:  # which may read edge features
        return Resident(graphs, TRAIN, device).batch
    if _shares_states(spec, graphs):
        return Twins(graphs, len(spec.heads), device).batch
    return lambda chosen: _batch(spec, graphs.select(chosen), TRAIN, device)


def _batch(spec: Spec, graphs: Graphs, part: int, device: torch.device) -> Batch:
    partly_labelled = not graphs.graph_level and (graphs.part != part).any()
    prunes = partly_labelled and spec.model == "gat" and not sparse.issparse(graphs.x)
    if prunes or _shares_states(spec, graphs):
        return staged_batch(graphs, part, len(spec.heads), device)
    return to_batch(graphs, part, device)


def _shares_states(spec: Spec, graphs: Graphs) -> bool:
    """Whether equal atoms keep equal states, in batches with enough of them to repay the search."""
    steady = spec.model == "gat" and spec.score in SCORES and not spec.dropout
    dense = not sparse.issparse(graphs.x)
    return graphs.graph_level and dense and steady and spec.batch_size >= 32


@torch.no_grad()
def predict(model: Model, batches: list[Batch]) -> tuple[Tensor, Tensor]:
    """The outputs in evaluation mode, and their labels."""
    if model.training:
        model.eval()
    return torch.cat([model(batch) for batch in batches]), torch.cat([b.y for b in batches])


def evaluate(model: Model, batches: list[Batch], objective: Objective) -> tuple[float, float]:
    """The score and the loss over ``batches``; the score is NaN if the loss is not finite."""
    out, y = predict(model, batches)
    loss = float(objective.loss(out, y))
    return objective.score(out, y) if math.isfinite(loss) else math.nan, loss


def _weights(model: Model) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in model.state_dict().items()}


def _snapshot(trainer: Trainer) -> dict[str, Any]:
    state = {"model": trainer.model.state_dict(), "adam": trainer.optimiser.state_dict()}
    if (device := trainer.device).type != "cpu":
        state["device_random"] = torch.get_device_module(device).get_rng_state(device)
    return state | {"random": torch.get_rng_state()}


def _restore(trainer: Trainer, saved: dict[str, Any]) -> None:
    device = trainer.device
    trainer.model.load_state_dict(saved["model"])
    trainer.optimiser.load_state_dict(saved["adam"])
    torch.set_rng_state(saved["random"])
    if device.type != "cpu":
        torch.get_device_module(device).set_rng_state(saved["device_random"], device)
