"""NPA (Wu et al., "NPA: Neural News Recommendation with Personalized Attention", KDD 2019).

Departures: training hides half of the user ids, so that unseen users get a learned query; padding is masked; on the
frozen table only the attention over clicks is personal; the score is scaled by 8 / size; and those that
``news_encoders`` names.
"""

import torch
from recbole.config import Config
from torch import Tensor, nn

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.news_fields import NewsFields
from recbole_mindsim.model.layers.basic import (
    AttentionPooling,
    UserIds,
    match,
)
from recbole_mindsim.model.layers.news_encoders import (
    Convolution,
    Words,
)
from recbole_mindsim.model.two_tower import TwoTower

_ID_SIZE, _QUERY_SIZE = 50, 200


class NPA(TwoTower):
    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.ids = UserIds(dataset.num(self.USER_ID), _ID_SIZE)
        self.pool = AttentionPooling(self.size, _QUERY_SIZE)
        self.click_query = nn.Linear(_ID_SIZE, _QUERY_SIZE)

    def own_encoder(self, fields: NewsFields) -> nn.Module:
        self.word_query = nn.Linear(_ID_SIZE, _QUERY_SIZE)
        return Convolution(Words(fields, self.settings.dropout), self.size)

    def score(self, batch: Batch) -> Tensor:
        user = self.ids(batch.user)
        history, candidates = (self._as_read_by(user, news) for news in (batch.history, batch.candidates))
        return match(
            self.pool(history, batch.history > 0, self.click_query(user).relu()[:, None]), candidates
        )

    def _as_read_by(self, user: Tensor, news: Tensor) -> Tensor:
        """[batch, length, size]. With the own encoder, each user weighs a title's words in their own way."""
        if not isinstance(self.news, Convolution):
            return self.news(news)
        row, column = news.nonzero(as_tuple=True)
        vectors = user.new_zeros(*news.shape, self.size)
        if not len(row):
            return vectors
        distinct, index = news[row, column].unique(return_inverse=True)
        contexts, present = self.news.contexts(distinct)
        queries = self.word_query(user).relu()[row, None]
        pooled = self.news.pool(contexts.index_select(0, index), present[index], queries)
        return vectors.index_put((row, column), torch.layer_norm(pooled, [self.size]))
