"""Figure 5 and Tables 4 and 5: training on the edges that attention chose."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from attncore.report.exhibits import Cell, Exhibit, Text, cell
from attncore.report.names import GREY, colour, context, counted, name, point, sentence
from attncore.study import paper
from attncore.study.arms import Arm, Arms, Reading, deployed_score, edge_share, score
from attncore.study.chapter import Study
from attncore.study.claims import largest_within_half, with_random
from attncore.study.recipes import THRESHOLDS, TOP_K

_GRIDS = {"top_k": TOP_K, "threshold": THRESHOLDS}
_EDGES = "share of edges"
_COLUMNS = {_EDGES: edge_share, "test": score(), "test, sparsified too": deployed_score}
_TESTS = {"whole": score(), "sparsified": deployed_score}


def figure5(study: Study) -> Exhibit:
    students = _students(study)
    cells = [
        cell(_row(study, arm), column, arm, read)
        for arm in students
        for column, read in _COLUMNS.items()
    ]
    wholes = students.where(method="whole")

    def draw(figure: Any) -> None:
        for part, whole in zip(np.ravel(figure.subfigures(len(wholes))), wholes, strict=True):
            own = students.where(dataset=whole["dataset"], score=whole["score"]).having_records()
            grid = part.subplots(len(_TESTS), len(_GRIDS), sharex=True, sharey=True)
            ylabel = f"test {own[0].records[0]['metric']}" if own else "test score"
            for axes, (graphs, rule) in zip(grid.flat, product(_TESTS, _GRIDS), strict=True):
                _against_share(axes, own.where(rule=rule), whole, _TESTS[graphs])
                title = f"{context(study.arms, whole)}{name(rule)}, {graphs} test graphs"
                axes.set(title=title, xlabel=_EDGES, ylabel=ylabel, xlim=(0, 1.02))
                axes.label_outer()

    caption = (
        "**Figure 5.** The student's test score against the share of training and validation "
        "edges kept. The paper tests on whole graphs; the row below tests the same students on "
        "graphs sparsified as in training. Bars and the band are standard deviations over runs."
    )
    alt = "Test score against share of edges, for attention's edges and for as many random ones."
    return Exhibit("figure5", caption, study, cells, draw, alt, (7.5, 5.6 * len(wholes)))


def figure5_points(study: Study) -> Exhibit:
    return replace(figure5(study), caption="The points of Figure 5.", draw=None)


def figure5_answer(study: Study) -> Text:
    """For each rule: its mean lead over random edges, and its scores with half of the edges."""
    lines = []
    for whole, rule in product(study.arms.where(method="whole").having_records(), _GRIDS):
        own = study.arms.where(dataset=whole["dataset"], score=whole["score"])
        pairs = [(a, b) for a, b in with_random(own, rule) if a.records and b.records]
        if not pairs:
            continue
        on_whole, on_sparse = (
            np.mean([a.mean(read) - b.mean(read) for a, b in pairs]) for read in _TESTS.values()
        )
        words = (
            f"- **{sentence(context(study.arms, whole) + name(rule))}**, averaged over "
            f"{counted(len(pairs), 'point')}, scores {on_whole:+.3f} against random edges on whole "
            f"test graphs, and {on_sparse:+.3f} on sparsified ones."
        )
        if (arm := largest_within_half(own.where(method=rule))).records:
            words += (
                f" With {arm.mean(edge_share):.0%} of the edges, its student scores "
                f"{arm.mean(score()):.3f} on whole test graphs and {arm.mean(deployed_score):.3f} "
                f"on sparsified ones; training on every edge gives {whole.mean(score()):.3f}."
            )
        lines.append(words)
    return _bullets(lines)


def edge_shares(study: Study) -> Exhibit:
    teachers = study.arms.where(method="teacher")
    cells = [
        cell(point(rule, value), _teacher(study, arm), arm, _share_at(rule, index))
        for arm in teachers
        for rule, values in _GRIDS.items()
        for index, value in enumerate(values)
        if arm["score"] != "uniform"
    ]
    caption = "The share of edges kept over the paper's whole grid, which needs no student."
    return Exhibit("figure5_shares", caption, study, cells)


def table4(study: Study) -> Exhibit:
    keys = ("edges", "test", "")  # of each column in the paper's values
    cells = [
        cell(_row(study, arm), column, arm, read, _quoted("table4", arm, arm["value"], key), 4)
        for arm in _students(study)
        for (column, read), key in zip(_COLUMNS.items(), keys, strict=True)
    ]
    caption = (
        "**Table 4.** Training on sparsified edges. As in the paper, the test column runs the "
        "student on the whole graph; the last runs it on the graph that it was trained on."
    )
    return Exhibit("table4", caption, study, cells)


def leads(study: Study) -> Text:
    """How large top-k's lead over random edges is, beside the paper's."""
    lines = []
    for arm, random in with_random(study.arms, "top_k"):
        if arm.records and random.records:
            lead = arm.mean(score()) - random.mean(score())
            words = f"keeps {arm.mean(edge_share):.0%} of the edges, and scores {lead:+.3f}"
            words += " against as many random ones"
            keys = ((arm, "edges"), (arm, "test"), (random, "test"))
            edges, ours, theirs = (_quoted("table4", a, arm["value"], key) for a, key in keys)
            if edges and ours and theirs:
                words += f"; the paper has {edges.mean:.0%} and {ours.mean - theirs.mean:+.3f}"
            lines.append(f"- **{_title(study, arm)}** {words}.")
    return _bullets(lines)


def table5_answer(study: Study) -> Text:
    """Table 5 in a sentence for each way of choosing edges."""
    lines = []
    for arm in _students(study).having_records():
        words = f"{arm.mean(deployed_score):.3f}"
        if arm["method"] != "whole":
            words += f" with {arm.mean(edge_share):.0%} of the edges"
        if quoted := _in_table5(arm, "student"):
            words += f" (paper: {quoted.mean:.3f})"
        lines.append(f"- **{_title(study, arm)}:** the student scores {words}.")
    return _bullets(lines)


def table5(study: Study) -> Exhibit:
    cells: list[Cell] = []
    for arm in _students(study):
        row, quoted = _row(study, arm), partial(_in_table5, arm)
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


def _bullets(lines: list[str]) -> Text:
    return Text("\n".join(lines) or "There is nothing to compare yet.")


def _students(study: Study) -> Arms:
    return Arms(arm for arm in study.arms if arm["method"] != "teacher")


def _quoted(table: str, arm: Arm, step: object, key: str) -> paper.Quoted | None:
    """The paper's value, if the arm is one of the paper's."""
    theirs = ("pubmed", "dot", "gat") if table == "table4" else ("ppi", "concat", "sage")
    if (arm["dataset"], arm["score"], arm.specs[0].model) != theirs:
        return None
    return paper.value(table, arm["method"], *([] if step is None else [step]), key)


def _in_table5(arm: Arm, key: str) -> paper.Quoted | None:
    step = arm["teacher_width"] if arm["method"] == "top_k" else None
    return _quoted("table5", arm, step, key) if arm["value"] in (None, 1) else None


def _row(study: Study, arm: Arm) -> str:
    if arm["method"] == "whole":
        return context(study.arms, arm, width=True) + name("whole")
    matched = "" if arm["method"] == arm["rule"] else f"{name(arm['method'])} matched to "
    return context(study.arms, arm, width=True) + matched + point(arm["rule"], arm["value"])


def _title(study: Study, arm: Arm) -> str:
    return sentence(_row(study, arm))


def _teacher(study: Study, arm: Arm) -> str:
    return f"{context(study.arms, arm)}width {arm['teacher_width']}"


def _share_at(rule: str, index: int) -> Reading:
    return lambda record: record["edge_shares"][rule][index]


def _against_share(axes: Any, arms: Arms, whole: Arm, read: Reading) -> None:
    if whole.records:
        line = Cell("", "", whole.values(read))
        spread = np.nan_to_num(line.std)
        axes.axhline(line.mean, color="black", lw=0.8, label=name("whole"))
        axes.axhspan(line.mean - spread, line.mean + spread, color="0.9", zorder=0)
    for width in arms.each("teacher_width"):
        for method in arms.each("method"):
            points = arms.where(method=method, teacher_width=width)
            ordered = sorted(points, key=lambda arm: arm.mean(edge_share))
            scores = [Cell("", "", arm.values(read)) for arm in ordered]
            ours, label = method in _GRIDS, name(method)
            if len(arms.each("teacher_width")) > 1:
                label += f", teacher's width {width}"
            axes.errorbar(
                [arm.mean(edge_share) for arm in ordered],
                [each.mean for each in scores],
                np.nan_to_num([each.std for each in scores]),
                fmt="o-" if ours else "s--",
                color=colour(whole["dataset"]) if ours else GREY,
                label=label,
            )
    if whole.records or arms:
        axes.legend(loc="lower right", fontsize=8)
