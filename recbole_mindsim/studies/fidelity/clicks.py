"""Check that simulated readers click as often as the real ones, and on the same articles.

``SubSlates`` are subsets of the candidates of logged impressions, which ``draw_subslates`` draws at random; with the
size ``WHOLE_LIST`` it keeps them all. Their ``rows`` are the impressions, ``news`` the articles, and ``labels`` the
real clicks. ``click_shares`` shows them to their logged readers in the simulator, and returns the share of its draws in
which each article is clicked.

A figure's name has no suffix for the simulator, ``_real`` for real readers, and ``_trivial`` for a control without
skill. ``intervals.by_user(totals, users, counts)`` estimates the sum of ``totals`` over the sum of ``counts``, or else
their mean, with an interval over users.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy.special import gammaln
from scipy.stats import binom, hypergeom

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.subslates import SubSlates, draw_subslates
from recbole_mindsim.features.traffic import SHARED_SIGNALS
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.simulator.reader.decisions import decisions_on
from recbole_mindsim.simulator.replay import click_shares, fewest_clicks
from recbole_mindsim.simulator.users.realism import MIN_HELD_OUT_USERS
from recbole_mindsim.studies.fidelity.findings import Findings, make_verdict, too_little_data, within
from recbole_mindsim.studies.fidelity.study import SLATE_SIZE, WHOLE_LIST, Study

# These settings are for random slates.
_SLATES = 30_000  # the most that are drawn in all
_MAX_SLATES_PER_IMPRESSION = 40
_CLICK_RATIO_LIMITS = (0.9, 1.1)  # for simulated clicks over real clicks
_MIN_CHOICE_GAIN = 1e-6  # in nats a click; it is above zero so that rounding errors cannot pass

# These settings are for whole impressions.
LIST_LENGTHS = {"1-5": 1, "6-10": 6, "11-20": 11, "21-50": 21, "51-100": 51, "over 100": 101}
"""This maps each range of impression lengths to its shortest length."""
_MAX_IMPRESSIONS = 4000
_REPLICATIONS = 100
_MIN_IMPRESSIONS_PER_RANGE = 10
_CALIBRATION_BIN_EDGES = (0.015, 0.025, 0.045, 0.075, 0.125, 0.205, 0.355)
_MIN_CANDIDATES_PER_BIN = 50
_POPULARITY_SIGNAL = SHARED_SIGNALS.index("clicks over expected clicks, last day")
_POPULAR_QUANTILE = 0.9
_HALVINGS = 200


def check_slates(study: Study, rng: np.random.Generator) -> Findings:
    """Check the click rate and the choice of articles on random slates drawn from held-out impressions.

    A reader's decision to stop clicking depends on the length of the whole list. As in the environment, the simulator
    is given only the typical length, and not that of the impression from which a slate was drawn. The control without
    skill clicks every article at the training days' click-through rate.
    """
    log = study.data.log
    slate_size = SLATE_SIZE if study.has_enough_lists_of(SLATE_SIZE) else study.usual_slate_size
    rows = study.sample_impressions(slate_size, _SLATES, rng)
    user_count = study.user_count(rows)
    if user_count < MIN_HELD_OUT_USERS:
        description = f"held-out users with a list of {slate_size}"
        return too_little_data(user_count, description, "click_rate", "click_choice")
    slates_per_impression = min(_MAX_SLATES_PER_IMPRESSION, _SLATES // len(rows))
    slates = draw_subslates(log, np.repeat(rows, slates_per_impression), slate_size, rng)
    users = log.user[slates.rows]
    # This is the harmonic mean of the lengths of the logged lists that are long enough to hold the slate.
    list_length = study.period.typical_list_length(slate_size)
    simulated_clicks = click_shares(
        study.simulator, study.data, study.readers, slates, draws=1, rng=rng, list_length=list_length
    ).sums()
    constant_rate = _training_click_rate(study, slate_size)

    # A random slate's real clicks follow a hypergeometric distribution, so the real figures need no sampling.
    candidate_counts = log.candidates.lengths[rows]
    click_counts = log.clicks.lengths[rows]
    real_mean_clicks = slate_size * click_counts / candidate_counts
    real_no_click_probability = hypergeom.pmf(0, candidate_counts, click_counts, slate_size)
    figures = {
        "clicks_per_slate": intervals.by_user(simulated_clicks, users),
        "clicks_per_slate_real": intervals.by_user(real_mean_clicks, log.user[rows]),
        "clicks_per_slate_trivial": Estimate(slate_size * constant_rate),
        "slates_without_click": intervals.by_user(simulated_clicks == 0, users).clipped_to_unit_interval(),
        "slates_without_click_real": intervals.by_user(
            real_no_click_probability, log.user[rows]
        ).clipped_to_unit_interval(),
        "slates_without_click_trivial": Estimate((1 - constant_rate) ** slate_size),
    }
    figures |= _likelihood_figures(study, slates, slate_size, list_length, constant_rate)

    real_click_rates = (log.clicks.lengths / log.candidates.lengths)[slates.rows]
    click_ratio = intervals.by_user(simulated_clicks, users, slate_size * real_click_rates)
    verdicts = {
        "click_rate": make_verdict(
            [within(click_ratio, *_CLICK_RATIO_LIMITS)],
            "It clicks about as often",
            "Its rate is over 10% off",
            f"{figures['clicks_per_slate']:.2f} clicks on a slate of {slate_size}, "
            f"where real readers make {figures['clicks_per_slate_real']:.2f}.",
        ),
        "click_choice": make_verdict(
            [within(figures["choice_gain"], low=_MIN_CHOICE_GAIN)],
            "It beats chance at which news is clicked",
            "It does not beat chance at which news is clicked",
            f"it gains {figures['choice_gain']:.3f} nats a click.",
        ),
    }
    return Findings(figures, verdicts)


def _training_click_rate(study: Study, slate_size: int) -> float:
    """Return the mean click-through rate of the training impressions that are long enough to fill a slate.

    If none is that long, the longest ones are used.
    """
    log = study.data.log
    rows = study.data.split.rows("train")
    lengths = log.candidates.lengths[rows]
    rows = rows[lengths >= min(slate_size, lengths.max())]
    return np.mean(log.clicks.lengths[rows] / log.candidates.lengths[rows])


def _likelihood_figures(
    study: Study, slates: SubSlates, slate_size: int, list_length: float, constant_rate: float
) -> dict[str, Estimate]:
    """Return the figures on how likely the real clicks on ``slates`` are under the simulator.

    ``log_likelihood_gain`` is the gain for each slate over clicking every article at ``constant_rate``. ``choice_gain``
    ignores how many clicks there were, and is the gain for each click over choosing articles uniformly at random.
    """
    users = study.data.log.user[slates.rows]
    click_counts = slates.labels.sums()
    set_log_likelihoods, choice_log_likelihoods = _log_likelihoods(study, slates, list_length)
    log_sequence_counts = _log_permutations(slate_size, click_counts)
    # The binomial probability of k clicks is shared among all sets of k articles, of which there are sequences / k!.
    constant_log_likelihoods = (
        binom.logpmf(click_counts, slate_size, constant_rate)
        - log_sequence_counts
        + gammaln(click_counts + 1)
    )
    return {
        "log_likelihood": intervals.by_user(set_log_likelihoods, users),
        "log_likelihood_trivial": intervals.by_user(constant_log_likelihoods, users),
        "log_likelihood_gain": intervals.by_user(set_log_likelihoods - constant_log_likelihoods, users),
        "choice_gain": intervals.by_user(choice_log_likelihoods + log_sequence_counts, users, click_counts),
        "log_likelihood_gain_trivial": Estimate(0.0),
        "choice_gain_trivial": Estimate(0.0),
    }


def _log_permutations(slate_size: int, click_counts: np.ndarray) -> np.ndarray:
    """Return the log of the number of ways to pick ``click_counts`` of a slate's articles in order."""
    return np.asarray(gammaln(slate_size + 1) - gammaln(slate_size - click_counts + 1))


@torch.no_grad()
def _log_likelihoods(study: Study, slates: SubSlates, list_length: float) -> tuple[np.ndarray, np.ndarray]:
    """Return two log-likelihoods [slates] of the real clicks under the simulator.

    The simulated reader picks one article at each step, until they choose to stop. The first result is for the slate's
    set of clicks, including the stop. The second is for which articles were picked, given at each step that one was.

    The order of the real clicks is unknown, so one random order stands for all of a set's orders. That is exact for up
    to one click. Beyond that, the mean of a logarithm is below the logarithm of the mean, so on average it understates
    the simulator's likelihood.
    """
    # ``decisions`` holds flat tables. Each slate has its ``reader`` inputs, and each candidate its ``inputs`` and its
    # slate, ``owner``. Each step has its ``slate``. Each option, a candidate that is still unclicked at a step,
    # has that ``step`` and whether it was ``chosen``. A step at which none is chosen is the stop.
    decisions = decisions_on(study.simulator.user_model, study.data, slates, list_length)
    filtered = study.simulator.filtered
    assert filtered
    decisions = replace(decisions, hidden=torch.from_numpy(filtered.expected_logits(slates))[:, None])
    choice_model = study.simulator.choice
    click_network = study.simulator.response.clicks
    # The network is an ensemble, whose members are averaged here.
    logit_offsets = click_network(decisions.reader, decisions.inputs, decisions.owner).mean(dim=0)

    # These tensors have one entry for each step.
    (log_p_action,) = choice_model.step_log_probabilities(decisions, logit_offsets)
    always_stopping = replace(decisions, chosen=torch.zeros_like(decisions.chosen))
    (log_p_stop,) = choice_model.step_log_probabilities(always_stopping, logit_offsets)
    log_p_any_click = (-log_p_stop.expm1()).log()
    is_click = torch.zeros_like(log_p_action).index_add(0, decisions.step, decisions.chosen.float()) > 0
    log_p_article_given_click = torch.where(is_click, log_p_action - log_p_any_click, 0)

    slate_of_step = decisions.slate
    sequence_log_likelihoods = np.bincount(slate_of_step, log_p_action)
    choice_log_likelihoods = np.bincount(slate_of_step, log_p_article_given_click)
    log_order_counts = gammaln(slates.labels.sums() + 1)
    return sequence_log_likelihoods + log_order_counts, choice_log_likelihoods


def check_lists(study: Study, rng: np.random.Generator) -> Findings:
    """Replay whole held-out impressions for their own readers, and compare the simulated clicks with the real ones.

    The figures cover click rates, calibration, and how clicks spread over popular articles and over categories. They
    have no verdict.
    """
    data = study.data
    log = data.log
    rows = study.sample_impressions(min_length=1, max_count=_MAX_IMPRESSIONS, rng=rng)
    if study.user_count(rows) < MIN_HELD_OUT_USERS:
        return Findings()
    impressions = draw_subslates(log, rows, WHOLE_LIST, rng)
    real_labels = impressions.labels
    candidate_count = len(real_labels.values)
    users = log.user[rows]

    def simulate(replications: int) -> Ragged:
        """Return the share of the replications in which each candidate is clicked."""
        return click_shares(
            study.simulator,
            data,
            study.readers,
            impressions,
            replications,
            rng,
            min_clicks=fewest_clicks(data),  # 1 if the log holds only impressions with a click
        )

    click_probabilities = simulate(_REPLICATIONS)
    simulated_labels = simulate(replications=1)

    # For click rates, the control without skill clicks every article at the training days' rate.
    train_rows = data.split.rows("train")
    constant_rate = log.clicks.lengths[train_rows].sum() / log.candidates.lengths[train_rows].sum()
    constant_probabilities = click_probabilities.like(np.full(candidate_count, constant_rate))
    expected_by_suffix = {"": click_probabilities, "_real": real_labels, "_trivial": constant_probabilities}
    figures = _click_rate_figures(expected_by_suffix, impressions.news.lengths, users)

    # For where the clicks fall, the control makes the real number of clicks on random articles.
    shuffled_labels = real_labels.sorted_by(rng.random(candidate_count))
    labels_by_suffix = {"": simulated_labels, "_real": real_labels, "_trivial": shuffled_labels}
    figures |= _popular_shares(study, impressions, labels_by_suffix)
    figures |= _category_distances(study, impressions, labels_by_suffix, rng)
    return Findings(
        figures, extras={"calibration": _calibration_curve(click_probabilities, real_labels, users)}
    )


def _click_rate_figures(
    expected_by_suffix: dict[str, Ragged], lengths: np.ndarray, users: np.ndarray
) -> dict[str, Estimate]:
    """Return each source's clicks per impression, and its click-through rate in each range of impression lengths.

    ``expected_by_suffix`` maps a source's suffix in figure names to its expected clicks on each candidate. ``lengths``
    and ``users`` have one entry for each impression.
    """
    click_counts_by_suffix = {suffix: expected.sums() for suffix, expected in expected_by_suffix.items()}
    figures = {}
    for suffix, clicks in click_counts_by_suffix.items():
        figures[f"clicks_per_impression{suffix}"] = intervals.by_user(clicks, users)

    range_of_impression = np.digitize(lengths, list(LIST_LENGTHS.values())) - 1
    for range_index, range_name in enumerate(LIST_LENGTHS):
        in_range = range_of_impression == range_index
        if in_range.sum() < _MIN_IMPRESSIONS_PER_RANGE:
            continue
        for suffix, clicks in click_counts_by_suffix.items():
            click_rate = intervals.by_user(clicks[in_range], users[in_range], lengths[in_range])
            figures[f"click_rate_{range_name}{suffix}"] = click_rate.clipped_to_unit_interval()
    return figures


def _calibration_curve(
    click_probabilities: Ragged, real_labels: Ragged, users: np.ndarray
) -> list[tuple[float, Estimate]]:
    """Bin the candidates by simulated click probability, and return each bin's mean probability and real click rate.

    ``users`` has one entry for each impression. Bins with too few candidates are left out.
    """
    user_of_candidate = users[real_labels.owners()]
    bin_of_candidate = np.digitize(click_probabilities.values, _CALIBRATION_BIN_EDGES)
    curve = []
    for bin_index in range(len(_CALIBRATION_BIN_EDGES) + 1):
        in_bin = bin_of_candidate == bin_index
        if in_bin.sum() >= _MIN_CANDIDATES_PER_BIN:
            real_rate = intervals.by_user(
                real_labels.values[in_bin], user_of_candidate[in_bin]
            ).clipped_to_unit_interval()
            curve.append((click_probabilities.values[in_bin].mean(), real_rate))
    return curve


def _popular_shares(
    study: Study, impressions: SubSlates, labels_by_suffix: dict[str, Ragged]
) -> dict[str, Estimate]:
    """Return the share of each source's clicks that fall on the most popular tenth of the candidates.

    Popularity is an article's clicks over its expected clicks in the day before the impression. ``labels_by_suffix``
    maps a source's suffix in figure names to its clicks on ``impressions``.
    """
    log = study.data.log
    rows = impressions.rows
    articles = impressions.news.padded(np.arange(len(rows)))
    # These are [impressions, candidates, signals], in the order of ``SHARED_SIGNALS``.
    signals = study.data.traffic.appeal_signals(articles, log.time[rows])
    popularity = signals[articles > 0][:, _POPULARITY_SIGNAL]
    is_popular = popularity > np.quantile(popularity, _POPULAR_QUANTILE)
    figures = {}
    for suffix, labels in labels_by_suffix.items():
        popular_clicks = labels.like(labels.values * is_popular).sums()
        share = intervals.by_user(popular_clicks, log.user[rows], labels.sums())
        figures[f"popular_share{suffix}"] = share.clipped_to_unit_interval()
    return figures


def _category_distances(
    study: Study, impressions: SubSlates, labels_by_suffix: dict[str, Ragged], rng: np.random.Generator
) -> dict[str, Estimate]:
    """Return the total variation distance between the categories of each source's clicks and of the real clicks.

    The real clicks are those of a random half of the users, and a source's are on the other half's impressions. The
    distance is averaged over many halvings. ``labels_by_suffix`` maps a source's suffix in figure names to its clicks.
    """
    topic_of_candidate = study.simulator.catalogue.topics[impressions.news.values]
    impression_of_candidate = impressions.news.owners()

    def topic_distribution(labels: Ragged, is_counted: np.ndarray) -> np.ndarray:
        """Return each topic's share of the clicks on the candidates that ``is_counted`` selects."""
        counts = np.bincount(topic_of_candidate, labels.values * is_counted)
        return np.asarray(counts / max(counts.sum(), 1))

    halves = [study.random_half(impressions.rows, rng)[impression_of_candidate] for _ in range(_HALVINGS)]
    figures = {}
    for suffix, labels in labels_by_suffix.items():
        distances = []
        for in_half in halves:
            real_distribution = topic_distribution(impressions.labels, in_half)
            source_distribution = topic_distribution(labels, ~in_half)
            distances.append(np.abs(real_distribution - source_distribution).sum() / 2)
        figures[f"category_distance{suffix}"] = intervals.from_draws(np.mean(distances), distances)
    return figures
