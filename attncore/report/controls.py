"""The five controls that the paper leaves out."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from attncore.data.graphs import Array
from attncore.report.exhibits import NOT_RUN, Cell, Exhibit, Text, cell
from attncore.report.meta import split_cell
from attncore.report.names import colour, marker, name, sentence
from attncore.report.scoreboard import status
from attncore.study import meta
from attncore.study.arms import Arm, deployed_score, edge_share, metric, score
from attncore.study.chapter import Study
from attncore.study.claims import NEAR_UNIFORM
from attncore.study.measure import DEGREE_BINS
from attncore.study.objectives import direction
from attncore.study.records import Record
from attncore.study.verdicts import Check, Effect, effect, estimate

_DISCREPANCY = metric("discrepancy_uniform")
_UNTRAINED = metric("discrepancy_uniform", when="untrained")
_METHODS = {
    "top_k": "trained GAT",
    "untrained": "one untrained GAT",
    "redrawn": "an untrained GAT for each graph",
    "uniform_neighbor": "random neighbours",
}
_EQUAL_DEGREE = DEGREE_BINS.index(5)  # 5 to 8 incoming edges, which every network has many of


def training(study: Study) -> Exhibit:
    columns = {
        "share of edges": edge_share,
        "sparsified test graphs": deployed_score,
        "whole test graphs": score(),
    }
    cells = [
        cell(f"{_title(study, arm)}: {_method(arm)}", column, arm, read)
        for arm in study.arms
        for column, read in columns.items()
    ]
    caption = "The student's test score for each way of choosing the same number of edges."
    return Exhibit("control_training", caption, study, cells)


def training_answer(study: Study) -> Text:
    lines = []
    for arm in study.arms.where(method="top_k"):
        read = deployed_score if arm.specs[0].model == "sage" else score()
        rivals = [a for a in study.arms if a.labels | {"method": "top_k"} == arm.labels]
        leads = [
            f"{_method(rival)}: {_lead(effect(arm, read, rival))}"
            for rival in rivals
            if rival is not arm
        ]
        lines.append(f"**{_title(study, arm)}**, a trained GAT's edges against {'; '.join(leads)}.")
    return _bullets(study, lines)


def twins(study: Study) -> Exhibit:
    cells = [
        cell(_title(study, arm), column, source, read)
        for arm, twin in _with_twins(study)
        for column, source, read in (
            ("discrepancy", arm, _DISCREPANCY),
            ("GAT", arm, score()),
            ("uniform twin", twin, score()),
            ("uniform swapped in", arm, score("test_uniform")),
        )
    ]
    caption = (
        "The mean discrepancy from uniform, and the test score of the GAT, of its twin trained "
        "with uniform attention, and of the trained GAT with uniform weights swapped in."
    )
    return Exhibit(study.chapter, caption, study, cells)


def gains(study: Study) -> Exhibit:
    def draw(figure: Any) -> None:
        panels = figure.subplots(1, 2, sharex=True, sharey=True)
        for arm, twin in _with_twins(study):
            for axes, gain in zip(panels, errors_removed(arm, twin), strict=True):
                if gain.runs:
                    axes.errorbar(
                        arm.mean(_DISCREPANCY),
                        gain.mean,
                        np.nan_to_num(gain.high - gain.mean),
                        color=colour(arm["dataset"]),
                        marker=marker(arm["dataset"]),
                        mfc="white" if arm["score"] != study.arms.each("score")[0] else None,
                        ls="",
                        label=_title(study, arm),
                    )
        titles = ("against the uniform twin", "against uniform weights swapped in")
        for axes, title in zip(panels, titles, strict=True):
            axes.axhline(0, color="0.7", lw=0.8, zorder=0)
            axes.set(title=title, xlabel="discrepancy from uniform")
        panels[0].set_ylabel("share of the test error removed")
        handles = panels[1].get_legend_handles_labels()
        figure.legend(*handles, loc="outside right center", fontsize=7)

    caption = (
        "What attention gains against how far it is from uniform. So that datasets compare, each "
        "gain and its 95% interval are divided by the mean error with uniform attention. The "
        "error is 1 minus the score, or else the mean absolute error itself."
    )
    alt = "The share of the error that attention removes, by discrepancy, a point per dataset."
    return Exhibit(f"{study.chapter}_gain", caption, study, (), draw, alt, arms=study.arms)


def errors_removed(arm: Arm, twin: Arm) -> tuple[Effect, Effect]:
    """Attention's gain as a share of the twin's error, and of the error with weights swapped."""
    own, twins = arm.values(_error), twin.values(_error)
    swapped = arm.values(lambda record: _error(record, "test_uniform"))
    return (
        estimate(twins / _scale(twins), own / _scale(twins)),
        estimate((swapped - own) / _scale(swapped)),
    )


def twins_answer(study: Study) -> Text:
    lines = [
        f"**{_title(study, arm)}:** attention is {_uniformity(arm)}. Against its uniform twin: "
        f"{_lead(effect(arm, _better, twin))}."
        for arm, twin in _with_twins(study)
    ]
    return _bullets(study, lines)


def recipe(study: Study) -> Exhibit:
    columns = {
        "test": score(),
        "discrepancy": _DISCREPANCY,
        "before training": _UNTRAINED,
        "at 5 to 8 edges": _at_equal_degree,
    }
    cells = [
        cell(f"{_title(study, arm)}: {arm['variant']}", column, arm, read)
        for arm in study.arms
        for column, read in columns.items()
    ]
    caption = (
        "Each recipe's test score, and its discrepancy from uniform over all heads and layers: "
        "after training, before it, and on the nodes with 5 to 8 incoming edges alone."
    )
    return Exhibit("control_recipe", caption, study, cells)


def recipe_answer(study: Study) -> Text:
    groups: dict[str, dict[str, list[str]]] = {}
    for arm in study.arms:
        kind = _uniformity(arm).split(" (")[0]
        groups.setdefault(_title(study, arm), {}).setdefault(kind, []).append(arm["variant"])
    lines = [
        f"**{title}.** " + " ".join(f"{k.capitalize()}: {', '.join(v)}." for k, v in kinds.items())
        for title, kinds in groups.items()
    ]
    return _bullets(study, lines)


def degrees(study: Study) -> Exhibit:
    cells = []
    for kind in study.arms.each("score"):
        gats = study.arms.where(score=kind, variant="")
        first, second = meta.sample(gats), meta.sample(gats, seed=1)
        samples = {
            "trained attention": (first, first),
            "uniform attention": (meta.sample(study.arms.where(score=kind, variant="twin")),) * 2,
            "untrained attention": (meta.sample(gats, when="untrained"),) * 2,
            "tested on another GAT seed": (first, second),
        }
        for row, (fitted, tested) in samples.items():
            result = meta.classify(fitted, tested) if fitted and tested else None
            cells.append(split_cell(row, name(kind), result))
    caption = "The accuracy of naming a graph's dataset, from the features of all layers."
    return Exhibit("control_degrees", caption, study, cells, arms=study.arms)


def degrees_answer(study: Study) -> Text:
    def words(each: Cell) -> str:
        found = estimate(each.values)
        return f"{found.mean:.3f} ({found.low:.3f} to {found.high:.3f})" if found.runs else NOT_RUN

    lines = [f"**{sentence(c.row)}**, {c.column}: {words(c)}." for c in degrees(study).cells]
    return _bullets(study, lines)


def _with_twins(study: Study) -> list[tuple[Arm, Arm]]:
    gats = study.arms.where(variant="")
    return [(arm, study.arms.one(**arm.labels | {"variant": "twin"})) for arm in gats]


def _better(record: Record) -> float:
    return -_error(record)


def _error(record: Record, which: str = "test") -> float:
    value = score(which)(record)
    return 1 - value if direction(record["metric"]) > 0 else value


def _scale(errors: Array) -> float:
    return float(errors.mean()) if errors.any() else 1.0


def _at_equal_degree(record: Record) -> float:
    layers = [each["by_degree"]["discrepancy_uniform"] for each in record["attention"]["trained"]]
    return float(np.mean(layers, axis=0)[_EQUAL_DEGREE])


def _title(study: Study, arm: Arm) -> str:
    """The dataset, and whichever of the score, teacher's width and k vary for it."""
    own = study.arms.where(dataset=arm["dataset"])
    words = {"score": name(arm["score"]), "teacher_width": "width {}", "value": "top-{}"}
    varying = [w.format(arm[k]) for k, w in words.items() if arm[k] and len(own.each(k)) > 1]
    return ", ".join([name(arm["dataset"]), *varying])


def _method(arm: Arm) -> str:
    return _METHODS.get(arm["method"], name(arm["method"]))


def _lead(found: Effect) -> str:
    if not found.runs:
        return NOT_RUN
    if found.obstacle:
        return f"{found.mean:+.3f} ({found.obstacle})"
    word = {True: "better", False: "worse", None: "no clear difference"}[Check("", found, 0).holds]
    return f"{word}, {found.mean:+.3f} ({found.low:+.3f} to {found.high:+.3f})"


def _uniformity(arm: Arm) -> str:
    found = effect(arm, _DISCREPANCY)
    near = Check("", found, below=NEAR_UNIFORM).holds
    word = {True: "near uniform", False: "not uniform", None: "undecided"}[near]
    return f"{word} ({found.mean:.3f})" if found.runs else NOT_RUN


def _bullets(study: Study, lines: Iterable[str]) -> Text:
    if not any(arm.records for arm in study.arms):
        return Text(f"**There is no answer yet.** {status(study)}")
    return Text("\n".join(f"- {line}" for line in lines) + f"\n\n{status(study)}")
