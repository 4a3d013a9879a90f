"""The sparse operations for each kind of device, and narrow dense products for the CPU."""

from functools import cache
from importlib import import_module
from types import ModuleType


@cache
def load(name: str) -> ModuleType:
    """Import one of these modules when it is first needed, since LLVM and Triton load slowly."""
    return import_module(f"{__name__}.{name}")
