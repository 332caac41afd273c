"""Measures how widely, and how evenly, a ranker spreads its top positions over the articles."""

import numpy as np

from recbole_mindsim.data.ragged import Ragged, positions

TOP = 5
"""An article counts as exposed when it is ranked in one of this many first positions."""


def exposure(candidates: Ragged, scores: Ragged) -> dict[str, float]:
    """Return the share of articles that are ever exposed, and the Gini coefficient of how often they are.

    ``candidates`` holds each impression's article numbers, and ``scores`` their scores. Both figures are over the
    articles that are a candidate at least once. Of equal scores, the earlier candidate ranks first.
    """
    ranked = candidates.sorted_by(-scores.values)
    # ``positions`` gives each value's index within its list, which here is its rank from 0.
    exposed = ranked.values[positions(candidates.lengths) < TOP]
    counts_by_number = np.bincount(exposed, minlength=candidates.values.max() + 1)
    counts = counts_by_number[np.unique(candidates.values)]
    return {f"coverage@{TOP}": float(np.mean(counts > 0)), f"gini@{TOP}": float(gini(counts))}


def gini(counts: np.ndarray) -> np.ndarray:
    """Return the Gini coefficient along the last axis: 0 if all counts are equal, and near 1 if one has everything."""
    size = counts.shape[-1]
    rank_weights = 2.0 * np.arange(size) + 1 - size
    return np.asarray(np.sort(counts) @ rank_weights / (size * counts.sum(axis=-1)))
