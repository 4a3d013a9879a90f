"""A user's own scores, datasets, sparsifiers, metrics and models, as specs name them.

A spec holds only a plug-in's name and a digest, so reading a record never runs code. The code stays
in the process that loaded it, and travels to a worker beside the spec.
"""

import copy
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

import cloudpickle
from torch import nn

from attncore.errors import UserError
from attncore.training.small_case import TriedCode, reproduced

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


class Loaded(NamedTuple):
    """A plug-in in this process. A dataset is plain data, and has no code."""

    entry: Any
    code: TriedCode | None = None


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
    return cloudpickle.dumps({each: _loaded(each).code or _loaded(each).entry for each in plugins})


@contextmanager
def unpacked(packed: bytes) -> Iterator[None]:
    """Load plug-ins for one run, which fails unless they are here what their keys describe."""
    with _ONE_SET, ExitStack() as stack:
        for plugin, sent in cloudpickle.loads(packed).items():
            if isinstance(sent, TriedCode):
                entry = stack.enter_context(reproduced(sent, f"the {plugin.kind} {plugin.name}"))
                LOADED[plugin] = Loaded(entry, sent)
            else:
                LOADED[plugin] = Loaded(sent)
        yield


def _loaded(plugin: Plugin) -> Loaded:
    if plugin not in LOADED:
        raise UserError(f"this run needs the {plugin.kind} {plugin.name}; pass it as a parameter")
    return LOADED[plugin]
