"""A reader's whole response to a slate, whoever offers it.

It has three phases: the logits, the clicks, and what follows from the clicks. MINDSim's users run in compiled code, so
one call does all three. For any other user model, Python supplies the scores and calls the sampler between two calls.

A reader's record has random *keys* for the reader, the episode and the step, and ``child_key`` derives each from the
one before. Its ``time`` is that of the last slate, and ``now`` that of the next. ``state.click_order`` is 1 for the
first click, 2 for the second and 0 for none. Readers are taken ``TILE`` at a time.
"""

import numpy as np
from numba import float32

from recbole_mindsim.core.jit import compiled, inlined, subroutine
from recbole_mindsim.core.maths import copy, dot, dots
from recbole_mindsim.core.prefetch import prefetch, prefetch_entry
from recbole_mindsim.features.traces import add_slate, start_traces
from recbole_mindsim.simulator.kernel import draws
from recbole_mindsim.simulator.kernel.choice import STOP, choose
from recbole_mindsim.simulator.kernel.draws import child_key
from recbole_mindsim.simulator.kernel.layout import (
    TILE,
    ReaderScratch,
    ReaderState,
    ReaderTables,
    TransformerState,
)
from recbole_mindsim.simulator.kernel.logits import compute_offsets
from recbole_mindsim.simulator.kernel.long_term import draw_leaving, update_boredom
from recbole_mindsim.simulator.kernel.mindsim import add_picks, begin_slates, read_clicks
from recbole_mindsim.simulator.kernel.visits import draw_next_request, draw_reading

# These flags say which phases a call runs.
BEFORE_CLICKS = 1
AFTER_CLICKS = 2


@inlined
def next_episode_key(state: ReaderState, row: int) -> int:
    """Give the reader in ``row`` the key of their next episode, and return it."""
    record = state.records[row]
    record.episode_key = child_key(record.key, record.episodes)
    record.episodes += 1
    return record.episode_key


@subroutine
def start_reader(tables: ReaderTables, state: ReaderState, row: int) -> None:
    """Reset ``row`` to the user that its record names, before their first slate.

    The user model's state is not touched, so the caller has to start that too.
    """
    record = state.records[row]
    record.step_key = child_key(record.episode_key, draws.FIRST_STEP)
    record.slates = 0
    record.slates_in_visit = 0
    record.slates_without_click = 0
    record.time = 0
    record.seconds = 0
    record.visit_ended = False
    record.has_left = False
    record.is_unfamiliar = False
    state.slate[row, :] = 0
    state.clicks[row, :] = 0
    state.first_click_probabilities[row, :] = 0
    state.boredom[row, :] = 0

    history = tables.history_values[
        tables.history_offsets[record.user] : tables.history_offsets[record.user + 1]
    ]
    start_traces(tables.articles, state.traces, row, history)
    observed = state.history[row]
    count = min(len(history), len(observed))
    for index in range(len(observed)):
        observed[index] = history[len(history) - count + index] if index < count else 0


@compiled
def start_readers(tables: ReaderTables, state: ReaderState, rows: np.ndarray) -> None:
    """Start the readers ``rows`` as the users that their records name."""
    for row in rows:
        next_episode_key(state, row)
        start_reader(tables, state, row)


@inlined
def prefetch_reader(
    tables: ReaderTables, state: ReaderState, transformer: TransformerState, row: int
) -> None:
    """Begin to fetch what ``score_slate`` will need to know about this reader."""
    record = state.records[row]
    prefetch(state.traces.sums[row])
    prefetch(state.traces.clicked_articles[row])
    prefetch(tables.replications.tastes[record.replication, record.user])
    if len(transformer.queries):
        prefetch(transformer.queries[row])


@inlined
def prefetch_article(tables: ReaderTables, article: int, moment: int, column: int) -> None:
    """Begin to fetch what ``score_slate`` will need to know about a candidate."""
    prefetch(tables.traffic[moment, column])
    prefetch_entry(tables.appeal[moment], column)
    prefetch(tables.features[article])
    prefetch(tables.articles.vectors[article])
    prefetch(tables.articles.traits[article])


@subroutine
def score_slate(
    tables: ReaderTables, state: ReaderState, transformer: TransformerState, scratch: ReaderScratch, row: int
) -> None:
    """Copy the reader's ``candidates`` into their slate, clear its clicks, and compute its scores and offsets.

    Offsets are all of each logit but the part from the score. For any user model but MINDSim, ``transformer`` is empty,
    and the caller has written the scores already.
    """
    slate = state.slate[row]
    for position in range(len(slate)):
        slate[position] = state.candidates[row, position].article
        state.click_order[row, position] = 0
        state.first_click_probabilities[row, position] = 0
    if len(transformer.queries):
        dots(transformer.queries[row], tables.articles.vectors, slate, state.scores[row])
    compute_offsets(tables, state, scratch, row)


@subroutine
def click_with_transformer(
    tables: ReaderTables,
    state: ReaderState,
    transformer: TransformerState,
    scratch: ReaderScratch,
    count: int,
) -> None:
    """Draw the clicks of the first ``count`` of ``scratch.rows``, and feed those clicks to MINDSim's networks.

    All choose their first click, then those who clicked choose their second, and so on. So the networks run on
    batches, and only for those who click. Afterwards ``scratch.rows`` begins with the readers who clicked.

    ``add_picks`` feeds a click to the decoder, which changes the scores of the rest of the slate. ``begin_slates``
    computes the query for the next slate, once the encoder has read the clicks.
    """
    vectors = tables.articles.vectors
    tokens = scratch.transformer.tokens
    choosing_rows = scratch.choosing_rows
    copy(scratch.rows, choosing_rows, count)
    choosing_count = count
    clicker_count = 0
    for turn in range(tables.choice.max_clicks):
        kept = 0
        for row in choosing_rows[:choosing_count]:
            position = _choose_by_query(tables, state, transformer.queries[row], scratch.logits, row, turn)
            if position != STOP:
                state.click_order[row, position] = turn + 1
                copy(vectors[state.slate[row, position]], tokens[kept], vectors.shape[1])
                choosing_rows[kept] = row
                kept += 1
        choosing_count = kept
        if turn == 0:
            copy(choosing_rows, scratch.rows, kept)
            clicker_count = kept
        if not kept or turn + 1 == tables.choice.max_clicks:
            break
        add_picks(transformer, scratch.transformer, choosing_rows, kept, turn + 1)
    _read_all_clicks(tables, state, transformer, scratch, clicker_count)
    begin_slates(transformer, scratch.transformer, scratch.rows, clicker_count)


@inlined
def _choose_by_query(
    tables: ReaderTables, state: ReaderState, query: np.ndarray, logits: np.ndarray, row: int, turn: int
) -> int:
    """Return the position that a MINDSim user with this ``query`` clicks next, or ``STOP``. ``logits`` is scratch.

    An article's score is its vector's dot product with the query, and ``sharpness`` is the fitted factor on it.
    ``turn`` counts the clicks so far on this slate. ``link`` says how better candidates raise the probability
    of clicking at all. At turn 0, ``choose`` also writes each position's probability of getting the first click into
    ``state.first_click_probabilities``.
    """
    choice = tables.choice
    slate = state.slate[row]
    article_count = 0
    for position in range(len(slate)):
        article_count += slate[position] > 0
        logits[position] = -np.inf
        if slate[position] and not state.click_order[row, position]:
            score = dot(query, tables.articles.vectors[slate[position]])
            logits[position] = float32(choice.sharpness) * score + state.offsets[row, position]
    stop_logit = dot(query, choice.stop_by_state) + choice.stop_by_progress[article_count, turn]
    step_key = state.records[row].step_key
    return choose(
        step_key, turn, slate, logits, stop_logit, choice.link, state.first_click_probabilities[row]
    )


@inlined
def _read_all_clicks(
    tables: ReaderTables,
    state: ReaderState,
    transformer: TransformerState,
    scratch: ReaderScratch,
    count: int,
) -> None:
    """Let the encoder read the clicks of the first ``count`` of ``scratch.rows``, one click of each at a time."""
    vectors = tables.articles.vectors
    reading_rows = scratch.choosing_rows
    copy(scratch.rows, reading_rows, count)
    click_number = 1
    while count:
        kept = 0
        for row in reading_rows[:count]:
            for position in range(state.slate.shape[1]):
                if state.click_order[row, position] == click_number:
                    copy(
                        vectors[state.slate[row, position]],
                        scratch.transformer.tokens[kept],
                        vectors.shape[1],
                    )
                    reading_rows[kept] = row
                    kept += 1
        read_clicks(transformer, scratch.transformer, reading_rows, kept)
        count = kept
        click_number += 1


@subroutine
def after_clicks(tables: ReaderTables, state: ReaderState, scratch: ReaderScratch, row: int) -> None:
    """Apply the clicks in the reader's ``click_order``: draw their reading times, and update their traces.

    Where the environment has them, it also updates boredom, and draws leaving and the time of the next request.
    """
    record = state.records[row]
    slate = state.slate[row]
    clicked_articles = scratch.articles[: len(slate)]
    record.click_count = 0
    for position in range(len(slate)):
        is_clicked = state.click_order[row, position] > 0
        state.clicks[row, position] = is_clicked
        clicked_articles[position] = slate[position] if is_clicked else 0
        record.click_count += is_clicked
    if tables.topic_limit:  # it is 0 unless long-term effects are assumed
        update_boredom(tables, state, row)
        draw_leaving(state, row)
    reading = draw_reading(tables, state, scratch, row)
    # Some logs hold only slates with a click. The traces then count slates as that log did.
    would_be_logged = record.click_count > 0 or tables.has_empty_slates
    add_slate(tables.articles, state.traces, row, record.now, clicked_articles, reading, would_be_logged)
    record.time = record.now
    if len(tables.visits.habits.visit_rate):  # the readers have habits
        draw_next_request(tables, state, scratch, row)
    record.slates += 1
    record.step_key = child_key(record.episode_key, draws.FIRST_STEP + record.slates)


@compiled
def respond(
    tables: ReaderTables,
    state: ReaderState,
    transformer: TransformerState,
    scratch: ReaderScratch,
    rows: np.ndarray,
    phases: int,
    first: int,
    last: int,
) -> None:
    """Run these ``phases`` for the readers ``rows[first:last]``, whose ``candidates`` and ``now`` have been set."""
    for tile_start in range(first, last, TILE):
        tile_rows = rows[tile_start : min(tile_start + TILE, last)]
        if phases & BEFORE_CLICKS:
            for index, row in enumerate(tile_rows):
                scratch.rows[index] = row
                score_slate(tables, state, transformer, scratch, row)
            if len(transformer.queries):
                click_with_transformer(tables, state, transformer, scratch, len(tile_rows))
        if phases & AFTER_CLICKS:
            for row in tile_rows:
                after_clicks(tables, state, scratch, row)
