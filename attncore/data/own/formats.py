"""A file as text, as a workbook or as a DataFrame, by its extension."""

import gzip
import io
import re
import zipfile
from collections.abc import Callable
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd
from scipy import sparse

from attncore.data import masks
from attncore.data.graphs import Array
from attncore.data.own.sources import LIMITS, Source
from attncore.errors import UserError, one_of, require
from attncore.markup import listed

FORMATS = ("csv", "tsv", "txt", "sif", "xlsx", "parquet", "graphml", "gml", "npz")
_OTHER_SPELLINGS = {"xlsm": "xlsx", "pq": "parquet"}
_NOT_READ = r"jsonl?|xml|html?|gexf|dot|net|clu|mtx|sdf|xls|ods|pkl|pickle|pth?|npy|mat|zip|tar|tgz"
_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_EDGE_ARRAYS = r"edges?(_?(index|list))?"
_EDGE_ATTRIBUTES = r"edge_?(attr|feat|feature|weight|type)s?"
_NO_FEATURE = r"^edge|^adj|masks?$|^(source|target|src|dst)$"  # although it has a row for each node


def format_of(source: Source) -> str:
    """One of ``FORMATS``, or "DataFrame". An unknown extension, such as ``.edges``, is text."""
    if isinstance(source.given, pd.DataFrame):
        return "DataFrame"
    extension = _extensions(source).removesuffix(".gz").rpartition(".")[2]
    extension = _OTHER_SPELLINGS.get(extension, extension)
    if source.options.format:
        one_of("the format", extension, FORMATS)
    if re.fullmatch(_NOT_READ, extension):
        advice = f"save it as one of {', '.join(FORMATS)}, or if it is one, say which with format="
        raise source.error(f".{extension} files are not read; {advice}")
    return extension if extension in FORMATS else "txt"


def read_text(source: Source) -> str:
    raw = _bytes(source)
    # The detector goes by how text looks, and would garble valid UTF-8 that has many symbols.
    valid = b"\0" not in raw.rstrip(b"\0") and raw.decode(errors="ignore").encode() == raw
    if encoding := source.options.encoding or ("utf-8" if valid else ""):
        try:
            text = raw.decode(encoding)
        except (LookupError, UnicodeError) as error:
            raise UserError(f'cannot read {source} with encoding="{encoding}": {error}') from error
    else:
        match = charset_normalizer.from_bytes(raw, cp_isolation=_ENCODINGS).best()
        text, encoding = (str(match), match.encoding) if match else ("", "")
        if encoding == "cp1252":
            source.note("read as Windows-1252; encoding= can change that")
    text = text.replace("\ufeff", "").rstrip("\x1a\0")
    if not encoding or re.search(r"[\0-\x08]", text):
        raise UserError(
            f"{source} is not text, or its encoding is not clear; give format=, such as xlsx or "
            "csv.gz, or encoding=, such as cp1252, cp1251 or utf-16-le"
        )
    return text


def read_workbook(source: Source) -> Any:
    """Its rows are read on demand: pandas would pad them all to reach one far-off cell."""
    require("formats", "openpyxl")
    import openpyxl

    with source.reading("xlsx"):
        return openpyxl.load_workbook(_archive(source), read_only=True, data_only=True)


def read_frame(source: Source) -> pd.DataFrame | None:
    """The table, unless it is text or a workbook, in which the header is still to be found."""
    if (format := format_of(source)) not in _READERS:
        return None
    with source.reading(format):
        return _READERS[format](source)


def _extensions(source: Source) -> str:
    given = source.options.format or ["".join(source.given.suffixes)]
    return given[0 if source.holds == "edges" else -1].lower()


def _bytes(source: Source) -> bytes:
    opener: Any = gzip.open if _extensions(source).endswith("gz") else open
    with source.reading(_extensions(source).lstrip(".")), opener(source.given, "rb") as file:
        source.limit(len(raw := file.read(LIMITS["MB"] * 2**20 + 1)) / 2**20, "MB")
    return raw


def _archive(source: Source) -> io.BytesIO:
    file = io.BytesIO(_bytes(source))
    source.limit(sum(member.file_size for member in zipfile.ZipFile(file).infolist()) / 2**20, "MB")
    return io.BytesIO(file.getvalue())


def _parquet(source: Source) -> pd.DataFrame:
    require("formats", "pyarrow")
    from pyarrow import parquet

    about = parquet.read_metadata(file := io.BytesIO(_bytes(source)))
    groups = map(about.row_group, range(about.num_row_groups))
    chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
    source.limit(about.num_rows, "rows")
    source.limit(sum(chunk.num_values for chunk in chunks), "cells")
    source.limit(sum(chunk.total_uncompressed_size for chunk in chunks) / 2**20, "MB")
    # As categories, text that repeats is held once, as it is in the file.
    paths = [column.path for column in about.schema]
    table = parquet.ParquetFile(file, read_dictionary=paths).read(use_threads=False)
    return table.to_pandas(integer_object_nulls=True)


def _graphml(source: Source) -> pd.DataFrame:
    import networkx

    return _graph_frame(networkx.read_graphml(io.BytesIO(_bytes(source))), source)


def _gml(source: Source) -> pd.DataFrame:
    import networkx

    text = re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", read_text(source))  # edges may repeat
    text = re.sub(r" (NaN|[+-]?Inf)$", lambda word: word[0].upper(), text, flags=re.MULTILINE)
    graph = networkx.parse_gml(text, label=None)
    names = dict(graph.nodes(data="label"))
    if len(set(names.values()) - {None}) == len(graph):  # then GML's ids only number the nodes
        graph = networkx.relabel_nodes(graph, names)
        for _, values in graph.nodes(data=True):
            values.pop("label")
    return _graph_frame(graph, source)


def _graph_frame(graph: Any, source: Source) -> pd.DataFrame:
    """A networkx graph's nodes or edges, with their attributes."""
    ends = ["id"] if source.holds == "nodes" else ["source", "target"]
    items = list(getattr(graph, source.holds)(data=True))
    rows = [graph.graph.get(f"{source.holds[:-1]}_default", {}) | item[-1] for item in items]
    source.limit(len(rows) * len(set().union(*rows)), "cells")
    values = pd.DataFrame(rows, dtype=object)
    values.columns = [f"{name} attribute" if name.lower() in ends else name for name in values]
    return pd.DataFrame([item[:-1] for item in items], columns=ends, dtype=object).join(values)


def _npz(source: Source) -> pd.DataFrame:
    arrays = dict(np.load(_archive(source), allow_pickle=False))
    named = _npz_nodes(source, arrays) if source.holds == "nodes" else _npz_edges(source, arrays)
    columns, rows = dict[str, Array](), len(next(iter(named.values())))
    source.limit(rows, "rows")
    source.limit(sum(array.size for array in named.values()), "cells")
    source.limit(sum(array[:1].size for array in named.values()), "columns")
    for name, array in named.items():
        values = array.reshape(rows, array[:1].size).T
        columns |= {f"{name}[{i}]" if len(values) > 1 else name: v for i, v in enumerate(values)}
    return pd.DataFrame(columns)


def _npz_nodes(source: Source, arrays: dict[str, Array]) -> dict[str, Array]:
    """The arrays with a row for each node, and the masks."""
    label = source.options.label
    if label not in arrays or arrays[label].shape[1:] not in ((), (1,)) or not arrays[label].ndim:
        raise UserError(f"the label must be an array of one value a node, among {list(arrays)}")
    found, unused, count = {"id": np.arange(len(arrays[label]))}, [], len(arrays[label])
    for name, array in arrays.items():
        if name != label and masks.part_named(name) is not None:
            found[name] = masks.as_mask(name, np.atleast_1d(array), count)
        elif name == label or (array.shape[:1] == (count,) and not re.search(_NO_FEATURE, name)):
            found["id array" if name == "id" else name] = array
        elif not re.fullmatch(f"{_EDGE_ARRAYS}|{_EDGE_ATTRIBUTES}", name):
            unused.append(name)
    if unused:
        source.note(f"these arrays are not used: {listed(unused)}")
    return found


def _npz_edges(source: Source, arrays: dict[str, Array]) -> dict[str, Array]:
    """The two ends, and the arrays of the edges' attributes."""
    if "format" in arrays:  # as SciPy saves a sparse matrix
        entries = sparse.find(sparse.load_npz(_archive(source)))
        return dict(zip(("source", "target", "weight"), entries, strict=True))
    names = [name for name in arrays if re.fullmatch(_EDGE_ARRAYS, name)] or list(arrays)
    if len(names) != 1 or (array := arrays[names[0]]).ndim != 2 or 2 not in array.shape:
        raise UserError(f"it needs one array named edges or edge_index, [E, 2] or [2, E]: {names}")
    ends = array.T if array.shape[1] == 2 else array
    found = {"source": ends[0], "target": ends[1]}
    for name in (name for name in arrays if re.fullmatch(_EDGE_ATTRIBUTES, name)):
        if (values := arrays[name]).shape[:1] != ends[0].shape:
            source.note(f"{name!r} is not used, since it has no row for each edge")
        else:  # types are categories, although they are numbered
            coded = "type" in name and values.ndim == 1 and values.dtype.kind in "iuf"
            found[name] = np.char.add("type ", values.astype(str)) if coded else values
    return found


_READERS: dict[str, Callable[[Source], pd.DataFrame]] = {
    "DataFrame": lambda source: source.given,
    "parquet": _parquet,
    "graphml": _graphml,
    "gml": _gml,
    "npz": _npz,
}
