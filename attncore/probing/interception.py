"""While a probe is open, send the functions that have a reader to that reader.

PyTorch's functions are caught by a function mode, and other functions by swapping their code,
which reaches every imported alias. A call passes straight through unless its thread has a probe
on a module that is running.
"""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from types import FunctionType
from typing import Any
from unittest.mock import patch

import torch
import torch.utils.checkpoint
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from attncore.probing.masking import LEARNED, MASKS, follow_learning, follow_mask
from attncore.probing.probe import Call, Probe
from attncore.probing.stack import pass_of, running, unpacked
from attncore.probing.unread import TRACED, first_uses, trace_candidates

Reader = Callable[..., Any]
SET_UP: list[Callable[[], AbstractContextManager[Any]]] = []  # entered while any probe is open
_READERS: dict[Callable[..., Any], Reader] = {}
_LOCK, _PATCHES = threading.RLock(), ExitStack()
_OPEN: list[_Mode] = []  # on every thread


def register_reader(function: Callable[..., Any], reader: Reader) -> None:
    """Teach every tool a kind of attention, from the next one that starts.

    While a model is probed, ``function(*args, **kwargs)`` becomes
    ``reader(call, function, *args, **kwargs)``. The reader passes an ``Attention`` to
    ``call.offer``, gets ``[E, heads]`` weights back, and returns what ``function`` would with them.

    Args:
        function: whatever normalises the scores: one of PyTorch's functions, a Python function, or
            a ``Class.method`` that does not call ``super()``.
        reader: it replaces any earlier reader of that function, such as a built-in one.

    >>> def normalise(scores, edges, nodes):
    ...     total = torch.zeros(nodes, 1).index_add(0, edges[1], scores.exp())
    ...     return scores.exp() / total[edges[1]]
    >>> def reader(call, function, scores, edges, nodes):
    ...     return call.offer(attncore.Attention(edges, function(scores, edges, nodes), nodes))
    >>> attncore.register_reader(normalise, reader)
    """
    if not _is_pytorchs(function):
        function = inspect.unwrap(function)
        if not isinstance(function, FunctionType) or function.__closure__:
            raise TypeError(
                "a reader needs one of PyTorch's functions, or a Python function that is no "
                f"closure and does not call super(); for a method, pass Class.method: {function!r}"
            )
    _READERS[function] = reader


@contextmanager
def probing(probe: Probe) -> Iterator[Probe]:
    """Open the probe on this thread. One that edits also reaches copies made in the block."""
    with ExitStack() as undo:
        with _LOCK:
            theirs = (p for m in _OPEN if m.thread != threading.get_ident() for p in m.probes)
            if any(other.paths.keys() & probe.paths.keys() for other in theirs):
                raise RuntimeError(
                    "another thread is examining this model; wait for it, "
                    "or give each thread its own copy.deepcopy(model)"
                )
            undo.enter_context(_intercepting(_Mode((*_THREAD.mode.probes, probe))))
        for module, path in probe.paths.items() if probe.edit else ():
            vars(module)[probe.mark] = path
            undo.callback(vars(module).pop, probe.mark, None)
        yield probe


def current_call() -> Call | None:
    """The probes of this thread whose model is running, if there are any."""
    mode, outer = _THREAD.mode, _THREAD.mode.outer
    stack = [(m, f) for m, f in running() if not isinstance(m, nn.Softmax | nn.Sigmoid | nn.Tanh)]
    modules = [module for module, _ in stack] + list(outer.modules if outer else ())
    if not (probes := [probe for probe in mode.probes if any(map(probe.path, modules))]):
        return None
    own = [(m, frame) for m, frame in stack if any(probe.path(m) for probe in probes)]
    return Call(probes, modules, outer.this_pass if outer else pass_of(own), mode.repeated)


@contextmanager
def redirected(function: Any, to: Callable[..., Any]) -> Iterator[None]:
    """Send calls of a Python function to ``to(original, ...)``."""

    def stand_in(*args: Any, _to: Any, **kwargs: Any) -> Any:
        return _to(*args, **kwargs)

    original = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    original.__annotations__ = function.__annotations__
    original.__kwdefaults__ = function.__kwdefaults__
    function.__wrapped__ = original  # so that its signature and source can still be inspected
    function.__kwdefaults__ = {"_to": partial(to, original)}
    function.__code__ = stand_in.__code__
    try:
        yield
    finally:
        function.__code__, function.__kwdefaults__ = original.__code__, original.__kwdefaults__
        del function.__wrapped__


@dataclass(eq=False)
class _Mode(TorchFunctionMode):
    probes: tuple[Probe, ...]
    repeated: bool = False  # gradient checkpointing is recomputing a function
    outer: Call | None = None  # what was running when that function first ran
    busy: bool = False  # we are at work ourselves, so calls pass through
    thread: int = field(default_factory=threading.get_ident)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "").strip("_")
        if name == "get" and getattr(func.__self__, "__name__", "") in ("T", "mT"):
            name = "transpose"  # no other attribute computes anything
        if self.busy or _THREAD.mode is not self or name == "get":  # or an inner mode has seen it
            return func(*args, **kwargs)
        tensors = [x for x in unpacked([*args, *kwargs.values()]) if isinstance(x, Tensor)]
        for read in first_uses(name, tensors, current_call):
            with patch.object(self, "busy", True):
                read()
        if func in _READERS:
            return _read(_READERS[func], func, *args, **kwargs)
        result = func(*args, **kwargs)
        follow_mask(name, func, args, kwargs, result)
        sources = tensors[:1] if name.endswith(("_as", "to")) else tensors  # the other lends a form
        follow_learning(name, sources, result)
        trace_candidates(name, sources, result, current_call)
        return result


class _Thread(threading.local):
    mode = _Mode((), busy=True)  # the innermost, or this one outside any


_THREAD = _Thread()


@contextmanager
def _intercepting(mode: _Mode) -> Iterator[None]:
    try:
        with _LOCK:
            _OPEN.append(mode)
            if len(_OPEN) == 1:
                _patch()
        with patch.object(_THREAD, "mode", mode), mode:
            yield
    finally:
        with _LOCK:
            _OPEN.remove(mode)
            if not _OPEN:
                _PATCHES.close()


def _patch() -> None:
    if "torch._dynamo" in sys.modules:  # compiled code has no frames, and its own softmax
        _PATCHES.enter_context(torch.compiler.set_stance("force_eager"))
    checkpoint = inspect.unwrap(torch.utils.checkpoint.checkpoint)
    _PATCHES.enter_context(redirected(checkpoint, _checkpoint))
    for notes in (TRACED, MASKS, LEARNED):
        _PATCHES.callback(notes.clear)
    for set_up in SET_UP:
        _PATCHES.enter_context(set_up())
    for function, reader in _READERS.items():
        if not _is_pytorchs(function):
            _PATCHES.enter_context(redirected(function, partial(_read, reader)))


def _read(reader: Reader, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not _THREAD.mode.busy:
        with patch.object(_THREAD.mode, "busy", True):
            if call := current_call():
                return reader(call, function, *args, **kwargs)
    return function(*args, **kwargs)


def _checkpoint(checkpoint: Any, /, function: Any, *args: Any, **kwargs: Any) -> Any:
    """Have the recomputation meet the same probes, on any thread, and after they have closed."""
    if _THREAD.mode.busy:
        return checkpoint(function, *args, **kwargs)
    probes, outer, has_run = _THREAD.mode.probes, _snapshot(current_call()), False

    def repeatable(*args: Any, **kwargs: Any) -> Any:
        nonlocal has_run
        if not has_run:
            has_run = True
            return function(*args, **kwargs)
        with _intercepting(_Mode(probes, repeated=True, outer=_snapshot(outer))):
            return function(*args, **kwargs)

    return checkpoint(repeatable, *args, **kwargs)


def _snapshot(call: Call | None) -> Call | None:
    """The call, with its own copy of the pass's counts."""
    if call is None:
        return None
    return replace(call, this_pass=replace(call.this_pass, calls=call.this_pass.calls.copy()))


def _is_pytorchs(function: Any) -> bool:
    module = getattr(getattr(function, "__objclass__", function), "__module__", None) or ""
    return module.partition(".")[0] == "torch"
