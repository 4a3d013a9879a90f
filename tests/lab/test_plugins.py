import functools
import importlib
import sys
import textwrap

import pytest
import torch
from torch_geometric.data import Data

import attncore
from attncore.errors import UserError
from attncore.lab.parameters import parse
from attncore.nn import GATLayer
from attncore.runs.store import Store
from attncore.training import plugins
from attncore.training.loading import load_plugin

pytestmark = pytest.mark.usefixtures("own_cache")
MINE = """
    import torch
    from torch_geometric.data import Data

    SHARPNESS = 2

    def unit(z):
        return torch.nn.functional.normalize(z, dim=-1)

    def cosine(target, source):
        return SHARPNESS * (unit(target) * unit(source)).sum(-1)

    class Tempered(torch.nn.Module):
        def __init__(self, heads, width):
            super().__init__()
            self.heat = torch.nn.Parameter(torch.ones(heads))

        def forward(self, target, source):
            return self.heat * cosine(target, source)

    def load():
        x = torch.randn(60, 4)
        return Data(x, torch.randint(60, (2, 300)), y=x[:, :3].argmax(1))

    def degree(att):
        return att.degree[:, None].expand(-1, att.heads).float()

    def even(layers, value):
        edges = layers[0].edge_index
        return edges[:, edges[0] % 2 == 0]
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """Writes `mine.py` in the working folder, after some replacements."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))

    def write(*edits, name="mine.py"):
        text = functools.reduce(lambda text, edit: text.replace(*edit), edits, MINE)
        (tmp_path / name).write_text(textwrap.dedent(text))

    write()
    return write


def test_a_score_as_a_function_equals_the_sparse_one():
    x, edges, found = torch.randn(20, 3), torch.randint(20, (2, 80)), []
    for score in ("dot", lambda target, source: (target * source).sum(-1)):
        torch.manual_seed(0)
        layer = GATLayer(3, 4, 2, score)
        out = layer(x, edges)
        found.append([out, *torch.autograd.grad(out.square().sum(), layer.parameters())])
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_all_four_kinds_train_on_workers_and_reach_the_frames(mine, tmp_path):
    own = {"datasets": "mine.py:load", "scores": "mine.py:Tempered", "metrics": "mine.py:degree"}
    own |= {"sparsifiers": "mine.py:even", "k": 1, "seeds": 1, "epochs": 3, "jobs": 1}
    study = attncore.open_study("sparsify_pubmed", store="store", **own)
    assert study.runs["method"].tolist() == ["whole", "teacher", "even", "uniform_neighbor"]
    model, (graph,) = study.model(method="even")
    source, target = graph.edge_index
    assert graph.kept_edge_index.shape[1] == int(((source % 2 == 0) | (source == target)).sum())
    assert study.runs["edge_share"][2] == study.runs["edge_share"][3] < 0.7
    assert study.heads["degree"].tolist() == pytest.approx(
        [graph.num_edges / 60] * len(study.heads), 1e-3
    )
    assert (model.network.layers[0].scorer.heat != 1).all()
    assert "uniform neighbour matched to even 1" in study.exhibit("table4").markdown()
    assert str(tmp_path) not in "".join(
        path.read_text() for path in tmp_path.glob("store/*/*.jsonl")
    )


def test_reading_a_record_needs_no_code(mine, inline, monkeypatch):
    attncore.open_study(
        "static_attention",
        datasets="mine.py:load",
        scores="mine.py:cosine",
        seeds=1,
        epochs=1,
        store="s",
    )
    monkeypatch.setattr(plugins, "LOADED", {})
    (record,) = Store("s", published=False)
    assert record.key == record.spec.key == inline[0].key


@pytest.mark.parametrize(
    ("kind", "name", "edit", "changes"),
    [
        ("score", "cosine", ("SHARPNESS = 2", "SHARPNESS = 3"), True),
        ("score", "cosine", ("dim=-1", "p=1, dim=-1"), True),
        ("score", "cosine", (".sum(-1)", ".mean(-1)"), True),
        ("score", "Tempered", ("SHARPNESS = 2", "SHARPNESS = 3"), True),
        ("score", "Tempered", ("torch.ones", "torch.rand"), True),
        ("dataset", "load", ("300", "301"), True),
        ("score", "cosine", ("300", "301"), False),
        ("dataset", "load", ("SHARPNESS = 2", "\n    SHARPNESS = 3  # sharper"), False),
    ],
)
def test_an_edit_changes_the_key_of_what_it_touches(mine, kind, name, edit, changes):
    before = load_plugin(kind, f"mine.py:{name}")
    mine(edit)
    assert (load_plugin(kind, f"mine.py:{name}") != before) == changes


def test_a_file_a_module_and_the_object_are_one_plugin(mine):
    mine(name="my_module.py")
    from_module = load_plugin("score", "my_module:cosine")
    assert (
        from_module
        == load_plugin("score", "mine.py:cosine")
        == load_plugin("score", importlib.import_module("my_module").cosine)
    )


def test_what_a_closure_or_a_dataset_holds_is_part_of_the_key():
    def scaled(factor):
        return {"mine": lambda target, source: factor * (target * source).sum(-1)}

    def key(**values):
        return parse(values).plugins

    assert key(scores=scaled(2)) == key(scores=scaled(2)) != key(scores=scaled(torch.tensor(3.0)))
    data = Data(torch.ones(15, 1), torch.tensor([[0], [1]]), y=torch.arange(15) % 3)
    before = key(datasets=data)
    data.x[3] = 2
    assert key(datasets=data) != before


@pytest.mark.parametrize(
    ("parameter", "name", "edit", "message"),
    [
        (
            "scores",
            "cosine",
            (".sum(-1)", ""),
            r"score mine.py:cosine .* \[E, heads\], here \[11, 3\], not \[11, 3, 4\]",
        ),
        (
            "scores",
            "cosine",
            ("SHARPNESS *", "1 // 0 *"),
            "score mine.py:cosine .* ZeroDivisionError",
        ),
        ("scores", "cosine", ("SHARPNESS = 2", "SHARPNESS = torch.nan"), "gives NaN"),
        ("scores", "cosine", ("import torch", "import ("), "SyntaxError"),
        ("scores", "cosin", ("", ""), "mine.py has nothing called 'cosin'"),
        ("scores", "dot", ("def cosine", "def dot"), "a built-in score has that name"),
        ("datasets", "load", ("return Data", "Data"), "dataset mine.py:load .* not this NoneType"),
        (
            "metrics",
            "degree",
            ("[:, None].expand(-1, att.heads)", ""),
            r"metric mine.py:degree .* not \[5\]",
        ),
        (
            "sparsifiers",
            "even",
            ("edges[:, edges[0] % 2 == 0]", "edges.T"),
            r"sparsifier even .* \[2, E\]",
        ),
        (
            "sparsifiers",
            "even",
            ("edges[:, edges[0] % 2 == 0]", "(edges + 1) % 5"),
            "does not have",
        ),
    ],
)
def test_a_faulty_plugin_is_named_before_any_run(mine, inline, parameter, name, edit, message):
    mine(edit)
    with pytest.raises(UserError, match=message):
        attncore.open_study("sparsify_pubmed", store="store", **{parameter: f"mine.py:{name}"})
    assert inline == []
