"""Gives a model the clicks that it may know when it scores an impression: only those strictly before it.

``log.histories`` has each reader's clicks from before the log, and ``log.reader`` has each impression's reader.
``windows(values, starts, lengths)`` returns those slices of ``values`` as the rows of a matrix, padded with 0.
"""

import numpy as np

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged, windows
from recbole_mindsim.data.splits import Split


def label_horizons(split: Split, earlier_clicks: bool) -> np.ndarray:
    """Return every impression's horizon: the time before which it may know the labels of other impressions.

    With ``earlier_clicks``, that is its time. Without, a validation or test impression knows no label from the start
    of its part onwards.
    """
    horizons = split.log.time.copy()
    if not earlier_clicks:
        for part in ("valid", "test"):
            rows = split.rows(part)
            horizons[rows] = horizons[rows].min(initial=np.inf)
    return horizons


class Past:
    """Every reader's clicks within the log in order of time, and how many of them an impression may see.

    Attributes:
        clicks: A list of articles for every reader.
        impression_of_click: For every value of ``clicks``, the impression that it was in.
        seen: For every impression, how many of its reader's ``clicks`` came before its horizon.
        seen_before_test: For every reader, the largest ``seen`` among their impressions outside the test part.
    """

    def __init__(self, log: Log, horizons: np.ndarray, is_test: np.ndarray | bool = False) -> None:
        """``horizons`` comes from ``label_horizons``. ``is_test`` marks the impressions of the test part."""
        self.log = log
        # An impression's key is reader * stride + the rank of its time, so sorted keys run by reader and then time.
        times = np.unique(log.time)
        stride = len(times) + 1
        reader_keys = log.reader.astype(np.int64) * stride
        keys = reader_keys + np.searchsorted(times, log.time)
        order = np.argsort(keys, kind="stable")
        sorted_keys = keys[order]
        sorted_clicks = log.clicks.take(order)

        def count_clicks_before(query_keys: np.ndarray) -> np.ndarray:
            """Return how many clicks, over all readers, are in impressions whose keys are below each query key."""
            return sorted_clicks.offsets[np.searchsorted(sorted_keys, query_keys)]

        reader_offsets = count_clicks_before(np.arange(len(log.histories) + 1) * stride)
        self.clicks = Ragged(sorted_clicks.values, reader_offsets)
        self.impression_of_click = order[sorted_clicks.owners()]
        horizon_keys = reader_keys + np.searchsorted(times, horizons)
        self.seen = count_clicks_before(horizon_keys) - reader_offsets[log.reader]
        self.seen_before_test = np.zeros(len(log.histories), np.int64)
        np.maximum.at(self.seen_before_test, log.reader, np.where(is_test, 0, self.seen))

    def log_clicks(self, rows: np.ndarray) -> np.ndarray:
        """Return [rows, clicks]: the clicks within the log that the impressions ``rows`` may see."""
        return windows(self.clicks.values, self.clicks.offsets[self.log.reader[rows]], self.seen[rows])

    def history(self, rows: np.ndarray, max_length: int) -> np.ndarray:
        """Return [rows, at most max_length]: the latest clicks that the impressions ``rows`` may see.

        The clicks from before the log come first, followed by those within it.
        """
        readers = self.log.reader[rows]
        seen = self.seen[rows]
        histories = self.log.histories
        in_log_lengths = np.minimum(seen, max_length)
        prior_lengths = np.minimum(histories.lengths[readers], max_length - in_log_lengths)
        prior = windows(histories.values, histories.offsets[readers + 1] - prior_lengths, prior_lengths)
        in_log_starts = self.clicks.offsets[readers] + seen - in_log_lengths
        in_log = windows(self.clicks.values, in_log_starts, in_log_lengths)
        # Joining the two matrices leaves padding in the middle of a row, so the rows are packed again.
        joined = np.concatenate([prior, in_log], axis=1)
        lengths = prior_lengths + in_log_lengths
        return windows(joined[joined > 0], np.cumsum(lengths) - lengths, lengths)
