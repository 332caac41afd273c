"""NPA (Wu et al., "NPA: Neural News Recommendation with Personalized Attention", KDD 2019).

Departures from the paper, besides those in ``layers/news_encoders.py``:

- Training hides half of the user ids, so that unseen users get a learned query.
- Padding is masked.
- The frozen news vectors have no words, so with them only the attention over clicks is personalised.
- The score is scaled by 8 / size.

``self.news`` is what ``build_news_encoder`` returns with ``news_encoder=own``, and otherwise the frozen news vectors
under a linear layer. ``match`` is the dot product of a user and each candidate, scaled by 8 / size.
"""

import torch
from recbole.config import Config
from torch import Tensor, nn

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.news_fields import NewsFields
from recbole_mindsim.model.layers.basic import AttentionPooling, UserIds, match
from recbole_mindsim.model.layers.news_encoders import ConvolutionView, WordVectors
from recbole_mindsim.model.two_tower import TwoTower

_ID_SIZE = 50
_QUERY_SIZE = 200


class NPA(TwoTower):
    """Pools a title's words and a history's clicks by attention, with queries from the embedding of the user's id."""

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.ids = UserIds(dataset.num(self.USER_ID), _ID_SIZE)
        self.pool = AttentionPooling(self.size, _QUERY_SIZE)
        self.click_query = nn.Linear(_ID_SIZE, _QUERY_SIZE)

    def build_news_encoder(self, fields: NewsFields) -> nn.Module:
        """Return the bare CNN, because a ``NewsEncoder`` would give an article the same vector for all users."""
        self.word_query = nn.Linear(_ID_SIZE, _QUERY_SIZE)
        return ConvolutionView(WordVectors(fields, self.settings.dropout), self.size)

    def score(self, batch: Batch) -> Tensor:
        id_vectors = self.ids(batch.user)
        history = self._personalised_vectors(id_vectors, batch.history)
        candidates = self._personalised_vectors(id_vectors, batch.candidates)
        query = self.click_query(id_vectors).relu()[:, None]
        user = self.pool(history, batch.history > 0, query)
        return match(user, candidates)

    def _personalised_vectors(self, id_vectors: Tensor, articles: Tensor) -> Tensor:
        """Encode ``articles`` [batch, length] as [batch, length, size], for the users ``id_vectors`` [batch, _ID_SIZE].

        With the trained news encoder, each user's query weighs the words of a title differently.
        """
        if not isinstance(self.news, ConvolutionView):
            return self.news(articles)  # the frozen news vectors are the same for all users
        rows, columns = articles.nonzero(as_tuple=True)
        vectors = id_vectors.new_zeros(*articles.shape, self.size)
        if not len(rows):
            return vectors
        # Only the pooling depends on the user, so the CNN runs once for each distinct article.
        distinct, inverse = articles[rows, columns].unique(return_inverse=True)
        # These are the CNN's outputs [articles, words, size], and a mask that is false for padding.
        contexts, present = self.news.word_contexts(distinct)
        queries = self.word_query(id_vectors).relu()[rows, None]
        pooled = self.news.pool(contexts.index_select(0, inverse), present[inverse], queries)
        return vectors.index_put((rows, columns), torch.layer_norm(pooled, [self.size]))
