"""What policies and wrappers do for every user at every step."""

import numpy as np

from recbole_mindsim.simulator.kernel.jit import compiled
from recbole_mindsim.simulator.kernel.maths import dot


@compiled
def fill_dots(table: np.ndarray, news: np.ndarray, queries: np.ndarray, dots: np.ndarray) -> None:
    for row in range(len(news)):
        for place in range(news.shape[1]):
            dots[row, place] = dot(queries[row], table[news[row, place]])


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
