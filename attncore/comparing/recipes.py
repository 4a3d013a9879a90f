"""What a search tries: an ordered list of whole recipes, the same for every model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import qmc

from attncore.data.graphs import Graphs


@dataclass(frozen=True)
class Recipe:
    """A network and how to train it, with Adam."""

    backbone: str  # one of `attncore.nn.backbones.BACKBONES`
    layers: int
    width: int
    dropout: float
    lr: float
    weight_decay: float = 0.0


_FOR_NODES = (
    Recipe("plain", 1, 32, 0.0, 0.02, 0.007),  # one neighbour matters, and columns may be idle
    Recipe("block", 2, 32, 0.2, 0.01),
    Recipe("looped", 2, 64, 0.8, 0.01, 0.03),  # few labels, many features, and like neighbours
    Recipe("block", 12, 32, 0.3, 0.005),  # long chains of deduction
    Recipe("plain", 2, 64, 0.6, 0.01, 0.02),  # the same with unlike neighbours
    Recipe("block", 4, 32, 0.2, 0.01, 0.0001),
    Recipe("block", 1, 32, 0.1, 0.01, 0.003),
    Recipe("plain", 2, 32, 0.1, 0.02, 0.002),
    Recipe("looped", 2, 64, 0.8, 0.003, 0.16),  # thousands of features for a few labels
)
_FOR_GRAPHS = (
    Recipe("block", 4, 32, 0.0, 0.003),
    Recipe("block", 8, 32, 0.0, 0.003),
    Recipe("plain", 2, 64, 0.0, 0.005, 0.0003),
    Recipe("block", 4, 64, 0.1, 0.002, 0.0001),
    Recipe("block", 2, 64, 0.1, 0.005),
    Recipe("plain", 4, 64, 0.05, 0.003, 0.0001),
    Recipe("block", 8, 64, 0.1, 0.002),
    Recipe("plain", 1, 32, 0.0, 0.01, 0.003),
)
SPLITS, TRIALS = 10, len(_FOR_NODES)  # by default


@dataclass(frozen=True)
class Space:
    """What a search may choose from, and how long each of its runs may last.

    The trials are the ``recipes`` in order, each moved to the nearest of ``layers`` and ``widths``
    and into the ranges of ``dropout`` and ``lr``. Further trials draw all four afresh.
    """

    layers: tuple[int, ...] = (1, 2, 4, 7, 12, 16)
    widths: tuple[int, ...] = (32, 64)
    dropout: tuple[float, float] = (0.0, 0.8)
    lr: tuple[float, float] = (0.002, 0.02)
    epochs: int = 600
    patience: int = 75
    batch_size: int = 1  # graphs
    decay: float = 1.0  # the share of the learning rate that is left at the last epoch
    recipes: tuple[Recipe, ...] = _FOR_NODES

    def candidates(self) -> Iterator[Recipe]:
        """The recipes to try, in order. Some may repeat."""
        for each in self.recipes:
            yield replace(
                each,
                layers=min(self.layers, key=lambda layers: abs(layers - each.layers)),
                width=min(self.widths, key=lambda width: abs(width - each.width)),
                dropout=float(np.clip(each.dropout, *self.dropout)),
                lr=float(np.clip(each.lr, *self.lr)),
            )
        draws = qmc.Halton(4, scramble=False).random(2000)[1:].tolist()
        for place, (dropout, lr, layers, width) in enumerate(draws):
            yield replace(
                self.recipes[place % len(self.recipes)],
                layers=self.layers[int(layers * len(self.layers))],
                width=self.widths[int(width * len(self.widths))],
                dropout=round(self.dropout[0] + dropout * (self.dropout[1] - self.dropout[0]), 2),
                lr=float(f"{self.lr[0] * (self.lr[1] / self.lr[0]) ** lr:.2g}"),
            )


SPACES = {
    "nodes": Space(),
    "graphs": Space(
        layers=(1, 2, 4, 8, 12),
        dropout=(0.0, 0.2),
        lr=(0.001, 0.01),
        epochs=150,
        patience=40,
        batch_size=64,
        decay=0.05,
        recipes=_FOR_GRAPHS,
    ),
}
SMALL_ARMS = ("none", "mean", "sum", "max", "general", "gatv2")  # those of `attncore audit`


def space_for(graphs: Graphs) -> Space:
    """The usual space for what the labels belong to."""
    if graphs.graph_level:
        return SPACES["graphs"]
    small = round(2000 * graphs.num_graphs / graphs.num_nodes)  # graphs go about 2,000 nodes a step
    return replace(SPACES["nodes"], batch_size=max(min(small, graphs.num_graphs // 8), 1))


def small_space(graphs: Graphs) -> Space:
    """That of ``attncore audit``: the usual space, with shallower networks and shorter runs."""
    space, epochs = space_for(graphs), 100 if graphs.graph_level else 300
    return replace(space, layers=(1, 2, 4, 8), epochs=epochs, patience=min(space.patience, 60))
