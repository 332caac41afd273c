"""The choice model says which article of a slate a user clicks next, or whether they stop.

It is a nested logit. The user first decides between one more click and stopping. If they click, they pick from the
*open* candidates, those that are not clicked yet, by a softmax. The choice model is fitted after the user model, which
stays frozen, so it changes no ranking.

A candidate's *hidden logit* comes from the hidden states of its article and its reader (``hidden.py``).

``SHARED_SIGNALS`` names an article's age, and its showings and clicks over expected clicks in three recent windows.
They are the first columns of the group ``TRAFFIC`` in a candidate's inputs.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from recbole_mindsim.features.inputs import POSITION, TRAFFIC, position_input
from recbole_mindsim.features.traffic import SHARED_SIGNALS

# These columns of a candidate's inputs hold its age, and how often other readers have clicked and been shown it.
POPULARITY_COLUMNS = slice(TRAFFIC.start, TRAFFIC.start + len(SHARED_SIGNALS))
CHOICE_COLUMNS = slice(POPULARITY_COLUMNS.stop)
"""These first columns of a candidate's inputs hold all that the choice model reads of them."""

_POSITION_KNOTS = position_input(np.array([0, 1, 2, 4, 7, 15])).astype(np.float32)
"""The effect of the position is piecewise linear in its input, and bends at these positions, counted from 0."""
BOUND_UNIT = 10
"""The floor, the ceiling and ``certainty`` are stored in units of this many logits, so that they move far enough."""
_FLOOR_LIMIT_SHARPNESS = 4
"""The floor nears its limit of 0 along a softplus with this factor, which leaves a floor below -1 as it is stored."""
_NO_BOUND = 20.0
"""A floor this many units below 0, and a ceiling or ``certainty`` this many above, change no logit."""
CERTAINTY_SLOPE = 4.0
"""Beyond ``certainty``, a logit rises by this much more for each unit of the sum of its effects."""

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
    owner: Tensor  # the slate that it is on, in ascending order
    inputs: Tensor  # [candidates, CANDIDATE_INPUTS]: the response network's inputs about the candidate
    repeats: Tensor  # how often the user has been shown it before without clicking
    first_score: Tensor  # the user model's score for it before any click
    hidden: Tensor  # [candidates, draws]: its hidden logit, in one draw of the hidden states or in several

    # One entry for each step
    slate: Tensor  # the slate that it is taken on
    state: Tensor  # [steps, state size]: the user's state, from the user model
    progress: Tensor  # [steps, 3]: see the function ``stop_inputs``
    may_stop: Tensor  # 0 where the log would lack the slate had the user stopped here, and else 1

    # One entry for each option
    step: Tensor  # in ascending order
    candidate: Tensor
    score: Tensor  # the user model's score for that candidate at that step
    chosen: Tensor  # 1 if the user clicked that candidate at that step, and otherwise 0

    def take(self, keep_slate: Tensor) -> "Decisions":
        """Return the decisions on the slates for which the mask ``keep_slate`` [slates] is true."""
        return self._take(keep_slate, keep_slate, keep_slate[self.owner])

    def _take_run(self, first: int, stop: int) -> "Decisions":
        """Return the decisions on the slates from ``first`` to before ``stop``. They share the large tables' memory."""
        keep_slate = torch.zeros(len(self.number), dtype=torch.bool)
        keep_slate[first:stop] = True
        candidates = torch.searchsorted(self.owner, torch.tensor([first, stop])).tolist()
        return self._take(keep_slate, slice(first, stop), slice(*candidates))

    def _take(self, keep_slate: Tensor, slates: Tensor | slice, candidates: Tensor | slice) -> "Decisions":
        """Return what ``take`` does. ``slates`` and ``candidates`` select the kept rows of those two tables."""
        keep_candidate = keep_slate[self.owner]
        keep_step = keep_slate[self.slate]
        keep_option = keep_step[self.step]

        new_slate_row = keep_slate.cumsum(0) - 1
        new_candidate_row = keep_candidate.cumsum(0) - 1
        new_step_row = keep_step.cumsum(0) - 1
        return Decisions(
            number=self.number[slates],
            reader=self.reader[slates],
            owner=new_slate_row[self.owner[candidates]],
            inputs=self.inputs[candidates],
            repeats=self.repeats[candidates],
            first_score=self.first_score[candidates],
            hidden=self.hidden[candidates],
            slate=new_slate_row[self.slate[keep_step]],
            state=self.state[keep_step],
            progress=self.progress[keep_step],
            may_stop=self.may_stop[keep_step],
            step=new_step_row[self.step[keep_option]],
            candidate=new_candidate_row[self.candidate[keep_option]],
            score=self.score[keep_option],
            chosen=self.chosen[keep_option],
        )

    def split(self, bounds: np.ndarray) -> list["Decisions"]:
        """Cut the slates into runs. ``bounds`` has the first slate of each run, and then the number of slates.

        Taking a run reads all the decisions, so they are halved again and again.
        """
        if len(bounds) == 2:
            return [self]
        middle = len(bounds) // 2
        first_half = self._take_run(0, bounds[middle])
        second_half = self._take_run(bounds[middle], bounds[-1])
        return first_half.split(bounds[: middle + 1]) + second_half.split(bounds[middle:] - bounds[middle])


class ClickLink(NamedTuple):
    """How the open candidates' logits become the probability of one more click. ``click_log_odds`` explains it."""

    elasticity: float
    shape: float


class _StepLogits(NamedTuple):
    """What the probabilities of a set of steps follow from. Each tensor has a first axis for the draws."""

    options: Tensor  # each option's logit
    totals: Tensor  # for each step, the log-sum-exp of its options' logits
    click_log_odds: Tensor  # for each step, the log-odds of a click against stopping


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


def position_terms(position_inputs: Tensor) -> Tensor:
    """Return the terms [knots, candidates] of the curve of position. With the knots last, this is far slower."""
    return (position_inputs - torch.from_numpy(_POSITION_KNOTS)[:, None]).relu_()


class ChoiceModel(nn.Module):
    """Turns a user model's scores into the probabilities of clicking each open candidate and of stopping.

    A candidate's *attraction* is ``sharpness`` times its score, plus its hidden logit. It levels off at a ``floor`` and
    a ``ceiling``, because some clicks fall on anything, and no article is clicked more often than it is seen. Its logit
    is that attraction, plus the effects of its position and its popularity, minus a penalty for having been ignored
    before. Such effects tend to multiply the probability of a click, and not its odds. The two differ once a click
    is nearly certain, so the logit rises more steeply beyond the level ``certainty``.

    The logit of stopping is linear in the user's state, plus a line and a small network on ``stop_inputs``.
    ``elasticity`` says how strongly better candidates raise the odds of clicking at all.
    """

    usual_position_terms: Tensor  # the mean of ``position_terms`` in the log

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
        self.log_link_shape = nn.Parameter(torch.zeros(()))
        # These two starting values are also the mean of the prior that the fit uses.
        self.log_repeat_penalty = nn.Parameter(torch.tensor(0.5).log())
        self.log_repeat_power = nn.Parameter(torch.tensor(0.8).log())
        self.position_weights = nn.Parameter(torch.zeros(len(_POSITION_KNOTS)))
        self.register_buffer("usual_position_terms", torch.zeros(len(_POSITION_KNOTS)))
        self.floor = nn.Parameter(torch.tensor(-_NO_BOUND))
        self.ceiling = nn.Parameter(torch.tensor(_NO_BOUND))
        self.certainty = nn.Parameter(torch.tensor(_NO_BOUND))

    def popularity_logits(self, features: np.ndarray | Tensor) -> Tensor:
        """Return what an article's age, and other readers' clicks and showings, add to its logit.

        ``features`` is [..., SHARED_SIGNALS].
        """
        return torch.as_tensor(features) @ self.popularity_weights

    def position_effects(self, position_inputs: Tensor) -> Tensor:
        """Return what each position adds to a logit. That is 0 on average, and for an input of NaN."""
        inputs = position_inputs.flatten().contiguous()
        terms = position_terms(inputs.nan_to_num())
        effects = self.position_weights @ terms - self.position_weights @ self.usual_position_terms
        return (effects * ~inputs.isnan()).view_as(position_inputs)

    def repeat_penalties(self, repeats: Tensor) -> Tensor:
        """Return what a candidate's logit loses after it was shown ``repeats`` times without a click."""
        return self.log_repeat_penalty.exp() * repeats ** self.log_repeat_power.exp()

    def bounds(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the floor and the ceiling of the attraction, and the factor by which it is stretched before them.

        The stretch keeps the slope at an attraction of 0 near 1, so moving a bound changes only the curve's shape. The
        floor stays below 0. Above that the stretch grows without limit, and a fit uses it to get round every prior.
        """
        floor = -softplus(-BOUND_UNIT * self.floor, beta=_FLOOR_LIMIT_SHARPNESS)
        ceiling = BOUND_UNIT * self.ceiling
        return floor, ceiling, (1 + floor.exp()) * (1 + (-ceiling).exp())

    def levelled(self, attractions: Tensor) -> Tensor:
        """Return what ``attractions`` add to their logits, once they have levelled off. For 0 that is 0."""
        floor, ceiling, stretch = self.bounds()
        stretched = stretch * attractions
        level_at_zero = softplus(floor) - softplus(-ceiling)
        return stretched + softplus(floor - stretched) - softplus(stretched - ceiling) - level_at_zero

    def offsets(
        self, inputs: Tensor, scores: Tensor, hidden_logits: Tensor, repeats: Tensor, response: Tensor | float
    ) -> Tensor:
        """Return all of each candidate's logit but ``sharpness`` times its score.

        ``inputs`` has a last axis that begins with the ``CHOICE_COLUMNS``. ``scores`` are those before any click, and
        ``response`` is the response network's output.
        """
        effects = self._effects(inputs, scores, hidden_logits, repeats) + response
        logits = effects + CERTAINTY_SLOPE * softplus(effects - BOUND_UNIT * self.certainty)
        return logits - self.sharpness * scores

    def _effects(self, inputs: Tensor, scores: Tensor, hidden_logits: Tensor, repeats: Tensor) -> Tensor:
        """Return the sum of all effects on each candidate, apart from the response network's."""
        shared = self.popularity_logits(inputs[..., POPULARITY_COLUMNS]) - self.repeat_penalties(repeats)
        shared = shared + self.position_effects(inputs[..., POSITION.start])
        return shared + self.levelled(hidden_logits + self.sharpness * scores)

    def hidden_slopes(self, decisions: Decisions, response: Tensor) -> Tensor:
        """Return the derivative [candidates] of each candidate's logit by the first draw of its hidden logit."""
        hidden_logits = decisions.hidden[:, 0]
        floor, ceiling, stretch = self.bounds()
        stretched = stretch * (hidden_logits + self.sharpness * decisions.first_score)
        levelling_slopes = stretch * (1 - (floor - stretched).sigmoid() - (stretched - ceiling).sigmoid())
        effects = self._effects(decisions.inputs, decisions.first_score, hidden_logits, decisions.repeats)
        beyond_certainty = effects + response - BOUND_UNIT * self.certainty
        return levelling_slopes * (1 + CERTAINTY_SLOPE * beyond_certainty.sigmoid())

    def stop_logits(self, states: Tensor, progress: Tensor) -> Tensor:
        """Return the logits [steps] of stopping, given ``states`` [steps, state size] and ``progress`` [steps, 3]."""
        logits = states @ self.stop_by_state.T + self.stop_curve(progress) + self.stop_line(progress)
        return logits[:, 0]

    def click_log_odds(self, totals: Tensor, stop_logits: Tensor) -> Tensor:
        """Return the log-odds of one more click against stopping.

        ``totals`` is the log-sum-exp of the open candidates' logits. At an elasticity of 1, stopping would be just
        one more option of the softmax, and a better slate would gain too few clicks.

        The link is that of Aranda-Ordaz (1981). At a shape of 1 it is the logistic one. Near 0 it is the complementary
        log-log, which suits readers who consider each article on its own.
        """
        linear = self.elasticity * totals - stop_logits + self.log_link_shape
        minus_log_stopping = softplus(linear) / self.log_link_shape.exp() + _TINY
        return minus_log_stopping + (-(-minus_log_stopping).expm1()).log()

    def log_odds_slopes(self, click_probabilities: Tensor) -> Tensor:
        """Return the derivative of ``click_log_odds`` by its ``totals``, where it gives these probabilities."""
        shape = self.log_link_shape.exp()
        probabilities = click_probabilities.clamp(1e-6, 1 - 1e-6)
        return -self.elasticity * (shape * (-probabilities).log1p()).expm1() / (shape * probabilities)

    @property
    def link(self) -> ClickLink:
        """The two parameters of ``click_log_odds``, in the form that compiled code reads."""
        return ClickLink(self.elasticity.item(), self.log_link_shape.exp().item())

    def step_log_probabilities(self, decisions: Decisions, response: Tensor | float = 0.0) -> Tensor:
        """Return the log-probability [draws, steps] of what the user did at each step.

        ``response`` is what the response network adds to each candidate's logit, as [candidates] or with a first axis
        for the draws.
        """
        logits, totals, log_odds = self._step_logits(decisions, response)
        clicked = _sum_by_step(decisions, decisions.chosen.float())
        # A click picks its candidate by the softmax.
        log_picks = _sum_by_step(decisions, logits * decisions.chosen) - clicked * totals
        # Stopping has the log-probability -softplus(log_odds), and clicking has log_odds more than that.
        return log_picks + decisions.may_stop * (clicked * log_odds - softplus(log_odds))

    def step_probabilities(self, decisions: Decisions, response: Tensor) -> tuple[Tensor, Tensor]:
        """Return each option's probability given a click [draws, options], and that of a click [draws, steps]."""
        logits, totals, log_odds = self._step_logits(decisions, response)
        shares = (logits - totals.index_select(-1, decisions.step)).exp()
        return shares, torch.where(decisions.may_stop > 0, log_odds.sigmoid(), 1)

    def _step_logits(self, decisions: Decisions, response: Tensor | float) -> _StepLogits:
        """Return the logits of all options, and the log-odds of clicking at each step."""
        offsets = self.offsets(
            decisions.inputs, decisions.first_score, decisions.hidden.T, decisions.repeats, response
        )
        option_offsets = offsets.index_select(-1, decisions.candidate)
        logits = (option_offsets + self.sharpness * decisions.score).clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT)
        totals = (_sum_by_step(decisions, logits.exp()) + _TINY).log()
        stop_logits = self.stop_logits(decisions.state, decisions.progress)
        return _StepLogits(logits, totals, self.click_log_odds(totals, stop_logits))


def _sum_by_step(decisions: Decisions, values: Tensor) -> Tensor:
    """Sum ``values`` [..., options] over the options of each step, which gives [..., steps]."""
    sums = values.new_zeros(*values.shape[:-1], len(decisions.slate))
    return sums.index_add(-1, decisions.step, values)
