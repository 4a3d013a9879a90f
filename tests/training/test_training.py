import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.metrics import f1_score, roc_auc_score
from support import outcome_of, pairs_of, toy_graphs
from torch.testing import assert_close

from attncore import Attention, scoring
from attncore.data.batches import to_batch
from attncore.data.graphs import TEST, TRAIN, undirected
from attncore.training import checkpoints, objectives, students
from attncore.training import loop as training
from attncore.training.models import initial_model
from attncore.training.run import run
from attncore.training.spec import Sparsifier, Spec
from attncore.training.students import BASELINES

CPU = torch.device("cpu")
SPEC = Spec("toy", "inductive", heads=(2, 2), residual_layers=2, lr=0.02, epochs=12, dropout=0.2)


def trained(spec, data, teacher=None):
    return run(spec, "cpu", teacher and teacher.weights, data=data, resume=False)


@pytest.mark.parametrize(
    "data",
    [toy_graphs(size=200), toy_graphs("multilabel", 6), toy_graphs("regression", 90, 6, True)],
)
def test_each_kind_of_task_learns_and_tests_its_best_epoch(data):
    spec = replace(SPEC, epochs=40, batch_size=30, dropout=0)
    model, history = training.fit(spec, data, CPU)
    assert history.loss[-1] < 0.5 * history.loss[0]
    best = (min if model.objective.metric == "MAE" else max)(history.validation)
    assert model.evaluate(model.part_batches(data, 1, CPU))[0] == best


def test_patience_and_convergence():
    stopped = trained(replace(SPEC, epochs=500, patience=5), toy_graphs()).record
    assert stopped["training"]["last_epoch"] == stopped["training"]["best_epoch"] + 5
    assert stopped.converged
    assert not trained(replace(SPEC, epochs=4), toy_graphs("multilabel", 6)).record.converged


def test_the_shortcuts_change_no_output():
    whole = toy_graphs(size=400)
    whole = replace(whole, part=np.where(np.arange(400) < 3, TRAIN, TEST).astype(np.int8))
    model = initial_model(SPEC, whole, CPU).eval()
    (small,) = model.part_batches(replace(whole, x=sparse.csr_array(whole.x)), TRAIN, CPU)
    assert small.adjacency.num_targets < 200
    assert_close(model(small), model(to_batch(whole, TRAIN, CPU)))


def test_a_molecule_gets_the_same_output_in_any_batch():
    data = toy_graphs("regression", 6, 7, True)
    model = initial_model(SPEC, data, CPU).eval()
    together = model(to_batch(data, TRAIN, CPU))
    assert_close(model(to_batch(data.select(np.array([3])), TRAIN, CPU)), together[1:])


def test_objectives():
    logits, y = torch.tensor([[math.log(3)], [0.0]]), torch.tensor([[1.0], [0.0]])
    expected = -(4 * 0.25**2 * math.log(0.75) + 0.5**2 * math.log(0.5)) / 2
    assert float(objectives.focal_loss(logits, y, weight=4)) == pytest.approx(expected)
    logits, y = torch.randn(30, 5), torch.randint(2, (30, 5)).float()
    assert scoring.micro_f1(logits, y) == pytest.approx(f1_score(y, logits > 0, average="micro"))
    cut = f1_score(y, logits > 0.5, average="micro")
    assert initial_model(
        replace(SPEC, logit_cut=0.5), toy_graphs("multilabel"), CPU
    ).objective.score(logits, y) == pytest.approx(cut)
    assert scoring.mean_auc(logits.round(), y) == pytest.approx(roc_auc_score(y, logits.round()))


def test_the_learning_rate_decays_each_epoch():
    trainer = training.Trainer(replace(SPEC, lr_decay=0.5), toy_graphs(), CPU)
    trainer.train_epoch(3)
    assert trainer.optimiser.param_groups[0]["lr"] == SPEC.lr / 4


def test_a_run_depends_on_its_seed_alone():
    first = outcome_of(trained(SPEC, toy_graphs()).record)
    torch.rand(5)
    assert outcome_of(trained(SPEC, toy_graphs()).record) == first
    assert trained(replace(SPEC, seed=1), toy_graphs()).record["weights"] != first["weights"]


@pytest.mark.parametrize("damaged", [False, True])
def test_an_interrupted_run_ends_with_the_same_record(damaged, own_cache, monkeypatch, capsys):
    monkeypatch.setenv("ATTNCORE_CHECKPOINT_SECONDS", "1e-9")
    data, epochs, real = toy_graphs("multilabel", 6), [], training.Trainer.train_epoch
    expected = trained(SPEC, data).record

    def interrupted(self, epoch):
        epochs.append(epoch)
        if len(epochs) == 8:
            raise KeyboardInterrupt
        return real(self, epoch)

    monkeypatch.setattr(training.Trainer, "train_epoch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(SPEC, "cpu", data=data)
    if damaged:
        path = checkpoints.Checkpoint(SPEC.key).path
        path.write_bytes(path.read_bytes()[:-1])
    assert outcome_of(run(SPEC, "cpu", data=data).record) == outcome_of(expected)
    assert epochs[8] == (1 if damaged else 8)
    assert ("is damaged" in capsys.readouterr().err) == damaged


def test_a_diverged_run_has_no_score():
    record = trained(replace(SPEC, lr=1e30), toy_graphs()).record
    assert record.diverged and not record.converged and "scores" not in record.fields


@pytest.mark.parametrize(
    "data",
    [
        toy_graphs(),
        toy_graphs("multilabel", 3),
        replace(toy_graphs("multilabel", 3), part=np.arange(120, dtype=np.int8) % 3),
    ],
)
def test_test_labels_reach_neither_the_teacher_nor_the_edges_nor_the_student(data):
    y = data.y.copy()
    y[data.part == TEST] = np.roll(y[data.part == TEST], 1, axis=0)
    student, seen = replace(SPEC, sparsifier=Sparsifier(SPEC, "top_k", 1)), []
    for each in (data, replace(data, y=y)):
        teacher = trained(SPEC, each)
        record = trained(student, each, teacher).record
        seen.append((teacher.record["weights"], record["edges"], record["weights"]))
        seen.append(record["scores"]["test"])
    assert seen[0] == seen[2] and seen[1] != seen[3]


@pytest.mark.parametrize(("rule", "value"), [("top_k", 1), ("threshold", 0.3)])
def test_every_baseline_keeps_as_many_edges_as_the_teacher(rule, value):
    data = toy_graphs("multilabel", 3)
    teacher = trained(SPEC, data)
    model = initial_model(SPEC, data, CPU)
    model.load_state_dict(checkpoints.unpack(teacher.weights)["state"])
    choosers = [Sparsifier(SPEC, rule, value, baseline) for baseline in ("", *BASELINES)]
    kept = [
        students.sparsified(data, replace(SPEC, sparsifier=chooser), model, CPU).adjacency
        for chooser in choosers
    ]
    assert len({each.nnz for each in kept}) == 1
    assert len({each.indices.tobytes() for each in kept}) == len(kept)
    assert all((each > data.adjacency).nnz == 0 for each in kept)


def test_a_student_hears_from_the_neighbours_that_its_teacher_chose():
    data = toy_graphs("multilabel")
    teacher, expected = initial_model(SPEC, data, CPU), {(node, node) for node in range(40)}
    for att in teacher.attention(to_batch(data, None, CPU)):
        for node in range(40):
            incoming = att.edge_index[1] == node
            best = att.edge_index[0, incoming][att.weights[incoming].argmax(0)]
            expected |= {(source, node) for source in best.tolist()}
    kept = students.sparsified(
        data, replace(SPEC, sparsifier=Sparsifier(SPEC, "top_k", 1)), teacher, CPU
    )
    heard = pairs_of(teacher.attention(to_batch(kept, None, CPU))[0].edge_index)
    assert heard == expected != {(target, source) for source, target in expected}


def test_without_its_place_in_the_top_k_a_self_loop_leaves_room_for_a_neighbour():
    edges = torch.tensor([[0, 1, 2, 1, 2], [0, 0, 0, 1, 2]])
    layers = [Attention(edges, torch.tensor([[0.7], [0.1], [0.2], [1.0], [1.0]]), 3)]
    loops = {(0, 0), (1, 1), (2, 2)}
    assert pairs_of(students.apply_rule(students.RULES["top_k"], layers, 1)) == loops
    assert pairs_of(students.apply_rule(students.top_k_neighbours, layers, 1)) == loops | {(2, 0)}


def test_restoring_brings_back_a_fresh_share_of_the_dropped_edges():
    whole = toy_graphs(size=2000)
    kept = replace(whole, adjacency=undirected(np.empty((0, 2)), 2000))
    first, second = (training.restored(kept, whole, 0.25).adjacency for _ in range(2))
    assert (first.nnz - 2000) / (whole.adjacency.nnz - 2000) == pytest.approx(0.25, abs=0.02)
    assert (first > whole.adjacency).nnz == 0 and first.diagonal().all() and (first != second).nnz


@pytest.mark.parametrize("whole", [toy_graphs(), toy_graphs("multilabel", 3)])
def test_only_the_last_epochs_of_a_fine_tune_have_every_edge(whole):
    kept = replace(whole, adjacency=undirected(np.empty((0, 2)), whole.num_nodes))
    trainer = training.Trainer(replace(SPEC, fine_tune=2), kept, CPU, whole)
    edges = [next(trainer.batches(epoch=epoch)).adjacency for epoch in (1, 10, 11, 12)]
    assert [len(each.source) > 40 for each in edges] == [False, False, True, True]


def test_no_constant_guess_beats_the_best_one():
    data = toy_graphs("multilabel", size=600)
    drawn = np.random.default_rng(1).random((600, 6)) < [0.9, 0.1, 0.5, 0.3, 0.05, 0.4]
    data = replace(data, y=drawn.astype(np.float32))
    y = data.y[data.part == TRAIN]

    def f1(guess):
        return f1_score(y, np.tile(guess, (len(y), 1)), average="micro")

    assert f1(objectives.blind(data).numpy() > 0) == max(map(f1, product((0, 1), repeat=6)))
