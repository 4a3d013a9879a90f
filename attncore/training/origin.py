"""Where a record was made: the processor, the versions and the commit."""

import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

import attncore


def processor(device: torch.device) -> str:
    """The GPU's name, or the CPU's design and vectors. Seconds compare only within one of these."""
    if device.type != "cpu":
        return torch.get_device_module(device).get_device_name(device)
    from llvmlite import binding  # here, since it is slow to load

    return f"{binding.get_host_cpu_name()} {torch.backends.cpu.get_cpu_capability()}"


@cache
def versions() -> dict[str, str]:
    found = {"attncore": attncore.__version__, "python": platform.python_version()}
    for package in ("torch", "numpy", "llvmlite", "rdkit", "triton"):
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


@cache
def commit() -> str | None:
    """The checkout's commit, marked if its code differs from it; ``None`` if it is installed."""
    package = Path(attncore.__file__).resolve().parent
    if not (package.parent / ".git").exists():
        return None

    def git(*args: str) -> str:
        return subprocess.check_output(
            ["git", *args], cwd=package, stderr=subprocess.DEVNULL
        ).decode()

    try:
        changed = git("status", "-s", ".", "../book/experiments")
        return git("rev-parse", "HEAD")[:12] + ("+changes" if changed else "")
    except (OSError, subprocess.CalledProcessError):
        return None
