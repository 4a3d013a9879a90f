"""Load a user's own score, dataset, sparsifier, metric or model, try it, and make its key."""

import importlib
import pickle
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from attncore.attention import Attention
from attncore.data import catalog, entrance
from attncore.errors import UserError, one_of
from attncore.files import checksum
from attncore.metrics import METRICS
from attncore.nn import GATLayer
from attncore.nn.scores import SCORES, Score
from attncore.training import snapshot
from attncore.training.devices import isolated
from attncore.training.digest import digest
from attncore.training.plugins import LOADED, Kind, Loaded, Plugin
from attncore.training.small_case import SmallCase, seeded, try_code
from attncore.training.students import BASELINES, RULES, Rule, apply_rule

BUILT_IN: dict[Kind, Mapping[str, object]] = {
    "score": SCORES,
    "dataset": catalog.DATASETS,
    "sparsifier": RULES | dict.fromkeys(BASELINES),
    "metric": METRICS,
    "model": {},
}
# A hub with three leaves, and a node with only its self loop. No two sizes in a case are equal.
_EDGES = torch.tensor([[0, 1, 2, 3, 0, 1, 0, 2, 0, 3, 4], [0, 0, 0, 0, 1, 1, 2, 2, 3, 3, 4]])
_NODES, _HEADS, _WIDTH = 5, 3, 4
_IMPORTED: dict[str, tuple[str, str | None]] = {}  # by plug-ins: each module's file and checksum


def load_plugin(
    kind: Kind,
    given: Any,
    name: str | None = None,
    case: SmallCase | None = None,
    hints: entrance.Hints | None = None,
) -> str | Plugin:
    """A built-in name, or else a plug-in: ``file.py:name``, ``module:name`` or the object.

    A model needs its small case as ``case``: a function that calls it and returns tensors. A
    dataset may have ``hints``.
    """
    if isinstance(given, Plugin):
        return given
    if isinstance(given, str) and ":" not in given:
        one_of(f"a {kind}", given.lower(), [*BUILT_IN[kind], "file.py:name"])
        return given.lower()
    unnamed = type(given).__name__ if isinstance(given, nn.Module) else "data"
    where = given if isinstance(given, str) else name or getattr(given, "__name__", unnamed)
    where = "data" if isinstance(given, Iterator) else where
    name = name or re.split("[:.]", where)[-1]
    if not re.fullmatch(r"[^\W_][\w-]{0,63}", name):
        raise UserError(f"a {kind} cannot be called {name!r}; name it, as in {{'mine': ...}}")
    try:
        with isolated(torch.device("cpu")), seeded(), _importing_afresh():
            code = _imported(given) if isinstance(given, str) else given
            if name in BUILT_IN[kind]:
                if code is BUILT_IN[kind][name]:
                    return name
                raise UserError(f"a built-in {kind} has that name; give yours another")
            key, loaded = (
                _dataset(name, code, hints)
                if kind == "dataset"
                else _code(code, case or _CASES[kind])
            )
    except Exception as error:  # the user's code may raise anything
        cause = error if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        what = where if where == "data" else f"{kind} {where}"
        raise UserError(f"the {what} cannot be used: {cause}") from error
    LOADED[plugin := Plugin(kind, name, key)] = loaded
    return plugin


def _dataset(name: str, data: Any, hints: entrance.Hints | None) -> tuple[str, Loaded]:
    """Only the data reaches a run, so the code that made it is not part of the key."""
    if callable(data) and (isinstance(data, type) or not hasattr(data, "__len__")):
        data = data()
    entry = data if isinstance(data, catalog.Dataset) else entrance.dataset(name, data, hints)
    first = replace(entry.in_setting(entry.usual, 0))  # without what it has cached
    return digest(first, entry.settings), Loaded(entry)


def _code(code: Any, case: SmallCase) -> tuple[str, Loaded]:
    """The key covers the copy that workers run, what it reads, and what it gives on the case."""
    try:
        packed = snapshot.pack(code)
    except (TypeError, pickle.PickleError) as error:
        raise UserError(
            f"it uses something that cannot be sent to a worker ({error}). Make that inside the "
            "function; and from a module of yours that holds it, import only the names needed"
        ) from error
    tried = try_code(packed, case)
    if try_code(packed, case).output != tried.output:  # it has a random source of its own
        tried = replace(tried, output=None)
    output = None if tried.output is None else f"{tried.output:.4g}"  # processors round differently
    entry, modules = snapshot.unpack(packed)
    key = digest(entry, modules, output, list(tried.files.values()), tried.variables)
    return key, Loaded(entry, tried)


@contextmanager
def _importing_afresh() -> Iterator[None]:
    """Forget the user's modules that earlier plug-ins imported, if one has since been edited."""
    if any(checksum(file) != then for file, then in _IMPORTED.values()):
        for name in _IMPORTED:
            sys.modules.pop(name, None)
        _IMPORTED.clear()
    importlib.invalidate_caches()
    before, wrote = dict(sys.modules), sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # Python's cache can miss an edit made within a second
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote
        for name, module in snapshot.own_modules_since(before).items():
            file = vars(module).get("__file__") or ""
            _IMPORTED[name] = file, checksum(file)


def _imported(address: str) -> Any:
    where, _, name = address.rpartition(":")
    if where.endswith(".py"):
        path = Path(where).expanduser().absolute()
        source = path.read_bytes()  # in the name, since PyG caches code under a module's name
        module = ModuleType(f"attncore_plugin_{digest(str(path), source)}")
        module.__file__, sys.modules[module.__name__] = str(path), module
        _look_in(path.parent)
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    else:
        _look_in(Path.cwd())
        module = importlib.import_module(where)
    if not hasattr(module, name.split(".")[0]):
        raise UserError(f"{where} has nothing called {name!r}")
    return reduce(getattr, name.split("."), module)


def _look_in(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _try_score(score: Score) -> tuple[Tensor, Tensor]:
    layer = GATLayer(2, _WIDTH, _HEADS, score)
    out = layer(torch.randn(_NODES, 2), _EDGES)
    (gradient,) = torch.autograd.grad(out.sum(), layer.project.weight)
    if not (out.isfinite().all() and gradient.isfinite().all()):
        raise UserError("it gives NaN or infinity, or its gradient does, even on a small graph")
    return out, gradient


def _attention() -> Attention:
    with torch.no_grad():
        return GATLayer(2, _WIDTH, _HEADS).attention(torch.randn(_NODES, 2), _EDGES)


def _try_metric(metric: Callable[[Attention], Tensor]) -> Tensor:
    values = metric(_attention())
    found = list(values.shape) if isinstance(values, torch.Tensor) else type(values).__name__
    if found != (wanted := [_NODES, _HEADS]):
        raise UserError(f"a metric must return a tensor [N, heads], here {wanted}, not {found}")
    return values


def _try_rule(rule: Rule) -> list[Tensor]:
    """With a typical k and a typical threshold, of which a rule need take only one."""
    found = []
    for value in (2, 0.3):
        with suppress(Exception):  # `try_sparsifier` reports on the values that matter
            found.append(apply_rule(rule, [_attention(), _attention()], value))
    return found


_CASES: dict[Kind, SmallCase] = {
    "score": _try_score,
    "metric": _try_metric,
    "sparsifier": _try_rule,
}


def try_sparsifier(plugin: Plugin, value: float) -> None:
    """Check that a sparsifier works with a value that a plan will give it."""
    try:
        with isolated(torch.device("cpu")):
            apply_rule(plugin.entry, [_attention(), _attention()], value)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise UserError(
            f"the sparsifier {plugin.name} cannot be used with {value:g}: {cause}"
        ) from error
