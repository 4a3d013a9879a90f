"""What a chapter's plan yields: conditions, each a spec with its seeds and labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from attncore.data.catalog import DATASETS
from attncore.errors import UserError
from attncore.lab.parameters import Parameters
from attncore.training.loading import try_sparsifier
from attncore.training.spec import Sparsifier, Spec
from attncore.training.students import BASELINES


class Unsuited(UserError):
    """A plan cannot use these datasets. Among other chapters, its chapter is then left out."""


@dataclass(frozen=True)
class Condition:
    spec: Spec
    seeds: int | None
    labels: dict[str, Any]

    @property
    def specs(self) -> list[Spec]:
        if self.seeds is None:
            return [self.spec]
        return [_seeded(self.spec, seed) for seed in range(self.seeds)]


def condition(spec: Spec, seeds: int | None = None, **labels: object) -> Condition:
    """The spec for the seeds 0, 1, ..., or else just as it is. Each label becomes a column."""
    return Condition(spec, seeds, labels)


def uniform_twin(spec: Spec) -> Spec:
    """The same network and recipe, with uniform attention."""
    plugins = tuple(each for each in spec.plugins if each.kind != "score")
    return replace(spec, score="uniform", scale_scores=False, plugins=plugins)


def sparsifier_grid(
    parameters: Parameters, top_k: Sequence[int], thresholds: Sequence[float] = ()
) -> Iterator[tuple[str, float]]:
    """Each sparsifying rule with each of its values: the reader's, or else these."""
    usual = ["top_k", "threshold"] if parameters.threshold or thresholds else ["top_k"]
    for rule in [name for name in parameters.sparsifiers if name not in BASELINES] or usual:
        values: Sequence[float] = parameters.k or top_k
        if rule == "threshold":
            values = parameters.threshold or thresholds or parameters.limits.thresholds
        for plugin in parameters.plugged("sparsifier", rule):
            values = parameters.k or parameters.threshold or top_k
            for value in values:
                try_sparsifier(plugin, value)
        yield from ((rule, value) for value in values)


def student_conditions(
    parameters: Parameters,
    student: Spec,
    seeds: int,
    edges: Sparsifier,
    *baselines: str,
    **labels: str,
) -> Iterator[Condition]:
    """The student on the teacher's edges, then on each baseline's equal number of edges."""
    plugins = student.plugins + parameters.plugged("sparsifier", edges.rule)
    asked = [name for name in parameters.sparsifiers if name in BASELINES]
    for baseline in dict.fromkeys(("", *baselines, *asked)):
        spec = replace(student, sparsifier=replace(edges, baseline=baseline), plugins=plugins)
        yield condition(spec, seeds, **labels)


def labels_of(spec: Spec) -> dict[str, Any]:
    """The labels that a run has unless its plan gives others."""
    entry = DATASETS.get(spec.dataset)
    labels = {name: getattr(spec, name) for name in ("dataset", "setting", "score", "model")}
    labels |= {"usual": entry is None or spec.setting == entry.usual, "variant": "", "sweep": ""}
    if not (edges := spec.sparsifier):
        return labels | {"method": "whole", "rule": "", "point": "", "teacher_width": 0}
    top = edges.rule.startswith("top_k")
    point = f"top-{edges.value}" if top else f"{edges.rule} {edges.value:g}"
    chosen = {"method": edges.method, "rule": edges.rule, "point": point}
    return labels | chosen | {"teacher_width": edges.teacher.width}


def _seeded(spec: Spec, seed: int) -> Spec:
    """Sets the seed of a run, and of its teacher if it has one."""
    edges = spec.sparsifier
    edges = edges and replace(edges, teacher=_seeded(edges.teacher, seed))
    return replace(spec, seed=seed, sparsifier=edges)
