from dataclasses import replace

import numpy as np
import pytest
import torch
from support import toy_graphs

from attncore.book_code import experiments
from attncore.data.graphs import TEST, TRAIN, VALIDATION, undirected
from attncore.training.run import run
from attncore.training.spec import Spec

genes, guesses = experiments().genes, experiments().guesses


def tissues():
    """One graph three times over, for training, validation and test, with random labels."""
    one = toy_graphs("multilabel", 1, 200).select(np.zeros(3, int))
    y = np.tile(np.random.default_rng(0).random((200, 6)) < 0.4, (3, 1)).astype(np.float32)
    return replace(one, y=y, part=np.repeat(np.arange(3, dtype=np.int8), 200))


def test_the_lookup_equals_a_dense_reference():
    data = toy_graphs(size=90)
    mean = data.adjacency.toarray() / data.degree[:, None]
    parts = [data.x, mean @ data.x, mean @ mean @ data.x]
    x = np.hstack([part / np.linalg.norm(part, axis=1, keepdims=True) for part in parts])
    nearest = (x[data.part == TEST] @ x[data.part == TRAIN].T).argmax(1)
    found = guesses.Lookup(Spec("", ""), data).logits(data, data, TEST, 2).argmax(1)
    assert found.tolist() == data.y[data.part == TRAIN][nearest].tolist()


@pytest.mark.parametrize("model", ["lookup", "gat"])
def test_random_labels_are_recalled_on_seen_genes_and_never_on_unseen_ones(model):
    data = genes.held_out(tissues(), 0)
    spec = Spec(
        "toy",
        "unseen_genes",
        model=model,
        heads=(4, 4),
        width=32,
        residual_layers=2,
        lr=0.03,
        epochs=60,
    )
    record = run(spec, "cpu", data=data, resume=False).record
    seen, unseen = record["genes"][:2]
    assert (seen["nodes"], unseen["nodes"]) == (160, 40) and seen["f1"] == record["scores"]["test"]
    assert seen["auc"] > 0.95 and unseen["auc"] == pytest.approx(0.5, abs=0.12)
    flipped = replace(
        data,
        y=np.where(np.isin(data.part, (-1, 3, genes.UNSEEN_TEST))[:, None], 1 - data.y, data.y),
    )
    again = run(spec, "cpu", data=flipped, resume=False).record
    assert (again["weights"], again["scores"]) == (record["weights"], record["scores"])


def test_the_lookup_chooses_its_hops_on_validation():
    data = toy_graphs(size=300)
    wrong = replace(data, y=np.where(data.part == TEST, torch.randint(3, (300,)).numpy(), data.y))
    first, second = (
        run(Spec("toy", "transductive", model="lookup"), data=d).record for d in (data, wrong)
    )
    assert first["lookup"] == second["lookup"] and first["scores"] != second["scores"]
    assert first["lookup"]["hops"] == np.argmax(first["lookup"]["validation"])


def test_a_vote_reads_only_training_labels():
    star = undirected([(0, 1), (0, 2), (0, 3)], 5)
    y, part = (
        np.array([[0], [1], [1], [1], [0]], "f"),
        np.array([TEST, TRAIN, TRAIN, VALIDATION, TRAIN]),
    )
    graphs = replace(toy_graphs("multilabel", size=5), adjacency=star, y=y, part=part)
    votes = guesses.Vote(Spec("", ""), graphs).logits(graphs, graphs, TEST, 3).sigmoid()
    assert votes[0].item() == pytest.approx((2 + 3 * 2 / 3) / (2 + 3))
