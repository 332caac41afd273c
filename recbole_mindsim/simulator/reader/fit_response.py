"""Trains a response network from zero, for as long as that improves the likelihood of held-out data.

``INPUTS`` names a network's inputs: first ``CANDIDATE_INPUTS``, about one article, and then ``READER_INPUTS``. A
network's ``first``, ``second`` and ``last`` are the weights of its three layers, for all ``ENSEMBLE_SIZE`` members.
"""

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from recbole_mindsim.core.threads import limited_to
from recbole_mindsim.features.inputs import CANDIDATE_INPUTS, GROUPS, INPUTS, LIST_INPUTS
from recbole_mindsim.model.layers.response_network import ResponseNetwork
from recbole_mindsim.simulator.reader.response import ENSEMBLE_SIZE

_ROUNDS = 25
"""Training takes at most this many rounds, and is validated after each."""
_PATIENCE = 3
"""It stops after this many rounds in a row without progress."""

# A round has one step for every ``_CASES_PER_STEP`` training cases, but at least ``_FEWEST_STEPS``.
_CASES_PER_STEP = 100
_FEWEST_STEPS = 20

# A round makes progress if its gain in log-likelihood is above this factor times the best so far, plus this margin.
_PROGRESS_FACTOR = 1.003
_PROGRESS_MARGIN = 3

_REQUIRED_STANDARD_ERRORS = 2
"""A network stays at zero unless its gain is more than this many standard errors."""
_STANDARD_ERRORS_TO_KEEP = 1
_SHARE_OF_GAIN_TO_KEEP = 0.003
"""Groups of inputs are dropped unless that loses more than this many standard errors, or this share of the gain."""

_SMALLEST_RANGE = 1e-4
"""An input whose range is no more than this counts as constant, and is not used."""
_RARE_LIST_SHARE = 0.002
"""A policy can compose lists at will, and the log's rarest compositions teach nothing. So the ``LIST_INPUTS`` are
clamped without this share at each end."""
_LARGEST_SCALED_RANGE = 20
"""An input that seldom moves has a tiny standard deviation, and dividing by that alone would blow it up."""

Model = TypeVar("Model", bound=nn.Module)


class Penalties(NamedTuple):
    """How strongly a network's weights are penalised, in standard errors of a mean over the training cases."""

    inputs: float  # a group lasso on each input's weights in the first layer, which can switch the input off
    later_layers: float  # a ridge penalty on the weights of the other layers


def bootstrap_weights(reader_count: int, rng: np.random.Generator) -> Tensor:
    """Draw how often each reader counts for each ensemble member, as [members, readers], by a Poisson bootstrap."""
    return torch.tensor(rng.poisson(1, (ENSEMBLE_SIZE, reader_count)), dtype=torch.float32)


def untrained_network(
    reader_inputs: Tensor, candidate_inputs: Tensor | None, unused: Collection[str], rng: np.random.Generator
) -> ResponseNetwork:
    """Return a network whose output is zero, with its input ranges and scales taken from these training inputs.

    ``reader_inputs`` is [readers, READER_INPUTS] and ``candidate_inputs`` is [candidates, CANDIDATE_INPUTS]. The
    network ignores the inputs that ``unused`` names, and those that are constant or missing. ``candidate_inputs`` is
    None for an outcome that concerns no single article, such as staying.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**31)))
        network = ResponseNetwork(ENSEMBLE_SIZE)
    network.gain.zero_()  # an input is multiplied by its gain, so each is switched off until its scale is set
    if candidate_inputs is not None:
        _set_input_scales(network, candidate_inputs, first_index=0, unused=unused)
    _set_input_scales(network, reader_inputs, len(CANDIDATE_INPUTS), unused)
    return network.to(reader_inputs.device)


def _set_input_scales(
    network: ResponseNetwork, inputs: Tensor, first_index: int, unused: Collection[str]
) -> None:
    """Set how ``network`` clamps and standardises the columns of ``inputs``, which are ``INPUTS`` from ``first_index``.

    An input is clamped between ``low`` and ``high``. Then ``centre`` is subtracted, and it is multiplied by ``gain``.
    """
    for index, column in enumerate(inputs.T.cpu().numpy(), first_index):
        if INPUTS[index] in unused:
            continue
        values = column[np.isfinite(column)]
        if not len(values):
            continue
        low = float(values.min())
        high = float(values.max())
        if INPUTS[index] in LIST_INPUTS:
            low, high = np.quantile(values, [_RARE_LIST_SHARE, 1 - _RARE_LIST_SHARE]).tolist()
        network.low[index] = low
        network.high[index] = high
        network.centre[index] = float(values.mean(dtype=float))
        if high - low > _SMALLEST_RANGE:
            deviation = float(values.std(dtype=float))
            network.gain[index] = 1 / max(deviation, (high - low) / _LARGEST_SCALED_RANGE)


@contextmanager
def _one_thread_without_denormals() -> Iterator[None]:
    """Set the processor up for many small training steps, which gain nothing from more threads.

    Unused weights decay into denormal numbers, which are many times slower, so those are flushed to zero.
    """
    torch.set_flush_denormal(True)
    try:
        with limited_to(1):
            yield
    finally:
        torch.set_flush_denormal(False)


@_one_thread_without_denormals()
def fit_with_early_stopping(
    model: Model,
    batches: Sequence[Any],
    case_count: int,
    loss: Callable[[Any], Tensor],
    validation_log_likelihood: Callable[[Model], np.ndarray],
    penalties: Penalties,
    rng: np.random.Generator,
    learning_rate: float = 0.005,
    most_steps: int = 120,
) -> Model:
    """Train ``model`` with Adam, and return a copy of it as it was when it did best on held-out readers.

    What is validated and returned is a moving average of the weights. If even the best gain could be noise, the result
    is a copy of the model as it was before training. Otherwise it loses the groups of inputs that it can do without.

    Args:
        model: All of its parameters are trained, in place. It holds one response network, to which ``penalties`` apply.
        batches: The training data. Each batch is passed to ``loss`` as it is.
        case_count: The number of training cases, such as impressions, in all the batches together.
        loss: Returns the loss of ``model`` on a batch, summed over that batch's share of the cases.
        validation_log_likelihood: Returns the log-likelihood of each held-out reader under the model it is given.
        most_steps: The most steps of a round.
    """
    network = _network_in(model)
    initial_model = copy.deepcopy(model)
    initial_log_likelihoods = validation_log_likelihood(model)
    best_model = initial_model
    best_gains = np.zeros_like(initial_log_likelihoods)
    rounds_without_progress = 0

    optimizer = torch.optim.Adam(model.parameters(), learning_rate, fused=True)
    steps_per_round = min(most_steps, max(_FEWEST_STEPS, case_count // _CASES_PER_STEP))
    decay = 1 - 2 / steps_per_round  # the average reaches back about one round
    moving_average: Any = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(decay))
    batch_order = _shuffled_epochs(len(batches), _ROUNDS * steps_per_round, rng)

    for _ in range(_ROUNDS):
        for _ in range(steps_per_round):
            penalty = _weight_penalty(network, penalties)
            optimizer.zero_grad()
            loss_per_case = loss(batches[next(batch_order)]) * len(batches) / case_count
            (loss_per_case + penalty / case_count**0.5).backward()
            optimizer.step()
            moving_average.update_parameters(model)

        gains = validation_log_likelihood(moving_average.module) - initial_log_likelihoods
        if gains.sum() > _PROGRESS_FACTOR * best_gains.sum() + _PROGRESS_MARGIN:
            rounds_without_progress = 0
        else:
            rounds_without_progress += 1
        if gains.sum() > best_gains.sum():
            best_model = copy.deepcopy(moving_average.module)
            best_gains = gains
        if rounds_without_progress == _PATIENCE:
            break
        if rounds_without_progress:
            optimizer.param_groups[0]["lr"] *= 0.5

    if not _is_clear(best_gains, _REQUIRED_STANDARD_ERRORS):
        return initial_model
    return _without_idle_groups(best_model, validation_log_likelihood, initial_log_likelihoods, best_gains)


def _is_clear(gains: np.ndarray, standard_errors: float) -> bool:
    """Return whether the sum of the readers' ``gains`` lies more than this many ``standard_errors`` above zero."""
    return bool(gains.sum() > standard_errors * gains.std() * len(gains) ** 0.5)


def _without_idle_groups(
    model: Model,
    validation_log_likelihood: Callable[[Model], np.ndarray],
    initial_log_likelihoods: np.ndarray,
    gains: np.ndarray,
) -> Model:
    """Return a copy of ``model`` whose network ignores as many groups of inputs as held-out readers do not miss.

    Training raised those readers' ``initial_log_likelihoods`` by ``gains``. The groups are ordered by the size of their
    weights, and a bisection finds how many of the weakest can go. An input is switched off by a ``gain`` of 0.

    Nothing is trained again, so an effect that several groups share shrinks with each that goes. In a small log such a
    loss could pass for noise, which is why its size is limited too.
    """
    network = _network_in(model)
    group_columns = torch.arange(len(INPUTS)).split([len(inputs) for inputs in GROUPS.values()])
    squared_weights = network.first.detach().square().sum(dim=(0, 2)) * (network.gain != 0)
    used_groups = [columns for columns in group_columns if squared_weights[columns].any()]
    used_groups.sort(key=lambda columns: float(squared_weights[columns].sum()))

    smallest_model = model
    droppable = 0  # so many groups are known to be idle
    too_many = len(used_groups) + 1
    while too_many - droppable > 1:
        count = (droppable + too_many) // 2
        smaller_model = copy.deepcopy(model)
        _network_in(smaller_model).gain[torch.cat(used_groups[:count])] = 0
        losses = initial_log_likelihoods + gains - validation_log_likelihood(smaller_model)
        if losses.sum() > _SHARE_OF_GAIN_TO_KEEP * gains.sum() or _is_clear(losses, _STANDARD_ERRORS_TO_KEEP):
            too_many = count
        else:
            droppable = count
            smallest_model = smaller_model
    return smallest_model


def _network_in(model: nn.Module) -> ResponseNetwork:
    """Return the one response network among the parts of ``model``."""
    (network,) = (module for module in model.modules() if isinstance(module, ResponseNetwork))
    return network


def _shuffled_epochs(batch_count: int, step_count: int, rng: np.random.Generator) -> Iterator[int]:
    """Return batch numbers for at least ``step_count`` steps, in a new random order for each pass over the data."""
    epoch_count = step_count // batch_count + 1
    return iter(np.concatenate([rng.permutation(batch_count) for _ in range(epoch_count)]))


def _weight_penalty(network: ResponseNetwork, penalties: Penalties) -> Tensor:
    """Return the penalty on the weights of ``network``, summed over its members."""
    # The small constant keeps the gradient of the square root finite for an input whose weights are all zero.
    # ``first`` is [members, inputs, hidden units], so this is one norm for each input of each member.
    input_norms = (network.first.square().sum(dim=2) + 1e-8).sqrt()
    input_penalty = penalties.inputs * input_norms.sum()
    later_squares = network.second.square().sum() + network.last.square().sum()
    return input_penalty + penalties.later_layers / 2 * later_squares
