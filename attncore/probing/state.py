"""Find a model's modules, and put back whatever running them changes."""

import random
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.random import fork_rng

_RANDOM = re.compile(
    "rand|bernoulli|multinomial|normal_?$|uniform_|poisson|exponential_|gumbel|gamma$|dirichlet"
    "|binomial|cauchy_|geometric_|rrelu|dropout"
)


def named_modules(model: nn.Module) -> dict[nn.Module, str]:
    """Each module's path, in the order of definition, with those that a list or dict hides."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    paths: dict[nn.Module, str] = {}

    def visit(module: nn.Module, *steps: object) -> None:
        shown = [str(step) for step in steps if step not in ("_modules", "_orig_mod")]
        path = ".".join(step.strip("<>").replace("___", "__") for step in shown)  # as to_hetero's
        paths[module] = path or type(module).__name__
        for attribute, held in vars(module).items():
            if isinstance(held, list | tuple | dict):
                for key, item in held.items() if isinstance(held, dict) else enumerate(held):
                    if isinstance(item, nn.Module) and item not in paths:
                        visit(item, *steps, attribute, key)

    visit(model)
    return paths


def parameters(model: nn.Module, lazy: bool = False) -> list[nn.Parameter]:
    """The parameters that have values, or else the lazy ones; also those of hidden modules."""
    held = (each for module in named_modules(model) for each in module.parameters(recurse=False))
    return [each for each in held if nn.parameter.is_lazy(each) == lazy]


def fingerprint(model: nn.Module) -> int:
    """A checksum of the parameters, which tells one trained model from another."""
    sums = (zlib.crc32(p.detach().cpu().float().numpy().tobytes()) for p in parameters(model))
    return hash(tuple(sums))


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode; then put back modes, attributes, lists, dicts, buffers and random state."""
    modules = list(named_modules(model))
    held = [each for module in modules for each in (vars(module), *vars(module).values())]
    lists = [(each, list(each)) for each in held if isinstance(each, list)]
    dicts = [(each, dict(each)) for each in held if isinstance(each, dict)]
    buffers = [each for module in modules for each in module.buffers(recurse=False)]
    saved = [(each, each.clone()) for each in buffers if not nn.parameter.is_lazy(each)]
    try:
        for module in modules:
            module.eval()
        gpus = {each.device for each in model.parameters() if each.is_cuda}
        with ExitStack() as undo, _ForkAtFirstDraw(partial(undo.enter_context, fork_rng(gpus))):
            yield
    finally:
        for mapping, entries in dicts:
            if not _same([*mapping, *mapping.values()], [*entries, *entries.values()]):
                mapping.update(entries)  # never empty meanwhile, as another thread may read it
                for key in mapping.keys() - entries.keys():
                    del mapping[key]
        for sequence, items in lists:
            if not _same(sequence, items):  # some subclasses refuse any change
                sequence[:] = items
        for buffer, value in saved:
            if buffer.layout == torch.strided and not torch.equal(buffer, value):
                buffer.data.copy_(value)


@contextmanager
def restoring(model: nn.Module) -> Iterator[None]:
    """``evaluating``, for a user's code: also put back parameters, gradients and all generators."""
    held, python, numpy = parameters(model), random.getstate(), np.random.get_state()
    saved = [(each, each.detach().clone(), each.grad) for each in held]
    try:
        for each in held:
            each.grad = None
        with fork_rng({p.device for p in held if p.is_cuda}), evaluating(model):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        for each, value, gradient in saved:
            each.data.copy_(value)
            each.grad = gradient


def _same(now: list[object], before: list[object]) -> bool:
    return list(map(id, now)) == list(map(id, before))


@dataclass(eq=False)
class _ForkAtFirstDraw(TorchFunctionMode):
    """If this thread draws no random number, the draws of other threads must stand."""

    fork: Callable[[], object] | None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        draws = _RANDOM.search(getattr(func, "__name__", "")) and kwargs.get("training", True)
        if draws and self.fork:
            self.fork()
            self.fork = None
        return func(*args, **kwargs)
