"""The true site, which serves any newsroom's readers with any recommender.

A *play* is one possible future of the site, with its own chances and its own traffic. Several plays advance together,
because NumPy takes little longer for a larger batch. Arrays about readers have the axes [plays, readers].
"""

import copy
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from newsrooms.clock import DAY, HOUR, LOG_START, TICK
from newsrooms.draws import Draws, subkeys
from newsrooms.readers import SLATE_SIZE, Readers, Slates
from newsrooms.recommender import HISTORY_LENGTH, NO_ARTICLE, Recommender, Requests, best_columns

_MEAN_FIRST_HISTORY = 10
_SHORTEST_PAUSE = 45  # seconds between two slates of a visit
_LONGEST_PAUSE = 300
_SHORTEST_ABSENCE = 40 * 60  # so that two visits can be told apart in the log

_READER_ARRAYS = ("history", "_times_shown", "_has_read", "_memory", "_due", "_visits", "_earlier_slates")


class Impressions(NamedTuple):
    """A batch of slates with their clicks. Each array has an entry for each slate."""

    plays: np.ndarray
    readers: np.ndarray
    times: np.ndarray
    articles: np.ndarray  # [slates, SLATE_SIZE]
    clicked: np.ndarray  # [slates, SLATE_SIZE]


class Site:
    """The state of a synthetic site. It starts with one play, at the beginning of the log."""

    def __init__(self, readers: Readers, rng: np.random.Generator) -> None:
        self._readers = readers
        self._now = LOG_START
        shape = (1, readers.count)
        article_count = len(readers.articles)
        self.history = _draw_histories(readers, rng)[None]
        self._times_shown = np.zeros((*shape, article_count), np.int16)
        self._has_read = np.zeros((*shape, article_count), bool)
        self._memory = np.zeros((*shape, readers.memory_size))
        self._due = readers.first_visits(Draws(_draw_keys(rng, (readers.count,))))[None]
        self._visits = np.zeros(shape, np.int64)
        self._earlier_slates = np.zeros(shape, np.int64)  # in the present visit
        self._keys = _draw_keys(rng, shape)
        # Each entry is [plays, 2, articles]: all showings and clicks up to the end of one of the last day's ticks.
        no_traffic = np.zeros((1, 2, article_count), np.float32)
        self._totals = deque([no_traffic] * (DAY // TICK + 1), maxlen=DAY // TICK + 1)

    def branch(self, plays: int, rng: np.random.Generator) -> "Site":
        """Return a site with ``plays`` copies of this one's only play, each of which gets new chances from ``rng``."""
        branch = copy.copy(self)
        for name in _READER_ARRAYS:
            setattr(branch, name, getattr(self, name).repeat(plays, axis=0))
        branch._totals = deque((totals.repeat(plays, axis=0) for totals in self._totals), self._totals.maxlen)
        branch._keys = _draw_keys(rng, (plays, self._readers.count))
        return branch

    def serve(self, recommender: Recommender, until: int) -> Iterator[Impressions]:
        """Advance the clock to ``until``, and yield all that ``recommender`` shows on the way."""
        while self._now < until:
            live = self._readers.articles.live_at(self._now)
            counts = self._recent_counts(live)
            totals = self._totals[-1].copy()
            # A reader who stays may be due again within the same tick.
            plays, readers = np.nonzero(self._due < self._now + TICK)
            while len(readers):
                requests = self._requests(plays, readers, live, counts)
                columns = best_columns(recommender.score_table(requests), SLATE_SIZE)
                impressions = self._show(plays, readers, requests.articles[columns])
                _add_traffic(totals, impressions)
                yield impressions
                is_due = self._due[plays, readers] < self._now + TICK
                plays = plays[is_due]
                readers = readers[is_due]
            self._totals.append(totals)
            self._now += TICK

    def _recent_counts(self, live: slice) -> dict[str, np.ndarray]:
        """Return the counts of ``Requests`` by name, each as [plays, live articles]. Only finished ticks count."""
        counts = {}
        for window, seconds in {"1h": HOUR, "24h": DAY}.items():
            traffic = self._totals[-1][..., live] - self._totals[-1 - seconds // TICK][..., live]
            counts[f"showings_{window}"] = traffic[:, 0]
            counts[f"clicks_{window}"] = traffic[:, 1]
        return counts

    def _requests(
        self, plays: np.ndarray, readers: np.ndarray, live: slice, counts: dict[str, np.ndarray]
    ) -> Requests:
        """Return the requests of the readers who are due. Every live article that they have not read is a candidate."""
        # Times are taken relative to the tick, since 32 bits cannot hold the seconds since 1970.
        hours_into_tick = ((self._due[plays, readers] - self._now) / HOUR).astype(np.float32)
        age_at_tick = ((self._now - self._readers.articles.published[live]) / HOUR).astype(np.float32)
        return Requests(
            articles=np.arange(live.start, live.stop),
            history=self.history[plays, readers],
            is_candidate=~self._has_read[plays, readers, live],
            age_hours=hours_into_tick[:, None] + age_at_tick,
            times_shown=self._times_shown[plays, readers, live].astype(np.float32),
            **{name: values[plays] for name, values in counts.items()},
        )

    def _show(self, plays: np.ndarray, readers: np.ndarray, articles: np.ndarray) -> Impressions:
        """Let the readers respond to the slates ``articles``, and record what they did and when they are next due."""
        rows = (plays, readers)
        cells = (plays[:, None], readers[:, None], articles)
        times = self._due[rows]
        visit_keys = subkeys(self._keys[rows], self._visits[rows])
        earlier_slates = self._earlier_slates[rows]
        slates = Slates(
            readers=readers,
            times=times,
            earlier_slates=earlier_slates,
            articles=articles,
            age_hours=(times[:, None] - self._readers.articles.published[articles]) / HOUR,
            times_shown=self._times_shown[cells],
            memory=self._memory[rows],
            draws=Draws(subkeys(visit_keys, earlier_slates + 1)),
            visit_draws=Draws(subkeys(visit_keys, np.zeros_like(earlier_slates))),
        )
        clicked, stays, next_visit = self._readers.respond(slates)

        self._times_shown[cells] = slates.times_shown + 1
        self._has_read[cells] = clicked
        self._memory[rows] = slates.memory
        self.history[rows] = _with_clicks(self.history[rows], articles, clicked)
        pauses = _SHORTEST_PAUSE + (_LONGEST_PAUSE - _SHORTEST_PAUSE) * slates.draws.uniform()
        self._due[rows] = np.where(stays, times + pauses, np.maximum(next_visit, times + _SHORTEST_ABSENCE))
        self._visits[rows] += ~stays
        self._earlier_slates[rows] = np.where(stays, earlier_slates + 1, 0)
        return Impressions(plays, readers, times, articles, clicked)


def _draw_keys(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.integers(2**64, size=shape, dtype=np.uint64)


def _draw_histories(readers: Readers, rng: np.random.Generator) -> np.ndarray:
    """Return [readers, HISTORY_LENGTH]: a few articles of the archive for each reader, drawn by their preferences."""
    archive = readers.articles.archive()
    # The highest of the log weights plus Gumbel noise are a sample without replacement.
    noisy_preferences = readers.preferences(archive) + rng.gumbel(size=(readers.count, len(archive)))
    drawn = archive[best_columns(noisy_preferences, HISTORY_LENGTH)]
    lengths = 1 + rng.poisson(_MEAN_FIRST_HISTORY - 1, readers.count)
    return np.sort(np.where(np.arange(HISTORY_LENGTH) < lengths[:, None], drawn, NO_ARTICLE), axis=1)


def _with_clicks(history: np.ndarray, articles: np.ndarray, clicked: np.ndarray) -> np.ndarray:
    """Return ``history`` with the clicked ``articles`` at its end, and without as many of its oldest entries."""
    rows = np.arange(len(history))[:, None]
    clicks_first = articles[rows, np.argsort(~clicked, axis=1, kind="stable")]
    window = clicked.sum(axis=1, keepdims=True) + np.arange(HISTORY_LENGTH)
    return np.concatenate([history, clicks_first], axis=1)[rows, window]


def _add_traffic(totals: np.ndarray, impressions: Impressions) -> None:
    """Add the showings and clicks of ``impressions`` to ``totals`` [plays, 2, articles]."""
    article_count = totals.shape[2]
    # Flat indices and a value of the array's own type keep ``add.at`` on its fast path.
    showing_cells = impressions.plays[:, None] * 2 * article_count + impressions.articles
    click_cells = showing_cells[impressions.clicked] + article_count
    np.add.at(totals.reshape(-1), np.concatenate([showing_cells.ravel(), click_cells]), np.float32(1))
