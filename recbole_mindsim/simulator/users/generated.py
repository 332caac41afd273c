"""User vectors from MINDSim's GAN, and what its first stage's decoder says that they would read."""

import numpy as np
import torch

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.model.mindsim.autoencoder import HistoryAutoEncoder
from recbole_mindsim.model.mindsim.gan import UserGenerator
from recbole_mindsim.simulator.users.interface import UserModel, as_tensor
from recbole_mindsim.simulator.users.kv_cache import CachedTransformer
from recbole_mindsim.simulator.users.population import Population

_BATCH = 16_384


class GeneratedUsers:
    def __init__(self, gan: UserGenerator, autoencoder: HistoryAutoEncoder) -> None:
        self.gan, self._autoencoder = gan, autoencoder

    def vectors(self, count: int, rng: np.random.Generator) -> np.ndarray:
        parts = []
        for size in np.diff([*range(0, count, _BATCH), count]):
            draws = (
                rng.standard_normal((size, self.gan.noise_size), np.float32),
                rng.random((size, 2), np.float32),
            )
            parts.append(self.gan(*(as_tensor(draw, self.gan.mean.device) for draw in draws)).cpu())
        return torch.cat(parts).numpy()

    def queries(self, vectors: np.ndarray) -> np.ndarray:
        """The decoder's first step. Fed its own picks, it follows them and forgets the user."""
        parts = []
        for some in torch.tensor(vectors, device=self.gan.mean.device).split(_BATCH):
            rows = np.arange(len(some))
            parts.append(
                CachedTransformer(self._autoencoder.decoder, len(rows)).feed(rows, some, 0 * rows).cpu()
            )
        return np.asarray(torch.cat(parts) * self._autoencoder.scale)


_CHOICES = 256
"""How many news, drawn from everyone's histories, a history is picked from."""
_SHORTEST = 5


def users_with_sampled_histories(user_model: UserModel, count: int, rng: np.random.Generator) -> Population:
    """A history is about as long as real ones, holds distinct news, and ends with the likeliest."""
    assert user_model.generator
    catalogue, vectors = user_model.catalogue, user_model.generator.vectors(count, rng)
    counts, histories = catalogue.history_lengths[1:], np.zeros((count, 0), np.int32)
    if counts.any():
        lengths = np.maximum(1 + rng.choice(len(counts), count, p=counts / counts.sum()), _SHORTEST)
        shares = catalogue.history_counts / catalogue.history_counts.sum()
        queries, parts = user_model.generator.queries(vectors), []
        for some in np.array_split(queries, -(-count // 32)):  # these share their choices
            news, copies = np.unique(rng.choice(len(shares), _CHOICES, p=shares), return_counts=True)
            keys = (
                some @ catalogue.news_vectors[news].T
                + np.log(copies)
                + rng.gumbel(size=(len(some), len(news)))
            )
            parts.append(np.pad(news[np.argsort(keys, axis=1)], ((0, 0), (_CHOICES - len(news), 0))))
        is_kept = (np.arange(_CHOICES, 0, -1) <= lengths[:, None]) & vectors.any(axis=1, keepdims=True)
        histories = np.concatenate(parts).astype(np.int32) * is_kept
    return Population(Ragged.from_padded(histories), vectors, np.zeros(count, np.int64))
