"""Do simulated readers read, stay and come back as real ones do, over whole episodes?"""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from scipy.stats import rankdata

from recbole_mindsim.agents.policy import Policy
from recbole_mindsim.agents.rollout import roll_out
from recbole_mindsim.checks.findings import ENOUGH, Findings, judge, too_little
from recbole_mindsim.checks.study import SLATE, Study
from recbole_mindsim.checks.users import classifier_auc
from recbole_mindsim.data.log import DAY
from recbole_mindsim.data.visits import Timeline, earlier_sums
from recbole_mindsim.envs.visits import MINDSimVisitsVectorEnv
from recbole_mindsim.evaluator import intervals
from recbole_mindsim.evaluator.intervals import Estimate
from recbole_mindsim.model.behaviour.visits import HOUR, RETURN_EFFECTS, STAY_EFFECTS, VisitModel, place_bins
from recbole_mindsim.simulator.fit_reading import Clicks
from recbole_mindsim.simulator.fit_visits import Behaviour

_USERS = 3000
_RESAMPLES = 100


@dataclass(frozen=True, eq=False)
class Lived:
    """Real or simulated days, cut alike. The arrays follow ``timeline``."""

    timeline: Timeline
    clicks: np.ndarray
    seconds: np.ndarray  # NaN without a record

    @classmethod
    def of(
        cls, user: np.ndarray, time: np.ndarray, clicks: np.ndarray, seconds: np.ndarray, end: float
    ) -> "Lived":
        timeline = Timeline.of(user, time, end)
        return cls(timeline, clicks[timeline.rows], seconds[timeline.rows])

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


def check_visits(study: Study, rng: np.random.Generator) -> Findings:
    """A simulator without a model of visits has nothing to show here."""
    if (model := study.simulator.visits) is None:
        return Findings()
    if study.user_count(study.rows) < ENOUGH:
        return too_little(study.user_count(study.rows), "held-out users", "staying", "visits", "episodes")
    clicks = Clicks.of(study.data, study.simulator.reading)
    estimates = (
        ("stay", STAY_EFFECTS, model.stay_estimates),
        ("return", RETURN_EFFECTS, model.return_estimates),
    )
    effects = {
        f"{part}_effect_{name}": intervals.around(value, error, np.inf)
        for part, names, own in estimates
        for name, value, error in zip(names, *own, strict=True)
        if value
    }
    return (
        Findings(effects)
        | _staying(study, model, clicks, rng)
        | _reading(study, clicks)
        | _days(study, clicks, rng)
    )


def _staying(study: Study, model: VisitModel, clicks: Clicks, rng: np.random.Generator) -> Findings:
    """Each held-out choice, foretold from the user's own earlier ones. No skill knows the place in the visit alone."""
    log = study.data.log
    end = log.time[study.rows].max()
    rows = np.flatnonzero(np.isin(log.user, log.user[study.rows]) & (log.time <= end))
    behaviour = Behaviour.of(study.data, clicks, rows, end)
    timeline, own = behaviour.timeline, behaviour.choices
    earlier = earlier_sums(timeline.user[own], timeline.time[own], behaviour.stay_likelihoods(model))
    chances = (
        softmax(np.log(model.shares.sum(axis=1)) + earlier, axis=1) * behaviour.stay_chances(model)
    ).sum(axis=1)
    held_out, stayed, places = (
        np.isin(rows[timeline.rows][own], study.rows),
        timeline.stayed[own],
        place_bins(timeline.place[own]),
    )
    counts = (np.bincount(places, each * ~held_out, places.max() + 1) for each in (stayed, 1.0))
    by_place = ((next(counts) + 1) / (next(counts) + 2))[places]
    if min(stayed[held_out].sum(), (~stayed[held_out]).sum()) < ENOUGH:
        return too_little(
            int(stayed[held_out].sum()), "held-out impressions after which the user stayed", "staying"
        )
    stayed, resamples = stayed[held_out], _resamples(timeline.user[own][held_out], rng)
    aucs = np.array(
        [[_auc(each[held_out][some], stayed[some]) for some in resamples] for each in (chances, by_place)]
    )
    auc, trivial, gain = (intervals.from_draws(each[0], each[1:]) for each in (*aucs, aucs[0] - aucs[1]))
    words = f"(AUC {auc:.2f}, where the place in the visit alone gives {trivial.value:.2f})."
    verdict = judge(
        gain.low > 0, f"It foretells who stays {words}", f"It does not clearly foretell who stays {words}"
    )
    return Findings({"stay_auc": auc, "stay_auc_trivial": trivial}, {"staying": verdict})


def _reading(study: Study, clicks: Clicks) -> Findings:
    """The share of the variance of the log of the seconds that is foretold, against the training days' mean."""
    model, own = study.simulator.reading, np.isfinite(clicks.seconds) & np.isin(clicks.impression, study.rows)
    if model is None or own.sum() < ENOUGH:
        return Findings()
    seen, users = np.log1p(clicks.seconds[own]), study.data.log.user[clicks.impression[own]]
    spread = (seen - seen.mean()) ** 2
    explained, trivial = (
        intervals.by_user(spread - miss**2, users, spread) for miss in (clicks.noise[own], seen - model.mean)
    )
    words = f"{explained:.2f} of the variance of the log of the seconds read."
    verdict = judge(
        explained.low > max(trivial.value, 0), f"It foretells {words}", f"It foretells only {words}"
    )
    return Findings({"seconds_r2": explained, "seconds_r2_trivial": trivial}, {"reading_time": verdict})


def _days(study: Study, clicks: Clicks, rng: np.random.Generator) -> Findings:
    """The held-out users' days against simulated ones. No skill is this simulator with one habit and pace for all."""
    log, rows = study.data.log, study.rows
    end = study.simulator.arrays[f"{study.part}.span"][1]
    rows = rows[np.isin(log.user[rows], rng.permutation(np.unique(log.user[rows]))[:_USERS])]
    timed, seconds = (
        np.bincount(clicks.impression, own, len(log))[rows]
        for own in (np.isfinite(clicks.seconds), np.nan_to_num(clicks.seconds))
    )
    real = Lived.of(
        log.user[rows], log.time[rows], log.clicks.lengths[rows], np.where(timed, seconds, np.nan), end
    )
    lives = {
        "_real": real,
        "": _simulated(study, real, end, False, rng),
        "_trivial": _simulated(study, real, end, True, rng),
    }
    if min(own.timeline.returned.sum() for own in lives.values()) < ENOUGH:
        return too_little(int(real.timeline.returned.sum()), "held-out returns", "visits", "episodes")
    figures: dict[str, Estimate] = {}
    for suffix, own in lives.items():
        timeline = own.timeline
        figures[f"visit_length{suffix}"] = intervals.by_user(
            np.ones(len(timeline.user)), timeline.user, timeline.place == 1
        )
        figures[f"impressions_per_user{suffix}"] = intervals.mean(np.bincount(timeline.user))
        hours = timeline.wait[timeline.returned] / HOUR
        quartiles = np.array(
            [
                np.percentile(hours[some], [25, 50, 75])
                for some in _resamples(timeline.user[timeline.returned], rng)
            ]
        )
        for name, draws in zip(
            ("return_hours_first_quartile", "return_hours", "return_hours_third_quartile"),
            quartiles.T,
            strict=True,
        ):
            figures[f"{name}{suffix}"] = intervals.from_draws(draws[0], draws[1:])
    episodes = rng.permutation(real.episodes())
    figures["episode_classifier_auc_real"] = classifier_auc(episodes[::2], episodes[1::2])
    figures |= {
        f"episode_classifier_auc{suffix}": classifier_auc(lives[suffix].episodes(), episodes)
        for suffix in ("", "_trivial")
    }

    def is_near(name: str, share: float) -> bool:
        return abs(figures[name].value / figures[f"{name}_real"].value - 1) <= share

    is_alike = is_near("visit_length", 0.1) and all(
        is_near(f"return_hours{own}", 0.2) for own in ("_first_quartile", "", "_third_quartile")
    )
    sizes = "; ".join(
        f"{who} {figures['visit_length' + suffix].value:.2f} slates, "
        f"{figures['return_hours' + suffix].value:.1f} hours apart"
        for who, suffix in (("simulated", ""), ("real", "_real"))
    )
    auc, trivial = figures["episode_classifier_auc"], figures["episode_classifier_auc_trivial"]
    words = f"(AUC {auc:.2f}; the limit is 0.65, and with one habit for all it is {trivial.value:.2f})."
    verdicts = {
        "visits": judge(
            is_alike, f"Visits are like real ones: {sizes}.", f"Visits or their gaps are off: {sizes}."
        ),
        "episodes": judge(
            auc.value <= min(0.65, trivial.value),
            f"Simulated days are hard to tell from real ones {words}",
            f"A classifier tells simulated days from real ones {words}",
        ),
    }
    return Findings(figures, verdicts)


def _simulated(study: Study, real: Lived, end: float, all_alike: bool, rng: np.random.Generator) -> Lived:
    """The split's logged users over all of its days, shown random slates, and cut as the real log is."""
    simulator, part = study.simulator, study.part
    assert simulator.visits
    if all_alike:
        shape, habits = simulator.visits.shares.shape, simulator.arrays[f"{part}.habits"]
        middle = np.ravel_multi_index(np.median(np.unravel_index(habits, shape), axis=1).astype(int), shape)
        simulator = copy.copy(simulator)
        simulator.arrays = simulator.arrays | {
            f"{part}.habits": np.full_like(habits, middle),
            f"{part}.pace": np.zeros(len(habits)),
            f"{part}.spread": np.ones(len(habits)),
        }
    pool = min(100, int(np.count_nonzero(simulator.period(part).news, axis=1).min()) - 1)
    days = float(np.ptp(simulator.arrays[f"{part}.span"]) / DAY)
    options: dict[str, Any] = {
        "split": part,
        "user_source": "log",
        "days": days,
        "pool_size": pool,
        "slate_size": min(SLATE, pool),
    }
    env = MINDSimVisitsVectorEnv(int(real.timeline.user.max()) + 1, simulator, **options)
    steps = roll_out(env, Policy("random", env, seed=rng), int(rng.integers(2**31))).steps
    kept = (steps["reward"] > 0) | (real.clicks == 0).any()
    seconds = np.where(
        (steps["reward"] > 0) & np.isfinite(real.seconds).any(), steps["seconds"].round(), np.nan
    )
    return Lived.of(steps["user"][kept], steps["time"][kept], steps["reward"][kept], seconds[kept], end)


def _resamples(users: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Indices of all entries, and then of those of users who are drawn again."""
    index = np.unique(users, return_inverse=True)[1]
    everything, count = np.arange(len(users)), index.max() + 1
    draws = rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    return [everything, *(np.repeat(everything, own[index]) for own in draws)]


def _auc(scores: np.ndarray, labels: np.ndarray) -> float:
    return float((rankdata(scores)[labels].mean() - (labels.sum() + 1) / 2) / (~labels).sum())
