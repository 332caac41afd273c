"""The causal transformer, one token at a time for a tile of users. ``users.kv_cache`` is its form for torch."""

import numpy as np
from numba import float32

from recbole_mindsim.core.jit import helper, subroutine
from recbole_mindsim.core.maths import copy, dot, exp, gelu
from recbole_mindsim.simulator.kernel.layout import Network, Work
from recbole_mindsim.simulator.kernel.matmul import multiply


@subroutine
def feed(network: Network, work: Work, rows: np.ndarray, places: np.ndarray, count: int) -> None:
    """Replace the first ``count`` of ``work.tokens`` by the outputs. Each follows ``places`` tokens of its user."""
    tokens, mixed, other, wide = work.tokens, work.first, work.second, work.wide
    size, layers, attends = tokens.shape[1], len(network.norms), False
    for index in range(count if layers else 0):
        token, position = tokens[index], network.positions[min(places[index], len(network.positions) - 1)]
        for column in range(size):
            token[column] += position[column]
        attends |= places[index] > 0
    for layer in range(layers):
        multiply(tokens, network.key_value[layer], wide, count)
        if attends:  # a first token attends to itself alone, and needs no query
            multiply(tokens, network.query[layer], other, count)
        for index in range(count):
            copy(wide[index], network.cache[places[index], rows[index], layer], 2 * size)
            if places[index]:
                _attend(
                    network.cache,
                    rows[index],
                    layer,
                    places[index] + 1,
                    network.heads,
                    other[index],
                    mixed[index],
                    work.floats[0],
                )
            else:
                copy(wide[index, size:], mixed[index], size)
        multiply(mixed, network.merge[layer], other, count)
        _add_and_norm(tokens, other, network.norms[layer, 0], network.norms[layer, 1], count)
        multiply(tokens, network.widen[layer], wide, count)
        for index in range(count):
            values = wide[index]
            for column in range(4 * size):
                values[column] = gelu(values[column])
        multiply(wide, network.narrow[layer], other, count)
        _add_and_norm(tokens, other, network.norms[layer, 2], network.norms[layer, 3], count)
        work.products[0] += count * (11 + attends) * size * size


@helper
def _attend(
    cache: np.ndarray,
    row: int,
    layer: int,
    length: int,
    heads: int,
    query: np.ndarray,
    mixed: np.ndarray,
    weights: np.ndarray,
) -> None:
    size = cache.shape[3] // 2
    width = size // heads
    scale = float32(1 / np.sqrt(width))
    for first in range(0, size, width):
        own, result, top, total = query[first : first + width], mixed[first:], float32(-np.inf), float32(0)
        for place in range(length):
            weights[place] = scale * dot(own, cache[place, row, layer, first:])
            top = max(top, weights[place])
        for place in range(length):
            weights[place] = exp(weights[place] - top)
            total += weights[place]
        for column in range(width):
            result[column] = 0
        for place in range(length):
            values, weight = cache[place, row, layer, size + first :], weights[place] / total
            for column in range(width):
                result[column] += weight * values[column]


@helper
def _add_and_norm(
    tokens: np.ndarray, added: np.ndarray, weight: np.ndarray, bias: np.ndarray, count: int
) -> None:
    size = tokens.shape[1]
    for index in range(count):
        token, other, mean, variance = tokens[index], added[index], float32(0), float32(0)
        for column in range(size):
            token[column] += other[column]
            mean += token[column]
        mean /= float32(size)
        for column in range(size):
            variance += (token[column] - mean) * (token[column] - mean)
        scale = float32(1) / np.sqrt(variance / float32(size) + float32(1e-5))
        for column in range(size):
            token[column] = (token[column] - mean) * scale * weight[column] + bias[column]
