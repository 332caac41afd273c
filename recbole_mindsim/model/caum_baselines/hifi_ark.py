"""Hi-Fi Ark (Liu et al., "Hi-Fi Ark: Deep User Representation via High-Fidelity Archive Network", IJCAI 2019).

Departures: it lacks three dense layers of the authors' code (xyyimian/Hifi-Ark), among them those on the clicks and on
the archive; padding is masked; the dot products of both attentions are divided by the root of the size; the residual
sum is halved; the score is a ``PairNetwork``, with its dot product scaled by 8 / size; the loss is a softmax; and
those that ``news_encoders`` names.
"""

import torch
from pydantic import NonNegativeFloat
from recbole.config import Config
from torch import Tensor, nn

from recbole_mindsim.core.settings import Width
from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.layers.basic import (
    PairNetwork,
    masked_softmax,
)
from recbole_mindsim.model.layers.news_encoders import (
    NewsModelSettings,
)
from recbole_mindsim.model.two_tower import TwoTower


class HiFiArkSettings(NewsModelSettings):
    archive_size: Width
    orthogonality: NonNegativeFloat


class HiFiArk(TwoTower):
    settings: HiFiArkSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.heads = nn.Parameter(torch.randn(self.settings.archive_size, self.size) * 0.5 / self.size**0.5)
        self.predictor = PairNetwork(self.size)

    def score(self, batch: Batch) -> Tensor:
        history, candidates = self.news(batch.history), self.news(batch.candidates)
        present, scale = (batch.history > 0)[:, None], self.size**-0.5
        history = (history + masked_softmax(history @ history.mT * scale, present) @ history) / 2
        archive = masked_softmax(self.heads @ history.mT, present) @ history
        return self.predictor((candidates @ archive.mT * scale).softmax(dim=2) @ archive, candidates)

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        """With the penalty that keeps the pooling heads orthogonal."""
        overlaps = self.heads @ self.heads.T
        penalty = torch.linalg.matrix_norm(overlaps - overlaps.diag().diag())
        return super().loss(scores, batch) + self.settings.orthogonality * penalty
