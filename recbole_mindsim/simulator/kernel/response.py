"""Runs the response networks for one reader at a time. ``ResponseNetwork`` is their form for fitting."""

import numpy as np
from numba import int32

from recbole_mindsim.core.jit import inlined, subroutine
from recbole_mindsim.core.simd import load, maximum, store, total, zeros
from recbole_mindsim.model.layers.response_network import SKIP_UNIT, WIDTH
from recbole_mindsim.simulator.kernel.layout import (
    CANDIDATE_COLUMNS,
    READER_COLUMNS,
    ReaderScratch,
    ReaderTables,
    ResponseTables,
)
from recbole_mindsim.simulator.kernel.matmul import multiply_narrow

# These index the networks, in the order of ``OUTCOMES``.
CLICKS_NETWORK = 0
SECONDS_NETWORK = 1
STAYING_NETWORK = 2
RETURNING_NETWORK = 3


@subroutine
def run_response(
    tables: ReaderTables,
    scratch: ReaderScratch,
    outcome: int,
    replication: int,
    first: int,
    count: int,
) -> bool:
    """Write the network's output for ``count`` rows of ``scratch.inputs``, from ``first`` on, to ``scratch.outputs``.

    ``outcome`` is one of the ``_NETWORK`` constants, and ``replication`` decides the member of its ensemble. At a
    ``count`` of 0 there is one output, from ``scratch.reader_inputs`` alone. Inputs are clipped to the log's range.
    For clicks, return whether one that is watched lay outside it.

    A network ``is_zero`` if its fit found no effect, and is then not run.
    """
    networks = tables.responses
    is_zero = networks.is_zero[outcome]
    is_unfamiliar = False
    if outcome == CLICKS_NETWORK or not is_zero:
        is_unfamiliar = _clip_inputs(networks, scratch, outcome, first, count)
    if is_zero:
        scratch.outputs[: max(count, 1)] = 0
    else:
        _run_layers(networks, scratch, outcome, tables.replications.response[replication], count)
    return is_unfamiliar


@inlined
def _clip_inputs(
    networks: ResponseTables, scratch: ReaderScratch, outcome: int, first: int, count: int
) -> bool:
    """Copy the inputs into the buffers for clipped ones. Return whether one that is watched lay outside its range."""
    outside_count = _clip(
        scratch.reader_inputs,
        networks.reader_ranges[outcome],
        scratch.clipped_reader_inputs[0],
        READER_COLUMNS,
    )
    ranges = networks.candidate_ranges[outcome]
    for index in range(count):
        outside_count += _clip(
            scratch.inputs[first + index], ranges, scratch.clipped_inputs[index], CANDIDATE_COLUMNS
        )
    return outside_count > 0


@inlined
def _clip(inputs: np.ndarray, ranges: np.ndarray, clipped: np.ndarray, count: int) -> int:
    """Write ``count`` of ``inputs`` within their ``ranges`` to ``clipped``. Return how many lay too far outside."""
    low = ranges[0]
    high = ranges[1]
    tolerance = ranges[2]
    outside_count = int32(0)
    for column in range(count):
        value = inputs[column]
        clipped_value = min(max(value, low[column]), high[column])
        outside_count = int32(outside_count + int32(abs(clipped_value - value) > tolerance[column]))
        clipped[column] = clipped_value
    return int(outside_count)


@inlined
def _run_layers(
    networks: ResponseTables, scratch: ReaderScratch, outcome: int, member: int, count: int
) -> None:
    """Pass the clipped inputs through one member of an ensemble, and write ``scratch.outputs``.

    The first layer is split in two, so that the reader's part is computed only once. ``multiply_narrow`` applies a
    linear layer to as many rows as its last argument says.
    """
    first_hidden = scratch.first_hidden
    second_hidden = scratch.second_hidden
    reader_columns = networks.reader_columns[outcome, : networks.column_counts[outcome, 0]]
    candidate_columns = networks.candidate_columns[outcome, : networks.column_counts[outcome, 1]]
    multiply_narrow(
        scratch.clipped_reader_inputs,
        reader_columns,
        networks.reader_layer[outcome, member],
        scratch.reader_hidden,
        1,
    )
    multiply_narrow(
        scratch.clipped_inputs,
        candidate_columns,
        networks.candidate_layer[outcome, member],
        first_hidden,
        count,
    )
    if not count:
        store(first_hidden[0], 0, zeros(WIDTH))
        count = 1
    reader_part = load(scratch.reader_hidden[0], 0, WIDTH)
    # One hidden unit also goes straight to the output, before the ReLU, as the network's linear part.
    constant = networks.output_constants[outcome, member] + scratch.reader_hidden[0, SKIP_UNIT]
    for index in range(count):
        scratch.outputs[index] = constant + first_hidden[index, SKIP_UNIT]
        store(first_hidden[index], 0, maximum(load(first_hidden[index], 0, WIDTH) + reader_part, 0))

    multiply_narrow(first_hidden, range(WIDTH), networks.second_layer[outcome, member], second_hidden, count)
    output_weights = load(networks.output_weights[outcome, member], 0, WIDTH)
    for index in range(count):
        scratch.outputs[index] += total(output_weights * maximum(load(second_hidden[index], 0, WIDTH), 0))
