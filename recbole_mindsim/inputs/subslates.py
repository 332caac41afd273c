"""Random parts of logged impressions. MIND logs only lists with a click, but many of their parts have none."""

from dataclasses import dataclass

import numpy as np

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged, positions


@dataclass(frozen=True, eq=False)
class SubSlates:
    rows: np.ndarray  # the impression that each slate is part of
    news: Ragged  # in random order
    labels: Ragged
    repeats: Ragged  # how often the reader had ignored each news in earlier impressions


def draw_subslates(log: Log, rows: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> SubSlates:
    """``sizes`` news from each of the impressions ``rows``, which may repeat."""
    lengths = log.candidates.lengths[rows]
    places = Ragged.from_lengths(
        np.repeat(log.candidates.offsets[rows], lengths) + positions(lengths), lengths
    )
    places = places.sorted_by(rng.random(len(places.values))).where(
        positions(lengths) < np.repeat(sizes, lengths)
    )
    news = places.like(log.candidates.values[places.values])
    repeats = times_ignored(log, rows[places.owners()], news.values)
    return SubSlates(rows, news, places.like(log.labels.values[places.values]), places.like(repeats))


def times_ignored(log: Log, rows: np.ndarray, news: np.ndarray) -> np.ndarray:
    """How often the reader of each of the impressions ``rows`` had ignored that entry of ``news`` before it."""
    own = np.flatnonzero(np.isin(log.reader, log.reader[rows]))
    times = np.unique(log.time[own])

    def keys(rows: np.ndarray, news: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first = (log.reader[rows].astype(np.int64) * log.news_count + news) * len(times)
        return first, first + np.searchsorted(times, log.time[rows])

    ignored = log.candidates.take(own).where(log.labels.take(own).values == 0)
    known = np.sort(keys(own[ignored.owners()], ignored.values)[1])
    first, now = keys(rows, news)
    return np.searchsorted(known, now) - np.searchsorted(known, first)
