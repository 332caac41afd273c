"""How many clicks: a *stop* option beside the candidates at each step of the decoder.

The paper ranks and never stops. These weights are fitted after the click model, which stays frozen, so they
change no ranking. They include what a simulator needs beyond the paper's logits: their scale, a penalty on
repeats, and the appeal of news that other readers have just clicked.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Decisions:
    """The decoder's steps on some slates: one for each click, in some order, and a last one that stops."""

    slate: Tensor  # [steps], which slate the step is in
    query: Tensor  # [steps, size]
    situation: Tensor  # [steps, 3], see ``situation``
    # One entry for each candidate that is still open at a step
    step: Tensor
    logit: Tensor
    buzz: Tensor  # [pairs, 2], what other readers have just done with it
    repeats: Tensor  # how often the user has ignored it before
    chosen: Tensor


def situation(list_length: Tensor, slate_size: Tensor, clicks: Tensor) -> Tensor:
    """[steps, 3]. Short logged lists have far higher click rates, so stop is told the list's length."""
    return torch.stack([list_length.log() - 3, slate_size.log() - 2, clicks.log1p()], dim=1)


class StopModel(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.by_user = nn.Linear(size, 1, bias=False)
        self.by_situation = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
        self.linear = nn.Linear(3, 1)
        self.by_buzz = nn.Parameter(torch.zeros(2))
        self.sharpness = nn.Parameter(torch.ones(()))
        self.log_repeat_penalty = nn.Parameter(torch.tensor(0.5).log())
        nn.init.zeros_(self.by_user.weight)

    @property
    def repeat_penalty(self) -> Tensor:
        """What each earlier showing without a click takes from a news's logit."""
        return self.log_repeat_penalty.exp()

    def appeal(self, buzz: np.ndarray) -> np.ndarray:
        """What a news's standing with other readers adds to its logit."""
        return np.asarray(buzz @ self.by_buzz.detach().cpu().numpy())

    def forward(self, query: Tensor, situation: Tensor) -> Tensor:
        """[steps]: the logit of stopping."""
        return (self.by_user(query) + self.by_situation(situation) + self.linear(situation))[:, 0]

    def log_chances(self, decisions: Decisions) -> Tensor:
        """[steps]: the log of the chance of what was done at each step."""
        stop = self(decisions.query, decisions.situation)
        # Measured from stop, whose own weight is then 1.
        logits = self.sharpness * decisions.logit + decisions.buzz @ self.by_buzz
        logits = logits - self.repeat_penalty * decisions.repeats - stop[decisions.step]
        odds = torch.zeros_like(stop).index_add(0, decisions.step, logits.clamp(max=60).exp())
        return torch.zeros_like(stop).index_add(0, decisions.step, logits * decisions.chosen) - odds.log1p()
