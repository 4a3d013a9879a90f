"""What a model's attention does, layer by layer."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from attncore.attention import Attention
from attncore.files import write_whole
from attncore.metrics import METRICS, NEAR_UNIFORM
from attncore.probing.capture import read_once
from attncore.probing.probe import Reading
from attncore.probing.rendering import Reliance, environment, pictures
from attncore.probing.state import fingerprint
from attncore.probing.tally import Focus, LayerTally, Tally

BOOK = Path(__file__).with_name("book.json")  # written by book/reference.py
THRESHOLDS = {"uniform": NEAR_UNIFORM, "sharp": 0.3, "loops": 0.75, "borderline": 0.02}


@dataclass(frozen=True, eq=False)
class Audit:
    """The result of ``audit`` or ``watch``. It displays in Jupyter.

    The display and the saved page count layers and heads from 1, and everything else from 0. Layers
    are numbered as the model defines them, and a module's further call takes the next free number.
    A skipped layer keeps its number, and has no row. But numbers may shift if calls skip a plain
    module of your own, so then choose layers by name.

    A verdict averages over the heads, and the nodes with two or more incoming edges. It is the
    first that applies: ``no choice`` if there are none; ``near uniform`` if the discrepancy from
    uniform is under 0.1; ``on self loops`` if those hold over 0.75 of the attention; ``gentle`` if
    the discrepancy is under 0.3; or ``sharp``. These thresholds are our own convention.

    Attributes:
        metrics: a row for each ``layer`` and ``head``, with each metric's mean over the nodes that
            have an incoming edge, or NaN if a bipartite layer lacks that metric.
        verdicts: a row for each layer, with its ``verdict``, the two figures that decide it, any
            other that it is ``close_to`` by 0.02, its ``name``, ``head_overlap`` and ``nodes``.
        comparison: the mean discrepancy from uniform of this model, and of the book's concat GAT
            on each dataset, in rising order.
        edge_shares: for ``k`` from 1 to 8, the ``share`` of edges that ``top_k`` keeps, and that
            ``without_loops``, which ``TopK`` keeps of a graph that has none. Dense layers and
            readouts take no part. It is empty if the others run on different nodes or node types.
        layers: the attention of each row of ``verdicts``; from ``watch``, that of the last batch.
        unread: a phrase for each part of the model whose attention is not in this report.
    """

    metrics: pd.DataFrame
    verdicts: pd.DataFrame
    comparison: pd.DataFrame
    edge_shares: pd.DataFrame
    layers: list[Attention]
    unread: tuple[str, ...] = ()
    tallies: tuple[LayerTally, ...] = field(default=(), repr=False)
    fingerprint: int | None = field(default=None, repr=False)  # of the model, if there was one

    def focus(self, nodes: Any = None, *, labels: Any = None) -> Audit:
        """The same attention, measured at ``nodes`` alone, and against ``labels``.

        Args:
            nodes: a mask, indices or a slice of the targets; ``None`` is all.
            labels: each node's class, which adds ``same_class_gain``; a negative one is unknown.

        Either may be a dict by layer name or target node type. Other layers then get ``None``.
        """
        if any(each.calls > 1 for each in self.tallies):
            raise ValueError(
                "this report adds up several calls and has kept only the last; "
                "call seen.focus(...) before the model runs"
            )
        tally = Tally([each.reading for each in self.tallies], Focus(nodes, labels))
        return summarise(tally, self.unread, self.fingerprint)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        ablation: pd.DataFrame | None = None,
        smiles: str | None = None,
    ) -> Path:
        """Write the answer, pictures and what to try next as one HTML file, and return its path.

        Args:
            path: it ends in ``.html`` or ``.htm``.
            ablation: what ``ablate`` returned for this model. The page then starts by saying
                whether the model relies on its attention: yes, no, or unknown if the score was not
                finite. It ranks the layers and heads. Another model's ablation is refused.
            smiles: the first molecule in ``layers``, to draw it.
        """
        if (file := Path(path).expanduser()).suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"an audit is saved as HTML, so {file.name!r} must end in .html")
        reliance = None if ablation is None else Reliance(ablation)
        if reliance:
            reliance.check_model(self.fingerprint, self.verdicts)
        page = self._fill("model", reliance=reliance, attention=self.to_html(smiles=smiles))
        return write_whole(file, page)

    def to_html(self, *, smiles: str | None = None, ids: Sequence[object] | None = None) -> str:
        """The tables and pictures, as part of another page. ``ids`` name the nodes."""
        images = pictures(self.metrics, self.tallies, smiles, ids)
        return self._fill("attention", images=images, folded=False)

    def _repr_html_(self) -> str:
        return self._fill("attention", images=pictures(self.metrics, self.tallies), folded=True)

    def _fill(self, page: str, **values: object) -> str:
        values |= {"audit": self, "limits": THRESHOLDS}
        return environment().get_template(f"{page}.html").render(values)

    def __repr__(self) -> str:
        close = self.verdicts["close_to"].map(lambda other: f" (close to {other})" if other else "")
        verdicts = ", ".join(
            f"layer {i} {v}" for i, v in (self.verdicts["verdict"] + close).items()
        )
        unread = "".join(f"; not read: {each}" for each in self.unread)
        return f"<Audit: {verdicts}{unread}>"


def audit(
    model: nn.Module | Attention | Sequence[Attention], /, *inputs: object, **keywords: object
) -> Audit:
    """Measure the attention of ``model(*inputs, **keywords)``; see ``capture`` for the limits.

    In place of a model and its inputs, it also takes one ``Attention`` or a list of them. For a
    loader, use ``watch``.
    """
    if isinstance(model, nn.Module):
        readings, unread = read_once(model, inputs, keywords)
        return summarise(Tally(readings), unread, fingerprint(model))
    layers = list(model) if isinstance(model, Sequence) else [model]
    if inputs or keywords or not layers or not all(isinstance(att, Attention) for att in layers):
        raise TypeError("pass a torch.nn.Module and its inputs, or only a list of Attention")
    return summarise(Tally(Reading(i, att, att) for i, att in enumerate(layers)), (), None)


def summarise(tally: Tally, unread: tuple[str, ...], model: int | None) -> Audit:
    """The report on a tally, which may go on growing. ``model`` is the model's fingerprint."""
    numbers = sorted(tally.layers)
    tallies = tuple(tally.layers[number] for number in numbers)
    layers = [each.reading.att for each in tallies]
    tally.focus.check_keys(layers)
    if tally.focus.nodes is not None and not any(each.counts["with_edges"] for each in tallies):
        raise ValueError("nodes selects no node that has an incoming edge")
    table = pd.concat(map(_heads, numbers, tallies), ignore_index=True)
    verdicts = pd.DataFrame(map(_layer, tallies), pd.Index(numbers, name="layer"))
    if any(each.counts["labelled"] for each in tallies):
        gains = [each.mean("labelled", "same_class_gain", np.nan) for each in tallies]
        table["same_class_gain"] = np.concatenate(gains)
        verdicts["same_class_gain"] = [each.mean() for each in gains]
    own = table.groupby("layer")["discrepancy_uniform"].mean().mean()
    values = json.loads(BOOK.read_text("utf-8")) | {"this model": own}
    comparison = pd.Series(values, name="discrepancy_uniform").sort_values().to_frame()
    kept = {"share": tally.edge_shares(loops=True), "without_loops": tally.edge_shares(loops=False)}
    shares = pd.DataFrame(kept, dtype=float).rename_axis("k")
    return Audit(table, verdicts, comparison, shares, layers, unread, tallies, model)


def _heads(layer: int, tally: LayerTally) -> pd.DataFrame:
    means = {key: tally.mean("with_edges", key) for key in METRICS}
    return pd.DataFrame({"layer": layer, "head": range(tally.reading.att.heads)} | means)


def _layer(tally: LayerTally) -> dict[str, object]:
    discrepancy, on_self, overlap = (
        tally.mean("with_choice", key).mean()
        for key in ("discrepancy_uniform", "self_loop_attention", "head_overlap")
    )
    verdict, others, nodes = "no choice", [], tally.counts["with_choice"]
    if nodes:
        verdict = _verdict(discrepancy, on_self)
        steps = THRESHOLDS["borderline"] * np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
        others = [_verdict(discrepancy + a, on_self + b) for a, b in steps]
    return {
        "verdict": verdict,
        "discrepancy_uniform": discrepancy,
        "self_loop_attention": on_self,
        "close_to": next((other for other in others if other != verdict), ""),
        "name": tally.reading.att.name,
        "head_overlap": overlap,
        "nodes": nodes,
    }


def _verdict(discrepancy: float, on_self: float) -> str:
    if discrepancy < THRESHOLDS["uniform"]:
        return "near uniform"
    if on_self > THRESHOLDS["loops"]:
        return "on self loops"
    return "gentle" if discrepancy < THRESHOLDS["sharp"] else "sharp"
