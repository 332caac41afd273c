"""The base of FM, DeepFM, BPR and NCF, which section 4.2.1 of the MINDSim paper adapts to text.

A user is the mean vector of the articles that they clicked, which changes from one impression to the next. Two linear
layers stand in for the embedding tables of users and items.

All four models depart from the paper in these ways:

- The two linear layers start as the identity.
- Both embeddings are scaled by the square root of 8 / size, and so their product by 8 / size.
- The pointwise loss adds ``BASE_LOG_ODDS`` to the scores.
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
from recbole_mindsim.model.layers.basic import COSINE_SCALE, identity_linear, masked_mean

BASE_LOG_ODDS = -3.2
"""The log-odds of MIND's click-through rate of 4%. Models with a pointwise loss start from it."""


class DeepSettings(Settings):
    mlp_hidden_size: Annotated[list[Width], Listed, Field(min_length=1, max_length=64)]
    dropout: Dropout


class Embeddings(nn.Module):
    """The two linear layers that stand in for the embedding tables."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.user = identity_linear(size)
        self.item = identity_linear(size)
        # The product of two embeddings then starts as their dot product times 8 / size, which has the range of a logit.
        self.scale = (COSINE_SCALE / size) ** 0.5

    def forward(self, news: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the user's and the candidates' embeddings, both [batch, candidates, size].

        ``news`` maps article numbers to vectors.
        """
        mean_click = masked_mean(news(batch.history), batch.history > 0)
        user = self.user(mean_click) * self.scale
        items = self.item(news(batch.candidates)) * self.scale
        return user[:, None].expand_as(items), items


class MeanPooledRecommender(NewsRecommender):
    """A model with ``Embeddings`` and a pointwise loss. A subclass implements ``score``."""

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.size = self.settings.embedding_size
        self.embeddings = Embeddings(self.size)

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        """Return the binary cross-entropy of the labels, as a mean over all candidates."""
        present = batch.candidates > 0
        return binary_cross_entropy_with_logits(scores[present] + BASE_LOG_ODDS, batch.labels[present])
