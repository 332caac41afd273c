"""NAML (Wu et al., "Neural News Recommendation with Attentive Multi-View Learning", IJCAI 2019).

Departures from the paper, besides those in ``layers/news_encoders.py``:

- The abstract stands in for the body, which MIND lacks.
- Padding is masked.
- The category views have no ReLU.
- The score is scaled by 8 / size.

``build_news_encoder`` is used only with ``news_encoder=own``. A *view* encodes one side of an article, such as its
title, as a vector. ``present`` is false for a history's padding.
"""

from recbole.config import Config
from torch import Tensor, nn

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.news_fields import NewsFields
from recbole_mindsim.model.layers.basic import AttentionPooling
from recbole_mindsim.model.layers.news_encoders import CategoryView, ConvolutionView, NewsEncoder, WordVectors
from recbole_mindsim.model.two_tower import TwoTower


class NAML(TwoTower):
    """Encodes an article by attention over four views of it, and a user by attention over their history."""

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.pool = AttentionPooling(self.size)

    def build_news_encoder(self, fields: NewsFields) -> nn.Module:
        title = WordVectors(fields, self.settings.dropout)
        abstract = WordVectors(fields, self.settings.dropout, column="abstract", embedding=title.embedding)
        views = [
            ConvolutionView(title, self.size),
            ConvolutionView(abstract, self.size),
            CategoryView(fields, "category", self.size),
            CategoryView(fields, "subcategory", self.size),
        ]
        # With ``attentive``, attention pools the views, in place of a linear layer on their concatenation.
        return NewsEncoder(views, self.size, attentive=True)

    def user_vector(self, history: Tensor, present: Tensor, batch: Batch) -> Tensor:
        return self.pool(history, present)
