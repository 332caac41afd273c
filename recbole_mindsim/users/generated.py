"""Users from MINDSim's GAN, and their histories from its first stage's decoder."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.model.mindsim.autoencoder import HistoryAutoEncoder
from recbole_mindsim.model.mindsim.gan import UserGenerator
from recbole_mindsim.users.catalogue import Catalogue
from recbole_mindsim.users.kv_cache import CachedTransformer
from recbole_mindsim.users.population import Population
from recbole_mindsim.users.tensors import as_tensor

_CHOICES = 256
"""How many news a history is picked from."""
_SHARING = 32
"""How many users pick from the same ones, which makes their scores one matrix product."""


class GeneratedUsers:
    def __init__(
        self, gan: UserGenerator, autoencoder: HistoryAutoEncoder, catalogue: Catalogue, table: Tensor
    ) -> None:
        self.gan, self._autoencoder, self._catalogue, self._table = gan, autoencoder, catalogue, table

    def draw(self, count: int, history_length: int, rng: np.random.Generator) -> Population:
        noise = rng.standard_normal((count, self.gan.noise_size), np.float32)
        draws = (as_tensor(draw, self._table.device) for draw in (noise, rng.random((count, 2), np.float32)))
        vectors = np.asarray(self.gan(*draws).cpu())
        histories = Ragged.from_padded(self.decode(vectors, history_length, rng))
        return Population(histories, vectors, np.zeros(count, np.int64))

    def whole_histories(self, population: Population, rng: np.random.Generator) -> Ragged:
        count, counts = len(population), self._catalogue.history_lengths.copy()
        counts[0] = 0
        lengths = (
            rng.choice(len(counts), count, p=counts / counts.sum()) if counts.any() else np.zeros(count, int)
        )
        latest = population.histories.fixed_width(population.histories.lengths.max())
        earlier = self.decode(population.vectors, max(0, lengths.max() - latest.shape[1]), rng)
        earlier *= np.arange(earlier.shape[1]) < lengths[:, None] - latest.shape[1]
        earlier *= (earlier[:, :, None] != latest[:, None]).all(axis=2)
        return Ragged.from_padded(np.concatenate([earlier, latest], axis=1))

    def decode(self, users: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
        """[users, length]: news that each user vector might have read, or zeros for a user with no history.

        The decoder learned to pick a user's news from among news drawn from everyone's histories, so it is
        given such a draw to pick from. Every pick uses the decoder's first step: fed its own picks, it
        follows them and forgets the user.
        """
        count, read, device = len(users), self._history_clicks, self._table.device
        if not (length and len(read)):
            return np.zeros((count, length), np.int32)
        groups = -(-count // _SHARING)
        choices = as_tensor(read[rng.integers(len(read), size=(groups, _CHOICES))], device)
        vectors = self._table[choices].mT * self._autoencoder.scale
        rows, own = np.arange(groups * _SHARING), choices.repeat_interleave(_SHARING, dim=0)
        tokens = pad(torch.tensor(users, device=device), (0, 0, 0, len(rows) - count))
        queries = CachedTransformer(self._autoencoder.decoder, len(rows)).feed(
            rows, tokens, np.zeros_like(rows)
        )
        chances, history = (queries.view(groups, _SHARING, -1) @ vectors).flatten(0, 1).softmax(dim=1), []
        for _ in range(length):
            running = chances.cumsum(dim=1)
            draws = as_tensor(rng.random((len(rows), 1), np.float32), device) * running[:, -1:]
            news = own.gather(1, torch.searchsorted(running, draws, right=True).clamp_(max=_CHOICES - 1))
            chances.masked_fill_(own == news, 0)
            history.append(news)
        picked = torch.cat(history, dim=1)[:count].cpu().numpy()
        return (picked * users.any(axis=1, keepdims=True)).astype(np.int32)

    @cached_property
    def _history_clicks(self) -> np.ndarray:
        return np.repeat(np.arange(len(self._table), dtype=np.int32), self._catalogue.history_counts)
