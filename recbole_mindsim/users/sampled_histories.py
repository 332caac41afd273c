"""Generated users as format 1 has them: their taste is the GAN's vector, and their history only hints at it."""

import numpy as np

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.users.interface import UserModel
from recbole_mindsim.users.population import Population

_CHOICES = 256
"""How many news, drawn from everyone's histories, a history is picked from."""
_SHARING = 32
"""How many users pick from the same ones, which makes their scores one matrix product."""


def users_with_sampled_histories(
    user_model: UserModel, count: int, length: int, rng: np.random.Generator
) -> Population:
    assert user_model.generator
    vectors = user_model.generator.vectors(count, rng)
    return Population(
        Ragged.from_padded(_sampled(user_model, vectors, length, rng)), vectors, np.zeros(count, np.int64)
    )


def whole_histories(user_model: UserModel, population: Population, rng: np.random.Generator) -> Ragged:
    """Histories as long as real ones, which end with those that ``population`` has."""
    count, counts = len(population), user_model.catalogue.history_lengths.copy()
    counts[0] = 0
    lengths = (
        rng.choice(len(counts), count, p=counts / counts.sum()) if counts.any() else np.zeros(count, int)
    )
    latest = population.histories.fixed_width(population.histories.lengths.max())
    earlier = _sampled(user_model, population.vectors, max(0, lengths.max() - latest.shape[1]), rng)
    earlier *= np.arange(earlier.shape[1]) < lengths[:, None] - latest.shape[1]
    earlier *= (earlier[:, :, None] != latest[:, None]).all(axis=2)
    return Ragged.from_padded(np.concatenate([earlier, latest], axis=1))


def _sampled(user_model: UserModel, users: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    """[users, length]: distinct news that each user vector might have read, or zeros for a user with no history."""
    assert user_model.generator
    catalogue, count, groups = user_model.catalogue, len(users), -(-len(users) // _SHARING)
    running, history = catalogue.history_counts.cumsum(), np.zeros((count, length), np.int32)
    if not (length and running[-1]):
        return history
    choices = np.searchsorted(running, rng.integers(running[-1], size=(groups, _CHOICES)), side="right")
    queries = np.resize(user_model.generator.queries(users), (groups, _SHARING, users.shape[1]))
    logits = (queries @ catalogue.news_vectors[choices].mT).reshape(-1, _CHOICES)[:count]
    own, chances = (
        choices.repeat(_SHARING, axis=0)[:count],
        np.exp(logits - logits.max(axis=1, keepdims=True)),
    )
    for place in range(length):
        sums = chances.cumsum(axis=1)
        columns = (sums <= rng.random((count, 1), np.float32) * sums[:, -1:]).sum(axis=1)
        history[:, place] = own[np.arange(count), np.minimum(columns, _CHOICES - 1)]
        chances[own == history[:, place, None]] = 0
    return np.asarray(history * users.any(axis=1, keepdims=True))
