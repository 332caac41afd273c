"""Fits staying and coming back.

Logs are observational, so the effects of a slate or a visit are estimated within users, each of whom has a level
of their own. The curves and the shares of the habits are then fitted by EM, with those effects fixed.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, softmax

from recbole_mindsim.data.log import HOUR
from recbole_mindsim.data.ragged import positions
from recbole_mindsim.data.visits import VISIT_GAP, Timeline
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.behaviour.visits import (
    HOURS_AWAY,
    PLACES,
    RETURN_EFFECTS,
    RETURN_LEVELS,
    STAY_EFFECTS,
    STAY_LEVELS,
    VisitModel,
    hazard_bins,
    place_bins,
    slate_features,
    visit_features,
)
from recbole_mindsim.simulator.fitting.reading import QUANTILES, Clicks
from recbole_mindsim.simulator.fitting.regression import logistic, poisson, within_groups
from recbole_mindsim.simulator.kernel.clock import LONGEST_WAIT

FEWEST_RETURNS = 1500
_MOST_HOURS = 3_000_000
"""Of waiting, over all gaps. In a larger log a sample of the users is fitted."""


@dataclass(frozen=True, eq=False)
class Behaviour:
    """What the users of some impressions did. Its arrays follow ``timeline``."""

    timeline: Timeline
    slates: np.ndarray  # [impressions, effects]
    seconds: np.ndarray  # of reading, or 0
    visits: np.ndarray  # [impressions, 3]: the sums over each one's whole visit

    @classmethod
    def of(cls, data: NewsDataset, clicks: Clicks, rows: np.ndarray, end: float) -> "Behaviour":
        log = data.log
        timeline = Timeline.of(log.user[rows], log.time[rows], end)
        each = (np.ones(len(clicks.news)), *clicks.lengths.T, clicks.noise, np.nan_to_num(clicks.seconds))
        sums = np.column_stack(
            [np.bincount(clicks.impression, own, len(log))[rows[timeline.rows]] for own in each]
        )
        visits = np.column_stack([np.bincount(timeline.visit, own)[timeline.visit] for own in sums.T[:3]])
        return cls(timeline, slate_features(sums[:, 0], sums[:, 1:3], sums[:, 3]), sums[:, 4], visits)

    @property
    def choices(self) -> np.ndarray:
        """The impressions after which the user chose to stay or leave. Long reading ends a visit by definition."""
        return np.flatnonzero(self.timeline.is_decided & (self.seconds < VISIT_GAP))

    def stay_chances(self, model: VisitModel) -> np.ndarray:
        """[choices, stay levels]."""
        own = self.choices
        return np.asarray(
            expit(model.stay_logits(STAY_LEVELS[:, None], self.timeline.place[own], self.slates[own]).T)
        )

    def stay_likelihoods(self, model: VisitModel) -> np.ndarray:
        """[choices, stay levels]: the log of the chance of what was done."""
        chances = self.stay_chances(model)
        return np.log(np.where(self.timeline.stayed[self.choices, None], chances, 1 - chances) + 1e-12)


class Gaps:
    """The time after each visit, cut into hours. One that the log's end cuts off counts for as long as it was seen."""

    def __init__(self, behaviour: Behaviour) -> None:
        timeline = behaviour.timeline
        last = np.flatnonzero(timeline.wait > VISIT_GAP)
        self.user, self.visits = timeline.user[last], behaviour.visits[last]
        hours = (timeline.wait[last] - VISIT_GAP) / HOUR
        self.returned = timeline.returned[last] & (hours < LONGEST_WAIT)
        hours = np.minimum(hours, LONGEST_WAIT)
        counts = np.ceil(hours).astype(np.int64)
        # One entry an hour
        self.gap, number = np.repeat(np.arange(len(last)), counts), positions(counts)
        self.watched = np.minimum(hours[self.gap] - number, 1)
        self.away, self.of_day = hazard_bins(timeline.time[last][self.gap], number)
        self.return_hours = (np.cumsum(counts) - 1)[self.returned]

    def expected(self, model: VisitModel) -> np.ndarray:
        """For each hour, the returns to expect at level 0 after a visit without effects."""
        return np.asarray(self.watched * model.by_hours_away[self.away] * model.by_hour_of_day[self.of_day])


def habit_chances(model: VisitModel, behaviour: Behaviour, gaps: Gaps) -> np.ndarray:
    """[users, stay levels, return levels]: how likely each habit is for each user, given what they did."""
    users, choosers = behaviour.timeline.user.max() + 1, behaviour.timeline.user[behaviour.choices]
    staying = np.column_stack(
        [np.bincount(choosers, own, users) for own in behaviour.stay_likelihoods(model).T]
    )
    expected = np.bincount(gaps.gap, gaps.expected(model), len(gaps.user)) * model.return_factors(gaps.visits)
    returns, expected = (np.bincount(gaps.user, own, users)[:, None] for own in (gaps.returned, expected))
    returning = returns * RETURN_LEVELS - expected * np.exp(RETURN_LEVELS)
    return np.asarray(softmax(np.log(model.shares) + staying[:, :, None] + returning[:, None], axis=(1, 2)))


def fit_visits(data: NewsDataset, clicks: Clicks, rng: np.random.Generator) -> VisitModel | None:
    """On the impressions of ``data``, or None if too few of its users come back."""
    log, rows = data.log, data.rows[data.log.real[data.rows]]
    end = log.time[rows].max()
    timeline = Timeline.of(log.user[rows], log.time[rows], end)
    if timeline.returned.sum() < FEWEST_RETURNS:
        return None
    share = _MOST_HOURS / np.minimum(timeline.wait / HOUR, LONGEST_WAIT).sum()
    behaviour = Behaviour.of(data, clicks, rows[(rng.random(len(log.user_ids)) < share)[log.user[rows]]], end)
    gaps, timeline, own = Gaps(behaviour), behaviour.timeline, behaviour.choices
    browsing = np.maximum(timeline.wait - behaviour.seconds, 1)[timeline.stayed]
    staying = (timeline.stayed[own].sum() + 1) / (len(own) + 2)
    model = VisitModel(
        shares=np.outer(softmax(-(STAY_LEVELS**2) / 2), softmax(-(RETURN_LEVELS**2) / 4)),
        by_place=np.full(len(PLACES), np.log(staying / (1 - staying))),
        by_hours_away=np.full(len(HOURS_AWAY), gaps.returned.sum() / gaps.watched.sum()),
        by_hour_of_day=np.ones(24),
        stay_estimates=np.zeros((2, len(STAY_EFFECTS))),
        return_estimates=np.zeros((2, len(RETURN_EFFECTS))),
        browsing=np.quantile(browsing if len(browsing) else 60, QUANTILES),
        has_empty_slates=np.array(behaviour.slates[:, 0].any()),
    )
    model = _em(model, behaviour, gaps, 15)

    # The curve over places is estimated beside the effects, since a user's own level changes it.
    places = place_bins(timeline.place[own])[:, None] == np.arange(1, len(PLACES))
    features, start = np.column_stack([behaviour.slates[own], places]), np.full(len(own), model.by_place[0])
    stay = within_groups(features, timeline.stayed[own], timeline.user[own], start, logistic)
    exposures = np.log(np.bincount(gaps.gap, gaps.expected(model)))
    back = within_groups(visit_features(gaps.visits), gaps.returned, gaps.user, exposures, poisson)
    return _em(
        replace(model, stay_estimates=stay[:, : len(STAY_EFFECTS)], return_estimates=back),
        behaviour,
        gaps,
        25,
    )


def _em(model: VisitModel, behaviour: Behaviour, gaps: Gaps, rounds: int) -> VisitModel:
    """Each bin of a curve has a weak prior, which decides it where the log says nothing."""
    timeline, own = behaviour.timeline, behaviour.choices
    places, returns = place_bins(timeline.place[own]), gaps.return_hours
    for _ in range(rounds):
        chances = habit_chances(model, behaviour, gaps)
        stay_levels, staying = chances.sum(axis=2)[timeline.user[own]], behaviour.stay_chances(model)
        surplus = np.bincount(places, timeline.stayed[own] - (stay_levels * staying).sum(axis=1), len(PLACES))
        curvature = np.bincount(places, (stay_levels * staying * (1 - staying)).sum(axis=1), len(PLACES))
        step = (surplus - np.diff(model.by_place, prepend=model.by_place[0])) / (curvature + 1)
        shares = chances.sum(axis=0) + 1e-3
        model = replace(model, by_place=model.by_place + np.clip(step, -1, 1), shares=shares / shares.sum())

        factors = (
            (chances.sum(axis=1) @ np.exp(RETURN_LEVELS))[gaps.user] * model.return_factors(gaps.visits)
        )[gaps.gap]
        for name, bins in (("by_hours_away", gaps.away), ("by_hour_of_day", gaps.of_day)):
            curve = getattr(model, name)
            seen = np.bincount(bins[returns], minlength=len(curve))
            expected = np.bincount(bins, gaps.expected(model) * factors, len(curve))
            model = replace(model, **{name: (seen + 0.5) / (expected / curve + 0.5 / curve.mean())})
    return model
