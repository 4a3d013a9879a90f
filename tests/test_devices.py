"""The choice of device, and the CPU against a pretend accelerator."""

import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from toys import toy_graphs

from attncore import capture, sparsify
from attncore.book_code import experiments
from attncore.errors import UserError
from attncore.metrics import METRICS
from attncore.nn import GAT, ops
from attncore.training.devices import choose_device
from attncore.training.run import run
from attncore.training.spec import Sparsifier, Spec
from attncore.training.students import BASELINES

SPEC = Spec("toy", "inductive", heads=(2, 2), residual_layers=1, epochs=2, batch_size=2)
DATA = [toy_graphs(), toy_graphs("multilabel", 3), toy_graphs("regression", 9, 8, True)]


def everything(model, x, edges):
    out = model(x, edges)
    gradients = torch.autograd.grad(out.square().sum(), list(model.parameters()))
    measures = [metric(att) for att in capture(model, x, edges) for metric in METRICS.values()]
    return out, gradients, measures


def chosen(att):
    return [
        sparsify.top_k(att, 2),
        sparsify.threshold(att, 0.2),
        sparsify.uniform_neighbor(att.edge_index, 2),
        sparsify.uniform_graphwise(att.edge_index, 0.5),
    ]


def pipeline(device, data):
    """A teacher, a student on its edges with its costs, and one for each other way to choose."""
    call = partial(run, device=device, data=data, resume=False)
    teacher = call(SPEC)
    baselines = BASELINES if data is DATA[1] else ()
    students = [replace(SPEC, sparsifier=Sparsifier(SPEC, "top_k", 1, b)) for b in ("", *baselines)]
    students += [replace(students[0], model="sage")] if experiments() else []  # the book's model
    runs = [
        call(s, teacher=teacher.weights, costs=s is students[0] and data is DATA[1])
        for s in students
    ]
    return [each.record["training"]["curve"]["loss"] for each in [teacher, *runs]]


def example(score):
    torch.manual_seed(0)
    model = GAT(4, 8, 3, (2, 2), score, residual_layers=1)
    return model, torch.randn(30, 4), torch.randint(30, (2, 150))


@pytest.mark.slow
def test_the_device_path_on_a_pretend_accelerator():
    command = [sys.executable, "-m", "pytest", "-q", "tests/on_pretend_device.py"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("data", DATA)
def test_training_makes_no_tensor_on_the_default_device(data):
    """With `meta` as the default, such a tensor fails here just as it would if that were a GPU."""
    expected = pipeline("cpu", data)
    with torch.device("meta"):
        assert pipeline("cpu", data) == expected


def test_the_choice_of_device(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto").type == "cpu"
    with pytest.raises(UserError, match="CUDA was asked for"):
        choose_device("cuda")


@pytest.mark.parametrize(
    ("built", "card", "advice"),
    [
        ("sm_75 sm_90a sm_100", (7, 5), None),
        ("sm_80 sm_86", (8, 9), None),
        ("sm_80 sm_90 compute_90", (12, 0), None),
        ("gfx90a gfx1100", (9, 0), None),
        ("sm_75 sm_90a sm_100", (6, 1), r"6\.1.* 7\.5, 9\.0, 10\.0; install .*cu126"),
        ("sm_50 sm_80 sm_90", (12, 0), r"12\.0.* later CUDA"),
        ("sm_90 sm_100 sm_120 compute_120", (11, 0), r"11\.0.* later CUDA"),
    ],
)
def test_a_card_is_taken_only_if_the_build_has_code_for_it(monkeypatch, built, card, advice):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", built.split)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "card")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: card)
    if advice is None:
        assert [choose_device(name).type for name in ("auto", "cpu")] == ["cuda", "cpu"]
        return
    with pytest.raises(UserError, match=advice):
        choose_device("cuda")
    with pytest.warns(UserWarning, match=f"Using the CPU.*{advice}"):
        assert choose_device("auto").type == "cpu"


@pytest.mark.parametrize(("card", "expected"), [((7, 5), None), ((8, 0), "gpu")])
def test_triton_is_left_out_on_a_card_that_it_does_not_support(monkeypatch, card, expected):
    monkeypatch.setenv("ATTNCORE_TRITON", "1")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: card)
    monkeypatch.setattr(ops, "require", lambda *_: None)
    monkeypatch.setattr(ops.kernels, "load", lambda name: name)
    values = SimpleNamespace(dtype=torch.float32, is_cpu=False, is_cuda=True, device="cuda")
    assert ops.fused_kernels(values) == expected


def test_a_cpu_run_leaves_every_generator_as_it_was(monkeypatch):
    seeds, state = [], torch.get_rng_state()
    for name in ("manual_seed", "manual_seed_all"):
        monkeypatch.setattr(torch.cuda, name, seeds.append)
    run(SPEC, "cpu", data=DATA[0], resume=False)
    assert seeds == [] and torch.equal(torch.get_rng_state(), state)
