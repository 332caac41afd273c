"""NCF (He et al., "Neural Collaborative Filtering", WWW 2017), on text as ``pooled`` describes.

This is NeuMF: a product branch and an MLP branch, each with its own embeddings. Departure: neither is
pre-trained; the product branch starts as a plain dot product.
"""

import torch
from recbole.config import Config
from recbole.model.layers import MLPLayers
from torch import Tensor, nn

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.mindsim_baselines.pooled import DeepSettings, Embeddings, Pooled


class NCF(Pooled):
    settings: DeepSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        sizes = [2 * self.size, *self.settings.mlp_hidden_size]
        self.mlp_embeddings, self.mlp = Embeddings(self.size), MLPLayers(sizes, self.settings.dropout)
        self.output = nn.Linear(self.size + sizes[-1], 1)
        self.output.weight.data[:, : self.size] = 1

    def score(self, batch: Batch) -> Tensor:
        user, items = self.embeddings(self.news, batch)
        deep = self.mlp(torch.cat(self.mlp_embeddings(self.news, batch), dim=2))
        return self.output(torch.cat([user * items, deep], dim=2))[..., 0]
