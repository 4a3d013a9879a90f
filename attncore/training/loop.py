"""The one training loop."""

import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from attncore.data.batches import Batch
from attncore.data.graphs import TRAIN, VALIDATION, Array, Graphs
from attncore.scoring import direction
from attncore.training import checkpoints
from attncore.training.base import History, Model, Weights
from attncore.training.devices import clock
from attncore.training.models import initial_model, model_of
from attncore.training.spec import Spec

_CHECKPOINT_FORMAT = 4


class Trainer:
    """A model with its optimiser and batches. ``whole`` is a student's graphs with every edge."""

    def __init__(
        self, spec: Spec, graphs: Graphs, device: torch.device, whole: Graphs | None = None
    ) -> None:
        self.spec, self.graphs, self.device = spec, graphs, device
        self.model = model = initial_model(spec, graphs, device)
        self.optimiser = torch.optim.Adam(
            model.parameters(), spec.lr, weight_decay=spec.weight_decay, fused=True
        )
        self._batcher = lru_cache(maxsize=1)(partial(model.batcher, part=TRAIN, device=device))
        self._held = graphs.holding(TRAIN)
        self._whole = whole if spec.restore or spec.fine_tune else None
        self._validation = model.part_batches(self._whole or graphs, VALIDATION, device)

    def step(self, batch: Batch) -> Tensor:
        loss = self.model.objective.loss(self.model(batch), batch.y)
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
        return self.model.evaluate(self._validation)

    def batches(self, order: Array | None = None, epoch: int = 1) -> Iterator[Batch]:
        """The training graphs in this order, or else shuffled."""
        graphs = self.graphs
        if self._whole and epoch > self.spec.epochs - self.spec.fine_tune:
            graphs = self._whole
        elif self._whole and self.spec.restore:
            graphs = restored(graphs, self._whole, self.spec.restore)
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
) -> tuple[Any, History]:
    """Train until the stopping rule ends the run, and return the model of the best epoch."""
    if not model_of(spec).trains:
        return initial_model(spec, graphs, device), History(stopped="untrained")
    trainer = Trainer(spec, graphs, device, whole)
    model, history, best = trainer.model, History(), _weights(trainer.model)
    every, side_scores = model.validates_every, model.side_scores(graphs, device)
    origin = [graphs.fingerprint, device.type, _CHECKPOINT_FORMAT]
    if checkpoint and (saved := checkpoints.read(checkpoint.path)) and saved["origin"] == origin:
        history, best = History(**saved["history"]), saved["best"]
        _restore(trainer, saved)
    while not history.stopped:
        started, epoch = clock(device), len(history.loss) + 1
        with model.running():
            loss = trainer.train_epoch(epoch)
            if (epoch - 1) % every == 0 or epoch == spec.epochs:
                score, validation_loss = trainer.validate()
        if not math.isfinite(loss + score + validation_loss):
            history.stopped = "diverged"
            break
        history.loss.append(loss)
        history.validation.append(score)
        rank = (direction(model.objective.metric) * score, -validation_loss)
        rank = rank if spec.stop_on == "score" else (rank[1], rank[0])
        if rank > history.best_rank:
            history.best_epoch, history.best_rank, best = epoch, rank, _weights(model)
        for name, value in side_scores().items():
            if name not in history.side_bests or value > history.side_bests[name][0]:
                history.side_bests[name] = value, epoch, _weights(model)
        history.lowest_loss = min(history.lowest_loss, (validation_loss, epoch))
        if epoch - model.last_progress(history) >= spec.patience and not spec.fine_tune:
            history.stopped = "patience"
        elif epoch == spec.epochs:
            history.stopped = "cap"
        history.seconds += clock(device) - started
        if checkpoint and checkpoint.due(epoch) and epoch % every == 0:
            state = {"origin": origin, "history": asdict(history), "best": best}
            checkpoint.save(state | _snapshot(trainer))
    model.load_state_dict(best)
    return model.eval(), history


def _weights(model: Model) -> Weights:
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
