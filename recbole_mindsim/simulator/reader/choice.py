"""The choice model says which article of a slate a user clicks next, or whether they stop.

It is a nested logit. The user first decides between one more click and stopping. If they click, they pick from the
*open* candidates, those that are not clicked yet, by a softmax. The choice model is fitted after the user model, which
stays frozen, so it changes no ranking.

``SHARED_SIGNALS`` names an article's age, and its showings and clicks over expected clicks in three recent windows.
They are the first columns of the group ``TRAFFIC`` in a candidate's inputs.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from recbole_mindsim.features.inputs import TRAFFIC
from recbole_mindsim.features.traffic import SHARED_SIGNALS

# These columns of a candidate's inputs hold its age, and how often other readers have clicked and been shown it.
POPULARITY_COLUMNS = slice(TRAFFIC.start, TRAFFIC.start + len(SHARED_SIGNALS))

# Subtracting these centres the inputs of stopping on a list of about 20 articles and a slate of about 7.
_TYPICAL_LOG_LIST_LENGTH = 3
_TYPICAL_LOG_SLATE_SIZE = 2

_PROGRESS_SIZE = 3  # the number of columns that ``stop_inputs`` returns
_STOP_CURVE_WIDTH = 8
_LARGEST_LOGIT = 60  # keeps a sum of exponentials finite in float32
_TINY = 1e-30  # keeps the logarithm finite at a step that has no open candidate


@dataclass(frozen=True)
class Decisions:
    """What users did on a set of slates, as steps: one for each click, in any order, and a last one that stops.

    The fields form four flat tables, of slates, candidates, steps and options. An option is a candidate that is still
    open at a step. The tables refer to each other by row number.
    """

    # One entry for each slate
    number: Tensor  # its row among the slates that these decisions were first made from, which ``take`` keeps
    reader: Tensor  # [slates, READER_INPUTS]: the response network's inputs about the reader and the list

    # One entry for each candidate
    owner: Tensor  # the slate that it is on
    inputs: Tensor  # [candidates, CANDIDATE_INPUTS]: the response network's inputs about the candidate
    repeats: Tensor  # how often the user has been shown it before without clicking

    # One entry for each step
    slate: Tensor  # the slate that it is taken on
    state: Tensor  # [steps, state size]: the user's state, from the user model
    progress: Tensor  # [steps, 3]: see the function ``stop_inputs``

    # One entry for each option
    step: Tensor
    candidate: Tensor
    score: Tensor  # the user model's score for that candidate at that step
    chosen: Tensor  # 1 if the user clicked that candidate at that step, and otherwise 0

    def take(self, keep_slate: Tensor) -> "Decisions":
        """Return the decisions on the slates for which the mask ``keep_slate`` [slates] is true."""
        keep_candidate = keep_slate[self.owner]
        keep_step = keep_slate[self.slate]
        keep_option = keep_step[self.step]

        new_slate_row = keep_slate.cumsum(0) - 1
        new_candidate_row = keep_candidate.cumsum(0) - 1
        new_step_row = keep_step.cumsum(0) - 1
        return Decisions(
            number=self.number[keep_slate],
            reader=self.reader[keep_slate],
            owner=new_slate_row[self.owner[keep_candidate]],
            inputs=self.inputs[keep_candidate],
            repeats=self.repeats[keep_candidate],
            slate=new_slate_row[self.slate[keep_step]],
            state=self.state[keep_step],
            progress=self.progress[keep_step],
            step=new_step_row[self.step[keep_option]],
            candidate=new_candidate_row[self.candidate[keep_option]],
            score=self.score[keep_option],
            chosen=self.chosen[keep_option],
        )


def stop_inputs(list_length: Tensor, slate_size: Tensor, clicks: Tensor) -> Tensor:
    """Return the inputs [steps, 3] that stopping depends on, apart from the user's state.

    Each argument is [steps], and ``clicks`` counts the clicks so far on the slate. ``list_length`` is the length of the
    logged list that the slate is part of. It matters because short lists have far higher click-through rates.
    """
    columns = [
        list_length.log() - _TYPICAL_LOG_LIST_LENGTH,
        slate_size.log() - _TYPICAL_LOG_SLATE_SIZE,
        clicks.log1p(),
    ]
    return torch.stack(columns, dim=1)


class ChoiceModel(nn.Module):
    """Turns a user model's scores into the probabilities of clicking each open candidate and of stopping.

    A candidate's logit is ``sharpness`` times its score, plus its popularity, minus a penalty for having been ignored
    before. The logit of stopping is linear in the user's state, plus a line and a small network on ``stop_inputs``.
    ``elasticity`` says how strongly better candidates raise the odds of clicking at all.
    """

    def __init__(self, state_size: int) -> None:
        super().__init__()
        self.stop_by_state = nn.Parameter(torch.zeros(1, state_size))
        self.stop_curve = nn.Sequential(
            nn.Linear(_PROGRESS_SIZE, _STOP_CURVE_WIDTH), nn.Tanh(), nn.Linear(_STOP_CURVE_WIDTH, 1)
        )
        self.stop_line = nn.Linear(_PROGRESS_SIZE, 1)
        self.popularity_weights = nn.Parameter(torch.zeros(len(SHARED_SIGNALS)))
        self.sharpness = nn.Parameter(torch.ones(()))
        self.elasticity = nn.Parameter(torch.ones(()))
        # These two starting values are also the mean of the prior that the fit uses.
        self.log_repeat_penalty = nn.Parameter(torch.tensor(0.5).log())
        self.log_repeat_power = nn.Parameter(torch.tensor(0.8).log())

    def popularity_logits(self, features: np.ndarray | Tensor) -> Tensor:
        """Return what an article's age, and other readers' clicks and showings, add to its logit.

        ``features`` is [..., SHARED_SIGNALS].
        """
        return torch.as_tensor(features, device=self.sharpness.device) @ self.popularity_weights

    def offsets(self, logits: Tensor, repeats: Tensor) -> Tensor:
        """Return ``logits`` less a penalty that grows as a power of ``repeats``.

        ``repeats`` counts how often the user has been shown each candidate before without clicking it.
        """
        return logits - self.log_repeat_penalty.exp() * repeats ** self.log_repeat_power.exp()

    def news_logits(self, scores: Tensor, offsets: Tensor) -> Tensor:
        """Return the candidates' logits, which are ``offsets + sharpness * scores``."""
        return torch.addcmul(offsets, scores, self.sharpness)

    def stop_logits(self, states: Tensor, progress: Tensor) -> Tensor:
        """Return the logits [steps] of stopping, given ``states`` [steps, state size] and ``progress`` [steps, 3]."""
        logits = states @ self.stop_by_state.T + self.stop_curve(progress) + self.stop_line(progress)
        return logits[:, 0]

    def click_log_odds(self, totals: Tensor, stop_logits: Tensor) -> Tensor:
        """Return the log-odds of one more click against stopping.

        ``totals`` is the log-sum-exp of the open candidates' logits. At an elasticity of 1, stopping would be just
        one more option of the softmax, and a better slate would gain too few clicks.
        """
        return self.elasticity * totals - stop_logits

    def step_log_probabilities(self, decisions: Decisions, response: Tensor | float = 0.0) -> Tensor:
        """Return the log-probability [..., steps] of what the user did at each step.

        ``response`` [..., candidates] is what the response network adds to each candidate's logit.
        """
        stop_logits = self.stop_logits(decisions.state, decisions.progress)
        popularity = self.popularity_logits(decisions.inputs[:, POPULARITY_COLUMNS])
        candidate_offsets = self.offsets(popularity, decisions.repeats) + response
        option_offsets = candidate_offsets.index_select(-1, decisions.candidate)
        logits = self.news_logits(decisions.score, option_offsets).clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT)

        def sum_by_step(values: Tensor) -> Tensor:
            """Sum ``values`` [..., options] over the options of each step, which gives [..., steps]."""
            sums = values.new_zeros(*values.shape[:-1], len(stop_logits))
            return sums.index_add(-1, decisions.step, values)

        totals = (sum_by_step(logits.exp()) + _TINY).log()
        clicked = sum_by_step(decisions.chosen.float())
        log_odds = self.click_log_odds(totals, stop_logits)
        chosen_logits = sum_by_step(logits * decisions.chosen)
        # Stopping has the log-probability -softplus(log_odds), and clicking has log_odds more than that.
        # A click also has to pick its candidate, which adds the log-softmax chosen_logits - totals.
        return chosen_logits + clicked * (log_odds - totals) - softplus(log_odds)
