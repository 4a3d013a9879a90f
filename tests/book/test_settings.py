"""The datasets and the paper's settings of them, against the paper's counts."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import connected_components
from support import toy_graphs

from attncore import Attention, metrics
from attncore.book_code import experiments
from attncore.data import catalog
from attncore.data.catalog import DATASETS
from attncore.data.graphs import TEST, TRAIN, VALIDATION
from attncore.lab import paper
from attncore.runs.store import published_dir

sizes, walks = experiments().sizes, experiments().walks
PARTS = (TRAIN, VALIDATION, TEST)
_CEP_SPLIT = [f"{p} {n}" for p in ("train", "validation", "test") for n in ("nodes", "edges")]
NOT_AS_IN_THE_PAPER = {"cora": ["validation nodes"], "cep": _CEP_SPLIT}


def marked(name, *more):
    """The large sets of molecules take a minute to read."""
    return pytest.param(name, *more, marks=[pytest.mark.slow] if name in ("cep", "hiv") else [])


@pytest.mark.data
@pytest.mark.parametrize("dataset", [marked(each) for each in paper.PAPER_DATASETS])
def test_counts_equal_the_papers_and_the_published_ones(dataset, monkeypatch):
    monkeypatch.setattr(sizes, "_OVERLAP_SEEDS", 1)
    found = sizes.count(DATASETS[dataset])
    table = "table6" if dataset in paper.CITATION else "table7"
    for row, count in found["counts"].items():
        if row not in NOT_AS_IN_THE_PAPER.get(dataset, ()):
            quoted = paper.quoted(table, {"measure": row, "dataset": dataset})[0]
            assert count == pytest.approx(quoted, abs=0.05), row
    stored = json.loads((published_dir() / dataset / "statistics.json").read_text())
    for values in stored.get("walks", {}).values():
        del values[1:]
    assert found | {"data": ""} == stored | {"data": ""}  # a copy of PPI may order its nodes anew


@pytest.mark.data
@pytest.mark.parametrize("dataset", paper.CITATION)
def test_uniform_attention_is_as_far_from_gcn_as_the_papers_near_uniform_one(dataset):
    graphs = DATASETS[dataset].read()
    edges = torch.tensor(np.array(graphs.adjacency.nonzero())).flip(0)
    att = Attention(edges, 1 / torch.tensor(graphs.degree)[edges[1], None], graphs.num_nodes)
    expected = paper.quoted("table2", {"measure": "discrepancy_gcn", "dataset": dataset})[0]
    assert float(metrics.discrepancy(att, "gcn").mean()) == pytest.approx(expected, abs=5e-4)


@pytest.mark.data
@pytest.mark.parametrize(
    ("dataset", "setting", "shares"),
    [
        ("ppi", "transductive_5", (0.05, 0.18, 0.77)),
        ("ppi", "transductive_79", (0.79, 0.11, 0.10)),
        marked("cep", "inductive", (0.6, 0.2, 0.2)),
    ],
)
def test_random_splits(dataset, setting, shares):
    first, again, other = (DATASETS[dataset].in_setting(setting, seed).part for seed in (0, 0, 1))
    assert np.bincount(first) / len(first) == pytest.approx(shares, abs=0.001)
    assert (first == again).all() and (first != other).any()


@pytest.mark.data
def test_inductive_citation_graphs():
    graphs = DATASETS["cora"].in_setting("inductive", 0)
    assert [len(graphs.holding(part)) for part in PARTS] == [72, 24, 24]
    assert np.diff(graphs.ptr).max() == 100


@pytest.mark.data
@pytest.mark.parametrize("dataset", [marked(each) for each in ["citeseer", "ppi", "cep", "hiv"]])
def test_meta_samples(dataset):
    graphs = DATASETS[dataset].in_setting("meta", 0)
    assert [len(graphs.holding(part)) for part in PARTS] == [288, 96, 96]
    assert graphs.graph_level or set(np.diff(graphs.ptr)) <= set(range(20, 31))
    assert dataset != "hiv" or graphs.y.mean() == 0.5


def test_a_walk_is_connected_and_keeps_only_edges_that_it_walked():
    graphs = toy_graphs(size=60)
    nodes, pairs = walk = walks.random_walk(graphs, 0, 30, np.random.default_rng(0))
    sample = walks.from_walks(graphs, [walk], np.array([TRAIN]))
    assert len(set(nodes)) == 30 and connected_components(sample.adjacency)[0] == 1
    assert graphs.adjacency.toarray()[tuple(nodes[pairs].T)].all()
    assert sample.adjacency.nnz < graphs.adjacency[nodes][:, nodes].nnz


@pytest.mark.data
def test_coras_split_of_2019_is_the_same_graph_with_other_labelled_nodes():
    old, public = (DATASETS["cora"].in_setting(name, 0) for name in ("split_2019", "transductive"))
    assert sorted(old.degree) == sorted(public.degree) and old.x.sum() == public.x.sum()
    assert np.bincount(old.y[old.part == TRAIN]).tolist() == [14, 11, 41, 28, 21, 8, 17]
    assert np.bincount(old.part[old.part >= 0]).tolist() == [140, 300, 1000]


@pytest.mark.data
def test_a_held_out_gene_has_no_training_or_validation_label():
    graphs = DATASETS["ppi"].in_setting("unseen_genes", 1)
    rows = np.hstack([graphs.x, graphs.y])

    def genes(*parts):
        return {row.tobytes() for row in rows[np.isin(graphs.part, parts)]}

    assert not genes(
        experiments().genes.UNSEEN_TEST, experiments().genes.UNSEEN_VALIDATION
    ) & genes(TRAIN, VALIDATION)
    assert genes(TEST, VALIDATION) <= genes(TRAIN)
    assert len(genes(TRAIN)) / len(genes(-1, TRAIN)) == pytest.approx(0.8, abs=0.01)


@pytest.mark.data
@pytest.mark.parametrize("name", ["actor", "chameleon_filtered", "ppi_unseen_genes", "esol"])
def test_the_stated_overlaps_are_those_of_the_data(name):
    dataset = DATASETS[name]
    for setting in {dataset.usual, dataset.resampled}:
        measured = catalog.overlap(replace(dataset, overlaps={}), setting)
        assert measured == pytest.approx(dataset.overlaps[setting], abs=0.02)


def test_no_chapter_needs_the_data_for_an_overlap():
    assert [name for name, each in DATASETS.items() if set(each.settings) - {*each.overlaps}] == []
