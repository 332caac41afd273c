"""Sets up an A/B test on the site as ``compare`` does, for scripts that need single plays or no report."""

from typing import Any

from recbole_mindsim.core.resolve import defaults, resolve
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.site.days import choose_days
from recbole_mindsim.site.plan import SitePlan
from recbole_mindsim.studies.compare.arms import open_arms
from recbole_mindsim.studies.compare.site import RealLog, SiteExperiment, SiteSettings


def site_experiment(
    simulator: Simulator, policies: dict[str, Any], readers: int | None = None, **given: Any
) -> SiteExperiment:
    """Return the test of ``policies``, with the ``given`` settings of ``compare``. They get nothing of the real log."""
    settings = resolve(SiteSettings, defaults(), {"show_progress": False} | given).for_simulator(simulator)
    days = choose_days(simulator, settings.split, settings.days)
    plan = SitePlan.of(simulator, settings, days, readers, settings.seed)
    return SiteExperiment.of(plan, settings, open_arms(policies, settings, None), RealLog())
