"""The files that ``attncore audit`` writes, from a comparison and from what sparsifying costs."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from attncore.comparing import reports
from attncore.comparing.result import Comparison
from attncore.comparing.sparsifying import Sparsified
from attncore.data import catalog
from attncore.data.graphs import UNUSED, Array
from attncore.files import write_whole
from attncore.probing.audit import audit

FILES = ("report.html", "summary.json", "sparsified_edges.csv")
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?$)[=+@-]")
_LAST_DRAWN = "\u04ff"  # Matplotlib's font has Latin, Greek and Cyrillic, but no Chinese


def write(
    dataset: catalog.Dataset, result: Comparison, sparse: Sparsified, folder: Path, example: bool
) -> None:
    """Write ``FILES``. Molecules have no file of edges."""
    report, summary_file, edges_file = (folder / name for name in FILES)
    graphs, ids = dataset.read(), dataset.names["items"]
    classes = np.where(graphs.part == UNUSED, -1, graphs.y.ravel().astype(int))
    seen = audit(sparse.attention).focus(
        labels=classes if dataset.names["classes"] and ids else None
    )
    summary = _summary(dataset, result, sparse) | {"verdicts": seen.verdicts["verdict"].tolist()}
    smiles = None if graphs.smiles is None else graphs.smiles[0].decode()
    drawn = ids if ids and max("".join(ids)) <= _LAST_DRAWN else None
    values = {"s": summary, "example": example, "attention": seen.to_html(smiles=smiles, ids=drawn)}
    write_whole(report, reports.page(result, "data.html", **values))
    write_whole(summary_file, json.dumps(summary, indent=2) + "\n")
    if ids:
        write_whole(edges_file, edges_csv(ids, sparse.kept.numpy()))


def edges_csv(ids: list[str], edges: Array) -> bytes:
    """``[2, E]`` edges by their ids, less self loops, so that a spreadsheet shows them as text."""
    shown = np.array([f"'{name}" if _FORMULA.match(name) else name for name in ids], object)
    frame = pd.DataFrame(shown[edges.T[edges[0] != edges[1]]], columns=["source", "target"])
    text = frame.to_csv(index=False, lineterminator="\n")
    return text.encode("ascii" if text.isascii() else "utf-8-sig")  # or Excel would garble it


def _summary(dataset: catalog.Dataset, result: Comparison, sparse: Sparsified) -> dict[str, Any]:
    graphs, headline, classes = dataset.read(), result.headline(), dataset.names["classes"]
    scores = {name: runs["test"] for name, runs in result.runs.groupby("model", sort=False)}
    scores |= {"blind": result.runs.groupby("split")["blind"].max(), **sparse.scores}
    level = "graph" if graphs.graph_level else "node"
    summary = {
        "graphs": graphs.num_graphs,
        "nodes": graphs.num_nodes,
        "edges": (int(graphs.adjacency.nnz) - graphs.num_nodes) // 2,
        "features": graphs.x.shape[1],
        "label": dataset.title,
        "labelled": int((graphs.part != UNUSED).sum()),
        "task": f"{level} {'classification' if classes else 'regression'}",
        "classes": list(map(str, classes)),
        "metric": result.metric,
        "seeds": len(sparse.scores),
        "leakage": result.leakage.to_dict("records"),
        "scores": {
            name: {"mean": each.mean(), "std": each.std(), "runs": each.tolist()}
            for name, each in scores.items()
        },
        "attention": headline.verdict,
        "attention_gain": {"mean": headline.gain, "low": headline.low, "high": headline.high},
        "best_with_attention": headline.model,
        "best_without": headline.rival,
        "advice": result.advice,
        **sparse.summary,
        "notes": [*result.reading, *result.cautions],
    }
    return json.loads(json.dumps(summary), parse_constant=lambda _: None)  # NaN becomes null
