"""Chooses the articles' features, and makes the priors of the hidden states from which their fit starts.

``hidden.py`` explains features and states. An article's *description* is its vector, followed by a code for its
category. Features are linear in the description, so an article that the log never showed has them too.
"""

import numpy as np
import torch

from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.simulator.reader.hidden import HiddenModel, article_descriptions, log_ages
from recbole_mindsim.simulator.replay import fewest_clicks
from recbole_mindsim.simulator.users.catalogue import Catalogue

_VECTOR_FEATURES = 16
_CATEGORY_FEATURES = 8
"""There are at most this many features from the vector, and this many from what the category adds to those."""
_SMALLEST_VARIANCE = 0.01
"""A direction along which the descriptions vary less than this gives no feature."""
_SAMPLED_IMPRESSIONS = 20_000

# The fit starts from these standard deviations, in logits.
_FIRST_ARTICLE_SCALES = (0.5, 0.15)
_FIRST_BIAS_SCALE = 0.5
_FIRST_TASTE_SCALE = 0.12


def untrained_hidden_model(catalogue: Catalogue, data: NewsDataset) -> HiddenModel:
    """Return a model whose features and typical age suit the impressions of ``data``, and whose means are all 0.

    The features are a constant, the main directions of the vectors, and those of the categories beyond that. Among
    the articles that were shown, they are uncorrelated and have a variance of 1. The attributes' codes follow them.
    """
    vector_size = catalogue.news_vectors.shape[1]
    shown = np.flatnonzero(catalogue.shown_counts)
    # The square root keeps a few much shown articles from deciding the directions.
    weights = np.sqrt(catalogue.shown_counts[shown])
    descriptions = article_descriptions(catalogue)[shown].astype(float)
    centre = np.average(descriptions, axis=0, weights=weights)
    covariance = np.cov(descriptions.T, aweights=weights, ddof=0)

    vector_part, category_part = np.split(np.eye(len(centre)), [vector_size], axis=1)
    from_vector = _main_directions(vector_part, covariance, _VECTOR_FEATURES)
    unexplained_part = category_part - from_vector @ (from_vector.T @ covariance @ category_part)
    from_category = _main_directions(unexplained_part, covariance, _CATEGORY_FEATURES)
    projection = np.column_stack([np.zeros(len(centre)), from_vector, from_category])
    offsets = -centre @ projection
    offsets[0] = 1

    model = HiddenModel(vector_size, projection.shape[1], catalogue.coders)
    model.projection.copy_(torch.from_numpy(projection))
    model.feature_offsets.copy_(torch.from_numpy(offsets))
    model.typical_log_age.fill_(_typical_log_age(data))
    model.article_scales.copy_(torch.tensor(_FIRST_ARTICLE_SCALES))
    model.taste_scales.fill_(_FIRST_TASTE_SCALE)
    # A log that holds only impressions with a click cannot show who clicks more readily.
    model.taste_scales[0] = 0 if fewest_clicks(data) else _FIRST_BIAS_SCALE
    return model


def _main_directions(part: np.ndarray, covariance: np.ndarray, most: int) -> np.ndarray:
    """Return the principal components of ``description @ part``, as weights [description, at most ``most``].

    ``covariance`` is that of the descriptions. Each component has a variance of 1.
    """
    variances, directions = np.linalg.eigh(part.T @ covariance @ part)
    largest = np.flatnonzero(variances > _SMALLEST_VARIANCE)[::-1][:most]
    return np.asarray(part @ directions[:, largest] / np.sqrt(variances[largest]))


def _typical_log_age(data: NewsDataset) -> float:
    """Return the mean of log(1 + hours since publication) over the candidates of a sample of impressions."""
    rows = data.rows[:: len(data) // _SAMPLED_IMPRESSIONS + 1]
    candidates = data.log.candidates.take(rows)
    times = data.log.time[rows][candidates.owners()]
    return float(log_ages(times, data.traffic.published[candidates.values]).mean())
