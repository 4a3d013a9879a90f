import errno
import os
from dataclasses import replace

import pytest

from attncore.errors import UserError
from attncore.runs import runner
from attncore.runs.store import Store
from attncore.training.spec import Sparsifier, Spec

pytestmark = [pytest.mark.data, pytest.mark.usefixtures("own_cache")]
SPEC = Spec("cora", "transductive", epochs=3)
STUDENT = replace(SPEC, sparsifier=Sparsifier(SPEC, "top_k", 1))


def test_only_what_is_missing_is_trained_and_a_teacher_is_shared(tmp_path, inline):
    other = replace(SPEC, sparsifier=Sparsifier(SPEC, "top_k", 2))
    store = Store(tmp_path / "store")
    assert runner.train(lambda _: [STUDENT], store) == []
    assert runner.train(lambda _: [STUDENT, other], store) == []
    assert inline == [SPEC, STUDENT, other]
    assert not store.get(other)["teacher"]["retrained"]


def test_a_lost_teacher_is_retrained_and_the_record_says_so(tmp_path, inline):
    store = Store(tmp_path / "store")
    runner.train(lambda _: [SPEC], store)
    runner.train(lambda _: [STUDENT], store)
    teacher = store.get(STUDENT)["teacher"]
    assert teacher["retrained"] and teacher["weights"] == store.get(SPEC)["weights"]


def test_failures_are_reported_and_stop_nothing_else(tmp_path, inline):
    wild = replace(SPEC, lr=1e30)
    orphan = replace(SPEC, sparsifier=Sparsifier(wild, "top_k", 1))
    mismatched = replace(STUDENT, setting="resampled", seed=1)
    store = Store(tmp_path / "store")
    failures = " ".join(runner.train(lambda _: [wild, orphan, mismatched, STUDENT], store))
    for words in ("diverged in epoch", "its teacher failed", "must have its student's split"):
        assert words in failures
    assert store.get(STUDENT) and store.get(wild).diverged


def test_a_staged_plan_is_followed_to_its_end_and_each_failure_counts_once(tmp_path, inline):
    wild, mismatched = replace(SPEC, lr=1e30), replace(STUDENT, setting="resampled", seed=1)

    def plan(store):
        later = [STUDENT, mismatched] if store.get(SPEC) else []
        return [SPEC, *later, *([wild] if store.get(STUDENT) else [])]

    failures = runner.train(plan, Store(tmp_path / "store"), jobs=1)
    assert inline == [SPEC, SPEC, STUDENT, mismatched, wild]  # a short run's weights are not kept
    assert len(failures) == 2 and "student's split" in failures[0] and "diverged" in failures[1]


def test_a_full_disk_loses_no_finished_run(tmp_path, inline, monkeypatch):
    store, real = Store(tmp_path / "store"), os.fsync
    runner.train(lambda _: [SPEC], store)
    second, room = replace(SPEC, seed=1), iter([False, True])  # the store, then the cache

    def fsync(file):
        if not next(room, True):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(file)

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(UserError, match=r"No space left.*kept in the cache"):
        runner.train(lambda _: [second], store)
    assert store.get(SPEC) and not store.get(second)
    assert runner.train(lambda _: [second], store) == [] and store.get(second)
    assert inline == [SPEC, second]


def test_a_run_that_cannot_fit_is_refused_before_it_starts(tmp_path, inline):
    with pytest.raises(UserError, match=r"needs at least [\d,]+ GB"):
        runner.train(lambda _: [SPEC, replace(SPEC, width=10_000_000)], Store(tmp_path / "store"))
    assert inline == []
