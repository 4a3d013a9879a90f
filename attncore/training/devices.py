"""The device that a run trains on, its clock, and the run's isolation from others."""

import re
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from attncore.errors import UserError, one_of

DEVICES = ("auto", "cpu", "cuda")
_ONE_RUN = threading.RLock()  # torch's generator and thread count belong to the whole process


def choose_device(name: str) -> torch.device:
    """``auto`` takes a GPU that this PyTorch can use, and says why if it passes one over."""
    one_of("the device", name, DEVICES)
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not (problem := _cuda_problem()):
        return torch.device("cuda")
    if name == "cuda":
        raise UserError(f"CUDA was asked for, but {problem}")
    warnings.warn(f"Using the CPU, because {problem}.", stacklevel=1)
    return torch.device("cpu")


def _cuda_problem() -> str:
    if not torch.cuda.is_available():
        build = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        return f"this PyTorch {build}; use device cpu or auto"
    found = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    built = [(kind, (int(major), int(minor))) for kind, major, minor in found]  # none for ROCm
    for gpu in range(torch.cuda.device_count() if built else 0):
        own = torch.cuda.get_device_capability(gpu)
        # Machine code runs on later cards of its own generation, and PTX on any later card.
        if any(needs <= own and (kind == "compute" or needs[0] == own[0]) for kind, needs in built):
            continue
        known = sorted({needs for _, needs in built})
        advice = "a build of PyTorch for a later CUDA"
        if own < known[0]:
            advice = "the CUDA 12.6 build (cu126) of PyTorch 2.14 or earlier, for 5.0 to 9.0"
        return (
            f"the {torch.cuda.get_device_name(gpu)} has compute capability {own[0]}.{own[1]}, and "
            f"this PyTorch was built for {', '.join(f'{a}.{b}' for a, b in known)}; "
            f"install {advice}, or hide that card with CUDA_VISIBLE_DEVICES"
        )
    return ""


def clock(device: torch.device) -> float:
    """A GPU's wall time; or all threads' processor time, which a busy machine does not stretch."""
    if device.type == "cpu":
        return time.process_time()
    torch.get_device_module(device).synchronize(device)
    return time.perf_counter()


@contextmanager
def isolated(device: torch.device, threads: int = 1) -> Iterator[None]:
    """That many threads and private random state, so that a run is the same wherever it starts."""
    forked = [] if device.type == "cpu" else [device]
    with _ONE_RUN, torch.random.fork_rng(forked, device_type=device.type):
        before = torch.get_num_threads()
        torch.set_flush_denormal(True)  # sharp attention underflows, which is slow on some CPUs
        torch.set_num_threads(threads)
        try:
            yield
        finally:
            torch.set_flush_denormal(False)
            torch.set_num_threads(before)
