"""Fits the choice model and the response network for clicks.

The training cases are sub-slates, which are random parts of logged impressions. The fit has up to three stages:

1. The choice model is fitted alone, with L-BFGS.
2. The choice model and the network are trained together, with early stopping on the validation days.
3. If the user model may overfit, two of the choice model's parameters are calibrated on the validation days.

A log without validation days gets the first stage only.

``Decisions`` holds what readers did on sub-slates. Its ``number`` is each slate's row among all that were drawn,
``slate`` is each step's slate, ``owner`` is each candidate's slate, and ``score`` has the user model's scores. Its
``reader`` and ``inputs`` are the network's inputs for each slate and for each candidate.

In ``ChoiceModel``, ``sharpness`` multiplies the scores. The logit of stopping is the sum of ``stop_by_state`` on the
user's state, and of the linear ``stop_line`` and the small network ``stop_curve`` on the list's length, the slate's
size and the clicks so far. So the bias of ``stop_line`` sets the overall click-through rate.
"""

import copy
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import LIST_INPUTS
from recbole_mindsim.features.subslates import best_subslates
from recbole_mindsim.model.layers.response_network import ResponseNetwork
from recbole_mindsim.model.trainer.stage import require_finite
from recbole_mindsim.simulator.reader.choice import ChoiceModel, Decisions
from recbole_mindsim.simulator.reader.decisions import decisions_on, standard_scores
from recbole_mindsim.simulator.reader.fit_response import (
    Penalties,
    bootstrap_weights,
    fit_with_early_stopping,
    untrained_network,
)
from recbole_mindsim.simulator.reader.response import ENSEMBLE_SIZE
from recbole_mindsim.simulator.users.interface import UserModel

_SLATES = 30_000
"""The first stage uses this many sub-slates, and validation uses a third as many."""
_MOST_SLATES = 100_000
"""The second stage uses one sub-slate for each impression, but at least ``_SLATES`` and at most this many."""
_MOST_SLATES_PER_IMPRESSION = 8
"""A small log gives fewer sub-slates than the numbers above, because of this limit."""

# Most sub-slates have a log-normal size near the ten articles that agents usually show. The rest are whole lists.
_MEDIAN_SLATE_SIZE = 10
_LOG_SLATE_SIZE_DEVIATION = 0.8
_WHOLE_LIST_SHARE = 0.1
_LONGER_THAN_ANY_LIST = 10**6

_SCORE_BIAS_DEVIATION = 2
"""How strongly sub-slates favour high or low scores, in logits for each standard deviation of the scores."""

_SLATES_PER_BATCH = 400
_MOST_PARTS_PER_SPLIT = 16

# These weigh a group lasso on each input's weights, and a ridge penalty on the later layers.
_NETWORK_PENALTIES = Penalties(inputs=0.15, later_layers=0.03)

# These weigh the squared distance of the choice model's parameters from their prior means.
_REPEAT_PRIOR_WEIGHT = 2
_STATE_PRIOR_WEIGHT = 5
_WEAK_PRIOR_WEIGHT = 0.1
_CALIBRATION_PRIOR_WEIGHT = 25

# ``LIST_INPUTS`` are the inputs that depend on which other articles are shown.
_UNUSED_IF_CLICKS_ONLY = LIST_INPUTS | {"read by this reader"}
"""In a log of clicks alone, the unclicked candidates were sampled, so these inputs would only describe the sampling."""


class _ChoiceWithResponse(nn.Module):
    """The choice model and the response network for clicks as one module, so that they can be trained together."""

    def __init__(self, choice: ChoiceModel, network: ResponseNetwork) -> None:
        super().__init__()
        self.choice = choice
        self.network = network

    def response(self, decisions: Decisions) -> Tensor:
        """Return what each ensemble member adds to each candidate's logit, as [members, candidates]."""
        return self.network.forward(decisions.reader, decisions.inputs, decisions.owner)


@dataclass(frozen=True, eq=False)
class _Validation:
    """Sub-slates of the validation days, which stop the training and may calibrate the choice model."""

    decisions: Decisions
    slate_users: np.ndarray  # [slates]: the user of each sub-slate, numbered from 0
    impression_count: int  # of the validation days
    calibrates: bool

    def calibrated(self, choice: ChoiceModel, response: Tensor) -> ChoiceModel:
        """Return a copy of ``choice`` whose click-through rate and ``sharpness`` are refitted to these sub-slates.

        ``response`` [members, candidates] is the network's output for them. If no calibration is wanted, ``choice``
        itself is returned.
        """
        if not self.calibrates:
            return choice
        calibrated = copy.deepcopy(choice)
        parameters = [calibrated.sharpness, calibrated.stop_line.bias]
        trained_values = [parameter.detach().clone() for parameter in parameters]

        def prior_penalty() -> Tensor:
            changes = [(new - old).view(-1) for new, old in zip(parameters, trained_values, strict=True)]
            return _CALIBRATION_PRIOR_WEIGHT * torch.cat(changes).square().sum()

        mean_response = response.mean(dim=0)
        _maximise_posterior(
            calibrated, parameters, self.decisions, mean_response, prior_penalty, self.impression_count
        )
        return calibrated

    def log_likelihoods(self, model: _ChoiceWithResponse) -> np.ndarray:
        """Return each validation user's log-likelihood after calibration, as a mean over the ensemble members."""
        with torch.no_grad():
            response = model.response(self.decisions)
        choice = self.calibrated(model.choice, response)
        with torch.no_grad():
            step_log_likelihoods = choice.step_log_probabilities(self.decisions, response).mean(dim=0)
        step_users = self.slate_users[self.decisions.slate.cpu()]
        return np.bincount(step_users, step_log_likelihoods.cpu())


def fit_clicks(
    user_model: UserModel, data: NewsDataset, rng: np.random.Generator, unused: Collection[str] = ()
) -> tuple[ChoiceModel, ResponseNetwork]:
    """Fit the choice model and the response network on the training days of ``data``, and return both, frozen.

    The network ignores the inputs that ``unused`` names.
    """
    train = data.part("train")
    valid = data.part("valid")
    slate_count = min(_MOST_SLATES, max(_SLATES, len(train)))
    decisions, slate_users = _draw_decisions(user_model, train, slate_count, rng)
    # Scores may have any scale, and the optimiser needs one near 1.
    score_scale = _score_scale(decisions)
    decisions = replace(decisions, score=decisions.score / score_scale)

    choice = ChoiceModel(user_model.state_size).to(user_model.device)
    prior_penalty = _prior_penalty_of(choice)
    first_stage = decisions.take(decisions.number < _SLATES)
    _maximise_posterior(
        choice,
        list(choice.parameters()),
        first_stage,
        response=0.0,
        prior_penalty=prior_penalty,
        impression_count=len(train),
    )
    del first_stage  # decisions are large, so each copy is freed as soon as possible

    if data.log.clicks_only:
        unused = {*unused, *_UNUSED_IF_CLICKS_ONLY}
    model = _ChoiceWithResponse(choice, untrained_network(decisions.reader, decisions.inputs, unused, rng))
    if len(valid):
        validation = _draw_validation(user_model, valid, score_scale, rng)
        batches = _split_into_batches(decisions)
        del decisions
        model = _train_together(model, batches, slate_users, len(train), prior_penalty, validation, rng)

    # If the fit has diverged, this raises an error that names the stage and the setting to lower.
    require_finite(model.choice, stage="choice model's", rate_setting="learning_rate")
    model.requires_grad_(False)
    model.choice.sharpness.div_(score_scale)  # from here on, the model is given unscaled scores
    return model.choice, model.network


def _draw_decisions(
    user_model: UserModel, data: NewsDataset, slate_count: int, rng: np.random.Generator
) -> tuple[Decisions, np.ndarray]:
    """Draw up to ``slate_count`` sub-slates from the impressions of ``data``.

    Returns what the readers did on them, and the user of each sub-slate, numbered from 0.
    """
    slate_count = min(slate_count, _MOST_SLATES_PER_IMPRESSION * len(data))
    rows = np.resize(rng.permutation(data.rows), slate_count)
    is_whole_list = rng.random(slate_count) < _WHOLE_LIST_SHARE
    sizes = np.ceil(_MEDIAN_SLATE_SIZE * rng.lognormal(0, _LOG_SLATE_SIZE_DEVIATION, slate_count))
    sizes[is_whole_list] = _LONGER_THAN_ANY_LIST

    # Policies show better slates than random ones, and worse, so each sub-slate is biased towards high or low scores.
    # Taking the largest keys, with their Gumbel noise, samples from the softmax of the biased scores.
    impressions, impression_of_slate = np.unique(rows, return_inverse=True)
    scores = standard_scores(user_model, data, impressions).take(impression_of_slate)
    biases = rng.normal(0, _SCORE_BIAS_DEVIATION, slate_count)
    keys = biases[scores.owners()] * scores.values + rng.gumbel(size=len(scores.values))
    slates = best_subslates(data.log, rows, sizes, keys)

    _, slate_users = np.unique(data.log.user[rows], return_inverse=True)
    return decisions_on(user_model, data, slates), slate_users


def _draw_validation(
    user_model: UserModel, valid: NewsDataset, score_scale: float, rng: np.random.Generator
) -> _Validation:
    """Draw the sub-slates of the validation days, with their scores scaled as the training scores are."""
    decisions, slate_users = _draw_decisions(user_model, valid, _SLATES // 3, rng)
    decisions = replace(decisions, score=decisions.score / score_scale)
    # ``may_overfit`` says that the user model's scores may be more confident on the training days than later.
    return _Validation(decisions, slate_users, len(valid), calibrates=user_model.may_overfit)


def _score_scale(decisions: Decisions) -> float:
    """Return the standard deviation of the scores, or 1 if they are practically constant."""
    deviation = float(decisions.score.std())
    return deviation if deviation > 1e-6 else 1.0


def _prior_penalty_of(choice: ChoiceModel) -> Callable[[], Tensor]:
    """Return a function that computes the negative log-prior of the current parameters of ``choice``.

    The two parameters for repeated showings are pulled towards the values that they have now. That decides them in a
    log that hardly ever shows an article twice. The other penalised weights are pulled towards zero.
    """

    def repeat_parameters() -> Tensor:
        return torch.stack([choice.log_repeat_penalty, choice.log_repeat_power])

    repeat_means = repeat_parameters().detach()

    def prior_penalty() -> Tensor:
        repeat_penalty = _REPEAT_PRIOR_WEIGHT * (repeat_parameters() - repeat_means).square().sum()
        state_penalty = _STATE_PRIOR_WEIGHT * choice.stop_by_state.square().sum()
        other_weights = (*choice.stop_curve.parameters(), choice.popularity_weights)
        other_penalty = _WEAK_PRIOR_WEIGHT * sum(weight.square().sum() for weight in other_weights)
        return repeat_penalty + state_penalty + other_penalty

    return prior_penalty


def _maximise_posterior(
    choice: ChoiceModel,
    parameters: list[nn.Parameter],
    decisions: Decisions,
    response: Tensor | float,
    prior_penalty: Callable[[], Tensor],
    impression_count: int,
) -> None:
    """Fit these ``parameters`` of ``choice`` in place with L-BFGS, while the network's ``response`` stays fixed.

    Sub-slates of one impression are not independent. So against the prior, the data weigh as ``impression_count``
    cases at most, however many sub-slates each impression gave.
    """
    slate_count = len(decisions.number)
    case_count = min(impression_count, slate_count)
    optimizer = torch.optim.LBFGS(
        parameters, max_iter=100, tolerance_change=1e-6, line_search_fn="strong_wolfe"
    )

    def loss_with_gradients() -> Tensor:
        penalty = prior_penalty() / case_count
        mean_log_likelihood = choice.step_log_probabilities(decisions, response).sum() / slate_count
        loss = penalty - mean_log_likelihood
        optimizer.zero_grad()
        loss.backward(inputs=parameters)
        return loss

    optimizer.step(loss_with_gradients)


def _train_together(
    model: _ChoiceWithResponse,
    batches: list[Decisions],
    slate_users: np.ndarray,
    impression_count: int,
    prior_penalty: Callable[[], Tensor],
    validation: _Validation,
    rng: np.random.Generator,
) -> _ChoiceWithResponse:
    """Train the choice model and the network together, and return the best version of both, calibrated.

    ``slate_users`` has the user of every sub-slate in ``batches``, which were drawn from ``impression_count``
    impressions. The ensemble members share one choice model.
    """
    slate_count = len(slate_users)
    case_count = min(impression_count, slate_count)
    user_weights = bootstrap_weights(slate_users.max() + 1, rng)
    slate_weights = user_weights[:, slate_users].to(model.choice.sharpness.device)  # [members, slates]

    def loss(batch: Decisions) -> Tensor:
        """Return the batch's negative log-likelihood under the bootstrap weights, plus its share of the prior."""
        log_probabilities = model.choice.step_log_probabilities(
            batch, model.response(batch)
        )  # [members, steps]
        step_weights = slate_weights[:, batch.number[batch.slate]]
        log_likelihood = (log_probabilities * step_weights).sum() * case_count / slate_count
        # The likelihood is summed over the members, so the prior counts once for each, spread over the batches.
        return ENSEMBLE_SIZE * prior_penalty() / len(batches) - log_likelihood

    best = fit_with_early_stopping(
        model, model.network, batches, case_count, loss, validation.log_likelihoods, _NETWORK_PENALTIES, rng
    )
    response = best.response(validation.decisions).detach()
    return _ChoiceWithResponse(validation.calibrated(best.choice, response), best.network)


def _split_into_batches(decisions: Decisions) -> list[Decisions]:
    """Split ``decisions`` into batches of about equal size, with at most ``_SLATES_PER_BATCH`` slates each.

    Each call of ``take`` reads all the decisions. So they are split into a few parts, and each part is split again.
    """
    slate_count = len(decisions.number)
    if slate_count <= _SLATES_PER_BATCH:
        return [decisions]
    halvings = math.ceil(math.log2(slate_count / _SLATES_PER_BATCH))
    part_count = min(_MOST_PARTS_PER_SPLIT, 2**halvings)
    part_of_slate = torch.arange(slate_count, device=decisions.number.device) * part_count // slate_count
    batches = []
    for part in range(part_count):
        batches.extend(_split_into_batches(decisions.take(part_of_slate == part)))
    return batches
