"""The choice model: which news of a slate a user clicks next, or whether they stop.

It is a nested logit: a softmax over the news that is not clicked yet, against a *stop* option. It is fitted after
the user model, which stays frozen, so it changes no ranking.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from recbole_mindsim.features.signals import OWN_EFFECTS
from recbole_mindsim.features.traffic import SHARED_SIGNALS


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
    popularity: Tensor  # [candidates, signals], see ``features.traffic.SHARED_SIGNALS``
    effects: Tensor  # [candidates, 3], see ``features.signals.effect_signals``
    repeats: Tensor  # how often the user has ignored it before
    chosen: Tensor


def progress(list_length: Tensor, slate_size: Tensor, clicks: Tensor) -> Tensor:
    """[steps, 3]: what stopping depends on, the user aside. Short logged lists have far higher click rates."""
    return torch.stack([list_length.log() - 3, slate_size.log() - 2, clicks.log1p()], dim=1)


class ChoiceModel(nn.Module):
    effect_estimates: Tensor  # [2, effects]: each estimate, and its standard error
    effect_weights: Tensor  # the estimates that the log shows clearly, and zeros
    usual_likeness: Tensor  # of two news of one logged list

    def __init__(self, state_size: int) -> None:
        super().__init__()
        self.stop_by_state = nn.Parameter(torch.zeros(1, state_size))
        self.stop_curve = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
        self.stop_line = nn.Linear(3, 1)
        self.popularity_weights = nn.Parameter(torch.zeros(len(SHARED_SIGNALS)))
        self.sharpness = nn.Parameter(torch.ones(()))
        self.elasticity = nn.Parameter(torch.ones(()))
        self.log_repeat_penalty = nn.Parameter(torch.tensor(0.5).log())
        self.log_repeat_power = nn.Parameter(torch.tensor(0.8).log())
        self.register_buffer("effect_estimates", torch.zeros(2, len(OWN_EFFECTS)))
        self.register_buffer("effect_weights", torch.zeros(len(OWN_EFFECTS)))
        self.register_buffer("usual_likeness", torch.zeros(()))

    def popularity_logits(self, features: np.ndarray | Tensor) -> Tensor:
        """What other readers' clicks and showings, and its age, add to a news's logit."""
        return torch.as_tensor(features, device=self.sharpness.device) @ self.popularity_weights

    def effect_logits(self, signals: np.ndarray | Tensor) -> Tensor:
        """What having read it, similar news beside it and tiring of its topic take from a news's logit."""
        return torch.as_tensor(signals, device=self.sharpness.device) @ self.effect_weights

    def offsets(self, logits: Tensor, repeats: Tensor) -> Tensor:
        """``logits`` less the penalty for ignored showings, which grows as a power of their number."""
        return logits - self.log_repeat_penalty.exp() * repeats ** self.log_repeat_power.exp()

    def news_logits(self, scores: Tensor, offsets: Tensor) -> Tensor:
        return torch.addcmul(offsets, scores, self.sharpness)

    def stop_logits(self, states: Tensor, progress: Tensor) -> Tensor:
        return (states @ self.stop_by_state.T + self.stop_curve(progress) + self.stop_line(progress))[:, 0]

    def click_log_odds(self, totals: Tensor, stop_logits: Tensor) -> Tensor:
        """Of one more click against stopping. ``totals`` is the log-sum-exp of the open news's logits.

        At an elasticity of 1 stop is one more option of the softmax, and a better slate gains too few clicks.
        """
        return self.elasticity * totals - stop_logits

    def log_chances(self, decisions: Decisions) -> Tensor:
        """[steps]: the log of the chance of what was done at each step."""
        stop, step = self.stop_logits(decisions.state, decisions.progress), decisions.step
        context = self.popularity_logits(decisions.popularity) + self.effect_logits(decisions.effects)
        logits = self.news_logits(decisions.score, self.offsets(context, decisions.repeats)).clamp(-60, 60)

        def by_step(values: Tensor) -> Tensor:
            return torch.zeros_like(stop).index_add(0, step, values)

        totals, clicked = (by_step(logits.exp()) + 1e-30).log(), by_step(decisions.chosen.float())
        odds = self.click_log_odds(totals, stop)
        return by_step(logits * decisions.chosen) + clicked * (odds - totals) - softplus(odds)
