"""Fits staying and coming back.

The curves and the shares of the habits are fitted by EM, first alone and then beside the response networks.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import expit, softmax
from torch import Tensor
from torch.nn.functional import logsigmoid

from recbole_mindsim.data.log import HOUR
from recbole_mindsim.data.ragged import positions
from recbole_mindsim.data.visits import VISIT_GAP, Timeline
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import COUNTS, OF_READER
from recbole_mindsim.model.behaviour.response import Response, ResponseNetwork, responses
from recbole_mindsim.model.behaviour.visits import (
    HOURS_AWAY,
    RETURN_LEVELS,
    STAY_LEVELS,
    VisitModel,
    hazard_bins,
)
from recbole_mindsim.simulator.fitting.reading import QUANTILES, Clicks
from recbole_mindsim.simulator.fitting.within_readers import MOST_OCCASIONS, Occasions, fit_within_readers
from recbole_mindsim.simulator.kernel.clock import LONGEST_WAIT

FEWEST_RETURNS = 1500
_MOST_PLACES, _ENOUGH_AT_A_PLACE = 100, 100
_MOST_HOURS = 3_000_000
"""Of waiting, over all gaps. In a larger log a sample of the users is fitted."""


@dataclass(frozen=True, eq=False)
class Behaviour:
    """What the users of some impressions did. Its arrays follow ``timeline``."""

    timeline: Timeline
    rows: np.ndarray  # of the log
    seconds: np.ndarray  # of reading, or 0
    staying: np.ndarray  # what the mean response adds to the log-odds
    returning: np.ndarray  # and to the log of the hazard, were the visit to end here

    @classmethod
    def of(
        cls, data: NewsDataset, clicks: Clicks, rows: np.ndarray, end: float, response: Response | None = None
    ) -> "Behaviour":
        log = data.log
        timeline = Timeline.of(log.user[rows], log.time[rows], end)
        rows, added = rows[timeline.rows], np.zeros((2, len(rows)))
        if response and not (response.staying.is_zero and response.returning.is_zero):
            for some in np.array_split(np.arange(len(rows)), len(rows) // 100_000 + 1):
                after = data.signals.after(rows[some])
                added[:, some] = [
                    responses(own, after).mean(axis=0) for own in (response.staying, response.returning)
                ]
        return cls(
            timeline,
            rows,
            np.bincount(clicks.impression, np.nan_to_num(clicks.seconds), len(log))[rows],
            *added,
        )

    @property
    def choices(self) -> np.ndarray:
        """The impressions after which the user chose to stay or leave. Long reading ends a visit by definition."""
        return np.flatnonzero(self.timeline.is_decided & (self.seconds < VISIT_GAP))

    def stay_logits(self, model: VisitModel) -> np.ndarray:
        """[choices, stay levels]."""
        own = self.choices
        return np.asarray(
            (model.by_place[model.place_bins(self.timeline.place[own])] + self.staying[own])[:, None]
            + STAY_LEVELS
        )

    def stay_chances(self, model: VisitModel) -> np.ndarray:
        return np.asarray(expit(self.stay_logits(model)))

    def stay_likelihoods(self, model: VisitModel) -> np.ndarray:
        """[choices, stay levels]: the log of the chance of what was done."""
        chances = self.stay_chances(model)
        return np.log(np.where(self.timeline.stayed[self.choices, None], chances, 1 - chances) + 1e-12)


class Gaps:
    """The time after each visit, cut into hours. One that the log's end cuts off counts for as long as it was seen."""

    def __init__(self, behaviour: Behaviour) -> None:
        timeline = behaviour.timeline
        self.last = last = np.flatnonzero(timeline.wait > VISIT_GAP)
        self.user, self.factors = timeline.user[last], np.exp(behaviour.returning[last])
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
        """For each hour, the returns to expect at level 0, without the response."""
        return np.asarray(self.watched * model.by_hours_away[self.away] * model.by_hour_of_day[self.of_day])


def habit_chances(model: VisitModel, behaviour: Behaviour, gaps: Gaps) -> np.ndarray:
    """[users, stay levels, return levels]: how likely each habit is for each user, given what they did."""
    users, choosers = behaviour.timeline.user.max() + 1, behaviour.timeline.user[behaviour.choices]
    staying = np.column_stack(
        [np.bincount(choosers, own, users) for own in behaviour.stay_likelihoods(model).T]
    )
    expected = np.bincount(gaps.gap, gaps.expected(model), len(gaps.user)) * gaps.factors
    returns, expected = (np.bincount(gaps.user, own, users)[:, None] for own in (gaps.returned, expected))
    returning = returns * RETURN_LEVELS - expected * np.exp(RETURN_LEVELS)
    return np.asarray(softmax(np.log(model.shares) + staying[:, :, None] + returning[:, None], axis=(1, 2)))


def fit_visits(
    data: NewsDataset,
    clicks: Clicks,
    response: Response,
    rng: np.random.Generator,
    unused: Collection[str] = (),
) -> VisitModel:
    """On the impressions of ``data``. This also gives ``response`` its networks for staying and returning."""
    log, rows = data.log, data.rows[data.log.real[data.rows]]
    end = log.time[rows].max()
    hours = np.minimum(Timeline.of(log.user[rows], log.time[rows], end).wait / HOUR, LONGEST_WAIT).sum()
    rows = rows[
        (rng.random(len(log.user_ids)) < min(_MOST_HOURS / hours, MOST_OCCASIONS / len(rows)))[log.user[rows]]
    ]
    behaviour = Behaviour.of(data, clicks, rows, end)
    gaps, timeline, own = Gaps(behaviour), behaviour.timeline, behaviour.choices
    browsing = np.maximum(timeline.wait - behaviour.seconds, 1)[timeline.stayed]
    staying = (timeline.stayed[own].sum() + 1) / (len(own) + 2)
    places = np.count_nonzero(np.bincount(timeline.place[own])[:_MOST_PLACES] >= _ENOUGH_AT_A_PLACE)
    model = VisitModel(
        shares=np.outer(softmax(-(STAY_LEVELS**2) / 2), softmax(-(RETURN_LEVELS**2) / 4)),
        by_place=np.full(int(places) or 1, np.log(staying / (1 - staying))),
        by_hours_away=np.full(len(HOURS_AWAY), gaps.returned.sum() / gaps.watched.sum()),
        by_hour_of_day=np.ones(24),
        browsing=np.quantile(browsing if len(browsing) else 60, QUANTILES),
    )
    model = _em(model, behaviour, gaps, 15)
    after = data.signals.after(behaviour.rows)
    traits = log.clicks.take(behaviour.rows)
    counts = after[:, [OF_READER.index(f"{name}, last slate") for name in COUNTS[1:-1]]]
    read = np.column_stack([counts, traits.means(data.signals.news.traits) * traits.lengths[:, None]])
    response.staying = _fit_staying(
        model, behaviour, Occasions(timeline.user[own], read[own], after[own]), rng, unused
    )
    visits = np.column_stack([np.bincount(timeline.visit, each) for each in (np.ones(len(read)), *read.T)])
    occasions = Occasions(gaps.user, visits[timeline.visit[gaps.last]], after[gaps.last])
    for _ in range(2):  # the first curve of the hazard has taken up some of what the visits did
        response.returning = _fit_returning(model, gaps, occasions, rng, unused)
        behaviour = Behaviour.of(data, clicks, rows, end, response)
        model = _em(model, behaviour, Gaps(behaviour), 25)
        if response.returning.is_zero:
            break
    return model


def has_visits(data: NewsDataset) -> bool:
    """Whether enough users come back in the impressions of ``data``."""
    log, rows = data.log, data.rows[data.log.real[data.rows]]
    return bool(
        Timeline.of(log.user[rows], log.time[rows], log.time[rows].max()).returned.sum() >= FEWEST_RETURNS
    )


def _fit_staying(
    model: VisitModel,
    behaviour: Behaviour,
    occasions: Occasions,
    rng: np.random.Generator,
    unused: Collection[str],
) -> ResponseNetwork:
    signs = 2.0 * behaviour.timeline.stayed[behaviour.choices, None] - 1
    logits, sign, shares = _tensors(behaviour.stay_logits(model), signs, np.log(model.shares.sum(axis=1)))

    def likelihood(outputs: Tensor, own: Tensor, summed: Callable[[Tensor], Tensor]) -> Tensor:
        return (shares + summed(logsigmoid(sign[own] * (logits[own] + outputs[..., None])))).logsumexp(dim=2)

    return fit_within_readers(occasions, likelihood, rng, unused)


def _fit_returning(
    model: VisitModel, gaps: Gaps, occasions: Occasions, rng: np.random.Generator, unused: Collection[str]
) -> ResponseNetwork:
    expected, returned, levels, shares = _tensors(
        np.bincount(gaps.gap, gaps.expected(model)),
        gaps.returned,
        RETURN_LEVELS,
        np.log(model.shares.sum(axis=0)),
    )

    def likelihood(outputs: Tensor, own: Tensor, summed: Callable[[Tensor], Tensor]) -> Tensor:
        logs = (outputs[..., None] + levels).clamp(max=20)
        return (shares + summed(returned[own, None] * logs - expected[own, None] * logs.exp())).logsumexp(
            dim=2
        )

    return fit_within_readers(occasions, likelihood, rng, unused)


def _tensors(*arrays: np.ndarray) -> list[Tensor]:
    return [torch.tensor(own, dtype=torch.float32) for own in arrays]


def _em(model: VisitModel, behaviour: Behaviour, gaps: Gaps, rounds: int) -> VisitModel:
    """Each bin of a curve has a weak prior, which decides it where the log says nothing."""
    timeline, own = behaviour.timeline, behaviour.choices
    places, returns = model.place_bins(timeline.place[own]), gaps.return_hours
    for _ in range(rounds):
        chances = habit_chances(model, behaviour, gaps)
        stay_levels, staying = chances.sum(axis=2)[timeline.user[own]], behaviour.stay_chances(model)
        surplus = np.bincount(
            places, timeline.stayed[own] - (stay_levels * staying).sum(axis=1), len(model.by_place)
        )
        curvature = np.bincount(
            places, (stay_levels * staying * (1 - staying)).sum(axis=1), len(model.by_place)
        )
        step = (surplus - np.diff(model.by_place, prepend=model.by_place[0])) / (curvature + 1)
        shares = chances.sum(axis=0) + 1e-3
        model = replace(model, by_place=model.by_place + np.clip(step, -1, 1), shares=shares / shares.sum())

        factors = ((chances.sum(axis=1) @ np.exp(RETURN_LEVELS))[gaps.user] * gaps.factors)[gaps.gap]
        for name, bins in (("by_hours_away", gaps.away), ("by_hour_of_day", gaps.of_day)):
            curve = getattr(model, name)
            seen = np.bincount(bins[returns], minlength=len(curve))
            expected = np.bincount(bins, gaps.expected(model) * factors, len(curve))
            model = replace(model, **{name: (seen + 0.5) / (expected / curve + 0.5 / curve.mean())})
    return model
