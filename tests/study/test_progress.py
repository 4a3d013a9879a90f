from types import SimpleNamespace

from attncore.study import progress
from attncore.study.checkpoints import Checkpoint
from attncore.study.spec import Spec
from attncore.study.store import Store


def test_a_resumed_run_does_not_count_earlier_work_as_speed(own_cache, monkeypatch, capsys):
    estimator = SimpleNamespace(epochs=lambda _: 100, seconds=lambda _: 3600)
    monkeypatch.setattr(progress, "estimator_for", lambda _: estimator)
    spec = Spec("toy", "transductive")
    checkpoint = Checkpoint(spec.key)
    checkpoint.save({})
    checkpoint.path.with_suffix(".epoch").write_text("50")
    monkeypatch.setattr(progress.time, "monotonic", lambda: 100.0)
    bar = progress.Progress([spec], Store(own_cache), 1)
    bar.update([spec])
    bar.close()
    assert "about 30 min left" in capsys.readouterr().err
