"""The linear map from text vectors to news vectors (equation 2 of the MINDSim paper)."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse

from recbole_mindsim.data.ragged import Ragged

SHRINKAGE = 2.0
"""Added to the clicks' covariance, in units of its mean eigenvalue. Chosen on validation data."""


@dataclass(frozen=True, eq=False)
class Projection:
    mean: np.ndarray  # [text size]
    weight: np.ndarray  # [text size, embedding size]

    def __call__(self, text: np.ndarray) -> np.ndarray:
        """News vectors with a mean square of 1, the scale of a layer norm's output. Row 0 stays padding."""
        vectors = text @ self.weight - self.mean @ self.weight
        vectors /= np.sqrt(np.mean(vectors**2, axis=1, keepdims=True)) + 1e-12
        vectors[0] = 0
        return vectors


def fit_projection(text: np.ndarray, clicks: Ragged, size: int, method: str) -> Projection:
    """Fit the map on ``clicks``, a list of news for each training reader.

    ``pca`` keeps the directions in which clicked news varies most. ``clicks`` keeps those in which two
    clicks of one reader agree most, relative to that variation. Both have a closed form, so every model
    and seed gets the same news vectors.
    """
    shape = (len(clicks), len(text))
    counts = scipy.sparse.csr_array(
        (np.ones(len(clicks.values), np.float32), clicks.values, clicks.offsets), shape
    )
    mean = np.average(text, axis=0, weights=counts.sum(axis=0)).astype(np.float32)
    centred = text - mean

    def scatter(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.asarray((vectors.T * weights.astype(np.float32)) @ vectors, np.float64)

    variation = scatter(centred, counts.sum(axis=0)) / len(clicks.values)
    if method == "pca":
        strength, directions = scipy.linalg.eigh(variation)
        strength = np.ones_like(strength)
    else:
        # The sum over a reader's pairs of clicks is the square of their sum, less each click's own square.
        weights = (clicks.lengths > 1) / np.maximum(clicks.lengths - 1, 1)
        agreement = -scatter(centred, counts.T @ weights)
        for start in range(0, len(clicks), 1 << 16):
            some = slice(start, start + (1 << 16))
            agreement += scatter(counts[some] @ centred, weights[some])
        ridge = (SHRINKAGE * np.trace(variation) / len(variation) + 1e-12) * np.eye(len(variation))
        strength, directions = scipy.linalg.eigh(agreement / len(clicks.values), variation + ridge)
        strength = np.maximum(strength, 1e-6) ** 0.25
    kept = (directions * strength)[:, ::-1][:, :size]
    kept *= np.sign(kept[np.abs(kept).argmax(axis=0), np.arange(kept.shape[1])])  # eigh's signs are arbitrary
    # A fixed rotation spreads the variance over all dimensions, as dropout and layer norm expect.
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    return Projection(mean, np.ascontiguousarray(kept @ rotation[: kept.shape[1]], np.float32))
