"""What the book adds to the library's GAT: quicker batches, and frozen attention."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import toy_graphs
from torch.nn import functional as F
from torch.testing import assert_close
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import add_self_loops, remove_self_loops

from attncore.book_code import experiments
from attncore.data import molecules
from attncore.data.batches import to_batch
from attncore.data.graphs import TEST, TRAIN
from attncore.nn.scores import SCORES
from attncore.training.models import initial_model
from attncore.training.run import run
from attncore.training.spec import Sparsifier, Spec

EqualAtoms = experiments().stages.EqualAtoms
GraphSAGE = experiments().sage.GraphSAGE
CPU = torch.device("cpu")
SPEC = Spec("toy", "inductive", heads=(2, 2), residual_layers=2, lr=0.02, epochs=12, dropout=0.2)


def molecules_of(*smiles):
    labels = {"y": np.arange(len(smiles), dtype=np.float32)[:, None], "smiles": np.array(smiles)}
    arrays = molecules.featurise(map(molecules.parse, smiles)) | labels
    return molecules.as_graphs(arrays | {"part": np.zeros(len(smiles), np.int8)}, "regression")


def training_batches(spec, data):
    return initial_model(spec, data, CPU).part_batches(data, TRAIN, CPU)


def assert_same_step(spec, data, staged):
    model, steps = initial_model(spec, data, CPU), []
    for batch in (to_batch(data, TRAIN, CPU), staged):
        out = model(batch)
        loss = model.objective.loss(out, batch.y)
        steps.append(
            [out, batch.y, *torch.autograd.grad(loss, model.parameters(), allow_unused=True)]
        )
    assert_close(*steps)


@pytest.mark.parametrize("score", SCORES)
def test_leaving_out_nodes_that_no_label_needs_changes_no_output_or_gradient(score):
    data = toy_graphs("multilabel", 2, 300)
    data = replace(data, part=np.where(np.arange(600) % 100, TEST, TRAIN).astype(np.int8))
    spec = replace(SPEC, score=score, dropout=0)
    (staged,) = training_batches(spec, data)
    assert staged.adjacency[-1].num_targets == 6
    assert_same_step(spec, data, staged)


@pytest.mark.parametrize("score", SCORES)
def test_sharing_equal_atoms_changes_no_output_or_gradient(score):
    data = molecules_of(*["CCO", "CC(C)O", "c1ccccc1C", "C", "[Na+].[Cl-]", "CCCCCCCN"] * 2)
    spec = replace(SPEC, score=score, heads=(2, 3, 2), dropout=0, batch_size=32)
    (staged,) = training_batches(spec, data)
    assert staged.members.source.max() < data.num_nodes / 2
    assert_same_step(spec, data, staged)


def test_atoms_differ_once_a_layer_reaches_the_end_of_their_chain():
    octane, first = molecules_of("CCCCCCCC"), np.array([0])
    states = [
        EqualAtoms(octane, depth, CPU).batch(first).members.source.tolist() for depth in (1, 2, 3)
    ]
    assert states == [[0, 1, 2, 2, 2, 2, 1, 0], *[[0, 1, 2, 3, 3, 2, 1, 0]] * 2]


def test_dropout_keeps_equal_atoms_apart():
    (batch,) = training_batches(replace(SPEC, batch_size=32), molecules_of("CC", "CC"))
    assert batch.members.source.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("data", [toy_graphs("multilabel", 3), molecules_of("CCO", "CC(C)N")])
def test_frozen_attention_starts_as_the_gat_and_never_moves(data):
    spec = replace(SPEC, dropout=0, batch_size=32, frozen_attention=True)
    frozen, batch = initial_model(spec, data, CPU), to_batch(data, TRAIN, CPU)
    learned = initial_model(replace(spec, frozen_attention=False), data, CPU)
    before = frozen(batch)
    assert_close(before, learned(batch))
    optimiser = torch.optim.SGD(frozen.parameters(), 0.1)
    before.square().sum().backward()
    optimiser.step()
    assert not torch.allclose(frozen(batch), before)
    whole = to_batch(data, None, CPU)
    assert_close(*([att.weights for att in model.attention(whole)] for model in (frozen, learned)))


@pytest.mark.parametrize(("rule", "value", "index"), [("top_k", 1, 0), ("threshold", 0.3, 6)])
def test_a_teachers_record_has_the_share_of_edges_that_its_student_gets(rule, value, index):
    data = toy_graphs("multilabel", 3)
    teacher = run(SPEC, "cpu", data=data, resume=False)
    spec = replace(SPEC, sparsifier=Sparsifier(SPEC, rule, value))
    student = run(spec, "cpu", teacher.weights, data=data, resume=False, costs=False).record
    assert student.edge_share == pytest.approx(teacher.record["edge_shares"][rule][index], 1e-3)


def test_graphsage_has_the_papers_size_and_equals_pyg():
    assert sum(p.numel() for p in GraphSAGE(50, 512, 121).parameters()) == 1_163_385
    edges = torch.tensor([[3, 0, 1, 1, 2, 4, 0, 2], [0, 1, 0, 0, 2, 3, 3, 1]])
    ours, theirs, x = GraphSAGE(4, 4, 2, depth=1), SAGEConv(4, 4), torch.randn(6, 4)
    ours.layers[0].weight.data = torch.cat([theirs.lin_r.weight.T, theirs.lin_l.weight.T])
    ours.layers[0].bias.data = theirs.lin_l.bias.data
    looped = add_self_loops(remove_self_loops(edges)[0], num_nodes=6)[0]
    assert_close(ours(x, edges), ours.output(F.elu(theirs(x, looped) + x)))
