"""What a site's own readers did with each news lately. ``features.traffic`` counts the same on a log."""

from collections import deque

import numpy as np

from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.features.traffic import ALL_WINDOWS, STORED_SIGNALS, log_share, window_signals

TICK = 600
"""Seconds. A recommender's counts are those of the ticks that are over."""


class SiteTraffic:
    """News is known by its slot: its place among the split's news."""

    def __init__(self, topics: np.ndarray) -> None:
        self._topics = topics
        self._totals = deque([np.zeros((3, len(topics)))], DAY // TICK + 1)
        self._slates = deque([0], HOUR // TICK + 1)

    def add_tick(self, slots: np.ndarray, clicks: np.ndarray) -> None:
        """Both are [slates, places]."""
        expected = np.broadcast_to(clicks.mean(axis=1, keepdims=True), clicks.shape)
        new = [
            np.bincount(slots.ravel(), weights, len(self._topics))
            for weights in (None, clicks.ravel(), expected.ravel())
        ]
        self._totals.append(self._totals[-1] + new)
        self._slates.append(self._slates[-1] + len(slots))

    def counts(self, seconds: int) -> np.ndarray:
        """[3, slots]: showings, clicks and expected clicks in the last ``seconds``."""
        return np.asarray(self._totals[-1] - self._totals[max(-len(self._totals), -1 - seconds // TICK)])

    def signals(self, hours_out: np.ndarray) -> np.ndarray:
        """[slots, STORED_SIGNALS]."""
        found = {"age": np.log1p(hours_out)}
        for window, seconds in ALL_WINDOWS.items():
            found |= window_signals(window, self.counts(seconds).astype(np.float32))
        by_topic = np.bincount(self._topics, self.counts(DAY)[1])
        found[STORED_SIGNALS[-2]] = np.full(len(hours_out), np.log1p(self._slates[-1] - self._slates[0]))
        found[STORED_SIGNALS[-1]] = log_share(by_topic, by_topic.sum())[self._topics]
        return np.stack([found[name] for name in STORED_SIGNALS], axis=1, dtype=np.float32)
