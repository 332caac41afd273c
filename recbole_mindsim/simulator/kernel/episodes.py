"""One user's episode, whatever their user model: its start, the slate that an action shows, and what follows."""

import numpy as np
from numba import float32

from recbole_mindsim.simulator.kernel.clock import move_clock, start_clock
from recbole_mindsim.simulator.kernel.jit import helper, subroutine
from recbole_mindsim.simulator.kernel.layout import CLICKED, Clock, State, Task, Work
from recbole_mindsim.simulator.kernel.long_term import BOREDOM_WEIGHT, leaves
from recbole_mindsim.simulator.kernel.maths import LENGTH, MOMENT, USER, derive, dot, exp, log, uniform
from recbole_mindsim.simulator.kernel.pools import draw_pool, draw_queue, replace

_STEPS = 100
"""The keys of an episode's steps are numbered from here, past those of its own draws."""


@subroutine
def start(task: Task, clock: Clock, state: State, work: Work, row: int) -> None:
    own = state.records[row]
    own.episode_key = key = derive(own.key, own.episodes)
    own.episodes, own.step_key = own.episodes + 1, derive(key, _STEPS)
    own.user = int(uniform(key, USER) * (len(task.history_offsets) - 1))
    own.length = np.searchsorted(task.length_shares, uniform(key, LENGTH))
    own.slates, own.without_click, own.is_over = 0, 0, False
    history = task.history_values[task.history_offsets[own.user] : task.history_offsets[own.user + 1]]
    _latest(history, state.history[row])
    own.read = _latest(history, state.read[row])
    state.read_times[row, :] = -np.inf
    state.slate[row, :], state.clicks[row, :], state.boredom[row, :], state.showings[row, :] = 0, 0, 0, 0
    if task.has_clock:
        own.moment = 0
        start_clock(clock, own)
        draw_pool(task, state, work, row)
    else:
        own.moment = int(uniform(key, MOMENT) * len(task.news))
        draw_queue(task, state, work, row)


@helper
def _latest(history: np.ndarray, target: np.ndarray) -> int:
    count = min(len(history), len(target))
    for index in range(len(target)):
        target[index] = history[len(history) - count + index] if index < count else 0
    return count


@helper
def show(task: Task, state: State, work: Work, row: int, action: np.ndarray) -> None:
    """Fill the user's slate and its offsets. A repeated index leaves its later places empty."""
    slate, offsets, pool, size = state.slate[row], state.offsets[row], state.pool[row], 0
    for place in range(len(slate)):
        is_first = True
        for earlier in range(place):
            is_first &= action[earlier] != action[place]
        slate[place] = pool[action[place]] * is_first
        state.turns[row, place] = 0
        state.chances[row, place] = 0
        size += slate[place] > 0
    own_offsets(task, state, work, row, action, offsets)
    likeness, weight, vectors = work.floats[0], task.effect_weights[1], task.vectors
    for place in range(len(slate)):
        likeness[place] = float32(1) + task.outside_likeness[size]
    for place in range(len(slate) if weight else 0):
        vector, scale = vectors[slate[place]], float32(2 / vectors.shape[1])
        for earlier in range(place):
            alike = max(scale * dot(vector, vectors[slate[earlier]]) - float32(1), float32(0))
            likeness[place] += alike
            likeness[earlier] += alike
    for place in range(len(slate)):
        offsets[place] += task.position_bias[place] + weight * log(likeness[place])


@helper
def own_offsets(
    task: Task, state: State, work: Work, row: int, places: np.ndarray, offsets: np.ndarray
) -> None:
    """For ``places`` of the user's pool: all of each news's logit but their taste and the rest of the slate."""
    own = state.records[row]
    pool = state.pool[row]
    read = state.read[row]
    topics = work.keys[0]
    fatigue = work.floats[1]
    popularity, columns, shown = task.popularity[own.moment], state.columns[row], state.shown[row]
    for index in range(len(places)):
        place, times_read = places[index], np.int32(0)
        news = pool[place]
        topics[index], fatigue[index] = task.topics[news], 1
        for other in range(len(read) if task.effect_weights[0] else 0):
            times_read = np.int32(times_read + np.int32(read[other] == news))
        offsets[index] = popularity[columns[place]] - task.repeat_penalties[shown[place]]
        offsets[index] += task.effect_weights[0] * float32(times_read > 0)
        if task.tolerated:
            offsets[index] -= float32(BOREDOM_WEIGHT) * state.boredom[row, topics[index]]
    if task.has_clock and task.effect_weights[2]:
        for number in range(own.read - 1, max(own.read - task.fatigue_clicks, 0) - 1, -1):
            left = exp((state.read_times[row, number % len(read)] - own.now) / task.fatigue_seconds)
            if left < 1e-7:
                break
            topic = task.topics[read[number % len(read)]]
            for index in range(len(places)):
                fatigue[index] += left * float32(topics[index] == topic)
        for index in range(len(places)):
            offsets[index] += task.effect_weights[2] * log(fatigue[index])


@helper
def move_on(task: Task, clock: Clock, state: State, work: Work, row: int, action: np.ndarray) -> None:
    """After the clicks ``state.turns``: the reward, the next pool, and whether the episode is over."""
    own, slate, turns, clicks = state.records[row], state.slate[row], state.turns[row], 0
    for place in range(len(slate)):
        state.clicks[row, place] = turns[place] > 0
        if turns[place]:
            ring = own.read % state.read.shape[1]
            state.read[row, ring], state.read_times[row, ring] = slate[place], own.now
            own.read, clicks = own.read + 1, clicks + 1
        if slate[place] and task.has_clock:
            slot = task.slots[own.moment, state.columns[row, action[place]]]
            before = state.showings[row, slot]
            state.showings[row, slot] = (
                CLICKED if turns[place] or before == CLICKED else min(before + 1, CLICKED - 1)
            )
        elif turns[place]:
            replace(task, state, row, action[place], 1)
        elif slate[place]:
            state.shown[row, action[place]] += 1
    own.terminated = task.tolerated > 0 and leaves(task, state, work, row, clicks)
    if task.has_clock:
        move_clock(clock, own, slate, turns)
    elif task.supply[own.moment] - own.drawn >= task.expiring + task.reserve:
        replace(task, state, row, own.slates * task.expiring % state.pool.shape[1], task.expiring)
    own.slates += 1
    own.step_key = derive(own.episode_key, _STEPS + own.slates)
    if task.has_clock:
        draw_pool(task, state, work, row)
        is_over = own.now >= own.end or (not clock.seconds and own.slates >= own.length)
    else:
        is_over = own.slates >= own.length or own.drawn > task.supply[own.moment]
    own.reward = own.seconds if task.rewards_seconds else clicks
    own.truncated, own.is_over, own.stepped = is_over and not own.terminated, is_over or own.terminated, True


@helper
def rest(state: State, row: int) -> None:
    """A step that only starts the user again earns nothing."""
    own = state.records[row]
    own.stepped = own.terminated = own.truncated = own.visit_ended = False
    own.reward = own.seconds = own.time = 0
    state.chances[row, :] = 0
