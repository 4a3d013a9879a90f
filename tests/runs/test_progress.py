from dataclasses import replace

import pytest
from support import altered, book_store

from attncore.lab.paper import paper_spec
from attncore.runs import progress
from attncore.runs.store import Store
from attncore.training.checkpoints import Checkpoint
from attncore.training.spec import Spec

SPEC = Spec("toy", "transductive", epochs=100)


@pytest.fixture
def now(own_cache, monkeypatch):
    """The seconds that the clocks show, in a list."""
    now = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    monkeypatch.setattr("tqdm.std.time", lambda: now[0])
    return now


def reach(epoch):
    note = Checkpoint(SPEC.key).path.with_suffix(".epoch")
    note.parent.mkdir(parents=True, exist_ok=True)
    note.write_text(str(epoch))


@pytest.mark.parametrize(("resumed", "left"), [(0, "00:40"), (50, "04:00")])
def test_the_time_left_follows_from_the_epochs_that_ended_today(resumed, left, now, capsys):
    reach(resumed)
    bar = progress.Progress()
    bar.expect([SPEC], 1)
    reach(60)
    now[0] = 60
    bar.update([SPEC])
    assert capsys.readouterr().err == f"01:00 spent, {left} left; 0/1 runs, toy epoch 60\n"


def test_a_log_gets_a_few_plain_lines_in_an_hour(now, capsys):
    bar = progress.Progress()
    bar.expect([SPEC], 2)
    for now[0] in range(3601):
        bar.update([SPEC])
    bar.finish(SPEC)
    bar.close()
    log = capsys.readouterr().err
    assert "\r" not in log and 5 < len(log.splitlines()) < 15
    assert log.endswith("1:00:00 spent, 1:00:00 left; 1/2 runs\n")


def test_a_forecast_takes_its_pace_from_the_datasets_cpu_records(tmp_path, monkeypatch):
    store, spec = Store(tmp_path / "store", published=False), paper_spec("cora")
    monkeypatch.setattr(progress, "published", lambda: Store(tmp_path, published=False))
    for seed, device, pace in ((0, "cpu", 6), (1, "a GPU", 1)):
        record = book_store().get(replace(spec, seed=seed))
        change = {"device": device, "seconds": pace * record["training"]["last_epoch"]}
        store.add(altered(record, lambda fields, change=change: fields.update(change)))
    todo = [replace(spec, epochs=100, seed=seed) for seed in range(4)]
    assert list(progress.forecast(todo, store, 2)) == [
        "   4 x cora transductive concat width 8: about 40 min",
        "4 runs to train: about 20 min on CPUs, 2 at a time.",
    ]
