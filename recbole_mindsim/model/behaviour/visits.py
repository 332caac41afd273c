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
PLACES = np.array([1, 2, 3, 4, 6, 10])
"""The places in a visit at which the curve of staying takes a new value."""
HOURS_AWAY = np.array([0, 1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 32, 48, 72, 120])
"""The hours since a visit ended at which the hazard of coming back takes a new value."""
STAY_EFFECTS = ("no_click", "further_clicks", "length_by_text", "length_by_readers", "own_seconds")
RETURN_EFFECTS = ("clicks", "length_by_text", "length_by_readers")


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
    by_place: np.ndarray  # log-odds of staying
    by_hours_away: np.ndarray  # returns an hour
    by_hour_of_day: np.ndarray  # a factor on those
    stay_estimates: np.ndarray  # [2, effects]: each estimate, and its standard error
    return_estimates: np.ndarray
    browsing: np.ndarray  # quantiles of the seconds between two slates of a visit, reading aside
    has_empty_slates: np.ndarray  # whether the log has slates without a click

    def stay_logits(self, level: np.ndarray, place: np.ndarray, slate: np.ndarray) -> np.ndarray:
        """``slate`` [..., effects] is from ``slate_features``."""
        return np.asarray(
            level + self.by_place[place_bins(place)] + slate @ shown_effects(self.stay_estimates)
        )

    def return_factors(self, visit: np.ndarray) -> np.ndarray:
        """What a visit does to the hazard. ``visit`` [..., 3] holds the sums of its clicks and their two lengths."""
        return np.asarray(np.exp(visit_features(visit) @ shown_effects(self.return_estimates)))

    def hazards(self, last: np.ndarray, hours: np.ndarray) -> np.ndarray:
        """Returns an hour at level 0, in the hour number ``hours`` after a visit whose last slate came at ``last``."""
        away, of_day = hazard_bins(last, hours)
        return np.asarray(self.by_hours_away[away] * self.by_hour_of_day[of_day])


def slate_features(clicks: np.ndarray, lengths: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """[slates, effects], from the sums over each slate's clicks of the two ``lengths`` and of the ``noise``."""
    further, own = np.clip(clicks - 1, 0, 4), noise / np.maximum(clicks, 1)
    return np.column_stack([clicks == 0, further, np.clip(lengths, -6, 6), own])


def visit_features(visit: np.ndarray) -> np.ndarray:
    """Bounded, so that no policy is credited with more than logs have shown."""
    return np.asarray(np.clip(visit, -6, 6))


def shown_effects(estimates: np.ndarray) -> np.ndarray:
    """An effect that the log cannot show stays at zero. The bar allows for there being eight of them."""
    return np.asarray(estimates[0] * (np.abs(estimates[0]) > 2.75 * estimates[1]))


def place_bins(place: np.ndarray) -> np.ndarray:
    return np.searchsorted(PLACES, place, side="right") - 1


def hazard_bins(last: np.ndarray, hours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    middle = last + VISIT_GAP + (hours + 0.5) * HOUR
    return np.searchsorted(HOURS_AWAY, hours, side="right") - 1, (middle % DAY // HOUR).astype(np.int64)
