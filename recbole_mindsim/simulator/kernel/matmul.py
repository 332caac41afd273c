"""Multiplies a few tokens with a small matrix, where a BLAS would spend most of its time on getting ready.

A layer's outputs are cut into *panels*. The sums of one panel for several rows stay in the processor's registers while
the inputs stream past, so each weight is loaded once for all those rows.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.core.jit import HAS_WIDE_VECTORS, inlined, subroutine
from recbole_mindsim.core.simd import LANES, Vector, load, store, zeros

PANEL = (4 if HAS_WIDE_VECTORS else 2) * LANES
"""Outputs are computed this many at a time, so an array that takes them is padded to a multiple of it."""
NARROW_PANEL = 2 * LANES
"""This is for the response networks, whose layers would fill only half of a wide panel."""


def packed(weight: Tensor, bias: Tensor, panel: int = PANEL) -> Tensor:
    """Return a linear layer's ``weight`` [outputs, inputs] as [panels, inputs + 1, panel], with the bias last."""
    matrix = torch.nn.functional.pad(torch.cat([weight.T, bias[None]]), (0, -len(bias) % panel))
    return matrix.unflatten(1, (-1, panel)).transpose(0, 1).contiguous()


@subroutine
def multiply(inputs: np.ndarray, weights: np.ndarray, outputs: np.ndarray, count: int) -> None:
    """Pass the first ``count`` rows of ``inputs`` through a ``packed`` layer. All arrays are contiguous float32.

    Each sum is taken in one order, so a token's result does not depend on its batch.
    """
    columns = range(weights.shape[1] - 1)
    for panel in range(len(weights)):
        bias = load(weights[panel, -1], 0, PANEL)
        for row in range(0, count - 4, 5):
            for offset, sums in enumerate(_five_rows(inputs, row, columns, weights[panel], bias)):
                store(outputs[row + offset], panel * PANEL, sums)
        for row in range(count - count % 5, count):
            sums = bias
            for column in columns:
                sums += inputs[row, column] * load(weights[panel, column], 0, PANEL)
            store(outputs[row], panel * PANEL, sums)


@subroutine
def multiply_narrow(
    inputs: np.ndarray, columns: Iterable[int], weights: np.ndarray, outputs: np.ndarray, count: int
) -> None:
    """Do what ``multiply`` does, for a layer that is packed in panels of ``NARROW_PANEL``.

    Only the ``columns`` of the inputs are read, which are a range or an array. The others count as 0.
    """
    for panel in range(len(weights)):
        bias = load(weights[panel, -1], 0, NARROW_PANEL)
        for row in range(0, count - 4, 5):
            for offset, sums in enumerate(_five_rows(inputs, row, columns, weights[panel], bias)):
                store(outputs[row + offset], panel * NARROW_PANEL, sums)
        for row in range(count - count % 5, count):
            store(
                outputs[row],
                panel * NARROW_PANEL,
                bias + _one_narrow_row(inputs[row], columns, weights[panel]),
            )


@inlined
def _five_rows(
    inputs: np.ndarray, row: int, columns: Iterable[int], weights: np.ndarray, bias: Vector
) -> tuple[Vector, ...]:
    """Return one panel's outputs for the five rows of ``inputs`` from ``row`` on. ``weights`` are that panel's."""
    first = second = third = fourth = fifth = bias
    for column in columns:
        column_weights = load(weights[column], 0, bias)
        first += inputs[row, column] * column_weights
        second += inputs[row + 1, column] * column_weights
        third += inputs[row + 2, column] * column_weights
        fourth += inputs[row + 3, column] * column_weights
        fifth += inputs[row + 4, column] * column_weights
    return first, second, third, fourth, fifth


@inlined
def _one_narrow_row(inputs: np.ndarray, columns: Iterable[int], weights: np.ndarray) -> Vector:
    """Return one narrow panel's outputs for one row of ``inputs``, without the bias.

    Four partial sums take turns, so that no addition has to wait for the one before it.
    """
    first = second = third = fourth = zeros(NARROW_PANEL)
    for column in columns:
        first += inputs[column] * load(weights[column], 0, NARROW_PANEL)
        first, second, third, fourth = second, third, fourth, first
    return first + second + third + fourth
