"""Random parts of logged impressions. MIND logs only lists with a click, but many of their parts have none."""

from dataclasses import dataclass

import numpy as np

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged, positions


@dataclass(frozen=True, eq=False)
class SubSlates:
    rows: np.ndarray  # the impression that each slate is part of
    news: Ragged
    labels: Ragged
    repeats: Ragged  # how often the reader had ignored each news in earlier impressions
    places: Ragged  # where each stood in its list, or NaN


def draw_subslates(
    log: Log, rows: np.ndarray, sizes: np.ndarray | int, rng: np.random.Generator
) -> SubSlates:
    """``sizes`` news at random, and in random order, from each of the impressions ``rows``, which may repeat."""
    return best_subslates(log, rows, sizes, rng.random(log.candidates.lengths[rows].sum()))


def best_subslates(log: Log, rows: np.ndarray, sizes: np.ndarray | int, scores: np.ndarray) -> SubSlates:
    """The ``sizes`` news with the highest ``scores``, which has an entry for each candidate of ``rows``."""
    lengths = log.candidates.lengths[rows]
    places = Ragged.from_lengths(log.candidates.places(rows), lengths).sorted_by(-scores)
    places = places.where(positions(lengths) < np.repeat(np.broadcast_to(sizes, rows.shape), lengths))
    news = places.like(log.candidates.values[places.values])
    repeats = times_ignored(log, rows[places.owners()], news.values)
    logged = np.full(len(repeats), np.nan) if log.positions is None else log.positions.values[places.values]
    return SubSlates(rows, news, *map(places.like, (log.labels.values[places.values], repeats, logged)))


def times_ignored(log: Log, rows: np.ndarray, news: np.ndarray) -> np.ndarray:
    """How often the reader of each of the impressions ``rows`` had ignored that entry of ``news`` before it."""
    if log.clicks_only:  # its unclicked news was never shown
        return np.zeros(len(rows), np.int64)
    own = np.flatnonzero(np.isin(log.reader, log.reader[rows]))
    times = np.unique(log.time[own])

    def keys(rows: np.ndarray, news: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first = (log.reader[rows].astype(np.int64) * log.news_count + news) * len(times)
        return first, first + np.searchsorted(times, log.time[rows])

    ignored = log.candidates.take(own).where(log.labels.take(own).values == 0)
    known = np.sort(keys(own[ignored.owners()], ignored.values)[1])
    first, now = keys(rows, news)
    return np.searchsorted(known, now) - np.searchsorted(known, first)
