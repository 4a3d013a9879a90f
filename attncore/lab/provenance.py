"""The small print under an exhibit: its profile, its runs, and its departures from the paper."""

from dataclasses import fields

import pandas as pd

from attncore.lab.claims import NOT_RUN
from attncore.lab.frames import AXES, Frames
from attncore.lab.paper import PROFILES, as_sage, joined, paper_spec, read
from attncore.markup import counted, plain
from attncore.training.spec import Spec

_NOT_RECIPE = (
    "seed",
    "model",
    "sparsifier",
    "frozen_attention",
    "restore",
    "fine_tune",
    "explained",
)


def provenance(study: Frames, shown: pd.DataFrame, with_departures: bool) -> str:
    """Describes the runs whose keys are in ``shown``. With no keys, it can name no run."""
    if study.plan.empty:
        return ""
    runs = study.runs[study.runs["key"].isin(shown.get("key", ()))]
    ran, waiting = runs[~runs["diverged"]], study.plan[~study.plan["key"].isin(list(study.records))]
    lists = {
        "Seeds": _seeds(ran),
        f"In this chapter, wholly or partly {NOT_RUN}": waiting["task"],
        "Some runs diverged": runs.loc[runs["diverged"], "task"],
        "Departures from the paper's recipe": _departures(study, ran) if with_departures else [],
        "† Still improving at the epoch cap": ran.loc[~ran["converged"], "task"],
    }
    words = [f"{k}: {plain('; '.join(dict.fromkeys(v)))}." for k, v in lists.items() if len(v)]
    count = counted(runs["key"].nunique(), "run") if "key" in shown else "runs"
    return " ".join([f"From {count} at the `{study.parameters.profile}` profile.", *words])


def departures(spec: Spec) -> list[str]:
    """Each way in which a GAT or GraphSAGE differs from the paper's recipe, in words."""
    if spec.model not in ("gat", "sage", "edgeless"):
        return []
    paper = paper_spec(spec.dataset, spec.setting, spec.score, spec.plugins)
    paper = paper if spec.model == "gat" else as_sage(paper)
    found = []
    for field in (each.name for each in fields(Spec) if each.name not in _NOT_RECIPE):
        ours, theirs = getattr(spec, field), getattr(paper, field)
        if ours != theirs:
            words = read("names")["departures"].get(field, "{field} {ours} for {theirs}")
            found.append(words.format(ours=ours, theirs=theirs, field=field.replace("_", " ")))
    return found


def _seeds(runs: pd.DataFrame) -> list[str]:
    """The usual number, after the tasks that have another."""
    seeds = runs.groupby(["task", *AXES], sort=False)["seed"].nunique()
    spans = seeds.groupby("task", sort=False).agg(["min", "max"]).astype(str)
    counts = spans["min"].where(spans["min"] == spans["max"], spans["min"] + " to " + spans["max"])
    usual = counts.mode()[:1]
    others = [f"{count} for {task}" for task, count in counts[~counts.isin(usual)].items()]
    return [*others, *(f"otherwise {count}" if others else count for count in usual)]


def _departures(study: Frames, runs: pd.DataFrame) -> list[str]:
    """Each change, with the datasets and models that have it."""
    # The paper itself gives a student that is no GAT these narrow teachers.
    narrow = PROFILES["paper"].teacher_widths if (runs["model"] != "gat").any() else ()
    places: dict[str, dict[str, None]] = {}
    for run in runs[runs["seed"] == runs["seed"].min()].itertuples():
        own = study.records[run.key].spec
        for spec, teaches in ((own, run.method == "teacher"), (own.teacher, True)):
            for change in departures(spec) if spec else ():
                if spec and not (teaches and spec.width in narrow and change.startswith("width")):
                    kind = run.score if spec.model == "gat" else spec.model
                    where = f"{joined(spec.dataset)} {joined('teacher' if teaches else kind)}"
                    places.setdefault(change, {})[where] = None
    return [f"{change} ({', '.join(where)})" for change, where in places.items()]
