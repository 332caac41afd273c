"""The synthetic newsroom ``held_out``, which tests a simulator on rules that it was not developed on.

Play it only after the simulator and its intervals are fixed. If you work on either, do not read further.
"""

from dataclasses import dataclass, replace

import numpy as np

from newsrooms.articles import VECTOR_SIZE, Articles
from newsrooms.clock import DAY, HOUR, LOG_START
from newsrooms.draws import Draws
from newsrooms.readers import SLATE_SIZE, Readers, Response, Slates
from newsrooms.recommender import Recommender, Requests, history_vectors
from newsrooms.slate_rules import NewestPinned, RandomSlot, Reordered, SectionCap

# A phone shows a slate as three screens. The first article of a screen has a larger picture.
_SCREENS = (slice(0, 3), slice(3, 7), slice(7, 10))
_PROMINENCE = np.array([0.5, 0, 0, 0.2, 0, 0, 0, 0.2, 0, 0])
_SCROLL_WITHOUT_PROMISE = 0.5
_SCROLL_WITH_PROMISE = 0.85

# The terms of an article's utility. Opening nothing on a screen has a utility of 0.
_BASE_UTILITY = -3.7
_INTERESTS = 3
_INTEREST_WEIGHT = 3.2  # of the cosine with the nearest of the reader's interests
_HEADLINE_DEVIATION = 0.55
_BREAKING_SHARE = 0.12
_BREAKING_BONUS = 1.0
_BREAKING_HOURS = 5
_DAILY_STALENESS = 0.3
_FAMILIARITY_PENALTY = 0.9  # It is approached as the showings add up.
_SATIATION_PENALTY = 0.6  # of the likeness to what was read in the last hours
_SATIATION_HOURS = 6

# Visits
_MEDIAN_BUDGET = 1.6  # A slate uses 1 of a visit's budget.
_READING_COST = 0.25
_USUAL_HOURS = (7.5, 12.5, 17.5, 21.0)
_HABIT_STEP = 0.15  # the weight of the latest slate in the habit
_HABIT_EFFECT = 0.5  # on the log of the chance of coming at a usual hour

# The columns of a reader's memory
_HABIT = 0
_SPENT = 1
_LAST_TIME = 2
_RECENT_READING = slice(3, 3 + VECTOR_SIZE)


class ScreenReaders(Readers):
    """Readers compare the articles of one screen, open at most one, and scroll on more often from a promising screen.

    Each has a few separate interests, and tires of a subject for some hours after reading about it. A visit lasts
    until its budget of time is spent. Readers come at their usual hours, and more often as reading becomes a habit.
    """

    memory_size = _RECENT_READING.stop

    def __init__(self, articles: Articles, count: int, rng: np.random.Generator) -> None:
        super().__init__(articles, count, rng)
        self._interests = articles.vectors[rng.choice(articles.archive(), (count, _INTERESTS))]
        self._base_utilities = rng.normal(_BASE_UTILITY, 0.5, count)
        self._budgets = _MEDIAN_BUDGET * rng.lognormal(0, 0.4, count)
        self._attendances = 0.05 + 0.75 * rng.beta(1.6, 2.6, count)  # the chance of coming at a usual hour
        self._day_shifts = rng.normal(0, HOUR, count)
        self._headlines = rng.normal(0, _HEADLINE_DEVIATION, len(articles))
        self._breaking_bonuses = _BREAKING_BONUS * (rng.random(len(articles)) < _BREAKING_SHARE)

    def preferences(self, articles: np.ndarray) -> np.ndarray:
        cosines = self._interests @ self.articles.vectors[articles].T
        return _INTEREST_WEIGHT * cosines.max(axis=1) + self._headlines[articles]

    def first_visits(self, draws: Draws) -> np.ndarray:
        readers = np.arange(self.count)
        return self._next_visits(readers, np.full(self.count, LOG_START), self._attendances, draws)

    def respond(self, slates: Slates) -> Response:
        memory = slates.memory
        hours_passed = (slates.times - memory[:, _LAST_TIME]) / HOUR
        memory[:, _LAST_TIME] = slates.times
        memory[:, _RECENT_READING] *= np.exp(-hours_passed / _SATIATION_HOURS)[:, None]

        vectors = self.articles.vectors.take(slates.articles, axis=0)
        clicked = _choose(np.exp(self._utilities(slates, vectors)), slates.draws)
        click_counts = clicked.sum(axis=1)
        memory[:, _RECENT_READING] += np.einsum("spv,sp->sv", vectors, clicked.astype(np.float32))
        memory[:, _HABIT] += _HABIT_STEP * (np.where(click_counts > 0, 0.5, -0.5) - memory[:, _HABIT])

        spent = memory[:, _SPENT] + 1 + _READING_COST * click_counts
        stays = spent < self._budgets[slates.readers] * (0.5 + slates.visit_draws.exponential())
        memory[:, _SPENT] = np.where(stays, spent, 0)
        attendances = self._attendances[slates.readers] * np.exp(_HABIT_EFFECT * memory[:, _HABIT])
        next_visits = self._next_visits(slates.readers, slates.times, attendances, slates.visit_draws)
        return Response(clicked, stays, next_visits)

    def _utilities(self, slates: Slates, vectors: np.ndarray) -> np.ndarray:
        """Return [slates, SLATE_SIZE]: how much each article, whose vector is in ``vectors``, tempts its reader."""
        cosines = self._interests[slates.readers] @ vectors.transpose(0, 2, 1)
        utilities = self._base_utilities[slates.readers, None] + _INTEREST_WEIGHT * cosines.max(axis=1)
        utilities += _PROMINENCE + self._headlines[slates.articles]
        utilities += self._breaking_bonuses[slates.articles] * np.exp(-slates.age_hours / _BREAKING_HOURS)
        utilities -= _DAILY_STALENESS * slates.age_hours / 24
        utilities -= _FAMILIARITY_PENALTY * slates.times_shown / (1 + slates.times_shown)
        likeness = np.einsum("spv,sv->sp", vectors, slates.memory[:, _RECENT_READING].astype(np.float32))
        return utilities - _SATIATION_PENALTY * np.clip(likeness, 0, 1)

    def _next_visits(
        self, readers: np.ndarray, times: np.ndarray, attendances: np.ndarray, draws: Draws
    ) -> np.ndarray:
        """Return a time near a later usual hour. A reader comes at each with the chance in ``attendances``."""
        shifts = self._day_shifts[readers]
        # The margin keeps a reader who came early from coming again for the same usual hour.
        days, seconds = np.divmod(times - shifts + 1.5 * HOUR, DAY)
        missed = np.floor(draws.exponential() / -np.log1p(-np.minimum(attendances, 0.95))).astype(np.int64)
        later_days, occasions = np.divmod(
            np.searchsorted(_USUAL_HOURS, seconds / HOUR) + missed, len(_USUAL_HOURS)
        )
        hours = np.take(_USUAL_HOURS, occasions) + 1.4 * (draws.uniforms(2).sum(axis=1) - 1)
        return (days + later_days) * DAY + hours * HOUR + shifts


def _choose(weights: np.ndarray, draws: Draws) -> np.ndarray:
    """Return the clicks [slates, SLATE_SIZE]. On each screen that is seen, the choice follows ``weights``."""
    clicked = np.zeros(weights.shape, bool)
    is_seen = np.ones(len(weights), bool)
    choice_draws = draws.uniforms(len(_SCREENS))
    scroll_draws = draws.uniforms(len(_SCREENS))
    for index, screen in enumerate(_SCREENS):
        upper_bounds = weights[:, screen].cumsum(axis=1)
        total = upper_bounds[:, -1]
        choices = (upper_bounds < (choice_draws[:, index] * (1 + total))[:, None]).sum(axis=1)
        clicked[:, screen] = is_seen[:, None] & (choices[:, None] == np.arange(upper_bounds.shape[1]))
        promise = total / (1 + total)
        scroll_chances = _SCROLL_WITHOUT_PROMISE + (_SCROLL_WITH_PROMISE - _SCROLL_WITHOUT_PROMISE) * promise
        is_seen &= scroll_draws[:, index] < scroll_chances
    return clicked


@dataclass
class NeighbourRecommender(Recommender):
    """Blends an article's likeness to the nearest of the reader's latest clicks with its click rate and its novelty."""

    articles: Articles
    clicks_used: int = 3
    likeness_weight: float = 1.0
    rate_weight: float = 3.0
    novelty_weight: float = 0.4
    novelty_hours: float = 12
    repeat_penalty: float = 0.15  # for each showing

    def formula(self, requests: Requests) -> np.ndarray:
        clicked_vectors = history_vectors(self.articles, requests.history.T[-self.clicks_used :])
        cosines = clicked_vectors.reshape(-1, VECTOR_SIZE) @ self.articles.vectors[requests.articles].T
        scores = self.likeness_weight * cosines.reshape(self.clicks_used, *requests.age_hours.shape).max(
            axis=0
        )
        scores += self.rate_weight * (requests.clicks_24h + 2) / (requests.showings_24h + 50)
        scores += self.novelty_weight * np.exp(requests.age_hours / -self.novelty_hours)
        return scores - self.repeat_penalty * requests.times_shown


def recommenders(articles: Articles) -> dict[str, Recommender]:
    """Return the production recommender, and then its challengers."""
    production = NeighbourRecommender(articles)
    return {
        "production": production,
        "longer history": replace(production, clicks_used=15),
        "last click only": replace(production, clicks_used=1),
        "more click rate": replace(production, rate_weight=8),
        "less click rate": replace(production, rate_weight=1),
        "more novelty": replace(production, novelty_weight=1.2),
        "fewer repeats": replace(production, repeat_penalty=0.5),
        "three per section": SectionCap(production, articles, limit=3),
        "newest second": NewestPinned(production, position=1),
        "random last place": RandomSlot(production, position=SLATE_SIZE - 1),
        "best three last": Reordered(production, (3, 4, 5, 6, 7, 8, 9, 0, 1, 2)),
    }
