import pytest
import torch
from torch_geometric.data import Data

import attncore


def noise(nodes=200):
    torch.manual_seed(0)
    tested = torch.arange(nodes) >= 150
    edges = torch.randint(nodes, (2, 3000))
    labels = torch.randint(4, (nodes,))
    masks = {"train_mask": torch.arange(nodes) < 100, "test_mask": tested}
    return Data(
        torch.randn(nodes, 6), edges, y=labels, val_mask=~sum(masks.values()).bool(), **masks
    )


def checks(data):
    return attncore.leakage(data).set_index("check")


def test_copied_nodes_are_counted_and_leak_only_with_their_labels():
    data = noise()
    assert checks(data)["share"].tolist() == [0, 0]
    data.x[150:170] = data.x[:20]
    assert checks(data).loc["same features", ["share", "leaks"]].tolist() == [0.4, False]
    data.y[150:170] = data.y[:20]
    assert checks(data).loc["same features", ["agreement", "leaks"]].tolist() == [1, True]


def test_a_category_is_no_repeat_even_if_some_have_one_label():
    data = noise()
    data.x = torch.eye(5)[torch.arange(200) % 5]
    data.y = torch.where(data.x[:, 0] == 1, data.y % 2, 0)
    assert not checks(data)["leaks"].any()


@pytest.mark.parametrize("copies", [2, 8, 25])
def test_a_leak_is_found_however_often_the_rows_repeat(copies):
    data, original = noise(), torch.arange(200) % (200 // copies)
    data.x, data.y = data.x[original], data.y[original]
    assert checks(data).loc["same features", ["share", "leaks"]].tolist() == [1, True]
    assert "label as a feature" not in checks(data).index


@pytest.mark.parametrize("regression", [False, True])
def test_a_feature_that_is_the_label_is_named(regression):
    data = noise()
    data.y = torch.randn(200) if regression else data.y
    assert "label as a feature" not in checks(data).index
    data.x[:, 4] = (3 * data.y).exp() if regression else (data.y + 2) % 4
    found = checks(data).loc["label as a feature"]
    assert found["leaks"] and found["features"] == "x[:, 4]"


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_copy_is_found_under_an_offset_or_in_the_blanks():
    data = noise()
    data.x = data.x.double()
    data.x[:, 1], data.x[:, 2] = data.y + 10**12, 10**12 + 0.1
    data.x[data.y != 2, 3] = torch.nan
    assert checks(data).loc["label as a feature", "features"] == "x[:, 1], x[:, 3]"


def test_a_column_that_was_added_after_the_names_goes_by_its_place():
    data = noise()
    data.feature_names, data.x = list("abcdef"), torch.column_stack([data.x, data.y])
    assert checks(data).loc["label as a feature", "features"] == "x[:, 6]"


@pytest.mark.parametrize("copy", [lambda y: y[0], lambda y: 5 - y[1], lambda y: y[0] == y[1]])
def test_an_edge_feature_that_gives_labels_away_is_named(copy):
    data = noise()
    data.edge_weight = torch.rand(3000)
    data.edge_attr = torch.column_stack([data.edge_index[0], torch.randint(3, (3000,))]).float()
    assert "label as a feature" not in checks(data).index
    data.edge_attr[:, 1] = copy(data.y[data.edge_index])
    assert checks(data).loc["label as a feature", "features"] == "edge_attr[1]"


def test_a_label_is_found_on_edges_that_were_then_reversed():
    data = noise()
    data.edge_attr = data.y[data.edge_index[0]].float()
    assert attncore.leakage(data, directed=False)["features"].iloc[-1] == "edge_attr[0]"


def test_an_edge_that_goes_both_ways_is_one_piece_of_evidence():
    data = noise()
    once = torch.combinations(torch.arange(200))[torch.randperm(19900)[:500]].T
    same = data.y[once[0]] == data.y[once[1]]
    data.edge_index = torch.cat([once, once.flip(0)], dim=1)
    data.edge_attr = (torch.rand(500) + 0.4 * same).argsort().argsort().repeat(2).float()
    assert "label as a feature" not in checks(data).index


def test_a_repeated_graph_is_found_in_any_order_of_its_nodes():
    torch.manual_seed(0)
    graphs = [
        Data(torch.randn(5, 2), torch.randint(5, (2, 9)), y=torch.randn(1)) for _ in range(60)
    ]
    assert checks(graphs)["share"].tolist() == [0]
    order = torch.randperm(5)
    again = [Data(g.x[order], order.argsort()[g.edge_index], y=g.y) for g in graphs]
    assert checks(graphs + again).loc["same graph", ["agreement", "leaks"]].tolist() == [1, True]


@pytest.mark.data
@pytest.mark.parametrize(
    ("name", "leaks"),
    [("ppi", True), ("ppi_unseen_genes", False), ("chameleon_filtered", False), ("cora", False)],
)
def test_known_datasets(name, leaks):
    assert checks(name)["leaks"].any() == leaks


@pytest.mark.data
def test_chameleons_duplicates():
    found = checks("chameleon").loc["same neighbours"]
    assert found["leaks"] and found["share"] == pytest.approx(0.478, abs=0.001)
