"""Finds the book's own code, ``book/experiments/``, in a checkout or in an installed wheel."""

import sys
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any

from attncore.files import book_root

_NAME = "attncore.experiments"


@cache
def experiments() -> Any:
    """That package, or ``None`` without a book. Importing it adds to the library's tables."""
    path = book_root() / "book" / "experiments" / "__init__.py"
    if not (path.is_file() and (spec := spec_from_file_location(_NAME, path)) and spec.loader):
        return None
    sys.modules[_NAME] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
