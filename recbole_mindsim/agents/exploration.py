"""Random places in a slate, with the propensities that off-policy estimates need."""

import numpy as np


def explore(
    slates: np.ndarray, pool_size: int, chance: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Fill each place with the first index of ``slates`` that is not yet used or, by ``chance``, any unused one.

    Returns the slates, and the propensity of each place given the places before it.
    """
    if chance == 0:
        return slates, np.ones(slates.shape)
    rows, free = np.arange(len(slates)), np.ones((len(slates), pool_size), bool)
    chosen, propensities = np.empty_like(slates), np.empty(slates.shape)
    for place in range(slates.shape[1]):
        wanted = np.take_along_axis(free, slates, axis=1)
        best = slates[rows, wanted.argmax(axis=1)]
        straying = np.where(wanted.any(axis=1), chance, 1)  # a slate that repeats indices runs out
        any_free = free.nonzero()[1].reshape(len(rows), -1)[
            rows, rng.integers(pool_size - place, size=len(rows))
        ]
        chosen[:, place] = pick = np.where(rng.random(len(rows)) < straying, any_free, best)
        propensities[:, place] = straying / (pool_size - place) + (1 - straying) * (pick == best)
        free[rows, pick] = False
    return chosen, propensities


def chances_of(slates: np.ndarray, wanted: np.ndarray, pool_size: int, chance: float) -> np.ndarray:
    """That ``explore`` turns ``wanted`` into each place of ``slates``, given the places before it."""
    if (
        chance == 0 and (np.diff(np.sort(wanted), axis=1) == 0).any()
    ):  # a slate with repeats is shown as it is
        return (slates == wanted).astype(float)
    rows, free, chances = (
        np.arange(len(slates)),
        np.ones((len(slates), pool_size), bool),
        np.empty(slates.shape),
    )
    for place, pick in enumerate(slates.T):
        is_left = np.take_along_axis(free, wanted, axis=1)
        best = wanted[rows, is_left.argmax(axis=1)]
        straying = np.where(is_left.any(axis=1), chance, 1)
        chances[:, place] = free[rows, pick] * (
            straying / (pool_size - place) + (1 - straying) * (pick == best)
        )
        free[rows, pick] = False
    return chances
