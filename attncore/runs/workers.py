"""Where runs execute: processes on this machine, or a Dask cluster."""

import ctypes
import os
import platform
import re
import signal
import threading
import time
from typing import Any, Protocol

import loky
import psutil
import torch

from attncore.data import catalog
from attncore.errors import UserError, one_of, require
from attncore.training import plugins
from attncore.training.checkpoints import Checkpoint
from attncore.training.devices import DEVICES, choose_device
from attncore.training.models import least_bytes
from attncore.training.run import Outcome, dataset_of, run
from attncore.training.spec import Spec

WORKER_ENVIRONMENT = {
    # One thread, until a run asks PyTorch for more.
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    # glibc keeps freed memory, or every large tensor would fault in afresh. That is no leak.
    **dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(2**31)),
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",
}
# glibc's caches of small blocks pin the scraps around each aligned tensor. The hole that it leaves
# is then too small for the next one, and the heap grows with every epoch.
_UNFRAGMENTED = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"}
# A thread that waits soon sleeps. By default it spins, and on a busy machine it then holds the core
# that its partner needs, so a step takes dozens of times as long.
_YIELDING = {"OMP_WAIT_POLICY": "passive", "GOMP_SPINCOUNT": "1000"}
_OUT_OF_MEMORY = re.compile("out of memory|ALLOC_FAILED")  # as PyTorch, CUDA and cuBLAS say it


class Job(Protocol):
    def done(self) -> bool: ...
    def result(self) -> Outcome: ...


def cores() -> int:
    """How many threads this process may use: its cores, or fewer if it was told so."""
    return min(torch.get_num_threads(), loky.cpu_count(only_physical_cores=True))


def default_jobs(device: str) -> int:
    """One process for each GPU, or else for each core."""
    return len(_gpus(device)) or loky.cpu_count(only_physical_cores=True)


def reason_for(error: Exception) -> str:
    """Why a job failed, in one line."""
    if isinstance(error, loky.BrokenProcessPool) or type(error).__name__ == "KilledWorker":
        return "its worker died, perhaps for lack of memory; run the same command again to resume"
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


class LocalWorkers:
    """A process for each of ``slots`` runs, in its own pool so that its death takes no other."""

    def __init__(self, jobs: int | None, device: str, resume: bool = True) -> None:
        self.slots, self._gpus = jobs or default_jobs(device), _gpus(device)
        self.on_gpus, self.threads = bool(self._gpus), 1 if self._gpus else cores()
        self._device, self._resume = "cuda" if self.on_gpus else "cpu", resume
        self._fitting: set[str] = set()  # the groups of runs whose memory has been checked
        self._pools: dict[int, loky.ProcessPoolExecutor] = {}
        self._jobs: dict[int, Job] = {}
        self._slots_then: dict[str, int] = {}  # when each run started

    def prepare(self, new: list[Spec], left: int) -> None:
        """Refuse absent data or a run that cannot fit, with one message and before any starts.

        On the CPU, if fewer runs are ``left`` than cores, they share the spare ones as threads.
        """
        memory = psutil.virtual_memory().total
        groups = {spec.group: spec for spec in new if spec.group not in self._fitting}
        for spec in sorted(groups.values(), key=lambda spec: spec.dataset):
            if (needed := least_bytes(spec, dataset_of(spec).read())) > memory:
                raise UserError(
                    f"{spec} needs at least {needed / 1e9:,.0f} GB of memory, and this machine has "
                    f"{memory / 1e9:,.0f} GB; lower width, heads or layers"
                )
        self._fitting.update(groups)
        catalog.built_in.cache_clear()
        if new:  # never more than before, so that timing does not decide how a run rounds
            self.threads = min(self.threads, max(cores() // min(self.slots, left), 1))

    def submit(self, spec: Spec, teacher: bytes | None) -> Job:
        slot = next(i for i in range(self.slots) if i not in self._jobs or self._jobs[i].done())
        code, self._slots_then[spec.key] = plugins.pack(spec.all_plugins), self.slots
        costs = not self._shares_a_gpu(spec)  # or they would time the other workers' kernels too
        options = {"resume": self._resume, "threads": self.threads, "costs": costs}
        call = _run, spec, code, self._device, teacher, options
        try:
            job = (self._pools.get(slot) or self._start(slot)).submit(*call)
        except loky.BrokenProcessPool:
            job = self._start(slot).submit(*call)
        self._jobs[slot] = job
        return job

    def make_room(self, spec: Spec, error: Exception) -> bool:
        """After a run's failure: whether it was crowded out, and should now be tried again."""
        if not self._shares_a_gpu(spec) or not _OUT_OF_MEMORY.search(str(error)):
            return False
        self.slots = min(self.slots, self._slots_then[spec.key] - 1)
        for slot in [slot for slot in self._pools if self._jobs[slot].done()]:
            self._pools.pop(slot).shutdown(kill_workers=True)  # an idle one keeps its memory
        return True

    def close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown(wait=True, kill_workers=True)

    def _shares_a_gpu(self, spec: Spec) -> bool:
        return self.on_gpus and self._slots_then[spec.key] > len(self._gpus)

    def _start(self, slot: int) -> loky.ProcessPoolExecutor:
        gpu = {"CUDA_VISIBLE_DEVICES": self._gpus[slot % len(self._gpus)]} if self._gpus else {}
        environment = WORKER_ENVIRONMENT | _UNFRAGMENTED | _YIELDING | gpu
        self._pools[slot] = loky.ProcessPoolExecutor(
            1, initializer=_follow, initargs=(os.getpid(),), env=environment
        )
        return self._pools[slot]


class ClusterWorkers:
    """Specs and teachers' weights go out, and records come back, so no disk need be shared."""

    def __init__(self, address: str, device: str) -> None:
        one_of("the device", device, DEVICES)
        require("cluster", "distributed")
        from distributed import Client

        try:
            self._client = Client(address, timeout=15, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UserError(f"no Dask scheduler answers at {address}: {error}") from error
        self._device, self._asked, self._gpus = device, -1e9, [0.0]

    @property
    def slots(self) -> int:
        if self._client.status != "running":
            raise UserError("the Dask scheduler has gone; finished runs are saved, so run again")
        if time.monotonic() - self._asked > 2:  # workers come and go
            workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
            self._gpus = [worker["resources"].get("GPU", 0) for worker in workers]
            self._asked = time.monotonic()
        return max(sum(map(bool, self._gpus)) if self.on_gpus else len(self._gpus), 1)

    @property
    def on_gpus(self) -> bool:
        return self._device != "cpu" and any(self._gpus)

    def prepare(self, new: list[Spec], left: int) -> None:
        """Each worker has its own data and memory, and one thread."""

    def submit(self, spec: Spec, teacher: bytes | None) -> Job:
        # A worker that offers a GPU must use it, or say why it cannot.
        resources, device = ({"GPU": 1}, "cuda") if self.on_gpus else (None, self._device)
        arguments = spec, plugins.pack(spec.all_plugins), device, teacher
        return self._client.submit(_run_remotely, *arguments, pure=False, resources=resources)

    def make_room(self, spec: Spec, error: Exception) -> bool:
        return False  # each worker has one run

    def close(self) -> None:
        self._client.close()


Workers = LocalWorkers | ClusterWorkers


def keep_freed_memory() -> None:
    """What ``WORKER_ENVIRONMENT`` asks of glibc, for a process that others started.

    Outside the main thread, it holds for blocks of up to 64 MB.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_max = -1, -2, -4  # the pad keeps a thread's heaps too
        for option, value in {trim_threshold: 2**31 - 1, top_pad: 2**26, mmap_max: 0}.items():
            ctypes.CDLL(None).mallopt(option, value)


def _run(
    spec: Spec, code: bytes, device: str, teacher: bytes | None, options: dict[str, Any]
) -> Outcome:
    try:
        with plugins.unpacked(code):
            return run(spec, device, teacher, **options)
    finally:
        torch.cuda.empty_cache()  # for the other workers on its GPU, if it has one


def _run_remotely(spec: Spec, code: bytes, device: str, teacher: bytes | None) -> Outcome:
    keep_freed_memory()
    outcome = _run(spec, code, device, teacher, {})
    Checkpoint(outcome.record.key).clear()  # the runner cannot reach this disk
    return outcome


def _gpus(device: str) -> list[str]:
    if choose_device(device).type == "cpu":
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",") if visible else [str(i) for i in range(torch.cuda.device_count())]


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the runner, and exit if the runner is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while psutil.pid_exists(parent) and (os.name == "nt" or os.getppid() == parent):
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
