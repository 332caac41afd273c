"""Runs the response networks for one reader at a time. ``ResponseNetwork`` is their form for fitting."""

import numpy as np
from numba import float32, int32

from recbole_mindsim.core.jit import inlined, subroutine
from recbole_mindsim.core.maths import dot
from recbole_mindsim.model.layers.response_network import SKIP_UNIT
from recbole_mindsim.simulator.kernel.layout import ReaderScratch, ReaderTables
from recbole_mindsim.simulator.kernel.matmul import multiply_narrow

# These index the networks, in the order of ``OUTCOMES``.
CLICKS_NETWORK = 0
SECONDS_NETWORK = 1
STAYING_NETWORK = 2
RETURNING_NETWORK = 3
_RANGE_TOLERANCE = 1e-3
"""An input counts as outside the log's range only if it is further out than rounding could put it."""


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
    For clicks, return whether one that ``is_watched`` lay outside it.

    A network ``is_zero`` if its fit found no effect, and is then not run. Its first layer is split into
    ``reader_layer`` and ``candidate_layer``, so that the reader's part is computed only once. ``multiply_narrow``
    applies a linear layer to as many rows as its last argument says.
    """
    networks = tables.responses
    member = tables.replications.response[replication]
    candidates = scratch.inputs[first:]
    low = networks.low[outcome]
    high = networks.high[outcome]
    if networks.is_zero[outcome] and outcome != CLICKS_NETWORK:
        scratch.outputs[0] = 0
        return False
    is_watched = networks.is_watched
    reader_start = candidates.shape[1]  # the reader's inputs follow those of a candidate
    outside_count = _clip(
        scratch.reader_inputs,
        low[reader_start:],
        high[reader_start:],
        is_watched[reader_start:],
        scratch.clipped_reader_inputs[0],
    )
    for index in range(count):
        outside_count += _clip(candidates[index], low, high, is_watched, scratch.clipped_inputs[index])
    if networks.is_zero[outcome]:
        scratch.outputs[: max(count, 1)] = 0
        return outside_count > 0

    reader_hidden = scratch.reader_hidden
    first_hidden = scratch.first_hidden
    second_hidden = scratch.second_hidden
    output_weights = networks.output_weights[outcome, member]
    multiply_narrow(scratch.clipped_reader_inputs, networks.reader_layer[outcome, member], reader_hidden, 1)
    multiply_narrow(scratch.clipped_inputs, networks.candidate_layer[outcome, member], first_hidden, count)
    if not count:
        first_hidden[0, :] = 0
        count = 1
    for index in range(count):
        # One hidden unit also goes straight to the output, before the ReLU, as the network's linear part.
        scratch.outputs[index] = first_hidden[index, SKIP_UNIT] + reader_hidden[0, SKIP_UNIT]
        for unit in range(len(output_weights)):
            first_hidden[index, unit] = max(first_hidden[index, unit] + reader_hidden[0, unit], float32(0))
    multiply_narrow(first_hidden, networks.second_layer[outcome, member], second_hidden, count)
    for index in range(count):
        for unit in range(len(output_weights)):
            second_hidden[index, unit] = max(second_hidden[index, unit], float32(0))
        scratch.outputs[index] += (
            dot(output_weights, second_hidden[index]) + networks.output_constants[outcome, member]
        )
    return outside_count > 0


@inlined
def _clip(
    inputs: np.ndarray, low: np.ndarray, high: np.ndarray, is_counted: np.ndarray, clipped: np.ndarray
) -> int:
    """Write ``inputs`` within their ranges to ``clipped``. Return how many of those that are counted lay outside."""
    outside_count = int32(0)
    for column in range(len(inputs)):
        value = min(max(inputs[column], low[column]), high[column])
        clipped[column] = value
        is_outside = abs(value - inputs[column]) > float32(_RANGE_TOLERANCE)
        outside_count = int32(outside_count + int32(is_counted[column] & is_outside))
    return int(outside_count)
