"""The device path. ``test_devices`` runs this file in a process of its own."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse
from test_devices import DATA, SPEC, chosen, everything, example, pipeline
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only
from torch_geometric.nn import GATConv, GATv2Conv, TransformerConv

from attncore import Attention, accelerate, capture
from attncore.nn import ops
from attncore.nn.kernels import portable
from attncore.nn.scores import SCORES
from attncore.runs import check
from attncore.training import run
from attncore.training.loop import Trainer
from benchmarks.pretend import DEVICE, pretending

CPU = torch.device("cpu")
_, NETWORKS, MOLECULES = DATA
PARTLY = replace(NETWORKS, part=np.arange(120, dtype=np.int8) % 3)
MANY = {
    "networks": NETWORKS.select(np.array([0, 0, 0, 0, 1, 2])),
    "partly labelled": PARTLY,
    "sparse features": replace(PARTLY, x=sparse.csr_array(PARTLY.x.clip(0))),
    "molecules": MOLECULES,
}


@pytest.fixture(autouse=True)
def counts(monkeypatch):
    monkeypatch.setattr(run, "choose_device", lambda name: CPU if name == "cpu" else DEVICE)
    with pretending() as found:
        yield found


def on_host(values):
    return tree_map_only(torch.Tensor, lambda each: each.cpu(), values)


def test_the_device_refuses_and_counts_as_a_gpu_would(counts):
    x = torch.ones(3).to(DEVICE)
    for mistake in (lambda: x + torch.ones(3), lambda: torch.ones(3)[x.long()], x.numpy):
        with pytest.raises((RuntimeError, TypeError)):
            mistake()
    counts.clear()
    float(x.sum()), x[x > 0], x.cpu(), x.long().bincount(), x[torch.tensor([0])]
    assert (counts["waits"], counts["copies"]) == (4, 1)


@pytest.mark.parametrize("score", SCORES)
def test_the_library_computes_what_the_cpu_does(score):
    model, x, edges = example(score)
    moved = copy.deepcopy(model).to(DEVICE), x.to(DEVICE), edges.to(DEVICE)
    assert_close(on_host(everything(*moved)), everything(model, x, edges), atol=1e-4, rtol=1e-4)
    att = capture(model, x, edges)[0]
    kept = chosen(Attention(att.edge_index.to(DEVICE), att.weights.to(DEVICE), 30))
    assert {each.device for each in kept} == {DEVICE}
    assert_close(on_host(kept), chosen(att))


def test_features_and_edges_on_different_devices_are_named():
    model, x, edges = example("concat")
    with pytest.raises(ValueError, match="x is on cpu, but edge_index is on pretend"):
        model(x, edges.to(DEVICE))


@pytest.mark.parametrize("data", DATA)
def test_teachers_and_students_train_as_on_the_cpu(data):
    assert_close(pipeline("pretend", data), pipeline("cpu", data), atol=0.002, rtol=0.01)


def test_a_record_names_the_device_and_a_resumed_run_draws_the_same_masks(own_cache, monkeypatch):
    monkeypatch.setenv("ATTNCORE_CHECKPOINT_SECONDS", "1e-9")
    spec, real = replace(SPEC, dropout=0.5, epochs=3), Trainer.train_epoch
    expected = run.run(spec, "pretend", data=NETWORKS, resume=False).record
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "train_epoch", lambda self, n: real(self, n) + 0 / (3 - n))
        run.run(spec, "pretend", data=NETWORKS)
    monkeypatch.setattr(Trainer, "train_epoch", lambda self, n: real(self, n) + 0 / (n == 3))
    assert run.run(spec, "pretend", data=NETWORKS).record["weights"] == expected["weights"]
    assert expected["device"] == expected["processor"] == "Pretend"


@pytest.mark.parametrize(("score", "data"), [*zip(SCORES, [*MANY.values(), DATA[0]], strict=True)])
def test_a_training_step_never_waits(score, data, counts):
    trainer = Trainer(replace(SPEC, score=score, dropout=0.1), data, DEVICE)
    trainer.train_epoch(1)
    batch = next(trainer.batches())
    counts.clear()
    trainer.step(batch)
    assert counts["launches"] > 50 and counts["waits"] == 0


@pytest.mark.parametrize("score", ["concat", "general"])
def test_more_heads_take_no_more_calls(score, counts):
    def launches(heads):
        trainer = Trainer(replace(SPEC, score=score, heads=heads), NETWORKS, DEVICE)
        before = counts["launches"]
        trainer.train_epoch(1)
        return counts["launches"] - before

    assert launches((2, 2)) == launches((8, 6))


def test_the_check_passes_on_the_device_and_sees_a_wrong_kernel(monkeypatch):
    monkeypatch.setattr(check, "PPI_NODES", 20)
    monkeypatch.setattr(check, "_GPU_STEPS", 1)
    lines = []
    assert check.check(DEVICE, 4, lines.append)
    assert "Device: pretend, Pretend, with the portable path" in lines and "PyG: " in lines[-1]
    real = portable.aggregate
    monkeypatch.setattr(portable, "aggregate", lambda *a: real(*a) * (1 if a[2].is_cpu else 1.01))
    assert check.largest_error("dot", DEVICE) > check.TOLERANCE


@pytest.mark.parametrize("kind", [GATConv, GATv2Conv, TransformerConv])
@pytest.mark.parametrize("edge_dim", [None, 3])
def test_an_accelerated_layer_is_pygs_own_unless_ours_is_asked_for(kind, edge_dim, monkeypatch):
    (_, x, edges), stock = example("dot"), kind(4, 5, 2, edge_dim=edge_dim)
    inputs, calls, real = [x, edges, torch.randn(150, 3)][: 3 if edge_dim else 2], [], ops.attend
    fast = accelerate(copy.deepcopy(stock).to(DEVICE))
    monkeypatch.setattr(ops, "attend", lambda *a, **k: calls.append(1) or real(*a, **k))
    monkeypatch.setattr(ops, "fused_kernels", lambda _: None)  # Triton cannot run here
    monkeypatch.setattr(torch.overrides, "has_torch_function", lambda _: False)  # pretending is one

    def results(layer, device):
        out = layer(*(each.to(device) for each in inputs))
        return on_host((out, torch.autograd.grad(out.sin().sum(), [*layer.parameters()])))

    with pytest.warns(UserWarning, match="ATTNCORE_TRITON=1"):
        results(fast, DEVICE)
    assert not calls
    monkeypatch.setenv("ATTNCORE_TRITON", "1")
    assert_close(results(fast, DEVICE), results(stock, CPU), atol=1e-4, rtol=1e-4)
    assert calls
    calls.clear()
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda kind="cuda": kind == DEVICE.type)
    results(fast, DEVICE)
    assert not calls
