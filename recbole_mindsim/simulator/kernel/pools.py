"""Pools. To draw without replacement, each news waits an exponential time, and the soonest come first."""

import numpy as np
from numba import float32, int32, uint16, uint64

from recbole_mindsim.core.jit import helper
from recbole_mindsim.core.maths import ORDER, POOL, SHUFFLE, derive, exponential
from recbole_mindsim.simulator.kernel.layout import CLICKED, State, Task, Work

MOMENT_NEWS = 2048
"""The most news that is kept for one moment. A power of two."""
_LATEST = int(np.float32(1e30).view(np.int32)) & -MOMENT_NEWS
_DIGITS = 1024


@helper
def _draw_times(key: int, news: np.ndarray, waits: np.ndarray, times: np.ndarray) -> None:
    """Positive floats sort as their bits do, so each time is kept as an integer, with its column in the lowest bits."""
    key = derive(key, ORDER)
    for column in range(len(waits)):
        bits = np.float32(float32(exponential(key, news[column])) * waits[column]).view(np.int32)
        times[column] = int32(bits & int32(-MOMENT_NEWS)) | int32(column)


@helper
def _shuffle(key: int, values: np.ndarray, count: int) -> None:
    """So that an index into the pool says nothing about its news."""
    key, bits = derive(key, SHUFFLE), uint64(0)
    for index in range(count):
        bits = derive(key, index) if index % 2 == 0 else bits << uint64(32)
        other = ((bits >> uint64(32)) * uint64(index + 1)) >> uint64(32)
        values[index], values[other] = values[other], values[index]


@helper
def _sort_by_digit(
    source: np.ndarray, target: np.ndarray, count: int, shift: int, starts: np.ndarray
) -> None:
    for digit in range(_DIGITS):
        starts[digit] = 0
    for index in range(count):
        starts[(source[index] >> shift) & (_DIGITS - 1)] += 1
    total = 0
    for digit in range(_DIGITS):
        starts[digit], total = total, total + starts[digit]
    for index in range(count):
        digit = (source[index] >> shift) & (_DIGITS - 1)
        target[np.uint32(starts[digit])] = source[index]
        starts[digit] += 1


@helper
def draw_queue(task: Task, state: State, work: Work, row: int) -> None:
    """Without a clock: the pool, and all that will replace its news in this episode."""
    own, queue, times, size = state.records[row], state.queue[row], work.keys[0], state.pool.shape[1]
    _draw_times(own.episode_key, task.news[own.moment], task.waits[own.moment], times)
    _sort_by_digit(times, work.keys[1], task.waits.shape[1], 11, work.keys[2])
    _sort_by_digit(work.keys[1], times, task.waits.shape[1], 21, work.keys[2])
    for index in range(len(queue)):
        queue[index] = times[index] & (MOMENT_NEWS - 1)
    _shuffle(own.episode_key, queue, size)
    own.drawn, own.queued = 0, task.supply[own.moment]
    for place in range(size):
        _draw_next(task, state, row, place)


@helper
def replace(task: Task, state: State, row: int, place: int, is_clicked: bool) -> None:
    """Put the next news of the queue at ``place``. The old one joins its end or, if clicked, only an empty queue."""
    own, queue, column = state.records[row], state.queue[row], state.columns[row, place]
    if not is_clicked or own.drawn == own.queued:
        queue[own.queued % len(queue)], state.showings[row, column] = (
            column,
            min(state.shown[row, place], CLICKED - 1),
        )
        own.queued += 1
    _draw_next(task, state, row, place)


@helper
def _draw_next(task: Task, state: State, row: int, place: int) -> None:
    own, queue = state.records[row], state.queue[row]
    state.columns[row, place] = column = queue[own.drawn % len(queue)]
    state.pool[row, place], state.shown[row, place] = (
        task.news[own.moment, column],
        state.showings[row, column],
    )
    own.drawn += 1


@helper
def draw_pool(task: Task, state: State, work: Work, row: int) -> None:
    """With a clock: from the nearest moment, without what the user has clicked.

    Drawing with replacement and skipping repeats gives the same chances. It is faster, until repeats take over.
    """
    own, showings, chosen, is_taken = state.records[row], state.showings[row], work.keys[1], work.keys[2]
    now = own.now
    if now >= task.first_time + task.lap:
        now, own.moment = task.first_time + (now - task.first_time) % task.lap, 0
    while own.moment < len(task.moment_ends) and task.moment_ends[own.moment] < now:
        own.moment += 1
    news = task.news[own.moment]
    slots = task.slots[own.moment]
    shares = task.shares[own.moment]
    guide = task.guide[own.moment]
    for column in range(len(shares)):
        is_taken[column] = 0
    key, size, count = derive(own.step_key, POOL), state.pool.shape[1], 0
    drawn, draws = 0, work.keys[0].view(np.uint32)
    while count < size and drawn < 2 * size:
        batch = min(2 * size - drawn, size - count + 15 & -16, MOMENT_NEWS)
        for index in range(batch):  # in three loops, so that no load waits for the one before it
            draws[index] = derive(key, drawn + index) >> uint64(32)
        for index in range(batch):
            draw = uint64(draws[index])
            column = uint64(guide[(draw * uint64(len(guide))) >> uint64(32)])
            column += uint64(shares[column] <= draw)
            while shares[column] <= draw:
                column += uint64(1)
            draws[index] = column
        for column in draws[:batch]:
            chosen[uint64(count)] = column
            is_new = (is_taken[column] == 0) & (showings[slots[column]] != CLICKED) & (count < size)
            if task.is_site:
                is_new &= task.published[news[column]] <= now
            is_taken[column] |= is_new
            count += is_new
        drawn += batch
    if count < size:
        _draw_the_rest(task, state, work, row, count, now)
    _shuffle(own.step_key, chosen, size)
    pool, shown, columns = state.pool[row], state.shown[row], state.columns[row]
    for place in range(size):
        column = uint16(chosen[place])
        columns[place], pool[place], shown[place] = column, news[column], showings[slots[column]]


@helper
def _draw_the_rest(task: Task, state: State, work: Work, row: int, count: int, now: float) -> None:
    """By waiting times, after the first ``count``. What is clicked or not out yet comes last, to fill the pool."""
    own = state.records[row]
    showings = state.showings[row]
    times = work.keys[0]
    chosen = work.keys[1]
    is_taken = work.keys[2]
    slots, waits, wanted = task.slots[own.moment], task.waits[own.moment], state.pool.shape[1] - count
    _draw_times(own.step_key, task.news[own.moment], waits, times)
    for column in range(len(waits)):
        if showings[slots[column]] == CLICKED or (
            task.is_site and task.published[task.news[own.moment, column]] > now
        ):
            times[column] = max(times[column], _LATEST | column)  # so that padding stays behind it
    for column in range(len(waits)):
        times[column] = 2**31 - 1 if is_taken[column] else times[column]
    # No two times are equal, so bisection finds a limit with just so many below it.
    low, high, limit, below = 0, 2**31 - 1, 0, -1
    while below != wanted:
        limit, below = (low + high) // 2, _count_below(times, len(waits), (low + high) // 2)
        low, high = (limit + 1, high) if below < wanted else (low, limit)
    for column in range(len(waits)):
        chosen[uint64(count)] = column
        count += times[column] < limit


@helper
def _count_below(times: np.ndarray, length: int, limit: int) -> int:
    count, limit = int32(0), int32(limit)
    for column in range(length):
        count = int32(count + int32(times[column] < limit))
    return count
