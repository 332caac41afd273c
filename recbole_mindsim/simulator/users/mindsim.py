"""MINDSim as the user model. Its second stage, the ``ClickModel``, runs one click at a time for thousands of users.

The encoder reads the user vector and then every click of earlier slates, and a weighted mean of its outputs is the
user's *interest*. The decoder reads the interest and then the clicks on the current slate, and its latest output is
the *query*. An article's score is the dot product of its vector with the query. Either network may be absent.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from recbole_mindsim.core.resolve import defaults, resolve
from recbole_mindsim.data.ragged import Ragged, length_groups, windows
from recbole_mindsim.features.past import Past
from recbole_mindsim.model.mindsim.settings import MINDSimSettings
from recbole_mindsim.runs.folder import load_weights
from recbole_mindsim.simulator.users.catalogue import Catalogue
from recbole_mindsim.simulator.users.generated import GeneratedUsers
from recbole_mindsim.simulator.users.interface import Source, UserModel, Users, as_tensor
from recbole_mindsim.simulator.users.population import Population
from recbole_mindsim.simulator.users.transformer_state import MINDSimUsers, SingleSlateUsers

_READERS_PER_BATCH = 256


class MINDSimUserModel(UserModel):
    """The user model of a trained MINDSim. It loads just the networks, so it does not need RecBole."""

    generator: GeneratedUsers

    def __init__(self, source: Source, catalogue: Catalogue) -> None:
        super().__init__(source, catalogue)
        settings = resolve(MINDSimSettings, defaults("MINDSim"), source.settings)
        self.autoencoder = settings.autoencoder()
        self.clicks = settings.click_model()
        gan = settings.generator()
        networks = nn.ModuleDict({"autoencoder": self.autoencoder, "clicks": self.clicks, "generator": gan})
        weights = {name: weight for name, weight in source.weights.items() if name.split(".")[0] in networks}
        load_weights(networks, weights)
        networks.to(self.device).eval().requires_grad_(False)

        self.table = torch.tensor(catalogue.news_vectors, device=self.device)  # [articles, size]
        self.generator = GeneratedUsers(gan, self.autoencoder)
        self.state_size = settings.embedding_size
        # Without text or given vectors, the article vectors were fitted on the same clicks as the networks.
        self.may_overfit = not (settings.reads_text or settings.news_vectors)

        # This cache maps a reader of ``_cached_past`` to their interests [clicks + 1, size] after 0, 1, ... clicks.
        self._cached_past: Past | None = None
        self._cached_interests: dict[int, Tensor] = {}

    def users(self, count: int) -> Users:
        """Allocate the networks' state for ``count`` users. Each has to be started before it is used."""
        # ``facts.vectors`` are the ``news_vectors``, in the form that compiled code reads.
        return MINDSimUsers(self.clicks, self.catalogue.facts.vectors, count)

    @torch.no_grad()
    def at_impressions(self, population: Population, past: Past, rows: np.ndarray) -> Users:
        """Return the same users as the base class does, but faster.

        The encoder is causal, so one pass over a reader's clicks serves all of their impressions. Its result is kept
        for later calls too.
        """
        self._cache_interests(population, past, rows)
        impressions, impression_of_row = np.unique(rows, return_inverse=True)
        readers = past.log.reader[impressions].tolist()
        # ``past.seen`` counts the reader's clicks in the log before each impression.
        click_counts = past.seen[impressions].tolist()
        interests = [
            self._cached_interests[reader][click_count]
            for reader, click_count in zip(readers, click_counts, strict=True)
        ]
        row_interests = torch.stack(interests)[as_tensor(impression_of_row, self.device)]
        return SingleSlateUsers(self.clicks, self.catalogue.facts.vectors, row_interests.cpu().numpy())

    def _cache_interests(self, population: Population, past: Past, rows: np.ndarray) -> None:
        """Run the encoder for those readers of the impressions ``rows`` whose interests are not in the cache yet.

        ``population`` has the reader of each of ``rows``. ``past.clicks`` has each reader's clicks in the log.
        ``past.seen`` counts those before each impression, and ``past.seen_before_test`` each reader's before the test
        days.
        """
        if past is not self._cached_past:
            self._cached_past = past
            self._cached_interests = {}
        readers = past.log.reader[rows]

        # Clicks of the test days are left out unless they are needed. Encoding them too would change how the earlier
        # interests are rounded, and through that the test days would change what is fitted.
        is_before_test = (past.seen[rows] <= past.seen_before_test[readers]).all()
        click_counts = past.seen_before_test if is_before_test else past.clicks.lengths

        # ``missing`` indexes ``rows``, and has one entry for each reader who needs a pass.
        distinct_readers, first_indices = np.unique(readers, return_index=True)
        is_missing = [
            len(self._cached_interests.get(reader, ())) <= click_counts[reader] for reader in distinct_readers
        ]
        missing = first_indices[np.array(is_missing, bool)]

        for group in length_groups(click_counts[readers[missing]], _READERS_PER_BATCH):
            batch = missing[group]
            batch_readers = readers[batch]
            starts = past.clicks.offsets[batch_readers]
            clicks = as_tensor(windows(past.clicks.values, starts, click_counts[batch_readers]), self.device)
            user_vectors = as_tensor(population.vectors[batch], self.device)
            interests = self.clicks.interests(user_vectors, self.table[clicks], clicks > 0)
            for reader, padded in zip(batch_readers.tolist(), interests, strict=True):
                # A view would keep the whole padded batch in memory.
                self._cached_interests[reader] = padded[: click_counts[reader] + 1].clone()

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cache out of copies, since it holds a whole log."""
        return vars(self) | {"_cached_past": None, "_cached_interests": {}}

    def encode(self, histories: Ragged) -> np.ndarray:
        """Return the user vector [users, size] that the autoencoder, MINDSim's first stage, gives each history."""
        vectors = np.zeros((len(histories), self.state_size), np.float32)
        for group in length_groups(histories.lengths, _READERS_PER_BATCH):
            history = as_tensor(histories.padded(group), self.device)
            vectors[group] = self.autoencoder.users(self.table[history], history > 0).cpu().numpy()
        return vectors
