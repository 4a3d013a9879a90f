import re
import subprocess
import sys

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GAT

import attncore
from attncore import Attention, sparsify
from attncore.transforms import TopK

# Node 0 hears from itself and three others, and node 4 from nobody.
EDGES = torch.tensor([[0, 1, 2, 3, 1, 2, 3], [0, 0, 0, 0, 1, 2, 3]])


def layer(*weights):
    return Attention(EDGES, torch.tensor([*weights, 1, 1, 1])[:, None], 5)


def test_verdicts_and_metrics_worked_on_paper():
    layers = [layer(0.25, 0.3, 0.25, 0.2), layer(0.2, 0.45, 0.2, 0.15), layer(0.0, 0, 1, 0)]
    layers += [layer(0.85, 0.05, 0.05, 0.05), Attention(EDGES[:, 4:], torch.ones(3, 2), 5)]
    found = attncore.audit(layers)
    verdicts = ["near uniform", "gentle", "sharp", "on self loops", "no choice"]
    assert found.verdicts["verdict"].tolist() == verdicts
    assert found.metrics[["layer", "head"]].values.tolist()[-3:] == [[3, 0], [4, 0], [4, 1]]
    expected = [value / 4 for value in (0.05, 0.2, 0.75, 0.6, 0, 0)]
    assert found.metrics["discrepancy_uniform"].tolist() == pytest.approx(expected)
    assert found.edge_shares["share"].tolist() == [6 / 7, 6 / 7, 6 / 7, 1, 1, 1, 1, 1]
    assert found.edge_shares["without_loops"].tolist()[2:4] == [2 / 3, 1]


def test_a_models_page(tmp_path):
    torch.manual_seed(0)
    inputs = torch.randn(40, 3), torch.randint(40, (2, 600)).unique(dim=1)
    found = attncore.audit(GAT(3, 8, 2, heads=2), *inputs)
    kept = sparsify.top_k(found.layers, 2).shape[1] / len(found.layers[0].weights)
    assert found.edge_shares.loc[2, "share"] == kept
    names = {"Cora", "Citeseer", "Pubmed", "PPI", "CEP", "HIV", "this model"}
    assert set(found.comparison.index) == names
    page = found.save(tmp_path / "new" / "audit.html").read_text("utf-8")
    assert "Citeseer" in page and found.verdicts["verdict"][0] in found._repr_html_()
    assert not re.search(r'src="(?!data:)|href=|<script|url\(', page) and page.count("<img") == 2
    assert page.index("The attention is") < page.index("<img") < page.index("What to try next")


@pytest.mark.filterwarnings("error::FutureWarning")
def test_a_page_is_saved_only_as_html(tmp_path):
    found = attncore.audit(Attention.from_dense(torch.eye(3)))  # which has no edge shares
    for name in ("audit.pdf", "audit", "audit.html.png"):
        with pytest.raises(ValueError, match=r"must end in \.html"):
            found.save(tmp_path / name)
    assert [found.save(tmp_path / "a.HTM")] == list(tmp_path.iterdir())


def test_the_suggestions_name_the_layers_that_could_be_simpler(tmp_path):
    flat, sharp = layer(*[0.25] * 4), layer(0.0, 0, 1, 0)
    twice = Attention(EDGES, sharp.weights.repeat(1, 2), 5)
    found = attncore.audit([flat, layer(1.0, 0, 0, 0), flat, sharp, twice, flat])
    page = found.save(tmp_path / "a.html").read_text("utf-8")
    tips = "average in layers 1, 3 and 6,", "linear layer for layer 2:", "fewer heads in layer 5:"
    assert all(tip in page for tip in tips) and "sharp in layers 4 and 5." in page


def test_the_share_without_loops_is_what_the_transform_keeps():
    torch.manual_seed(0)
    edges = (torch.rand(40, 40) < 0.4).fill_diagonal_(False).nonzero().T
    model, data = GAT(3, 8, 2, heads=2), Data(torch.randn(40, 3), edges)
    shares = attncore.audit(model, data.x, edges).edge_shares
    for k in (1, 8):
        assert shares.loc[k, "without_loops"] == TopK(model, k)(data).num_edges / data.num_edges
    assert shares.loc[1, "without_loops"] < shares.loc[1, "share"]


@pytest.mark.parametrize(
    ("weights", "verdict", "close_to"),
    [
        ((0.25, 0.34, 0.25, 0.16), "near uniform", "gentle"),
        ((0.25, 0.36, 0.25, 0.14), "gentle", "near uniform"),
        ((0.25, 0.45, 0.25, 0.05), "gentle", ""),
        ((0.14, 0.56, 0.15, 0.15), "sharp", "gentle"),
        ((0.74, 0.1, 0.1, 0.06), "sharp", "on self loops"),
    ],
)
def test_a_verdict_near_a_threshold_says_so(weights, verdict, close_to):
    found = attncore.audit(layer(*weights))
    assert found.verdicts.loc[0, ["verdict", "close_to"]].tolist() == [verdict, close_to]
    assert (f"close to {close_to}" in repr(found)) == bool(close_to)


def test_a_focus_worked_on_paper():
    found = attncore.audit([layer(0.2, 0.6, 0.1, 0.1)])
    for nodes in ([0], slice(1), torch.arange(5) == 0, (torch.arange(5) == 0).byte()):
        narrow = found.focus(nodes, labels=[1, 1, 0, 0, 0])
        assert narrow.metrics["discrepancy_uniform"][0] == pytest.approx(0.35)
        assert narrow.verdicts["same_class_gain"][0] == pytest.approx(0.6 / 0.8 - 1 / 3)
        assert narrow.edge_shares["share"].tolist()[:4] == [0.5, 0.5, 0.75, 1]
    for nodes, message in ([5], "5 targets"), ([4], "no node"), ({"a": [0]}, "layer or node type"):
        with pytest.raises(ValueError, match=message):
            found.focus(nodes)


def test_the_page_draws_a_batchs_first_molecule_and_keeps_names_as_text(tmp_path):
    edges = torch.tensor([[1, 0, 2, 1, 4, 3], [0, 1, 1, 2, 3, 4]])
    att = Attention(edges, torch.tensor([[1, 0.8, 0.2, 1, 1, 1]]).T, 5, name="<b>$x^$")
    page = attncore.audit(att).save(tmp_path / "a.html", smiles="CCO").read_text("utf-8")
    assert page.count("<img") == 3 and "&lt;b&gt;$x^$" in page
    with pytest.raises(ValueError, match="not this batch's first molecule"):
        attncore.audit(att).save(tmp_path / "a.html", smiles="CC")


def test_an_audit_loads_nothing_of_the_books():
    program = """import attncore, sys, torch
attncore.audit(attncore.nn.GATLayer(1, 1), torch.ones(2, 1), torch.tensor([[0], [1]]))
print(*{name.split(".")[1] for name in sys.modules if name.startswith("attncore.")})"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "probing" in loaded and not {"lab", "runs", "training", "data"} & set(loaded)


def test_layers_on_different_nodes_have_no_edge_shares():
    found = attncore.audit([layer(*[0.25] * 4), Attention(EDGES[:, :0], torch.ones(0, 1), 2)])
    assert found.edge_shares.empty and "different numbers of nodes" in found._repr_html_()
