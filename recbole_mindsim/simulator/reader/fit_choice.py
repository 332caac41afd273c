"""Fits the choice model, the priors of the hidden states, and the response network for clicks.

The fit has four stages. ``hidden.py`` explains states and hidden logits.

1. The choice model, the priors and the hidden states are fitted together, on whole impressions (``smoothing.py``).
   The shape of the logit's curve is held, or it would bend to make up for the network that is still missing.
2. The later stages use sub-slates, which are random parts of logged impressions. Each first gets the hidden logits that
   earlier events predict (``filtering.py``), so that no state has seen the click that is being predicted. The decision
   to stop and the weights of popularity are fitted to those.
3. The network is trained beside them, with early stopping on the validation days. Without such days it stays at zero.
4. The first stage is repeated beside that network, now with the curve's shape. A simulation draws the hidden states, so
   the decision to stop is then fitted to draws from their posterior. If the user model may overfit, two of the choice
   model's parameters are finally calibrated on the validation days.

``Decisions`` holds what readers did on sub-slates. Its ``number`` is each slate's row among all that were drawn,
``slate`` is each step's slate, and ``owner`` is each candidate's slate. ``score`` has the user model's scores at each
step, and ``first_score`` those before any click. Its ``reader`` and ``inputs`` are the network's inputs for each slate
and for each candidate.

In ``ChoiceModel``, ``sharpness`` multiplies the scores. The logit of stopping is the sum of ``stop_by_state`` on the
user's state, and of the linear ``stop_line`` and the small network ``stop_curve`` on the list's length, the slate's
size and the clicks so far. So the bias of ``stop_line`` sets the overall click-through rate.
"""

import copy
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import LIST_INPUTS, POSITION, TRAFFIC_INPUTS
from recbole_mindsim.features.subslates import SubSlates, best_subslates
from recbole_mindsim.model.layers.response_network import ResponseNetwork
from recbole_mindsim.model.trainer.stage import require_finite
from recbole_mindsim.simulator.reader.choice import (
    BOUND_UNIT,
    POPULARITY_COLUMNS,
    ChoiceModel,
    Decisions,
    position_terms,
)
from recbole_mindsim.simulator.reader.decisions import decisions_on, standard_scores
from recbole_mindsim.simulator.reader.filtered import FilteredStates
from recbole_mindsim.simulator.reader.filtering import filter_states
from recbole_mindsim.simulator.reader.fit_hidden import untrained_hidden_model
from recbole_mindsim.simulator.reader.fit_response import (
    Penalties,
    bootstrap_weights,
    fit_with_early_stopping,
    untrained_network,
)
from recbole_mindsim.simulator.reader.hidden import HiddenModel
from recbole_mindsim.simulator.reader.observations import Observations, Showings, observe, rows_within_budget
from recbole_mindsim.simulator.reader.response import ENSEMBLE_SIZE
from recbole_mindsim.simulator.reader.smoothing import fit_with_states
from recbole_mindsim.simulator.users.interface import UserModel

_MOST_CANDIDATES = 2_000_000
"""If the training days have more candidates than this, a sample of their users is fitted. So it is with validation."""
_SLATES = 30_000
"""The second and the fourth stage use this many sub-slates, and validation uses a third as many."""
_SLATES_PER_IMPRESSION = 3
_MOST_SLATES = 100_000
"""The third stage uses that many sub-slates for each impression, but at least ``_SLATES`` and at most this many."""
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
_LBFGS_STEPS = 100

# These weigh a group lasso on each input's weights, and a ridge penalty on the later layers.
_NETWORK_PENALTIES = Penalties(inputs=0.3, later_layers=0.002)
_NETWORK_LEARNING_RATE = 0.01
_NETWORK_STEPS_PER_ROUND = 200

# These weigh the squared distance of the choice model's parameters from their prior means.
_REPEAT_PRIOR_WEIGHT = 2
_STATE_PRIOR_WEIGHT = 5
_WEAK_PRIOR_WEIGHT = 0.1
_CURVE_PRIOR_WEIGHT = 2
_BOUND_PRIOR_WEIGHT = 0.2
_HIDDEN_PRIOR_WEIGHT = 10
_ATTRIBUTE_PRIOR_WEIGHT = 50
_CALIBRATION_PRIOR_WEIGHT = 25

# The floor and the ceiling of the attraction are expected at these logits.
_PRIOR_FLOOR = -2.0
_PRIOR_CEILING = 3.0
_CERTAINTY_MARGIN = 2.0
"""``certainty`` is expected this far above the effect that would take the usual click-through rate to 1."""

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
        calibrated = copy.deepcopy(choice).requires_grad_(True)
        parameters = _calibrated_parameters(calibrated)
        trained_values = [parameter.detach().clone() for parameter in parameters]

        def prior_penalty() -> Tensor:
            changes = [(new - old).view(-1) for new, old in zip(parameters, trained_values, strict=True)]
            return _CALIBRATION_PRIOR_WEIGHT * torch.cat(changes).square().sum()

        _maximise_posterior(
            calibrated, parameters, self.decisions, response.mean(dim=0), prior_penalty, self.impression_count
        )
        return calibrated

    def calibration(self, model: _ChoiceWithResponse) -> list[Tensor]:
        """Return how far calibration moves each of the model's ``_calibrated_parameters``."""
        calibrated = self.calibrated(model.choice, model.response(self.decisions).detach())
        pairs = zip(_calibrated_parameters(calibrated), _calibrated_parameters(model.choice), strict=True)
        return [(new - old).detach() for new, old in pairs]

    def log_likelihoods(self, model: _ChoiceWithResponse) -> np.ndarray:
        """Return each validation user's log-likelihood after calibration, as a mean over the ensemble members."""
        with torch.no_grad():
            response = model.response(self.decisions)
        choice = self.calibrated(model.choice, response)
        with torch.no_grad():
            step_log_likelihoods = choice.step_log_probabilities(self.decisions, response).mean(dim=0)
        step_users = self.slate_users[self.decisions.slate]
        return np.bincount(step_users, step_log_likelihoods)


@dataclass(frozen=True, eq=False)
class _Cases:
    """Turns logged impressions into the fit's training cases, all with the same scale of scores and the same inputs."""

    user_model: UserModel
    hidden: HiddenModel
    unused: Collection[str]  # the names of the inputs that the fit must ignore
    score_scale: float = 1.0

    def prepared(self, decisions: Decisions) -> Decisions:
        """Return ``decisions`` with scaled scores. Inputs that the choice model must ignore are blanked in place."""
        if TRAFFIC_INPUTS.issubset(self.unused):
            decisions.inputs[:, POPULARITY_COLUMNS] = 0
        # "place" names the input of the position. NaN means that it is unknown, and adds nothing to a logit.
        if "place" in self.unused:
            decisions.inputs[:, POSITION.start] = torch.nan
        return replace(
            decisions,
            score=decisions.score / self.score_scale,
            first_score=decisions.first_score / self.score_scale,
        )

    def prepared_parts(self, parts: list[Observations]) -> list[Observations]:
        """Return ``parts`` with their decisions prepared."""
        return [replace(part, decisions=self.prepared(part.decisions)) for part in parts]

    def observe(
        self, network: ResponseNetwork | None, data: NewsDataset, users: np.ndarray, rng: np.random.Generator
    ) -> list[Observations]:
        """Return the whole impressions of ``data``, prepared. ``users`` has the user of each state, sorted."""
        return self.prepared_parts(observe(self.user_model, self.hidden, network, data, users, rng))

    def decisions_on(self, data: NewsDataset, slates: SubSlates, filtered: FilteredStates) -> Decisions:
        """Return what the readers did on ``slates``, prepared, with the hidden logits that earlier events predict."""
        decisions = self.prepared(decisions_on(self.user_model, data, slates))
        return replace(decisions, hidden=torch.from_numpy(filtered.expected_logits(slates))[:, None])


def fit_clicks(
    user_model: UserModel, data: NewsDataset, rng: np.random.Generator, unused: Collection[str] = ()
) -> tuple[ChoiceModel, HiddenModel, ResponseNetwork]:
    """Fit the choice model, the hidden states' priors and the response network on the training days of ``data``.

    All three are returned frozen. They ignore the inputs that ``unused`` names.
    """
    train = data.only(rows_within_budget(data.part("train"), _MOST_CANDIDATES))
    valid = data.only(rows_within_budget(data.part("valid"), _MOST_CANDIDATES // 4))
    users = np.unique(data.log.user[np.concatenate([train.rows, valid.rows])])
    hidden = untrained_hidden_model(user_model.catalogue, train)
    parts = observe(user_model, hidden, None, train, users, rng)
    # Scores may have any scale, and the optimiser needs one near 1.
    cases = _Cases(user_model, hidden, _unused_inputs(train, unused), _score_scale(parts))
    parts = cases.prepared_parts(parts)
    choice = _untrained_choice(user_model.state_size, parts)
    prior_penalty = _prior_penalty_of(choice, hidden)
    for parameter in (choice.floor, choice.ceiling, choice.certainty):
        parameter.requires_grad_(False)
    posteriors = fit_with_states(parts, choice, hidden, len(users), prior_penalty, rng)
    hidden.requires_grad_(False)
    # If the fit has diverged, this raises an error that names the stage and the setting to lower.
    require_finite(nn.ModuleList([choice, hidden]), stage="choice model's", rate_setting="learning_rate")

    parts += cases.observe(None, valid, users, rng) if len(valid) else []
    filtered = filter_states(parts, choice, hidden, data, users, rng)
    del parts  # the network's training needs their memory
    slates = _draw_subslates(
        user_model, train, min(_MOST_SLATES, max(_SLATES, _SLATES_PER_IMPRESSION * len(train))), rng
    )
    decisions = cases.decisions_on(train, slates, filtered)
    first_slates = decisions.take(decisions.number < _SLATES)
    later_parameters = [*_stop_parameters(choice), choice.popularity_weights]
    _maximise_posterior(choice, later_parameters, first_slates, 0.0, prior_penalty, len(train))
    model = _ChoiceWithResponse(
        choice, untrained_network(decisions.reader, decisions.inputs, cases.unused, rng)
    )

    calibration = [torch.zeros_like(parameter) for parameter in _calibrated_parameters(choice)]
    if len(valid):
        valid_slates = _draw_subslates(user_model, valid, _SLATES // 3, rng)
        valid_decisions = cases.decisions_on(valid, valid_slates, filtered)
        # ``may_overfit`` says that the user model's scores may be more confident on the training days than later.
        validation = _Validation(
            valid_decisions, _user_indices(data, valid_slates), len(valid), user_model.may_overfit
        )
        batch_count = -(-len(slates.rows) // _SLATES_PER_BATCH)
        batches = decisions.split(np.arange(batch_count + 1) * len(slates.rows) // batch_count)
        del decisions  # decisions are large, so each copy is freed as soon as possible
        choice.requires_grad_(False)
        for parameter in later_parameters:
            parameter.requires_grad_(True)
        best = _train_together(
            model, batches, _user_indices(data, slates), len(train), prior_penalty, validation, rng
        )
        del batches
        model.load_state_dict(best.state_dict())
        calibration = validation.calibration(model)

    model.network.requires_grad_(False)
    parts = cases.observe(model.network, train, users, rng)
    choice.requires_grad_(True)
    choice.popularity_weights.requires_grad_(False)  # traffic would compete with states that know the future
    hidden.requires_grad_(True)
    posteriors = fit_with_states(parts, choice, hidden, len(users), prior_penalty, rng, posteriors)
    hidden.requires_grad_(False)
    showings = Showings.of(hidden, hidden.features(user_model.catalogue), data, slates, users)
    showings, _ = showings.between(0, len(first_slates.number))
    drawn_slates = replace(first_slates, hidden=showings.drawn_logits(hidden, *posteriors, rng))
    response = model.response(drawn_slates).mean(dim=0)
    _maximise_posterior(choice, _stop_parameters(choice), drawn_slates, response, prior_penalty, len(train))

    choice.requires_grad_(False)
    for parameter, change in zip(_calibrated_parameters(choice), calibration, strict=True):
        parameter.add_(change)
    choice.sharpness.div_(cases.score_scale)  # from here on, the model is given unscaled scores
    return choice, hidden, model.network


def _stop_parameters(choice: ChoiceModel) -> list[nn.Parameter]:
    """Return the parameters of ``choice`` that decide only whether a reader clicks, and not on what."""
    return [
        choice.stop_by_state,
        choice.elasticity,
        choice.log_link_shape,
        *choice.stop_curve.parameters(),
        *choice.stop_line.parameters(),
    ]


def _calibrated_parameters(choice: ChoiceModel) -> list[nn.Parameter]:
    """Return the weight of the user model's scores, and the parameter that sets the overall click-through rate."""
    return [choice.sharpness, choice.stop_line.bias]


def _user_indices(data: NewsDataset, slates: SubSlates) -> np.ndarray:
    """Return the user of each of ``slates``, numbered from 0."""
    return np.unique(data.log.user[slates.rows], return_inverse=True)[1]


def _unused_inputs(data: NewsDataset, unused: Collection[str]) -> set[str]:
    """Return the names of the inputs that clicks must not depend on: ``unused``, and those that would mislead here.

    An article's traffic says what the logging policy made of it. In a log with positions, the hidden appeal and the
    position explain that, and other policies would give other traffic. In a log without, traffic may be the only sign
    of where an article was placed, so validation decides on it.
    """
    names = set(unused)
    if data.log.clicks_only:
        names |= _UNUSED_IF_CLICKS_ONLY
    positions = data.log.positions
    if (
        positions is not None
        and "place" not in names
        and np.isfinite(positions.take(data.rows).values).mean() > 0.5
    ):
        names |= TRAFFIC_INPUTS
    return names


def _untrained_choice(state_size: int, parts: list[Observations]) -> ChoiceModel:
    """Return the choice model from which the fit on ``parts`` starts. It clicks about as often as their readers did."""
    choice = ChoiceModel(state_size)
    position_inputs = torch.cat([part.decisions.inputs[:, POSITION.start] for part in parts])
    known_inputs = position_inputs[position_inputs.isfinite()]
    click_rate = max(1, sum(part.click_count for part in parts)) / len(position_inputs)
    with torch.no_grad():
        choice.usual_position_terms.copy_(position_terms(known_inputs).mean(dim=1).nan_to_num())
        choice.floor.fill_(_PRIOR_FLOOR / BOUND_UNIT)
        choice.ceiling.fill_(_PRIOR_CEILING / BOUND_UNIT)
        choice.certainty.fill_((_CERTAINTY_MARGIN - np.log(click_rate)) / BOUND_UNIT)
        choice.sharpness.fill_(0.3)
        choice.stop_line.weight.zero_()
        choice.stop_line.bias.fill_(0.5 - np.log(click_rate))
    return choice


def _draw_subslates(
    user_model: UserModel, data: NewsDataset, slate_count: int, rng: np.random.Generator
) -> SubSlates:
    """Draw up to ``slate_count`` sub-slates from the impressions of ``data``."""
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
    return best_subslates(data.log, rows, sizes, keys)


def _score_scale(parts: list[Observations]) -> float:
    """Return the standard deviation of the scores, or 1 if they are practically constant."""
    deviation = float(torch.cat([part.decisions.first_score for part in parts]).std())
    return deviation if deviation > 1e-6 else 1.0


def _prior_penalty_of(choice: ChoiceModel, hidden: HiddenModel) -> Callable[[], Tensor]:
    """Return a function that computes the negative log-prior of the current parameters of both models.

    The two parameters for repeated showings, the floor, the ceiling and ``certainty`` are pulled towards the values
    that they have now. That decides them where the log says little. The other penalised weights are pulled towards
    zero.
    """

    def repeat_parameters() -> Tensor:
        return torch.stack([choice.log_repeat_penalty, choice.log_repeat_power])

    def bounds() -> Tensor:
        return BOUND_UNIT * torch.stack([choice.floor, choice.ceiling, choice.certainty])

    repeat_means = repeat_parameters().detach()
    bound_means = bounds().detach()

    def prior_penalty() -> Tensor:
        weighted_distances = [
            (_REPEAT_PRIOR_WEIGHT, repeat_parameters() - repeat_means),
            (_BOUND_PRIOR_WEIGHT, bounds() - bound_means),
            (_CURVE_PRIOR_WEIGHT, choice.log_link_shape),
            (_STATE_PRIOR_WEIGHT, choice.stop_by_state),
            (_CURVE_PRIOR_WEIGHT, choice.position_weights),
            (_CURVE_PRIOR_WEIGHT, hidden.appeal_by_age),
            (_HIDDEN_PRIOR_WEIGHT, hidden.appeal_by_features),
            (_HIDDEN_PRIOR_WEIGHT, hidden.taste_by_history),
            (_ATTRIBUTE_PRIOR_WEIGHT, hidden.taste_by_attributes),
            (_WEAK_PRIOR_WEIGHT, choice.popularity_weights),
            *((_WEAK_PRIOR_WEIGHT, weights) for weights in choice.stop_curve.parameters()),
        ]
        return torch.stack(
            [weight * distances.square().sum() for weight, distances in weighted_distances]
        ).sum()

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
        parameters, max_iter=_LBFGS_STEPS, tolerance_change=1e-6, line_search_fn="strong_wolfe"
    )

    def loss_with_gradients() -> Tensor:
        penalty = prior_penalty() / case_count
        mean_log_likelihood = (
            choice.step_log_probabilities(decisions, response).mean(dim=0).sum() / slate_count
        )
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
    """Train the choice model and the network together, and return the best version of both.

    ``slate_users`` has the user of every sub-slate in ``batches``, which were drawn from ``impression_count``
    impressions. The ensemble members share one choice model.
    """
    slate_count = len(slate_users)
    case_count = min(impression_count, slate_count)
    user_weights = bootstrap_weights(slate_users.max() + 1, rng)
    slate_weights = user_weights[:, slate_users]  # [members, slates]

    def loss(batch: Decisions) -> Tensor:
        """Return the batch's negative log-likelihood under the bootstrap weights, plus its share of the prior."""
        log_probabilities = model.choice.step_log_probabilities(
            batch, model.response(batch)
        )  # [members, steps]
        step_weights = slate_weights[:, batch.number[batch.slate]]
        log_likelihood = (log_probabilities * step_weights).sum() * case_count / slate_count
        # The likelihood is summed over the members, so the prior counts once for each, spread over the batches.
        return ENSEMBLE_SIZE * prior_penalty() / len(batches) - log_likelihood

    return fit_with_early_stopping(
        model,
        batches,
        case_count,
        loss,
        validation.log_likelihoods,
        _NETWORK_PENALTIES,
        rng,
        _NETWORK_LEARNING_RATE,
        _NETWORK_STEPS_PER_ROUND,
    )
