"""Writes the inputs of the response networks for one reader, into ``scratch.inputs`` and ``scratch.reader_inputs``.

Each imported constant such as ``POSITION`` is a group of inputs, with its columns from ``start`` to ``stop``. In every
function, ``groups`` holds the flags of the groups that a network needs. The other columns may keep an earlier reader's
values, to which that network gives no weight. A candidate's ``moment`` and ``column`` say where its traffic is stored.
"""

import numpy as np

from recbole_mindsim.core.jit import inlined, subroutine
from recbole_mindsim.core.maths import copy
from recbole_mindsim.features.inputs import ALREADY_READ, MEAN_TRAFFIC, POSITION, SCORE, TRAFFIC
from recbole_mindsim.features.trace_inputs import (
    RestOfList,
    candidate_inputs,
    list_inputs,
    reader_inputs,
    showing_inputs,
)
from recbole_mindsim.simulator.kernel.layout import FROM_TRACES, ReaderScratch, ReaderState, ReaderTables


@subroutine
def write_slate_inputs(
    tables: ReaderTables, state: ReaderState, scratch: ReaderScratch, row: int, groups: int
) -> None:
    """Write the inputs about the reader, their present slate, and each of its positions."""
    slate = state.slate[row]
    candidates = state.candidates[row]
    now = state.records[row].now
    write_candidate_inputs(tables, state, scratch, row, now, candidates, slate, state.scores[row], groups)
    write_shared_inputs(tables, state, scratch, row, groups)
    inputs = scratch.inputs
    filled_position = 0
    for position in range(len(slate)):
        inputs[position, POSITION.start] = tables.choice.position_inputs[position]
        if slate[position]:
            filled_position = position
    for position in range(len(slate)):
        if not slate[position]:
            # An empty position borrows real inputs, or it would make the slate unfamiliar.
            copy(inputs[filled_position], inputs[position], inputs.shape[1])


@subroutine
def write_shared_inputs(
    tables: ReaderTables, state: ReaderState, scratch: ReaderScratch, row: int, groups: int
) -> None:
    """Write the inputs about the reader, and those that depend on their present slate as a whole."""
    slate = state.slate[row]
    moment = state.candidates[row, 0].moment
    write_reader_inputs(tables, state, scratch, row, state.records[row].now, moment, groups)
    article_count = 0
    for article in slate:
        article_count += article > 0
    logged = tables.logged_list
    # The slate is treated as a part of a typical logged list, and ``rest`` describes that list's other articles.
    rest = RestOfList(max(logged.length - article_count, 0.0), logged.similarity, logged.same_topic_share)
    # The slate is passed twice: as the articles that get inputs, and as the known articles of their list.
    list_inputs(
        tables.articles, slate, slate, rest, groups, scratch.inputs, scratch.reader_inputs, scratch.lists
    )


@inlined
def write_reader_inputs(
    tables: ReaderTables,
    state: ReaderState,
    scratch: ReaderScratch,
    row: int,
    now: float,
    moment: int,
    groups: int,
) -> None:
    """Write the inputs about the reader at the time ``now``, and about the traffic at this ``moment`` of the log."""
    inputs = scratch.reader_inputs
    reader_inputs(tables.articles, state.traces, row, now, groups, inputs)
    copy(tables.mean_traffic[moment], inputs[MEAN_TRAFFIC.start :], MEAN_TRAFFIC.stop - MEAN_TRAFFIC.start)


@inlined
def write_candidate_inputs(
    tables: ReaderTables,
    state: ReaderState,
    scratch: ReaderScratch,
    row: int,
    now: float,
    candidates: np.ndarray,
    articles: np.ndarray,
    scores: np.ndarray,
    groups: int,
) -> None:
    """Write the inputs about each candidate, but for those that depend on its position or on the rest of its list.

    ``candidates`` holds ``CANDIDATE`` records, ``articles`` their article numbers, and ``scores`` the user model's
    scores for them.
    """
    inputs = scratch.inputs
    candidate_inputs(tables.articles, state.traces, row, now, articles, groups, inputs, scratch.lists)
    for position in range(len(candidates)):
        candidate = candidates[position]
        inputs[position, SCORE.start] = scores[position]
        if groups & TRAFFIC.bit:
            traffic = tables.traffic[candidate.moment, candidate.column]
            copy(traffic, inputs[position, TRAFFIC.start :], TRAFFIC.stop - TRAFFIC.start)
        showing_inputs(candidate.times_shown, candidate.seconds_since_shown, inputs[position])
        if candidate.is_read != FROM_TRACES:  # the caller knows, and overrides what the reader's traces say
            inputs[position, ALREADY_READ.start] = candidate.is_read
