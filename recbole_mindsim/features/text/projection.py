"""Fits the linear map from text vectors to news vectors (equation 2 of the MINDSim paper)."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse

from recbole_mindsim.data.ragged import Ragged

SHRINKAGE = 2.0
"""This multiple of the mean eigenvalue is added to the clicks' covariance. It was chosen on validation data."""
_EPSILON = 1e-12
_MIN_EIGENVALUE = 1e-6
"""Eigenvalues of the agreement can be negative, so they are raised to this before their root is taken."""
_EIGENVALUE_POWER = 0.25
"""A direction is scaled by its eigenvalue to this power, so that the strongest ones count somewhat more."""
_CHUNK_READERS = 1 << 16
"""Readers are summed this many at a time, which bounds the memory."""


@dataclass(frozen=True, eq=False)
class Projection:
    """The fitted map, which centres text vectors and multiplies them by a matrix."""

    mean: np.ndarray  # [text size]
    weight: np.ndarray  # [text size, embedding size]

    def __call__(self, text_vectors: np.ndarray) -> np.ndarray:
        """Map ``text_vectors`` [article number, text size] to news vectors [article number, embedding size].

        They have a mean square of 1, which is the scale of a layer norm's output. Row 0 stays zero, for padding.
        """
        vectors = text_vectors @ self.weight - self.mean @ self.weight
        vectors /= np.sqrt(np.mean(vectors**2, axis=1, keepdims=True)) + _EPSILON
        vectors[0] = 0
        return vectors


def fit_projection(text_vectors: np.ndarray, clicks: Ragged, size: int, method: str) -> Projection:
    """Fit a map from ``text_vectors`` [article number, text size] to ``size`` dimensions.

    ``clicks`` has a list of articles for every training reader. The method ``pca`` keeps the directions in which
    clicked articles vary most. The method ``clicks`` keeps those in which two clicks of one reader agree most,
    relative to that variance. Both have a closed form, so every model and seed gets the same news vectors.
    """
    shape = (len(clicks), len(text_vectors))
    click_counts = scipy.sparse.csr_array(
        (np.ones(len(clicks.values), np.float32), clicks.values, clicks.offsets), shape
    )
    article_clicks = click_counts.sum(axis=0)
    mean = np.average(text_vectors, axis=0, weights=article_clicks).astype(np.float32)
    centred = text_vectors - mean
    covariance = _scatter(centred, article_clicks) / len(clicks.values)
    if method == "pca":
        eigenvalues, directions = scipy.linalg.eigh(covariance)
        scales = np.ones_like(eigenvalues)
    else:
        agreement = _within_reader_agreement(centred, click_counts, clicks.lengths)
        ridge = (SHRINKAGE * np.trace(covariance) / len(covariance) + _EPSILON) * np.eye(len(covariance))
        eigenvalues, directions = scipy.linalg.eigh(agreement / len(clicks.values), covariance + ridge)
        scales = np.maximum(eigenvalues, _MIN_EIGENVALUE) ** _EIGENVALUE_POWER
    strongest_first = (directions * scales)[:, ::-1]
    kept = strongest_first[:, :size]
    # The signs that eigh gives are arbitrary, so the largest entry of every direction is made positive.
    largest_entries = kept[np.abs(kept).argmax(axis=0), np.arange(kept.shape[1])]
    kept *= np.sign(largest_entries)
    # A fixed rotation spreads the variance over all dimensions, as dropout and layer norm expect.
    rotation, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))
    return Projection(mean, np.ascontiguousarray(kept @ rotation[: kept.shape[1]], np.float32))


def _within_reader_agreement(
    centred: np.ndarray, click_counts: scipy.sparse.csr_array, reader_clicks: np.ndarray
) -> np.ndarray:
    """Sum the outer products of the ``centred`` text vectors over all pairs of clicks by the same reader.

    ``click_counts`` is [readers, article number], and ``reader_clicks`` holds its row sums. The pairs of a reader
    with n clicks are weighted by 1 / (n - 1), so that every click counts once.
    """
    weights = np.where(reader_clicks > 1, 1 / np.maximum(reader_clicks - 1, 1), 0.0)
    # The sum over a reader's pairs is the square of the sum of their clicks, less the squares of the single clicks.
    agreement = -_scatter(centred, click_counts.T @ weights)
    for start in range(0, len(reader_clicks), _CHUNK_READERS):
        readers = slice(start, start + _CHUNK_READERS)
        agreement += _scatter(click_counts[readers] @ centred, weights[readers])
    return agreement


def _scatter(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return [size, size]: the weighted sum of the outer products of ``vectors`` [count, size] with themselves."""
    return np.asarray((vectors.T * weights.astype(np.float32)) @ vectors, np.float64)
