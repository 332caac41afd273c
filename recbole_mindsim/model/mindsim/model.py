"""MINDSim (Luo et al., "MINDSim: User Simulator for News Recommenders", WWW 2022).

Departures from the paper: the auto-encoder's logits are scaled by 4 / size, and the click model's by a learned
factor that starts at 3 / size; a clicked news leaves the softmax; the user vector can count as several clicks in
the encoder's mean; and by default a candidate's score is its first-step logit. Greedy decoding is fed the news that
it picked, as in training, and runs for ten steps or the largest ``topk``. The GAN starts from a Gaussian mixture,
in whitened coordinates, with a lighter gradient penalty (see ``gan``).
"""

import numpy as np
import torch
from recbole.config import Config
from torch import Tensor

from recbole_mindsim.data.ragged import Ragged, length_groups, windows
from recbole_mindsim.features.batch import Batch, ReaderBatch, Tensors
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.mindsim.settings import MINDSimSettings

_GREEDY_STEPS = 10


class MINDSim(NewsRecommender):
    settings: MINDSimSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.autoencoder = self.settings.autoencoder().requires_grad_(False)
        self.clicks = self.settings.click_model()
        self.generator = self.settings.generator().requires_grad_(False)

    @torch.no_grad()
    def users(self, history: Tensor) -> Tensor:
        """The user vectors of histories [batch, length]. The first stage is frozen by now."""
        return self.autoencoder.eval().users(self.news(history), history > 0)

    def interest(self, batch: Batch) -> Tensor:
        """[batch, size]: the encoder's summary of each impression's past."""
        if "interest" in batch:
            return batch["interest"]
        present = batch.log_clicks > 0
        interests = self.clicks.interests(
            self.users(batch.prior_history), self.news(batch.log_clicks), present
        )
        return interests[torch.arange(len(present)), present.sum(dim=1)]

    def known_ahead(self, data: NewsDataset) -> dict[str, Tensor]:
        """``interest`` with a pass for each reader. A subclass may compute it from other fields."""
        if type(self) is not MINDSim:
            return {}
        past, seen = data.past, data.past.seen[data.rows]
        readers, owner = np.unique(data.log.reader[data.rows], return_inverse=True)
        rows_of = Ragged.grouped(owner, np.arange(len(owner)))
        needed = np.maximum.reduceat(seen[rows_of.values], rows_of.offsets[:-1])
        found = torch.empty(len(data), self.settings.embedding_size, device=self.device)
        for group in length_groups(needed, self.settings.eval_batch_size):
            rows, own = (
                rows_of.take(group),
                Tensors.of(
                    history=data.log.histories.padded(readers[group], self.settings.MAX_ITEM_LIST_LENGTH),
                    clicks=windows(past.clicks.values, past.clicks.offsets[readers[group]], needed[group]),
                ).to(self.device),
            )
            interests = self.clicks.interests(self.users(own.history), self.news(own.clicks), own.clicks > 0)
            found[rows.values] = interests[rows.owners(), seen[rows.values]].to(found)
        return {"interest": found}

    def queries(self, batch: Batch) -> Tensor:
        """[batch, size]: the product with a news's vector is its score."""
        return self.clicks.next_query(self.interest(batch), self.news(batch.candidates[:, :0]))

    def score(self, batch: Batch) -> Tensor:
        return (self.news(batch.candidates) * self.queries(batch)[:, None]).sum(dim=2)

    def predict(self, batch: Batch) -> Tensor:
        if self.settings.decoding == "first_step":
            return super().predict(batch)
        vectors, steps = self.news(batch.candidates), max(_GREEDY_STEPS, *self.settings.topk)
        return -self.clicks.greedy_ranks(
            self.interest(batch), vectors, batch.candidates > 0, self.offsets(batch), steps
        )

    def calculate_loss(self, batch: Batch, click_order: Tensor | None = None) -> Tensor:
        """The click loss with a pass for each impression: the plain form of ``one_pass_loss``."""
        if click_order is None:
            keys, columns = (batch.labels * (1 + torch.rand_like(batch.labels))).sort(dim=1, descending=True)
            click_order = ((columns + 1) * (keys > 0))[:, : int(batch.labels.sum(dim=1).max())]
        return self.clicks.loss(
            self.news, self.interest(batch), batch.candidates, click_order, self.offsets(batch)
        )

    def one_pass_loss(self, batch: ReaderBatch, users: Tensor) -> Tensor:
        """The click loss with a pass for each reader, whose user vectors are ``users``."""
        interests = self.clicks.interests(users, self.news(batch.log_clicks), batch.log_clicks > 0)
        interest = interests.flatten(0, 1).index_select(0, batch.owner * interests.size(1) + batch.seen)
        return self.clicks.loss(self.news, interest, batch.candidates, batch.click_order, self.offsets(batch))
