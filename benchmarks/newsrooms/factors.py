"""The synthetic newsroom ``factors``: readers have latent tastes, and judge each article of a slate on its own."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from newsrooms.articles import VECTOR_SIZE, Articles, unit_length
from newsrooms.clock import DAY, LOG_START
from newsrooms.draws import Draws
from newsrooms.readers import SLATE_SIZE, Readers, Response, Slates
from newsrooms.recommender import Recommender, Requests, history_vectors, section_lifts
from newsrooms.slate_rules import NewestPinned, RandomSlot, Reordered

_EXAMINATION = 1 / (1 + 0.3 * np.arange(SLATE_SIZE))  # the chance that a reader looks at each position

# The terms of the log-odds of a click on an article that is looked at
_BASE_LOG_ODDS = -2.7
_READER_DEVIATION = 0.7
_APPEAL_DEVIATION = 0.7
_TASTE_DEVIATION = 1.0
_AGE_PENALTY = 0.3  # for each unit of log(1 + age / _AGEING_HOURS)
_AGEING_HOURS = 8
_REPEAT_PENALTY = 0.7  # for each unit of log(1 + times shown)

_STAY_AFTER_CLICK = 0.62
_STAY_WITHOUT_CLICK = 0.44
_MEDIAN_VISITS_PER_DAY = 1.25


class FactorReaders(Readers):
    """A click needs a look, which depends only on the position, and an attraction, which is logistic.

    The attraction's log-odds add the reader's bias, the article's hidden appeal, and the product of the reader's taste
    and the article's vector. They fall with age and with repeats. What readers are shown does not change their return.
    """

    def __init__(self, articles: Articles, count: int, rng: np.random.Generator) -> None:
        super().__init__(articles, count, rng)
        self._biases = rng.normal(_BASE_LOG_ODDS, _READER_DEVIATION, count)
        self._tastes = rng.normal(0, _TASTE_DEVIATION, (count, VECTOR_SIZE)).astype(np.float32)
        self._appeals = rng.normal(0, _APPEAL_DEVIATION, len(articles))
        self._mean_absences = DAY / (_MEDIAN_VISITS_PER_DAY * rng.lognormal(0, 0.6, count))

    def preferences(self, articles: np.ndarray) -> np.ndarray:
        return self._tastes @ self.articles.vectors[articles].T + self._appeals[articles]

    def first_visits(self, draws: Draws) -> np.ndarray:
        return LOG_START + self._mean_absences * draws.exponential()

    def respond(self, slates: Slates) -> Response:
        vectors = self.articles.vectors.take(slates.articles, axis=0)
        log_odds = np.einsum("spv,sv->sp", vectors, self._tastes[slates.readers])
        log_odds += self._biases[slates.readers, None] + self._appeals[slates.articles]
        log_odds -= _AGE_PENALTY * np.log1p(slates.age_hours / _AGEING_HOURS)
        log_odds -= _REPEAT_PENALTY * np.log1p(slates.times_shown)
        clicked = slates.draws.uniforms(SLATE_SIZE) < _EXAMINATION * expit(log_odds)

        stay_chances = np.where(clicked.any(axis=1), _STAY_AFTER_CLICK, _STAY_WITHOUT_CLICK)
        absences = self._mean_absences[slates.readers] * slates.visit_draws.exponential()
        return Response(clicked, slates.draws.uniform() < stay_chances, slates.times + absences)


@dataclass
class ClickRateRecommender(Recommender):
    """Adds up the log of the last day's smoothed click rate, the fit to the reader's history, and two penalties."""

    articles: Articles
    prior_rate: float = 0.08
    prior_showings: float = 30
    section_weight: float = 0.15
    similarity_weight: float = 0.0  # of the cosine between an article and the mean of the history
    age_penalty: float = 0.2
    repeat_penalty: float = 0.8

    def formula(self, requests: Requests) -> np.ndarray:
        clicks = requests.clicks_24h + self.prior_rate * self.prior_showings
        scores = np.log(clicks / (requests.showings_24h + self.prior_showings))
        scores -= self.age_penalty * np.log(1 + requests.age_hours)
        scores -= self.repeat_penalty * np.log(1 + requests.times_shown)
        section_scores = self.section_weight * np.log(section_lifts(self.articles, requests.history))
        scores += section_scores[:, self.articles.sections[requests.articles]]
        if self.similarity_weight:
            profiles = unit_length(np.einsum("rcv->rv", history_vectors(self.articles, requests.history)))
            scores += self.similarity_weight * profiles @ self.articles.vectors[requests.articles].T
        return scores


def recommenders(articles: Articles) -> dict[str, Recommender]:
    """Return the production recommender, and then its challengers."""
    production = ClickRateRecommender(articles)
    return {
        "production": production,
        "add similarity": replace(production, similarity_weight=0.8),
        "more sections": replace(production, section_weight=0.4),
        "without sections": replace(production, section_weight=0),
        "favour new articles": replace(production, age_penalty=0.5),
        "allow repeats": replace(production, repeat_penalty=0.2),
        "ignore age": replace(production, age_penalty=0.01),
        "hopeful prior": replace(production, prior_rate=0.16),
        "pin the newest": NewestPinned(production, position=0),
        "random fifth place": RandomSlot(production, position=4),
        "upside down": Reordered(production, tuple(reversed(range(SLATE_SIZE)))),
    }
