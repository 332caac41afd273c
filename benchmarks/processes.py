"""Run a step in a new process, so that its peak memory is not that of an earlier step.

This module does not import torch, whose memory would then count towards every step.
"""

import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

_KIB_PER_GIB = 2**20


class Cost(NamedTuple):
    """The time that a step took, and the peak memory of its process."""

    seconds: float
    peak_gib: float


def peak_memory_gib() -> float:
    """Return the most memory that this process has held so far. Linux reports it in KiB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _KIB_PER_GIB


def call_in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    """Return ``function(*arguments)``, as computed by a fresh interpreter."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def measure_in_new_process(prepare: Callable[..., Callable[[], object]], *arguments: object) -> Cost:
    """Return the cost of one step. ``prepare(*arguments)`` is not timed, and returns the function that is."""
    return call_in_new_process(_prepare_and_measure, prepare, *arguments)


def _prepare_and_measure(prepare: Callable[..., Callable[[], object]], *arguments: object) -> Cost:
    work = prepare(*arguments)
    started = time.perf_counter()
    work()
    return Cost(time.perf_counter() - started, peak_memory_gib())
