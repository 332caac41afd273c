"""The articles of a site: which are live when, and how appealing they are.

Each article that is live in the site's days has a *slot*, and slot 0 is padding. Once the log's days are over, new
articles go on appearing. Each takes the slot of one that came out a *lap* earlier, with that one's times and logged
traffic. It gets the text of another article of the same category, a new id, and a new hidden appeal from the prior.
So what a recommender has memorised about an id or a title earns it nothing.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.features.traffic import SHARED_SIGNALS, STORED_SIGNALS, TICK
from recbole_mindsim.simulator.reader.hidden import log_ages
from recbole_mindsim.simulator.requests import whole_days
from recbole_mindsim.simulator.simulator import Period, Simulator
from recbole_mindsim.site.days import SiteDays

_AGE = STORED_SIGNALS.index("age")
_SITE_LOAD, _TOPIC_SHARE = len(STORED_SIGNALS) - 2, len(STORED_SIGNALS) - 1
"""These last two signals are the same for all articles of a moment, and for all of one category."""
_TICKS_OF_APPEALS = 18
"""Appeals are worked out for this many ticks at once, which takes hardly longer than for one."""
_UNSHOWN_WEIGHT = 1e-9
"""This is how much an article counts as being shown at a moment that does not list it."""


@dataclass(frozen=True, eq=False)
class Slots:
    """What the log says about the site's slots. The arrays have an entry for each."""

    period: Period  # in it, every moment has a column for each slot
    articles: np.ndarray  # the logged article
    start: np.ndarray  # when it became live
    end: np.ndarray
    is_renewed: np.ndarray  # whether a new article takes its slot after each lap
    lap_seconds: float

    @classmethod
    def of(cls, simulator: Simulator, days: SiteDays, fewest: int) -> Self:
        """Give a slot to each article that is live during ``days``, or that a new one is modelled on.

        If fewer are live at the start than the ``fewest`` that a site needs, the nearest in time get slots too.
        """
        period = simulator.period(days.period_name)
        assert period.requests
        lives = simulator.lives
        logged_end = period.requests.end
        lap_seconds = float(DAY * max(1, whole_days(period.requests.begin, logged_end)))
        outlasts_log = days.end > logged_end + HOUR
        last_lap_start = logged_end - lap_seconds
        is_of_last_lap = (lives.start > last_lap_start) & (lives.start <= logged_end)
        is_renewed = outlasts_log & is_of_last_lap & (lives.start + lap_seconds < days.end)
        # An article that has been live for over a lap, and still is on the last day, has no end in sight.
        is_evergreen = outlasts_log & (lives.start <= last_lap_start) & (lives.end > logged_end - DAY)
        end = np.where(is_evergreen, np.inf, lives.end)

        has_slot = is_renewed | (lives.start <= min(days.end, logged_end)) & (end >= days.begin)
        has_slot[_nearest_in_time(lives.start, end, days.begin, fewest)] = True
        articles = np.append(0, np.flatnonzero(has_slot)).astype(np.int32)
        start = np.append(np.inf, lives.start[articles[1:]])
        dense_period = _with_column_for_each(simulator, period, articles)
        return cls(dense_period, articles, start, end[articles], is_renewed[articles], lap_seconds)

    def __len__(self) -> int:
        return len(self.articles)

    def of_articles(self, articles: np.ndarray) -> np.ndarray:
        """Return the slot of each of the logged ``articles``, or 0 for one that has none."""
        slots = np.searchsorted(self.articles, articles).clip(max=len(self) - 1)
        return np.where(self.articles[slots] == articles, slots, 0)


def _nearest_in_time(start: np.ndarray, end: np.ndarray, now: float, count: int) -> np.ndarray:
    """Return the indices of at most ``count`` of the lives from ``start`` to ``end``.

    The live ones come first, and then those that ended last. One that has yet to start is the last resort.
    """
    seconds_away = np.maximum(np.maximum(start - now, now - end), 0)
    nearest = np.lexsort((seconds_away, start > now))[:count]
    return nearest[np.isfinite(start[nearest])]


def _with_column_for_each(simulator: Simulator, period: Period, articles: np.ndarray) -> Period:
    """Return ``period`` with the sorted ``articles`` as the columns of every moment.

    An article that a moment does not list was not being shown then, so it gets its age and no traffic.
    """
    shape = (len(period.times), len(articles))
    topics = simulator.catalogue.topics
    signals = np.zeros((*shape, len(STORED_SIGNALS)), period.signals.dtype)
    signals[..., _AGE] = log_ages(period.times[:, None], simulator.lives.start[articles])
    signals[..., _SITE_LOAD] = period.signals[:, :1, _SITE_LOAD]
    moments, columns = period.news.nonzero()
    listed = period.news[moments, columns]
    topic_shares = np.full((shape[0], topics.max() + 1), period.signals[moments, columns, _TOPIC_SHARE].min())
    topic_shares[moments, topics[listed]] = period.signals[moments, columns, _TOPIC_SHARE]
    signals[..., _TOPIC_SHARE] = topic_shares[:, topics[articles]]
    appeal = simulator.choice.popularity_logits(
        signals[..., : len(SHARED_SIGNALS)].astype(np.float32)
    ).numpy()
    weights = np.full(shape, _UNSHOWN_WEIGHT, np.float32)

    has_slot = np.isin(listed, articles)
    source = moments[has_slot], columns[has_slot]
    target = moments[has_slot], np.searchsorted(articles, listed[has_slot])
    signals[target] = period.signals[source]
    appeal[target] = period.appeal[source]
    weights[target] = period.weights[source]
    return replace(
        period, news=np.broadcast_to(articles, shape), weights=weights, appeal=appeal, signals=signals
    )


class LiveArticles:
    """Holds the article that is in each slot at present, in one replication. The arrays are by slot.

    ``article_states`` [articles, state size] are the replication's hidden states, and ``seed`` decides the new ones.
    The site opens at the time ``begin``.
    """

    def __init__(
        self, simulator: Simulator, slots: Slots, article_states: np.ndarray, seed: int, begin: float
    ) -> None:
        self._simulator = simulator
        self._slots = slots
        self._seed = seed
        self._states = article_states[slots.articles]
        self._moment_ends = (slots.period.times[1:] + slots.period.times[:-1]) / 2
        self.articles = slots.articles.copy()
        """The article of the catalogue whose text it has."""
        self.laps = np.zeros(len(slots), np.int32)
        """0 for the logged article, 1 for the first that took its slot, and so on."""
        self._item_numbers = slots.articles.copy()
        self.published = simulator.lives.published[slots.articles]
        self._first_shown = np.where(slots.start < begin, slots.start, np.inf)
        self._draws_by_lap: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._appeal_ticks: np.ndarray = np.zeros(0)  # the starts of the ticks whose appeals are known
        self._appeals = np.zeros((0, len(slots)), np.float32)

    def renew(self, now: float) -> np.ndarray:
        """Put new articles into the slots whose turn has come by ``now``, and return those slots."""
        slots = self._slots
        due = np.flatnonzero(slots.is_renewed & (slots.start + (self.laps + 1) * slots.lap_seconds <= now))
        if not len(due):
            return due
        self.laps[due] += 1
        self.published[due] += slots.lap_seconds
        self._first_shown[due] = np.inf
        for slot in due:
            articles, states = self._draws_of(int(self.laps[slot]))
            self.articles[slot] = articles[slot]
            self._states[slot] = states[slot]
        self._item_numbers[due] = self.articles[due] + self.laps[due] * len(self._simulator.catalogue)
        self._appeals[:, due] = self._appeals_in_coming_ticks(due)
        return due

    def _draws_of(self, lap: int) -> tuple[np.ndarray, np.ndarray]:
        """Return, by slot, the texts and the hidden states of the new articles of ``lap``."""
        if lap not in self._draws_by_lap:
            rng = np.random.default_rng([self._seed, lap])
            renewed = np.flatnonzero(self._slots.is_renewed)
            topics = self._simulator.catalogue.topics[self._slots.articles[renewed]]
            articles = self._slots.articles.copy()
            # Texts are passed round each category in a random circle, so a slot keeps its own only if it is alone.
            for topic in np.unique(topics):
                circle = rng.permutation(renewed[topics == topic])
                articles[circle] = np.roll(articles[circle], 1)
            self._draws_by_lap[lap] = articles, rng.standard_normal(self._states.shape, np.float32)
        return self._draws_by_lap[lap]

    def live_slots(self, now: float, fewest: int) -> np.ndarray:
        """Return the slots of the live articles. Those nearest in time are added until there are ``fewest``."""
        shifts = self.laps * self._slots.lap_seconds
        start = self._slots.start + shifts
        end = self._slots.end + shifts
        live = np.flatnonzero((start <= now) & (now <= end))
        return live if len(live) >= fewest else np.sort(_nearest_in_time(start, end, now, fewest))

    def item_numbers(self, slots: np.ndarray) -> np.ndarray:
        """Return a number for each article in ``slots`` that no article of another lap has."""
        return np.asarray(self._item_numbers[slots])

    def moments(self, slots: np.ndarray, now: float) -> np.ndarray:
        """Return, for each article in ``slots``, the moment of the period whose logged traffic it has ``now``."""
        return np.searchsorted(self._moment_ends, now - self.laps[slots] * self._slots.lap_seconds)

    def age_hours(self, slots: np.ndarray, times: np.ndarray | float) -> np.ndarray:
        """Return the hours since the articles in ``slots`` were published, or 0 before that."""
        return np.asarray(np.maximum(times - self.published[slots], 0) / HOUR, np.float32)

    def note_showings(self, slots: np.ndarray, now: float) -> None:
        """Record that the articles in ``slots`` have been shown at the time ``now``."""
        self._first_shown[slots] = np.minimum(self._first_shown[slots], now)

    def hours_since_first_shown(self, now: float) -> np.ndarray:
        """Return, by slot, the hours since this site first showed its article, or 0 if it has not yet.

        An article that was live before the site opened counts as shown from the start of its life.
        """
        return np.asarray(np.maximum(now - self._first_shown, 0) / HOUR, np.float32)

    def appeals(self, tick_start: float) -> np.ndarray:
        """Return, by slot, the hidden appeal in the middle of the tick that begins at ``tick_start``."""
        if not len(self._appeal_ticks) or tick_start > self._appeal_ticks[-1] + TICK / 2:
            self._appeal_ticks = tick_start + TICK * np.arange(_TICKS_OF_APPEALS)
            self._appeals = self._appeals_in_coming_ticks(np.arange(len(self._slots)))
        return np.asarray(self._appeals[round((tick_start - self._appeal_ticks[0]) / TICK)])

    def _appeals_in_coming_ticks(self, slots: np.ndarray) -> np.ndarray:
        """Return the hidden appeal [ticks, slots] of the articles that are now in ``slots``."""
        features = self._simulator.features[self.articles[slots]]
        ages = log_ages(self._appeal_ticks[:, None] + TICK / 2, self.published[slots])
        return self._simulator.hidden.appeals(features, ages, self._states[slots])
