"""An audit's self-contained HTML page: its templates, its pictures and what an ablation says."""

import base64
import io
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from torch import Tensor

from attncore import metrics, plot
from attncore.attention import Attention
from attncore.probing.tally import LayerTally

_DEGREE = 9  # enough neighbours to show a preference, and few enough to read
_LITTLE = 0.02  # of the score


@cache
def environment(*packages: str) -> jinja2.Environment:
    """Jinja, with the templates of those packages and of this one. It escapes every value."""
    loaders = [jinja2.PackageLoader(each) for each in (*packages, "attncore.probing")]
    found = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.filters["fixed"] = lambda value: "–" if math.isnan(value) else f"{value:z.3f}"
    found.filters["share"] = "{:.1%}".format
    return found


class Reliance:
    """What an ablation says.

    Attributes:
        trials: its rows, worst first, with each one's ``harm``: how far the score got worse, or
            how far it moved if its direction is unknown. It ``matters`` past 2% of the score. A
            trial that gave no finite score has ``failed``, and shows neither harm nor its absence.
        whole, layers, heads: the rows for all attention, each layer and each head.
    """

    def __init__(self, ablation: pd.DataFrame) -> None:
        self.about = getattr(ablation, "attrs", {})
        if "model" not in self.about or not ablation["layer"].isna().any():
            raise ValueError("ablation must be the whole frame that attncore.ablate returns")
        change = ablation["change"].where(np.isfinite)
        harm = {True: -change, False: change, None: change.abs()}[self.about["higher_is_better"]]
        self.little = _LITTLE * abs(self.about["baseline"])
        names = ablation["layer"].map({i: name for name, i in self.about["layers"].items()})
        rows = ablation.assign(
            harm=harm, matters=harm > self.little, failed=harm.isna(), name=names
        )
        self.trials = rows = rows.sort_values("harm", ascending=False, kind="stable")
        self.whole, self.heads = rows[rows["layer"].isna()].iloc[0], rows[rows["head"].notna()]
        self.layers = rows[rows["layer"].notna() & rows["head"].isna()]

    def check_model(self, fingerprint: int | None, verdicts: pd.DataFrame) -> None:
        """Refuse the ablation unless it is of the audited model, with its layers' numbers."""
        ablated, audited = self.about["layers"], verdicts["name"]
        same = fingerprint == self.about["model"]
        if fingerprint is None:  # the audit is of bare layers, which only their names identify
            same = set(audited) == set(ablated)
        if not same or any(ablated.get(name, i) != i for i, name in audited.items()):
            raise ValueError(
                "the ablation is of another model than the audit, or of this one with other "
                "parameters or layers; run attncore.ablate and attncore.audit on the same model"
            )


def pictures(
    heads: pd.DataFrame,
    tallies: Sequence[LayerTally],
    smiles: str | None = None,
    ids: Sequence[object] | None = None,
) -> list[dict[str, Any]]:
    """Of each kind, the sharpest of an audit's ``heads``: its ``image``, and a caption's facts."""
    found = {"heads": {"image": _png(partial(plot.heads, heads))}}
    by_number = {each.reading.number: each for each in tallies}
    ranked = heads.sort_values("discrepancy_uniform", ascending=False, kind="stable")
    for layer, head in ranked.drop_duplicates("layer")[["layer", "head"]].to_numpy().tolist():
        for kind, draw, about in _drawings(by_number[layer], head, smiles, ids):
            found[kind] = found.get(kind) or dict(about, image=_png(draw), layer=layer, head=head)
    return [{"kind": kind} | picture for kind, picture in found.items()]


def _drawings(tally: LayerTally, head: int, smiles: str | None, ids: Any) -> Iterator[Any]:
    att, graph = tally.reading.att, tally.reading.graph
    one_set = att.num_sources is None
    if (node := _typical(att, head, tally.mask)) is not None:
        named, classes = one_set and ids is not None, tally.labels
        names = ids if named else range(att.num_sources or att.num_nodes)
        alike = None if classes is None or classes[node] < 0 else classes == classes[node]
        about = {"label": "id" if named else "index", "centre": ids[node] if named else node}
        about |= {"readout": att.is_readout, "batches": tally.calls > 1}
        about |= {"loop": one_set and (att.edge_index == node).all(0).any()}
        draw = partial(plot.neighbourhood, att, node, head=head, agreement=alike, labels=names)
        yield "node", draw, about | {"classes": alike is not None}
    if att.dense and tally.reading.on_graph and graph is not None:
        yield "hops", partial(plot.distances, att, graph), {}
    if smiles and (att.is_readout or one_set):
        kind = "readout" if att.is_readout else "dense" if att.dense else "edges"
        yield kind, partial(_first_molecule, att, smiles, head), {"smiles": smiles}


def _typical(att: Attention, head: int, mask: Tensor) -> int | None:
    """Of the nodes whose degree is nearest to ours, the one with the median discrepancy."""
    nodes = (mask & (att.degree > 1)).nonzero()[:, 0]
    if not len(nodes):
        return None
    distance = (att.degree[nodes] - _DEGREE).abs()
    nodes = nodes[distance == distance.min()]
    order = metrics.discrepancy(att)[nodes, head].argsort(stable=True)
    return int(nodes[order[len(nodes) // 2]])


def _first_molecule(att: Attention, smiles: str, head: int, ax: Any) -> None:
    atoms = plot.read_smiles(smiles).GetNumAtoms()
    sources, targets = (atoms, 1) if att.is_readout else (None, atoms)
    inside = att.edge_index[1] < targets
    if targets > att.num_nodes or not inside.equal(att.edge_index[0] < atoms):
        raise ValueError(f"{smiles!r} has {atoms} atoms, so it is not this batch's first molecule")
    edges, weights = att.edge_index[:, inside], att.weights[inside]
    first = replace(att, edge_index=edges, weights=weights, num_nodes=targets, num_sources=sources)
    plot.molecule(first, smiles, ax, head=head)
    ax.figure.colorbar(ax.images[0], label="weight − uniform weight", shrink=0.8)


def _png(draw: Callable[[Any], object]) -> str:
    from matplotlib import style
    from matplotlib.figure import Figure

    padding = {f"figure.constrained_layout.{side}_pad": 0.1 for side in "wh"}
    with style.context(["default", {"font.size": 9, **padding}]):  # whatever the user's style is
        figure = Figure((3.8, 3), dpi=150, layout="constrained")
        draw(figure.subplots())
        figure.savefig(file := io.BytesIO(), format="png")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
