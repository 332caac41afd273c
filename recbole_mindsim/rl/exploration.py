"""Random places in a slate, with the propensities that off-policy estimates need."""

from collections.abc import Callable

import numpy as np


def explore(
    slates: np.ndarray, pool_size: int, chance: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Fill each place with the first index of ``slates`` that is not yet used or, by ``chance``, any unused one.

    Returns the slates, and the propensity of each place given the places before it.
    """
    if chance == 0:
        return slates, np.ones(slates.shape)

    def draw(place: int, free: np.ndarray, best: np.ndarray, straying: np.ndarray) -> np.ndarray:
        count = len(free)
        which = np.arange(count) * (left := pool_size - place) + rng.integers(left, size=count)
        any_free = np.flatnonzero(free)[which] % pool_size
        return np.where(rng.random(count) < straying, any_free, best)

    return _place_by_place(slates, pool_size, chance, draw)


def chances_of(slates: np.ndarray, wanted: np.ndarray, pool_size: int, chance: float) -> np.ndarray:
    """That ``explore`` turns ``wanted`` into each place of ``slates``, given the places before it."""
    has_repeats = (np.diff(np.sort(wanted), axis=1) == 0).any()
    if chance == 0 and has_repeats:  # such a slate is shown as it is
        return (slates == wanted).astype(float)
    return _place_by_place(wanted, pool_size, chance, lambda place, *_: slates[:, place])[1]


def _place_by_place(
    wanted: np.ndarray, pool_size: int, chance: float, choose: Callable[..., np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The slates that ``choose`` fills, and the chance of each of its picks."""
    rows, free = np.arange(len(wanted)), np.ones((len(wanted), pool_size), bool)
    chosen, chances = np.empty_like(wanted), np.empty(wanted.shape)
    for place in range(wanted.shape[1]):
        is_left = np.take_along_axis(free, wanted, axis=1)
        best = wanted[rows, is_left.argmax(axis=1)]
        straying = np.where(is_left.any(axis=1), chance, 1)  # a slate that repeats indices runs out
        chosen[:, place] = pick = choose(place, free, best, straying)
        if_free = straying / (pool_size - place) + (1 - straying) * (pick == best)
        chances[:, place] = free[rows, pick] * if_free
        free[rows, pick] = False
    return chosen, chances
