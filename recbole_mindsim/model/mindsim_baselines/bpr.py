"""BPR (Rendle et al., UAI 2009), on text as ``pooled.py`` describes.

It departs from the paper in that a click is paired with each non-click of its impression, not with a sampled item.
"""

from recbole.model.loss import BPRLoss
from torch import Tensor

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.model.mindsim_baselines.pooled import MeanPooledRecommender


class NewsBPR(MeanPooledRecommender):
    """Scores by the dot product of the user's and the item's embeddings, and trains with a pairwise loss."""

    def score(self, batch: Batch) -> Tensor:
        # Both are [batch, candidates, size]. The user's is a linear map of the mean vector of their clicks.
        user, items = self.embeddings(self.news, batch)
        return (user * items).sum(dim=2)

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        """Return the mean BPR loss over all pairs of a click and a non-click in the same impression."""
        click_rows, click_columns = batch.labels.nonzero(as_tuple=True)
        is_non_click = (batch.labels == 0) & (batch.candidates > 0)
        click_of_pair, non_click_columns = is_non_click[click_rows].nonzero(as_tuple=True)
        pair_rows = click_rows[click_of_pair]
        click_scores = scores[pair_rows, click_columns[click_of_pair]]
        non_click_scores = scores[pair_rows, non_click_columns]
        return BPRLoss()(click_scores, non_click_scores)
