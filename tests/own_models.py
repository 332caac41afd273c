"""Models as a user would write them."""

import torch

from recbole_mindsim import NewsRecommender
from recbole_mindsim.model.mindsim import MINDSim


class Loud(NewsRecommender):
    """Its scores are in the thousands, and their level differs from user to user."""

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.weights = torch.nn.Parameter(torch.ones(self.settings.embedding_size))

    def score(self, batch):
        counts = (batch.history > 0).sum(dim=1, keepdim=True)
        user = self.news(batch.history).sum(dim=1) / counts.clamp(min=1)
        return 500 * ((self.news(batch.candidates) * user[:, None]) @ self.weights + 3 * (counts % 2))


class Reversed(MINDSim):
    def score(self, batch):
        return -super().score(batch)
