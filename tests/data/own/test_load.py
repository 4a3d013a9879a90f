import re
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from attncore.comparing.audit_files import edges_csv
from attncore.data.own import load
from attncore.errors import UserError

IDS = ["007", "7", "NA", "Müller", "#tag", "=1+1", *(f"n{i}" for i in range(14))]
NODES = [["id", "size", "colour", "class"]] + [
    [name, f"{i * 1.5:.1f}", ["red", "blue"][i % 2], ["a", "b", "c"][i % 3] * (i != 19)]
    for i, name in enumerate(IDS)
]
EDGES = [["source", "target"]] + [[a, b] for a, b in pairwise(IDS)]


def text(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def commas(rows):
    return [[cell.replace(".", ",") for cell in row] for row in rows]


def shouted(rows):
    return [[f" {cell.upper()} " for cell in rows[0]], *rows[1:]]


SAVED = {
    "semicolons and decimal commas": lambda rows: text(commas(rows), ";"),
    "tabs and decimal commas": lambda rows: text(commas(rows), "\t"),
    "spaces": lambda rows: text(rows, "   "),
    "spaces and decimal commas": lambda rows: text(commas(rows), " "),
    "padding": lambda rows: text(rows, " , "),
    "quotes": lambda rows: text([[f'"{cell}"' for cell in row] for row in commas(rows)]),
    "byte-order mark": lambda rows: text(rows).encode("utf-8-sig"),
    "UTF-16": lambda rows: text(rows, "\t", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": lambda rows: text(rows).encode("utf-16-be"),
    "Windows-1252": lambda rows: text(rows, end="\r\n").encode("cp1252"),
    "decomposed accents": lambda rows: text(rows).replace("ü", "u\u0308"),
    "old Mac line ends": lambda rows: text(rows, end="\r"),
    "headers": lambda rows: text(shouted(rows)),
    "blank rows": lambda rows: "\n,,\n" + text(rows, end="\n \n") + ",,,\n",
    "title": lambda rows: "Nodes by class, from the survey\n\n" + text(rows, ";"),
    "titles with commas": lambda rows: "Survey, 2024\nWave 1, final\n" + text(commas(rows), ";"),
    "padded title": lambda rows: "My graph,,,\n" + text(rows),
    "title over spaces": lambda rows: "Links from one class to another\n" + text(rows, " "),
    "comments": lambda rows: '# a 5" list, by class\n#\n' + text(rows) + "# the end\n",
    "totals": lambda rows: text(rows) + "Total,285.0,,\n" * (rows is NODES),
    "commented header": lambda rows: "# " + text(rows),
    "separator hint": lambda rows: "sep=;\n" + text(rows, ";"),
    "pandas index": lambda rows: text([[str(i - 1) * (i > 0), *r] for i, r in enumerate(rows)]),
    "reversed columns": lambda rows: text([row[::-1] for row in rows]),
}


@pytest.fixture
def read(tmp_path):
    def call(edges=None, nodes=None, label="class", **options):
        for name, content in (("edges", edges or text(EDGES)), ("nodes", nodes or text(NODES))):
            raw = content.encode() if isinstance(content, str) else content
            (tmp_path / f"{name}.csv").write_bytes(raw)
        return load.read(tmp_path / "nodes.csv", tmp_path / "edges.csv", label=label, **options)

    return call


def contents(own):
    columns = sorted(own.x.numpy().T.round(5).tolist())
    return own.node_ids, own.edge_index.tolist(), columns, own.y.tolist()


def with_column(values, name="size"):
    at = NODES[0].index(name)
    rows = [[*row[:at], v, *row[at + 1 :]] for row, v in zip(NODES[1:], values, strict=True)]
    return text([NODES[0], *rows], "\t")


def test_the_clean_files(read):
    own = read()
    assert own.node_ids == IDS and own.num_edges == 2 * 19 and own.edge_attr is None
    assert own.class_names == ["a", "b", "c"] and own.y.tolist() == [0, 1, 2] * 6 + [0, -1]
    assert own.x.numpy()[:, 0] == pytest.approx((np.arange(20) - 9.5) / np.arange(20).std())
    assert own.x.numpy()[:2, 1:].tolist() == [[0, 1], [1, 0]]
    assert own.feature_names == ["size", "colour=blue", "colour=red"]
    assert (own.task, own.label_name) == ("classification", "class") and own.validate()
    assert any("line 21: no label" in note for note in own.notes)


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(read, form):
    assert contents(read(SAVED[form](EDGES), SAVED[form](NODES))) == contents(read())


@pytest.mark.parametrize(
    "edges",
    [
        text(EDGES[1:]),
        text(EDGES[1:], " "),
        "# FromNodeId\tToNodeId\n" + text(EDGES[1:], "\t"),
        "The edges of my graph\n" + text(EDGES[1:], " "),
        text([["citing", "cited"], *EDGES[1:]]),
        text([["weight", "to", "from"], *(["0.5", *row] for row in EDGES[1:])]),
        text([["edge_id", "source_node", "target_node"], *(["7", *row] for row in EDGES[1:])]),
        text([["#id", "source", "target"], *(["7", *row] for row in EDGES[1:])]),
        text([["node1", "node2", "start", "end"], *([*row, "7", "7"] for row in EDGES[1:])]),
        text([[*row, "2020-01-01 12:00:00"] for row in EDGES[1:]]),
        text([[*row, "{'weight': 1, 'kind': 'x'}"] for row in EDGES[1:]], " "),
        "Exported by,Ann\nDate,2024-01-01\n\n" + text([["citing", "cited"], *EDGES[1:]]),
        "Exported by,Ann\nDate,2024-01-01\n\n" + text(EDGES[1:]),
        "Edges, 2024\n" + text(EDGES[1:]),
        text([*EDGES, ["Total", "", "19"]]),
        "Study 7 edges\n" + text(EDGES[1:], " "),
        text([[*row, "0,5"] for row in EDGES[1:]], " "),
        text([*EDGES, *(row[::-1] for row in EDGES[1:]), ["7", "7"]]),
    ],
)
def test_edge_lists(read, edges):
    assert contents(read(edges)) == contents(read())


@pytest.mark.parametrize(
    "spelled",
    [
        lambda v: f"{v:,.1f}",
        lambda v: f"{v:,.1f}".replace(",", " ").replace(".", ","),
        lambda v: f"{v:,.1f}".translate(str.maketrans(",.", ".,")),
        lambda v: f"{v:.5e}".replace("-", "−"),
        lambda v: f"{100 * v:.0f}%",
        lambda v: f"{abs(v)}" + "-" * int(v < 0),
        lambda v: "".join(chr(ord(c) + 0xFEE0) for c in str(v)),  # as typed in Japan
    ],
)
def test_numbers(read, spelled):
    values = np.arange(20) ** 3 - 1200.5
    own = read(nodes=with_column(map(spelled, values), "class"))
    assert own.task == "regression" and own.y.numpy() == pytest.approx(values, abs=0.01)


def test_the_task(read):
    numbered = with_column([["1", "2.0", "2", "3"][i % 4] for i in range(20)], "class")
    assert read(nodes=numbered).class_names == ["1", "2", "3"]
    assert read(nodes=numbered, task="regression").task == "regression"
    assert read(nodes=with_column(["EU", "NA"] * 10, "class")).class_names == ["EU", "NA"]


@pytest.mark.parametrize(
    ("classes", "task"),
    [
        (("Mild", "None", "Severe"), None),
        (("+", "-"), None),
        (("class", "other"), None),
        (("1000001", "1000002", "1000003"), None),
        (("1.1", "1.10", "1.2"), "classification"),
    ],
)
def test_classes_keep_their_names(read, classes, task):
    nodes = with_column((classes * 10)[:20], "class").replace("class\n", "class\tremark\n", 1)
    assert read(nodes=nodes, task=task).class_names == list(classes)


def test_an_ambiguous_column_follows_the_other_numbers(read):
    values = np.arange(20) * 700
    labels = [f"{value:,}".replace(",", ".") for value in values]
    own = read(nodes=re.sub(r"(\d)\.(\d)\t", r"\1,\2\t", with_column(labels, "class")))
    assert own.y.tolist() == values.tolist()
    assert "nodes.csv: in column 'class', 1.400 is read as 1400." in own.notes


def test_unknown_names_under_a_header_are_not_taken_for_titles(read):
    edges = "Person A,Person B\nCy Fox,Di Orr\n" + text(EDGES[1:])
    with pytest.raises(UserError, match="line 2: node 'Cy Fox'"):
        read(edges, text(NODES) + "Ann Lee,1,red,a\n")


def test_nothing_is_dropped_silently(read):
    edges = "Links\n" + text([*EDGES, EDGES[1][::-1], ["7", "7"]])
    notes = " ".join(read(edges, with_column(["", *map(str, range(19))])).notes)
    for words in ("line 1: skipped", "counted once: 1", "gets one: 1", "line 2: 'size' is missing"):
        assert words in notes


def test_a_title_over_bare_edges_is_noted(read):
    assert "edges.csv, line 1: skipped" in " ".join(read("Links\n" + text(EDGES[1:])).notes)


def test_nodes_without_features_get_a_column_of_ones(read):
    own = read(nodes=text([[row[0], row[3]] for row in NODES]))
    assert own.x.tolist() == [[1]] * 20


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"edges": text(EDGES) + "\nn1,ghost\n"}, "edges.csv, line 22: node 'ghost' is not in"),
        ({"edges": "ghost,n1\n" + text(EDGES[1:])}, "edges.csv, line 1: node 'ghost'"),
        ({"edges": "n98,n99\n" + text(EDGES[1:])}, "edges.csv, line 1: node 'n98'"),
        ({"edges": "N1,N2\n" + text(EDGES[1:])}, "edges.csv, line 1: node 'N1'"),
        ({"edges": "a,b\nx,y\n" + text(EDGES[1:])}, "edges.csv, line 2: node 'x'"),
        ({"edges": text(EDGES) + "07,n1\n"}, "whose ids are compared as text"),
        ({"edges": text(EDGES) + "n1\n"}, "edges.csv, line 21: an edge needs two node ids"),
        ({"edges": text(EDGES[:1])}, "edges.csv, line 1: there are no rows under the header"),
        ({"edges": "\n\n"}, "edges.csv is empty"),
        ({"edges": b"PK\x03\x04..."}, "give format="),
        ({"edges": bytes(range(256))}, "is not text"),
        (
            {"nodes": text([*NODES, NODES[2]])},
            "nodes.csv, line 22: node '7' is repeated from line 3",
        ),
        ({"nodes": text(NODES) + ",1,red,a\n"}, "nodes.csv, line 22: the node has no id"),
        ({"nodes": text(NODES) + "x,1,5,red,a\n"}, "nodes.csv, line 22: there are 5 values"),
        ({"nodes": text(NODES) + '"x,1,red,a\ny,1,red,a\n'}, "nodes.csv, line 22: its quotes"),
        ({"nodes": text(NODES[:-1], " ") + "x red\n"}, "nodes.csv, line 21: a value is missing"),
        ({"nodes": with_column(["1O", *"1" * 19])}, "nodes.csv, line 2: '1O' is not a number"),
        ({"nodes": with_column(["inf", *"1" * 19])}, "nodes.csv, line 2: 'inf' is not a number"),
        ({"nodes": with_column("a" * 20, "class")}, "in column 'class', every label is the same"),
        ({"nodes": with_column([*"abc", *[""] * 17], "class")}, "at least 10 are needed"),
        ({"label": "kind"}, "nodes.csv, line 1: there is no column 'kind'; the columns are 'id', "),
    ],
)
def test_problems_are_reported_with_file_and_line(read, files, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read(**files)


def test_written_ids_stay_text_and_read_back(read):
    written = edges_csv(IDS, np.array([range(19), range(1, 20)]))
    assert "'=1+1,n0" in written.decode("utf-8-sig").splitlines()
    assert contents(read(written)) == contents(read())
    signed = edges_csv(["-3", "-3+A1", "@x"], np.array([[0, 1, 2], [1, 2, 2]]))
    assert signed.split() == [b"source,target", b"-3,'-3+A1", b"'-3+A1,'@x"]


def test_molecules(tmp_path):
    path = tmp_path / "molecules.csv"
    rows = [["SMILES", "y"], *(["C" * n + "#N", f"{n / 7}"] for n in range(1, 12))]
    path.write_text(text([*rows, ["[Na+].[Cl-]", ""]]))
    own = load.read(path, label="y")
    assert (len(own), sum(each.num_nodes for each in own), own[0].task) == (12, 79, "regression")
    assert own[-1].y.isnan().tolist() == [True] and own[-1].edge_attr.shape == (0, 6)
    assert own[1].edge_index.tolist() == [[0, 1, 1, 2], [1, 0, 2, 1]] and own[1].smiles == "CC#N"
    assert own[1].edge_attr[:, own[1].edge_feature_names.index("triple")].tolist() == [0, 0, 1, 1]
    assert len(own[0].feature_names) == own[0].x.shape[1] and own[0].notes is own[1].notes
    for bad in ("C1CC", "", "CC O", "CC\tO", "Cé"):
        path.write_text(text([*rows, [bad, "1"]]), "utf-8")
        with pytest.raises(
            UserError, match=re.escape(f"line 13: {bad!r} is not a readable SMILES")
        ):
            load.read(path, label="y")


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("both_ways", [False, True])
def test_labels_that_were_merged_into_the_edges_are_left_out(seed, both_ways):
    rng = np.random.default_rng(seed)
    nodes = pd.DataFrame(
        {"id": range(80), "y": rng.choice([*"abc", ""], 80), "age": rng.random(80)}
    )
    edges = pd.DataFrame(rng.integers(80, size=(300, 2)), columns=["source", "target"])
    edges = edges.assign(kind=rng.choice([*"pq"], 300), day=rng.integers(400, size=300))
    expected = load.read(nodes, edges, label="y")
    assert expected.edge_feature_names == ["kind=p", "kind=q", "day"]
    if both_ways:
        edges = pd.concat([edges, edges.rename(columns={"source": "target", "target": "source"})])
    first, second = (nodes["y"].to_numpy()[edges[end]] for end in ("source", "target"))
    merged = edges.assign(y_x=first, y_y=second, alike=first == second)
    data = load.read(nodes, merged, label="y")
    assert data.edge_index.equal(expected.edge_index)
    assert data.edge_feature_names == expected.edge_feature_names
    assert "give the label away: 'y_x', 'y_y', 'alike'" in " ".join(data.notes)
    assert "alike" in load.read(nodes, merged, label="y", keep="alike").edge_feature_names
