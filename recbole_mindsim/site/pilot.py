"""Measures how many slates of the log's own recommender got no click, where the log has left those slates out.

Such a log understates how often readers stay and return, and the simulator corrects its rates by that share. With the
share of the policy ``"logged"``, that policy gives about the log's visits, whatever ``no_click_leaving`` is assumed.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from recbole_mindsim.core.threads import limited_to
from recbole_mindsim.rl.policy import LOGGED, Policy
from recbole_mindsim.simulator.reader.replications import plan_replications
from recbole_mindsim.site.plan import SitePlan
from recbole_mindsim.site.play import play_site
from recbole_mindsim.site.site import Site
from recbole_mindsim.site.view import SiteView

_MAX_PILOT_READERS = 2000
_PILOT_SLATES = 5000
"""The pilot stops after about this many slates."""


def with_measured_empty_share(plan: SitePlan, settings: Any) -> SitePlan:
    """Return ``plan`` with the ``empty_share`` of a short play of "logged", if it needs one and can play that.

    ``settings`` are those that the plan was made with.
    """
    if not (plan.empty_share and plan.simulator.logging_policy):
        return plan
    pilot_plan = plan
    if len(plan.audience) > _MAX_PILOT_READERS:
        pilot_plan = SitePlan.of(plan.simulator, settings, plan.days, _MAX_PILOT_READERS, seed=0)
    (replication,) = plan_replications(1, seed=0)
    site = Site(pilot_plan, replication)
    is_empty = []
    with limited_to(1):
        for served in play_site(site, Policy(LOGGED, SiteView(site), seed=0), retrain_hours=0):
            is_empty.append(~served.clicks.any(axis=1))
            if site.slates_served >= _PILOT_SLATES:
                break
    return replace(plan, empty_share=float(np.concatenate(is_empty).mean()))
