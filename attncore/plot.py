"""Attention as pictures.

Each function draws on ``ax``, or on a new figure if there is none, and returns the Axes. Arguments
count layers and heads from 0, and pictures count them from 1.
"""

from __future__ import annotations

import io
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from attncore.attention import Attention
from attncore.errors import require
from attncore.metrics import NEAR_UNIFORM, by_distance

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.typing import ColorType

__all__ = ["curve", "distances", "heads", "molecule", "neighbourhood"]

_BLUE, _GREY = "#0072B2", "#666666"
_COLOURS = (_BLUE, "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")  # Okabe and Ito's
_MARKERS = "os^DvP<>X*"
_MOST_SPOKES, _MOST_PAIRS = 16, 6


def neighbourhood(
    att: Attention,
    node: int,
    ax: Axes | None = None,
    *,
    head: int | None = None,
    agreement: ArrayLike | None = None,
    color: ColorType = _BLUE,
    labels: bool | Sequence[object] = True,
) -> Axes:
    """A node's incoming edges, each as wide as its weight. The centre's number is the self loop's.

    Of more than 16 neighbours, the 15 heaviest are drawn, and a dotted line stands for the rest.

    Args:
        att: one layer.
        node: the target.
        head: one head, or ``None`` for the heads' mean.
        agreement: ``[N]`` from 0 to 1: how far to fill each source, such as ``y == y[node]``.
        color: the fill.
        labels: whether to write the weights, or a name for each source to write with them.

    >>> att = attncore.Attention.from_dense(torch.eye(3))
    >>> attncore.plot.neighbourhood(att, node=0).figure.savefig("node.png")
    """
    from matplotlib.colors import to_rgb

    if not 0 <= operator.index(node) < att.num_nodes:
        raise ValueError(f"node must be from 0 to {att.num_nodes - 1}, not {node}")
    incoming = att.edge_index[1] == node
    sources, copies = np.unique(att.edge_index[0, incoming].cpu().numpy(), return_inverse=True)
    weights = np.bincount(copies, _of_head(att, head)[incoming.cpu().numpy()], len(sources))
    own = (sources == int(node)) & (att.num_sources is None)
    loop, sources, weights = weights[own].sum(), sources[~own], weights[~own]
    fills = np.zeros(len(sources))
    if agreement is not None:
        fills = _per_source("agreement", torch.as_tensor(agreement), att).cpu().double().numpy()
        if fills.ndim != 1 or not ((fills >= 0) & (fills <= 1)).all():
            raise ValueError("agreement must hold one number from 0 to 1 for each node")
        fills = fills[sources]
    names = None if isinstance(labels, bool) else _per_source("labels", labels, att)

    count = len(sources) if len(sources) <= _MOST_SPOKES else _MOST_SPOKES - 1
    shown = np.sort(np.argsort(-weights, kind="stable")[:count])
    spokes = min(len(sources), _MOST_SPOKES)
    angles = 2 * np.pi * np.arange(1, spokes + 1) / max(spokes, 1)
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    words = [_weight(weight) for weight in weights[shown]]
    if names is not None:
        short = (_shortened(names[source]) for source in sources[shown])
        words = [f"{name}\n{weight}".strip() for name, weight in zip(short, words, strict=True)]
    ax = _axes(ax, 3.2, 3)
    for (x, y), weight in zip(places[:count], weights[shown], strict=True):
        ax.plot([0, x], [0, y], color=_GREY, lw=0.4 + 9 * weight if weight else 0, zorder=1)
    if count < spokes:
        ax.plot([0, 1], [0, 0], color=_GREY, lw=1, ls=":", zorder=1)
        rest = _weight(np.delete(weights, shown).sum())
        words.append(f"{len(sources) - count:,}\nmore\n{rest}")
    filled = np.append(fills[shown], 1)[:, None]
    dots, tints = np.vstack([places[:count], [0, 0]]), filled * to_rgb(color) + (1 - filled)
    ax.scatter(dots[:, 0], dots[:, 1], [110] * count + [620], tints, edgecolors="0.2", zorder=2)
    if labels is not False:
        style: dict[str, Any] = {"ha": "center", "va": "center", "size": 7.5, "parse_math": False}
        for (x, y), text in zip(places, words, strict=True):
            outwards: dict[str, Any] = {  # so that a label clears its node, however small the axes
                "ha": "left" if x > 0.3 else "right" if x < -0.3 else "center",
                "va": "bottom" if y > 0.8 else "top" if y < -0.8 else "center",
            }
            ax.annotate(
                text, (x, y), (8 * x, 8 * y), textcoords="offset points", **style | outwards
            )
        if own.any():
            ax.text(0, 0, _weight(loop), color="white", weight="bold", **style)
    ax.set(xlim=(-1.65, 1.65), ylim=(-1.55, 1.55), aspect="equal")
    ax.set_axis_off()
    return ax


def molecule(
    att: Attention,
    smiles: str,
    ax: Axes | None = None,
    *,
    head: int | None = None,
    difference: bool = True,
    limit: float | None = None,
) -> Axes:
    """A molecule, orange where attention is above uniform and blue where it is below.

    A bond shows the mean of its two directions, and an atom shows its weight in a readout. Of the
    pairs that are not bonds, the six with the highest values above 0 are joined by dashes.
    A new figure gets a colour bar. For your own, call ``figure.colorbar(ax.images[0])``. It needs
    the ``molecules`` extra.

    Args:
        att: one layer on this molecule alone, with the atoms in the order of ``smiles``.
        head: one head, or ``None`` for the heads' mean.
        difference: false shows the weights themselves, which are high wherever a degree is low.
        limit: the end of the colour scale. By default it is the largest difference, and at least
            0.1; or 1 for the weights themselves.
    """
    from matplotlib import colormaps, colors, patches

    parsed = read_smiles(smiles)
    atoms, is_readout = att.num_sources or att.num_nodes, att.num_sources is not None
    if parsed.GetNumAtoms() != atoms or (is_readout and att.num_nodes != 1):
        raise ValueError(
            f"{smiles!r} has {parsed.GetNumAtoms()} atoms, but the attention is from {atoms} nodes "
            f"to {att.num_nodes}; capture it on this molecule alone"
        )
    source, target = att.edge_index.cpu().numpy()
    values = _of_head(att, head) - (1 / np.bincount(target)[target] if difference else 0)
    pairs = np.zeros((atoms, atoms))  # a readout's atoms are on the diagonal
    if is_readout:
        np.add.at(pairs, (source, source), values)
    else:
        np.add.at(pairs, (source, target), values / 2)
        pairs = np.triu(pairs + pairs.T, 1)
    bonds = [tuple(sorted((b.GetBeginAtomIdx(), b.GetEndAtomIdx()))) for b in parsed.GetBonds()]
    tinted = pairs.diagonal() if is_readout else [pairs[ends] for ends in bonds]
    apart = np.triu(pairs, 1)
    for ends in bonds:
        apart[ends] = 0
    highest = [divmod(int(i), atoms) for i in np.argsort(apart, axis=None)[-_MOST_PAIRS:]]
    if limit is None:
        limit = max(0.1, *np.abs(tinted), apart.max()) if difference else 1
    diverging = colors.LinearSegmentedColormap.from_list("", [_BLUE, "white", _COLOURS[1]], 255)
    shades: Any = diverging if difference else colormaps["Blues"]
    scale = colors.Normalize(-limit if difference else 0, limit)
    tints = {number: tuple(map(float, shades(scale(v)))) for number, v in enumerate(tinted)}
    pixels, places = _drawing(parsed, *((tints, {}) if is_readout else ({}, tints)))
    axes = _axes(ax, 3.8, 3)
    image = axes.imshow(pixels, shades, scale)
    for a, b in (ends for ends in highest if apart[ends] > 1e-6):
        style: dict[str, Any] = {"arrowstyle": "-", "connectionstyle": "arc3,rad=0.3", "ls": "--"}
        colour = shades(scale(apart[a, b]))
        axes.add_patch(patches.FancyArrowPatch(places[a], places[b], color=colour, lw=1.5, **style))
    axes.set_axis_off()
    if ax is None:
        label = "weight − uniform weight" if difference else "weight"
        axes.figure.colorbar(image, label=label, shrink=0.8)
    return axes


def distances(att: Attention, edge_index: torch.Tensor, ax: Axes | None = None) -> Axes:
    """How far each head looks: a line of its share at each number of hops, over uniform's bars.

    Pairs that no path joins stand at the right, marked with the sign for infinity.
    """
    frame = by_distance(att, edge_index)
    finite = frame["hops"] < np.inf
    beyond = frame["hops"].where(finite, 0).max() + 1
    frame["hops"] = frame["hops"].where(finite, beyond)
    ax = _axes(ax, 4.5, 2.6)
    ax.bar(*frame.query("head == 0")[["hops", "uniform"]].T.values, color="0.85", label="uniform")
    _lines(ax, frame, "hops", "share", "head", lw=1.2, legend=att.heads <= len(_MARKERS))
    ticks = {hops: str(hops) for hops in range(0, int(beyond), int(beyond) // 9 + 1)}
    ticks |= {} if finite.all() else {beyond: "∞"}
    ax.set_xticks(list(ticks), ticks.values())
    ax.set(xlabel="hops from source to target", ylabel="share of attention")
    ax.legend(frameon=False, ncols=min(att.heads // 6 + 1, 2), fontsize="small")
    return ax


def heads(
    audit: Any,
    ax: Axes | None = None,
    *,
    by: str | None = None,
    palette: Mapping[Any, Any] | Sequence[Any] | None = None,
) -> Axes:
    """Every head's discrepancy from uniform, by layer. Under the grey line it is near uniform.

    Args:
        audit: an ``Audit``, or a DataFrame with the columns ``layer``, ``head`` and
            ``discrepancy_uniform``, whose rows for one head are averaged. If it has a ``state``,
            each layer's ``"untrained"`` rows become a black bar at their mean.
        by: a column whose groups stand side by side, each with its layers from left to right.
        palette: the groups' colours, in order or by name.
    """
    frame = _rows(audit, by)
    groups = list(frame.groupby(by, sort=False, observed=True)) if by else [(None, frame)]
    ax = _axes(ax, 6 if by else 4.5, 2.6)
    colours = _COLOURS if palette is None else palette
    for place, (key, group) in enumerate(groups):
        colour = colours[key] if isinstance(colours, Mapping) else colours[place % len(colours)]
        marker, size = _MARKERS[place % len(_MARKERS)], 3 if by else 4.5
        layers = group.groupby("layer")
        step = 0.84 / max(len(layers), 3) if by else 1
        for order, (layer, rows) in enumerate(layers):
            x = place + step * (order - (len(layers) - 1) / 2) if by else layer + 1
            before = rows.assign(state=rows.get("state"))["state"] == "untrained"
            means = rows[~before].groupby("head")["discrepancy_uniform"].mean().to_numpy()
            offsets = (np.arange(len(means)) - (len(means) - 1) / 2) * 0.7 / max(len(means), 8)
            ax.plot(x + step * offsets, means, marker, color=colour, ms=size, clip_on=False)
            if before.any():
                level = rows.loc[before, "discrepancy_uniform"].mean()
                ax.plot([x - 0.4 * step, x + 0.4 * step], [level] * 2, color="black", lw=0.9)
    if by:
        ax.set_xticks(range(len(groups)), [str(key) for key, _ in groups], parse_math=False)
        ax.set_xlim(-0.5, len(groups) - 0.5)
    else:
        ax.set(xlabel="layer", xlim=(frame["layer"].min() + 0.5, frame["layer"].max() + 1.5))
        ax.locator_params("x", integer=True, min_n_ticks=1)
    return _on_discrepancy_scale(ax)


def curve(audits: Sequence[Any] | Mapping[Any, Any], ax: Axes | None = None) -> Axes:
    """Each layer's discrepancy from uniform over training: its heads' mean, and their range.

    Args:
        audits: an ``Audit``, or its ``metrics``, for each epoch; or a dict of them by epoch.
    """
    import pandas as pd

    by_epoch = audits if isinstance(audits, Mapping) else dict(enumerate(audits, start=1))
    if not by_epoch:
        raise ValueError("audits is empty; pass one for each epoch")
    frame = pd.concat([_rows(each).assign(epoch=epoch) for epoch, each in by_epoch.items()])
    ax = _axes(ax, 4.5, 2.6)
    _lines(ax, frame, "epoch", "discrepancy_uniform", "layer", markevery=len(by_epoch) // 12 + 1)
    ax.locator_params("x", integer=True, min_n_ticks=1)
    ax.legend(frameon=False, ncols=min(frame["layer"].nunique(), 3))
    return _on_discrepancy_scale(ax)


def read_smiles(smiles: str) -> Any:
    """RDKit's molecule, for drawing: unusual valences are accepted, as datasets hold them."""
    require("molecules", "rdkit")
    from rdkit import Chem, rdBase

    lenient: Any = Chem.SmilesParserParams()
    lenient.sanitize = False  # unlike the keyword of that name, this still removes hydrogens
    with rdBase.BlockLogs():
        parsed = Chem.MolFromSmiles(smiles, lenient)
    if parsed is None:
        raise ValueError(f"RDKit cannot read the SMILES {smiles!r}")
    return parsed


def _lines(ax: Axes, frame: Any, x: str, y: str, by: str, **style: Any) -> None:
    """A line for each head or layer, at the mean of its rows and over a band of their range."""
    import seaborn

    frame = frame.sort_values(by, kind="stable", ignore_index=True)
    names = frame[by].map(lambda number: f"{by} {number + 1}")
    style |= {"palette": seaborn.color_palette(_COLOURS, names.nunique()), "ms": 4, "mew": 0}
    style |= {"hue": names, "style": names, "markers": True, "dashes": False}
    seaborn.lineplot(frame, x=x, y=y, errorbar=("pi", 100), ax=ax, **style)


def _drawing(
    parsed: Any, atoms: dict[int, Any], bonds: dict[int, Any]
) -> tuple[np.ndarray, list[tuple[float, float]]]:
    """RDKit's picture, with those atoms and bonds in those colours, and each atom's place in it."""
    from matplotlib.image import imread
    from rdkit import rdBase
    from rdkit.Chem.Draw import rdMolDraw2D

    drawer: Any = rdMolDraw2D.MolDraw2DCairo(520, 520)
    drawer.drawOptions().useBWAtomPalette()
    with rdBase.BlockLogs():
        drawer.DrawMolecule(parsed, list(atoms), list(bonds), atoms, bonds)
    drawer.FinishDrawing()
    points = map(drawer.GetDrawCoords, range(parsed.GetNumAtoms()))
    return imread(io.BytesIO(drawer.GetDrawingText())), [(each.x, each.y) for each in points]


def _rows(audit: Any, by: str | None = None) -> Any:
    frame = getattr(audit, "metrics", audit)
    if not hasattr(frame, "columns"):
        raise TypeError(f"pass an Audit or a DataFrame, not {type(audit).__name__}")
    for column in filter(None, ("layer", "head", "discrepancy_uniform", by)):
        if column not in frame.columns:
            raise ValueError(f"the frame has no column {column!r}")
    if frame.empty:
        raise ValueError("the frame has no rows to draw")
    return frame


def _on_discrepancy_scale(ax: Axes) -> Axes:
    ax.axhline(NEAR_UNIFORM, color="0.8", lw=0.8, zorder=0)
    ax.set(ylabel="discrepancy from uniform", ylim=(-0.03, 1))
    return ax


def _axes(ax: Axes | None, width: float, height: float) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def _of_head(att: Attention, head: int | None) -> np.ndarray:
    """``[E]``: one head's weights, or the heads' mean."""
    if head is not None and not 0 <= operator.index(head) < att.heads:
        raise ValueError(f"head must be from 0 to {att.heads - 1}, or None, not {head}")
    weights = att.weights.detach()
    return (weights.mean(1) if head is None else weights[:, head]).cpu().double().numpy()


def _per_source(name: str, values: Any, att: Attention) -> Any:
    count = att.num_nodes if att.num_sources is None else att.num_sources
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} entries, but there are {count} source nodes")
    return values


def _shortened(name: object) -> str:
    text = str(name.item() if hasattr(name, "item") else name)
    return text if len(text) <= 10 else f"{text[:4]}…{text[-5:]}"


def _weight(value: float) -> str:
    return f"{value:.2f}" if value >= 0.01 else "<0.01" if value else "0"
