"""Figure 5 and Tables 4 and 5: training on the edges that attention chose."""

from __future__ import annotations

from typing import Any

import numpy as np

from attncore.report.exhibits import Cell, Exhibit, Text, cell
from attncore.report.names import GREY, colour, context, name
from attncore.study import paper
from attncore.study.arms import Arm, Arms, Reading, deployed_score, edge_share, score
from attncore.study.chapter import Study
from attncore.study.recipes import THRESHOLDS, TOP_K

_GRIDS = {"top_k": TOP_K, "threshold": THRESHOLDS}
_EDGES = "share of edges"


def figure5(study: Study) -> Exhibit:
    students = _students(study)
    cells = [
        cell(_row(study, arm), column, arm, read)
        for arm in students
        for column, read in ((_EDGES, edge_share), ("test", score()))
    ]
    groups = {context(study.arms, arm): arm for arm in students.where(method="whole")}

    def draw(figure: Any) -> None:
        grid = figure.subplots(len(groups), 2, sharex=True, sharey="row", squeeze=False)
        for row, (title, whole) in zip(grid, groups.items(), strict=True):
            own = students.where(dataset=whole["dataset"], score=whole["score"]).having_records()
            for axes, rule in zip(row, _GRIDS, strict=True):
                _against_share(axes, own.where(rule=rule), whole)
                axes.set(title=title + name(rule), xlabel=_EDGES, xlim=(0, 1.02))
            row[0].set_ylabel(f"test {own[0].records[0]['metric']}" if own else "test score")

    caption = (
        "**Figure 5.** The student's score on whole test graphs against the share of training and "
        "validation edges kept. Bars and the band are standard deviations over runs."
    )
    alt = "Test score against share of edges, for attention's edges and for as many random ones."
    return Exhibit("figure5", caption, study, cells, draw, alt, (7.5, 3.2 * len(groups)))


def edge_shares(study: Study) -> Exhibit:
    teachers = study.arms.where(method="teacher")
    cells = [
        cell(_point(rule, value), _teacher(study, arm), arm, _share_at(rule, index))
        for arm in teachers
        for rule, values in _GRIDS.items()
        for index, value in enumerate(values)
        if arm["score"] != "uniform"
    ]
    caption = "The share of edges kept over the paper's whole grid, which needs no student."
    return Exhibit("figure5_shares", caption, study, cells)


def table4(study: Study) -> Exhibit:
    columns = {
        _EDGES: (edge_share, "edges"),
        "test": (score(), "test"),
        "test, sparsified too": (deployed_score, ""),
    }
    cells = [
        cell(_row(study, arm), column, arm, read, _quoted("table4", arm, arm["value"], key), 4)
        for arm in _students(study)
        for column, (read, key) in columns.items()
    ]
    caption = (
        "**Table 4.** Training on sparsified edges. As in the paper, the test column runs the "
        "student on the whole graph; the last runs it on the graph that it was trained on."
    )
    return Exhibit("table4", caption, study, cells)


def leads(study: Study) -> Text:
    """How large top-k's lead over random edges is, beside the paper's."""
    lines = []
    for arm in study.arms.where(method="top_k"):
        random = study.arms.one(**arm.labels | {"method": "uniform_neighbor"})
        if arm.records and random.records:
            lead = arm.values(score()).mean() - random.values(score()).mean()
            words = (
                f"keeps {arm.values(edge_share).mean():.0%} of the edges, and scores {lead:+.3f}"
            )
            words += " against as many random ones"
            keys = ((arm, "edges"), (arm, "test"), (random, "test"))
            edges, ours, theirs = (_quoted("table4", a, arm["value"], key) for a, key in keys)
            if edges and ours and theirs:
                words += f"; the paper has {edges.mean:.0%} and {ours.mean - theirs.mean:+.3f}"
            lines.append(f"- **{_row(study, arm).capitalize()}** {words}.")
    return Text("\n".join(lines) or "There is nothing to compare yet.")


def table5(study: Study) -> Exhibit:
    cells: list[Cell] = []
    for arm in _students(study):
        row = _row(study, arm)

        def quoted(key: str, arm: Arm = arm) -> paper.Quoted | None:
            step = arm["teacher_width"] if arm["method"] == "top_k" else None
            return _quoted("table5", arm, step, key) if arm["value"] in (None, 1) else None

        cells += [
            cell(row, _EDGES, arm, edge_share, quoted("edges"), 4),
            cell(row, "student's test", arm, deployed_score, quoted("student"), 4),
            cell(row, "on whole test graphs", arm, score(), digits=4),
        ]
        if arm["method"] == "top_k":
            teacher = study.arms.teacher_of(arm)
            sizes = teacher.values(lambda record: record["parameters"])[:1]
            cells += [
                cell(row, "teacher's test", teacher, score(), quoted("teacher"), 4),
                Cell(row, "teacher's parameters", sizes, quoted("parameters"), digits=0, unit=""),
            ]
    caption = (
        "**Table 5.** A light GAT chooses the edges, and a larger model trains on them. As in the "
        "paper, the student's test graphs are sparsified too, except in the column that says not."
    )
    return Exhibit("table5", caption, study, cells)


def _students(study: Study) -> Arms:
    return Arms(arm for arm in study.arms if arm["method"] != "teacher")


def _quoted(table: str, arm: Arm, step: object, key: str) -> paper.Quoted | None:
    """The paper's value, if the arm is one of the paper's."""
    theirs = ("pubmed", "dot", "gat") if table == "table4" else ("ppi", "concat", "sage")
    if (arm["dataset"], arm["score"], arm.specs[0].model) != theirs:
        return None
    return paper.value(table, arm["method"], *([] if step is None else [step]), key)


def _row(study: Study, arm: Arm) -> str:
    if arm["method"] == "whole":
        return context(study.arms, arm, width=True) + name("whole")
    point = _point(arm["rule"], arm["value"])
    matched = "" if arm["method"] == arm["rule"] else f"{name(arm['method'])} matched to "
    return context(study.arms, arm, width=True) + matched + point


def _teacher(study: Study, arm: Arm) -> str:
    return f"{context(study.arms, arm)}width {arm['teacher_width']}"


def _point(rule: str, value: float) -> str:
    return f"top-{value}" if rule == "top_k" else f"threshold {value:g}"


def _share_at(rule: str, index: int) -> Reading:
    return lambda record: record["edge_shares"][rule][index]


def _against_share(axes: Any, arms: Arms, whole: Arm) -> None:
    if whole.records:
        line = Cell("", "", whole.values(score()))
        spread = np.nan_to_num(line.std)
        axes.axhline(line.mean, color="black", lw=0.8, label=name("whole"))
        axes.axhspan(line.mean - spread, line.mean + spread, color="0.9", zorder=0)
    for width in arms.each("teacher_width"):
        for method in arms.each("method"):
            points = arms.where(method=method, teacher_width=width)
            ordered = sorted(points, key=lambda arm: arm.values(edge_share).mean())
            scores = [Cell("", "", arm.values(score())) for arm in ordered]
            ours = method in _GRIDS
            axes.errorbar(
                [arm.values(edge_share).mean() for arm in ordered],
                [each.mean for each in scores],
                np.nan_to_num([each.std for each in scores]),
                fmt="o-" if ours else "s--",
                color=colour(whole["dataset"]) if ours else GREY,
                label=f"{name(method)}, teacher's width {width}" if ours else name(method),
            )
    if whole.records or arms:
        axes.legend(loc="lower right")
