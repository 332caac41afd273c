"""What a site has to know of the log's days before it starts: what its readers saw, and the articles' traffic."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recbole_mindsim.data.log import HOUR, Log
from recbole_mindsim.data.ragged import Ragged

_MAX_KEPT_SHOWINGS = 5_000_000
_MAX_KEPT_CLICKS = 1_000_000


@dataclass(frozen=True, eq=False)
class LoggedSlates:
    """The latest impressions of the users whom a simulator keeps, in order of time. This is personal data."""

    user: np.ndarray  # the log's number of each impression's user
    reader: np.ndarray  # and of its reader, who is that user with one history
    time: np.ndarray
    articles: Ragged
    is_clicked: np.ndarray  # for each of ``articles.values``

    @classmethod
    def of(cls, log: Log, users: np.ndarray) -> Self:
        """Keep the latest impressions of the log's ``users`` whole, and of earlier ones the clicked articles.

        A site may begin before the whole ones do, and must still know what its readers have read. A log of clicks
        alone gives only its clicked articles.
        """
        rows = np.flatnonzero(np.isin(log.user, users))
        rows = rows[np.argsort(log.time[rows], kind="stable")]
        click_counts = log.clicks.lengths[rows]
        showings_from_here_on = np.cumsum(log.candidates.lengths[rows][::-1])[::-1]
        clicks_from_here_on = np.cumsum(click_counts[::-1])[::-1]
        is_whole = (showings_from_here_on <= _MAX_KEPT_SHOWINGS) & (not log.clicks_only)
        is_kept = is_whole | (click_counts > 0) & (clicks_from_here_on <= _MAX_KEPT_CLICKS)
        rows = rows[is_kept]
        articles = log.candidates.take(rows)
        is_clicked = log.labels.take(rows).values == 1
        is_listed = is_clicked | is_whole[is_kept].repeat(articles.lengths)
        return cls(
            log.user[rows], log.reader[rows], log.time[rows], articles.where(is_listed), is_clicked[is_listed]
        )

    @classmethod
    def read(cls, arrays: dict[str, np.ndarray], prefix: str) -> Self | None:
        """Return the slates that ``arrays`` hold under ``prefix``, or None if there are none."""
        if f"{prefix}time" not in arrays:
            return None
        user, reader, time, articles, offsets, is_clicked = (
            arrays[prefix + name] for name in ("user", "reader", "time", "articles", "offsets", "is_clicked")
        )
        return cls(user, reader, time, Ragged(articles, offsets), is_clicked)

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Return the arrays to store, by their names after ``prefix``."""
        arrays = vars(self) | {"articles": self.articles.values, "offsets": self.articles.offsets}
        return {prefix + name: array for name, array in arrays.items()}


@dataclass(frozen=True, eq=False)
class HourlyTraffic:
    """How often all of a log's readers were shown each article, and clicked it, in each of a run of hours."""

    starts: np.ndarray  # [hours]: the time at which each begins
    impressions: np.ndarray  # [hours]
    articles: Ragged  # for each hour, the articles that were shown in it
    counts: np.ndarray  # [articles.values, 3]: showings, clicks and expected clicks

    @classmethod
    def of(cls, log: Log, start: float, end: float) -> Self:
        """Count the traffic of the hours from ``start`` until ``end``.

        An article's *expected clicks* are its equal share of the clicks on each list that it was on. In a log of
        clicks alone, the unclicked candidates were sampled, and they stand in for showings.
        """
        edges = np.arange(start, end + HOUR, HOUR)
        rows = np.flatnonzero(log.real)
        rows = rows[np.argsort(log.time[rows], kind="stable")]
        hours = np.split(rows, np.searchsorted(log.time[rows], edges))[1:-1]
        click_rates = log.clicks.lengths / log.candidates.lengths
        article_lists = []
        count_lists = []
        for hour_rows in hours:
            shown = log.candidates.take(hour_rows)
            articles, indices = np.unique(shown.values, return_inverse=True)
            all_weights = (
                None,
                log.labels.take(hour_rows).values == 1,
                click_rates[hour_rows][shown.owners()],
            )
            article_lists.append(articles)
            count_lists.append(np.column_stack([np.bincount(indices, weights) for weights in all_weights]))
        return cls(
            starts=edges[:-1],
            impressions=np.array([len(hour_rows) for hour_rows in hours]),
            articles=Ragged.from_lengths(
                np.concatenate(article_lists), np.array(list(map(len, article_lists)))
            ),
            counts=np.concatenate(count_lists).astype(np.float32),
        )

    @classmethod
    def read(cls, arrays: dict[str, np.ndarray], prefix: str) -> Self | None:
        """Return the traffic that ``arrays`` hold under ``prefix``, or None if there is none."""
        if f"{prefix}starts" not in arrays:
            return None
        starts, impressions, articles, offsets, counts = (
            arrays[prefix + name] for name in ("starts", "impressions", "articles", "offsets", "counts")
        )
        return cls(starts, impressions, Ragged(articles, offsets), counts)

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Return the arrays to store, by their names after ``prefix``."""
        arrays = vars(self) | {"articles": self.articles.values, "offsets": self.articles.offsets}
        return {prefix + name: array for name, array in arrays.items()}
