import re
import sys

import pytest

from attncore.nn.kernels import cpu
from attncore.nn.scores import SCORES
from attncore.runs import check


@pytest.fixture(autouse=True)
def small(monkeypatch, own_cache):
    monkeypatch.setattr(check, "PPI_NODES", 50)
    monkeypatch.delenv("ATTNCORE_DATA")


def test_it_needs_no_data_and_reports_every_score_and_both_times(cli, own_cache):
    status, out, _ = cli("check", "--device=cpu", "--width=4")
    assert status == 0 and "torch 2." in out and f"{own_cache / 'raw'} holds nothing" in out
    assert re.findall(r"(\w+): agrees", out) == list(SCORES)
    assert re.findall(r"(\w+): [\d.,]+ ms", out) == ["attncore", "PyG"]


def test_a_wrong_kernel_fails_it(cli, monkeypatch):
    real = cpu._attend_pairs  # whose last argument is the scores' scale
    monkeypatch.setattr(cpu, "_attend_pairs", lambda *args: real(*args[:-1], args[-1] * 1.05))
    status, out, _ = cli("check", "--device=cpu", "--width=4")
    assert status == 1 and re.findall(r"(\w+): DIFFERS", out) == ["general", "dot", "gatv2"]
    assert "times as long" in out


def test_on_a_gpu_it_says_that_triton_needs_a_c_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", str(tmp_path / "absent"))
    monkeypatch.setattr(check.ops, "fused_kernels", lambda _: cpu)
    monkeypatch.setattr(check, "processor", lambda _: "card")
    monkeypatch.setattr(check.torch, "empty", lambda *_, **__: None)
    lines = []
    assert not check.check(check.torch.device("cuda"), 4, lines.append)
    assert "It needs a C compiler: none was found" in lines[3]
    monkeypatch.setenv("CC", sys.executable)
    assert check.c_compiler() == sys.executable
