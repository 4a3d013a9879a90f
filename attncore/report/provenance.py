"""The small print under an exhibit: its profile, its runs, and its departures from the paper."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from attncore.report.names import DAGGER, NOT_RUN, counted, listed, name, setting, task
from attncore.study.arms import Arm
from attncore.study.profiles import departures
from attncore.study.recipes import LIGHT_WIDTHS


def provenance(profile: str, arms: Sequence[Arm], with_counts: bool) -> str:
    """All of it is read from the records. A table gives its own counts."""
    if not arms:
        return "Counted from the data files."
    ran = [arm for arm in arms if arm.records]
    words = [f"Profile `{profile}`."]
    if with_counts and ran:
        words.append(f"Runs: {_counts(ran)}.")
    if with_counts and (waiting := [arm for arm in arms if not arm.found]):
        which = dict.fromkeys(f"{task(arm)} ({name(arm['score'])})" for arm in waiting)
        words.append(f"Wholly or partly {NOT_RUN}: {'; '.join(which)}.")
    if with_counts and (diverged := sum(arm.diverged for arm in arms)):
        words.append(f"**{counted(diverged, 'run')} diverged** and cannot be drawn.")
    if ran:
        words.append(f"Departures from the paper's recipe: {_departures(ran) or 'none'}.")
    if improving := dict.fromkeys(task(arm) for arm in ran if arm.unconverged):
        words.append(f"{DAGGER} Still improving at the epoch cap: {'; '.join(improving)}.")
    return " ".join(words)


def _counts(arms: Sequence[Arm]) -> str:
    counts: dict[str, set[int]] = {}
    for arm in arms:
        counts.setdefault(setting(arm), set()).add(len(arm.records))
    spans: dict[str, list[str]] = {}
    for where, each in counts.items():
        spans.setdefault(f"{min(each)}" + f" to {max(each)}" * (len(each) > 1), []).append(where)
    return "; ".join(
        f"{span}{' each' * (len(where) > 1)} on {listed(where)}" for span, where in spans.items()
    )


def _departures(arms: Sequence[Arm]) -> str:
    """Each change with its datasets, and with their scores if it is not made for all of them."""
    table5 = any(arm.specs[0].model == "sage" for arm in arms)
    scores: dict[str, set[str]] = {}
    found: dict[str, dict[str, dict[str, None]]] = {}
    for arm in arms:
        for where, kind, changes in _changes(arm, table5):
            scores.setdefault(where, set()).add(kind)
            for change in changes:
                found.setdefault(change, {}).setdefault(where, {})[kind] = None

    def places(kinds: dict[str, dict[str, None]]) -> str:
        return ", ".join(
            where + f" with {listed(list(each))}" * (set(each) != scores[where])
            for where, each in kinds.items()
        )

    return "; ".join(f"{change} ({places(kinds)})" for change, kinds in found.items())


def _changes(arm: Arm, table5: bool) -> Iterator[tuple[str, str, list[str]]]:
    """For the arm's own model and for its teacher. Table 5's narrow teachers are the paper's."""
    own = arm.records[0].spec
    for spec, teaches in ((own, arm["method"] == "teacher"), (own.teacher, True)):
        if spec:
            for_sage = table5 if spec is own else own.model == "sage"
            light = teaches and for_sage and spec.width in LIGHT_WIDTHS
            changes = [c for c in departures(spec) if not (light and c.startswith("width"))]
            kind = name(arm["score"] if spec.model == "gat" else spec.model)
            yield name(spec.dataset) + " teacher" * teaches, kind, changes
