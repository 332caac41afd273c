"""The choice model: which news of a slate a user clicks next, or whether they stop.

It is a nested logit: a softmax over the news that is not clicked yet, against a *stop* option. It is fitted after
the user model, which stays frozen, so it changes no ranking.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from recbole_mindsim.features.inputs import APPEAL
from recbole_mindsim.features.traffic import SHARED_SIGNALS


@dataclass(frozen=True)
class Decisions:
    """What users did on some slates, as steps: one for each click, in some order, and a last one that stops."""

    # One entry for each slate
    number: Tensor  # among the slates that these were made from
    reader: Tensor  # [slates, OF_READER]

    # One entry for each candidate
    owner: Tensor  # its slate
    inputs: Tensor  # [candidates, OF_CANDIDATE]
    repeats: Tensor  # how often the user has ignored it before

    # One entry for each step
    slate: Tensor
    state: Tensor  # [steps, state size], from the user model
    progress: Tensor  # [steps, 3], see ``progress``

    # One entry for each candidate that is still open at a step
    step: Tensor
    candidate: Tensor
    score: Tensor  # from the user model
    chosen: Tensor

    def take(self, slates: Tensor) -> "Decisions":
        """Those for which ``slates`` is true."""
        candidates, steps = slates[self.owner], slates[self.slate]
        entries = steps[self.step]
        slate, candidate, step = (own.cumsum(0) - 1 for own in (slates, candidates, steps))
        return Decisions(
            *(self.number[slates], self.reader[slates]),
            *(slate[self.owner[candidates]], self.inputs[candidates], self.repeats[candidates]),
            *(slate[self.slate[steps]], self.state[steps], self.progress[steps]),
            *(
                step[self.step[entries]],
                candidate[self.candidate[entries]],
                self.score[entries],
                self.chosen[entries],
            ),
        )


def progress(list_length: Tensor, slate_size: Tensor, clicks: Tensor) -> Tensor:
    """[steps, 3]: what stopping depends on, the user aside. Short logged lists have far higher click rates."""
    return torch.stack([list_length.log() - 3, slate_size.log() - 2, clicks.log1p()], dim=1)


class ChoiceModel(nn.Module):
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

    def popularity_logits(self, features: np.ndarray | Tensor) -> Tensor:
        """What other readers' clicks and showings, and its age, add to a news's logit."""
        return torch.as_tensor(features, device=self.sharpness.device) @ self.popularity_weights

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

    def log_chances(self, decisions: Decisions, response: Tensor | float = 0.0) -> Tensor:
        """[..., steps]: the log of the chance of what was done at each. ``response`` is [..., candidates]."""
        stop, step = self.stop_logits(decisions.state, decisions.progress), decisions.step
        appeal = self.popularity_logits(decisions.inputs[:, APPEAL : APPEAL + len(SHARED_SIGNALS)])
        offsets = (self.offsets(appeal, decisions.repeats) + response).index_select(-1, decisions.candidate)
        logits = self.news_logits(decisions.score, offsets).clamp(-60, 60)

        def by_step(values: Tensor) -> Tensor:
            return values.new_zeros(*values.shape[:-1], len(stop)).index_add(-1, step, values)

        totals, clicked = (by_step(logits.exp()) + 1e-30).log(), by_step(decisions.chosen.float())
        odds = self.click_log_odds(totals, stop)
        return by_step(logits * decisions.chosen) + clicked * (odds - totals) - softplus(odds)
