"""For a log of clicks alone: what else each user could have read."""

from dataclasses import replace

import numpy as np

from recbole_mindsim.data.log import DAY, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.tables.lists import row_blocks

_SECONDS = 3600
_CLICKS = 250
"""A draw reaches an hour to either side, or this many clicks if that is further."""


def with_unclicked(log: Log, count: int, part: np.ndarray, by_day: bool = False) -> Log:
    """Each impression's clicks, and up to ``count`` news that others clicked about then and its user had not yet.

    The draws come from both sides of the moment: from the past alone, a news that nobody had read yet would be sure
    to be the click. But nothing that is drawn for an impression depends on a later ``part``, or ``by_day`` a later day.
    """
    order = np.lexsort((log.time, part))
    ordered = log.take(order)
    is_click, time, part = ordered.labels.values == 1, ordered.time, part[order]
    clicks = ordered.candidates.where(is_click)
    times = np.maximum.accumulate(time)[clicks.owners()]
    stretch = np.cumsum(np.diff(part, prepend=0) | by_day & (np.diff(time // DAY, prepend=0) > 0))
    limits = clicks.offsets[np.searchsorted(stretch, stretch, side="right")]
    before_log = log.reader_user[log.histories.owners()].astype(np.int64) << 32 | log.histories.values
    in_log = ordered.user[clicks.owners()].astype(np.int64) << 32 | clicks.values
    read, first_read = np.unique(np.concatenate([before_log, in_log]), return_index=True)
    read_at = np.concatenate([np.full(len(before_log), -np.inf), times])[first_read]

    (picking, shuffling), parts = np.random.default_rng(0).spawn(2), []
    for rows in row_blocks(len(log)):
        before, now, after = (
            np.searchsorted(times, time[rows] + shift) for shift in (-_SECONDS, 0, _SECONDS)
        )
        start = np.minimum(before, now - _CLICKS).clip(0)[:, None]
        end = np.minimum(np.maximum(after, now + _CLICKS), limits[rows])[:, None]
        drawn = clicks.values[
            (start + picking.random((len(rows), 4 * count)) * (end - start)).astype(np.int64)
        ]
        own = ordered.user[rows, None].astype(np.int64) << 32 | drawn
        place = np.searchsorted(read, own).clip(max=len(read) - 1)
        drawn[(read[place] == own) & (read_at[place] <= time[rows, None])] = 0
        first = np.unique(rows[:, None] << 32 | drawn, return_index=True)[1]
        keep = np.isin(np.arange(drawn.size), first, kind="table").reshape(drawn.shape) & (drawn > 0)
        keep &= keep.cumsum(axis=1) <= count
        # A click stands as its place among all clicks, and a drawn news as minus its number.
        owners = np.concatenate([clicks.take(rows).owners(), keep.nonzero()[0]])
        lists = Ragged.grouped(
            owners, np.concatenate([clicks.places(rows), -drawn[keep]]).astype(np.int32), len(rows)
        )
        parts.append(lists.sorted_by(shuffling.random(len(lists.values))))
    lists = Ragged.concatenate(parts).take(np.argsort(order))
    labels, places, seconds = lists.values >= 0, lists.values.clip(0), None
    if ordered.seconds is not None:
        seconds = lists.like(np.where(labels, ordered.seconds.values[is_click][places], np.nan))
    candidates = lists.like(np.where(labels, clicks.values[places], -lists.values))
    return replace(
        log,
        candidates=candidates,
        labels=lists.like(labels.astype(np.int8)),
        clicks_only=True,
        seconds=seconds,
        positions=None,
    )
