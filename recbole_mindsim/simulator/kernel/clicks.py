"""MINDSim's users under the choice model, a tile at a time. The networks run only for those who click."""

import numpy as np
from numba import float32

from recbole_mindsim.core.jit import helper, subroutine
from recbole_mindsim.core.maths import (
    CLICK,
    STOP,
    copy,
    derive,
    dot,
    exp,
    exponential,
    log,
    uniform,
)
from recbole_mindsim.simulator.kernel.layout import Minds, State, Work
from recbole_mindsim.simulator.kernel.network import feed


@helper
def goes_on(step_key: int, turn: int, chance: float) -> bool:
    return uniform(derive(step_key, STOP), turn) < chance


@helper
def winner(step_key: int, turn: int, slate: np.ndarray, weights: np.ndarray) -> int:
    """The place of the next click. Each news waits a time of its own, so its luck is the same on any slate."""
    key, best, soonest = derive(derive(step_key, CLICK), turn), 0, np.inf
    for place in range(len(slate)):
        time = np.float64(exponential(key, slate[place])) / weights[place]
        if time < soonest:
            best, soonest = place, time
    return best


@subroutine
def start_minds(minds: Minds, state: State, work: Work, count: int) -> None:
    """For the first ``count`` of ``work.rows[0]``."""
    rows, places, size = work.rows[0], work.rows[2], work.tokens.shape[1]
    for index in range(count):
        own = state.records[rows[index]]
        copy(minds.user_vectors[own.user], work.tokens[index], size)
        own.tokens, places[index] = 1, 0
    feed(minds.encoder, work, rows, places, count)
    for index in range(count):
        total, token = minds.totals[rows[index]], work.tokens[index]
        for column in range(size):
            total[column] = float32(minds.user_weight) * token[column]
    _first_queries(minds, state, work, count)


@subroutine
def click(minds: Minds, vectors: np.ndarray, state: State, work: Work, count: int) -> None:
    """Fill ``state.turns`` and ``chances`` for the first ``count`` of ``work.rows[0]``, and take the clicks in."""
    rows, live, places, size = work.rows[0], work.rows[1], work.rows[2], work.tokens.shape[1]
    copy(rows, live, count)
    left = count
    for turn in range(minds.most_clicks):
        choosing, left = left, 0
        for index in range(choosing):
            row = live[index]
            place = _choose(minds, vectors, state, row, turn, work.floats[0])
            if place >= 0:
                state.turns[row, place] = turn + 1
                copy(vectors[state.slate[row, place]], work.tokens[left], size)
                live[left], places[left] = row, turn + 1
                left += 1
        if turn == 0:
            copy(live, rows, left)
            count = left
        if not left:
            break
        if len(minds.decoder.norms) and turn + 1 < minds.most_clicks:
            feed(minds.decoder, work, live, places, left)
            _keep_queries(minds, work, live, left)
    if len(minds.encoder.norms):
        _read(minds, vectors, state, work, count)
    _first_queries(minds, state, work, count)


@helper
def _choose(minds: Minds, vectors: np.ndarray, state: State, row: int, turn: int, weights: np.ndarray) -> int:
    """The place of the user's next click, or -1 if they stop."""
    slate, turns, query = state.slate[row], state.turns[row], minds.queries[row]
    top, total, size = float32(-np.inf), float32(0), 0
    for place in range(len(slate)):
        size += slate[place] > 0
        weights[place] = -np.inf
        if slate[place] and not turns[place]:
            weights[place] = (
                float32(minds.sharpness) * dot(query, vectors[slate[place]]) + state.offsets[row, place]
            )
            top = max(top, weights[place])
    if top == -np.inf:
        return -1
    for place in range(len(slate)):
        weights[place] = exp(weights[place] - top)
        total += weights[place]
    stop = dot(query, minds.stop_by_state) + minds.stop_by_progress[size, turn]
    chance = 1 / (1 + np.exp(stop - minds.elasticity * (top + log(total))))
    if turn == 0:
        chances, share = state.chances[row], float32(chance) / total
        for place in range(len(slate)):
            chances[place] = share * weights[place]
    key = state.records[row].step_key
    return winner(key, turn, slate, weights) if goes_on(key, turn, chance) else -1


@helper
def _read(minds: Minds, vectors: np.ndarray, state: State, work: Work, count: int) -> None:
    """Everyone's first click through the encoder, then everyone's second, and so on."""
    live, places, size, turn = work.rows[1], work.rows[2], work.tokens.shape[1], 1
    copy(work.rows[0], live, count)
    while count:
        reading, count = count, 0
        for index in range(reading):
            row = live[index]
            for place in range(state.turns.shape[1]):
                if state.turns[row, place] == turn:
                    copy(vectors[state.slate[row, place]], work.tokens[count], size)
                    live[count], places[count] = row, state.records[row].tokens
                    state.records[row].tokens += 1
                    count += 1
        feed(minds.encoder, work, live, places, count)
        for index in range(count):
            total, token = minds.totals[live[index]], work.tokens[index]
            for column in range(size):
                total[column] += token[column]
        turn += 1


@subroutine
def _first_queries(minds: Minds, state: State, work: Work, count: int) -> None:
    """The queries for a new slate, from the mean of the encoder's outputs."""
    rows, places = work.rows[0], work.rows[2]
    for index in range(count):
        total, token = minds.totals[rows[index]], work.tokens[index]
        share, places[index] = float32(1 / (state.records[rows[index]].tokens - 1 + minds.user_weight)), 0
        for column in range(len(token)):
            token[column] = share * total[column]
    feed(minds.decoder, work, rows, places, count)
    _keep_queries(minds, work, rows, count)


@helper
def _keep_queries(minds: Minds, work: Work, rows: np.ndarray, count: int) -> None:
    for index in range(count):
        query, token = minds.queries[rows[index]], work.tokens[index]
        for column in range(len(token)):
            query[column] = float32(minds.scale) * token[column]
