"""Check that the policies which win in the simulator also win with real readers.

``study.rows`` are the held-out impressions, and ``SLATE_SIZE`` is ten. A policy's *cosine* is the summed cosine between
the text vectors of its picks and the mean of the reader's history, which ``COSINE_RULE`` scores. It needs no simulator,
so it is the control that the simulator has to beat. A figure that ends in ``_without_appeal`` is that of the simulator
when it is blind to popularity. ``intervals.from_draws`` gives a value the middle 95% of some draws as its interval.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import friedmanchisquare, kendalltau, rankdata

from recbole_mindsim.features.subslates import best_subslates
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.model.evaluator.scoring import score_impressions
from recbole_mindsim.runs.run import Run
from recbole_mindsim.simulator.replay import click_shares
from recbole_mindsim.simulator.users.realism import MIN_HELD_OUT_USERS
from recbole_mindsim.studies.fidelity.findings import Findings, Verdict, make_verdict, too_little_data, within
from recbole_mindsim.studies.fidelity.rules import COSINE_RULE, rule_scores
from recbole_mindsim.studies.fidelity.study import SLATE_SIZE, Study

_DRAWS = 40_000
"""About this many responses are simulated for each policy, shared equally among the impressions."""
_MAX_IMPRESSIONS = 10_000
_RESAMPLES = 500
_MIN_TRAINED_POLICIES = 3
"""With at least this many trained policies, they are also ranked among themselves."""

_MIN_TAU = 0.6
_MAX_FRIEDMAN_P = 0.001

_Measure = Callable[[np.ndarray, np.ndarray], float]
"""A measure compares the policies' real clicks [policies] with another estimate of their value [policies]."""


class _PolicyRewards(NamedTuple):
    """Hold what each policy's slate earns on each impression, by four measures. All are [policies, impressions]."""

    real: np.ndarray  # logged clicks
    simulated: np.ndarray  # mean simulated clicks
    without_popularity: np.ndarray  # the same, with the simulator blind to popularity
    cosine: np.ndarray  # summed cosines to the reader's history, which is the control without skill


def check_decisions(study: Study, trained: dict[str, Run], rng: np.random.Generator) -> Findings:
    """Check that simulated clicks rank a set of policies as real clicks do.

    The policies are simple rules and the ``trained`` models. Each picks ten articles from every held-out impression or,
    in a log of short impressions, half their usual length. A picked article keeps its logged position, so its logged
    label says whether the real reader clicked it.
    """
    has_long_impressions = study.has_enough_lists_of(SLATE_SIZE + 1)
    slate_size = SLATE_SIZE if has_long_impressions else max(1, study.usual_slate_size // 2)
    rows = study.sample_impressions(slate_size + 1, _MAX_IMPRESSIONS, rng)
    user_count = study.user_count(rows)
    if user_count < MIN_HELD_OUT_USERS:
        return too_little_data(user_count, f"held-out users with a list of over {slate_size}", "decisions")

    scores_by_policy = _policy_scores(study, trained, rows)
    rewards = _policy_rewards(study, rows, scores_by_policy, slate_size, rng)
    _, users = np.unique(study.data.log.user[rows], return_inverse=True)
    bootstrap_weights = _bootstrap_weights(users, rng)
    # Each of these is a mask over ``rows`` that selects the impressions of a random half of the users.
    halves = [study.random_half(rows, rng) for _ in range(_RESAMPLES)]
    figures = _agreement_figures(rewards, len(trained), bootstrap_weights, halves)

    clicks_by_policy = {}
    for index, policy in enumerate(scores_by_policy):
        real_clicks = intervals.by_user(rewards.real[index], users)
        simulated_clicks = intervals.by_user(rewards.simulated[index], users)
        clicks_by_policy[policy] = [real_clicks, simulated_clicks]
    verdict = _verdict(figures, rewards.simulated)
    return Findings(figures, {"decisions": verdict}, {"policies": clicks_by_policy})


def _policy_scores(study: Study, trained: dict[str, Run], rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return each policy's scores for the candidates of the impressions ``rows``. The trained policies come last."""
    scores_by_policy = rule_scores(study, rows)
    for name, run in trained.items():
        model, data = run.restore(study.data.split)
        # The dataset then yields only these impressions for scoring.
        data.rows = rows
        scores_by_policy[f"trained: {name}"] = score_impressions(model, data).values
    return scores_by_policy


def _policy_rewards(
    study: Study,
    rows: np.ndarray,
    scores_by_policy: dict[str, np.ndarray],
    slate_size: int,
    rng: np.random.Generator,
) -> _PolicyRewards:
    """Let each policy pick its best-scored slate from each of the impressions ``rows``, and return what those earn."""
    data = study.data
    candidates = data.log.candidates.take(rows)
    cosines = candidates.like(scores_by_policy[COSINE_RULE])
    tie_breakers = rng.random(len(candidates.values))  # they are below 1, so they only reorder equal ranks
    draws = max(1, _DRAWS // len(rows))
    blind_simulator = study.without_popularity().simulator
    blind_rng = rng.spawn(1)[0]

    rewards = []
    for scores in scores_by_policy.values():
        ranks = rankdata(scores, "dense") + tie_breakers
        # These are each impression's top candidates, with their logged ``labels``. ``click_shares`` is the share
        # of the ``draws`` in which each is clicked, so its sum over a slate is the mean number of simulated clicks.
        slates = best_subslates(data.log, rows, slate_size, ranks)
        simulated_clicks = click_shares(study.simulator, data, study.readers, slates, draws, rng).sums()
        blind_clicks = click_shares(blind_simulator, data, study.readers, slates, draws, blind_rng).sums()
        # This keeps the last entries of each sorted impression, which are the slate's articles.
        slate_cosines = cosines.sorted_by(ranks).padded(np.arange(len(rows)), last=slate_size)
        rewards.append([slates.labels.sums(), simulated_clicks, blind_clicks, slate_cosines.sum(axis=1)])
    rewards_by_measure = np.array(rewards).transpose(1, 0, 2)  # [measures, policies, impressions]
    return _PolicyRewards(*rewards_by_measure)


def _bootstrap_weights(users: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Return, for each bootstrap resample of the users, how many times each impression counts.

    ``users`` [impressions] numbers the users from 0 without gaps.
    """
    user_count = users.max() + 1
    equal_probabilities = np.full(user_count, 1 / user_count)
    return [rng.multinomial(user_count, equal_probabilities)[users] for _ in range(_RESAMPLES)]


def _agreement_figures(
    rewards: _PolicyRewards, trained_count: int, bootstrap_weights: list[np.ndarray], halves: list[np.ndarray]
) -> dict[str, Estimate]:
    """Return Kendall's tau and the regression slope between the policies' real and simulated rewards.

    Figures that end in ``_real`` compare two halves of the real readers, for each mask [impressions] in ``halves``.
    That in ``_trivial`` uses the cosine in place of the simulator. If enough policies are trained models, which
    are the last ``trained_count``, they also get a tau of their own.
    """
    real = rewards.real
    figures = {
        "policy_tau": _agreement(_tau, real, rewards.simulated, bootstrap_weights),
        "policy_tau_real": _split_half_agreement(_tau, real, halves),
        "policy_tau_trivial": _agreement(_tau, real, rewards.cosine, bootstrap_weights),
        "policy_tau_without_appeal": _agreement(_tau, real, rewards.without_popularity, bootstrap_weights),
        "policy_slope": _agreement(_slope, real, rewards.simulated, bootstrap_weights),
        "policy_slope_real": _split_half_agreement(_slope, real, halves),
    }
    if trained_count >= _MIN_TRAINED_POLICIES:
        trained = np.arange(len(real))[-trained_count:]
        figures |= {
            "policy_tau_trained": _agreement(
                _tau, real[trained], rewards.simulated[trained], bootstrap_weights
            ),
            "policy_tau_trained_real": _split_half_agreement(_tau, real[trained], halves),
            "policy_tau_trained_trivial": _agreement(
                _tau, real[trained], rewards.cosine[trained], bootstrap_weights
            ),
        }
    return figures


def _agreement(
    measure: _Measure, real: np.ndarray, predicted: np.ndarray, bootstrap_weights: list[np.ndarray]
) -> Estimate:
    """Return ``measure`` between the policies' total real and predicted rewards, with a bootstrap interval.

    ``real`` and ``predicted`` are [policies, impressions]. Each entry of ``bootstrap_weights`` is [impressions].
    """
    equal_weights = np.ones(real.shape[1])
    value = measure(real @ equal_weights, predicted @ equal_weights)
    resampled = [measure(real @ weights, predicted @ weights) for weights in bootstrap_weights]
    return intervals.from_draws(value, resampled)


def _split_half_agreement(measure: _Measure, real: np.ndarray, halves: list[np.ndarray]) -> Estimate:
    """Return ``measure`` between the policies' mean real clicks in two halves of the readers, averaged over halvings.

    It shows how much agreement the noise in the log allows. ``real`` is [policies, impressions], and each entry of
    ``halves`` is a mask [impressions] that selects one half.
    """
    values = []
    for in_half in halves:
        first_means = real @ in_half / in_half.sum()
        second_means = real @ ~in_half / (~in_half).sum()
        values.append(measure(first_means, second_means))
    return intervals.from_draws(np.mean(values), values)


def _verdict(figures: dict[str, Estimate], simulated_clicks: np.ndarray) -> Verdict:
    """Judge whether the simulator ranks the policies as real readers do.

    Its tau has to exceed both the fixed limit and the cosine's tau. Friedman's test also has to find that the policies
    differ in ``simulated_clicks`` [policies, impressions].
    """
    tau = figures["policy_tau"]
    split_half_tau = figures["policy_tau_real"].value
    cosine_tau = figures["policy_tau_trivial"].value
    policy_count = len(simulated_clicks)
    # With so few policies, a simulator that clicks at random sometimes reaches the limit on tau by chance.
    tells_policies_apart = bool(friedmanchisquare(*simulated_clicks).pvalue < _MAX_FRIEDMAN_P)
    if tells_policies_apart:
        fail_text = f"It does not rank {policy_count} policies as real readers do"
    else:
        fail_text = f"It cannot tell {policy_count} policies apart, so their ranking is chance"
    return make_verdict(
        [within(tau, low=max(_MIN_TAU, cosine_tau)), tells_policies_apart],
        f"It ranks {policy_count} policies much as real readers do",
        fail_text,
        f"Kendall's tau is {tau:.2f}; two halves of the real readers agree at {split_half_tau:.2f}, "
        f"and plain cosine reaches {cosine_tau:.2f}.",
    )


def _tau(first: np.ndarray, second: np.ndarray) -> float:
    """Return Kendall's tau between two scorings of the policies, or 0 (no skill) if one scores them all alike."""
    return float(np.nan_to_num(kendalltau(first, second).statistic))


def _slope(real: np.ndarray, predicted: np.ndarray) -> float:
    """Return the least-squares slope of the policies' real clicks on their predicted ones, or 0 if those are equal.

    A slope above 1 means that the prediction shrinks the differences between policies.
    """
    variance = predicted.var()
    if not variance:
        return 0.0
    covariance = np.cov(real, predicted, ddof=0)[0, 1]
    return float(covariance / variance)
