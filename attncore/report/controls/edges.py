"""Does the sparsifier need training? A trained GAT's edges against as many chosen otherwise."""

from __future__ import annotations

from collections.abc import Iterator

from attncore.report.controls.words import by_outcome, lead, title, with_mean
from attncore.report.exhibits import Exhibit, Text, cell, markdown_table
from attncore.report.names import name
from attncore.study.arms import Arm, Arms, Reading, deployed_score, edge_share, score
from attncore.study.chapter import Study
from attncore.study.verdicts import Check, effect

_METHODS = {
    "top_k": "trained GAT",
    "untrained": "one untrained GAT",
    "redrawn": "an untrained GAT for each graph",
    "uniform_neighbor": "random neighbours",
}
_OUTCOMES = {
    True: "**better** than",
    False: "**worse** than",
    None: "**not clearly different** from",
}


def training(study: Study) -> Exhibit:
    columns = {
        "share of edges": edge_share,
        "sparsified test graphs": deployed_score,
        "whole test graphs": score(),
    }
    cells = [
        cell(f"{title(study, arm)}: {_method(arm)}", column, arm, read)
        for arm in study.arms
        for column, read in columns.items()
    ]
    caption = "The student's test score for each way of choosing the same number of edges."
    return Exhibit("control_training", caption, study, cells)


def training_leads(study: Study) -> Text:
    trained = study.arms.where(method="top_k")
    leads: dict[str, dict[Arm, str]] = {}
    for arm in trained:
        for rival in _rivals(study, arm):
            leads.setdefault(_method(rival), {})[arm] = lead(effect(arm, _judged(arm), rival))
    rows = [[method, *(each.get(arm, "") for arm in trained)] for method, each in leads.items()]
    table = markdown_table(["", *(title(study, arm) for arm in trained)], rows)
    return Text(f"The trained GAT's lead over each other method, with its 95% interval.\n\n{table}")


def findings(study: Study) -> Iterator[str]:
    for arm in study.arms.where(method="top_k"):
        rivals, read = _rivals(study, arm), _judged(arm)
        checks = [with_mean(_method(r), Check("", effect(arm, read, r), above=0)) for r in rivals]
        line = f"On {title(study, arm)}, a trained GAT's edges are {by_outcome(checks, _OUTCOMES)}."
        steady, redrawn = rivals.one(method="untrained"), rivals.one(method="redrawn")
        if steady.records and redrawn.records:
            line += (
                f" The student scores {steady.mean(read):.3f} if one untrained GAT chooses for "
                f"every graph, and {redrawn.mean(read):.3f} if each graph has its own."
            )
        yield line


def _rivals(study: Study, arm: Arm) -> Arms:
    alike = (a for a in study.arms if a.labels | {"method": "top_k"} == arm.labels)
    return Arms(a for a in alike if a is not arm)


def _judged(arm: Arm) -> Reading:
    """Table 5's GraphSAGE is judged on sparsified test graphs, and Table 4's GAT on whole ones."""
    return deployed_score if arm.specs[0].model == "sage" else score()


def _method(arm: Arm) -> str:
    return _METHODS.get(arm["method"], name(arm["method"]))
