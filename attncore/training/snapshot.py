"""Copy a user's code with everything of theirs that it reaches, as it is in memory now.

A worker runs this copy and imports none of the user's files, so a digest of the copy covers what
runs. cloudpickle does the packing; installed packages travel by name.
"""

import dis
import importlib
import importlib.util
import io
import pickle
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

_LIBRARIES = ("attncore", "numpy", "torch", "torch_geometric")  # even if installed from a checkout
_NOT_SENT = ("__builtins__", "__cached__", "__loader__", "__path__", "__spec__")
_Cached = type(lru_cache(print))


def pack(code: Any) -> bytes:
    """The object, then the names that each of the user's modules must hold for it."""
    registered = cloudpickle.list_registry_pickle_by_value()
    packer = _Packer(file := io.BytesIO())
    try:
        packer.dump(code)
        while packer.pending:
            packer.dump(packer.pending.pop(0))
        packer.dump(None)
    finally:
        for name in cloudpickle.list_registry_pickle_by_value() - registered:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])
    return file.getvalue()


def unpack(packed: bytes) -> tuple[Any, list[ModuleType]]:
    """A new copy of the object, and of the user's modules that it needs."""
    unpickler = pickle.Unpickler(io.BytesIO(packed))
    code, modules = unpickler.load(), []
    for module, names in iter(unpickler.load, None):
        vars(module).update(names)
        modules.append(module)
    return code, list(dict.fromkeys(modules))


@contextmanager
def importable(modules: Iterable[ModuleType]) -> Iterator[None]:
    """Let ``import`` find these copies, and afterwards forget the user's modules that are new."""
    before = dict(sys.modules)
    copies = {module.__name__: module for module in modules}
    for name in copies.keys() & before.keys():  # another plug-in may hold the rest of the module
        vars(copies[name]).setdefault("__getattr__", partial(getattr, before[name]))
    sys.modules.update(copies)
    try:
        yield
    finally:
        for name in {*copies, *own_modules_since(before)}:
            del sys.modules[name]
        sys.modules.update({name: before[name] for name in copies if name in before})


def own_modules_since(before: dict[str, ModuleType]) -> dict[str, ModuleType]:
    """The user's modules that were imported after this copy of ``sys.modules`` was made."""
    new = {name: each for name, each in sys.modules.copy().items() if name not in before}
    return {name: each for name, each in new.items() if is_own(each)}


def is_own(module: Any) -> bool:
    """Whether a module is the user's Python, and not an installed or a compiled one."""
    names = vars(module) if isinstance(module, ModuleType) else {}
    if names.get("__name__", "").partition(".")[0] in _LIBRARIES:
        return False
    if file := names.get("__file__"):
        return file.endswith(".py") and not is_installed(file)
    return any(not is_installed(folder) for folder in names.get("__path__", ()))


def is_installed(file: str) -> bool:
    """Whether a file belongs to Python or to an installed package."""
    in_packages = {"site-packages", "dist-packages"} & set(Path(file).parts)
    return bool(in_packages) or Path(file).is_relative_to(sysconfig.get_path("stdlib"))


@dataclass
class _Globals:
    """Unpickles as the namespace of a module's copy, which its functions then share."""

    module: ModuleType

    def __reduce__(self) -> tuple[Any, ...]:
        return vars, (self.module,)


class _Packer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.pending: list[tuple[ModuleType, dict[str, Any]]] = []  # names to put in a module
        self._copies: dict[int, ModuleType] = {}  # by the id of the original's namespace

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            if value in self._copies.values():
                return ModuleType, (value.__name__,)
            return (_same, (self._send_module(value),)) if is_own(value) else NotImplemented
        if not isinstance(value, FunctionType | type | _Cached):
            return super().reducer_override(value)
        home: Any = sys.modules.get(value.__module__)
        if own := is_own(home):
            cloudpickle.register_pickle_by_value(home)
        own |= home is None or value.__module__ == "__main__"
        if isinstance(value, _Cached):
            kept = (value.__wrapped__, value.cache_parameters())
            return (_cached, kept) if own else NotImplemented
        if own and isinstance(value, FunctionType):
            self._send_needs(value)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2:
            # Without the id by which cloudpickle would overwrite the user's class with its copy.
            make, (*arguments, _, extra), (members, slots), *rest = reduced
            return make, (*arguments, None, extra), (_as_written(value, members), slots), *rest
        return reduced

    def _send(self, namespace: dict[str, Any], names: Iterable[str]) -> ModuleType:
        copy = self._copies.setdefault(id(namespace), ModuleType(namespace.get("__name__", "_")))
        self.pending.append((copy, {name: namespace[name] for name in names if name in namespace}))
        return copy

    def _send_module(self, module: ModuleType) -> ModuleType:
        return self._send(vars(module), [name for name in vars(module) if name not in _NOT_SENT])

    def _send_needs(self, function: Any) -> None:
        """What cloudpickle leaves out: imports inside it, and the names that its hints quote."""
        namespace = function.__globals__
        hints = " ".join(h for h in function.__annotations__.values() if isinstance(h, str))
        copy = self._send(namespace, ["__file__", "__package__", *re.findall(r"\w+", hints)])
        self.globals_ref[id(namespace)] = _Globals(copy)
        for level, members, name in _imports(function.__code__):
            with suppress(ImportError, ValueError):  # the function may expect that
                name = importlib.util.resolve_name("." * level + name, namespace.get("__package__"))
                top = name.partition(".")[0]
                spec = None if top in sys.modules else importlib.util.find_spec(top)
                if is_own(importlib.util.module_from_spec(spec) if spec else sys.modules.get(top)):
                    importlib.__import__(name, fromlist=members or ())
                    while name:
                        if is_own(sys.modules[name]):
                            self._send_module(sys.modules[name])
                        name = name.rpartition(".")[0]


def _as_written(cls: type, members: dict[str, Any]) -> dict[str, Any]:
    """A class's members, without those that PyG generates when a layer is first built."""
    generated = f"{cls.__module__}_{cls.__name__}_"
    return {
        name: member
        for name, member in members.items()
        if not re.fullmatch("_(orig|jinja)_(propagate|edge_updater)", name)
        and not (isinstance(member, FunctionType) and str(member.__module__).startswith(generated))
    }


def _imports(code: CodeType) -> Iterator[tuple[int, tuple[str, ...] | None, str]]:
    """The level, the imported members and the module's name, for each import statement."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            yield level.argval, members.argval, step.argval
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _imports(inner)


def _same(value: Any) -> Any:
    return value


def _cached(function: Any, options: dict[str, Any]) -> Any:
    return lru_cache(**options)(function)
