"""Whole episodes: do simulated readers live through the held-out days as the real ones did?"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.data.ragged import positions
from recbole_mindsim.data.visits import Timeline
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.rl.env import MINDSimVectorEnv
from recbole_mindsim.rl.policy import Policy
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.simulator.fitting.reading import Clicks
from recbole_mindsim.simulator.users.realism import ENOUGH, classifier_auc
from recbole_mindsim.studies.fidelity.findings import Findings, judge, too_little, within
from recbole_mindsim.studies.fidelity.study import Study

STEPS = {"1": 0, "2": 1, "3-4": 2, "5-8": 4, "9-16": 8, "later": 16}
"""Ranges of a user's slates, and how many come before each."""
_QUARTILES = ("return_hours_first_quartile", "return_hours", "return_hours_third_quartile")
_USERS = 3000


@dataclass(frozen=True, eq=False)
class Lived:
    """Real or simulated days, cut alike. The arrays follow ``timeline``."""

    timeline: Timeline
    clicks: np.ndarray
    seconds: np.ndarray  # NaN without a record
    person: np.ndarray  # for each user of the timeline: who they are, since the simulator may draw one twice

    @classmethod
    def of(
        cls,
        user: np.ndarray,
        time: np.ndarray,
        clicks: np.ndarray,
        seconds: np.ndarray,
        end: float,
        people: np.ndarray,
    ) -> "Lived":
        timeline = Timeline.of(user, time, end)
        return cls(timeline, clicks[timeline.rows], seconds[timeline.rows], people[np.unique(user)])

    def episodes(self) -> np.ndarray:
        """[users, features]: what a classifier is told of each user's days."""
        own = self.timeline
        columns = {
            "user": own.user,
            "time": own.time,
            "day": own.time // DAY,
            "visit": own.visit,
            "place": own.place,
        }
        columns |= {"clicks": self.clicks, "seconds": np.log1p(self.seconds)}
        columns |= {"gap": np.where(own.returned, np.log(own.wait + 1), np.nan)}
        summaries = {
            "time": ["size", "min", "max"],
            "day": ["nunique"],
            "visit": ["nunique"],
            "place": ["mean", "max"],
        }
        summaries |= {"clicks": ["mean"], "seconds": ["mean", "std"], "gap": ["median", "std"]}
        return np.asarray(pd.DataFrame(columns).groupby("user").agg(summaries).fillna(-1).to_numpy(float))


def check_days(study: Study, clicks: Clicks, rng: np.random.Generator) -> Findings:
    """No skill is this simulator with one habit and pace for all."""
    log, rows = study.data.log, study.rows
    end = study.period.span[1]
    rows = rows[np.isin(log.user[rows], rng.permutation(np.unique(log.user[rows]))[:_USERS])]
    timed, seconds = (
        np.bincount(clicks.impression, own, len(log))[rows]
        for own in (np.isfinite(clicks.seconds), np.nan_to_num(clicks.seconds))
    )
    lived = log.user[rows], log.time[rows], log.clicks.lengths[rows], np.where(timed, seconds, np.nan)
    real = Lived.of(*lived, end, np.arange(len(log.user_ids)))
    lives = {
        "_real": real,
        "": _simulated(study, real, end, False, rng),
        "_trivial": _simulated(study, real, end, True, rng),
    }
    if min(own.timeline.returned.sum() for own in lives.values()) < ENOUGH:
        return too_little(int(real.timeline.returned.sum()), "held-out returns", "visits", "episodes")
    figures: dict[str, Estimate] = {}
    median = np.median(np.bincount(real.timeline.user))
    for suffix, own in lives.items():
        is_heavy = (np.bincount(own.timeline.user) > median)[own.timeline.user]
        for kind, among in {"": is_heavy | True, "light_": ~is_heavy, "heavy_": is_heavy}.items():
            figures |= {f"{kind}{name}{suffix}": value for name, value in _figures(own, among, rng).items()}
    episodes = rng.permutation(real.episodes())
    figures["episode_classifier_auc_real"] = classifier_auc(episodes[::2], episodes[1::2])
    figures |= {
        f"episode_classifier_auc{suffix}": classifier_auc(
            lives[suffix].episodes(), episodes, lives[suffix].person
        )
        for suffix in ("", "_trivial")
    }

    def is_near(name: str, share: float) -> bool | None:
        return within(figures[name].over(figures[f"{name}_real"]), 1 - share, 1 + share)

    is_alike = [is_near("visit_length", 0.1), *(is_near(name, 0.2) for name in _QUARTILES)]
    sizes = "; ".join(
        f"{who} {figures['visit_length' + suffix].value:.2f} slates, "
        f"{figures['return_hours' + suffix].value:.1f} hours apart"
        for who, suffix in (("simulated", ""), ("real", "_real"))
    )
    auc, trivial = figures["episode_classifier_auc"], figures["episode_classifier_auc_trivial"]
    words = f"the AUC is {auc:.2f}; the limit is 0.65, and with one habit for all it is {trivial.value:.2f}."
    verdicts = {
        "visits": judge(is_alike, "Visits are like real ones", "Visits or their gaps are off", f"{sizes}."),
        "episodes": judge(
            [within(auc, high=min(0.65, trivial.value))],
            "Simulated days are hard to tell from real ones",
            "A classifier tells simulated days from real ones",
            words,
        ),
    }
    return Findings(figures, verdicts)


def _figures(lived: Lived, among: np.ndarray, rng: np.random.Generator) -> dict[str, Estimate]:
    """Of the slates ``among``, which are all those of some users."""
    timeline = lived.timeline
    if (returned := timeline.returned & among).sum() < 10:
        return {}
    user, timed = timeline.user, np.isfinite(lived.seconds) & among
    hours = timeline.wait[returned] / HOUR
    draws = [np.percentile(hours[some], [25, 50, 75]) for some in intervals.resamples(user[returned], rng)]
    figures = {
        name: intervals.from_draws(own[0], own[1:])
        for name, own in zip(_QUARTILES, np.transpose(draws), strict=True)
    }
    figures |= {
        "visit_length": intervals.by_user(np.ones(among.sum()), user[among], timeline.place[among] == 1),
        "impressions_per_user": intervals.mean(np.unique(user[among], return_counts=True)[1]),
        "clicks_per_step": intervals.by_user(lived.clicks[among], user[among]),
    }
    if timed.any():
        figures["log_seconds"] = intervals.by_user(np.log1p(lived.seconds[timed]), user[timed])
    ranges = np.digitize(positions(np.bincount(user)), list(STEPS.values())) - 1
    for number, name in enumerate(STEPS):
        if (own := among & (ranges == number)).sum() >= 30:
            figures[f"clicks_at_step_{name}"] = intervals.by_user(lived.clicks[own], user[own])
    return figures


def _simulated(study: Study, real: Lived, end: float, all_alike: bool, rng: np.random.Generator) -> Lived:
    """The split's logged users over all its days, shown random slates of the usual length. Cut as the log is."""
    simulator, period, pool = study.simulator, study.period, study.pool_size
    assert simulator.visits
    if all_alike:
        shape, habits = simulator.visits.shares.shape, period.habits
        middle = np.ravel_multi_index(np.median(np.unravel_index(habits, shape), axis=1).astype(int), shape)
        alike = replace(
            period, habits=np.full_like(habits, middle), pace=0 * period.pace, spread=np.ones(len(habits))
        )
        simulator = replace(simulator, periods=simulator.periods | {study.part: alike})
    options: dict[str, Any] = {
        "env": "MINDSimVisits-v0",
        "split": study.part,
        "user_source": "log",
        "days": float(np.ptp(period.span) / DAY),
        "pool_size": pool,
        "slate_size": min(int(np.median(study.data.log.candidates.lengths[study.rows])), pool),
    }
    env = MINDSimVectorEnv(int(real.timeline.user.max()) + 1, simulator, **options)
    rollout = roll_out(env, Policy("random", env, seed=rng), int(rng.integers(2**31)))
    steps = rollout.steps
    kept = (steps["reward"] > 0) | (real.clicks == 0).any()
    seconds = np.where(
        (steps["reward"] > 0) & np.isfinite(real.seconds).any(), steps["seconds"].round(), np.nan
    )
    return Lived.of(
        steps["user"][kept], steps["time"][kept], steps["reward"][kept], seconds[kept], end, rollout.user
    )
