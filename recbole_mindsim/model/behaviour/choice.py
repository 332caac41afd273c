"""The choice model: which news of a slate a user clicks next, or whether they stop.

It is a softmax over the news that is not clicked yet and a *stop* option. It is fitted after the user model,
which stays frozen, so it changes no ranking.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Decisions:
    """What users did on some slates, as steps: one for each click, in some order, and a last one that stops."""

    # One entry for each step
    slate: Tensor  # which slate the step is in
    state: Tensor  # [steps, state size], from the user model
    progress: Tensor  # [steps, 3], see ``progress``
    # One entry for each candidate that is still open at a step
    step: Tensor
    score: Tensor  # from the user model
    popularity: Tensor  # [candidates, 2], its popularity features
    repeats: Tensor  # how often the user has ignored it before
    chosen: Tensor


def progress(list_length: Tensor, slate_size: Tensor, clicks: Tensor) -> Tensor:
    """[steps, 3]: what stopping depends on, the user aside. Short logged lists have far higher click rates."""
    return torch.stack([list_length.log() - 3, slate_size.log() - 2, clicks.log1p()], dim=1)


class ChoiceModel(nn.Module):
    def __init__(self, state_size: int) -> None:
        super().__init__()
        self.stop_by_state = nn.Parameter(torch.zeros(1, state_size))
        self.stop_curve = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
        self.stop_line = nn.Linear(3, 1)
        self.popularity_weights = nn.Parameter(torch.zeros(2))
        self.sharpness = nn.Parameter(torch.ones(()))
        self.log_repeat_penalty = nn.Parameter(torch.tensor(0.5).log())

    def popularity_logits(self, features: np.ndarray | Tensor) -> Tensor:
        """What other readers' recent clicks add to a news's logit, from its popularity ``features`` [..., 2]."""
        return torch.as_tensor(features, device=self.sharpness.device) @ self.popularity_weights

    def offsets(self, popularity_logits: Tensor, repeats: Tensor) -> Tensor:
        """The part of a news's logit that is not the user's taste. Each ignored showing takes a penalty."""
        return popularity_logits - self.log_repeat_penalty.exp() * repeats

    def news_logits(self, scores: Tensor, offsets: Tensor) -> Tensor:
        return torch.addcmul(offsets, scores, self.sharpness)

    def stop_logits(self, states: Tensor, progress: Tensor) -> Tensor:
        return (states @ self.stop_by_state.T + self.stop_curve(progress) + self.stop_line(progress))[:, 0]

    def log_chances(self, decisions: Decisions) -> Tensor:
        """[steps]: the log of the chance of what was done at each step."""
        stop = self.stop_logits(decisions.state, decisions.progress)
        offsets = self.offsets(self.popularity_logits(decisions.popularity), decisions.repeats)
        # Measured from stop, whose own weight is then 1.
        logits = self.news_logits(decisions.score, offsets) - stop[decisions.step]
        odds = torch.zeros_like(stop).index_add(0, decisions.step, logits.clamp(max=60).exp())
        return torch.zeros_like(stop).index_add(0, decisions.step, logits * decisions.chosen) - odds.log1p()
