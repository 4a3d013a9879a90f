"""Time attncore beside PyG and DGL on the real data, and write the guide's figures.

    python -m benchmarks.speed --dgl-python .venv-dgl/bin/python

Each contender has a process, and they take turns, so that a noisy machine slows
them alike. All start from the same weights, and must agree on outputs and gradients.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch

import attncore
from attncore.files import cache_dir, folder_from_environment
from attncore.runs.workers import WORKER_ENVIRONMENT
from attncore.training.origin import processor
from benchmarks import cases, page

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "results.json"
PARTS = (*cases.CASES, "first-run", "counts")


class Contender:
    """A ``worker`` process."""

    def __init__(self, python: str, name: str, case: Path) -> None:
        who, _, variant = name.partition("/")
        tuned, threads = variant != "stock", "2" if variant == "2" else "1"
        wanted = os.environ | WORKER_ENVIRONMENT | {"DGLBACKEND": "pytorch"}
        wanted |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), threads)
        self.process = subprocess.Popen(
            [python, "-W", "ignore", "-m", "benchmarks.worker", who, threads, str(case)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=ROOT,
            env={key: value for key, value in wanted.items() if tuned or "MALLOC" not in key},
            text=True,
        )

    def ask(self, question: str) -> Any:
        assert self.process.stdin and self.process.stdout
        print(question, file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            raise RuntimeError(f"{self.process.args!r} failed")
        return json.loads(answer)


def compare(name: str, found: dict[str, Any]) -> None:
    """Replace each peer's ``check`` with its ``error``, and stop if it computes something else."""
    checks = {who: each.pop("check") for who, each in found.items()}
    for who in (who for who in found if who.startswith(("pyg", "compiled", "dgl"))):
        for ours, theirs in zip(checks["attncore"], checks[who], strict=True):
            error = float(np.abs(np.subtract(ours, theirs)).max() / np.abs(ours).max())
            if not error < 1e-3:
                raise SystemExit(f"{name}: {who} computes something else (error {error:.2g})")
            found[who]["error"] = max(error, found[who].get("error", 0))


def measure(name: str, dgl_python: str | None, rounds: int | None) -> dict[str, Any]:
    case = cases.CASES[name]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        torch.save(cases.prepare(case), path := Path(folder) / "case.pt")
        workers, found = {}, {}
        for who in case.contenders:
            if python := dgl_python if who.startswith("dgl") else sys.executable:
                workers[who] = Contender(python, who, path)
                stack.enter_context(workers[who].process)
        for who, worker in workers.items():
            found[who] = worker.ask("prepare") | {"seconds": []}
        compare(name, found)
        for _ in range(rounds or case.rounds):
            for who, worker in workers.items():
                found[who]["seconds"].extend(worker.ask("time") for _ in range(case.repeats))
        for who, worker in workers.items():
            found[who] |= worker.ask("finish")
    times = {who: round(float(np.median(each["seconds"])), 4) for who, each in found.items()}
    print(name, times, flush=True)
    return found


def seconds_afresh(arguments: list[str], empty: Path) -> float:
    """The wall time of a Python process that has the data at hand, and an empty cache and store."""
    data = folder_from_environment("ATTNCORE_DATA") or cache_dir() / "raw"
    folders = dict.fromkeys(("ATTNCORE_CACHE", "ATTNCORE_STORE"), str(empty))
    folders["ATTNCORE_DATA"] = str(data)
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=ROOT, env=os.environ | folders, check=True)
    return round(time.perf_counter() - started, 2)


def first_run(rounds: int) -> dict[str, list[float]]:
    """A reader's first command: two seeds on Cora, with an empty cache and the data at hand."""
    command = ["-m", "attncore", "train", "static_attention", "--device=cpu"]
    for name, value in {"datasets": "cora", "scores": "concat", "seeds": 2, "dropout": 0.5}.items():
        command += ["-p", name, str(value)]
    seconds = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as empty:
            seconds.append(seconds_afresh(command, Path(empty)))
    return {"seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dgl-python", help="a Python that has DGL; without it, DGL is left out")
    parser.add_argument("--only", nargs="+", choices=PARTS, help="measure these cases alone")
    parser.add_argument("--rounds", type=int, help="turns for each contender")
    args = parser.parse_args()
    machine = f"{platform.system()} {platform.machine()}, {processor(torch.device('cpu'))}"
    results: dict[str, Any] = {"machine": machine, "torch": torch.__version__, "cases": {}}
    results["attncore"] = attncore.__version__
    if args.only and RESULTS.exists():  # keep the other cases, if this machine measured them
        old = json.loads(RESULTS.read_text())
        results = old if old | {"cases": {}} == results else results
    for name in args.only or PARTS:
        if name == "counts":
            counted = subprocess.check_output([sys.executable, "-m", "benchmarks.counts"], cwd=ROOT)
            results["cases"][name] = json.loads(counted)
        elif name == "first-run":
            results["cases"][name] = first_run(args.rounds or 3)
        else:
            results["cases"][name] = measure(name, args.dgl_python, args.rounds)
        RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    if set(results["cases"]) == set(PARTS):
        results["cases"] = {name: results["cases"][name] for name in PARTS}
        page.write(results, ROOT / "book" / "guide" / "speed")


if __name__ == "__main__":
    main()
