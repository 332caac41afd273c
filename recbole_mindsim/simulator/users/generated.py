"""Draws user vectors from MINDSim's GAN, and simple histories from what its auto-encoder says that they would read.

These histories serve as a control in ``fidelity``, and for simulators of format 1. A new simulator's users get theirs
from ``generation.py``.

Format 1 is the first version of the stored files, which held no generated users.
"""

import math

import numpy as np
import torch

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.model.layers.transformer import Packing
from recbole_mindsim.model.mindsim.autoencoder import HistoryAutoEncoder
from recbole_mindsim.model.mindsim.gan import UserGenerator
from recbole_mindsim.simulator.users.catalogue import Catalogue
from recbole_mindsim.simulator.users.interface import UserModel, as_tensor
from recbole_mindsim.simulator.users.population import Population

_USERS_PER_BATCH = 16_384
_CANDIDATE_DRAWS = 256
"""A history is picked from this many articles, which are drawn with replacement from all real histories."""
_USERS_PER_CANDIDATE_SET = 32
"""This many users share one draw of candidates, so that one matrix product scores them all."""
_MIN_HISTORY_LENGTH = 5


class GeneratedUsers:
    """MINDSim's generator of user vectors, with the auto-encoder that can turn such a vector back into articles."""

    def __init__(self, gan: UserGenerator, autoencoder: HistoryAutoEncoder) -> None:
        self.gan = gan
        self._autoencoder = autoencoder

    def vectors(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw user vectors [count, size]. The zero vector stands for a user without a history."""
        device = self.gan.mean.device
        batches = []
        for start in range(0, count, _USERS_PER_BATCH):
            batch_size = min(_USERS_PER_BATCH, count - start)
            noise = rng.standard_normal((batch_size, self.gan.noise_size), np.float32)
            # One draw picks the component of the GAN's mixture, and the other decides whether the user has a history.
            uniforms = rng.random((batch_size, 2), np.float32)
            batches.append(self.gan(as_tensor(noise, device), as_tensor(uniforms, device)).cpu())
        return torch.cat(batches).numpy()

    def queries(self, vectors: np.ndarray) -> np.ndarray:
        """Turn user ``vectors`` [users, size] into queries, whose dot product with an article's vector is its logit.

        A query is the decoder's first step alone. A decoder that is fed the articles it picked follows those, and
        forgets the user.

        ``Packing`` tells the decoder which tokens are present, and here each user has one. ``scale`` is the
        auto-encoder's factor on its logits.
        """
        batches = []
        for user_vectors in torch.tensor(vectors, device=self.gan.mean.device).split(_USERS_PER_BATCH):
            single_tokens = Packing(user_vectors.new_ones((len(user_vectors), 1), dtype=torch.bool))
            batches.append(self._autoencoder.decoder(user_vectors, single_tokens).cpu())
        return np.asarray(torch.cat(batches) * self._autoencoder.scale)


def users_with_sampled_histories(user_model: UserModel, count: int, rng: np.random.Generator) -> Population:
    """Generate ``count`` users, each with a history that is sampled by their vector alone.

    A history is about as long as real ones, holds distinct articles, and ends with the likeliest.
    """
    assert user_model.generator
    catalogue = user_model.catalogue
    vectors = user_model.generator.vectors(count, rng)
    histories = np.zeros((count, 0), np.int32)
    length_counts = catalogue.history_lengths[1:]  # how many real histories have 1, 2, 3 ... articles
    if length_counts.any():
        lengths = 1 + rng.choice(len(length_counts), count, p=length_counts / length_counts.sum())
        lengths = np.maximum(lengths, _MIN_HISTORY_LENGTH)
        ranked = _sample_rankings(catalogue, user_model.generator.queries(vectors), rng)
        rank_from_end = np.arange(_CANDIDATE_DRAWS, 0, -1)
        has_history = vectors.any(axis=1, keepdims=True)
        is_kept = (rank_from_end <= lengths[:, None]) & has_history
        histories = np.where(is_kept, ranked, 0)
    return Population(Ragged.from_padded(histories), vectors, np.zeros(count, np.int64))


def _sample_rankings(catalogue: Catalogue, queries: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample an order of candidate articles for each of ``queries`` [users, size].

    The result [users, _CANDIDATE_DRAWS] has article numbers with the first pick last, and is padded with 0 on the left.
    """
    shares = catalogue.history_counts / catalogue.history_counts.sum()
    rankings = []
    for group_queries in np.array_split(queries, math.ceil(len(queries) / _USERS_PER_CANDIDATE_SET)):
        draws = rng.choice(len(shares), _CANDIDATE_DRAWS, p=shares)
        candidates, draw_counts = np.unique(draws, return_counts=True)
        logits = group_queries @ catalogue.news_vectors[candidates].T + np.log(draw_counts)
        # Sorting logits with Gumbel noise added is the same as sampling from their softmax without replacement.
        noisy_logits = logits + rng.gumbel(size=logits.shape)
        ranking = candidates[np.argsort(noisy_logits, axis=1)]
        padding = _CANDIDATE_DRAWS - len(candidates)
        rankings.append(np.pad(ranking, ((0, 0), (padding, 0))))
    return np.concatenate(rankings).astype(np.int32)
