"""Runs many like tasks on all of this machine's cores, where that is worth the start of more processes."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

import cloudpickle
import psutil
import torch
from joblib.externals.loky import ProcessPoolExecutor

from recbole_mindsim.core.errors import cause_of
from recbole_mindsim.core.threads import limited_to

Result = TypeVar("Result")

_START_SECONDS = 6
"""A new process takes about this long to import the package and to load its compiled code."""
_FEWEST_TIMED_TASKS = 2
"""The first task may have had to compile, so its time is not counted."""

logger = logging.getLogger(__name__)

_pickled_shared = b""
"""In a worker, this holds what all tasks share."""


def map_on_cores(
    task: Callable[..., Result], shared: Any, calls: Sequence[tuple[Any, ...]]
) -> Iterator[Result]:
    """Yield ``task(shared, *arguments)`` for each of ``calls``, in order. Every task runs on one thread.

    The first tasks run in this process. If they show that the rest would be done sooner by new processes, those take
    over. There are as many as torch has threads, and as memory allows. If they fail, as when ``shared`` cannot be sent
    to them, this process does what is left. So an error that a task raises here too reaches the caller as it is.
    """
    core_count = torch.get_num_threads()
    durations: list[float] = []
    done_count = 0
    while done_count < len(calls):
        worker_count = _workers_worth_starting(durations, len(calls) - done_count, core_count)
        if worker_count:
            try:
                for result in _map_in_workers(task, shared, calls[done_count:], worker_count):
                    done_count += 1
                    yield result
            except Exception as error:  # a user's object may raise anything, and a worker may be killed
                logger.info("The rest runs on one core, since other processes failed: %s", cause_of(error))
                core_count = 1
        else:
            started = time.perf_counter()
            with limited_to(1):
                result = task(shared, *calls[done_count])
            durations.append(time.perf_counter() - started)
            done_count += 1
            yield result


def _workers_worth_starting(durations: list[float], tasks_left: int, core_count: int) -> int:
    """Return how many new processes should do the ``tasks_left``, or 0, given the seconds that earlier ones took."""
    if len(durations) < _FEWEST_TIMED_TASKS:
        return 0
    workers_that_fit = psutil.virtual_memory().available // _peak_bytes()
    worker_count = int(min(core_count, tasks_left, workers_that_fit))
    if worker_count < 2:
        return 0
    seconds_left = tasks_left * sum(durations[1:]) / len(durations[1:])
    return worker_count if seconds_left * (1 - 1 / worker_count) > _START_SECONDS else 0


def _peak_bytes() -> int:
    """Return the most memory that this process has held. By now, a finished task has given its own back."""
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource  # Windows lacks it

    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit


def _map_in_workers(
    task: Callable[..., Result], shared: Any, calls: Sequence[tuple[Any, ...]], worker_count: int
) -> Iterator[Result]:
    """Yield the results of ``calls`` from ``worker_count`` new processes, which end when this does."""
    executor = ProcessPoolExecutor(
        worker_count,
        initializer=_receive,
        initargs=(cloudpickle.dumps(shared),),
        env=dict(os.environ, OMP_NUM_THREADS="1"),
    )
    try:
        futures = [executor.submit(_run_task, task, *arguments) for arguments in calls]
        for future in futures:
            yield future.result()
    finally:
        executor.shutdown(kill_workers=True)


def _receive(pickled_shared: bytes) -> None:
    """Keep what all tasks share. It is loaded by the first task, so that an error reaches the caller."""
    global _pickled_shared
    _pickled_shared = pickled_shared


@cache
def _shared() -> Any:
    """Return what all tasks of this worker share. Its parent process has just made those bytes."""
    return cloudpickle.loads(_pickled_shared)


def _run_task(task: Callable[..., Result], *arguments: Any) -> Result:
    """Run one task in a worker, on one thread."""
    shared = _shared()
    with limited_to(1):
        return task(shared, *arguments)
