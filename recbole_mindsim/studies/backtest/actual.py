"""Works out what really happened in a past A/B test, as each treated arm's gain over the control.

A *unit* is what a figure is a mean over: a reader, or a slate. An *adjusted* gain takes out the luck of which readers
fell into which arm, by a regression on what was known of them before the test (CUPED; Deng et al., 2013). It estimates
the same gain, with a narrower interval.
"""

from typing import NamedTuple

import numpy as np

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.visits import Timeline
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.studies.backtest.past_test import PastTest

_PRIOR_SLATES = 5
"""A reader's earlier clicks per slate are smoothed with this many slates at the mean rate."""


class Units(NamedTuple):
    """The units of all arms. Each array has an entry for each."""

    arm: np.ndarray  # its index among the test's arms, where the control is 0
    user: np.ndarray
    covariates: np.ndarray  # [units, covariates]: what was known of its reader before the test

    @classmethod
    def of(cls, users_by_arm: list[np.ndarray], user_covariates: np.ndarray) -> "Units":
        """Return a unit for each entry of ``users_by_arm``. ``user_covariates`` is indexed by the log's users."""
        users = np.concatenate(users_by_arm)
        arms = np.repeat(np.arange(len(users_by_arm)), [len(arm_users) for arm_users in users_by_arm])
        return cls(arms, users, user_covariates[users])

    def gains(self, values: np.ndarray) -> list[Estimate]:
        """Return each treated arm's relative gain in the mean of ``values`` [units]. Readers count as independent."""
        control, *treated = (
            intervals.by_user(values[self.arm == arm], self.user[self.arm == arm])
            for arm in range(self.arm.max() + 1)
        )
        ratios = [mean.over(control) for mean in treated]
        return [Estimate(ratio.value - 1, ratio.low - 1, ratio.high - 1) for ratio in ratios]

    def adjusted(self, values: np.ndarray) -> np.ndarray:
        """Return ``values`` as they would be if every arm had the average reader.

        An arm's effect is relative, so one regression serves all arms once their values are divided by their means.
        """
        sizes = np.bincount(self.arm)
        arm_means = (np.bincount(self.arm, values) / sizes)[self.arm]
        arm_covariates = np.column_stack(
            [np.bincount(self.arm, column) / sizes for column in self.covariates.T]
        )
        relative_values = values / np.where(arm_means > 0, arm_means, 1)
        slopes, *_ = np.linalg.lstsq(self.covariates - arm_covariates[self.arm], relative_values - 1)
        return np.asarray(values - arm_means * ((self.covariates - self.covariates.mean(axis=0)) @ slopes))


def user_totals(log: Log, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return each user's clicks, slates, visits and, if the log has them, seconds in the impressions ``rows``."""
    by_impression = {"clicks": log.clicks.lengths[rows], "slates": np.ones(len(rows))}
    timeline = Timeline.of(log.user[rows], log.time[rows], end=np.inf)
    by_impression["visits"] = np.isin(np.arange(len(rows)), timeline.rows[timeline.place == 1])
    if log.seconds is not None:
        seconds = log.seconds.take(rows)
        by_impression["seconds"] = seconds.like(np.nan_to_num(seconds.values)).sums()
    return {
        name: np.bincount(log.user[rows], values, len(log.user_ids)) for name, values in by_impression.items()
    }


def reader_units(test: PastTest) -> tuple[Units, dict[str, np.ndarray]]:
    """Return the test's readers as units, and the value of each figure for each."""
    earlier_totals = user_totals(test.log, test.earlier_rows)
    covariates = np.column_stack([*earlier_totals.values(), earlier_totals["slates"] == 0])
    units = Units.of([test.users_of(arm) for arm in test.rows_by_arm], covariates)
    totals = user_totals(test.log, test.rows)
    return units, {name: values[units.user] for name, values in totals.items()}


def slate_units(test: PastTest, more_covariates: np.ndarray) -> Units:
    """Return the test's slates as units, arm by arm. ``more_covariates`` is [the log's users, covariates]."""
    earlier = user_totals(test.log, test.earlier_rows)
    mean_rate = earlier["clicks"].sum() / earlier["slates"].sum()
    rates = (earlier["clicks"] + _PRIOR_SLATES * mean_rate) / (earlier["slates"] + _PRIOR_SLATES)
    covariates = np.column_stack([rates, np.log1p(earlier["slates"]), more_covariates])
    return Units.of([test.log.user[rows] for rows in test.rows_by_arm.values()], covariates)
