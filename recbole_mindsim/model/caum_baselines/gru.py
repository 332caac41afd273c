"""GRU (Okura et al., "Embedding-based News Recommendation for Millions of Users", KDD 2017).

Departures: the paper pre-trains a denoising auto-encoder on bags of words, where the own encoder here is one dense
layer on the noised mean of the title's word vectors, trained on clicks; the loss is a softmax, not pairwise; the
GRU starts as a moving average; the score is scaled by 8 / size; and those that ``news_encoders`` names.
"""

from recbole.config import Config
from torch import Tensor, nn

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.news_fields import NewsFields
from recbole_mindsim.model.layers.basic import (
    averaging_gru,
    last_state,
)
from recbole_mindsim.model.layers.news_encoders import (
    BagOfWords,
    NewsEncoder,
    Words,
)
from recbole_mindsim.model.two_tower import TwoTower


class GRU(TwoTower):
    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.gru = averaging_gru(self.size)

    def own_encoder(self, fields: NewsFields) -> nn.Module:
        return NewsEncoder([BagOfWords(Words(fields, self.settings.dropout), self.size)], self.size)

    def user_vector(self, history: Tensor, present: Tensor, batch: Batch) -> Tensor:
        return last_state(self.gru(history)[0], present)
