"""How far a comparison can be trusted, with its real arms on graphs whose truth is known.

    python -m benchmarks.trust [verdicts] [coverage] [strength]

Each graph's outcome is added to a CSV file in ``benchmarks/trust/``, so a check resumes where it
stopped, and several processes can share one. With no check named, it prints the figures.
"""

from __future__ import annotations

import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from filelock import FileLock, Timeout
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import TransformerConv

from attncore.comparing.recipes import SMALL_ARMS, SPACES, small_space
from attncore.comparing.result import Comparison
from attncore.comparing.search import Search, search_for
from attncore.runs.store import Store
from attncore.runs.workers import keep_freed_memory
from attncore.training import plugins
from attncore.training.run import run
from benchmarks import planted

FOLDER = Path(__file__).with_suffix("")
Rows = Iterator[dict[str, Any]]

# Only the last needs attention.
VERDICTS = {
    "random classes": planted.random_classes,
    "random numbers": planted.random_numbers,
    "neighbours' mean": planted.neighbours_mean,
    "marked neighbours": planted.marked_neighbours,
    "loud neighbours": planted.loud_neighbours,
    "half the example": planted.half_the_example,
}
COVERAGE = {
    "accuracy": partial(planted.lookup, keys=6, nodes=300),
    "ROC AUC": planted.two_classes,
    "MAE": planted.noisy_sum,
}
STRENGTH = {
    "a namesake, among idle columns": planted.namesakes,
    "a lookup with 20 idle columns": partial(planted.lookup, idle=20),
    "a lookup with half its edges false": partial(planted.lookup, false=1),
    "a lookup with 250 labels": partial(planted.lookup, nodes=250),
    "a marked neighbour of 33, with 150 labels": partial(
        planted.marked_neighbours, distractors=32, nodes=150
    ),
}


class OneLayer(nn.Module):
    """Made for these tasks: one layer that picks a neighbour by a product, and nothing else."""

    def __init__(self, in_channels: int, out_channels: int, width: int) -> None:
        super().__init__()
        self.pick = TransformerConv(in_channels, width // 4, heads=4)
        self.output = nn.Linear(width, out_channels)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        standard = (x - x.mean(0)) / x.std(0).clamp(min=1e-6)
        return self.output(nn.functional.elu(self.pick(standard, edge_index)))


def finished(search: Search) -> Comparison:
    """Train a search in this process, since its runs are too short to repay starting workers."""
    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder, published=False)
        while (result := search.result(store)) is None:
            for spec in (spec for spec in search.specs(store) if not store.get(spec)):
                store.add(run(spec, "cpu", resume=False).record)
    return result


def verdicts(data: Data) -> Rows:
    """The answer of ``attncore audit`` at its defaults."""
    search = search_for(data, arms=SMALL_ARMS, splits=5, trials=4)
    result = finished(replace(search, space=small_space(search.graphs(0))))
    yield asdict(result.headline())


def coverage(data: Data) -> Rows:
    """Five folds of the first recipe: one arm against another, and against its own other seeds."""
    five = search_for(data, arms=["mean", "general"], splits=5, trials=1, epochs=150)
    result = finished(five)
    again = finished(replace(five, contenders=five.contenders[1:], splits=10)).records["general"]
    result = replace(result, records={**result.records, "itself": again[5:]})
    for rival in ("mean", "itself"):
        found = result.interval("general", rival)
        yield {"rival": rival, "gain": found.mean, "low": found.low, "high": found.high}


def strength(data: Data) -> Rows:
    """The best arm with attention against ``OneLayer``, each with ``compare``'s usual search."""
    arms = ["concat", "general", "gatv2"]
    search = search_for(data, {"made": OneLayer}, arms=arms, splits=5, space=SPACES["nodes"])
    result = finished(replace(search, contenders=search.contenders[:-1]))  # without the twin
    means, ours = result.runs.groupby("model")["test"].mean(), result.best_of(arms)
    yield {"arm": ours, "metric": result.metric, "ours": means[ours], "made": means["made"]}


# Each check, its kinds of graph, and how many of each.
CHECKS: dict[str, tuple[Callable[[Data], Rows], dict[str, Any], int]] = {
    "verdicts": (verdicts, VERDICTS, 20),
    "coverage": (coverage, COVERAGE, 50),
    "strength": (strength, STRENGTH, 1),
}


def outcomes(check: str) -> pd.DataFrame:
    path = FOLDER / f"{check}.csv"
    return pd.read_csv(path) if path.exists() else pd.DataFrame(columns=["kind", "seed"])


def carry_on(check: str) -> None:
    """Do each of a check's graphs that has no outcome, unless another process has taken it."""
    function, kinds, count = CHECKS[check]
    path, locks = FOLDER / f"{check}.csv", Path(tempfile.gettempdir()) / "attncore-trust"
    FOLDER.mkdir(exist_ok=True)
    for seed, kind in product(range(count), kinds):
        number = zlib.crc32(kind.encode())
        try:
            with FileLock(locks / f"{check}-{number}-{seed}", timeout=0), plugins.for_one_call():
                if outcomes(check).query("kind == @kind and seed == @seed").empty:
                    data = kinds[kind](np.random.default_rng([number, seed]))
                    rows = pd.DataFrame({"kind": kind, "seed": seed} | r for r in function(data))
                    rows.round(5).to_csv(path, mode="a", header=not path.exists(), index=False)
        except Timeout:
            continue


def holds(found: pd.DataFrame) -> pd.Series:
    """Which intervals hold the truth: against another arm, the mean gain on the other graphs."""
    gains = found.groupby(["kind", "rival"])["gain"]
    others = (gains.transform("sum") - found["gain"]) / (gains.transform("size") - 1)
    truth = others.where(found["rival"] != "itself", 0)
    return (found["low"] <= truth) & (truth <= found["high"])


def report() -> None:
    if len(found := outcomes("verdicts")):
        print(pd.crosstab(found["kind"], found["verdict"], margins=True), end="\n\n")
    if len(found := outcomes("coverage")):
        found["holds"] = holds(found)
        print(found.pivot_table("holds", "kind", "rival", ["sum", "size"]), end="\n\n")
    print(outcomes("strength").to_string(index=False))


if __name__ == "__main__":
    keep_freed_memory()
    torch.set_num_threads(1)
    for name in sys.argv[1:]:
        carry_on(name)
    report()
