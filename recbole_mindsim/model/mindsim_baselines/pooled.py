"""What FM, DeepFM, BPR and NCF share in the MINDSim paper's section 4.2.1.

A user is the mean of their clicked news, which moves with each impression, and two linear layers stand in
for the user and item embedding tables. Departures of all four: those layers start as the identity; both embeddings are
scaled by the root of 8 / size, so their product by 8 / size; and the pointwise loss adds ``BASE_LOG_ODDS``.
"""

from typing import Annotated

from pydantic import Field
from recbole.config import Config
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from recbole_mindsim.core.settings import Dropout, Listed, Settings, Width
from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.layers.basic import identity, masked_mean

BASE_LOG_ODDS = -3.2
"""Of MIND's click rate of 4%. Pointwise models start from it."""


class DeepSettings(Settings):
    mlp_hidden_size: Annotated[list[Width], Listed, Field(min_length=1, max_length=64)]
    dropout: Dropout


class Embeddings(nn.Module):
    """A user's and their candidates' embeddings, both [batch, candidates, size]."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.user, self.item, self.scale = identity(size), identity(size), (8 / size) ** 0.5

    def forward(self, news: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
        user = self.user(masked_mean(news(batch.history), batch.history > 0)) * self.scale
        items = self.item(news(batch.candidates)) * self.scale
        return user[:, None].expand_as(items), items


class Pooled(NewsRecommender):
    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.size = self.settings.embedding_size
        self.embeddings = Embeddings(self.size)

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        present = batch.candidates > 0
        return binary_cross_entropy_with_logits(scores[present] + BASE_LOG_ODDS, batch.labels[present])
