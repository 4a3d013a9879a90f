"""From a spec to its record."""

import hashlib
import platform
import subprocess
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
import torch

import attncore
from attncore.data import catalog, sampling, scaling
from attncore.data.graphs import TEST, TRAIN, VALIDATION, Graphs
from attncore.metrics import METRICS
from attncore.scoring import direction
from attncore.training import by_item, checkpoints, genes, guesses, measure
from attncore.training.costs import measure_costs
from attncore.training.explanations import explain
from attncore.training.loop import History, evaluate, fit, part_batches
from attncore.training.models import Model, choose_device, clock, initial_model, isolated
from attncore.training.objectives import objective_for
from attncore.training.plugins import entries
from attncore.training.records import FORMAT, Record
from attncore.training.spec import ENTRANTS, NUMERICS, Spec
from attncore.training.students import sparsified

_CURVE_POINTS = 24


@dataclass(frozen=True)
class Outcome:
    record: Record
    weights: bytes  # the best epoch's `state` and the `record`, as `checkpoints.pack` makes them
    outputs: torch.Tensor | None = None  # in a comparison: a row for every node or graph


def run(
    spec: Spec,
    device: str = "auto",
    teacher: bytes | None = None,
    *,
    data: Graphs | None = None,
    resume: bool = True,
    costs: bool = True,
    threads: int = 1,
) -> Outcome:
    """Train and measure one run.

    Args:
        spec: the run.
        device: ``auto``, ``cpu`` or ``cuda``.
        teacher: the ``weights`` of ``spec.teacher``, if it has one.
        data: graphs to use in place of the dataset that the spec names.
        resume: continue from this run's checkpoint, and write new ones.
        costs: also measure the time and memory of a student on its teacher's edges.
        threads: for PyTorch and the sparse loops. Another number can change the rounding.
    """
    where = choose_device(device)
    with isolated(where, threads):
        whole = graphs = graphs_for(spec, data)
        fields: dict[str, Any] = {"threads": threads}
        outputs = None
        if spec.sparsifier:
            teaching = _load_teacher(spec, whole, teacher, data, where)
            graphs, chosen = _student_graphs(spec, whole, teaching, where)
            fields |= chosen
        if spec.model in guesses.MODELS:
            return _outcome(spec, whole, where, {}, fields | guesses.guess(spec, whole, graphs))
        checkpoint = checkpoints.Checkpoint(spec.key) if resume else None
        model, history = fit(spec, graphs, where, checkpoint, whole)
        fields["test_items"] = int(np.count_nonzero(whole.part == TEST))
        if history.stopped != "diverged" and spec.model in ENTRANTS:
            outputs = by_item.outputs(spec, model, whole, where)
            first = whole if dataset_of(spec).generated else sampled(replace(spec, seed=0), data)
            validation = history.validation[history.best_epoch - 1]
            fields |= by_item.measured(spec, outputs, whole, first, validation)
        elif history.stopped != "diverged":
            fields["scores"] = _scores(spec, model, history, whole, graphs, where)
            if spec.model == "gat":
                fields |= _attention(spec, model, whole, where)
            if spec.explained:
                fields["explanation"] = explain(spec, model, graphs, where)
            if history.unseen:
                fields["genes"] = genes.at_best_epochs(spec, model, history, whole, where)
            if costs and spec.sparsifier and not spec.sparsifier.baseline:
                compared = {"whole": whole, "kept": graphs, "teacher": teaching.graphs}
                with isolated(where):  # on one thread, like every other record's
                    fields["costs"] = measure_costs(spec, compared, teaching.model, where)
    fields |= {
        "parameters": sum(p.numel() for p in model.parameters() if p.requires_grad),
        "training": _training(spec, history, direction(objective_for(whole, spec).metric)),
        "seconds": round(history.seconds, 3),
    }
    state = {name: value.cpu() for name, value in model.state_dict().items()}
    return replace(_outcome(spec, whole, where, state, fields), outputs=outputs)


def _outcome(
    spec: Spec,
    whole: Graphs,
    where: torch.device,
    state: dict[str, torch.Tensor],
    fields: dict[str, Any],
) -> Outcome:
    fields = {
        "format": FORMAT,
        "key": spec.key,
        "spec": asdict(spec),
        "numerics": NUMERICS[spec.model],
        "data": whole.fingerprint,
        "metric": objective_for(whole, spec).metric,
        "weights": weights_digest(state),
        "device": "cpu" if where.type == "cpu" else processor(where),
        "processor": processor(where),
        "versions": versions(),
        "commit": _commit(),
        **fields,
    }
    record = Record.from_line(Record(spec, fields).to_line())  # as any later reader will see it
    return Outcome(record, checkpoints.pack({"state": state, "record": record.to_line()}))


def dataset_of(spec: Spec) -> catalog.Dataset:
    return entries("dataset", catalog.DATASETS, spec.plugins)[spec.dataset]


def sampled(spec: Spec, data: Graphs | None = None) -> Graphs:
    """A run's graphs and split, whatever its model. Every item has a group."""
    graphs = data or dataset_of(spec).in_setting(spec.setting, spec.seed, **dict(spec.options))
    if graphs.groups is None:
        graphs = replace(graphs, groups=np.arange(len(graphs.part)))
    if spec.false_edges:
        rng = np.random.default_rng([spec.seed, 1])  # another stream than the split's
        graphs = sampling.with_false_edges(graphs, spec.false_edges, rng)
    return catalog.first_graphs(graphs, spec.max_graphs) if spec.max_graphs else graphs


def graphs_for(spec: Spec, data: Graphs | None = None) -> Graphs:
    """The whole graphs of a run as its model reads them, before any sparsifying."""
    graphs = sampled(spec, data)
    if spec.model == "edgeless" or (spec.model, spec.score) == ("arm", "none"):
        graphs = graphs.with_edges(*np.empty((2, 0), np.int64))
    if spec.model == "arm":
        graphs = scaling.for_arms(graphs)
    if spec.model in ENTRANTS and spec.backbone != "looped":
        graphs = graphs.without_loops()
    elif spec.model not in ENTRANTS and not graphs.adjacency.has_canonical_format:
        graphs = graphs.with_edges(*graphs.ends)  # they read no edge features: drop the repeats
    return catalog.row_normalised(graphs) if spec.normalize_features else graphs


@dataclass(frozen=True)
class _Teacher:
    model: Model
    graphs: Graphs  # as it reads them
    retrained: bool


def _load_teacher(
    spec: Spec, whole: Graphs, weights: bytes | None, data: Graphs | None, device: torch.device
) -> _Teacher:
    assert spec.teacher
    seen = graphs_for(spec.teacher, data)
    if not np.array_equal(seen.part, whole.part):
        raise ValueError("a teacher must have its student's split, or test labels would reach it")
    if weights is None:
        raise ValueError(f"{spec} needs the weights of its teacher")
    model, saved = initial_model(spec.teacher, seen, device), checkpoints.unpack(weights)
    model.load_state_dict(saved["state"])
    return _Teacher(model, seen, saved.get("retrained", False))


def _student_graphs(
    spec: Spec, whole: Graphs, teacher: _Teacher, device: torch.device
) -> tuple[Graphs, dict[str, Any]]:
    assert spec.sparsifier
    started = clock(device)
    kept = sparsified(teacher.graphs, spec, teacher.model, device)
    graphs = replace(whole, adjacency=kept.adjacency, edge_attr=None)

    def counts(of: Graphs) -> dict[str, int]:
        edges = np.add.reduceat(of.degree, of.ptr[:-1])
        parts = {"fit": (TRAIN, VALIDATION), "train": (TRAIN,), "test": (TEST,)}
        found = {name: int(edges[of.holding(*held)].sum()) for name, held in parts.items()}
        return found | {"all": int(edges.sum())}

    return graphs, {
        "edges": {"kept": counts(graphs), "whole": counts(whole)},
        "teacher": {
            "weights": weights_digest(teacher.model.state_dict()),
            "retrained": teacher.retrained,
            "sparsify_seconds": round(clock(device) - started, 3),
        },
    }


def _scores(
    spec: Spec, model: Model, history: History, whole: Graphs, graphs: Graphs, device: torch.device
) -> dict[str, float]:
    objective = objective_for(whole, spec)
    test = part_batches(spec, whole, TEST, device)
    scores = {
        "validation": history.validation[history.best_epoch - 1],
        "test": evaluate(model, test, objective)[0],
    }
    if spec.sparsifier:
        sparse_test = part_batches(spec, graphs, TEST, device)
        scores["test_sparse"] = evaluate(model, sparse_test, objective)[0]
    if spec.model == "gat":
        scores["test_uniform"] = evaluate(model.made_uniform(), test, objective)[0]
    return {name: measure.rounded(score, 6) for name, score in scores.items()}


def _attention(spec: Spec, model: Model, graphs: Graphs, device: torch.device) -> dict[str, Any]:
    per_graph = spec.setting == "meta"
    metrics = entries("metric", METRICS, spec.plugins)
    attention = {
        "degree_counts": measure.degree_counts(graphs).tolist(),
        "trained": measure.summarise(metrics, model, graphs, device, per_graph),
    }
    if spec.sparsifier or spec.score == "uniform":
        return {"attention": attention}
    untrained = initial_model(spec, graphs, device)
    attention["untrained"] = measure.summarise(metrics, untrained, graphs, device, per_graph)
    fields = {"attention": attention, "edge_shares": measure.edge_shares(model, graphs, device)}
    drawable = graphs.smiles is not None or not graphs.graph_level
    if spec.seed == 0 and drawable and not per_graph:
        fields["example"] = measure.example(model, graphs, device)
    return fields


def _training(spec: Spec, history: History, sign: int) -> dict[str, Any]:
    last, scores = len(history.loss), sign * np.array(history.validation)
    earlier = scores[: 3 * last // 4]
    points = 0 if spec.model in ENTRANTS else _CURVE_POINTS  # a search has many runs
    epochs = np.unique(np.linspace(1, last, min(last, points)).round()).astype(int).tolist()
    return {
        "stopped": history.stopped,
        "best_epoch": history.best_epoch,
        "last_epoch": last,
        "late_gain": measure.rounded(scores.max() - earlier.max()) if len(earlier) else None,
        "curve": {
            "epoch": epochs,
            "loss": measure.rounded([history.loss[epoch - 1] for epoch in epochs], 3),
            "validation": measure.rounded([history.validation[epoch - 1] for epoch in epochs]),
        },
    }


def weights_digest(state: dict[str, torch.Tensor]) -> str:
    values = b"".join(value.cpu().numpy().tobytes() for value in state.values())
    return hashlib.sha256(values).hexdigest()[:16]


def processor(device: torch.device) -> str:
    """The GPU's name, or the CPU's design and vectors. Seconds compare only within one of these."""
    if device.type != "cpu":
        return torch.get_device_module(device).get_device_name(device)
    from llvmlite import binding  # here, since it is slow to load

    return f"{binding.get_host_cpu_name()} {torch.backends.cpu.get_cpu_capability()}"


@cache
def versions() -> dict[str, str]:
    found = {"attncore": attncore.__version__, "python": platform.python_version()}
    for package in ("torch", "numpy", "llvmlite", "rdkit", "triton"):
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


@cache
def _commit() -> str | None:
    """The checkout's commit, marked if the package differs from it; ``None`` if it is installed."""
    package = Path(attncore.__file__).resolve().parent
    if not (package.parent / ".git").exists():
        return None

    def git(*args: str) -> str:
        return subprocess.check_output(
            ["git", *args], cwd=package, stderr=subprocess.DEVNULL
        ).decode()

    try:
        return git("rev-parse", "HEAD")[:12] + ("+changes" if git("status", "-s", ".") else "")
    except (OSError, subprocess.CalledProcessError):
        return None
