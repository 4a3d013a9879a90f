"""The trained model behind a record. Weights are only cached, so it may need training again."""

import sys
from pathlib import Path
from typing import Any

import torch

from attncore.data.graphs import Graphs
from attncore.files import cache_dir
from attncore.runs.verify import compare
from attncore.training import checkpoints
from attncore.training.devices import choose_device, isolated
from attncore.training.models import initial_model
from attncore.training.records import Record
from attncore.training.run import graphs_for, run, weights_digest
from attncore.training.spec import Spec
from attncore.training.students import sparsified


def weights_path(spec: Spec) -> Path:
    return cache_dir() / "weights" / f"{spec.key}.pt"


def outputs_path(spec: Spec) -> Path:
    return cache_dir() / "outputs" / f"{spec.key}.pt"


def outputs(spec: Spec, device: str = "auto") -> torch.Tensor:
    """What a comparison's run gives for every node or graph."""
    if not (saved := checkpoints.read(outputs_path(spec))):
        print(f"The predictions of {spec} are not in the cache; retraining it.", file=sys.stderr)
        saved = {"outputs": run(spec, device, resume=False).outputs}
        checkpoints.write(outputs_path(spec), saved)
    return saved["outputs"]


def restore(record: Record, device: str) -> tuple[Any, Graphs, Graphs | None]:
    """The model on the CPU, its whole graphs, and a student's sparsified ones.

    It says on standard error whether the weights are the record's own, or how close they come.
    """
    spec, cpu = record.spec, torch.device("cpu")
    choose_device(device)
    saved = _saved(spec, device)
    if weights_digest(saved["state"]) == record["weights"]:
        print(f"{spec}: these are the record's own weights, bit for bit.", file=sys.stderr)
    else:
        found = compare(record, Record.from_line(saved["record"]))
        print(f"{spec}: retrained, {found.outcome}: {found.detail}.", file=sys.stderr)
    with isolated(cpu):
        graphs, kept = graphs_for(spec), None
        if spec.teacher:
            seen = graphs_for(spec.teacher)
            kept = sparsified(seen, spec, trained(spec.teacher, seen, device), cpu)
    return _loaded(spec, graphs, saved), graphs, kept


def trained(spec: Spec, graphs: Graphs, device: str) -> Any:
    """A run's model, on the CPU. It is trained again on ``device`` if the cache lacks it."""
    return _loaded(spec, graphs, _saved(spec, device))


def _saved(spec: Spec, device: str) -> dict[str, Any]:
    saved = checkpoints.read(weights_path(spec))
    if not saved or "record" not in saved:
        teacher = checkpoints.pack(_saved(spec.teacher, device)) if spec.teacher else None
        print(f"The weights of {spec} are not in the cache; retraining it.", file=sys.stderr)
        outcome = run(spec, device, teacher, costs=False)
        saved = checkpoints.unpack(outcome.weights) | {"retrained": True}
        checkpoints.write(weights_path(spec), saved)
        checkpoints.Checkpoint(spec.key).clear()
    return saved


def _loaded(spec: Spec, graphs: Graphs, saved: dict[str, Any]) -> Any:
    with isolated(cpu := torch.device("cpu")):
        model = initial_model(spec, graphs, cpu)
    model.load_state_dict(saved["state"])
    return model.eval()
