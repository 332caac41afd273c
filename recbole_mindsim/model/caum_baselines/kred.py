"""KRED (Liu et al., "KRED: Knowledge-Aware Document Representation for News Recommendations", RecSys 2020).

The document vector is the frozen table's, or a CNN's over the title. Departures: it is trained for clicks alone,
without the four other tasks; clicks and candidates share one news encoder, where the authors' code (danyang-liu/KRED)
has two; the user's attention is additive with a tanh, where theirs has two ReLU layers; the entities' summary is added
to the document vector, where the paper puts a layer on both; entity vectors are rescaled and have a learned part;
neighbours are the first 20 in either direction, not a sample; the abstract stands in for the body; a relation is its
tail less its head, as in TransE, so its name is not read; the score is a ``PairNetwork``, with its dot product scaled
by 8 / size; and those that ``news_encoders`` names.
"""

import torch
from recbole.config import Config
from torch import Tensor, nn

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.knowledge import FREQUENCIES, KINDS, Knowledge
from recbole_mindsim.features.news_fields import ENTITY_SIZE
from recbole_mindsim.model.layers.basic import (
    AttentionPooling,
    PairNetwork,
    masked_softmax,
)
from recbole_mindsim.model.layers.knowledge import EntityVectors, KnowledgeSettings, knowledge_of
from recbole_mindsim.model.layers.news_encoders import (
    Distinct,
)
from recbole_mindsim.model.two_tower import TwoTower


class KRED(TwoTower):
    settings: KnowledgeSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.pool, self.predictor = AttentionPooling(self.size), PairNetwork(self.size)
        if knowledge := knowledge_of(dataset, self.settings, "KRED", with_abstracts=True):
            self.news = Distinct(WithEntities(self.news, knowledge, dataset, self.size))

    def score(self, batch: Batch) -> Tensor:
        user = self.pool(self.news(batch.history), batch.history > 0)
        return self.predictor(user[:, None], self.news(batch.candidates))


class WithEntities(nn.Module):
    """The paper's three layers: entities among their neighbours, their context in the news, and distillation."""

    mentions: Tensor

    def __init__(self, documents: nn.Module, knowledge: Knowledge, dataset: NewsDataset, size: int) -> None:
        super().__init__()
        self.documents, self.vectors = documents, EntityVectors(knowledge, dataset)
        self.register_buffer("mentions", knowledge.mentions.long(), persistent=False)
        self.of_neighbour, self.of_entity = _attention(2 * ENTITY_SIZE), _attention(ENTITY_SIZE + size)
        self.merge = nn.Linear(2 * ENTITY_SIZE, ENTITY_SIZE)
        self.out = nn.Linear(ENTITY_SIZE, size, bias=False)
        nn.init.kaiming_normal_(self.merge.weight)
        self.contexts = nn.ModuleList(
            nn.Embedding.from_pretrained(torch.zeros(count, ENTITY_SIZE), freeze=False)
            for count in (FREQUENCIES, 3, KINDS)
        )

    def forward(self, news: Tensor) -> Tensor:
        documents, (entities, *facts) = self.documents(news), self.mentions[news].unbind(dim=2)
        distinct, index = entities.unique(return_inverse=True)
        own = self.vectors(distinct)
        around = _attended(self.of_neighbour, own, *self.vectors.around(distinct))
        states = nn.functional.embedding(index, self.merge(torch.cat([own, around], dim=1)).relu())
        states = states + sum(table(fact) for table, fact in zip(self.contexts, facts, strict=True))
        return documents + self.out(_attended(self.of_entity, documents, states, entities > 0)).tanh()


def _attention(inputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, 1))


def _attended(network: nn.Module, query: Tensor, states: Tensor, present: Tensor) -> Tensor:
    """[rows, size] from ``states`` [rows, length, size]."""
    logits = network(torch.cat([query[:, None].expand(-1, states.size(1), -1), states], dim=2))[..., 0]
    return (masked_softmax(logits, present)[:, None] @ states)[:, 0]
