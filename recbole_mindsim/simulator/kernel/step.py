"""What Python calls. ``first`` and ``last`` bound the users that one thread takes."""

import numpy as np

from recbole_mindsim.core.jit import compiled
from recbole_mindsim.core.maths import derive, dots
from recbole_mindsim.simulator.kernel.clicks import click, goes_on, start_minds, winner
from recbole_mindsim.simulator.kernel.episodes import (
    fetch_ahead,
    fill_slate,
    move_on,
    offsets_alone,
    rest,
    show,
    start,
)
from recbole_mindsim.simulator.kernel.layout import TILE, Clock, Minds, State, Task, Work
from recbole_mindsim.simulator.kernel.pools import draw_pool

# What a call does, as flags
START, SHOW, MOVE_ON, OFFER = 1, 2, 4, 8


@compiled
def step(
    task: Task,
    clock: Clock,
    state: State,
    minds: Minds,
    work: Work,
    users: np.ndarray,
    actions: np.ndarray,
    phases: int,
    first: int,
    last: int,
) -> int:
    """For the rows ``users``. ``START`` is for those whose episode is over, and ``SHOW`` and ``MOVE_ON`` for the rest.

    ``OFFER`` draws the next pool of all, where there is a clock. With MINDSim's ``minds`` one call does every phase.
    Any other user model has empty ones, fills ``state.scores``, and clicks between two calls. Returns the most tokens
    that one of these users has.
    """
    rows, has_minds, most = work.rows[0], len(minds.queries) > 0, 0
    for top in range(first, last, TILE):
        tile, count = range(top, min(top + TILE, last)), 0
        for index in tile:
            row = users[index]
            own = state.records[row]
            if phases & SHOW:
                if index + 1 < last:
                    fetch_ahead(task, state, users[index + 1], actions[index + 1])
                own.stepped = not own.is_over
                if own.stepped:
                    fill_slate(state, row, actions[index])
                    if has_minds:
                        dots(minds.queries[row], task.facts.vectors, state.slate[row], state.scores[row])
                    show(task, state, work, row, actions[index])
                    rows[count], count = row, count + 1
        if has_minds:
            click(minds, task.facts.vectors, state, work, count)
        count = 0
        for index in tile:
            row = users[index]
            own = state.records[row]
            if phases & MOVE_ON and own.stepped:
                move_on(task, clock, state, work, row, actions[index])
            elif phases & START and own.is_over:
                start(task, clock, state, work, row)
                rest(state, row)
                rows[count], count = row, count + 1
            if phases & OFFER and task.has_clock:
                draw_pool(task, state, work, row)
            most = max(most, own.tokens)
        if has_minds:
            start_minds(minds, state, work, count)
    return most


@compiled
def pool_offsets(
    task: Task,
    state: State,
    work: Work,
    users: np.ndarray,
    places: np.ndarray,
    scores: np.ndarray,
    offsets: np.ndarray,
) -> None:
    for index, row in enumerate(users):
        offsets_alone(task, state, work, row, places, scores[index], offsets[index])


@compiled
def user_keys(seed: int, keys: np.ndarray) -> None:
    for row in range(len(keys)):
        keys[row] = derive(seed, row)


@compiled
def draw_clicks(
    keys: np.ndarray, turn: int, slates: np.ndarray, chances: np.ndarray, places: np.ndarray
) -> None:
    """For the torch engine, with the luck that the kernel would have. The last of ``chances`` is that of stop."""
    for row in range(len(keys)):
        clicks = goes_on(keys[row], turn, 1 - chances[row, -1])
        places[row] = winner(keys[row], turn, slates[row], chances[row]) if clicks else -1
