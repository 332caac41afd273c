"""Holds the simulated site against the real log, so that a user sees whether the level of a forecast is right.

The log's recommender produced the real figures, so they are compared with the site under the policy ``"logged"``, for
the same readers on the same days. A period's ``requests`` hold when each logged reader came, and what they did.
"""

from typing import Any

import numpy as np

from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.data.visits import Timeline
from recbole_mindsim.site.audience import Tally
from recbole_mindsim.site.days import SiteDays
from recbole_mindsim.site.plan import SitePlan


def logged_part(plan: SitePlan) -> SiteDays:
    """Return those of the site's days that the log covers."""
    if plan.days.end <= plan.requests.end + HOUR:
        return plan.days
    return plan.days._replace(day_count=max(plan.requests.end - plan.days.begin, HOUR) / DAY)


def level_figures(plan: SitePlan, tallies: list[Tally]) -> dict[str, Any]:
    """Return the real and the simulated clicks, visits and seconds per reader, as far as the log has them.

    ``tallies`` come from plays of ``logged`` on the site ``plan``. Without any, the simulated figures are None.
    """
    requests = plan.requests
    in_days = plan.logged_requests
    reader_count = plan.logged_user_count
    timeline = Timeline.of(in_days.owners(), requests.times.values[in_days.values], end=np.inf)
    real = {"clicks": requests.clicks[in_days.values].sum(), "visits": timeline.visit.max() + 1}
    if plan.simulator.reading:
        real["seconds"] = requests.seconds[in_days.values].sum(dtype=float)

    figures = {}
    for name, total in real.items():
        plays = [
            tally.recorded_visits if name == "visits" else tally.by_segment["all"][name] for tally in tallies
        ]
        figures[name] = {
            "real": float(total / reader_count),
            "simulated": float(np.mean(plays)) if plays else None,
        }
    imitation = plan.simulator.imitation
    return {
        "days": plan.days.day_count,
        "slate_size": plan.options.slate_size,
        "readers": reader_count,
        "replications": len(tallies),
        "figures": figures,
        "imitation": imitation and {name: estimate.json() for name, estimate in vars(imitation).items()},
    }
