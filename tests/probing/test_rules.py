"""The three rules of a probe, over masks, shapes and precisions.

No edit changes nothing; an edit reaches every row; and what a mask barred stays barred.
"""

import copy
import random
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.testing import assert_close
from torch_geometric.nn import GATConv, MessagePassing
from torch_geometric.utils import softmax as edge_softmax

from attncore import ablate, capture, faithfulness, intervene, uniform, watch
from attncore.probing import interception
from attncore.probing.readers.dot_product import read_dot_product

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
attend = F.scaled_dot_product_attention


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Layer(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def same(att):
    return att.weights


def products(q, k):
    return q @ k.mT * q.shape[-1] ** -0.5


def term(hears, fill, like):
    return torch.zeros_like(hears, dtype=like.dtype).masked_fill(~hears, fill)


def windowed(q, k, v, hears, fill, added):
    scores = products(q, k).flatten(0, 1) + added.expand(*q.shape[:2], -1, -1).flatten(0, 1)
    return scores.view(*q.shape[:3], -1).softmax(-1) @ v


def assigned(q, k, v, hears, fill, added):
    scores = products(k, q)
    scores[~hears.mT.expand_as(scores)] = fill
    return (scores.mT.float() - scores.mT.amax(-1, keepdim=True)).softmax(-1).to(v.dtype) @ v


def over_edges(q, k, v, hears, fill, added):
    graphs, heads, nodes, _ = q.shape
    edges = torch.block_diag(*torch.ones(graphs, nodes, nodes)).nonzero().T.flip(0)
    scores = (products(q, k) + added).permute(0, 2, 3, 1).reshape(-1, heads)
    weights = edge_softmax(scores.float(), edges[1]).to(v.dtype)
    return weights.view(graphs, nodes, nodes, heads).permute(0, 3, 1, 2) @ v


def multi_head(need_weights):
    def way(q, k, v, hears, fill, added):
        heads, eye = q.shape[1], torch.eye(q.shape[1] * q.shape[3], dtype=q.dtype)
        out, _ = F.multi_head_attention_forward(
            *(x.permute(2, 0, 1, 3).flatten(2) for x in (q, k, v)),
            *(len(eye), heads, eye.repeat(3, 1), None, None, None, False, 0.0, eye, None),
            need_weights=need_weights,
            attn_mask=added.expand(*q.shape[:3], -1).flatten(0, 1),
        )
        return out.unflatten(2, (heads, -1)).permute(1, 2, 0, 3)

    return way


def by_hand(masked):
    return lambda q, k, v, *mask: masked(products(q, k), *mask).softmax(-1) @ v


ANY_SHAPE = {
    "fused, boolean": lambda q, k, v, hears, fill, added: attend(q, k, v, hears),
    "fused, added": lambda q, k, v, hears, fill, added: attend(q, k, v, added),
    "multi-head": multi_head(False),
    "multi-head, with weights": multi_head(True),
}
SQUARE = {
    "added": by_hand(lambda s, hears, fill, added: added + s),
    "subtracted": by_hand(lambda s, hears, fill, added: s - added.neg()),
    "filled": by_hand(lambda s, hears, fill, added: s.masked_fill_(~hears, fill)),
    "where": by_hand(lambda s, hears, fill, added: s.where(hears, fill * torch.ones_like(s))),
    "windowed": windowed,
    "assigned": assigned,
    "over edges": over_edges,
}


def drawn_mask(rng, graphs, heads, targets, sources):
    """True where a target hears a source. Each hears the first, at least."""
    i, j = torch.arange(targets)[:, None], torch.arange(sources)
    lengths = torch.randint(1, sources + 1, (graphs, 1, 1, 1))
    kinds = {
        "causal": j <= i,
        "window": (i - j).abs() <= 1,
        "padded keys": j < lengths,
        "padded and causal": (j < lengths) & (j <= i),
        "readout": (j < sources - 1).expand(graphs, 1, targets, -1),
        "any": torch.rand(graphs, 1, targets, sources) < 0.5,
        "by head": torch.rand(graphs, heads, targets, sources) < 0.5,
    }
    return torch.atleast_2d(rng.choice(list(kinds.values())) | (j == 0))


@pytest.mark.parametrize("way", [*ANY_SHAPE, *SQUARE])
def test_the_rules_hold_for_any_mask(way):
    for seed in range(25):
        rng, layer = random.Random(f"{way} {seed}"), Layer((ANY_SHAPE | SQUARE)[way])
        dtype = rng.choice([torch.float32, torch.float64, torch.bfloat16, torch.float16])
        graphs, heads, targets = rng.randint(1, 3), rng.randint(1, 3), rng.randint(2, 7)
        sources = targets if way in SQUARE else rng.choice([targets, rng.randint(2, 7)])
        fill = rng.choice([-100.0, -1e3, -1e4, torch.finfo(dtype).min, -torch.inf])
        # Under a deep mask, sharp scores lie far below the -100 of a shallow one, and are open.
        sharp = rng.choice([1, 3 if fill > -5e3 else 150])
        q = (sharp * torch.randn(graphs, heads, targets, 4)).to(dtype)
        k, v = torch.randn(2, graphs, heads, sources, 4).to(dtype)
        hears = drawn_mask(rng, graphs, heads, targets, sources)
        inputs = q, k, v, hears, fill, term(hears, fill, q)
        close = {"atol": 16 * torch.finfo(dtype).eps + 1e-6 * sharp, "rtol": 0}
        close["msg"] = lambda words, seed=seed: f"seed {seed}: {words}"

        plain = layer(*inputs)
        with watch(layer):
            assert torch.equal(layer(*inputs), plain)
        with intervene(layer, same):
            assert_close(layer(*inputs), plain, **close)
        with intervene(layer, lambda att: 0 * att.weights):
            assert_close(layer(*inputs), 0 * plain, **close)
        with uniform(layer):
            mean = (hears / hears.sum(-1, keepdim=True).double()) @ v.double()
            assert_close(layer(*inputs), mean.expand_as(plain).to(dtype), **close)
        with intervene(layer, "shuffle"):  # each source sends 1 to itself, so these are the weights
            sent = torch.eye(sources, 4, dtype=dtype).expand_as(v)
            weights = layer(q, k, sent, *inputs[3:])[..., :sources]
            barred = ~hears.expand(graphs, heads, targets, sources)[..., :4]
            assert weights[barred].abs().sum() < 1e-6


@pytest.mark.parametrize("way", ["fused, added", "multi-head, with weights", "added", "over edges"])
def test_a_row_that_a_finite_mask_lowers_whole_is_edited_but_not_counted(way):
    (q, k, v), hears = torch.randn(3, 1, 2, 4, 4), torch.tensor([[1], [0], [1], [1]]).bool()
    layer, inputs = (
        Layer((ANY_SHAPE | SQUARE)[way]),
        (hears, -100, term(hears.expand(4, 4), -100, q)),
    )
    assert capture(layer, q, k, v, *inputs)[0].degree.tolist() == [4, 0, 4, 4]
    with uniform(layer):
        assert_close(layer(q, k, v, *inputs), v.mean(2, keepdim=True).expand_as(v))


@pytest.mark.parametrize("fused", [False, True])
def test_a_bias_bars_nothing_and_a_mask_within_it_does(fused):
    (q, k, v), places = torch.randn(3, 1, 1, 40, 4), torch.arange(40)
    bias, hears = -5.0 * (places[:, None] - places).abs(), places <= places[:, None]
    layer = Layer(lambda m: attend(q, k, v, m) if fused else (products(q, k) + m).softmax(-1) @ v)
    assert capture(layer, bias)[0].edge_index.shape[1] == 40 * 40
    for mask in bias + term(hears, -1e4, q), bias / 40 + term(hears, -100, q):
        assert capture(layer, mask)[0].edge_index.shape[1] == hears.sum()


def test_far_clusters_are_the_layers_opinion_and_no_mask():
    x = torch.randn(6, 2) + torch.tensor([[0], [0], [0], [20], [20], [20]])
    layer = Layer(lambda x: (-torch.cdist(x, x).square()).softmax(1) @ x)
    with uniform(layer):
        assert_close(layer(x), x.mean(0).expand(6, 2))


@pytest.mark.parametrize(
    ("sources", "options", "edges"),
    [
        (5, {"attn_mask": causal_lower_right(5, 5)}, 15),
        (8, {"attn_mask": causal_lower_right(5, 8)}, 30),
        (8, {"attn_mask": causal_upper_left(5, 8)}, 15),
        (5, {"attn_mask": torch.arange(5).expand(5, 5) != 1, "is_causal": True}, 11),
    ],
)
def test_causal_masks_in_their_other_forms(sources, options, edges):
    q, (k, v) = torch.randn(1, 2, 5, 4), torch.randn(2, 1, 2, sources, 4)
    layer = Layer(lambda q: attend(q, k, v, **options))
    assert capture(layer, q)[0].edge_index.shape[1] == edges
    with uniform(layer):
        found = layer(q)
    assert_close(found, layer(0 * q))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("mixed", [False, True])
def test_sharp_scores_are_not_rounded_to_half_precision(dtype, mixed):
    q, k, v = torch.randn(3, 2, 2, 32, 16).to(torch.float32 if mixed else dtype)
    layer = Layer(lambda: attend(9 * q, 9 * k, v))
    with torch.autocast("cpu", dtype, enabled=mixed):
        with intervene(layer, same):
            found = layer()
        assert_close(found, layer(), atol=4 * torch.finfo(dtype).eps, rtol=0)


@pytest.mark.parametrize(("targets", "sources"), [(0, 3), (3, 0), (0, 0)])
def test_no_targets_or_no_sources(targets, sources):
    q, k, layer = torch.randn(2, 2, targets, 4), torch.randn(2, 2, sources, 4), Layer(attend)
    with uniform(layer):
        assert torch.equal(layer(q, k, k), torch.zeros_like(q))


def test_a_reading_that_differs_from_the_function_is_refused(monkeypatch):
    def reader(call, fused, q, k, v):
        return read_dot_product(call, lambda *args: fused(*args, scale=1.0), q, k, v)

    monkeypatch.setitem(interception._READERS, attend, reader)
    with pytest.raises(RuntimeError, match="does not give PyTorch's result"):
        capture(Layer(attend), *torch.randn(3, 1, 2, 5, 4))


def without_queries(model):
    twin = copy.deepcopy(model)
    for each in twin.modules():
        if isinstance(each, nn.MultiheadAttention):
            each.in_proj_weight.data[: each.embed_dim] = each.in_proj_bias.data[
                : each.embed_dim
            ] = 0
    return twin


@pytest.mark.parametrize("seed", range(40))
def test_pytorchs_layers_give_their_own_output_on_every_path(seed):
    rng, heads = random.Random(seed), [2, 4, 2, 3][seed % 4]
    torch.manual_seed(seed)
    dtype = rng.choice([torch.float32, torch.float32, torch.float64, torch.bfloat16])
    options = {"norm_first": rng.random() < 0.3, "activation": rng.choice(["relu", "gelu"])}
    model = nn.TransformerEncoderLayer(12, heads, 8, batch_first=True, **options)
    x, padding = torch.randn(3, 6, 12).to(dtype), torch.arange(6) >= torch.tensor([[5], [2], [4]])
    pairs = rng.choice([None, None, torch.ones(6, 6).triu(1).bool(), -torch.rand(6, 6).triu(1)])
    padding = rng.choice([padding, padding, None])
    if pairs is not None and pairs.is_floating_point():
        pairs, padding = pairs.to(dtype), None
    inputs, kind = (x, pairs, padding), rng.choice(["attention", "layer", "encoder", "encoder"])
    if kind == "attention":
        model, inputs = model.self_attn, (x, x, x, padding, rng.random() < 0.5, pairs, seed % 2 > 0)
    elif kind == "encoder":
        nested = heads % 2 == 0 and not options["norm_first"]
        model = nn.TransformerEncoder(model, 2, nn.LayerNorm(12), enable_nested_tensor=nested)
        if seed % 3 == 0:  # the attention then gets the nested tensor itself
            model.layers[1].register_forward_hook(lambda *_: None)
    for each in model.parameters():
        each.data.normal_(0, 0.4)
    model, close = model.to(dtype).eval(), {"atol": 30 * torch.finfo(dtype).eps + 1e-6, "rtol": 0}
    twin = without_queries(model)
    with rng.choice([torch.no_grad, torch.inference_mode, nullcontext])():
        plain = model(*inputs)
        with watch(model) as seen:
            assert_close(model(*inputs), plain, atol=0, rtol=0)
        with intervene(model, same):
            assert_close(model(*inputs), plain, **close)
        if pairs is None or pairs.dtype == torch.bool:
            with uniform(model):
                assert_close(model(*inputs), twin(*inputs), **close)
    nodes = [att.num_nodes for att in seen.audit().layers]
    assert nodes == [18 if padding is None else 11] * (1 + (kind == "encoder")) and not seen.unread


def test_the_baseline_is_an_encoders_own_score_although_its_padded_rows_count():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1).eval()
    x, padding = torch.randn(2, 5, 4), torch.arange(5) >= torch.tensor([[5], [1]])
    score = torch.no_grad()(lambda m: m(x, src_key_padding_mask=padding).abs().mean().item())
    frame = ablate(model, score)
    assert frame.attrs["baseline"] == score(model)
    assert frame["value"][0] == pytest.approx(score(without_queries(model)))


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("batch_first", [False, True])
def test_padding_is_not_counted_whichever_mask_gives_it(need_weights, batch_first):
    layer, x = nn.MultiheadAttention(4, 2, batch_first=batch_first), torch.randn(5, 5, 4)
    padding = torch.arange(5) >= torch.tensor([[5], [2], [4], [1], [3]])
    pairs = padding[:, None].expand(5, 5, 5).repeat_interleave(2, 0)
    (expected,) = capture(layer, x, x, x, padding, need_weights)
    (found,) = capture(layer, x, x, x, None, need_weights, pairs)
    assert found.num_nodes == 15 and torch.equal(found.edge_index, expected.edge_index)
    assert_close(found.weights, expected.weights)
    assert capture(layer, x, x, x, None, need_weights, pairs[2])[0].num_nodes == 25  # a shared one


def test_an_edit_gets_the_rows_that_look_like_padding_last():
    (q, k, v), hears = (
        torch.randn(3, 2, 1, 4, 4),
        torch.arange(4) < torch.tensor([[[[3]]], [[[2]]]]),
    )
    layer, given = Layer(lambda: attend(q, k, v, hears)), []
    (saved,) = capture(layer)
    with intervene(layer, lambda att: given.append(att) or att.weights):
        layer()
    assert saved.num_nodes == 5 and torch.equal(given[0].edge_index[:, :13], saved.edge_index)
    assert given[0].degree.tolist() == [3, 3, 3, 2, 2, 3, 2, 2]
    with pytest.warns(UserWarning, match="padding"), intervene(layer, lambda _: saved.weights):
        found = layer()
    assert_close(found, layer())
    last_row = faithfulness(layer, lambda model: model()[:, :, -1].square().sum(), [0.5])
    assert (last_row["change"].abs() > 1e-3).all()


@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
@pytest.mark.parametrize("cross", [False, True])
def test_nested_inputs_are_read_graph_by_graph(layout, cross):
    queries = [torch.randn(n, 2, 8) for n in (3, 1, 5)]
    keys = [torch.randn(n, 2, 8) for n in (2, 4, 5)] if cross else queries
    q = torch.nested.nested_tensor(queries, layout=layout)
    k = torch.nested.nested_tensor(keys, layout=layout) if cross else q

    def turned(x):
        return x.transpose(1, 2) if layout == torch.jagged else x.transpose(1, 2).contiguous()

    layer = Layer(lambda q, k: q + turned(attend(turned(q), turned(k), turned(k))))
    (att,) = capture(layer, q, k)
    alone = [
        products(a.transpose(0, 1), b.transpose(0, 1)) for a, b in zip(queries, keys, strict=True)
    ]
    assert_close(att.weights, torch.cat([each.softmax(2).flatten(1).T for each in alone]))
    assert (att.num_nodes, att.num_sources) == (9, 11 if cross else None)
    with uniform(layer):
        found = layer(q, k).unbind()
    assert_close(list(found), [a + b.mean(0) for a, b in zip(queries, keys, strict=True)])


def test_following_masks_disturbs_no_other_computation():
    def work():
        labels, x = torch.arange(6), torch.arange(6.0)
        labels[labels > 3] = -100
        x = x.masked_fill(x > 3, -100).view(2, 3).T
        x += torch.tensor([0, -200])
        mapped = torch.vmap(lambda row: row + row.masked_fill(row > 0, -100))(x)
        parts = torch.cat(x.split(1)[::-1]), x.to_sparse() + x.to_sparse(), x.max(0), x.long()
        return labels, mapped, parts, x.sum().item(), x.half().view(torch.float16), x[:0] + 1

    with watch(Layer(attend)):
        found = work()
    assert_close(found, work(), atol=0, rtol=0)


NODES = torch.arange(40)
LOOPED = torch.stack([torch.cat([NODES.roll(-1), NODES, NODES.roll(1)]), NODES.repeat(3)])


class Additive(MessagePassing):
    def __init__(self):
        super().__init__()
        self.of_target, self.of_source = nn.Linear(4, 1), nn.Linear(4, 1)
        nn.init.constant_(self.of_source.weight, -0.5)

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j, index):
        return edge_softmax(self.of_target(x_i) + self.of_source(x_j), index) * x_j


@pytest.mark.parametrize("gradients", [False, True])
def test_a_learned_term_is_no_mask_however_low(gradients):
    model, x = Additive(), torch.randn(40, 4)
    x[0] = 30
    assert capture(model, x, LOOPED)[0].edge_index.equal(LOOPED)
    with uniform(model), torch.set_grad_enabled(gradients):
        assert_close(model(x, LOOPED), (x + x.roll(1, 0) + x.roll(-1, 0)) / 3)


class TwoLists(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = (GATConv(4, 4, add_self_loops=False) for _ in range(2))

    def forward(self, x, first, second):
        return self.a(x, first) + self.b(x, second)


@pytest.mark.parametrize("other", [LOOPED.flip(0), LOOPED[:, ::2].flip(1), LOOPED * 3 % 40])
@pytest.mark.parametrize("way", [1, -1])
def test_each_layer_keeps_the_order_of_its_own_list(other, way):
    model, x, lists = TwoLists(), torch.randn(40, 4), [LOOPED, other][::way]
    for att, edges in zip(capture(model, x, *lists), lists, strict=True):
        assert att.edge_index.equal(edges)
    own, usual = model.b(x, lists[1], return_attention_weights=True)[1][1], model(x, *lists)
    with intervene(model, lambda _: own, layers="b"):
        assert_close(model(x, *lists), usual)


class MaskedAfterwards(nn.Module):
    def __init__(self, mask):
        super().__init__()
        self.mask = mask

    def forward(self, x, before, after):
        weights = (x @ x.T).masked_fill(~before, -torch.inf).softmax(-1)
        return self.mask(weights, after) @ x


@pytest.mark.parametrize(
    "mask",
    [torch.mul, lambda w, m: m * w, lambda w, m: w.masked_fill(~m, 0), lambda w, m: w.where(m, 0)],
)
def test_a_mask_after_the_softmax_is_reported_if_it_cuts_a_row(mask):
    model, x, everything = MaskedAfterwards(mask), torch.randn(40, 4), torch.ones(40, 40).bool()
    edges = torch.zeros(40, 40).bool().index_put(tuple(LOOPED), torch.tensor(True))
    with pytest.raises(ValueError, match="a softmax that is masked afterwards"):
        capture(model, x, everything, edges)
    for harmless in (edges, torch.arange(40)[:, None] < 30):
        assert len(capture(model, x, edges, harmless)[0].weights) == 120
