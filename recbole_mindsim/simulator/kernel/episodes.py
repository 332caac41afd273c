"""One user's episode, whatever their user model: its start, the slate that an action shows, and what follows."""

import numpy as np
from numba import float32, int64

from recbole_mindsim.core.jit import helper, subroutine
from recbole_mindsim.core.maths import LENGTH, MOMENT, RESPONSE, USER, copy, derive, prefetch, uniform
from recbole_mindsim.features.inputs import (
    APPEAL,
    HOUR_SINE,
    LATEST_CLICKS,
    LIKENESS,
    ON_OFFER,
    PLACE,
    READ,
    REMEMBERED,
    SAME_TOPIC,
    SCORE,
)
from recbole_mindsim.features.traces import (
    begin,
    candidate_inputs,
    list_inputs,
    reader_inputs,
    showing_inputs,
    take_in,
)
from recbole_mindsim.simulator.kernel.clock import move_clock, read_clicks, start_clock
from recbole_mindsim.simulator.kernel.layout import CLICKED, Clock, State, Task, Work
from recbole_mindsim.simulator.kernel.long_term import BOREDOM_WEIGHT, leaves
from recbole_mindsim.simulator.kernel.pools import draw_queue, replace
from recbole_mindsim.simulator.kernel.response import CLICKS, respond

_STEPS = 100
"""The keys of an episode's steps are numbered from here, past those of its own draws."""


@subroutine
def start(task: Task, clock: Clock, state: State, work: Work, row: int) -> None:
    own = state.records[row]
    own.episode_key = key = derive(own.key, own.episodes)
    own.episodes, own.step_key = own.episodes + 1, derive(key, _STEPS)
    if not task.is_site:
        own.user = int(uniform(key, USER) * (len(task.history_offsets) - 1))
        own.response = int(uniform(key, RESPONSE) * task.responses.last.shape[1])
    own.length = np.searchsorted(task.length_shares, uniform(key, LENGTH))
    own.slates, own.without_click, own.is_over = 0, 0, False
    history = task.history_values[task.history_offsets[own.user] : task.history_offsets[own.user + 1]]
    _latest(history, state.history[row])
    begin(task.facts, state.traces, row, history)
    state.slate[row, :], state.clicks[row, :], state.boredom[row, :], state.showings[row, :] = 0, 0, 0, 0
    if task.has_clock:
        own.moment = 0
        start_clock(clock, own)
    else:
        own.moment = int(uniform(key, MOMENT) * len(task.news))
        own.now = task.times[own.moment]
        draw_queue(task, state, work, row)


@helper
def _latest(history: np.ndarray, target: np.ndarray) -> None:
    count = min(len(history), len(target))
    for index in range(len(target)):
        target[index] = history[len(history) - count + index] if index < count else 0


@helper
def fetch_ahead(task: Task, state: State, row: int, action: np.ndarray) -> None:
    """A step would spend much of its time waiting for memory, so the next user's is asked for early."""
    moment, reads = state.records[row].moment, state.traces.reads[row]
    for place in action:
        news = state.pool[row, place]
        prefetch(task.facts.vectors[news])
        prefetch(task.facts.traits[news])
        prefetch(task.signals[moment, state.columns[row, place]])
    for back in range(min(reads, LATEST_CLICKS)):
        prefetch(task.facts.vectors[state.traces.read[row, (reads - 1 - back) % REMEMBERED]])
    prefetch(state.traces.sums[row])


@helper
def fill_slate(state: State, row: int, action: np.ndarray) -> None:
    """A repeated index leaves its later places empty."""
    slate, pool = state.slate[row], state.pool[row]
    for place in range(len(slate)):
        is_first = True
        for earlier in range(place):
            is_first &= action[earlier] != action[place]
        slate[place] = pool[action[place]] * is_first
        state.turns[row, place] = 0
        state.chances[row, place] = 0


@subroutine
def show(task: Task, state: State, work: Work, row: int, action: np.ndarray) -> None:
    """From the user's slate and its scores, its inputs and offsets."""
    own, slate, inputs, reader = state.records[row], state.slate[row], state.inputs[row], state.reader[row]
    _own_inputs(task, state, work, row, action, slate, state.scores[row], inputs, reader)
    (missing, likeness, same_topic), real = task.whole_list, 0
    for place in range(len(slate)):
        inputs[place, PLACE] = task.places[place]
        missing, real = missing - (slate[place] > 0), place if slate[place] else real
    list_inputs(
        task.facts, slate, slate, (max(missing, 0.0), likeness, same_topic), inputs, reader, work.floats
    )
    for place in range(len(slate)):
        if not slate[place]:  # so that an empty place is not unfamiliar
            copy(inputs[real], inputs[place], inputs.shape[1])
    own.is_unfamiliar = respond(task.responses, work, CLICKS, own.response, reader, inputs)
    _offsets(task, state, work, row, action, state.offsets[row])
    for place in range(len(slate)):
        state.offsets[row, place] += task.position_bias[place]


@helper
def offsets_alone(
    task: Task,
    state: State,
    work: Work,
    row: int,
    places: np.ndarray,
    scores: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """For each news of the user's pool, as if it stood at the usual place of a usual slate."""
    inputs, reader, usual = work.inputs[0], work.reader[0, 0], task.responses.usual
    _own_inputs(task, state, work, row, places, state.pool[row], scores, inputs, reader)
    for column in (PLACE, LIKENESS, SAME_TOPIC):
        inputs[:, column] = usual[column]
    copy(usual[inputs.shape[1] :], reader, ON_OFFER)
    respond(task.responses, work, CLICKS, state.records[row].response, reader, inputs)
    _offsets(task, state, work, row, places, offsets)


@helper
def _own_inputs(
    task: Task,
    state: State,
    work: Work,
    row: int,
    places: np.ndarray,
    news: np.ndarray,
    scores: np.ndarray,
    inputs: np.ndarray,
    reader: np.ndarray,
) -> None:
    """For the ``news`` at ``places`` of the user's pool: all inputs but the place and the list's."""
    own = state.records[row]
    for index in range(len(places)):
        place, signals = places[index], task.signals[own.moment, state.columns[row, places[index]]]
        inputs[index, SCORE] = scores[index]
        copy(signals, inputs[index, APPEAL:], len(signals))
        ago = own.now - task.first_time - state.shown_at[row, _slot(task, state, row, place)]
        showing_inputs(state.shown[row, place], ago, inputs[index])
    candidate_inputs(task.facts, state.traces, row, own.now, news, inputs, work.floats)
    if task.is_site and own.now >= task.first_time + task.lap:  # the news has come round as new items
        for index in range(len(places)):
            inputs[index, READ] = state.shown[row, places[index]] == CLICKED
    reader_inputs(task.facts, state.traces, row, own.now, reader)
    copy(task.on_offer[own.moment], reader[ON_OFFER:], HOUR_SINE - ON_OFFER)


@helper
def _slot(task: Task, state: State, row: int, place: int) -> int:
    column = state.columns[row, place]
    return int64(task.slots[state.records[row].moment, column] if task.has_clock else column)


@helper
def _offsets(task: Task, state: State, work: Work, row: int, places: np.ndarray, offsets: np.ndarray) -> None:
    """All of each news's logit but the user's taste, once they have responded."""
    popularity = task.popularity[state.records[row].moment]
    for index in range(len(places)):
        place = places[index]
        offsets[index] = (
            popularity[state.columns[row, place]] - task.repeat_penalties[state.shown[row, place]]
        )
        offsets[index] += work.added[index]
        if task.tolerated:
            offsets[index] -= (
                float32(BOREDOM_WEIGHT) * state.boredom[row, task.facts.topics[state.pool[row, place]]]
            )


@helper
def move_on(task: Task, clock: Clock, state: State, work: Work, row: int, action: np.ndarray) -> None:
    """After the clicks ``state.turns``: the reward, the turnover or the clock, and whether the episode is over."""
    own, slate, turns, clicks = state.records[row], state.slate[row], state.turns[row], 0
    read = work.keys[1, : len(slate)]
    for place in range(len(slate)):
        state.clicks[row, place] = turns[place] > 0
        read[place], clicks = slate[place] * (turns[place] > 0), clicks + (turns[place] > 0)
        slot = _slot(task, state, row, action[place])
        if slate[place]:
            state.shown_at[row, slot] = own.now - task.first_time
        if slate[place] and task.has_clock:
            before = state.showings[row, slot]
            state.showings[row, slot] = (
                CLICKED if turns[place] or before == CLICKED else min(before + 1, CLICKED - 1)
            )
        elif slate[place]:
            state.shown[row, action[place]] += 1
            if turns[place]:
                replace(task, state, row, action[place], True)
    own.terminated = task.tolerated > 0 and leaves(task, state, work, row, clicks)
    reading = read_clicks(task, clock, state, work, row, read, clicks)
    take_in(task.facts, state.traces, row, own.now, read, reading, clicks > 0 or task.has_empty_slates)
    own.time = own.now
    if task.has_clock:
        move_clock(task, clock, state, work, row, clicks)
    else:
        own.now += task.slate_seconds
        for number in range(own.slates * task.expiring, (own.slates + 1) * task.expiring):
            replace(task, state, row, number % state.pool.shape[1], False)
    own.slates += 1
    own.step_key = derive(own.episode_key, _STEPS + own.slates)
    if task.has_clock:
        is_over = own.now >= own.end or (not clock.seconds and own.slates >= own.length)
    else:
        is_over = own.slates >= own.length
    own.reward = own.seconds if task.rewards_seconds else clicks
    own.truncated, own.is_over, own.stepped = is_over and not own.terminated, is_over or own.terminated, True


@helper
def rest(state: State, row: int) -> None:
    """A step that only starts the user again earns nothing."""
    own = state.records[row]
    own.stepped = own.terminated = own.truncated = own.visit_ended = own.is_unfamiliar = False
    own.reward = own.seconds = own.time = 0
    state.chances[row, :] = 0
