"""Generated users who hold together: the GAN's vector gives a history, and that history gives their taste.

A history is drawn from the whole catalogue, by the decoder's scores and by how much each news is read. Now and then
the reader follows a story, and reads a neighbour of an earlier news. Each reader also leans by chance
towards some topics, and towards or away from much-read news. A few numbers for all this are set so that the histories
resemble the training users'.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.stats import rankdata

from recbole_mindsim.data.ragged import Ragged, positions
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.simulator.users.history_features import distinct, history_features
from recbole_mindsim.simulator.users.interface import UserModel
from recbole_mindsim.simulator.users.population import Population

_MOST_NEWS = 30_000
_NEIGHBOURS = 32
_TRIAL_USERS = 600
_TOPICS = 32
"""Topics beyond these share their leanings."""


class _Knobs(NamedTuple):
    sharpness: float = 1.1  # a factor on the decoder's scores
    growth: float = 0.1  # of that factor, as a power of the history's length
    following: float = 0.05  # the chance of following a story
    power: float = 0.9  # of how much a news is read
    power_spread: float = 0.2  # between readers
    topic_spread: float = 0.5  # of a reader's leaning to each topic, in logits


_STEPS = np.array([0.25, 0.1, 0.06, 0.15, 0.15, 0.3])
"""The size of a change to each knob that shows clearly."""


def generate_users(
    user_model: UserModel, data: NewsDataset, real: Population, count: int, rng: np.random.Generator
) -> tuple[Population, np.ndarray]:
    """``count`` users, and for each a like one among the ``real`` training users."""
    generator = user_model.generator
    assert generator
    vectors = generator.vectors(count, rng)
    likes = _like_users(vectors, real.vectors, rng)
    # As long as the like user's, and in the log's own shares.
    ranks = rankdata(real.histories.lengths[likes], "ordinal") - 0.5
    lengths = np.sort(real.histories.lengths)[(ranks / count * len(real)).astype(int)]
    histories = Ragged.from_lengths(np.zeros(0, np.int32), 0 * lengths)
    if lengths.any():
        drawer, queries = _HistoryDrawer(user_model, data, rng), generator.queries(vectors)
        knobs = drawer.calibrated(queries[:_TRIAL_USERS], lengths[:_TRIAL_USERS], real.histories)
        histories = drawer.draw(queries, lengths, knobs, rng)
    return Population(histories, user_model.encode(histories), np.zeros(count, np.int64)), likes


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


class _HistoryDrawer:
    def __init__(self, user_model: UserModel, data: NewsDataset, rng: np.random.Generator) -> None:
        self._catalogue, self._text = user_model.catalogue, unit(data.text_vectors)
        weights = _reading_weights(self._catalogue.history_counts, data)
        # In a large catalogue, a sample stands for the news that is read least.
        kept = (
            np.minimum(weights * _MOST_NEWS / weights.sum(), 1)
            if np.count_nonzero(weights) > _MOST_NEWS
            else weights > 0
        )
        self._news = np.flatnonzero(rng.random(len(weights)) < kept).astype(np.int32)
        self._weights, table = weights[self._news], torch.tensor(self._catalogue.news_vectors[self._news])
        topics = np.eye(_TOPICS)[self._catalogue.topics[self._news] % _TOPICS]
        columns = [table, np.log(self._weights), topics, -np.log(1.0 * kept[self._news])]
        self._table = torch.tensor(np.column_stack(columns), dtype=torch.float32)
        nearest = [(some @ table.T).topk(min(_NEIGHBOURS + 1, len(table))) for some in table.split(1024)]
        self._neighbours = torch.cat([own.indices for own in nearest]).numpy()
        self._closeness = torch.cat([own.values for own in nearest]).div(table.size(1) / 5).exp().numpy()
        self._closeness[:, 0] = 1e-9  # the news itself

    def draw(
        self, queries: np.ndarray, lengths: np.ndarray, knobs: _Knobs, rng: np.random.Generator
    ) -> Ragged:
        powers = knobs.power + knobs.power_spread * rng.standard_normal(len(queries))
        leanings = knobs.topic_spread * rng.standard_normal((len(queries), _TOPICS))
        sharpness = knobs.sharpness * (lengths[:, None] / 20 + 0.01) ** knobs.growth
        queries = np.column_stack([sharpness * queries, powers, leanings, np.ones(len(queries))])
        rows, width, picks = np.arange(len(queries)), int(1.5 * lengths.max()) + 4, []
        for some in torch.tensor(queries, dtype=torch.float32).split(256):
            running = (some @ self._table.T).softmax(dim=1).cumsum(dim=1)
            draws = torch.tensor(rng.random((len(some), width), np.float32)) * running[:, -1:]
            picks.append(torch.searchsorted(running, draws).numpy())
        drawn = np.concatenate(picks)
        stories = (self._closeness * self._weights[self._neighbours] ** knobs.power).cumsum(axis=1)
        for place in range(1, width):
            earlier = drawn[rows, rng.integers(place, size=len(rows))]
            (follows, pick) = rng.random((2, len(rows)))
            own = np.flatnonzero(follows < knobs.following)
            columns = (stories[earlier[own]] < pick[own, None] * stories[earlier[own], -1:]).sum(axis=1)
            drawn[own, place] = self._neighbours[earlier[own], columns]
        histories = distinct(Ragged.from_padded(self._news[drawn]))
        return histories.where(positions(histories.lengths) < lengths[histories.owners()])

    def calibrated(self, queries: np.ndarray, lengths: np.ndarray, real: Ragged) -> _Knobs:
        """By the method of moments. Cosines are the text's, since the projection was fitted on ``real``."""
        topics, counts = self._catalogue.topics, self._catalogue.history_counts
        target = history_features(
            real.take(np.arange(min(len(real), 3000))), self._text, topics, np.maximum(counts - 1, 0)
        )
        if min(len(target), (lengths > 1).sum()) < 30:
            return _Knobs()

        def moments(found: pd.DataFrame) -> np.ndarray:
            scaled = (found / (target.std() + 1e-3)).reindex(columns=target.columns)
            by_length = scaled["coherence"].cov(scaled.pop("length"))
            return np.nan_to_num([*scaled.mean(), *scaled[["popularity", "coherence"]].std(), 2 * by_length])

        def misses(knobs: np.ndarray) -> np.ndarray:
            histories = self.draw(queries, lengths, _Knobs(*knobs), np.random.default_rng(0))
            return np.asarray(
                moments(history_features(histories, self._text, topics, counts)) - moments(target)
            )

        # Gauss-Newton with the first slopes kept, and damped so that a knob without effect stays.
        knobs = np.array(_Knobs())
        miss = misses(knobs)
        slopes = np.column_stack([misses(knobs + step) - miss for step in np.diag(_STEPS)])
        for _ in range(4):
            step = np.linalg.solve(slopes.T @ slopes + 0.002 * np.eye(len(knobs)), slopes.T @ miss)
            trial = np.maximum(knobs - _STEPS * np.clip(step, -2, 2), 0)
            if np.square(trial_miss := misses(trial)).sum() > np.square(miss).sum():
                break
            knobs, miss = trial, trial_miss
        return _Knobs(*knobs.tolist())


def _reading_weights(counts: np.ndarray, data: NewsDataset) -> np.ndarray:
    """How often a new user's history would hold each news, by absolute discounting.

    What is taken from each count goes to the news that is in no training history or list.
    """
    once, twice = np.count_nonzero(counts == 1), np.count_nonzero(counts == 2)
    discount, is_unread = once / (once + 2 * twice + 1), counts == 0
    is_unread[0] = is_unread[data.log.candidates.take(data.split.rows("train")).values] = False
    spare = discount * np.count_nonzero(counts) / max(1, is_unread.sum())
    return np.asarray(np.maximum(counts - discount, 0) + is_unread * min(spare, 1))
