"""What the built-in arms are fed: columns whose units, tails and storage no longer show."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse, special

from attncore.data.graphs import Array, Graphs, compact, offsets

_MOST_CODES = 40  # a column with no more values than this may number categories
# Without any boost, a flag is drowned by idle columns of numbers. With a full one, a wide one-hot
# code drowns everything else.
_MOST_BOOST = 4


def scaled(x: Any, codes: Collection[int] = ()) -> Any:
    """The columns of an array or a sparse matrix, each by the order of its values alone.

    A column's distinct values become evenly spaced quantiles of a normal distribution. Its median
    becomes 0, so a column that is mostly one value stays sparse, and its mean square becomes 1,
    or less if it is nearly all 0. A constant column is dropped. One that repeats a few values, or
    is among the ``codes``, also gets a flag for each value.
    """
    rows, found = x.shape[0], sparse.csc_array(x)
    columns: list[tuple[Array, Array]] = []
    for index in np.flatnonzero(np.diff(found.indptr)):
        stored = slice(*found.indptr[index : index + 2])
        columns += _columns(found.indices[stored], found.data[stored], rows, index in codes)
    places, values = zip(*columns or [(np.empty(0, int), np.empty(0))], strict=True)
    counts = np.array([len(each) for each in places])
    boosts = np.sqrt(rows / counts.clip(1)).clip(max=_MOST_BOOST).repeat(counts)
    entries = np.concatenate(values) * boosts, np.concatenate(places), offsets(counts)
    return compact(sparse.csc_array(entries, (rows, len(places))))


def for_arms(graphs: Graphs) -> Graphs:
    """With ``scaled`` features of nodes and edges, and each node's log degree as one more."""
    x, attr = scaled(graphs.x), graphs.edge_attr
    if (log_degree := np.log(graphs.degree)).std() > 1e-6:
        column = (log_degree[:, None] - log_degree.mean()) / log_degree.std()
        x = compact(sparse.hstack([sparse.csr_array(x), sparse.csr_array(column)]))
    if attr is not None:
        links = ~graphs.loops
        kinds = graphs.edge_columns.get("edge_type", range(0))
        on_links = sparse.csr_array(scaled(attr[links], kinds)).toarray()
        attr = np.zeros((len(links), on_links.shape[1]), np.float32)
        attr[links] = on_links
    return replace(graphs, x=x, edge_attr=attr if attr is not None and attr.any() else None)


def _columns(places: Array, values: Array, rows: int, coded: bool) -> Iterator[tuple[Array, Array]]:
    """What one column becomes. Each column is the places and values of its entries other than 0."""
    if 2 * len(values) >= rows:  # the median may not be 0, so the zeros count as entries too
        whole = np.zeros(rows, values.dtype)
        whole[places] = values
        places, values = np.arange(rows), whole
    median = np.partition(values, (rows - 1) // 2)[(rows - 1) // 2] if len(values) == rows else 0
    levels, rank = np.unique(np.append(values, median), return_inverse=True)
    if len(levels) == 1:
        return
    quantiles = special.ndtri((np.arange(len(levels)) + 0.5) / len(levels))
    away = rank[:-1] != rank[-1]
    shifted = quantiles[rank[:-1][away]] - quantiles[rank[-1]]
    yield places[away], shifted / np.sqrt(np.mean(shifted**2))
    if len(levels) > 2 and (coded or len(levels) <= min(_MOST_CODES, rows / 10)):
        for level in np.delete(np.arange(len(levels)), rank[-1]):
            flagged = places[rank[:-1] == level]
            yield flagged, np.ones(len(flagged))
