"""Means with 95% intervals."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy import stats


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float = np.nan
    high: float = np.nan

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "Estimate":
        return cls(*(np.nan if stored.get(key) is None else stored[key] for key in ("value", "low", "high")))

    def __format__(self, spec: str) -> str:
        if np.isnan(self.low):
            return format(self.value, spec)
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"

    def over(self, other: "Estimate") -> "Estimate":
        """The ratio to an independent estimate."""
        reach = math.hypot(*((own.high - own.low) / 2 / (own.value or np.nan) for own in (self, other)))
        value = self.value / (other.value or np.nan)
        return Estimate(value, value * (1 - reach), value * (1 + reach)) if value else Estimate(0, 0, 0)

    def as_share(self) -> "Estimate":
        """With its interval kept between 0 and 1."""
        return Estimate(self.value, *np.clip([self.low, self.high], 0, 1).tolist())

    def json(self) -> dict[str, float | None]:
        return {key: float(value) if np.isfinite(value) else None for key, value in asdict(self).items()}


def around(value: float, error: float, freedom: float) -> Estimate:
    reach = stats.t.ppf(0.975, freedom) * error if freedom > 0 else np.nan
    return Estimate(float(value), float(value - reach), float(value + reach))


def mean(values: np.ndarray) -> Estimate:
    """Of independent ``values``."""
    return ratio(values, np.ones(len(values)))


def ratio(totals: np.ndarray, counts: np.ndarray) -> Estimate:
    """The sum of ``totals`` over the sum of ``counts``, where each pair comes from one independent unit."""
    if not counts.sum():
        return Estimate(np.nan)
    value, units = totals.sum() / counts.sum(), len(totals)
    error = np.sqrt(((totals - value * counts) ** 2).sum() * units / max(units - 1, 1)) / counts.sum()
    return around(value, error, units - 1)


def over_seeds_and_users(values: np.ndarray, users: np.ndarray) -> tuple[Estimate, float]:
    """The mean of ``values`` [seeds, impressions], and the two-sided p-value of its being zero.

    Both the seeds and the test users could have been others, so their variances add. A user's impressions
    count as one draw. The degrees of freedom are Welch and Satterthwaite's.
    """
    _, user = np.unique(users, return_inverse=True)
    value, seeds, count = values.mean(), len(values), user.max() + 1
    residuals = np.bincount(user, values.mean(axis=0) - value) / values.shape[1]
    parts = [((residuals**2).sum() * count / (count - 1), count - 1)] if count > 1 else []
    if parts and seeds > 1:
        parts.append((values.mean(axis=1).var(ddof=1) / seeds, seeds - 1))
    return _from_variances(value, parts, count)


def over_users_and_responses(
    totals: np.ndarray, users: np.ndarray, responses: np.ndarray, counts: np.ndarray | None = None
) -> tuple[Estimate, float]:
    """``by_user`` for simulated episodes, each under one of the fitted ``responses``, and the p-value of zero.

    The responses were fitted on resamples, so they differ among themselves as much as their mean may from the truth.
    """
    counts = np.ones(len(totals)) if counts is None else counts
    if not counts.sum():
        return Estimate(np.nan), 1.0
    value, (user, response) = (
        totals.sum() / counts.sum(),
        (np.unique(own, return_inverse=True)[1] for own in (users, responses)),
    )
    misses, count, fitted = totals - value * counts, user.max() + 1, response.max() + 1
    parts = (
        [((np.bincount(user, misses) ** 2).sum() / counts.sum() ** 2 * count / (count - 1), count - 1)]
        if count > 1
        else []
    )
    if parts and fitted > 1 and (sizes := np.bincount(response, counts)).all():
        means = np.bincount(response, misses) / sizes
        by_luck = np.bincount(response, (misses - means[response] * counts) ** 2) / sizes**2
        parts.append((max(0, means.var(ddof=1) - by_luck.mean()) * (1 + 1 / fitted), fitted - 1))
    return _from_variances(value, parts, count)


def _from_variances(value: float, parts: list[tuple[Any, Any]], count: int) -> tuple[Estimate, float]:
    """``parts`` are independent, each with its degrees of freedom. ``count`` is the number of users."""
    variance = sum(part for part, _ in parts)
    if not variance:
        return around(value, 0, count - 1), float(value == 0 or count == 1)
    freedom = variance**2 / sum(part**2 / own for part, own in parts)
    return around(value, variance**0.5, freedom), float(2 * stats.t.sf(abs(value) / variance**0.5, freedom))


def holm(p_values: dict[str, float]) -> dict[str, float]:
    """Holm's correction for many comparisons."""
    names = sorted(p_values, key=p_values.__getitem__)
    scaled = [p_values[name] * (len(names) - rank) for rank, name in enumerate(names)]
    return dict(zip(names, np.minimum(np.maximum.accumulate(scaled), 1).tolist(), strict=True))


def by_user(totals: np.ndarray, users: np.ndarray, counts: np.ndarray | None = None) -> Estimate:
    """``ratio``, for entries of which one user may have several."""
    _, user = np.unique(users, return_inverse=True)
    return ratio(np.bincount(user, totals), np.bincount(user, counts))


def from_draws(value: float | np.floating, draws: Sequence[float]) -> Estimate:
    """``value``, with the middle 95% of ``draws`` from resampling."""
    finite = np.asarray(draws)[np.isfinite(draws)]
    return Estimate(float(value), *(np.percentile(finite, [2.5, 97.5]).tolist() if len(finite) else []))


def resamples(users: np.ndarray, rng: np.random.Generator, count: int = 100) -> list[np.ndarray]:
    """Indices of all entries, and then ``count`` times those of users who are drawn again."""
    index = np.unique(users, return_inverse=True)[1]
    everything, size = np.arange(len(users)), index.max() + 1
    draws = rng.multinomial(size, np.full(size, 1 / size), count)
    return [everything, *(np.repeat(everything, own[index]) for own in draws)]


def from_jackknife(values: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """[..., 3]: the value and the ends of its interval. It is ``over_users_and_responses`` for any figure.

    ``values`` [..., 1 + groups] has the figure for all readers, and then without each group, whose response is given.
    """
    value, left_out, count = values[..., 0], values[..., 1:], len(responses)
    misses = (
        (count - 1)
        * (left_out.mean(axis=-1, keepdims=True) - left_out)
        * (np.ptp(left_out, axis=-1, keepdims=True) != 0)
    )
    members = np.equal.outer(responses, np.unique(responses)).astype(float)
    sizes, fitted = members.sum(axis=0), members.shape[1]
    of_readers, of_responses = np.square(misses).sum(axis=-1) / count / max(count - 1, 1), 0 * value
    if 1 < fitted < count:
        means = misses @ members / sizes
        within = np.square(misses - means @ members.T).sum(axis=-1) / (count - fitted)
        of_responses = np.maximum(0, means.var(axis=-1, ddof=1) - within * np.mean(1 / sizes)) * (
            1 + 1 / fitted
        )
    variance = of_readers + of_responses
    freedom = (variance**2 + 1e-300) / (
        of_readers**2 / max(count - 1, 1) + of_responses**2 / max(fitted - 1, 1) + 1e-300
    )
    reach = stats.t.ppf(0.975, freedom) * np.sqrt(variance) if count > 1 else np.nan
    return np.stack([value, value - reach, value + reach], axis=-1)
