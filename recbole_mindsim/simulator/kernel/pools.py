"""Draws each reader's pool of candidates, and keeps track of what they have been shown.

To draw without replacement, each article waits an exponential time whose mean is one over its weight, and those with
the shortest waits come first. A ``key`` is that of the reader's episode or step, as in ``draws.py``.

An article's *column* is its index among those of a moment, and its *slot* is its index among all of the period.

``state.showings`` counts how often the reader was shown each article, and holds ``CLICKED``, the largest byte, once
they have clicked it. A queue is a ring: its record's ``queued`` counts the articles that have joined it, and ``taken``
those that have left.
"""

import numpy as np
from numba import float32, int32, uint16, uint64

from recbole_mindsim.core.jit import inlined
from recbole_mindsim.core.maths import whole_registers
from recbole_mindsim.simulator.kernel import draws
from recbole_mindsim.simulator.kernel.draws import child_key, exponential
from recbole_mindsim.simulator.kernel.layout import CLICKED, FROM_TRACES, PoolScratch, PoolState, PoolTables

COLUMN_BITS = 11
MAX_MOMENT_ARTICLES = 1 << COLUMN_BITS
"""A moment has at most this many articles."""
COIN_BITS = 32 - COLUMN_BITS
"""An entry of an alias table has so many bits for the chance of keeping its column."""
_VERY_LONG_WAIT = int(np.float32(1e30).view(np.int32)) & -MAX_MOMENT_ARTICLES
"""This is longer than any real wait, and shorter than the infinite one of padding."""
_MAX_INT32 = 2**31 - 1
_DIGIT_BITS = 10
_DIGIT_COUNT = 1 << _DIGIT_BITS


@inlined
def _draw_waits(tables: PoolTables, scratch: PoolScratch, moment: int, key: int) -> None:
    """Fill ``scratch.waits`` with each column's waiting time.

    Positive floats sort as their bits do. So each time is kept as an integer, with its column in the lowest bits.
    """
    key = child_key(key, draws.WAITING_TIMES)
    articles = tables.articles[moment]
    mean_waits = tables.mean_waits[moment]
    waits = scratch.waits
    for column in range(len(mean_waits)):
        bits = np.float32(float32(exponential(key, articles[column])) * mean_waits[column]).view(np.int32)
        waits[column] = int32(bits & int32(-MAX_MOMENT_ARTICLES)) | int32(column)


@inlined
def _shuffle(key: int, values: np.ndarray, count: int) -> None:
    """Shuffle the first ``count`` of ``values``, so that an index into the pool says nothing about its article."""
    key = child_key(key, draws.SHUFFLE)
    bits = uint64(0)
    for index in range(count):
        bits = child_key(key, index) if index % 2 == 0 else bits << uint64(32)  # one key gives two draws
        other = ((bits >> uint64(32)) * uint64(index + 1)) >> uint64(32)
        values[index], values[other] = values[other], values[index]


@inlined
def _sort_by_digit(
    source: np.ndarray, target: np.ndarray, count: int, shift: int, starts: np.ndarray
) -> None:
    """Do one pass of a radix sort of ``count`` values, by their digit at the bit ``shift``. ``starts`` is scratch."""
    for digit in range(_DIGIT_COUNT):
        starts[digit] = 0
    for index in range(count):
        starts[(source[index] >> shift) & (_DIGIT_COUNT - 1)] += 1
    total = 0
    for digit in range(_DIGIT_COUNT):
        digit_count = starts[digit]
        starts[digit] = total
        total += digit_count
    for index in range(count):
        digit = (source[index] >> shift) & (_DIGIT_COUNT - 1)
        target[np.uint32(starts[digit])] = source[index]
        starts[digit] += 1


@inlined
def draw_pool_and_queue(
    tables: PoolTables, state: PoolState, scratch: PoolScratch, row: int, key: int
) -> None:
    """Draw a pool at the reader's moment, and the queue of all that will replace its articles in this episode."""
    record = state.records[row]
    queue = state.queue[row]
    pool_size = state.articles.shape[1]
    column_count = tables.mean_waits.shape[1]
    _draw_waits(tables, scratch, record.moment, key)
    _sort_by_digit(scratch.waits, scratch.half_sorted, column_count, COLUMN_BITS, scratch.digit_starts)
    _sort_by_digit(
        scratch.half_sorted, scratch.waits, column_count, COLUMN_BITS + _DIGIT_BITS, scratch.digit_starts
    )
    for index in range(len(queue)):
        queue[index] = scratch.waits[index] & (MAX_MOMENT_ARTICLES - 1)
    _shuffle(key, queue, pool_size)
    record.taken = 0
    record.queued = tables.queue_lengths[record.moment]
    for index in range(pool_size):
        _take_from_queue(tables, state, row, index)


@inlined
def replace_article(tables: PoolTables, state: PoolState, row: int, index: int, is_clicked: bool) -> None:
    """Put the queue's next article at ``index`` of the pool.

    The old one joins the end of the queue, to come round again. A clicked one does so only if the queue is empty.
    """
    record = state.records[row]
    queue = state.queue[row]
    if not is_clicked or record.taken == record.queued:
        column = state.columns[row, index]
        queue[record.queued % len(queue)] = column
        state.showings[row, column] = min(state.times_shown[row, index], CLICKED - 1)
        record.queued += 1
    _take_from_queue(tables, state, row, index)


@inlined
def _take_from_queue(tables: PoolTables, state: PoolState, row: int, index: int) -> None:
    """Put the queue's next article at ``index`` of the pool, with the count of its earlier showings."""
    record = state.records[row]
    column = state.queue[row, record.taken % state.queue.shape[1]]
    state.columns[row, index] = column
    state.showing_indices[row, index] = column
    state.articles[row, index] = tables.articles[record.moment, column]
    state.times_shown[row, index] = state.showings[row, column]
    record.taken += 1


@inlined
def draw_pool(
    tables: PoolTables, state: PoolState, scratch: PoolScratch, row: int, now: float, key: int
) -> None:
    """Draw a pool that follows the clock: from the moment nearest to ``now``, without what the reader has clicked.

    The period's articles come round again every ``lap_seconds``. ``moment_ends`` has the times at which the next moment
    becomes the nearest.
    """
    record = state.records[row]
    if now >= tables.start + tables.lap_seconds:
        now = tables.start + (now - tables.start) % tables.lap_seconds
        record.moment = 0
    while record.moment < len(tables.moment_ends) and tables.moment_ends[record.moment] < now:
        record.moment += 1
    pool_size = state.articles.shape[1]
    count = _draw_with_rejection(tables, state, scratch, row, key)
    if count < pool_size:
        _draw_the_rest(tables, state, scratch, row, key, count)
    _shuffle(key, scratch.chosen, pool_size)

    moment_articles = tables.articles[record.moment]
    slots = tables.slots[record.moment]
    showings = state.showings[row]
    columns = state.columns[row]
    showing_indices = state.showing_indices[row]
    articles = state.articles[row]
    times_shown = state.times_shown[row]
    for index in range(pool_size):
        column = uint16(scratch.chosen[index])
        columns[index] = column
        articles[index] = moment_articles[column]
        showing_indices[index] = slots[column]
        times_shown[index] = showings[slots[column]]


@inlined
def _draw_with_rejection(
    tables: PoolTables, state: PoolState, scratch: PoolScratch, row: int, key: int
) -> int:
    """Begin ``scratch.chosen`` by drawing with replacement and skipping repeats, and return how many it holds.

    That gives the same distribution as waiting times do, and is faster until repeats take over. So it stops after
    twice as many draws as the pool has articles.
    """
    moment = state.records[row].moment
    slots = tables.slots[moment]
    aliases = tables.aliases[moment]
    showings = state.showings[row]
    batch = scratch.draws
    chosen = scratch.chosen
    is_drawn = scratch.is_drawn
    for column in range(len(aliases)):
        is_drawn[column] = 0
    key = child_key(key, draws.POOL)
    pool_size = state.articles.shape[1]
    count = 0
    draw_count = 0
    while count < pool_size and draw_count < 2 * pool_size:
        batch_size = min(2 * pool_size - draw_count, whole_registers(pool_size - count), MAX_MOMENT_ARTICLES)
        # These are two loops, so that the first can be vectorised.
        for index in range(batch_size):
            batch[index] = child_key(key, draw_count + index)
        for bits in batch[:batch_size]:
            column = _draw_column(aliases, bits)
            # The column is always written and only counted if it is accepted, since a branch would be mispredicted.
            chosen[uint64(count)] = column
            count += (is_drawn[column] == 0) & (showings[slots[column]] != CLICKED)
            is_drawn[column] = 1
        draw_count += batch_size
    return min(count, pool_size)


@inlined
def _draw_column(aliases: np.ndarray, bits: int) -> int:
    """Turn 64 random ``bits`` into a column, by an alias table. The high bits pick an entry, the low ones a coin."""
    column = ((bits >> uint64(32)) * uint64(len(aliases))) >> uint64(32)
    entry = uint64(aliases[column])
    coin = bits & uint64((1 << COIN_BITS) - 1)
    return column if coin < entry >> uint64(COLUMN_BITS) else entry & uint64(MAX_MOMENT_ARTICLES - 1)


@inlined
def _draw_the_rest(
    tables: PoolTables, state: PoolState, scratch: PoolScratch, row: int, key: int, count: int
) -> None:
    """Fill ``scratch.chosen``, after its first ``count``, with the other columns whose waiting times are shortest.

    Articles that the reader has clicked are taken only if no others are left.
    """
    moment = state.records[row].moment
    column_count = tables.mean_waits.shape[1]
    showings = state.showings[row]
    slots = tables.slots[moment]
    waits = scratch.waits
    _draw_waits(tables, scratch, moment, key)
    for column in range(column_count):
        if showings[slots[column]] == CLICKED:
            waits[column] = max(waits[column], _VERY_LONG_WAIT | column)
    for column in scratch.chosen[:count]:
        waits[column] = _MAX_INT32

    # No two waits are equal, so bisection finds a limit with exactly the missing number below it.
    missing = state.articles.shape[1] - count
    low = 0
    high = _MAX_INT32
    limit = 0
    below = -1
    while below != missing:
        limit = (low + high) // 2
        below = _count_below(waits, column_count, limit)
        if below < missing:
            low = limit + 1
        else:
            high = limit
    for column in range(column_count):
        scratch.chosen[uint64(count)] = column
        count += waits[column] < limit


@inlined
def _count_below(values: np.ndarray, length: int, limit: int) -> int:
    """Count the first ``length`` of ``values`` that are below ``limit``, in 32 bits so that the loop vectorises."""
    count = int32(0)
    narrow_limit = int32(limit)
    for index in range(length):
        count = int32(count + int32(values[index] < narrow_limit))
    return count


@inlined
def describe_candidates(
    tables: PoolTables,
    state: PoolState,
    appeals: np.ndarray,
    row: int,
    now: float,
    indices: np.ndarray,
    candidates: np.ndarray,
) -> None:
    """Fill ``candidates`` with the ``CANDIDATE`` records of the articles at these ``indices`` of the reader's pool.

    ``appeals`` [moments, columns] holds the articles' hidden appeal in this reader's replication.
    """
    for position in range(len(indices)):
        index = indices[position]
        candidate = candidates[position]
        candidate.article = state.articles[row, index]
        candidate.moment = state.records[row].moment
        candidate.column = state.columns[row, index]
        candidate.appeal = appeals[candidate.moment, candidate.column]
        candidate.times_shown = state.times_shown[row, index]
        candidate.seconds_since_shown = 0
        if candidate.times_shown:
            shown_at = state.shown_at[row, state.showing_indices[row, index]]
            candidate.seconds_since_shown = now - tables.start - shown_at
        candidate.is_read = FROM_TRACES  # the reader's traces decide whether they have read it


@inlined
def record_showings(
    tables: PoolTables,
    state: PoolState,
    row: int,
    now: float,
    indices: np.ndarray,
    slate: np.ndarray,
    clicks: np.ndarray,
) -> None:
    """Note that the pool's ``indices`` were shown as ``slate``. With a queue, clicked articles are replaced.

    All three arrays are by position. ``slate`` has article numbers, with 0 for an empty position, and ``clicks`` is 0
    or 1.
    """
    for position in range(len(slate)):
        if not slate[position]:
            continue
        index = indices[position]
        showing_index = state.showing_indices[row, index]
        state.shown_at[row, showing_index] = now - tables.start
        if tables.follows_clock:
            earlier = state.showings[row, showing_index]
            is_clicked = clicks[position] > 0 or earlier == CLICKED
            state.showings[row, showing_index] = CLICKED if is_clicked else min(earlier + 1, CLICKED - 1)
        else:
            state.times_shown[row, index] += 1
            if clicks[position]:
                replace_article(tables, state, row, index, True)  # True: it was clicked
