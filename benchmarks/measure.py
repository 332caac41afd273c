"""The benchmarks time their work, and describe the machine, with these functions."""

import os
import platform
import statistics
import time
from collections.abc import Callable

import torch


def median_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """Return the median time of ``repeats`` calls of ``work``, after one call that is not timed."""
    work()
    durations = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        durations.append(time.perf_counter() - started)
    return statistics.median(durations)


def describe_machine() -> str:
    """Return one line with the architecture, any GPU, the usable cores, and torch's threads and version."""
    parts = [platform.machine()]
    if torch.cuda.is_available():
        parts.append(torch.cuda.get_device_name())
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parts.append(f"{cores} cores")
    parts.append(f"{torch.get_num_threads()} torch threads")
    parts.append(f"torch {torch.__version__}")
    return ", ".join(parts)
