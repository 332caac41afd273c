"""Does the simulator foretell who stays, and how long they read?"""

import numpy as np
from scipy.special import softmax
from scipy.stats import rankdata

from recbole_mindsim.data.visits import earlier_sums
from recbole_mindsim.model.behaviour.visits import VisitModel
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.simulator.fitting.reading import Clicks, as_read
from recbole_mindsim.simulator.fitting.visits import Behaviour
from recbole_mindsim.simulator.users.realism import ENOUGH
from recbole_mindsim.studies.fidelity.days import check_days
from recbole_mindsim.studies.fidelity.findings import Findings, judge, too_little, within
from recbole_mindsim.studies.fidelity.study import Study


def check_visits(study: Study, rng: np.random.Generator) -> Findings:
    """A simulator without a model of visits has nothing to show here."""
    if (model := study.simulator.visits) is None:
        return Findings()
    if study.user_count(study.rows) < ENOUGH:
        return too_little(study.user_count(study.rows), "held-out users", "staying", "visits", "episodes")
    clicks = as_read(study.data, study.simulator.reading, study.simulator.response.seconds)[1]
    return _staying(study, model, clicks, rng) | _reading(study, clicks) | check_days(study, clicks, rng)


def _staying(study: Study, model: VisitModel, clicks: Clicks, rng: np.random.Generator) -> Findings:
    """Each held-out choice, foretold from the user's own earlier ones. No skill knows the place in the visit alone."""
    log = study.data.log
    end = log.time[study.rows].max()
    rows = np.flatnonzero(np.isin(log.user, log.user[study.rows]) & (log.time <= end))
    behaviour = Behaviour.of(study.data, clicks, rows, end, study.simulator.response)
    timeline, own = behaviour.timeline, behaviour.choices
    earlier = earlier_sums(timeline.user[own], timeline.time[own], behaviour.stay_likelihoods(model))
    chances = (
        softmax(np.log(model.shares.sum(axis=1)) + earlier, axis=1) * behaviour.stay_chances(model)
    ).sum(axis=1)
    held_out = np.isin(rows[timeline.rows][own], study.rows)
    stayed = timeline.stayed[own]
    places = model.place_bins(timeline.place[own])
    counts = (np.bincount(places, each * ~held_out, places.max() + 1) for each in (stayed, 1.0))
    by_place = ((next(counts) + 1) / (next(counts) + 2))[places]
    if min(stayed[held_out].sum(), (~stayed[held_out]).sum()) < ENOUGH:
        return too_little(
            int(stayed[held_out].sum()), "held-out impressions after which the user stayed", "staying"
        )
    stayed, resamples = stayed[held_out], intervals.resamples(timeline.user[own][held_out], rng)
    aucs = np.array(
        [[_auc(each[held_out][some], stayed[some]) for some in resamples] for each in (chances, by_place)]
    )
    auc, trivial, gain = (intervals.from_draws(each[0], each[1:]) for each in (*aucs, aucs[0] - aucs[1]))
    words = f"the AUC is {auc:.2f}, where the place in the visit alone gives {trivial.value:.2f}."
    verdict = judge([within(gain, 0)], "It foretells who stays", "It does not foretell who stays", words)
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
    words = f"it explains {explained:.2f} of the variance of the log of the seconds read."
    verdict = judge(
        [within(explained, max(trivial.value, 0))],
        "It foretells how long readers read",
        "It does not foretell how long readers read",
        words,
    )
    return Findings({"seconds_r2": explained, "seconds_r2_trivial": trivial}, {"reading_time": verdict})


def _auc(scores: np.ndarray, labels: np.ndarray) -> float:
    return float((rankdata(scores)[labels].mean() - (labels.sum() + 1) / 2) / (~labels).sum())
