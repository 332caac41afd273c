"""Fits the seconds of reading, and says what was known of each click's reader and news before it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.stats import norm
from sklearn.linear_model import RidgeCV
from torch import Tensor

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.visits import earlier_sums
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import INPUTS, TRAITS, Inputs
from recbole_mindsim.model.behaviour.response import ResponseNetwork, responses
from recbole_mindsim.model.behaviour.visits import ReadingModel
from recbole_mindsim.simulator.fitting.within_readers import MOST_OCCASIONS, Occasions, fit_within_readers

_FEWEST_CLICKS = 500
QUANTILES = (np.arange(400) + 0.5) / 400


@dataclass(frozen=True, eq=False)
class Clicks:
    """Every click of a log, with what ``model`` makes of it from earlier clicks alone."""

    impression: np.ndarray
    news: np.ndarray
    seconds: np.ndarray  # NaN where none are recorded
    lengths: np.ndarray  # [clicks, 2]: by the text, and by other readers
    pace: np.ndarray
    response: np.ndarray  # what the reader's past adds, by the mean of the responses
    noise: np.ndarray  # what those leave unexplained, or 0 without a record

    @classmethod
    def of(
        cls, data: NewsDataset, model: ReadingModel | None, response: np.ndarray | float = 0.0
    ) -> "Clicks":
        log, (impression, news, seconds) = data.log, _clicks(data.log)
        if model is None:
            return cls(
                impression, news, seconds * np.nan, np.zeros((len(news), 2)), *np.zeros((3, len(news)))
            )
        timed = np.isfinite(seconds)
        time = log.time[impression]
        by_text = (data.news_vectors @ model.by_text)[news]

        def from_earlier(groups: np.ndarray, residuals: np.ndarray, variance: np.ndarray) -> np.ndarray:
            sums = earlier_sums(groups, time, np.column_stack([np.where(timed, residuals, 0), timed]))
            return model.shrunk(sums[:, 0], sums[:, 1], variance)

        rest = np.log1p(seconds) - model.mean - by_text - response
        pace = from_earlier(log.user[impression], rest, model.pace_variance)
        by_readers = from_earlier(news, rest - pace, model.length_variance)
        pace = from_earlier(log.user[impression], rest - by_readers, model.pace_variance)
        noise = np.where(timed, rest - pace - by_readers, 0)
        return cls(
            impression, news, seconds, np.column_stack([by_text, by_readers]), pace, timed * response, noise
        )

    def by_impression(self, count: int) -> np.ndarray:
        """[impressions, the last three of COUNTS]."""
        each = (*self.lengths.T, self.response + self.noise, None)
        *sums, clicks = (np.bincount(self.impression, own, count) for own in each)
        return np.column_stack([*sums[:2], sums[2] / np.maximum(clicks, 1)])

    def inputs(self, data: NewsDataset, some: np.ndarray) -> Inputs:
        """Of ``some`` of these, each as a list of one."""
        parts = [
            data.signals.inputs(self.impression[own], self.news[own, None])
            for own in np.array_split(some, len(some) // 4096 + 1)
        ]
        return Inputs(
            np.concatenate([own.candidates for own in parts]), np.concatenate([own.reader for own in parts])
        )


def as_read(
    data: NewsDataset, model: ReadingModel | None, network: ResponseNetwork | None = None
) -> tuple[NewsDataset, Clicks]:
    """``data`` with reading in its readers' traces, and its clicks with the response of the ``network`` for seconds."""
    clicks = Clicks.of(data, model)
    data = data.with_reading(clicks.by_impression(len(data.log)))
    if network is None or network.is_zero:
        return data, clicks
    response, timed = np.zeros(len(clicks.news)), np.flatnonzero(np.isfinite(clicks.seconds))
    for some in np.array_split(timed, len(timed) // 100_000 + 1):
        response[some] = responses(network, clicks.inputs(data, some)).mean(axis=0)[:, 0]
    return data, Clicks.of(data, model, response)


def fit_seconds(
    data: NewsDataset,
    model: ReadingModel,
    clicks: Clicks,
    rng: np.random.Generator,
    unused: Collection[str] = (),
) -> tuple[ReadingModel, ResponseNetwork]:
    """The response network, on the impressions of ``data``, and ``model`` without the noise that it explains."""
    user, timed = (
        data.log.user[clicks.impression],
        np.isfinite(clicks.seconds) & np.isin(clicks.impression, data.rows),
    )
    some = np.flatnonzero(timed & (rng.random(len(data.log.user_ids)) < MOST_OCCASIONS / timed.sum())[user])
    inputs, noise = clicks.inputs(data, some), float(model.noise.var()) + 1e-6
    rest, at_cap = (
        torch.tensor((clicks.pace + clicks.noise)[some]).float(),
        torch.tensor(clicks.seconds[some] >= model.cap),
    )

    def likelihood(outputs: Tensor, own: Tensor, summed: Callable[[Tensor], Tensor]) -> Tensor:
        misses = torch.where(at_cap[own], (rest[own] - outputs).relu(), rest[own] - outputs)
        of_pace = summed(misses) ** 2 / (summed(torch.ones_like(misses)) + noise / model.pace_variance.item())
        return (of_pace - summed(misses**2)) / (2 * noise)

    read = np.column_stack([inputs.candidates[:, 0, -len(TRAITS) :], clicks.lengths[some]])
    # Earlier seconds would only tell the reader's pace again, and the news's length is in the model already.
    unused = {*unused, "score", *TRAITS, *(name for name in INPUTS if name.startswith("own seconds"))}
    network = fit_within_readers(
        Occasions(user[some], read, inputs.reader, inputs.candidates[:, 0]), likelihood, rng, unused
    )
    explained = min(0.9, responses(network, inputs).mean(axis=0).var() / noise)
    return replace(model, noise=model.noise * np.sqrt(1 - explained)), network


def fit_reading(data: NewsDataset) -> ReadingModel | None:
    """On the impressions of ``data``. Pace and length are random effects, fitted in turn."""
    impression, news, seconds = _clicks(data.log)
    kept = np.isfinite(seconds) & np.isin(impression, data.rows)
    if kept.sum() < _FEWEST_CLICKS or not np.ptp(seconds[kept]):
        return None
    seconds = seconds[kept].astype(float)
    user = np.unique(data.log.user[impression[kept]], return_inverse=True)[1]
    distinct, news = np.unique(news[kept], return_inverse=True)
    vectors, seen, at_cap = data.news_vectors[distinct], np.log1p(seconds), seconds == seconds.max()
    pace = np.zeros(user.max() + 1)
    length = np.zeros(len(distinct))
    counts = (np.bincount(user), np.bincount(news))
    start, whole = np.array(seen.var() / 10), seen
    model = ReadingModel(
        seen.mean(), np.zeros(vectors.shape[1]), seen - seen.mean(), seconds.max(), start, start
    )
    for _ in range(15):
        mean = np.mean(whole - pace[user] - length[news])
        sums = np.bincount(news, whole - mean - pace[user])
        certainty = model.shrunk(counts[1], counts[1], model.length_variance)
        ridge = RidgeCV(np.logspace(0, 6, 13), fit_intercept=False).fit(vectors, sums / counts[1], certainty)
        by_text = vectors @ ridge.coef_
        by_readers = model.shrunk(sums - counts[1] * by_text, counts[1], model.length_variance)
        length = by_text + by_readers
        pace = model.shrunk(np.bincount(user, whole - mean - length[news]), counts[0], model.pace_variance)
        variances = [
            np.mean(effect**2 + model.shrunk(model.noise.var(), count, variance)) + 1e-6
            for effect, count, variance in (
                (pace, counts[0], model.pace_variance),
                (by_readers, counts[1], model.length_variance),
            )
        ]
        expected = mean + pace[user] + length[news]
        # A time at the cap only says that the reading was at least that long.
        spread = model.noise.std()
        past_cap = np.minimum((seen - expected) / spread, 6)
        whole = np.where(
            at_cap, np.maximum(seen, expected + spread * norm.pdf(past_cap) / norm.sf(past_cap)), seen
        )
        model = replace(model, mean=mean, by_text=ridge.coef_, noise=whole - expected)
        model = replace(model, pace_variance=variances[0], length_variance=variances[1])
    return replace(model, noise=np.quantile(model.noise, QUANTILES))


def _clicks(log: Log) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The impression, the news and the seconds of each."""
    places = np.flatnonzero(log.labels.values == 1)
    seconds = (
        np.full(len(places), np.nan) if log.seconds is None else log.seconds.values[places].astype(float)
    )
    return (
        np.searchsorted(log.labels.offsets, places, side="right") - 1,
        log.candidates.values[places],
        seconds,
    )
