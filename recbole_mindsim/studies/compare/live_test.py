"""Works out how many readers an A/B test on a live site would need."""

import math
from typing import Any

import numpy as np
from scipy import stats

from recbole_mindsim.simulator.requests import LoggedRequests, whole_days
from recbole_mindsim.site.days import SiteDays

STATED_GAINS = (0.01, 0.02, 0.05, 0.1, 0.2)
"""A test is sized for each of these relative gains, besides those that were forecast."""
_USUAL_DAYS = (1, 3, 7, 14, 28)
_POWER = 0.8
_SIGNIFICANCE_LEVEL = 0.05


def readers_needed(totals: np.ndarray, gain: float) -> int | None:
    """Return the readers that each arm needs to detect a relative ``gain``, or None if that has no answer.

    That is for a power of 80% in a two-sided test at 5%. ``totals`` has each real reader's clicks or seconds. The
    standard deviation between readers is taken to grow in proportion to their mean. There is no answer if the gain is
    0 or not finite, or if the totals do not vary.
    """
    if not (gain and np.isfinite(gain) and len(totals) > 1 and totals.std()):
        return None
    # Both variances are relative to the square of the baseline's mean.
    baseline_variance = totals.var(ddof=1) / totals.mean() ** 2
    difference_variance = baseline_variance * (1 + (1 + gain) ** 2)
    # The gain has to be this many standard errors for the test to have its power.
    standard_errors = stats.norm.ppf([1 - _SIGNIFICANCE_LEVEL / 2, _POWER]).sum()
    return max(2, math.ceil(standard_errors**2 * difference_variance / gain**2))


def live_tests(
    logged: LoggedRequests, figure: str, daily_means: dict[str, list[float]], played: SiteDays
) -> list[dict[str, Any]]:
    """Return how many readers each arm of a live test needs, for tests of several lengths in days.

    No test is longer than the whole days that were both played and logged. ``figure`` is "clicks" or "seconds", and
    ``daily_means`` has each policy's mean of it on each day, with the baseline first. ``logged`` has the real
    readers' requests, which give the variance. In each test, "policies" has the readers needed to detect each
    policy's forecast gain, and "gains" has those for each of ``STATED_GAINS``.
    """
    (_, baseline_means), *challengers = daily_means.items()
    max_days = min(int(played.day_count), whole_days(played.begin, logged.end))
    lengths = sorted(days for days in {*_USUAL_DAYS, max_days} if 1 <= days <= max_days)
    tests = []
    for days in lengths:
        # This has the total over the first ``days`` for each real reader who came in them.
        totals = logged.totals(figure, played.begin, days)
        baseline_total = sum(baseline_means[:days]) or math.nan  # a gain over 0 has no value
        gains = {label: sum(means[:days]) / baseline_total - 1 for label, means in challengers}
        tests.append(
            {
                "days": days,
                "logged_readers": len(totals),
                "policies": {label: readers_needed(totals, gain) for label, gain in gains.items()},
                "gains": {f"{gain:g}": readers_needed(totals, gain) for gain in STATED_GAINS},
            }
        )
    return tests
