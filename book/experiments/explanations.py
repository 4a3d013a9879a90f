"""Whether a run's attention is an explanation: its faithfulness, and its agreement with a rerun."""

import json
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

import attncore
from attncore.data.batches import to_batch
from attncore.data.graphs import TEST, Graphs
from attncore.training.gnns import GATModel
from attncore.training.loop import fit

OTHER_SEED = 1000  # added to a run's seed for its rerun, so that no two pairs share a model


def explain(model: GATModel, graphs: Graphs, device: torch.device) -> dict[str, Any]:
    """Both, on the test graphs. The rerun has the same data and split, and is trained here."""
    batch = to_batch(graphs.select(graphs.holding(TEST)), TEST, device)
    loss = model.objective.loss
    removals = attncore.faithfulness(model, lambda each: loss(each(batch), batch.y))
    other, _ = fit(replace(model.spec, seed=model.spec.seed + OTHER_SEED), graphs, device)
    alike = attncore.agreement([model.attention(batch), other.attention(batch)])
    return {
        "loss": round(removals.attrs["baseline"], 6),
        "faithfulness": _rows(removals[["ranking", "share", "value"]]),
        "agreement": _rows(alike[["layer", "correlation", "matched_heads", "raw"]]),
    }


def _rows(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Plain values, with ``None`` for NaN."""
    return json.loads(frame.to_json(orient="records", double_precision=6))
