import copy
import threading

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.utils import softmax, to_torch_csr_tensor

from attncore import capture, metrics, uniform
from attncore.nn import GAT, GATLayer

CONVS = [pyg.GATConv, pyg.GATv2Conv, pyg.TransformerConv]
EDGES = torch.tensor([[3, 0, 1, 1, 2, 4, 0, 2], [0, 1, 0, 0, 2, 3, 3, 1]])
X = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))


class Calls(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def by_edge(edges, weights):
    return dict(zip(map(tuple, edges.T.tolist()), weights, strict=True))


@pytest.mark.parametrize("kind", [pyg.GATConv, pyg.GATv2Conv, GATLayer])
def test_weights_line_up_although_pyg_moves_the_self_loop(kind):
    edges = torch.tensor([[0, 1, 2, 0], [0, 0, 0, 1]])
    (att,) = capture(kind(4, 2, 1), torch.zeros(3, 4), edges)
    assert att.edge_index.tolist() == [[0, 1, 2, 0, 1, 2], [0, 0, 0, 1, 1, 2]]
    assert_close(att.weights[:, 0], torch.tensor([1 / 3, 1 / 3, 1 / 3, 1 / 2, 1 / 2, 1]))


@pytest.mark.parametrize("kind", CONVS)
def test_weights_equal_those_that_pyg_returns(kind):
    conv, attributes = kind(4, 3, heads=2, dropout=0.6, edge_dim=2), torch.randn(8, 2)
    (att,) = capture(conv, X, EDGES, edge_attr=attributes)
    _, expected = conv.eval()(X, EDGES, attributes, return_attention_weights=True)
    assert torch.equal(att.edge_index[:, :8], EDGES)
    assert_close(by_edge(att.edge_index, att.weights), by_edge(*expected))


@pytest.mark.parametrize("model", [pyg.GAT(4, 8, 3, heads=2, v2=True), GAT(4, 4, 3, (2, 2, 2))])
def test_a_batch_gives_each_graphs_own_weights(model):
    batch = Batch.from_data_list([Data(X, EDGES), Data(-X[:5], EDGES[:, :3])])
    together = capture(model, batch.x, batch.edge_index)
    alone = capture(model, -X[:5], EDGES[:, :3])
    assert len(together) == 3
    assert_close([att.weights[8:11] for att in together], [att.weights[:3] for att in alone])


def test_layers_come_in_call_order_however_they_are_called():
    def forward(a, b, c, data):
        x = b.forward(c(data), data.edge_index)
        x, _ = a(x, data.edge_index, return_attention_weights=True)
        return b(x=x, edge_index=data.edge_index)

    layers = pyg.GATConv(4, 4), pyg.GATv2Conv(4, 2, heads=2), GATLayer(4, 1, 4)
    found = capture(Calls(forward, *layers), Data(X, EDGES))
    assert [(att.heads, att.num_sources) for att in found] == [(n, None) for n in (4, 2, 1, 2)]


def test_other_forms_of_the_same_graph():
    conv, edges = pyg.GATConv(4, 3, heads=2, add_self_loops=False), EDGES.unique(dim=1)
    backwards = copy.deepcopy(conv)
    (expected,) = capture(conv, X, edges)
    forms = [
        (conv, X, to_torch_csr_tensor(edges.flip(0), size=6)),
        (conv, X, EdgeIndex(edges.contiguous())),
        (conv, (X, X), edges),
        (torch.compile(backwards, backend="eager"), X, edges),
    ]
    for form in forms:
        (att,) = capture(*form)
        assert_close(by_edge(att.edge_index, att.weights), by_edge(edges, expected.weights))


def test_no_layer_is_missed():
    hidden = [pyg.GATConv(4, 4, dropout=0.5)]
    model = Calls(lambda a, b, x, e: hidden[0](b(a(x, e), e), e), pyg.GATConv(4, 4, edge_dim=-1))
    model.layers.append(torch.compile(pyg.GATConv(4, 4), backend="eager"))
    model.hidden = hidden
    with pytest.raises(ValueError, match="lazy"):
        capture(pyg.GATConv(-1, 4), X, EDGES)
    model.function = lambda a, b, x, e: b(a(x, e), e)
    assert len(capture(model, X, EDGES)) == 2  # the lazy edge projection is never used
    model.layers[0] = pyg.GATConv(4, 4)
    model.function = lambda a, b, x, e: hidden[0](b(a(x, e), e), e)
    assert len(capture(model, X, EDGES)) == 3 and hidden[0].training


def test_messages_that_flow_backwards_have_their_edges_turned():
    conv = pyg.TransformerConv(4, 3, flow="target_to_source")
    (att,) = capture(conv, X, EDGES)
    assert torch.equal(att.edge_index, EDGES.flip(0))
    assert_close(att.weights, conv(X, EDGES, return_attention_weights=True)[1][1])


def test_a_node_with_no_incoming_edge_scores_zero():
    (att,) = capture(pyg.TransformerConv(4, 3), X, EDGES)
    assert att.degree.tolist() == [3, 2, 1, 2, 0, 0]
    assert metrics.entropy(att)[4:].tolist() == [[0], [0]]
    assert metrics.self_loop_attention(att)[:, 0].tolist() == [0, 0, 1, 0, 0, 0]


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_is_left_as_it_was(fails):
    def forward(norm, cached, conv, ours, x, edges):
        norm.running_mean += 1
        norm.seen.append(x)
        norm.last["x"] = x
        x = ours(conv(cached(norm(x + torch.rand(1)), edges), edges), edges)
        return x[99] if fails else x

    layers = nn.BatchNorm1d(4), pyg.GCNConv(4, 4, cached=True), pyg.GATConv(4, 4), GATLayer(4, 4)
    model = Calls(forward, *layers)
    layers[0].seen, layers[0].last = ["earlier"], {}
    layers[1].eval()
    state, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    attributes = [dict(vars(module)) for module in model.modules()]
    if fails:
        with pytest.raises(IndexError):
            capture(model, X, EDGES)
    else:
        assert not any(att.weights.requires_grad for att in capture(model, X, EDGES))
    assert_close(model.state_dict(), state)
    assert (layers[0].seen, layers[0].last) == (["earlier"], {})
    assert [vars(module) for module in model.modules()] == attributes
    assert layers[1]._cached_edge_index is None
    assert softmax.__code__.co_name == "softmax"
    assert torch.equal(torch.get_rng_state(), random)


@pytest.mark.parametrize(
    ("model", "inputs", "error", "message"),
    [
        (pyg.GCNConv(4, 2), (X, EDGES), ValueError, "no attention layer"),
        (pyg.FAConv(4), (X, X, EDGES), ValueError, "not read: FAConv"),
        (pyg.GATConv(-1, 2), (X, EDGES), ValueError, "lazy"),
        (GATLayer(4, 2), (DataLoader([Data(X, EDGES)]),), TypeError, "attncore.watch"),
        (len, (X,), TypeError, "torch.nn.Module"),
    ],
)
def test_refusals(model, inputs, error, message):
    with pytest.raises(error, match=message):
        capture(model, *inputs)


@pytest.mark.parametrize("kind", [*CONVS, GATLayer])
def test_a_graph_with_no_edges_still_has_its_layer(kind):
    conv = kind(4, 2, 3)
    conv.add_self_loops = conv.self_loops = False
    (att,) = capture(conv, X, EDGES[:, :0])
    assert (att.weights.shape, att.num_nodes) == ((0, 3), 6)


@pytest.mark.parametrize("kind", [pyg.GATConv, GATLayer])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_and_autocast(kind, dtype):
    torch.manual_seed(0)
    conv = kind(4, 3, 2)
    (expected,) = capture(conv, X, EDGES)
    with torch.autocast("cpu", dtype):
        (mixed,) = capture(conv, X, EDGES)
    (half,) = capture(conv.to(dtype), X.to(dtype), EDGES)
    assert_close([mixed.weights, half.weights], [expected.weights] * 2, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        (layer, dtype)
        for layer in (pyg.GATConv, GATLayer)
        for dtype in (torch.float32, torch.bfloat16, torch.float16)
    ],
)
def test_a_hub_of_200_000_equal_leaves(kind, dtype):
    torch.manual_seed(0)
    leaves, conv, x = torch.arange(1, 200_001), kind(1, 1, 2), torch.ones(200_001, 1)
    x[0] = 3
    (att,) = capture(conv.to(dtype), x.to(dtype), torch.stack([leaves, 0 * leaves]))
    assert_close(att.weights[:200_000], torch.full((200_000, 2), 5e-6), atol=0, rtol=1e-3)


def while_another_thread_captures(model, work):
    """Stop a capture of ``model`` between its layers, and do ``work`` meanwhile."""
    inside, resume, found = threading.Event(), threading.Event(), []

    def pause(*_):
        if threading.current_thread() is thread:
            inside.set()
            resume.wait(60)

    model.convs[1].register_forward_pre_hook(pause)
    thread = threading.Thread(target=lambda: found.extend(capture(model, X, EDGES)))
    thread.start()
    try:
        assert inside.wait(60)
        work()
    finally:
        resume.set()
        thread.join()
    return found


def test_a_second_thread_is_refused_and_its_plain_calls_are_not_counted():
    model = pyg.GAT(4, 4, 2)
    expected = capture(model, X, EDGES)

    def work():
        model(-X, EDGES)
        with pytest.raises(RuntimeError, match="another thread"):
            capture(model, X, EDGES)

    found = while_another_thread_captures(model, work)
    assert_close([att.weights for att in found], [att.weights for att in expected])
    assert all(module.training for module in model.modules())


def test_other_threads_keep_their_outputs_and_their_random_stream():
    model, other, states = pyg.GAT(4, 4, 2, dropout=0.5), pyg.GAT(4, 4, 3), []
    expected = other(X, EDGES)

    def work():
        assert torch.equal(other(X, EDGES), expected) and len(capture(other, X, EDGES)) == 3
        torch.rand(1)
        states.append(torch.get_rng_state())

    assert len(while_another_thread_captures(model, work)) == 2
    assert torch.equal(torch.get_rng_state(), states[0])
    with uniform(other):
        assert not torch.equal(other(X, EDGES), expected)
        thread = threading.Thread(target=lambda: states.append(other(X, EDGES)))
        thread.start()
        thread.join()
    assert torch.equal(states[1], expected)
