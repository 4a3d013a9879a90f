import gzip
import io
import pickle
import re
import tracemalloc
import zipfile

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet as pq
from scipy import sparse

from attncore import errors
from attncore.data.own import sources
from attncore.errors import UserError

RNG = np.random.RandomState(0)
X = RNG.normal(size=(30, 2)).round(3)
NODES = pd.DataFrame({"id": range(30), "u": X[:, 0], "v": X[:, 1], "class": np.arange(30) % 3})
EDGES = pd.DataFrame([(i, (i + d) % 30) for i in range(30) for d in (4, 1)], columns=["from", "to"])


def graph():
    made = nx.Graph()
    for node in RNG.permutation(30).tolist():  # so that GML's ids are not the names
        made.add_node(node, u=float(X[node, 0]), v=float(X[node, 1]), **{"class": node % 3})
    made.add_edges_from(EDGES.to_numpy().tolist())
    return made


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def workbook(**sheets):
    with pd.ExcelWriter(file := io.BytesIO()) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return file.getvalue()


def npz(**arrays):
    return saved(lambda file: np.savez(file, **arrays))


def zipped(name, content=b""):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return file.getvalue()


def parquet(**columns):
    table = pa.table(columns)
    return saved(lambda file: pq.write_table(table, file, compression="zstd", store_schema=False))


ARRAYS = {"x": X, "class": NODES["class"]}
ADJACENCY = sparse.csr_array((np.ones(60), tuple(EDGES.to_numpy().T)))
GML = saved(lambda file: nx.write_gml(graph(), file))
GRAPHML = saved(lambda file: nx.write_graphml(graph(), file))
FILES = {  # by their two extensions
    "csv.gz txt.gz": lambda: [
        gzip.compress(f.to_csv(index=False).encode()) for f in (EDGES, NODES)
    ],
    "xlsx xlsm": lambda: (workbook(a=EDGES), workbook(about=pd.DataFrame(["hello"]), b=NODES)),
    "XLSX XLSX": lambda: [workbook(Nodes=NODES, Edges=EDGES)] * 2,
    "parquet pq": lambda: (EDGES.astype(float).to_parquet(), NODES.set_index("id").to_parquet()),
    "pq pq": lambda: (EDGES.to_parquet(), NODES.drop(columns="id").to_parquet()),
    "csv pq": lambda: (None, NODES[["id", "class"]].assign(x=list(X)).to_parquet()),
    "graphml graphml": lambda: [GRAPHML.replace(b"?>", b"?><!--" + b"note " * 2000 + b"-->")] * 2,
    "gml.gz gml.gz": lambda: [gzip.compress(GML)] * 2,
    "gml gml": lambda: [re.sub(rb"edge \[[^]]*\]", rb"\g<0> \g<0>", GML, count=1)] * 2,
    "npz npz": lambda: [npz(edge_index=EDGES.T, **ARRAYS)] * 2,
    "npz csv": lambda: (npz(arr_0=EDGES), NODES.to_csv(index=False)),
    "scipy.npz npz": lambda: (saved(lambda file: sparse.save_npz(file, ADJACENCY)), npz(**ARRAYS)),
}


@pytest.mark.parametrize("kinds", FILES)
@pytest.mark.parametrize("misnamed", [False, True])
def test_each_format_gives_the_same_data(ring, kinds, misnamed):
    options = {"kinds": "xml dat", "format": kinds.split()} if misnamed else {"kinds": kinds}
    data = ring(*FILES[kinds](), **options)
    order = np.argsort(numbers := np.array(data.node_ids, int))
    assert sorted(numbers[data.edge_index.T].tolist()) == ring().edge_index.T.tolist()
    columns = np.array(sorted(data.x.numpy()[order].T.tolist(), reverse=True))
    assert columns == pytest.approx(((X - X.mean(0)) / X.std(0)).T, abs=1e-5)
    assert data.y[order].tolist() == NODES["class"].tolist()


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
def test_gml_in_its_own_encoding_or_in_utf_8(ring, encoding):
    text = GML.decode().replace("class 0", 'class "Genève"').encode(encoding)
    assert ring(text, text, kinds="gml gml").class_names == ["1", "2", "Genève"]


def test_a_missing_number_in_gml_as_igraph_writes_it(ring):
    text = GML.decode().replace("class 0", "class NaN")
    assert ring(text, text, kinds="gml gml").y.tolist().count(-1) == 10


@pytest.mark.parametrize(
    "form", [np.asarray, np.transpose, lambda masks: masks.nonzero()[1].reshape(4, 10)]
)
def test_an_archives_masks_give_all_its_splits(ring, form):
    parts = np.array([np.random.RandomState(seed).permutation(30) % 3 for seed in range(4)])
    masks = {f"{name}_masks": form(parts == i) for i, name in enumerate(["train", "val", "test"])}
    files = [npz(edges=EDGES, extra=np.ones(60), **ARRAYS, **masks)] * 2
    data = ring(*files, kinds="npz npz")
    assert data.x.shape == (30, 2) and "not used: 'extra'" in data.notes[0]
    assert np.array_equal([data.train_mask, data.val_mask], [parts.T == 0, parts.T == 1])
    assert "train_mask" not in ring(*files, kinds="npz npz", ignore=list(masks))


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("json", '{"nodes": [], "links": []}', ".json files are not read; save it as one of"),
        ("net", "*Vertices 30", ".net files are not read"),
        ("mtx.gz", "29 29 2", ".mtx files are not read"),
        ("bin", pickle.dumps([1]), "is not text"),
        ("csv", workbook(a=EDGES), "give format="),
        ("csv.gz", gzip.compress(b"1,2\n" * 99)[:-9], "as csv.gz: Compressed file ended"),
        ("xlsx", zipped("xl/workbook.xml"), "as xlsx: "),
        ("graphml", "<graphml><graph>", "as graphml: no element found"),
        ("npz", npz(edges=np.array([{}])), "allow_pickle=False"),
        ("npz", npz(adj=ADJACENCY.toarray()), "one array named edges or edge_index"),
        ("npz", npz(a=X, b=X), "one array named edges or edge_index"),
        ("xlsx", workbook(a=EDGES, b=NODES), "has the sheets 'a', 'b'; call the right one 'edges'"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_what_is_not_read_is_named(ring, kind, content, message):
    with pytest.raises(UserError, match=re.escape(message)):
        ring(content, kinds=f"{kind} csv")


def test_a_missing_library_names_the_extra(ring, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"needs pyarrow, .*\[formats\]"):
        ring(EDGES.to_parquet(), kinds="parquet csv")


@pytest.mark.parametrize(
    ("kind", "content", "limit"),
    [
        ("csv", b"7,007\n" * 2**18, "1 MB"),
        ("csv.gz", gzip.compress(b"7,007\n" * 2**18), "1 MB"),
        ("npz", zipped("edges.npy", bytes(2**21)), "1 MB"),
        ("parquet", parquet(a=["x" * 2**21]), "1 MB"),
        ("parquet", EDGES.to_parquet(), "100 cells"),
        ("xlsx", workbook(a=EDGES), "100 cells"),
        ("npz", npz(edges=EDGES), "100 cells"),
        ("npz", npz(edges=np.ones((501, 2))), "500 rows"),
        ("csv", "1,2\n" * 501, "500 rows"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_limits(ring, monkeypatch, kind, content, limit):
    for name, value in {"MB": 1, "cells": 100, "rows": 500}.items():
        monkeypatch.setitem(sources.LIMITS, name, value)
    with pytest.raises(UserError, match=f"limit of {limit}"):
        ring(content, kinds=f"{kind} csv")


@pytest.mark.parametrize("value", ["x" * 2**19, ["x" * 2**19] * 3], ids=["text", "lists"])
def test_text_that_a_file_stores_once_is_held_once(ring, monkeypatch, value):
    monkeypatch.setitem(sources.LIMITS, "MB", 2)
    ring(nodes=NODES.to_parquet(), kinds="csv parquet")  # so that the imports do not count
    nodes = parquet(**NODES.to_dict("list"), remark=[value] * 30)
    tracemalloc.start()
    data, (_, peak) = ring(nodes=nodes, kinds="csv parquet"), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert data.feature_names == ["u", "v"] and peak < 10 * 2**20


def test_a_table_with_too_many_columns_is_refused(ring):
    with pytest.raises(UserError, match="limit of 50,000 columns"):
        ring(nodes="id,class" + ",x" * 50_000 + "\n0,a\n")


def classes(*names):
    return "id,class\n" + "".join(f"{i},{names[i % 2]}\n" for i in range(30))


def test_another_code_page_must_be_named(ring):
    nodes = classes("север", "юг").encode("cp1251")
    with pytest.raises(UserError, match="encoding="):
        ring(nodes=nodes)
    assert ring(nodes=nodes, encoding="cp1251").class_names == ["север", "юг"]
    for wrong in ("utf-8", "klingon", "rot13"):
        with pytest.raises(UserError, match=f'with encoding="{wrong}"'):
            ring(nodes=nodes, encoding=wrong)


def test_utf_8_is_not_taken_for_windows_1252_which_gets_a_note(ring):
    assert "€5" in ring(nodes=classes("a", "b").replace("29,b", "29,€5")).class_names
    assert "Windows-1252" in ring(nodes=classes("Köln", "Genève").encode("cp1252")).notes[0]


@pytest.mark.parametrize("form", ["−{}", "−€{}", "−£{}%"])
def test_utf_8_is_read_however_many_symbols_it_has(ring, form):
    rows = (f"{i},{form.format(i * i / 8) if i % 2 else 0},{'ab'[i % 2]}\n" for i in range(30))
    data = ring(nodes="id,x,class\n" + "".join(rows), keep=["x"])
    assert data.feature_names == ["x"] and data.x.argmin() == 29


def test_any_delimiter_can_be_given(ring):
    nodes = classes("a b", "c").replace(",", "^")
    with pytest.raises(UserError, match="delimiter="):
        ring(nodes=nodes.replace(" ", ""))
    assert ring(nodes=nodes, delimiter=["^", ","]).class_names == ["a b", "c"]
