"""The response networks, for one user at a time. ``model.behaviour.response`` is their form for torch."""

import numpy as np
from numba import float32

from recbole_mindsim.core.jit import helper, subroutine
from recbole_mindsim.core.maths import dot
from recbole_mindsim.simulator.kernel.layout import Responses, Work
from recbole_mindsim.simulator.kernel.matmul import multiply_narrow

CLICKS, SECONDS, STAYING, RETURNING = range(4)


@subroutine
def respond(
    responses: Responses, work: Work, outcome: int, number: int, reader: np.ndarray, candidates: np.ndarray
) -> bool:
    """Fill ``work.added`` for the ``candidates`` or, with none, its first entry. Says if they are unfamiliar."""
    bounds, watched, count, first = (
        responses.bounds[outcome],
        responses.is_watched,
        len(candidates),
        candidates.shape[1],
    )
    shared, hidden, deeper, last = (
        work.hidden[0],
        work.hidden[1],
        work.hidden[2],
        responses.last[outcome, number],
    )
    outside = _clip(reader, bounds[0, first:], bounds[1, first:], watched[first:], work.reader[1, 0])
    for index in range(count):
        outside += _clip(candidates[index], bounds[0], bounds[1], watched, work.inputs[1, index])
    if responses.is_zero[outcome]:
        work.added[: max(count, 1)] = 0
        return outside > 0
    multiply_narrow(work.reader[1], responses.of_reader[outcome, number], shared, 1)
    multiply_narrow(work.inputs[1], responses.of_candidate[outcome, number], hidden, count)
    if not count:
        hidden[0, :], count = 0, 1
    for index in range(count):
        work.added[index] = hidden[index, 0] + shared[0, 0]
        for unit in range(len(last)):
            hidden[index, unit] = max(hidden[index, unit] + shared[0, unit], float32(0))
    multiply_narrow(hidden, responses.second[outcome, number], deeper, count)
    for index in range(count):
        for unit in range(len(last)):
            deeper[index, unit] = max(deeper[index, unit], float32(0))
        work.added[index] += dot(last, deeper[index]) + responses.levels[outcome, number]
    return outside > 0


@helper
def _clip(
    inputs: np.ndarray, low: np.ndarray, high: np.ndarray, watched: np.ndarray, inside: np.ndarray
) -> int:
    outside = np.int32(0)
    for column in range(len(inputs)):
        inside[column] = value = min(max(inputs[column], low[column]), high[column])
        outside = np.int32(
            outside + np.int32(watched[column] & (abs(value - inputs[column]) > float32(1e-3)))
        )
    return int(outside)
