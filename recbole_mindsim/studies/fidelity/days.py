"""Check that simulated readers behave over the held-out days as the real ones did, in whole episodes.

A visit ends after half an hour without a slate. A ``Timeline`` sorts slates by user and time, and has for each:

- ``rows``, its index before the sorting;
- ``user`` and ``visit``, both numbered from 0, and ``place``, its number within the visit, from 1;
- ``wait``, the seconds until the user's next slate or, without one, until the end of the held-out days;
- ``returned``, whether it ends a visit after which the user came back.

A user's *habit* is their tendency to stay in a visit and to come back for another. A figure's name has no suffix for
the simulator, ``_real`` for real users, and ``_trivial`` for the control. ``intervals.by_user(totals, users, counts)``
estimates the sum of ``totals`` over the sum of ``counts``, or else their mean, with an interval over users.
"""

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
from recbole_mindsim.simulator.reader.fit_reading import Clicks
from recbole_mindsim.simulator.reader.habits import Habits
from recbole_mindsim.simulator.reader.visits import VisitModel
from recbole_mindsim.simulator.simulator import Period, Simulator
from recbole_mindsim.simulator.users.realism import MIN_HELD_OUT_USERS, classifier_auc
from recbole_mindsim.studies.fidelity.findings import Findings, Verdict, make_verdict, too_little_data, within
from recbole_mindsim.studies.fidelity.study import Study

STEP_RANGES = {"1": 0, "2": 1, "3-4": 2, "5-8": 4, "9-16": 8, "later": 16}
"""This maps each range of a user's slates, such as their third and fourth, to how many slates come before it."""
_GAP_PERCENTILES = {"return_hours_first_quartile": 25, "return_hours": 50, "return_hours_third_quartile": 75}
"""These figures are percentiles of the hours between two visits of a user."""

_MAX_USERS = 3000
_MIN_RETURNS_PER_GROUP = 10
_MIN_SLATES_PER_RANGE = 30

_VISIT_LENGTH_TOLERANCE = 0.1  # as a share of the real figure
_GAP_TOLERANCE = 0.2  # as a share of the real figure
_EPISODE_AUC_LIMIT = 0.65


@dataclass(frozen=True, eq=False)
class Activity:
    """Hold what real or simulated users did over the held-out days, in the same form for both.

    ``clicks`` and ``seconds`` have one entry for each slate, in the order of ``timeline``.
    """

    timeline: Timeline
    clicks: np.ndarray  # the number of clicks
    seconds: np.ndarray  # the reading time, or NaN where none is recorded
    # For each user of the timeline, the logged user whom they simulate. The simulator may draw one of those twice.
    logged_user: np.ndarray

    @classmethod
    def of(
        cls,
        user: np.ndarray,
        time: np.ndarray,
        clicks: np.ndarray,
        seconds: np.ndarray,
        end_time: float,
        logged_user: np.ndarray,
    ) -> "Activity":
        """Sort slates that were observed until ``end_time`` by user and time, and group them into visits.

        The first four arrays have one entry for each slate. ``logged_user`` is indexed by the numbers in ``user``.
        """
        timeline = Timeline.of(user, time, end_time)
        return cls(timeline, clicks[timeline.rows], seconds[timeline.rows], logged_user[np.unique(user)])

    def episode_features(self) -> np.ndarray:
        """Return a summary [users, features] of each user's days, for a classifier. A missing statistic is -1."""
        timeline = self.timeline
        slates = pd.DataFrame(
            {
                "user": timeline.user,
                "time": timeline.time,
                "day": timeline.time // DAY,
                "visit": timeline.visit,
                "step_in_visit": timeline.place,
                "clicks": self.clicks,
                "log_seconds": np.log1p(self.seconds),
                "log_gap_to_next_visit": np.where(timeline.returned, np.log(timeline.wait + 1), np.nan),
            }
        )
        statistics = {
            "time": ["size", "min", "max"],
            "day": ["nunique"],
            "visit": ["nunique"],
            "step_in_visit": ["mean", "max"],
            "clicks": ["mean"],
            "log_seconds": ["mean", "std"],
            "log_gap_to_next_visit": ["median", "std"],
        }
        return np.asarray(slates.groupby("user").agg(statistics).fillna(-1).to_numpy(float))


def check_days(study: Study, clicks: Clicks, rng: np.random.Generator) -> Findings:
    """Simulate the held-out days, and compare the visits and the whole episodes with the real ones.

    ``clicks`` holds the log's clicks with their reading times. The control without skill is the same simulator with one
    habit of visiting and one reading pace for all users. Figures are also given for light and for heavy users, where a
    heavy user has more slates than the median real one.
    """
    # ``span`` holds the first and the last time of the held-out days.
    end_time = study.period.span[1]
    real = _real_activity(study, clicks, end_time, rng)
    simulated = _simulated_activity(study, study.simulator, real, end_time, rng)
    control = _simulated_activity(study, _with_identical_habits(study), real, end_time, rng)
    activity_by_suffix = {"_real": real, "": simulated, "_trivial": control}
    if min(activity.timeline.returned.sum() for activity in activity_by_suffix.values()) < MIN_HELD_OUT_USERS:
        return too_little_data(int(real.timeline.returned.sum()), "held-out returns", "visits", "episodes")

    figures: dict[str, Estimate] = {}
    median_slate_count = np.median(np.bincount(real.timeline.user))
    for suffix, activity in activity_by_suffix.items():
        users = activity.timeline.user
        is_heavy = np.bincount(users)[users] > median_slate_count
        group_by_prefix = {"": np.ones_like(is_heavy), "light_": ~is_heavy, "heavy_": is_heavy}
        for prefix, in_group in group_by_prefix.items():
            for name, figure in _group_figures(activity, in_group, rng).items():
                figures[f"{prefix}{name}{suffix}"] = figure

    # The real reference is the AUC between two random halves of the real users.
    real_features = rng.permutation(real.episode_features())
    figures["episode_classifier_auc_real"] = classifier_auc(real_features[::2], real_features[1::2])
    for suffix, activity in (("", simulated), ("_trivial", control)):
        # The third argument keeps all simulations of one logged user in one fold of the cross-validation.
        figures[f"episode_classifier_auc{suffix}"] = classifier_auc(
            activity.episode_features(), real_features, activity.logged_user
        )
    return Findings(figures, {"visits": _visits_verdict(figures), "episodes": _episodes_verdict(figures)})


def _visits_verdict(figures: dict[str, Estimate]) -> Verdict:
    """Judge whether the mean length of a visit and the quartiles of the gaps between visits are near the real ones."""

    def is_near_real(name: str, tolerance: float) -> bool | None:
        """Return whether simulated over real is within ``tolerance`` of 1, or None if its interval spans a limit."""
        ratio = figures[name].over(figures[f"{name}_real"])
        return within(ratio, 1 - tolerance, 1 + tolerance)

    def describe(suffix: str) -> str:
        """Return the visit length and the gap as text. ``suffix`` is "" for the simulator, or "_real"."""
        slates = figures[f"visit_length{suffix}"].value
        hours = figures[f"return_hours{suffix}"].value
        return f"{slates:.2f} slates, {hours:.1f} hours apart"

    conditions = [is_near_real("visit_length", _VISIT_LENGTH_TOLERANCE)]
    conditions += [is_near_real(name, _GAP_TOLERANCE) for name in _GAP_PERCENTILES]
    facts = f"simulated {describe('')}; real {describe('_real')}."
    return make_verdict(conditions, "Visits are like real ones", "Visits or their gaps are off", facts)


def _episodes_verdict(figures: dict[str, Estimate]) -> Verdict:
    """Judge whether a classifier's AUC at telling simulated episodes from real ones is low enough.

    It may exceed neither the fixed limit nor the AUC of the control, in which all users have the same habits.
    """
    auc = figures["episode_classifier_auc"]
    control_auc = figures["episode_classifier_auc_trivial"].value
    return make_verdict(
        [within(auc, high=min(_EPISODE_AUC_LIMIT, control_auc))],
        "Simulated days are hard to tell from real ones",
        "A classifier tells simulated days from real ones",
        f"the AUC is {auc:.2f}; the limit is {_EPISODE_AUC_LIMIT}, and with one habit for all it is {control_auc:.2f}.",
    )


def _group_figures(activity: Activity, in_group: np.ndarray, rng: np.random.Generator) -> dict[str, Estimate]:
    """Return the figures on gaps, visits, clicks and reading time for one group of users.

    ``in_group`` [slates] selects all the slates of those users. A group with too few return visits has no figures.
    """
    timeline = activity.timeline
    users = timeline.user
    precedes_return = timeline.returned & in_group  # the last slate of a visit after which the user came back
    if precedes_return.sum() < _MIN_RETURNS_PER_GROUP:
        return {}
    figures = _gap_percentiles(timeline.wait[precedes_return] / HOUR, users[precedes_return], rng)

    group_users = users[in_group]
    starts_visit = timeline.place[in_group] == 1
    _, slates_per_user = np.unique(group_users, return_counts=True)
    figures["visit_length"] = intervals.by_user(np.ones(len(group_users)), group_users, starts_visit)
    figures["impressions_per_user"] = intervals.mean(slates_per_user)
    figures["clicks_per_step"] = intervals.by_user(activity.clicks[in_group], group_users)
    is_timed = np.isfinite(activity.seconds) & in_group
    if is_timed.any():
        figures["log_seconds"] = intervals.by_user(np.log1p(activity.seconds[is_timed]), users[is_timed])

    # The slates are sorted by user, so this numbers each user's slates from 0.
    earlier_slate_counts = positions(np.bincount(users))
    range_of_slate = np.digitize(earlier_slate_counts, list(STEP_RANGES.values())) - 1
    for range_index, range_name in enumerate(STEP_RANGES):
        in_range = in_group & (range_of_slate == range_index)
        if in_range.sum() >= _MIN_SLATES_PER_RANGE:
            mean_clicks = intervals.by_user(activity.clicks[in_range], users[in_range])
            figures[f"clicks_at_step_{range_name}"] = mean_clicks
    return figures


def _gap_percentiles(
    gap_hours: np.ndarray, users: np.ndarray, rng: np.random.Generator
) -> dict[str, Estimate]:
    """Return the quartiles of the gaps between visits, with intervals from a bootstrap over the gaps' ``users``."""
    percents = list(_GAP_PERCENTILES.values())
    # The first sample holds all gaps, and the others are the resamples.
    by_sample = [np.percentile(gap_hours[sample], percents) for sample in intervals.resamples(users, rng)]
    figures = {}
    for name, values in zip(_GAP_PERCENTILES, np.transpose(by_sample), strict=True):
        figures[name] = intervals.from_draws(values[0], values[1:])
    return figures


def _real_activity(study: Study, clicks: Clicks, end_time: float, rng: np.random.Generator) -> Activity:
    """Return what a random sample of the held-out users really did. A slate's reading time sums its timed clicks."""
    log = study.data.log
    held_out_users = log.user[study.rows]
    sampled_users = rng.permutation(np.unique(held_out_users))[:_MAX_USERS]
    rows = study.rows[np.isin(held_out_users, sampled_users)]
    # ``clicks`` has an entry for each logged click, whose ``seconds`` are NaN if it was not timed.
    timed_click_counts = np.bincount(clicks.impression, np.isfinite(clicks.seconds), len(log))[rows]
    total_seconds = np.bincount(clicks.impression, np.nan_to_num(clicks.seconds), len(log))[rows]
    return Activity.of(
        user=log.user[rows],
        time=log.time[rows],
        clicks=log.clicks.lengths[rows],
        seconds=np.where(timed_click_counts > 0, total_seconds, np.nan),
        end_time=end_time,
        logged_user=np.arange(len(log.user_ids)),
    )


def _with_identical_habits(study: Study) -> Simulator:
    """Return a copy of the simulator in which all held-out users have the median habit and the average reading pace.

    ``pace`` is what a user adds to the log of each reading time, and ``spread`` is a factor on that time's noise.
    """
    simulator = study.simulator
    period = study.period
    assert simulator.visits
    count = len(period.population)
    habits = Habits(
        levels=np.full(count, _median_habit(simulator.visits, period)),
        pace=np.zeros(count),
        spread=np.ones(count),
    )
    identical_period = replace(period, habits=habits)
    return replace(simulator, periods=simulator.periods | {study.part: identical_period})


def _median_habit(model: VisitModel, period: Period) -> int:
    """Return the habit with the median tendency to stay and the median tendency to return among the period's users.

    A habit is a flat index into the model's grid [stay levels, return levels]. ``model.shares`` is the prior over that
    grid, and ``period.habits.levels`` holds each user's habit.
    """
    assert period.habits
    grid_shape = model.shares.shape
    levels = np.unravel_index(period.habits.levels, grid_shape)  # [2, users]
    median_levels = np.median(levels, axis=1).astype(int)
    return int(np.ravel_multi_index(median_levels, grid_shape))


def _simulated_activity(
    study: Study, simulator: Simulator, real: Activity, end_time: float, rng: np.random.Generator
) -> Activity:
    """Simulate as many logged users as ``real`` has over all held-out days, and record them as the real log would.

    The users are shown random slates that are as long as the median held-out impression.
    """
    median_length = int(np.median(study.data.log.candidates.lengths[study.rows]))
    # The episodes span the held-out part's days, and their users are that part's logged ones, not generated ones.
    options: dict[str, Any] = {
        "env": "MINDSimVisits-v0",
        "split": study.part,
        "user_source": "log",
        "days": float(np.ptp(study.period.span) / DAY),
        "pool_size": study.pool_size,
        "slate_size": min(median_length, study.pool_size),
    }
    user_count = int(real.timeline.user.max()) + 1
    env = MINDSimVectorEnv(user_count, simulator, **options)
    rollout = roll_out(env, Policy("random", env, seed=rng), int(rng.integers(2**31)))
    # These arrays have a row for each slate. Their "user" is a row of the environment, and ``rollout.user`` says which
    # logged user each such row plays.
    steps = rollout.steps
    click_counts = steps["reward"]  # the default reward is the number of clicks

    # Some logs, such as MIND, omit slates without a click or have no reading times. The simulated one then does too.
    log_keeps_unclicked_slates = (real.clicks == 0).any()
    log_has_reading_times = np.isfinite(real.seconds).any()
    has_click = click_counts > 0
    is_recorded = has_click | log_keeps_unclicked_slates
    seconds = np.where(has_click & log_has_reading_times, steps["seconds"].round(), np.nan)
    return Activity.of(
        user=steps["user"][is_recorded],
        time=steps["time"][is_recorded],
        clicks=click_counts[is_recorded],
        seconds=seconds[is_recorded],
        end_time=end_time,
        logged_user=rollout.user,
    )
