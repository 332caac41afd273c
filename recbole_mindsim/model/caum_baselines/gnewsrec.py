"""GNewsRec (Hu et al., "Graph Neural News Recommendation with Long-term and Short-term Interest Modeling", Information
Processing and Management, 2020).

The graph joins users and news, and holds only clicks from before the impression: see ``ClickGraph``. Departures: each
node takes one linear step from its neighbours, where the paper has two layers; no vector is scaled to length 1, as the
authors' code (LeeChenChen/GNewsRec) does with words, topics, users, and news after each layer; topics are the log's
categories, not LDA's, and are a learned vector without neighbours; a quarter of training has no edges; a news's
neighbours are its latest readers and not a sample, and how many it has is a feature; a user has no vector of their
own, so that new ones are served, and a neighbour is the mean of their history in the frozen table; the own encoder
reads no entities; the LSTM's last state is added, where the paper has attention and a CNN over its states; the score
is a ``PairNetwork``, with its dot product scaled by 8 / size; the loss is a softmax; and those that ``news_encoders``
names.
"""

import torch
from recbole.config import Config
from torch import Tensor, nn

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.news_fields import NewsFields
from recbole_mindsim.model.layers.basic import (
    CandidateAttention,
    PairNetwork,
    identity,
    last_state,
    masked_mean,
)
from recbole_mindsim.model.layers.news_encoders import (
    Category,
)
from recbole_mindsim.model.two_tower import TwoTower

_RECENT = 10
"""The clicks of the short-term interest."""


class GNewsRec(TwoTower):
    reads_graph = True

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        size, self.topics = self.size, Category(NewsFields(dataset), "category", self.size)
        self.from_readers, self.from_news = nn.Linear(size + 1, size, bias=False), identity(size)
        nn.init.zeros_(self.from_readers.weight)
        self.attention, self.lstm = CandidateAttention(size), nn.LSTM(size, size, batch_first=True)
        self.merge, self.predictor = nn.Linear(2 * size, size, bias=False), PairNetwork(size)
        self.merge.weight.data = torch.cat([0.8 * torch.eye(size), 0.2 * torch.eye(size)], dim=1)

    def score(self, batch: Batch) -> Tensor:
        present, clicks = batch.history > 0, self.news(batch.history)
        # A quarter of training has no edges, as in ``predict`` and in a simulator.
        has_edges = torch.rand(len(present), 1, 1, device=present.device) >= 0.25 if self.training else 1

        def in_graph(name: str, vectors: Tensor) -> Tensor:
            topics = self.topics(batch[name].flatten()).view_as(vectors)
            readers = self.from_readers(batch[f"{name}_readers"]) if f"{name}_readers" in batch else 0
            return vectors + topics + readers * has_edges

        candidates = in_graph("candidates", self.news(batch.candidates))
        long_term = self.from_news(masked_mean(in_graph("history", clicks), present))

        lengths = present.sum(dim=1, keepdim=True)
        places = (lengths - _RECENT).clamp(min=0) + torch.arange(
            min(_RECENT, clicks.size(1)), device=lengths.device
        )
        recent, is_recent = clicks.take_along_dim(places[..., None], dim=1), places < lengths
        short_term = (
            self.attention(recent, is_recent, candidates)
            + last_state(self.lstm(recent)[0], is_recent)[:, None]
        )
        return self.predictor(
            self.merge(torch.cat([long_term[:, None].expand_as(short_term), short_term], dim=2)), candidates
        )
