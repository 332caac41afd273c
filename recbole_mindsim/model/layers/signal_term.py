"""What signals add to any model's score."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from recbole_mindsim.features.batch import Tensors
from recbole_mindsim.features.inputs import INPUTS, OF_CANDIDATE
from recbole_mindsim.features.signals import CONTEXT, POPULARITY
from recbole_mindsim.model.behaviour.response import ResponseNetwork

_PACE = 10
"""The weights are stored divided by this, so that Adam's small steps move a few numbers far enough."""

# A small log moves the weights little, so they start near where logs put them.
_OWN = [-0.1, -0.4, -0.3, -0.2, -0.2, -0.3, -0.3, 0]
CONTEXT_TERM = CONTEXT, CONTEXT, [[0.1, 0.2, 0.5, 0, 0, 0, *_OWN], [0, 0, 0, 0.1, 0, 0, *_OWN]]
POPULARITY_TERM = POPULARITY, POPULARITY[1:], [0.7, 0.0, 0.1]


class SignalTerm(nn.Module):
    """A weighted sum of the signals ``usual`` or, where labels are hidden, of those of ``blind`` that need none.

    Training hides the labels of a quarter of the impressions, so that every run can also ``predict``.
    """

    def __init__(
        self, names: Sequence[str], usual: Sequence[str], blind: Sequence[str], start: list[Any]
    ) -> None:
        """``names`` are the batch's signals. ``start`` holds the weights of ``usual``, then those of ``blind``."""
        super().__init__()
        self.weights = nn.Parameter(torch.tensor(start) / _PACE)
        self._usual, self._blind = ([names.index(name) for name in chosen] for chosen in (usual, blind))
        self._needs_no_labels = ["expected clicks" not in name for name in blind]

    def forward(self, batch: Tensors) -> Tensor:
        hidden = batch.labels_hidden
        if self.training:
            hidden = hidden | (torch.rand(len(hidden), device=hidden.device) < 0.25)
        usual, blind = (_PACE * self.weights).flatten().split([len(self._usual), len(self._blind)])
        without_labels = batch.signals[..., self._blind] @ (blind * blind.new_tensor(self._needs_no_labels))
        return torch.where(hidden[:, None], without_labels, batch.signals[..., self._usual] @ usual)


class ContextNetwork(nn.Module):
    """The simulator's network for clicks, on the last signals of a batch. Where labels are hidden it adds nothing."""

    def __init__(self, names: Sequence[str], width: int) -> None:
        super().__init__()
        self.network, self._first = ResponseNetwork(1, width), names.index(INPUTS[0])

    def forward(self, batch: Tensors) -> Tensor:
        inputs = batch.signals[..., self._first : self._first + len(INPUTS)]
        reader, candidates = (
            inputs[:, 0, len(OF_CANDIDATE) :].asinh(),
            inputs[..., : len(OF_CANDIDATE)].asinh(),
        )
        owners = torch.arange(len(inputs), device=inputs.device).repeat_interleave(inputs.size(1))
        added = self.network(reader, candidates.flatten(0, 1), owners).view(inputs.shape[:2])
        return added * ~batch.labels_hidden[:, None]
