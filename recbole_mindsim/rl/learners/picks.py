"""PPO's policy in compiled code: it draws a slate one *pick* after another, and gives those picks' probabilities.

Each pick is drawn from the softmax of the logits of the candidates that are left. The logits begin as the scores. A
pick then adds a *crowding term* to the logits of its category. In ``crowding_terms`` [users, slate], column k applies
when k earlier picks had that category.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import float32
from torch import Tensor

from recbole_mindsim.core.arrays import aligned
from recbole_mindsim.core.jit import compiled, inlined
from recbole_mindsim.core.maths import MOST_LANES, copy, exp, log
from recbole_mindsim.core.parallel import in_parallel
from recbole_mindsim.core.simd import LANES, highest, load, maximum, total
from recbole_mindsim.core.threads import threads_for

_MIN_USERS_PER_THREAD = 256


class _Policy(NamedTuple):
    """All that decides a batch of users' picks."""

    scores: np.ndarray  # [users, pool]
    crowding_terms: np.ndarray
    categories: np.ndarray  # [users, pool]


class _Pool(NamedTuple):
    """Scratch buffers with an entry for each candidate of one user, padded to whole registers."""

    logits: np.ndarray  # minus infinity for padding, and for a candidate that has been picked
    categories: np.ndarray
    weights: np.ndarray  # in proportion to the probabilities of the next pick
    gradients: np.ndarray


def draw_slates(scores: Tensor, crowding_terms: Tensor, categories: Tensor, explores: bool) -> Tensor:
    """Return slates [users, slate] of indices into the pools. Unless it ``explores``, the highest logit always wins."""
    policy = _policy(scores, crowding_terms, categories)
    uniform_draws = torch.rand(len(scores) if explores else 0, crowding_terms.size(1)).numpy()
    slates = np.empty(crowding_terms.shape, np.int64)
    _for_all_users(_fill_slates, policy, uniform_draws, slates)
    return torch.from_numpy(slates)


class PickLogProbabilities(torch.autograd.Function):
    """Gives the log-probability of each pick of some slates, given the picks before it."""

    @staticmethod
    def forward(
        context: Any, scores: Tensor, crowding_terms: Tensor, categories: Tensor, slates: Tensor
    ) -> Tensor:
        """Return the log-probabilities of the picks of ``slates`` [users, slate]."""
        context.policy = _policy(scores, crowding_terms, categories)
        context.slates = slates.contiguous().numpy()
        log_probabilities = np.empty(slates.shape, np.float32)
        _for_all_users(_fill_log_probabilities, context.policy, context.slates, log_probabilities)
        return torch.from_numpy(log_probabilities)

    @staticmethod
    def backward(context: Any, by_pick: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradient of each argument of ``forward``."""
        policy = context.policy
        by_score = np.empty_like(policy.scores)
        by_term = np.zeros_like(policy.crowding_terms)
        _for_all_users(
            _fill_gradients, policy, context.slates, by_pick.contiguous().numpy(), by_score, by_term
        )
        return torch.from_numpy(by_score), torch.from_numpy(by_term), None, None


def _policy(scores: Tensor, crowding_terms: Tensor, categories: Tensor) -> _Policy:
    """Return the tensors in the form that compiled code takes."""
    tensors = (scores, crowding_terms, categories.int())
    return _Policy(*(tensor.detach().contiguous().numpy() for tensor in tensors))


def _for_all_users(fill: Any, policy: _Policy, *arrays: np.ndarray) -> None:
    """Call ``fill(policy, pool, *arrays, first, last)`` on several threads, each with some users and its own pool."""
    user_count, pool_size = policy.scores.shape
    shape = (pool_size + -pool_size % MOST_LANES,)

    def fill_users(_thread: int, first: int, last: int) -> None:
        pool = _Pool(aligned(shape), aligned(shape, np.int32), aligned(shape), aligned(shape))
        fill(policy, pool, *arrays, first, last)

    in_parallel(fill_users, user_count, threads_for(user_count, _MIN_USERS_PER_THREAD))


@compiled
def _fill_slates(
    policy: _Policy, pool: _Pool, uniform_draws: np.ndarray, slates: np.ndarray, first: int, last: int
) -> None:
    """Draw the ``slates`` of the users in ``range(first, last)``. Without ``uniform_draws``, the picks are greedy."""
    pool_size = policy.scores.shape[1]
    for user in range(first, last):
        _begin_slate(policy, pool, user)
        for position in range(slates.shape[1]):
            if len(uniform_draws):
                slates[user, position] = _draw_pick(pool, pool_size, uniform_draws[user, position])
            else:
                slates[user, position] = _best_pick(pool, pool_size)
            _take_pick(policy, pool, user, slates[user], position)


@compiled
def _fill_log_probabilities(
    policy: _Policy, pool: _Pool, slates: np.ndarray, log_probabilities: np.ndarray, first: int, last: int
) -> None:
    """Write the ``log_probabilities`` of the picks of the users in ``range(first, last)``."""
    for user in range(first, last):
        _begin_slate(policy, pool, user)
        for position, pick in enumerate(slates[user]):
            highest_logit, total_weight = _weigh(pool)
            log_probabilities[user, position] = pool.logits[pick] - highest_logit - log(total_weight)
            _take_pick(policy, pool, user, slates[user], position)


@compiled
def _fill_gradients(
    policy: _Policy,
    pool: _Pool,
    slates: np.ndarray,
    by_pick: np.ndarray,
    by_score: np.ndarray,
    by_term: np.ndarray,
    first: int,
    last: int,
) -> None:
    """Turn the gradients ``by_pick`` into those by the scores and by the crowding terms, which start as zeros.

    ``by_x`` is the loss's gradient with respect to x. A crowding term changes its category's logits only at later
    positions. So its gradient is that category's over the whole slate, less the part up to and including its position.
    """
    gradients = pool.gradients
    for user in range(first, last):
        slate = slates[user]
        _begin_slate(policy, pool, user)
        gradients[:] = 0
        for position, pick in enumerate(slate):
            _, total_weight = _weigh(pool)
            factor = by_pick[user, position] / total_weight
            for candidate in range(len(gradients)):
                gradients[candidate] -= factor * pool.weights[candidate]
            gradients[pick] += by_pick[user, position]
            by_term[user, _term_column(pool, slate, position)] -= _category_gradient(pool, pick)
            _take_pick(policy, pool, user, slate, position)
        for position, pick in enumerate(slate):
            by_term[user, _term_column(pool, slate, position)] += _category_gradient(pool, pick)
        copy(gradients, by_score[user], by_score.shape[1])


@inlined
def _begin_slate(policy: _Policy, pool: _Pool, user: int) -> None:
    """Fill ``pool`` with the candidates of ``user``, before their first pick."""
    pool_size = policy.scores.shape[1]
    copy(policy.scores[user], pool.logits, pool_size)
    copy(policy.categories[user], pool.categories, pool_size)
    pool.logits[pool_size:] = -np.inf


@inlined
def _highest_logit(pool: _Pool) -> float:
    """Return the highest logit of the candidates that are left."""
    best = load(pool.logits, 0, LANES)
    for start in range(LANES, len(pool.logits), LANES):
        best = maximum(best, load(pool.logits, start, LANES))
    return highest(best)


@inlined
def _weigh(pool: _Pool) -> tuple[float, float]:
    """Fill ``pool.weights``, in which the highest logit has a weight of 1. Return that logit and the weights' total."""
    highest_logit = _highest_logit(pool)
    total_weight = float32(0)
    for candidate in range(len(pool.logits)):
        pool.weights[candidate] = exp(pool.logits[candidate] - highest_logit)
        total_weight += pool.weights[candidate]
    return highest_logit, total_weight


@inlined
def _best_pick(pool: _Pool, pool_size: int) -> int:
    """Return the first of the ``pool_size`` candidates that has the highest logit."""
    highest_logit = _highest_logit(pool)
    for candidate, logit in enumerate(pool.logits[:pool_size]):
        if logit == highest_logit:
            return candidate
    return 0  # for logits that are NaN, after training has diverged


@inlined
def _draw_pick(pool: _Pool, pool_size: int, uniform_draw: float) -> int:
    """Draw a candidate by the inverse of the cumulative weights, passing over whole registers of them at first."""
    _, total_weight = _weigh(pool)
    weight_left = uniform_draw * total_weight
    for start in range(0, len(pool.weights), LANES):
        register_weight = total(load(pool.weights, start, LANES))
        if weight_left >= register_weight:
            weight_left -= register_weight
            continue
        for candidate in range(start, min(start + LANES, pool_size)):
            weight_left -= pool.weights[candidate]
            if weight_left < 0:
                return candidate
    return _best_pick(pool, pool_size)  # if rounding has left some weight over


@inlined
def _take_pick(policy: _Policy, pool: _Pool, user: int, slate: np.ndarray, position: int) -> None:
    """Take the pick at ``position`` of ``slate`` out of the pool, and add its crowding term to its category."""
    pick = slate[position]
    category = pool.categories[pick]
    term = policy.crowding_terms[user, _term_column(pool, slate, position)]
    for candidate in range(len(pool.logits)):
        logit = pool.logits[candidate] + term * float32(pool.categories[candidate] == category)
        pool.logits[candidate] = float32(-np.inf) if np.int32(candidate) == np.int32(pick) else logit


@inlined
def _term_column(pool: _Pool, slate: np.ndarray, position: int) -> int:
    """Return how many picks of ``slate`` before ``position`` have the category of the one there."""
    count = 0
    for earlier_pick in slate[:position]:
        count += pool.categories[earlier_pick] == pool.categories[slate[position]]
    return count


@inlined
def _category_gradient(pool: _Pool, pick: int) -> float:
    """Return the sum of ``pool.gradients`` over the category of ``pick``."""
    category = pool.categories[pick]
    gradient = float32(0)
    for candidate in range(len(pool.gradients)):
        gradient += pool.gradients[candidate] * float32(pool.categories[candidate] == category)
    return gradient
