"""Regressions that compare like with like: each group, such as a user, has a level of its own."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit


def logistic(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return expit(logits), expit(logits) * expit(-logits)


def poisson(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.exp(logs), np.exp(logs)


def within_groups(
    features: np.ndarray,
    outcomes: np.ndarray,
    group: np.ndarray,
    offsets: np.ndarray,
    mean_and_variance: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    users: np.ndarray | None = None,
) -> np.ndarray:
    """[2, features]: a regression's weights and their standard errors, with a free level for each group.

    Newton's method, with the levels solved for. The errors count each group as one draw, or each of ``users``,
    who has an entry for each group.
    """
    weights, levels, ridge = np.zeros(features.shape[1]), np.zeros(group.max() + 1), 0.02

    def by_group(values: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(group, column) for column in values.T])

    for _ in range(15):
        means, variances = mean_and_variance(offsets + levels[group] + features @ weights)
        residuals, totals = outcomes - means, np.bincount(group, variances) + ridge
        usual = by_group(features * variances[:, None]) / totals[:, None]
        pulls = np.bincount(group, residuals) - ridge * levels
        slopes = by_group(features * residuals[:, None]) - usual * pulls[:, None]
        curvature = (features.T * variances) @ features - (usual.T * totals) @ usual + np.eye(len(weights))
        step = np.clip(np.linalg.solve(curvature, slopes.sum(axis=0) - weights), -0.5, 0.5)
        weights, levels = weights + step, levels + np.clip(pulls / totals - usual @ step, -1, 1)
        if np.abs(step).max() < 1e-3 and np.abs(pulls / totals).max() < 0.1:
            break
    if users is not None:
        slopes = np.column_stack([np.bincount(users, column) for column in slopes.T])
    inverse = np.linalg.inv(curvature)
    return np.stack(
        [weights, np.sqrt(np.maximum(np.diag(inverse @ slopes.T @ slopes @ inverse), np.diag(inverse)))]
    )
