"""Run the CUDA tests, then time accelerated layers beside PyG's, on an idle GPU.

    python -m benchmarks.gpu

It needs attncore, PyG and pytest, and no dataset: the graphs are generated. It stops after seven
and a half minutes, and keeps in ``benchmarks/gpu.json`` what it has measured by then.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from importlib.metadata import version
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch_geometric.utils import grid, remove_self_loops, to_undirected

from attncore.training.origin import processor
from benchmarks.layers import EDGE_DIM, KINDS, Graph, peak_mb, race

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "gpu.json"
SECONDS, FOR_TESTS = 450, 210


def generated() -> dict[str, list[Graph]]:
    """Of the sizes of 128 molecules, of Minesweeper, which is this very grid, and of tolokers."""
    torch.manual_seed(0)

    def graph(nodes: int, pairs: torch.Tensor) -> Graph:
        return nodes, remove_self_loops(to_undirected(pairs))[0]

    def chains(nodes: int) -> Graph:
        atoms = torch.arange(nodes - 5)
        bonds, rings = atoms[atoms % 25 < 24], atoms[atoms % 8 == 0]
        return graph(
            nodes, torch.stack([torch.cat([bonds, rings]), torch.cat([bonds + 1, rings + 5])])
        )

    skewed = (11_758 * torch.rand(2, 550_000) ** 2).long()
    return {
        "chains": [chains(nodes) for nodes in range(3150, 3250, 10)],
        "grid": [graph(100 * 100, grid(100, 100)[0])],
        "hubs": [graph(11_758, skewed)],
    }


def measure(device: torch.device) -> None:
    """Compiling takes longest, so those cases come last."""
    os.environ["ATTNCORE_TRITON"] = "1"
    results: dict[str, Any] = {"machine": processor(device), "cases": {}}
    results |= {package: version(package) for package in ("torch", "torch-geometric")}
    rivals = [("stock", 0), ("stock", EDGE_DIM), ("compiled", 0)]
    for (rival, dim), (name, graphs), kind in product(rivals, generated().items(), KINDS):
        found = race([rival, "accelerated"], kind, graphs, dim, 15, device)
        for who in found if rival == "stock" else ():
            found[who]["peak_mb"] = peak_mb(who, kind, graphs, dim, device)
        results["cases"][key := f"{name} {kind} {dim} {rival}"] = found
        RESULTS.write_text(json.dumps(results) + "\n")
        theirs, ours = (1000 * median(each["seconds"]) for each in found.values())
        print(f"{key}: {theirs:.2f} ms, accelerated {ours:.2f} ms", flush=True)


def within(seconds: float, *arguments: str) -> bool:
    """Whether Python succeeds with those arguments in that time."""
    try:
        return not subprocess.run(
            [sys.executable, *arguments], cwd=ROOT, timeout=seconds
        ).returncode
    except subprocess.TimeoutExpired:
        print(f"Stopped after {seconds:.0f} s: python {' '.join(arguments)}")
        return False


def main() -> int:
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU")
    end = time.monotonic() + SECONDS
    passed = within(FOR_TESTS, "-m", "pytest", "-q", "tests/test_cuda.py")
    program = "import torch, benchmarks.gpu as gpu; gpu.measure(torch.device('cuda'))"
    return int(not within(end - time.monotonic(), "-c", program) or not passed)


if __name__ == "__main__":
    sys.exit(main())
