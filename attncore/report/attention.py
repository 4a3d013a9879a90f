"""Table 2 and Figures 1 and 3: learned attention against static attention, and by layer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from attncore.report.exhibits import Cell, Exhibit, cell
from attncore.report.names import NOT_RUN, colour, marker, name, task
from attncore.study import paper
from attncore.study.arms import Arm, Arms, metric
from attncore.study.chapter import Study
from attncore.study.claims import NEAR_UNIFORM

_BY_LAYER = ("head_variance", "max_pairwise_difference", "self_loop_attention")
_UNUSUAL_LINES = {"inductive": "--", "transductive_5": ":", "transductive_79": "--"}
_DISCREPANCY = "discrepancy_uniform"


def table2(study: Study) -> Exhibit:
    cells = [
        cell(
            task(arm),
            f"{name(arm['score'])} vs {name(static)}",
            arm,
            metric(f"discrepancy_{static}", layer=0, head=0),
            paper.value("table2", static, arm["dataset"]) if arm["score"] == "concat" else None,
            digits=4,
        )
        for static in ("uniform", "gcn")
        for arm in study.arms
    ]
    caption = (
        "**Table 2.** The discrepancy between static attention and the first head of the first "
        "layer, averaged over nodes, as mean ± standard deviation over runs. The paper gives it "
        "for concat alone."
    )
    return Exhibit("table2", caption, study, cells)


def every_head(study: Study) -> Exhibit:
    """The discrepancy of every head and layer, after and before training."""
    arms = study.arms.where(variant="")
    cells = [
        cell(
            f"{task(arm)}, {name(arm['score'])}",
            f"layer {layer + 1} head {head + 1} vs {name(static)}",
            arm,
            metric(f"discrepancy_{static}", layer, head),
        )
        for arm in study.arms
        for static in ("uniform", "gcn")
        for layer, heads in enumerate(arm.specs[0].heads)
        for head in range(heads)
    ]

    def draw(figure: Any) -> None:
        scores, datasets = arms.each("score"), arms.each("dataset")
        panels = figure.subplots(len(scores), 1, sharex=True, sharey=True, squeeze=False)[:, 0]
        for axes, kind in zip(panels, scores, strict=True):
            for place, dataset in enumerate(datasets):
                _heads(axes, place, arms.one(dataset=dataset, score=kind))
            axes.axhline(NEAR_UNIFORM, color="0.8", lw=0.8, zorder=0)
            axes.set(title=name(kind), ylim=(-0.03, 1), xlim=(-0.5, len(datasets) - 0.5))
        panels[-1].set_xticks(range(len(datasets)), map(name, datasets))
        figure.supylabel(name(_DISCREPANCY), fontsize=9)

    caption = (
        "Every head of every layer, with a dataset's layers from left to right. A marker is one "
        "head's mean over runs, and a black bar is the layer's mean before training. The grey line "
        f"is at {NEAR_UNIFORM}, below which this book calls attention near uniform."
    )
    alt = "Each head's discrepancy from uniform attention, by dataset and layer, for each score."
    size = 7.5, 0.4 + 1.8 * len(arms.each("score"))
    return Exhibit("table2_heads", caption, study, cells, draw, alt, size)


def figure1(study: Study) -> Exhibit:
    caption = "**Figure 1.** Three measures of attention by layer, in each dataset's usual setting."
    return _by_layer("figure1", caption, study, study.arms.where(usual=True, variant=""))


def figure3(study: Study) -> Exhibit:
    arms = study.arms.where(variant="")
    chosen = [d for d in ("cora", "ppi") if d in arms.each("dataset")] or arms.each("dataset")
    caption = "**Figure 3.** The same measures in the other settings, beside the usual one (solid)."
    return _by_layer("figure3", caption, study, Arms(a for a in arms if a["dataset"] in chosen))


def _heads(axes: Any, place: int, arm: Arm) -> None:
    if not arm.records:
        axes.text(place, 0.5, NOT_RUN, ha="center", color="0.45", fontsize=7)
        return
    style = {"color": colour(arm["dataset"]), "marker": marker(arm["dataset"]), "ls": "", "ms": 3}
    counts = arm.specs[0].heads
    for layer, heads in enumerate(counts):
        x = place + 0.28 * (layer - (len(counts) - 1) / 2)
        means = [arm.mean(metric(_DISCREPANCY, layer, head)) for head in range(heads)]
        axes.plot(x + 0.024 * (np.arange(heads) - (heads - 1) / 2), means, **style)
        before = arm.mean(metric(_DISCREPANCY, layer, when="untrained"))
        axes.plot([x - 0.11, x + 0.11], [before] * 2, color="black", lw=0.9)


def _by_layer(exhibit: str, caption: str, study: Study, arms: Arms) -> Exhibit:
    lines = {
        (arm, measure): [
            cell(
                f"{task(arm)}, {name(arm['score'])}",
                f"{name(measure)}, layer {layer + 1}",
                arm,
                metric(measure, layer),
            )
            for layer in range(len(arm.specs[0].heads))
        ]
        for arm in arms
        for measure in _BY_LAYER
    }

    def draw(figure: Any) -> None:
        scores = arms.each("score")
        grid = figure.subplots(3, len(scores), sharex=True, sharey="row", squeeze=False)
        handles = {}
        for (arm, measure), cells in lines.items():
            axes = grid[_BY_LAYER.index(measure), scores.index(arm["score"])]
            if arm.records:
                handles[task(arm)] = _line(axes, arm, cells)
        for axes, kind in zip(grid[0], scores, strict=True):
            axes.set_title(name(kind))
        for axes, measure in zip(grid[:, 0], _BY_LAYER, strict=True):
            axes.set(ylabel=name(measure), ylim=(-0.02, None))
        for axes in grid[-1]:
            axes.set(xlabel="layer", xticks=range(1, max(map(len, lines.values())) + 1))
        columns = len(handles) if exhibit == "figure1" else 3
        figure.legend(handles.values(), handles, loc="outside upper center", ncols=columns)

    caption += (
        " Points are means over nodes, heads and runs, and bars are standard deviations over runs. "
        "A layer with one head has no head-wise variance."
    )
    alt = (
        "Head-wise variance, maximum pairwise difference and self-loop attention by layer, "
        "with a column for each score and a line for each dataset and setting."
    )
    cells = [each for line in lines.values() for each in line]
    return Exhibit(exhibit, caption, study, cells, draw, alt, (7.5, 6))


def _line(axes: Any, arm: Arm, cells: Sequence[Cell]) -> Any:
    return axes.errorbar(
        range(1, len(cells) + 1),
        [each.mean for each in cells],
        np.nan_to_num([each.std for each in cells]),
        color=colour(arm["dataset"]),
        marker=marker(arm["dataset"]),
        ls="-" if arm["usual"] else _UNUSUAL_LINES.get(arm["setting"], "-."),
        lw=1.2,
        elinewidth=0.7,
    )
