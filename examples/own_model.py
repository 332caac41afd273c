"""A model of your own. From the folder that holds this file:

recbole-mindsim benchmark --models=own_model:Recency,CAUM --half_life=10
"""

import torch

from recbole_mindsim import Batch, NewsRecommender, Settings


class RecencySettings(Settings):
    half_life: float = 20.0  # in clicks


class Recency(NewsRecommender):
    """Scores a candidate by its likeness to the history, where later clicks count for more."""

    settings: RecencySettings

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.importance = torch.nn.Parameter(torch.full([self.settings.embedding_size], 0.1))

    def score(self, batch: Batch) -> torch.Tensor:
        present = batch.history > 0
        age = present.sum(dim=1, keepdim=True) - present.cumsum(dim=1)
        weights = present * 0.5 ** (age / self.settings.half_life)
        user = (weights[..., None] * self.news(batch.history)).sum(dim=1)
        user = user / weights.sum(dim=1, keepdim=True).clamp(min=1)
        return (self.news(batch.candidates) * (user * self.importance)[:, None]).sum(dim=2)
