"""An A/B test on the site: each policy serves its own, with the same readers, news and luck."""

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
from recbole_mindsim.data.log import DAY
from recbole_mindsim.data.sources import Dataset
from recbole_mindsim.model.evaluator.intervals import Estimate, from_jackknife
from recbole_mindsim.rl.policy import Policy
from recbole_mindsim.rl.recommender import logged_events
from recbole_mindsim.rl.site_play import play_site, seeded_globally
from recbole_mindsim.rl.view import SiteView
from recbole_mindsim.runs.folder import RunFolder
from recbole_mindsim.simulator.assumptions import assumptions, unfamiliar_share
from recbole_mindsim.simulator.requests import kept_readers
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.site import Site, episode_options
from recbole_mindsim.studies.compare.arms import Arm, CompareSettings
from recbole_mindsim.studies.compare.live_test import live_tests
from recbole_mindsim.studies.compare.outcomes import outcome_in_words
from recbole_mindsim.studies.compare.site_tally import Figures, SiteOutcome, Tally


class SiteSettings(CompareSettings):
    env: EnvId = "MINDSimVisits-v0"
    days: Annotated[float, Field(gt=0, le=92)] = 7
    history_length: Annotated[int, Field(ge=0, le=100)] = 50
    retrain_hours: Annotated[float, Field(ge=0)] = 24


@dataclass(frozen=True, eq=False)
class RealLog:
    """What a recommender may know of a simulator's log."""

    user_ids: list[str] | None = None  # of the split's logged readers
    earlier: pd.DataFrame | None = None

    @classmethod
    def of(cls, folder: RunFolder, dataset: Dataset | None, split: str) -> Self:
        """Empty where the run's log is not at hand."""
        from recbole_mindsim.runs.run import load  # which imports RecBole

        try:
            whole = load(folder).training_split(dataset)
        except InputError as error:
            if dataset:
                raise
            logging.getLogger(__name__).info(
                "Recommenders start without the real log; --dataset says where it is. %s", error
            )
            return cls()
        log, rows = whole.log, whole.rows(split)
        ids = log.user_ids.take(log.reader_user[kept_readers(log, rows)]).to_pylist()
        return cls(ids, logged_events(log, log.time[rows].min()))


def on_site(
    simulator: Simulator,
    arms: dict[str, Arm],
    users: int | None,
    settings: SiteSettings,
    real: RealLog,
    workers: Workers,
) -> tuple[dict[str, Any], dict[str, dict[str, np.ndarray]]]:
    """The simulator's part of the summary, and by policy the readers' own totals."""
    logged = simulator.period(settings.split).requests
    assert logged
    users, shared = users or len(logged.times), (workers.put(simulator), workers.put(real))
    calls = ((*shared, settings, label, arm, users) for label, arm in arms.items())
    outcomes = {label: result() for label, result in zip(arms, workers.map(play_arm, calls), strict=True)}
    baseline, main = next(iter(outcomes.values())), settings.reward
    policies = {}
    for label, own in outcomes.items():
        segments = {
            name: _paired(figures, baseline.by_segment[name], own.responses, main)
            for name, figures in own.by_segment.items()
        }
        policies[label] = segments | {
            "outcome": "baseline" if own is baseline else outcome_in_words(segments["all"]["return"]),
            "unfamiliar_slates": unfamiliar_share(simulator, np.array(own.unfamiliar), own.readers["slates"]),
            "by_day": [
                _paired(*pair, own.responses, main) for pair in zip(own.by_day, baseline.by_day, strict=True)
            ],
        }
    readers, daily = (
        baseline.readers,
        {label: [day[main][0] for day in own.by_day] for label, own in outcomes.items()},
    )
    members = {name: (readers["segment"] == name) | (name == "all") for name in baseline.by_segment}
    return {
        "assumed": _assumed(
            simulator,
            settings,
            users,
            real.earlier is None and any(arm.policy.uses_log for arm in arms.values()),
        ),
        "segments": {
            name: {"episodes": int(own.sum()), "users": len(np.unique(readers["user"][own]))}
            for name, own in members.items()
        },
        "policies": policies,
        "live_test": live_tests(logged, main, daily, settings.days),
    }, {label: own.readers for label, own in outcomes.items()}


def play_arm(
    simulator: Simulator, real: RealLog, settings: SiteSettings, label: str, arm: Arm, users: int
) -> SiteOutcome:
    site = Site(simulator, settings, users, settings.seed)
    bar = tqdm(
        desc=printable(label),
        total=int(np.ceil(settings.days * 24)),
        unit=" hours",
        disable=not settings.show_progress,
        leave=False,
    )
    with seeded_globally(settings.seed), bar:
        policy, tally = (
            Policy(arm.policy, SiteView(site, real.user_ids), arm.exploration, settings.seed),
            Tally(site),
        )
        for tick in play_site(site, policy, settings.retrain_hours, real.earlier):
            tally.add(*tick)
            bar.update(int((site.now - site.begin) * 24 / DAY) - bar.n)
    if not site.served:
        raise InputError(
            f"None of the {users} readers comes in {count_of(settings.days, 'day')}. Raise days or users."
        )
    return tally.outcome()


def check_arm(simulator: Simulator, settings: SiteSettings, arm: Arm) -> None:
    """Set the arm up on a site of one reader, so that a mistake shows before anything is played."""
    with seeded_globally(settings.seed):
        policy = Policy(arm.policy, SiteView(Site(simulator, settings, 1, 0)), arm.exploration)
        if "order" not in settings.skip_checks:
            policy.chooser.require_scores_in_row_order()


def _paired(ours: Figures, theirs: Figures, responses: np.ndarray, main: str) -> dict[str, Any]:
    first, second = (np.array(list(own.values())) for own in (ours, theirs))
    with np.errstate(invalid="ignore", divide="ignore"):
        found = from_jackknife(np.stack([first, first - second, first / second - 1], axis=1), responses)
    figures = {
        name: {
            kind: Estimate(*ends).json()
            for kind, ends in zip(("mean", "difference", "gain"), own, strict=True)
        }
        for name, own in zip(ours, found.tolist(), strict=True)
    }
    return {"return": figures[main]} | figures


def _assumed(simulator: Simulator, settings: SiteSettings, users: int, lacks_log: bool) -> list[str]:
    logged = simulator.period(settings.split).requests
    assert logged
    cases = {
        "readers come when they came in the log, whatever they are shown": not simulator.visits,
        f"every {count_of(logged.days, 'day')} the same news comes round as new items": settings.days
        > logged.days,
        f"the audience is made of copies of {len(logged.times):,} logged readers": users > len(logged.times),
        "recommenders start without the real log, which was not found": lacks_log,
    }
    return assumptions(simulator, episode_options(simulator, settings)) + [
        words for words, holds in cases.items() if holds
    ]
