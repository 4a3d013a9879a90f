"""The one shape that every dataset takes."""

from __future__ import annotations

import hashlib
import io
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from attncore.files import cache_dir, write_whole

Array = NDArray[Any]
Kind = Literal["multiclass", "multilabel", "binary", "regression"]
TRAIN, VALIDATION, TEST, UNUSED = 0, 1, 2, -1
_PROCESSED_VERSION = 2  # raise it when a cached loader's output changes


@dataclass(frozen=True, eq=False)
class Graphs:
    """One or more graphs laid end to end, with labels and a split.

    Labels belong to nodes, or with ``graph_level`` to graphs. ``y`` holds a class index per item
    for ``multiclass``, and a row of numbers otherwise, with NaN for one that is unknown. ``part``
    says which items are ``TRAIN``, ``VALIDATION``, ``TEST`` or ``UNUSED``.
    """

    x: Any  # [N, features]: an array, or a SciPy CSR array if mostly zeros
    adjacency: sparse.csr_array  # [N, N]; row i lists, in order, the sources of i, itself included
    ptr: Array  # [graphs + 1]: graph g has the nodes ptr[g] to ptr[g + 1]
    y: Array
    part: Array
    kind: Kind
    graph_level: bool = False
    smiles: Array | None = None
    edge_attr: Array | None = None  # a row for each edge of `adjacency`; zeros on added self loops
    edge_columns: dict[str, range] = field(default_factory=dict)  # each PyG attribute's, in that
    groups: Array | None = None  # a number for each item; items that share one repeat one another

    @property
    def num_graphs(self) -> int:
        return len(self.ptr) - 1

    @property
    def num_nodes(self) -> int:
        return int(self.ptr[-1])

    @property
    def outputs(self) -> int:
        return int(self.y.max()) + 1 if self.kind == "multiclass" else self.y.shape[1]

    @property
    def degree(self) -> Array:
        """Incoming edges per node, the self loop included."""
        return np.diff(self.adjacency.indptr)

    @property
    def ends(self) -> tuple[Array, Array]:
        """Each edge's source and target."""
        return self.adjacency.indices, np.repeat(np.arange(self.num_nodes), self.degree)

    @property
    def loops(self) -> Array:
        """Which edges are self loops."""
        return np.equal(*self.ends)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the features, edges, labels and split."""
        features = [self.x.indices, self.x.data] if sparse.issparse(self.x) else [self.x]
        edges = [self.adjacency.indptr.astype(np.int64), self.adjacency.indices.astype(np.int64)]
        digest = hashlib.sha256()
        edges += [] if self.edge_attr is None else [self.edge_attr]
        for array in [*features, *edges, self.y, self.part]:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    def holding(self, *parts: int) -> Array:
        """The graphs that have a labelled item in one of ``parts``."""
        wanted = np.isin(self.part, parts)
        if not self.graph_level:
            wanted = np.logical_or.reduceat(wanted, self.ptr[:-1])
        return np.flatnonzero(wanted)

    def incoming(self, nodes: Array) -> tuple[Array, Array]:
        """The offsets and sources of the edges into ``nodes``, quicker than SciPy's indexing."""
        ptr, edges = ranges(self.adjacency.indptr, nodes)
        return ptr, self.adjacency.indices[edges]

    def with_edges(self, source: Array, target: Array, attr: Array | None = None) -> Graphs:
        """These edges, and a self loop on every node. An edge repeats only with other ``attr``."""
        if attr is None:
            return replace(self, adjacency=directed(source, target, self.num_nodes), edge_attr=None)
        nodes, links = np.arange(self.num_nodes), source != target
        source, target = (np.concatenate([ends[links], nodes]) for ends in (source, target))
        rows = np.concatenate([attr[links], np.zeros((len(nodes), attr.shape[1]), attr.dtype)])
        order = np.lexsort([*rows.T, source, target])
        source, target, rows = source[order], target[order], rows[order]
        new = (np.diff(source) != 0) | (np.diff(target) != 0) | (rows[1:] != rows[:-1]).any(1)
        kept = np.append(True, new)
        edges = np.ones(kept.sum(), bool), source[kept], offsets(np.bincount(target[kept]))
        adjacency = sparse.csr_array(edges, (len(nodes),) * 2)
        return replace(self, adjacency=adjacency, edge_attr=rows[kept])

    def without_loops(self) -> Graphs:
        """For networks that keep a node's own state apart from its neighbours'."""
        sources, keep = self.adjacency.indices, ~self.loops
        edges = np.ones(keep.sum(), bool), sources[keep], offsets(keep)[self.adjacency.indptr]
        return replace(
            self,
            adjacency=sparse.csr_array(edges, self.adjacency.shape),
            edge_attr=None if self.edge_attr is None else self.edge_attr[keep],
        )

    def select(self, graphs: Array) -> Graphs:
        """The given graphs, in the given order."""
        ptr, nodes = ranges(self.ptr, graphs)
        indptr, stored = ranges(self.adjacency.indptr, nodes)
        shift = np.repeat(self.ptr[graphs] - ptr[:-1], np.diff(indptr[ptr]))
        edges = np.ones(len(stored), bool), self.adjacency.indices[stored] - shift, indptr
        items = graphs if self.graph_level else nodes
        return replace(
            self,
            x=self.x[nodes],
            adjacency=sparse.csr_array(edges, (len(nodes),) * 2),
            ptr=ptr,
            y=self.y[items],
            part=self.part[items],
            smiles=None if self.smiles is None else self.smiles[graphs],
            edge_attr=None if self.edge_attr is None else self.edge_attr[stored],
            groups=None if self.groups is None else self.groups[items],
        )


def directed(source: Array, target: Array, num_nodes: int) -> sparse.csr_array:
    """The adjacency with these edges once each, and a self loop on every node."""
    nodes = np.arange(num_nodes)
    rows, columns = np.concatenate([target, nodes]), np.concatenate([source, nodes])
    matrix = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), (num_nodes, num_nodes))
    matrix.sum_duplicates()
    return matrix


def undirected(pairs: Array, num_nodes: int) -> sparse.csr_array:
    """The adjacency of ``[E, 2]`` pairs taken both ways, with a self loop on every node."""
    pairs = np.asarray(pairs, np.int64).reshape(-1, 2)
    return directed(pairs.ravel(), pairs[:, ::-1].ravel(), num_nodes)


def offsets(sizes: ArrayLike) -> Array:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def ranges(ptr: Array, rows: Array) -> tuple[Array, Array]:
    """Each row's ``range(ptr[row], ptr[row + 1])`` laid end to end, after their new offsets."""
    first = ptr[rows]
    counts = ptr[rows + 1] - first
    new_ptr = offsets(counts)
    return new_ptr, np.repeat(first - new_ptr[:-1], counts) + np.arange(new_ptr[-1])


def compact(x: Any) -> Array | sparse.csr_array:
    """An array or a sparse matrix as float32, held sparse if that saves work."""
    x, stored = x.astype(np.float32), sparse.issparse(x)
    entries = x.count_nonzero() if stored else np.count_nonzero(x)
    if x.shape[1] > 100 and entries < 0.15 * x.shape[0] * x.shape[1]:
        return sparse.csr_array(x)
    return x.toarray(order="C") if stored else x


def processed(
    path: Path, read: Callable[[Path], dict[str, Array]], part: str = ""
) -> dict[str, Array]:
    """``read(path)``, cached under the file's checksum, and the name of the ``part`` it reads."""
    with path.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    cached = cache_dir() / "processed" / f"{checksum[:16]}{part}-v{_PROCESSED_VERSION}.npz"
    try:
        with cached.open("rb") as file:
            return dict(np.load(file))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        arrays: dict[str, Any] = read(path)
    np.savez(buffer := io.BytesIO(), **arrays)
    try:
        write_whole(cached, buffer.getvalue())
    except OSError as error:
        warnings.warn(f"Cannot cache the processed {path.name}: {error}", stacklevel=2)
    return arrays
