"""The models of what a reader does around their clicks: how long they read, whether they stay, and when they return.

Fitting, stepping and checking share these definitions. A reader's *habits* are one point of a grid, which has a level
of staying on one axis and a level of returning on the other. The share of readers at each point is learned.
"""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.data.visits import VISIT_GAP

STAY_LEVELS = np.linspace(-2.4, 2.4, 9)
"""What a reader's habit may add to the log-odds of staying for another slate."""
RETURN_LEVELS = np.linspace(-3.6, 2.4, 13)
"""What a reader's habit may add to the logarithm of the hazard of returning."""
HOURS_AWAY = np.array([0, 1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 32, 48, 72, 120])
"""The hours since a visit ended at which the hazard of returning takes a new value."""
_LONG_RUN_HOURS = 14 * 24
"""A reader's mean time between visits is worked out over this long."""
_NEWCOMER_SHARE = 0.1
"""This share of the users is assumed to begin using the site within so long a time."""


class _StoredAsArrays:
    """The base of a dataclass whose fields are stored as named arrays in the simulator's file."""

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Return each field as a float64 array, under its name with ``prefix`` in front."""
        return {prefix + name: np.asarray(value, np.float64) for name, value in vars(self).items()}

    @classmethod
    def read(cls: Any, arrays: dict[str, np.ndarray], prefix: str) -> Any:
        """Build the dataclass from stored ``arrays``, or return None if the simulator has no such part."""
        names = [prefix + field.name for field in fields(cls)]
        if names[0] not in arrays:
            return None
        return cls(*(arrays[name] for name in names))


@dataclass(frozen=True, eq=False)
class ReadingModel(_StoredAsArrays):
    """A random-effects model of the seconds for which a reader reads an article:

        log(1 + seconds) = mean + the reader's *pace* + the article's *length* + noise

    The length has two parts. One is predicted from the article's vector, and the other is what the reading times of
    other readers add to that. The pace and that second part have normal priors with a mean of zero.
    """

    mean: np.ndarray
    by_text: np.ndarray  # [vector size]: the weights that predict an article's length from its vector
    noise: np.ndarray  # evenly spaced quantiles of the noise
    cap: np.ndarray  # the most seconds that the log records
    pace_variance: np.ndarray  # of the prior of a reader's pace
    length_variance: np.ndarray  # of the prior of the second part of an article's length

    def posterior_mean(self, sums: np.ndarray, counts: np.ndarray, prior_variance: np.ndarray) -> np.ndarray:
        """Estimate each pace or length from the sum of its ``counts`` residuals, by shrinking their mean to zero."""
        return np.asarray(sums / (counts + self.noise.var() / prior_variance))

    def posterior_variance(self, counts: np.ndarray, prior_variance: np.ndarray) -> np.ndarray:
        """Return the variance that is left in each pace or length after ``counts`` residuals have been seen."""
        noise_variance = self.noise.var()
        return np.asarray(noise_variance / (counts + noise_variance / prior_variance))


@dataclass(frozen=True, eq=False)
class VisitModel(_StoredAsArrays):
    """A model of whether a reader stays for another slate and, if they leave, when they return.

    The log-odds of staying are ``by_place`` plus the reader's level of staying. The hazard of returning is the product
    of ``by_hours_away``, ``by_hour_of_day`` and the exponential of the reader's level of returning. The response
    networks add to both levels.
    """

    shares: np.ndarray  # [stay levels, return levels]: the share of readers who have each pair of habits
    by_place: np.ndarray  # the log-odds of staying after a visit's first slate, its second, and so on
    by_hours_away: np.ndarray  # [HOURS_AWAY]: the hazard, in returns per hour
    by_hour_of_day: np.ndarray  # [24]: a factor on the hazard
    browsing: np.ndarray  # quantiles of the seconds between two slates of a visit, not counting reading

    def place_bins(self, slate_number: np.ndarray) -> np.ndarray:
        """Return the index into ``by_place`` for each slate, given its number in its visit, from 1.

        The last entry of ``by_place`` also holds for all later slates.
        """
        return np.minimum(slate_number, len(self.by_place)) - 1

    def hazards(self, last_slate_time: np.ndarray, hours_away: np.ndarray) -> np.ndarray:
        """Return the returns per hour before the reader's habit applies. The arguments are as in ``hazard_bins``."""
        away_bin, hour_of_day = hazard_bins(last_slate_time, hours_away)
        return np.asarray(self.by_hours_away[away_bin] * self.by_hour_of_day[hour_of_day])

    def mean_hours_between_visits(self) -> np.ndarray:
        """Return the mean hours from one visit to the next, for each of ``RETURN_LEVELS``."""
        return np.asarray(self._shares_still_away().sum(axis=1) + 1)

    def absence_likelihoods(self, hours: np.ndarray, has_come: np.ndarray) -> np.ndarray:
        """Return how likely each user is to stay away for their first ``hours`` of a log, as [users, RETURN_LEVELS].

        Those who ``has_come`` made a visit then, and the others had made none yet. A user may also be new to the site,
        which says nothing about their level.
        """
        # A log begins at a random point of a user's absence, so their first visit has this density [levels, hours].
        densities = self._shares_still_away() / self.mean_hours_between_visits()[:, None]
        shares_not_come = densities[:, ::-1].cumsum(axis=1)[:, ::-1]
        hour = np.minimum(hours, _LONG_RUN_HOURS - 1).astype(int)
        by_density = densities[:, hour].T + _NEWCOMER_SHARE / _LONG_RUN_HOURS
        return np.where(has_come[:, None], by_density, shares_not_come[:, hour].T + _NEWCOMER_SHARE)

    def _shares_still_away(self) -> np.ndarray:
        """Return the share of readers who have not returned yet, as [RETURN_LEVELS, hours since their visit]."""
        # The hazard is averaged over the hour of the day at which the last visit ended.
        hazards = self.hazards(np.arange(24)[:, None] * HOUR, np.arange(_LONG_RUN_HOURS)).mean(axis=0)
        return np.asarray(np.exp(-np.exp(RETURN_LEVELS)[:, None] * np.cumsum(hazards)))


def hazard_bins(last_slate_time: np.ndarray, hours_away: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices into ``by_hours_away`` and ``by_hour_of_day`` for one hour of a reader's absence.

    A visit ends ``VISIT_GAP`` seconds after its last slate, and ``hours_away`` numbers the hours from then on, from 0.
    """
    away_bin = np.searchsorted(HOURS_AWAY, hours_away, side="right") - 1
    middle_of_hour = last_slate_time + VISIT_GAP + (hours_away + 0.5) * HOUR
    hour_of_day = (middle_of_hour % DAY // HOUR).astype(np.int64)
    return away_bin, hour_of_day
