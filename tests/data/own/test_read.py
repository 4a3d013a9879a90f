"""DataFrames in place of files, and the columns that both may have: dates, groups and edges'."""

import io

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from torch_geometric.data import Batch

from attncore.data.own import load
from attncore.data.own.load import read
from attncore.data.own.options import as_flags
from attncore.errors import UserError

RNG = np.random.RandomState(0)
IDS = np.array([f"c{i:02d}" for i in range(30)])
PAIRS = np.array([(i, (i + d) % 30) for i in range(30) for d in (4, 1)])
DAYS = RNG.permutation(900)[:60]
DATES = pd.Timestamp("2021-03-01") + pd.to_timedelta(DAYS, "D")
NODES = pd.DataFrame(
    {
        "id": IDS,
        "height": np.where(np.arange(30) == 3, np.nan, RNG.normal(170, 9, 30).round(1)),
        "town": RNG.choice(["Bath", "York", "NULL", ""], 30),
        "member": RNG.rand(30) > 0.5,
        "joined": DATES[:30],
        "class": np.arange(30) % 3,
    }
)
ENDS = pd.DataFrame(IDS[PAIRS], columns=["source", "target"])
EDGES = ENDS.assign(kind=RNG.choice(["call", "text"], 60), cost=RNG.rand(60).round(3), on=DATES)


def standard(values):
    return pytest.approx((values - np.mean(values)) / np.std(values), abs=1e-5)


def same(one, other, names=("x", "edge_index", "y")):
    return all(torch.equal(one[name], other[name]) for name in names)


def along(data, pairs=PAIRS):
    """The features of these edges."""
    found = dict(zip(map(tuple, data.edge_index.T.tolist()), data.edge_attr.tolist(), strict=True))
    assert all(found[a, b] == found[b, a] for a, b in pairs)
    return np.array([found[a, b] for a, b in pairs])


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype("category"),
        lambda frame: frame.set_index(frame.columns[0]),
        lambda frame: frame.set_index(list(frame.columns[:2])),
        lambda frame: frame.set_axis(RNG.permutation(len(frame)) * 2),
        lambda frame: pd.read_csv(io.StringIO(frame.to_csv())),
    ],
)
def test_a_dataframe_gives_what_its_file_gives_and_is_left_as_it_was(ring, convert):
    expected = ring(EDGES.to_csv(index=False), NODES.to_csv(index=False))
    nodes, edges = convert(NODES), convert(EDGES)
    before = nodes.copy(), edges.copy()
    data = read(nodes, edges, label="class")
    order = [data.feature_names.index(name) for name in expected.feature_names]
    assert torch.equal(data.x[:, order], expected.x) and data.x.shape == (30, 6)
    assert same(data, expected, ["edge_index", "edge_attr", "y"]) and data.node_ids == list(IDS)
    data.x.zero_(), data.y.zero_(), data.edge_attr.zero_()
    assert nodes.equals(before[0]) and edges.equals(before[1])


SHUFFLED = NODES.drop(columns="id").sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    ("nodes", "ids"),
    [
        (NODES.set_index("id").rename_axis(None), IDS),
        (NODES.drop(columns="id"), np.arange(30)),
        (NODES[["class"]], np.arange(30)),
        (NODES[["class"]], np.arange(1, 31)),
        (SHUFFLED, np.arange(30)),
        (SHUFFLED[["class"]], np.arange(30)),
        (SHUFFLED.assign(id=SHUFFLED.index + 100), np.arange(100, 130)),
    ],
)
def test_an_index_may_be_the_ids(nodes, ids):
    data = read(nodes, pd.DataFrame(ids[PAIRS]), label="class")
    numbers = np.array([list(ids.astype(str)).index(name) for name in data.node_ids])
    assert {*map(tuple, numbers[data.edge_index.T])} == {*map(tuple, [*PAIRS, *PAIRS[:, ::-1]])}
    assert data.y.tolist() == (numbers % 3).tolist() and "index" not in str(data.feature_names)


@pytest.mark.parametrize("name", ["id", "account"])
def test_the_rows_numbers_do_not_hide_a_slip_among_the_ids(name):
    nodes = NODES.assign(id=[*range(29, 0, -1), 77]).rename(columns={"id": name})
    with pytest.raises(UserError, match="the DataFrame of edges, row 0: node '0' is not in"):
        read(nodes, pd.DataFrame(PAIRS), label="class")


GRAPH = nx.Graph(IDS[PAIRS].tolist())


@pytest.mark.parametrize(
    "edges",
    [
        pd.DataFrame(IDS[PAIRS]),
        pd.DataFrame(IDS[PAIRS].T),
        ENDS.set_axis(["caller", "called"], axis=1).sample(frac=1, random_state=0),
        nx.to_pandas_adjacency(GRAPH),
        pd.Series(nx.to_dict_of_lists(GRAPH)).to_frame("neighbours"),
    ],
)
def test_a_dataframe_of_edges_may_have_any_layout(edges):
    assert same(read(NODES, edges, label="class"), read(NODES, ENDS, label="class"))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((NODES.to_numpy(), EDGES), {}, "a path or a DataFrame, not ndarray"),
        ((NODES, EDGES[:0]), {}, "the DataFrame of edges: the table is empty"),
        (("nowhere.csv", EDGES), {}, "cannot read nowhere.csv: No such file"),
        ((NODES,), {}, "no column of SMILES .* give edges="),
        ((NODES, EDGES), {"task": "ranking"}, "the task cannot be 'ranking'"),
        ((NODES, EDGES), {"group": "class"}, "cannot also be"),
        ((NODES, EDGES), {"delimiter": "::"}, "one character"),
    ],
)
def test_what_cannot_be_read_is_explained(arguments, options, message):
    with pytest.raises(UserError, match=message):
        read(*arguments, label="class", **options)


def test_messages_can_name_the_commands_flags():
    message = "a/id=1.csv: node 'x id=3' isn't there; give source=1 and id=, or skip_invalid=True"
    expected = "a/id=1.csv: node 'x id=3' isn't there; give --source 1 and --id, or --skip-invalid"
    assert as_flags(message) == expected
    assert as_flags('pass task="regression"') == "pass --task regression"


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y"),
        *("%d %B %Y", "%b %d, %Y", "%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p"),
        "%a, %d %b %Y %H:%M:%S +0200",
    ],
)
def test_dates_become_numbers(ring, spelling):
    nodes = NODES[["id", "class"]].assign(joined=DATES[:30].strftime(spelling))
    assert ring(ENDS.to_csv(), nodes.to_csv()).x[:, 0].numpy() == standard(DAYS[:30])


@pytest.mark.parametrize(
    "values",
    [
        DATES[:30].tz_localize("UTC").tz_convert("Asia/Tokyo"),
        DATES[:30].date,
        DATES[:30].to_period("D"),
        pd.to_timedelta(DAYS[:30], "s"),
        [f"{day // 60}:{day % 60:02d}" for day in DAYS[:30]],
    ],
)
def test_so_do_times_and_durations(values):
    data = read(NODES[["id", "class"]].assign(when=values), ENDS, label="class")
    assert data.x[:, 0].numpy() == standard(DAYS[:30])


def test_dates_that_cannot_be_read_for_sure_are_refused():
    def joined(values, **options):
        return read(NODES.assign(joined=values), ENDS, label="class", **options)

    early = [f"{1 + i % 12:02d}/{1 + i % 7:02d}/2024" for i in range(30)]
    with pytest.raises(UserError, match=r"row 7: .* the day or the month .* '08/01/2024'"):
        joined(early)
    with pytest.raises(UserError, match="the day or the month"):
        joined(["13/01/2024", "01/13/2024", *early[2:]])
    assert "joined" not in joined(early, ignore="joined").feature_names
    with pytest.raises(UserError, match="row 0: '2024-02-30' is not a date like the rest"):
        joined(["2024-02-30", *DATES[1:30].astype(str)])
    assert joined([pd.NaT, *DATES[1:30]]).x[0, -1] == 0


@pytest.mark.parametrize("values", [["1.2.10", "1.3.11"], ["May", "June"], ["Mars 2020", "Apollo"]])
def test_words_that_resemble_dates_are_categories(values):
    data = read(NODES[["id", "class"]].assign(x=values * 15), ENDS, label="class")
    assert data.feature_names == [f"x={value}" for value in sorted(values)]


def test_an_edge_lists_other_columns_are_features():
    edges = EDGES.assign(edge_id=RNG.permutation(999)[:60], weight=1)
    data = read(NODES, edges, label="class")
    assert data.edge_feature_names == ["kind=call", "kind=text", "cost", "on"]
    assert along(data)[:, 0].tolist() == (EDGES["kind"] == "call").tolist()
    assert along(data)[:, 2] == standard(EDGES["cost"]) and along(data)[:, 3] == standard(DAYS)
    data = read(NODES, edges, label="class", ignore=["kind", "on", "town"], keep="edge_id")
    assert data.edge_feature_names == ["cost", "edge_id"] and data.x.shape[1] == 3


def test_repeated_edges_all_count_unless_they_are_the_same():
    back = EDGES.rename(columns={"source": "target", "target": "source"})
    both_ways = pd.concat([EDGES, back]).assign(row=range(120))
    data = read(NODES, EDGES, label="class")
    assert same(read(NODES, both_ways, label="class"), data, ["edge_index", "edge_attr"])
    again = pd.concat([EDGES, back[:5].assign(cost=9)])
    assert read(NODES, again, label="class").num_edges == 130
    assert read(NODES, again, label="class", ignore="cost").num_edges == 120


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


WEIGHTS = RNG.randint(2, 9, 60) / 2
MATRIX = sparse.coo_array((WEIGHTS, tuple(PAIRS.T)))
WEIGHTED = nx.from_scipy_sparse_array(MATRIX)


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("txt", saved(lambda file: np.savetxt(file, MATRIX.toarray()))),
        ("txt", saved(lambda file: np.savetxt(file, [*PAIRS.T, WEIGHTS]))),
        ("txt", saved(lambda file: nx.write_weighted_edgelist(WEIGHTED, file))),
        ("txt", saved(lambda file: nx.write_edgelist(WEIGHTED, file))),
        ("graphml", saved(lambda file: nx.write_graphml(WEIGHTED, file))),
        ("gml", saved(lambda file: nx.write_gml(WEIGHTED, file))),
        ("npz", saved(lambda file: sparse.save_npz(file, MATRIX))),
        ("npz", saved(lambda file: np.savez(file, edge_index=PAIRS.T, edge_weight=WEIGHTS))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_weights_in_every_format(ring, kind, content):
    assert along(ring(content, kinds=f"{kind} csv")).ravel() == standard(WEIGHTS)


def test_types_of_edges_are_categories(ring):
    types = np.arange(60) % 3
    sif = "".join(f"{a} r{kind} {b}\n" for (a, b), kind in zip(PAIRS, types, strict=True))
    npz = saved(lambda file: np.savez(file, edges=PAIRS, edge_type=types))
    for data in ring(sif, kinds="sif csv"), ring(npz, kinds="npz csv"):
        assert np.array_equal(along(data), np.eye(3)[types])


def test_edges_get_no_one_hot_code_of_hundreds_of_columns():
    edges = pd.concat([ENDS] * 5).assign(shop=[f"shop {i % 110}" for i in range(300)])
    data = read(NODES, edges, label="class")
    assert data.edge_attr is None and "over 100 values: 'shop'" in str(data.notes)
    assert read(NODES, edges, label="class", keep="shop").edge_attr.shape == (600, 110)


def test_many_categories_stay_sparse(monkeypatch):
    nodes = NODES[["id", "class"]].assign(street=[f"s{i // 2}" for i in range(30)])
    dense = read(nodes, ENDS, label="class").x
    monkeypatch.setattr(load, "_MOST_DENSE", 100)
    assert torch.equal((x := read(nodes, ENDS, label="class").x).to_dense(), dense) and x.is_sparse


def test_a_group_is_no_feature_and_a_blank_one_stands_alone():
    nodes = NODES.assign(family=[None, None, *np.arange(28) // 4])
    data = read(nodes, ENDS, label="class", group="family")
    assert data.groups.tolist() == [0, 1, *np.arange(28) // 4 + 2]
    assert "family" not in data.feature_names and "groups" not in read(NODES, ENDS, label="class")


MOLECULES = pd.DataFrame(
    {
        "name": [f"item {n}" for n in range(14)],
        "structure": ["C" * n + "O" for n in range(1, 14)] + ["OC"],
        "y": np.arange(14) / 3,
    }
)


def test_smiles_are_found_under_any_name():
    found = read(MOLECULES, label="y")
    assert len(found) == 14 and "SMILES are taken from 'structure'" in found[0].notes[0]
    assert Batch.from_data_list(found).y.shape == (14,)
    with pytest.raises(UserError, match="'structure', 'parent' all read as SMILES"):
        read(MOLECULES.assign(parent=MOLECULES["structure"]), label="y")


def test_molecules_groups_join_structures_and_the_given_groups():
    table = MOLECULES.assign(lab=np.arange(14) // 2, split=["train", "test"] * 7)
    found = Batch.from_data_list(read(table, label="y", group="lab"))
    assert found.groups.tolist() == [*np.arange(12) // 2, 0, 0]
    assert found.train_mask.tolist() == [True, False] * 7


@pytest.mark.parametrize("sheets", [{"data": MOLECULES}, {"about": ENDS, "data": MOLECULES}])
def test_a_workbook_alone_is_molecules_or_a_graph(tmp_path, sheets):
    def workbook(**sheets):
        with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
            for name, frame in sheets.items():
                frame.to_excel(writer, sheet_name=name, index=False)
        return tmp_path / "a.xlsx"

    assert len(read(workbook(**sheets), label="y")) == 14
    data = read(workbook(people=NODES, calls=EDGES), label="class")
    assert same(data, read(NODES, EDGES, label="class"), ["x", "edge_index", "edge_attr", "y"])
