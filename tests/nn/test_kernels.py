"""The compiled loops: their arithmetic, their threads, and what they refuse."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

from attncore.nn import GATLayer, dense, ops
from attncore.nn.adjacency import Adjacency
from attncore.nn.formulas import Concat, Pairs
from attncore.nn.kernels import cpu, jit, portable
from attncore.training.devices import isolated

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def work():
    """Every loop, forward and backward, on enough edges to be shared among threads."""
    torch.manual_seed(0)
    edges = torch.randint(3000, (2, 70_000))
    z, vector, bias = torch.randn(3000, 3, 20), torch.randn(3, 20), torch.randn(3)

    def results():
        adj = Adjacency.from_edges(edges, 3000, self_loops=False)
        inputs = x, u, c = [each.clone().requires_grad_() for each in (z, vector, bias)]
        formulas = Concat(x, u, u, c), Pairs(x, x), Pairs(x, x, vector=u)
        weights = ops.edge_softmax(adj, sum(ops.edge_scores(adj, each) for each in formulas[1:]))
        out = ops.aggregate(adj, weights, x) + sum(ops.attend(adj, each)[0] for each in formulas)
        return out.detach(), *torch.autograd.grad(out.square().sum(), inputs)

    return results


def test_any_number_of_threads_gives_the_same_bits(work, monkeypatch):
    expected, asked, real = work(), set(), jit._parallel_for
    monkeypatch.setattr(jit, "_parallel_for", lambda *args: asked.add(args[1]) or real(*args))
    for threads in (2, 3):
        with isolated(CPU, threads):
            assert_close(work(), expected, atol=0, rtol=0)
        assert max(asked) == threads


def test_python_threads_may_compile_and_run_at_once(work):
    def threaded(_):
        torch.set_num_threads(2)
        return work()

    expected = work()
    jit._compiled.cache_clear()
    with isolated(CPU), ThreadPoolExecutor(3) as pool:
        assert_close(list(pool.map(threaded, range(3))), [expected] * 3, atol=0, rtol=0)


def test_the_softmax_is_accurate_over_its_whole_range_and_keeps_nan():
    gaps = torch.cat([-torch.linspace(0, 120, 10_000), torch.tensor([-torch.inf, torch.nan])])
    scores = torch.stack([torch.zeros_like(gaps), gaps], dim=1)
    pairs = Adjacency(torch.arange(0, scores.numel() + 1, 2), torch.zeros(scores.numel()).long(), 1)
    found = ops.edge_softmax(pairs, scores.view(-1, 1)).view(-1, 2)
    assert_close(found, scores.double().softmax(1).float(), rtol=3e-7, atol=2e-38, equal_nan=True)


def test_the_counting_sort_equals_a_stable_sort():
    adj = Adjacency.from_edges(torch.randint(50, (2, 120)), 60, self_loops=False)
    ptr, target, order = cpu.sort_by_key(adj.source, adj.target, 60)
    assert torch.equal(order, adj.source.argsort(stable=True))
    assert torch.equal(target, adj.target[order])
    assert ptr.tolist() == [int((adj.source < node).sum()) for node in range(61)]


def test_a_tensor_with_no_values_is_refused_and_never_read():
    adj = Adjacency.from_edges(torch.randint(5, (2, 9)), 5, self_loops=False)
    with pytest.raises(TypeError, match="values on the CPU"):
        cpu.softmax(adj, torch.empty(9, 1, device="meta"))


def test_a_gradient_that_pytorch_knows_to_be_zero_passes():
    layer, x = GATLayer(4, 2, 2), torch.randn(5, 4, requires_grad=True)
    layer(x, torch.randint(5, (2, 9))).sgn().sum().backward()
    assert not x.grad.any()


def test_the_portable_sampled_product_goes_in_pieces_that_cuda_can_count(monkeypatch):
    assert portable.MOST_SAMPLES * 64 < 2**31
    monkeypatch.setattr(portable, "MOST_SAMPLES", 20)
    adj = Adjacency.from_edges(torch.randint(9, (2, 50)), 9, self_loops=False)
    query, key = torch.randn(2, 9, 3, 5)
    with torch.profiler.profile() as profile:
        found = portable.sample(adj, query, key)
    assert_close(found, (query[adj.target] * key[adj.source]).sum(2))
    assert sum("per_sample_weights" in event.name for event in profile.events()) == 9  # of 6 edges


def test_llvm_is_not_loaded_before_a_kernel_is_needed():
    program = "import sys, attncore.nn.accelerate, attncore.training.run; print(*sys.modules)"
    assert "llvmlite" not in subprocess.check_output([sys.executable, "-c", program], text=True)


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (7, 5, 32), (257, 33, 7), (600, 3, 100), (9, 300, 64)]
)
def test_dense_products_and_their_gradients_equal_those_in_float64(shape, monkeypatch):
    monkeypatch.setattr(dense, "_WITHOUT_MKL_FROM", 0)  # as in a large layer, on an AMD processor
    monkeypatch.setattr(dense, "_mkl_is_slow", torch.backends.mkldnn.is_available)
    torch.manual_seed(0)
    rows, inputs, outputs = shape
    given = torch.randn(rows, inputs), torch.randn(inputs, outputs), torch.randn(outputs)
    grad = torch.randn(rows, outputs)
    x, weight, bias = (each.double() for each in given)
    out = dense.linear(*(each.requires_grad_() for each in given))
    found = out, *torch.autograd.grad(out, given, grad)
    expected = x @ weight + bias, grad.double() @ weight.T, x.T @ grad.double(), grad.sum(0)
    assert_close(found, expected, atol=1e-4, rtol=1e-4, check_dtype=False)


@pytest.mark.parametrize("inputs", [5, 300])  # for our kernel, and for oneDNN
def test_a_dense_products_second_derivatives_equal_those_worked_on_paper(inputs, monkeypatch):
    monkeypatch.setattr(dense, "_WITHOUT_MKL_FROM", 0)
    monkeypatch.setattr(dense, "_mkl_is_slow", torch.backends.mkldnn.is_available)
    torch.manual_seed(0)
    x, weight = torch.randn(1, inputs), torch.randn(inputs, 64)

    def product(x):
        return dense.linear(x, weight, None)[0]

    jacobian = torch.autograd.functional.jacobian(product, x, vectorize=True)
    hessian = torch.autograd.functional.hessian(lambda x: product(x).square().sum(), x)
    assert_close(jacobian.squeeze(), weight.T)
    assert_close(hessian.squeeze(), 2 * weight @ weight.T, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("width", [1, 12, 32, 100])
def test_messages_and_their_maximum_equal_those_in_float64(width):
    torch.manual_seed(width)
    adj = Adjacency.from_edges(torch.randint(30, (2, 70)), 30, self_loops=False)
    shapes = (30, width), (70, 3), (3, width), (width,), (3, width), (width,)
    given = [torch.randn(shape) for shape in shapes]

    def computed(dtype):
        inputs = [each.to(dtype).requires_grad_() for each in given]
        out = ops.maximum(adj.by_edge, ops.gated(adj, *inputs)) + ops.maximum(adj, inputs[0])
        return out, *torch.autograd.grad(out.sin().sum(), inputs)

    found, expected = computed(torch.float32), computed(torch.float64)
    assert_close(found, expected, atol=1e-4, rtol=1e-4, check_dtype=False)


def test_equal_maxima_share_one_gradient():
    adj = Adjacency.from_edges(torch.tensor([[0, 1, 2], [3, 3, 3]]), 4, self_loops=False)
    x = torch.tensor([[-2.0, 5], [-1, 5], [-1, 4], [9, 9]], requires_grad=True)
    out = ops.maximum(adj, x)
    assert out.tolist() == [[0, 0], [0, 0], [0, 0], [-1, 5]]
    assert torch.autograd.grad(out.sum(), x)[0].tolist() == [[0, 1], [1, 0], [0, 0], [0, 0]]


def test_a_maximum_does_not_hide_a_diverged_column():
    adj = Adjacency.from_edges(torch.tensor([[0, 1], [2, 2]]), 3, self_loops=False)
    out = ops.maximum(adj, torch.full((3, 1), torch.nan))
    assert_close(out, torch.tensor([[0], [0], [torch.nan]]), equal_nan=True)


def test_a_large_product_of_shapes_that_do_not_fit_is_refused(monkeypatch):
    monkeypatch.setattr(dense, "_mkl_is_slow", lambda: True)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        dense.linear(torch.ones(5000, 64), torch.ones(32, 32), None)
