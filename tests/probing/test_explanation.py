import numpy as np
import pytest
import torch
from scipy.stats import spearmanr
from support import softmax_by_target
from torch_geometric import nn as pyg

from attncore import Attention, agreement, capture, faithfulness

RANDOM = torch.Generator().manual_seed(0)
X = torch.randn(60, 4, generator=RANDOM)
EDGES = (torch.rand(60, 60, generator=RANDOM) < torch.linspace(0.02, 0.5, 60)).nonzero().T


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_each_ranking_equals_the_model_on_a_graph_without_those_edges():
    conv = pyg.GATConv(4, 3, heads=2, add_self_loops=False)
    frame = faithfulness(conv, lambda model: model(X, EDGES).square().sum(), shares=[0, 0.25, 1])
    (att,) = capture(conv, X, EDGES)
    weights = att.weights.clone().requires_grad_()
    messages = (weights[..., None] * conv.lin(X).view(60, 2, 3)[EDGES[0]]).flatten(1)
    torch.zeros(60, 6).index_add(0, EDGES[1], messages).square().sum().backward()
    effects = []
    for edge, target in enumerate(EDGES[1]):
        theirs = (EDGES[1] == target)[:, None] * att.weights
        others = theirs.index_fill(0, torch.tensor(edge), 0)
        effects.append(((others / others.sum(0) - theirs) * weights.grad).sum().abs())
    choices = (att.degree[EDGES[1]] > 1).nonzero()[:, 0]
    for name, rank in ("attention", att.weights.mean(1)), ("gradient", torch.stack(effects)):
        for row in frame[frame["ranking"] == name].itertuples():
            keep = torch.ones(EDGES.shape[1], dtype=torch.bool)
            keep[choices[rank[choices].topk(round(row.share * len(choices))).indices]] = False
            assert row.value == pytest.approx(conv(X, EDGES[:, keep]).square().sum().item(), 1e-4)
    assert frame["change"][::3].abs().max() < 1e-3


def test_attention_beats_random_edges_only_if_it_marks_what_matters():
    x = torch.cat([X[:, :1], (torch.arange(60) % 5 == 0)[:, None]], dim=1)
    conv = pyg.GATConv(2, 2, add_self_loops=False)
    conv.lin.weight.data, conv.att_dst.data = torch.eye(2), torch.zeros(1, 1, 2)
    ratios = []
    for sharpness in 6.0, 0.01:
        conv.att_src.data = torch.tensor([[[0, sharpness]]])
        best = conv(x, EDGES).detach()[:, 0]
        frame = faithfulness(conv, lambda m, y=best: (m(x, EDGES)[:, 0] - y).norm() + 1, [0.1], 10)
        change = frame.set_index("ranking")["change"]
        ratios.append(change["attention"] / change["random"])
    assert ratios[0] > 1.5 and 0.7 < ratios[1] < 1.4


def test_a_score_with_no_gradient_and_a_graph_that_changes():
    conv = pyg.GATConv(4, 3)
    with pytest.warns(UserWarning, match="no ranking by the gradient"):
        frame = faithfulness(conv, lambda model: model(X, EDGES).norm().item(), [0.1])
    assert frame["ranking"].tolist() == ["attention", "random"]
    with pytest.raises(ValueError, match="other edges than before"):
        faithfulness(conv, lambda m: m(X, EDGES[:, m(X, EDGES)[EDGES[0], 0] > 0]).norm(), [0.5])
    with pytest.raises(ValueError, match="from 0 to 1"):
        faithfulness(conv, lambda model: model(X, EDGES).norm(), [10])


def layers(scores, order=slice(None)):
    return [Attention(EDGES[:, order], softmax_by_target(scores, EDGES)[order], 60)]


def test_the_order_of_heads_and_edges_does_not_matter():
    scores = torch.randn(EDGES.shape[1], 3)
    row = agreement([layers(scores), layers(scores.flip(1), torch.randperm(len(scores)))]).iloc[0]
    assert row[["correlation", "matched_heads", "raw"]].tolist() == pytest.approx([1] * 3, 1e-4)
    one = scores[:, :1]
    row = agreement([layers(one), layers(2 * one), layers(-one)]).iloc[0]
    assert row[["low", "correlation", "high"]].tolist() == pytest.approx([-1, -1 / 3, 1])


@pytest.mark.parametrize("pull", [0, 0.3])
def test_what_degree_alone_gives_is_no_agreement(pull):
    by_degree = pull * EDGES[0].bincount()[EDGES[0], None].log()
    models = [layers(by_degree + 0.1 * torch.randn(EDGES.shape[1], 1)) for _ in range(2)]
    row = agreement(models).iloc[0]
    assert row["raw"] == pytest.approx(spearmanr(*(m[0].weights[:, 0] for m in models))[0])
    assert row["raw"] > 0.8 and abs(row["correlation"]) < 0.1


def test_uniform_models_have_no_preferences_and_other_graphs_are_refused():
    flat = layers(torch.zeros(EDGES.shape[1], 2))
    assert np.isnan(agreement([flat, flat])["correlation"][0])
    other = capture(pyg.GATConv(4, 3), X, EDGES)
    for models, message in ([flat], "two or more"), ([flat, other], "other edges"):
        with pytest.raises(ValueError, match=message):
            agreement(models)


def test_rounding_is_no_agreement():
    torch.manual_seed(0)
    edges = torch.randint(50, (2, 400))
    even = 1 / edges[1].bincount()[edges[1], None]
    noisy = [[Attention(edges, even * (1 + 2e-7 * torch.randn(400, 2)), 50)] for _ in range(3)]
    assert agreement(noisy)[["correlation", "matched_heads"]].isna().all(axis=None)
