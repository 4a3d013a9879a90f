"""Scores on the test genes that training has seen, and on those that it has not."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attncore import metrics
from attncore.data.graphs import TEST, UNSEEN_TEST, Graphs
from attncore.scoring import mean_auc, micro_f1
from attncore.training.loop import History, part_batches, predict
from attncore.training.measure import attention_in, rounded
from attncore.training.models import Model
from attncore.training.spec import Spec

PARTS = {"seen": TEST, "unseen": UNSEEN_TEST}


def scored(out: Tensor, y: Tensor) -> dict[str, float]:
    return {
        "nodes": len(y),
        "f1": rounded(micro_f1(out, y), 6),
        "auc": rounded(mean_auc(out, y), 6),
    }


def at_best_epochs(
    spec: Spec, model: Model, history: History, graphs: Graphs, device: torch.device
) -> list[dict[str, Any]]:
    """A record's ``genes``: a row for each way to choose the epoch, and each kind of test gene."""
    choices = {"seen f1": (history.best_epoch, model.state_dict())}
    choices |= {f"unseen {name}": best[1:] for name, best in history.unseen.items()}
    model, rows = copy.deepcopy(model), []
    tested = graphs.holding(*PARTS.values())
    parts = graphs.select(tested).part
    for chosen_on, (epoch, weights) in choices.items():
        model.load_state_dict(weights)
        for genes, part in PARTS.items():
            batches = part_batches(spec, graphs, part, device)
            row = {"chosen_on": chosen_on, "epoch": epoch, "genes": genes}
            row |= scored(*predict(model, batches))
            if spec.model == "gat":
                by_node = [
                    torch.stack([metrics.discrepancy(att).mean(1) for att in layers]).mean(0).cpu()
                    for layers in attention_in(model, graphs, tested, device)
                ]
                row["discrepancy_uniform"] = rounded(np.concatenate(by_node)[parts == part].mean())
                row["f1_uniform"] = rounded(micro_f1(*predict(model.made_uniform(), batches)), 6)
            rows.append(row)
    return rows
