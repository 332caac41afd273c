"""Draws, for a log of clicks alone, the articles that each user could have read and did not."""

from dataclasses import replace

import numpy as np

from recbole_mindsim.data.log import DAY, HOUR, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.tables.lists import row_blocks

_WINDOW_SECONDS = HOUR
_WINDOW_CLICKS = 250
"""A draw reaches ``_WINDOW_SECONDS`` to either side of the impression, or this many clicks if that is further."""
_DRAWS_PER_ARTICLE = 4
"""More articles are drawn than are wanted, since repeats and those that the user has read are rejected."""


def with_unclicked(log: Log, count: int, part: np.ndarray, by_day: bool = False) -> Log:
    """Return ``log`` with each impression's clicks and up to ``count`` unclicked articles, in random order.

    The unclicked ones are articles that others clicked at about that time, and that the user had not read yet. They
    come from both sides of the moment: if they came from the past alone, an article that nobody had read yet would
    be sure to be the click. But no draw looks into a later part of the log or, with ``by_day``, a later day.
    ``part`` has each impression's part: 0 for train, 1 for validation and 2 for test.
    """
    order = np.lexsort((log.time, part))
    ordered = log.take(order)
    is_click = ordered.labels.values == 1
    clicks = ordered.candidates.where(is_click)
    click_times = np.maximum.accumulate(ordered.time)[clicks.owners()]
    # A period here is a run of impressions beyond whose end no draw may look: a part, or a day of one.
    starts_period = np.diff(part[order], prepend=0) > 0
    if by_day:
        starts_period |= np.diff(ordered.time // DAY, prepend=0) > 0
    period = np.cumsum(starts_period)
    clicks_until_period_end = clicks.offsets[np.searchsorted(period, period, side="right")]
    read_pairs, read_times = _first_readings(ordered, clicks, click_times)

    draw_rng, shuffle_rng = np.random.default_rng(0).spawn(2)
    chunks = []
    for rows in row_blocks(len(log)):
        time = ordered.time[rows]
        # These are indices into all clicks in order of time. Articles are drawn from those between start and end.
        now = np.searchsorted(click_times, time)
        start = np.minimum(np.searchsorted(click_times, time - _WINDOW_SECONDS), now - _WINDOW_CLICKS).clip(0)
        end = np.maximum(np.searchsorted(click_times, time + _WINDOW_SECONDS), now + _WINDOW_CLICKS)
        end = np.minimum(end, clicks_until_period_end[rows])
        fractions = draw_rng.random((len(rows), _DRAWS_PER_ARTICLE * count))
        drawn = clicks.values[(start[:, None] + fractions * (end - start)[:, None]).astype(np.int64)]

        # Reject the articles that the user had read by then, and repeats. Keep the first ``count`` of the others.
        drawn_pairs = ordered.user[rows, None].astype(np.int64) << 32 | drawn
        match = np.searchsorted(read_pairs, drawn_pairs).clip(max=len(read_pairs) - 1)
        drawn[(read_pairs[match] == drawn_pairs) & (read_times[match] <= time[:, None])] = 0
        first_draws = np.unique(rows[:, None] << 32 | drawn, return_index=True)[1]
        is_kept = np.isin(np.arange(drawn.size), first_draws, kind="table").reshape(drawn.shape) & (drawn > 0)
        is_kept &= is_kept.cumsum(axis=1) <= count

        # In these lists a click stands as its index among all clicks, and a drawn article as minus its number.
        # ``clicks.places`` gives those indices for the impressions ``rows``.
        owners = np.concatenate([clicks.take(rows).owners(), is_kept.nonzero()[0]])
        entries = np.concatenate([clicks.places(rows), -drawn[is_kept]]).astype(np.int32)
        lists = Ragged.grouped(owners, entries, len(rows))
        chunks.append(lists.sorted_by(shuffle_rng.random(len(entries))))

    lists = Ragged.concatenate(chunks).take(np.argsort(order))
    labels = lists.values >= 0
    click_indices = lists.values.clip(0)
    # Reading times exist only for clicks, so drawn articles get NaN.
    seconds = None
    if ordered.seconds is not None:
        seconds = lists.like(np.where(labels, ordered.seconds.values[is_click][click_indices], np.nan))
    # ``input_rows`` holds each candidate's row in the user's table, by which scores are handed back in their order.
    input_rows = None
    if log.input_rows is not None:
        # Drawn articles have no row in the user's table, so all candidates take their impression's first row.
        first_rows = np.minimum.reduceat(log.input_rows.values, log.input_rows.offsets[:-1])
        input_rows = lists.like(np.repeat(first_rows, lists.lengths))
    return replace(
        log,
        candidates=lists.like(np.where(labels, clicks.values[click_indices], -lists.values)),
        labels=lists.like(labels.astype(np.int8)),
        clicks_only=True,
        seconds=seconds,
        positions=None,
        input_rows=input_rows,
    )


def _first_readings(log: Log, clicks: Ragged, click_times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted pairs of a user and an article that they read, packed into integers, and when they first did.

    An article in the user's history counts as read from the beginning of time.
    """
    history_pairs = log.reader_user[log.histories.owners()].astype(np.int64) << 32 | log.histories.values
    click_pairs = log.user[clicks.owners()].astype(np.int64) << 32 | clicks.values
    pairs, first = np.unique(np.concatenate([history_pairs, click_pairs]), return_index=True)
    return pairs, np.concatenate([np.full(len(history_pairs), -np.inf), click_times])[first]
