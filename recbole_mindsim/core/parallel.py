"""Shares rows of work among threads. That pays only for work that releases the GIL, as compiled code and NumPy do."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from recbole_mindsim.core.threads import threads_for

_FEWEST_ROWS_PER_THREAD = 256
"""Less work than this is not worth handing to another thread."""


def in_parallel(work: Callable[[int, int, int], Any], count: int, thread_count: int) -> list[Any]:
    """Split ``range(count)`` into equal ranges, one for each thread, and return the result of ``work`` for each.

    The call is ``work(thread, first, last)``, where ``last`` is excluded. The calling thread takes the first range.
    These are Python's threads. Numba's own either cannot be called from two threads or cannot survive a fork.
    """
    if thread_count == 1:
        return [work(0, 0, count)]
    bounds = [count * thread // thread_count for thread in range(thread_count + 1)]
    pool = thread_pool(os.getpid())
    futures = [
        pool.submit(work, thread, bounds[thread], bounds[thread + 1]) for thread in range(1, thread_count)
    ]
    try:
        return [work(0, 0, bounds[1]), *(future.result() for future in futures)]
    finally:
        for future in futures:  # this waits for them, so that nothing goes on writing after an interrupt
            future.exception()


def fill_in_parallel(fill: Callable[..., Any], shared: tuple[np.ndarray, ...], *arrays: np.ndarray) -> None:
    """Call ``fill(*shared, *arrays)`` on several threads, giving each a different block of rows of ``arrays``."""

    def fill_rows(_thread: int, start: int, end: int) -> None:
        fill(*shared, *(array[start:end] for array in arrays))

    row_count = len(arrays[0])
    in_parallel(fill_rows, row_count, threads_for(row_count, _FEWEST_ROWS_PER_THREAD))


@cache
def thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return this process's pool. A forked child has another id and so gets a new one, since threads are not copied."""
    return ThreadPoolExecutor(os.cpu_count())
