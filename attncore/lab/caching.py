"""Keep a slow function's results on disk."""

import pickle
import warnings
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

from attncore.files import cache_dir
from attncore.training.digest import digest
from attncore.training.snapshot import pack, unpack


def cached(function: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator that keeps results on disk, and computes them again if anything they use changes.

    That is the arguments, the code, and the globals, closures and helpers that the code reaches, as
    they are at each call. What it reads from files is not covered.
    """
    return update_wrapper(partial(_look_up, function), function, ("__name__", "__doc__"))


def _look_up(function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    from joblib import Memory

    try:
        code = digest(unpack(pack(function)))
    except (pickle.PicklingError, TypeError) as error:
        warnings.warn(f"{function.__name__} is not cached: {error}", stacklevel=2)
        return function(*args, **kwargs)
    call = Memory(cache_dir() / "analyses", verbose=0).cache(_call, ignore=["function"])
    return call(function, code, args, kwargs)


def _call(function: Callable[..., Any], code: str, args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)
