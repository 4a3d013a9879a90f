"""What an epoch costs with each arm, and what each special way to batch saves.

python -m benchmarks.epochs
"""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median
from unittest.mock import patch

import pandas as pd
import torch

from attncore.comparing import SPACES, search_for
from attncore.data.batches import to_batch
from attncore.data.graphs import Graphs
from attncore.lab.paper import paper_spec
from attncore.markup import markdown_table
from attncore.runs.workers import keep_freed_memory
from attncore.training.base import Batcher, Model
from attncore.training.devices import clock, isolated
from attncore.training.loop import Trainer
from attncore.training.models import model_of
from attncore.training.run import graphs_for
from benchmarks.speed import ROOT

CPU = torch.device("cpu")
ARMS = ("mean", "max", "concat", "general", "gatv2")
DATASETS = {"cora": "nodes", "minesweeper": "nodes", "tolokers": "nodes", "esol": "graphs"}
SHORTCUTS = {
    "One graph, cut to the labels' receptive field: Pubmed": paper_spec("pubmed"),
    "Each layer on the nodes that it needs: PPI with 5% of its labels": replace(
        paper_spec("ppi", "transductive_5"), width=64, max_graphs=4
    ),
    "Equal atoms computed once: CEP": replace(paper_spec("cep"), max_graphs=4096),
}


def seconds(trainers: dict[str, Trainer], turns: int) -> dict[str, float]:
    """Each one's median epoch of training. They take turns, after one that compiles."""
    times: dict[str, list[float]] = {name: [] for name in trainers}
    for _ in range(turns + 1):
        for name, trainer in trainers.items():
            started = clock(CPU)
            trainer.train_epoch(1)
            times[name].append(clock(CPU) - started)
    return {name: median(each[1:]) for name, each in times.items()}


def arm_costs() -> Iterator[tuple[str, str, float]]:
    """Of the first recipe that has residual blocks."""
    for dataset, kind in DATASETS.items():
        search, trainers = search_for(dataset, space=SPACES[kind], arms=ARMS), {}
        for arm in search.contenders:
            spec = next(each for each in search.tried(arm) if each.backbone == "block")
            trainers[arm.name] = Trainer(spec, graphs_for(spec), CPU)
        yield from ((dataset, arm, round(each, 5)) for arm, each in seconds(trainers, 9).items())


def whole_graphs(model: Model, graphs: Graphs, part: int, device: torch.device) -> Batcher:
    """The plain way to batch. One graph is made into a batch only once."""
    if graphs.num_graphs > 1:
        return Model.batcher(model, graphs, part, device)
    only = to_batch(graphs, part, device)
    return lambda _: only


def shortcuts() -> Iterator[list[str]]:
    for words, spec in SHORTCUTS.items():
        graphs = graphs_for(spec)
        with patch.object(model_of(spec), "batcher", whole_graphs):
            plain = Trainer(spec, graphs, CPU)
        found = seconds({"plain": plain, "ours": Trainer(spec, graphs, CPU)}, 5)
        yield [words, f"{found['plain'] / found['ours']:.1f}×"]


if __name__ == "__main__":
    keep_freed_memory()
    with isolated(CPU):
        costs = pd.DataFrame(arm_costs(), columns=["dataset", "arm", "seconds"])
        table = markdown_table(["Shortcut", "Speed of a training epoch"], list(shortcuts()))
    costs.to_csv(ROOT / "book" / "results" / "arm_costs.csv", index=False)
    (ROOT / "book" / "guide" / "speed" / "shortcuts.txt").write_text(table + "\n", "utf-8")
    print(costs.pivot(index="dataset", columns="arm", values="seconds"), table, sep="\n")
