"""DKN (Wang et al., "DKN: Deep Knowledge-Aware Network for News Recommendation", WWW 2018).

An entity's *context* is the mean of its neighbours in the knowledge graph. The paper's news encoder, KCNN, aligns each
word of a title with its entity and that entity's context. The frozen news vectors have no words to align entities
with, so there the mean of the title's entities and contexts is added to the vector.

Departures from the paper, besides those in ``layers/news_encoders.py``:

- Entity vectors are MIND's TransE vectors, not TransD. They are rescaled, and have a learned part.
- Entities and contexts share one map without a bias. The Recommenders library has a map and a bias for each.
- An entity's neighbours are the first 20 in either direction. Without neighbours, its context is zero.
- The attention and the score are each a ``PairNetwork``, whose dot product is scaled by 8 / size. The attention's
  logits are divided by 4.
- The loss is a softmax, and has no L2 term.

A ``PairNetwork`` scores two vectors by their dot product plus an MLP on both. ``self.news`` starts as the table of
frozen news vectors, and ``news_encoder=own`` replaces it with KCNN.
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
    identity_linear,
    masked_mean,
)
from recbole_mindsim.model.layers.knowledge import EntityVectors, KnowledgeSettings, load_knowledge
from recbole_mindsim.model.layers.news_encoders import NewsEncoder, OncePerArticle, WordVectors

_WINDOWS = (1, 2, 3, 4)
"""The widths of KCNN's filters, in words."""


class DKN(NewsRecommender):
    """Pools the history with attention to each candidate, and scores the result against that candidate."""

    settings: KnowledgeSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        size = self.settings.embedding_size
        dropout = self.settings.dropout
        # This holds the log's entities and their neighbours, and is None if the model runs on the text alone.
        knowledge = load_knowledge(dataset, self.settings, "DKN", with_abstracts=False)
        self.attention = CandidateAttention(size)
        self.predictor = PairNetwork(size)
        # This stays None if the model has no entities, or if KCNN reads them.
        self.entities: nn.Module | None = None
        if self.settings.news_encoder == "own":
            self.news = NewsEncoder([KCNN(dataset, knowledge, dropout, size)], size)
        else:
            self.news = nn.Sequential(self.news, nn.Dropout(dropout), identity_linear(size))
            if knowledge:
                self.entities = OncePerArticle(MeanEntity(knowledge, dataset, size))

    def score(self, batch: Batch) -> Tensor:
        history = self._encode(batch.history)
        candidates = self._encode(batch.candidates)
        users = self.attention(history, batch.history > 0, candidates)
        return self.predictor(users, candidates)

    def _encode(self, articles: Tensor) -> Tensor:
        """Return the vectors [..., size] of the article numbers ``articles``, with any mean of entities added."""
        vectors = self.news(articles)
        if self.entities is None:
            return vectors
        return vectors + self.entities(articles)


class EntityChannels(nn.Module):
    """Applies the paper's transformation g, a linear map and a tanh, to an entity and to its context."""

    def __init__(self, knowledge: Knowledge, dataset: NewsDataset, size: int) -> None:
        super().__init__()
        self.vectors = EntityVectors(knowledge, dataset)
        self.g = nn.Linear(ENTITY_SIZE, size, bias=False)

    def forward(self, entities: Tensor) -> Tensor:
        """Return [..., 2, size] for entity numbers of any shape: first the entity's channel, then the context's."""
        distinct, inverse = entities.unique(return_inverse=True)
        entity_vectors = self.vectors(distinct)
        contexts = masked_mean(*self.vectors.neighbour_vectors(distinct))
        channels = self.g(torch.stack([entity_vectors, contexts], dim=1)).tanh()
        return nn.functional.embedding(inverse, channels.flatten(1)).unflatten(-1, (2, -1))


class MeanEntity(nn.Module):
    """Encodes an article as the mean, over its title's entities, of the sum of their two channels."""

    def __init__(self, knowledge: Knowledge, dataset: NewsDataset, size: int) -> None:
        super().__init__()
        # ``mentions`` is [articles, entities, 4], and the first of its four columns is the entity's number.
        title_entities, *_ = knowledge.mentions.unbind(dim=2)
        self.title_entities = NewsTable(title_entities)
        self.channels = EntityChannels(knowledge, dataset, size)

    def forward(self, articles: Tensor) -> Tensor:
        entities = self.title_entities(articles)
        return masked_mean(self.channels(entities).sum(dim=2), entities > 0)


class KCNN(nn.Module):
    """Convolves a title's words together with their entities and contexts, and takes the maximum over the words."""

    def __init__(self, dataset: NewsDataset, knowledge: Knowledge | None, dropout: float, size: int) -> None:
        """``knowledge`` holds the log's entities. If it is None, only the words are convolved."""
        super().__init__()
        fields = NewsFields(dataset)
        self.words = WordVectors(fields, dropout)
        self.channels: EntityChannels | None = None
        input_size = self.words.size
        if knowledge:
            # For each token of a title, this holds the entity that the token is part of, or 0.
            self.word_entities = NewsTable(knowledge.by_token(fields.token_spans("title")))
            self.channels = EntityChannels(knowledge, dataset, ENTITY_SIZE)
            input_size += 2 * ENTITY_SIZE
        # The windows share the output's dimensions among them. A tiny size leaves none for the widest windows.
        filter_counts = [len(dimensions) for dimensions in torch.arange(size).chunk(len(_WINDOWS))]
        self.filters = nn.ModuleList(
            nn.Conv1d(input_size, count, window)
            for count, window in zip(filter_counts, _WINDOWS, strict=False)
        )

    def forward(self, articles: Tensor) -> Tensor:
        """Return the vectors [articles, size] of a flat list of articles."""
        vectors, present = self.words(articles)
        if self.channels:
            entities = self.word_entities(articles)[:, : vectors.size(1)]
            vectors = torch.cat([vectors, self.channels(entities).flatten(2)], dim=2)
        feature_maps = [
            convolution(pad(vectors.mT, (0, window - 1)))
            for convolution, window in zip(self.filters, _WINDOWS, strict=False)
        ]
        activations = torch.cat(feature_maps, dim=1).relu() * present[:, None]
        return activations.amax(dim=2)
