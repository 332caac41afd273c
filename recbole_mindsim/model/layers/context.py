"""The term that ``context=true`` adds to any model's score."""

import torch
from torch import Tensor, nn

from recbole_mindsim.inputs.batch import Tensors
from recbole_mindsim.inputs.context import WINDOWS
from recbole_mindsim.model.layers.popularity import PACE, hidden_labels

# In the order of ``inputs.context.SIGNALS``. A small log moves them little, so they start near where logs put them.
_WITH_LABELS = [0.1, 0.2, 0.5, 0, 0, 0, -0.1, -0.4, -0.3, -0.2, -0.2, -0.3, -0.3, 0]
_WITHOUT = [0, 0, 0, 0.1, 0, 0, *_WITH_LABELS[2 * len(WINDOWS) :]]


class ContextTerm(nn.Module):
    """A weighted sum of the signals. Where labels are hidden it has other weights, and none for clicks."""

    def __init__(self) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.tensor([_WITH_LABELS, _WITHOUT]) / PACE)

    def forward(self, batch: Tensors) -> Tensor:
        with_labels, without = PACE * self.weights
        blind = batch.context[..., len(WINDOWS) :] @ without[len(WINDOWS) :]
        return torch.where(hidden_labels(batch, self.training)[:, None], blind, batch.context @ with_labels)
