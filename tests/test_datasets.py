"""``attncore.datasets``, and the generated graphs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from attncore import datasets
from attncore.data import catalog, generators, sampling
from attncore.data.graphs import TEST
from attncore.errors import UserError


@pytest.mark.data
def test_no_gene_lies_in_two_parts_and_each_is_tested_once():
    dataset, tested = catalog.DATASETS["ppi_unseen_genes"], 0
    gene = sampling.genes(dataset.read())
    for split in range(5):
        part = dataset.in_setting(dataset.usual, split).part
        assert len(np.unique(3 * gene + part)) == gene.max() + 1 == 4034
        tested = tested + (part == TEST)
    assert (tested == 1).all()


@pytest.mark.data
def test_scores_equal_scikit_learns():
    graphs = datasets.load("ppi_unseen_genes", 2)
    torch.manual_seed(0)
    logits = [each.y + 2 * torch.randn_like(each.y) for each in graphs]
    test = torch.cat([each.test_mask for each in graphs])
    y, out = torch.cat([each.y for each in graphs])[test], torch.cat(logits)[test]
    expected = {
        "mean AUC": roc_auc_score(y, out),
        "average precision": average_precision_score(y, out),
        "micro-F1": f1_score(y, out > 0, average="micro"),
    }
    for given in (logits, out.double().sigmoid().numpy()):
        found = datasets.evaluate("ppi_unseen_genes", given, 2)
        assert found == pytest.approx(expected) and list(found) == list(expected)


@pytest.mark.data
@pytest.mark.parametrize(
    ("name", "counts"),
    [("esol", (1128, 14991, 15428)), ("tolokers", (1, 11758, 519000))],
)
def test_published_counts(name, counts):
    graphs = catalog.DATASETS[name].read().without_loops()
    assert (graphs.num_graphs, graphs.num_nodes, graphs.adjacency.nnz // 2) == counts
    assert graphs.edge_attr is None or (graphs.edge_attr[:, :4].sum(1) == 1).all()


@pytest.mark.data
def test_resampled_citation_splits_keep_the_public_sizes():
    public, other = (datasets.load("citeseer", split) for split in (0, 1))
    assert other.y[other.train_mask].bincount().tolist() == [20] * 6
    assert (other.val_mask.sum(), other.test_mask.sum()) == (500, 1000)
    assert not torch.equal(public.test_mask, other.test_mask)


@pytest.mark.data
def test_overlap_is_test_over_training_items():
    unstated = replace(catalog.DATASETS["minesweeper"], overlaps={})
    assert catalog.overlap(unstated, "transductive") == 0.5
    assert catalog.overlap(replace(unstated, splits=1, overlaps={}), "transductive") == 0


def test_refusals():
    with pytest.raises(UserError, match="from 0 to 4"):
        datasets.load("ppi_unseen_genes", 5)
    with pytest.raises(UserError, match=r"\[1064, 8\], or \[200, 8\]"):
        datasets.evaluate("lookup", torch.zeros(7, 8))


def test_a_lookups_label_is_the_value_under_its_own_key():
    data = datasets.load("lookup", 3, keys=5, nodes=40)
    asked, key, value = data.x.split([5, 5, 8], 1)
    source, target = data.edge_index
    fits = (asked[target] * key[source]).sum(1) == 1
    assert target[fits].tolist() == list(range(40))
    assert torch.equal(value[source[fits]].argmax(1), data.y[:40])


@pytest.mark.parametrize("name", ["lookup", "anchors", "gaussians"])
def test_fewer_labels_are_among_more_and_change_nothing_else(name):
    few, more, whole = (datasets.load(name, 2, nodes=100, labels=n) for n in (12, 24, 0))
    assert [int(each.train_mask.sum()) for each in (few, more, whole)] == [12, 24, 60]
    assert (few.train_mask <= more.train_mask).all() and (more.train_mask <= whole.train_mask).all()
    for field in ("x", "edge_index", "val_mask", "test_mask"):
        assert torch.equal(few[field], whole[field])
    with pytest.raises(UserError, match="at most the 60 training nodes"):
        datasets.load(name, nodes=100, labels=61)


def test_gaussians_have_their_homophily_and_false_edges_their_share():
    graphs = generators.gaussians(0, homophily=0.8, separation=2)
    target, source = graphs.without_loops().adjacency.nonzero()
    assert (graphs.y[source] == graphs.y[target]).mean() == pytest.approx(0.8, abs=0.01)
    means = [graphs.x[graphs.y == label].mean(0) for label in (0, 1)]
    assert np.linalg.norm(means[0] - means[1]) == pytest.approx(2, abs=0.1)
    noisy = sampling.with_false_edges(graphs, 0.25, np.random.default_rng(0)).without_loops()
    assert len(source) / noisy.adjacency.nnz == pytest.approx(0.75, abs=0.005)


def test_false_edges_never_join_two_graphs():
    two = generators.gaussians(0, nodes=20).select(np.array([0, 0]))
    with pytest.raises(UserError, match="one graph, not 2"):
        sampling.with_false_edges(two, 0.25, np.random.default_rng(0))
