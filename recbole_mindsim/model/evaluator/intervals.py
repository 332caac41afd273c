"""Means and ratios with 95% confidence intervals.

Some intervals of simulated figures also cover the uncertainty of the simulator's fit. A simulator has several response
models, each fitted on a resample of the log, and an episode runs under one of them. An argument named ``responses``
says which.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

_UPPER_QUANTILE = 0.975
"""The quantile at which a two-sided 95% interval ends."""
_TINY = 1e-300
"""Keeps a ratio of variances defined when all of them are zero."""


@dataclass(frozen=True)
class Estimate:
    """A value and the ends of its 95% confidence interval, which are NaN if there is no interval."""

    value: float
    low: float = np.nan
    high: float = np.nan

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "Estimate":
        """Rebuild an estimate from the result of ``json``."""
        return cls(*(np.nan if stored.get(key) is None else stored[key] for key in ("value", "low", "high")))

    def __format__(self, spec: str) -> str:
        if np.isnan(self.low):
            return format(self.value, spec)
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"

    def over(self, other: "Estimate") -> "Estimate":
        """Divide by an independent estimate. The relative margins of error of the two add in quadrature."""
        relative_margin = math.hypot(self._relative_margin(), other._relative_margin())
        value = self.value / (other.value or np.nan)
        if value == 0:
            return Estimate(0, 0, 0)
        return Estimate(value, value * (1 - relative_margin), value * (1 + relative_margin))

    def _relative_margin(self) -> float:
        return (self.high - self.low) / 2 / (self.value or np.nan)

    def as_share(self) -> "Estimate":
        """Return the estimate with its interval clipped to the range from 0 to 1."""
        return Estimate(self.value, *np.clip([self.low, self.high], 0, 1).tolist())

    def json(self) -> dict[str, float | None]:
        """Return the three numbers by name, with None for any that is not finite."""
        return {key: float(value) if np.isfinite(value) else None for key, value in asdict(self).items()}


class _Variance(NamedTuple):
    """One independent source of the variance of an estimate."""

    value: float
    degrees_of_freedom: int


def around(value: float, error: float, freedom: float) -> Estimate:
    """Give ``value`` Student's t interval for the standard ``error`` and the degrees of ``freedom``."""
    margin = stats.t.ppf(_UPPER_QUANTILE, freedom) * error if freedom > 0 else np.nan
    return Estimate(float(value), float(value - margin), float(value + margin))


def mean(values: np.ndarray) -> Estimate:
    """Estimate the mean of independent ``values``."""
    return ratio(values, np.ones(len(values)))


def ratio(totals: np.ndarray, counts: np.ndarray) -> Estimate:
    """Estimate the sum of ``totals`` over the sum of ``counts``, with a standard error by the delta method.

    Each pair of a total and a count comes from one independent unit, such as a user.
    """
    if not counts.sum():
        return Estimate(np.nan)
    value = totals.sum() / counts.sum()
    unit_count = len(totals)
    residuals = totals - value * counts
    standard_error = np.sqrt((residuals**2).sum() * unit_count / max(unit_count - 1, 1)) / counts.sum()
    return around(value, standard_error, unit_count - 1)


def by_user(totals: np.ndarray, users: np.ndarray, counts: np.ndarray | None = None) -> Estimate:
    """Estimate ``ratio`` with users as the independent units, where one user may have several entries.

    Without ``counts``, each entry counts once, which gives the mean of ``totals``.
    """
    user_index = _dense_index(users)
    return ratio(np.bincount(user_index, totals), np.bincount(user_index, counts))


def over_seeds_and_users(values: np.ndarray, users: np.ndarray) -> tuple[Estimate, float]:
    """Return the mean of ``values`` [seeds, impressions], and the two-sided p-value of its being zero.

    Both the seeds and the test users could have been others, so their variances add. ``users`` gives the user of each
    impression, and a user's impressions count as one draw.
    """
    user_index = _dense_index(users)
    user_count = user_index.max() + 1
    seed_count, impression_count = values.shape
    value = values.mean()
    variances = []
    if user_count > 1:
        user_residuals = np.bincount(user_index, values.mean(axis=0) - value) / impression_count
        user_variance = (user_residuals**2).sum() * user_count / (user_count - 1)
        variances.append(_Variance(user_variance, user_count - 1))
        if seed_count > 1:
            seed_variance = values.mean(axis=1).var(ddof=1) / seed_count
            variances.append(_Variance(seed_variance, seed_count - 1))
    return _t_test(value, variances, user_count)


def over_users_and_responses(
    totals: np.ndarray, users: np.ndarray, responses: np.ndarray, counts: np.ndarray | None = None
) -> tuple[Estimate, float]:
    """Return ``by_user`` for simulated episodes, and the two-sided p-value of its being zero.

    All arguments have an entry for each episode. The interval covers the choice of users and the fit of the response
    models. Those were fitted on resamples, so they differ among themselves as much as their mean may from the truth.
    """
    if counts is None:
        counts = np.ones(len(totals))
    if not counts.sum():
        return Estimate(np.nan), 1.0
    value = totals.sum() / counts.sum()
    residuals = totals - value * counts
    user_index = _dense_index(users)
    user_count = user_index.max() + 1
    variances = []
    if user_count > 1:
        user_residuals = np.bincount(user_index, residuals)
        user_variance = (user_residuals**2).sum() / counts.sum() ** 2 * user_count / (user_count - 1)
        variances.append(_Variance(user_variance, user_count - 1))
        response_variance = _response_variance(residuals, counts, responses)
        if response_variance is not None:
            variances.append(response_variance)
    return _t_test(value, variances, user_count)


def _response_variance(residuals: np.ndarray, counts: np.ndarray, responses: np.ndarray) -> _Variance | None:
    """Return the variance that the fit of the response models adds to a ratio, or None if it cannot be estimated.

    The means of the response models also differ because each has only a sample of episodes, so that part is subtracted.
    """
    response_index = _dense_index(responses)
    response_count = response_index.max() + 1
    response_sizes = np.bincount(response_index, counts)
    if response_count < 2 or not response_sizes.all():
        return None
    means = np.bincount(response_index, residuals) / response_sizes
    residuals_within = residuals - means[response_index] * counts
    sampling_variances = np.bincount(response_index, residuals_within**2) / response_sizes**2
    variance_between = max(0, means.var(ddof=1) - sampling_variances.mean())
    # The second term is the error from averaging over only a few response models.
    return _Variance(variance_between * (1 + 1 / response_count), response_count - 1)


def _t_test(value: float, variances: list[_Variance], user_count: int) -> tuple[Estimate, float]:
    """Return the interval of ``value``, and the two-sided p-value of its being zero.

    The ``variances`` are independent, so they add. The degrees of freedom are Welch and Satterthwaite's.
    """
    variance = sum(part.value for part in variances)
    if not variance:
        # Without any spread, a value other than zero is certain, unless a single user is all the evidence.
        p_value = 1.0 if value == 0 or user_count == 1 else 0.0
        return around(value, 0, user_count - 1), p_value
    degrees_of_freedom = variance**2 / sum(part.value**2 / part.degrees_of_freedom for part in variances)
    standard_error = variance**0.5
    p_value = float(2 * stats.t.sf(abs(value) / standard_error, degrees_of_freedom))
    return around(value, standard_error, degrees_of_freedom), p_value


def _dense_index(labels: np.ndarray) -> np.ndarray:
    """Number the distinct ``labels`` from 0 without gaps, and return the number of each entry."""
    _, index = np.unique(labels, return_inverse=True)
    return index


def holm(p_values: dict[str, float]) -> dict[str, float]:
    """Return the p-values after Holm's correction for multiple comparisons, smallest first."""
    names = sorted(p_values, key=p_values.__getitem__)
    scaled = [p_values[name] * (len(names) - rank) for rank, name in enumerate(names)]
    corrected = np.minimum(np.maximum.accumulate(scaled), 1)
    return dict(zip(names, corrected.tolist(), strict=True))


def from_draws(value: float | np.floating, draws: Sequence[float]) -> Estimate:
    """Give ``value`` a percentile interval: the middle 95% of the finite ``draws``, which come from resampling."""
    finite = np.asarray(draws)[np.isfinite(draws)]
    if not len(finite):
        return Estimate(float(value))
    low, high = np.percentile(finite, [2.5, 97.5]).tolist()
    return Estimate(float(value), low, high)


def resamples(users: np.ndarray, rng: np.random.Generator, count: int = 100) -> list[np.ndarray]:
    """Return the indices of all entries, followed by the indices of ``count`` bootstrap resamples.

    ``users`` gives the user of each entry. A resample draws users with replacement, and takes all of their entries.
    """
    user_index = _dense_index(users)
    user_count = user_index.max() + 1
    all_entries = np.arange(len(users))
    draws = rng.multinomial(user_count, np.full(user_count, 1 / user_count), count)
    return [all_entries, *(np.repeat(all_entries, times_drawn[user_index]) for times_drawn in draws)]


def from_jackknife(values: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """Return figures with their intervals by a grouped jackknife, as [..., 3]: the value, the low end and the high end.

    This does the job of ``over_users_and_responses`` for figures that are not ratios of sums. The readers are divided
    into groups, and ``responses`` [groups] gives the response model of each. ``values`` [..., 1 + groups] holds a
    figure for all readers, and then the same figure with each group left out in turn.
    """
    value = values[..., 0]
    leave_one_out = values[..., 1:]
    group_count = len(responses)
    # These are the jackknife's pseudo-values minus their mean. The mask removes rounding errors from constant figures.
    residuals = (group_count - 1) * (leave_one_out.mean(axis=-1, keepdims=True) - leave_one_out)
    varies = np.ptp(leave_one_out, axis=-1, keepdims=True) != 0
    residuals = residuals * varies

    reader_degrees = max(group_count - 1, 1)
    reader_variance = np.square(residuals).sum(axis=-1) / group_count / reader_degrees
    response_count = len(np.unique(responses))
    response_degrees = max(response_count - 1, 1)
    if 1 < response_count < group_count:
        response_variance = _jackknife_response_variance(residuals, responses)
    else:
        response_variance = 0 * value

    # The degrees of freedom are Welch and Satterthwaite's.
    variance = reader_variance + response_variance
    denominator = reader_variance**2 / reader_degrees + response_variance**2 / response_degrees
    degrees_of_freedom = (variance**2 + _TINY) / (denominator + _TINY)
    standard_error = np.sqrt(variance)
    margin = stats.t.ppf(_UPPER_QUANTILE, degrees_of_freedom) * standard_error if group_count > 1 else np.nan
    return np.stack([value, value - margin, value + margin], axis=-1)


def _jackknife_response_variance(residuals: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """Return what ``_response_variance`` does, by a one-way analysis of variance of ``residuals`` [..., groups]."""
    membership = np.equal.outer(responses, np.unique(responses)).astype(float)
    group_count, response_count = membership.shape
    groups_per_response = membership.sum(axis=0)
    means = residuals @ membership / groups_per_response
    variance_within = np.square(residuals - means @ membership.T).sum(axis=-1) / (
        group_count - response_count
    )
    sampling_variance = variance_within * np.mean(1 / groups_per_response)
    variance_between = np.maximum(0, means.var(axis=-1, ddof=1) - sampling_variance)
    return variance_between * (1 + 1 / response_count)
