"""DKN (Wang et al., "DKN: Deep Knowledge-Aware Network for News Recommendation", WWW 2018).

Departures: entity vectors are MIND's TransE ones, not TransD, rescaled and with a learned part; entities and their
contexts share one map without a bias, where Recommenders' code has a map and a bias for each; the loss has no L2 term;
neighbours are the first 20 in either direction; an entity without neighbours has a context of zeros; the attention and
the score are each a ``PairNetwork``, with its dot product scaled by 8 / size, and the attention's logits are divided
by 4; the loss is a softmax; and those that ``news_encoders`` names. The frozen table has no words to align entities
with, so there the mean of the title's entities and contexts is added to it.
"""

import torch
from recbole.config import Config
from torch import Tensor, nn
from torch.nn.functional import pad

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.knowledge import Knowledge
from recbole_mindsim.features.news_fields import ENTITY_SIZE, NewsFields
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.layers.basic import (
    CandidateAttention,
    NewsTable,
    PairNetwork,
    identity,
    masked_mean,
)
from recbole_mindsim.model.layers.knowledge import EntityVectors, KnowledgeSettings, knowledge_of
from recbole_mindsim.model.layers.news_encoders import (
    Distinct,
    NewsEncoder,
    Words,
)

_WINDOWS = (1, 2, 3, 4)


class DKN(NewsRecommender):
    settings: KnowledgeSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        size, dropout = self.settings.embedding_size, self.settings.dropout
        knowledge = knowledge_of(dataset, self.settings, "DKN", with_abstracts=False)
        self.attention, self.predictor, self.entities = CandidateAttention(size), PairNetwork(size), None
        if self.settings.news_encoder == "own":
            self.news = NewsEncoder([KCNN(dataset, knowledge, dropout, size)], size)
        else:
            self.news = nn.Sequential(self.news, nn.Dropout(dropout), identity(size))
            self.entities = Distinct(MeanEntity(knowledge, dataset, size)) if knowledge else None

    def score(self, batch: Batch) -> Tensor:
        history, candidates = (
            self.news(news) + (self.entities(news) if self.entities else 0)
            for news in (batch.history, batch.candidates)
        )
        return self.predictor(self.attention(history, batch.history > 0, candidates), candidates)


class Channels(nn.Module):
    """[..., 2, size]: g of an entity and of its context, the mean of its neighbours."""

    def __init__(self, knowledge: Knowledge, dataset: NewsDataset, size: int) -> None:
        super().__init__()
        self.vectors, self.g = EntityVectors(knowledge, dataset), nn.Linear(ENTITY_SIZE, size, bias=False)

    def forward(self, entities: Tensor) -> Tensor:
        distinct, index = entities.unique(return_inverse=True)
        both = torch.stack([self.vectors(distinct), masked_mean(*self.vectors.around(distinct))], dim=1)
        return nn.functional.embedding(index, self.g(both).tanh().flatten(1)).unflatten(-1, (2, -1))


class MeanEntity(nn.Module):
    def __init__(self, knowledge: Knowledge, dataset: NewsDataset, size: int) -> None:
        super().__init__()
        self.lists, self.channels = NewsTable(knowledge.mentions[..., 0]), Channels(knowledge, dataset, size)

    def forward(self, news: Tensor) -> Tensor:
        entities = self.lists(news)
        return masked_mean(self.channels(entities).sum(dim=2), entities > 0)


class KCNN(nn.Module):
    """Filters over a title's words, aligned with their entities and contexts, then the maximum over time."""

    def __init__(self, dataset: NewsDataset, knowledge: Knowledge | None, dropout: float, size: int) -> None:
        super().__init__()
        fields = NewsFields(dataset)
        self.words, self.channels = Words(fields, dropout), None
        if knowledge:
            self.aligned = NewsTable(knowledge.by_token(fields.token_spans("title")))
            self.channels = Channels(knowledge, dataset, ENTITY_SIZE)
        inputs = self.words.size + 2 * ENTITY_SIZE * bool(knowledge)
        shares = torch.arange(size).chunk(len(_WINDOWS))
        self.filters = nn.ModuleList(
            nn.Conv1d(inputs, len(own), window) for own, window in zip(shares, _WINDOWS, strict=False)
        )

    def forward(self, news: Tensor) -> Tensor:
        vectors, present = self.words(news)
        if self.channels:
            vectors = torch.cat(
                [vectors, self.channels(self.aligned(news)[:, : vectors.size(1)]).flatten(2)], dim=2
            )
        maps = [
            own(pad(vectors.mT, (0, window - 1))) for own, window in zip(self.filters, _WINDOWS, strict=False)
        ]
        return (torch.cat(maps, dim=1).relu() * present[:, None]).amax(dim=2)
