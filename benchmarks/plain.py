"""A comparison's runs as a plain PyG script, one after another. This imports no attncore.

python -m benchmarks.plain FILE, which holds the data of each split, and the runs
"""

import copy
import sys
from functools import partial
from typing import Any

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric import nn as pyg
from torch_geometric.loader import DataLoader
from torch_geometric.utils import degree

ATTENTION = {
    "concat": partial(pyg.GATConv, add_self_loops=False),
    "general": partial(pyg.TransformerConv, root_weight=False),
    "gatv2": partial(pyg.GATv2Conv, add_self_loops=False),
}


class Gather(pyg.MessagePassing):
    """The arms without attention. PyG's own take no edge features."""

    def __init__(self, arm: str, inputs: int, width: int, edge_dim: int | None) -> None:
        super().__init__("sum" if arm == "gcn" else arm)
        self.arm, self.project = arm, nn.Linear(inputs, width)
        self.edge = nn.Linear(edge_dim, width) if edge_dim else None

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor | None) -> Tensor:
        if self.arm != "gcn":
            return self.propagate(edge_index, x=self.project(x), edge_attr=edge_attr)
        root = degree(edge_index[1], len(x)).clamp(min=1).rsqrt()[:, None]
        return root * self.propagate(edge_index, x=root * self.project(x), edge_attr=edge_attr)

    def message(self, x_j: Tensor, edge_attr: Any) -> Tensor:
        return x_j + self.edge(edge_attr) if self.edge else x_j


class Layer(nn.Module):
    """A layer of the ``plain`` backbone, or a ``block``."""

    def __init__(self, spec: dict[str, Any], inputs: int, edge_dim: int | None) -> None:
        super().__init__()
        arm, width, self.dropout = spec["score"], spec["width"], nn.Dropout(spec["dropout"])
        self.block, self.conv = spec["backbone"] == "block", None
        if arm in ATTENTION:
            self.conv = ATTENTION[arm](inputs, width // 4, heads=4, edge_dim=edge_dim)
        elif arm != "none":
            self.conv = Gather(arm, inputs, width, edge_dim)
        self.norm, self.own = nn.LayerNorm(width), nn.Linear(inputs, width)
        combine = nn.Linear(2 * width if self.conv else width, width)
        self.after = nn.Sequential(combine, nn.ReLU(), nn.Linear(width, width), self.dropout)

    def forward(self, x: Tensor, *edges: Tensor | None) -> Tensor:
        if not self.block:
            x = self.dropout(x)
            return F.elu(self.own(x) + self.conv(x, *edges) if self.conv else self.own(x))
        seen = self.norm(x)
        if self.conv:
            seen = torch.cat([seen, self.conv(self.own(seen).relu(), *edges)], 1)
        return x + self.after(seen)


class Network(nn.Module):
    def __init__(self, spec: dict[str, Any], data: Any, pooled: bool) -> None:
        super().__init__()
        width, inputs, block = spec["width"], data.num_features, spec["backbone"] == "block"
        self.first = nn.Linear(inputs, width) if block else nn.Identity()
        sizes = [width if block or place else inputs for place in range(len(spec["heads"]))]
        self.layers = nn.ModuleList(Layer(spec, n, data.num_edge_features or None) for n in sizes)
        self.last = nn.LayerNorm(width) if block else nn.Dropout(spec["dropout"])
        self.pool, self.out = nn.Linear(2 * width, width) if pooled else None, nn.Linear(width, 1)

    def forward(self, data: Any) -> Tensor:
        x = self.first(data.x)
        for layer in self.layers:
            x = layer(x, data.edge_index, data.edge_attr)
        x = self.last(x)
        if self.pool:
            parts = pyg.global_mean_pool(x, data.batch), pyg.global_add_pool(x, data.batch) / 32
            x = self.pool(torch.cat(parts, 1)).relu()
        return self.out(x)


def train(spec: dict[str, Any], data: Any, epochs: int) -> float:
    """The best epoch's test score: the AUC on one graph's nodes, or the MAE of molecules."""
    torch.manual_seed(spec["seed"])
    pooled = isinstance(data, list)
    model = Network(spec, data[0] if pooled else data, pooled)
    known = torch.cat([g.y for g in data if g.train_mask]) if pooled else None
    centre, spread = (0, 1) if known is None else (known.mean(), known.std())
    optimiser = torch.optim.Adam(model.parameters(), spec["lr"], weight_decay=spec["weight_decay"])
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, spec["lr_decay"])

    def loader(mask: str) -> Any:
        return DataLoader([g for g in data if g[mask]], spec["batch_size"], shuffle=True)

    masks = "train_mask", "val_mask", "test_mask"
    loaders = {mask: loader(mask) if pooled else [data] for mask in masks}

    def outputs(batch: Any, mask: str) -> tuple[Tensor, Tensor]:
        out, y = centre + spread * model(batch), batch.y.float()
        return out[batch[mask]].flatten(), y[batch[mask]].flatten()

    @torch.no_grad()
    def score(mask: str) -> float:
        model.eval()
        out, y = map(torch.cat, zip(*(outputs(each, mask) for each in loaders[mask]), strict=True))
        return -float(F.l1_loss(out, y)) if pooled else roc_auc_score(y, out)

    loss, best, kept = F.l1_loss if pooled else F.binary_cross_entropy_with_logits, -torch.inf, {}
    for epoch in range(epochs):
        model.train()
        for batch in loaders["train_mask"]:
            optimiser.zero_grad()
            loss(*outputs(batch, "train_mask")).backward()
            optimiser.step()
        schedule.step()
        if (pooled or epoch % 4 == 0 or epoch == epochs - 1) and (now := score("val_mask")) > best:
            best, kept = now, copy.deepcopy(model.state_dict())
    model.load_state_dict(kept)
    return abs(score("test_mask"))


if __name__ == "__main__":
    splits, runs = torch.load(sys.argv[1], weights_only=False)
    print([train(spec, splits[spec["seed"]], epochs) for spec, epochs in runs])
