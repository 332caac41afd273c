"""Counts how often someone had met an article before an impression, for many such questions at once."""

import numpy as np

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged


class EarlierCounts:
    """Holds the ``events``, which list some articles for each of the log's impressions ``rows``.

    ``owners`` is ``log.reader`` or ``log.user``, and gives the owner of each impression. An event has a key that sorts
    by owner, then by article, and then by time. So a count is the distance between two binary searches.
    """

    def __init__(self, log: Log, owners: np.ndarray, rows: np.ndarray, events: Ragged) -> None:
        self._log = log
        self._owners = owners
        self._times = np.unique(log.time[rows])
        impressions = events.owners()
        first_keys = self._first_keys(rows[impressions], events.values)
        self._keys = np.sort(first_keys + self._time_ranks(rows)[impressions])

    def before(self, rows: np.ndarray, articles: np.ndarray) -> np.ndarray:
        """Count the events with ``articles`` that the owners of ``rows`` had earlier. The two arrays are broadcast.

        These ``rows`` have to be among those that were passed to the constructor.
        """
        first_keys = self._first_keys(rows, articles)
        present_keys = first_keys + self._time_ranks(rows)
        return np.searchsorted(self._keys, present_keys) - np.searchsorted(self._keys, first_keys)

    def _first_keys(self, rows: np.ndarray, articles: np.ndarray) -> np.ndarray:
        """Return the key that each pair of an impression's owner and an article has at the earliest time."""
        return (self._owners[rows].astype(np.int64) * self._log.news_count + articles) * len(self._times)

    def _time_ranks(self, rows: np.ndarray) -> np.ndarray:
        """Return the rank of each impression's time among the distinct times."""
        return np.searchsorted(self._times, self._log.time[rows])
