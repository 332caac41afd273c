"""Counts how often an article was shown and clicked, over all readers, before a moment.

A *showing* is one appearance of an article as a candidate. An article's *expected clicks* are those that it would
have had if the clicks of every impression had fallen on its candidates at random. A *signal* is a named input of a
model, and all those here are logarithms.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from recbole_mindsim.data.log import DAY, HOUR, Log
from recbole_mindsim.data.ragged import Ragged

WINDOWS = {"hour": HOUR, "six hours": 6 * HOUR, "day": DAY}
ALL_WINDOWS = WINDOWS | {"ten minutes": 600}
"""These are the lengths, in seconds, of the windows in which traffic is counted."""
TICK = 600
"""A site's clock moves in steps of this many seconds. Its recent counts are those of the ticks that are over."""
SHARED_SIGNALS = (
    *(f"clicks over expected clicks, last {name}" for name in WINDOWS),
    *(f"showings, last {name}" for name in WINDOWS),
    "age",
)
"""Among the signals that the setting ``context`` adds, these are the same for every reader at a given moment."""
_SITE_IMPRESSIONS = "lists on the site in the hour"
_CATEGORY_SHARE = "its category's share of the day's clicks"
STORED_SIGNALS = (
    *SHARED_SIGNALS,
    "clicks, last day",
    "clicks over expected clicks, last ten minutes",
    "showings, last ten minutes",
    _SITE_IMPRESSIONS,
    _CATEGORY_SHARE,
)
"""A simulator stores these for every article at every moment, for its readers and for policies to read."""

_COUNT_KINDS = 3
"""Traffic is counted as showings, clicks and expected clicks, in that order."""
_FIXED_POINT_SCALE = 2**20
"""Click rates are multiplied by this and summed as integers, so a window's sum does not depend on what precedes it."""
_PRIOR_TOTAL_CLICKS = 20
"""A share of clicks is smoothed by adding 1 to its clicks and this number to the total."""


def stack_signals(signals: Mapping[str, np.ndarray], names: Sequence[str]) -> np.ndarray:
    """Stack the ``signals`` with these ``names``, which are [lists, articles], into [lists, articles, names]."""
    return np.stack([signals[name] for name in names], axis=2, dtype=np.float32)


def window_signals(window: str, counts: np.ndarray) -> dict[str, np.ndarray]:
    """Return the signals of a ``window`` by name. ``counts`` [3, ...] is its showings, clicks and expected clicks."""
    log_showings, log_clicks, log_expected_clicks = np.log1p(counts)
    return {
        f"clicks over expected clicks, last {window}": log_clicks - log_expected_clicks,
        f"showings, last {window}": log_showings,
        f"clicks, last {window}": log_clicks,
    }


def log_share(clicks: np.ndarray, total_clicks: np.ndarray) -> np.ndarray:
    """Return the logarithm of ``clicks / total_clicks``, smoothed with a weak prior."""
    return np.asarray(np.log((clicks + 1) / (total_clicks + _PRIOR_TOTAL_CLICKS)))


class _TrafficIndex(NamedTuple):
    """All showings and clicks of a log, as sorted keys. ``Traffic`` explains the keys."""

    showing_keys: np.ndarray
    click_keys: np.ndarray
    running_expected_clicks: np.ndarray  # [showings + 1], the fixed-point sum over the earlier showings


class Traffic:
    """Answers queries about the traffic of a log.

    In every query, ``articles`` is [lists, articles], padded with 0, and ``times`` has one time per list. Only the
    impressions strictly before that time count.

    On first use, every showing and every click gets the key ``article * stride + rank``, where the rank is that of
    its impression in time. Sorted keys run by article and then by time, so two binary searches count a window.
    """

    def __init__(self, log: Log, labels_hidden: bool = False, counted: np.ndarray | bool = True) -> None:
        """Count those impressions of real users that ``counted`` marks. With ``labels_hidden``, count no clicks."""
        self._log = log
        self._stride = len(log) + 1
        self._labels_hidden = labels_hidden
        order = np.argsort(log.time, kind="stable")
        is_counted = log.real & counted
        self._rows_by_time = order[is_counted[order]]
        self._times = log.time[self._rows_by_time]

    def signals(self, names: Sequence[str], articles: np.ndarray, times: np.ndarray) -> dict[str, np.ndarray]:
        """Return signals [lists, articles] by name. Only the windows that ``names`` need are counted."""
        signals: dict[str, np.ndarray] = {}
        windows = [window for window in ALL_WINDOWS if any(name.endswith(f"last {window}") for name in names)]
        window_counts = self._window_counts(articles, times, [ALL_WINDOWS[window] for window in windows])
        for window, counts in zip(windows, window_counts, strict=True):
            signals |= window_signals(window, counts)
        if "age" in names:
            signals["age"] = np.log1p(self.hours_since_first_shown(articles, times))
        if _SITE_IMPRESSIONS in names:
            impressions = self._rank_of(times) - self._rank_of(times - HOUR)
            signals[_SITE_IMPRESSIONS] = np.broadcast_to(np.log1p(impressions)[:, None], articles.shape)
        if _CATEGORY_SHARE in names:
            signals[_CATEGORY_SHARE] = self._log_category_shares(articles, times)
        return signals

    def appeal_signals(
        self, articles: np.ndarray, times: np.ndarray, names: Sequence[str] = SHARED_SIGNALS
    ) -> np.ndarray:
        """Return the signals [lists, articles, names] by which a simulator knows how appealing an article is.

        They are zero for a log of clicks alone, because its unclicked candidates were drawn by popularity.
        """
        if self._log.clicks_only:
            return np.zeros((*articles.shape, len(names)), np.float32)
        return stack_signals(self.signals(names, articles, times), names)

    def of_lists(self, articles: np.ndarray, times: np.ndarray, window: float = DAY) -> np.ndarray:
        """Return [3, lists, articles]: the showings, clicks and expected clicks in the last ``window`` seconds."""
        return np.asarray(self._window_counts(articles, times, [window])[0])

    def hours_since_first_shown(self, articles: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return [lists, articles]: the hours since an article was first shown, or 0 if it has not been yet."""
        return np.asarray(np.maximum(times[:, None] - self.first_shown[articles], 0) / HOUR)

    @cached_property
    def first_shown(self) -> np.ndarray:
        """By article number, the time of the first showing, or infinity if there is none."""
        keys = self._index.showing_keys
        offsets = np.searchsorted(keys, np.arange(self._log.news_count + 1) * self._stride)
        was_shown = np.diff(offsets) > 0
        first_keys = keys[offsets[:-1][was_shown]]
        first_times = np.full(self._log.news_count, np.inf)
        first_times[was_shown] = self._times[first_keys % self._stride]
        return first_times

    @cached_property
    def published(self) -> np.ndarray:
        """By article number, the log's time of publication, or the first showing if that is missing or later."""
        return (
            self.first_shown
            if self._log.published is None
            else np.fmin(self._log.published, self.first_shown)
        )

    def _rank_of(self, times: np.ndarray) -> np.ndarray:
        """Return how many counted impressions came strictly before ``times``."""
        return np.searchsorted(self._times, times)

    def _window_counts(self, articles: np.ndarray, times: np.ndarray, windows: Sequence[float]) -> np.ndarray:
        """Return [windows, 3, lists, articles]: the showings, clicks and expected clicks in each window of seconds."""
        index = self._index
        rows, columns = articles.nonzero()
        article_keys = articles[rows, columns].astype(np.int64) * self._stride
        # A binary search is far faster when the keys that it looks for are sorted.
        order = np.argsort(article_keys + self._rank_of(times)[rows])
        rows = rows[order]
        columns = columns[order]
        article_keys = article_keys[order]

        def running_counts(moments: np.ndarray) -> np.ndarray:
            """Return [3, articles asked for]: running totals at ``moments`` [lists]. Only their differences matter."""
            keys = article_keys + self._rank_of(moments)[rows]
            showings = np.searchsorted(index.showing_keys, keys)
            clicks = np.searchsorted(index.click_keys, keys)
            return np.stack([showings, clicks, index.running_expected_clicks[showings]])

        window_counts = np.zeros((len(windows), _COUNT_KINDS, *articles.shape), np.float32)
        scales = [[1], [1], [_FIXED_POINT_SCALE]]
        at_window_end = running_counts(times)
        for counts, window in zip(window_counts, windows, strict=True):
            counts[:, rows, columns] = (at_window_end - running_counts(times - window)) / scales
            if self._labels_hidden:
                _, clicks, expected_clicks = counts
                clicks.fill(0)
                expected_clicks.fill(0)
        return window_counts

    def _log_category_shares(self, articles: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return [lists, articles]: the logarithm of the share of the last day's clicks in an article's category."""
        start_ranks = self._rank_of(times - DAY)[:, None]
        end_ranks = self._rank_of(times)[:, None]
        click_keys, clicks_before_rank = self._clicks_by_category
        category_keys = self._log.topics[articles] * self._stride
        starts = np.searchsorted(click_keys, category_keys + start_ranks)
        ends = np.searchsorted(click_keys, category_keys + end_ranks)
        category_clicks = ends - starts
        total_clicks = clicks_before_rank[end_ranks] - clicks_before_rank[start_ranks]
        if self._labels_hidden:
            return log_share(np.zeros_like(category_clicks), np.zeros_like(total_clicks))
        return log_share(category_clicks, total_clicks)

    @cached_property
    def _clicks_by_category(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted keys ``category * stride + rank`` of all clicks, and the number of clicks before every rank."""
        clicks = self._log.clicks.take(self._rows_by_time)
        keys = self._log.topics[clicks.values] * self._stride + clicks.owners()
        return np.sort(keys), clicks.offsets

    @cached_property
    def _index(self) -> _TrafficIndex:
        """The sorted keys of all counted showings and clicks, with the running sum of the expected clicks."""
        log = self._log
        showing_keys, showing_ranks = self._sorted_keys(log.candidates)
        click_rates = log.clicks.lengths / log.candidates.lengths
        rates_by_rank = np.round(click_rates * _FIXED_POINT_SCALE).astype(np.int32)[self._rows_by_time]
        running_expected_clicks = np.zeros(len(showing_keys) + 1, np.int64)
        running_expected_clicks[1:] = rates_by_rank[showing_ranks]
        np.cumsum(running_expected_clicks, out=running_expected_clicks)
        click_keys, _ = self._sorted_keys(log.clicks)
        return _TrafficIndex(showing_keys, click_keys, running_expected_clicks)

    def _sorted_keys(self, lists: Ragged) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted keys of the articles in ``lists``, which has a list per impression, and their ranks."""
        lists = lists.take(self._rows_by_time)
        news_count = self._log.news_count
        # Converting a sparse matrix from rows to columns sorts its entries by article in linear time.
        ones = np.ones(len(lists.values), np.int8)
        matrix = scipy.sparse.csr_matrix(
            (ones, lists.values, lists.offsets), (len(lists), news_count)
        ).tocsc()
        keys = np.repeat(np.arange(news_count) * self._stride, np.diff(matrix.indptr))
        keys += matrix.indices
        return keys, matrix.indices
