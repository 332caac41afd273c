"""What policies and wrappers do for every user at every step."""

import numpy as np

from recbole_mindsim.core.jit import compiled
from recbole_mindsim.core.maths import dots


@compiled
def fill_dots(table: np.ndarray, news: np.ndarray, queries: np.ndarray, products: np.ndarray) -> None:
    for row in range(len(news)):
        dots(queries[row], table, news[row], products[row])


@compiled
def fill_sums(table: np.ndarray, news: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(news)):
        total = sums[row]
        for number in news[row]:
            vector = table[number]
            for column in range(len(total) if number else 0):
                total[column] += vector[column]


@compiled
def fill_best(scores: np.ndarray, best: np.ndarray) -> None:
    """By insertion. Of equal scores the earlier column comes first."""
    size = best.shape[1]
    for row in range(len(scores)):
        own, order = scores[row], best[row]
        for column in range(len(own)):
            place = min(column, size)
            while place and own[column] > own[order[place - 1]]:
                if place < size:
                    order[place] = order[place - 1]
                place -= 1
            if place < size:
                order[place] = column


@compiled
def fill_latest(news: np.ndarray, latest: np.ndarray) -> None:
    for row in range(len(news)):
        place = latest.shape[1]
        for number in news[row]:
            place -= number != 0
        place = min(place, 0)
        for number in news[row]:
            if number:
                if place >= 0:
                    latest[row, place] = number
                place += 1


@compiled
def count_distinct(user: np.ndarray, news: np.ndarray, last_user: np.ndarray, counts: np.ndarray) -> None:
    """Each user's rows of ``news`` lie together. ``last_user`` is room for a number for each news."""
    for row in range(len(news)):
        for number in news[row]:
            counts[user[row]] += number > 0 and last_user[number] != user[row]
            last_user[number] = user[row]
