"""Runs many like tasks on all of this machine's cores, where that is worth the start of more processes."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

import cloudpickle
import psutil
import torch
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from recbole_mindsim.core.threads import limited_to

Result = TypeVar("Result")

_START_SECONDS = 6
"""A new process takes about this long to import the package and to load its compiled code."""
_FEWEST_TIMED_TASKS = 2
"""The first task may have had to compile, so its time is not counted."""

_pickled_shared = b""
"""In a worker, this holds what all tasks share."""


def map_on_cores(
    task: Callable[..., Result], shared: Any, calls: Sequence[tuple[Any, ...]]
) -> Iterator[Result]:
    """Yield ``task(shared, *arguments)`` for each of ``calls``, in order. Every task runs on one thread.

    The first tasks run in this process. If they show that the rest would be done sooner by new processes, those take
    over, unless ``shared`` cannot be sent to them. There are as many as torch has threads, and as memory allows.
    """
    core_count = torch.get_num_threads()
    durations: list[float] = []
    for done_count, arguments in enumerate(calls):
        if done_count >= _FEWEST_TIMED_TASKS and core_count > 1:
            worker_count = min(core_count, len(calls) - done_count, _workers_that_fit())
            seconds_left = sum(durations[1:]) / (done_count - 1) * (len(calls) - done_count)
            if seconds_left * (1 - 1 / worker_count) > _START_SECONDS:
                if pickled := _pickled(shared):
                    yield from _map_in_workers(task, pickled, calls[done_count:], worker_count)
                    return
                core_count = 1
        started = time.perf_counter()
        with limited_to(1):
            result = task(shared, *arguments)
        durations.append(time.perf_counter() - started)
        yield result


def _workers_that_fit() -> int:
    """Return how many processes as large as this one the free memory can hold, and at least 1."""
    return max(1, int(psutil.virtual_memory().available // psutil.Process().memory_info().rss))


def _pickled(shared: Any) -> bytes | None:
    """Return ``shared`` as bytes that another process can load, or None if it holds something that cannot be sent."""
    try:
        return bytes(cloudpickle.dumps(shared))
    except Exception as error:  # a user's object may raise anything
        logging.getLogger(__name__).info(
            "This runs on one core, since it cannot be sent to others: %s", error
        )
        return None


def _map_in_workers(
    task: Callable[..., Result], pickled_shared: bytes, calls: Sequence[tuple[Any, ...]], worker_count: int
) -> Iterator[Result]:
    """Yield the results of ``calls`` from ``worker_count`` new processes, which end when this does."""
    executor = ProcessPoolExecutor(
        worker_count,
        initializer=_receive,
        initargs=(pickled_shared,),
        env=dict(os.environ, OMP_NUM_THREADS="1"),
    )
    try:
        futures = [executor.submit(_run_task, task, *arguments) for arguments in calls]
        for future in futures:
            yield future.result()
    except BrokenProcessPool as error:
        raise OSError(
            "A worker process died. If memory ran out, set OMP_NUM_THREADS to fewer cores."
        ) from error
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
