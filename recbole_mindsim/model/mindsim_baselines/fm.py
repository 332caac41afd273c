"""FM (Rendle, "Factorization Machines", ICDM 2010), on text as ``pooled.py`` describes."""

import torch
from recbole.config import Config
from recbole.model.layers import BaseFactorizationMachine
from torch import Tensor, nn

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.layers.transformer import init_small_weights
from recbole_mindsim.model.mindsim_baselines.pooled import MeanPooledRecommender


class NewsFM(MeanPooledRecommender):
    """A factorization machine with two fields, the user and the candidate."""

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.first_order = nn.Linear(2 * self.size, 1)
        self.second_order = BaseFactorizationMachine()
        init_small_weights(self.first_order)

    def score(self, batch: Batch) -> Tensor:
        # The embeddings are linear maps of the user's mean click and of the candidate, each [batch, candidates, size].
        fields = torch.stack(self.embeddings(self.news, batch), dim=2).flatten(0, 1)
        return self.score_fields(fields).view_as(batch.candidates)

    def score_fields(self, fields: Tensor) -> Tensor:
        """Return the scores [pairs, 1] of pairs of a user's and a candidate's embedding, [pairs, 2, size]."""
        return self.first_order(fields.flatten(1)) + self.second_order(fields)
