"""Lets several threads share a short job, without waiting for a sleeping thread to wake.

Waking a thread takes about as long as a step of 64 users. So a *helper* that has finished its part stays in compiled
code for a moment, and watches the team's *board* for the next job. The *leader* is the thread that has the job, and
is thread 0. It offers the job in parts, and then takes parts like any helper. So it never waits for one to arrive.

Numba has no atomic operations, so the two here are LLVM instructions, through its public ``intrinsic``.
"""

import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from recbole_mindsim.core.jit import inlined
from recbole_mindsim.core.parallel import thread_pool

# A waiting thread gives up after so many looks at the board, of which it has about three in a nanosecond.
_LOOKS_FOR_A_JOB = 400_000
_LOOKS_FOR_A_RESULT = 2_000_000
_NAP_SECONDS = 1e-4


class Board(NamedTuple):
    """What the threads tell each other."""

    job_number: np.ndarray  # [1]: it rises with each job
    is_offered: np.ndarray  # [parts]: 1 or 0
    is_unfinished: np.ndarray


class Team:
    """Holds a board for jobs of at most ``most_parts``, and keeps helpers watching it."""

    def __init__(self, most_parts: int) -> None:
        self.board = Board(
            np.zeros(1, np.int64), np.zeros(most_parts, np.int64), np.zeros(most_parts, np.int64)
        )
        self._helpers: dict[int, Future] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Leave the helpers out of a copy, since threads cannot be copied."""
        return self.__dict__ | {"_helpers": {}}

    def call_helpers(self, help_as: Callable[[int], object], thread_count: int) -> None:
        """Start ``help_as(thread)`` for each of the threads from 1 that is not watching the board already."""
        for thread in range(1, thread_count):
            helper = self._helpers.get(thread)
            if helper is None or helper.done():
                self._helpers[thread] = thread_pool(os.getpid()).submit(help_as, thread)

    def sleep_until_finished(self) -> None:
        """Wait for the parts that the leader has given up waiting for, as happens on a busy machine."""
        while np.count_nonzero(self.board.is_unfinished):
            time.sleep(_NAP_SECONDS)


@inlined
def offer_parts(board: Board, part_count: int) -> None:
    """Offer the parts of a new job. A thread that takes one sees all that the leader has written before."""
    for part in range(part_count):
        board.is_unfinished[part] = 1
        _exchange(board.is_offered, part, 1)
    _exchange(board.job_number, 0, board.job_number[0] + 1)


@inlined
def take_part(board: Board, part: int) -> bool:
    """Return whether this thread has got ``part``, which is then no longer on offer."""
    return _load(board.is_offered, part) == 1 and _exchange(board.is_offered, part, 0) == 1


@inlined
def finish_part(board: Board, part: int) -> None:
    """Tell the leader that ``part`` is done. The leader then sees all that this thread has written."""
    _exchange(board.is_unfinished, part, 0)


@inlined
def next_job_number(board: Board, last_number: int) -> int:
    """Watch the board for a moment, and return the number of a newer job. If none comes, return ``last_number``."""
    return _watch(board.job_number, 0, last_number, _LOOKS_FOR_A_JOB)


@inlined
def is_finished_soon(board: Board, part: int) -> bool:
    """Watch the board for a moment, and return whether ``part`` is finished."""
    return _watch(board.is_unfinished, part, 1, _LOOKS_FOR_A_RESULT) == 0


@inlined
def _watch(flags: np.ndarray, index: int, old_value: int, most_looks: int) -> int:
    """Return ``flags[index]`` as soon as it differs from ``old_value``, or after ``most_looks``."""
    for _ in range(most_looks):
        value = _load(flags, index)
        if value != old_value:
            return value
    return old_value


@intrinsic
def _load(_: Any, flags: Any, index: Any) -> Any:
    """Return ``flags[index]``, which another thread may change."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = context.make_array(flags)(context, builder, values[0]).data
        return builder.load_atomic(builder.gep(data, [values[1]]), "acquire", align=8)

    return types.int64(flags, types.intp), emit


@intrinsic
def _exchange(_: Any, flags: Any, index: Any, value: Any) -> Any:
    """Set ``flags[index]`` to ``value`` and return what it was, in one step that no other thread can interrupt."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = context.make_array(flags)(context, builder, values[0]).data
        return builder.atomic_rmw("xchg", builder.gep(data, [values[1]]), values[2], "acq_rel")

    return types.int64(flags, types.intp, types.int64), emit
