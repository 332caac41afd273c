"""How large a test on live readers would have to be."""

import math
from typing import Any

import numpy as np
from scipy import stats

from recbole_mindsim.simulator.requests import LoggedRequests

STATED_GAINS = (0.01, 0.02, 0.05, 0.1, 0.2)


def readers_needed(totals: np.ndarray, gain: float) -> int | None:
    """In each arm, for a power of 80% in a two-sided test at 5%. ``totals`` are real readers' own.

    The spread between readers is taken to grow with their mean.
    """
    if not (gain and np.isfinite(gain) and len(totals) > 1 and totals.std()):
        return None
    spread = totals.var(ddof=1) / totals.mean() ** 2 * (1 + (1 + gain) ** 2)
    return max(2, math.ceil(stats.norm.ppf([0.975, 0.8]).sum() ** 2 * spread / gain**2))


def live_tests(
    logged: LoggedRequests, figure: str, by_day: dict[str, list[float]], played: float
) -> list[dict[str, Any]]:
    """For whole days that were ``played`` and logged. ``by_day`` has each policy's means, the baseline's first."""
    (_, baseline), *others = by_day.items()
    longest = min(int(played), logged.whole_days)
    tests = []
    for days in sorted({1, 3, 7, 14, 28, longest} & set(range(1, longest + 1))):
        totals = logged.totals(figure, days)
        gains = {label: sum(own[:days]) / (sum(baseline[:days]) or math.nan) - 1 for label, own in others}
        tests.append(
            {
                "days": days,
                "logged_readers": len(totals),
                "policies": {label: readers_needed(totals, gain) for label, gain in gains.items()},
                "gains": {f"{gain:g}": readers_needed(totals, gain) for gain in STATED_GAINS},
            }
        )
    return tests
