"""Train whatever a list of specs still lacks, and lose no finished work."""

import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Protocol

import psutil
from filelock import BaseFileLock, Timeout

from attncore.data import catalog
from attncore.errors import UserError
from attncore.files import cache_dir
from attncore.runs.estimate import duration
from attncore.runs.progress import Progress, estimator_for, forecast
from attncore.runs.store import Store
from attncore.runs.weights import outputs_path, weights_path
from attncore.runs.workers import ClusterWorkers, Job, LocalWorkers, Workers, reason_for
from attncore.training import checkpoints
from attncore.training.models import least_bytes
from attncore.training.records import Record
from attncore.training.run import Outcome, dataset_of
from attncore.training.spec import Spec

_WORTH_KEEPING = 10  # seconds of training, above which weights are cached for later students


class Staged(Protocol):
    """A plan whose later runs depend on its earlier ones' records."""

    def specs(self, store: Store) -> list[Spec]:
        """The runs that are known so far."""

    def ahead(self, store: Store) -> list[Spec]:
        """Stand-ins for the others, to estimate their time."""


def missing(specs: Iterable[Spec], store: Store) -> list[Spec]:
    """The runs to train, in order: those with no record, after any teacher that they need."""
    todo: dict[str, Spec] = {}
    for spec in specs:
        if not store.get(spec):
            if spec.teacher and not _is_ready(spec.teacher, store):
                todo.setdefault(spec.teacher.key, spec.teacher)
            todo.setdefault(spec.key, spec)
    return list(todo.values())


def train(
    specs: Iterable[Spec],
    store: Store,
    device: str = "auto",
    jobs: int | None = None,
    scheduler: str | None = None,
    staged: Staged | None = None,
) -> list[str]:
    """Train the missing runs into ``store``. Returns a line for each run that failed."""
    _adopt_rescued(store)
    specs = [*(staged.specs(store) if staged else ()), *specs]
    failures: dict[str, str] = {}
    if todo := missing(specs, store):
        expected = todo + (staged.ahead(store) if staged else [])
        workers: Workers
        if scheduler:
            workers = ClusterWorkers(scheduler, device)
        else:
            _check_data_and_memory(todo)
            workers = LocalWorkers(jobs, device, runs=len(expected))
        with closing(workers):
            here = not scheduler and not workers.on_gpus
            estimator = estimator_for(todo, store, workers.on_gpus, may_time=here)
            with closing(Progress(expected, estimator, workers.slots)) as progress:
                failures = _Queue(todo, store, workers, progress).drain(staged)
    for spec in specs:
        if (record := store.get(spec)) and record.diverged:
            epoch = record["training"]["last_epoch"] + 1
            failures[spec.key] = f"{spec}: diverged in epoch {epoch}; try a lower lr"
    return list(failures.values())


def preview(todo: list[Spec], store: Store, device: str, jobs: int | None) -> Iterator[str]:
    """A line for each group of the runs, and one for all, with the time that they would take."""
    workers = LocalWorkers(jobs, device)
    estimator = estimator_for(todo, store, workers.on_gpus)
    counts = Counter(spec.group for spec in todo)
    for spec in {spec.group: spec for spec in todo}.values():
        cost = duration(counts[spec.group] * estimator.seconds(spec))
        yield f"{counts[spec.group]:4} x {str(spec).rpartition(' seed')[0]}: about {cost}"
    if todo:
        yield forecast(todo, estimator, workers.slots)


def _check_data_and_memory(todo: list[Spec]) -> None:
    """Once, here, so that absent data or a run that cannot fit stops it all with one message."""
    memory = psutil.virtual_memory().total
    for spec in sorted({spec.group: spec for spec in todo}.values(), key=lambda spec: spec.dataset):
        if (needed := least_bytes(spec, catalog.load(dataset_of(spec)))) > memory:
            raise UserError(
                f"{spec} needs at least {needed / 1e9:,.0f} GB of memory, and this machine has "
                f"{memory / 1e9:,.0f} GB; lower width, heads or layers"
            )
    catalog.built_in.cache_clear()


@dataclass
class _Started:
    spec: Spec
    job: Job
    claim: BaseFileLock


class _Queue:
    def __init__(self, todo: list[Spec], store: Store, workers: Workers, bar: Progress) -> None:
        self.waiting = {spec.key: spec for spec in todo}
        self.store, self.workers, self.progress = store, workers, bar
        self.teachers = {spec.teacher.key for spec in todo if spec.teacher}
        self.running: dict[str, _Started] = {}
        self.failures: dict[str, str] = {}
        self.unsaved_weights: dict[str, bytes] = {}
        self.store_error = ""

    def drain(self, staged: Staged | None = None) -> dict[str, str]:
        try:
            while self.running or (self.waiting and not self.store_error):
                before = len(self.waiting) + len(self.running)
                for spec in list(self.waiting.values()):
                    if self.store_error or len(self.running) >= self.workers.slots:
                        break
                    self._try_start(spec)
                time.sleep(0.03)
                self._collect()
                if staged and before != len(self.waiting) + len(self.running):
                    self._extend(staged)
                self.progress.update([started.spec for started in self.running.values()])
            if self.store_error:
                raise UserError(self.store_error)
        except BaseException:
            self._collect()  # after Ctrl-C too
            for failure in self.failures.values():  # since the caller will get none
                self.progress.say(f"Failed: {failure}")
            raise
        finally:
            for started in self.running.values():
                started.claim.release()
        return self.failures

    def _extend(self, staged: Staged) -> None:
        """Queue the runs that the latest records have made known."""
        for spec in missing(staged.specs(self.store), self.store):
            if spec.key not in self.running and spec.key not in self.failures:
                self.waiting.setdefault(spec.key, spec)
        running = [started.spec for started in self.running.values()]
        self.progress.expect([*running, *self.waiting.values(), *staged.ahead(self.store)])

    def _try_start(self, spec: Spec) -> None:
        teacher = spec.teacher
        if teacher and (teacher.key in self.waiting or teacher.key in self.running):
            return
        try:
            claim = self.store.lock(spec.key)
            claim.acquire(blocking=False)
        except Timeout:  # another runner has it; look again later, in case that one dies
            return
        except OSError as error:
            self.store_error = f"Cannot write to {self.store.root} ({error}). Nothing is lost."
            return
        done = _is_ready(spec, self.store) if spec.key in self.teachers else self.store.get(spec)
        weights = self._weights(teacher) if teacher else None
        del self.waiting[spec.key]
        if not done and (weights or not teacher):
            self.running[spec.key] = _Started(spec, self.workers.submit(spec, weights), claim)
            return
        if not done:
            self.failures[spec.key] = f"{spec}: its teacher failed"
        claim.release()
        self.progress.finish(spec)

    def _weights(self, teacher: Spec) -> bytes | None:
        if (record := self.store.get(teacher)) and record.diverged:
            return None
        with suppress(OSError):
            return self.unsaved_weights.get(teacher.key) or weights_path(teacher).read_bytes()
        return None

    def _collect(self) -> None:
        for key, started in list(self.running.items()):
            if not started.job.done():
                continue
            try:
                outcome = started.job.result()
                if outcome.record.key != key:
                    raise UserError("the worker has another version of attncore")
            except Exception as error:  # whatever went wrong, the other runs go on
                if self.workers.make_room(started.spec, error):
                    self.waiting = {key: started.spec} | self.waiting
                    self.progress.say(f"The GPU is full; going on with {self.workers.slots} jobs.")
                else:
                    self.failures[key] = f"{started.spec}: {reason_for(error)}"
                    self.progress.say(f"{started.spec} failed; the reason follows at the end.")
            else:
                self._save(outcome)
            del self.running[key]
            started.claim.release()
            if key not in self.waiting:
                self.progress.finish(started.spec)

    def _save(self, outcome: Outcome) -> None:
        record, spec = outcome.record, outcome.record.spec
        known = self.store.get(spec) is not None
        may_teach = spec.model == "gat" and not spec.sparsifier and not record.diverged
        if may_teach and (spec.key in self.teachers or record["seconds"] > _WORTH_KEEPING):
            state = checkpoints.unpack(outcome.weights) | {"retrained": known}
            if not checkpoints.write(weights_path(spec), state):
                self.unsaved_weights[spec.key] = checkpoints.pack(state)
        if outcome.outputs is not None:
            checkpoints.write(outputs_path(spec), {"outputs": outcome.outputs})
        try:
            if not known:
                self.store.add(record)
            checkpoints.Checkpoint(spec.key).clear()
        except OSError as error:
            self.store_error += f"Cannot write to {self.store.root} ({error}). {_rescue(record)}\n"


def _is_ready(teacher: Spec, store: Store) -> bool:
    """Whether training a teacher (again) would give its students nothing more."""
    record = store.get(teacher)
    return record is not None and (record.diverged or bool(checkpoints.read(weights_path(teacher))))


def _rescue(record: Record) -> str:
    """Keep a record that its store cannot take, and say how to get it back."""
    with suppress(OSError):
        Store(cache_dir() / "rescued", published=False).add(record)
        return f"The record of {record.spec} is kept in the cache; free some space and run again."
    print(record.to_line(), file=sys.stderr)
    return (
        f"The record of {record.spec} is printed above; free some space and add that line to "
        f"{record.spec.file} in the store."
    )


def _adopt_rescued(store: Store) -> None:
    rescued = Store(cache_dir() / "rescued", published=False)
    with suppress(OSError):  # still no room: they stay where they are
        for record in rescued:
            store.add(record)
        for path in rescued.root.glob("*/*.jsonl"):
            path.unlink()
