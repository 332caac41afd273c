"""What other readers did with a news before an impression."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import scipy

from recbole_mindsim.data.log import DAY, HOUR, Log
from recbole_mindsim.data.ragged import Ragged

WINDOWS = {"hour": HOUR, "six hours": 6 * HOUR, "day": DAY}
ALL_WINDOWS = WINDOWS | {"ten minutes": 600}
SHARED_SIGNALS = (
    *(f"clicks over expected clicks, last {name}" for name in WINDOWS),
    *(f"showings, last {name}" for name in WINDOWS),
    "age",
)
"""Those of ``context`` that are the same for every reader at a moment. Each is a log."""
STORED_SIGNALS = (
    *SHARED_SIGNALS,
    "clicks, last day",
    "clicks over expected clicks, last ten minutes",
    "showings, last ten minutes",
    "lists on the site in the hour",
    "its category's share of the day's clicks",
)
"""What a simulator keeps of each news at each moment, for its readers and for the policies that read it."""
_ONE = 2**20
"""Click rates are summed as whole multiples of 1 / this, so a total does not depend on what precedes it."""


def stacked(signals: Mapping[str, np.ndarray], names: Sequence[str]) -> np.ndarray:
    return np.stack([signals[name] for name in names], axis=2, dtype=np.float32)


def window_signals(window: str, counts: np.ndarray) -> dict[str, np.ndarray]:
    """From the showings, the clicks and the expected clicks of that window."""
    shown, clicks, expected = np.log1p(counts)
    signals = {"clicks over expected clicks": clicks - expected, "showings": shown, "clicks": clicks}
    return {f"{name}, last {window}": values for name, values in signals.items()}


def log_share(own: np.ndarray, total: np.ndarray) -> np.ndarray:
    """With a weak prior."""
    return np.asarray(np.log((own + 1) / (total + 20)))


class Traffic:
    """On first use, sorts every showing of the log by news and then time, with running totals."""

    def __init__(self, log: Log, labels_hidden: bool = False, counted: np.ndarray | bool = True) -> None:
        """Only the ``counted`` impressions of real users count. With ``labels_hidden``, only their showings do."""
        self._log, self._stride, self._labels_hidden = log, len(log) + 1, labels_hidden
        order = np.argsort(log.time, kind="stable")
        self._order = order[(log.real & counted)[order]]
        self._times = log.time[self._order]

    def signals(self, names: Sequence[str], news: np.ndarray, times: np.ndarray) -> dict[str, np.ndarray]:
        """By name, [lists, news] for ``news`` before ``times``. Only the windows that ``names`` need are counted."""
        found: dict[str, np.ndarray] = {}
        windows = [window for window in ALL_WINDOWS if any(name.endswith(f"last {window}") for name in names)]
        for window, counts in zip(
            windows, self._counts(news, times, [ALL_WINDOWS[name] for name in windows]), strict=True
        ):
            found |= window_signals(window, counts)
        if "age" in names:
            found["age"] = np.log1p(self.hours_out(news, times))
        if STORED_SIGNALS[-1] in names:
            lists = np.searchsorted(self._times, times) - np.searchsorted(self._times, times - HOUR)
            found[STORED_SIGNALS[-2]] = np.broadcast_to(np.log1p(lists)[:, None], news.shape)
            found[STORED_SIGNALS[-1]] = self._category_shares(news, times)
        return found

    def _category_shares(self, news: np.ndarray, times: np.ndarray) -> np.ndarray:
        first, last = (np.searchsorted(self._times, moment)[:, None] for moment in (times - DAY, times))
        keys, totals = self._clicks_by_topic
        base = self._log.topics[news] * self._stride
        own = np.searchsorted(keys, base + last) - np.searchsorted(keys, base + first)
        is_known = not self._labels_hidden
        return log_share(own * is_known, (totals[last] - totals[first]) * is_known)

    @cached_property
    def _clicks_by_topic(self) -> tuple[np.ndarray, np.ndarray]:
        """A key for each click, by topic and then time, and how many clicks come before each impression."""
        clicks = self._log.clicks.take(self._order)
        return np.sort(self._log.topics[clicks.values] * self._stride + clicks.owners()), clicks.offsets

    def appeal_signals(
        self, news: np.ndarray, times: np.ndarray, names: Sequence[str] = SHARED_SIGNALS
    ) -> np.ndarray:
        """[lists, news, names], for a simulator. A log of clicks alone has none: its lists were drawn by popularity."""
        if self._log.clicks_only:
            return np.zeros((*news.shape, len(names)), np.float32)
        return stacked(self.signals(names, news, times), names)

    def of_lists(self, news: np.ndarray, times: np.ndarray, window: float = DAY) -> np.ndarray:
        """[3, lists, news]: showings, clicks and expected clicks in the ``window`` just before ``times``.

        The expected clicks are those that a news would have had if each list's clicks had fallen at random.
        """
        return np.asarray(self._counts(news, times, [window])[0])

    def _counts(self, news: np.ndarray, times: np.ndarray, windows: Sequence[float]) -> np.ndarray:
        shown, clicked, expected = self._index
        row, column = news.nonzero()
        base = news[row, column].astype(np.int64) * self._stride
        order = np.argsort(
            base + np.searchsorted(self._times, times)[row]
        )  # a search for sorted keys is far faster
        row, column, base = row[order], column[order], base[order]

        def before(moments: np.ndarray) -> np.ndarray:
            keys = base + np.searchsorted(self._times, moments)[row]
            showings = np.searchsorted(shown, keys)
            return np.stack([showings, np.searchsorted(clicked, keys), expected[showings]])

        totals, now = np.zeros((len(windows), 3, *news.shape), np.float32), before(times)
        for counts, window in zip(totals, windows, strict=True):
            counts[:, row, column] = (now - before(times - window)) / [[1], [1], [_ONE]]
        totals[:, 1:] *= not self._labels_hidden
        return totals

    def hours_out(self, news: np.ndarray, times: np.ndarray) -> np.ndarray:
        """[lists, news]: how long before ``times`` each was first shown, or 0 if it has not been yet."""
        return np.asarray(np.maximum(times[:, None] - self.first_shown[news], 0) / 3600)

    @cached_property
    def first_shown(self) -> np.ndarray:
        keys, first = self._index[0], np.full(self._log.news_count, np.inf)
        starts = np.searchsorted(keys, np.arange(len(first) + 1) * self._stride)
        was_shown = np.diff(starts) > 0
        first[was_shown] = self._times[keys[starts[:-1][was_shown]] % self._stride]
        return first

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        log = self._log
        shown, impressions = self._by_news(log.candidates)
        rates = np.round(log.clicks.lengths / log.candidates.lengths * _ONE).astype(np.int32)[self._order]
        expected = np.zeros(len(shown) + 1, np.int64)
        expected[1:] = rates[impressions]
        return shown, self._by_news(log.clicks)[0], np.cumsum(expected, out=expected)

    def _by_news(self, lists: Ragged) -> tuple[np.ndarray, np.ndarray]:
        lists, count = lists.take(self._order), self._log.news_count
        ones = np.ones(len(lists.values), np.int8)
        matrix = scipy.sparse.csr_matrix((ones, lists.values, lists.offsets), (len(lists), count)).tocsc()
        keys = np.repeat(np.arange(count) * self._stride, np.diff(matrix.indptr))
        keys += matrix.indices
        return keys, matrix.indices
