"""The comparison's arms and backbones, against dense matrices."""

from functools import partial

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from attncore.nn.adjacency import Adjacency
from attncore.nn.arms import ARMS
from attncore.nn.backbones import BACKBONES, Network

NODES, WIDTH = 9, 8
GATHERING = [name for name in ARMS if ARMS[name]]


def graph():
    torch.manual_seed(0)
    linked = (torch.rand(NODES, NODES) < 0.4).fill_diagonal_(False)
    linked[3] = False  # a node that receives nothing
    adj = Adjacency.from_edges(linked.nonzero().T.flip(0), NODES, self_loops=False)
    return torch.randn(NODES, 5), adj, linked


def dense(name, arm, x, linked, attr):
    """From a message for every pair of nodes, [target, source, width]."""
    sent = arm.project(x).expand(NODES, -1, -1)
    if attr is not None:
        gate, shift = (attr @ each.weight + each.bias for each in (arm.gate, arm.shift))
        sent = sent * gate + shift
    degree = linked.sum(1, keepdim=True).clamp(min=1)
    if name == "max":
        return sent.masked_fill(~linked[..., None], -torch.inf).amax(1).nan_to_num(neginf=0)
    if not arm.attends:
        scale = {"mean": degree, "gcn": (degree * degree.T).sqrt(), "sum": 3}[name]
        return ((linked / scale)[..., None] * sent).sum(1)
    sent = sent.unflatten(2, (4, -1))
    own = (arm.project if name == "concat" else arm.query)(x).view(NODES, 1, 4, -1)
    if name == "concat":
        scores = F.leaky_relu((own * arm.of_target + sent * arm.of_message).sum(3) + arm.bias, 0.2)
    elif name == "general":
        scores = (own * sent).sum(3) / 2**0.5
    else:
        scores = (F.leaky_relu(own + sent, 0.2) * arm.vector).sum(3)
    weights = scores.masked_fill(~linked[..., None], -1e9).softmax(1) * linked[..., None]
    return (weights[..., None] * sent).sum(1).flatten(1)


@pytest.mark.parametrize("edge_features", [0, 3])
@pytest.mark.parametrize("name", GATHERING)
def test_each_arm_equals_its_dense_formula(name, edge_features):
    x, adj, linked = graph()
    arm = ARMS[name](5, WIDTH, edge_features, typical_degree=3)
    parameters = [torch.nn.init.normal_(each) for each in arm.parameters()]
    attr = torch.randn(NODES, NODES, 3) if edge_features else None
    found = arm(x, adj, None if attr is None else attr[adj.target, adj.source])
    expected = dense(name, arm, x, linked, attr)
    assert_close(found, expected, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(out.sin().sum(), parameters) for out in (found, expected))
    assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", GATHERING)
def test_without_edge_features_no_arm_builds_a_message_for_each_edge(name):
    sizes = []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            out = function(*args, **(kwargs or {}))
            sizes.extend(
                t.numel() for t in (out if isinstance(out, tuple) else [out]) if torch.is_tensor(t)
            )
            return out

    adj = Adjacency.from_edges(torch.ones(60, 60).nonzero().T, 60, self_loops=False)
    arm = ARMS[name](5, 64, 0, typical_degree=60)
    with Watching():
        arm(torch.randn(60, 5), adj).sum().backward()
    assert 60 * 64 <= max(sizes) < 3600 * 64 / 4


def network(backbone, pooled=False):
    arm = partial(ARMS["gatv2"], edge_features=0, typical_degree=3)
    return Network(BACKBONES[backbone](arm, 5, WIDTH, 2, 0.0), WIDTH, 2, pooled)


def test_the_backbones_equal_their_formulas():
    x, adj, _ = graph()
    for name in ("plain", "looped"):
        h, layers = x, (model := network(name)).backbone
        for place, arm in enumerate(layers.arms):
            h = F.elu(arm(h, adj) + (layers.own[place](h) if name == "plain" else 0))
        assert_close(model(x, adj, None, None), model.output(h))
    h = (model := network("block")).backbone.encode(x)
    for block in model.backbone.blocks:
        seen = torch.cat([block.norm(h), block.arm(block.before(block.norm(h)).relu(), adj)], 1)
        h = h + block.after(block.combine(seen).relu())
    assert_close(model(x, adj, None, None), model.output(model.backbone.norm(h)))


@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_batch_of_graphs_gives_what_each_gives_alone(backbone):
    def members(graphs):
        return Adjacency(
            torch.arange(graphs + 1) * NODES, torch.arange(graphs * NODES), graphs * NODES
        )

    (x, adj, _), model = graph(), network(backbone, pooled=True)
    edges = torch.cat([adj.edge_index, adj.edge_index + NODES], 1)
    both = model(
        torch.cat([x, -x]), Adjacency.from_edges(edges, 2 * NODES, False), None, members(2)
    )
    assert_close(both, torch.cat([model(each, adj, None, members(1)) for each in (x, -x)]))
