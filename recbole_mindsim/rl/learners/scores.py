"""The network that scores each candidate, with its forward and backward pass in compiled code.

Torch would write the hidden layer of every candidate of a batch to memory, and spend most of its time on that. The
compiled loops work on one user at a time, whose hidden layer stays in the processor's cache.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from recbole_mindsim.core.arrays import aligned
from recbole_mindsim.core.jit import compiled, inlined
from recbole_mindsim.core.parallel import in_parallel
from recbole_mindsim.core.simd import load, maximum, store, total, zeros
from recbole_mindsim.core.threads import threads_for
from recbole_mindsim.rl.learners.base import CANDIDATE_FEATURE_COUNT, USER_FEATURE_COUNT, Situation
from recbole_mindsim.simulator.kernel.matmul import NARROW_PANEL, multiply_narrow, packed

_UNITS = 32
_MIN_USERS_PER_THREAD = 256
_USERS_PER_SUM = 64
"""The gradients of so many users are summed by one thread, so that the result does not depend on the threads."""


class Scores(nn.Module):
    """A network that scores each candidate from its features and the user's, with the same weights for all.

    It has one hidden ReLU layer, whose output weights are ``head``, and a linear skip connection, ``direct``,
    from the candidate's features. Both start at zero, so all scores do.
    """

    def __init__(self) -> None:
        super().__init__()
        self.of_candidate = nn.Linear(CANDIDATE_FEATURE_COUNT, _UNITS, bias=False)
        self.of_user = nn.Linear(USER_FEATURE_COUNT, _UNITS)
        self.head = nn.Parameter(torch.zeros(_UNITS))
        self.direct = nn.Parameter(torch.zeros(CANDIDATE_FEATURE_COUNT))

    def forward(self, state: Situation) -> Tensor:
        """Return the score of each candidate, as [..., pool]. The candidates' features get no gradient."""
        features = state.candidates.flatten(0, -3)
        user_terms = self.of_user(state.user).flatten(0, -2)
        scores = _CompiledScores.apply(features, user_terms, self.of_candidate.weight, self.head, self.direct)
        return scores.view(state.candidates.shape[:-1])


class _Inputs(NamedTuple):
    """The arrays that both passes read."""

    features: np.ndarray  # [users, pool, features]
    user_terms: np.ndarray  # [users, units]: what each user adds to the hidden layer before its ReLU
    candidate_layer: np.ndarray  # that layer's weights for the features, ``packed``
    head: np.ndarray
    direct: np.ndarray


class _Gradients(NamedTuple):
    """The gradients of those arrays. The last three have a row for each ``_USERS_PER_SUM`` users."""

    user_terms: np.ndarray
    candidate_layer: np.ndarray  # [sums, features, units]
    head: np.ndarray
    direct: np.ndarray


class _CompiledScores(torch.autograd.Function):
    """Computes ``relu(features @ weight.T + user_terms) @ head + features @ direct``."""

    @staticmethod
    def forward(
        context: Any, features: Tensor, user_terms: Tensor, weight: Tensor, head: Tensor, direct: Tensor
    ) -> Tensor:
        """Return the scores [users, pool]."""
        layer = packed(weight, torch.zeros(_UNITS), NARROW_PANEL)
        tensors = (features, user_terms, layer, head, direct)
        inputs = context.inputs = _Inputs(*(tensor.detach().contiguous().numpy() for tensor in tensors))
        user_count, pool_size, _ = features.shape
        scores = np.empty((user_count, pool_size), np.float32)

        def score_users(_thread: int, first: int, last: int) -> None:
            _fill_scores(inputs, aligned((pool_size, _UNITS)), scores, first, last)

        in_parallel(score_users, user_count, threads_for(user_count, _MIN_USERS_PER_THREAD))
        return torch.from_numpy(scores)

    @staticmethod
    def backward(context: Any, score_gradients: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradient of each argument of ``forward``."""
        user_count, pool_size = score_gradients.shape
        by_score = score_gradients.contiguous().numpy()
        sum_count = -(-user_count // _USERS_PER_SUM)
        gradients = _Gradients(
            user_terms=aligned((user_count, _UNITS)),
            candidate_layer=aligned((sum_count, CANDIDATE_FEATURE_COUNT, _UNITS)),
            head=aligned((sum_count, _UNITS)),
            direct=aligned((sum_count, CANDIDATE_FEATURE_COUNT)),
        )

        def fill_sums(_thread: int, first: int, last: int) -> None:
            users = (first * _USERS_PER_SUM, min(last * _USERS_PER_SUM, user_count))
            _add_gradients(context.inputs, aligned((pool_size, _UNITS)), by_score, gradients, *users)

        in_parallel(fill_sums, sum_count, threads_for(user_count, _MIN_USERS_PER_THREAD))
        user_terms, layer, head, direct = map(torch.from_numpy, gradients)
        return None, user_terms, layer.sum(dim=0).T, head.sum(dim=0), direct.sum(dim=0)


@compiled
def _fill_scores(inputs: _Inputs, hidden: np.ndarray, scores: np.ndarray, first: int, last: int) -> None:
    """Write the ``scores`` of the users in ``range(first, last)``. ``hidden`` [pool, units] is scratch."""
    head = load(inputs.head, 0, _UNITS)
    direct = load(inputs.direct, 0, CANDIDATE_FEATURE_COUNT)
    for user in range(first, last):
        features = inputs.features[user]
        user_term = load(inputs.user_terms[user], 0, _UNITS)
        multiply_narrow(features, range(CANDIDATE_FEATURE_COUNT), inputs.candidate_layer, hidden, len(hidden))
        for candidate in range(len(hidden)):
            activations = maximum(load(hidden[candidate], 0, _UNITS) + user_term, 0)
            direct_term = total(direct * load(features[candidate], 0, direct))
            scores[user, candidate] = total(head * activations) + direct_term


@compiled
def _add_gradients(
    inputs: _Inputs, hidden: np.ndarray, by_score: np.ndarray, gradients: _Gradients, first: int, last: int
) -> None:
    """Add to ``gradients`` what the users in ``range(first, last)`` contribute, given the gradients ``by_score``."""
    head = load(inputs.head, 0, _UNITS)
    for user in range(first, last):
        features = inputs.features[user]
        user_term = load(inputs.user_terms[user], 0, _UNITS)
        multiply_narrow(features, range(CANDIDATE_FEATURE_COUNT), inputs.candidate_layer, hidden, len(hidden))

        row = user // _USERS_PER_SUM
        by_head = load(gradients.head[row], 0, _UNITS)
        by_direct = load(gradients.direct[row], 0, CANDIDATE_FEATURE_COUNT)
        by_user_term = zeros(_UNITS)
        for candidate in range(len(hidden)):
            activations = maximum(load(hidden[candidate], 0, _UNITS) + user_term, 0)
            by_head += by_score[user, candidate] * activations
            by_direct += by_score[user, candidate] * load(features[candidate], 0, by_direct)
            by_hidden = by_score[user, candidate] * head * (activations > 0)
            by_user_term += by_hidden
            store(hidden[candidate], 0, by_hidden)
        store(gradients.head[row], 0, by_head)
        store(gradients.direct[row], 0, by_direct)
        store(gradients.user_terms[user], 0, by_user_term)
        _add_outer_products(features, hidden, gradients.candidate_layer[row])


@inlined
def _add_outer_products(features: np.ndarray, by_hidden: np.ndarray, sums: np.ndarray) -> None:
    """Add ``features.T @ by_hidden`` to ``sums`` [features, units].

    It takes three features at a time, so that no addition has to wait for the one before it.
    """
    for start in range(0, CANDIDATE_FEATURE_COUNT, 3):
        # If fewer than three are left, the last one is done again with the same result.
        middle = min(start + 1, CANDIDATE_FEATURE_COUNT - 1)
        end = min(start + 2, CANDIDATE_FEATURE_COUNT - 1)
        first = load(sums[start], 0, _UNITS)
        second = load(sums[middle], 0, _UNITS)
        third = load(sums[end], 0, _UNITS)
        for candidate in range(len(features)):
            gradient = load(by_hidden[candidate], 0, _UNITS)
            first += features[candidate, start] * gradient
            second += features[candidate, middle] * gradient
            third += features[candidate, end] * gradient
        store(sums[start], 0, first)
        store(sums[middle], 0, second)
        store(sums[end], 0, third)
