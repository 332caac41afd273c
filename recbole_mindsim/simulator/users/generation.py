"""Generates users whose history and vector agree: the GAN's vector gives a history, which the user model then encodes.

A history is drawn from the whole catalogue by the user's *preferences*, which ``preferences.py`` estimates for real
readers. A regression carries them over from real readers' vectors to the GAN's. Now and then a user follows a story,
which means that they read a near neighbour of an article that they read earlier. Each generated user is also matched
with a similar real reader, and reads as many articles as that *match* did, with repeats at the same positions.

``HistoryArticles`` holds the articles that a history may contain: their ``numbers`` in the catalogue, and their
``shares`` of all reading. ``history_features`` gives statistics of each history, such as how alike and how popular its
articles are.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.stats import rankdata
from sklearn.linear_model import Ridge

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.simulator.users.history_features import distinct, history_features, reader_counts
from recbole_mindsim.simulator.users.interface import UserModel
from recbole_mindsim.simulator.users.population import Population
from recbole_mindsim.simulator.users.preferences import HistoryArticles, fit_preferences

_MAX_REAL_READERS = 3000
"""Preferences are fitted for a sample of at most this many real readers, and matches are chosen among them."""
_IMPRESSION_BATCHES = 20
"""The training impressions are searched in this many batches, because all at once would copy most of the log."""

# A match is the best of this many real readers, whose rank by vector length is within this share of the user's rank.
_MATCH_CANDIDATES = 8
_MATCH_RANK_WINDOW = 0.02

_RIDGE_PENALTY = 0.01
_HALF_WEIGHT_LENGTH = 8
"""The vector of a short history says less about its reader. At this length, it is given half of the full weight."""

_NEIGHBOURS = 32
"""A story continues with one of this many nearest articles."""
_ARTICLES_PER_BATCH = 1024
_FOLLOWS_LAST_CLICK = 0.3
"""This share of followed stories continue from the very last click, and the others from any earlier one."""

_CALIBRATION_USERS = 1000
_MIN_CALIBRATION_HISTORIES = 30
_CALIBRATION_ROUNDS = 3
_CALIBRATION_DAMPING = 0.002
_MAX_STEPS_PER_ROUND = 3


class _DrawParameters(NamedTuple):
    """The numbers that are calibrated so that drawn histories look like real ones."""

    spread: float = 1.0  # a factor on how far preferences lie from their mean
    follow_probability: float = 0.03  # the probability that a click follows a story
    popularity_power: float = 1.0  # a power of each article's share of reading, which is noisy in a small log
    focus: float = 1.0  # a power of a reader's liking for each topic


_STEP_SIZES = np.array(
    _DrawParameters(spread=0.15, follow_probability=0.06, popularity_power=0.15, focus=0.2)
)
"""A change of this size to a parameter shows clearly in the histories. Calibration works in units of these steps."""


def generate_users(
    user_model: UserModel, data: NewsDataset, real: Population, count: int, rng: np.random.Generator
) -> tuple[Population, np.ndarray]:
    """Generate ``count`` users. Return them, and the index [count] of each one's match among the ``real`` users.

    Their ``numbers`` are all 0, which is the row of the model's table of users for someone whom it never saw.
    """
    assert user_model.generator
    vectors = user_model.generator.vectors(count, rng)
    sample_rows = rng.permutation(len(real))[:_MAX_REAL_READERS]
    sample = real.take(sample_rows)
    matches = _match_real_users(vectors, sample.vectors, rng)
    templates = real.histories.take(sample_rows[matches])
    if len(templates.values):
        articles = HistoryArticles.of(user_model.catalogue, real.histories, _shown_in_training(data), rng)
        real_preferences = fit_preferences(articles, sample.histories, rng)
        preferences = _transfer_preferences(real_preferences, sample, vectors, matches)
        sampler = _HistorySampler(user_model, articles, preferences, templates)
        parameters = sampler.calibrate(unit(data.text_vectors), real.histories, sample_rows)
        histories = sampler.draw(count, parameters, rng)
    else:
        histories = templates  # No match has read anything, so every history is empty.
    users = Population(histories, user_model.encode(histories), np.zeros(count, np.int64))
    return users, sample_rows[matches]


def _shown_in_training(data: NewsDataset) -> np.ndarray:
    """Return the numbers of the articles that are candidates in any training impression."""
    batches = np.array_split(data.split.rows("train"), _IMPRESSION_BATCHES)
    shown_by_batch = [np.unique(data.log.candidates.take(rows).values) for rows in batches]
    return np.unique(np.concatenate(shown_by_batch))


def _match_real_users(vectors: np.ndarray, real_vectors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return, for each of ``vectors`` [users, size], the index of a similar one of ``real_vectors`` [readers, size].

    The match is the most similar of a few real readers whose vectors are about as long, since a short history has a
    long vector. The nearest of all readers would too often be one with a long history, because those lie in the middle.
    Users without a history, who have the zero vector, are matched with readers without one if there are any.
    """
    matches = np.zeros(len(vectors), np.int64)
    for has_history in (False, True):
        users = np.flatnonzero(vectors.any(axis=1) == has_history)
        readers = np.flatnonzero(real_vectors.any(axis=1) == has_history)
        if not len(readers):
            readers = np.arange(len(real_vectors))
        readers_by_norm = readers[np.argsort(np.linalg.norm(real_vectors[readers], axis=1), kind="stable")]

        user_ranks = rankdata(np.linalg.norm(vectors[users], axis=1), "ordinal")
        user_quantiles = (user_ranks - 0.5) / max(1, len(users))
        jitter = rng.uniform(-_MATCH_RANK_WINDOW, _MATCH_RANK_WINDOW, (_MATCH_CANDIDATES, len(users)))
        # A quantile that falls below 0 or above 1 is reflected back.
        quantiles = np.abs(user_quantiles + jitter)
        quantiles = np.minimum(quantiles, 2 - quantiles)
        reader_ranks = (quantiles * (len(readers) - 1)).round().astype(int)
        candidates = readers_by_norm[reader_ranks]  # [candidates, users]

        similarities = [(unit(real_vectors[row]) * vectors[users]).sum(axis=1) for row in candidates]
        best = np.argmax(similarities, axis=0)
        matches[users] = candidates[best, np.arange(len(users))]
    return matches


def _transfer_preferences(
    real_preferences: np.ndarray, real: Population, vectors: np.ndarray, matches: np.ndarray
) -> np.ndarray:
    """Return preferences [users, features] for generated users with ``vectors`` [users, size].

    A ridge regression predicts ``real_preferences`` [readers, features] from the ``real`` readers' vectors. Each
    generated user gets its prediction, plus the residual of their match, whose index is in ``matches`` [users].
    """
    lengths = real.histories.lengths
    real_inputs = _regression_inputs(real.vectors, lengths)
    regression = Ridge(_RIDGE_PENALTY).fit(real_inputs, real_preferences)
    # Ridge drops the last axis if there is only one feature, so it is put back.
    residuals = real_preferences - regression.predict(real_inputs).reshape(real_preferences.shape)
    predictions = regression.predict(_regression_inputs(vectors, lengths[matches])).reshape(len(matches), -1)
    return np.asarray(predictions + residuals[matches])


def _regression_inputs(vectors: np.ndarray, history_lengths: np.ndarray) -> np.ndarray:
    """Return for each user their vector, that vector weighted by their history's length, and the log of the length."""
    weights = history_lengths / (history_lengths + _HALF_WEIGHT_LENGTH)
    return np.column_stack([vectors, vectors * weights[:, None], np.log1p(history_lengths)])


def _repeat_patterns(histories: Ragged) -> Ragged:
    """Number each history's articles from 0 in the order of their first reading, so that 7, 4, 7, 9 is 0, 1, 0, 2."""
    owners = histories.owners()
    # Each key has the history's number in its upper 32 bits, and the article's in its lower ones.
    codes, _ = pd.factorize(owners.astype(np.int64) << 32 | histories.values)
    first_codes = codes[histories.offsets[owners]]
    return histories.like(codes - first_codes)


def _story_neighbours(articles: HistoryArticles, news_vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each article's nearest neighbours, and the running sum of their weights as the next in its story.

    Both are [articles, neighbours], and neighbours are indices into ``articles``. A neighbour's weight grows with its
    similarity and with its share of all reading. ``news_vectors`` [catalogue, size] is indexed by article number.
    """
    vectors = torch.tensor(news_vectors[articles.numbers])
    neighbour_count = min(_NEIGHBOURS + 1, len(vectors))  # one more, for the article itself
    nearest = [(batch @ vectors.T).topk(neighbour_count) for batch in vectors.split(_ARTICLES_PER_BATCH)]
    neighbours = torch.cat([batch.indices for batch in nearest]).numpy()
    dot_products = torch.cat([batch.values for batch in nearest])
    temperature = vectors.size(1) / 5  # dot products grow with the size of the vectors
    closeness = dot_products.div(temperature).exp().numpy()
    closeness[:, 0] = 1e-9  # The nearest is the article itself, which should not follow itself.
    cumulative_weights = (closeness * articles.shares[neighbours]).cumsum(axis=1)
    return neighbours, cumulative_weights


class _HistorySampler:
    """Draws a history for each generated user, from their ``preferences`` [users, features].

    ``templates`` has the history of each user's match. Only its length is used, and the positions at which an article
    is read again.
    """

    def __init__(
        self, user_model: UserModel, articles: HistoryArticles, preferences: np.ndarray, templates: Ragged
    ) -> None:
        self._topics = user_model.catalogue.topics
        self._articles = articles
        self._preferences = preferences
        self._patterns = _repeat_patterns(templates)
        self._neighbours, self._cumulative_weights = _story_neighbours(
            articles, user_model.catalogue.news_vectors
        )

    def draw(self, count: int, parameters: _DrawParameters, rng: np.random.Generator) -> Ragged:
        """Return histories of article numbers for the first ``count`` users."""
        users = np.arange(count)
        patterns = self._patterns.take(users)
        mean_preferences = self._preferences.mean(axis=0)
        preferences = mean_preferences + parameters.spread * (self._preferences[users] - mean_preferences)
        articles = replace(self._articles, shares=self._articles.shares**parameters.popularity_power)
        draw_count = int(1.5 * patterns.lengths.max()) + 4  # with spares, since repeated draws are dropped
        drawn = articles.draw(preferences, parameters.focus, draw_count, rng)
        self._follow_stories(drawn, parameters.follow_probability, rng)

        # Number n of a pattern stands for the user's n-th distinct article, and is dropped if they drew too few.
        distinct_articles = distinct(Ragged.from_padded(self._articles.numbers[drawn]))
        patterns = patterns.where(patterns.values < distinct_articles.lengths[patterns.owners()])
        indices = distinct_articles.offsets[patterns.owners()] + patterns.values
        return patterns.like(distinct_articles.values[indices])

    def _follow_stories(self, drawn: np.ndarray, probability: float, rng: np.random.Generator) -> None:
        """Replace each of ``drawn`` [users, draws] in place, with ``probability``, by an earlier draw's neighbour."""
        user_count, draw_count = drawn.shape
        users = np.arange(user_count)
        for position in range(1, draw_count):
            source_draws, follow_draws, neighbour_draws = rng.random((3, user_count))
            any_earlier_position = rng.integers(position, size=user_count)
            source_positions = np.where(
                source_draws < _FOLLOWS_LAST_CLICK, position - 1, any_earlier_position
            )
            followers = np.flatnonzero(follow_draws < probability)
            source_articles = drawn[users, source_positions][followers]

            cumulative_weights = self._cumulative_weights[source_articles]
            thresholds = neighbour_draws[followers, None] * cumulative_weights[:, -1:]
            chosen_neighbours = (cumulative_weights < thresholds).sum(axis=1)
            drawn[followers, position] = self._neighbours[source_articles, chosen_neighbours]

    def calibrate(self, text_vectors: np.ndarray, real: Ragged, sample_rows: np.ndarray) -> _DrawParameters:
        """Return parameters with which drawn histories have about the mean features of the ``real`` ``sample_rows``.

        It takes damped Gauss-Newton steps with the Jacobian of the starting point, and stops at a step that does harm.
        With too few histories it returns the defaults. Cosines are those of ``text_vectors`` [catalogue, size], and not
        of the news vectors, whose projection was fitted on these very histories.
        """
        counts = reader_counts(real, len(text_vectors))
        user_count = min(_CALIBRATION_USERS, len(self._preferences))
        # A real history does not count towards the popularity of its articles.
        other_reader_counts = np.maximum(counts - 1, 0)
        target = history_features(real.take(sample_rows), text_vectors, self._topics, other_reader_counts)
        usable_count = (self._patterns.lengths[:user_count] > 1).sum()
        if min(len(target), usable_count) < _MIN_CALIBRATION_HISTORIES:
            return _DrawParameters()

        def errors_at(values: np.ndarray) -> np.ndarray:
            """Return how far each mean feature is from its target, in standard deviations of the real histories."""
            # The seed is fixed, so that a difference between two calls comes from the parameters alone.
            histories = self.draw(user_count, _DrawParameters(*values), np.random.default_rng(0))
            features = history_features(histories, text_vectors, self._topics, counts)
            errors = (features.mean() - target.mean()) / (target.std() + 1e-3)
            return np.nan_to_num(errors.drop("length"))  # lengths come from the templates

        values = np.array(_DrawParameters())
        errors = errors_at(values)
        jacobian = np.column_stack([errors_at(values + step) - errors for step in np.diag(_STEP_SIZES)])
        curvature = jacobian.T @ jacobian + _CALIBRATION_DAMPING * np.eye(len(values))
        for _ in range(_CALIBRATION_ROUNDS):
            steps = np.linalg.solve(curvature, jacobian.T @ errors)
            steps = np.clip(steps, -_MAX_STEPS_PER_ROUND, _MAX_STEPS_PER_ROUND)
            new_values = np.maximum(values - _STEP_SIZES * steps, 0)
            new_errors = errors_at(new_values)
            if np.square(new_errors).sum() > np.square(errors).sum():
                break
            values = new_values
            errors = new_errors
        return _DrawParameters(*values.tolist())
