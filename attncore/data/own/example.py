"""A small generated graph in which it matters which neighbour a node listens to."""

from pathlib import Path

import numpy as np
import pandas as pd

from attncore import markup
from attncore.data.generators import lookup
from attncore.data.graphs import UNUSED
from attncore.files import write_whole

LABEL = "class"
_KEYS = ("hat", "coat", "scarf", "shirt", "belt", "shoes")
_VALUES = ("red", "orange", "yellow", "green", "blue", "violet", "black", "white")


def write_example(folder: Path, nodes: int = 600, seed: int = 0) -> list[Path]:
    """Write ``edges.csv`` and ``nodes.csv``, and return their paths.

    Each person is linked to six garments, and is asked about one. The label is that one's colour.
    """
    graphs, keys = lookup(seed, len(_KEYS), nodes), len(_KEYS)
    rows = []
    for node, x in enumerate(graphs.x):
        if graphs.part[node] == UNUSED:
            garment, colour = _KEYS[x[keys : 2 * keys].argmax()], _VALUES[x[2 * keys :].argmax()]
            rows.append([f"{colour} {garment}", "nothing", garment, colour, ""])
        else:
            asked, answer = _KEYS[x[:keys].argmax()], _VALUES[graphs.y[node]]
            rows.append([f"person {node + 1}", asked, "person", "plain", answer])
    pairs = np.column_stack(graphs.adjacency.nonzero())
    links = [[rows[a][0], rows[b][0]] for a, b in pairs if a < b]
    tables = {
        folder / "edges.csv": pd.DataFrame(links, columns=["source", "target"]),
        folder / "nodes.csv": pd.DataFrame(
            rows, columns=["id", "asked_about", "kind", "colour", LABEL]
        ),
    }
    return [write_whole(path, markup.csv(table)) for path, table in tables.items()]
