"""The chapters' prose and tables follow their records, whose scores we set."""

import pytest
from chapter_support import doctored, read_through


def test_a_sparsifier_is_set_against_each_rival_on_the_graphs_that_it_is_judged_on(tmp_path):
    sparse = {"top_k": 0.9, "untrained": 0.8, "redrawn": 0.7, "local_degree": 0.95}

    def change(spec, fields):
        method = spec.sparsifier and spec.sparsifier.method
        noise = (spec.seed - 1) / 1000 if method == "top_k" else 0
        fields["scores"].update(test=0.1, test_sparse=sparse.get(method, 0.5) + noise)

    study = read_through(doctored("control_training", change, datasets="ppi"))
    assert (study.glued["untrained"], study.glued["pubmed"]) == ("0.800", "(not run)")
    assert "an untrained GAT chooses as well on PPI" in study.unmet
    assert "a new untrained GAT for each graph does worse" not in study.unmet
    leads = study.exhibit("leads")
    assert "| local degree | **-0.050**" in leads.markdown()
    assert "<small>published -0.004</small>" in leads.markdown()
    csv = leads.save(tmp_path / "a.csv").read_text()
    assert "\nan untrained GAT for each graph,PPI,0.2," in csv
    assert "local degree & $-$0.050 (" in leads.save(tmp_path / "a.tex").read_text()


@pytest.mark.parametrize(
    ("metric", "twin", "needed"),
    [("accuracy", 0.4, "Cora"), ("accuracy", 0.6, "none"), ("MAE", 0.6, "Cora")],
)
def test_a_gat_needed_its_weights_if_they_lower_the_error(metric, twin, needed):
    def change(spec, fields):
        fields["metric"] = metric
        fields["scores"]["test"] = twin if spec.score == "uniform" else 0.5

    study = doctored("control_uniform", change, datasets="cora", seeds=3)
    assert read_through(study).glued["needed"] == needed


@pytest.mark.parametrize(("lookup", "holds"), [(0.91, True), (0.89, False)])
def test_the_lookup_is_set_against_the_best_gat(lookup, holds):
    def change(spec, fields):
        gat = 0.9 if spec.score == "gatv2" else 0.5
        fields["scores"]["test"] = lookup if spec.model == "lookup" else gat

    study = read_through(doctored("control_genes", change, datasets="ppi"))
    assert study.glued["best_gat"] == "0.900"
    assert ("copying labels beats the best GAT on PPI" not in study.unmet) == holds


def test_the_first_pages_findings_are_marked_when_the_records_turn():
    def change(spec, fields):
        method = spec.sparsifier and spec.sparsifier.method
        score = 0.5 if spec.model == "lookup" or method == "untrained" else 0.9
        fields["scores"].update(test=score, test_sparse=score)

    study = read_through(doctored("introduction", change, datasets="ppi"))
    assert {
        "copying labels beats the best GAT on PPI",
        "half of the edges are enough on thinned test graphs, and not on whole ones",
        "an untrained GAT chooses as well on PPI",
    } <= set(study.unmet)
    assert "From 0 runs" not in study.exhibit("overview_genes").small_print()


def test_the_explorers_untrained_attention_is_that_of_the_trained_run_before_training():
    heads = doctored("explorer", seeds=1).heads.query("method == 'whole'")
    before = heads.query("variant == '' and state == 'untrained'")["discrepancy_uniform"]
    frozen = heads.query("variant == 'untrained' and state == 'trained'")["discrepancy_uniform"]
    assert len(before) > 100 and frozen.tolist() == pytest.approx(before.tolist(), abs=1e-4)
