"""LSTUR (An et al., "Neural News Recommendation with Long- and Short-term User Representations", ACL 2019).

This is LSTUR-ini: the user's own vector is the GRU's first state. Departures: a hidden id gives one shared learned
vector, not zeros; the title and categories are mapped to one size after they are joined; the GRU starts as a moving
average; the score is scaled by 8 / size; and those that ``news_encoders`` names.
"""

from recbole.config import Config
from torch import Tensor, nn

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.news_fields import NewsFields
from recbole_mindsim.model.layers.basic import (
    UserIds,
    averaging_gru,
    last_state,
)
from recbole_mindsim.model.layers.news_encoders import (
    Category,
    Convolution,
    NewsEncoder,
    Words,
)
from recbole_mindsim.model.two_tower import TwoTower


class LSTUR(TwoTower):
    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.long_term, self.gru = UserIds(dataset.num(self.USER_ID), self.size), averaging_gru(self.size)

    def own_encoder(self, fields: NewsFields) -> nn.Module:
        categories = [Category(fields, kind, self.size) for kind in ("category", "subcategory")]
        return NewsEncoder(
            [Convolution(Words(fields, self.settings.dropout), self.size), *categories], self.size
        )

    def user_vector(self, history: Tensor, present: Tensor, batch: Batch) -> Tensor:
        start = self.long_term(batch.user)
        return last_state(self.gru(history, start[None])[0], present) + start * ~present[:, :1]
