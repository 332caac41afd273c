"""From scores and actions to slates."""

from typing import Any

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.jit import in_parallel
from recbole_mindsim.core.threads import threads_for
from recbole_mindsim.simulator.kernel.slates import (
    count_distinct,
    fill_best,
    fill_dots,
    fill_latest,
    fill_sums,
)


def unit(vectors: np.ndarray) -> np.ndarray:
    """``vectors`` scaled to length 1 along the last axis. Zeros stay zeros."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))


def best_slates(scores: np.ndarray, size: int) -> np.ndarray:
    """[users, size]: the columns of the highest ``scores``, best first. NaN counts as the lowest."""
    best = np.empty((len(scores), min(size, scores.shape[1])), np.int64)
    _by_rows(fill_best, (), np.fmax(scores, -np.inf, dtype=np.float64, order="C"), best)
    return best


def dots(table: np.ndarray, news: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """[users, news]: the product of each user's query with the vector, in ``table``, of each of their ``news``."""
    result = np.empty(news.shape, np.float32)
    _by_rows(
        fill_dots, (table,), news_numbers(news, table), np.ascontiguousarray(queries, np.float32), result
    )
    return result


def vector_sums(table: np.ndarray, news: np.ndarray) -> np.ndarray:
    """[users, size]: of the vectors, in ``table``, of each user's ``news``."""
    sums = np.zeros((len(news), table.shape[1]), np.float32)
    _by_rows(fill_sums, (table,), news_numbers(news, table), sums)
    return sums


def latest_news(most: int, *parts: np.ndarray) -> np.ndarray:
    """Each user's last news of ``parts`` side by side, without their zeros, and padded to the longest list."""
    news = np.ascontiguousarray(np.concatenate(parts, axis=1), np.int32)
    latest = np.zeros((len(news), min(most, np.count_nonzero(news, axis=1).max(initial=1))), np.int32)
    fill_latest(news, latest)
    return latest


def distinct_per_user(user: np.ndarray, news: np.ndarray) -> np.ndarray:
    """How many different news each user has in their rows of ``news``. ``user`` is in rising order."""
    counts = np.zeros(user[-1] + 1, np.int64)
    count_distinct(user, news, np.full(news.max() + 1, -1), counts)
    return counts


def news_numbers(news: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Compiled code checks no index, and these may come from the caller's own observation."""
    if news.size and not 0 <= news.min() <= news.max() < len(table):
        raise InputError(f"The observation holds a news number outside 0 to {len(table) - 1}.")
    return np.ascontiguousarray(news, np.int32)


def _by_rows(fill: Any, shared: tuple[np.ndarray, ...], *arrays: np.ndarray) -> None:
    count = len(arrays[0])
    in_parallel(
        lambda _, first, last: fill(*shared, *(own[first:last] for own in arrays)),
        count,
        threads_for(count, 256),
    )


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
    checked = np.ascontiguousarray(indices, np.int64)
    if checked.view(np.uint64).max() >= pool_size:  # as which a negative one is huge
        wrong = indices.min() if indices.min() < 0 else indices.max()
        raise InputError(
            f"The action holds {wrong}; it should hold indices into the pool, from 0 to {pool_size - 1}, "
            "not news numbers."
        )
    return checked if checked.flags.writeable else checked.copy()  # or the step would be compiled again
