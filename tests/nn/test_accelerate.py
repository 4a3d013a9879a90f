"""An accelerated model against the PyG model that it was copied from."""

import copy
import gc
import inspect
import io
import random
import subprocess
import sys
import weakref

import pytest
import torch
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations, parametrize
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric import __version__ as pyg_version
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import GAT, GATConv, GATv2Conv, GCNConv, TransformerConv, to_hetero
from torch_geometric.nn.aggr import MeanAggregation
from torch_geometric.utils import to_torch_csc_tensor

import attncore
from attncore import accelerate
from attncore.nn import dense, ops
from attncore.nn.adjacency import Adjacency

KINDS = [GATConv, GATv2Conv, TransformerConv]
CLOSE = {"atol": 1e-4, "rtol": 1e-4}


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """The calls that reached our kernels. Without them, a test would compare PyG with itself."""
    torch.manual_seed(0)
    found, real = [], ops.attend
    monkeypatch.setattr(ops, "attend", lambda *a, **k: found.append(1) or real(*a, **k))
    return found


def pair(stock):
    for parameter in stock.parameters():
        parameter.data.normal_(0, 0.5)
    return stock, accelerate(copy.deepcopy(stock))


def graph(nodes=12, edges=40):
    return torch.randn(nodes, 5), torch.randint(nodes, (2, edges))


def drawn(kind, seed):
    """A layer with random options, and the arguments of a call to it."""
    rng, (heads, width) = random.Random(seed), [(1, 7), (3, 4), (8, 2)][seed % 3]

    def flags(*names):
        return {name: rng.random() < 0.5 for name in names}

    options = flags("concat", "bias") | {"dropout": rng.choice([0, 0.4])}
    options["edge_dim"] = rng.choice([None, 1, 3])
    if kind is TransformerConv:
        options |= flags("beta", "root_weight")
    else:
        options |= flags("residual", "add_self_loops", *["share_weights"][: kind is GATv2Conv])
        options["negative_slope"] = rng.choice([0.2, -0.4, 0, 1.5])
        options["fill_value"] = rng.choice(["mean", "max", "add", 2.0])
    sources, targets = rng.choice([(9, 9), (9, 9), (9, 6), (6, 9)])
    if "fill_value" in options and targets > sources:  # where PyG can only take a number
        options["fill_value"] = 2.0
    two = sources != targets or rng.random() < 0.3
    sizes = (5, 5 if options.get("share_weights") or rng.random() < 0.5 or not two else 2)
    layer = kind(5 if sizes[1] == 5 and rng.random() < 0.7 else sizes, width, heads, **options)
    x = torch.randn(sources, 5, requires_grad=True)
    x = (x, torch.randn(targets, sizes[1], requires_grad=True)) if two else x
    # Enough edges for repeats and self loops. The last node of each side is left without any.
    count = rng.choice([0, 30, 30, 30, 30])
    edges = torch.stack([torch.randint(n - 1, (count,)) for n in (sources, targets)])
    arguments = {"x": x, "edge_index": edges}
    if options["edge_dim"]:
        flat = options["edge_dim"] == 1 and kind is not TransformerConv
        shape = (count,) if flat else (count, options["edge_dim"])
        arguments["edge_attr"] = torch.randn(shape, requires_grad=True)
    arguments["return_attention_weights"] = rng.choice([None, None, True, False])
    return layer.train(rng.random() < 0.8), arguments


def everything(layer, arguments, loss_on_weights=False):
    """The results, all their gradients, and the state that the generator is left in."""
    torch.manual_seed(1)
    found = layer(**arguments)
    out, attention = found if isinstance(found, tuple) else (found, None)
    loss = out.sin().sum() + (attention[1].square().sum() if attention and loss_on_weights else 0)
    given = torch.utils._pytree.tree_leaves(arguments)
    inputs = [*(t for t in given if getattr(t, "requires_grad", False)), *layer.parameters()]
    return found, torch.autograd.grad(loss, inputs, materialize_grads=True), torch.get_rng_state()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(24))
def test_outputs_and_gradients_equal_pygs_for_random_options(kind, seed, calls):
    layer, arguments = drawn(kind, seed)
    stock, fast = pair(layer)
    expected = everything(stock, arguments, seed % 2)
    assert_close(everything(fast, arguments, seed % 2), expected, **CLOSE)
    assert len(calls) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_large_layer_with_a_hub_and_edge_features_on_two_threads(kind):
    stock = kind(64, 40, 2, edge_dim=3)
    fast, (_, edges) = accelerate(copy.deepcopy(stock)), graph(1500, 9000)
    edges[1, :2000] = 0
    arguments = {"x": torch.randn(1500, 64, requires_grad=True), "edge_index": edges}
    arguments["edge_attr"] = torch.randn(9000, 3, requires_grad=True)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    found = everything(fast, arguments)
    torch.set_num_threads(threads)
    assert_close(found, everything(stock, arguments), atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_second_derivatives(kind, dtype):
    (x, edges), attr = graph(), torch.randn(40, 3, dtype=dtype)

    def penalty(layer):
        out = layer.to(dtype)(leaf := x.to(dtype).requires_grad_(), edges, attr).sin().sum()
        (first,) = torch.autograd.grad(out, leaf, create_graph=True)
        return torch.autograd.grad(first.square().mean(), [*layer.parameters()])

    assert_close(*map(penalty, pair(kind(5, 4, 3, edge_dim=3))), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_vectorised_jacobian(kind, monkeypatch):
    monkeypatch.setattr(dense, "_WITHOUT_MKL_FROM", 0)  # as in a large layer, on an AMD processor
    monkeypatch.setattr(dense, "_mkl_is_slow", torch.backends.mkldnn.is_available)
    x, edges = graph()

    def jacobian(layer):
        return torch.autograd.functional.jacobian(lambda x: layer(x, edges)[0], x, vectorize=True)

    assert_close(*map(jacobian, pair(kind(5, 4, 3))), **CLOSE)


@pytest.mark.parametrize("kind", KINDS)
def test_autocast(kind, calls):
    (x, edges), (stock, fast) = graph(), pair(kind(5, 4, 3, edge_dim=3))
    arguments = {"x": x, "edge_index": edges, "edge_attr": torch.randn(40, 3)}
    with torch.autocast("cpu", torch.bfloat16):
        found, expected = everything(fast, arguments), everything(stock, arguments)
    assert_close(found[0], expected[0], atol=0.1, rtol=0.05)
    ours, theirs = (torch.cat([g.flatten() for g in each[1]]) for each in (found, expected))
    assert calls and (ours - theirs).norm() < 0.05 * theirs.norm()


@pytest.mark.parametrize("v2", [False, True])
def test_training_on_a_new_graph_each_step_with_the_optimiser_made_before(v2, calls):
    def trained(change):
        torch.manual_seed(0)
        model = GAT(5, 12, 2, 4, heads=3, v2=v2, dropout=0.3)
        optimiser = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        assert change(model) is model
        for step in range(6):
            optimiser.zero_grad()
            model(*graph(10 + step)).square().mean().backward()
            optimiser.step()
        return model.state_dict()

    assert_close(trained(accelerate), trained(lambda model: model), **CLOSE)
    assert len(calls) == 12


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.skipif(pyg_version.startswith("2.6."), reason="its to_hetero fails on this PyTorch")
@pytest.mark.parametrize("first", [True, False])
def test_to_hetero_with_lazy_sizes_before_or_after(kind, first, calls):
    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            loops = {} if kind is TransformerConv else {"add_self_loops": False}
            self.conv = kind((-1, -1), 4, 3, **loops)

        def forward(self, x, edge_index):
            return self.conv(x, edge_index).relu_()

    x = {"a": torch.randn(7, 5), "b": torch.randn(4, 2)}
    edges = {("a", "to", "b"): torch.randint(4, (2, 9)), ("b", "to", "a"): torch.randint(4, (2, 9))}

    def results(before, after):
        torch.manual_seed(0)
        model = after(to_hetero(before(Network()), ([*x], [*edges])))
        out = model(x, edges), model(x, edges)
        return out, torch.autograd.grad(
            sum(t.sum() for t in out[1].values()), [*model.parameters()]
        )

    def same(model):
        return model

    found = results(accelerate, same) if first else results(same, accelerate)
    assert_close(found, results(same, same), **CLOSE)
    assert len(calls) == 4


@pytest.mark.parametrize("kind", KINDS)
def test_it_stays_the_same_layer_and_survives_copying_and_pickling(kind, calls):
    (stock, fast), inputs = pair(kind(5, 4, 3)), graph()
    assert isinstance(fast, kind) and repr(fast) == repr(stock)
    assert inspect.signature(fast.forward) == inspect.signature(stock.forward)
    stock.load_state_dict(fast.state_dict())
    torch.save(fast, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for each in (copy.deepcopy(fast), loaded, accelerate(fast)):
        assert type(each) is type(fast)
        assert_close(each(*inputs), stock(*inputs), **CLOSE)
    assert len(calls) == 3


@pytest.mark.slow
def test_a_pickle_opens_in_a_new_process_and_llvm_waits_for_the_first_call(tmp_path):
    (stock, fast), inputs = pair(GATConv(5, 4, 3)), graph()
    torch.save((fast, inputs, stock(*inputs)), tmp_path / "saved.pt")
    program = """import sys, torch
model, inputs, expected = torch.load(sys.argv[1], weights_only=False)
assert "attncore.nn.kernels.jit" not in sys.modules
torch.testing.assert_close(model(*inputs), expected)
assert "attncore.nn.kernels.jit" in sys.modules
model.register_propagate_forward_hook(lambda *_: None)
torch.testing.assert_close(model(*inputs), expected)"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "saved.pt"], check=True)


def test_edges_are_sorted_once_unless_they_change_and_are_not_kept_alive(monkeypatch):
    (stock, fast), (x, edges), sorts = pair(GATv2Conv(5, 4, 3)), graph(), []
    real = Adjacency.sorting
    monkeypatch.setattr(Adjacency, "sorting", lambda *args: sorts.append(1) or real(*args))
    fast(x, edges), fast(x, edges)
    assert len(sorts) == 1
    edges.numpy()[1] = 3  # which PyTorch cannot see
    assert_close(fast(x, edges), stock(x, edges), **CLOSE)
    more = torch.randn(20, 5)
    assert_close(fast(more, edges), stock(more, edges), **CLOSE)
    alive = weakref.ref(edges)
    del edges
    gc.collect()
    assert alive() is None


def test_training_may_follow_inference_on_the_same_edges():
    (stock, fast), (x, edges) = pair(GATConv(5, 4, 3, edge_dim=3)), graph()
    arguments = {"x": x, "edge_index": edges, "edge_attr": torch.randn(40, 3, requires_grad=True)}
    with torch.inference_mode():
        fast(**arguments)
    assert_close(everything(fast, arguments), everything(stock, arguments), **CLOSE)


class Doubled(GATConv):
    def message(self, x_j, alpha):
        return 2 * alpha.unsqueeze(-1) * x_j


class Rerouted(GATv2Conv):
    def propagate(self, edge_index, **given):
        return 2 * super().propagate(edge_index, **given)


class Preset(TransformerConv):
    def __init__(self):
        super().__init__(5, 4, heads=3)


def test_layers_that_it_cannot_cover_are_named_and_left(calls):
    left = {
        "doubled": Doubled(5, 4),
        "rerouted": Rerouted(5, 4),
        "largest": GATConv(5, 4, aggr="max"),
        "turned": GATv2Conv(5, 4, flow="target_to_source"),
    }
    kinds, model = [*map(type, left.values())], torch.nn.ModuleDict(left | {"preset": Preset()})
    with pytest.warns(UserWarning) as caught:
        accelerate(model)
    assert [str(each.message) for each in caught] == [
        "doubled (Doubled) is not accelerated: it has its own message",
        "rerouted (Rerouted) is not accelerated: it has its own propagate",
        "largest (GATConv) is not accelerated: it aggregates by MaxAggregation(), not by a sum",
        "turned (GATv2Conv) is not accelerated: its flow is target_to_source",
    ]
    assert [*map(type, left.values())] == kinds
    assert model["preset"](*graph()).shape == (12, 12) and len(calls) == 1
    with pytest.warns(UserWarning, match="has none of PyG's GATConv"):
        accelerate(GCNConv(5, 4))
    with pytest.raises(TypeError, match="not list"):
        accelerate([model])


def test_other_inputs_give_what_pyg_gives(calls):
    (stock, fast), (x, edges) = pair(GATConv(5, 4, 3, add_self_loops=False)), graph()
    covered = [(x, edges.int()), (x, EdgeIndex(edges)), (x, edges, torch.ones(40), (12, 12))]
    others = [
        (x, to_torch_csc_tensor(edges, size=(12, 12)).t()),
        ((x, None), edges, None, (12, 15)),
    ]
    for inputs in covered + others:
        expected = stock(inputs[0], edges) if inputs is covered[0] else stock(*inputs)
        assert_close(fast(*inputs), expected, **CLOSE)
    assert len(calls) == len(covered)


@pytest.mark.parametrize("kind", KINDS)
def test_bad_edges_are_refused_before_a_kernel_reads_them(kind):
    layer, (x, edges) = accelerate(kind(5, 4, 3, edge_dim=3)), graph()
    with pytest.raises(ValueError, match="edge_attr has 39 rows for 40 edges"):
        layer(x, edges, torch.ones(39, 3))
    for index in (12, -1):
        edges[0, 0] = index
        with pytest.raises(ValueError, match=f"index {index}, which is out of range"):
            layer(x, edges, torch.ones(40, 3))


def test_hooks_transforms_and_explainers_see_pygs_own_steps(calls):
    (x, edges), models = graph(), pair(GAT(5, 12, 2, 4, heads=3))

    def hooked(model):
        model = copy.deepcopy(model)
        for conv in model.convs:
            conv.register_edge_update_forward_hook(lambda *given: given[2].square())
        return model(x, edges)

    def explained(model):
        torch.manual_seed(0)
        task = {"mode": "regression", "task_level": "node", "return_type": "raw"}
        explainer = Explainer(model, GNNExplainer(3), "phenomenon", task, edge_mask_type="object")
        return explainer(x, edges, target=torch.ones(12, 4)).edge_mask

    def transformed(model):
        return torch.func.grad(lambda x: model(x, edges).sin().sum())(x)

    def traced(model):
        return torch.jit.trace(model, (x, edges), check_trace=False)(2 * x, edges.flip(0))

    for use in (hooked, explained, transformed, traced):
        assert_close(*map(use, models), atol=0, rtol=0)
    assert not calls


CHANGES = {
    "aggregation": lambda conv: setattr(conv, "aggr_module", MeanAggregation()),
    "hook": lambda conv: conv.aggr_module.register_forward_hook(lambda *given: given[2].tanh()),
    "pre-hook": lambda conv: conv.aggr_module.register_forward_pre_hook(lambda _, x: x[0].relu()),
    "backward hook": lambda conv: conv.aggr_module.register_full_backward_hook(
        lambda _, grads, __: (2 * grads[0], *grads[1:])
    ),
    "patched aggregation": lambda conv: setattr(
        conv.aggr_module, "forward", MeanAggregation().forward
    ),
    "flow": lambda conv: setattr(conv, "flow", "target_to_source"),
    "propagate": lambda conv: setattr(
        conv, "propagate", lambda *a, own=conv.propagate, **k: -own(*a, **k)
    ),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("change", CHANGES)
def test_a_layer_that_is_changed_afterwards_is_still_pygs(kind, change):
    (x, edges), layers = graph(), pair(kind(5, 4, 3))
    arguments = {"x": x.requires_grad_(), "edge_index": edges}
    before = everything(layers[1], arguments)[1]
    for each in layers:
        CHANGES[change](each)
    expected, found = (everything(each, arguments) for each in layers)
    assert_close(found, expected, **CLOSE)
    assert not torch.allclose(found[1][0], before[0], atol=1e-3)


def test_a_hook_on_all_modules_sees_the_aggregation_and_the_projection(calls):
    (x, edges), (stock, fast) = graph(), pair(GATConv(5, 4, 3))
    with torch.nn.modules.module.register_module_forward_hook(lambda *given: given[2].tanh()):
        assert_close(fast(x, edges), stock(x, edges), **CLOSE)
    fast(x, edges)
    assert len(calls) == 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("asked", [0, 1, False, True])
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "autocast"])
def test_results_have_pygs_types(kind, asked, precision):
    (x, edges), dtype = graph(), torch.bfloat16 if precision == "bfloat16" else torch.float32

    def types(layer):
        with torch.autocast("cpu", enabled=precision == "autocast"):
            out = layer.to(dtype)(x.to(dtype), edges, return_attention_weights=asked)
        return torch.utils._pytree.tree_map(lambda each: (each.dtype, each.shape), out)

    expected, found = map(types, pair(kind(5, 4, 3)))
    assert found == expected


@pytest.mark.parametrize("kind", KINDS)
def test_forward_mode_differentiation(kind):
    (x, edges), direction = graph(), torch.randn(12, 5)

    def tangent(layer):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(layer(forward_ad.make_dual(x, direction), edges)).tangent

    assert_close(*map(tangent, pair(kind(5, 4, 3))), **CLOSE)


@pytest.mark.parametrize(("kind", "name"), [(GATConv, "att_src"), (GATv2Conv, "att")])
@pytest.mark.parametrize("first", [True, False])
def test_a_parametrization_comes_and_goes_before_or_after(kind, name, first, calls):
    inputs, stock = graph(), kind(5, 4, 3)
    fast = accelerate(copy.deepcopy(stock)) if first else copy.deepcopy(stock)
    for each in (stock, fast):
        torch.manual_seed(0)
        parametrizations.spectral_norm(each, name, dim=1)  # which has a state
    assert_close(accelerate(fast)(*inputs), stock(*inputs), **CLOSE)
    assert_close(fast.state_dict(), stock.state_dict(), atol=0, rtol=0)
    for each in (stock, fast):
        parametrize.remove_parametrizations(each, name)
    assert_close(copy.deepcopy(fast)(*inputs), stock(*inputs), **CLOSE)
    assert len(calls) == 2


def test_a_hook_on_a_projection_still_runs(calls):
    models, (x, edges) = pair(GATConv(5, 4, 3, edge_dim=3)), graph()
    for linear in (each for model in models for each in (model.lin, model.lin_edge)):
        linear.register_forward_hook(lambda *given: given[2].tanh())
    attr = torch.randn(40, 3)
    assert_close(*(model(x, edges, attr) for model in models), **CLOSE)
    assert len(calls) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_the_probing_tools_work_on_it(kind):
    inputs, models = graph(), pair(kind(5, 4, 3))
    weights = [[att.weights for att in attncore.capture(model, *inputs)] for model in models]
    assert len(weights[1]) == 1
    assert_close(*weights, **CLOSE)

    def averaged(model):
        with attncore.uniform(model):
            return model(*inputs)

    assert_close(*map(averaged, models), **CLOSE)
    assert not torch.allclose(averaged(models[1]), models[1](*inputs), atol=0.01)


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_as_large_as_the_messages_is_allocated(kind):
    layer, inputs = accelerate(kind(5, 64, 4)), graph(200, 40_000)
    with torch.profiler.profile(profile_memory=True) as profile:
        layer(*inputs).sum().backward()
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert 40_000 * 4 <= largest < 40_000 * 4 * 64 * 4 / 10
