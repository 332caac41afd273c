"""Hi-Fi Ark (Liu et al., "Hi-Fi Ark: Deep User Representation via High-Fidelity Archive Network", IJCAI 2019).

Departures from the paper, besides those in ``layers/news_encoders.py``:

- It lacks three dense layers of the authors' code (xyyimian/Hifi-Ark), among them those on the clicks and on the
  archive.
- Padding is masked.
- The dot products of the self-attention and of the candidate's attention are divided by the square root of the size.
- The residual sum is halved.
- The score is a ``PairNetwork``, whose dot product is scaled by 8 / size.
- The loss is a softmax.

A ``PairNetwork`` scores two vectors by their dot product plus an MLP on both.
"""

import torch
from pydantic import NonNegativeFloat
from recbole.config import Config
from torch import Tensor, nn

from recbole_mindsim.core.settings import Width
from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.layers.basic import PairNetwork, masked_softmax
from recbole_mindsim.model.layers.news_encoders import NewsModelSettings
from recbole_mindsim.model.two_tower import TwoTower


class HiFiArkSettings(NewsModelSettings):
    archive_size: Width  # the number of pooling heads
    orthogonality: NonNegativeFloat  # the weight of the penalty on the heads' overlap


class HiFiArk(TwoTower):
    """Pools the history into an *archive* of one vector for each pooling head. A candidate attends to that archive."""

    settings: HiFiArkSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        # Each head starts with a length of about 0.5.
        self.heads = nn.Parameter(torch.randn(self.settings.archive_size, self.size) * 0.5 / self.size**0.5)
        self.predictor = PairNetwork(self.size)

    def score(self, batch: Batch) -> Tensor:
        history = self.news(batch.history)
        candidates = self.news(batch.candidates)
        present = (batch.history > 0)[:, None]
        scale = self.size**-0.5
        self_attended = masked_softmax(history @ history.mT * scale, present) @ history
        history = (history + self_attended) / 2
        archive = masked_softmax(self.heads @ history.mT, present) @ history  # [batch, archive_size, size]
        users = (candidates @ archive.mT * scale).softmax(dim=2) @ archive  # [batch, candidates, size]
        return self.predictor(users, candidates)

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        """Return the usual loss, plus the penalty that keeps the pooling heads orthogonal."""
        overlaps = self.heads @ self.heads.T
        off_diagonal = overlaps - overlaps.diag().diag()
        penalty = torch.linalg.matrix_norm(off_diagonal)
        return super().loss(scores, batch) + self.settings.orthogonality * penalty
