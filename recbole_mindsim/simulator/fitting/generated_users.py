"""Generated users who hold together: the GAN's vector gives a history, and that history gives their taste.

A history is drawn from the whole catalogue by a reader's *leanings*, which ``leanings`` estimates for real readers. A
regression carries them over to the GAN's vectors. Now and then a reader follows a story, and reads a neighbour of an
earlier news. They read as much as a like real reader did, and read again as often.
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
from recbole_mindsim.simulator.fitting.preferences import HistoryArticles, fit_preferences
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.simulator.users.history_features import distinct, history_features, reader_counts
from recbole_mindsim.simulator.users.interface import UserModel
from recbole_mindsim.simulator.users.population import Population

_MOST_READERS, _TRIAL_USERS = 3000, 1000
_NEIGHBOURS = 32
_NEXT_IN_STORY = 0.3
"""The share of followed stories that go on from the very last click."""


class _Knobs(NamedTuple):
    spread: float = 1.0  # a factor on how far leanings lie from their mean
    following: float = 0.03  # the chance of following a story
    power: float = 1.0  # of how much a news is read, which in a small log is partly chance
    focus: float = 1.0  # a power of a reader's liking for each topic


_STEPS = np.array([0.15, 0.06, 0.15, 0.2])
"""The size of a change to each knob that shows clearly."""


def generate_users(
    user_model: UserModel, data: NewsDataset, real: Population, count: int, rng: np.random.Generator
) -> tuple[Population, np.ndarray]:
    """``count`` users, and for each a like one among the ``real`` training users."""
    assert user_model.generator
    vectors, some = user_model.generator.vectors(count, rng), rng.permutation(len(real))[:_MOST_READERS]
    likes = _like_users(vectors, real.vectors[some], rng)
    histories = patterns = real.histories.take(some[likes])
    if len(patterns.values):
        parts = np.array_split(data.split.rows("train"), 20)  # all at once would copy most of the log
        shown = np.unique(
            np.concatenate([np.unique(data.log.candidates.take(rows).values) for rows in parts])
        )
        news = HistoryArticles.of(user_model.catalogue, real.histories, shown, rng)
        leanings = _carried_over(
            fit_preferences(news, real.histories.take(some), rng), real.take(some), vectors, likes
        )
        drawer = _HistoryDrawer(user_model, news, leanings, patterns)
        histories = drawer.draw(count, drawer.calibrated(unit(data.text_vectors), real.histories, some), rng)
    return Population(histories, user_model.encode(histories), np.zeros(count, np.int64)), some[likes]


def _like_users(vectors: np.ndarray, real: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The most alike of a few real users whose vectors are as long. A short history has a long vector.

    The nearest of all would favour users with long histories, who lie in the middle.
    """
    likes, has_history = np.zeros(len(vectors), np.int64), real.any(axis=1)
    for kind in (False, True):
        own, among = np.flatnonzero(vectors.any(axis=1) == kind), np.flatnonzero(has_history == kind)
        among = among if len(among) else np.arange(len(real))
        among = among[np.argsort(np.linalg.norm(real[among], axis=1), kind="stable")]
        ranks = (rankdata(np.linalg.norm(vectors[own], axis=1), "ordinal") - 0.5) / max(1, len(own))
        near = np.abs(ranks + rng.uniform(-0.02, 0.02, (8, len(own))))
        choices = among[(np.minimum(near, 2 - near) * (len(among) - 1)).round().astype(int)]
        best = np.argmax([(unit(real[each]) * vectors[own]).sum(axis=1) for each in choices], axis=0)
        likes[own] = choices[best, np.arange(len(own))]
    return likes


def _carried_over(
    leanings: np.ndarray, real: Population, vectors: np.ndarray, likes: np.ndarray
) -> np.ndarray:
    """What real readers' vectors say of their ``leanings``, for other ``vectors``; the rest is the like reader's."""

    def terms(vectors: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The vector of a short history says less."""
        return np.column_stack([vectors, vectors * (lengths / (lengths + 8))[:, None], np.log1p(lengths)])

    lengths = real.histories.lengths
    regression = Ridge(0.01).fit(terms(real.vectors, lengths), leanings)
    unexplained = leanings - regression.predict(terms(real.vectors, lengths)).reshape(leanings.shape)
    return np.asarray(
        regression.predict(terms(vectors, lengths[likes])).reshape(len(likes), -1) + unexplained[likes]
    )


class _HistoryDrawer:
    """``patterns`` are real histories. Only their lengths count, and the places at which a news comes again."""

    def __init__(
        self, user_model: UserModel, news: HistoryArticles, leanings: np.ndarray, patterns: Ragged
    ) -> None:
        self._topics, self._news, self._leanings = user_model.catalogue.topics, news, leanings
        first_readings = pd.factorize(patterns.owners().astype(np.int64) << 32 | patterns.values)[0]
        self._patterns = patterns.like(first_readings - first_readings[patterns.offsets[patterns.owners()]])
        table = torch.tensor(user_model.catalogue.news_vectors[news.numbers])
        nearest = [(some @ table.T).topk(min(_NEIGHBOURS + 1, len(table))) for some in table.split(1024)]
        self._neighbours = torch.cat([found.indices for found in nearest]).numpy()
        closeness = torch.cat([found.values for found in nearest]).div(table.size(1) / 5).exp().numpy()
        closeness[:, 0] = 1e-9  # the news itself
        self._stories = (closeness * news.shares[self._neighbours]).cumsum(axis=1)

    def draw(self, count: int, knobs: _Knobs, rng: np.random.Generator) -> Ragged:
        """For the first ``count`` readers."""
        rows, mean = np.arange(count), self._leanings.mean(axis=0)
        patterns = self._patterns.take(rows)
        width = int(1.5 * patterns.lengths.max()) + 4
        news = replace(self._news, shares=self._news.shares**knobs.power)
        drawn = news.draw(mean + knobs.spread * (self._leanings[rows] - mean), knobs.focus, width, rng)
        for place in range(1, width):
            is_next, follows, pick = rng.random((3, count))
            earlier = drawn[
                rows, np.where(is_next < _NEXT_IN_STORY, place - 1, rng.integers(place, size=count))
            ]
            followers = np.flatnonzero(follows < knobs.following)
            stories = self._stories[earlier[followers]]
            columns = (stories < pick[followers, None] * stories[:, -1:]).sum(axis=1)
            drawn[followers, place] = self._neighbours[earlier[followers], columns]
        read = distinct(Ragged.from_padded(self._news.numbers[drawn]))
        patterns = patterns.where(patterns.values < read.lengths[patterns.owners()])
        return patterns.like(read.values[read.offsets[patterns.owners()] + patterns.values])

    def calibrated(self, text: np.ndarray, real: Ragged, some: np.ndarray) -> _Knobs:
        """Damped Newton steps, with the first slopes kept, towards the mean features of ``some`` real histories.

        Cosines are the ``text``'s, since the projection was fitted on those histories.
        """
        counts = reader_counts(real, len(text))
        count = min(_TRIAL_USERS, len(self._leanings))
        target = history_features(real.take(some), text, self._topics, np.maximum(counts - 1, 0))
        if min(len(target), (self._patterns.lengths[:count] > 1).sum()) < 30:
            return _Knobs()

        def misses(knobs: np.ndarray) -> np.ndarray:
            found = history_features(
                self.draw(count, _Knobs(*knobs), np.random.default_rng(0)), text, self._topics, counts
            )
            return np.nan_to_num(((found.mean() - target.mean()) / (target.std() + 1e-3)).drop("length"))

        knobs = np.array(_Knobs())
        miss = misses(knobs)
        slopes = np.column_stack([misses(knobs + step) - miss for step in np.diag(_STEPS)])
        for _ in range(3):
            step = np.linalg.solve(slopes.T @ slopes + 0.002 * np.eye(len(knobs)), slopes.T @ miss)
            trial = np.maximum(knobs - _STEPS * np.clip(step, -3, 3), 0)
            if np.square(trial_miss := misses(trial)).sum() > np.square(miss).sum():
                break
            knobs, miss = trial, trial_miss
        return _Knobs(*knobs.tolist())
