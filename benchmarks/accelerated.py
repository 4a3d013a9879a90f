"""Measure ``attncore.accelerate`` beside PyG on the CPU, and write the guide's figures.

python -m benchmarks.accelerated [--only times memory ...]
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from attncore.data import catalog
from attncore.runs.workers import WORKER_ENVIRONMENT
from attncore.training.origin import processor
from benchmarks import layers, page
from benchmarks.layers import EDGE_DIM, KINDS

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "accelerated.json"
ROUNDS = {"molecules": 11, "minesweeper": 15, "tolokers": 5}
LIMIT = 8 * 10**9  # bytes
# Settings of glibc's allocator: its usual ones; to keep freed memory; to give it back at once.
USUAL: dict[str, str] = {}
TUNED = {key: value for key, value in WORKER_ENVIRONMENT.items() if "MALLOC" in key}
EXACT = {"MALLOC_MMAP_THRESHOLD_": "65536"}


def run(module: str, allocator: dict[str, str], *flags: str, lines: str = "") -> list[Any]:
    """The lines of JSON that a new process prints, on one thread."""
    kept = {key: value for key, value in os.environ.items() if "MALLOC" not in key}
    environment = kept | allocator | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    command = [sys.executable, "-W", "ignore", "-m", f"benchmarks.{module}", *flags]
    printed = subprocess.check_output(command, input=lines, env=environment, cwd=ROOT, text=True)
    return [json.loads(line) for line in printed.splitlines()]


def call(function: str, allocator: dict[str, str], cases: dict[str, Any]) -> dict[str, Any]:
    """A function of ``layers`` on each case's arguments, all in one new process."""
    lines = "".join(json.dumps([function, each]) + "\n" for each in cases.values())
    return dict(zip(cases, run("layers", allocator, lines=lines), strict=True))


def real_graphs(name: str) -> list[layers.Graph]:
    """A dataset's graph, or ten random batches of 128 of HIV's molecules."""
    whole = catalog.DATASETS["hiv" if name == "molecules" else name].read()
    parts = [whole]
    if name == "molecules":
        picked = np.random.default_rng(0).choice(whole.num_graphs, (10, 128), replace=False)
        parts = [whole.select(batch) for batch in picked]
    edges = [torch.from_numpy(np.array(part.adjacency.nonzero(), np.int64)) for part in parts]
    return [(part.num_nodes, e[:, e[0] != e[1]]) for part, e in zip(parts, edges, strict=True)]


def layer_cases(folder: Path, edge_dims: list[int], **more: Any) -> dict[str, dict[str, Any]]:
    for name in ROUNDS:
        torch.save(real_graphs(name), folder / name)
    return {
        f"{name} {kind} {dim}": {"kind": kind, "graphs": str(folder / name), "edge_dim": dim} | more
        for dim in edge_dims
        for name in ROUNDS
        for kind in KINDS
    }


def times(folder: Path) -> dict[str, Any]:
    def raced(allocator: dict[str, str], edge_dims: list[int], *names: str) -> dict[str, Any]:
        cases = layer_cases(folder, edge_dims, names=names)
        turns = {key: case | {"rounds": ROUNDS[key.split()[0]]} for key, case in cases.items()}
        return call("race", allocator, turns)

    return {
        "usual": raced(USUAL, [0, EDGE_DIM], "stock", "accelerated"),
        "tuned": raced(TUNED, [0], "tuned", "compiled", "accelerated", "projections"),
    }


def memory(folder: Path) -> dict[str, Any]:
    cases = {who: layer_cases(folder, [0, EDGE_DIM], who=who) for who in ("stock", "accelerated")}
    return {who: call("peak_mb", EXACT, each) for who, each in cases.items()}


def first_call(_: Path) -> dict[str, Any]:
    return {kind: call("first_call", USUAL, {kind: {"kind": kind}})[kind] for kind in KINDS}


def growth(_: Path) -> dict[str, Any]:
    sizes = [100_000, 300_000, 1_000_000, 3_000_000, 10_000_000]
    return call("growth", TUNED, {k: {"kind": k, "sizes": sizes, "rounds": 3} for k in KINDS})


def largest(_: Path) -> dict[str, Any]:
    """From an estimate, go up or down by a tenth until one graph fits and the next does not."""

    def search(who: str, kind: str) -> dict[str, Any]:
        def attempt(edges: int) -> dict[str, Any]:
            case = {"who": who, "kind": kind, "edges": edges, "limit": LIMIT}
            return {"edges": edges} | call("largest", EXACT, {"": case})[""]

        small = attempt(500_000 if who == "stock" else 3_000_000)
        added = small["peak_mb"] - small["idle_mb"]
        edges = small["edges"] * (LIMIT / 1e6 - small["idle_mb"]) / added
        tried: list[dict[str, Any]] = []
        while len({each["fits"] for each in tried}) < 2:
            tried.append(attempt(int(round(edges, -4))))
            edges *= 1.1 if tried[-1]["fits"] else 1 / 1.1
        return {"tried": tried}

    return {kind: {who: search(who, kind) for who in ("stock", "accelerated")} for kind in KINDS}


def minesweeper(_: Path) -> dict[str, Any]:
    flags = {"stock": [], "accelerated": ["--accelerate"]}
    return {who: run("minesweeper", USUAL, *each)[0] for who, each in flags.items()}


PARTS = {each.__name__: each for each in (times, memory, first_call, growth, largest, minesweeper)}


def setting() -> dict[str, str]:
    """The machine, and the versions of PyTorch and PyG."""
    machine = {"machine": f"{platform.system()} {platform.machine()}, {processor(layers.CPU)}"}
    return machine | {package: version(package) for package in ("torch", "torch-geometric")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS, help="these parts alone")

    def saved() -> dict[str, Any]:
        """The other parts are kept, if this machine measured them."""
        old = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        return old if old.get("setting") == setting() else {"setting": setting()}

    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            found = PARTS[name](Path(folder))
        RESULTS.write_text(json.dumps(saved() | {name: found}) + "\n")
    if set(results := saved()) >= set(PARTS):
        page.write_accelerated(results, ROOT / "book" / "guide" / "speed" / "accelerated.txt")


if __name__ == "__main__":
    main()
