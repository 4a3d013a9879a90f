"""A comparison's findings in sentences. Each function takes a ``Comparison``."""

import math
from typing import Any

from attncore import markup
from attncore.comparing.leakage import leak_sentences
from attncore.comparing.recipes import SPLITS
from attncore.data.splits import FOLDS

LEAST_RUNS = 3  # two runs often agree by chance, and then show no spread at all
_MOST_RUNS = 100  # that are worth suggesting
_REACH = 2.2  # standard errors: an interval's half-width, with a little room
_ANSWERS = {
    "helps": "Yes: attention helps here.",
    "equivalent": "No: a network without attention does as well here.",
    "hurts": "No: a network without attention does better here.",
    "unclear": "Not clearly.",
}
_NO_GAIN = "Not by enough to matter, though whether it does harm is unclear."


def answer(result: Any) -> list[str]:
    """Any leak; then the verdict with its bound; then whether the graph itself fails to help."""
    found, leaks = result.headline(), leak_sentences(result.leakage)
    if not (found.model and found.rival):
        side = "without" if found.model else "with"
        return [*leaks, f"There is no verdict, since no model {side} attention was trained."]
    least, most = result.bounds()
    too_small = found.verdict == "unclear" and most.high <= result.margin_over(found.rival)
    sentences = [
        _NO_GAIN if too_small else _ANSWERS[found.verdict],
        _bound(result, found, least.low, most.high),
        f"The model with attention that is best on validation ({found.model}) gains "
        f"{shown(result, found)} in {result.metric} over the best without ({found.rival}).",
        found.doubt or _nothing_learnt(result, found),
    ]
    for other in (
        each for each in (least, most) if each.gain < found.low or each.gain > found.high
    ):
        sentences.append(
            f"That choice may have been luck, since {other.model} gains {shown(result, other)} "
            f"over {other.rival}; the bound allows for it."
        )
    return [*leaks, " ".join(filter(None, sentences)), *_about_the_graph(result)]


def advice(result: Any) -> list[str]:
    """The model to use, and what would settle an unclear verdict."""
    found, model = result.headline(), result.advised
    row = result.table.set_index("model").loc[model]
    why = {
        "helps": "it wins",
        "hurts": "it wins",
        "unclear": "it leads on validation and on the test items, though not clearly"
        if model == found.model
        else "attention has not been shown to beat it",
    }.get(found.verdict, "attention does not beat it by enough to matter")
    why = why if found.model and found.rival else "it is best on validation"
    use = f"Use {model} ({recipe(row)}): {why}."
    use += " result.predict() gives its predictions." if result.predictor else ""
    unsettled = found.verdict == "unclear" and found.model and found.rival
    return [use, _to_settle(result, found)] if unsettled else [use]


def cautions(result: Any) -> list[str]:
    """What a reader should know to weigh the result."""
    found, runs = [], result.runs
    splits = {each["data"] for each in next(iter(result.records.values()))}
    if len(splits) == 1 < runs["split"].nunique():
        found.append(
            "The data give one split, which is used again with other seeds. The interval does not "
            "cover the choice of its training items."
        )
    for each in result.contenders:
        if each.unread:
            twin = "Its twin keeps that part" if each.attends else "It has no twin"
            parts = "; ".join(each.unread)
            found.append(f"Part of {each.name} could not be read as attention: {parts}. {twin}.")
    diverged = runs["test"].isna()
    if names := runs.loc[diverged, "model"].unique().tolist():
        found.append(f"Runs of {', '.join(names)} diverged, and those splits are left out.")
    if names := runs.loc[~runs["converged"] & ~diverged, "model"].unique().tolist():
        found.append(f"Runs of {', '.join(names)} were still improving at the epoch cap.")
    return found


def recipe(row: Any) -> str:
    """A row of the result's ``table`` in words. A user's model may have fixed some sizes itself."""
    sizes = {"layers": "depth", "width": "width", "dropout": "dropout", "lr": "learning rate"}
    sizes["weight_decay"] = "weight decay"
    parts = [f"{word} {row[name]:g}" for name, word in sizes.items() if not math.isnan(row[name])]
    return ", ".join([f"{row['backbone']} backbone", *parts] if row["backbone"] else parts)


def shown(result: Any, found: Any) -> str:
    """A gain with its interval."""
    mean, low, high = (number(result, each, "+") for each in (found.gain, found.low, found.high))
    return mean if math.isnan(found.low) else f"{mean} ({low} to {high})"


def number(result: Any, value: float, sign: str = "") -> str:
    """To three places; an error gets as many as give its own size three figures."""
    size = 0.5 if result.higher_is_better else result.runs["test"].mean()
    places = max(2 - math.floor(math.log10(size)), 0) if size > 0 else 3
    return "–" if math.isnan(value) else markup.number(value, f"{sign}z.{places}f")


def _bound(result: Any, found: Any, low: float, high: float) -> str:
    if math.isnan(found.low):
        return f"A verdict takes {LEAST_RUNS} splits."
    error = result.runs.loc[result.runs["model"] == found.rival, "test"].mean()
    point = 0.01 if result.higher_is_better else 0.01 * error or 1
    unit = f" points of {result.metric}" if result.higher_is_better else "% of the error"
    adds = "adds" if result.higher_is_better else "removes"
    # Rounded outwards, so that the words claim no more than the interval.
    low, high = math.floor(10 * low / point) / 10, math.ceil(10 * high / point) / 10
    if high < 0:
        return f"Attention adds nothing: it costs at least {-high:.1f}{unit}."
    least = f"at least {low:.1f} and " if low > 0 else ""
    return f"Attention {adds} {least}at most {high:z.1f}{unit}."


def _nothing_learnt(result: Any, found: Any) -> str:
    """Two models that learnt nothing agree closely, which is no evidence against attention."""
    if math.isnan(found.low) or any(map(result.has_learnt, (found.model, found.rival))):
        return ""
    return "But neither clearly beats a guess that ignores the input, so this says little."


def _about_the_graph(result: Any) -> list[str]:
    if "none" not in result.records:
        return []
    found = result.gain(result.best_of(list(result.records), but="none"), "none")
    if found.verdict == "helps" or math.isnan(found.low):
        return []
    does = "is not shown to help" if found.verdict == "unclear" else "does not help"
    return [
        f"The graph itself {does}: the best model that uses it ({found.model}) gains "
        f"{shown(result, found)} over one with no edges."
    ]


def _to_settle(result: Any, found: Any) -> str:
    """From the two parts of the variance, and supposing that the gain stays what it is."""
    runs, spread = result.runs["split"].nunique(), result.interval(found.model, found.rival)
    if math.isnan(found.low) or (result.predictor and result.predictor.in_folds and runs < FOLDS):
        return f"For a sharper answer, train more splits: {_call(result, splits=SPLITS)}."
    if "epochs" in found.doubt:
        epochs = 3 * result.runs["epochs"].max()
        return f"To settle it, train for longer: {_call(result, epochs=epochs)}."
    if found.doubt or _nothing_learnt(result, found):
        return "Neither model has clearly learnt anything. That takes better features or labels."
    margin, size = result.margin_over(found.rival), abs(found.gain)
    room = size if size > margin else margin - size  # the half-width that would decide
    allowed = (room / _REACH) ** 2
    if allowed > spread.item_variance:
        times = max(spread.run_variance / (allowed - spread.item_variance), 2)
        needed = FOLDS * math.ceil(times * runs / FOLDS)
        if needed <= _MOST_RUNS:
            return (
                "Much of the doubt is the luck of training, so more runs should settle it: "
                f"{_call(result, splits=needed)}."
            )
    factor = math.ceil(spread.item_variance / allowed) if allowed else math.inf
    labels = f"about {max(factor, 2)} times" if factor <= 100 else "over 100 times"
    reach = float(f"{1.05 * max(abs(found.low), abs(found.high)):.2g}")
    return (
        f"More runs would not settle it; that would take {labels} the labels. If a difference of "
        f"{reach:g} is too small to matter to you, it is settled already: "
        f"{_call(result, margin=reach)}."
    )


def _call(result: Any, **changes: float) -> str:
    arguments = {**result.arguments, **{name: f"{value:g}" for name, value in changes.items()}}
    return f"attncore.compare(data, {', '.join(f'{k}={v}' for k, v in arguments.items())})"
