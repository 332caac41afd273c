"""The compiled loops behind ``simulator/slates.py``, which documents them. Most fill their last argument."""

import numpy as np

from recbole_mindsim.core.jit import compiled
from recbole_mindsim.core.maths import dots

_SMALLEST_DEVIATION = 1e-9


@compiled
def are_all_below(indices: np.ndarray, limit: int) -> bool:
    """Return whether all ``indices`` are at least 0 and less than ``limit``."""
    wrong_count = 0
    for position in range(len(indices)):
        wrong_count += (indices[position] < 0) | (indices[position] >= limit)
    return wrong_count == 0


@compiled
def fill_dots(table: np.ndarray, articles: np.ndarray, queries: np.ndarray, products: np.ndarray) -> None:
    """Write the dot product of each row's query with the rows ``articles`` [rows, articles] of ``table``."""
    for row in range(len(articles)):
        dots(queries[row], table, articles[row], products[row])


@compiled
def fill_sums(table: np.ndarray, articles: np.ndarray, sums: np.ndarray) -> None:
    """Add to each row of ``sums`` the rows ``articles`` [rows, articles] of ``table``, where 0 is padding."""
    for row in range(len(articles)):
        total = sums[row]
        for article in articles[row]:
            if article:
                vector = table[article]
                for column in range(len(total)):
                    total[column] += vector[column]


@compiled
def fill_best(scores: np.ndarray, best: np.ndarray) -> None:
    """Write the columns of each row's highest ``scores``, best first, by insertion. A tie goes to the earlier one."""
    size = best.shape[1]
    for row in range(len(scores) if size else 0):
        row_scores = scores[row]
        ranking = best[row]
        score_to_beat = -np.inf
        for column in range(len(row_scores)):
            if column >= size and row_scores[column] <= score_to_beat:
                continue
            last_rank = min(column, size - 1)
            rank = last_rank
            while rank and row_scores[column] > row_scores[ranking[rank - 1]]:
                ranking[rank] = ranking[rank - 1]
                rank -= 1
            ranking[rank] = column
            score_to_beat = row_scores[ranking[last_rank]]


@compiled
def standardise(is_offered: np.ndarray, scores: np.ndarray) -> None:
    """Standardise the offered ``scores`` of each row in place, and set the others to minus infinity."""
    for row in range(len(scores)):
        row_scores = scores[row]
        is_counted = is_offered[row]
        count = 0
        total = 0.0
        for column in range(len(row_scores)):
            count += is_counted[column]
            total += row_scores[column] if is_counted[column] else 0.0
        mean = total / count
        squares = 0.0
        for column in range(len(row_scores)):
            squares += (row_scores[column] - mean) ** 2 if is_counted[column] else 0.0
        deviation = np.sqrt(squares / count) + _SMALLEST_DEVIATION
        for column in range(len(row_scores)):
            row_scores[column] = (row_scores[column] - mean) / deviation if is_counted[column] else -np.inf


@compiled
def fill_latest(articles: np.ndarray, latest: np.ndarray) -> None:
    """Copy as many of each row's last ``articles`` as fit to the start of ``latest``, without the zeros among them."""
    for row in range(len(articles)):
        count = 0
        for article in articles[row]:
            count += article != 0
        target = min(latest.shape[1] - count, 0)  # it is negative while articles are being skipped
        for article in articles[row]:
            if article:
                if target >= 0:
                    latest[row, target] = article
                target += 1


@compiled
def count_distinct(user: np.ndarray, articles: np.ndarray, last_user: np.ndarray, counts: np.ndarray) -> None:
    """Add to ``counts`` [users] the number of distinct ``articles`` [rows, articles] in each user's rows.

    ``user`` [rows] says whose each row is, and a user's rows lie together. ``last_user`` is scratch by article number,
    and starts as -1.
    """
    for row in range(len(articles)):
        for article in articles[row]:
            counts[user[row]] += article > 0 and last_user[article] != user[row]
            last_user[article] = user[row]
