"""Infers the hidden states in order of time, so that each impression can be predicted from earlier ones alone.

This is assumed density filtering. Each *chunk* of time adds its Fisher information to the precision of the states that
it concerns, and moves their means by one Newton step. ``filtered.py`` holds the result. ``Observations`` are logged
impressions with their likelihood, and ``hidden.py`` explains states and hidden logits.
"""

from dataclasses import replace

import numpy as np
import torch

from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.simulator.reader.choice import ChoiceModel
from recbole_mindsim.simulator.reader.filtered import CHUNK_LIMIT, FilteredStates, Normal, StateHistory
from recbole_mindsim.simulator.reader.hidden import ARTICLE_STATE_SIZE, HiddenModel, Posterior
from recbole_mindsim.simulator.reader.observations import Observations
from recbole_mindsim.simulator.reader.smoothing import prior_precisions, roots_of

# The training days have a chunk for every so many impressions, within these bounds. Later chunks are equally long.
_IMPRESSIONS_PER_CHUNK = 25
_FEWEST_CHUNKS = 10
_MOST_CHUNKS = 800


class _Filter:
    """The present posterior of the states of all articles, or of all users, and how it has changed so far."""

    def __init__(self, numbers: np.ndarray, scales: torch.Tensor) -> None:
        """``numbers`` has the article or the user of each state, and ``scales`` turns a state into logits."""
        self._numbers = numbers
        self._scales = scales.numpy()
        self.means = np.zeros((len(numbers), len(scales)), np.float32)
        self.precisions = prior_precisions(*self.means.shape)
        self._keys: list[np.ndarray] = []
        self._states: list[Normal] = []

    def posterior(self, rows: np.ndarray) -> Posterior:
        """Return the present posterior of the states ``rows``."""
        return Posterior(self.means[rows], roots_of(self.precisions[rows]))

    def update(self, chunk: int, rows: np.ndarray, gradients: np.ndarray, information: np.ndarray) -> None:
        """Take a Newton step for the states ``rows``, given the ``gradients`` of a chunk's log-likelihood."""
        self.precisions[rows] += information
        posterior = self.posterior(rows)
        steps = (posterior.roots @ (posterior.roots.mT @ gradients[..., None]))[..., 0]
        # Clicks grow exponentially with a logit, so a long step would overshoot. Its logarithm does not.
        lengths = np.linalg.norm(steps * self._scales, axis=1, keepdims=True) + 1e-6
        self.means[rows] += steps * np.log1p(lengths) / lengths
        self._keys.append(self._numbers[rows].astype(np.int64) * CHUNK_LIMIT + chunk)
        self._states.append(Normal(self.means[rows], posterior.variances))

    def history(self) -> StateHistory:
        """Return every state as it was after each chunk."""
        return StateHistory.of(self._keys, self._states, len(self._scales))


def filter_states(
    parts: list[Observations],
    choice: ChoiceModel,
    model: HiddenModel,
    data: NewsDataset,
    users: np.ndarray,
    rng: np.random.Generator,
) -> FilteredStates:
    """Return the states after each chunk of ``parts``, which are in order. ``users`` has each state's user."""
    features = parts[0].showings.features.numpy()
    training_times = data.log.time[data.split.rows("train")]
    chunk_count = np.clip(len(training_times) // _IMPRESSIONS_PER_CHUNK, _FEWEST_CHUNKS, _MOST_CHUNKS)
    chunk_seconds = max(1.0, np.ptp(training_times) / chunk_count)
    states = replace(FilteredStates.prior(model, features, data), chunk_seconds=chunk_seconds)

    article_filter = _Filter(np.arange(len(features)), model.article_scales)
    user_filter = _Filter(users, model.taste_scales)
    for part in parts:
        chunks, first_slates = np.unique(states.chunks(data.log.time[part.rows]), return_index=True)
        for chunk, observations in zip(
            chunks, part.split(np.append(first_slates, len(part.rows))), strict=True
        ):
            _learn_from(observations, int(chunk), choice, model, article_filter, user_filter, rng)
    return replace(states, articles=article_filter.history(), users=user_filter.history())


def _learn_from(
    observations: Observations,
    chunk: int,
    choice: ChoiceModel,
    model: HiddenModel,
    article_filter: _Filter,
    user_filter: _Filter,
    rng: np.random.Generator,
) -> None:
    """Update both filters with the ``observations`` of one chunk."""
    # The chunk's articles and users are numbered anew, so that its work does not grow with the log.
    showings = observations.showings
    articles, article_indices = showings.article.unique(return_inverse=True)
    users, user_indices = showings.user.unique(return_inverse=True)
    showings = replace(
        showings, article=article_indices, user=user_indices, features=showings.features[articles]
    )
    observations = replace(observations, showings=showings)

    posteriors = [article_filter.posterior(articles.numpy()), user_filter.posterior(users.numpy())]
    means = [torch.from_numpy(posterior.means).requires_grad_() for posterior in posteriors]
    draws = [torch.from_numpy(posterior.deviations(1, rng)) for posterior in posteriors]
    with torch.enable_grad():
        hidden_logits = showings.hidden_logits(model, *means)
        deviations = showings.deviation_logits(model, *draws)
        opposite_draws = torch.stack([hidden_logits + deviations, hidden_logits - deviations], dim=1)
        article_gradients, user_gradients = torch.autograd.grad(
            observations.log_likelihood(choice, opposite_draws), means
        )

    article_information = np.zeros((len(articles), ARTICLE_STATE_SIZE, ARTICLE_STATE_SIZE), np.float32)
    user_information = np.zeros((len(users), model.feature_count, model.feature_count), np.float32)
    observations.add_information(choice, model, hidden_logits.detach(), article_information, user_information)
    article_filter.update(chunk, articles.numpy(), article_gradients.numpy(), article_information)
    user_filter.update(chunk, users.numpy(), user_gradients.numpy(), user_information)
