"""The graph of who clicked what, as it stood before each impression."""

import numpy as np

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged, windows

NEIGHBOURS = 10


class ClickGraph:
    """A news's neighbours are the real readers who clicked it last. Theirs are the news of their histories."""

    def __init__(self, log: Log, news_vectors: np.ndarray) -> None:
        rows = np.flatnonzero(log.real)
        rows = rows[np.argsort(log.time[rows], kind="stable")]
        clicks, self._times, self._stride = log.clicks.take(rows), log.time[rows], len(rows) + 1
        keys = clicks.values.astype(np.int64) * self._stride + clicks.owners()
        order = np.argsort(keys)
        self._keys, self._readers = keys[order], log.reader[rows][clicks.owners()][order] + 1
        self._tastes = np.pad(log.histories.means(news_vectors), ((1, 0), (0, 0)))

    def readers_of(self, news: np.ndarray, horizons: np.ndarray) -> np.ndarray:
        """[lists, news, size + 1]: the mean vector of each news's neighbours before its list's horizon, then how
        many they are, as a share of the most."""
        row, column = news.nonzero()
        base = news[row, column].astype(np.int64) * self._stride
        end = np.searchsorted(self._keys, base + np.searchsorted(self._times, horizons)[row])
        counts = np.minimum(end - np.searchsorted(self._keys, base), NEIGHBOURS)
        readers = Ragged.from_padded(windows(self._readers, end - counts, counts))
        found = np.zeros((*news.shape, self._tastes.shape[1] + 1), np.float32)
        found[row, column] = np.column_stack([readers.means(self._tastes), counts / NEIGHBOURS])
        return found
