"""Every exhibit's numbers in one table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pandas as pd

from attncore.report import (
    attention,
    controls,
    costs,
    drawings,
    meta,
    performance,
    scoreboard,
    sizes,
    transfer,
)
from attncore.report.exhibits import Exhibit, Text
from attncore.study.chapter import Study, recorded, store_for
from attncore.study.parameters import Parameters

_embeddings = [partial(meta.embedding, kind=kind) for kind in ("concat", "dot", "general")]
_EXHIBITS: dict[str, list[Callable[[Study], Exhibit | Text]]] = {
    "datasets": [sizes.table1, sizes.table6, sizes.table7, sizes.overlap],
    "test_performance": [performance.table8, performance.references],
    "static_attention": [attention.table2, attention.every_head],
    "layers_and_heads": [attention.figure1, drawings.figure2, drawings.molecule, attention.figure3],
    "meta_classification": [meta.table3, meta.confusion, *_embeddings],
    "sparsify_ppi": [transfer.figure5, transfer.edge_shares, drawings.figure6, costs.table],
    "sparsify_pubmed": [transfer.table4],
    "light_gat": [transfer.table5, costs.table],
    "control_training": [controls.training],
    "control_uniform": [controls.twins],
    "control_recipe": [controls.recipe],
    "control_degrees": [controls.degrees],
    "control_carry_over": [controls.twins],
    "score_scaling": [performance.trials],
}


def export(p: Parameters) -> tuple[pd.DataFrame, int]:
    """The numbers that have records, and a count of those that have none. Nothing is trained."""
    store, exhibits = store_for(p), []
    for chapter, makers in _EXHIBITS.items():
        study = recorded(chapter, p, store)
        exhibits += [made for make in makers if isinstance(made := make(study), Exhibit)]
    exhibits += [replace(each, name="figure7") for each in exhibits if each.name == "figure4"]
    frames = [scoreboard.frame(recorded("introduction", p, store))]
    frames += [frame for each in exhibits if len(frame := each.frame())]
    absent = sum(not len(cell.values) for each in exhibits for cell in each.cells)
    return pd.concat(frames, ignore_index=True), absent
