"""An A/B test on the site: in each replication, each policy serves a separate one with the same readers and articles.

An ``Arm`` is one policy of the test with its exploration. A period's ``requests`` hold when each logged reader came,
and how much they clicked and read. A ``SiteView`` is what a policy may see of a site.
"""

import logging
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt

from recbole_mindsim.core.errors import InputError, count_of
from recbole_mindsim.core.settings import EnvId
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.data.log import DAY
from recbole_mindsim.data.sources import Dataset
from recbole_mindsim.rl.policy import Policy
from recbole_mindsim.runs.folder import RunFolder
from recbole_mindsim.simulator.assumptions import assumptions
from recbole_mindsim.simulator.reader.replications import Replication, plan_replications
from recbole_mindsim.simulator.requests import kept_readers, rows_of_last_days
from recbole_mindsim.simulator.simulator import LAST_DAYS
from recbole_mindsim.site.audience import Tally
from recbole_mindsim.site.figures import SiteCounter
from recbole_mindsim.site.frames import logged_events
from recbole_mindsim.site.plan import SitePlan
from recbole_mindsim.site.play import play_site, seeded_globally
from recbole_mindsim.site.site import Site
from recbole_mindsim.site.view import SiteView
from recbole_mindsim.studies.compare.arms import Arm, CompareSettings
from recbole_mindsim.studies.compare.figures import (
    ReaderColumns,
    compare_tallies,
    reader_columns,
    unsupported_figures,
)
from recbole_mindsim.studies.compare.live_test import live_tests
from recbole_mindsim.studies.compare.replications import play_all

_CHECKED_READERS = 32
"""The check of a recommender's order of rows makes a request for each of this many readers."""


class SiteSettings(CompareSettings):
    """The settings of ``compare`` on the site."""

    env: EnvId = "MINDSimVisits-v0"
    # Without these three, the site plays the log's last days, up to a week, and offers all live articles.
    days: Annotated[float, Field(gt=0, le=92)] | None = None
    split: Literal["train", "valid", "test"] | None = None  # type: ignore[assignment]
    pool_size: PositiveInt | None = None  # type: ignore[assignment]
    # This is how many of the latest clicks of a reader's history a policy sees.
    history_length: Annotated[int, Field(ge=0, le=100)] = 50
    # Recommenders that learn are retrained at this interval, and 0 means never.
    retrain_hours: Annotated[float, Field(ge=0)] = 24


@dataclass(frozen=True, eq=False)
class RealLog:
    """What a recommender may know of a simulator's log. Both fields are None if the log is not at hand."""

    user_ids: list[str] | None = None  # the id of each logged reader of the period that is played
    earlier_events: pd.DataFrame | None = None  # the log's events from before the site's days

    @classmethod
    def of(cls, folder: RunFolder, dataset: Dataset | None, plan: SitePlan) -> Self:
        """Read the log of the run in ``folder`` from ``dataset``, or else from where it was at training.

        If no ``dataset`` is given and the log cannot be read, the result is empty.
        """
        from recbole_mindsim.runs.run import load  # which imports RecBole

        try:
            # This is the whole log that the run was trained on, with all three parts.
            training_split = load(folder).training_split(dataset)
        except InputError as error:
            if dataset:
                raise
            logging.getLogger(__name__).info(
                "Recommenders start without the real log; --dataset says where it is. %s", error
            )
            return cls()
        log = training_split.log
        name = plan.days.period_name
        rows = rows_of_last_days(training_split) if name == LAST_DAYS else training_split.rows(name)
        # ``kept_readers`` gives the readers whom the simulator stores for these days, in the simulator's order.
        user_ids = log.user_ids.take(log.reader_user[kept_readers(log, rows)]).to_pylist()
        return cls(user_ids, logged_events(log, plan.days.begin, plan.simulator.lives.published))


@dataclass(frozen=True, eq=False)
class SiteExperiment:
    """All that playing an arm on the site needs."""

    plan: SitePlan
    settings: SiteSettings
    arms: dict[str, Arm]
    real_log: RealLog
    replications: list[Replication]

    @classmethod
    def of(cls, plan: SitePlan, settings: SiteSettings, arms: dict[str, Arm], real_log: RealLog) -> Self:
        """Return the experiment with as many replications as ``settings`` ask for."""
        return cls(plan, settings, arms, real_log, plan_replications(settings.replications, settings.seed))


def on_site(experiment: SiteExperiment, workers: Workers) -> tuple[dict[str, Any], ReaderColumns]:
    """Play each arm's site in each replication. Return the simulator's part of the summary, and the readers' totals.

    A reader's totals are means over the replications.
    """
    plan = experiment.plan
    settings = experiment.settings
    replications = experiment.replications
    tallies = play_all(
        play_arm, experiment, experiment.arms, len(replications), workers, settings.show_progress
    )
    # The policies are judged by ``settings.reward``, which is "clicks" or "seconds".
    comparison = compare_tallies(
        tallies,
        replications,
        plan.audience,
        plan.simulator,
        settings.reward,
        unsupported_figures(plan.simulator, plan.options),
    )
    daily_means = {
        label: [day[settings.reward]["mean"]["value"] for day in policy["by_day"]]
        for label, policy in comparison["policies"].items()
    }
    # "live_test" says how many readers a test on a live site would need.
    summary = {
        "first_day": str(np.datetime64(int(plan.days.begin), "s").astype("datetime64[D]")),
        "days": plan.days.day_count,
        "assumed": _assumptions(experiment),
        **comparison,
        "live_test": live_tests(plan.requests, settings.reward, daily_means, plan.days),
    }
    return summary, reader_columns(
        plan.audience, {label: _mean_totals(plays) for label, plays in tallies.items()}
    )


def _mean_totals(tallies: list[Tally]) -> dict[str, np.ndarray]:
    """Return each of the readers' totals, as a mean over the replications' ``tallies``."""
    names = tallies[0].reader_totals
    return {name: np.mean([tally.reader_totals[name] for tally in tallies], axis=0) for name in names}


def play_arm(experiment: SiteExperiment, label: str, number: int) -> Tally:
    """Let the arm ``label`` serve a new site in the replication ``number``, and return what the readers did."""
    arm = experiment.arms[label]
    real_log = experiment.real_log
    replication = experiment.replications[number]
    site = Site(experiment.plan, replication)
    counter = SiteCounter(site)
    # A recommender may draw from the global random generators. Seeding them gives every arm the same numbers.
    with seeded_globally(replication.luck_seed):
        policy = Policy(arm.policy, SiteView(site, real_log.user_ids), arm.exploration, replication.luck_seed)
        for served in play_site(site, policy, experiment.settings.retrain_hours, real_log.earlier_events):
            counter.add(served)
    return counter.tally()


def check_arms(experiment: SiteExperiment) -> None:
    """Set each arm up on a small site, so that a mistake shows before anything is played."""
    settings = experiment.settings
    real_log = experiment.real_log
    for arm in experiment.arms.values():
        with seeded_globally(settings.seed):
            site = Site(experiment.plan.with_first_readers(_CHECKED_READERS), experiment.replications[0])
            policy = Policy(arm.policy, SiteView(site, real_log.user_ids), arm.exploration)
            # This refuses a user's recommender that returns its scores in another order than its candidates' rows.
            if "order" not in settings.skip_checks:
                policy.chooser.require_scores_in_row_order(real_log.earlier_events)


def _assumptions(experiment: SiteExperiment) -> list[str]:
    """Return a phrase for each assumption of this forecast that the simulator's log could not confirm."""
    plan = experiment.plan
    assumed = assumptions(plan.simulator, plan.options, draws_constants=True)
    # ``visits`` is the fitted model of when readers leave and return, or None.
    if not plan.simulator.visits:
        assumed.append("readers come when they came in the log, whatever they are shown")
    if plan.slots.is_renewed.any():
        logged_days = round((plan.requests.end - plan.days.begin) / DAY, 1)
        assumed.append(
            f"after {count_of(logged_days, 'day')} the logged days end, and new articles are modelled on theirs"
        )
    if len(plan.audience) > plan.logged_user_count:
        assumed.append(f"the audience is made of copies of {plan.logged_user_count:,} logged readers")
    # A policy ``uses_log`` if it has a use for the real log's user ids or earlier days.
    if experiment.real_log.earlier_events is None and any(
        arm.policy.uses_log for arm in experiment.arms.values()
    ):
        assumed.append("recommenders start without the real log, which was not found")
    return assumed
