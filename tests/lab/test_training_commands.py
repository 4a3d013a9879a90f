"""`train` and `verify`, with real processes, signals and a Dask cluster on loopback."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import psutil
import pytest
from support import COMMAND, altered, outcome_of, wait_for

from attncore.lab.paper import paper_spec
from attncore.runs import runner, verify
from attncore.runs.store import Store, published
from attncore.scoring import SCORERS
from attncore.training.checkpoints import Checkpoint
from attncore.training.loading import load_plugin
from attncore.training.run import run
from attncore.training.spec import Sparsifier

pytestmark = [pytest.mark.data, pytest.mark.usefixtures("own_cache")]
SPEC = replace(paper_spec("cora"), epochs=3)


def command(store, *more, **parameters):
    values = {"datasets": "cora", "scores": "concat"} | parameters
    pairs = [word for name, value in values.items() for word in ("-p", name, str(value))]
    return [
        *COMMAND,
        "train",
        "static_attention",
        "--device=cpu",
        f"--store={store}",
        *pairs,
        *more,
    ]


@pytest.fixture
def start():
    """Start a process, and make sure that it ends."""
    with ExitStack() as stack:
        # A shell's background job ignores Ctrl-C, and would pass that on to the process.
        inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGINT, inherited)

        def call(args, **options):
            process = stack.enter_context(subprocess.Popen(args, text=True, **options))
            stack.callback(process.kill)
            return process

        yield call


@pytest.mark.slow
def test_after_ctrl_c_and_kill_9_the_same_command_ends_with_the_same_record(
    tmp_path, start, monkeypatch, cli, inline
):
    monkeypatch.setenv("ATTNCORE_CHECKPOINT_SECONDS", "0.1")
    spec = replace(SPEC, epochs=300, patience=300)
    args = command(tmp_path / "store", "--jobs=1", seeds=1, epochs=300, patience=300)
    path, saved = Checkpoint(spec.key).path, b""
    for stop, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        process = start(args, stderr=subprocess.PIPE)
        wait_for(lambda old=saved: path.exists() and path.read_bytes() != old)
        children = psutil.Process(process.pid).children()
        process.send_signal(stop)
        messages = process.communicate(timeout=60)[1]  # which waits for the workers too
        assert process.returncode == status and "Traceback" not in messages
        assert children and "1 run to train on CPUs" in messages
        saved = path.read_bytes()
    assert cli(*args[len(COMMAND) :])[0] == 0 and inline == [spec] and not path.exists()
    expected = run(spec, "cpu", resume=False).record
    assert outcome_of(Store(tmp_path / "store").get(spec)) == outcome_of(expected)


@pytest.mark.slow
def test_two_runners_share_one_store(tmp_path, start):
    args = command(tmp_path / "store", "--jobs=1", seeds=8, epochs=10)
    assert [process.wait(180) for process in [start(args), start(args)]] == [0, 0]
    (path,) = (tmp_path / "store").glob("cora/*.jsonl")
    assert len(path.read_text().splitlines()) == len(list(Store(path.parents[1], False))) == 8


@pytest.mark.slow
def test_a_dead_worker_fails_its_own_run_alone(tmp_path, cli):
    def kill_the_worker():
        wait_for(Checkpoint(replace(SPEC, epochs=400, patience=400).key).epoch)
        (worker,) = (p for p in psutil.Process().children() if "LokyProcess" in str(p.cmdline()))
        worker.kill()

    killing = ThreadPoolExecutor(1).submit(kill_the_worker)
    args = command(tmp_path / "store", "--jobs=1", seeds=2, epochs=400, patience=400)
    status, _, messages = cli(*args[len(COMMAND) :])
    killing.result()
    assert status == 1 and "Failed: cora transductive concat width 8 seed 0" in messages
    assert messages.count("its worker died") == 1 and "run the same command again" in messages
    assert "\r" not in messages and "SIGKILL" not in messages
    assert [record.spec.seed for record in Store(tmp_path / "store", False)] == [1]


@pytest.mark.slow
def test_a_cluster_with_no_shared_disk_survives_a_killed_worker(tmp_path, start, cli):
    from distributed import Client, LocalCluster

    code = tmp_path / "elsewhere" / "mine.py"
    code.parent.mkdir()
    code.write_text("def product(a, b):\n    return (a * b).sum(-1)\n")
    plugins = (load_plugin("score", f"{code}:product"),)
    code.unlink()  # so the workers can have it only from the runner
    teacher = replace(SPEC, score="product", plugins=plugins, epochs=400, patience=400)
    specs = [
        replace(SPEC, sparsifier=Sparsifier(replace(teacher, seed=s), "top_k", 1)) for s in (0, 1)
    ]
    options = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        address, store = cluster.scheduler_address, Store(tmp_path / "store")
        worker = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny"]
        worker += ["--host=127.0.0.1", "--nthreads=2", "--no-dashboard", "--resources=GPU=1"]
        worker += ["--dashboard-address=127.0.0.1:0"]
        no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        doomed, _ = (
            start(worker, env=no_gpu | {"ATTNCORE_CACHE": str(tmp_path / name)})
            for name in ("doomed", "survivor")
        )
        client.wait_for_workers(2, timeout=120)
        job = ThreadPoolExecutor(1).submit(
            runner.train, lambda _: specs, store, "cpu", None, address
        )
        wait_for(lambda: job.done() or list((tmp_path / "doomed").glob("checkpoints/*.epoch")))
        assert [len(tasks) for tasks in client.processing().values()] in ([1, 1], [1, 0], [0, 1])
        doomed.kill()
        assert job.result(240) == []
        for device in ("auto", "cuda"):  # the worker offers a GPU that does not work
            line = command(store.root, f"--scheduler={address}", seeds=1, epochs=2)[len(COMMAND) :]
            status, _, messages = cli(*line, f"--device={device}")
            assert status == 1 and "seed 0: UserError: CUDA was asked for" in messages
    for spec in specs:
        assert store.get(spec)["teacher"]["weights"] == store.get(spec.teacher)["weights"]
    assert store.get(specs[0].teacher)["training"]["last_epoch"] == 400


def test_verify_tells_rounding_from_other_data_and_from_a_wrong_record():
    record = published().get(paper_spec("cora"))

    def outcome(change):
        return verify.compare(record, altered(record, change)).outcome

    def sharper(fields):
        for layer in fields["attention"]["trained"]:
            layer["discrepancy_uniform"] = [1.1 * value for value in layer["discrepancy_uniform"]]

    test = record["scores"]["test"]
    assert outcome(lambda r: None) == verify.IDENTICAL
    assert outcome(lambda r: r["scores"].update(test=test + 0.001)) == verify.CLOSE
    assert outcome(lambda r: r["scores"].update(test=test + 0.01)) == verify.DIFFERS
    assert outcome(lambda r: r.update(device="GPU", scores={"test": test + 0.01})) == verify.CLOSE
    assert outcome(sharper) == verify.DIFFERS
    assert outcome(lambda r: r.update(data="0")) == verify.OTHER_DATA


@pytest.mark.parametrize("metric", SCORERS)
def test_verify_has_a_limit_for_every_metric(metric):
    def scoring(test):
        change = {"metric": metric, "device": "GPU", "scores": {"test": test}}
        return altered(published().get(paper_spec("cora")), lambda r: r.update(change))

    assert verify.compare(scoring(0.5), scoring(0.51)).outcome == verify.CLOSE
    assert verify.compare(scoring(0.5), scoring(0.56)).outcome == verify.DIFFERS
