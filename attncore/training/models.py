"""The table of models. The book adds its own entries, such as guesses that have no network."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch

from attncore.data.graphs import Graphs
from attncore.errors import one_of
from attncore.training.base import Model
from attncore.training.compared import ArmModel, OwnModel
from attncore.training.gnns import GATModel
from attncore.training.spec import Spec

MODELS: dict[str, type[Model]] = {
    "gat": GATModel,
    "arm": ArmModel,
    "own": OwnModel,
}


def model_of(spec: Spec) -> type[Model]:
    one_of("a model that can be trained", spec.model, MODELS)
    return MODELS[spec.model]


def initial_model(spec: Spec, graphs: Graphs, device: torch.device) -> Any:
    return model_of(spec).initial(spec, graphs, device)


def least_bytes(spec: Spec, graphs: Graphs) -> int:
    """A lower bound on a run's memory: its projections five times over, and one graph's states.

    The five are the weights, their gradients, Adam's two moments and the best epoch's copy.
    """
    widths = model_of(spec).widths(spec, graphs)
    weights = sum(inputs * outputs for inputs, outputs in pairwise([graphs.x.shape[1], *widths]))
    return 4 * (5 * weights + 2 * int(np.diff(graphs.ptr).max()) * max(widths))
