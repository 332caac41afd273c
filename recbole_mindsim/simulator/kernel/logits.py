"""Computes the *offsets* of candidates: all of their click logits but the part from the user model's score.

The response network has inputs about each candidate, and about the reader and the list as a whole. Each imported
constant such as ``POSITION`` is a group of inputs, with its columns from ``start`` to ``stop``. The groups that
are computed have a bit in ``responses.slate_groups``. A candidate's ``moment`` and ``column`` say where its traffic is
stored.
"""

import numpy as np
from numba import float32

from recbole_mindsim.core.jit import compiled, inlined, subroutine
from recbole_mindsim.core.maths import copy, dot, softplus
from recbole_mindsim.features.inputs import (
    ALREADY_READ,
    LIST_SHAPE,
    MEAN_TRAFFIC,
    POSITION,
    SCORE,
    SIMILARITY_TO_LIST,
    TRAFFIC,
)
from recbole_mindsim.features.trace_inputs import (
    RestOfList,
    candidate_inputs,
    list_inputs,
    reader_inputs,
    showing_inputs,
)
from recbole_mindsim.simulator.kernel.layout import (
    FROM_TRACES,
    MOST_LANES,
    ReaderScratch,
    ReaderState,
    ReaderTables,
)
from recbole_mindsim.simulator.kernel.long_term import BOREDOM_WEIGHT
from recbole_mindsim.simulator.kernel.response import CLICKS_NETWORK, run_response
from recbole_mindsim.simulator.reader.choice import CERTAINTY_SLOPE


@subroutine
def compute_offsets(tables: ReaderTables, state: ReaderState, scratch: ReaderScratch, row: int) -> None:
    """Fill the reader's ``inputs`` and ``offsets`` for their slate, from its ``candidates`` and ``scores``.

    It also notes whether the slate is *unfamiliar*, which means that an input that a policy can change lay outside the
    log's range. ``position_effects`` were learned from the log, and ``position_bias`` is assumed.
    """
    record = state.records[row]
    slate = state.slate[row]
    inputs = state.inputs[row]
    reader = state.reader_inputs[row]
    candidates = state.candidates[row]
    _inputs_apart_from_list(
        tables, state, scratch, row, record.now, candidates, slate, state.scores[row], inputs, reader
    )
    article_count = 0
    filled_position = 0
    for position in range(len(slate)):
        inputs[position, POSITION.start] = tables.choice.position_inputs[position]
        if slate[position]:
            article_count += 1
            filled_position = position
    logged = tables.logged_list
    # The slate is treated as a part of a typical logged list, and ``rest`` describes that list's other articles.
    rest = RestOfList(max(logged.length - article_count, 0.0), logged.similarity, logged.same_topic_share)
    # The slate is passed twice: as the articles that get inputs, and as the known articles of their list.
    list_inputs(
        tables.articles, slate, slate, rest, tables.responses.slate_groups, inputs, reader, scratch.lists
    )
    for position in range(len(slate)):
        if not slate[position]:
            # An empty position borrows real inputs, or it would make the slate unfamiliar.
            copy(inputs[filled_position], inputs[position], inputs.shape[1])

    record.is_unfamiliar = run_response(tables, scratch, CLICKS_NETWORK, record.replication, reader, inputs)
    for position in range(len(slate)):
        scratch.outputs[position] += tables.choice.position_effects[position]
    _add_up_offsets(tables, state, scratch, row, candidates, state.scores[row], state.offsets[row])
    for position in range(len(slate)):
        state.offsets[row, position] += tables.choice.position_bias[position]


@compiled
def offsets_outside_slate(
    tables: ReaderTables,
    state: ReaderState,
    scratch: ReaderScratch,
    rows: np.ndarray,
    times: np.ndarray,
    candidates: np.ndarray,
    scores: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """Fill ``offsets`` [rows, candidates] for candidates that are not on a slate.

    The inputs for a candidate's position and for the rest of its slate are set to their means in the log.

    Those for the rest of the slate are ``SIMILARITY_TO_LIST``, and ``LIST_SHAPE``, which is about the list as a whole.
    """
    count = candidates.shape[1]
    articles = scratch.articles[:count]
    inputs = scratch.inputs[:count]
    reader = scratch.reader_inputs
    means = tables.responses.means
    reader_means = means[inputs.shape[1] :]
    for index, row in enumerate(rows):
        for position in range(count):
            articles[position] = candidates[index, position].article
        _inputs_apart_from_list(
            tables,
            state,
            scratch,
            row,
            times[index],
            candidates[index],
            articles,
            scores[index],
            inputs,
            reader,
        )
        inputs[:, POSITION.start] = means[POSITION.start]
        for column in range(SIMILARITY_TO_LIST.start, SIMILARITY_TO_LIST.stop):
            inputs[:, column] = means[column]
        for column in range(LIST_SHAPE.start, LIST_SHAPE.stop):
            reader[column] = reader_means[column]
        run_response(tables, scratch, CLICKS_NETWORK, state.records[row].replication, reader, inputs)
        _add_up_offsets(tables, state, scratch, row, candidates[index], scores[index], offsets[index])


@inlined
def _inputs_apart_from_list(
    tables: ReaderTables,
    state: ReaderState,
    scratch: ReaderScratch,
    row: int,
    now: float,
    candidates: np.ndarray,
    articles: np.ndarray,
    scores: np.ndarray,
    inputs: np.ndarray,
    reader: np.ndarray,
) -> None:
    """Write all inputs but those that depend on a candidate's position or on the other articles of its list.

    They go into ``inputs`` [candidates, CANDIDATE_INPUTS] and ``reader`` [READER_INPUTS]. ``candidates`` holds
    ``CANDIDATE`` records, ``articles`` their article numbers, and ``scores`` the user model's scores for them.
    """
    groups = tables.responses.slate_groups
    candidate_inputs(tables.articles, state.traces, row, now, articles, groups, inputs, scratch.lists)
    for position in range(len(candidates)):
        candidate = candidates[position]
        inputs[position, SCORE.start] = scores[position]
        if groups & TRAFFIC.bit:
            traffic = tables.traffic[candidate.moment, candidate.column]
            copy(traffic, inputs[position, TRAFFIC.start :], len(traffic))
        showing_inputs(candidate.times_shown, candidate.seconds_since_shown, inputs[position])
        if candidate.is_read != FROM_TRACES:  # the caller knows, and overrides what the reader's traces say
            inputs[position, ALREADY_READ.start] = candidate.is_read
    reader_inputs(tables.articles, state.traces, row, now, groups, reader)
    mean_traffic = tables.mean_traffic[candidates[0].moment]
    copy(mean_traffic, reader[MEAN_TRAFFIC.start :], len(mean_traffic))


@inlined
def _add_up_offsets(
    tables: ReaderTables,
    state: ReaderState,
    scratch: ReaderScratch,
    row: int,
    candidates: np.ndarray,
    scores: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """Write each candidate's offset as ``ChoiceModel.offsets`` does.

    ``scratch.outputs`` holds the response network's outputs, plus any effect of the position.

    A candidate's hidden logit is its article's hidden appeal, plus the dot product of its features with the reader's
    hidden taste. With the score's part that is its *attraction*, which levels off at a floor and a ceiling.
    ``topic_limit`` is above 0 only in the environment that assumes boredom with a topic.
    """
    choice = tables.choice
    record = state.records[row]
    taste = tables.replications.tastes[record.replication, record.user]
    attractions = scratch.attractions
    logits = scratch.logits
    effects = scratch.outputs
    for position in range(len(candidates)):
        candidate = candidates[position]
        hidden_logit = candidate.appeal + dot(taste, tables.features[candidate.article])
        attractions[position] = hidden_logit + float32(choice.sharpness) * scores[position]
        popularity = tables.appeal[candidate.moment, candidate.column]
        effects[position] += popularity - choice.repeat_penalties[candidate.times_shown]

    # This loop runs on to the end of a vector register, so that none of it is left to be done one number at a time.
    for position in range((len(candidates) + MOST_LANES - 1) // MOST_LANES * MOST_LANES):
        stretched = float32(choice.stretch) * attractions[position]
        lift_by_floor = softplus(float32(choice.floor) - stretched) - float32(choice.level_at_zero)
        total = effects[position] + stretched + lift_by_floor - softplus(stretched - float32(choice.ceiling))
        logits[position] = total + float32(CERTAINTY_SLOPE) * softplus(total - float32(choice.certainty))

    for position in range(len(candidates)):
        offsets[position] = logits[position] - float32(choice.sharpness) * scores[position]
        if tables.topic_limit:
            topic = tables.articles.topics[candidates[position].article]
            offsets[position] -= float32(BOREDOM_WEIGHT) * state.boredom[row, topic]
