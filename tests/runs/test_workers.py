"""How runs are placed on cores and GPUs, and how workers keep their memory."""

import os
import platform
import subprocess
import sys
from concurrent.futures import Future
from contextlib import closing
from types import SimpleNamespace

import loky
import psutil
import pytest
import torch
from support import toy_graphs

from attncore.data.catalog import DATASETS, Dataset
from attncore.runs import runner, workers
from attncore.runs.store import Store
from attncore.training.run import run
from attncore.training.spec import Spec

SPECS = [Spec("toy", "transductive", seed=seed, epochs=1) for seed in range(4)]


@pytest.fixture(autouse=True)
def toy(monkeypatch):
    monkeypatch.setitem(DATASETS, "toy", Dataset("Toy", toy_graphs))


@pytest.mark.parametrize(
    ("jobs", "runs", "threads"),
    [(None, 1, 8), (None, 3, 2), (None, 20, 1), (2, 20, 4), (16, 16, 1)],
)
def test_spare_cores_become_threads(jobs, runs, threads, monkeypatch):
    monkeypatch.setattr(loky, "cpu_count", lambda **_: 8)
    for allowed, expected in ((8, threads), (1, 1)):  # as OMP_NUM_THREADS sets it
        monkeypatch.setattr(torch, "get_num_threads", lambda allowed=allowed: allowed)
        (local := workers.LocalWorkers(jobs, "cpu")).prepare(SPECS[:1], runs)
        assert local.threads == expected


@pytest.mark.skipif(platform.system() != "Linux", reason="it asks GNU's OpenMP")
def test_a_workers_waiting_threads_soon_sleep():
    def as_openmp_reads_it():
        command = [sys.executable, "-c", "import torch"]
        shown = os.environ | {"OMP_DISPLAY_ENV": "verbose"}
        return subprocess.run(command, env=shown, capture_output=True, text=True).stderr

    with closing(workers.LocalWorkers(1, "cpu")) as local:
        assert "GOMP_SPINCOUNT = '1000'" in local._start(0).submit(as_openmp_reads_it).result()


@pytest.mark.parametrize(("room", "trained"), [(4, 4), (2, 4), (1, 4), (0, 0)])
def test_jobs_share_a_gpu_as_far_as_its_memory_goes(room, trained, own_cache, monkeypatch):
    alive, most = [], [0]

    class Pool:
        def __init__(self, *_, env, **__):
            assert env["CUDA_VISIBLE_DEVICES"] == "7"
            alive.append(self)
            self.fits = len(alive) <= room

        def submit(self, _, spec, code, device, *rest):
            assert device == "cuda"
            job = Future()
            if self.fits:
                most.append(len(alive))
                job.set_result(run(spec, "cpu", data=toy_graphs(), resume=False))
            else:
                job.set_exception(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate"))
            polls = iter(range(20))
            return SimpleNamespace(done=lambda: next(polls, None) is None, result=job.result)

        def shutdown(self, **_):
            alive.remove(self)

    monkeypatch.setattr(workers, "_gpus", lambda _: ["7"])
    monkeypatch.setattr(loky, "ProcessPoolExecutor", Pool)
    monkeypatch.setattr(runner.time, "sleep", lambda _: None)
    store = Store(own_cache / "store", published=False)
    failures = runner.train(lambda _: SPECS, store, "auto", jobs=4)
    assert len(list(store)) == trained and max(most) == room
    assert sum("out of memory" in line for line in failures) == len(failures) == 4 - trained


@pytest.mark.parametrize(
    ("gpus", "jobs", "costs"), [([], 4, True), (["0", "1"], 2, True), (["0", "1"], 3, False)]
)
def test_costs_are_not_timed_on_a_shared_gpu(gpus, jobs, costs, monkeypatch):
    pool = SimpleNamespace(submit=lambda call, *arguments: call(*arguments))
    monkeypatch.setattr(workers, "_gpus", lambda _: gpus)
    monkeypatch.setattr(loky, "ProcessPoolExecutor", lambda *_, **__: pool)
    monkeypatch.setattr(workers, "run", lambda *_, **options: options)
    assert workers.LocalWorkers(jobs, "auto").submit(SPECS[0], None)["costs"] is costs


def test_a_worker_that_keeps_its_memory_is_not_taken_for_a_leak():
    pool = loky.ProcessPoolExecutor(1, env=workers.WORKER_ENVIRONMENT)
    grow = "import time; time.sleep(1.1); len(b'x' * 400_000_000)"
    with pool:
        first = pool.submit(os.getpid).result()
        pool.submit(exec, grow, {}).result()
        assert pool.submit(os.getpid).result() == first


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_a_worker_reuses_a_large_tensors_memory_while_small_ones_live():
    def growth():
        before = psutil.Process().memory_info().rss
        sums = [torch.ones(1_000_000).sum() for _ in range(200)]  # 4 MB each, 800 MB in all
        return len(sums), psutil.Process().memory_info().rss - before

    with workers.LocalWorkers(1, "cpu")._start(0) as pool:
        count, grown = pool.submit(growth).result()
    assert count == 200 and grown < 100_000_000


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_a_cluster_workers_thread_reuses_freed_memory():
    program = """if True:
        import resource, threading
        from attncore.runs.workers import keep_freed_memory

        def faults():
            for _ in range(3):
                before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
                [b"x" * size for size in (40_000_000, 20_000_000, 40_000_000)]
            print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)

        threading.Thread(target=lambda: (faults(), keep_freed_memory(), faults())).start()
    """
    plain = {name: value for name, value in os.environ.items() if "MALLOC" not in name}
    dasks = plain | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    before, after = map(
        int, subprocess.check_output([sys.executable, "-c", program], env=dasks).split()
    )
    assert after < before / 10
