"""What a student costs on whole and on sparsified graphs, and what its teacher costs.

The three take turns in one process, a batch at a time, so that a busy machine slows them alike.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from attncore.data.graphs import TEST, TRAIN, Graphs
from attncore.training.base import Run
from attncore.training.devices import clock
from attncore.training.loop import Trainer
from attncore.training.records import Record, rounded
from attncore.training.spec import Spec
from attncore.training.students import sparsified

_PREDICTIONS = 5
_COLUMNS = (
    *("epoch_seconds_whole", "epoch_seconds_kept", "epoch_seconds_teacher"),
    *("inference_seconds_whole", "inference_seconds_kept", "inference_seconds_teacher"),
    *("peak_bytes_whole", "peak_bytes_kept", "peak_bytes_teacher"),
    *("teacher_seconds", "teacher_bytes", "edge_bytes_whole", "edge_bytes_kept", "feature_bytes"),
    *("epochs", "device", "processor"),
)


def measure_costs(spec: Spec, run: Run) -> dict[str, Any]:
    """A student's record's ``costs``."""
    assert spec.teacher and run.teacher
    whole, device, (teacher, seen) = run.whole, run.device, run.teacher
    graphs = {"whole": whole, "kept": run.kept, "teacher": seen}
    specs = {"whole": replace(spec, restore=0.0), "kept": spec, "teacher": spec.teacher}
    peaks = {who: _training_peak(specs[who], graphs[who], device, whole) for who in specs}
    trainers = {who: Trainer(specs[who], graphs[who], device, whole) for who in specs}
    epochs = 2 if whole.num_graphs > 1 else 10
    training = in_turns({who: _training(each, epochs) for who, each in trainers.items()}, device)

    def predict(who: str) -> Iterator[object]:
        """From the test graphs' arrays to the outputs; for the teacher, to the chosen edges."""
        model, test = trainers[who].model.eval(), graphs[who].holding(TEST)
        for _ in range(_PREDICTIONS):
            if who == "teacher":
                yield sparsified(graphs[who].select(test), spec, teacher, device)
            else:
                yield [model(batch) for batch in model.part_batches(graphs[who], TEST, device)]

    with torch.no_grad():
        inference = in_turns({who: predict(who) for who in specs}, device)
    x = whole.x
    arrays = [x.data, x.indices, x.indptr] if sparse.issparse(x) else [x]
    return {
        "epoch_seconds": {who: rounded(training[who] / epochs) for who in specs},
        "inference_seconds": {who: rounded(inference[who] / _PREDICTIONS) for who in specs},
        "peak_bytes": peaks,
        "feature_bytes": sum(array.nbytes for array in arrays),
    }


def in_turns(works: dict[str, Iterator[object]], device: torch.device) -> dict[str, float]:
    """The seconds that each iterator takes, when they are advanced one item each in rotation."""
    seconds, waiting, done = dict.fromkeys(works, 0.0), list(works), object()
    while waiting:
        who, started = waiting.pop(0), clock(device)
        if next(works[who], done) is not done:
            waiting.append(who)
        seconds[who] += clock(device) - started
    return seconds


def peak_bytes(work: Callable[[], object]) -> int:
    """The most memory that the tensors ``work`` makes hold at once, between operations."""
    alive: dict[StorageWeakRef, int] = {}
    totals = [0]

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            out = func(*args, **(kwargs or {}))
            for gone in [ref for ref in alive if ref.expired()]:
                del alive[gone]
            for tensor in filter(torch.is_tensor, tree_leaves(out)):
                storage = tensor.untyped_storage()
                alive[StorageWeakRef(storage)] = storage.nbytes()
            totals.append(sum(alive.values()))
            return out

    with Watch():
        work()
    return max(totals)


def frame(study: Any) -> pd.DataFrame:
    """Times and sizes, for each student on its teacher's edges that measured them."""
    return study.frame(lambda record: _rows(record, study.store), *_COLUMNS)


def _rows(record: Record, store: Any) -> Iterator[dict[str, Any]]:
    teacher = store.get(record.spec.teacher) if record.spec.teacher else None
    if not (measured := record.fields.get("costs")) or not teacher:
        return
    row = pd.json_normalize(measured, sep="_").iloc[0].to_dict()
    # The teacher's epochs at the pace measured beside the student, so on one machine.
    training = teacher["training"]["last_epoch"] * row["epoch_seconds_teacher"]
    yield row | {
        "teacher_seconds": training + record["teacher"]["sparsify_seconds"],
        "teacher_bytes": 4 * teacher["parameters"],
        **{f"edge_bytes_{who}": 16 * edges["fit"] for who, edges in record["edges"].items()},
        "epochs": record["training"]["last_epoch"],
        "device": record["device"],
        "processor": record.fields.get("processor", ""),
    }


def _training(trainer: Trainer, epochs: int) -> Iterator[object]:
    for _ in range(epochs):
        trainer.model.train()
        yield from map(trainer.step, trainer.batches())
        yield trainer.validate()


def _training_peak(spec: Spec, graphs: Graphs, device: torch.device, whole: Graphs) -> int:
    """Of a new model's steps on the largest graphs. The second step has Adam's state too."""
    held = graphs.holding(TRAIN)
    largest_first = held[np.argsort(-np.diff(graphs.ptr)[held], kind="stable")]

    def work() -> None:
        trainer = Trainer(spec, graphs, device, whole)
        batch = next(trainer.batches(largest_first))
        for _ in range(2):
            trainer.step(batch)

    return peak_bytes(work)
