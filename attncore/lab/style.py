"""How figures look: each dataset's colour and marker, and Matplotlib's settings."""

from __future__ import annotations

import io
import math
from collections.abc import Callable
from itertools import cycle
from typing import TYPE_CHECKING, Any, cast

import pandas as pd
from numpy.typing import NDArray

from attncore.data.catalog import DATASETS

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from seaborn import FacetGrid

Drawing = Callable[[], "Figure | Axes | FacetGrid"]
PAGE, PHONE, DPI = 7.5, 3.8, 160  # widths in inches

# Okabe and Ito's colour-blind-safe colours. Markers tell the lines apart in greyscale.
BLUE, SKY, GREEN = "#0072B2", "#56B4E9", "#009E73"
RED, PINK, ORANGE = "#D55E00", "#CC79A7", "#E69F00"
GREY = "#666666"
COLOURS = (BLUE, SKY, GREEN, RED, PINK, ORANGE, "#332288", "#999933", "#882255", "#8C510A")
_MARKERS = "os^DvP<>X*"
_SETTINGS: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.markersize": 4.5,
    "lines.linewidth": 1.2,
    "legend.columnspacing": 1.2,
    "figure.constrained_layout.use": False,
    "savefig.facecolor": "white",  # so that a dark page does not show through
    "text.parse_math": False,
    "svg.hashsalt": "attncore",  # so that equal figures are equal files
    "svg.fonttype": "none",  # text stays text
    "pdf.fonttype": 42,
}


def looks(frame: pd.DataFrame, by: str = "task") -> dict[str, Any]:
    """Seaborn's arguments for a line of each ``by``, with its dataset's colour and its own marker.

    In a sweep, or for datasets of a reader's own, each line takes the next colour instead.
    """
    lines = frame.drop_duplicates(by)
    order = list(DATASETS)
    own = lines["dataset"].isin(order[: len(COLOURS)]).all() and not any(lines.get("sweep", ()))
    places = map(order.index, lines["dataset"]) if own else range(len(lines))
    found = {line: place % len(COLOURS) for line, place in zip(lines[by], places, strict=True)}
    palette = {line: COLOURS[place] for line, place in found.items()}
    markers = dict(zip(found, cycle(_MARKERS)))
    return {"hue": by, "style": by, "palette": palette, "markers": markers}


def across(columns: int, on_phone: int = 1) -> int:
    """How many panels to set side by side. The site draws each figure again for phones."""
    from matplotlib import rcParams

    return columns if rcParams["figure.figsize"][0] > PHONE else min(on_phone, columns)


def panels(
    rows: int, columns: int, height: float = 2.4, on_phone: int = 1, **shared: Any
) -> tuple[Figure, NDArray[Any]]:
    """A figure as wide as the page, and ``[rows, columns]`` axes, each ``height`` inches high."""
    from matplotlib import pyplot

    count, wide = rows * columns, across(columns, on_phone)
    figure, axes = pyplot.subplots(math.ceil(count / wide), wide, squeeze=False, **shared)
    figure.set_figheight(len(axes) * height)
    figure.set_layout_engine("constrained")
    for spare in axes.flat[count:]:
        spare.remove()
    return figure, axes.flat[:count].reshape(rows, columns)


def table_picture(grid: pd.DataFrame) -> Axes:
    """A table of words as a drawing, for slides."""
    from matplotlib import pyplot

    axes = pyplot.subplots(figsize=(0.1, 0.22 * (len(grid) + 1)))[1]
    rows = [["", *grid.columns], *grid.reset_index().to_numpy().tolist()]
    table = axes.table(rows, loc="center", edges="horizontal")
    table.auto_set_font_size(False)
    table.auto_set_column_width(range(len(rows[0])))
    table.scale(1, 1.3)
    axes.set_axis_off()
    return axes


def render(draw: Drawing, *forms: str, width: float = PAGE) -> list[bytes]:
    """Files of the figure, grid or axes that ``draw`` returns, with its legends as one, below."""
    from matplotlib import pyplot  # slow to import, and an export of numbers draws nothing

    files = []
    undated = {"png": {"Software": None}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
    with pyplot.rc_context(_SETTINGS | {"figure.figsize": (width, 2.6)}):
        figure = cast("Figure", (drawn := draw()).figure)
        if hasattr(drawn, "facet_data"):  # a seaborn grid, which has chosen its own width
            figure.set_figwidth(width)
            figure.set_layout_engine("constrained")
        _legend_below(figure)
        if engine := figure.get_layout_engine():  # once, and not twice for each file
            engine.execute(figure)
            figure.set_layout_engine(None)
        for form in forms:
            options: Any = {"dpi": DPI, "metadata": undated[form]}
            options["bbox_inches"] = None if engine else "tight"
            figure.savefig(buffer := io.BytesIO(), format=form, **options)
            files.append(buffer.getvalue())
        pyplot.close(figure)
    return files


def _legend_below(figure: Figure) -> None:
    """Joins a figure's legends, without the unseen handles of seaborn's subheadings."""
    from matplotlib.lines import Line2D

    entries: dict[str, Artist] = {}
    for legend in [*figure.legends, *filter(None, (ax.get_legend() for ax in figure.axes))]:
        for text, handle in zip(legend.texts, legend.legend_handles, strict=True):
            sizeless = isinstance(handle, Line2D) and handle.get_markersize() == 0
            if handle and handle.get_visible() and handle.get_alpha() != 0 and not sizeless:
                entries[text.get_text()] = handle
        legend.remove()
    if entries:
        letters = max(map(len, entries)) + 8  # with the handle, at about 14 an inch
        lines = math.ceil(len(entries) / max(int(figure.get_figwidth() * 14 / letters), 1))
        figure.set_figheight(figure.get_figheight() + 0.2 * lines)
        figure.set_layout_engine("constrained")
        columns = math.ceil(len(entries) / lines)
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)
