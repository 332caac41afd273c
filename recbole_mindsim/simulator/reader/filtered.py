"""Looks up what the events strictly before a moment say about the hidden states. ``filtering.py`` works that out.

Whatever is scored on held-out clicks has to use these *filtered* states. ``hidden.py`` explains states, tastes and
appeals. Time is cut into *chunks* of equal length, and a moment knows the chunks that ended before it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch

from recbole_mindsim.data.log import DAY
from recbole_mindsim.data.ragged import length_groups
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.subslates import SubSlates
from recbole_mindsim.simulator.reader.hidden import (
    ARTICLE_STATE_SIZE,
    HiddenModel,
    history_summaries,
    log_ages,
)

CHUNK_LIMIT = 2**31
"""A key is an article's or a user's number times this, plus the number of a chunk."""
_BATCH_SLATES = 2048


class Normal(NamedTuple):
    """Independent normal distributions. Both arrays have the same shape."""

    means: np.ndarray
    variances: np.ndarray

    @property
    def log_mean_exp(self) -> np.ndarray:
        """The logarithm of each one's mean exponential. Of a logit, it gives about the mean probability of a click."""
        return np.asarray(self.means + self.variances / 2)

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw ``count`` values from each, as [count, ...]."""
        noise = rng.standard_normal((count, *self.means.shape), np.float32)
        return np.asarray(self.means + np.sqrt(self.variances) * noise)


@dataclass(frozen=True, eq=False)
class StateHistory:
    """The posterior of each article's state, or of each user's, after each chunk in which it changed."""

    keys: np.ndarray  # in ascending order; the first is -1, and stands for the prior
    states: Normal  # [keys, size]

    @classmethod
    def of(cls, keys: list[np.ndarray], states: list[Normal], size: int) -> Self:
        """Join the ``keys`` and the ``states`` of all chunks. Of two equal keys, the later one counts."""
        prior = Normal(np.zeros((1, size), np.float32), np.ones((1, size), np.float32))
        all_keys = np.concatenate([[-1], *keys])
        order = np.argsort(all_keys, kind="stable")
        return cls(
            all_keys[order],
            Normal(*(np.concatenate(field)[order] for field in zip(prior, *states, strict=True))),
        )

    def before(self, owners: np.ndarray, chunks: np.ndarray) -> Normal:
        """Return the states [..., size] of the articles or users ``owners`` as they were when ``chunks`` began."""
        first_keys = owners.astype(np.int64) * CHUNK_LIMIT
        latest = np.searchsorted(self.keys, first_keys + chunks) - 1
        latest[self.keys[latest] < first_keys] = 0
        return Normal(self.states.means[latest], self.states.variances[latest])


@dataclass(frozen=True, eq=False)
class FilteredStates:
    """The filtered states of the articles and users of the log of ``data``."""

    model: HiddenModel
    features: np.ndarray  # [articles, features]
    data: NewsDataset
    start: float  # the time at which chunk 0 begins
    chunk_seconds: float
    articles: StateHistory
    users: StateHistory

    @classmethod
    def prior(cls, model: HiddenModel, features: np.ndarray, data: NewsDataset) -> Self:
        """Return states that have learned nothing from any event."""
        articles = StateHistory.of([], [], ARTICLE_STATE_SIZE)
        users = StateHistory.of([], [], model.feature_count)
        return cls(model, features, data, data.log.time.min(), np.inf, articles, users)

    @classmethod
    def fixed(
        cls, model: HiddenModel, features: np.ndarray, data: NewsDataset, article_states: np.ndarray
    ) -> Self:
        """Return states in which the articles always have these ``article_states``. Users keep the prior."""
        keys = np.arange(len(article_states)) * CHUNK_LIMIT
        states = Normal(article_states, np.zeros_like(article_states))
        articles = StateHistory.of([keys], [states], ARTICLE_STATE_SIZE)
        # Chunk 0, in which the articles get those states, ends before the log begins.
        prior = cls.prior(model, features, data)
        return replace(prior, start=prior.start - DAY, chunk_seconds=DAY, articles=articles)

    def chunks(self, times: np.ndarray) -> np.ndarray:
        """Return the chunk that each of ``times`` lies in."""
        return (np.maximum(times - self.start, 0) // self.chunk_seconds).astype(np.int64)

    def appeals(self, articles: np.ndarray, times: np.ndarray, horizons: np.ndarray) -> Normal:
        """Return the appeal of ``articles`` [lists, articles] at ``times``, from events before the ``horizons``."""
        states = self.articles.before(articles, self.chunks(horizons)[:, None])
        log_age = log_ages(times[:, None], self.data.traffic.published[articles])
        loadings = self.model.appeal_loadings(torch.from_numpy(log_age)).numpy()
        means = self.model.appeals(self.features[articles], log_age, states.means)
        return Normal(means, (loadings**2 * states.variances).sum(axis=-1))

    def tastes(self, rows: np.ndarray) -> Normal:
        """Return the taste [rows, features] of the reader of each of the impressions ``rows``, from earlier events."""
        data = self.data
        states = self.users.before(data.log.user[rows], self.chunks(data.horizons[rows]))
        histories = data.log.histories.take(data.log.reader[rows])
        means = self.model.tastes(history_summaries(histories, self.features), states.means)
        means += self.model.attribute_tastes(data.signals.codes.users[rows])
        return Normal(means, states.variances * self.model.taste_scales.numpy() ** 2)

    def hidden_logits(self, rows: np.ndarray, articles: np.ndarray, tastes: Normal) -> Normal:
        """Return the hidden logits of ``articles`` [rows, articles] in the impressions ``rows``, given ``tastes``."""
        appeals = self.appeals(articles, self.data.log.time[rows], self.data.horizons[rows])
        features = self.features[articles]
        return Normal(
            appeals.means + (features @ tastes.means[..., None])[..., 0],
            appeals.variances + (features**2 @ tastes.variances[..., None])[..., 0],
        )

    def expected_logits(self, slates: SubSlates) -> np.ndarray:
        """Return, for each of ``slates.news.values``, the hidden logit that best predicts its reader's click."""
        logits = np.zeros(len(slates.news.values), np.float32)
        for group in length_groups(slates.news.lengths, _BATCH_SLATES):
            rows = slates.rows[group]
            articles = slates.news.padded(group)
            expected = self.hidden_logits(rows, articles, self.tastes(rows)).log_mean_exp
            logits[slates.news.places(group)] = expected[articles > 0]
        return logits
