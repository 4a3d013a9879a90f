"""Tables 1, 6 and 7, and how the inductive citation samples overlap."""

from __future__ import annotations

import numpy as np

from attncore.report.exhibits import Cell, Exhibit, Text
from attncore.report.names import name
from attncore.study import paper
from attncore.study.chapter import Study
from attncore.study.statistics import statistics

_KINDS = {
    "task": ("node classification", "graph prediction"),
    "setting": ("transductive", "inductive"),
}


def table1(study: Study) -> Exhibit:
    def cell(dataset: str, kind: str, ours: str) -> Cell:
        theirs = paper.entry("table1", dataset)
        quoted = paper.Quoted(float(kind in theirs)) if theirs else None
        return Cell(kind, name(dataset), np.array([float(kind == ours)]), quoted, unit="")

    def tick(cell: Cell) -> str:
        return "✓" * int(cell.mean) + " (not as in the paper)" * _differs(cell)

    cells = [
        cell(dataset, kind, found[key])
        for dataset, found in statistics(study.parameters).items()
        for key, kinds in _KINDS.items()
        for kind in kinds
    ]
    caption = "**Table 1.** Each dataset's task and usual learning setting."
    return Exhibit("table1", caption, study, cells, show=tick, widest=6)


def table6(study: Study) -> Exhibit:
    return _counts(study, 6, "The datasets that are one graph.")


def table7(study: Study) -> Exhibit:
    return _counts(study, 7, "The datasets of many graphs. CEP's random split is that of seed 0.")


def overlap(study: Study) -> Exhibit:
    cells = [
        Cell(row, name(dataset), np.array(values), digits=2, unit="seed")
        for dataset, found in statistics(study.parameters).items()
        for row, values in found.get("walks", {}).items()
    ]
    caption = "The sampled graphs of the inductive citation setting, as shares."
    return Exhibit("inductive_overlap", caption, study, cells)


def answer(study: Study) -> Text:
    cells = [c for table in (table6, table7) for c in table(study).cells if c.paper]
    different: dict[str, list[str]] = {}
    for cell in filter(_differs, cells):
        different.setdefault(cell.column, []).append(cell.row)
    listed = "; ".join(f"{dataset}'s {', '.join(rows)}" for dataset, rows in different.items())
    same = len(cells) - sum(map(_differs, cells))
    others = f" The others are {listed}." if listed else ""
    return Text(f"**{same} of the paper's {len(cells)} counts come out exactly.**{others}")


def _counts(study: Study, number: int, words: str) -> Exhibit:
    table = f"table{number}"
    cells = [
        Cell(
            row,
            name(dataset),
            np.array([value], float),
            paper.value(table, row, dataset),
            digits=(2 if number == 6 else 1) if row == "edges per node" else 0,
            unit="",
        )
        for dataset, found in statistics(study.parameters).items()
        if (found["counts"]["graphs"] == 1) == (number == 6)
        for row, value in found["counts"].items()
    ]
    caption = f"**Table {number}.** {words} Edges are undirected and exclude self loops."
    return Exhibit(table, caption, study, cells)


def _differs(cell: Cell) -> bool:
    return cell.paper is not None and round(cell.mean, cell.digits) != cell.paper.mean
