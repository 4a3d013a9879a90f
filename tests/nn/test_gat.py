import copy
import pickle
from functools import partial

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.nn import GATConv, GATv2Conv

from attncore.nn import GAT, GATLayer, dense, ops
from attncore.nn.scores import SCORES

# Unsorted, with a repeated edge, a self loop, a node that only sends, and an isolated node.
AWKWARD = torch.tensor([[3, 0, 1, 1, 2, 4, 0, 2], [0, 1, 0, 0, 2, 3, 3, 1]])
GRAPHS = {"awkward": AWKWARD, "no edges": AWKWARD[:, :0]}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def randomised(module):
    for parameter in module.parameters():
        parameter.data.normal_(0, 0.3)
    return module


def dense_reference(layer, x, edge_index):
    """The layer's equations on an N by N matrix of edge counts."""
    count = x.new_zeros(len(x), len(x))
    for source, target in edge_index.T.tolist():
        count[target, source] += 1
    if layer.self_loops:
        count.diagonal().clamp_(min=1)

    def project(linear):
        return (x @ linear.weight + linear.bias).view(len(x), layer.heads, -1)

    z = project(layer.project)
    if layer.score == "concat":
        halves = (z * layer.att_target).sum(2)[:, None] + (z * layer.att_source).sum(2)[None]
        scores = F.leaky_relu(halves + layer.att_bias, 0.2)
    elif layer.score == "gatv2":
        scores = (F.leaky_relu(project(layer.project_target)[:, None] + z, 0.2) * layer.att).sum(3)
    elif layer.score == "general":
        scores = torch.einsum("iha,hab,jhb->ijh", z, layer.bilinear, z)
    else:
        scores = torch.einsum("iha,jha->ijh", z, z) * (layer.score == "dot")
    weights = (scores + count.log().clamp(min=-1e30)[..., None]).softmax(1) * (count > 0)[..., None]
    out = torch.einsum("ijh,jha->iha", weights, z)
    out = out if layer.residual is None else out + project(layer.residual)
    return out.flatten(1) if layer.concat else out.mean(1)


def with_gradients(out, *inputs):
    upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out.dtype)
    return out, torch.autograd.grad(out, inputs, upstream, materialize_grads=True)


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("options", [{}, {"concat": False, "residual": True, "self_loops": False}])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])  # our loops, and PyTorch's
def test_outputs_and_gradients_equal_a_dense_reference(score, graph, options, dtype):
    layer = randomised(GATLayer(4, 5, 3, score, **options)).to(dtype)
    x = torch.randn(6, 4, dtype=dtype, requires_grad=True)
    ours, plain = layer(x, GRAPHS[graph]), dense_reference(layer, x, GRAPHS[graph])
    inputs = x, *layer.parameters()
    assert_close(
        with_gradients(ours, *inputs), with_gradients(plain, *inputs), atol=1e-5, rtol=1e-4
    )


@pytest.mark.parametrize("score", ["dot", "general"])
def test_a_saturated_softmax_equals_a_dense_reference(score):
    """At the paper's width on PPI, unscaled products put nearly all of the weight on one edge."""
    layer = GATLayer(50, 256, 2, score, init_gain=3)
    x, edges = torch.randn(40, 50) + 1, torch.randint(40, (2, 400))
    exact = copy.deepcopy(layer).double()
    assert (layer.attention(x, edges).weights > 0.99).sum(0).min() > len(x) / 2
    ours = with_gradients(layer(x, edges), *layer.parameters())
    plain = with_gradients(dense_reference(exact, x.double(), edges), *exact.parameters())
    assert_close(ours, plain, atol=0.02, rtol=1e-3, check_dtype=False)


@pytest.mark.parametrize("width", [1, 6, 8, 17, 33, 64, 65, 137])
@pytest.mark.parametrize(
    ("heads", "score"), [(1, "dot"), (3, "gatv2"), (6, "concat"), (17, "general")]
)
def test_the_vector_loops_equal_pytorch_at_every_width(width, heads, score):
    layer = GATLayer(3, width, heads, score, concat=width % 2 == 0, scale_scores=True)
    x, edges = torch.randn(20, 3), torch.randint(20, (2, 90))
    exact = copy.deepcopy(layer).double()
    fast = with_gradients(layer(x, edges), *layer.parameters())
    plain = with_gradients(exact(x.double(), edges), *exact.parameters())
    assert_close(fast, plain, atol=1e-4, rtol=1e-4, check_dtype=False)


def test_large_products_equal_small_ones():
    layer = GATLayer(128, 32, 4, "general", residual=True, scale_scores=True)
    x, edges = torch.randn(5000, 128, requires_grad=True), torch.randint(5000, (2, 9000))
    exact = copy.deepcopy(layer).double()
    fast = with_gradients(layer(x, edges), x, *layer.parameters())
    plain = with_gradients(exact(x.double(), edges), x, *exact.parameters())
    assert_close(fast, plain, atol=2e-3, rtol=1e-3, check_dtype=False)


@pytest.mark.parametrize("score", ["concat", "gatv2"])
@pytest.mark.parametrize("concat", [True, False])
def test_outputs_and_gradients_equal_pyg(score, concat):
    ours, x = GATLayer(4, 5, 3, score, concat=concat), torch.randn(6, 4, requires_grad=True)
    if score == "concat":
        theirs = GATConv(4, 5, 3, concat=concat, bias=False)
        pairs = [(ours.project.weight, theirs.lin.weight)]
        pairs += [(ours.att_source, theirs.att_src), (ours.att_target, theirs.att_dst)]
    else:
        theirs = GATv2Conv(4, 5, 3, concat=concat, bias=False)
        pairs = [(ours.project.weight, theirs.lin_l.weight), (ours.att, theirs.att)]
        pairs += [(ours.project_target.weight, theirs.lin_r.weight)]

    def as_ours(tensor):
        return tensor.T if tensor.dim() == 2 else tensor[0]

    for mine, other in pairs:
        mine.data = as_ours(other.data).clone()
    out, grads = with_gradients(ours(x, AWKWARD), x, *(mine for mine, _ in pairs))
    expected, (of_x, *others) = with_gradients(theirs(x, AWKWARD), x, *(o for _, o in pairs))
    assert_close((out, grads), (expected, (of_x, *map(as_ours, others))))


@pytest.mark.parametrize("score", SCORES)
def test_gradcheck(score):
    layer = randomised(GATLayer(3, 2, 2, score, residual=True)).double()
    names, values = zip(*layer.named_parameters(), strict=True)

    def call(x, *values):
        parameters = dict(zip(names, values, strict=True))
        return torch.func.functional_call(layer, parameters, (x, AWKWARD))

    inputs = torch.randn(6, 3).double().requires_grad_(), *values
    assert torch.autograd.gradcheck(call, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True)


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("concat", [True, False])
def test_hessians_and_gradient_penalties_equal_a_dense_reference(score, concat, monkeypatch):
    monkeypatch.setattr(dense, "_WITHOUT_MKL_FROM", 0)  # as in a large layer, on an AMD processor
    monkeypatch.setattr(dense, "_mkl_is_slow", torch.backends.mkldnn.is_available)
    layer, x = randomised(GATLayer(4, 5, 3, score, concat=concat, residual=True)), torch.randn(6, 4)

    def second_derivatives(forward):
        def loss(x):
            return forward(x, AWKWARD).sin().sum()

        inputs = x.requires_grad_(), *layer.parameters()
        grads = torch.autograd.grad(loss(x), inputs, create_graph=True, materialize_grads=True)
        penalty = sum(each.square().sum() for each in grads)
        return torch.autograd.functional.hessian(loss, x), with_gradients(penalty, *inputs)

    expected = second_derivatives(partial(dense_reference, layer))
    assert_close(second_derivatives(layer), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("concat", [True, False])
def test_the_fused_layer_equals_its_three_steps_under_dropout(concat, monkeypatch):
    layer, x = randomised(GATLayer(4, 5, 3, concat=concat, dropout=0.4)), torch.randn(6, 4)

    def first_and_second():
        torch.manual_seed(1)
        out, weight = layer(x, AWKWARD).square().sum(), layer.project.weight
        (grad,) = torch.autograd.grad(out, weight, create_graph=True)
        return with_gradients(grad, *layer.parameters()), with_gradients(layer(x, AWKWARD), weight)

    fused = first_and_second()
    monkeypatch.setattr(ops, "fused_kernels", lambda _: None)
    assert_close(fused, first_and_second(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_right_at_a_large_hub(score, dtype):
    layer, x = GATLayer(2, 2, 2, score).to(dtype), (1 + torch.rand(100_000, 2)).to(dtype)
    edges = torch.stack([torch.arange(len(x)), torch.zeros(len(x), dtype=torch.long)])
    out, exact = layer(x, edges), copy.deepcopy(layer).double()(x.double(), edges)
    assert out.dtype == dtype
    assert_close(out[0].double(), exact[0].detach(), atol=4 * torch.finfo(dtype).eps, rtol=0)


@pytest.mark.parametrize(
    ("width", "count"), [(4, 27_574), (16, 107_686), (64, 520_294), (256, 3_645_286)]
)
def test_the_papers_parameter_counts(width, count):
    model = GAT(50, width, 121, (4, 4, 6), residual_layers=2)
    assert sum(p.numel() for p in model.parameters()) == count


@pytest.mark.parametrize("score", SCORES)
def test_huge_scores_stay_finite(score):
    layer, x = GATLayer(4, 5, 2, score), (1e6 * torch.randn(6, 4)).requires_grad_()
    out, (grad,) = with_gradients(layer(x, AWKWARD), x)
    assert out.isfinite().all() and grad.isfinite().all()


@pytest.mark.parametrize("score", SCORES)
def test_nothing_as_large_as_the_messages_is_allocated(score):
    edges, layer = torch.randint(200, (2, 40_000)), GATLayer(8, 64, 4, score)
    with torch.profiler.profile(profile_memory=True) as profile:
        layer(torch.randn(200, 8), edges).sum().backward()
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert 40_000 * 4 <= largest < 40_000 * 4 * 64 * 4 / 10


def test_data_and_dropout():
    model, x = GAT(4, 5, 2, dropout=0.5), torch.randn(6, 4)
    assert not torch.equal(model(x, AWKWARD), model(x, AWKWARD))
    assert torch.equal(model.eval()(Data(x, AWKWARD)), model(x, AWKWARD))


def test_dropout_keeps_the_mean():
    dropped = dense.dropout(torch.ones(400, 501), 0.6, training=True)
    assert float((dropped == 0).float().mean()) == pytest.approx(0.6, abs=0.005)
    assert float(dropped.mean()) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("x", "edges", "message"),
    [
        (torch.ones(4, 4), AWKWARD, "out of range"),
        (torch.ones(6, 3), AWKWARD, r"shape \[N, 4\]"),
        (torch.ones(6, 4), AWKWARD.T, r"shape \[2, E\]"),
        (torch.full((6, 4), torch.nan), AWKWARD, "NaN"),
        (torch.ones(6, 4).long(), AWKWARD, "floating-point"),
    ],
)
def test_bad_input_is_named(x, edges, message):
    with pytest.raises(ValueError, match=message):
        GATLayer(4, 2, 2)(x, edges)


@pytest.mark.parametrize("score", SCORES)
def test_a_model_pickles_with_any_score(score):
    model, x = GAT(4, 8, 2, score=score), torch.randn(6, 4)
    assert_close(pickle.loads(pickle.dumps(model))(x, AWKWARD), model(x, AWKWARD))
