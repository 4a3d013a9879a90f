"""PyG's GCN, GraphSAGE and GAT, as their papers use them, entered as a reader's models would be.

They check that the comparison's arms are no weaker than the usual baselines on the same splits::

    python book/plain_models.py STORE
"""

import sys
from dataclasses import replace
from functools import partial

from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.nn import GATConv, GCNConv, SimpleConv

from attncore.comparing import Recipe, Space, search_for
from attncore.runs import runner
from attncore.runs.store import Store

DATASETS = ("cora", "citeseer", "chameleon_filtered", "squirrel_filtered")
SPACE = Space(
    recipes=(
        Recipe("", 2, 64, 0.5, 0.01, 0.0005),
        Recipe("", 2, 64, 0.7, 0.01, 0.0005),
        Recipe("", 2, 64, 0.8, 0.01, 0.001),
        Recipe("", 2, 64, 0.2, 0.01, 0.00005),
    )
)


class SAGE(nn.Module):
    """``SAGEConv``, with the projection before the mean so that sparse features stay sparse."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.own, self.other = nn.Linear(inputs, outputs), nn.Linear(inputs, outputs, bias=False)
        self.mean = SimpleConv("mean")

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.own(x) + self.mean(self.other(x), edge_index)


class TwoLayers(nn.Module):
    """For one graph. Each node's features are scaled to sum to 1, and dropout precedes a layer."""

    def __init__(self, first: nn.Module, second: nn.Module, dropout: float) -> None:
        super().__init__()
        self.first, self.second, self.dropout = first, second, dropout
        self.features: Tensor | None = None

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        if self.features is None:
            self.features = F.normalize(x, p=1).to_sparse()
        drop = partial(F.dropout, p=self.dropout, training=self.training)
        x = self.features.clone()
        x.values().copy_(drop(x.values()))
        return self.second(drop(F.relu(self.first(x, edge_index))), edge_index)


def gcn(inputs: int, outputs: int, width: int, dropout: float) -> nn.Module:
    layer = partial(GCNConv, cached=True)
    return TwoLayers(layer(inputs, width), layer(width, outputs), dropout)


def sage(inputs: int, outputs: int, width: int, dropout: float) -> nn.Module:
    return TwoLayers(SAGE(inputs, width), SAGE(width, outputs), dropout)


def gat(inputs: int, outputs: int, width: int, dropout: float) -> nn.Module:
    layer = partial(GATConv, dropout=min(dropout, 0.6))
    return TwoLayers(layer(inputs, width // 8, heads=8), layer(width, outputs), dropout)


MODELS = {"plain_gcn": gcn, "plain_sage": sage, "plain_gat": gat}

if __name__ == "__main__":
    for dataset in DATASETS:
        search = search_for(dataset, MODELS, arms=[], space=SPACE, splits=10, trials=4)
        search = replace(search, contenders=search.contenders[:3])  # without the GAT's twin
        print(*runner.train(search.specs, Store(sys.argv[1])), sep="\n")
