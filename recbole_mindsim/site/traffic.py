"""Counts what a site's readers did with each article lately. ``features.traffic`` counts the same on a log."""

import numpy as np

from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.features.traffic import ALL_WINDOWS, STORED_SIGNALS, TICK, log_share, window_signals
from recbole_mindsim.simulator.earlier_events import HourlyTraffic
from recbole_mindsim.site.articles import Slots

_KEPT_TICKS = DAY // TICK + 1


class SiteTraffic:
    """Keeps running totals for the last day's ticks. ``topics`` has an entry for each of the site's articles.

    An article is known by its *slot*, which is its index there.
    """

    def __init__(self, topics: np.ndarray) -> None:
        self._topics = topics
        self._tick_count = 0
        # These are rings of totals since the start, as of each tick's end, so a window's count is a difference of two.
        # The three counts are showings, clicks and expected clicks.
        self._running_counts = np.zeros((_KEPT_TICKS, 3, len(topics)))
        self._running_slates = np.zeros(_KEPT_TICKS)

    def start_from(self, logged: HourlyTraffic, slots: Slots, begin: float, share: float) -> None:
        """Count this ``share`` of the ``logged`` traffic of the day before ``begin``, evenly within each hour."""
        ticks_per_hour = HOUR // TICK
        latest_start = begin - HOUR + 1  # the extra second allows for rounding
        for hour in np.flatnonzero(
            (logged.starts > latest_start - DAY) & (logged.starts <= latest_start)
        ).tolist():
            counts = np.zeros((3, len(slots)))
            counts[:, slots.of_articles(logged.articles[hour])] = logged.articles.like(logged.counts)[hour].T
            counts[:, 0] = 0  # the articles without a slot
            for _ in range(ticks_per_hour):
                self._add(counts * share / ticks_per_hour, logged.impressions[hour] * share / ticks_per_hour)

    def add_tick(self, slots: np.ndarray, clicks: np.ndarray) -> None:
        """Count a finished tick, from its articles' ``slots`` and their 0/1 ``clicks``, both [slates, positions]."""
        # An article's expected clicks are an equal share of the clicks on each slate that it was on.
        expected_clicks = np.broadcast_to(clicks.mean(axis=1, keepdims=True), clicks.shape)
        tick_counts = [
            np.bincount(slots.ravel(), weights, len(self._topics))
            for weights in (None, clicks.ravel(), expected_clicks.ravel())  # None counts the showings.
        ]
        self._add(np.array(tick_counts), len(slots))

    def _add(self, counts: np.ndarray, slate_count: float) -> None:
        """Close a tick that had these ``counts`` [3, slots], on so many slates."""
        previous = self._tick_count % _KEPT_TICKS
        self._tick_count += 1
        latest = self._tick_count % _KEPT_TICKS
        self._running_counts[latest] = self._running_counts[previous] + counts
        self._running_slates[latest] = self._running_slates[previous] + slate_count

    def forget(self, slots: np.ndarray) -> None:
        """Clear the counts of ``slots``, which new articles have taken."""
        self._running_counts[:, :, slots] = 0

    def counts(self, seconds: int) -> np.ndarray:
        """Return the showings, the clicks and the expected clicks in the last ``seconds``, as [3, slots]."""
        return self._in_window(self._running_counts, seconds)

    def _in_window(self, running_totals: np.ndarray, seconds: int) -> np.ndarray:
        """Return how much a ring of ``running_totals`` has grown in the last ``seconds``."""
        window_start = max(0, self._tick_count - seconds // TICK)
        return np.asarray(
            running_totals[self._tick_count % _KEPT_TICKS] - running_totals[window_start % _KEPT_TICKS]
        )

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
        slates_in_last_hour = self._in_window(self._running_slates, HOUR)
        signals[site_load_signal] = np.full(len(age_hours), np.log1p(slates_in_last_hour))
        _, clicks_in_last_day, _ = self.counts(DAY)
        topic_clicks = np.bincount(self._topics, clicks_in_last_day)
        # ``log_share`` is the log of each topic's smoothed share of the clicks.
        signals[topic_share_signal] = log_share(topic_clicks, topic_clicks.sum())[self._topics]
        return np.stack([signals[name] for name in STORED_SIGNALS], axis=1, dtype=np.float32)
