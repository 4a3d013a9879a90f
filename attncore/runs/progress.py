"""How far training has come and how long it will take, from the runs and epochs that have ended."""

import io
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import fmean

from tqdm import tqdm

from attncore.markup import counted
from attncore.runs.store import Store
from attncore.training.checkpoints import Checkpoint
from attncore.training.records import Record
from attncore.training.spec import SEARCHED, Spec

_FIRST_LINE, _LONGEST_SILENCE = 15, 900  # seconds between lines in a log, which double
_EPOCHS_IN_PATIENCES = 2.5  # about how long a run lasts, if no record of its kind shows that
_UNKNOWN_PACE = 0.05  # seconds for a layer's epoch on data that have no record


class Progress:
    """A bar on a terminal. Anywhere else it writes a plain line, less and less often."""

    def __init__(self) -> None:
        self._terminal, self._finished = sys.stderr.isatty(), 0
        self._shares: dict[str, float] = {}  # how much is done of each run that has begun
        self._resumed: dict[str, int] = {}  # the epoch from which a run goes on
        self._started = self._drawn = time.monotonic()
        meter = "{percentage:3.0f}%|{bar:20}| " if self._terminal else ""
        self._bar = tqdm(
            file=sys.stderr if self._terminal else io.StringIO(),
            bar_format=meter + "{elapsed} spent, {remaining} left; {desc}",
        )

    def expect(self, new: Iterable[Spec], left: int) -> None:
        """These runs have joined the queue, and ``left`` are now thought to remain in all."""
        for spec in new:
            if epoch := _epoch(spec):
                self._resumed[spec.key], self._shares[spec.key] = epoch, _share(spec, epoch, epoch)
                self._bar.initial += self._shares[spec.key]  # it says nothing of today's pace
        self._bar.total = self._finished + left

    def finish(self, spec: Spec) -> None:
        self._finished += 1
        self._shares.pop(spec.key, None)

    def update(self, running: Iterable[Spec]) -> None:
        silence = min(max(self._drawn - self._started, _FIRST_LINE), _LONGEST_SILENCE)
        if time.monotonic() - self._drawn > (0.5 if self._terminal else silence):
            self._draw(running)

    def say(self, message: str) -> None:
        self._bar.write(message, file=sys.stderr)

    def close(self) -> None:
        if self._bar.total:
            self._draw([])
        self._bar.close()

    def _draw(self, running: Iterable[Spec]) -> None:
        notes = [f"{self._finished}/{self._bar.total} runs"]
        for spec in running:
            if epoch := _epoch(spec):
                share = _share(spec, epoch, self._resumed.get(spec.key, 0))
                self._shares[spec.key] = max(share, self._shares.get(spec.key, 0))
                notes.append(f"{spec.dataset} epoch {epoch}")
        self._bar.n, self._drawn = self._finished + sum(self._shares.values()), time.monotonic()
        self._bar.set_description_str(", ".join(notes[:4]))
        if not self._terminal:
            self.say(str(self._bar))


def forecast(todo: list[Spec], store: Store, jobs: int) -> Iterator[str]:
    """For a dry run: a line for each group of seeds, and one for all, with a rough time."""
    counts, groups = Counter(spec.group for spec in todo), {spec.group: spec for spec in todo}
    known = {name: list(Store(store.root).of(name)) for name in {spec.dataset for spec in todo}}
    paces = {name: _paces(records) for name, records in known.items()}
    seconds = {}
    for group, spec in groups.items():
        pace = len(spec.heads) * _nearest(spec, paces[spec.dataset])
        seconds[group] = pace * _length(spec, known[spec.dataset])
        cost = _duration(counts[group] * seconds[group])
        yield f"{counts[group]:4} x {str(spec).rpartition(' seed')[0]}: about {cost}"
    if jobs := min(jobs, len(todo)):
        wall = _duration(max(sum(seconds[spec.group] for spec in todo) / jobs, *seconds.values()))
        yield f"{counted(len(todo), 'run')} to train: about {wall} on CPUs, {jobs} at a time."
    if any(spec.model in SEARCHED and spec.seed == 0 for spec in todo):
        yield "That leaves out what follows a search's trials: its best, on each further split."


def _length(spec: Spec, records: list[Record]) -> float:
    """The epochs of runs with its model and patience, and no lower cap to cut them short."""
    found = [
        min(each["training"]["last_epoch"], spec.epochs)
        for each in records
        if (each.spec.model, each.spec.patience) == (spec.model, spec.patience)
        and each.spec.epochs >= spec.epochs
    ]
    return fmean(found or [min(spec.epochs, _EPOCHS_IN_PATIENCES * spec.patience)])


def _paces(records: list[Record]) -> dict[tuple[str, int], float]:
    """The CPU seconds of a layer's epoch in a dataset's records, for each model and width."""
    seconds: Counter[tuple[str, int]] = Counter()
    epochs: Counter[tuple[str, int]] = Counter()
    for record in records:
        if record["device"] == "cpu":
            kind = record.spec.model, _width(record.spec)
            seconds[kind] += record["seconds"]
            epochs[kind] += len(record.spec.heads) * record["training"]["last_epoch"]
    return {kind: seconds[kind] / count for kind, count in epochs.items() if count}


def _nearest(spec: Spec, paces: dict[tuple[str, int], float]) -> float:
    """The pace at the nearest width, of the same model if there is one."""
    kinds = sorted(paces, key=lambda kind: (kind[0] != spec.model, abs(kind[1] - _width(spec))))
    return paces[kinds[0]] if kinds else _UNKNOWN_PACE


def _width(spec: Spec) -> int:
    """Of a whole layer, which in the paper's networks is that of its heads side by side."""
    return spec.width * (1 if spec.model in SEARCHED else spec.heads[0])


def _epoch(spec: Spec) -> int:
    return Checkpoint(spec.key).epoch()


def _share(spec: Spec, epoch: int, resumed: int) -> float:
    """How much of a run is done, if it lasts the usual time, or else one more patience.

    Of the epochs before it was ``resumed``, only the usual number count. Otherwise a long run's
    share would hardly grow, and every waiting run would seem as slow.
    """
    usual, epoch = _EPOCHS_IN_PATIENCES * spec.patience, max(epoch, resumed)
    beyond = max(min(resumed + spec.patience, spec.epochs) - usual, 0)
    return (epoch - beyond) / (min(spec.epochs, max(usual, epoch + spec.patience)) - beyond)


def _duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("min", 60)):
        if seconds < 90 * size:
            return f"{max(seconds / size, 1):.0f} {unit}"
    return f"{seconds / 3600:.1f} h"
