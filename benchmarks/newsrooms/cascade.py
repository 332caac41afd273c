"""The synthetic newsroom ``cascade``: readers scan a slate from the top, and a few articles are great hits."""

from dataclasses import dataclass, replace

import numpy as np

from newsrooms.articles import SECTIONS, Articles
from newsrooms.clock import DAY, HOUR, LOG_START
from newsrooms.draws import Draws
from newsrooms.readers import SLATE_SIZE, Readers, Response, Slates
from newsrooms.recommender import Recommender, Requests, section_lifts
from newsrooms.slate_rules import RandomSlot, Reordered, SectionCap

# The factors of an article's pull. A reader who reaches it clicks with the chance 1 - exp(-pull).
_BASE_PULL = 0.07
_TASTE_CONCENTRATION = 1.0  # of the Dirichlet weights that a reader gives the sections
_APPEAL_TAIL = 2.5  # the exponent of a Pareto distribution
_MEDIAN_HALF_LIFE_HOURS = 30
_REPEAT_FACTOR = 0.7  # for each earlier showing

# Scanning
_STOP_AFTER_CLICK = 0.4
_MEAN_GIVING_UP = 0.1  # the chance after each article that is not clicked

# Visits
_STAY_AT_THE_END = 0.68
_STAY_AFTER_STOPPING = 0.55
_STAY_AFTER_GIVING_UP = 0.35
_MEDIAN_VISITS_PER_DAY = 1.2
_ABSENCE_AFTER_CLICK = 0.93  # a factor on the time until the next visit
_ABSENCE_WITHOUT_CLICK = 1.07
_VISIT_CLICKS = 0  # the column of a reader's memory that counts the clicks of the present visit

_HOURLY_TRAFFIC = np.repeat([2.0, 1.0, 8.0, 7.0, 8.0, 7.0, 9.0, 6.0], 3)  # from midnight
_DAY_SHARE_BY_HOUR = np.append(0, _HOURLY_TRAFFIC.cumsum()) / _HOURLY_TRAFFIC.sum()


class CascadeReaders(Readers):
    """Readers go down a slate until they stop after a click, give up, or reach its end.

    Their tastes are for sections, so an article's vector tells nothing more. Its hidden appeal has a heavy tail, and
    fades with a half-life of its own. Readers come mostly by day, and a little sooner after a visit with a click.
    """

    memory_size = 1

    def __init__(self, articles: Articles, count: int, rng: np.random.Generator) -> None:
        super().__init__(articles, count, rng)
        section_weights = len(SECTIONS) * rng.dirichlet(np.full(len(SECTIONS), _TASTE_CONCENTRATION), count)
        self._section_pulls = _BASE_PULL * rng.lognormal(0, 0.5, (count, 1)) * section_weights
        self._giving_up = rng.beta(4, 4 / _MEAN_GIVING_UP - 4, count)
        self._mean_days_away = 1 / (_MEDIAN_VISITS_PER_DAY * rng.lognormal(0, 0.7, count))
        self._appeals = (1 + rng.pareto(_APPEAL_TAIL, len(articles))) * rng.uniform(0.4, 1.2, len(articles))
        self._half_lives = _MEDIAN_HALF_LIFE_HOURS * rng.lognormal(0, 0.6, len(articles))

    def preferences(self, articles: np.ndarray) -> np.ndarray:
        return np.log(self._section_pulls[:, self.articles.sections[articles]] * self._appeals[articles])

    def first_visits(self, draws: Draws) -> np.ndarray:
        return _after_traffic(np.full(self.count, LOG_START), self._mean_days_away * draws.exponential())

    def respond(self, slates: Slates) -> Response:
        clicked, stay_chances = self._scan(slates)
        stays = slates.draws.uniform() < stay_chances

        visit_clicks = slates.memory[:, _VISIT_CLICKS] + clicked.sum(axis=1)
        slates.memory[:, _VISIT_CLICKS] = np.where(stays, visit_clicks, 0)
        days_away = self._mean_days_away[slates.readers] * slates.visit_draws.exponential()
        days_away *= np.where(visit_clicks > 0, _ABSENCE_AFTER_CLICK, _ABSENCE_WITHOUT_CLICK)
        return Response(clicked, stays, _after_traffic(slates.times, days_away))

    def _scan(self, slates: Slates) -> tuple[np.ndarray, np.ndarray]:
        """Return the clicks, and each reader's chance of staying, which depends on how their scan ended."""
        readers = slates.readers[:, None]
        pulls = self._section_pulls[readers, self.articles.sections[slates.articles]]
        pulls *= self._appeals[slates.articles] * np.exp2(
            -slates.age_hours / self._half_lives[slates.articles]
        )
        pulls *= _REPEAT_FACTOR**slates.times_shown
        would_click = slates.draws.uniforms(SLATE_SIZE) < -np.expm1(-pulls)

        ending_chances = np.where(would_click, _STOP_AFTER_CLICK, self._giving_up[readers])
        would_end = slates.draws.uniforms(SLATE_SIZE) < ending_chances
        is_reached = would_end.cumsum(axis=1) - would_end == 0
        clicked = would_click & is_reached

        has_stopped = (clicked & would_end).any(axis=1)
        early_stay_chances = np.where(has_stopped, _STAY_AFTER_STOPPING, _STAY_AFTER_GIVING_UP)
        return clicked, np.where(would_end.any(axis=1), early_stay_chances, _STAY_AT_THE_END)


def _after_traffic(times: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Return when ``days`` of the site's usual traffic have passed since ``times``. A night counts for little."""
    hours = np.arange(len(_DAY_SHARE_BY_HOUR))
    whole_days, seconds = np.divmod(times, DAY)
    later_days, day_shares = np.divmod(np.interp(seconds / HOUR, hours, _DAY_SHARE_BY_HOUR) + days, 1)
    return (whole_days + later_days) * DAY + np.interp(day_shares, _DAY_SHARE_BY_HOUR, hours) * HOUR


@dataclass
class TrendingRecommender(Recommender):
    """Divides an article's recent clicks by a power of its age, and multiplies them by the reader's use of its section.

    An article that the reader has been shown ``most_showings`` times goes to the bottom.
    """

    articles: Articles
    last_hour_weight: float = 3.0  # A click of the last hour counts so many times more.
    gravity: float = 1.0  # the power of the age
    exposure_power: float = 0.0  # With 1, clicks are divided by showings, and become a rate.
    section_power: float = 0.5
    most_showings: int = 3

    def formula(self, requests: Requests) -> np.ndarray:
        scores = np.log(2 + requests.clicks_24h + self.last_hour_weight * requests.clicks_1h)
        scores -= self.gravity * np.log(2 + requests.age_hours)
        if self.exposure_power:
            showings = requests.showings_24h + self.last_hour_weight * requests.showings_1h
            scores -= self.exposure_power * np.log(40 + showings)
        section_scores = self.section_power * np.log(section_lifts(self.articles, requests.history))
        scores += section_scores[:, self.articles.sections[requests.articles]]
        return scores - np.float32(20) * (requests.times_shown >= self.most_showings)


def recommenders(articles: Articles) -> dict[str, Recommender]:
    """Return the production recommender, and then its challengers."""
    production = TrendingRecommender(articles)
    return {
        "production": production,
        "more personal": replace(production, section_power=1.5),
        "less personal": replace(production, section_power=0.2),
        "more gravity": replace(production, gravity=2),
        "less gravity": replace(production, gravity=0.5),
        "discount exposure": replace(production, exposure_power=0.5),
        "fewer repeats": replace(production, most_showings=2),
        "more repeats": replace(production, most_showings=6),
        "two per section": SectionCap(production, articles, limit=2),
        "random third place": RandomSlot(production, position=2),
        "halves swapped": Reordered(production, (5, 6, 7, 8, 9, 0, 1, 2, 3, 4)),
    }
