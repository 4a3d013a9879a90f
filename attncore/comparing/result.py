"""What a comparison found: each run's score, each model's gain, and the verdict."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from attncore import markup
from attncore.comparing.contenders import Contender
from attncore.errors import UserError
from attncore.files import write_whole
from attncore.intervals import Interval, interval
from attncore.probing import rendering
from attncore.training.objectives import direction

LEAST_SPLITS = 3  # two scores often agree by chance, and then show no spread at all
MARGIN, ERROR_MARGIN = 0.005, 0.02
_ANSWERS = {
    "helps": "Yes: attention helps here.",
    "equivalent": "No: a network without attention does as well here.",
    "hurts": "No: a network without attention does better here.",
    "unclear": "Not clearly: these runs cannot tell whether attention helps.",
}


@dataclass(frozen=True)
class Gain:
    """By how much ``model`` beats ``rival`` on the same splits. Above 0 is better for ``model``."""

    model: str
    rival: str
    gain: float
    low: float
    high: float
    verdict: str
    doubt: str = ""  # why an interval that excludes 0 was not enough for a verdict


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of ``attncore.compare``. ``runs`` has a row for each model and split."""

    runs: pd.DataFrame
    contenders: Sequence[Contender]
    overlap: float
    test_items: int
    margin: float | None = None
    leakage: pd.DataFrame = field(default_factory=lambda: pd.DataFrame({"leaks": []}, dtype=bool))
    notes: Sequence[str] = ()

    @property
    def metric(self) -> str:
        return self.runs["metric"].iloc[0]

    @property
    def higher_is_better(self) -> bool:
        return direction(self.metric) > 0

    @property
    def verdict(self) -> str:
        """``helps``, ``equivalent``, ``hurts`` or ``unclear``."""
        return self.headline().verdict

    def best(self, attends: bool, but: str = "") -> str:
        """The model with or without attention that has the best mean validation score."""
        names = [c.name for c in self.contenders if c.attends is attends and c.name != but]
        means = self._scores["validation"][names].mean()
        return means.fillna(-math.inf).idxmax()

    def headline(self, comparisons: int | None = None) -> Gain:
        """The best model with attention against the best without."""
        return self.gain(self.best(True), self.best(False), comparisons)

    @cached_property
    def gains(self) -> pd.DataFrame:
        """A row for each model, against its ``rival``. The intervals hold together."""
        return pd.DataFrame([asdict(self.gain(c.name, self._rival(c))) for c in self.contenders])

    def gain(self, model: str, rival: str, comparisons: int | None = None) -> Gain:
        """``comparisons`` is how many intervals are shown together; by default, one per model."""
        test = self._scores["test"]
        found = self.paired(test[model] - test[rival], comparisons or len(self.contenders))
        margin = MARGIN if self.higher_is_better else ERROR_MARGIN * abs(test[rival].mean())
        verdict, doubt = found.verdict(margin if self.margin is None else self.margin), ""
        if verdict == "helps":
            doubt = self._doubt(model, rival, found.low)
        elif verdict == "hurts":
            doubt = self._doubt(rival, model, -found.high)
        bounds = found.mean, found.low, found.high
        return Gain(model, rival, *bounds, "unclear" if doubt else verdict, doubt)

    def paired(self, gains: pd.Series, comparisons: int = 1) -> Interval:
        """The interval of a gain that was measured on each of these splits."""
        if gains.count() < LEAST_SPLITS:
            return Interval(float(gains.mean()))
        step = 1 / self.test_items if self.higher_is_better else 0
        return interval(gains.dropna(), self.overlap, comparisons=comparisons, step=step)

    @property
    def answer(self) -> list[str]:
        """The verdict in sentences: any leak, whether attention helps, whether the graph does."""
        leaks = [
            f"These data leak: {row.share:.0%} of the test items have the {row.check} as a "
            f"training item, and {row.agreement:.0%} of those have its label too. Scores here "
            "partly measure memory."
            for row in self.leakage[self.leakage["leaks"]].itertuples()
        ]
        found = self.headline()
        sentences = [
            _ANSWERS[found.verdict],
            f"The best model with attention ({found.model}) gains {self.shown(found)} in "
            f"{self.metric} over the best without ({found.rival}).",
            found.doubt,
            f"A verdict takes {LEAST_SPLITS} splits." if math.isnan(found.low) else "",
        ]
        return [*leaks, " ".join(filter(None, sentences)), *self._about_the_graph()]

    @property
    def cautions(self) -> list[str]:
        """What a reader should know to weigh the result."""
        found = list(self.notes)
        for each in self.contenders:
            if each.unread:
                twin = "Its twin keeps that part" if each.attends else "It has no twin"
                parts = "; ".join(each.unread)
                found.append(
                    f"Part of {each.name} could not be read as attention: {parts}. {twin}."
                )
        if diverged := self.runs.loc[self.runs["test"].isna(), "model"].unique().tolist():
            found.append(f"Runs of {', '.join(diverged)} diverged, and those splits are left out.")
        if capped := self.runs.loc[self.runs["drift"] >= MARGIN, "model"].unique().tolist():
            found.append(f"Runs of {', '.join(capped)} were still improving at the epoch cap.")
        return found

    @property
    def table(self) -> pd.DataFrame:
        """``gains``, with each model's mean test score, its deviation and its size."""
        by_model = self.runs.groupby("model", sort=False)
        sizes = by_model[["parameters", "layers", "width", "dropout", "lr"]].first()
        scores = by_model["test"].agg(["mean", "std", "count"]).rename(columns={"count": "splits"})
        scores.insert(0, "metric", self.metric)
        scores.insert(1, "higher_is_better", self.higher_is_better)
        return scores.join(self.gains.set_index("model")).join(sizes).reset_index()

    def shown(self, gain: Gain | Any) -> str:
        """A gain with its interval, as text."""
        mean, low, high = (self._number(v, "+") for v in (gain.gain, gain.low, gain.high))
        return mean if math.isnan(gain.low) else f"{mean} ({low} to {high})"

    def grid(self) -> pd.DataFrame:
        """``table`` as text, for a page or a paper."""
        way = "higher" if self.higher_is_better else "lower"
        rows = {
            row.model: {
                f"{self.metric} ({way} is better)": " ± ".join(
                    map(self._number, (row.mean, row.std))
                ),
                "rival": row.rival,
                "gain (95% interval)": self.shown(row),
                "verdict": row.verdict,
                "parameters": f"{row.parameters:,}",
            }
            for row in self.table.itertuples()
        }
        return pd.DataFrame.from_dict(rows, orient="index")

    @property
    def caption(self) -> str:
        return (
            f"Test {self.metric}: mean and standard deviation over {self.runs['split'].nunique()} "
            "splits. A gain is paired by split, and above 0 favours the model. Its interval is "
            f"corrected for overlapping splits, and for {len(self.contenders)} comparisons."
        )

    def save(self, path: str | Path) -> Path:
        """Write a page (``.html``), or the table (``.csv`` or ``.tex``)."""
        writers = {
            ".html": lambda: self.page("comparison.html"),
            ".csv": lambda: markup.csv(self.table),
            ".tex": lambda: markup.latex(self.grid(), self.caption, "comparison"),
        }
        path = Path(path).expanduser()
        if path.suffix.lower() not in writers:
            raise UserError(f"cannot save {path.name}; end its name with {', '.join(writers)}")
        return write_whole(path, writers[path.suffix.lower()]())

    def page(self, template: str, **values: object) -> str:
        templates = rendering.environment("attncore.comparing")
        return templates.get_template(template).render(result=self, **values)

    def __repr__(self) -> str:
        notes = [f"Note: {note}" for note in self.cautions]
        return "\n".join([*self.answer, "", self.grid().to_string(), *notes])

    @cached_property
    def _scores(self) -> dict[str, pd.DataFrame]:
        """A row for each split and a column for each model, signed so that higher is better."""
        runs, sign = self.runs.set_index(["split", "model"]), direction(self.metric)
        return {part: sign * runs[part].unstack() for part in ("test", "validation", "blind")}

    def _rival(self, contender: Contender) -> str:
        if contender.twin_of:
            return contender.twin_of
        if contender.attends is False and not contender.plugin and contender.name != "none":
            return "none"
        return self.best(False, but=contender.name)

    def _doubt(self, winner: str, loser: str, least_lead: float) -> str:
        if not self.paired((self._scores["test"] - self._scores["blind"])[winner]).low > 0:
            return f"But {winner} may be no better than a guess that ignores the input."
        if self.runs.loc[self.runs["model"] == loser, "drift"].mean() >= least_lead:
            return f"But {loser} was still improving by enough to close that; allow more epochs."
        return ""

    def _about_the_graph(self) -> list[str]:
        found = self.gain(self._scores["validation"].drop(columns="none").mean().idxmax(), "none")
        if found.verdict == "helps" or math.isnan(found.low):
            return []
        does = "is not shown to help" if found.verdict == "unclear" else "does not help"
        return [
            f"The graph itself {does}: the best model that uses it ({found.model}) gains "
            f"{self.shown(found)} over one with no edges."
        ]

    def _number(self, value: float, sign: str = "") -> str:
        """To three places; an error gets as many as give its own size three figures."""
        size = 0.5 if self.higher_is_better else self.runs["test"].mean()
        places = max(2 - math.floor(math.log10(size)), 0) if size > 0 else 3
        return "–" if math.isnan(value) else f"{value:{sign}z.{places}f}"
