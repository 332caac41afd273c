"""Measure how well a simulator orders policies, against their order in the true world."""

import numpy as np
from scipy.stats import kendalltau

from recbole_mindsim.model.evaluator import intervals

BOOTSTRAP_DRAWS = 300


def kendall_tau(simulated: np.ndarray, true: np.ndarray) -> intervals.Estimate:
    """Return Kendall's tau between the policies' mean returns, with a 95% bootstrap interval over users.

    Both arrays are [policies, users], with the policies in the same order. Their users are resampled independently.
    """
    rng = np.random.default_rng(0)
    draws = []
    for _ in range(BOOTSTRAP_DRAWS):
        simulated_means = resampled_means(simulated, rng)
        true_means = resampled_means(true, rng)
        draws.append(kendalltau(simulated_means, true_means).statistic)
    tau = kendalltau(simulated.mean(axis=1), true.mean(axis=1)).statistic
    return intervals.from_draws(tau, draws)


def resampled_means(returns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each policy's mean of ``returns`` [policies, users], over users who are drawn with replacement."""
    user_count = returns.shape[1]
    return returns[:, rng.integers(user_count, size=user_count)].mean(axis=1)
