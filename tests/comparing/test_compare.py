"""``attncore.compare``, from data to records."""

import copy
import gc
import shutil
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_geometric import nn as pyg
from torch_geometric.data import Data

import attncore
from attncore.comparing.search import search_for
from attncore.data.batches import to_batch
from attncore.data.graphs import TEST, TRAIN, Graphs
from attncore.data.splits import MASKS
from attncore.errors import UserError
from attncore.nn.arms import ARMS
from attncore.training import by_item
from attncore.training.models import initial_model
from attncore.training.run import graphs_for
from attncore.training.spec import Spec

CPU = torch.device("cpu")
ONE = pyg.GCNConv(8, 1)
QUICK = {"splits": 2, "trials": 1, "epochs": 2}


def network():
    return attncore.datasets.load("gaussians", nodes=60)


def molecules(labels):
    torch.manual_seed(0)
    ring = torch.tensor([[0, 1, 2, 1, 2, 0], [1, 2, 0, 0, 1, 2]])
    return [Data(torch.randn(3, 4), ring, torch.randn(6, 2), y=y[None]) for y in labels]


def gat(in_channels, out_channels, width, layers):
    return pyg.GAT(in_channels, width, layers, out_channels, heads=2)


def quick_gat(in_channels, out_channels, width, layers):
    return attncore.accelerate(gat(in_channels, out_channels, width, layers))


def ending(last):
    def factory(in_channels, out_channels):
        layers = [(pyg.GCNConv(in_channels, out_channels), "x, edge_index -> x"), last]
        return pyg.Sequential("x, edge_index", layers)

    return factory


def gated(in_channels, out_channels):
    return pyg.ResGatedGraphConv(-1, out_channels)


class Bonds(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = pyg.GINEConv(nn.Linear(in_channels, out_channels), edge_dim=2)

    def forward(self, x, edge_index, edge_attr, batch):
        return pyg.global_add_pool(self.conv(x, edge_index, edge_attr), batch)


@pytest.fixture
def lookup(inline, tmp_path):
    data = attncore.datasets.load("lookup", nodes=300, keys=4)
    data = Data(data.x, data.edge_index, y=torch.where(data.x[:, :4].any(1), data.y + 10, -1))
    options = {"splits": 5, "trials": 1, "epochs": 80, "store": tmp_path}
    return partial(attncore.compare, data, arms=["none", "mean", "general"], **options)


def test_attention_wins_a_lookup_and_a_second_call_trains_nothing(lookup, inline):
    found = lookup()
    means = found.runs.groupby("model")["test"].mean()
    assert means["general"] > 0.9 and means["mean"] < 0.7 and means["none"] < 0.35
    assert found.verdict == "helps" and found.advice[0].startswith("Use general")
    assert str(found).startswith("The task is node classification, with 8 classes")
    assert "300 of 332 nodes" in found.reading[0] and "32 are marked -1" in found.reading[-1]
    assert len(inline) == 3 * 5
    again = lookup(splits=5.0, trials="1")  # as they may come from a table or a command line
    assert again.runs.equals(found.runs) and len(inline) == 3 * 5


def test_the_predictions_give_the_scores_and_the_gain(lookup, own_cache):
    found = lookup()
    rows = found.predictions.assign(right=lambda each: each["label"] == each["prediction"])
    scores = rows.groupby(["model", "split"], sort=False)["right"].mean()
    assert scores.tolist() == pytest.approx(found.runs["test"].tolist(), abs=1e-5)
    wide = rows.pivot(index=["model", "split"], columns="item", values="prediction")
    y = rows.groupby("item")["label"].first()
    theirs = attncore.gain(y, wide.loc["general"], wide.loc["mean"], metric="accuracy")
    ours = found.gain("general", "mean")
    assert len(y) == 240 and ours.gain == pytest.approx(theirs.gain, abs=1e-5)
    assert ours.high - ours.low == pytest.approx(theirs.high - theirs.low, rel=0.2)
    everything = found.predict()
    assert len(everything) == 332 and (everything["prediction"][y.index] == y).mean() > 0.9
    shutil.rmtree(own_cache)
    assert lookup().predict().equals(everything)


def test_items_that_chose_the_recipe_are_left_out_of_the_interval(inline, tmp_path):
    data, third = network(), torch.arange(60) // 20
    parts = torch.stack([third, (third + 1) % 3, torch.arange(60) % 3], 1)
    data.update({name: parts == part for name, part in MASKS.items()})
    found = attncore.compare(data, arms=["mean"], splits=3, trials=1, epochs=2, store=tmp_path)
    tested = [by_item.tested_in(record) for record in found.records["mean"]]
    assert [each and each.counts.sum() for each in tested] == [20, None, 13]
    assert found.validation["mean"] == found.runs["validation"][0]
    assert found.verdict == "unclear" and "no model with attention" in found.answer[0]


def test_no_dataset_outlives_its_call(inline, tmp_path):
    def held():
        gc.collect()
        return sum(type(each) is Graphs and each.num_nodes == 62 for each in gc.get_objects())

    data = Data(torch.randn(62, 3), torch.randint(62, (2, 200)), y=torch.randn(62))
    result = attncore.compare(data, gat, arms=["mean"], store=tmp_path, **QUICK)
    attncore.leakage(data)
    assert held() == 0 and len(result.predict()) == 62


def test_every_arm_gets_the_same_trials_and_validation_alone_chooses():
    def get(spec):
        scores = {"validation": len(spec.heads) + spec.dropout, "test": -len(spec.heads)}
        return type("R", (dict,), {"diverged": False})(metric="accuracy", scores=scores)

    search, store, tried = search_for("lookup", splits=3, trials=8), SimpleNamespace(get=get), set()
    for each in search.contenders:
        stages = list(search.stages(each, store))
        tried.add(tuple(replace(spec, score="") for _, spec in stages))
        finals = [spec for stage, spec in stages if stage == "final"]
        assert len(stages) == 8 + 3 and [spec.seed for spec in finals] == [0, 1, 2]
        assert {len(spec.heads) for spec in finals} == {12}
    assert len(tried) == 1


def test_a_space_bounds_every_trial_and_any_model_gets_as_many():
    space = replace(
        attncore.comparing.SPACES["nodes"], layers=(2, 3), widths=(8,), lr=(0.001, 0.003)
    )
    search = search_for(network(), gated, trials=20, space=space)
    ours, theirs = search.tried(search.contenders[1]), search.tried(search.contenders[-1])
    assert {(len(spec.heads), spec.width) for spec in ours} == {(2, 8), (3, 8)}
    assert (
        len(set(ours)) == len(set(theirs)) == 20 and max(spec.lr for spec in ours + theirs) <= 0.003
    )


def test_own_models_in_real_workers_with_a_twin_or_a_warning(tmp_path):
    models = {"my GAT": quick_gat, "gated": gated}
    found = attncore.compare(network(), models, store=tmp_path, jobs=1, **QUICK)
    assert list(found.gains["model"]) == [*ARMS, "my GAT", "my GAT twin", "gated"]
    assert any("Part of gated" in note for note in found.cautions)
    assert any("used again with other seeds" in note for note in found.cautions)
    assert found.runs.query("model == 'gated'")["layers"].isna().all()


@pytest.mark.parametrize("factory", [gat, quick_gat])
def test_a_twin_trains_with_uniform_weights(factory):
    search = search_for(network(), {"gat": factory}, **QUICK)
    for contender, learns in zip(search.contenders[-2:], (True, False), strict=True):
        spec = replace(*search.tried(contender), weight_decay=0)
        outcome = attncore.training.run.run(spec, "cpu", resume=False)
        after = attncore.training.checkpoints.unpack(outcome.weights)["state"]
        before = initial_model(spec, graphs_for(spec), CPU).state_dict()
        name = "network.convs.0.att_src"
        assert torch.equal(before[name], after[name]) is not learns


@pytest.mark.parametrize("metric", ["MAE", "micro-F1"])
def test_graph_tasks_with_edge_features_and_missing_labels(metric, inline, tmp_path):
    torch.manual_seed(0)
    labels = 5000 + 100 * torch.randn(30, 2) if metric == "MAE" else torch.rand(30, 2).round()
    labels[::4, 0] = torch.nan
    found = attncore.compare(molecules(labels), Bonds, store=tmp_path, **QUICK)
    assert found.metric == metric and found.runs["test"].between(0, 400).all()
    assert "Bonds" in set(found.runs["model"]) and "Each has 2 features" in found.reading[2]
    assert found.predict().shape == (30, 2) and found.predictions["label"].notna().all()


@pytest.mark.parametrize("backbone", ["block", "looped"])
@pytest.mark.parametrize("arm", ARMS)
def test_training_on_the_labels_surroundings_alone_changes_no_output(arm, backbone):
    whole = attncore.data.generators.gaussians(0, nodes=3000)
    whole = whole.with_edges(*whole.ends, np.column_stack(whole.ends).astype(np.float32))
    whole = replace(whole, part=np.where(np.arange(3000) < 3, TRAIN, TEST).astype(np.int8))
    spec = Spec("", "", model="arm", score=arm, backbone=backbone, heads=(4,), width=8)
    graphs = graphs_for(spec, whole)
    model = initial_model(spec, graphs, CPU)
    (near,) = model.part_batches(graphs, TRAIN, CPU)
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.3)
    assert len(near.x) < 1000
    assert_close(model(near), model(to_batch(graphs, TRAIN, CPU)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": 0}, "splits should be"),
        ({"trials": 10**6}, "trials should be"),
        ({"margin": -1}, "margin should be"),
        ({"metric": "MAE"}, "the metric cannot be"),
        ({"models": {"mean": gat}}, "another model is called mean"),
        ({"models": {"a": nn.Linear(2, 2)}}, "built already"),
        ({"models": {"a": lambda i, o: pyg.GCNConv(i, o + 1)}}, "a row for each node"),
        ({"models": {"a": lambda i, o: 3}}, "torch.nn.Module"),
        ({"models": {"a": lambda i, o: ONE}}, "trained already"),
        ({"models": {"a": lambda i, o: copy.deepcopy(ONE)}}, "trained already"),
        ({"models": {"a": ending(nn.Sigmoid())}}, "return logits"),
        ({"models": {"a": ending(nn.Softmax(1))}}, "return logits"),
        ({"models": {"a": ending(nn.LogSoftmax(1))}}, "leave out the final softmax"),
        ({"models": {"a": ending(nn.Embedding(3, 1))}}, r"call x.long\(\)"),
        ({"arms": ["gat"]}, "an arm cannot be 'gat'"),
        ({"arms": []}, "nothing to train"),
        ({"task": "ranking"}, "the task cannot be"),
        ({"directed": "no"}, "directed should be"),
    ],
)
def test_refusals(options, message, inline):
    with pytest.raises(UserError, match=message):
        attncore.compare(network(), **options)
    assert inline == []


def test_a_model_may_seed_itself_and_return_log_probabilities_of_classes():
    def net(in_channels, out_channels):
        torch.manual_seed(1234)
        return ending(nn.LogSoftmax(1))(in_channels, out_channels)

    assert search_for(attncore.datasets.load("lookup", nodes=60), net).contenders[-1].name == "net"


class Vandal(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.linear = nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index, edge_weight, edge_type):
        assert (
            x.any()
            and edge_index.any()
            and edge_weight.max() == 7
            and edge_type.dtype == torch.long
        )
        for each in (edge_index, edge_weight, edge_type):
            each.zero_()
        return self.linear(x.zero_())


def test_a_model_gets_the_data_as_given_and_cannot_spoil_them(inline, tmp_path):
    data = network()
    data.edge_weight, data.edge_type = data.edge_index[0] % 8.0, data.edge_index[1] % 3
    alone = attncore.compare(data, arms=["mean"], store=tmp_path / "a", **QUICK).runs
    beside = attncore.compare(data, Vandal, arms=["mean"], store=tmp_path / "b", **QUICK).runs
    assert beside["test"][:2].tolist() == alone["test"].tolist()
