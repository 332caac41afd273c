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
from scipy import special

_UPPER_QUANTILE = 0.975
"""The quantile at which a two-sided 95% interval ends."""


@dataclass(frozen=True)
class Estimate:
    """A value and the ends of its 95% confidence interval, which are NaN if there is no interval."""

    value: float
    low: float = np.nan
    high: float = np.nan

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "Estimate":
        """Rebuild an estimate from the dictionary that the method ``json`` returned."""
        return cls(*(np.nan if stored.get(key) is None else stored[key] for key in ("value", "low", "high")))

    def __format__(self, spec: str) -> str:
        """Return ``value [low, high]`` with each number formatted by ``spec``, or the value if it has no interval."""
        if np.isnan(self.low):
            return format(self.value, spec)
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"

    def over(self, other: "Estimate") -> "Estimate":
        """Return this estimate divided by the independent estimate ``other``, with an interval by the delta method."""
        denominator = other.value or np.nan
        value = self.value / denominator
        margin = math.hypot(self.margin, value * other.margin) / abs(denominator)
        return Estimate(value, value - margin, value + margin)

    @property
    def margin(self) -> float:
        """This is half of the interval's width."""
        return (self.high - self.low) / 2

    def clipped_to_unit_interval(self) -> "Estimate":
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
    """Return ``value`` with Student's t interval, given its standard ``error`` and the degrees of ``freedom``.

    Without any degree of freedom, the ends of the interval are NaN.
    """
    margin = special.stdtrit(freedom, _UPPER_QUANTILE) * error if freedom > 0 else np.nan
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

    ``totals``, ``users`` and ``counts`` have one value for each entry, and ``users`` says whose entry it is.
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
    models. Each of those was fitted on a resample of the log, so their spread estimates the error of the fit.
    """
    if counts is None:
        counts = np.ones(len(totals))
    if not counts.sum():
        return Estimate(np.nan), 1.0
    value = totals.sum() / counts.sum()
    influences = (totals - value * counts) / counts.sum()
    return _from_influences(value, influences, Cells(counts, users, responses))


class Cells(NamedTuple):
    """The parts into which simulated readers are divided for an interval. Each array has an entry for each part."""

    sizes: np.ndarray  # the part's weight in the figure, such as its number of readers
    users: np.ndarray  # the user or the group of users; parts that share one count as one draw
    responses: np.ndarray  # the response model that the part's readers had


def _from_influences(value: float, influences: np.ndarray, cells: Cells) -> tuple[Estimate, float]:
    """Return the estimate of the figure ``value``, and the two-sided p-value of its being zero.

    ``influences`` [cells] says how much each cell moves the figure, and sums to zero.
    """
    user_influences = np.bincount(_dense_index(cells.users), influences)
    user_count = len(user_influences)
    variances = []
    if user_count > 1:
        user_variance = (user_influences**2).sum() * user_count / (user_count - 1)
        variances.append(_Variance(user_variance, user_count - 1))
        response_variance = _response_variance(influences, cells)
        if response_variance is not None:
            variances.append(response_variance)
    return _t_test(value, variances, user_count)


def _response_variance(influences: np.ndarray, cells: Cells) -> _Variance | None:
    """Return the variance that the fit of the response models adds to a figure, or None if it cannot be estimated.

    The response models' figures also differ because each has only a sample of readers, so that part is subtracted.
    ``influences`` is as in ``_from_influences``.
    """
    response_index = _dense_index(cells.responses)
    shares = cells.sizes / cells.sizes.sum()
    response_shares = np.bincount(response_index, shares)
    response_count = len(response_shares)
    cell_count = len(shares)
    if not (1 < response_count < cell_count and response_shares.all()):
        return None
    deviations = np.bincount(response_index, influences) / response_shares  # of each response model's figure
    residuals = influences - deviations[response_index] * shares
    sampling_variances = np.bincount(response_index, residuals**2) / response_shares**2
    sampling_variance = sampling_variances.mean() * cell_count / (cell_count - response_count)
    variance_between = max(0, deviations.var(ddof=1) - sampling_variance)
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
        return around(value, error=0, freedom=user_count - 1), p_value
    degrees_of_freedom = variance**2 / sum(part.value**2 / part.degrees_of_freedom for part in variances)
    standard_error = variance**0.5
    p_value = float(2 * special.stdtr(degrees_of_freedom, -abs(value) / standard_error))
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
