"""Does attention help? A fair comparison of networks with and without it."""

from importlib import import_module
from typing import Any

_HOMES = {"SPACES": "recipes", "Recipe": "recipes", "Space": "recipes", "search_for": "search"}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that the command's help is instant."""
    if name not in _HOMES:
        raise AttributeError(f"module 'attncore.comparing' has no attribute {name!r}")
    return getattr(import_module(f"attncore.comparing.{_HOMES[name]}"), name)
