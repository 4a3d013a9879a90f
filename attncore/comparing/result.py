"""What a comparison found: each run's score, each model's gain, and the verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from attncore import gains
from attncore.comparing import reports, sentences
from attncore.comparing.predictions import Predictor
from attncore.errors import UserError, one_of
from attncore.intervals import Interval, interval
from attncore.scoring import direction
from attncore.training.by_item import tested_in
from attncore.training.compared import SIZES
from attncore.training.plugins import Plugin
from attncore.training.records import Record


@dataclass(frozen=True)
class Contender:
    """One model of a comparison: a built-in arm, or a user's own, or that with uniform weights."""

    name: str
    attends: bool | None  # None if it may have attention that could not be read
    meaning: str = ""
    plugin: Plugin | None = None
    sizes: tuple[str, ...] = SIZES  # those of a recipe that it can be given
    twin_of: str = ""
    unread: tuple[str, ...] = ()


@dataclass(frozen=True)
class Difference:
    """By how much ``model`` beats ``rival`` on the same items. Above 0 is better for ``model``."""

    model: str
    rival: str
    gain: float
    low: float
    high: float
    verdict: str
    doubt: str = ""  # why an interval that excludes 0 was not enough for a verdict


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of ``attncore.compare``. Print it for the whole answer.

    Attributes:
        reading: sentences: the task, the classes, the unused labels, the features, the edges and
            the split.
        runs: a row for each ``model`` and ``split``: ``metric``, ``test``, ``validation``,
            ``parameters``, the recipe, ``epochs``, ``converged`` and ``seconds``. ``blind`` is the
            score of a guess that ignores the input, and ``drift`` is what a run gained in its last
            quarter if the cap ended it.
        leakage: the table of ``attncore.leakage``.
    """

    runs: pd.DataFrame
    contenders: Sequence[Contender]
    records: Mapping[str, Sequence[Record]]  # each model's, by split
    margin: float | None = None
    leakage: pd.DataFrame = field(default_factory=lambda: pd.DataFrame({"leaks": []}, dtype=bool))
    reading: Sequence[str] = ()
    predictor: Predictor | None = None
    arguments: Mapping[str, str] = field(default_factory=dict)  # as typed, for a call to suggest

    @property
    def metric(self) -> str:
        """The name of the score."""
        return self.runs["metric"].iloc[0]

    @property
    def higher_is_better(self) -> bool:
        return direction(self.metric) > 0

    @property
    def verdict(self) -> str:
        """``helps``, ``equivalent``, ``hurts`` or ``unclear``."""
        return self.headline().verdict

    def best(self, attends: bool, but: str = "") -> str:
        """The model with or without attention that is best on validation; empty if none is."""
        return self.best_of([c.name for c in self.contenders if c.attends is attends], but)

    def best_of(self, names: Sequence[str], but: str = "") -> str:
        """The one of these models that is best on validation. The first wins a tie."""
        return max((name for name in names if name != but), key=self.validation.get, default="")

    @cached_property
    def validation(self) -> pd.Series:
        """Each model's mean score on the validation items of split 0, signed so more is better."""
        found = {
            name: [each["scores"]["validation"] for each in records if each.fields.get("chooses")]
            for name, records in self.records.items()
        }
        means = pd.Series(
            {name: pd.Series(each, dtype=float).mean() for name, each in found.items()}
        )
        return (direction(self.metric) * means).fillna(-math.inf)

    def headline(self, comparisons: int = 1) -> Difference:
        """The verdict's pair: the best model with attention against the best without."""
        return self._difference(self.best(True), self.best(False), comparisons)

    def bounds(self) -> tuple[Difference, Difference]:
        """The pairs whose ``low`` and ``high`` bound what attention adds, if validation erred.

        The first is the chosen model with attention against its hardest rival without. The second
        is the model with attention that could gain most over the chosen rival.
        """
        ours, rival = self.best(True), self.best(False)
        lows = [self.gain(ours, each.name) for each in self.contenders if each.attends is False]
        highs = [self.gain(each.name, rival) for each in self.contenders if each.attends]
        chosen = self.headline()  # first, so that it stands if it or the others have no interval
        least = min([chosen, *lows], key=lambda each: each.low)
        return least, max([chosen, *highs], key=lambda each: each.high)

    def gain(self, model: str, rival: str, comparisons: int = 1) -> Difference:
        """Any two models' ``gain``, ``low``, ``high``, ``verdict`` and any ``doubt``.

        A gain above 0 favours ``model``. ``comparisons`` widens the interval for that many.
        """
        for name in (model, rival):
            one_of("a model", name, self.records)
        return self._difference(model, rival, comparisons)

    @cached_property
    def gains(self) -> pd.DataFrame:
        """Each model's ``gain`` over its ``rival``, with the intervals widened to hold together.

        An arm with fixed weights faces ``none``, a twin faces its model, and any other faces the
        best other model without attention.
        """
        count = len(self.contenders)
        rows = [self._difference(each.name, self._rival(each), count) for each in self.contenders]
        return pd.DataFrame(map(asdict, rows))

    def interval(self, model: str, rival: str, comparisons: int = 1) -> Interval:
        """A gain's interval, with the two parts of its variance."""
        runs = zip(self.records.get(model, ()), self.records.get(rival, ()), strict=False)
        pairs, sizes = [], {}
        for ours, theirs in runs:
            if (a := tested_in(ours)) and (b := tested_in(theirs)):
                pairs.append((a, b))
                sizes[ours["data"]] = a.counts.sum()  # a split counts once, however often it ran
        if not pairs:
            return Interval(math.nan)
        found = gains.paired(self.metric, pairs, sum(sizes.values()), comparisons)
        return found if len(pairs) >= sentences.LEAST_RUNS else Interval(found.mean)

    def margin_over(self, rival: str) -> float:
        """The largest gain over that model that is too small to matter."""
        usual = gains.usual_margin(self.metric, self._runs_of(rival)["test"].mean())
        return usual if self.margin is None else self.margin

    def has_learnt(self, model: str) -> bool:
        """Whether its runs clearly beat a guess that ignores the input."""
        runs = self._runs_of(model)
        return interval((direction(self.metric) * (runs["test"] - runs["blind"])).dropna()).low > 0

    @property
    def advised(self) -> str:
        """The best model without attention, unless the best with it helps.

        It is also that one if the verdict is unclear, but it leads by over the margin both on
        validation and on the test items.
        """
        found = self.headline()
        if not (found.model and found.rival):
            return self.best_of(list(self.records))
        lead = min(self.validation[found.model] - self.validation[found.rival], found.gain)
        promising = found.verdict == "unclear" and lead > self.margin_over(found.rival)
        return found.model if found.verdict == "helps" or promising else found.rival

    @property
    def answer(self) -> list[str]:
        """Sentences on any leak, whether attention helps, and whether the graph does."""
        return sentences.answer(self)

    @property
    def advice(self) -> list[str]:
        """Sentences on which model to use, and what would sharpen an unclear answer."""
        return sentences.advice(self)

    @property
    def cautions(self) -> list[str]:
        """What a reader should know to weigh the result."""
        return sentences.cautions(self)

    @property
    def table(self) -> pd.DataFrame:
        """``gains``, with each model's mean test score, its deviation and its recipe."""
        by_model = self.runs.groupby("model", sort=False)
        recipe = ["parameters", "backbone", "layers", "width", "dropout", "lr", "weight_decay"]
        scores = by_model["test"].agg(["mean", "std", "count"]).rename(columns={"count": "splits"})
        scores.insert(0, "metric", self.metric)
        scores.insert(1, "higher_is_better", self.higher_is_better)
        found = scores.join(self.gains.set_index("model")).join(by_model[recipe].first())
        return found.reset_index()

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """``model``, ``split``, ``item``, ``label`` and ``prediction``, for each tested item.

        For two classes, the prediction is the second one's probability. Several labels each have a
        row, under ``output``.
        """
        found = [
            self._predictor.tested(record).assign(model=name)
            for name, records in self.records.items()
            for record in records
            if not record.diverged
        ]
        frame = pd.concat(found, ignore_index=True)
        return frame[["model", *frame.columns.drop("model")]]

    def predict(self, model: str | None = None) -> pd.DataFrame:
        """A ``prediction`` for every node or graph, unlabelled too: the mean of a model's runs.

        By default that is the ``advised`` one. Most runs trained on the labelled rows, so score
        ``predictions`` instead.
        """
        one_of("the model", model := model or self.advised, self.records)
        if not (trained := [each for each in self.records[model] if not each.diverged]):
            raise UserError(f"every run of {model} diverged, so it predicts nothing")
        return self._predictor.predicted(trained)

    def save(self, path: str | Path) -> Path:
        """Write a page (``.html``), or the table (``.csv``, or ``.tex``)."""
        return reports.save(self, Path(path).expanduser())

    def __repr__(self) -> str:
        return reports.text(self)

    @property
    def _predictor(self) -> Predictor:
        if self.predictor is None:
            raise UserError("only the result of attncore.compare has predictions")
        return self.predictor

    def _runs_of(self, model: str) -> pd.DataFrame:
        return self.runs[self.runs["model"] == model]

    def _difference(self, model: str, rival: str, comparisons: int) -> Difference:
        found = self.interval(model, rival, comparisons)
        verdict, doubt = found.verdict(self.margin_over(rival)), ""
        if verdict == "helps":
            doubt = self._doubt(model, rival, found.low)
        elif verdict == "hurts":
            doubt = self._doubt(rival, model, -found.high)
        bounds = found.mean, found.low, found.high
        return Difference(model, rival, *bounds, "unclear" if doubt else verdict, doubt)

    def _rival(self, contender: Contender) -> str:
        if contender.twin_of:
            return contender.twin_of
        fixed = contender.attends is False and not contender.plugin
        if fixed and contender.name != "none" and "none" in self.records:
            return "none"
        others = self.best_of(list(self.records), but=contender.name)
        return self.best(False, but=contender.name) or others

    def _doubt(self, winner: str, loser: str, least_lead: float) -> str:
        if not self.has_learnt(winner):
            return f"But {winner} may be no better than a guess that ignores the input."
        if self._runs_of(loser)["drift"].mean() >= least_lead:
            return f"But {loser} was still improving by enough to close that; allow more epochs."
        return ""
