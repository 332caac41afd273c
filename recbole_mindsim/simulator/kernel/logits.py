"""Computes the *offsets* of candidates: all of their click logits but the part from the user model's score.

Each imported constant such as ``POSITION`` is a group of the response network's inputs, with its columns from ``start``
to ``stop``. A candidate's ``moment`` and ``column`` say where its traffic is stored.
"""

import numpy as np
from numba import float32

from recbole_mindsim.core.jit import compiled, inlined, subroutine
from recbole_mindsim.core.maths import dot, softplus, whole_registers
from recbole_mindsim.features.inputs import CANDIDATE_INPUTS, LIST_SHAPE, POSITION, SIMILARITY_TO_LIST
from recbole_mindsim.simulator.kernel.inputs import (
    write_candidate_inputs,
    write_reader_inputs,
    write_slate_inputs,
)
from recbole_mindsim.simulator.kernel.layout import ReaderScratch, ReaderState, ReaderTables
from recbole_mindsim.simulator.kernel.long_term import BOREDOM_WEIGHT
from recbole_mindsim.simulator.kernel.response import CLICKS_NETWORK, run_response
from recbole_mindsim.simulator.reader.choice import CERTAINTY_SLOPE


@subroutine
def compute_offsets(tables: ReaderTables, state: ReaderState, scratch: ReaderScratch, row: int) -> None:
    """Fill the reader's ``offsets`` for their slate, from its ``candidates`` and ``scores``.

    It also notes whether the slate is *unfamiliar*, which means that an input that a policy can change lay outside the
    log's range. ``position_effects`` were learned from the log, and ``position_bias`` is assumed.
    """
    record = state.records[row]
    slate_size = state.slate.shape[1]
    write_slate_inputs(tables, state, scratch, row, tables.responses.groups[CLICKS_NETWORK])
    record.is_unfamiliar = run_response(tables, scratch, CLICKS_NETWORK, record.replication, 0, slate_size)
    for position in range(slate_size):
        scratch.outputs[position] += tables.choice.position_effects[position]
    _add_up_offsets(tables, state, scratch, row, state.candidates[row], state.scores[row], state.offsets[row])
    for position in range(slate_size):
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
    groups = tables.responses.groups[CLICKS_NETWORK]
    means = tables.responses.means
    reader_means = means[len(CANDIDATE_INPUTS) :]
    for index, row in enumerate(rows):
        for position in range(count):
            articles[position] = candidates[index, position].article
        now = times[index]
        write_candidate_inputs(
            tables, state, scratch, row, now, candidates[index], articles, scores[index], groups
        )
        write_reader_inputs(tables, state, scratch, row, now, candidates[index, 0].moment, groups)
        inputs[:, POSITION.start] = means[POSITION.start]
        for column in range(SIMILARITY_TO_LIST.start, SIMILARITY_TO_LIST.stop):
            inputs[:, column] = means[column]
        for column in range(LIST_SHAPE.start, LIST_SHAPE.stop):
            reader[column] = reader_means[column]
        run_response(tables, scratch, CLICKS_NETWORK, state.records[row].replication, 0, count)
        _add_up_offsets(tables, state, scratch, row, candidates[index], scores[index], offsets[index])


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

    for position in range(whole_registers(len(candidates))):
        stretched = float32(choice.stretch) * attractions[position]
        lift_by_floor = softplus(float32(choice.floor) - stretched) - float32(choice.level_at_zero)
        total = effects[position] + stretched + lift_by_floor - softplus(stretched - float32(choice.ceiling))
        logits[position] = total + float32(CERTAINTY_SLOPE) * softplus(total - float32(choice.certainty))

    for position in range(len(candidates)):
        offsets[position] = logits[position] - float32(choice.sharpness) * scores[position]
        if tables.topic_limit:
            topic = tables.articles.topics[candidates[position].article]
            offsets[position] -= float32(BOREDOM_WEIGHT) * state.boredom[row, topic]
