"""GNewsRec (Hu et al., "Graph Neural News Recommendation with Long-term and Short-term Interest Modeling", Information
Processing and Management, 2020).

A graph joins users with the articles that they clicked. It holds only clicks from before the impression: see
``features/click_graph.py``.

Departures from the paper, besides those in ``layers/news_encoders.py``:

- Each node takes one linear step from its neighbours, where the paper has two layers.
- No vector is scaled to length 1. The authors' code (LeeChenChen/GNewsRec) does that with words, topics, users, and
  articles after each layer.
- Topics are the log's categories, not LDA's. A topic is a learned vector without neighbours.
- A quarter of the training impressions have no edges.
- An article's neighbours are its latest readers and not a sample, and their number is a feature.
- There is no learned vector for each user, so that new users are served. As a neighbour, a user is the mean of the
  frozen news vectors of their history.
- The trained news encoder reads no entities.
- The LSTM's last state is added to the short-term interest, where the paper has attention and a CNN over its states.
- The score is a ``PairNetwork``, whose dot product is scaled by 8 / size.
- The loss is a softmax.

A ``PairNetwork`` scores two vectors by their dot product plus an MLP on both.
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
    identity_linear,
    last_state,
    masked_mean,
)
from recbole_mindsim.model.layers.news_encoders import CategoryView
from recbole_mindsim.model.two_tower import TwoTower

_RECENT_CLICKS = 10
"""The short-term interest reads this many of the latest clicks."""
_EDGELESS_SHARE = 0.25
"""This share of training impressions gets no edges, as the command ``predict`` and a simulator have none."""


class GNewsRec(TwoTower):
    """Merges a long-term interest from the click graph with a short-term interest from the latest clicks."""

    reads_graph = True

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        size = self.size
        self.topics = CategoryView(NewsFields(dataset), "category", size)
        # The step from an article's readers to the article reads their mean vector and their number.
        self.from_readers = nn.Linear(size + 1, size, bias=False)
        self.from_news = identity_linear(size)  # the step from the clicked articles to their user
        nn.init.zeros_(self.from_readers.weight)
        self.attention = CandidateAttention(size)
        self.lstm = nn.LSTM(size, size, batch_first=True)
        self.merge = nn.Linear(2 * size, size, bias=False)
        self.predictor = PairNetwork(size)
        # A user starts as 80% long-term interest and 20% short-term interest.
        self.merge.weight.data = torch.cat([0.8 * torch.eye(size), 0.2 * torch.eye(size)], dim=1)

    def score(self, batch: Batch) -> Tensor:
        present = batch.history > 0
        clicks = self.news(batch.history)
        keeps_edges = None
        if self.training:
            keeps_edges = torch.rand(len(present), 1, 1, device=present.device) >= _EDGELESS_SHARE

        candidates = self._with_neighbours(batch, "candidates", self.news(batch.candidates), keeps_edges)
        history = self._with_neighbours(batch, "history", clicks, keeps_edges)
        long_term = self.from_news(masked_mean(history, present))
        short_term = self._short_term_interest(clicks, present, candidates)
        users = self.merge(torch.cat([long_term[:, None].expand_as(short_term), short_term], dim=2))
        return self.predictor(users, candidates)

    def _with_neighbours(
        self, batch: Batch, field: str, vectors: Tensor, keeps_edges: Tensor | None
    ) -> Tensor:
        """Return the articles' ``vectors`` [batch, articles, size] plus terms for their topics and recent readers.

        ``field`` is "history" or "candidates", and names the articles in ``batch``. ``keeps_edges`` [batch, 1, 1] is
        false for the training impressions that get no readers, and is None outside training.
        """
        topics = self.topics(batch[field].flatten()).view_as(vectors)
        if f"{field}_readers" not in batch:  # only logged impressions have a click graph
            return vectors + topics
        # This field is [batch, articles, size + 1]: the mean vector of an article's recent readers, and a feature for
        # their number.
        readers = self.from_readers(batch[f"{field}_readers"])
        if keeps_edges is not None:
            readers = readers * keeps_edges
        return vectors + topics + readers

    def _short_term_interest(self, clicks: Tensor, present: Tensor, candidates: Tensor) -> Tensor:
        """Summarise the latest of ``clicks`` [batch, length, size] for each candidate, as [batch, candidates, size]."""
        lengths = present.sum(dim=1, keepdim=True)
        first_position = (lengths - _RECENT_CLICKS).clamp(min=0)
        positions = first_position + torch.arange(min(_RECENT_CLICKS, clicks.size(1)), device=lengths.device)
        recent = clicks.take_along_dim(positions[..., None], dim=1)
        recent_present = positions < lengths
        attended = self.attention(recent, recent_present, candidates)
        lstm_states, _ = self.lstm(recent)
        return attended + last_state(lstm_states, recent_present)[:, None]
