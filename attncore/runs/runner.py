"""Train whatever a list of specs still lacks, and lose no finished work."""

import sys
import time
from collections.abc import Callable, Iterable, Sized
from contextlib import closing, suppress
from typing import NamedTuple

from filelock import BaseFileLock, Timeout

from attncore.errors import UserError
from attncore.files import cache_dir
from attncore.markup import counted
from attncore.runs.progress import Progress
from attncore.runs.store import Store
from attncore.runs.weights import outputs_path, weights_path
from attncore.runs.workers import ClusterWorkers, Job, LocalWorkers, Workers, reason_for
from attncore.training import checkpoints
from attncore.training.models import model_of
from attncore.training.records import Record
from attncore.training.run import Outcome
from attncore.training.spec import Spec

_WORTH_KEEPING = 10  # seconds of training, above which weights are cached for later students
Plan = Callable[[Store], Iterable[Spec]]  # the runs that are known, given the records so far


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
    plan: Plan,
    store: Store,
    device: str = "auto",
    jobs: int | None = None,
    scheduler: str | None = None,
    ahead: Callable[[Store], Sized] = lambda _: (),
) -> list[str]:
    """Train the missing runs into ``store``. Returns a line for each run that failed.

    The ``plan`` is asked again whenever a run ends and leaves a worker with nothing to do.
    ``ahead`` gives an item for each run that it does not know yet, for progress to count.
    """
    _adopt_rescued(store)
    planned = list(plan(store))
    failures: dict[str, str] = {}
    if missing(planned, store):
        workers = ClusterWorkers(scheduler, device) if scheduler else LocalWorkers(jobs, device)
        with closing(workers), closing(Progress()) as progress:
            queue = _Queue(store, workers, progress, ahead)
            runs = counted(queue.add(planned), "run")
            where = "GPUs" if workers.on_gpus else "CPUs"
            progress.say(f"{runs} to train on {where}, up to {workers.slots} at a time.")
            queue.drain(plan)
        planned, failures = list(queue.planned.values()), queue.failures
    for spec in planned:
        if (record := store.get(spec)) and record.diverged:
            epoch = record["training"]["last_epoch"] + 1
            failures[spec.key] = f"{spec}: diverged in epoch {epoch}; try a lower lr"
    return list(failures.values())


class _Started(NamedTuple):
    spec: Spec
    job: Job
    claim: BaseFileLock  # which tells other runners on this store to leave the run alone


class _Queue:
    """The runs of one call to ``train``, each under its key."""

    def __init__(
        self, store: Store, workers: Workers, progress: Progress, ahead: Callable[[Store], Sized]
    ) -> None:
        self.store, self.workers, self.progress, self.ahead = store, workers, progress, ahead
        self.planned: dict[str, Spec] = {}
        self.waiting: dict[str, Spec] = {}
        self.running: dict[str, _Started] = {}
        self.failures: dict[str, str] = {}
        self.teachers: set[str] = set()
        self.unsaved_weights: dict[str, bytes] = {}
        self.store_error = ""

    def add(self, specs: Iterable[Spec]) -> int:
        """Queue what the new ones among these lack. Returns how many runs are thought to remain."""
        new = {spec.key: spec for spec in specs if spec.key not in self.planned}
        self.planned |= new
        todo = missing(new.values(), self.store)
        self.teachers |= {spec.teacher.key for spec in todo if spec.teacher}
        taken = {*self.waiting, *self.running, *self.failures}
        todo = [spec for spec in todo if spec.key not in taken]
        self.waiting |= {spec.key: spec for spec in todo}
        left = self._unfinished + len(self.ahead(self.store))
        self.workers.prepare(todo, left)
        self.progress.expect(todo, left)
        return left

    def drain(self, plan: Plan) -> None:
        """Train until nothing is left, or the store can take no more."""
        try:
            while self.running or (self.waiting and not self.store_error):
                before = self._unfinished
                for spec in list(self.waiting.values()):
                    if self.store_error or len(self.running) >= self.workers.slots:
                        break
                    self._try_start(spec)
                time.sleep(0.03)
                self._collect()
                if self._unfinished < min(before, self.workers.slots):
                    self.add(plan(self.store))
                self.progress.update(started.spec for started in self.running.values())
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

    @property
    def _unfinished(self) -> int:
        return len(self.waiting) + len(self.running)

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
        may_teach = model_of(spec).teaches and not spec.sparsifier and not record.diverged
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
