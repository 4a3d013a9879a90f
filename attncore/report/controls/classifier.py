"""Attention, or just degrees? Meta classification from weaker inputs."""

from __future__ import annotations

from collections.abc import Iterator

from attncore.report.exhibits import Exhibit
from attncore.report.meta import split_cell
from attncore.report.names import NOT_RUN, listed, name
from attncore.study import meta
from attncore.study.chapter import Study

_PHRASES = {
    "trained attention": "from trained attention",
    "uniform attention": "from degrees alone",
    "untrained attention": "from untrained attention",
    "tested on another GAT seed": "when tested on another GAT seed",
}


def degrees(study: Study) -> Exhibit:
    cells = []
    for kind in study.arms.each("score"):
        gats = study.arms.where(score=kind, variant="")
        first, second = meta.sample(gats), meta.sample(gats, seed=1)
        uniform = meta.sample(study.arms.where(score=kind, variant="twin"))
        untrained = meta.sample(gats, when="untrained")
        samples = [(first, first), (uniform, uniform), (untrained, untrained), (first, second)]
        for row, (fitted, tested) in zip(_PHRASES, samples, strict=True):
            result = meta.classify(fitted, tested) if fitted and tested else None
            cells.append(split_cell(row, name(kind), result))
    caption = (
        "The accuracy of naming a graph's dataset from the features of all layers, as mean ± "
        "standard deviation over the classifier's splits."
    )
    return Exhibit("control_degrees", caption, study, cells, arms=study.arms)


def findings(study: Study) -> Iterator[str]:
    cells, chance = degrees(study).cells, 1 / len(study.arms.each("dataset"))
    for kind in map(name, study.arms.each("score")):
        accuracies = [
            f"{f'**{each.mean:.3f}**' if len(each.values) else NOT_RUN} {_PHRASES[each.row]}"
            for each in cells
            if each.column == kind
        ]
        yield (
            f"With {kind}, the classifier names a graph's dataset with an accuracy of "
            f"{listed(accuracies)}. Chance is {chance:.3f}."
        )
