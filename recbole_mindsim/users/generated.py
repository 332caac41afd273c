"""User vectors from MINDSim's GAN, and what its first stage's decoder says that they would read."""

import numpy as np
import torch

from recbole_mindsim.model.mindsim.autoencoder import HistoryAutoEncoder
from recbole_mindsim.model.mindsim.gan import UserGenerator
from recbole_mindsim.users.kv_cache import CachedTransformer
from recbole_mindsim.users.tensors import as_tensor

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
