"""FM (Rendle, "Factorization Machines", ICDM 2010), on text as ``pooled`` describes: two fields, user and news."""

import torch
from recbole.config import Config
from recbole.model.layers import BaseFactorizationMachine
from torch import Tensor, nn

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.layers.transformer import small_weights
from recbole_mindsim.model.mindsim_baselines.pooled import Pooled


class NewsFM(Pooled):
    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.first_order, self.second_order = nn.Linear(2 * self.size, 1), BaseFactorizationMachine()
        small_weights(self.first_order)

    def score(self, batch: Batch) -> Tensor:
        fields = torch.stack(self.embeddings(self.news, batch), dim=2).flatten(0, 1)
        return self.of_fields(fields).view_as(batch.candidates)

    def of_fields(self, fields: Tensor) -> Tensor:
        """[pairs, 1] from ``fields`` [pairs, 2, size]."""
        return self.first_order(fields.flatten(1)) + self.second_order(fields)
