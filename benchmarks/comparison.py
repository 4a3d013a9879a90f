"""Time a whole ``attncore.compare`` beside a plain PyG script that makes the same runs.

python -m benchmarks.comparison [--epochs 2]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any

import torch

import attncore
from attncore.runs.store import Store
from benchmarks import page
from benchmarks.accelerated import setting
from benchmarks.speed import ROOT, seconds_afresh

EPOCHS = {"minesweeper": 50, "esol": 10}
SPLITS, TRIALS = 3, 2  # the first two recipes, whose backbones are those that `plain` has


def measure(name: str, epochs: int, folder: Path) -> dict[str, Any]:
    """Each side's wall time, from Python's start to its end, and its runs' median test score."""
    call = f"compare({name!r}, splits={SPLITS}, trials={TRIALS}, epochs={epochs}, device='cpu')"
    ours = seconds_afresh(["-c", f"import attncore; attncore.{call}"], folder)
    records = list(Store(folder, published=False))
    runs = [(asdict(each.spec), each["training"]["last_epoch"]) for each in records]
    splits = [attncore.datasets.load(name, split) for split in range(SPLITS)]
    torch.save((splits, runs), folder / "runs.pt")
    command, started = ["-m", "benchmarks.plain", str(folder / "runs.pt")], time.perf_counter()
    scores = json.loads(subprocess.check_output([sys.executable, *command], cwd=ROOT))
    plain = round(time.perf_counter() - started, 2)
    return {
        "runs": len(runs),
        "epochs": epochs,
        "metric": records[0]["metric"],
        "attncore": {"seconds": ours, "score": median(each["scores"]["test"] for each in records)},
        "plain": {"seconds": plain, "score": median(scores)},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, help="of each run, for a trial that saves nothing")
    trial, cases = parser.parse_args().epochs, {}
    for name, epochs in EPOCHS.items():
        with tempfile.TemporaryDirectory() as folder:
            cases[name] = measure(name, trial or epochs, Path(folder))
    results = {"setting": setting(), "cores": len(os.sched_getaffinity(0)), "cases": cases}
    print(text := page.comparison(results))
    if not trial:
        (ROOT / "benchmarks" / "comparison.json").write_text(json.dumps(results, indent=1) + "\n")
        (ROOT / "book" / "guide" / "speed" / "comparison.txt").write_text(text, "utf-8")


if __name__ == "__main__":
    main()
