"""Fits the seconds of reading, and works out what was known about each click's reader and article before the click.

``ReadingModel`` splits the logarithm of one plus the seconds into a mean, the reader's *pace*, the article's *length*
and noise. Everything here but the seconds themselves is on that logarithmic scale. A click is *timed* if the log
records its seconds.

In the model, ``by_text`` predicts a length from an article's vector, ``cap`` is the most seconds that the log records,
and ``noise`` is a sample of the noise. ``pace_variance`` and ``length_variance`` belong to the zero-mean priors of the
pace and of the length that the text leaves unexplained. ``posterior_mean`` shrinks a mean of residuals by such a prior.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.stats import norm
from sklearn.linear_model import RidgeCV
from torch import Tensor

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.visits import earlier_sums
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import ARTICLE_TRAITS, INPUTS, TRAITS, Inputs
from recbole_mindsim.model.layers.response_network import ResponseNetwork, network_outputs
from recbole_mindsim.simulator.reader.visits import ReadingModel
from recbole_mindsim.simulator.reader.within_readers import (
    MOST_OCCASIONS,
    Occasions,
    SumByReader,
    fit_within_readers,
)

QUANTILES = (np.arange(400) + 0.5) / 400
"""A fitted distribution is stored as its quantiles at these evenly spaced probabilities."""

_FEWEST_CLICKS = 500
"""A log with fewer timed clicks than this gets no model of reading."""
_EM_ROUNDS = 15
_RIDGE_PENALTIES = np.logspace(0, 6, 13)
_SMALLEST_VARIANCE = 1e-6  # is added to variances, because they are divided by
_LARGEST_Z_SCORE = 6  # keeps the tail probability of a normal distribution away from zero
_LARGEST_EXPLAINED_SHARE = 0.9  # of the noise's variance, so that the network never removes all of it

# These bound the memory that the network's inputs take.
_CLICKS_PER_INPUT_CHUNK = 4096
_CLICKS_PER_RESPONSE_CHUNK = 100_000

# Earlier seconds would only tell the reader's pace again, and the article's length is in the model already.
# "own seconds" are those earlier seconds, ``TRAITS`` say what an article is about, and "score" is the user model's.
_UNUSED_FOR_SECONDS = {"score", *TRAITS, *(name for name in INPUTS if name.startswith("own seconds"))}


@dataclass(frozen=True, eq=False)
class Clicks:
    """Every click of a log, with its reading time split into the parts of a ``ReadingModel``.

    Each field has an entry for each click. The pace and the length are estimated from earlier clicks alone.
    """

    impression: np.ndarray
    news: np.ndarray  # the article that was clicked
    seconds: np.ndarray  # NaN for a click that is not timed
    length_by_text: np.ndarray  # the part of the article's length that its vector predicts
    length_by_readers: np.ndarray  # what the reading times of other readers add to that
    pace: np.ndarray
    response: np.ndarray  # what the response network adds, as a mean over its members
    noise: np.ndarray  # what all those leave unexplained, or 0 for a click that is not timed

    @classmethod
    def of(
        cls, data: NewsDataset, model: ReadingModel | None, response: np.ndarray | float = 0.0
    ) -> "Clicks":
        """Split every click of the log of ``data``, given the network's ``response`` [clicks].

        Without a ``model``, no click counts as timed and all the parts are zero.
        """
        log = data.log
        impression, article, seconds = _logged_clicks(log)
        if model is None:
            return cls(
                impression=impression,
                news=article,
                seconds=np.full(len(article), np.nan),
                length_by_text=np.zeros(len(article)),
                length_by_readers=np.zeros(len(article)),
                pace=np.zeros(len(article)),
                response=np.zeros(len(article)),
                noise=np.zeros(len(article)),
            )
        is_timed = np.isfinite(seconds)
        user = log.user[impression]
        time = log.time[impression]

        def estimate_from_earlier(
            groups: np.ndarray, residuals: np.ndarray, prior_variance: np.ndarray
        ) -> np.ndarray:
            """Estimate the effect of each click's group, its user or its article, from the group's earlier clicks."""
            terms = np.column_stack([np.where(is_timed, residuals, 0), is_timed])
            sums, counts = earlier_sums(groups, time, terms).T
            return model.posterior_mean(sums, counts, prior_variance)

        length_by_text = (data.news_vectors @ model.by_text)[article]
        residuals = np.log1p(seconds) - model.mean - length_by_text - response
        # Each of pace and length is estimated with the other taken out, so the pace is estimated twice.
        pace = estimate_from_earlier(user, residuals, model.pace_variance)
        length_by_readers = estimate_from_earlier(article, residuals - pace, model.length_variance)
        pace = estimate_from_earlier(user, residuals - length_by_readers, model.pace_variance)
        return cls(
            impression=impression,
            news=article,
            seconds=seconds,
            length_by_text=length_by_text,
            length_by_readers=length_by_readers,
            pace=pace,
            response=np.where(is_timed, response, 0.0),
            noise=np.where(is_timed, residuals - pace - length_by_readers, 0),
        )

    def by_impression(self, impression_count: int) -> np.ndarray:
        """Return what the reading of each impression adds to its reader's traces, as [impressions, 3].

        The first two columns sum the two parts of the length, by text and by other readers, over the
        impression's clicks. The third is the mean of how much longer they were read than pace and length predict.
        """
        length_by_text = np.bincount(self.impression, self.length_by_text, impression_count)
        length_by_readers = np.bincount(self.impression, self.length_by_readers, impression_count)
        surplus = np.bincount(self.impression, self.response + self.noise, impression_count)
        click_counts = np.bincount(self.impression, minlength=impression_count)
        return np.column_stack([length_by_text, length_by_readers, surplus / np.maximum(click_counts, 1)])

    def inputs(self, data: NewsDataset, rows: np.ndarray) -> Inputs:
        """Return the response network's inputs for the clicks ``rows``, each as a list of one candidate."""
        chunks = np.array_split(rows, len(rows) // _CLICKS_PER_INPUT_CHUNK + 1)
        parts = [data.signals.inputs(self.impression[chunk], self.news[chunk, None]) for chunk in chunks]
        return Inputs(
            np.concatenate([part.candidates for part in parts]),
            np.concatenate([part.reader for part in parts]),
        )


def with_reading_times(
    data: NewsDataset, model: ReadingModel | None, network: ResponseNetwork | None = None
) -> tuple[NewsDataset, Clicks]:
    """Return ``data`` with reading times in its readers' traces, and the log's ``Clicks``.

    A reader's traces are the running sums of their past from which the response networks' inputs are computed. If the
    ``network`` for seconds is given, the clicks include its response. Without a ``model``, no click counts as timed.
    """
    clicks = Clicks.of(data, model)
    data = data.with_reading(clicks.by_impression(len(data.log)))
    if network is None or network.is_zero:
        return data, clicks

    response = np.zeros(len(clicks.news))
    timed_rows = np.flatnonzero(np.isfinite(clicks.seconds))
    for rows in np.array_split(timed_rows, len(timed_rows) // _CLICKS_PER_RESPONSE_CHUNK + 1):
        outputs = network_outputs(network, clicks.inputs(data, rows))  # [members, clicks, 1]
        response[rows] = outputs.mean(axis=0).squeeze(axis=1)
    return data, Clicks.of(data, model, response)


def fit_seconds(
    data: NewsDataset,
    model: ReadingModel,
    clicks: Clicks,
    rng: np.random.Generator,
    unused: Collection[str] = (),
) -> tuple[ReadingModel, ResponseNetwork]:
    """Fit the response network for seconds on the impressions of ``data``, without the inputs that ``unused`` names.

    Returns ``model`` with its noise reduced by the part that the network explains, and the network.
    """
    user = data.log.user[clicks.impression]
    is_usable = np.isfinite(clicks.seconds) & np.isin(clicks.impression, data.rows)
    # Whole users are sampled, so that about ``MOST_OCCASIONS`` clicks at most are fitted.
    is_sampled_user = rng.random(len(data.log.user_ids)) < MOST_OCCASIONS / is_usable.sum()
    rows = np.flatnonzero(is_usable & is_sampled_user[user])

    noise_variance = float(model.noise.var()) + _SMALLEST_VARIANCE
    variance_ratio = noise_variance / model.pace_variance.item()
    # The pace stays in the targets, because the likelihood integrates it out.
    targets = torch.tensor((clicks.pace + clicks.noise)[rows]).float()
    is_capped = torch.tensor(clicks.seconds[rows] >= model.cap)

    def log_likelihood(outputs: Tensor, batch: Tensor, sum_by_reader: SumByReader) -> Tensor:
        """Return the Gaussian log-likelihood of each reader, up to a constant, with their pace integrated out."""
        errors = targets[batch] - outputs
        # A time at the cap is only a lower bound, so predicting more than it is no error.
        errors = torch.where(is_capped[batch], errors.relu(), errors)
        click_counts = sum_by_reader(torch.ones_like(errors))
        explained_by_pace = sum_by_reader(errors) ** 2 / (click_counts + variance_ratio)
        return (explained_by_pace - sum_by_reader(errors**2)) / (2 * noise_variance)

    inputs = clicks.inputs(data, rows)
    article_inputs = inputs.candidates.squeeze(axis=1)
    traits = article_inputs[:, ARTICLE_TRAITS.columns]  # these inputs say what an article is about
    what_was_read = np.column_stack([traits, clicks.length_by_text[rows], clicks.length_by_readers[rows]])
    # Each click is one occasion, or training case. The fit controls for each user's mean of ``what_was_read``, so that
    # differences between users are not taken for effects. It calls ``log_likelihood`` with the network's outputs
    # [members, clicks] for the clicks ``batch``, and with a function that sums such values for each reader.
    occasions = Occasions(user[rows], what_was_read, inputs.reader, article_inputs)
    network = fit_within_readers(occasions, log_likelihood, rng, {*unused, *_UNUSED_FOR_SECONDS})

    response_variance = network_outputs(network, inputs).mean(axis=0).var()
    explained_share = min(_LARGEST_EXPLAINED_SHARE, response_variance / noise_variance)
    return replace(model, noise=model.noise * np.sqrt(1 - explained_share)), network


def fit_reading(data: NewsDataset) -> ReadingModel | None:
    """Fit the model of reading on the impressions of ``data``.

    Returns None if too few of their clicks are timed, or if all the times are equal.
    """
    impression, article, seconds = _logged_clicks(data.log)
    is_usable = np.isfinite(seconds) & np.isin(impression, data.rows)
    seconds = seconds[is_usable]
    if len(seconds) < _FEWEST_CLICKS or seconds.min() == seconds.max():
        return None
    _, user_index = np.unique(data.log.user[impression[is_usable]], return_inverse=True)
    distinct_articles, article_index = np.unique(article[is_usable], return_inverse=True)
    model = _fit_random_effects(seconds, user_index, article_index, data.news_vectors[distinct_articles])
    return replace(model, noise=np.quantile(model.noise, QUANTILES))


def _fit_random_effects(
    seconds: np.ndarray, user: np.ndarray, article: np.ndarray, vectors: np.ndarray
) -> ReadingModel:
    """Fit the lengths and the paces in turn, by expectation maximisation.

    ``seconds``, ``user`` and ``article`` have an entry for each click. Users and articles are numbered from 0 without
    gaps, and ``vectors`` is [articles, size]. The ``noise`` of the result holds the residual of every click.
    """
    observed = np.log1p(seconds)
    is_capped = seconds == seconds.max()
    clicks_per_user = np.bincount(user)
    clicks_per_article = np.bincount(article)

    imputed = observed  # this will have each capped time replaced by an estimate of the true one
    pace = np.zeros(len(clicks_per_user))
    length = np.zeros(len(clicks_per_article))
    initial_variance = np.array(observed.var() / 10)
    model = ReadingModel(
        mean=observed.mean(),
        by_text=np.zeros(vectors.shape[1]),
        noise=observed - observed.mean(),
        cap=seconds.max(),
        pace_variance=initial_variance,
        length_variance=initial_variance,
    )
    for _ in range(_EM_ROUNDS):
        mean = np.mean(imputed - pace[user] - length[article])

        article_sums = np.bincount(article, imputed - mean - pace[user])
        text_weights = _fit_text_weights(model, vectors, article_sums, clicks_per_article)
        length_by_text = vectors @ text_weights
        unexplained_sums = article_sums - clicks_per_article * length_by_text
        length_by_readers = model.posterior_mean(unexplained_sums, clicks_per_article, model.length_variance)
        length = length_by_text + length_by_readers

        user_sums = np.bincount(user, imputed - mean - length[article])
        pace = model.posterior_mean(user_sums, clicks_per_user, model.pace_variance)

        expected = mean + pace[user] + length[article]
        imputed = np.where(is_capped, _mean_above(observed, expected, model.noise.std()), observed)
        model = replace(
            model,
            mean=mean,
            by_text=text_weights,
            noise=imputed - expected,
            pace_variance=_updated_variance(model, pace, clicks_per_user, model.pace_variance),
            length_variance=_updated_variance(
                model, length_by_readers, clicks_per_article, model.length_variance
            ),
        )
    return model


def _fit_text_weights(
    model: ReadingModel, vectors: np.ndarray, residual_sums: np.ndarray, click_counts: np.ndarray
) -> np.ndarray:
    """Regress each article's mean residual on its vector, and return the coefficients [size].

    An article's weight in the regression is the reliability of its mean, which grows from 0 to 1 with its clicks.
    """
    reliability = click_counts / (click_counts + model.noise.var() / model.length_variance)
    ridge = RidgeCV(_RIDGE_PENALTIES, fit_intercept=False)
    ridge.fit(vectors, residual_sums / click_counts, sample_weight=reliability)
    return ridge.coef_


def _updated_variance(
    model: ReadingModel, effects: np.ndarray, click_counts: np.ndarray, prior_variance: np.ndarray
) -> np.ndarray:
    """Return the next estimate of the prior variance of ``effects``, the posterior means of the paces or lengths."""
    second_moments = effects**2 + model.posterior_variance(click_counts, prior_variance)
    return np.mean(second_moments) + _SMALLEST_VARIANCE


def _mean_above(bound: np.ndarray, mean: np.ndarray, deviation: float) -> np.ndarray:
    """Return the expected value of a normal variable, given that it is at least ``bound``.

    That is all that a time at the cap says about how long the reading really took.
    """
    z_score = np.minimum((bound - mean) / deviation, _LARGEST_Z_SCORE)
    return np.maximum(bound, mean + deviation * norm.pdf(z_score) / norm.sf(z_score))


def _logged_clicks(log: Log) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the impression, the article and the seconds of every click. Seconds that are not recorded are NaN."""
    clicked = np.flatnonzero(log.labels.values == 1)  # indices into the flat array of all candidates
    impression = np.searchsorted(log.labels.offsets, clicked, side="right") - 1
    article = log.candidates.values[clicked]
    if log.seconds is None:
        return impression, article, np.full(len(clicked), np.nan)
    return impression, article, log.seconds.values[clicked].astype(float)
