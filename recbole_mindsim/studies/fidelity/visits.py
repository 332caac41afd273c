"""Check that the simulator predicts who stays for another slate, and how long readers read.

To *stay* is to request another slate in the same visit, which ends after half an hour without one. ``study.rows`` are
the held-out impressions. ``Clicks`` has an entry for each logged click: its ``impression``, and the ``seconds`` read,
which are NaN if it was not timed. A figure whose name ends in ``_trivial`` is that of a baseline.
"""

import numpy as np
from scipy.special import softmax
from scipy.stats import rankdata

from recbole_mindsim.data.visits import earlier_sums
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.simulator.reader.fit_reading import Clicks, with_reading_times
from recbole_mindsim.simulator.reader.fit_visits import Behaviour
from recbole_mindsim.simulator.reader.visits import VisitModel
from recbole_mindsim.simulator.users.realism import MIN_HELD_OUT_USERS
from recbole_mindsim.studies.fidelity.days import check_days
from recbole_mindsim.studies.fidelity.findings import Findings, make_verdict, too_little_data, within
from recbole_mindsim.studies.fidelity.study import Study


def check_visits(study: Study, rng: np.random.Generator) -> Findings:
    """Run the checks of staying, of reading time and of whole episodes.

    A simulator without a model of visits has no findings here.
    """
    simulator = study.simulator
    if simulator.visits is None:
        return Findings()
    user_count = study.user_count(study.rows)
    if user_count < MIN_HELD_OUT_USERS:
        return too_little_data(user_count, "held-out users", "staying", "visits", "episodes")
    # This gives every logged click its reading time, and the error of the simulator's prediction of that time.
    # ``reading`` is the model of reading times, and ``response.seconds`` is the response network that adds to it.
    clicks = with_reading_times(study.data, simulator.reading, simulator.response.seconds)[1]
    return (
        _check_staying(study, simulator.visits, clicks, rng)
        | _check_reading_time(study, clicks)
        | check_days(study, clicks, rng)
    )


def _check_staying(study: Study, model: VisitModel, clicks: Clicks, rng: np.random.Generator) -> Findings:
    """Check that the simulator predicts whether a user stays after a held-out impression, by the AUC.

    Each decision to stay or leave is predicted from the user's earlier decisions. The simulator has to beat a baseline
    that knows only how far into the visit the impression is.
    """
    log = study.data.log
    end_time = log.time[study.rows].max()
    # The held-out users' earlier impressions are included, because they reveal each user's habit of staying.
    rows = np.flatnonzero(np.isin(log.user, log.user[study.rows]) & (log.time <= end_time))
    # This holds what the model of visits needs to know of those impressions. Its timeline sorts them by user and time:
    # ``timeline.rows`` is that order, and ``timeline.place`` is each one's number within its visit, from 1.
    behaviour = Behaviour.of(study.data, clicks, rows, end_time, study.simulator.response)
    timeline = behaviour.timeline
    decisions = behaviour.choices  # the timeline's impressions after which the user chose to stay or leave
    is_held_out = np.isin(rows[timeline.rows][decisions], study.rows)
    stayed = timeline.stayed[decisions]
    model_predictions = _stay_probabilities(model, behaviour)[is_held_out]
    # Each early slate of a visit has its own bin, and all later ones share the last.
    step_bins = model.place_bins(timeline.place[decisions])
    baseline_predictions = _stay_rates_by_step(step_bins, stayed, ~is_held_out)[is_held_out]

    labels = stayed[is_held_out]
    if min(labels.sum(), (~labels).sum()) < MIN_HELD_OUT_USERS:
        return too_little_data(
            int(labels.sum()), "held-out impressions after which the user stayed", "staying"
        )
    # The first sample holds all decisions, and the others are bootstrap resamples of the users.
    samples = intervals.resamples(timeline.user[decisions][is_held_out], rng)
    model_aucs = [_auc(model_predictions[sample], labels[sample]) for sample in samples]
    baseline_aucs = [_auc(baseline_predictions[sample], labels[sample]) for sample in samples]
    gains = np.subtract(model_aucs, baseline_aucs).tolist()
    auc = intervals.from_draws(model_aucs[0], model_aucs[1:])
    baseline_auc = intervals.from_draws(baseline_aucs[0], baseline_aucs[1:])
    gain = intervals.from_draws(gains[0], gains[1:])
    verdict = make_verdict(
        [within(gain, low=0)],
        "It predicts who stays",
        "It does not predict who stays",
        f"the AUC is {auc:.2f}, where the place in the visit alone gives {baseline_auc.value:.2f}.",
    )
    return Findings({"stay_auc": auc, "stay_auc_trivial": baseline_auc}, {"staying": verdict})


def _stay_probabilities(model: VisitModel, behaviour: Behaviour) -> np.ndarray:
    """Return the model's probability that the user stays, for each of the decisions ``behaviour.choices``.

    A user's habit of staying is one of several latent levels. The probability is averaged over the posterior of that
    level, given only the user's earlier decisions.
    """
    timeline = behaviour.timeline
    decisions = behaviour.choices
    # ``stay_level_log_likelihoods`` returns logarithms, so their sum is the log-likelihood of the earlier decisions.
    earlier_log_likelihoods = earlier_sums(
        timeline.user[decisions], timeline.time[decisions], behaviour.stay_level_log_likelihoods(model)
    )
    log_prior = np.log(model.shares.sum(axis=1))  # shares is the joint prior [stay levels, return levels]
    posterior = softmax(log_prior + earlier_log_likelihoods, axis=1)  # [decisions, stay levels]
    return np.asarray((posterior * behaviour.stay_level_probabilities(model)).sum(axis=1))


def _stay_rates_by_step(step_bins: np.ndarray, stayed: np.ndarray, is_training: np.ndarray) -> np.ndarray:
    """Return, for each decision, how often users stayed at that step of a visit among the training decisions.

    All arrays have one entry for each decision. ``step_bins`` says how far into its visit a decision is. The rates have
    Laplace smoothing.
    """
    bin_count = step_bins.max() + 1
    stay_counts = np.bincount(step_bins, stayed & is_training, bin_count)
    decision_counts = np.bincount(step_bins, is_training, bin_count)
    stay_rates = (stay_counts + 1) / (decision_counts + 2)
    return stay_rates[step_bins]


def _check_reading_time(study: Study, clicks: Clicks) -> Findings:
    """Check that the simulator predicts the log of the seconds read on held-out clicks, by the R².

    Its R² has to be above zero, and above that of always predicting the training days' mean. There are no findings
    without a model of reading time, or with too few timed clicks.
    """
    model = study.simulator.reading
    is_usable = np.isfinite(clicks.seconds) & np.isin(clicks.impression, study.rows)
    if model is None or is_usable.sum() < MIN_HELD_OUT_USERS:
        return Findings()
    log_seconds = np.log1p(clicks.seconds[is_usable])
    users = study.data.log.user[clicks.impression[is_usable]]
    squared_deviations = (log_seconds - log_seconds.mean()) ** 2
    # ``noise`` is what the simulator leaves unexplained of the log seconds, and ``model.mean`` is their training mean.
    model_errors = clicks.noise[is_usable]
    baseline_errors = log_seconds - model.mean
    # ``by_user`` divides the sum of its first argument by that of its third, with an interval over users.
    r_squared = intervals.by_user(squared_deviations - model_errors**2, users, squared_deviations)
    baseline_r_squared = intervals.by_user(squared_deviations - baseline_errors**2, users, squared_deviations)
    verdict = make_verdict(
        [within(r_squared, low=max(baseline_r_squared.value, 0))],
        "It predicts how long readers read",
        "It does not predict how long readers read",
        f"it explains {r_squared:.2f} of the variance of the log of the seconds read.",
    )
    figures = {"seconds_r2": r_squared, "seconds_r2_trivial": baseline_r_squared}
    return Findings(figures, {"reading_time": verdict})


def _auc(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the AUC of ``scores`` for the boolean ``labels``, by the Mann-Whitney rank formula."""
    positive_count = labels.sum()
    negative_count = (~labels).sum()
    mean_positive_rank = rankdata(scores)[labels].mean()
    return float((mean_positive_rank - (positive_count + 1) / 2) / negative_count)
