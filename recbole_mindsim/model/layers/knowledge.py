"""The settings and the entity vectors that the two knowledge-aware models, DKN and KRED, share."""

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
    entities: bool  # false runs the model on the text alone
    triples: File | None  # a knowledge graph, with a head, a relation and a tail on each line

    def without_effect(self) -> dict[str, str]:
        """Return the settings that change nothing under the other settings, with the reason for each."""
        reasons = super().without_effect()
        if self.entities:
            return reasons
        return reasons | {"triples": "entities is false"}


def load_knowledge(
    data: NewsDataset, settings: KnowledgeSettings, model_name: str, with_abstracts: bool
) -> Knowledge | None:
    """Return the log's entities and their neighbours, or None if the model is to run on the text alone.

    That choice depends on the titles that the run was trained on and not on the present log, so that the run's
    weights fit any later log. ``with_abstracts`` adds the entities of the abstracts to those of the titles, and
    ``model_name`` is used only in messages.
    """
    if not settings.entities:
        return None
    if not data.fitted.vocabularies["entity"]:
        if not data.is_restored:  # the message is for a new run, not for a trained model that is rebuilt
            logger.info(
                "The training titles of %s name no entities, so %s runs on the text alone.",
                data.log.name,
                model_name,
            )
        return None
    if not (settings.triples or data.is_restored):
        logger.info("Without --triples, %s's entities have no neighbours.", model_name)
    return Knowledge(data, with_abstracts, settings.triples)


class EntityVectors(nn.Module):
    """Embeds an entity as MIND's vector, if the log has one, plus a learned vector, if a training title names it."""

    def __init__(self, knowledge: Knowledge, data: NewsDataset) -> None:
        super().__init__()
        # These three tables are indexed by an entity's number within this log. They give MIND's vector, the entity's
        # number in the training vocabulary (or 0), and the numbers of its neighbours.
        self.pretrained = NewsTable(knowledge.given)
        self.vocabulary_numbers = NewsTable(knowledge.numbers[:, None])
        self.neighbours = NewsTable(knowledge.neighbours)
        initial = torch.zeros(len(data.fitted.vocabularies["entity"]) + 1, ENTITY_SIZE)
        self.learned = nn.Embedding.from_pretrained(initial, freeze=False, padding_idx=0)

    def forward(self, entities: Tensor) -> Tensor:
        """Return the vectors [..., ENTITY_SIZE] of ``entities``, which are numbered within this log."""
        return self.pretrained(entities) + self.learned(self.vocabulary_numbers(entities)[..., 0])

    def neighbour_vectors(self, entities: Tensor) -> tuple[Tensor, Tensor]:
        """Return the neighbours' vectors [..., neighbours, ENTITY_SIZE], and a mask that is false for padding."""
        neighbours = self.neighbours(entities)
        return self(neighbours), neighbours > 0
