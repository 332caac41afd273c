"""Chooses which of a log's days a site plays."""

import math
from typing import NamedTuple

from recbole_mindsim.data.log import DAY
from recbole_mindsim.simulator.requests import days_reached, whole_days
from recbole_mindsim.simulator.simulator import LAST_DAYS, Simulator

_DEFAULT_DAYS = 7


class SiteDays(NamedTuple):
    """The time for which a site is played. It may go on after its period's end."""

    period_name: str  # the simulator's period that supplies its readers and articles
    begin: float
    day_count: float

    @property
    def end(self) -> float:
        """The time at which the site closes."""
        return self.begin + self.day_count * DAY


def choose_days(
    simulator: Simulator, split: str | None, count: float | None, not_before: float = -math.inf
) -> SiteDays:
    """Return ``count`` days or, if that is None, as many real ones as there are, up to a week.

    With a ``split``, they begin where it does. Otherwise they are the log's last days, and reach back no further than
    the time ``not_before``, except to take in the test days. A simulator that has not stored its log's last days
    plays its test days.
    """
    if split or LAST_DAYS not in simulator.periods:
        name = split or "test"
        requests = simulator.period(name).requests
        assert requests
        return SiteDays(name, requests.begin, count or _logged_days(requests.begin, requests.end))

    requests = simulator.periods[LAST_DAYS].requests
    assert requests
    test_start = simulator.periods["test"].start
    test_days = days_reached(test_start, requests.end)
    end = test_start + test_days * DAY
    earliest = max(requests.begin - DAY, not_before)
    real_days = min(days_reached(requests.begin, end), max(test_days, int((end - earliest) // DAY)))
    begin = end - min(math.ceil(count or _DEFAULT_DAYS), real_days) * DAY
    return SiteDays(LAST_DAYS, begin, count or _logged_days(begin, requests.end))


def _logged_days(begin: float, end: float) -> float:
    """Return the days from ``begin`` to a log's ``end``, up to a week. A partial last day counts in hundredths."""
    days: float = days_reached(begin, end)
    if days > whole_days(begin, end):
        days = (100 * (end - begin) // DAY + 1) / 100
    return min(_DEFAULT_DAYS, days)
