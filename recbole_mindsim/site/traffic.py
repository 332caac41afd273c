"""Counts what a site's readers did with each article lately. ``features.traffic`` counts the same on a log."""

from collections import deque

import numpy as np

from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.features.traffic import ALL_WINDOWS, STORED_SIGNALS, log_share, window_signals

TICK = 600
"""A site's clock moves in steps of this many seconds. Recent counts are those of the ticks that are over."""


class SiteTraffic:
    """Keeps running totals for the last day's ticks. ``topics`` has an entry for each of the site's articles.

    An article is known by its *slot*, which is its index there.
    """

    def __init__(self, topics: np.ndarray) -> None:
        self._topics = topics
        # Each entry is a total since the start, as of one tick's end, so a window's count is a difference of two.
        # The counts are [3, slots]: showings, clicks and expected clicks.
        self._running_counts = deque([np.zeros((3, len(topics)))], maxlen=DAY // TICK + 1)
        self._running_slates = deque([0], maxlen=HOUR // TICK + 1)

    def add_tick(self, slots: np.ndarray, clicks: np.ndarray) -> None:
        """Count a finished tick, from its articles' ``slots`` and their 0/1 ``clicks``, both [slates, positions]."""
        # An article's expected clicks are an equal share of the clicks on each slate that it was on.
        expected_clicks = np.broadcast_to(clicks.mean(axis=1, keepdims=True), clicks.shape)
        tick_counts = [
            np.bincount(slots.ravel(), weights, len(self._topics))
            for weights in (None, clicks.ravel(), expected_clicks.ravel())  # None counts the showings.
        ]
        self._running_counts.append(self._running_counts[-1] + tick_counts)
        self._running_slates.append(self._running_slates[-1] + len(slots))

    def counts(self, seconds: int) -> np.ndarray:
        """Return the showings, the clicks and the expected clicks in the last ``seconds``, as [3, slots]."""
        ticks_back = min(seconds // TICK, len(self._running_counts) - 1)
        return np.asarray(self._running_counts[-1] - self._running_counts[-1 - ticks_back])

    def signals(self, age_hours: np.ndarray) -> np.ndarray:
        """Return each article's signals [slots, STORED_SIGNALS], as they would be computed from a log of this traffic.

        ``age_hours`` [slots] holds the present age of each article.
        """
        # ``ALL_WINDOWS`` maps the name of each window, from ten minutes to a day, to its length. ``window_signals``
        # returns by name the logs of a window's showings, of its clicks, and of its clicks over expected clicks.
        signals = {"age": np.log1p(age_hours)}
        for window, seconds in ALL_WINDOWS.items():
            signals |= window_signals(window, self.counts(seconds).astype(np.float32))
        *_, site_load_signal, topic_share_signal = STORED_SIGNALS
        slates_in_last_hour = self._running_slates[-1] - self._running_slates[0]
        signals[site_load_signal] = np.full(len(age_hours), np.log1p(slates_in_last_hour))
        _, clicks_in_last_day, _ = self.counts(DAY)
        topic_clicks = np.bincount(self._topics, clicks_in_last_day)
        # ``log_share`` is the log of each topic's smoothed share of the clicks.
        signals[topic_share_signal] = log_share(topic_clicks, topic_clicks.sum())[self._topics]
        return np.stack([signals[name] for name in STORED_SIGNALS], axis=1, dtype=np.float32)
