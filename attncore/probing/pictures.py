"""Choose and draw the pictures of a report."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
from torch import Tensor

from attncore import metrics, plot
from attncore.attention import Attention
from attncore.probing.tally import LayerTally

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DEGREE = 9  # enough neighbours to show a preference, and few enough to read


class Picture(NamedTuple):
    """A data URI, and what its caption tells."""

    kind: str
    image: str
    layer: int = 0
    head: int = 0
    about: object = None


def pictures(
    heads: pd.DataFrame,
    tallies: Sequence[LayerTally],
    smiles: str | None = None,
    ids: Sequence[object] | None = None,
) -> list[Picture]:
    """Of each kind, the sharpest of an audit's ``heads``. ``ids`` name the nodes."""
    found = {"heads": Picture("heads", _png(partial(plot.heads, heads)))}
    by_number = {each.reading.number: each for each in tallies}
    ranked = heads.sort_values("discrepancy_uniform", ascending=False, kind="stable")
    for layer, head in ranked.drop_duplicates("layer")[["layer", "head"]].to_numpy().tolist():
        for kind, draw, about in _drawings(by_number[layer], head, smiles, ids):
            found[kind] = found.get(kind) or Picture(kind, _png(draw), layer, head, about)
    return list(found.values())


def _drawings(tally: LayerTally, head: int, smiles: str | None, ids: Any) -> Iterator[Any]:
    att, graph, one_set = tally.last, tally.reading.graph, tally.last.num_sources is None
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
        yield "hops", partial(plot.distances, att, graph), None
    if smiles and (att.is_readout or one_set):
        kind = "readout" if att.is_readout else "dense" if att.dense else "edges"
        yield kind, partial(_first_molecule, att, smiles, head), smiles


def _typical(att: Attention, head: int, mask: Tensor) -> int | None:
    """Of the nodes whose degree is nearest to ours, the one with the median discrepancy."""
    nodes = (mask & (att.degree > 1)).nonzero()[:, 0]
    if not len(nodes):
        return None
    distance = (att.degree[nodes] - _DEGREE).abs()
    nodes = nodes[distance == distance.min()]
    order = metrics.discrepancy(att)[nodes, head].argsort(stable=True)
    return int(nodes[order[len(nodes) // 2]])


def _first_molecule(att: Attention, smiles: str, head: int, ax: Axes) -> None:
    atoms = plot.read_smiles(smiles).GetNumAtoms()
    sources, targets = (atoms, 1) if att.is_readout else (None, atoms)
    inside = att.edge_index[1] < targets
    if targets > att.num_nodes or not inside.equal(att.edge_index[0] < atoms):
        raise ValueError(f"{smiles!r} has {atoms} atoms, so it is not this batch's first molecule")
    edges, weights = att.edge_index[:, inside], att.weights[inside]
    first = replace(att, edge_index=edges, weights=weights, num_nodes=targets, num_sources=sources)
    plot.molecule(first, smiles, ax, head=head)
    ax.figure.colorbar(ax.images[0], label="weight − uniform weight", shrink=0.8)


def _png(draw: Callable[[Axes], object]) -> str:
    from matplotlib import style
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    with style.context(["default", {"font.size": 9}]):  # whatever the user's own style is
        figure = Figure((3.8, 3), dpi=150, layout=ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.1))
        draw(figure.subplots())
        figure.savefig(file := io.BytesIO(), format="png")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
