"""NCF (He et al., "Neural Collaborative Filtering", WWW 2017), on text as ``pooled.py`` describes.

This is the variant NeuMF. It departs from the paper in that neither branch is pre-trained, and the product branch
starts as a plain dot product.
"""

import torch
from recbole.config import Config
from recbole.model.layers import MLPLayers
from torch import Tensor, nn

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.mindsim_baselines.pooled import DeepSettings, Embeddings, MeanPooledRecommender


class NCF(MeanPooledRecommender):
    """Joins an element-wise product of the user and the item with an MLP on both. The two have separate embeddings."""

    settings: DeepSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        sizes = [2 * self.size, *self.settings.mlp_hidden_size]
        self.mlp_embeddings = Embeddings(self.size)
        self.mlp = MLPLayers(sizes, self.settings.dropout)
        self.output = nn.Linear(self.size + sizes[-1], 1)
        self.output.weight.data[:, : self.size] = 1  # the sum of the element-wise product is the dot product

    def score(self, batch: Batch) -> Tensor:
        # All embeddings are [batch, candidates, size]: the user's is repeated for each candidate.
        user, items = self.embeddings(self.news, batch)
        mlp_output = self.mlp(torch.cat(self.mlp_embeddings(self.news, batch), dim=2))
        return self.output(torch.cat([user * items, mlp_output], dim=2))[..., 0]
