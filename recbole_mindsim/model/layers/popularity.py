"""The term that ``popularity=true`` adds to any model's score."""

import torch
from torch import Tensor, nn

from recbole_mindsim.inputs.batch import Batch

_PACE = 10
"""The weights are stored divided by this, so that Adam's small steps move three numbers far enough."""


class PopularityTerm(nn.Module):
    """Clicks over expected clicks in the preceding 24 hours, and how often the news was shown.

    Where labels are hidden, the showings stand in with a weight of their own. Training hides the labels of
    a quarter of the impressions, so that every run can also ``predict``.
    """

    def __init__(self) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.tensor([0.7, 0.0, 0.1]) / _PACE)

    def forward(self, batch: Batch) -> Tensor:
        hidden = batch.labels_hidden
        if self.training:
            hidden = hidden | (torch.rand(len(hidden), device=hidden.device) < 0.25)
        of_clicks, of_showings, of_showings_alone = _PACE * self.weights
        lift, shown = batch.recent_clicks.log1p() - batch.recent_expected.log1p(), batch.recent_shown.log1p()
        return torch.where(hidden[:, None], of_showings_alone * shown, of_clicks * lift + of_showings * shown)
