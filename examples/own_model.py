"""This is a complete model of your own. Run it from the folder that holds this file:

recbole-mindsim benchmark --models=own_model:Recency,CAUM --half_life=10
"""

import torch

from recbole_mindsim import Batch, NewsRecommender, Settings


class RecencySettings(Settings):
    """Each field here becomes a setting, and a flag of every command."""

    half_life: float = 20.0  # a click's weight halves with so many later clicks


class Recency(NewsRecommender):
    """Scores a candidate by its similarity to the history, in which later clicks count for more."""

    settings: RecencySettings

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        # This learns a weight for each dimension of the news vectors.
        self.importance = torch.nn.Parameter(torch.full([self.settings.embedding_size], 0.1))

    def score(self, batch: Batch) -> torch.Tensor:
        """Return the scores [impressions, candidates]. ``batch.history`` is [impressions, clicks], padded with 0."""
        is_click = batch.history > 0
        later_clicks = is_click.sum(dim=1, keepdim=True) - is_click.cumsum(dim=1)
        weights = is_click * 0.5 ** (later_clicks / self.settings.half_life)
        weighted_sum = (weights[..., None] * self.news(batch.history)).sum(dim=1)
        user_vectors = weighted_sum / weights.sum(dim=1, keepdim=True).clamp(min=1)
        queries = user_vectors * self.importance
        return (self.news(batch.candidates) * queries[:, None]).sum(dim=2)
