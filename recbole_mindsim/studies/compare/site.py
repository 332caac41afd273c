"""An A/B test on the site: in each replication, each policy serves a separate one with the same readers and articles.

An ``Arm`` is one policy of the test with its exploration. A period's ``requests`` hold when each logged reader came,
and how much they clicked and read. A ``SiteView`` is what a policy may see of a site.
"""

import logging
import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, PositiveInt

from recbole_mindsim.core.errors import InputError, count_of
from recbole_mindsim.core.resolve import resolve
from recbole_mindsim.core.settings import EnvId, by_commas
from recbole_mindsim.core.threads import limited_to
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.data.log import DAY
from recbole_mindsim.data.sources import Dataset
from recbole_mindsim.data.splits import Split
from recbole_mindsim.rl.policy import LOGGED, Policy, open_policy
from recbole_mindsim.runs.folder import USERS, RunFolder
from recbole_mindsim.simulator.assumptions import assumptions
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.reader.replications import Replication, plan_replications
from recbole_mindsim.simulator.requests import kept_readers, rows_of_last_days
from recbole_mindsim.simulator.simulator import LAST_DAYS, Simulator
from recbole_mindsim.site.audience import Tally
from recbole_mindsim.site.days import choose_days
from recbole_mindsim.site.figures import SiteCounter
from recbole_mindsim.site.frames import logged_events
from recbole_mindsim.site.pilot import with_measured_empty_share
from recbole_mindsim.site.plan import SitePlan
from recbole_mindsim.site.play import play_site, seeded_globally
from recbole_mindsim.site.site import Site
from recbole_mindsim.site.view import SiteView
from recbole_mindsim.studies.compare.arms import Arm, CompareSettings, arms_that_saw_the_days
from recbole_mindsim.studies.compare.figures import (
    Played,
    Tallies,
    reader_columns,
    unsupported_figures,
)
from recbole_mindsim.studies.compare.level import level_figures, logged_part
from recbole_mindsim.studies.compare.live_test import live_tests
from recbole_mindsim.studies.compare.replications import play_all

_CHECKED_READERS = 32
"""The check of a recommender's order of rows makes a request for each of this many readers."""
_LONGEST_LOGGED_SLATE = 100


class SiteSettings(CompareSettings):
    """The settings of ``compare`` on the site."""

    env: EnvId = "MINDSimVisits-v0"
    # Without these three, the site plays the log's last days, up to a week, and offers all live articles.
    days: Annotated[float, Field(gt=0, le=92)] | None = None
    split: Literal["train", "valid", "test"] | None = None  # type: ignore[assignment]
    pool_size: PositiveInt | None = None  # type: ignore[assignment]
    # Without this, ``for_simulator`` makes slates as long as the log's lists.
    slate_size: PositiveInt | None = None  # type: ignore[assignment]
    # This is how many of the latest clicks of a reader's history a policy sees.
    history_length: Annotated[int, Field(ge=0, le=100)] = 50
    # Recommenders that learn are retrained at this interval, and 0 means never.
    retrain_hours: Annotated[float, Field(ge=0)] = 24
    # Each value of these attributes of the users makes a segment.
    segments: Annotated[list[str], BeforeValidator(by_commas)] = Field(default_factory=list)

    def logged_slate_size(self, simulator: Simulator) -> int:
        """Return the length that most lists of the simulator's log have, or else ``slate_size`` or its default.

        That length is not used if it is over ``_LONGEST_LOGGED_SLATE``, or if there are fewer candidates.
        """
        length = simulator.usual_list_length(self.split or "test")
        if length and length <= min(self.pool_size or math.inf, _LONGEST_LOGGED_SLATE):
            return length
        return self.slate_size or EnvOptions().slate_size

    def for_simulator(self, simulator: Simulator) -> Self:
        """Return these settings with slates as long as the log's lists, unless the user has set ``slate_size``."""
        values = {key: getattr(self, key) for key in self.model_fields_set}
        slate_size = self.slate_size or self.logged_slate_size(simulator)
        return resolve(type(self), {}, values | {"slate_size": slate_size})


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
        split = _training_split(folder, dataset, consequence="Recommenders start without the real log")
        if not split:
            return cls()
        simulator = plan.simulator
        events = logged_events(
            split.log, plan.days.begin, simulator.lives.published, simulator.catalogue.coders
        )
        return cls(_user_ids(split, plan.days.period_name), events)


def logged_user_ids(folder: RunFolder, dataset: Dataset | None, period_name: str) -> list[str] | None:
    """Return the id of each logged reader of the period, or None if the log is not at hand."""
    split = _training_split(folder, dataset, consequence="Readers have numbers in place of their logged ids")
    return _user_ids(split, period_name) if split else None


def _training_split(folder: RunFolder, dataset: Dataset | None, consequence: str) -> Split | None:
    """Return the whole log that the run was trained on. If it is not found, log the ``consequence`` and return None."""
    from recbole_mindsim.runs.run import load  # which imports RecBole

    try:
        return load(folder).training_split(dataset)
    except InputError as error:
        if dataset:
            raise
        logging.getLogger(__name__).info("%s; --dataset says where it is. %s", consequence, error)
        return None


def _user_ids(split: Split, period_name: str) -> list[str]:
    """Return the ids of the readers whom a simulator stores for the period, in the simulator's order."""
    log = split.log
    rows = rows_of_last_days(split) if period_name == LAST_DAYS else split.rows(period_name)
    return list(log.user_ids.take(log.reader_user[kept_readers(log, rows)]).to_pylist())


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
        plan = with_measured_empty_share(plan, settings)
        return cls(plan, settings, arms, real_log, plan_replications(settings.replications, settings.seed))

    @classmethod
    def prepared(
        cls,
        folder: RunFolder,
        simulator: Simulator,
        arms: dict[str, Arm],
        settings: SiteSettings,
        reader_count: int | None = None,
        dataset: Dataset | None = None,
    ) -> Self:
        """Plan the site of the simulator in ``folder``, read its log if an arm has a use for it, and check the arms.

        If it can, the site begins after the last event that any of the policies was trained on.
        """
        if not simulator.period(settings.split or "test").requests:
            raise InputError(
                f"{simulator.name} does not hold when its readers came. Train it again, and keep {USERS} in it."
            )
        settings = settings.for_simulator(simulator)
        not_before = -math.inf
        if "future" not in settings.skip_checks:
            not_before = max(arm.policy.training_until or -math.inf for arm in arms.values())
        days = choose_days(simulator, settings.split, settings.days, not_before)
        # This refuses them, unless they are allowed.
        arms_that_saw_the_days(arms, days.begin, settings, folder.result["cuts"])
        plan = SitePlan.of(simulator, settings, days, reader_count, settings.seed)
        uses_log = any(arm.policy.uses_log for arm in arms.values())
        experiment = cls.of(
            plan, settings, arms, RealLog.of(folder, dataset, plan) if uses_log else RealLog()
        )
        check_arms(experiment)
        return experiment


def on_site(experiment: SiteExperiment, workers: Workers) -> Played:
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
    all_tallies = Tallies(
        tallies,
        replications,
        plan.audience,
        plan.simulator,
        settings.reward,
        unsupported_figures(plan.simulator, plan.options),
    )
    comparison = all_tallies.summary()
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
    readers = reader_columns(plan.audience, {label: _mean_totals(plays) for label, plays in tallies.items()})
    return Played(summary, readers, all_tallies)


def level_check(experiment: SiteExperiment, tallies: dict[str, list[Tally]]) -> dict[str, Any]:
    """Return the real log's figures beside those under the policy "logged", for the logged readers, days and slates.

    If the experiment has played just that, its ``tallies`` serve. Otherwise one more replication is played.
    """
    plan = experiment.plan
    slate_size = experiment.settings.logged_slate_size(plan.simulator)
    settings = experiment.settings.model_copy(update={"slate_size": slate_size})
    days = logged_part(plan)
    has_logged_slates = settings.slate_size == plan.options.slate_size
    if has_logged_slates and days == plan.days and len(plan.audience) == plan.logged_user_count:
        for label, arm in experiment.arms.items():
            if arm.spelled_out == LOGGED:
                return level_figures(plan, tallies[label])
    else:
        plan = replace(
            SitePlan.of(plan.simulator, settings, days, None, settings.seed), empty_share=plan.empty_share
        )
    if not plan.simulator.logging_policy:
        return level_figures(plan, [])
    arms = {LOGGED: Arm(open_policy(LOGGED), exploration=0, spelled_out=LOGGED)}
    check = SiteExperiment(plan, settings, arms, RealLog(), plan_replications(1, settings.seed))
    with limited_to(1):
        return level_figures(plan, [play_arm(check, LOGGED, 0)])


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
    return counter.tally(policy.chooser.faults)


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
        logged_days = round((plan.requests.end - plan.days.begin) / DAY, 2)
        assumed.append(
            f"the log ends after {count_of(logged_days, 'day')}, so later articles are made up to resemble logged ones"
        )
    if len(plan.audience) > plan.logged_user_count:
        assumed.append(f"the audience is made of copies of {plan.logged_user_count:,} logged readers")
    # A policy ``uses_log`` if it has a use for the real log's user ids or earlier days.
    if experiment.real_log.earlier_events is None and any(
        arm.policy.uses_log for arm in experiment.arms.values()
    ):
        assumed.append("recommenders start without the real log, which was not found")
    return assumed
