"""LSTUR (An et al., "Neural News Recommendation with Long- and Short-term User Representations", ACL 2019).

This is the variant LSTUR-ini. Departures from the paper, besides those in ``layers/news_encoders.py``:

- A user id that training hides gives one shared learned vector, not zeros.
- The title and the categories are mapped to the embedding size after they are concatenated.
- The GRU starts as a moving average.
- The score is scaled by 8 / size.

``build_news_encoder`` is used only with ``news_encoder=own``. A *view* encodes one side of an article, such as its
title, as a vector. ``present`` is false for a history's padding.
"""

from recbole.config import Config
from torch import Tensor, nn

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.news_fields import NewsFields
from recbole_mindsim.model.layers.basic import UserIds, averaging_gru, last_state
from recbole_mindsim.model.layers.news_encoders import CategoryView, ConvolutionView, NewsEncoder, WordVectors
from recbole_mindsim.model.two_tower import TwoTower


class LSTUR(TwoTower):
    """Encodes a user by a GRU over their history, whose initial state is the embedding of the user's id."""

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.long_term = UserIds(dataset.num(self.USER_ID), self.size)
        self.gru = averaging_gru(self.size)

    def build_news_encoder(self, fields: NewsFields) -> nn.Module:
        categories = [CategoryView(fields, column, self.size) for column in ("category", "subcategory")]
        title = ConvolutionView(WordVectors(fields, self.settings.dropout), self.size)
        return NewsEncoder([title, *categories], self.size)

    def user_vector(self, history: Tensor, present: Tensor, batch: Batch) -> Tensor:
        long_term = self.long_term(batch.user)
        states, _ = self.gru(history, long_term[None])
        # The last state of an empty history is zero, and such a user gets the long-term vector alone.
        is_empty = ~present[:, :1]
        return last_state(states, present) + long_term * is_empty
