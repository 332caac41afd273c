"""Chooses a batch of a recommender's trials by Bayesian optimisation.

A Gaussian process predicts each figure from the settings. Each new trial draws one plausible version of every figure
from those, and takes the candidate that then scores best. This is Thompson sampling. Figures are modelled one by one,
because each is smooth, while a score under constraints has a kink just where the best settings lie.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from recbole_mindsim.site.audience import Figures
from recbole_mindsim.studies.tune.space import Space, draw, is_within

_RANDOM_CANDIDATES = 400
_LEADING_TRIALS = 4
"""Each random candidate is also crossed with one of so many best trials, so that many candidates lie near those."""

TrialSettings = dict[str, Any]


def suggest_batch(
    space: Space,
    results: list[tuple[TrialSettings, Figures]],
    score: Callable[[Figures], float],
    count: int,
    rng: np.random.Generator,
) -> list[TrialSettings]:
    """Return the settings of ``count`` new trials, given each finished trial's settings and figures in ``results``.

    Settings are repeated only if no others are found.
    """
    seed = int(rng.integers(2**31))
    drawn = [draw(space, seed, number) for number in range(_RANDOM_CANDIDATES)]
    results = [(settings, figures) for settings, figures in results if is_within(space, settings)]
    if len(results) < 2:
        return drawn[:count]
    tried = [settings for settings, _ in sorted(results, key=lambda result: -score(result[1]))]
    leaders = tried[:_LEADING_TRIALS]
    crossed = [_crossed(settings, leaders[rng.integers(len(leaders))], rng) for settings in drawn]
    candidates = drawn + crossed

    known_points = np.array([_point(space, settings) for settings, _ in results])
    candidate_points = np.array([_point(space, settings) for settings in candidates])
    samples = {}  # for each figure, [count, candidates]
    for name in results[0][1]:
        values = np.array([figures[name] for _, figures in results])
        samples[name] = _posterior_samples(known_points, values, candidate_points, count, rng)

    chosen: list[TrialSettings] = []
    for sample in range(count):
        scores = [
            score({name: float(values[sample, index]) for name, values in samples.items()})
            for index in range(len(candidates))
        ]
        ranked = [candidates[index] for index in np.argsort(scores)[::-1]]
        new_candidates = (settings for settings in ranked if settings not in tried + chosen)
        chosen.append(next(new_candidates, ranked[0]))
    return chosen


def _crossed(first: TrialSettings, second: TrialSettings, rng: np.random.Generator) -> TrialSettings:
    """Return settings that take each value from one of the two, by a fair coin."""
    return {key: first[key] if rng.random() < 0.5 else second[key] for key in first}


def _point(space: Space, settings: TrialSettings) -> list[float]:
    """Return ``settings`` as numbers between 0 and 1: one for each range, and one for each choice of a list."""
    point: list[float] = []
    for key, values in space.items():
        if isinstance(values, list):
            point += [float(choice == settings[key]) for choice in values]
            continue
        ((distribution, bounds),) = values.items()
        numbers = np.array([*bounds, settings[key]], float)
        low, high, value = np.log(numbers) if distribution == "loguniform" else numbers
        point.append((value - low) / (high - low) if high > low else 0)
    return point


def _posterior_samples(
    known_points: np.ndarray, values: np.ndarray, points: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Fit a Gaussian process to the noisy ``values``, and return [count, points] draws of it without the noise."""
    length_scales = np.ones(known_points.shape[1])
    smooth_part = ConstantKernel(1, (0.1, 100)) * Matern(length_scales, (0.1, 20), nu=2.5)
    noise = WhiteKernel(0.01, (1e-4, 1))
    process = GaussianProcessRegressor(smooth_part + noise, normalize_y=True)
    with warnings.catch_warnings():
        # A setting without an effect takes its length scale to the bound, which is no fault.
        warnings.simplefilter("ignore", ConvergenceWarning)
        process.fit(known_points, values)
    process.kernel_ = process.kernel_.k1  # so that predictions leave out the noise
    means, covariance = process.predict(points, return_cov=True)
    return rng.multivariate_normal(means, covariance, count, check_valid="ignore", method="eigh")
