"""What other readers did with a news in the 24 hours before an impression."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from recbole_mindsim.data.log import DAY, Log
from recbole_mindsim.data.ragged import Ragged


@dataclass(frozen=True)
class Recent:
    shown: np.ndarray
    clicks: np.ndarray
    expected: np.ndarray
    """The clicks that the news would have had if each list's clicks had fallen at random."""


class Popularity:
    """Every showing of the log, sorted by news and then time, with running totals."""

    def __init__(self, log: Log) -> None:
        order = np.argsort(log.time, kind="stable")
        self._times, self._stride = log.time[order], len(log) + 1
        self._shown, impressions = self._by_news(log.candidates, order, log.news_count)
        self._clicked, _ = self._by_news(log.clicks, order, log.news_count)
        # Whole numbers, so that a total over a window does not depend on what is summed before it.
        rates = np.round(log.clicks.lengths / log.candidates.lengths * 2**20).astype(np.int32)[order]
        self._expected = np.zeros(len(impressions) + 1, np.int64)
        np.cumsum(rates[impressions], dtype=np.int64, out=self._expected[1:])

    def _by_news(self, lists: Ragged, order: np.ndarray, news_count: int) -> tuple[np.ndarray, np.ndarray]:
        lists = lists.take(order)
        ones = np.ones(len(lists.values), np.int8)
        matrix = scipy.sparse.csr_matrix(
            (ones, lists.values, lists.offsets), (len(lists), news_count)
        ).tocsc()
        keys = np.repeat(np.arange(news_count) * self._stride, np.diff(matrix.indptr))
        keys += matrix.indices
        return keys, matrix.indices

    def before(self, news: np.ndarray, times: np.ndarray) -> Recent:
        """Totals for each of ``news`` over the day that ends just before its entry of ``times``."""
        base = news.astype(np.int64) * self._stride
        start, end = (base + np.searchsorted(self._times, moment) for moment in (times - DAY, times))
        first, last = np.searchsorted(self._shown, start), np.searchsorted(self._shown, end)
        return Recent(
            shown=last - first,
            clicks=np.searchsorted(self._clicked, end) - np.searchsorted(self._clicked, start),
            expected=(self._expected[last] - self._expected[first]) / 2**20,
        )
