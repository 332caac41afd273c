"""Does what wins in the simulator win with real readers?"""

from collections.abc import Callable

import numpy as np
from scipy.stats import friedmanchisquare, kendalltau, rankdata

from recbole_mindsim.features.subslates import best_subslates
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.scoring import score_impressions
from recbole_mindsim.runs.run import Run
from recbole_mindsim.simulator.replay import click_shares
from recbole_mindsim.simulator.users.realism import ENOUGH
from recbole_mindsim.studies.fidelity.findings import Findings, judge, too_little, within
from recbole_mindsim.studies.fidelity.rules import COSINE, rule_scores
from recbole_mindsim.studies.fidelity.study import SLATE, Study

_DRAWS = 40_000
"""Simulated slates for each policy."""
_Among = np.ndarray | slice
_Measure = Callable[[np.ndarray, np.ndarray], float]


def check_decisions(study: Study, trained: dict[str, Run], rng: np.random.Generator) -> Findings:
    """Each policy picks ten news from each held-out list, or half of a short one. Each keeps its logged place."""
    size = SLATE if study.has_lists_of(SLATE + 1) else max(1, study.usual_length // 2)
    log, rows = study.data.log, study.lists_of(size + 1, 10_000, rng)
    if study.user_count(rows) < ENOUGH:
        return too_little(study.user_count(rows), f"held-out users with a list of over {size}", "decisions")
    scores = rule_scores(study, rows)
    for name, run in trained.items():
        model, data = run.restore(study.data.split)
        data.rows = rows
        scores[f"trained: {name}"] = score_impressions(model, data).values

    lists = log.candidates.take(rows)
    tie_breaks, earned = rng.random(len(lists.values)), []
    draws, blind, own_rng = max(1, _DRAWS // len(rows)), study.without_popularity(), rng.spawn(1)[0]
    for own in scores.values():
        order = rankdata(own, "dense") + tie_breaks
        slates = best_subslates(log, rows, size, order)
        shares = [
            click_shares(each.simulator, study.data, study.readers, slates, draws, generator).sums()
            for each, generator in ((study, rng), (blind, own_rng))
        ]
        cosines = lists.like(scores[COSINE]).sorted_by(order).padded(np.arange(len(rows)), size)
        earned.append([slates.labels.sums(), *shares, cosines.sum(axis=1)])
    real, simulated, blind_clicks, cosine = np.array(earned).transpose(1, 0, 2)  # each [policies, lists]

    users = np.unique(log.user[rows], return_inverse=True)[1]
    resamples = [
        rng.multinomial(users.max() + 1, np.full(users.max() + 1, 1 / (users.max() + 1)))[users]
        for _ in range(500)
    ]

    def agreement(
        judge_by: np.ndarray, among: _Among = slice(None), by: _Measure = _tau
    ) -> intervals.Estimate:
        draws = [
            by(real[among] @ weights, judge_by[among] @ weights)
            for weights in (np.ones(len(rows)), *resamples)
        ]
        return intervals.from_draws(draws[0], draws[1:])

    halves = [study.halves(rows, rng) for _ in range(500)]

    def between_halves(among: _Among = slice(None), by: _Measure = _tau) -> intervals.Estimate:
        draws = [by(real[among] @ half / half.sum(), real[among] @ ~half / (~half).sum()) for half in halves]
        return intervals.from_draws(np.mean(draws), draws)

    figures = {
        "policy_tau": (tau := agreement(simulated)),
        "policy_tau_real": (best := between_halves()),
        "policy_tau_trivial": (trivial := agreement(cosine)),
        "policy_tau_without_appeal": agreement(blind_clicks),
        "policy_slope": agreement(simulated, by=_slope),
        "policy_slope_real": between_halves(by=_slope),
        "policy_slope_trivial": intervals.Estimate(0.0),
    }
    if len(trained) >= 3:
        among = np.arange(len(scores))[-len(trained) :]
        figures["policy_tau_trained"] = agreement(simulated, among)
        figures["policy_tau_trained_real"] = between_halves(among)
        figures["policy_tau_trained_trivial"] = agreement(cosine, among)
    against = (
        f"Kendall's tau is {tau:.2f}; two halves of the real readers agree at {best.value:.2f}, "
        f"and plain cosine reaches {trivial.value:.2f}."
    )
    # Over so few policies a random clicker now and then reaches 0.6 by luck.
    tells_apart = friedmanchisquare(*simulated).pvalue < 0.001
    verdict = judge(
        [within(tau, max(0.6, trivial.value)), bool(tells_apart)],
        f"It ranks {len(scores)} policies much as real readers do",
        f"It does not rank {len(scores)} policies as real readers do"
        if tells_apart
        else f"It cannot tell {len(scores)} policies apart, so their ranking is chance",
        against,
    )
    policies = {
        name: [intervals.by_user(each[number], users) for each in (real, simulated)]
        for number, name in enumerate(scores)
    }
    return Findings(figures, {"decisions": verdict}, {"policies": policies})


def _tau(first: np.ndarray, second: np.ndarray) -> float:
    """A judge that scores all policies alike has no skill."""
    return float(np.nan_to_num(kendalltau(first, second).statistic))


def _slope(real: np.ndarray, judged: np.ndarray) -> float:
    """Of the policies' real clicks on the judge's. Above 1, the judge shrinks their differences."""
    return float(np.cov(real, judged, ddof=0)[0, 1] / judged.var()) if judged.var() else 0.0
