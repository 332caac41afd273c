"""The response model: small networks that add to the logits of clicking, reading, staying and coming back."""

import numpy as np
import torch
from torch import Tensor, nn

from recbole_mindsim.features.inputs import INPUTS, OF_CANDIDATE, Inputs

WIDTH, RESPONSES = 32, 5
OUTCOMES = ("clicks", "seconds", "staying", "returning")
_AT_ONCE = 6144
"""Candidates. More would leave the processor's cache."""


class ResponseNetwork(nn.Module):
    """Several networks of two layers side by side, which all start at zero.

    The first unit of the first layer also goes straight to the output, so a plain slope is learned at once.
    """

    level: Tensor  # [networks, 1]: added to the output
    low: Tensor  # each input is kept within what the log showed
    high: Tensor
    centre: Tensor
    gain: Tensor  # one over its deviation, or 0 for an input that is not used

    def __init__(self, count: int, width: int = WIDTH) -> None:
        super().__init__()
        size = len(INPUTS)
        self.first = nn.Parameter(
            torch.randn(count, size, width) * (torch.arange(width) > 0) / (2 * size**0.5)
        )
        self.second = nn.Parameter(torch.randn(count, width, width) / width**0.5)
        self.first_bias, self.second_bias, self.last = (
            nn.Parameter(torch.zeros(count, 1, width)) for _ in range(3)
        )
        self.register_buffer("level", torch.zeros(count, 1))
        for name, value in {"low": -torch.inf, "high": torch.inf, "centre": 0.0, "gain": 1.0}.items():
            self.register_buffer(name, torch.full((size,), value))

    def forward(
        self, reader: Tensor, candidates: Tensor | None = None, owners: Tensor | None = None
    ) -> Tensor:
        """[networks, candidates], where ``owners`` says whose each is. Without candidates, [networks, readers]."""
        hidden = self._first(reader, slice(len(OF_CANDIDATE), None)) + self.first_bias
        if candidates is None or owners is None:
            return self._rest(hidden)
        parts = [
            self._rest(self._first(some, slice(len(OF_CANDIDATE))).add_(hidden.index_select(1, theirs)))
            for some, theirs in zip(candidates.split(_AT_ONCE), owners.split(_AT_ONCE), strict=True)
        ]
        return torch.cat(parts, dim=1)

    def _rest(self, hidden: Tensor) -> Tensor:
        deeper = torch.baddbmm(self.second_bias, hidden.relu(), self.second).relu_()
        return self.level + hidden[..., 0] + (self.last @ deeper.mT)[:, 0]

    def _first(self, inputs: Tensor, columns: slice) -> Tensor:
        """An input of NaN, such as a place that was not logged, counts as the usual one."""
        inside = (inputs.clamp(self.low[columns], self.high[columns]) - self.centre[columns]).nan_to_num_()
        weights = self.first[:, columns] * self.gain[columns, None]
        return torch.bmm(inside.expand(len(weights), -1, -1), weights)

    @property
    def is_zero(self) -> bool:
        return not (self.last.any() or self.first[..., 0].any() or self.first_bias[..., 0].any())

    def uses(self, name: str) -> bool:
        return bool(self.gain[INPUTS.index(name)]) and not self.is_zero


class Response(nn.Module):
    """For each outcome, a network for each of several resamples of the log's readers."""

    usual_likeness: Tensor  # of two news of one logged list
    usual_same_topic: Tensor  # the share of such pairs that have one topic
    slate_seconds: Tensor  # between two slates, where there is no clock
    has_empty_slates: Tensor  # whether the log has slates without a click; if not, they leave no trace

    def __init__(self) -> None:
        super().__init__()
        self.clicks, self.seconds, self.staying, self.returning = (
            ResponseNetwork(RESPONSES) for _ in OUTCOMES
        )
        for name in ("usual_likeness", "usual_same_topic", "slate_seconds", "has_empty_slates"):
            self.register_buffer(name, torch.zeros(()))

    @property
    def count(self) -> int:
        """Of responses that differ."""
        return RESPONSES if any(getattr(self, name).last.any() for name in OUTCOMES) else 1

    def rest_of_list(self, missing: float) -> tuple[float, float, float]:
        """A slate stands for a list that has ``missing`` more news, as like it as logged lists usually are."""
        return float(max(missing, 0)), float(self.usual_likeness), float(self.usual_same_topic)


@torch.no_grad()
def responses(network: ResponseNetwork, inputs: Inputs | np.ndarray) -> np.ndarray:
    """[networks, lists, news] or, for the readers' inputs alone, [networks, readers]."""
    device = network.first.device
    if isinstance(inputs, np.ndarray):
        return (
            torch.cat([network(some) for some in torch.tensor(inputs, device=device).split(8192)], 1)
            .cpu()
            .numpy()
        )
    lists, size = inputs.candidates.shape[:2]
    parts = (
        torch.as_tensor(own, device=device).split(max(1, 16_384 // size))
        for own in (inputs.reader, inputs.candidates)
    )
    found = [
        network(
            reader, candidates.flatten(0, 1), torch.arange(len(reader), device=device).repeat_interleave(size)
        )
        for reader, candidates in zip(*parts, strict=True)
    ]
    return torch.cat(found, 1).view(-1, lists, size).cpu().numpy()
