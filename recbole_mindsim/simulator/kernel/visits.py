"""Samples how long a reader reads, whether they stay, and when they return. ``reader/visits.py`` has the models.

A user's *habits* are their own parameters. ``stay_level`` is added to the log-odds of staying, ``return_level`` to the
log of the hazard of returning, and ``pace`` to the log of a reading time, whose noise ``spread`` scales. ``visit_rate``
is their visits an hour in the long run. A visit ends after ``VISIT_GAP`` seconds without a slate. ``run_response``
writes a response network's output to ``scratch.outputs``. A record's ``time`` is that of the last slate, and ``now``
that of the next.
"""

from typing import Any

import numpy as np

from recbole_mindsim.core.jit import inlined
from recbole_mindsim.data.log import HOUR
from recbole_mindsim.data.visits import VISIT_GAP
from recbole_mindsim.simulator.kernel import draws
from recbole_mindsim.simulator.kernel.draws import child_key, uniform
from recbole_mindsim.simulator.kernel.inputs import write_shared_inputs, write_slate_inputs
from recbole_mindsim.simulator.kernel.layout import ReaderScratch, ReaderState, ReaderTables, VisitTables
from recbole_mindsim.simulator.kernel.response import (
    RETURNING_NETWORK,
    SECONDS_NETWORK,
    STAYING_NETWORK,
    run_response,
)

LONGEST_WAIT_HOURS = 21 * 24
"""Where a reader's time has no end, their next visit is at most this far away. The fit looks no further either."""
_GLANCE_SECONDS = 30
"""A slate without a click takes at most this long, where the log has no such slates to say."""


@inlined
def draw_reading(
    tables: ReaderTables, state: ReaderState, scratch: ReaderScratch, row: int
) -> tuple[float, float, float]:
    """Draw the seconds of reading for each click on the reader's slate, and return what their traces keep of it.

    An article's *length* is what it adds to ``log(1 + seconds)``. One part is predicted from its text, and the other
    comes from other readers' times. The result is the clicks' total of each part, and the mean by which this reader
    read longer than expected, on the same scale.
    """
    visits = tables.visits
    record = state.records[row]
    record.seconds = 0
    total_by_text = 0.0
    total_by_readers = 0.0
    total_surplus = 0.0
    groups = tables.responses.groups[SECONDS_NETWORK]
    if groups and record.click_count and len(visits.reading_noise):
        write_slate_inputs(tables, state, scratch, row, groups)
    for position, article in enumerate(state.slate[row]):
        if not state.clicks[row, position]:
            continue
        by_text, by_readers = visits.reading_lengths[article]
        total_by_text += by_text
        total_by_readers += by_readers
        if len(visits.reading_noise):  # it is empty where reading is not timed
            run_response(tables, scratch, SECONDS_NETWORK, record.replication, position, 1)
            noise = _quantile(
                visits.reading_noise, uniform(child_key(record.step_key, draws.READING_NOISE), article)
            )
            surplus = visits.habits.spread[record.user] * noise + scratch.outputs[0]
            log_seconds = (
                visits.reading_mean + visits.habits.pace[record.user] + by_text + by_readers + surplus
            )
            seconds = min(max(np.expm1(log_seconds), 0), visits.max_reading_seconds)
            state.seconds[row, position] = seconds
            record.seconds += seconds
            total_surplus += surplus
    return total_by_text, total_by_readers, total_surplus / max(record.click_count, 1)


@inlined
def draw_next_request(tables: ReaderTables, state: ReaderState, scratch: ReaderScratch, row: int) -> None:
    """Draw whether the reader stays, and move their ``now`` to their next slate, in this visit or in a later one.

    ``has_empty_slates`` says whether the log has slates without a click. ``no_click_leaving`` is the assumed
    probability of leaving after such a slate, or 0 where that is learned.
    """
    visits = tables.visits
    record = state.records[row]
    would_be_logged = record.click_count > 0 or tables.has_empty_slates
    if would_be_logged:  # the model of visits counts slates as its log did
        record.slates_in_visit += 1
    groups = tables.responses.groups
    write_shared_inputs(tables, state, scratch, row, groups[STAYING_NETWORK] | groups[RETURNING_NETWORK])
    run_response(tables, scratch, STAYING_NETWORK, record.replication, 0, 0)  # it has no candidates
    slate_number = min(max(record.slates_in_visit, 1), len(visits.stay_logits))
    base_logit = visits.habits.stay_level[record.user] + visits.stay_logits[slate_number - 1]
    # ``logged_share`` is below 1 for a log that lacks slates without a click, and so understates staying.
    leaving_odds = np.exp(-base_logit - scratch.outputs[0])
    stay_probability = 1 / (1 + leaving_odds) / visits.logged_share
    if visits.no_click_leaving and not record.click_count:
        # A reader who left more often than this bound could not have stayed for as long as the log shows.
        stay_probability = 1 - min(visits.no_click_leaving, visits.clicked_odds * leaving_odds)
    record.visit_ended = (
        uniform(record.step_key, draws.STAYING) >= stay_probability or record.seconds >= VISIT_GAP
    )

    if record.visit_ended:
        run_response(tables, scratch, RETURNING_NETWORK, record.replication, 0, 0)
        record.now = max(_draw_next_visit(visits, record, scratch.outputs[0]), record.time + record.seconds)
        record.slates_in_visit = 0
    else:
        browsing = _quantile(visits.browsing_seconds, uniform(record.step_key, draws.BROWSING))
        if not would_be_logged:
            browsing = min(browsing, _GLANCE_SECONDS)
        record.now += min(record.seconds + browsing, VISIT_GAP - 1)


@inlined
def _draw_next_visit(visits: VisitTables, record: Any, response: float) -> float:
    """Sample the time of the next visit of the reader with this ``record``, which may be after their ``end``.

    The hazard is constant within each hour. The reader returns when its integral reaches an exponential draw.
    ``response`` is the network's output for returning, which is added to the log of the hazard.

    The hazard is divided by ``logged_share``, the share of visits that the log would record, since a log without empty
    slates misses the others.
    """
    log_hazard_factor = visits.habits.return_level[record.user] + response
    hazard_left = (
        -np.log(uniform(record.step_key, draws.RETURNING)) * visits.logged_share / np.exp(log_hazard_factor)
    )
    visit_end = record.time + VISIT_GAP
    first_hour = int(np.floor(visit_end / HOUR + 0.5))
    hours_away = 0
    while visit_end + HOUR * hours_away < record.end and (
        record.end < np.inf or hours_away < LONGEST_WAIT_HOURS
    ):
        hazard = (
            visits.hazard_by_hours_away[min(hours_away, len(visits.hazard_by_hours_away) - 1)]
            * visits.hazard_by_hour_of_day[(first_hour + hours_away) % 24]
        )
        if hazard_left < hazard:
            return visit_end + HOUR * (hours_away + hazard_left / hazard)
        hazard_left -= hazard
        hours_away += 1
    return visit_end + HOUR * hours_away


@inlined
def draw_first_visit(visits: VisitTables, record: Any, start: float, end: float) -> float:
    """Sample the time of a reader's first visit between ``start`` and ``end``, given that they come at all.

    They come at their long-run rate, which varies with the hour of the day.
    """
    rate = visits.habits.visit_rate[record.user]
    hours = (end - start) / HOUR
    first_hour = int(start / HOUR + 0.5)
    expected_visits = 0.0
    for hour in range(int(np.ceil(hours))):
        expected_visits += (
            rate * visits.hazard_by_hour_of_day[(first_hour + hour) % 24] * min(hours - hour, 1)
        )
    # This is an exponential draw, conditioned on being less than ``expected_visits``.
    hazard_left = -np.log1p(uniform(record.episode_key, draws.FIRST_VISIT) * np.expm1(-expected_visits))
    hour = 0
    hazard = rate * visits.hazard_by_hour_of_day[first_hour % 24]
    while hour < hours and hazard_left > hazard:
        hazard_left -= hazard
        hour += 1
        hazard = rate * visits.hazard_by_hour_of_day[(first_hour + hour) % 24]
    return max(start, min(start + HOUR * (hour + hazard_left / hazard), end - 1))


@inlined
def _quantile(quantiles: np.ndarray, share: float) -> float:
    """Return the one of evenly spaced ``quantiles`` below which lies this ``share`` of the distribution."""
    return quantiles[int(share * len(quantiles))]
