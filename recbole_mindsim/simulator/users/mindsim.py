"""MINDSim as the user model: its second stage, run one click at a time for thousands of users."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from recbole_mindsim.core.resolve import defaults, resolve
from recbole_mindsim.data.ragged import Ragged, length_groups, windows
from recbole_mindsim.features.past import Past
from recbole_mindsim.model.mindsim.clicks import ClickModel
from recbole_mindsim.model.mindsim.settings import MINDSimSettings
from recbole_mindsim.runs.folder import load_weights
from recbole_mindsim.simulator.users.catalogue import Catalogue
from recbole_mindsim.simulator.users.generated import GeneratedUsers
from recbole_mindsim.simulator.users.interface import Source, UserModel, Users, as_tensor
from recbole_mindsim.simulator.users.kv_cache import CachedTransformer
from recbole_mindsim.simulator.users.population import Population


class MINDSimUserModel(UserModel):
    """It loads the networks alone, without RecBole."""

    generator: GeneratedUsers

    def __init__(self, source: Source, catalogue: Catalogue) -> None:
        super().__init__(source, catalogue)
        settings = resolve(MINDSimSettings, defaults("MINDSim"), source.settings)
        self.autoencoder = settings.autoencoder()
        self.clicks = settings.click_model()
        gan = settings.generator()
        networks = nn.ModuleDict({"autoencoder": self.autoencoder, "clicks": self.clicks, "generator": gan})
        load_weights(
            networks, {key: value for key, value in source.weights.items() if key.split(".")[0] in networks}
        )
        networks.to(self.device).eval().requires_grad_(False)
        self.table = torch.tensor(catalogue.news_vectors, device=self.device)
        self.generator, self.state_size = GeneratedUsers(gan, self.autoencoder), settings.embedding_size
        self.click_model = self.clicks if self.device.type == "cpu" else None
        # Without text or vectors, the news vectors were fitted on the same clicks.
        self.may_overfit = not (settings.reads_text or settings.news_vectors)
        self._past: Past | None = None
        self._interests: dict[int, Tensor] = {}  # by reader of that past: after each of their clicks

    def users(self, count: int) -> Users:
        return MINDSimUsers(self.clicks, self.table, count)

    @torch.no_grad()
    def at_impressions(self, population: Population, past: Past, rows: np.ndarray) -> Users:
        """One pass over a reader's clicks serves all of their impressions, and later calls too."""
        if past is not self._past:
            self._past, self._interests = past, {}
        readers, known = past.log.reader[rows], self._interests
        # The test days' clicks would change how the earlier ones are rounded, and through that what is fitted.
        is_early = (past.seen[rows] <= past.seen_before_test[readers]).all()
        lengths = past.seen_before_test if is_early else past.clicks.lengths
        new = np.array(
            [
                row
                for reader, row in zip(*np.unique(readers, return_index=True), strict=True)
                if len(known.get(reader, ())) <= lengths[reader]
            ],
            int,
        )
        for group in (new[some] for some in length_groups(lengths[readers[new]], 256)):
            starts = past.clicks.offsets[readers[group]]
            clicks = as_tensor(windows(past.clicks.values, starts, lengths[readers[group]]), self.device)
            interests = self.clicks.interests(
                as_tensor(population.vectors[group], self.device), self.table[clicks], clicks > 0
            )
            for reader, values in zip(readers[group].tolist(), interests, strict=True):
                known[reader] = values[: lengths[reader] + 1].clone()
        cases, index = np.unique(rows, return_inverse=True)
        pairs = zip(past.log.reader[cases].tolist(), past.seen[cases].tolist(), strict=True)
        interests = torch.stack([known[reader][seen] for reader, seen in pairs])
        return _OfOneSlate(self.clicks, self.table, interests[as_tensor(index, self.device)])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_past": None, "_interests": {}}

    def plain_scores(
        self, user: Population, clicks: list[int], picked: list[int], news: list[int]
    ) -> tuple[Tensor, Tensor]:
        """Through the networks as they were trained, without a cache."""
        present = torch.ones(1, len(clicks), dtype=torch.bool, device=self.device)
        interest = self.clicks.interests(
            as_tensor(user.vectors, self.device), self.table[clicks][None], present
        )
        query = self.clicks.next_query(interest[:, -1], self.table[picked][None])[0]
        return self.table[news] @ query, query

    def encode(self, histories: Ragged) -> np.ndarray:
        vectors = np.zeros((len(histories), self.state_size), np.float32)
        for group in length_groups(histories.lengths, 256):
            history = as_tensor(histories.padded(group), self.device)
            vectors[group] = self.autoencoder.users(self.table[history], history > 0).cpu().numpy()
        return vectors


class MINDSimUsers(Users):
    """Keeps, for each user, the encoder's cache and running sum, and the decoder's current query.

    A slate without a click therefore costs one dot product for each news, and the networks run only for
    the users who clicked.
    """

    reacts_within_slate = True

    def __init__(self, model: ClickModel, table: Tensor, count: int) -> None:
        self._table, self._user_weight, self._scale = table, model.user_weight, model.log_scale.exp()
        self._encoder = CachedTransformer(model.encoder, count) if model.encoder else None
        self._decoder = CachedTransformer(model.decoder, count) if model.decoder else None
        self._clicks = np.zeros(count, np.int64)
        self._totals, self._queries = table.new_zeros(2, count, table.size(1))

    def start(self, rows: np.ndarray, population: Population) -> None:
        self._clicks[rows] = 0
        states = self._tensor(population.vectors)
        if self._encoder:
            states = self._encoder.feed(rows, states, self._clicks[rows])
        self._totals.index_copy_(0, self._tensor(rows), states * self._user_weight)
        self._first_queries(rows)

    def scores(self, rows: np.ndarray, news: np.ndarray) -> Tensor:
        return self._vectors(news).mul_(self.states(rows)[:, None]).sum(dim=2)

    def states(self, rows: np.ndarray) -> Tensor:
        return self._queries.index_select(0, self._tensor(rows))

    def pick(self, rows: np.ndarray, news: np.ndarray, turn: int) -> None:
        if self._decoder:
            queries = self._decoder.feed(rows, self._vectors(news), np.full(len(rows), turn))
            self._queries.index_copy_(0, self._tensor(rows), queries.mul_(self._scale))

    def read(self, rows: np.ndarray, clicks: np.ndarray) -> None:
        for news in clicks.T:
            if self._encoder and len(own := rows[news > 0]):
                self._clicks[own] += 1
                states = self._encoder.feed(own, self._vectors(news[news > 0]), self._clicks[own])
                self._totals.index_add_(0, self._tensor(own), states)
        self._first_queries(rows)

    def _first_queries(self, rows: np.ndarray) -> None:
        """The queries for a new slate. This also puts the decoder's first key and value in its cache."""
        index, counts = self._tensor(rows), self._tensor(self._clicks[rows, None] + float(self._user_weight))
        states = self._totals.index_select(0, index).div_(counts)
        if self._decoder:
            states = self._decoder.feed(rows, states, np.zeros(len(rows), np.int64))
        self._queries.index_copy_(0, index, states.mul_(self._scale))

    def _vectors(self, news: np.ndarray) -> Tensor:
        return torch.embedding(self._table, self._tensor(news))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return as_tensor(array, self._table.device)


class _OfOneSlate(MINDSimUsers):
    """Users who begin with the encoder's ``interests``, and take in nothing after their slate."""

    def __init__(self, model: ClickModel, table: Tensor, interests: Tensor) -> None:
        super().__init__(model, table, len(interests))
        self._totals = interests * self._user_weight
        self._first_queries(np.arange(len(interests)))

    def read(self, rows: np.ndarray, clicks: np.ndarray) -> None:
        pass
