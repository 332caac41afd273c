"""For a log of clicks alone: what else each user could have read."""

from dataclasses import replace

import numpy as np

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged, positions
from recbole_mindsim.data.tables.lists import row_blocks

_SECONDS = 3600
_CLICKS = 250
"""A draw reaches an hour to either side, or this many clicks if that is further."""


def with_unclicked(log: Log, count: int) -> Log:
    """Add to each impression up to ``count`` news that others clicked about then, and its user had not yet.

    The draws come from both sides of the moment. From the past alone, a news that nobody had read yet
    would be sure to be the click.
    """
    rng, order = np.random.default_rng(0), np.argsort(log.time, kind="stable")
    clicks = log.candidates.take(order)
    times = log.time[order][clicks.owners()]
    before_log = log.reader_user[log.histories.owners()].astype(np.int64) << 32 | log.histories.values
    in_log = log.user[order][clicks.owners()].astype(np.int64) << 32 | clicks.values
    read, first_read = np.unique(np.concatenate([before_log, in_log]), return_index=True)
    read_at = np.concatenate([np.full(len(before_log), -np.inf), times])[first_read]
    parts, labels, seconds = [], [], []
    for rows in row_blocks(len(log)):
        before, now, after = (
            np.searchsorted(times, log.time[rows] + shift) for shift in (-_SECONDS, 0, _SECONDS)
        )
        start = np.minimum(before, now - _CLICKS).clip(0)
        end = np.maximum(after, now + _CLICKS).clip(max=len(times))
        drawn = clicks.values[rng.integers(start[:, None], end[:, None], (len(rows), 4 * count))]
        own = log.user[rows, None].astype(np.int64) << 32 | drawn
        place = np.searchsorted(read, own).clip(max=len(read) - 1)
        drawn[(read[place] == own) & (read_at[place] <= log.time[rows, None])] = 0
        first = np.unique(rows[:, None] << 32 | drawn, return_index=True)[1]
        keep = np.isin(np.arange(drawn.size), first, kind="table").reshape(drawn.shape) & (drawn > 0)
        keep &= keep.cumsum(axis=1) <= count
        clicked = log.candidates.take(rows)
        owners = np.concatenate([clicked.owners(), keep.nonzero()[0]])
        lists = Ragged.grouped(owners, np.concatenate([clicked.values, drawn[keep]]), len(rows))
        shuffle = rng.random(len(lists.values))
        parts.append(lists.sorted_by(shuffle))
        is_click = positions(lists.lengths) < clicked.lengths[lists.owners()]
        labels.append(lists.like(is_click.astype(np.int8)).sorted_by(shuffle).values)
        if log.seconds is not None:
            own_seconds = np.full(len(is_click), np.nan, np.float32)
            own_seconds[is_click] = log.seconds.take(rows).values
            seconds.append(lists.like(own_seconds).sorted_by(shuffle).values)
    candidates = Ragged.concatenate(parts)
    return replace(
        log,
        candidates=candidates,
        labels=candidates.like(np.concatenate(labels)),
        clicks_only=True,
        seconds=candidates.like(np.concatenate(seconds)) if seconds else None,
    )
