"""A digest of everything that pickle would save of some objects, the same in every process.

Pickle's own bytes will not do: they hold memory addresses, file names and the order of sets.
"""

import hashlib
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import attrgetter
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import torch

# Where code came from, and Python's own caches: none changes what it computes.
_IGNORED = {
    *("__builtins__", "__name__", "__module__", "__package__", "__file__", "__firstlineno__"),
    *("__doc__", "__dict__", "__weakref__", "__slotnames__", "__warningregistry__", "_abc_impl"),
    "__annotations_cache__",
}
_CODE = attrgetter(
    *("co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_exceptiontable"),
    *("co_argcount", "co_kwonlyargcount"),
)


def digest(*values: object) -> str:
    total = hashlib.sha256()
    for text in _described(values, {}):
        total.update(text.encode(errors="backslashreplace") + b"\n")
    return total.hexdigest()[:16]


def _described(value: Any, seen: dict[int, tuple[int, object]]) -> Iterator[str]:
    if type(value) in (str, int, float, complex, bool, type(None)):
        yield repr(value)
    elif isinstance(value, bytes | bytearray | pickle.PickleBuffer):
        yield hashlib.sha256(value).hexdigest()
    elif isinstance(value, set | frozenset):
        yield from sorted(map(digest, value))
    elif name := _imported_as(value):
        yield name
    elif id(value) in seen:
        yield f"again {seen[id(value)][0]}"
    else:
        if not isinstance(value, tuple | CodeType | np.dtype):  # which Python may share or not
            seen[id(value)] = len(seen), value  # kept alive, so that its id stays its own
        yield f"{type(value).__name__}("
        for part in _parts(value):
            yield from _described(part, seen)
        yield ")"


def _imported_as(value: Any) -> str | None:
    """The name and version of a module, class or function that a worker would import."""
    found: object
    if isinstance(value, ModuleType):
        module, name = value.__name__, ""
        found = sys.modules.get(module)
    elif isinstance(value, type | FunctionType):
        module, name, found = value.__module__, value.__qualname__, None
        with suppress(KeyError, AttributeError):
            found = value if module == "builtins" else attrgetter(name)(sys.modules[module])
    else:
        return None
    if found is not value:
        return None
    package = sys.modules.get(module.partition(".")[0])
    ours = package is sys.modules["attncore"]  # a spec's key has its own version of our numerics
    return f"{module}:{name} {'' if ours else getattr(package, '__version__', '')}"


def _parts(value: Any) -> Iterable[object]:
    if type(value) in (list, tuple):
        return list(value)
    if type(value) is dict:
        return value.items()
    if isinstance(value, CodeType):
        return _CODE(value)
    if isinstance(value, ModuleType):
        return _members(vars(value))
    if isinstance(value, type):
        return value.__bases__, _members(vars(value))
    if isinstance(value, FunctionType):
        defaults = value.__defaults__, value.__kwdefaults__
        return value.__code__, defaults, value.__closure__, vars(value), _members(value.__globals__)
    if isinstance(value, torch.UntypedStorage):
        return [torch.empty(0, dtype=torch.uint8).set_(value.cpu()).numpy()]
    if isinstance(value, torch.TypedStorage):
        return value.dtype, value._untyped_storage
    if hasattr(value, "cache_parameters"):
        return [value.__wrapped__]
    reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return getattr(value, "__module__", None), reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _members(namespace: Any) -> list[tuple[str, object]]:
    return sorted((name, value) for name, value in namespace.items() if name not in _IGNORED)
