"""An A/B test on the site: each policy serves a separate one, with the same readers, articles and random draws.

An ``Arm`` is one policy of the test with its exploration. A period's ``requests`` hold when each logged reader came,
and how much they clicked and read. A ``SiteView`` is what a policy may see of a site.
"""

import logging
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import Field
from tqdm import tqdm

from recbole_mindsim.core.errors import InputError, count_of, printable
from recbole_mindsim.core.settings import EnvId
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.data.log import HOUR
from recbole_mindsim.data.sources import Dataset
from recbole_mindsim.rl.policy import Policy
from recbole_mindsim.runs.folder import RunFolder
from recbole_mindsim.simulator.assumptions import assumptions
from recbole_mindsim.simulator.requests import kept_readers
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.site.audience import Tally
from recbole_mindsim.site.figures import SiteCounter
from recbole_mindsim.site.frames import logged_events
from recbole_mindsim.site.play import play_site, seeded_globally
from recbole_mindsim.site.site import Site, reader_options
from recbole_mindsim.site.view import SiteView
from recbole_mindsim.studies.compare.arms import Arm, CompareSettings
from recbole_mindsim.studies.compare.figures import ReaderColumns, compare_tallies, reader_columns
from recbole_mindsim.studies.compare.live_test import live_tests

_CHECKED_READERS = 32
"""The check of a recommender's order of rows makes a request for each of this many readers."""


class SiteSettings(CompareSettings):
    """The settings of ``compare`` on the site."""

    env: EnvId = "MINDSimVisits-v0"
    days: Annotated[float, Field(gt=0, le=92)] = 7
    # This is how many of the latest clicks of a reader's history a policy sees.
    history_length: Annotated[int, Field(ge=0, le=100)] = 50
    # Recommenders that learn are retrained at this interval, and 0 means never.
    retrain_hours: Annotated[float, Field(ge=0)] = 24


@dataclass(frozen=True, eq=False)
class RealLog:
    """What a recommender may know of a simulator's log. Both fields are None if the log is not at hand."""

    user_ids: list[str] | None = None  # the id of each logged reader of the split that is played
    earlier_events: pd.DataFrame | None = None  # the log's events from before that split's days

    @classmethod
    def of(cls, folder: RunFolder, dataset: Dataset | None, split: str) -> Self:
        """Read the log of the run in ``folder`` from ``dataset``, or else from where it was at training.

        ``split`` names the part of the log that is played, such as "test". If no ``dataset`` is given and the log
        cannot be read, the result is empty.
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
        rows = training_split.rows(split)
        # ``kept_readers`` gives the readers whom the simulator stores for these days, in the simulator's order.
        user_ids = log.user_ids.take(log.reader_user[kept_readers(log, rows)]).to_pylist()
        return cls(user_ids, logged_events(log, log.time[rows].min()))


def on_site(
    simulator: Simulator,
    arms: dict[str, Arm],
    reader_count: int | None,
    settings: SiteSettings,
    real_log: RealLog,
    workers: Workers,
) -> tuple[dict[str, Any], ReaderColumns]:
    """Play each arm's site. Return the simulator's part of the summary, and the readers' totals.

    Without a ``reader_count``, the audience is the logged readers.
    """
    logged = simulator.period(settings.split).requests  # ``times`` has a list for each logged reader
    assert logged
    reader_count = reader_count or len(logged.times)
    shared_simulator = workers.put(simulator)
    shared_log = workers.put(real_log)
    calls = (
        (shared_simulator, shared_log, settings, label, arm, reader_count) for label, arm in arms.items()
    )
    tallies = {
        label: get_result() for label, get_result in zip(arms, workers.map(play_arm, calls), strict=True)
    }

    # Entry 0 of a figure is its value for all readers. The other entries are for the jackknife.
    daily_means = {
        label: [day[settings.reward][0] for day in tally.by_day] for label, tally in tallies.items()
    }
    # A policy ``uses_log`` if it has a use for the real log's user ids or earlier days.
    lacks_log = real_log.earlier_events is None and any(arm.policy.uses_log for arm in arms.values())
    # The policies are judged by ``settings.reward``, which is "clicks" or "seconds". "live_test" says how many
    # readers a test on a live site would need.
    summary = {
        "assumed": _assumptions(simulator, settings, reader_count, lacks_log),
        **compare_tallies(tallies, simulator, settings.reward),
        "live_test": live_tests(logged, settings.reward, daily_means, settings.days),
    }
    return summary, reader_columns(tallies)


def play_arm(
    simulator: Simulator, real_log: RealLog, settings: SiteSettings, label: str, arm: Arm, reader_count: int
) -> Tally:
    """Let one arm serve a new site to its end, and return what the readers did. ``label`` names the progress bar."""
    site = Site(simulator, settings, reader_count, settings.seed)
    counter = SiteCounter(site)
    progress = tqdm(
        desc=printable(label),
        total=int(np.ceil(settings.days * 24)),
        unit=" hours",
        disable=not settings.show_progress,
        leave=False,
    )
    # A recommender may draw from the global random generators. Seeding them gives every arm the same numbers.
    with seeded_globally(settings.seed), progress:
        policy = Policy(arm.policy, SiteView(site, real_log.user_ids), arm.exploration, settings.seed)
        # Each tick yields its slates with the readers' reactions, and the pools that they were chosen from.
        for served, pools in play_site(site, policy, settings.retrain_hours, real_log.earlier_events):
            counter.add(served, pools)
            progress.update(int((site.now - site.begin) / HOUR) - progress.n)
    if not site.slates_served:
        raise InputError(
            f"None of the {reader_count} readers comes in {count_of(settings.days, 'day')}. Raise days or users."
        )
    return counter.tally()


def check_arm(simulator: Simulator, settings: SiteSettings, arm: Arm, real_log: RealLog) -> None:
    """Set the arm up on a small site, so that a mistake shows before anything is played."""
    with seeded_globally(settings.seed):
        site = Site(simulator, settings, _CHECKED_READERS, seed=0)
        policy = Policy(arm.policy, SiteView(site, real_log.user_ids), arm.exploration)
        # This refuses a user's recommender that returns its scores in another order than its candidates' rows.
        if "order" not in settings.skip_checks:
            policy.chooser.require_scores_in_row_order(real_log.earlier_events)


def _assumptions(
    simulator: Simulator, settings: SiteSettings, reader_count: int, lacks_log: bool
) -> list[str]:
    """Return a phrase for each assumption of this forecast that the simulator's log could not confirm.

    ``lacks_log`` says that a policy would have used the real log, which was not found.
    """
    logged = simulator.period(settings.split).requests  # ``times`` has a list for each logged reader
    assert logged
    # ``reader_options`` are the environment options with which the site sets up its readers and pools.
    # ``simulator.visits`` is the fitted model of when readers leave and return, or None.
    assumed = assumptions(simulator, reader_options(simulator, settings))
    if not simulator.visits:
        assumed.append("readers come when they came in the log, whatever they are shown")
    if settings.days > logged.days:
        assumed.append(f"every {count_of(logged.days, 'day')} the same news comes round as new items")
    if reader_count > len(logged.times):
        assumed.append(f"the audience is made of copies of {len(logged.times):,} logged readers")
    if lacks_log:
        assumed.append("recommenders start without the real log, which was not found")
    return assumed
