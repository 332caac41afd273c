"""Runs a ``CausalTransformer`` one token at a time for a tile of users, with a key-value cache."""

import numpy as np
from numba import float32

from recbole_mindsim.core.jit import inlined, subroutine
from recbole_mindsim.core.maths import copy, dot, exp, gelu
from recbole_mindsim.core.prefetch import prefetch
from recbole_mindsim.simulator.kernel.layout import Network, TransformerScratch
from recbole_mindsim.simulator.kernel.matmul import multiply

_LAYER_NORM_EPSILON = 1e-5  # as in torch


@subroutine
def feed(network: Network, scratch: TransformerScratch, rows: np.ndarray, count: int) -> None:
    """Replace the first ``count`` of ``scratch.tokens`` by the network's outputs. Without layers they stay as they are.

    Token ``i`` belongs to the user ``rows[i]``, and stands at ``scratch.positions[i]`` in their sequence. Their
    earlier tokens must have been fed already, and position 0 begins a new sequence.

    ``network.merge`` is the attention's output projection, and ``widen`` and ``narrow`` are the two feed-forward
    layers. ``scratch.narrow`` and ``scratch.wide`` are buffers of one and of four times the tokens' size.
    ``network.cache`` is [users, layers, positions, 2 * size].
    """
    layer_count = len(network.attention_norm)
    if not layer_count:
        return
    tokens = scratch.tokens
    positions = scratch.positions
    size = tokens.shape[1]
    has_later_token = False
    for index in range(count):
        token = tokens[index]
        embedding = network.positions[min(positions[index], len(network.positions) - 1)]
        for column in range(size):
            token[column] += embedding[column]
        has_later_token |= positions[index] > 0

    for layer in range(layer_count):
        keys_and_values = scratch.wide
        queries = scratch.narrow
        multiply(tokens, network.key_value[layer], keys_and_values, count)
        if has_later_token:  # a first token attends to itself alone, and needs no query
            multiply(tokens, network.query[layer], queries, count)
        for index in range(count):
            if index + 1 < count:
                prefetch(network.cache[rows[index + 1], layer, : positions[index + 1] + 1])
            copy(keys_and_values[index], network.cache[rows[index], layer, positions[index]], 2 * size)
            if positions[index]:
                length = positions[index] + 1
                _attend(network, rows[index], layer, length, queries[index], scratch.attended[index], scratch)
            else:
                copy(keys_and_values[index, size:], scratch.attended[index], size)
        multiply(scratch.attended, network.merge[layer], scratch.narrow, count)
        _add_and_normalize(tokens, scratch.narrow, network.attention_norm[layer], count)

        multiply(tokens, network.widen[layer], scratch.wide, count)
        for index in range(count):
            hidden = scratch.wide[index]
            for column in range(4 * size):
                hidden[column] = gelu(hidden[column])
        multiply(scratch.wide, network.narrow[layer], scratch.narrow, count)
        _add_and_normalize(tokens, scratch.narrow, network.output_norm[layer], count)


@inlined
def _attend(
    network: Network,
    row: int,
    layer: int,
    length: int,
    query: np.ndarray,
    attended: np.ndarray,
    scratch: TransformerScratch,
) -> None:
    """Write the multi-head attention of ``query`` over the user's first ``length`` cached tokens to ``attended``."""
    cache = network.cache
    weights = scratch.attention_weights
    size = cache.shape[3] // 2  # each entry holds a key and then a value
    head_size = size // network.heads
    scale = float32(1 / np.sqrt(head_size))
    for head_start in range(0, size, head_size):
        head_query = query[head_start : head_start + head_size]
        highest = float32(-np.inf)
        for position in range(length):
            weights[position] = scale * dot(head_query, cache[row, layer, position, head_start:])
            highest = max(highest, weights[position])
        total = float32(0)
        for position in range(length):
            weights[position] = exp(weights[position] - highest)
            total += weights[position]

        head_output = attended[head_start:]
        for column in range(head_size):
            head_output[column] = 0
        for position in range(length):
            value = cache[row, layer, position, size + head_start :]
            weight = weights[position] / total
            for column in range(head_size):
                head_output[column] += weight * value[column]


@inlined
def _add_and_normalize(tokens: np.ndarray, residuals: np.ndarray, norm: np.ndarray, count: int) -> None:
    """Add ``residuals`` to the first ``count`` of ``tokens``, and apply the layer norm ``norm`` [2, size] in place."""
    size = tokens.shape[1]
    weight = norm[0]
    bias = norm[1]
    for index in range(count):
        token = tokens[index]
        residual = residuals[index]
        mean = float32(0)
        for column in range(size):
            token[column] += residual[column]
            mean += token[column]
        mean /= float32(size)
        squares = float32(0)
        for column in range(size):
            squares += (token[column] - mean) * (token[column] - mean)
        scale = float32(1) / np.sqrt(squares / float32(size) + float32(_LAYER_NORM_EPSILON))
        for column in range(size):
            token[column] = (token[column] - mean) * scale * weight[column] + bias[column]
