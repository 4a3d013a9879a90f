"""How the controls name a condition, and say what a comparison shows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from attncore.report.names import NOT_RUN, listed, name
from attncore.study.arms import Arm, metric
from attncore.study.chapter import Study
from attncore.study.claims import NEAR_UNIFORM
from attncore.study.verdicts import Check, Effect, effect

DISCREPANCY = metric("discrepancy_uniform")


def title(study: Study, arm: Arm) -> str:
    """The dataset, and whichever of the score, teacher's width and k vary for it."""
    own = study.arms.where(dataset=arm["dataset"])
    words = {"score": name(arm["score"]), "teacher_width": "width {}", "value": "top-{}"}
    varying = [w.format(arm[k]) for k, w in words.items() if arm[k] and len(own.each(k)) > 1]
    return ", ".join([name(arm["dataset"]), *varying])


def uniformity(arm: Arm) -> Check:
    return Check("", effect(arm, DISCREPANCY), below=NEAR_UNIFORM)


def lead(found: Effect) -> str:
    """A difference with its interval, in bold if that leaves out 0."""
    if not found.runs:
        return f"*{NOT_RUN}*"
    if found.obstacle:
        return f"{found.mean:+z.3f} ({found.obstacle})"
    mark = "**" * (Check("", found, above=0).holds is not None)
    return f"{mark}{found.mean:+z.3f}{mark} ({found.low:+.3f} to {found.high:+.3f})"


def by_outcome(checks: Iterable[tuple[str, Check]], phrases: Mapping[bool | None, str]) -> str:
    """A clause for each outcome that occurs: its phrase, and the labels of its checks."""
    groups: dict[str, list[str]] = {phrase: [] for phrase in phrases.values()}
    for label, check in checks:
        obstacle = check.effect.obstacle
        phrase = f"undecided ({obstacle}) for" if obstacle else phrases[check.holds]
        groups.setdefault(phrase, []).append(label)
    return "; ".join(f"{phrase} {listed(labels)}" for phrase, labels in groups.items() if labels)


def with_mean(label: str, check: Check, form: str = "+z.3f") -> tuple[str, Check]:
    return f"{label} ({check.effect.mean:{form}})" if check.effect.runs else label, check
