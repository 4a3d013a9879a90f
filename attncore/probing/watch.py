"""Add up a model's attention over any loop."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from torch import nn

from attncore.probing.audit import Audit, summarise
from attncore.probing.interception import probing
from attncore.probing.probe import Probe, Reading
from attncore.probing.state import fingerprint
from attncore.probing.tally import Focus, Tally


class Watch:
    """What ``watch`` has seen. It holds sums and the last batch, however long it runs."""

    def __init__(self, model: nn.Module) -> None:
        self.probe, self._model = Probe(model, self._observe), model
        self._tally, self._skipped = Tally(), 0

    @property
    def layers(self) -> list[str]:
        """The names of the layers that have been read."""
        return list(self.probe.layers)

    @property
    def unread(self) -> tuple[str, ...]:
        """A phrase for each part of the model whose attention could not be read."""
        skipped = f"{self._skipped} calls of a layer: their weights held NaN"
        return (*self.probe.unread(), *([skipped] if self._skipped else []))

    def focus(self, nodes: Any = None, *, labels: Any = None) -> None:
        """``Audit.focus``, from the next call of the model on."""
        self._tally.focus = Focus(nodes, labels)

    def reset(self) -> None:
        """Forget the calls so far, as at the start of an epoch."""
        self._tally, self._skipped = Tally(focus=self._tally.focus), 0

    def audit(self) -> Audit:
        """The report on every call since the start, or since ``reset``."""
        if not self._tally.layers:
            if self._skipped:
                raise ValueError("the weights held NaN in every call; has the model diverged?")
            since = "the model has not run since reset()"
            raise ValueError(since if self.layers else self.probe.nothing_read())
        return summarise(self._tally, self.unread, fingerprint(self._model))

    def _observe(self, reading: Reading) -> None:
        if reading.att.weights.isfinite().all():
            self._tally.add(replace(reading, att=replace(reading.att, validate=True)))
        else:  # mixed precision survives such steps, and so must the loop
            self._skipped += 1


@contextmanager
def watch(model: nn.Module) -> Iterator[Watch]:
    """Add up the attention of every call of ``model`` that this thread makes inside the block.

    Outputs, gradients, modes and the random stream are as they would be without it, up to the
    rounding of fused kernels. It keeps sums and the last batch, so its memory does not grow, but
    its metrics can cost more than the call itself. A node counts once for each call that it is in,
    short of what checkpointing recomputes. A call whose weights hold NaN is skipped. It yields:

    - ``seen.audit()``: the ``Audit`` so far. Unequal batches give what one big batch gives.
    - ``seen.layers``, ``seen.unread``: the names of the layers that were read, and a phrase for
      each part that was not, or for skipped calls.
    - ``seen.focus(nodes=None, *, labels=None)``: as ``Audit.focus``, for the calls that follow.
      With sampled neighbours, count only the seeds: ``seen.focus(slice(batch.batch_size))``.
    - ``seen.reset()``: forgets the calls so far, as for a report on each epoch.
    """
    seen = Watch(model)
    with probing(seen.probe):
        yield seen
