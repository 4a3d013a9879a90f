import time
from dataclasses import replace
from itertools import count

import pytest
import torch
from chapter_support import doctored
from support import toy_graphs

from attncore.book_code import experiments
from attncore.lab import definitions
from attncore.training.run import run
from attncore.training.spec import Sparsifier, Spec

costs = experiments().costs


def paced(kept, teacher=10, **more):
    def change(spec, fields):
        fields["training"]["last_epoch"] = 4 if spec.model == "gat" else 5
        if "costs" in fields:
            fields["costs"]["epoch_seconds"] = {"whole": 2, "kept": kept, "teacher": teacher}
            fields["costs"]["inference_seconds"] = {"whole": 4, "kept": 3, "teacher": teacher / 5}
            fields["teacher"]["sparsify_seconds"] = teacher / 2
            fields.update(more)

    return doctored("light_gat", change, teacher_width=4)


def test_peak_memory_counts_live_tensors_once():
    def work():
        a = torch.zeros(1000)
        b = a.view(10, 100) + 1
        del a
        return b.mul_(2), torch.zeros(100)

    assert costs.peak_bytes(work) == 8000


def test_peak_memory_sees_the_backward_pass():
    def work():
        weight = torch.ones(1000, requires_grad=True)
        weight[:1].sum().backward()

    assert 8000 <= costs.peak_bytes(work) < 8100


def test_works_take_turns_and_each_pays_for_its_own(monkeypatch):
    order, ticks = [], count()
    monkeypatch.setattr(time, "process_time", lambda: next(ticks))
    works = {"a": (order.append("a") for _ in range(3)), "b": (order.append("b") for _ in range(1))}
    assert costs.in_turns(works, torch.device("cpu")) == {"a": 4, "b": 2}
    assert "".join(order) == "abaa"


def test_a_student_records_less_memory_on_fewer_edges():
    spec, data = Spec("toy", "inductive", heads=(2, 2), epochs=4), toy_graphs("multilabel", 3)
    student = replace(spec, width=16, sparsifier=Sparsifier(spec, "top_k", 1))
    teacher = run(spec, "cpu", data=data, resume=False)
    found = run(student, "cpu", teacher.weights, data=data, resume=False).record["costs"]
    assert found["peak_bytes"]["whole"] > found["peak_bytes"]["kept"] > 0
    assert found["feature_bytes"] == 3 * 40 * 5 * 4
    assert "costs" not in teacher.record.fields


def test_the_teacher_is_repaid_when_the_savings_equal_its_time():
    savings = definitions("sparsify_ppi").savings
    # (4 * 10 + 5) / (2 - 1.5) is 90 epochs, and a student trains for 5.
    expected = {"epoch": 0.75, "predict": 1.25, "repaid": 18}
    assert savings(paced(1.5).costs) == pytest.approx(expected)
    assert savings(paced(2.5).costs)["repaid"] == float("inf")


@pytest.mark.parametrize(
    ("study", "outcomes"),
    [
        (lambda: paced(1.5, teacher=0.1), [True, True, True]),
        (lambda: paced(1.5), [False, False, True]),
        (lambda: paced(1.5, edges={"kept": {"fit": 99}, "whole": {"fit": 100}}), [False] * 3),
        (lambda: paced(1.5, costs=None), [None] * 3),
    ],
)
def test_each_cost_counts_the_teacher_and_can_fail(study, outcomes):
    assert [check.holds for check in study().judge()[-1].checks] == outcomes
