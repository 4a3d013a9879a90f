"""Try a plug-in's code on a small case, and note what it gives and what it reads from outside.

Those notes go into its key. A worker tries the case again, to know that it has the same plug-in.
"""

import os
import random
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
import torch

from attncore.errors import UserError
from attncore.files import checksum
from attncore.training import snapshot

SmallCase = Callable[[Any], Any]  # calls a plug-in on a small input, and returns tensors
_LISTENERS: list[Callable[[Any, int], None]] = []


@dataclass(frozen=True)
class TriedCode:
    """A user's code, and what it did on its small case."""

    packed: bytes  # from `snapshot.pack`
    case: SmallCase
    output: float | None  # a weighted sum of all that the case returned; None if that is random
    size: float  # the norm of the same values, against which rounding is judged
    files: dict[str, str | None]  # those that it read, with their checksums
    variables: dict[str, str | None]  # those of the environment that it read


def try_code(packed: bytes, case: SmallCase) -> TriedCode:
    """On a copy, so that the case changes nothing that the plug-in holds."""
    entry, modules = snapshot.unpack(packed)
    with seeded(), snapshot.importable(modules), _watching(modules) as (files, variables):
        values = torch.cat([torch.zeros(1), *_flat(case(entry))]).double().nan_to_num(0, 0, 0)
    output = float(values @ torch.arange(len(values), dtype=torch.float64).cos())
    read = {path: checksum(path) for path in files}, {v: os.environ.get(v) for v in variables}
    return TriedCode(packed, case, output, float(values.norm()), *read)


@contextmanager
def reproduced(code: TriedCode, what: str) -> Iterator[Any]:
    """A copy of the code to run here. Errors, which name ``what`` it is, say if it would differ."""

    def check_files() -> None:
        if changed := [path for path, then in code.files.items() if checksum(path) != then]:
            raise UserError(
                f"{what} reads {changed[0]}, which has changed since it was loaded, or is not on "
                "this worker; run again"
            )

    with ExitStack() as stack:
        stack.callback(_set_variables, _set_variables(code.variables))
        check_files()
        here = try_code(code.packed, code.case).output or 0.0
        if code.output is not None and abs(here - code.output) > 1e-3 * code.size:
            raise UserError(
                f"{what} gives other values in a worker than where it was loaded; it may rely on a "
                "change made there to an installed package, so make that change inside the plug-in"
            )
        entry, modules = snapshot.unpack(code.packed)
        with snapshot.importable(modules):
            yield entry
        check_files()


@contextmanager
def seeded() -> Iterator[None]:
    """Seed the generators of Python, NumPy and PyTorch, and put them back afterwards."""
    states = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([]):
            for seed in (torch.default_generator.manual_seed, random.seed, np.random.seed):
                seed(0)
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _set_variables(values: Mapping[str, str | None]) -> dict[str, str | None]:
    """Set these in the environment, or unset those that are ``None``. Returns what they were."""
    before = {name: os.environ.pop(name, None) for name in values}
    os.environ.update({name: value for name, value in values.items() if value is not None})
    return before


def _flat(output: Any) -> list[torch.Tensor]:
    if isinstance(output, dict | list | tuple):
        parts = output.values() if isinstance(output, dict) else output
        return [each for part in parts for each in _flat(part)]
    return [] if output is None else [torch.as_tensor(output).detach().cpu().flatten().double()]


@contextmanager
def _watching(modules: list[ModuleType]) -> Iterator[tuple[list[str], list[str]]]:
    """Note the files and the environment variables that the code in these modules reads."""
    files: list[str] = []
    variables: list[str] = []
    own, plain = {id(vars(module)) for module in modules}, type(os.environ)

    def asked_by_user(depth: int, through: Callable[[str], bool]) -> bool:
        for frame, _ in traceback.walk_stack(sys._getframe(depth)):
            if id(frame.f_globals) in own:
                return True
            if not through(frame.f_globals.get("__name__", "").partition(".")[0]):
                break
        return False

    def opened(path: Any, flags: int) -> None:
        if isinstance(path, int) or flags & os.O_WRONLY or flags & os.O_EXCL:
            return
        name = os.fsdecode(path)
        if name.startswith(("/proc/", "/sys/")) or snapshot.is_installed(name):
            return
        if asked_by_user(3, lambda caller: caller not in ("attncore", "importlib", "linecache")):
            files.append(name)

    class Watched(plain):  # type: ignore[valid-type, misc]
        def __getitem__(self, name: str) -> Any:
            if asked_by_user(2, lambda caller: caller in sys.stdlib_module_names):
                variables.append(name)
            return super().__getitem__(name)

    _listen()
    _LISTENERS.append(opened)
    os.environ.__class__ = Watched
    try:
        yield files, variables
    finally:
        os.environ.__class__ = plain
        _LISTENERS.pop()


@cache
def _listen() -> None:
    """Python tells its audit hooks of each file that is opened. A hook cannot be removed."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _LISTENERS and event == "open":
            _LISTENERS[-1](arguments[0], arguments[2])

    sys.addaudithook(hook)
