"""Estimates from a log when each article was *live*, which means that a recommender could have shown it.

A log shows only what its recommender chose, so an article may have been live for long after its last showing. All
articles are therefore given the site's usual *lifetime*, and those that the log showed for longer keep that.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from recbole_mindsim.data.log import Log

_SHOWINGS_WITHIN_LIFETIME = 0.95
"""The lifetime is the age by which a typical article has had this share of its showings."""
_SAMPLED_IMPRESSIONS = 50_000
_IMPRESSIONS_PER_CHUNK = 100_000


@dataclass(frozen=True, eq=False)
class Lives:
    """Each array has a time for each article, by its number. It is infinite for one that was never live."""

    published: np.ndarray  # from when its age counts
    start: np.ndarray  # when it became live
    end: np.ndarray

    @classmethod
    def of(cls, log: Log, published: np.ndarray, first_shown: np.ndarray, rows: np.ndarray) -> Self:
        """Estimate the lives of the log's articles, given when each was ``published`` and ``first_shown``.

        Only the impressions ``rows`` count. An article that was first shown more than a lifetime after its publication
        is taken to have been brought back from the archive, so its life starts with that showing.
        """
        import pandas as pd  # an environment opens without it

        sampled_rows = rows[:: len(rows) // _SAMPLED_IMPRESSIONS + 1]
        sampled = log.candidates.take(sampled_rows)
        # An article from before the log is not counted from its publication, or an archive would seem to be live.
        counted_from = np.where(published < log.time.min(), first_shown, published)
        ages = log.time[sampled_rows][sampled.owners()] - counted_from[sampled.values]
        # The median is over showings, so the articles that the log's recommender gave up on hardly count.
        by_article = pd.Series(ages).groupby(sampled.values)
        lifetime = by_article.transform("quantile", _SHOWINGS_WITHIN_LIFETIME).median()

        last_shown = np.full(log.news_count, -np.inf)
        for chunk in np.array_split(rows, len(rows) // _IMPRESSIONS_PER_CHUNK + 1):
            shown = log.candidates.take(chunk)
            np.maximum.at(last_shown, shown.values, log.time[chunk][shown.owners()])
        is_from_archive = np.isfinite(first_shown) & (first_shown > published + lifetime)
        start = np.where(is_from_archive, first_shown, published)
        return cls(published, start, np.maximum(start + lifetime, last_shown))

    @classmethod
    def read(cls, arrays: dict[str, np.ndarray], prefix: str) -> Self:
        """Return the lives that ``arrays`` hold under ``prefix``."""
        return cls(*(arrays[prefix + field.name] for field in fields(cls)))

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Return the arrays to store, by their names after ``prefix``."""
        return {prefix + name: times for name, times in vars(self).items()}

    def extended(self, count: int) -> "Lives":
        """Return the lives with ``count`` more articles at the end, which were never live."""
        return Lives(*(np.append(times, np.full(count, np.inf)) for times in vars(self).values()))
