"""The base class of models that consist of a news encoder, a user encoder, and the dot product of their vectors.

``NewsFields`` holds the articles' tokens, categories and entities. A *view* encodes one of those as a vector, and a
``NewsEncoder`` joins views. ``match`` is the dot product of a user and each candidate, scaled by 8 / size.
"""

from recbole.config import Config
from torch import Tensor, nn

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.news_fields import NewsFields
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.layers.basic import identity_linear, match
from recbole_mindsim.model.layers.news_encoders import (
    ConvolutionView,
    NewsEncoder,
    NewsModelSettings,
    WordVectors,
)


class TwoTower(NewsRecommender):
    """A subclass implements ``user_vector``, or ``score`` if its user vector depends on the candidate.

    ``self.news`` is the news encoder. By default it is the frozen news vectors with a linear layer on top, and with
    ``news_encoder=own`` it is what ``build_news_encoder`` returns.
    """

    settings: NewsModelSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.size = self.settings.embedding_size
        if self.settings.news_encoder == "own":
            self.news = self.build_news_encoder(NewsFields(dataset))
        else:
            self.news = nn.Sequential(
                self.news, nn.Dropout(self.settings.dropout), identity_linear(self.size)
            )

    def build_news_encoder(self, fields: NewsFields) -> nn.Module:
        """Return a CNN over the title. A model overrides this if its paper has another encoder."""
        title = ConvolutionView(WordVectors(fields, self.settings.dropout), self.size)
        return NewsEncoder([title], self.size)

    def user_vector(self, history: Tensor, present: Tensor, batch: Batch) -> Tensor:
        """Encode the news vectors ``history`` [batch, length, size] as user vectors [batch, size].

        ``present`` [batch, length] is false for padding. ``batch`` is there for a model that also reads the user's id.
        """
        raise NotImplementedError

    def score(self, batch: Batch) -> Tensor:
        user = self.user_vector(self.news(batch.history), batch.history > 0, batch)
        return match(user, self.news(batch.candidates))
