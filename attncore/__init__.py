"""Measure what a graph attention network's attention does, and sparsify graphs with it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from attncore import datasets, metrics, nn, plot, sparsify
    from attncore.attention import Attention
    from attncore.comparing.compare import compare, leakage
    from attncore.gains import gain
    from attncore.lab.frames import records
    from attncore.lab.study import open_study
    from attncore.nn.accelerate import accelerate
    from attncore.probing.ablation import ablate
    from attncore.probing.audit import Audit, audit
    from attncore.probing.capture import capture
    from attncore.probing.explanation import agreement, faithfulness
    from attncore.probing.interception import register_reader
    from attncore.probing.intervention import intervene, uniform
    from attncore.probing.watch import watch

__version__ = "0.2.0"
__all__ = [
    "Attention",
    "Audit",
    "ablate",
    "accelerate",
    "agreement",
    "audit",
    "capture",
    "compare",
    "datasets",
    "faithfulness",
    "gain",
    "intervene",
    "leakage",
    "metrics",
    "nn",
    "open_study",
    "plot",
    "records",
    "register_reader",
    "sparsify",
    "uniform",
    "watch",
]

# Each name is imported on first use, so the metrics never load pandas, LLVM or PyG.
_MODULES = ("comparing", "datasets", "metrics", "nn", "plot", "sparsify", "transforms")
_HOMES = {
    "compare": "comparing.compare",
    "leakage": "comparing.compare",
    "Attention": "attention",
    "Audit": "probing.audit",
    "ablate": "probing.ablation",
    "agreement": "probing.explanation",
    "accelerate": "nn.accelerate",
    "audit": "probing.audit",
    "capture": "probing.capture",
    "faithfulness": "probing.explanation",
    "gain": "gains",
    "intervene": "probing.intervention",
    "open_study": "lab.study",
    "records": "lab.frames",
    "register_reader": "probing.interception",
    "uniform": "probing.intervention",
    "watch": "probing.watch",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"attncore.{name}")
    if name in _HOMES:
        return getattr(import_module(f"attncore.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'attncore' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
