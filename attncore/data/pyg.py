"""Graphs as PyG's ``Data``."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import sparse

from attncore.data.graphs import Graphs
from attncore.data.splits import MASKS

if TYPE_CHECKING:
    from torch_geometric.data import Data

OTHER_MASKS: dict[str, int] = {}  # for further parts, which a setting may have


def to_data(graphs: Graphs, kept: Graphs | None = None) -> list[Data]:
    """A ``Data`` for each graph, with self loops and masks, and ``kept_edge_index`` if given."""
    from torch_geometric.data import Data

    def edge_index(one: Graphs) -> torch.Tensor:
        return torch.as_tensor(np.stack(one.ends), dtype=torch.int64)

    masks = MASKS | {name: code for name, code in OTHER_MASKS.items() if code in graphs.part}
    found = []
    for index in np.arange(graphs.num_graphs)[:, None]:
        one = graphs.select(index)
        x = one.x.toarray() if sparse.issparse(one.x) else one.x
        data = Data(
            torch.as_tensor(x, dtype=torch.float32), edge_index(one), y=torch.as_tensor(one.y)
        )
        data.update({name: torch.as_tensor(one.part == code) for name, code in masks.items()})
        if one.edge_attr is not None:
            data.edge_attr = torch.as_tensor(one.edge_attr, dtype=torch.float32)
        if kept:
            data.kept_edge_index = edge_index(kept.select(index))
        if one.smiles is not None:
            data.smiles = one.smiles[0].decode()
        found.append(data)
    return found
