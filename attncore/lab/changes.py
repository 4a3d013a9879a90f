"""The note that opens a reader's run: what they set, and what to know before reading the rest."""

from attncore.lab.exhibits import rise
from attncore.lab.frames import AXES, Frames
from attncore.lab.paper import joined
from attncore.markup import plain
from attncore.scoring import direction

_COLLAPSE = 0.1  # lost from a score, or as a share of an error above 1


def note(yours: Frames, book: Frames) -> str:
    changes = yours.parameters.changes
    spelt = {k: joined(*map(str, v)) for k, v in changes.items() if isinstance(v, tuple)}
    listed = "".join(f"- `{k}`: {plain(v)}\n" for k, v in (changes | spelt).items())
    reused = bool(yours.records) and yours.records.keys() <= book.records.keys()
    whose = " Every run here is one of those." if reused else ""
    if _is_cut_shorter(yours, book):
        whose += " Some of yours have a lower cap on epochs, which can move a result too."
    return (
        f"**This is your own run of the chapter.** You set:\n\n{listed}\n"
        "The tables, figures and verdicts are yours, and *published* marks the book's. "
        f"The book's text is about its own runs.{whose}{_collapse(yours, book)}"
    )


def _is_cut_shorter(yours: Frames, book: Frames) -> bool:
    ours, theirs = (
        each.plan.groupby(["dataset", "model"])["max_epochs"].max() for each in (yours, book)
    )
    return bool((ours - theirs < 0).any())


def _collapse(yours: Frames, book: Frames) -> str:
    """A paragraph on the test score that fell furthest, which the chapter's tables may not show.

    Runs pair by condition and seed. That leaves out a search, which tries many recipes on one.
    """
    ours, theirs = (
        each.runs.drop_duplicates([*AXES, "seed"], keep=False).dropna(subset="test")
        for each in (yours, book)
    )
    if ours.empty or theirs.empty:
        return ""
    same = [axis for axis in AXES if axis != "sweep"] + ["seed"]
    pairs = ours.merge(theirs[same].assign(before=theirs["test"]), on=same)
    means = pairs.groupby([*AXES, "task", "metric"], as_index=False)[["test", "before"]].mean()
    lost = means["before"].combine(means["test"], rise) * [-direction(m) for m in means["metric"]]
    if not (lost > _COLLAPSE).any():
        return ""
    worst = means.loc[lost.idxmax()]
    return (
        "\n\n**Some of your networks predict far worse than the book's.** On "
        f"{plain(worst['task'])}, one condition's test {worst['metric']} is "
        f"{worst['test']:.3f}, against {worst['before']:.3f} with the same seeds."
    )
