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

from recbole_mindsim.core.arrays import kernel_array
from recbole_mindsim.core.jit import compiled, inlined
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


_SHOWINGS_PER_SUM = 4
"""A running sum is stored only for one showing in so many, since MINDlarge has a hundred million showings."""


class _TrafficIndex(NamedTuple):
    """All showings and clicks of a log. Each is stored as the rank of its impression in time.

    The showings of article a are ``showing_ranks[showing_offsets[a] : showing_offsets[a + 1]]``, in order of time, and
    its clicks are stored alike. Expected clicks are in fixed point.
    """

    showing_ranks: np.ndarray
    showing_offsets: np.ndarray
    click_ranks: np.ndarray
    click_offsets: np.ndarray
    expected_by_rank: np.ndarray  # the expected clicks of each showing in that impression
    expected_sums: (
        np.ndarray
    )  # entry i is the sum of the expected clicks of the first i * _SHOWINGS_PER_SUM showings


@compiled
def _fill_expected_sums(index: _TrafficIndex) -> None:
    """Fill in the ``expected_sums`` of ``index``, which start as zeros."""
    for entry in range(1, len(index.expected_sums)):
        total = index.expected_sums[entry - 1]
        for showing in range((entry - 1) * _SHOWINGS_PER_SUM, entry * _SHOWINGS_PER_SUM):
            total += index.expected_by_rank[index.showing_ranks[showing]]
        index.expected_sums[entry] = total


@inlined
def _running_counts(index: _TrafficIndex, article: int, rank: int) -> tuple[int, int, int]:
    """Return running totals of showings, clicks and expected clicks, up to those of ``article`` before ``rank``.

    They include all articles with lower numbers, so only the difference between two ranks means anything.
    """
    first_showing = index.showing_offsets[article]
    article_showings = index.showing_ranks[first_showing : index.showing_offsets[article + 1]]
    showings = first_showing + np.searchsorted(article_showings, rank)
    first_click = index.click_offsets[article]
    article_clicks = index.click_ranks[first_click : index.click_offsets[article + 1]]
    clicks = first_click + np.searchsorted(article_clicks, rank)
    expected_clicks = index.expected_sums[showings // _SHOWINGS_PER_SUM]
    for showing in range(showings - showings % _SHOWINGS_PER_SUM, showings):
        expected_clicks += index.expected_by_rank[index.showing_ranks[showing]]
    return showings, clicks, expected_clicks


@compiled
def _fill_window_counts(
    index: _TrafficIndex, articles: np.ndarray, starts: np.ndarray, ends: np.ndarray, counts: np.ndarray
) -> None:
    """Fill ``counts`` [windows, 3, lists, articles], from the ranks ``starts`` [windows, lists] to ``ends`` [lists]."""
    for row in range(articles.shape[0]):
        for column in range(articles.shape[1]):
            article = articles[row, column]
            if not article:
                continue
            showings, clicks, expected_clicks = _running_counts(index, article, ends[row])
            for window in range(len(starts)):
                earlier = _running_counts(index, article, starts[window, row])
                counts[window, 0, row, column] = showings - earlier[0]
                counts[window, 1, row, column] = clicks - earlier[1]
                counts[window, 2, row, column] = (expected_clicks - earlier[2]) / _FIXED_POINT_SCALE


class Traffic:
    """Answers queries about the traffic of a log.

    In every query, ``articles`` is [lists, articles], padded with 0, and ``times`` has one time per list. Only the
    impressions strictly before that time count.

    An impression's *rank* is its number in order of time. On first use, the ranks of each article's showings and
    clicks are sorted, so that two binary searches count a window.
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
        offsets = self._index.showing_offsets
        was_shown = np.diff(offsets) > 0
        first_ranks = self._index.showing_ranks[offsets[:-1][was_shown]]
        first_times = np.full(self._log.news_count, np.inf)
        first_times[was_shown] = self._times[first_ranks]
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
        counts = np.zeros((len(windows), _COUNT_KINDS, *articles.shape), np.float32)
        if not len(windows):
            return counts
        are_known = articles.min(initial=0) >= 0 and articles.max(initial=0) < self._log.news_count
        if not are_known or len(times) != len(articles):  # compiled code checks no index
            raise IndexError("Each list needs one time, and may hold only articles of this log.")
        starts = self._rank_of(times - np.array(windows)[:, None])
        _fill_window_counts(
            self._index, kernel_array(articles, np.int32), starts, self._rank_of(times), counts
        )
        if self._labels_hidden:
            counts[:, 1:] = 0  # the clicks and the expected clicks
        return counts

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
        """All counted showings and clicks, with the running sums of the expected clicks."""
        log = self._log
        showing_ranks, showing_offsets = self._ranks_by_article(log.candidates)
        click_rates = log.clicks.lengths / log.candidates.lengths
        index = _TrafficIndex(
            showing_ranks,
            showing_offsets,
            *self._ranks_by_article(log.clicks),
            expected_by_rank=np.round(click_rates * _FIXED_POINT_SCALE).astype(np.int32)[self._rows_by_time],
            expected_sums=np.zeros(len(showing_ranks) // _SHOWINGS_PER_SUM + 1, np.int64),
        )
        _fill_expected_sums(index)
        return index

    def _ranks_by_article(self, lists: Ragged) -> tuple[np.ndarray, np.ndarray]:
        """Turn ``lists``, with articles for each impression, into each article's sorted ranks and their offsets."""
        lists = lists.take(self._rows_by_time)
        # Converting a sparse matrix from rows to columns sorts its entries by article in linear time.
        ones = np.ones(len(lists.values), np.int8)
        shape = (len(lists), self._log.news_count)
        matrix = scipy.sparse.csr_matrix((ones, lists.values, lists.offsets), shape).tocsc()
        return matrix.indices.astype(np.int32, copy=False), matrix.indptr.astype(np.int64)
