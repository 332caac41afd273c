"""The term that ``popularity=true`` adds to any model's score."""

import torch
from torch import Tensor, nn

from recbole_mindsim.inputs.batch import Batch, Tensors

PACE = 10
"""The weights are stored divided by this, so that Adam's small steps move a few numbers far enough."""


def hidden_labels(batch: Tensors, training: bool) -> Tensor:
    """[batch]. Training hides the labels of a quarter of the impressions, so that every run can also ``predict``."""
    hidden: Tensor = batch.labels_hidden
    return hidden | (torch.rand(len(hidden), device=hidden.device) < 0.25) if training else hidden


class PopularityTerm(nn.Module):
    """Clicks over expected clicks in the preceding 24 hours, and how often the news was shown.

    Where labels are hidden, the showings stand in with a weight of their own.
    """

    def __init__(self) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.tensor([0.7, 0.0, 0.1]) / PACE)

    def forward(self, batch: Batch) -> Tensor:
        hidden = hidden_labels(batch, self.training)
        of_clicks, of_showings, of_showings_alone = PACE * self.weights
        lift, shown = batch.recent_clicks.log1p() - batch.recent_expected.log1p(), batch.recent_shown.log1p()
        return torch.where(hidden[:, None], of_showings_alone * shown, of_clicks * lift + of_showings * shown)
