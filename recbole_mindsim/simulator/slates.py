"""From scores and actions to slates."""

from typing import Any

import numpy as np

from recbole_mindsim.errors import InputError


def unit(vectors: np.ndarray) -> np.ndarray:
    """``vectors`` scaled to length 1 along the last axis. Zeros stay zeros."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))


def best_slates(scores: np.ndarray, size: int) -> np.ndarray:
    """[users, size]: the columns of the highest ``scores``, best first."""
    return np.argsort(-scores, axis=1)[:, :size]


def checked_action(action: Any, shape: tuple[int, ...], pool_size: int) -> np.ndarray:
    """``action`` as indices into the pool, or an error that says what is wrong with it."""
    try:
        indices = np.asarray(action)
    except ValueError:
        raise InputError(f"The action has rows of different lengths; its shape should be {shape}.") from None
    if indices.shape != shape:
        raise InputError(
            f"The action has the shape {indices.shape}; it should be {shape}, indices into the pool."
        )
    if indices.dtype.kind not in "iu":
        raise InputError(f"The action holds {indices.dtype}; indices into the pool are integers.")
    if indices.min() < 0 or indices.max() >= pool_size:
        wrong = indices.min() if indices.min() < 0 else indices.max()
        raise InputError(
            f"The action holds {wrong}; it should hold indices into the pool, from 0 to {pool_size - 1}, "
            "not news numbers."
        )
    return indices.astype(np.int64, copy=False)
