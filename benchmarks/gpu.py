"""Time attncore, with and without its Triton kernels, beside PyG on an idle GPU.

    python -m benchmarks.gpu

The work is that of ``speed``, and the contenders take turns in one process.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import torch

from attncore.training.models import clock
from attncore.training.run import processor
from benchmarks import cases, ours, peers
from benchmarks.speed import ROOT, compare

RESULTS = ROOT / "benchmarks" / "gpu.json"
GPU = torch.device("cuda")


def measure(name: str) -> dict[str, Any]:
    case = cases.prepare(cases.CASES[name])
    sides = {"attncore": ours, "triton": ours, "pyg": peers}
    sides |= {"compiled": peers} if name.startswith("ppi") else {}
    torch.compiler.reset()  # so that each width is compiled for its own shapes
    works = {who: side.work(who, case, GPU) for who, side in sides.items()}
    found: dict[str, Any] = {}
    for who, work in works.items():
        _choose_kernels(who)
        found[who] = {"check": work.sample()}
        found[who] |= {"seconds": [], "peak_mb": _peak_mb(work.warm_up or work.timed)}
    compare(name, found)
    for _ in range(3):
        for who, work in works.items():
            _choose_kernels(who)
            found[who]["seconds"] += [
                _seconds(work.timed) for _ in range(1 if case["graph_level"] else 9)
            ]
    return found


def _choose_kernels(who: str) -> None:
    os.environ["ATTNCORE_TRITON"] = str(int(who == "triton"))


def _peak_mb(work: Callable[[], object]) -> int:
    """Above what is held between steps, so after a first call that compiles and allocates."""
    work()
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    work()
    return round((torch.cuda.max_memory_allocated() - held) / 1e6)


def _seconds(work: Callable[[], object]) -> float:
    started = clock(GPU)
    work()
    return round(clock(GPU) - started, 5)


def main() -> None:
    torch.set_num_threads(1)
    results: dict[str, Any] = {"machine": processor(GPU), "cases": {}}
    results |= {package: version(package) for package in ("torch", "triton", "torch-geometric")}
    for name in (name for name, case in cases.CASES.items() if case.dataset):
        results["cases"][name] = measure(name)
        RESULTS.write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    main()
