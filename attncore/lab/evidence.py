"""A claim's verdict on a study, and how a page shows the evidence for it."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from attncore.lab.claims import Check, Claim, verdict
from attncore.lab.exhibits import OVERTURNED, Contrast, Exhibit
from attncore.markup import counted, folded, markdown_table, number, plain

_PLURAL = {"holds": "hold", "fails": "fail"}


@dataclass(frozen=True)
class Judgement:
    name: str
    claim: Claim
    checks: list[Check]
    also: dict[str, list[Check]]  # the checks of the claim's other readings

    @property
    def verdict(self) -> str:
        return verdict(self.checks)

    @property
    def badge(self) -> str:
        """The verdict as HTML that the site's style sheet colours."""
        word = self.verdict
        return f'<b class="verdict {word.replace(" ", "-")}">{word.capitalize()}</b>'


def evidence(judgements: list[Judgement], published: Mapping[str, Judgement]) -> Exhibit:
    """Each claim's verdict and criterion, and every check with its effect and interval."""
    rows = [
        (j.claim.statement, c.label, c.effect.mean, c.effect.low, c.effect.high, c.outcome)
        for j in judgements
        for c in j.checks
    ]
    numbers = pd.DataFrame(rows, columns=["claim", "check", "effect", "low", "high", "outcome"])
    told = [_told(each, published.get(each.name)) for each in judgements]
    tested = {each.name for each in judgements}
    untested = (each.claim.statement for name, each in published.items() if name not in tested)
    told += [f"**Not tested:** {statement}" for statement in untested]
    body = "\n\n".join(told) if judgements else "These runs test none of the chapter's claims."
    beside = [_compared(j, published[j.name]) for j in judgements if j.name in published]
    return Exhibit("", numbers, body=body, verdicts=beside)


def _compared(yours: Judgement, book: Judgement) -> Contrast:
    """With the numbers of checks, since a verdict may move only because some were left out."""
    a, b = (f"{j.badge} <small>{counted(len(j.checks), 'check')}</small>" for j in (yours, book))
    return Contrast(yours.claim.statement, a, b, OVERTURNED * (yours.verdict != book.verdict))


def _told(found: Judgement, published: Judgement | None) -> str:
    claim = found.claim
    tally = Counter(check.outcome for check in found.checks).most_common()
    words = [f'<span id="claim-{found.name}"></span>{found.badge}: {claim.statement}']
    if published:
        same = "also " if published.verdict == found.verdict else ""
        words.append(f"The published verdict is {same}*{published.verdict}*.")
    counts = [f"{n} {outcome if n == 1 else _PLURAL.get(outcome, outcome)}" for outcome, n in tally]
    words.append(f"<small>Its checks: {', '.join(counts)}.</small>")
    words += [f"{reading}: {verdict(checks)}." for reading, checks in found.also.items()]
    if claim.narrow and not published:
        words.append(f"*A narrow verdict:* {claim.narrow}")
    criterion = [
        claim.source and f"From the paper's {claim.source}.",
        f"*Criterion:* {claim.criterion}",
        claim.amended and f"*Amended:* {claim.amended}",
    ]
    more = [" ".join(filter(None, criterion)), _checks(found.checks)]
    more += [f"{reading}:\n\n{_checks(checks)}" for reading, checks in found.also.items()]
    return " ".join(words) + "\n\n" + folded("The criterion, and each check", "\n\n".join(more))


def _checks(checks: list[Check]) -> str:
    rows = [[plain(c.label), _effect(c), _bounds(c), c.outcome] for c in checks]
    return markdown_table(["Check", "Effect (interval)", "Must be", "Outcome"], rows)


def _effect(check: Check) -> str:
    effect = check.effect
    interval = f" ({effect.low:.3f} to {effect.high:.3f})" if effect.runs > 1 else ""
    return number(effect.mean, ".3f") + interval if effect.runs else ""


def _bounds(check: Check) -> str:
    if check.above == -check.below:
        return f"within ±{check.below:g}"
    sides = (("over", check.above), ("under", check.below))
    return " and ".join(f"{word} {bound:g}" for word, bound in sides if math.isfinite(bound))
