import io

import numpy as np
import pandas as pd
import pytest

from attncore.errors import UserError

PAIRS = np.array([(i, (i + d) % 30) for i in range(30) for d in (4, 1)])
MATRIX = np.zeros((30, 30), int)
MATRIX[tuple(PAIRS.T)] = 1
BOTH_WAYS = np.nonzero(MATRIX + MATRIX.T)
SHUFFLED = np.random.RandomState(0).permutation(30)
LABELLED = pd.DataFrame(MATRIX).iloc[SHUFFLED, SHUFFLED]


def lines(rows, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def savetxt(array):
    np.savetxt(file := io.StringIO(), array)
    return file.getvalue()


def neighbours(node):
    """Its two edges, and for some nodes a few of them again from the other end."""
    return [(node + d) % 30 for d in (1, 4, -1, -4)[: 2 + node % 3]]


FORMS = {
    "adjacency list": lines([i, *neighbours(i)] for i in range(30)),
    "with a header": "node,n1,n2,n3,n4\n" + lines(([i, *neighbours(i)] for i in range(30)), ","),
    "of equal lengths": "node neighbours\n" + lines([i, *neighbours(i)[:2]] for i in range(30)),
    "in one cell": "node,neighbors\n" + "".join(f'{i},"{neighbours(i)}"\n' for i in range(30)),
    "two rows": lines(PAIRS.T, ","),
    "two rows among comments": f"# edges\n{lines(PAIRS.T)}# the end\n",
    "three rows": lines([*PAIRS.T, [0.5] * 60]),
    "named rows": lines([["source", *PAIRS[:, 0]], ["target", *PAIRS[:, 1]]], "\t"),
    "rows from pandas": pd.DataFrame(PAIRS.T).to_csv(),
    "rows from pandas, no index": pd.DataFrame(PAIRS.T).to_csv(index=False),
    "rows from NumPy": savetxt(PAIRS.T),
    "columns from pandas": pd.DataFrame(PAIRS).to_csv(),
    "columns from R": '"","V1","V2"\n'
    + lines(([f'"{i}"', *p] for i, p in enumerate(PAIRS, 1)), ","),
    "weights with no name": "source target\n" + lines([a, b, a * b % 30] for a, b in PAIRS),
    "columns from NumPy": savetxt(PAIRS),
    "weights that look like ids": lines([a, b, (a * b) % 10] for a, b in PAIRS),
    "matrix": lines(MATRIX, ","),
    "matrix among comments": f"# made by me\n{lines(MATRIX)}# the end\n",
    "matrix from NumPy": savetxt(MATRIX * 0.5),
    "matrix with ids": LABELLED.to_csv(),
    "matrix with a header": LABELLED.to_csv(index=False),
    "matrix from R": LABELLED.to_csv(index_label=False),
    "matrix with empty zeros": LABELLED.where(LABELLED > 0).to_csv(float_format="%d"),
    "Gremlin": "~id,~label,~from,~to\n" + lines(([i, "e", *p] for i, p in enumerate(PAIRS)), ","),
    "Neo4j": ":START_ID(P),year,:END_ID(P)\n" + lines(([a, 7, b] for a, b in PAIRS), ","),
    "below their counts": f"30 60\n{lines(PAIRS)}",
    "as Matrix Market counts them": f"% a matrix\n30 30 60\n{lines(PAIRS)}",
    "pasted": f"```csv\n{lines(PAIRS, ',')}```\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_shape_gives_the_same_graph(ring, form):
    assert np.array_equal(ring(FORMS[form]).edge_index.unique(dim=1), BOTH_WAYS)


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        (lines([i, *neighbours(i)[:2]] for i in range(30)), "line 1: .* a neighbour or a weight"),
        (FORMS["adjacency list"].replace("\n7 ", "\n7 77 "), "line 8: node '77' is not in"),
        (lines([PAIRS[:, 0], PAIRS[1:, 1]]), "line 2: .* must match, but have 60 and 59"),
        (FORMS["two rows"] + "30\n", "line 3: .* must match, but have 60 and 1"),
        (FORMS["two rows"][1:], "an edge needs two node ids"),
        (lines(MATRIX[:25, :25]), "adjacency matrix, but is not 30 nodes square"),
        (LABELLED.assign(id=SHUFFLED).to_csv(index=False), "put the ids in its first row"),
        (FORMS["matrix with ids"] + "Total,2\n", "adjacency matrix, but is not 30 nodes square"),
    ],
)
def test_a_doubtful_shape_is_refused(ring, edges, message):
    with pytest.raises(UserError, match=message):
        ring(edges)


@pytest.mark.parametrize(
    ("edges", "options"),
    [
        (
            lines(([i, "binds", *neighbours(i)] for i in range(30)), "\t") + "7\n",
            {"kinds": "sif csv"},
        ),
        (lines([a, "pp", b] for a, b in PAIRS), {"format": ["sif", "csv"]}),
        (lines([a, "pp", b] for a, b in PAIRS), {"source": "1", "target": "3"}),
        (pd.DataFrame(PAIRS).to_csv(), {"source": "2", "target": "3"}),
        ("w y x\n" + lines([3, b, a] for a, b in PAIRS), {"source": "3", "target": "2"}),
        ("to,Y,X\n" + lines(([3, *p] for p in PAIRS), ","), {"source": "x", "target": "y"}),
    ],
)
def test_ends_in_other_columns(ring, edges, options):
    assert np.array_equal(ring(edges, **options).edge_index, BOTH_WAYS)


@pytest.mark.parametrize("skip_invalid", [False, True])
def test_row_names_that_the_header_lacks_are_asked_about(ring, skip_invalid):
    tree = lines([f'"{i}"', i // 2, i] for i in range(1, 30))  # whose rows' names are all nodes
    nodes = lines([f'"{i + 1}"', i, ["a", "b", ""][i % 3]] for i in range(30))
    for files in ({"edges": f'"from" "to"\n{tree}'}, {"nodes": f'"id" "class"\n{nodes}'}):
        with pytest.raises(UserError, match="line 1: the header has one name too few"):
            ring(**files, skip_invalid=skip_invalid)
    assert ring(f'"row" "from" "to"\n{tree}').edge_index[1, :3].tolist() == [1, 0, 2]


@pytest.mark.parametrize("header", ["", "round,home,away\n"])
@pytest.mark.parametrize("ends", [(2, 3), (1, 3)])
def test_three_columns_of_ids_are_asked_about(ring, header, ends):
    rows = np.insert(PAIRS, 5 - sum(ends), np.arange(60) // 12, axis=1)
    with pytest.raises(UserError, match="columns 1, 2 and 3 all hold node ids"):
        ring(header + lines(rows, ","))
    data = ring(header + lines(rows, ","), source=ends[0], target=ends[1])
    assert np.array_equal(data.edge_index, BOTH_WAYS)


@pytest.mark.parametrize("values", [MATRIX, MATRIX > 0, np.where(MATRIX, 0.5, np.nan)])
@pytest.mark.parametrize("triangle", [False, True])
def test_a_matrix_in_long_form_is_asked_about(ring, values, triangle):
    values = np.fmax(values, values.T)
    table = pd.DataFrame(values).reset_index(names="a").melt("a", var_name="b")
    edges = (table.query("a < b") if triangle else table).to_csv(index=False)
    with pytest.raises(UserError, match=r"every pair of nodes has a row.*'value'"):
        ring(edges, skip_invalid=True)
    assert np.array_equal(ring(table.query("value > 0").to_csv(index=False)).edge_index, BOTH_WAYS)
    assert ring(edges, keep="value").num_edges == 30 * 29


def test_a_zero_among_few_pairs_is_a_feature(ring):
    data = ring("from,to,paid\n" + lines(([a, b, a % 3 == 0] for a, b in PAIRS), ","))
    assert np.array_equal(data.edge_index, BOTH_WAYS) and data.edge_feature_names == ["paid"]


def test_neighbours_in_a_list_as_python_prints_it(ring):
    names = [f"Ann {i}" if i % 2 else f"O'Dea, {i}" for i in range(30)]
    lists = [[names[n] for n in neighbours(i)] for i in range(30)]
    edges = pd.DataFrame({"node": names, "neighbors": lists}).to_csv(index=False)
    assert np.array_equal(ring(edges, nodes(id=names)).edge_index, BOTH_WAYS)


def test_ends_that_are_not_found_are_explained(ring):
    with pytest.raises(UserError, match=r"'pp' is not in .* source= and target="):
        ring(lines(([a, "pp", b] for a, b in PAIRS), ","))
    with pytest.raises(UserError, match="there is no column 'x'"):
        ring(source="x", target="y")
    with pytest.raises(UserError, match="together"):
        ring(source="1")


def test_a_first_line_that_may_be_an_edge_or_the_counts_is_asked_about(ring):
    path, table = lines([i, i - 1] for i in range(30, 1, -1)), nodes(id=range(1, 31))
    with pytest.raises(UserError, match="line 1: this may be an edge, or the numbers of nodes"):
        ring(f"30 29\n{path}", table)
    assert ring(path, table).num_edges == 58
    assert ring(f"source target\n30 28\n{path}", table).num_edges == 60


def test_users_and_items_that_are_numbered_alike_are_asked_about(ring):
    shared, apart = lines(PAIRS, ","), lines(([i, i + 15] for i in range(15)), ",")
    with pytest.raises(UserError, match="'userId' and 'movieId' share ids"):
        ring(f"userId,movieId\n{shared}")
    assert ring(f"userId,movieId\n{apart}").num_edges == 30
    assert ring(f"userId,movieId\n{shared}", source=1, target=2).num_edges == 120
    assert ring(f"user_id,friend_id\n{shared}").num_edges == 120


def nodes(**columns):
    return pd.DataFrame(columns | {"class": ["a", "b"] * 15}).to_csv(index=False)


def test_the_ids_come_from_the_column_that_the_edges_use(ring):
    data = ring(nodes=nodes(id=np.arange(30) * 7 + 1, code=SHUFFLED))
    assert data.node_ids == list(map(str, SHUFFLED)) and "column 2, 'code'" in data.notes[0]
    with pytest.raises(UserError, match="fit the columns 'one', 'two'; choose one with id="):
        ring(nodes=nodes(id=range(100, 130), one=SHUFFLED, two=range(30)))
    both = nodes(id=range(30), code=SHUFFLED)
    assert "also fit 'code'" in ring(nodes=both).notes[0]
    assert ring(nodes=both, id="code").node_ids == list(map(str, SHUFFLED))


def test_invalid_lines_can_be_skipped_but_not_most(ring):
    edges, table = lines(PAIRS) + "3 ghost\n5\n", nodes(id=range(30)) + "3,b\n,a\n31,a,b\n"
    data = ring(edges, table, skip_invalid=True)
    assert np.array_equal(data.edge_index, BOTH_WAYS)
    for words in ("lines 61, 62: skipped", "32: skipped", "33: skipped", "34: skipped"):
        assert words in " ".join(data.notes)
    with pytest.raises(UserError, match="most edges do not join two nodes"):
        ring(lines(PAIRS + 20), skip_invalid=True)


@pytest.mark.parametrize("first", [2**53 - 30, 2**53, 2**55])
def test_ids_that_a_float_has_rounded_join_no_nodes(ring, first):
    nodes = "id,class\n" + lines(([first + i, "ab"[i % 2]] for i in range(30)), ",")
    edges = savetxt(PAIRS + first)
    if first < 2**53:
        assert ring(edges, nodes).edge_index.equal(ring().edge_index)
    else:
        with pytest.raises(UserError, match=r"node '\d\.\d+e\+1\d' is not in"):
            ring(edges, nodes)


def test_a_round_id_may_have_an_exponent_as_in_r(ring):
    nodes = "id,class\n" + lines(([99_990 + i, "ab"[i % 2]] for i in range(30)), ",")
    data = ring(lines(PAIRS + 99_990), nodes.replace("100000", "1e+05"))
    assert data.edge_index.equal(ring().edge_index) and data.node_ids[10] == "100000"
    assert ring(
        nodes="id,class\n" + lines(([i, "a" + i[-1]] for i in [*map(str, range(30)), "1.0"]), ",")
    ).node_ids[1::29] == ["1", "1.0"]


LATE_ENDS = "kind year source target\n" + lines(["a", "b", *pair] for pair in PAIRS * 1.0)


@pytest.mark.parametrize("edges", [lines(PAIRS), savetxt(PAIRS), LATE_ENDS], ids=len)
def test_a_table_of_floats_has_whole_ids(ring, edges):
    data = ring(edges, savetxt([[i, i % 2] for i in range(30)]), label="2")
    assert data.edge_index.equal(ring().edge_index) and data.node_ids == ring().node_ids
