"""When each slate is shown. ``model.behaviour.visits`` has these formulas in the form that is fitted."""

from typing import Any

import numpy as np

from recbole_mindsim.core.jit import helper
from recbole_mindsim.core.maths import ARRIVE, BEGIN, BROWSE, NOISE, RETURN, STAY, derive, uniform
from recbole_mindsim.features.traces import reader_inputs
from recbole_mindsim.simulator.kernel.layout import Clock, State, Task, Work
from recbole_mindsim.simulator.kernel.response import RETURNING, SECONDS, STAYING, respond

HOUR, VISIT_GAP = 3600, 1800
LONGEST_WAIT = 21 * 24
"""Hours. An episode of so many slates waits no longer for its reader, and neither does the fit."""
GLANCE = 30
"""The most seconds that a slate without a click takes, in a log that has no such slates."""


@helper
def start_clock(clock: Clock, own: Any) -> None:
    """``own`` is a user's record. They come at their long-run rate, given that they come at all."""
    span, draw = clock.last - clock.first, uniform(own.episode_key, BEGIN)
    own.place = 0
    if not len(clock.traits):
        own.now, own.end = clock.first + draw * span / own.length, np.inf
        return
    rate = clock.traits[own.user, 4]
    # An episode of so many slates begins early enough to have a visit for each, if the days allow it.
    begin = clock.first + draw * max(0, span - (clock.seconds or HOUR * own.length / rate))
    own.end = begin + clock.seconds if clock.seconds else clock.last
    hours, first, expected = (own.end - begin) / HOUR, int(begin / HOUR + 0.5), 0.0
    for hour in range(int(np.ceil(hours))):
        expected += rate * clock.by_hour_of_day[(first + hour) % 24] * min(hours - hour, 1)
    left, hour = -np.log1p(uniform(own.episode_key, ARRIVE) * np.expm1(-expected)), 0
    while hour < hours and left > rate * clock.by_hour_of_day[(first + hour) % 24]:
        left, hour = left - rate * clock.by_hour_of_day[(first + hour) % 24], hour + 1
    own.now = max(
        begin,
        min(begin + HOUR * (hour + left / rate / clock.by_hour_of_day[(first + hour) % 24]), own.end - 1),
    )
    own.end = own.end if clock.seconds else np.inf


@helper
def read_clicks(
    task: Task, clock: Clock, state: State, work: Work, row: int, read: np.ndarray, clicks: int
) -> tuple[float, float, float]:
    """Draw the seconds for the news ``read``, by place. Returns what their traces keep of that."""
    own, by_text, by_readers, surplus, is_timed = state.records[row], 0.0, 0.0, 0.0, len(clock.noise) > 0
    own.seconds, reader, inputs = 0, state.reader[row], state.inputs[row]
    for place, news in enumerate(read):
        if news:
            first, second = task.lengths[news]
            by_text, by_readers = by_text + first, by_readers + second
            if is_timed:
                traits, draw = clock.traits[own.user], uniform(derive(own.step_key, NOISE), news)
                respond(task.responses, work, SECONDS, own.response, reader, inputs[place : place + 1])
                noise = traits[3] * _quantile(clock.noise, draw) + work.added[0]
                seconds = min(max(np.expm1(clock.mean + traits[2] + first + second + noise), 0), clock.cap)
                own.seconds, state.seconds[row, place] = own.seconds + seconds, seconds
                surplus += noise
    return by_text, by_readers, surplus / max(clicks, 1)


@helper
def move_clock(task: Task, clock: Clock, state: State, work: Work, row: int, clicks: int) -> None:
    """Past the reading of a slate's clicks and, if the reader then leaves, to their next visit."""
    own, reader, none = state.records[row], state.reader[row], state.inputs[row, :0]
    if not len(clock.traits):
        own.now += (clock.last - clock.first) / own.length
        own.visit_ended = own.now - own.time >= VISIT_GAP
        return
    key, is_logged = own.step_key, clicks > 0 or task.has_empty_slates
    own.place += is_logged  # a log without empty slates counts places without them
    reader_inputs(task.facts, state.traces, row, own.now, reader)
    respond(task.responses, work, STAYING, own.response, reader, none)
    logit = clock.traits[own.user, 0] + clock.by_place[min(max(own.place, 1), len(clock.by_place)) - 1]
    staying = 1 / (1 + np.exp(-logit - work.added[0])) / clock.reaches_click
    if clock.no_click_leaving and not clicks:
        staying = 1 - clock.no_click_leaving
    own.visit_ended = uniform(key, STAY) >= staying or own.seconds >= VISIT_GAP
    if own.visit_ended:
        respond(task.responses, work, RETURNING, own.response, reader, none)
        own.now, own.place = max(_next_visit(clock, own, work.added[0]), own.time + own.seconds), 0
    else:
        browsing = _quantile(clock.browsing, uniform(key, BROWSE))
        own.now += min(own.seconds + (browsing if is_logged else min(browsing, GLANCE)), VISIT_GAP - 1)


@helper
def _next_visit(clock: Clock, own: Any, response: float) -> float:
    """Or a time past the episode's end."""
    level = clock.traits[own.user, 1] + response
    left = -np.log(uniform(own.step_key, RETURN)) * clock.reaches_click / np.exp(level)
    begin, hour = own.time + VISIT_GAP, 0
    first = int(np.floor(begin / HOUR + 0.5))
    while begin + HOUR * hour < own.end and (clock.seconds or hour < LONGEST_WAIT):
        hazard = (
            clock.by_hours_away[min(hour, len(clock.by_hours_away) - 1)]
            * clock.by_hour_of_day[(first + hour) % 24]
        )
        if left < hazard:
            return begin + HOUR * (hour + left / hazard)
        left, hour = left - hazard, hour + 1
    return begin + HOUR * hour


@helper
def _quantile(quantiles: np.ndarray, draw: float) -> float:
    return quantiles[int(draw * len(quantiles))]
