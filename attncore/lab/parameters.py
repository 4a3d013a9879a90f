"""A chapter's parameters: checked before any work, then turned into specs."""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ValidationError, ValidationInfo, field_validator

from attncore.data.catalog import DATASETS, Dataset
from attncore.errors import UserError, one_of
from attncore.lab.paper import PROFILES, Budget, Profile, as_sage, family, paper_spec
from attncore.training import ranges
from attncore.training.devices import choose_device
from attncore.training.loading import load_plugin
from attncore.training.plugins import Kind, Plugin, entries
from attncore.training.ranges import Count
from attncore.training.spec import Spec

OVERRIDES = (
    *("dropout", "lr", "weight_decay", "width", "heads", "layers", "epochs", "patience"),
    *("stop_on", "normalize_features", "scale_scores"),
)
_WHERE = ("device", "jobs", "store")  # which change no result
SHARED = dict.fromkeys(  # the commands take these for any chapter
    ("profile", "datasets", "scores", "metrics", "seeds", *_WHERE, "use_published", *OVERRIDES)
)
_KINDS: dict[str, Kind] = {
    "datasets": "dataset",
    "scores": "score",
    "metrics": "metric",
    "sparsifiers": "sparsifier",
}
_FRACTIONS = ("dropout", "lr", "weight_decay", "threshold")
_MOST_COMBINATIONS = 100


def literal(value: object) -> object:
    """Text such as ``3``, ``false`` or ``[1, 2]`` as what it spells; anything else as it is."""
    if not isinstance(value, str):
        return value
    words = {"true": True, "false": False, "none": None, "null": None}
    try:
        return words[value.lower()] if value.lower() in words else ast.literal_eval(value.strip())
    except (ValueError, TypeError, SyntaxError):
        return value


def _numbers(value: object, info: ValidationInfo) -> list[object]:
    """A list, one value, or text such as ``0,0.3`` or ``[1, 2]``."""
    if isinstance(value, str):
        whole = re.search(r"\d,\d", value) and not re.search(r"[.\[(]|e-", value)
        if re.search(r"\d,0\d", value) or (whole and info.field_name in _FRACTIONS):
            raise ValueError(
                f"is {value}, where the comma could be a decimal mark or part a list; write a "
                "number as 0.001 or 1000, and a list as [0, 1]"
            )
        value = [literal(item) for item in re.findall(r"[^\s,\[\]()'\"]+", value)]
    return _listed(value.tolist() if isinstance(value, np.ndarray) else value)


def _listed(value: object) -> list[object]:
    items = list(value) if isinstance(value, list | tuple | range) else [value]
    if not items:
        raise ValueError("must not be empty; leave it out for the default")
    return items


_Value = TypeVar("_Value")
Several = Annotated[tuple[_Value, ...], BeforeValidator(_numbers)]


class Parameters(BaseModel, frozen=True, extra="forbid"):
    """``None``, or an empty tuple, leaves the choice to the chapter and the profile."""

    profile: str = "cpu"
    datasets: tuple[str, ...] = ()
    scores: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    sparsifiers: tuple[str, ...] = ()
    plugins: tuple[Plugin, ...] = ()  # those of the names above that are not built in
    seeds: Annotated[ranges.Seeds | None, BeforeValidator(literal)] = None
    device: str = "auto"
    jobs: Annotated[Count | None, BeforeValidator(literal)] = None
    store: Annotated[str | None, BeforeValidator(str)] = None
    use_published: bool = True
    given: dict[str, Any] = {}  # what differs from the parameters cell, as its variables get it

    k: Several[Count] = ()
    threshold: Several[ranges.Share] = ()
    teacher_width: Several[Count] = ()
    student: Literal["gat", "sage"] | None = None

    dropout: Several[ranges.Dropout] = ()
    lr: Several[ranges.Positive] = ()
    weight_decay: Several[ranges.NotNegative] = ()
    width: Several[Count] = ()
    heads: Several[Count] = ()
    layers: Several[ranges.Depth] = ()
    epochs: Several[Count] = ()
    patience: Several[Count] = ()
    stop_on: Several[ranges.StopOn] = ()
    normalize_features: Several[bool] = ()
    scale_scores: Several[bool] = ()

    @field_validator("profile", "student", mode="before")
    @classmethod
    def _in_lower_case(cls, value: object) -> object:
        return value.strip().lower() if isinstance(value, str) else value

    @field_validator("k", "threshold", "teacher_width", *OVERRIDES)
    @classmethod
    def _once_each(cls, values: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
        return tuple(dict.fromkeys(values))

    def model_post_init(self, _: object) -> None:
        one_of("the profile", self.profile, PROFILES)
        choose_device(self.device)
        if np.prod([float(len(v)) for v in self.swept.values()]) > _MOST_COMBINATIONS:
            raise UserError(f"a sweep may have at most {_MOST_COMBINATIONS} combinations")

    @property
    def limits(self) -> Profile:
        return PROFILES[self.profile]

    @property
    def overrides(self) -> dict[str, Any]:
        """Each override that is set, with its first value."""
        return {name: values[0] for name in OVERRIDES if (values := getattr(self, name))}

    @property
    def swept(self) -> dict[str, tuple[Any, ...]]:
        return {name: values for name in OVERRIDES if len(values := getattr(self, name)) > 1}

    @property
    def own(self) -> dict[str, Any]:
        """Those that a chapter defines itself, if they were changed."""
        return {k: v for k, v in self.given.items() if k not in NAMES}

    @property
    def changes(self) -> dict[str, Any]:
        """What differs from the published book, leaving out where the work is done and kept."""
        aside, fields = ("plugins", "given", *_WHERE), type(self).model_fields
        return {k: v for k, v in self if k not in aside and v != fields[k].default} | self.own

    @property
    def long_runs(self) -> bool:
        """Whether to plan the runs that take hours, which only the published recipe has."""
        changed = set(self.changes) - {"datasets", "scores", "seeds", "use_published"}
        return not changed and not self.plugins

    def but(self, **changes: object) -> Parameters:
        return self.model_copy(update=changes)

    def combinations(self) -> Iterator[tuple[str, Parameters]]:
        """Each point of the sweep, with a label such as "dropout 0.3"; empty if there is none."""
        for values in product(*self.swept.values()):
            point = dict(zip(self.swept, values, strict=True))
            label = ", ".join(f"{name} {value}".removesuffix(".0") for name, value in point.items())
            yield label, self.but(**{name: (value,) for name, value in point.items()})

    def plugged(self, kind: Kind, *names: str) -> tuple[Plugin, ...]:
        return tuple(each for each in self.plugins if each.kind == kind and each.name in names)

    def dataset(self, name: str) -> Dataset:
        return entries("dataset", DATASETS, self.plugins)[name]

    def gat(
        self, dataset: str, setting: str | None = None, score: str = "concat", width: int = 0
    ) -> Spec:
        """The paper's GAT within the profile's budget, and then the reader's overrides."""
        own = self.plugged("dataset", dataset) + self.plugged("score", score)
        spec = paper_spec(dataset, setting, score, own + self.plugged("metric", *self.metrics))
        spec = _within(spec, self.limits.budgets[family(spec)])
        spec = replace(spec, **self.limits.changes.get(family(spec), {}).get(score, {}))
        return _with_width(self._overridden(spec), width)

    def sage(self, dataset: str) -> Spec:
        """The paper's GraphSAGE, in the same way."""
        spec = as_sage(paper_spec(dataset, plugins=self.plugged("dataset", dataset)))
        max_graphs = self.limits.budgets[family(spec)].max_graphs
        spec = replace(_within(spec, self.limits.budgets["sage"]), max_graphs=max_graphs)
        return self._overridden(spec)

    def longer(self, spec: Spec) -> Spec:
        """The same run with the profile's second, higher cap on epochs, unless a reader set one."""
        epochs = self.limits.longer.get("sage" if spec.model == "sage" else family(spec))
        return replace(spec, epochs=self.overrides.get("epochs") or epochs or spec.epochs)

    def seed_count(self, spec: Spec, extended: bool = False) -> int:
        """The reader's number, or the profile's. ``extended`` adds those that decide a claim."""
        more = self.limits.more_seeds.get(family(spec), {}) if extended else {}
        return self.seeds or more.get(spec.score, self.limits.budgets[family(spec)].seeds)

    def comparison_seeds(self, spec: Spec) -> int:
        """The smaller number for a student or a control, which has many conditions."""
        return self.seeds or min(self.seed_count(spec), self.limits.comparison_seeds)

    def _overridden(self, spec: Spec) -> Spec:
        changes = self.overrides
        if spec.score not in ("dot", "general"):
            changes.pop("scale_scores", None)
        width, depth = changes.pop("width", 0), changes.pop("layers", len(spec.heads))
        hidden = changes.pop("heads", spec.heads[0]) if spec.model == "gat" else 1
        changes["heads"] = (hidden,) * (depth - 1) + spec.heads[-1:]
        if spec.residual_layers:  # the first layers that have no residual stay without
            changes["residual_layers"] = max(spec.residual_layers + depth - len(spec.heads), 0)
        return _with_width(replace(spec, **changes), width)


NAMES = set(Parameters.model_fields) - {"plugins", "given"}


def _with_width(spec: Spec, width: int) -> Spec:
    """A score that the recipe makes narrower than concat stays narrower by the same factor."""
    if not width:
        return spec
    own, concat = (
        paper_spec(spec.dataset, spec.setting, score, spec.plugins).width
        for score in (spec.score, "concat")
    )
    return replace(spec, width=max(width * own // concat, 1))


def _within(spec: Spec, budget: Budget) -> Spec:
    spec = replace(spec, epochs=budget.epochs, max_graphs=budget.max_graphs)
    return _with_width(spec, budget.width)


def parse(values: Mapping[str, Any], defaults: Mapping[str, Any] = SHARED) -> Parameters:
    """Check values from Python, a notebook or a command line, where any of them may be text.

    ``defaults`` holds the names that are allowed, as a chapter's parameters cell sets them.
    """
    for name in values:
        if name not in defaults:
            raise UserError(f"there is no parameter {name!r}; choose from {', '.join(defaults)}")
    typed = {name: _typed(name, value) for name, value in sorted(values.items())}
    changed = {name: value for name, value in typed.items() if repr(value) != repr(defaults[name])}
    usual = {k: v for k, v in {**defaults, **values}.items() if k in NAMES}
    chosen = {name: value for name, value in usual.items() if literal(value) is not None}
    plugins: list[Plugin] = []
    for name in (name for name in _KINDS if name in chosen):
        found = list(
            dict.fromkeys(load_plugin(_KINDS[name], *item) for item in _items(name, chosen[name]))
        )
        plugins += [each for each in found if isinstance(each, Plugin)]
        chosen[name] = [each.name if isinstance(each, Plugin) else each for each in found]
        if len(set(chosen[name])) < len(found):
            raise UserError(f"two {name} have one name; name them, as in {{'a': ..., 'b': ...}}")
    try:
        return Parameters(**chosen, plugins=tuple(plugins), given=changed)
    except ValidationError as error:
        raise ranges.explained(error) from None


def _typed(name: str, value: object) -> object:
    """As a notebook's variable holds it. A folder stays text, as does a usual parameter's list."""
    listed = name in NAMES and isinstance(value, str) and "," in value
    return value if listed or name == "store" else literal(value)


def _items(name: str, value: object) -> list[tuple[Any, str | None]]:
    """Names, addresses and objects, each with the name that a dict gives it."""
    if isinstance(value, str):  # spaces part names, but may be inside a path
        pieces = (piece.strip(" []()'\"") for piece in value.split(","))
        value = [word for piece in pieces for word in ([piece] if ":" in piece else piece.split())]
    items = list(value) if isinstance(value, list | tuple) else [value]
    if not items:
        raise UserError(f"{name} must not be empty; leave it out for the default")
    if name == "datasets" and len(items) > 1 and all(hasattr(i, "edge_index") for i in items):
        return [(items, None)]  # the graphs of one dataset
    named = [item if isinstance(item, dict) else {None: item} for item in items]
    return [(item, key) for each in named for key, item in each.items()]
