import copy
import random
import re

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close
from torch_geometric import nn as pyg

from attncore import ablate, audit, uniform
from attncore.nn import GAT

RANDOM = torch.Generator().manual_seed(0)
X, EDGES = torch.randn(12, 4, generator=RANDOM), torch.randint(12, (2, 50), generator=RANDOM)


def build(ours):
    torch.manual_seed(0)
    return GAT(4, 3, 2, (2, 2)) if ours else pyg.GAT(4, 6, 2, 2, heads=2)


def zeroed(model, layer=None, head=None):
    """A copy whose scores are constant, since its attention vectors are 0."""
    twin = copy.deepcopy(model).eval()
    for name, values in twin.named_parameters():
        if "att_" in name and "bias" not in name and (layer is None or f".{layer}." in name):
            values.data[..., slice(None) if head is None else head, :] = 0
    return twin


def score(model):
    return model(X, EDGES).square().sum()


@pytest.mark.parametrize("ours", [False, True])
def test_each_trial_equals_a_model_with_those_attention_vectors_zeroed(ours):
    model = build(ours)
    baseline, frame = score(model).item(), ablate(model, score)
    trials = [(None, None), *((layer, head) for layer in (0, 1) for head in (None, 0, 1))]
    expected = pd.DataFrame(trials, columns=["layer", "head"], dtype="Int64")
    expected["value"] = [score(zeroed(model, *trial)).item() for trial in trials]
    expected["change"] = expected["value"] - baseline
    pd.testing.assert_frame_equal(frame, expected, atol=1e-4)
    assert frame["value"].nunique() == 7 and frame.attrs["baseline"] == baseline
    for trial in trials:
        with uniform(model, *trial):
            assert_close(model(X, EDGES), zeroed(model, *trial)(X, EDGES))
    assert model.training and score(model) == baseline


def test_training_inside_uniform_trains_a_mean_aggregator():
    torch.manual_seed(0)
    conv = pyg.GATConv(4, 3, add_self_loops=False, bias=False)
    (expected,) = torch.autograd.grad(
        pyg.SimpleConv("mean")(conv.lin(X), EDGES).square().sum(), conv.lin.weight
    )
    with uniform(conv):
        score(conv).backward()
    assert_close(conv.lin.weight.grad, expected)
    assert not conv.att_src.grad.any()


def test_a_shared_layer_is_numbered_by_its_calls_in_every_pass():
    conv = pyg.GATConv(4, 4)
    model = pyg.Sequential("x, e", [(conv, "x, e -> x")] * 2)
    first = conv(X, EDGES)
    with uniform(model, 1):
        outputs = [model(X, EDGES) for _ in range(2)]
    assert_close(outputs, [zeroed(conv)(first, EDGES)] * 2)


def test_every_trial_draws_the_same_random_numbers():
    def states():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()

    model, before = build(False), states()
    frame = ablate(
        model, lambda m: 0 * score(m) + torch.rand(1) + random.random() + np.random.rand()
    )
    assert not frame["change"].any() and states() == before
    own = np.random.default_rng(0)
    with pytest.raises(ValueError, match="could be noise"):
        ablate(model, lambda m: 0 * score(m) + own.random())


def test_an_evaluate_that_trains_starts_afresh_and_leaves_the_model_as_it_was():
    def tuned(model):
        score(model).backward()
        torch.optim.SGD(model.parameters(), lr=0.001).step()
        return score(model)

    model = build(False)
    before, frame = copy.deepcopy(model), ablate(model, tuned)
    assert_close(model.state_dict(), before.state_dict(), atol=0, rtol=0)
    assert all(each.grad is None for each in model.parameters())
    assert frame.attrs["baseline"] == tuned(before).item()


def test_the_other_ways_to_ablate():
    conv = pyg.GATConv(4, 3, heads=2, bias=False)
    halves = conv(X, EDGES).square().view(-1, 2, 3).sum((0, 2)).tolist()
    assert ablate(conv, score, "zero")["value"].tolist() == pytest.approx([0, 0, *halves[::-1]])
    doubled = ablate(conv, score, lambda att: 2 * att.weights)
    assert doubled["value"][0] == pytest.approx(4 * sum(halves))
    with pytest.raises(ValueError, match="choose from uniform, zero, shuffle"):
        ablate(conv, score, "mean")


def text_of(report, path, ablation):
    page = report.save(path / "a.html", ablation=ablation).read_text("utf-8")
    return " ".join(re.sub("<[^>]*>", " ", page).split())


def distance_from(model):
    """A loss that is lowest for the model as it is."""
    best = model(X, EDGES).detach()
    return lambda model: 1 + 100 * (model(X, EDGES) - best).norm()


@pytest.mark.parametrize(
    ("offset", "higher_is_better", "answer", "words"),
    [
        (0, False, "Yes: the model relies on its attention.", "the RMSE (lower is better) goes"),
        (0, True, "No: the model does not rely on its attention.", "That is better."),
        (0, None, "Yes: the model&#39;s score depends on its attention.", "higher_is_better"),
        (1e6, False, "No: the model does not rely on its attention.", "within 2%"),
    ],
)
def test_the_page_says_yes_or_no(tmp_path, offset, higher_is_better, answer, words):
    model = build(False)
    loss = distance_from(model)
    frame = ablate(
        model, lambda m: offset + loss(m), name="RMSE", higher_is_better=higher_is_better
    )
    text = text_of(audit(model, X, EDGES), tmp_path, frame)
    assert text.index(answer) < text.index(words) < text.index("attncore.compare")
    assert ("Try a plain average in layers 1 and 2" in text) == answer.startswith("No")
    heads = frame.dropna().sort_values("change", ascending=bool(higher_is_better), kind="stable")
    places = [text.index(f"layer {r.layer + 1}, head {r.head + 1} ") for r in heads.itertuples()]
    assert places == sorted(places) or offset


@pytest.mark.parametrize("failed", [torch.nan, torch.inf])
@pytest.mark.parametrize("higher_is_better", [True, False, None])
def test_a_trial_with_no_score_says_neither_yes_nor_no(tmp_path, failed, higher_is_better):
    model = build(False)
    loss = distance_from(model)
    frame = ablate(
        model, lambda m: 1 if loss(m) == 1 else failed, "uniform", "R2", higher_is_better
    )
    text = text_of(audit(model, X, EDGES), tmp_path, frame)
    assert "Unknown: the model gives no score" in text
    assert not re.search("Yes|No:|plain average|matter most|is better\\.|nan%", text)


def test_only_heads_that_do_harm_are_said_to_matter(tmp_path):
    conv = pyg.GATConv(4, 3, heads=4, bias=False)
    worth = torch.tensor([0.0, 1, -1, 0]).repeat_interleave(3)
    report, flat = audit(conv, X, EDGES), conv(X, EDGES).square().sum(0).detach()
    frame = ablate(
        conv, lambda m: 1 + m(X, EDGES).square().sum(0) / flat @ worth, "zero", None, True
    )
    listed = re.search("matter most:(.*)The other heads", text_of(report, tmp_path, frame))[1]
    assert re.findall(r"head \d", listed) == ["head 2"]
    assert "matter most" not in text_of(report, tmp_path, ablate(conv, lambda m: 0 * score(m) + 1))


def test_the_advice_keeps_a_near_uniform_layer_that_the_score_needs(tmp_path):
    model = build(False)
    for name, values in model.named_parameters():
        values.data *= 0.1 if "att_" in name else 1
    report = audit(model, X, EDGES)
    assert "Try a plain average" in text_of(report, tmp_path, None)
    assert "plain average" not in text_of(report, tmp_path, ablate(model, distance_from(model)))


def test_a_page_never_says_every_head_of_a_part(tmp_path):
    model = pyg.GPSConv(4, pyg.GATConv(4, 4), attn_type="performer").eval()
    with pytest.warns(UserWarning, match="left as it is"):
        frame = ablate(model, score)
    text = text_of(audit(model, X, EDGES), tmp_path, frame)
    assert "With the heads that could be read" in text and "With every head" not in text


def test_another_models_ablation_is_refused(tmp_path):
    model = build(False)
    frame = ablate(model, score)
    audit(audit(model, X, EDGES).layers).save(tmp_path / "a.html", ablation=frame.round(3))
    for other in (zeroed(model), build(True)):
        with pytest.raises(ValueError, match="another model"):
            audit(other, X, EDGES).save(tmp_path / "a.html", ablation=frame)
    with pytest.raises(ValueError, match="whole frame"):
        audit(model, X, EDGES).save(tmp_path / "a.html", ablation=frame[1:])


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"layers": [0, 2]}, "no layer 2 .* 1 is 'convs.1'"),
        ({"layers": "conv"}, "no layer 'conv'"),
        ({"heads": 2}, "no head 2"),
        ({"layers": -1}, "counted from 0"),
        ({"heads": [0.5]}, "counted from 0"),
    ],
)
def test_a_wrong_choice_is_named(choice, message):
    model = build(False)
    with pytest.raises(ValueError, match=message), uniform(model, **choice):
        model(X, EDGES)


def test_nothing_to_ablate_and_no_number():
    plain = pyg.SimpleConv()
    with pytest.raises(ValueError, match="no attention layer"):
        ablate(plain, score)
    with pytest.warns(UserWarning, match="no attention layer"), uniform(plain):
        score(plain)
    with pytest.raises(TypeError, match="one number"):
        ablate(build(False), lambda model: model(X, EDGES))
