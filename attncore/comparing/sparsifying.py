"""What sparsifying costs on a user's data: a small GAT, trained again on fewer edges."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from attncore.attention import Attention
from attncore.comparing.search import data_spec
from attncore.data import catalog
from attncore.data.batches import to_batch
from attncore.data.graphs import UNUSED, Graphs
from attncore.data.scaling import scaled
from attncore.errors import UserError
from attncore.intervals import interval
from attncore.runs import runner, weights
from attncore.runs.store import Store
from attncore.scoring import direction
from attncore.training import plugins
from attncore.training.spec import Sparsifier
from attncore.training.students import chosen_edges

# The GAT is shallow, since each further head and layer keeps more edges.
_ON_NETWORKS = {"heads": (4, 1), "width": 16, "dropout": 0.1, "lr": 0.01, "weight_decay": 0.0005}
_ON_MOLECULES = {"heads": (4, 4), "width": 32, "lr": 0.002, "batch_size": 64}
_PATIENCE = 50


@dataclass(frozen=True)
class Sparsified:
    """The GAT of the first split, and what it and its students scored on every split."""

    attention: list[Attention]
    kept: torch.Tensor  # [2, E], with self loops
    scores: pd.DataFrame  # a row for each split: `gat`, `top_k` and `random_edges`
    summary: dict[str, Any]


def sparsified(
    dataset: catalog.Dataset,
    *,
    k: int | None,
    share: float | None,
    undirected: bool,
    splits: int,
    epochs: int,
    metric: str,
    device: str,
    jobs: int | None,
) -> Sparsified:
    """Train the GAT, and then a copy on the edges that it keeps, and on as many random ones.

    It keeps ``k`` places at each node, or else a ``share`` of the user's own edges.
    """
    graphs, unit = _for_a_gat(dataset.read())
    recipe: dict[str, Any] = _ON_MOLECULES if graphs.graph_level else _ON_NETWORKS
    recipe = recipe | {"epochs": epochs, "patience": _PATIENCE, "metric": metric}
    rule, value = ("top_k", k) if k else ("top_share", share or 0.0)
    store = Store(published=False)
    with plugins.for_one_call():
        data = data_spec(ready := replace(dataset, read=lambda: graphs))
        gat = replace(data, score="gatv2", residual_layers=2, **recipe)
        specs = {"gat": [replace(gat, seed=split) for split in range(splits)]}
        for name, baseline in {"top_k": "", "random_edges": "uniform_neighbor"}.items():
            specs[name] = [
                replace(each, sparsifier=Sparsifier(each, rule, value, baseline, undirected))
                for each in specs["gat"]
            ]
        every = [spec for each in specs.values() for spec in each]
        if failures := runner.train(lambda _: every, store, device, jobs):
            raise UserError("\n".join(["The GAT that chooses edges failed.", *failures[:5]]))
        batch = to_batch(graphs, None, torch.device("cpu"))
        layers = weights.trained(gat, graphs, device).attention(batch)
        kept = chosen_edges(specs["top_k"][0], layers)
    records = {name: [r for s in each if (r := store.get(s))] for name, each in specs.items()}
    scores = unit * pd.DataFrame(
        {
            name: [each["scores"].get("test_sparse", each["scores"]["test"]) for each in found]
            for name, found in records.items()
        }
    )
    counts = [record["edges"]["kept"]["all"] for record in records["top_k"]]
    links = graphs.adjacency.nnz - graphs.num_nodes
    summary = {"k": k, "share": share, "undirected": undirected} | {
        "edge_share": np.mean(counts) / graphs.adjacency.nnz,
        "own_edge_share": (counts[0] - graphs.num_nodes) / links if links else 1.0,
    }
    overlap = catalog.overlap(ready, gat.setting)
    step = 1 / records["gat"][0]["test_items"] if direction(metric) > 0 else 0
    for name, rival in ("sparsifying_gain", "gat"), ("gain_over_random_edges", "random_edges"):
        leads = direction(metric) * (scores["top_k"] - scores[rival])
        found = interval(leads, overlap=overlap, step=step)
        summary[name] = {"mean": found.mean, "low": found.low, "high": found.high}
    return Sparsified(layers, kept, scores, summary)


def _for_a_gat(graphs: Graphs) -> tuple[Graphs, float]:
    """With scaled features, no edge features, and a target in standard units; and that unit."""
    x = scaled(graphs.x)
    if not abs(x).sum():  # with no features, it goes by the degree
        x = scaled(graphs.degree[:, None])
    graphs = replace(graphs.with_edges(*graphs.ends), x=x)
    if graphs.kind != "regression":
        return graphs, 1.0
    known = graphs.y[graphs.part != UNUSED].astype(float)
    y = (graphs.y - known.mean()) / known.std()
    return replace(graphs, y=y.astype(np.float32)), float(known.std())
