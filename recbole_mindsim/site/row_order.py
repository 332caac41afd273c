"""Finds out whether a recommender returns its scores in another order than that of the rows which it was given.

A ``merge`` or a sort inside ``score`` does that silently, and the slates then look random. So a fresh copy of the
recommender scores the same made-up candidates in several orders. Scores that belong to their rows move with them.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

_REPEATS = 3
_SHUFFLED_DISAGREEMENT = 0.8
"""Scores that are matched with the wrong rows disagree by about 1. Ties that are broken by order give less."""
_NOISE_MARGIN = 0.15
"""Shuffled rows must disagree by this much more than a second call with the same rows does."""
_CONTENT_FACTOR = 1.25
"""Scores depend on the content if other candidates disagree by more than this multiple of that second call."""


def scores_ignore_their_rows(
    score: Callable[[pd.DataFrame], np.ndarray],
    candidates: pd.DataFrame,
    other_candidates: pd.DataFrame,
    rng: np.random.Generator,
) -> bool:
    """Return whether ``score`` depends on the candidates, and yet its result does not move with their rows.

    Both tables have the same number of rows, with equally many for each ``request``, and differ in their content.
    """
    pool_size = len(candidates) // candidates["request"].nunique()
    rows = np.arange(len(candidates)).reshape(-1, pool_size)
    first_scores = _finite(score(candidates.copy()))
    # This is the mean difference between the scores of two random candidates of one request.
    spread = np.abs(first_scores - first_scores[rng.permuted(rows, axis=1).ravel()]).mean()
    if not spread:
        return False

    def disagreement(table: pd.DataFrame, order: np.ndarray) -> float:
        """Score the rows of ``table`` in ``order``, and return how far the result is from ``first_scores``.

        It is 0 if every row gets its first score again, and about 1 if it gets that of a random other row.
        """
        scores = _finite(score(table.take(order).reset_index(drop=True)))
        return float(np.abs(scores - first_scores[order]).mean() / spread)

    shuffled = []
    repeated = []  # A recommender that explores disagrees with itself even on the same rows.
    for _ in range(_REPEATS):
        shuffled.append(disagreement(candidates, rng.permuted(rows, axis=1).ravel()))
        repeated.append(disagreement(candidates, rows.ravel()))
    beyond_noise = max(repeated) + _NOISE_MARGIN
    if min(shuffled) < max(_SHUFFLED_DISAGREEMENT, beyond_noise):
        return False
    # Scores that ignore the content, such as ``arange``, are as right for one row as for another.
    # The margin is relative, because sorted scores change only a little with the content.
    return disagreement(other_candidates, rows.ravel()) > _CONTENT_FACTOR * max(repeated)


def _finite(scores: np.ndarray) -> np.ndarray:
    """Return ``scores`` with each infinity replaced by a number just beyond the finite ones."""
    finite = scores[np.isfinite(scores)]
    return np.clip(scores, finite.min(initial=0) - 1, finite.max(initial=0) + 1)
