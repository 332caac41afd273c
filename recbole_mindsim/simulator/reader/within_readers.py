"""Fits the response network of an outcome in which readers have habits: seconds, staying or coming back.

Logs are observational: heavy readers differ from light ones before any policy acts. So each reader has a random
intercept, their *level*. It is integrated out, and may depend on their usual reading (Mundlak, 1978). The network can
then gain only by telling a reader's occasions apart. An *occasion* is one observation of the outcome: a click, a choice
to stay or leave, or the gap after a visit. Each ensemble member is validated on the readers whom its resample left out.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from sklearn.preprocessing import scale
from torch import Tensor, nn

from recbole_mindsim.features.inputs import INPUTS, MEAN_TRAFFIC, READER_INPUTS
from recbole_mindsim.model.layers.response_network import ResponseNetwork
from recbole_mindsim.simulator.reader.fit_response import (
    Penalties,
    bootstrap_weights,
    fit_with_early_stopping,
    untrained_network,
)
from recbole_mindsim.simulator.reader.response import ENSEMBLE_SIZE

MOST_OCCASIONS = 150_000
"""In a log with more occasions than this, a sample of the users is fitted."""

_OCCASIONS_PER_BATCH = 1000
# These weigh a group lasso on each input's weights, and a ridge penalty on the later layers.
_NETWORK_PENALTIES = Penalties(inputs=1.0, later_layers=0.5)
_USUAL_READING_PRIOR_WEIGHT = 5  # on the squares of the weights on a reader's usual reading

# These networks ignore the inputs that cover a reader's whole past, the time away, and the popularity on offer.
# That popularity is the group ``MEAN_TRAFFIC``: the mean of the traffic signals over an impression's candidates.
_ALWAYS_UNUSED = {
    *(name for name in INPUTS if name.endswith(", ever")),
    "hours away",
    *READER_INPUTS[MEAN_TRAFFIC.columns],
}

SumByReader = Callable[[Tensor], Tensor]
"""Sums values [members, occasions, ...] over each reader's occasions, which gives [members, readers, ...]."""

Likelihood = Callable[[Tensor, Tensor, SumByReader], Tensor]
"""Returns the log-likelihood [members, readers] of a batch, with each reader's level integrated out.

Its arguments are the outputs [members, occasions] that are added to the outcome's base model, the rows of those
occasions in ``Occasions``, and the function that sums them by reader.
"""


@dataclass(frozen=True, eq=False)
class Occasions:
    """The training data of one outcome, with a row for each occasion. The ``Likelihood`` holds the outcome itself."""

    user: np.ndarray
    read: np.ndarray  # [occasions, features]: what was read; a user's mean is their *usual reading*
    reader: np.ndarray  # [occasions, READER_INPUTS]: the network's inputs about the reader
    # [occasions, CANDIDATE_INPUTS]: its inputs about the article, or None if the outcome concerns no article
    candidates: np.ndarray | None = None


class _NetworkWithUsualReading(nn.Module):
    """The response network, and each member's linear weights on the usual reading, which serve during the fit only."""

    def __init__(self, network: ResponseNetwork, feature_count: int) -> None:
        super().__init__()
        self.network = network
        self.usual_reading_weights = nn.Parameter(torch.zeros(ENSEMBLE_SIZE, feature_count))


@dataclass(frozen=True, eq=False)
class _Objective:
    """Computes the training loss and the validation likelihood on batches of occasions.

    A batch is a tensor of rows of ``Occasions``, and holds all the occasions of its users.
    """

    likelihood: Likelihood
    batches: list[Tensor]
    user: np.ndarray  # [occasions], numbered from 0
    user_weights: Tensor  # [members, users]: how often each user is in each member's resample
    usual_reading: Tensor  # [occasions, features + 1]
    reader_inputs: Tensor
    candidate_inputs: Tensor | None

    def outputs(self, network: ResponseNetwork, batch: Tensor) -> Tensor:
        """Return the outputs [members, occasions] of ``network`` for a batch."""
        candidate_inputs = None if self.candidate_inputs is None else self.candidate_inputs[batch]
        owners = torch.arange(len(batch))  # an occasion has at most one candidate
        return network.forward(self.reader_inputs[batch], candidate_inputs, owners)

    def loss(self, model: _NetworkWithUsualReading, batch: Tensor, with_network: bool = True) -> Tensor:
        """Return the batch's negative log-likelihood under the bootstrap weights, plus its share of the prior."""
        outputs = self.outputs(model.network, batch) if with_network else 0.0
        log_likelihoods, weights = self._log_likelihoods(model, batch, outputs)
        prior_penalty = _USUAL_READING_PRIOR_WEIGHT * model.usual_reading_weights.square().sum()
        return prior_penalty * len(batch) / len(self.user) - (log_likelihoods * weights).sum()

    @torch.no_grad()
    def out_of_bag_log_likelihoods(self, model: _NetworkWithUsualReading) -> np.ndarray:
        """Return each user's log-likelihood, summed over the members whose resample left that user out."""
        sums = []
        for batch in self.batches:
            log_likelihoods, weights = self._log_likelihoods(model, batch, self.outputs(model.network, batch))
            is_left_out = weights == 0
            sums.append((log_likelihoods * is_left_out).sum(dim=0))
        return torch.cat(sums).numpy()

    def _log_likelihoods(
        self, model: _NetworkWithUsualReading, batch: Tensor, outputs: Tensor | float
    ) -> tuple[Tensor, Tensor]:
        """Return the log-likelihood and the bootstrap weight of each user of a batch, both as [members, users]."""
        batch_users, user_of_occasion = torch.tensor(self.user[batch.numpy()]).unique(return_inverse=True)

        def sum_by_reader(values: Tensor) -> Tensor:
            sums = values.new_zeros(len(values), len(batch_users), *values.shape[2:])
            return sums.index_add(1, user_of_occasion, values)

        reader_effects = model.usual_reading_weights @ self.usual_reading[batch].T
        log_likelihoods = self.likelihood(outputs + reader_effects, batch, sum_by_reader)
        return log_likelihoods, self.user_weights[:, batch_users]


def fit_within_readers(
    occasions: Occasions, likelihood: Likelihood, rng: np.random.Generator, unused: Collection[str] = ()
) -> ResponseNetwork:
    """Fit a response network to ``occasions``, and return it frozen, with a mean output of zero over them.

    The network ignores the inputs that ``unused`` names.
    """
    # Users are renumbered at random, because a batch holds users with consecutive numbers.
    distinct_users, user = np.unique(occasions.user, return_inverse=True)
    user = rng.permutation(len(distinct_users))[user]
    reader_inputs = torch.tensor(occasions.reader)
    candidate_inputs = None if occasions.candidates is None else torch.tensor(occasions.candidates)
    network = untrained_network(reader_inputs, candidate_inputs, {*unused, *_ALWAYS_UNUSED}, rng)
    objective = _Objective(
        likelihood=likelihood,
        batches=_batches_of_whole_users(user),
        user=user,
        user_weights=bootstrap_weights(len(distinct_users), rng),
        usual_reading=_usual_reading(occasions.read, user),
        reader_inputs=reader_inputs,
        candidate_inputs=candidate_inputs,
    )

    model = _NetworkWithUsualReading(network, objective.usual_reading.size(1))
    _fit_usual_reading_weights(model, objective)
    best = fit_with_early_stopping(
        model,
        objective.batches,
        case_count=len(user),  # each occasion is one training case
        loss=partial(objective.loss, model),
        validation_log_likelihood=objective.out_of_bag_log_likelihoods,
        penalties=_NETWORK_PENALTIES,
        rng=rng,
    )
    network = best.network.requires_grad_(False)

    # In a log, a list's length tells one kind of page from another, so the fit controls for it. A simulated slate's
    # size says nothing about the kind of page, so from here on that input is clamped to its mean.
    # A network clamps each input between ``low`` and ``high``, and ``centre`` is the input's mean in training.
    list_length = INPUTS.index("length of the list")
    network.low[list_length] = network.centre[list_length]
    network.high[list_length] = network.centre[list_length]

    outputs = torch.cat([objective.outputs(network, batch) for batch in objective.batches], dim=1)
    network.level -= outputs.mean(dim=1, keepdim=True)  # each member's output bias, not a reader's level
    return network


def _usual_reading(read: np.ndarray, user: np.ndarray) -> Tensor:
    """Return, for each occasion, the standardised mean of ``read`` over its user's occasions, and then a constant 1."""
    occasion_counts = np.bincount(user)
    user_means = np.column_stack([np.bincount(user, feature) / occasion_counts for feature in read.T])
    usual_reading = np.column_stack([scale(user_means[user]), np.ones(len(user))])
    return torch.tensor(usual_reading, dtype=torch.float32)


def _batches_of_whole_users(user: np.ndarray) -> list[Tensor]:
    """Split the occasions into batches of about ``_OCCASIONS_PER_BATCH``, keeping each user's occasions together."""
    batch_of_user = np.cumsum(np.bincount(user)) // _OCCASIONS_PER_BATCH
    batch_of_occasion = batch_of_user[user]
    return [
        torch.tensor(np.flatnonzero(batch_of_occasion == batch)) for batch in np.unique(batch_of_occasion)
    ]


def _fit_usual_reading_weights(model: _NetworkWithUsualReading, objective: _Objective) -> None:
    """Fit only the weights on the usual reading, so that the network gets no credit for what that explains."""
    all_occasions = torch.arange(len(objective.user))
    optimizer = torch.optim.LBFGS([model.usual_reading_weights], max_iter=20, line_search_fn="strong_wolfe")

    def loss_with_gradients() -> Tensor:
        optimizer.zero_grad()
        loss = objective.loss(model, all_occasions, with_network=False) / len(all_occasions)
        loss.backward()
        return loss

    optimizer.step(loss_with_gradients)
