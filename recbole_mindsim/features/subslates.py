"""Makes sub-slates, which are subsets of the candidates of logged impressions.

MIND logs only impressions with a click, but many of their subsets have none.
"""

from dataclasses import dataclass

import numpy as np

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged, positions
from recbole_mindsim.features.earlier_counts import EarlierCounts


@dataclass(frozen=True, eq=False)
class SubSlates:
    """A set of sub-slates. Every ``Ragged`` has one list per slate, with one entry per article."""

    rows: np.ndarray  # the impression that a slate is part of
    news: Ragged
    labels: Ragged
    repeats: Ragged  # how often the reader had ignored the article in earlier impressions
    places: Ragged  # the article's position in the logged impression, or NaN if the log has none


def whole_impressions(log: Log, rows: np.ndarray) -> SubSlates:
    """Return the impressions ``rows`` as slates that have all of their candidates, in the logged order."""
    lengths = log.candidates.lengths[rows]
    return best_subslates(log, rows, lengths, np.zeros(lengths.sum()))


def draw_subslates(
    log: Log, rows: np.ndarray, sizes: np.ndarray | int, rng: np.random.Generator
) -> SubSlates:
    """Draw ``sizes`` candidates, in random order, from every impression in ``rows``. Rows may repeat."""
    return best_subslates(log, rows, sizes, rng.random(log.candidates.lengths[rows].sum()))


def best_subslates(log: Log, rows: np.ndarray, sizes: np.ndarray | int, scores: np.ndarray) -> SubSlates:
    """Take the ``sizes`` candidates with the highest ``scores``, best first, from every impression in ``rows``.

    ``scores`` is flat, with an entry for every candidate of those impressions.
    """
    lengths = log.candidates.lengths[rows]
    # These lists hold indices into the log's flat arrays of candidates, labels and positions.
    ranked = Ragged.from_lengths(log.candidates.places(rows), lengths).sorted_by(-scores)
    slate_sizes = np.broadcast_to(sizes, rows.shape)
    # ``positions`` numbers the values of each list from 0, so this keeps the start of each ranking.
    chosen = ranked.where(positions(lengths) < np.repeat(slate_sizes, lengths))
    articles = log.candidates.values[chosen.values]
    logged_positions = np.full(len(articles), np.nan)
    if log.positions is not None:
        logged_positions = log.positions.values[chosen.values]
    return SubSlates(
        rows,
        news=chosen.like(articles),
        labels=chosen.like(log.labels.values[chosen.values]),
        repeats=chosen.like(times_ignored(log, rows[chosen.owners()], articles)),
        places=chosen.like(logged_positions),
    )


def times_ignored(log: Log, rows: np.ndarray, articles: np.ndarray) -> np.ndarray:
    """Count how often the reader of impression ``rows[i]`` had seen ``articles[i]`` earlier without clicking it."""
    if log.clicks_only:  # It records only clicks. Its other candidates were sampled, and never really shown.
        return np.zeros(len(rows), np.int64)
    is_early_enough = log.time <= log.time[rows].max(initial=-np.inf)
    rows_of_readers = np.flatnonzero(np.isin(log.reader, log.reader[rows]) & is_early_enough)
    shown = log.candidates.take(rows_of_readers)
    ignored = shown.where((log.labels.take(rows_of_readers).values == 0) & np.isin(shown.values, articles))
    return EarlierCounts(log, log.reader, rows_of_readers, ignored).before(rows, articles)
