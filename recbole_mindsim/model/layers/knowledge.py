"""What DKN and KRED share: their settings, and entities as vectors."""

import logging

import torch
from torch import Tensor, nn

from recbole_mindsim.core.settings import File
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.knowledge import Knowledge
from recbole_mindsim.features.news_fields import ENTITY_SIZE
from recbole_mindsim.model.layers.basic import NewsTable
from recbole_mindsim.model.layers.news_encoders import NewsModelSettings

logger = logging.getLogger(__name__)


class KnowledgeSettings(NewsModelSettings):
    entities: bool
    triples: File | None

    def without_effect(self) -> dict[str, str]:
        return super().without_effect() | ({} if self.entities else {"triples": "entities is false"})


def knowledge_of(
    data: NewsDataset, settings: KnowledgeSettings, name: str, with_abstracts: bool
) -> Knowledge | None:
    """None for a model that runs on the text alone. Training decides that, so a run's weights fit any later log."""
    if not settings.entities:
        return None
    if not data.fitted.vocabularies["entity"]:
        if not data.is_restored:
            logger.info(
                "The training titles of %s name no entities, so %s runs on the text alone.",
                data.log.name,
                name,
            )
        return None
    if not (settings.triples or data.is_restored):
        logger.info("Without --triples, %s's entities have no neighbours.", name)
    return Knowledge(data, with_abstracts, settings.triples)


class EntityVectors(nn.Module):
    """MIND's vectors where the log has them, plus a learned vector for each entity of a training title."""

    def __init__(self, knowledge: Knowledge, data: NewsDataset) -> None:
        super().__init__()
        self.given, self.numbers = NewsTable(knowledge.given), NewsTable(knowledge.numbers[:, None])
        self.neighbours = NewsTable(knowledge.neighbours)
        trained = torch.zeros(len(data.fitted.vocabularies["entity"]) + 1, ENTITY_SIZE)
        self.learned = nn.Embedding.from_pretrained(trained, freeze=False, padding_idx=0)

    def forward(self, entities: Tensor) -> Tensor:
        return self.given(entities) + self.learned(self.numbers(entities)[..., 0])

    def around(self, entities: Tensor) -> tuple[Tensor, Tensor]:
        """[..., neighbours, size], and where there is one."""
        neighbours = self.neighbours(entities)
        return self(neighbours), neighbours > 0
