"""Means with 95% intervals."""

from dataclasses import asdict, dataclass

import numpy as np
from scipy import stats


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        if np.isnan(self.low):
            return format(self.value, spec)
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"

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
        return Estimate(np.nan, np.nan, np.nan)
    value, units = totals.sum() / counts.sum(), len(totals)
    error = np.sqrt(((totals - value * counts) ** 2).sum() * units / max(units - 1, 1)) / counts.sum()
    return around(value, error, units - 1)
