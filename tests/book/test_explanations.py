from dataclasses import replace

import pytest
from support import toy_graphs

from attncore.book_code import experiments
from attncore.training.run import run
from attncore.training.spec import Spec

SPEC = Spec("toy", "inductive", heads=(2, 2), epochs=3, batch_size=2, explained=True)


@pytest.mark.parametrize("data", [toy_graphs(), toy_graphs("regression", 9, 8, True)])
def test_explaining_a_run_leaves_its_model_alone_and_trains_another_seed(data, monkeypatch):
    def record(spec):
        return run(spec, "cpu", data=data, resume=False).record

    found = record(SPEC)
    assert found["weights"] == record(replace(SPEC, explained=False))["weights"]
    rankings = {row["ranking"] for row in found["explanation"]["faithfulness"]}
    assert rankings == {"attention", "gradient", "random"}
    assert all(row["correlation"] < 0.95 for row in found["explanation"]["agreement"])
    monkeypatch.setattr(experiments().explanations, "OTHER_SEED", 0)
    assert [row["correlation"] for row in record(SPEC)["explanation"]["agreement"]] == [1, 1]
