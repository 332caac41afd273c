"""NRMS (Wu et al., "Neural News Recommendation with Multi-Head Self-Attention", EMNLP 2019).

Departures from the paper, besides those in ``layers/news_encoders.py``:

- Padding is masked.
- The score is scaled by 8 / size.

``build_news_encoder`` is used only with ``news_encoder=own``. A *view* encodes one side of an article, such as its
title, as a vector. ``present`` is false for a history's padding.
"""

from recbole.config import Config
from torch import Tensor, nn

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.news_fields import NewsFields
from recbole_mindsim.model.layers.basic import AttentionPooling, SelfAttention
from recbole_mindsim.model.layers.news_encoders import (
    AttentiveSettings,
    NewsEncoder,
    SelfAttentionView,
    WordVectors,
)
from recbole_mindsim.model.two_tower import TwoTower


class NRMS(TwoTower):
    """Encodes both a title's words and a user's history by self-attention and then attention pooling."""

    settings: AttentiveSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.attention = SelfAttention(self.size, self.size, self.settings.n_heads)
        self.pool = AttentionPooling(self.size)

    def build_news_encoder(self, fields: NewsFields) -> nn.Module:
        title = SelfAttentionView(
            WordVectors(fields, self.settings.dropout), self.size, self.settings.n_heads
        )
        return NewsEncoder([title], self.size)

    def user_vector(self, history: Tensor, present: Tensor, batch: Batch) -> Tensor:
        return self.pool(self.attention(history, present), present)
