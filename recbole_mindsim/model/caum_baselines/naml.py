"""NAML (Wu et al., "Neural News Recommendation with Attentive Multi-View Learning", IJCAI 2019).

Departures: the abstract stands in for the body, which MIND lacks; padding is masked; the category views
have no ReLU; the score is scaled by 8 / size; and those that ``news_encoders`` names.
"""

from recbole.config import Config
from torch import Tensor, nn

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.news_fields import NewsFields
from recbole_mindsim.model.layers.basic import (
    AttentionPooling,
)
from recbole_mindsim.model.layers.news_encoders import (
    Category,
    Convolution,
    NewsEncoder,
    Words,
)
from recbole_mindsim.model.two_tower import TwoTower


class NAML(TwoTower):
    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.pool = AttentionPooling(self.size)

    def own_encoder(self, fields: NewsFields) -> nn.Module:
        title = Words(fields, self.settings.dropout)
        texts = [title, Words(fields, self.settings.dropout, "abstract", title.embedding)]
        views: list[nn.Module] = [Convolution(words, self.size) for words in texts]
        views += [Category(fields, kind, self.size) for kind in ("category", "subcategory")]
        return NewsEncoder(views, self.size, attentive=True)

    def user_vector(self, history: Tensor, present: Tensor, batch: Batch) -> Tensor:
        return self.pool(history, present)
