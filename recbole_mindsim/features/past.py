"""What a model may know when it scores an impression: only what happened strictly before it."""

import numpy as np

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged, windows
from recbole_mindsim.data.splits import PARTS, Split


def label_horizons(split: Split, earlier_clicks: bool) -> np.ndarray:
    """For each impression, the time before which labels are known to it."""
    horizons = split.log.time.copy()
    if not earlier_clicks:
        for part in PARTS[1:]:
            rows = split.rows(part)
            horizons[rows] = horizons[rows].min(initial=np.inf)
    return horizons


class Past:
    """Each reader's clicks in the log in order of time, and how many each impression sees."""

    def __init__(self, log: Log, horizons: np.ndarray, is_test: np.ndarray | bool = False) -> None:
        self.log = log
        times = np.unique(log.time)
        stride = len(times) + 1
        keys = log.reader.astype(np.int64) * stride + np.searchsorted(times, log.time)
        order = np.argsort(keys, kind="stable")
        clicks = log.clicks.take(order)

        def clicks_before(key: np.ndarray) -> np.ndarray:
            return clicks.offsets[np.searchsorted(keys[order], key)]

        self.clicks = Ragged(clicks.values, clicks_before(np.arange(len(log.histories) + 1) * stride))
        visible = clicks_before(log.reader.astype(np.int64) * stride + np.searchsorted(times, horizons))
        self.seen = visible - self.clicks.offsets[log.reader]
        self.seen_before_test = np.zeros(len(log.histories), np.int64)
        """By reader: the most that one of their other impressions sees."""
        np.maximum.at(self.seen_before_test, log.reader, np.where(is_test, 0, self.seen))
        self.impression_of_click = order[clicks.owners()]
        """The impression that each of ``clicks`` was in."""

    def log_clicks(self, rows: np.ndarray) -> np.ndarray:
        """[rows, clicks]: the clicks in the log that each impression sees."""
        return windows(self.clicks.values, self.clicks.offsets[self.log.reader[rows]], self.seen[rows])

    def history(self, rows: np.ndarray, last: int) -> np.ndarray:
        """[rows, at most last]: the latest clicks that each impression sees, from before the log and in it."""
        readers, seen = self.log.reader[rows], self.seen[rows]
        recent = np.minimum(seen, last)
        older = np.minimum(self.log.histories.lengths[readers], last - recent)
        pieces = [
            windows(self.log.histories.values, self.log.histories.offsets[readers + 1] - older, older),
            windows(self.clicks.values, self.clicks.offsets[readers] + seen - recent, recent),
        ]
        joined = np.concatenate(pieces, axis=1)
        lengths = older + recent
        return windows(joined[joined > 0], np.cumsum(lengths) - lengths, lengths)
