"""The verdict on each claim, computed from the records."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

import pandas as pd

from attncore.report.exhibits import COLUMNS, Text, markdown_table
from attncore.report.names import counted, name, sentence
from attncore.study import verdicts
from attncore.study.chapter import Study
from attncore.study.claims import CLAIMS, Claim
from attncore.study.verdicts import Check

_ORDER = (verdicts.REPRODUCED, verdicts.PARTLY, verdicts.NOT_REPRODUCED, verdicts.INCONCLUSIVE)


@dataclass(frozen=True)
class Judgement:
    claim: Claim
    checks: list[Check]

    @property
    def verdict(self) -> str:
        return verdicts.verdict(self.checks)

    @property
    def evidence(self) -> str:
        """Such as "Of 9 checks: 6 hold, 3 fail", with a full stop."""
        ordered = sorted(self.checks, key=lambda check: (True, False, None).index(check.holds))
        tally = Counter(map(_outcome, ordered))
        plural = {"holds": "hold", "fails": "fail", "has one seed": "have one seed"}
        parts = [f"{n} {plural.get(word, word) if n > 1 else word}" for word, n in tally.items()]
        return f"Of {counted(len(self.checks), 'check')}: {', '.join(parts) or 'none applies'}."


def judge(study: Study) -> list[Judgement]:
    """The chapter's own claims, or for the introduction all of them."""
    claims = [c for c in CLAIMS if study.chapter in ("introduction", c.chapter)]
    return [Judgement(claim, list(claim.checks(study.arms))) for claim in claims]


def tally(judgements: list[Judgement]) -> str:
    counts = Counter(each.verdict for each in judgements)
    listed = ", ".join(f"{counts[verdict]} {verdict}" for verdict in _ORDER)
    return f"Of the paper's {counts.total()} claims: {listed}."


def status(study: Study) -> str:
    """How complete the chapter's runs are, and how to get the rest."""
    found, planned = study.counts
    profile = study.parameters.profile
    if found == planned:
        return f"From {counted(found, 'run')} at the `{profile}` profile."
    return (
        f"{found:,} of the {planned:,} runs that the `{profile}` profile plans here exist; "
        f"`attncore train {study.chapter}` makes the rest."
    )


def answer(study: Study) -> Text:
    """A chapter's first lines: whether each of the paper's claims in it held."""
    lines = [
        f"- **{sentence(each.verdict)}:** {each.claim.statement} <small>{each.evidence}</small>"
        for each in judge(study)
    ]
    return Text("\n".join(lines) + f"\n\n{status(study)}")


def scoreboard(study: Study) -> Text:
    judgements = judge(study)
    rows = [
        [
            f"[{each.claim.statement}]({each.claim.chapter}.ipynb) "
            f"<small>({each.claim.section})</small>",
            f'<b class="verdict {each.verdict.replace(" ", "-")}">{each.verdict}</b>'
            f"<br><small>{each.evidence}</small>",
        ]
        for each in judgements
    ]
    table = markdown_table(["Claim (the paper's section)", "Verdict"], rows)
    return Text(f"**{tally(judgements)}** {status(study)}\n\n{table}")


def evidence(study: Study) -> Text:
    """Each claim's criterion, and every check with its effect and interval."""
    parts = []
    for each in judge(study):
        rows = [[_label(c), _effect(c), _bounds(c), _outcome(c)] for c in each.checks]
        amended = f" *Amended:* {each.claim.amended}" if each.claim.amended else ""
        parts += [
            f"**{each.claim.statement}** Criterion: {each.claim.criterion}{amended} "
            f"Verdict: **{each.verdict}**.",
            markdown_table(["Check", "Effect (95% interval)", "Must be", "Outcome"], rows),
        ]
    return Text("\n\n".join(parts))


def frame(study: Study) -> pd.DataFrame:
    """``claims``: verdicts, with the share of checks that hold. ``claim_checks``: the effects."""
    rows, effects = [], []
    for each in judge(study):
        holding = sum(check.holds is True for check in each.checks) / max(len(each.checks), 1)
        runs = min((check.effect.runs for check in each.checks), default=0)
        rows.append(("claims", each.claim.name, each.verdict, math.nan, holding, math.nan, runs))
        effects += [
            ("claim_checks", each.claim.name, _label(c), math.nan, e.mean, math.nan, e.runs)
            for c in each.checks
            if (e := c.effect).runs
        ]
    return pd.DataFrame(rows + effects, columns=COLUMNS)


def _outcome(check: Check) -> str:
    if check.holds is None:
        return check.effect.obstacle.replace("one seed", "has one seed") or "too close to call"
    return "holds" if check.holds else "fails"


def _label(check: Check) -> str:
    return ", ".join(" ".join(map(name, part.split())) for part in check.label.split(", "))


def _effect(check: Check) -> str:
    effect = check.effect
    interval = f" ({effect.low:.3f} to {effect.high:.3f})" if effect.runs > 1 else ""
    return f"{effect.mean:.3f}{interval}" if effect.runs else ""


def _bounds(check: Check) -> str:
    if check.above == -check.below:
        return f"within ±{check.below:g}"
    sides = (("over", check.above), ("under", check.below))
    return " and ".join(f"{word} {bound:g}" for word, bound in sides if math.isfinite(bound))
