"""Each kind of layer, against its own weights or a dense reference."""

import pytest
import torch
import torch_geometric
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch_geometric import nn as pyg
from torch_geometric.utils import scatter
from torch_geometric.utils import softmax as normalise

from attncore import Attention, audit, capture, metrics, register_reader, uniform, watch
from attncore.probing import interception

RANDOM = torch.Generator().manual_seed(0)
X = torch.randn(7, 4, generator=RANDOM)
EDGES = (torch.rand(7, 7, generator=RANDOM) < 0.5).fill_diagonal_(False).nonzero().T
LOOPED = torch.cat([EDGES, torch.arange(7).expand(2, 7)], dim=1)
LIKES, KNOWS, SUITS = ("user", "likes", "item"), ("user", "knows", "user"), ("item", "s", "user")
XS = {"user": X, "item": -X.flip(1)}  # as many items as users, so sizes cannot tell them apart
RELATIONS = {LIKES: EDGES, KNOWS: EDGES[:, ::2], SUITS: EDGES.flip(0)}
METADATA = list(XS), list(RELATIONS)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def matrix(edges, weights, shape=(7, 7)):  # [sources, targets, heads]
    return torch.zeros(*shape, weights.shape[1]).index_put_(tuple(edges), weights, accumulate=True)


def check(att, edges, weights, shape=(7, 7)):
    assert (att.num_sources or att.num_nodes, att.num_nodes) == shape
    assert_close(matrix(att.edge_index, att.weights, shape), matrix(edges, weights, shape))


def check_scores(att, edges, scores):
    """Against a masked dense softmax of ``[sources, targets, heads]`` scores."""
    absent = matrix(edges, torch.ones(edges.shape[1], 1), scores.shape[:2]) == 0
    weights = scores.masked_fill(absent, -torch.inf).softmax(0)
    check(att, edges, weights[tuple(edges)], scores.shape[:2])


def own_weights(conv, *inputs):
    return conv(*inputs, return_attention_weights=True)[1]


def test_agnn():
    (att,) = capture(pyg.AGNNConv(), X, EDGES)
    check_scores(att, LOOPED, (F.normalize(X) @ F.normalize(X).T)[..., None])


def test_supergat():
    conv = pyg.SuperGATConv(4, 4, heads=2, attention_type="SD")
    z = conv.lin(X).view(7, 2, 4)
    scores = F.leaky_relu(torch.einsum("shw,thw->sth", z, z) / 2, 0.2)
    check_scores(*capture(conv, X, EDGES), LOOPED, scores)


def test_general():
    conv = pyg.GeneralConv(4, 3, heads=2, attention=True)
    scores = F.leaky_relu((conv.lin_msg(X).view(7, 2, 3) * conv.att_msg).sum(2), 0.2)
    check_scores(*capture(conv, X, EDGES), EDGES, scores[:, None].expand(7, 7, 2))


def test_attentive_fp():
    model = pyg.AttentiveFP(4, 4, 1, edge_dim=1, num_layers=2, num_timesteps=2)
    inputs = X, EDGES, torch.rand(EDGES.shape[1], 1), torch.tensor([0, 0, 0, 1, 1, 1, 1])
    layers, used = capture(model, *inputs), []
    for conv in (model.gate_conv, *model.atom_convs, model.mol_conv):
        conv.register_propagate_forward_pre_hook(lambda _, a: used.append((a[0], a[2]["alpha"])))
    model(*inputs)
    names = ["gate_conv", "atom_convs.0", "mol_conv", "mol_conv (call 2)"]
    assert [att.name for att in layers] == names
    for att, (edges, weights), targets in zip(layers, used, (7, 7, 2, 2), strict=True):
        assert torch.equal(att.edge_index, edges)
        check(att, edges, weights.view(len(weights), 1), (7, targets))


def test_gps_with_a_performer_has_its_local_layer_read_and_its_global_one_named():
    conv = pyg.GPSConv(4, pyg.GATConv(4, 2, heads=2), attn_type="performer")
    with pytest.warns(UserWarning, match=r"not read: attn \("):
        (att,) = capture(conv, X, EDGES)
    check(att, *own_weights(conv.conv, X, EDGES))
    report = audit(conv, X, EDGES)
    assert len(report.unread) == 1 and type(conv.attn).__name__ in repr(report)


def test_rgat_across_and_within_relations():
    types = torch.arange(EDGES.shape[1]) % 2 * 2  # relation 1 has no edge
    conv = pyg.RGATConv(4, 2, num_relations=3, heads=2)
    check(*capture(conv, X, EDGES, types), *own_weights(conv, X, EDGES, types))
    conv.attention_mechanism = "within-relation"
    layers, (_, weights) = capture(conv, X, EDGES, types), own_weights(conv, X, EDGES, types)
    assert [att.name for att in layers] == [f"RGATConv.relation_{r}" for r in range(3)]
    for relation, att in enumerate(layers):
        check(att, EDGES[:, types == relation], weights[types == relation])


def test_han_has_a_layer_for_each_relation_and_its_semantic_part_named(tmp_path):
    conv = pyg.HANConv(4, 4, METADATA, heads=2)
    report = audit(conv, XS, RELATIONS)
    z = {kind: conv.proj[kind](x).view(7, 2, 2) for kind, x in XS.items()}
    for att, (relation, edges) in zip(report.layers, RELATIONS.items(), strict=True):
        key = "__".join(relation)
        source = (z[relation[0]] * conv.lin_src[key]).sum(2)
        target = (z[relation[2]] * conv.lin_dst[key]).sum(2)
        check_scores(att, edges, F.leaky_relu(source[:, None] + target, 0.2))
        assert att.name == f"HANConv.{key}" and (att.num_sources is None) == (relation == KNOWS)
    page = report.save(tmp_path / "a.html").read_text("utf-8")
    assert "semantic attention" in page and "need one set of nodes" in page


def test_hgt_has_one_softmax_over_all_relations():
    conv, given = pyg.HGTConv(4, 4, METADATA, heads=2), {}
    conv.register_propagate_forward_pre_hook(lambda _, args: given.update(args[2]))
    (att,) = capture(conv, XS, RELATIONS)
    keys, first = given["k"].view(3, 7, 2, 2), {"user": 0, "item": 7}
    scores, edges = torch.zeros(14, 14, 2), []
    for k, ((source, _, target), pairs) in zip(keys, RELATIONS.items(), strict=True):
        s, t = first[source], first[target]
        products = torch.einsum("shw,thw->sth", k, given["q"][t : t + 7])
        scores[s : s + 7, t : t + 7] = products / 2**0.5
        edges.append(pairs + torch.tensor([[s], [t]]))
    check_scores(att, torch.cat(edges, dim=1), scores)


class One(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pyg.GATConv((4, 4), 2, heads=2, add_self_loops=False)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


@pytest.mark.parametrize("converted", [True, False])
def test_to_hetero_and_hetero_conv(converted):
    if converted:
        model = pyg.to_hetero(One(), METADATA)
    else:
        model = pyg.HeteroConv({relation: One().conv for relation in RELATIONS})
    convs = [module for module in model.modules() if isinstance(module, pyg.GATConv)]
    report = audit(model, XS, RELATIONS)
    for att, conv, (relation, edges) in zip(report.layers, convs, RELATIONS.items(), strict=True):
        check(att, *own_weights(conv, (XS[relation[0]], XS[relation[2]]), edges))
        assert att.name == ("conv." if converted else "convs.") + "__".join(relation)
    assert report.verdicts["self_loop_attention"].isna().tolist() == [True, False, True]
    assert report.edge_shares.empty and not report.unread
    narrowed = report.focus({"user": []}).verdicts["nodes"].tolist()
    assert narrowed == [report.verdicts["nodes"][0], 0, 0]
    with uniform(model, report.layers[2].name):
        flat = audit(model, XS, RELATIONS).verdicts["discrepancy_uniform"] < 1e-6
    assert flat.tolist() == [False, False, True]


@pytest.mark.parametrize("kind", [pyg.GATConv, pyg.GATv2Conv, pyg.TransformerConv])
@pytest.mark.parametrize("targets", [3, 7])
def test_bipartite(kind, targets):
    conv, inputs = kind((4, 4), 2, heads=2), ((X, -X[:targets]), EDGES[:, EDGES[1] < targets])
    (att,) = capture(conv, *inputs)
    check(att, *own_weights(conv, *inputs), (7, targets))
    with pytest.raises(ValueError, match="bipartite"):
        metrics.self_loop_attention(att)


class InMessage(pyg.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j, index):
        return normalise((x_i * x_j).sum(1), index)[:, None] * x_j


class InForward(nn.Module):
    def forward(self, x, edge_index):
        source, target = edge_index
        weights = torch_geometric.utils.softmax((x[source] * x[target]).sum(1), target)
        return torch.zeros_like(x).index_add(0, target, weights[:, None] * x[source])


@pytest.mark.parametrize("kind", [InMessage, InForward])
def test_a_users_own_layer_is_read_and_made_uniform(kind):
    layer, x = kind(), torch.cat([X, X[:1]])  # no edge touches the last node
    check_scores(*capture(layer, x, EDGES), EDGES, (x @ x.T)[..., None])
    with uniform(layer):
        assert_close(layer(x, EDGES), pyg.SimpleConv("mean")(x, EDGES))


def test_a_readout_is_a_layer_from_nodes_to_graphs():
    pool, batch = pyg.AttentionalAggregation(nn.Linear(4, 1)), torch.tensor([0, 0, 0, 1, 1, 1, 1])
    expected = torch.cat([part.softmax(0) for part in pool.gate_nn(X).split([3, 4])])
    for keywords in {"index": batch}, {"ptr": torch.tensor([0, 3, 7])}:
        (att,) = capture(pool, X, **keywords)
        check(att, torch.stack([torch.arange(7), batch]), expected, (7, 2))
        assert att.is_readout
    with uniform(pool):
        assert_close(pool(X, batch), pyg.global_mean_pool(X, batch))


class TwoLists(nn.Module):
    """Its two lists of edges share their targets, and it attends over the second."""

    def forward(self, x, other, hyperbolic_edges):
        source, target = hyperbolic_edges
        return normalise((x[source] * x[target]).sum(1), target)


class TwoSteps(InMessage):
    def forward(self, x, other, edges):
        return self.propagate(edges, x=x)


@pytest.mark.parametrize("kind", [TwoLists, TwoSteps])
def test_the_edges_are_those_that_the_layer_used_whatever_their_name(kind):
    other = torch.stack([EDGES[0].roll(1), EDGES[1]])
    check_scores(*capture(kind(), X, other, EDGES.clone()), EDGES, (X @ X.T)[..., None])


def test_edges_that_cannot_be_told_apart_are_not_guessed():
    class Copies(nn.Module):
        def forward(self, x, first, second):
            return normalise(x[second[0], 0], second[1].clone())

    with pytest.raises(ValueError, match="not the targets of one list"):
        capture(Copies(), X, torch.stack([EDGES[0].roll(1), EDGES[1]]), EDGES)


def test_a_hypergraphs_attention_is_from_nodes_to_hyperedges():
    conv, used = pyg.HypergraphConv(4, 2, use_attention=True, heads=2), []
    conv.register_propagate_forward_pre_hook(lambda _, args: used.append(args[2]["alpha"]))
    (att,) = capture(conv, X, EDGES, hyperedge_attr=-X)
    check(att, EDGES, used[0])
    assert att.num_sources == 7


class Barring(pyg.MessagePassing):
    def forward(self, x, edge_index, allowed, bar):
        return self.propagate(edge_index, x=x, allowed=allowed, bar=bar)

    def message(self, x_j, allowed, bar, index, size_i):
        scores = x_j[:, :2] + torch.zeros(allowed.shape).masked_fill(~allowed, bar)
        return (normalise(scores, index, num_nodes=size_i)[..., None] * x_j[:, None]).flatten(1)


@pytest.mark.parametrize("bar", [-torch.inf, -1e4, -1e9, -9e15, torch.finfo().min])
def test_barred_edges_are_not_read_and_do_not_come_back(bar):
    allowed = (torch.rand(LOOPED.shape[1], 2) < 0.5) | (LOOPED[0] == LOOPED[1])[:, None]
    layer = Barring()
    (att,) = capture(layer, X, LOOPED, allowed, bar)
    assert torch.equal(att.edge_index, LOOPED[:, allowed.any(1)]) and not allowed.any(1).all()
    with uniform(layer):
        found = layer(X, LOOPED, allowed, bar)
    means = [pyg.SimpleConv("mean")(X, LOOPED[:, head]) for head in allowed.T]
    assert_close(found, torch.cat(means, dim=1))


@pytest.mark.parametrize("layer", [InMessage(), pyg.TransformerConv(4, 4)])
def test_scores_that_are_merely_huge_bar_nothing(layer):
    (att,) = capture(layer, 300 * X, EDGES)
    assert torch.equal(att.edge_index, EDGES)


class OverSignals(pyg.MessagePassing):
    def __init__(self):
        super().__init__(node_dim=1)

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_j, index, size_i):
        weights = normalise(x_j[..., :2], index, num_nodes=size_i, dim=1)
        return (weights[..., None] * x_j[:, :, None]).flatten(2)


def test_a_batch_of_signals_is_read_as_copies_of_the_graph():
    layer, x = OverSignals(), torch.randn(3, 7, 4)
    (att,) = capture(layer, x, EDGES)
    copies = torch.cat([EDGES + 7 * n for n in range(3)], dim=1)
    check_scores(att, copies, x.flatten(0, 1)[:, None, :2].expand(21, 21, 2))
    with watch(layer) as seen, uniform(layer, heads=1):
        out = [layer(each, EDGES) for each in (x, x[:2])]
    assert_close(out[0][..., 4:], pyg.SimpleConv("mean")(x, EDGES))
    assert_close(out[0][..., :4], layer(x, EDGES)[..., :4])
    assert (seen.audit().metrics["discrepancy_uniform"] < 1e-6).tolist() == [False, True]


class ByHand(nn.Module):
    def forward(self, x, edge_index):
        source, target = edge_index
        weights = self.weigh((x[source] * x[target]).sum(1, keepdim=True), edge_index, len(x))
        return scatter(weights * x[source], target, dim_size=len(x))

    def weigh(self, scores, edge_index, nodes):
        raised = scores.clamp(max=8).exp()
        return raised / (scatter(raised, edge_index[1], dim_size=nodes)[edge_index[1]] + 1e-9)


class Gated(ByHand):
    def weigh(self, scores, edge_index, nodes):
        return scores.sigmoid()


class Mixture(nn.Module):
    def forward(self, x, edge_index):
        return x.softmax(1) @ torch.eye(4)


class Unremarkable(nn.Module):
    """An exponential, a division, a gate on nodes and a classifier, but no attention."""

    def forward(self, x, edge_index):
        weights = (x[edge_index[0], 0] - x[edge_index[1], 0]).square().neg().exp()
        x = pyg.LayerNorm(4)(pyg.GCNConv(4, 4)(x, edge_index, weights))
        x = pyg.GMMConv(4, 4, 1, 2)(x, edge_index, weights[:, None])
        return (x * x.sigmoid()).softmax(1).log()


@pytest.mark.parametrize(
    ("layer", "why"),
    [
        (ByHand(), "written by hand"),
        (Gated(), "a gate"),
        (pyg.ResGatedGraphConv(4, 4), "a gate"),
        (Mixture(), "not over pairs of nodes"),
        (Unremarkable(), None),
    ],
)
def test_other_attention_is_named(layer, why):
    model = pyg.Sequential("x, e", [(pyg.GATConv(4, 4), "x, e -> x"), (layer, "x, e -> x")])
    missed = audit(model, X, EDGES).unread
    assert [each.startswith("module_1 (") and why in each for each in missed] == (
        [True] if why else []
    )
    if why:
        with pytest.warns(UserWarning, match=f"left as it is: .*{why}"), uniform(model):
            model(X, EDGES)


@pytest.mark.parametrize(
    "last",
    [
        lambda p: (p + 1e-9).log(),
        lambda p: p[:, 1].contiguous(),
        lambda p: 100 * p.topk(2).values,
        lambda p: pyg.global_mean_pool(p, torch.arange(7) // 4),
        lambda p: pyg.APPNP(2, 0.1)(p, EDGES),
    ],
)
def test_a_softmax_over_classes_is_not_named_whatever_follows_it(last):
    steps = [(pyg.GATConv(4, 3), "x, e -> x"), (lambda x: last(x.softmax(1)), "x -> x")]
    assert audit(pyg.Sequential("x, e", steps), X, EDGES).unread == ()


def test_layers_that_are_called_one_by_one_or_not_at_all_are_not_named():
    model = pyg.GAT(4, 4, 2, v2=True)
    model.spare = pyg.GATConv(4, 4)
    with watch(model) as seen:
        model.convs[1](model.convs[0](X, EDGES), EDGES)
    assert (seen.layers, seen.unread) == (["convs.0", "convs.1"], ())


def test_a_users_reader_serves_every_tool(monkeypatch):
    def reader(call, weigh, layer, scores, edge_index, nodes):
        return call.offer(Attention(edge_index, weigh(layer, scores, edge_index, nodes), nodes))

    monkeypatch.setattr(interception, "_READERS", dict(interception._READERS))
    register_reader(ByHand.weigh, reader)
    layer = ByHand()
    report = audit(layer, X / 2, EDGES)
    check_scores(*report.layers, EDGES, (X @ X.T / 4)[..., None])
    with uniform(layer):
        assert_close(layer(X, EDGES), pyg.SimpleConv("mean")(X, EDGES))
    assert not report.unread and ByHand.weigh.__code__.co_name == "weigh"
    with pytest.raises(TypeError, match=r"Class\.method"):
        register_reader(layer.weigh, reader)
