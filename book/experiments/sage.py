"""The attention-free student of the paper's section 6.3."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attncore.nn import dense, ops
from attncore.nn.adjacency import Adjacency, SparseFeatures
from attncore.nn.gat import read_graph


class GraphSAGE(nn.Module):
    """Layers of ``ELU(W [x[i], mean_j x[j]] + b + x[i])``, then a linear output layer.

    ``j`` runs over ``i`` and its neighbours. The skip ``+ x[i]`` applies where the sizes agree.
    """

    def __init__(
        self, in_channels: int, width: int, out_channels: int, depth: int = 3, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.in_channels, self.dropout = in_channels, dropout
        sizes = [in_channels] + [width] * (depth - 1)
        self.layers = nn.ModuleList(dense.Linear(2 * size, width) for size in sizes)
        self.output = dense.Linear(width, out_channels)

    def forward(self, x: Any, edge_index: Tensor | Adjacency | None = None) -> Tensor:
        x, adj = read_graph(x, edge_index, self.in_channels, self_loops=True)
        x = x.to_dense() if isinstance(x, SparseFeatures) else x
        weights = adj.uniform(x.dtype)
        for layer in self.layers:
            x = dense.dropout(x, self.dropout, self.training)
            mean = ops.aggregate(adj, weights, x.unsqueeze(1)).squeeze(1).to(x.dtype)
            out = layer(torch.cat([x, mean], dim=1))
            x = F.elu_(out.add_(x) if out.shape == x.shape else out)
        return self.output(x)
