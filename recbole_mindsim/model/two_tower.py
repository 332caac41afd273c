"""A news model as three parts: a news encoder, a user encoder, and their dot product."""

from recbole.config import Config
from torch import Tensor, nn

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.news_fields import NewsFields
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.layers.basic import identity, match
from recbole_mindsim.model.layers.news_encoders import Convolution, NewsEncoder, NewsModelSettings, Words


class TwoTower(NewsRecommender):
    """The news encoder is the model's own, or the frozen table with a linear layer on top."""

    settings: NewsModelSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.size = self.settings.embedding_size
        if self.settings.news_encoder == "own":
            self.news = self.own_encoder(NewsFields(dataset))
        else:
            self.news = nn.Sequential(self.news, nn.Dropout(self.settings.dropout), identity(self.size))

    def own_encoder(self, fields: NewsFields) -> nn.Module:
        """A CNN over the title, unless the model's paper has another."""
        return NewsEncoder([Convolution(Words(fields, self.settings.dropout), self.size)], self.size)

    def user_vector(self, history: Tensor, present: Tensor, batch: Batch) -> Tensor:
        """[batch, size] from ``history`` [batch, length, size]."""
        raise NotImplementedError

    def score(self, batch: Batch) -> Tensor:
        return match(
            self.user_vector(self.news(batch.history), batch.history > 0, batch), self.news(batch.candidates)
        )
