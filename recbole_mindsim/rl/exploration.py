"""Epsilon-greedy exploration at each position of a slate, with the propensities that off-policy estimates need."""

from collections.abc import Callable

import numpy as np

_Picker = Callable[[int, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""A function that returns each user's pick [users] for one position of the slate.

Its arguments are the position, which candidates are unused [users, pool], the greedy picks [users], and the
probabilities of a random pick [users].
"""


def explore(
    slates: np.ndarray, pool_sizes: np.ndarray | int, epsilon: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Put random candidates into some positions of ``slates`` [users, slate], which index the pool.

    With probability ``epsilon``, a position gets a uniformly random unused candidate. Otherwise it gets the first
    index of ``slates`` that is still unused. Return the new slates, and the propensity of each of their picks
    given the picks before it. ``pool_sizes`` has each user's number of candidates, or one number for all. An index
    beyond that is padding, and is replaced.
    """
    if epsilon == 0 and (isinstance(pool_sizes, int) or (slates < pool_sizes[:, None]).all()):
        return slates, np.ones(slates.shape)

    def draw_picks(
        position: int, is_unused: np.ndarray, greedy_picks: np.ndarray, random_probabilities: np.ndarray
    ) -> np.ndarray:
        """Draw for each user either a random unused candidate or the greedy pick."""
        user_count, width = is_unused.shape
        unused_counts = np.broadcast_to(pool_sizes - position, user_count)
        # Each user's unused candidates form a block in one flat list.
        block_starts = np.cumsum(unused_counts) - unused_counts
        drawn = block_starts + rng.integers(pool_sizes - position, size=user_count)
        random_picks = np.flatnonzero(is_unused)[drawn] % width
        return np.where(rng.random(user_count) < random_probabilities, random_picks, greedy_picks)

    return _fill_by_position(slates, pool_sizes, epsilon, draw_picks)


def slate_probabilities(
    slates: np.ndarray, greedy_slates: np.ndarray, pool_size: int, epsilon: float
) -> np.ndarray:
    """Return the probability that ``explore``, given ``greedy_slates``, makes each pick of ``slates``.

    Each probability is conditional on the picks before it. Both inputs and the result are [users, slate].
    """
    has_repeats = (np.diff(np.sort(greedy_slates), axis=1) == 0).any()
    if epsilon == 0 and has_repeats:
        # Without exploration, even a slate that repeats an index is left as it is.
        return (slates == greedy_slates).astype(float)

    def given_picks(position: int, *_: np.ndarray) -> np.ndarray:
        """Return the picks that ``slates`` already has at ``position``, in place of drawing any."""
        return slates[:, position]

    _, propensities = _fill_by_position(greedy_slates, pool_size, epsilon, given_picks)
    return propensities


def _fill_by_position(
    greedy_slates: np.ndarray, pool_sizes: np.ndarray | int, epsilon: float, picker: _Picker
) -> tuple[np.ndarray, np.ndarray]:
    """Fill slates one position at a time with the picks of ``picker``.

    Return the slates, and the probability of each pick under epsilon-greedy exploration around
    ``greedy_slates``. All three are [users, slate].
    """
    users = np.arange(len(greedy_slates))
    width = max(np.max(pool_sizes), greedy_slates.max() + 1)
    is_unused = np.arange(width) < np.broadcast_to(pool_sizes, len(users))[:, None]
    slates = np.empty_like(greedy_slates)
    propensities = np.empty(greedy_slates.shape)
    for position in range(greedy_slates.shape[1]):
        greedy_is_unused = np.take_along_axis(is_unused, greedy_slates, axis=1)
        greedy_picks = greedy_slates[users, greedy_is_unused.argmax(axis=1)]
        # A greedy slate that repeats indices runs out of them, and then the pick is always random.
        random_probabilities = np.where(greedy_is_unused.any(axis=1), epsilon, 1)
        picks = picker(position, is_unused, greedy_picks, random_probabilities)
        slates[:, position] = picks

        as_random_pick = random_probabilities / (pool_sizes - position)
        as_greedy_pick = (1 - random_probabilities) * (picks == greedy_picks)
        propensities[:, position] = np.where(is_unused[users, picks], as_random_pick + as_greedy_pick, 0)
        is_unused[users, picks] = False
    return slates, propensities
