"""Each reader's pool of candidates, drawn from the articles that the log was showing at a moment.

``period.news`` [moments, columns] lists each moment's articles, the most shown first, so an article's *column* is its
index there. ``period.weights`` says how much each was shown. To draw without replacement, each article *waits* a random
time with a mean of one over its weight, and the shortest waits win.
"""

from typing import NamedTuple

import numpy as np

from recbole_mindsim.core.arrays import aligned, kernel_array
from recbole_mindsim.core.errors import InputError
from recbole_mindsim.simulator.kernel.layout import (
    POOL_RECORD,
    PoolScratch,
    PoolState,
    PoolTables,
    ReaderState,
)
from recbole_mindsim.simulator.kernel.pools import COIN_BITS, COLUMN_BITS, MAX_MOMENT_ARTICLES
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.simulator import Period

_MIN_DRAWN_COLUMNS = 512
_DRAWN_SHARE = 0.99
"""A pool is drawn from a moment's most shown articles: at least this many, and with this share of its showings."""
_USUAL_MOST_CLICKS = 5
"""A queue has replacements for this many clicks on every slate of an episode."""


class Pools(NamedTuple):
    """The pools of a batch of readers, which the compiled step works on."""

    tables: PoolTables
    state: PoolState


def clock_pool_tables(period: Period, options: EnvOptions, lap_seconds: float) -> PoolTables:
    """Return the tables for pools that follow the clock. The period's articles come round every ``lap_seconds``."""
    tables = _common_tables(period, options, needed_columns=2 * options.pool_size)
    # A slot numbers an article among all of the period's, so that it is the same at every moment.
    slots = np.unique(period.news, return_inverse=True)[1].reshape(period.news.shape)
    weights = period.weights[:, : tables.mean_waits.shape[1]]
    return tables._replace(
        follows_clock=True,
        slots=kernel_array(slots, np.uint32),
        moment_ends=kernel_array((period.times[1:] + period.times[:-1]) / 2, np.float64),
        lap_seconds=float(lap_seconds),
        aliases=kernel_array([alias_table(moment_weights) for moment_weights in weights], np.uint32),
    )


def alias_table(weights: np.ndarray) -> np.ndarray:
    """Return the table of Walker's alias method, which draws a column in proportion to ``weights`` in constant time.

    A draw picks one of the columns uniformly, and then either keeps it or takes its *alias*. Each entry has the alias
    in its lowest ``COLUMN_BITS`` bits, and the chance of keeping in the ``COIN_BITS`` above them.

    The *light* columns have less than the mean weight. In turn, each gives the rest of its chance to the first *heavy*
    column that has weight to spare. A heavy column that has got too much passes the excess on to the next one.
    """
    shares = weights.astype(float) * len(weights) / weights.sum(dtype=float)
    is_heavy = shares >= min(1, shares.max())  # rounding can leave equal shares just below 1
    light = np.flatnonzero(~is_heavy)
    heavy = np.flatnonzero(is_heavy)
    given = np.cumsum(np.append(0, 1 - shares[light]))  # before each light column, and after the last
    spare = np.cumsum(shares[heavy] - 1)
    aliases = np.empty(len(weights), np.uint32)
    aliases[light] = heavy[np.searchsorted(spare[:-1], given[:-1], side="right")]
    aliases[heavy] = np.append(heavy[1:], heavy[-1])
    keeping = shares.copy()
    keeping[heavy] = 1 - (given[np.searchsorted(given[:-1], spare)] - spare)
    coin_limits = np.clip(np.round(keeping * 2**COIN_BITS), 0, 2**COIN_BITS - 1).astype(np.uint32)
    return np.asarray(coin_limits << COLUMN_BITS | aliases)


def queue_pool_tables(period: Period, options: EnvOptions, longest_episode: int) -> PoolTables:
    """Return the tables for pools without a clock, whose articles are replaced from a queue.

    The share ``options.turnover`` of a pool expires after each slate. An episode has at most ``longest_episode``
    slates.
    """
    _require_enough_articles(period, options)
    article_counts = np.count_nonzero(period.news, axis=1)
    expiring = round(options.turnover * options.pool_size)
    spare = int(np.median(article_counts)) - options.pool_size
    if expiring > spare:
        largest_pool = period.largest_pool(options.turnover)
        largest_turnover = np.floor(1000 * spare / options.pool_size) / 1000
        raise InputError(
            f'The days of the split "{options.split}" show too few articles to replace {expiring} of a pool of '
            f"{options.pool_size} after each slate. Pass a turnover of at most {largest_turnover:g}, a pool_size of at "
            f"most {largest_pool}, or clock=true, so that the pool follows the time."
        )
    # The queue has a replacement for each article that expires, and for the clicks of an unusually keen reader.
    reserve = max(min(2 * longest_episode, options.pool_size), 2 * options.slate_size)
    for_clicks = max(
        longest_episode * min(options.slate_size, _USUAL_MOST_CLICKS), reserve + 2 * longest_episode
    )
    queue_length = options.pool_size + longest_episode * expiring + for_clicks
    tables = _common_tables(period, options, queue_length)
    return tables._replace(
        queue_lengths=np.minimum(article_counts, queue_length, dtype=np.int64), expiring=expiring
    )


def _common_tables(period: Period, options: EnvOptions, needed_columns: int) -> PoolTables:
    """Return the tables that both kinds of pool have, with the others empty.

    Pools are drawn from at least the ``needed_columns`` most shown articles of a moment, if it has that many.
    """
    _require_enough_articles(period, options)
    cumulative_weights = period.weights.cumsum(axis=1, dtype=float)
    is_in_head = cumulative_weights < _DRAWN_SHARE * cumulative_weights[:, -1:]
    column_count = max(_MIN_DRAWN_COLUMNS, needed_columns, is_in_head.sum(axis=1).max() + 1)
    with np.errstate(divide="ignore"):  # padding has no weight, and waits for ever
        mean_waits = 1 / period.weights[:, :column_count]
    return PoolTables(
        articles=kernel_array(period.news, np.int32),
        mean_waits=kernel_array(mean_waits, np.float32),
        start=float(period.times[0]),
        follows_clock=False,
        queue_lengths=np.zeros(0, np.int64),
        expiring=0,
        slots=np.zeros((0, 0), np.uint32),
        moment_ends=np.zeros(0),
        lap_seconds=np.inf,
        aliases=np.zeros((0, 0), np.uint32),
    )


def _require_enough_articles(period: Period, options: EnvOptions) -> None:
    """Raise an ``InputError`` unless every moment has more articles than a pool holds."""
    fewest = np.count_nonzero(period.news, axis=1).min()
    if fewest <= options.pool_size:
        raise InputError(
            f"pool_size is {options.pool_size}, but at some moments of the {options.split} days only {fewest} articles "
            f"were being shown. Choose a pool_size of at most {period.largest_pool(options.turnover)}."
        )


def blank_pool_state(tables: PoolTables, pool_size: int, count: int) -> PoolState:
    """Allocate the pools of ``count`` readers.

    ``showings`` and ``shown_at`` say how often and when each reader was last shown each article. With a clock they
    cover all of the period's articles, which ``tables.slots`` numbers. With a queue they cover the columns of one
    moment.
    """
    tracked_articles = tables.slots.max() + 1 if tables.follows_clock else tables.mean_waits.shape[1]
    return PoolState(
        records=np.zeros(count, POOL_RECORD),
        articles=np.zeros((count, pool_size), np.int32),
        times_shown=np.zeros((count, pool_size), np.int32),
        columns=np.zeros((count, pool_size), np.uint16),
        showing_indices=np.zeros((count, pool_size), np.uint32),
        queue=np.zeros((count, tables.queue_lengths.max(initial=0)), np.uint16),
        showings=np.zeros((count, tracked_articles), np.uint8),
        shown_at=np.zeros((count, tracked_articles), np.float32),
    )


def pool_scratch() -> PoolScratch:
    """Allocate one thread's scratch buffers.

    ``waits``, ``half_sorted`` and ``digit_starts`` serve a radix sort of the waiting times. The others hold random
    draws, and the columns that are in the new pool so far. No moment has more than ``MAX_MOMENT_ARTICLES`` columns.
    """
    shape = (MAX_MOMENT_ARTICLES + 1,)  # the loops write one entry past the last that they keep
    return PoolScratch(
        waits=aligned(shape, np.int32),
        half_sorted=aligned(shape, np.int32),
        digit_starts=aligned(shape, np.int32),
        draws=aligned(shape, np.uint64),
        chosen=aligned(shape, np.int32),
        is_drawn=aligned(shape, np.uint8),
    )


def observation_arrays(readers: ReaderState, pools: PoolState) -> dict[str, np.ndarray]:
    """Return the arrays that make up an observation, by its keys. They are the live state, and not copies."""
    arrays = {
        "pool": pools.articles,
        "shown": pools.times_shown,
        "slate": readers.slate,
        "clicks": readers.clicks,
    }
    if readers.history.shape[1]:
        arrays["history"] = readers.history
    return arrays
