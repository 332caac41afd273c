"""Looks up the graph of readers and their clicked articles, as it stood before an impression.

Real readers, whose impressions ``log.real`` marks, are those who were not simulated and added to the log.
"""

import numpy as np

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged, windows

NEIGHBOURS = 10
"""An article has at most this many neighbours."""


class ClickGraph:
    """A bipartite graph of articles and real readers.

    An article's neighbours are the readers who clicked it most recently. A reader's neighbours are the articles in
    their history, and the reader's vector is the mean of those articles' vectors.
    """

    def __init__(self, log: Log, news_vectors: np.ndarray) -> None:
        rows = np.flatnonzero(log.real)
        rows = rows[np.argsort(log.time[rows], kind="stable")]
        clicks = log.clicks.take(rows)
        self._times = log.time[rows]
        # A click's key is article * stride + the rank of its impression in time. Sorted keys therefore run by
        # article and then by time, and a binary search finds an article's clicks before any moment.
        self._stride = len(rows) + 1
        keys = clicks.values.astype(np.int64) * self._stride + clicks.owners()
        order = np.argsort(keys)
        self._click_keys = keys[order]
        # Readers are numbered from 1 here, because 0 is padding.
        self._click_readers = log.reader[rows][clicks.owners()][order] + 1
        self._reader_vectors = np.pad(log.histories.means(news_vectors), ((1, 0), (0, 0)))

    def readers_of(self, articles: np.ndarray, horizons: np.ndarray) -> np.ndarray:
        """Summarise the neighbours of ``articles`` [lists, articles], from the clicks before ``horizons`` [lists].

        The result is [lists, articles, size + 1]. It holds the mean of the neighbours' vectors, followed by their
        number as a share of ``NEIGHBOURS``. Padding gets zeros.
        """
        rows, columns = articles.nonzero()
        article_keys = articles[rows, columns].astype(np.int64) * self._stride
        horizon_ranks = np.searchsorted(self._times, horizons)[rows]
        starts = np.searchsorted(self._click_keys, article_keys)
        ends = np.searchsorted(self._click_keys, article_keys + horizon_ranks)
        counts = np.minimum(ends - starts, NEIGHBOURS)
        neighbours = Ragged.from_padded(windows(self._click_readers, ends - counts, counts))
        summaries = np.zeros((*articles.shape, self._reader_vectors.shape[1] + 1), np.float32)
        summaries[rows, columns] = np.column_stack(
            [neighbours.means(self._reader_vectors), counts / NEIGHBOURS]
        )
        return summaries
