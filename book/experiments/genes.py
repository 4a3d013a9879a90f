"""PPI with some genes held out, and scores on the test genes that training has seen or not."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import attncore
from attncore import metrics
from attncore.data.graphs import TEST, TRAIN, UNUSED, Graphs
from attncore.data.sampling import genes
from attncore.scoring import mean_auc, micro_f1
from attncore.training.base import Model, Run
from attncore.training.gnns import GATModel
from attncore.training.records import rounded

from .attention import attention_in

UNSEEN_VALIDATION, UNSEEN_TEST = 3, 4  # the parts of nodes whose gene has no training label
PARTS = {"seen": TEST, "unseen": UNSEEN_TEST}


def held_out(graphs: Graphs, seed: int) -> Graphs:
    """Take a fifth of the genes out of the training and validation labels. Their nodes stay."""
    gene = genes(graphs)
    count = gene.max() + 1
    hidden = np.random.default_rng(seed).permutation(count)[gene] < 0.2 * count
    seen = np.isin(gene, gene[(graphs.part == TRAIN) & ~hidden])
    unseen = np.array([UNUSED, UNSEEN_VALIDATION, UNSEEN_TEST], np.int8)[graphs.part]
    return replace(graphs, part=np.where(seen, graphs.part, unseen))


def shuffled(graphs: Graphs, seed: int) -> Graphs:
    """Give each gene the labels of another, wherever it occurs. Only memory can predict them."""
    gene = genes(graphs)
    first = np.unique(gene, return_index=True)[1]
    return replace(graphs, y=graphs.y[np.random.default_rng(seed).permutation(first)[gene]])


def scored(out: Tensor, y: Tensor) -> dict[str, float]:
    return {
        "nodes": len(y),
        "f1": rounded(micro_f1(out, y), 6),
        "auc": rounded(mean_auc(out, y), 6),
    }


def on_unseen(model: Model, graphs: Graphs, device: torch.device) -> Callable[[], dict[str, float]]:
    """A function for the model's scores on the unseen validation genes, if there are any."""
    if UNSEEN_VALIDATION not in graphs.part:
        return dict
    batches = model.part_batches(graphs, UNSEEN_VALIDATION, device)

    def scores() -> dict[str, float]:
        out, y = model.predict(batches)
        return {"f1": model.objective.score(out, y), "auc": mean_auc(out, y)}

    return scores


def at_best_epochs(model: Model, run: Run) -> list[dict[str, Any]]:
    """A record's ``genes``: a row for each way to choose the epoch, and each kind of test gene."""
    history, graphs, device = run.history, run.whole, run.device
    choices = {"seen f1": (history.best_epoch, model.state_dict())}
    choices |= {f"unseen {name}": best[1:] for name, best in history.side_bests.items()}
    model, rows = copy.deepcopy(model), []
    tested = graphs.holding(*PARTS.values())
    parts = graphs.select(tested).part
    for chosen_on, (epoch, weights) in choices.items():
        model.load_state_dict(weights)
        for kind, part in PARTS.items():
            batches = model.part_batches(graphs, part, device)
            row = {"chosen_on": chosen_on, "epoch": epoch, "genes": kind}
            row |= scored(*model.predict(batches))
            if isinstance(model, GATModel):
                by_node = [
                    torch.stack([metrics.discrepancy(att).mean(1) for att in layers]).mean(0).cpu()
                    for layers in attention_in(model, graphs, tested, device)
                ]
                row["discrepancy_uniform"] = rounded(np.concatenate(by_node)[parts == part].mean())
                with attncore.uniform(model):
                    row["f1_uniform"] = rounded(micro_f1(*model.predict(batches)), 6)
            rows.append(row)
    return rows


def frame(study: Any) -> pd.DataFrame:
    """Scores on seen and unseen genes, for each choice of the epoch."""
    columns = "chosen_on epoch genes nodes f1 auc discrepancy_uniform f1_uniform"
    return study.frame(lambda record: record.fields.get("genes", []), *columns.split())
