"""A user's own scores, datasets, sparsifiers, metrics and models, as specs name them.

A spec holds only a plug-in's name and a digest, so reading a record never runs code. The code stays
in the process that loaded it, and travels to a worker beside the spec.
"""

import copy
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import cloudpickle
from torch import nn

from attncore.errors import UserError
from attncore.training import parcel
from attncore.training.trial_run import Probe, Trial, try_copy

Kind = Literal["score", "dataset", "sparsifier", "metric", "model"]
_Entry = TypeVar("_Entry")
_ONE_SET = threading.RLock()  # imports and the environment belong to the whole process


@dataclass(frozen=True, order=True)
class Plugin:
    kind: Kind
    name: str
    digest: str  # of its code, what that reads and gives, or a dataset's contents

    @property
    def entry(self) -> Any:
        """What a built-in one would have in its table."""
        entry = _loaded(self).entry
        return copy.deepcopy(entry) if isinstance(entry, nn.Module) else entry  # training alters it


@dataclass(frozen=True)
class Loaded:
    """A plug-in in this process. A dataset is plain data, and has only an entry."""

    entry: Any
    packed: bytes = b""  # from `parcel.pack`
    probe: Probe | None = None
    trial: Trial = field(default_factory=Trial)  # when its key was made


LOADED: dict[Plugin, Loaded] = {}


@contextmanager
def for_one_call() -> Iterator[None]:
    """Afterwards forget the plug-ins that were loaded inside, so that their memory is freed."""
    before = set(LOADED)
    try:
        yield
    finally:
        for plugin in set(LOADED) - before:
            del LOADED[plugin]


def entries(
    kind: Kind, built_in: Mapping[str, _Entry], plugins: Iterable[Plugin]
) -> dict[str, _Entry]:
    """A table of built-in entries, with the plug-ins of its kind."""
    return {**built_in, **{each.name: each.entry for each in plugins if each.kind == kind}}


def pack(plugins: Iterable[Plugin]) -> bytes:
    """What ``unpacked`` needs in a worker."""
    found = {each: _loaded(each) for each in plugins}
    return cloudpickle.dumps(
        {each: replace(it, entry=None) if it.packed else it for each, it in found.items()}
    )


@contextmanager
def unpacked(packed: bytes) -> Iterator[None]:
    """Load plug-ins for one run, which fails unless they are here what their keys describe."""
    found: dict[Plugin, Loaded] = cloudpickle.loads(packed)
    with _ONE_SET, ExitStack() as stack:
        for plugin, loaded in found.items():
            if loaded.probe:
                stack.callback(_set_variables, _set_variables(loaded.trial.variables))
                _check_files(plugin, loaded.trial)
                if not loaded.trial.agrees_with(try_copy(loaded.packed, loaded.probe)):
                    raise UserError(
                        f"the {plugin.kind} {plugin.name} gives other values in a worker than "
                        "where it was loaded; it may rely on a change made there to an installed "
                        "package, so make that change inside the plug-in"
                    )
                entry, modules = parcel.unpack(loaded.packed)
                stack.enter_context(parcel.importable(modules))
                loaded = replace(loaded, entry=entry)
            LOADED[plugin] = loaded
        yield
        for plugin, loaded in found.items():
            _check_files(plugin, loaded.trial)


def _loaded(plugin: Plugin) -> Loaded:
    if plugin not in LOADED:
        raise UserError(f"this run needs the {plugin.kind} {plugin.name}; pass it as a parameter")
    return LOADED[plugin]


def _check_files(plugin: Plugin, trial: Trial) -> None:
    if changed := trial.changed_files():
        raise UserError(
            f"the {plugin.kind} {plugin.name} reads {changed[0]}, which has changed since it was "
            "loaded, or is not on this worker; run again"
        )


def _set_variables(values: Mapping[str, str | None]) -> dict[str, str | None]:
    """Set these in the environment, or unset those that are ``None``. Returns what they were."""
    before = {name: os.environ.pop(name, None) for name in values}
    os.environ.update({name: value for name, value in values.items() if value is not None})
    return before
