"""Turns the values that a figure took in several replications into a forecast with a 95% interval.

An interval covers four things:

1. The luck of a replication. It shows between two that share a *draw* of the unknowns, and more replications shrink it.
2. What the log leaves open: the hidden states and the response.
3. The constants that the log cannot supply. These two show between draws, and more replications do not shrink them.
4. The model's own error, which no replication shows. Its size was set on worlds whose truth is known, as
   ``docs/trust.md`` describes.
"""

import numpy as np
from scipy import special

LEVEL_ERROR = 0.03
"""The model's error in a mean has this standard deviation, as a share of the mean."""
ERROR_PER_GAIN = 0.1
ERROR_PER_DISTANCE = 0.025
"""Its error in a small relative gain has two independent parts. Their standard deviations are these shares of the gain,
and of the ``slate_distance`` between the two policies."""
_LARGEST_RATIO = 2
"""The first share grows with the ratio of the policy's figure to the baseline's, up to this ratio."""

_UPPER_QUANTILE = 0.975
_LUCK_CONFIDENCE = 0.8
"""The spread between draws is put down to luck only as far as the pairs show that much luck with this confidence."""


def margins(values: np.ndarray, draws: np.ndarray, model_errors: np.ndarray) -> np.ndarray:
    """Return half of the interval's width around the mean of each column of ``values`` [replications, figures].

    ``draws`` numbers each replication's draw of the unknowns from 0, and ``model_errors`` [figures] are standard
    deviations. A figure that is the same in all replications is fixed by the experiment's rules, and so has no error.
    """
    replication_count = len(values)
    sizes = np.bincount(draws)
    draw_count = len(sizes)
    draw_means = (draws == np.arange(draw_count)[:, None]) @ values / sizes[:, None]
    # Without a pair, luck cannot be told from the unknowns, so none of the spread is taken to shrink.
    luck_degrees = max(1, replication_count - draw_count)
    luck_variance = np.square(values - draw_means[draws]).sum(axis=0) / luck_degrees
    # Taking off the estimate itself would often leave nothing of real unknowns, and then too few intervals cover.
    least_luck_variance = luck_variance * luck_degrees / special.chdtri(luck_degrees, 1 - _LUCK_CONFIDENCE)
    unknown = np.maximum(draw_means.var(axis=0, ddof=1) - least_luck_variance * (1 / sizes).mean(), 0)
    variances = luck_variance / replication_count + unknown * (1 + 1 / draw_count)
    from_replications = special.stdtrit(replication_count - 1, _UPPER_QUANTILE) * np.sqrt(variances)
    from_model = special.ndtri(_UPPER_QUANTILE) * model_errors
    return np.where(np.ptp(values, axis=0) == 0, 0, np.hypot(from_replications, from_model))


def gain_errors(gains: np.ndarray, distance: float) -> np.ndarray:
    """Return the standard deviation of the model's error in each of the relative ``gains``.

    A large gain comes from slates far better than the log showed, so a larger share of it is uncertain. A loss of
    nearly everything is nearly certain.
    """
    shares = ERROR_PER_GAIN * np.minimum(np.abs(1 + gains), _LARGEST_RATIO)
    return np.asarray(np.hypot(shares * gains, ERROR_PER_DISTANCE * distance))


def slate_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return how far two policies' slates differ: 0 if they are equal, and 1 if they share no article.

    Both arrays are [..., positions], and hold the slates for the same requests. Requests that either lacks are 0, and
    are left out. Each slate spreads the reader's attention over its articles, in proportion to one over their rank,
    and the result is the mean share of it that would have to move.
    """
    is_shared = first.any(axis=-1) & second.any(axis=-1)
    first = first[is_shared]
    second = second[is_shared]
    attention = 1 / np.arange(1, first.shape[1] + 1)
    attention /= attention.sum()
    moved = np.zeros(len(first))
    for position, share in enumerate(attention):
        share_in_second = (first[:, position, None] == second) @ attention
        moved += np.maximum(share - share_in_second, 0)
    return float(moved.sum() / max(1, len(moved)))
