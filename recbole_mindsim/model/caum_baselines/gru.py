"""GRU (Okura et al., "Embedding-based News Recommendation for Millions of Users", KDD 2017).

Departures from the paper, besides those in ``layers/news_encoders.py``:

- The paper pre-trains a denoising auto-encoder on bags of words. The trained news encoder here is one dense layer on
  the mean of the title's word vectors, with dropout as the noise, and it is trained on clicks.
- The loss is a softmax, not pairwise.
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
from recbole_mindsim.model.layers.basic import averaging_gru, last_state
from recbole_mindsim.model.layers.news_encoders import BagOfWordsView, NewsEncoder, WordVectors
from recbole_mindsim.model.two_tower import TwoTower


class GRU(TwoTower):
    """Encodes a user as the last state of a GRU over their history."""

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.gru = averaging_gru(self.size)

    def build_news_encoder(self, fields: NewsFields) -> nn.Module:
        title = BagOfWordsView(WordVectors(fields, self.settings.dropout), self.size)
        return NewsEncoder([title], self.size)

    def user_vector(self, history: Tensor, present: Tensor, batch: Batch) -> Tensor:
        states, _ = self.gru(history)
        return last_state(states, present)
