"""What a reader does around their clicks: how long they read, whether they stay, and when they come back.

Each formula stands here once, for fitting, stepping and checking. A reader's *habits* are one point of a grid: a
level of staying and a level of coming back. The share of readers at each point is learned.
"""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.data.visits import VISIT_GAP

STAY_LEVELS = np.linspace(-2.4, 2.4, 9)  # log-odds
RETURN_LEVELS = np.linspace(-3.6, 2.4, 13)  # logs of a factor on the hazard
HOURS_AWAY = np.array([0, 1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 32, 48, 72, 120])
"""The hours since a visit ended at which the hazard of coming back takes a new value."""


class _Stored:
    """A dataclass of arrays, as entries of the simulator's file."""

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return {prefix + name: np.asarray(value, np.float64) for name, value in vars(self).items()}

    @classmethod
    def read(cls: Any, arrays: dict[str, np.ndarray], prefix: str) -> Any:
        """None for a simulator that has no such part."""
        names = [prefix + field.name for field in fields(cls)]
        return cls(*(arrays[name] for name in names)) if names[0] in arrays else None


@dataclass(frozen=True, eq=False)
class ReadingModel(_Stored):
    """The log of one plus the seconds is a mean, the reader's pace, the news's *length* and noise.

    The length has two parts: what the news's vector says, and what other readers' times add to that.
    """

    mean: np.ndarray
    by_text: np.ndarray  # [size]
    noise: np.ndarray  # its quantiles
    cap: np.ndarray  # the most seconds that the log records
    pace_variance: np.ndarray
    length_variance: np.ndarray

    def seconds(self, pace: np.ndarray, length: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return np.asarray(np.clip(np.expm1(self.mean + pace + length + noise), 0, self.cap))

    def shrunk(self, sums: np.ndarray, counts: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """The likeliest pace or length, whose prior has ``variance``, from the sum of ``counts`` residuals."""
        return np.asarray(sums / (counts + self.noise.var() / variance))


@dataclass(frozen=True, eq=False)
class VisitModel(_Stored):
    shares: np.ndarray  # [stay levels, return levels]
    by_place: np.ndarray  # log-odds of staying, from place 1; the last holds for all later places
    by_hours_away: np.ndarray  # returns an hour
    by_hour_of_day: np.ndarray  # a factor on those
    browsing: np.ndarray  # quantiles of the seconds between two slates of a visit, reading aside

    def place_bins(self, place: np.ndarray) -> np.ndarray:
        return np.minimum(place, len(self.by_place)) - 1

    def hazards(self, last: np.ndarray, hours: np.ndarray) -> np.ndarray:
        """Returns an hour at level 0, in the hour number ``hours`` after a visit whose last slate came at ``last``."""
        away, of_day = hazard_bins(last, hours)
        return np.asarray(self.by_hours_away[away] * self.by_hour_of_day[of_day])


def hazard_bins(last: np.ndarray, hours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    middle = last + VISIT_GAP + (hours + 0.5) * HOUR
    return np.searchsorted(HOURS_AWAY, hours, side="right") - 1, (middle % DAY // HOUR).astype(np.int64)
