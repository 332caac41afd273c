"""BPR (Rendle et al., UAI 2009), on text as ``pooled`` describes.

Departure: a click is paired with each non-click of its impression, not with a sampled item.
"""

from recbole.model.loss import BPRLoss
from torch import Tensor

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.model.mindsim_baselines.pooled import Pooled


class NewsBPR(Pooled):
    def score(self, batch: Batch) -> Tensor:
        user, items = self.embeddings(self.news, batch)
        return (user * items).sum(dim=2)

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        row, column = batch.labels.nonzero(as_tuple=True)
        click, other = ((batch.labels == 0) & (batch.candidates > 0))[row].nonzero(as_tuple=True)
        return BPRLoss()(scores[row[click], column[click]], scores[row[click], other])
