import re

import pytest

from attncore.runs import progress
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


def reach(epoch, spec=SPEC):
    note = Checkpoint(spec.key).path.with_suffix(".epoch")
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


@pytest.mark.parametrize("resumed", [0, 150, 800, 5000])
def test_how_long_a_run_had_gone_on_hardly_changes_the_time_left(resumed, now, capsys):
    spec = Spec("toy", "transductive", epochs=10_000, patience=100)
    reach(resumed, spec)
    bar = progress.Progress()
    bar.expect([spec], 50)
    reach(resumed + 60, spec)
    now[0] = 60
    bar.update([spec])
    hours = int(re.search(r"(\d+):\d\d:\d\d left", capsys.readouterr().err)[1])
    assert 3 <= hours <= 10  # 50 runs of 250 to 750 epochs, at one a second


def test_a_run_may_go_on_from_before_its_last_noted_epoch(now, capsys):
    spec = Spec("toy", "transductive", epochs=10_000, patience=100)
    reach(400, spec)
    bar = progress.Progress()
    bar.expect([spec], 1)
    reach(50, spec)
    now[0] = 60
    bar.update([spec])
    assert capsys.readouterr().err == "01:00 spent, ? left; 0/1 runs, toy epoch 50\n"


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
