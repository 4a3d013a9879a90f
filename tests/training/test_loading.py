"""A plug-in's key covers what a worker runs, and stays the same while nothing changes."""

import importlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import loky
import pytest
import torch

from attncore.errors import UserError
from attncore.nn import GATLayer
from attncore.training import plugins
from attncore.training.loading import load_plugin

# K bites only on a graph larger than the probe's, so the probe's output cannot tell K's apart.
SCORE = """
{top}
def score(target, source):
    {inside}
    return (target * source).sum(-1) * (float({k}) if len(target) > 50 else 1)
"""
# Each: a line above the score, a line inside it, how it finds K, and other files. K is 10 or 20.
CASES = {
    "helper": ("import conf", "", "conf.K", {"conf.py": "K = 10"}),
    "submodule": ("import pk.sub", "", "pk.sub.K", {"pk/__init__.py": "", "pk/sub.py": "K = 10"}),
    "folder": ("import pk.sub", "", "pk.sub.K", {"pk/sub.py": "K = 10"}),
    "import inside": ("", "from pk import sub", "sub.K", {"pk/sub.py": "K = 10"}),
    "relative import inside": (
        "from pk import k",
        "",
        "k()",
        {"pk/__init__.py": "def k():\n from .sub import K\n return K", "pk/sub.py": "K = 10"},
    ),
    "helper's helper": (
        "import conf",
        "",
        "conf.k()",
        {"conf.py": "import deep\nk = lambda: deep.K", "deep.py": "import conf\nK = 10"},
    ),
    "cached helper": (
        "from conf import k",
        "",
        "k()",
        {"conf.py": "import functools\n@functools.cache\ndef k(): return 10"},
    ),
    "DataFrame": ("import pandas\nT = pandas.DataFrame({'k': [10], 's': 'a'})", "", "T.k[0]", {}),
    "tensor": ("import torch\nT = torch.tensor([10.0]).bfloat16()", "", "T[0]", {}),
    "set": ("S = {'a', 'b', 'c', 'd', '10'}", "", "min(S)", {}),
    "function's attribute": ("def f(): pass\nf.k = 10", "", "f.k", {}),
    "class's attribute": ("import enum\nclass C(enum.Enum):\n K = 10", "", "C.K.value", {}),
    "file at import": ("K = open('k.txt').read()", "", "K", {"k.txt": "10"}),
    "file at call": ("import numpy", "k = numpy.loadtxt('k.txt')", "k", {"k.txt": "10"}),
    "variable at import": ("import os\nK = os.environ['MY_K']", "", "K", {}),
    "variable at call": ("import os", "k = os.getenv('MY_K')", "k", {}),
}
CONV = """
from __future__ import annotations
import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

SCALE = 10

class Conv(MessagePassing):
    def __init__(self, inputs: int, outputs: int):
        super().__init__()
        self.linear = torch.nn.Linear(inputs, outputs)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.propagate(edge_index, x=self.linear(x))

    def message(self, x_j: Tensor) -> Tensor:
        return SCALE * x_j
"""
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    yield
    for name in ("conf", "deep", "pk", "pk.sub", "mine"):
        sys.modules.pop(name, None)


@pytest.fixture(scope="module")
def in_worker():
    """Call a function on a plug-in's entry, in a process that cannot import the user's files."""

    def call(packed, plugin, function, folder):
        os.chdir(folder)
        sys.path[:] = [each for each in sys.path if each and "pytest-" not in each]
        with plugins.unpacked(packed):
            return function(plugin.entry)

    with loky.ProcessPoolExecutor(1) as pool:

        def submit(plugin, function=lambda score: score(*torch.ones(2, 99, 1, 1)).max().item()):
            return pool.submit(call, plugins.pack([plugin]), plugin, function, Path.cwd()).result()

        yield submit


def write(case, k):
    top, inside, found, files = CASES[case]
    for name, text in (files | {"mine.py": SCORE.format(top=top, inside=inside, k=found)}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text.replace("10", str(k)))


def notebook(source):
    sys.modules["__main__"] = main = ModuleType("__main__")
    exec(textwrap.dedent(source), vars(main))
    return vars(main)


@pytest.mark.parametrize("case", CASES)
def test_an_edit_changes_the_key_and_reaches_the_worker(case, monkeypatch, in_worker):
    found = []
    for k in (10, 10, 20, 10):
        write(case, k)
        monkeypatch.setenv("MY_K", str(k))
        found.append(load_plugin("score", "mine.py:score"))
        assert in_worker(found[-1]) == k
    assert found[0] == found[1] == found[3] != found[2]


def test_keys_are_the_same_in_another_process():
    cases = [CASES[name] for name in ("DataFrame", "set", "tensor", "class's attribute")]
    text = "".join(f"{top}\nk{i} = {k}\n" for i, (top, _, k, _) in enumerate(cases))
    Path("conf.py").write_text(text)
    Path("k.txt").write_text("1")
    Path("mine.py").write_text(SCORE.format(top="import conf", inside="open('k.txt')", k="conf.k0"))
    program = "from attncore.training.loading import load_plugin\n"
    program += "print(load_plugin('score', 'mine.py:score'))"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.strip() == str(load_plugin("score", "mine.py:score"))


@pytest.mark.parametrize("inside", ["", "import conf"])
def test_a_setting_changed_in_a_notebook_is_the_one_that_runs(inside, in_worker):
    write("helper", 10)
    source = SCORE.format(top="import conf", inside=inside, k="conf.K")
    before = load_plugin("score", notebook(source)["score"])
    assert load_plugin("score", notebook(source)["score"]) == before
    importlib.import_module("conf").K = 20
    after = load_plugin("score", notebook(source)["score"])
    assert before != after and (in_worker(before), in_worker(after)) == (10, 20)


def test_an_edit_after_loading_does_not_run_under_the_old_key(in_worker):
    write("import inside", 10)
    plugin = load_plugin("score", "mine.py:score")
    write("import inside", 20)
    assert in_worker(plugin) == 10

    write("file at call", 10)
    plugin = load_plugin("score", "mine.py:score")
    with pytest.raises(UserError, match=r"reads k\.txt, which has changed"):
        in_worker(plugin, lambda _: Path("k.txt").write_text("20"))  # during the run
    with pytest.raises(UserError, match=r"reads k\.txt, which has changed"):
        in_worker(plugin)


def test_a_patch_to_an_installed_package_is_caught(monkeypatch, in_worker):
    source = "import math\ndef score(t, s): return math.pi * (t * s).sum(-1)"
    before = load_plugin("score", notebook(source)["score"])
    monkeypatch.setattr("math.pi", 4)
    after = load_plugin("score", notebook(source)["score"])
    assert after != before
    with pytest.raises(UserError, match="gives other values in a worker"):
        in_worker(after)


def test_state_and_unseeded_noise_leave_the_key_alone(in_worker):
    found = notebook("""
        import numpy
        calls = []
        def score(t, s):
            calls.append(1)
            return (t * s).sum(-1) * numpy.random.default_rng().uniform(1, 2)
    """)
    plugin = load_plugin("score", found["score"])
    assert load_plugin("score", found["score"]) == plugin and found["calls"] == []
    assert 1 <= in_worker(plugin) <= 2


@pytest.mark.parametrize("where", ["file", "module", "notebook"])
def test_a_model_with_its_own_message_passing(where, in_worker):
    def probe(model):
        torch.manual_seed(0)
        return model(2, 3)(torch.ones(2, 2), torch.tensor([[0], [1]])).detach()

    Path("mine.py").write_text(CONV)
    names = notebook(CONV) if where == "notebook" else vars(importlib.import_module("mine"))
    given = "mine.py:Conv" if where == "file" else names["Conv"]
    before = load_plugin("model", given, case=probe)
    expected = probe(names["Conv"])  # PyG now adds methods to the class
    assert load_plugin("model", given, case=probe) == before
    names["SCALE"] = 20
    Path("mine.py").write_text(CONV.replace("10", "20"))
    after = load_plugin("model", given, case=probe)
    torch.testing.assert_close(probe(names["Conv"]), 2 * expected)  # their class is untouched
    torch.testing.assert_close(in_worker(before, probe), expected)
    torch.testing.assert_close(in_worker(after, probe), 2 * expected)
    torch.testing.assert_close(probe(after.entry), 2 * expected)


def test_each_model_gets_its_own_copy_of_a_module_given_as_a_score():
    class Tempered(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.heat = torch.nn.Parameter(torch.ones(()))

        def forward(self, target, source):
            return self.heat * (target * source).sum(-1)

    plugin = load_plugin("score", mine := Tempered())
    plugin.entry.heat.data += 1
    assert plugin.entry.heat == mine.heat == 1
    mine.heat.data += 1
    assert load_plugin("score", mine) != plugin


def test_a_score_whose_function_is_called_uniform_is_used():
    def uniform(target, source):
        return 9 * source[..., 0]

    layer = GATLayer(1, 1, 1, load_plugin("score", uniform, "mine").entry)
    att = layer.attention(torch.tensor([[1.0], [-1.0]]), torch.tensor([[0], [1]]))
    assert (att.weights[att.edge_index[1] == 1] != 0.5).all()


def test_what_cannot_be_sent_is_explained():
    Path("conf.py").write_text("import threading\nLOCK = threading.Lock()\nK = 10")
    Path("mine.py").write_text(SCORE.format(top="import conf", inside="", k="conf.K"))
    with pytest.raises(UserError, match=r"cannot be sent to a worker.*lock.*only the names"):
        load_plugin("score", "mine.py:score")
    Path("mine.py").write_text(SCORE.format(top="from conf import K", inside="", k="K"))
    assert load_plugin("score", "mine.py:score").name == "score"
