"""One contender's process. It answers ``prepare``, ``time`` and ``finish`` with lines of JSON."""

from __future__ import annotations

import cProfile
import json
import pstats
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

CPU = torch.device("cpu")
_PEERS = {"pyg": "torch-geometric", "compiled": "torch-geometric", "dgl": "dgl"}


@dataclass
class Work:
    timed: Callable[[], Any]
    # On the first weights and without dropout: some outputs, and the first layer's gradient.
    check: Callable[[], tuple[torch.Tensor, ...]] = tuple
    warm_up: Callable[[], Any] | None = None  # by default `timed`

    def sample(self) -> list[list[float]]:
        """The first values of each of ``check``'s tensors."""
        return [each.flatten()[:5000].tolist() for each in self.check()]


def memory(field: str) -> float:
    """A figure in MB from Linux: ``VmRSS`` for now, or ``VmHWM`` for the peak."""
    found = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else float("nan")


def profile(work: Callable[[], Any]) -> dict[str, float]:
    """The shares of the time in dense products, in the sparse loops, and elsewhere."""
    profiler, seconds = cProfile.Profile(), Counter[str]()
    profiler.runcall(work)
    for (file, _, name), (*_, callers) in pstats.Stats(profiler).stats.items():  # type: ignore[attr-defined]
        for (caller, _, _), (_, _, own, _) in callers.items():
            dense = re.search("_linear_pointwise|addmm|transposed_product|narrow.py", name + caller)
            seconds["dense" if dense else "sparse" if file.endswith("jit.py") else "other"] += own
    return {name: round(value / seconds.total(), 3) for name, value in seconds.items()}


def main(who: str, threads: str, path: str) -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    torch.set_flush_denormal(True)
    torch.set_num_threads(int(threads))
    module = import_module("benchmarks.peers" if who in _PEERS else "benchmarks.ours")
    work: Work = module.work(who, torch.load(path))
    idle = memory("VmRSS")
    for question in map(str.strip, sys.stdin):
        answer: Any
        if question == "prepare":
            answer = {"check": work.sample()}
            (work.warm_up or work.timed)()
            Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
        elif question == "time":
            started = time.perf_counter()
            work.timed()
            answer = round(time.perf_counter() - started, 5)
        else:
            answer = {"idle_mb": round(idle), "peak_mb": round(memory("VmHWM"))}
            if who in _PEERS:
                answer["version"] = version(_PEERS[who])
            elif who in ("attncore", "dot", "general") and threads == "1":
                answer["profile"] = profile(work.warm_up or work.timed)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
