"""Bytes in use: allocated memory on a GPU, and the resident memory of the whole process on a CPU."""

import ctypes
import gc
import resource
import sys
from collections.abc import Callable
from pathlib import Path

import psutil
import torch


def release() -> None:
    """Hand back what the allocators hold in reserve."""
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
    elif sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)


def reset_peak() -> None:
    """Forget an earlier workload's peak. On a CPU, only Linux can."""
    release()
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
    elif sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")


def bytes_a_second(now: Callable[[], float]) -> float:
    """How fast the device reads a tensor that is larger than its caches. `now` waits for the device."""
    values = torch.ones(2**26, device="cuda" if torch.cuda.is_available() else "cpu")
    repeats = 50 if values.is_cuda else 2
    values.sum()
    began = now()
    for _ in range(repeats):
        values.sum()
    return repeats * values.nbytes / (now() - began)


def current() -> int:
    return torch.cuda.memory_allocated() if torch.cuda.is_available() else psutil.Process().memory_info().rss


def peak() -> int:
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
