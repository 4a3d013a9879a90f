import csv
import json
import re
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import attncore


def test_a_graphs_one_file_sparsified_to_an_undirected_share(cli, inline, tmp_path):
    graph = nx.karate_club_graph()  # 78 edges
    nx.write_graphml(graph, path := tmp_path / "club.graphml")
    options = [
        "--label=club",
        "--seeds=2",
        "--epochs=2",
        "--trials=1",
        "--share=0.5",
        "--undirected",
    ]
    assert "takes 3 splits" in cli("audit", "--edges", path, "--out", tmp_path, *options)[1]
    with (tmp_path / "sparsified_edges.csv").open() as file:
        kept = {(int(a), int(b)) for a, b in list(csv.reader(file))[1:]}
    assert len(kept) == 78 and all(graph.has_edge(a, b) and (b, a) in kept for a, b in kept)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["own_edge_share"], summary["edge_share"]) == (0.5, (78 + 34) / (156 + 34))
    assert summary["attention"] == "unclear" and summary["attention_gain"]["low"] is None
    page = (tmp_path / "report.html").read_text("utf-8")
    order = [page.index(words) for words in ("Not clearly", "<img", "50.0% of")]
    assert order == sorted(order) and "This example" not in page


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--example --smiles m.csv", "either --edges with --nodes"),
        ("--nodes n.csv --label y", "either --edges with --nodes"),
        ("--example --k 2 --share 0.1", "either --k or --share"),
        ("--example --share 20", "from 0 to 1"),
        ("--example --share nan", "from 0 to 1"),
        ("--example --delimiter ab", "one character"),
        ("--example --id class", "--label cannot also be given as --id"),
        ("--example --ignore kind --ignore size", "no column 'size'"),
    ],
)
def test_refusals(cli, tmp_path, words, message):
    status, _, messages = cli("audit", *words.split(), "--out", tmp_path)
    assert status == 2 and message in messages


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.slow
def test_attention_helps_on_the_example(cli, inline, tmp_path):
    options = ["--seeds=4", "--trials=1", "--epochs=200", "--out", tmp_path]
    status, out, _ = cli("audit", "--example", *options)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert status == 0 and "Yes" in out and summary["attention"] == "helps"
    given = {frozenset(row) for row in rows_of(tmp_path / "example" / "edges.csv")[1:]}
    kept = rows_of(tmp_path / "sparsified_edges.csv")[1:]
    assert (summary["nodes"], summary["edges"]) == (648, len(given))
    assert set(map(frozenset, kept)) < given
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "is a lookup" in page and "is a lookup" in out
    assert page.count(f"{len(kept) / 2 / len(given):.1%}") >= 2  # in the table and in the prose
    assert re.search(r"\(id person \d+\)", page)


def test_users_text_stays_text(cli, inline, tmp_path):
    ids = ["=cmd()", "007", "Müller", *(f"<i>{i}" for i in range(17))]
    nodes, edges = tmp_path / "<b>nodes.csv", tmp_path / "edges.csv"
    lines = [f"{name},<u>{i % 2},<script>{i % 3}\n" for i, name in enumerate(ids)]
    nodes.write_text("Title\nid,<img>,<em>\n" + "".join(lines), "utf-8")
    edges.write_text("".join(f"{ids[i - 1]},{ids[i]}\n" for i in range(20)), "utf-8")
    options = [
        "--label=<em>",
        "--seeds=1",
        "--trials=1",
        "--epochs=2",
        "--k=3",
        "--out",
        tmp_path / "out",
    ]
    assert cli("audit", "--nodes", nodes, "--edges", edges, *options)[0] == 0
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "&lt;script&gt;" in page and not re.search("<(script|img|em|b|u|i)>", page)
    written = {name for row in rows_of(tmp_path / "out" / "sparsified_edges.csv") for name in row}
    assert written == {"source", "target", "'=cmd()", *ids[1:]}


def test_molecules_are_scored_in_their_own_units(cli, inline, tmp_path):
    path = tmp_path / "molecules.csv"
    path.write_text("smiles,mass\n" + "".join(f"{'C' * n}O,{1000.5 * n}\n" for n in range(1, 31)))
    options = ["--label=mass", "--seeds=2", "--trials=1", "--epochs=15", "--out", tmp_path]
    (tmp_path / "sparsified_edges.csv").write_text("older")
    status, _, messages = cli("audit", "--smiles", path, *options)
    assert status == 0 and "sparsified_edges.csv is not from this audit" in messages
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["task"], summary["nodes"], summary["edges"]) == ("graph regression", 495, 465)
    assert summary["scores"]["gat"]["mean"] < summary["scores"]["blind"]["mean"] > 5000
    assert (tmp_path / "sparsified_edges.csv").read_text() == "older"


def test_an_edited_example_is_never_replaced(cli, tmp_path):
    (tmp_path / "example").mkdir()
    (tmp_path / "example" / "nodes.csv").write_text("mine")
    status, _, messages = cli("audit", "--example", "--out", tmp_path)
    assert status == 2 and "nodes.csv would be replaced" in messages
    assert [path.read_text() for path in (tmp_path / "example").iterdir()] == ["mine"]


@pytest.mark.parametrize("name", ["report.html", "summary.json", "sparsified_edges.csv"])
def test_a_file_of_the_users_own_is_never_replaced(cli, inline, tmp_path, name):
    (tmp_path / name).write_text("mine")
    status, _, messages = cli("audit", "--example", "--out", tmp_path)
    assert status == 2 and f"{name} would be replaced" in messages and inline == []
    assert (tmp_path / name).read_text() == "mine"


def test_the_command_is_read_and_compare_with_its_flags(cli, inline, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame(
        {"id": range(90), "size": rng.lognormal(size=90), "firm": np.arange(90) // 3}
    )
    nodes.assign(late=rng.choice(["no", "yes"], 90)).to_csv("n.csv", index=False)
    edges = pd.DataFrame(rng.integers(90, size=(300, 2)), columns=["source", "target"])
    edges.assign(paid=rng.lognormal(size=300), day=pd.date_range("2020", periods=300)).to_csv(
        "e.csv", index=False
    )
    Path("mine.py").write_text(
        "import torch_geometric as g\nnet = lambda i, o: g.nn.GCNConv(i, o)\n"
    )
    words = "--nodes n.csv --edges e.csv --label late --group firm --models mine.py:net --out out"
    words = ["audit", *words.split(), "--metric=average precision", "--jobs=1", "--seeds=2"]
    status, out, _ = cli(*words, "--trials=1", "--epochs=2")
    assert status == 0 and "30 groups" in out and "(from paid, day)" in out
    data = attncore.datasets.read("n.csv", "e.csv", label="late", group="firm")
    options = {"metric": "average precision", "arms": ["general"], "splits": 2, "trials": 1}
    result, summary = attncore.compare(data, epochs=2, **options), Path("out/summary.json")
    scores = json.loads(summary.read_text())["scores"]
    assert scores["general"]["runs"] == result.runs["test"].tolist() and "net" in scores
    assert cli(*words, "--trials=1", "--epochs=2")[0] == 0  # it replaces its own files
