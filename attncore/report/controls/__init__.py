"""The five controls that the paper leaves out: each one's exhibits, and its answer in words."""

from __future__ import annotations

from attncore.report.controls import classifier, edges, recipes, uniform
from attncore.report.controls.classifier import degrees
from attncore.report.controls.edges import training, training_leads
from attncore.report.controls.recipes import by_degree, recipe
from attncore.report.controls.uniform import gains, twin_leads, twins
from attncore.report.exhibits import Text
from attncore.report.scoreboard import status
from attncore.study.arms import Arms
from attncore.study.chapter import Study, store_for
from attncore.study.plans import gathered

__all__ = [
    "answer",
    "by_degree",
    "degrees",
    "gains",
    "recipe",
    "summary",
    "training",
    "training_leads",
    "twin_leads",
    "twins",
]

_CONTROLS = {
    "control_training": ("Does the sparsifier need training?", edges.findings),
    "control_uniform": ("Does attention help?", uniform.findings),
    "control_recipe": ("Dataset or recipe?", recipes.findings),
    "control_degrees": ("Attention, or just degrees?", classifier.findings),
    "control_carry_over": ("Does it carry over?", uniform.findings),
}


def answer(study: Study) -> Text:
    """A control's first lines."""
    return Text(f"{_findings(study)}\n\n{status(study)}")


# Readers' copies of the chapters may call it by these names.
training_answer = twins_answer = recipe_answer = degrees_answer = answer


def summary(introduction: Study) -> Text:
    """Every control's answer, from the records that exist. Nothing is trained."""
    p, store, parts = introduction.parameters, store_for(introduction.parameters), []
    for chapter, (question, _) in _CONTROLS.items():
        if arms := Arms(arm.loaded(store) for arm in gathered([chapter], p)):
            parts += [f"**[{question}]({chapter}.ipynb)**", _findings(Study(chapter, p, arms))]
    return Text("\n\n".join(parts) or "No control has these datasets and scores of its own.")


def _findings(study: Study) -> str:
    if not study.arms.having_records():
        return "There is no answer yet."
    return "\n".join(f"- {line}" for line in _CONTROLS[study.chapter][1](study))
