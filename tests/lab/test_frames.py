import json

import pandas as pd
import pytest
import torch
from chapter_support import doctored
from support import ROOT
from torch_geometric.data import Batch

import attncore
from attncore.errors import UserError
from attncore.lab import select
from attncore.lab.paper import paper_spec
from attncore.runs.store import published_dir


@pytest.fixture(scope="module")
def study():
    return attncore.open_study("static_attention", datasets="cora,hiv", seeds=2)


def test_the_frames_hold_the_raw_records(study):
    lines = (
        (published_dir() / f"{paper_spec('cora', score='dot').group}.jsonl")
        .read_text()
        .splitlines()
    )
    (raw,) = [run for run in map(json.loads, lines) if run["spec"]["seed"] == 1]
    mine = "dataset == 'cora' and score == 'dot' and seed == 1"
    (run,) = study.runs.query(mine).itertuples()
    assert len(study.runs) == 2 * 3 * 2
    assert (run.key, run.test, run.epochs) == (
        raw["key"],
        raw["scores"]["test"],
        raw["training"]["last_epoch"],
    )
    heads = study.heads.query(f"{mine} and state == 'untrained' and layer == 0")
    assert heads["entropy"].tolist() == raw["attention"]["untrained"][0]["entropy"]
    assert study.curves.query(mine)["loss"].tolist() == raw["training"]["curve"]["loss"]
    shares = study.edge_shares.query(f"{mine} and rule == 'top_k'")
    assert shares["edge_share"].tolist() == raw["edge_shares"]["top_k"]


@pytest.mark.parametrize(
    "choose",
    [
        lambda study: select(study.runs, datset="cora"),
        lambda study: study.model(datset="cora"),
        lambda study: study.table(study.runs, "datset", values="test"),
        lambda study: study.table(study.runs, "dataset", values="tset"),
    ],
)
def test_a_misspelt_label_is_an_error(study, choose):
    with pytest.raises(UserError, match="cannot be"):
        choose(study)


def test_frames_are_plain(study):
    frames = [study.runs, study.plan, study.heads, study.layers, study.curves, study.costs]
    assert {type(frame) for frame in frames} == {pd.DataFrame}


def test_records_lists_a_folder_whatever_planned_it(tmp_path):
    assert attncore.records(tmp_path).empty
    (tmp_path / "cora").mkdir()
    lines = (ROOT / "tests" / "released" / "format_1.jsonl").read_text()
    (tmp_path / "cora" / "any.jsonl").write_text(lines)
    raw = {each["key"]: each for each in map(json.loads, lines.splitlines())}
    found = attncore.records(tmp_path).set_index("key")
    assert found["record"].to_dict() == raw
    assert found["test"].to_dict() == {key: each["scores"]["test"] for key, each in raw.items()}
    with pytest.raises(UserError, match="there is no folder"):
        attncore.records(tmp_path / "absent")


def test_a_diverged_run_has_a_row_and_no_score():
    def change(spec, fields):
        if spec.seed == 0:
            fields["training"]["stopped"] = "diverged"
            del fields["scores"], fields["attention"]

    study = doctored("static_attention", change, datasets="cora", scores="dot", seeds=3)
    assert (
        study.runs["test"].isna().tolist()
        == study.runs["diverged"].tolist()
        == [True, False, False]
    )
    assert set(study.heads["seed"]) == {1, 2}


def test_labels_that_fit_several_runs_say_what_else_to_give(study):
    with pytest.raises(UserError, match="3 runs have those labels; choose also by score"):
        study.model(dataset="cora")


@pytest.mark.data
def test_the_model_behind_a_published_row_is_retrained_once(study, own_cache, capsys):
    model, (graph,) = study.model(dataset="cora", score="concat", seed=1)
    right = model(graph).argmax(1) == graph.y
    (run,) = study.runs.query("dataset == 'cora' and score == 'concat' and seed == 1").itertuples()
    assert right[graph.test_mask].double().mean() == pytest.approx(run.test, abs=0.002)
    assert len(attncore.capture(model, graph.x, graph.edge_index)) == 2
    said = capsys.readouterr().err
    assert "retraining" in said and ("within tolerance" in said or "bit for bit" in said)
    study.model(key=run.key)
    assert "retraining" not in capsys.readouterr().err


def test_a_students_model_of_graph_labels_gives_its_recorded_scores(tmp_path, own_cache, inline):
    from torch_geometric.data import Data

    def graphs():
        return [
            Data(x := torch.randn(9, 2), torch.randint(9, (2, 40)), y=x.mean()) for _ in range(20)
        ]

    study = attncore.open_study(
        "sparsify_pubmed", datasets=graphs, seeds=1, k=1, epochs=2, heads=1, store=tmp_path
    )
    (run,) = study.runs.query("method == 'top_k'").itertuples()
    model, found = study.model(method="top_k")
    test = Batch.from_data_list([graph for graph in found if graph.test_mask])
    assert float((model(test) - test.y).abs().mean().detach()) == pytest.approx(run.test, 1e-4)
    test.edge_index = test.kept_edge_index
    assert float((model(test) - test.y).abs().mean().detach()) == pytest.approx(
        run.test_sparse, 1e-4
    )
