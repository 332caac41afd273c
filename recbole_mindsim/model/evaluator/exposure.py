"""How widely, and how evenly, a ranker spreads its best places over the news."""

import numpy as np

from recbole_mindsim.data.ragged import Ragged, positions

TOP = 5


def exposure(candidates: Ragged, scores: Ragged) -> dict[str, float]:
    """Over the news that some list offered. Of equal scores, the earlier candidate ranks first."""
    on_top = candidates.sorted_by(-scores.values).values[positions(candidates.lengths) < TOP]
    counts = np.bincount(on_top, minlength=candidates.values.max() + 1)[np.unique(candidates.values)]
    return {f"coverage@{TOP}": float(np.mean(counts > 0)), f"gini@{TOP}": float(gini(counts))}


def gini(counts: np.ndarray) -> np.ndarray:
    """Along the last axis: 0 when all are equal, and near 1 when one has everything."""
    size = counts.shape[-1]
    return np.asarray(np.sort(counts) @ (2.0 * np.arange(size) + 1 - size) / (size * counts.sum(axis=-1)))
