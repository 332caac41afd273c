"""Updates MINDSim's users, a tile at a time. ``users/mindsim.py`` explains the interest and the query.

Each function works on the first ``count`` users of ``rows``. Where it takes something in, that is the first ``count``
of ``scratch.tokens``, which the caller has filled.

The encoder reads the user vector and then the clicks of earlier slates. The *interest* is the mean of its outputs, in
which the user vector counts ``user_weight`` times. The decoder reads the interest and then the clicks on this slate,
and its latest output is the *query*, whose dot product with an article's vector is the score. ``feed`` replaces tokens
by a network's outputs. A network is absent if it has no layers, and so an empty ``attention_norm``.
"""

import numpy as np
from numba import float32

from recbole_mindsim.core.jit import compiled, inlined, subroutine
from recbole_mindsim.core.maths import copy
from recbole_mindsim.simulator.kernel.layout import TILE, TransformerScratch, TransformerState
from recbole_mindsim.simulator.kernel.transformer import feed

# These are the operations of ``update_users``.
START_USERS = 0
ADD_PICKS = 1
READ_CLICKS = 2
BEGIN_SLATES = 3


@subroutine
def start_users(state: TransformerState, scratch: TransformerScratch, rows: np.ndarray, count: int) -> None:
    """Begin each user's sequence with their user vector, and get them ready for their first slate."""
    for index in range(count):
        scratch.positions[index] = 0
        state.token_counts[rows[index]] = 1
    feed(state.encoder, scratch, rows, count)
    for index in range(count):
        total = state.encoder_sums[rows[index]]
        output = scratch.tokens[index]
        for column in range(len(output)):
            total[column] = float32(state.user_weight) * output[column]
    begin_slates(state, scratch, rows, count)


@inlined
def add_picks(
    state: TransformerState, scratch: TransformerScratch, rows: np.ndarray, count: int, clicks_so_far: int
) -> None:
    """Let the decoder read the article that each user has just clicked, which changes the rest of their slate.

    ``clicks_so_far`` counts the clicks on this slate, including this one. Without a decoder, nothing happens.
    """
    if len(state.decoder.attention_norm):
        for index in range(count):
            scratch.positions[index] = clicks_so_far
        feed(state.decoder, scratch, rows, count)
        _store_queries(state, scratch, rows, count)


@inlined
def read_clicks(state: TransformerState, scratch: TransformerScratch, rows: np.ndarray, count: int) -> None:
    """Let the encoder read one clicked article of each user, if there is an encoder.

    The users' queries do not change until ``begin_slates`` is called.
    """
    if len(state.encoder.attention_norm):
        for index in range(count):
            scratch.positions[index] = state.token_counts[rows[index]]
            state.token_counts[rows[index]] += 1
        feed(state.encoder, scratch, rows, count)
        for index in range(count):
            total = state.encoder_sums[rows[index]]
            output = scratch.tokens[index]
            for column in range(len(output)):
                total[column] += output[column]


@subroutine
def begin_slates(state: TransformerState, scratch: TransformerScratch, rows: np.ndarray, count: int) -> None:
    """Compute each user's query for a new slate, by giving the decoder their interest."""
    for index in range(count):
        total = state.encoder_sums[rows[index]]
        click_count = state.token_counts[rows[index]] - 1
        to_mean = float32(1 / (click_count + state.user_weight))
        interest = scratch.tokens[index]
        for column in range(len(interest)):
            interest[column] = to_mean * total[column]
        scratch.positions[index] = 0
    feed(state.decoder, scratch, rows, count)
    _store_queries(state, scratch, rows, count)


@inlined
def _store_queries(
    state: TransformerState, scratch: TransformerScratch, rows: np.ndarray, count: int
) -> None:
    """Store the decoder's outputs, which are in ``scratch.tokens``, times ``query_scale`` as the users' queries."""
    for index in range(count):
        query = state.queries[rows[index]]
        output = scratch.tokens[index]
        for column in range(len(output)):
            query[column] = float32(state.query_scale) * output[column]


@compiled
def update_users(
    state: TransformerState,
    scratch: TransformerScratch,
    operation: int,
    rows: np.ndarray,
    tokens: np.ndarray,
    clicks_so_far: int,
    first: int,
    last: int,
) -> None:
    """Apply ``operation`` to ``rows[first:last]``, with one of ``tokens`` [rows, size] for each if it takes any.

    The four operations share this one entry, because each entry would compile the transformer again.
    """
    for tile_start in range(first, last, TILE):
        tile_rows = rows[tile_start : min(tile_start + TILE, last)]
        count = len(tile_rows)
        if operation == BEGIN_SLATES:
            begin_slates(state, scratch, tile_rows, count)
            continue
        for index in range(count):
            copy(tokens[tile_start + index], scratch.tokens[index], tokens.shape[1])
        if operation == START_USERS:
            start_users(state, scratch, tile_rows, count)
        elif operation == ADD_PICKS:
            add_picks(state, scratch, tile_rows, count, clicks_so_far)
        else:
            read_clicks(state, scratch, tile_rows, count)
