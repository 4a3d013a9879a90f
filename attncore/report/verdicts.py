"""The verdict on each claim, computed from the records, in words."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import pandas as pd

from attncore.report import printing
from attncore.report.chapter import Report
from attncore.report.exhibits import Exhibit
from attncore.report.provenance import status
from attncore.report.words import Text, counted, folded, listed, markdown_table, plain, sentence
from attncore.study import verdicts
from attncore.study.claims import CLAIMS, Claim
from attncore.study.names import joined, name
from attncore.study.study import Study
from attncore.study.verdicts import Check

_ORDER = (verdicts.REPRODUCED, verdicts.PARTLY, verdicts.NOT_REPRODUCED, verdicts.INCONCLUSIVE)


@dataclass(frozen=True)
class Judgement:
    claim: Claim
    checks: list[Check]
    on_sparsified: list[Check]

    @property
    def verdict(self) -> str:
        return verdicts.verdict(self.checks)

    @property
    def evidence(self) -> str:
        """Such as "Of 9 checks: 6 hold, 3 fail", and what would decide an open claim."""
        ordered = sorted(self.checks, key=lambda check: (True, False, None).index(check.holds))
        plural = {"holds": "hold", "fails": "fail", "has one seed": "have one seed"}
        tally = Counter(map(_outcome, ordered)).items()
        parts = [f"{n} {plural.get(word, word) if n > 1 else word}" for word, n in tally]
        words = f"Of {counted(len(self.checks), 'check')}: {', '.join(parts)}."
        if self.verdict == verdicts.INCONCLUSIVE and (n := verdicts.runs_to_decide(self.checks)):
            runs = f"about {n:,}" if math.isfinite(n) else "over 10,000"
            words += f" At today's means and spreads, {runs} runs a side would decide it."
        if self.on_sparsified:
            words += f" On sparsified test graphs: {verdicts.verdict(self.on_sparsified)}."
        return words


@lru_cache(maxsize=4)
def judge(study: Study) -> list[Judgement]:
    """The claims that the study tests: its chapter's own, or for the introduction all."""
    found = []
    for claim in (each for each in CLAIMS if study.chapter in ("introduction", each.chapter)):
        if own := study.beside(claim.chapter):
            found.append(
                Judgement(claim, _swept(own, claim.checks), _swept(own, claim.on_sparsified))
            )
    return [each for each in found if each.checks]


def _swept(study: Study, checks: Callable[[Study], Iterable[Check]] | None) -> list[Check]:
    return [
        replace(check, label=joined(check.label, sweep))
        for sweep, point in study.parameters.combinations()
        for check in (
            checks(Study(study.chapter, point, study.store) if sweep else study) if checks else ()
        )
    ]


def tally(judgements: list[Judgement]) -> str:
    counts = Counter(each.verdict for each in judgements)
    which = f"the paper's {len(CLAIMS)} claims"
    which = (
        which if counts.total() == len(CLAIMS) else f"the {counted(counts.total(), 'claim')} tested"
    )
    return f"Of {which}: {', '.join(f'{counts[verdict]} {verdict}' for verdict in _ORDER)}."


def scope(study: Study) -> str:
    """What the verdicts rest on."""
    chosen = study.parameters.datasets + study.parameters.scores
    words = f"The verdicts speak only of what was run here: {listed(map(name, chosen))}. "
    return words * bool(chosen) + status(study)


def answer(study: Study) -> Text:
    """A chapter's first lines: whether each of the paper's claims in it held."""
    lines = [f"- {_badge(each.verdict)} {each.claim.statement}" for each in judge(study)]
    if not lines:
        return Text(f"These runs test none of the paper's claims. {status(study)}")
    claims = "\n".join(lines)
    return Text(
        f"What the paper says, and our verdict:\n\n{claims}\n\n<small>{scope(study)}</small>"
    )


def evidence(study: Study) -> Text:
    """Each claim's criterion, and every check with its effect and interval."""
    parts, numbers = [], []
    for each in judge(study):
        amended = f" *Amended:* {each.claim.amended}" if each.claim.amended else ""
        where = (
            each.claim.section
            if each.claim.section[0].islower()
            else f"section {each.claim.section}"
        )
        words = f"From the paper's {where}. *Criterion:* {each.claim.criterion}{amended}"
        more = [words, _checks(each.checks)]
        if each.on_sparsified:
            more += ["On sparsified test graphs:", _checks(each.on_sparsified)]
        parts += [
            f"{_badge(each.verdict)} **{each.claim.statement}** {each.evidence}",
            folded("The criterion, and each check", "\n\n".join(more)),
        ]
        numbers += [
            (each.claim.name, c.label, c.effect.mean, c.effect.low, c.effect.high, _outcome(c))
            for c in each.checks
        ]
    if not parts:
        return Text("These runs test none of the paper's claims.")
    frame = pd.DataFrame(numbers, columns=["claim", "check", "effect", "low", "high", "outcome"])
    grid = frame.set_index("claim").rename_axis(None)
    grid = grid.map(lambda v: v if isinstance(v, str) else "" if pd.isna(v) else f"{v:z.3f}")
    files = {"csv": printing.csv(frame), "tex": printing.latex(grid, "Each claim's checks.", "")}
    return Text("\n\n".join(parts), files)


def scoreboard(study: Report) -> Exhibit:
    """Its numbers are the share of a claim's checks that hold, and the fewest runs behind any."""
    judgements, rows, numbers = judge(study), [], []
    for each in judgements:
        holding = sum(check.holds is True for check in each.checks) / len(each.checks)
        runs = min(check.effect.runs for check in each.checks)
        numbers.append((each.claim.name, each.verdict, holding, runs))
    for each in sorted(judgements, key=lambda each: _ORDER.index(each.verdict)):
        link = f"[evidence]({each.claim.chapter}.ipynb#the-evidence-for-each-verdict)"
        rows.append([f"{each.claim.statement} <small>({link})</small>", _badge(each.verdict)])
    body = markdown_table(["What the paper says", "Verdict"], rows)
    return _exhibit(study, numbers, f"**{tally(judgements)}** {scope(study)}", body)


def _badge(verdict: str) -> str:
    return f'<b class="verdict {verdict.replace(" ", "-")}">{sentence(verdict)}</b>'


def checks(study: Report) -> Exhibit:
    """Its numbers are each check's effect."""
    numbers = [
        (each.claim.name, check.label, check.effect.mean, check.effect.runs)
        for each in judge(study)
        for check in each.checks
    ]
    return _exhibit(
        study, numbers, "Every check of every claim.", "Each chapter ends with its own."
    )


def _exhibit(
    study: Report, numbers: list[tuple[str, str, float, int]], caption: str, body: str
) -> Exhibit:
    frame = pd.DataFrame(numbers, columns=["claim", "label", "value", "runs"]).dropna()
    table = study.table(frame, "claim", "label", caption=caption)
    return replace(
        table, cells=table.cells.assign(runs=frame["runs"].to_numpy()), body=body, small_print=str
    )


def _checks(checks: list[Check]) -> str:
    rows = [[plain(c.label), _effect(c), _bounds(c), _outcome(c)] for c in checks]
    return markdown_table(["Check", "Effect (interval)", "Must be", "Outcome"], rows)


def _outcome(check: Check) -> str:
    if check.holds is None:
        return check.obstacle.replace("one seed", "has one seed") or "too close to call"
    return "holds" if check.holds else "fails"


def _effect(check: Check) -> str:
    effect = check.effect
    interval = f" ({effect.low:.3f} to {effect.high:.3f})" if effect.runs > 1 else ""
    return f"{effect.mean:.3f}{interval}" if effect.runs else ""


def _bounds(check: Check) -> str:
    if check.above == -check.below:
        return f"within ±{check.below:g}"
    sides = (("over", check.above), ("under", check.below))
    return " and ".join(f"{word} {bound:g}" for word, bound in sides if math.isfinite(bound))
