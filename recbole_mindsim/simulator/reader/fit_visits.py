"""Fits whether readers stay for another slate, and when they return after a visit.

The ``VisitModel`` has curves that all readers share, and a grid of *habits*: each reader has one level of staying and
one of returning, neither of which is observed. The curves and the share of readers at each point of the grid are fitted
by expectation maximisation (EM), first alone and then beside the response networks.

In the model, ``shares`` is that grid, over ``STAY_LEVELS`` (added to the log-odds of staying) and ``RETURN_LEVELS``
(added to the log hazard of returning). ``by_place`` has the log-odds of staying after a visit's first slate, its
second, and so on. The hazard is ``by_hours_away``, in bins that begin at ``HOURS_AWAY``, times ``by_hour_of_day``.

A visit ends after ``VISIT_GAP`` seconds without a slate. A ``Timeline`` sorts impressions by user and time, and has:

- ``rows``: each one's index before sorting.
- ``user``, ``visit`` and ``place``: its user and its visit, numbered from 0, and its number in the visit, from 1.
- ``wait``: the seconds until the user's next impression or, without one, until observation ends.
- ``stayed`` and ``returned``: whether the user's next impression is in the same visit, or in a later one.
- ``is_decided``: whether the log goes on for long enough to tell if the user stayed.

``Occasions`` are a network's training cases: each one's user, what was read, and the network's inputs.
``fit_within_readers`` fits a network to them, controlling for what each user usually reads. It calls a likelihood with
the outputs [members, cases] for the cases ``batch``, and with a function that sums such values for each reader. A
network ``is_zero`` if its fit found no effect.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import expit, softmax
from torch import Tensor
from torch.nn.functional import logsigmoid

from recbole_mindsim.data.log import HOUR, Log
from recbole_mindsim.data.ragged import positions
from recbole_mindsim.data.visits import VISIT_GAP, Timeline
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import READER_INPUTS
from recbole_mindsim.model.layers.response_network import ResponseNetwork, network_outputs
from recbole_mindsim.simulator.kernel.visits import LONGEST_WAIT_HOURS
from recbole_mindsim.simulator.reader.fit_reading import QUANTILES, Clicks
from recbole_mindsim.simulator.reader.response import Response
from recbole_mindsim.simulator.reader.visits import (
    HOURS_AWAY,
    RETURN_LEVELS,
    STAY_LEVELS,
    VisitModel,
    hazard_bins,
)
from recbole_mindsim.simulator.reader.within_readers import (
    MOST_OCCASIONS,
    Occasions,
    SumByReader,
    fit_within_readers,
)

FEWEST_RETURNS = 1500
"""A log in which readers return fewer times than this gets no model of visits."""
_MOST_HOURS = 3_000_000
"""If readers are away for more hours than this in all, a sample of them is fitted."""
_IMPRESSIONS_PER_CHUNK = 100_000  # bounds the memory that the networks' inputs take

# The curve of staying has a value for each slate number within a visit that is below the first of these limits, and
# at which at least the second number of choices were made.
_SLATE_NUMBER_LIMIT = 100
_FEWEST_CHOICES_PER_SLATE_NUMBER = 100

_DEFAULT_BROWSING_SECONDS = 60  # for a log in which nobody stays for a second slate
_EM_ROUNDS_ALONE = 15
_EM_ROUNDS_WITH_NETWORKS = 25
_LARGEST_LOG_HAZARD_FACTOR = 20  # keeps its exponential finite

# These weak priors decide the model where the log says nothing.
_PRIOR_READERS_PER_HABIT = 1e-3
_PRIOR_RETURNS_PER_BIN = 0.5

_LAST_SLATE_COLUMNS = [
    READER_INPUTS.index(f"{name}, last slate")
    for name in ("clicks", "empty slates", "length by text", "length by readers")
]
"""The inputs that say how much was read on the slate that has just ended."""


@dataclass(frozen=True, eq=False)
class Behaviour:
    """What the readers of a set of impressions did. The arrays have an entry for each, in the order of ``timeline``."""

    timeline: Timeline
    rows: np.ndarray  # the impression's row in the log
    seconds: np.ndarray  # the seconds spent reading its clicks, or 0 if none are recorded
    # What the response networks add after the impression, as a mean over their members
    stay_response: np.ndarray  # to the log-odds of staying
    return_response: np.ndarray  # to the logarithm of the hazard of returning, were the visit to end here

    @classmethod
    def of(
        cls, data: NewsDataset, clicks: Clicks, rows: np.ndarray, end: float, response: Response | None = None
    ) -> "Behaviour":
        """Collect the behaviour in the impressions ``rows``, whose readers are observed until the time ``end``.

        Without a ``response``, the networks add nothing.
        """
        log = data.log
        timeline = Timeline.of(log.user[rows], log.time[rows], end)
        rows = rows[timeline.rows]
        seconds_by_impression = np.bincount(clicks.impression, np.nan_to_num(clicks.seconds), len(log))

        stay_response = np.zeros(len(rows))
        return_response = np.zeros(len(rows))
        if response and not (response.staying.is_zero and response.returning.is_zero):
            for chunk in np.array_split(np.arange(len(rows)), len(rows) // _IMPRESSIONS_PER_CHUNK + 1):
                inputs = data.signals.after(rows[chunk])
                stay_response[chunk] = network_outputs(response.staying, inputs).mean(axis=0)
                return_response[chunk] = network_outputs(response.returning, inputs).mean(axis=0)
        return cls(timeline, rows, seconds_by_impression[rows], stay_response, return_response)

    @property
    def choices(self) -> np.ndarray:
        """The indices of the impressions after which the reader chose to stay or to leave.

        Reading for ``VISIT_GAP`` seconds ends a visit by definition, so it is no choice.
        """
        return np.flatnonzero(self.timeline.is_decided & (self.seconds < VISIT_GAP))

    def stay_logits(self, model: VisitModel) -> np.ndarray:
        """Return the log-odds of staying [choices, stay levels], for each level that the reader might have."""
        choices = self.choices
        bins = model.place_bins(self.timeline.place[choices])  # ``place`` numbers a visit's slates from 1
        logits = model.by_place[bins] + self.stay_response[choices]
        return np.asarray(logits[:, None] + STAY_LEVELS)

    def stay_level_probabilities(self, model: VisitModel) -> np.ndarray:
        """Return the probability of staying [choices, stay levels]."""
        return np.asarray(expit(self.stay_logits(model)))

    def stay_level_log_likelihoods(self, model: VisitModel) -> np.ndarray:
        """Return the log-probability [choices, stay levels] of what the reader did, whether they stayed or left."""
        stay_probabilities = self.stay_level_probabilities(model)
        stayed = self.timeline.stayed[self.choices, None]
        return np.log(np.where(stayed, stay_probabilities, 1 - stay_probabilities) + 1e-12)


class Gaps:
    """The time for which readers are away after each visit, cut into hours for a piecewise constant hazard.

    A gap is censored by the end of the log or after ``LONGEST_WAIT_HOURS``. It counts for as long as it was observed.
    """

    def __init__(self, behaviour: Behaviour) -> None:
        timeline = behaviour.timeline

        # One entry for each gap
        self.last_impression = np.flatnonzero(timeline.wait > VISIT_GAP)  # of its visit, in ``timeline``
        self.user = timeline.user[self.last_impression]
        self.response_factor = np.exp(behaviour.return_response[self.last_impression])  # on the hazard
        hours = (timeline.wait[self.last_impression] - VISIT_GAP) / HOUR
        self.returned = timeline.returned[self.last_impression] & (hours < LONGEST_WAIT_HOURS)
        hours = np.minimum(hours, LONGEST_WAIT_HOURS)
        hour_counts = np.ceil(hours).astype(np.int64)
        last_slate_time = timeline.time[self.last_impression]

        # One entry for each hour of each gap
        self.gap_of_hour = np.repeat(np.arange(len(hours)), hour_counts)
        hours_away = positions(hour_counts)
        self.exposure = np.minimum(hours[self.gap_of_hour] - hours_away, 1)  # the part that was observed
        self.away_bin, self.hour_of_day = hazard_bins(last_slate_time[self.gap_of_hour], hours_away)

        # One entry for each return: the hour in which it happened, as an index into the arrays of hours
        last_hour_of_gap = np.cumsum(hour_counts) - 1
        self.return_hours = last_hour_of_gap[self.returned]

    def expected_returns(self, model: VisitModel) -> np.ndarray:
        """Return the expected returns in each hour of each gap, before the reader's habit and the network apply."""
        return np.asarray(
            self.exposure * model.by_hours_away[self.away_bin] * model.by_hour_of_day[self.hour_of_day]
        )


def habit_posteriors(model: VisitModel, behaviour: Behaviour, gaps: Gaps) -> np.ndarray:
    """Return the posterior probability of each user's habits, as [users, stay levels, return levels]."""
    user_count = behaviour.timeline.user.max() + 1
    user_of_choice = behaviour.timeline.user[behaviour.choices]
    stay_log_likelihoods = np.column_stack(
        [
            np.bincount(user_of_choice, at_level, user_count)
            for at_level in behaviour.stay_level_log_likelihoods(model).T
        ]
    )

    # Up to a constant, the likelihood of a user's gaps is that of a Poisson count of their returns.
    expected_by_gap = np.bincount(gaps.gap_of_hour, gaps.expected_returns(model), len(gaps.user))
    expected_by_user = np.bincount(gaps.user, expected_by_gap * gaps.response_factor, user_count)[:, None]
    returns_by_user = np.bincount(gaps.user, gaps.returned, user_count)[:, None]
    return_log_likelihoods = returns_by_user * RETURN_LEVELS - expected_by_user * np.exp(RETURN_LEVELS)

    log_joint = np.log(model.shares) + stay_log_likelihoods[:, :, None] + return_log_likelihoods[:, None]
    return np.asarray(softmax(log_joint, axis=(1, 2)))


def has_visits(data: NewsDataset) -> bool:
    """Return whether readers return often enough in the impressions of ``data`` to fit a model of visits."""
    log = data.log
    rows = _real_rows(data)
    timeline = Timeline.of(log.user[rows], log.time[rows], log.time[rows].max())
    return bool(timeline.returned.sum() >= FEWEST_RETURNS)


def fit_visits(
    data: NewsDataset,
    clicks: Clicks,
    response: Response,
    rng: np.random.Generator,
    unused: Collection[str] = (),
) -> VisitModel:
    """Fit the model of visits on the impressions of ``data``, and return it.

    This also sets ``response.staying`` and ``response.returning`` to fitted networks, which ignore the inputs that
    ``unused`` names.
    """
    rows = _real_rows(data)
    end = data.log.time[rows].max()
    rows = _sample_users(data.log, rows, end, rng)
    behaviour = Behaviour.of(data, clicks, rows, end)
    gaps = Gaps(behaviour)
    model = _run_em(_initial_model(behaviour, gaps), behaviour, gaps, _EM_ROUNDS_ALONE)

    stay_occasions, return_occasions = _occasions(data, behaviour, gaps)
    response.staying = _fit_staying(model, behaviour, stay_occasions, rng, unused)
    # The hazard was first fitted without the network, and so absorbed part of the effect of what was read in a visit.
    # The network is therefore fitted twice.
    for _ in range(2):
        response.returning = _fit_returning(model, gaps, return_occasions, rng, unused)
        with_responses = Behaviour.of(data, clicks, rows, end, response)
        model = _run_em(model, with_responses, Gaps(with_responses), _EM_ROUNDS_WITH_NETWORKS)
        if response.returning.is_zero:
            break
    return model


def _real_rows(data: NewsDataset) -> np.ndarray:
    """Return the impressions of ``data`` without those of simulated users who were added to the log."""
    return data.rows[data.log.real[data.rows]]


def _sample_users(log: Log, rows: np.ndarray, end: float, rng: np.random.Generator) -> np.ndarray:
    """Return the impressions, among ``rows``, of a random sample of users that is small enough to fit."""
    timeline = Timeline.of(log.user[rows], log.time[rows], end)
    total_hours = np.minimum(timeline.wait / HOUR, LONGEST_WAIT_HOURS).sum()
    # ``MOST_OCCASIONS`` limits the number of training cases of a network.
    sampled_share = min(_MOST_HOURS / total_hours, MOST_OCCASIONS / len(rows))
    is_sampled_user = rng.random(len(log.user_ids)) < sampled_share
    return rows[is_sampled_user[log.user[rows]]]


def _initial_model(behaviour: Behaviour, gaps: Gaps) -> VisitModel:
    """Return the starting point of EM: flat curves at the log's mean rates, and normal shares of the habits.

    The quantiles of the browsing time, the seconds between two slates apart from reading, are not refitted later.
    """
    timeline = behaviour.timeline
    choices = behaviour.choices
    stay_rate = (timeline.stayed[choices].sum() + 1) / (len(choices) + 2)  # smoothed, so it is never 0 or 1
    return_rate = gaps.returned.sum() / gaps.exposure.sum()

    choices_by_slate_number = np.bincount(timeline.place[choices])[:_SLATE_NUMBER_LIMIT]
    stay_bin_count = int(np.count_nonzero(choices_by_slate_number >= _FEWEST_CHOICES_PER_SLATE_NUMBER))

    browsing_seconds = np.maximum(timeline.wait - behaviour.seconds, 1)[timeline.stayed]
    if not len(browsing_seconds):
        browsing_seconds = np.array([_DEFAULT_BROWSING_SECONDS])

    stay_shares = softmax(-(STAY_LEVELS**2) / 2)  # a variance of 1
    return_shares = softmax(-(RETURN_LEVELS**2) / 4)  # a variance of 2
    return VisitModel(
        shares=np.outer(stay_shares, return_shares),
        by_place=np.full(max(stay_bin_count, 1), np.log(stay_rate / (1 - stay_rate))),
        by_hours_away=np.full(len(HOURS_AWAY), return_rate),
        by_hour_of_day=np.ones(24),
        browsing=np.quantile(browsing_seconds, QUANTILES),
    )


def _occasions(data: NewsDataset, behaviour: Behaviour, gaps: Gaps) -> tuple[Occasions, Occasions]:
    """Return the training data of the network for staying, and that of the network for returning.

    The first has a row for each choice to stay or leave, and says what was read on that slate. The second has a row for
    each gap between visits, and says what was read in the whole visit before it.
    """
    timeline = behaviour.timeline
    choices = behaviour.choices
    inputs = data.signals.after(behaviour.rows)  # the reader's inputs just after each impression's clicks

    # An article's traits say what it is about.
    clicked = data.log.clicks.take(behaviour.rows)
    trait_sums = clicked.means(data.signals.news.traits) * clicked.lengths[:, None]
    read_by_slate = np.column_stack([inputs[:, _LAST_SLATE_COLUMNS], trait_sums])
    stay_occasions = Occasions(timeline.user[choices], read_by_slate[choices], inputs[choices])

    slates_by_visit = np.bincount(timeline.visit)
    sums_by_visit = [np.bincount(timeline.visit, feature) for feature in read_by_slate.T]
    read_by_visit = np.column_stack([slates_by_visit, *sums_by_visit])
    visit_of_gap = timeline.visit[gaps.last_impression]
    return_occasions = Occasions(gaps.user, read_by_visit[visit_of_gap], inputs[gaps.last_impression])
    return stay_occasions, return_occasions


def _fit_staying(
    model: VisitModel,
    behaviour: Behaviour,
    occasions: Occasions,
    rng: np.random.Generator,
    unused: Collection[str],
) -> ResponseNetwork:
    """Fit the network that adds to the log-odds of staying, while ``model`` stays fixed."""
    base_logits = _float_tensor(behaviour.stay_logits(model))  # [choices, stay levels]
    stayed = behaviour.timeline.stayed[behaviour.choices, None]
    signs = _float_tensor(np.where(stayed, 1.0, -1.0))
    log_shares = _float_tensor(np.log(model.shares.sum(axis=1)))  # [stay levels]

    def log_likelihood(outputs: Tensor, batch: Tensor, sum_by_reader: SumByReader) -> Tensor:
        """Return the log-likelihood of each reader's choices, as a mixture over the levels of staying."""
        logits = base_logits[batch] + outputs[..., None]  # [members, choices, stay levels]
        by_level = sum_by_reader(logsigmoid(signs[batch] * logits))
        return (log_shares + by_level).logsumexp(dim=2)

    return fit_within_readers(occasions, log_likelihood, rng, unused)


def _fit_returning(
    model: VisitModel, gaps: Gaps, occasions: Occasions, rng: np.random.Generator, unused: Collection[str]
) -> ResponseNetwork:
    """Fit the network that adds to the logarithm of the hazard of returning, while ``model`` stays fixed."""
    expected_returns = _float_tensor(np.bincount(gaps.gap_of_hour, gaps.expected_returns(model)))  # [gaps]
    returned = _float_tensor(gaps.returned)
    levels = _float_tensor(RETURN_LEVELS)
    log_shares = _float_tensor(np.log(model.shares.sum(axis=0)))  # [return levels]

    def log_likelihood(outputs: Tensor, batch: Tensor, sum_by_reader: SumByReader) -> Tensor:
        """Return the log-likelihood of each reader's gaps, up to a constant, as a mixture over the return levels."""
        log_factors = (outputs[..., None] + levels).clamp(max=_LARGEST_LOG_HAZARD_FACTOR)
        by_gap = returned[batch, None] * log_factors - expected_returns[batch, None] * log_factors.exp()
        return (log_shares + sum_by_reader(by_gap)).logsumexp(dim=2)

    return fit_within_readers(occasions, log_likelihood, rng, unused)


def _float_tensor(array: np.ndarray) -> Tensor:
    return torch.tensor(array, dtype=torch.float32)


def _run_em(model: VisitModel, behaviour: Behaviour, gaps: Gaps, rounds: int) -> VisitModel:
    """Return ``model`` with its curves and its shares of the habits improved by ``rounds`` rounds of EM."""
    for _ in range(rounds):
        posteriors = habit_posteriors(model, behaviour, gaps)
        readers_by_habit = posteriors.sum(axis=0) + _PRIOR_READERS_PER_HABIT
        model = replace(
            model,
            shares=readers_by_habit / readers_by_habit.sum(),
            by_place=_updated_stay_curve(model, behaviour, posteriors.sum(axis=2)),
        )
        model = _with_updated_hazard(model, gaps, posteriors.sum(axis=1))
    return model


def _updated_stay_curve(model: VisitModel, behaviour: Behaviour, level_posteriors: np.ndarray) -> np.ndarray:
    """Return ``model.by_place`` after one Newton step, given the users' ``level_posteriors`` [users, stay levels].

    A weak prior pulls each value towards the one before it, and no value moves by more than 1.
    """
    timeline = behaviour.timeline
    choices = behaviour.choices
    bins = model.place_bins(timeline.place[choices])
    bin_count = len(model.by_place)

    stay_probabilities = behaviour.stay_level_probabilities(model)  # [choices, stay levels]
    weighted_probabilities = level_posteriors[timeline.user[choices]] * stay_probabilities
    gradient = np.bincount(bins, timeline.stayed[choices] - weighted_probabilities.sum(axis=1), bin_count)
    curvature = np.bincount(bins, (weighted_probabilities * (1 - stay_probabilities)).sum(axis=1), bin_count)

    rise_from_previous = np.diff(model.by_place, prepend=model.by_place[0])
    step = (gradient - rise_from_previous) / (curvature + 1)
    return model.by_place + np.clip(step, -1, 1)


def _with_updated_hazard(model: VisitModel, gaps: Gaps, level_posteriors: np.ndarray) -> VisitModel:
    """Return ``model`` with the two curves of its hazard updated in turn.

    ``level_posteriors`` [users, return levels] is the probability that each user has each level.
    """
    user_factors = level_posteriors @ np.exp(RETURN_LEVELS)
    gap_factors = user_factors[gaps.user] * gaps.response_factor
    hour_factors = gap_factors[gaps.gap_of_hour]

    def updated_curve(current: VisitModel, curve: np.ndarray, bin_of_hour: np.ndarray) -> np.ndarray:
        """Return each bin's returns over its exposure, with a weak prior at the mean of ``curve``."""
        returns = np.bincount(bin_of_hour[gaps.return_hours], minlength=len(curve))
        expected_returns = np.bincount(bin_of_hour, gaps.expected_returns(current) * hour_factors, len(curve))
        exposure = expected_returns / curve
        prior_exposure = _PRIOR_RETURNS_PER_BIN / curve.mean()
        return (returns + _PRIOR_RETURNS_PER_BIN) / (exposure + prior_exposure)

    model = replace(model, by_hours_away=updated_curve(model, model.by_hours_away, gaps.away_bin))
    return replace(model, by_hour_of_day=updated_curve(model, model.by_hour_of_day, gaps.hour_of_day))
