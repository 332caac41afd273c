"""Array operations that turn scores and actions into slates, for many users at once.

``news`` is always a matrix of article numbers, with a row for each user or slate, in which 0 is padding. ``table``
[articles, size] has the vector of each article. The loops are compiled, in ``kernel.slates``.
"""

from typing import Any

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.parallel import fill_in_parallel
from recbole_mindsim.simulator.kernel.slates import (
    are_all_below,
    count_distinct,
    fill_best,
    fill_dots,
    fill_latest,
    fill_sums,
    standardise,
)

_LONGEST_INSERTION_SORT = 100
"""For a longer ranking than this, it is faster to sort all candidates."""


def unit(vectors: np.ndarray) -> np.ndarray:
    """Return ``vectors`` scaled to length 1 along the last axis. A vector of zeros stays zero."""
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(norms, 1e-12))


def best_slates(scores: np.ndarray, size: int) -> np.ndarray:
    """Return the columns [users, size] of the highest ``scores`` [users, candidates], best first.

    NaN counts as the lowest score. With fewer candidates than ``size``, all of them are returned.
    """

    def fill_slates(block_scores: np.ndarray, block_slates: np.ndarray) -> None:
        without_nan = np.fmax(block_scores, -np.inf, dtype=np.float64, order="C")
        if size > _LONGEST_INSERTION_SORT:
            block_slates[:] = np.argsort(-without_nan, axis=1, kind="stable")[:, :size]
        else:
            fill_best(without_nan, block_slates)

    slates = np.empty((len(scores), min(size, scores.shape[1])), np.int64)
    fill_in_parallel(fill_slates, (), scores, slates)  # no array is shared by all rows
    return slates


def standardised(scores: np.ndarray, is_offered: np.ndarray) -> np.ndarray:
    """Return ``scores`` [users, candidates] with a mean of 0 and a standard deviation of 1 in each row.

    Only the candidates for which ``is_offered`` holds count. The others get minus infinity.
    """
    result = np.array(scores, np.result_type(scores, np.float32), order="C")
    fill_in_parallel(standardise, (), np.ascontiguousarray(is_offered), result)
    return result


def ascending_order(keys: np.ndarray) -> np.ndarray:
    """Return the columns that sort each row of ``keys`` [users, candidates], which are float32 and not negative.

    The bits of such numbers have the numbers' own order. Sorting those bits, with the column in the 32 bits below
    them, is three times as fast as ``np.argsort``.
    """

    def fill_order(block_keys: np.ndarray, block_order: np.ndarray) -> None:
        np.left_shift(block_keys.view(np.int32), 32, out=block_order, dtype=np.int64)
        block_order |= np.arange(keys.shape[1])
        block_order.sort(axis=1)
        block_order &= 2**32 - 1

    order = np.empty(keys.shape, np.int64)
    fill_in_parallel(fill_order, (), keys, order)
    return order


def dots(table: np.ndarray, news: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the dot product [users, articles] of each user's query [users, size] with each of their articles."""
    numbers = checked_article_numbers(news, table)
    queries = np.ascontiguousarray(queries, np.float32)
    products = np.empty(news.shape, np.float32)
    fill_in_parallel(fill_dots, (table,), numbers, queries, products)
    return products


def vector_sums(table: np.ndarray, news: np.ndarray) -> np.ndarray:
    """Return the sum [users, size] of the vectors of each user's articles."""
    sums = np.zeros((len(news), table.shape[1]), np.float32)
    fill_in_parallel(fill_sums, (table,), checked_article_numbers(news, table), sums)
    return sums


def latest_articles(most: int, *parts: np.ndarray) -> np.ndarray:
    """Join each user's rows of ``parts`` without their padding, and return at most the last ``most`` articles.

    The result is padded on the right, to the length of its longest row.
    """
    news = np.ascontiguousarray(np.concatenate(parts, axis=1), np.int32)
    longest = np.count_nonzero(news, axis=1).max(initial=1)
    latest = np.zeros((len(news), min(most, longest)), np.int32)
    fill_latest(news, latest)
    return latest


def distinct_per_user(user: np.ndarray, news: np.ndarray) -> np.ndarray:
    """Count the different articles that each user has in their rows of ``news``.

    ``user`` [rows] says whose each row is, and must be sorted in rising order.
    """
    counts = np.zeros(user[-1] + 1, np.int64)
    last_user_of_article = np.full(news.max() + 1, -1)
    count_distinct(user, news, last_user_of_article, counts)
    return counts


def checked_article_numbers(news: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return ``news`` as contiguous int32, after checking that every number is a row of ``table``.

    Compiled code checks no index, and the numbers may come from an observation that the caller made.
    """
    if news.size and not 0 <= news.min() <= news.max() < len(table):
        raise InputError(f"The observation holds a news number outside 0 to {len(table) - 1}.")
    return np.ascontiguousarray(news, np.int32)


def checked_action(action: Any, shape: tuple[int, ...], pool_size: int) -> np.ndarray:
    """Return ``action`` as int64 indices into the pool, or raise an ``InputError`` that says what is wrong with it."""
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
    checked = indices.astype(
        np.int64, order="C"
    )  # a copy, since Numba would compile anew for a read-only array
    if not are_all_below(checked.ravel(), pool_size):
        wrong = indices.min() if indices.min() < 0 else indices.max()
        raise InputError(
            f"The action holds {wrong}; it should hold indices into the pool, from 0 to {pool_size - 1}, "
            "not news numbers."
        )
    return checked
