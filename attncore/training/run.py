"""From a spec to its record."""

import hashlib
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from attncore.book_code import experiments
from attncore.data import catalog, sampling
from attncore.data.graphs import TEST, TRAIN, VALIDATION, Graphs
from attncore.scoring import direction
from attncore.training import checkpoints
from attncore.training.base import History, Model, Run
from attncore.training.devices import choose_device, clock, isolated
from attncore.training.loop import fit
from attncore.training.models import initial_model, model_of
from attncore.training.origin import commit, processor, versions
from attncore.training.plugins import entries
from attncore.training.records import FORMAT, Record, rounded
from attncore.training.spec import Spec
from attncore.training.students import sparsified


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
    experiments()  # in which the spec's model or setting may be defined
    where = choose_device(device)

    def first_split() -> Graphs:
        same = spec.seed == 0 or dataset_of(spec).generated  # whose seeds share no item
        return whole if same else sampled(replace(spec, seed=0), data)

    with isolated(where, threads):
        whole = kept = graphs_for(spec, data)
        fields: dict[str, Any] = {"test_items": int(np.count_nonzero(whole.part == TEST))}
        taught_by = None
        if spec.teacher:
            seen = graphs_for(spec.teacher, data)
            kept, teaching, chosen = _student_graphs(spec, whole, seen, teacher, where)
            taught_by, fields = (teaching, seen), fields | chosen
        checkpoint = checkpoints.Checkpoint(spec.key) if resume else None
        model, history = fit(spec, kept, where, checkpoint, whole)
        if history.stopped != "diverged":
            with model.running():
                ended = Run(history, whole, kept, where, first_split, taught_by, costs)
                fields |= model.measure(ended)
    state = {name: value.cpu() for name, value in model.state_dict().items()}
    outputs = fields.pop("outputs", None)
    fields = {
        "format": FORMAT,
        "key": spec.key,
        "spec": asdict(spec),
        "numerics": spec.numerics,
        "data": whole.fingerprint,
        "metric": model.objective.metric,
        "weights": weights_digest(state),
        "device": "cpu" if where.type == "cpu" else processor(where),
        "processor": processor(where),
        "threads": threads,
        "versions": versions(),
        "commit": commit(),
        "parameters": sum(p.numel() for p in model.parameters() if p.requires_grad),
        "training": _training(model, history),
        "seconds": round(history.seconds, 3),
        **fields,
    }
    record = Record.from_line(Record(spec, fields).to_line())  # as any later reader will see it
    return Outcome(record, checkpoints.pack({"state": state, "record": record.to_line()}), outputs)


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
    graphs = model_of(spec).reads(spec, sampled(spec, data))
    return catalog.row_normalised(graphs) if spec.normalize_features else graphs


def _student_graphs(
    spec: Spec, whole: Graphs, seen: Graphs, weights: bytes | None, device: torch.device
) -> tuple[Graphs, Model, dict[str, Any]]:
    """A student's graphs, its teacher, and their record's fields. The teacher reads ``seen``."""
    assert spec.teacher
    if not np.array_equal(seen.part, whole.part):
        raise ValueError("a teacher must have its student's split, or test labels would reach it")
    if weights is None:
        raise ValueError(f"{spec} needs the weights of its teacher")
    teacher, saved = initial_model(spec.teacher, seen, device), checkpoints.unpack(weights)
    teacher.load_state_dict(saved["state"])
    started = clock(device)
    chosen = sparsified(seen, spec, teacher, device)
    kept = replace(whole, adjacency=chosen.adjacency, edge_attr=None)

    def counts(of: Graphs) -> dict[str, int]:
        edges = np.add.reduceat(of.degree, of.ptr[:-1])
        parts = {"fit": (TRAIN, VALIDATION), "train": (TRAIN,), "test": (TEST,)}
        found = {name: int(edges[of.holding(*held)].sum()) for name, held in parts.items()}
        return found | {"all": int(edges.sum())}

    about = {
        "weights": weights_digest(teacher.state_dict()),
        "retrained": saved.get("retrained", False),
        "sparsify_seconds": round(clock(device) - started, 3),
    }
    edges = {"kept": counts(kept), "whole": counts(whole)}
    return kept, teacher, {"edges": edges, "teacher": about}


def _training(model: Model, history: History) -> dict[str, Any]:
    last, scores = (
        len(history.loss),
        direction(model.objective.metric) * np.array(history.validation),
    )
    earlier = scores[: 3 * last // 4]
    points = model.curve_points
    epochs = np.unique(np.linspace(1, last, min(last, points)).round()).astype(int).tolist()
    return {
        "stopped": history.stopped,
        "best_epoch": history.best_epoch,
        "last_epoch": last,
        "late_gain": rounded(scores.max() - earlier.max()) if len(earlier) else None,
        "curve": {
            "epoch": epochs,
            "loss": rounded([history.loss[epoch - 1] for epoch in epochs], 3),
            "validation": rounded([history.validation[epoch - 1] for epoch in epochs]),
        },
    }


def weights_digest(state: dict[str, torch.Tensor]) -> str:
    values = b"".join(value.cpu().numpy().tobytes() for value in state.values())
    return hashlib.sha256(values).hexdigest()[:16]
