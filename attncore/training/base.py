"""What the trainer asks of a model. Each entry of ``models.MODELS`` is a subclass of ``Model``."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, nn

from attncore.data.batches import Batch, in_groups, receptive_field, to_batch
from attncore.data.graphs import Array, Graphs
from attncore.training.objectives import Loss, objective_for, usual_loss
from attncore.training.spec import Spec

Batcher = Callable[[Array], Batch]  # from some graphs' numbers to their batch
Weights = dict[str, Tensor]


@dataclass
class History:
    """How a run's training went. Epochs count from 1; the lists have an entry per epoch."""

    loss: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)
    best_epoch: int = 0
    best_rank: tuple[float, float] = (-math.inf, -math.inf)
    lowest_loss: tuple[float, int] = (math.inf, 0)  # on validation, and its epoch
    stopped: str = ""  # "patience", "cap", "diverged" or "untrained"
    seconds: float = 0.0
    # For each of the model's `side_scores`: its best value and epoch, and that epoch's weights.
    side_bests: dict[str, tuple[float, int, Weights]] = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    """A run whose training has ended, as its model's ``measure`` sees it."""

    history: History
    whole: Graphs  # with every edge
    kept: Graphs  # those that it trained on: for a student, with the chosen edges alone
    device: torch.device
    first_split: Callable[[], Graphs]  # on which a search makes its choices
    teacher: tuple[Any, Graphs] | None  # a student's, with the graphs as the teacher reads them
    may_time: bool  # whether it has its device to itself, and is to measure its costs


class Model(nn.Module):
    """A spec's model on some graphs. ``forward`` gives the outputs that a ``Batch`` has labels for.

    A subclass builds its network, and overrides ``forward``, ``measure`` and whichever of the other
    members do not suit it.
    """

    trains = True  # or else `measure` does all its work
    teaches = False  # whether it has `attention`, by which a student's edges can be chosen
    curve_points = 24  # epochs that its record keeps
    validates_every = 1  # epochs
    evaluation_nodes = 2000  # in a batch on a CPU, so that its activations stay in cache
    reach: int | None = None  # how many hops its outputs depend on; None if that is not known

    def __init__(self, spec: Spec, graphs: Graphs) -> None:
        super().__init__()
        self.spec, self.objective = spec, objective_for(spec, graphs, self.loss_on(spec, graphs))

    @classmethod
    def initial(cls, spec: Spec, graphs: Graphs, device: torch.device) -> Self:
        """The model before training. It is drawn on the CPU, so it is the same on every device."""
        torch.default_generator.manual_seed(spec.seed)  # torch.manual_seed would reseed every GPU
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(spec.seed)
        with torch.device("cpu"):
            return cls(spec, graphs).to(device)

    @classmethod
    def reads(cls, spec: Spec, graphs: Graphs) -> Graphs:
        """A dataset as the model is given it. By default, with no edge that is listed twice."""
        return graphs if graphs.adjacency.has_canonical_format else graphs.with_edges(*graphs.ends)

    @classmethod
    def loss_on(cls, spec: Spec, graphs: Graphs) -> Loss:
        return usual_loss(graphs)

    @classmethod
    def widths(cls, spec: Spec, graphs: Graphs) -> list[int]:
        """The size of a node's state after each layer, for a bound on memory."""
        return [spec.width] * len(spec.heads)

    def batcher(self, graphs: Graphs, part: int, device: torch.device) -> Batcher:
        """Makes batches with the labels of ``part``. One graph is cut down to what those need."""
        if graphs.num_graphs > 1:
            return lambda chosen: to_batch(graphs.select(chosen), part, device)
        needed = graphs if self.reach is None else receptive_field(graphs, part, self.reach)
        only = to_batch(needed, part, device)
        return lambda _: only

    def part_batches(self, graphs: Graphs, part: int, device: torch.device) -> list[Batch]:
        """Batches that together hold every label of ``part``."""
        nodes = self.evaluation_nodes if device.type == "cpu" else 20_000
        groups = in_groups(graphs, graphs.holding(part), nodes)
        return list(map(self.batcher(graphs, part, device), groups))

    def running(self) -> AbstractContextManager[object]:
        """The context in which it is trained and tested."""
        return nullcontext()

    def last_progress(self, history: History) -> int:
        """The epoch from which patience runs."""
        return history.best_epoch

    def side_scores(self, graphs: Graphs, device: torch.device) -> Callable[[], dict[str, float]]:
        """A function for further scores, each of whose best epoch is kept. None stops the run."""
        return dict

    def measure(self, run: Run) -> dict[str, Any]:
        """Its record's ``scores`` and other fields. Any ``outputs`` are cached, not recorded."""
        raise NotImplementedError

    @torch.no_grad()
    def predict(self, batches: list[Batch]) -> tuple[Tensor, Tensor]:
        """The outputs in evaluation mode, and their labels."""
        if self.training:
            self.eval()
        return torch.cat([self(batch) for batch in batches]), torch.cat([b.y for b in batches])

    def evaluate(self, batches: list[Batch]) -> tuple[float, float]:
        """The score and the loss over ``batches``; the score is NaN if the loss is not finite."""
        out, y = self.predict(batches)
        loss = float(self.objective.loss(out, y))
        return self.objective.score(out, y) if math.isfinite(loss) else math.nan, loss
