"""Retrain recorded runs, and compare."""

import random
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

from attncore.runs.workers import LocalWorkers, cores
from attncore.training.models import MODELS
from attncore.training.plugins import LOADED
from attncore.training.records import Record
from attncore.training.run import Outcome, dataset_of
from attncore.training.spec import Spec

IDENTICAL, CLOSE, DIFFERS, OTHER_DATA = "identical", "within tolerance", "DIFFERS", "OTHER DATA"

# On a CPU, a run on one graph repeats to the digits that a record keeps, on any processor.
_TIGHT_SCORE, _TIGHT_SHARE, _TIGHT_RATIO = 0.002, 0.001, 0.01
# Rounding grows in a run with many steps an epoch, and another device draws other dropout masks.
_LOOSE_SCORE, _LOOSER_SCORES = 0.02, {"ROC AUC": 0.04, "MAE": 0.05}
_LOOSE_DISCREPANCY, _LOOSE_SHARE = 0.03, 0.02


@dataclass(frozen=True)
class Verification:
    """How a run that was trained again agrees with its record."""

    spec: Spec
    outcome: str
    detail: str

    @property
    def passed(self) -> bool:
        return self.outcome in (IDENTICAL, CLOSE)

    def __str__(self) -> str:
        return f"{self.outcome}: {self.spec}: {self.detail}"


def choose(records: Iterable[Record], count: int, seconds: float, seed: int) -> list[Record]:
    """Records that took at most ``seconds``, with their teachers, from many different settings."""
    by_key = {record.key: record for record in records}
    groups: dict[str, list[Record]] = {}
    for record in by_key.values():
        runs = [record, by_key.get(record.spec.teacher.key)] if record.spec.teacher else [record]
        current = record["numerics"] == record.spec.numerics and not record.diverged
        current &= record.spec.model in MODELS
        current &= all(plugin in LOADED for plugin in record.spec.all_plugins)
        if current and sum(run["seconds"] if run else float("inf") for run in runs) <= seconds:
            groups.setdefault(record.spec.group, []).append(record)
    rng = random.Random(seed)
    ranked = [
        (place + rng.random(), record)
        for group in groups.values()
        for place, record in enumerate(rng.sample(group, len(group)))
    ]
    return [record for _, record in sorted(ranked, key=lambda pair: pair[0])[:count]]


def verify(records: list[Record], device: str = "auto") -> Iterator[Verification]:
    """Train each run afresh, and store nothing. ``auto`` takes its record's kind of device."""
    for dataset in {dataset_of(record.spec) for record in records}:
        dataset.read()
    devices = ["cpu" if (device, r["device"]) == ("auto", "cpu") else device for r in records]
    for each in dict.fromkeys(devices):
        with closing(LocalWorkers(1, each, resume=False)) as workers:
            for record in (r for r, its in zip(records, devices, strict=True) if its == each):
                workers.threads = min(record.fields.get("threads", 1), cores())  # same rounding
                yield compare(record, _retrained(record.spec, workers).record)


def _retrained(spec: Spec, workers: LocalWorkers) -> Outcome:
    teacher = _retrained(spec.teacher, workers).weights if spec.teacher else None
    return workers.submit(spec, teacher).result()


def compare(stored: Record, fresh: Record) -> Verification:
    if stored["data"] != fresh["data"]:
        detail = f"the data's fingerprint is {fresh['data']}, not the record's {stored['data']}"
        return Verification(stored.spec, OTHER_DATA, detail)
    if fresh.diverged:
        return Verification(stored.spec, DIFFERS, "the new run diverged")
    on_cpus = stored["device"] == fresh["device"] == "cpu"
    tight = on_cpus and dataset_of(stored.spec).family == "citation"
    limit = _TIGHT_SCORE if tight else _LOOSER_SCORES.get(stored["metric"], _LOOSE_SCORE)
    pairs = {f"test {stored['metric']}": (fresh["scores"]["test"], stored["scores"]["test"], limit)}
    if "attention" in stored.fields:
        limit = _TIGHT_RATIO * stored.discrepancy + 1e-6 if tight else _LOOSE_DISCREPANCY
        pairs["discrepancy"] = fresh.discrepancy, stored.discrepancy, limit
    if stored.spec.sparsifier:
        limit = _TIGHT_SHARE if tight else _LOOSE_SHARE
        pairs["share of edges"] = fresh.edge_share, stored.edge_share, limit
    detail = "; ".join(
        f"{name} {a:.4g} against {b:.4g} ± {c:.1g}" for name, (a, b, c) in pairs.items()
    )
    if any(abs(new - old) > limit for new, old, limit in pairs.values()):
        return Verification(stored.spec, DIFFERS, detail)
    same = stored["weights"] == fresh["weights"] and all(
        new == old for new, old, _ in pairs.values()
    )
    return Verification(stored.spec, IDENTICAL if same else CLOSE, detail)
