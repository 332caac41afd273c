"""KRED (Liu et al., "KRED: Knowledge-Aware Document Representation for News Recommendations", RecSys 2020).

KRED enriches an article's *document vector* with its entities. Here the document vector is the frozen news vector, or
the output of a CNN over the title.

Departures from the paper, besides those in ``layers/news_encoders.py``:

- It is trained for clicks alone, without the four other tasks.
- Clicks and candidates share one news encoder, where the authors' code (danyang-liu/KRED) has two.
- The user's attention is additive with a tanh, where that code has two ReLU layers.
- The summary of the entities is added to the document vector, where the paper puts a layer on both.
- Entity vectors are rescaled, and have a learned part.
- An entity's neighbours are the first 20 in either direction, not a sample.
- The abstract stands in for the body.
- A relation's vector is its tail minus its head, as in TransE, so the relation's name is not read.
- The score is a ``PairNetwork``, whose dot product is scaled by 8 / size.

A ``PairNetwork`` scores two vectors by their dot product plus an MLP on both.
"""

import torch
from recbole.config import Config
from torch import Tensor, nn

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.knowledge import FREQUENCIES, KINDS, Knowledge
from recbole_mindsim.features.news_fields import ENTITY_SIZE
from recbole_mindsim.model.layers.basic import AttentionPooling, PairNetwork, masked_softmax
from recbole_mindsim.model.layers.knowledge import EntityVectors, KnowledgeSettings, load_knowledge
from recbole_mindsim.model.layers.news_encoders import OncePerArticle
from recbole_mindsim.model.two_tower import TwoTower

_LOCATIONS = 3
"""The values of where an entity is named: 0 for padding, 1 for the title and 2 for the abstract."""
_ATTENTION_HIDDEN_SIZE = 32


class KRED(TwoTower):
    """Encodes articles with their entities, and a user by attention pooling over their history."""

    settings: KnowledgeSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.pool = AttentionPooling(self.size)
        self.predictor = PairNetwork(self.size)
        # This holds the log's entities and their neighbours, and is None if the model runs on the text alone.
        knowledge = load_knowledge(dataset, self.settings, "KRED", with_abstracts=True)
        if knowledge:
            self.news = OncePerArticle(KnowledgeAwareEncoder(self.news, knowledge, dataset, self.size))

    def score(self, batch: Batch) -> Tensor:
        user = self.pool(self.news(batch.history), batch.history > 0)
        return self.predictor(user[:, None], self.news(batch.candidates))


class KnowledgeAwareEncoder(nn.Module):
    """Adds a summary of an article's entities to its document vector, by the paper's three layers.

    The entity representation layer joins each entity with its neighbours in the knowledge graph. The context embedding
    layer adds how often the article names the entity, where it does so, and the entity's type. The information
    distillation layer pools the entities, with the document vector as the query.
    """

    mentions: Tensor  # [articles, mentions, 4]: the entity, its frequency, its location and its type

    def __init__(self, documents: nn.Module, knowledge: Knowledge, dataset: NewsDataset, size: int) -> None:
        """``documents`` is the encoder that maps article numbers to document vectors of ``size``."""
        super().__init__()
        self.documents = documents
        self.vectors = EntityVectors(knowledge, dataset)
        self.register_buffer("mentions", knowledge.mentions.long(), persistent=False)
        self.of_neighbour = _attention_network(2 * ENTITY_SIZE)  # weighs the neighbours of an entity
        self.of_entity = _attention_network(ENTITY_SIZE + size)  # weighs the entities of an article
        self.merge = nn.Linear(2 * ENTITY_SIZE, ENTITY_SIZE)
        self.out = nn.Linear(ENTITY_SIZE, size, bias=False)
        nn.init.kaiming_normal_(self.merge.weight)
        # These embed a mention's frequency, its location and its entity's type. ``KINDS`` is the number of types.
        self.contexts = nn.ModuleList(
            nn.Embedding.from_pretrained(torch.zeros(count, ENTITY_SIZE), freeze=False)
            for count in (FREQUENCIES, _LOCATIONS, KINDS)
        )

    def forward(self, articles: Tensor) -> Tensor:
        """Return the vectors [articles, size] of a flat list of articles."""
        documents = self.documents(articles)
        entities, *context_features = self.mentions[articles].unbind(dim=2)
        states = self._entity_representations(entities)
        states = states + sum(
            table(feature) for table, feature in zip(self.contexts, context_features, strict=True)
        )
        summary = _attend(self.of_entity, documents, states, entities > 0)
        return documents + self.out(summary).tanh()

    def _entity_representations(self, entities: Tensor) -> Tensor:
        """Return the vectors [..., ENTITY_SIZE] of ``entities``, each merged with a weighted mean of its neighbours."""
        distinct, inverse = entities.unique(return_inverse=True)
        vectors = self.vectors(distinct)
        neighbours, is_neighbour = self.vectors.neighbour_vectors(distinct)
        neighbourhood = _attend(self.of_neighbour, vectors, neighbours, is_neighbour)
        merged = self.merge(torch.cat([vectors, neighbourhood], dim=1)).relu()
        return nn.functional.embedding(inverse, merged)


def _attention_network(input_size: int) -> nn.Module:
    """Return an MLP that maps a concatenated query and state, of ``input_size`` together, to one attention logit."""
    return nn.Sequential(
        nn.Linear(input_size, _ATTENTION_HIDDEN_SIZE), nn.ReLU(), nn.Linear(_ATTENTION_HIDDEN_SIZE, 1)
    )


def _attend(network: nn.Module, query: Tensor, states: Tensor, present: Tensor) -> Tensor:
    """Pool ``states`` [rows, length, size] into [rows, size], with the logits that ``network`` gives [query; state]."""
    queries = query[:, None].expand(-1, states.size(1), -1)
    logits = network(torch.cat([queries, states], dim=2))[..., 0]
    return (masked_softmax(logits, present)[:, None] @ states)[:, 0]
