"""A model of reading histories, in which each reader has a vector of *preferences*.

A reader reads an article in proportion to its overall share of reading, times ``exp(preferences @ features)``. An
article's features are its vector, its topic and how much it is read. Preferences are normally distributed across
readers, and are fitted by expectation maximisation (EM).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.simulator.users.catalogue import Catalogue
from recbole_mindsim.simulator.users.history_features import distinct, reader_counts

# Every reader needs a softmax over the articles, so a large catalogue is sampled down to about these sizes.
_MOST_ARTICLES = 30_000
_MOST_ARTICLES_IN_FIT = 3000
_READERS_PER_BATCH = 256

_MOST_TOPICS = 32
"""With more topics than this, several share one feature."""
_SMALLEST_FEATURE_VARIANCE = 3e-3
"""A direction of the features with less variance, such as a topic that is hardly read, gets no preference."""

_EM_ROUNDS = 20
_WARM_UP_ROUNDS = 4
"""The prior stays fixed for this many rounds, while the preferences move away from their start at zero."""
_SMALLEST_PRIOR_VARIANCE = 1e-3  # the first estimate of the covariance may have negative eigenvalues

# The curvature is only approximate, so each Newton step is clipped in every direction and then damped.
_LARGEST_STEP = 0.5
_DAMPING = 0.5


@dataclass(frozen=True, eq=False)
class HistoryArticles:
    """The articles that a history may hold, with what the model needs to know about them."""

    numbers: np.ndarray  # [articles]: the number of each in the catalogue
    shares: np.ndarray  # [articles]: its share of all reading
    # These two cover the whole catalogue, and are indexed by article number.
    features: np.ndarray  # [catalogue, features]: uncorrelated, with a variance of 1 over what is read
    topics: np.ndarray  # [catalogue]

    @classmethod
    def of(cls, catalogue: Catalogue, histories: Ragged, shown: np.ndarray, rng: np.random.Generator) -> Self:
        """Estimate the shares and the features from the real readers' ``histories``.

        ``shown`` has the articles of the training impressions, which were only published after the histories.
        """
        weights = _smoothed_counts(reader_counts(histories, len(catalogue)), shown)
        numbers = np.flatnonzero(weights).astype(np.int32)
        shares = weights / weights.sum()
        log_shares = np.log(np.maximum(shares, shares[numbers].min()))
        topics = catalogue.topics % _MOST_TOPICS
        features = np.column_stack([catalogue.news_vectors, np.eye(_MOST_TOPICS)[topics], log_shares])
        articles = cls(numbers, shares[numbers], _whiten(features, shares), topics)
        return articles.sample(_MOST_ARTICLES, rng)

    def sample(self, size: int, rng: np.random.Generator) -> Self:
        """Return a sample of at most about ``size`` articles, in which those that are read much are always kept.

        The share of a sampled article is divided by its probability of being kept, so that it also stands for the
        rarely read articles that were dropped.
        """
        if len(self.numbers) <= size:
            return self
        keep_probabilities = np.minimum(self.shares * size, 1)
        keep = rng.random(len(keep_probabilities)) < keep_probabilities
        return replace(self, numbers=self.numbers[keep], shares=(self.shares / keep_probabilities)[keep])

    def probabilities(self, preferences: Tensor) -> Tensor:
        """Turn ``preferences`` [readers, features] into probabilities [readers, articles] of reading an article."""
        log_shares = torch.tensor(np.log(self.shares), dtype=torch.float32)
        features = torch.from_numpy(self.features[self.numbers])
        logits = torch.addmm(log_shares, preferences, features.T)
        return logits.softmax(dim=1)

    def draw(self, preferences: np.ndarray, focus: float, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw ``count`` articles for each reader, with replacement, as indices [readers, count] into ``numbers``.

        A topic's *lift* is how many times as often this reader reads it as readers do overall. The draw raises each
        lift to the power ``focus``, so a focus above 1 favours the reader's favourite topics even more.
        """
        article_topics = torch.eye(_MOST_TOPICS)[self.topics[self.numbers]]  # [articles, topics], one-hot
        overall_topic_shares = torch.tensor(self.shares / self.shares.sum()).float() @ article_topics
        drawn = torch.empty(len(preferences), count, dtype=torch.int64)
        preference_batches = torch.tensor(preferences, dtype=torch.float32).split(_READERS_PER_BATCH)
        drawn_batches = drawn.split(_READERS_PER_BATCH)
        for batch_preferences, batch_drawn in zip(preference_batches, drawn_batches, strict=True):
            probabilities = self.probabilities(batch_preferences)
            lifts = (probabilities @ article_topics + 1e-9) / (overall_topic_shares + 1e-9)
            # The probabilities already hold each lift once.
            weights = probabilities * (lifts ** (focus - 1) @ article_topics.T)
            cumulative_weights = weights.cumsum(dim=1)
            uniforms = torch.tensor(rng.random((len(batch_preferences), count), np.float32))
            torch.searchsorted(cumulative_weights, uniforms * cumulative_weights[:, -1:], out=batch_drawn)
        return drawn.numpy()


def fit_preferences(articles: HistoryArticles, histories: Ragged, rng: np.random.Generator) -> np.ndarray:
    """Return the preferences [histories, features] of the reader of each history.

    They are draws from each reader's posterior, not its means, so that together they vary as readers' preferences do.
    The posterior is approximated by a normal distribution. Features have a variance of 1, so a click's Fisher
    information is taken to be 1 in every direction.
    """
    histories = distinct(histories)
    articles = articles.sample(_MOST_ARTICLES_IN_FIT, rng)
    features = torch.from_numpy(articles.features[articles.numbers])
    click_counts = torch.tensor(histories.lengths[:, None]).float()  # [readers, 1]
    observed_means = torch.tensor(histories.means(articles.features)).float()  # [readers, features]
    feature_count = observed_means.size(1)

    # The prior's covariance starts as that of the observed means, less what sampling noise adds to it.
    prior_mean = torch.zeros(feature_count)
    sampling_noise = torch.eye(feature_count) * (click_counts > 0).sum()
    second_moments = observed_means.T @ (observed_means * click_counts)
    prior_covariance = (second_moments - sampling_noise) / click_counts.sum()

    preferences = torch.zeros_like(observed_means)
    for round_number in range(_EM_ROUNDS):
        # Take one Newton step towards each posterior's mode. Along the prior's eigenvectors, the curvature is diagonal.
        prior_variances, directions = torch.linalg.eigh(prior_covariance)
        prior_precisions = 1 / prior_variances.clamp(min=_SMALLEST_PRIOR_VARIANCE)
        expected_means = articles.probabilities(preferences) @ features
        gradients = (click_counts * (observed_means - expected_means)) @ directions
        gradients -= ((preferences - prior_mean) @ directions) * prior_precisions
        posterior_variances = 1 / (click_counts + prior_precisions)
        steps = _DAMPING * (gradients * posterior_variances).clamp(-_LARGEST_STEP, _LARGEST_STEP)
        preferences = preferences + steps @ directions.T

        # Fit the prior to the posteriors.
        if round_number >= _WARM_UP_ROUNDS:
            prior_mean = preferences.mean(dim=0)
            deviations = preferences - prior_mean
            covariance_of_modes = deviations.T @ deviations / len(preferences)
            mean_posterior_covariance = (directions * posterior_variances.mean(dim=0)) @ directions.T
            prior_covariance = covariance_of_modes + mean_posterior_covariance

    posterior_noise = rng.normal(0, posterior_variances.sqrt().numpy()) @ directions.T.numpy()
    return np.asarray(preferences.numpy() + posterior_noise)


def _whiten(features: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the principal components of ``features`` [articles, features], each scaled to a variance of 1.

    Means and variances are weighted by ``shares`` [articles]. This centres ``features`` in place, to save memory.
    """
    features -= shares @ features
    variances, directions = np.linalg.eigh(features.T @ (features * shares[:, None]))
    keep = variances >= min(_SMALLEST_FEATURE_VARIANCE, variances.max())  # at least one is always kept
    whitened = features @ directions[:, keep] / np.sqrt(variances[keep] + 1e-9)
    return whitened.astype(np.float32)


def _smoothed_counts(counts: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Estimate how often new readers' histories would hold each article, by absolute discounting of ``counts``.

    What is taken from the counts is shared among the articles that are in no training history and not in ``shown``.
    None of those gets more than a count of 1.
    """
    read_once = np.count_nonzero(counts == 1)
    read_twice = np.count_nonzero(counts == 2)
    discount = read_once / (read_once + 2 * read_twice + 1)

    is_never_read_or_shown = counts == 0
    is_never_read_or_shown[0] = False  # article 0 is padding
    is_never_read_or_shown[shown] = False
    count_for_each = discount * np.count_nonzero(counts) / max(1, is_never_read_or_shown.sum())
    return np.where(is_never_read_or_shown, min(count_for_each, 1), np.maximum(counts - discount, 0))
