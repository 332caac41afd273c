"""NRMS (Wu et al., "Neural News Recommendation with Multi-Head Self-Attention", EMNLP 2019).

Departures: padding is masked; the score is scaled by 8 / size; and those that ``news_encoders`` names.
"""

from recbole.config import Config
from torch import Tensor, nn

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.news_fields import NewsFields
from recbole_mindsim.model.layers.basic import (
    AttentionPooling,
    SelfAttention,
)
from recbole_mindsim.model.layers.news_encoders import (
    Attention,
    AttentiveSettings,
    NewsEncoder,
    Words,
)
from recbole_mindsim.model.two_tower import TwoTower


class NRMS(TwoTower):
    settings: AttentiveSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.attention = SelfAttention(self.size, self.size, self.settings.n_heads)
        self.pool = AttentionPooling(self.size)

    def own_encoder(self, fields: NewsFields) -> nn.Module:
        title = Attention(Words(fields, self.settings.dropout), self.size, self.settings.n_heads)
        return NewsEncoder([title], self.size)

    def user_vector(self, history: Tensor, present: Tensor, batch: Batch) -> Tensor:
        return self.pool(self.attention(history, present), present)
