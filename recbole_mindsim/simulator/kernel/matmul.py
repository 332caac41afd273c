"""Products of a few tokens with a small matrix, for which a BLAS spends most of its time on getting ready.

A block of the result stays in vector registers while the inputs stream past. Numba cannot be told to do that, so the
block is written in LLVM's own terms. Each sum is taken in one order, so a token's result does not depend on its batch.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from recbole_mindsim.core.jit import HAS_WIDE_VECTORS, subroutine

_LANES, _VECTORS = (16, 4) if HAS_WIDE_VECTORS else (8, 2)
PANEL = _LANES * _VECTORS
"""Outputs are computed this many at a time, so an array that takes them is padded to a multiple."""
NARROW_PANEL = 2 * _LANES
"""For the response networks, whose layers would fill only half of a wide panel."""


def packed(weight: Tensor, bias: Tensor, panel: int = PANEL) -> Tensor:
    """[panels, inputs + 1, panel], from a linear layer's ``weight`` [outputs, inputs]. The bias comes last."""
    matrix = torch.nn.functional.pad(torch.cat([weight.T, bias[None]]), (0, -len(bias) % panel))
    return matrix.unflatten(1, (-1, panel)).transpose(0, 1).contiguous()


def _block(rows: int, panel_width: int) -> Any:
    """A function that multiplies so many ``rows`` of the inputs, from ``row`` on, with one panel."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        inputs, weights, outputs = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:3], arguments[:3], strict=True)
        )
        (row, panel), number = arguments[3:], context.get_value_type(types.intp)
        vector = ir.VectorType(ir.FloatType(), _LANES)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{_LANES}f32"
        )

        def at(array: Any, line: Any, column: Any) -> Any:
            width = (
                cgutils.unpack_tuple(builder, array.shape)[-1]
                if array is not weights
                else number(panel_width)
            )
            return builder.gep(array.data, [builder.add(builder.mul(line, width), column)])

        def vectors(array: Any, line: Any, first: Any) -> list[Any]:
            columns = (builder.add(first, number(part * _LANES)) for part in range(panel_width // _LANES))
            return [builder.bitcast(at(array, line, column), vector.as_pointer()) for column in columns]

        depth = cgutils.unpack_tuple(builder, weights.shape)[1]
        top, size = builder.mul(panel, depth), builder.sub(depth, number(1))
        bias = [builder.load(own, align=4) for own in vectors(weights, builder.add(top, size), number(0))]
        sums = {
            builder.add(row, number(each)): [cgutils.alloca_once_value(builder, own) for own in bias]
            for each in range(rows)
        }
        with cgutils.for_range(builder, size) as loop:
            factors = [
                builder.load(own, align=4)
                for own in vectors(weights, builder.add(top, loop.index), number(0))
            ]
            for line, totals in sums.items():
                one = builder.insert_element(
                    vector(ir.Undefined), builder.load(at(inputs, line, loop.index)), ir.IntType(32)(0)
                )
                everywhere = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), _LANES)(None))
                for total, factor in zip(totals, factors, strict=True):
                    builder.store(
                        builder.call(multiply_add, [everywhere, factor, builder.load(total)]), total
                    )
        for line, totals in sums.items():
            for total, place in zip(
                totals, vectors(outputs, line, builder.mul(panel, number(panel_width))), strict=True
            ):
                builder.store(builder.load(total), place, align=4)

    @intrinsic
    def block(_: Any, inputs: Any, weights: Any, outputs: Any, row: Any, panel: Any) -> Any:
        return types.void(inputs, weights, outputs, types.intp, types.intp), generate

    return block


_six_rows, _two_rows, _one_row = _block(6, PANEL), _block(2, PANEL), _block(1, PANEL)
_five_narrow_rows, _one_narrow_row = _block(5, NARROW_PANEL), _block(1, NARROW_PANEL)


@subroutine
def multiply(inputs: np.ndarray, weights: np.ndarray, outputs: np.ndarray, count: int) -> None:
    """The first ``count`` rows of ``inputs`` through a ``packed`` layer. All arrays are contiguous float32."""
    for panel in range(len(weights)):
        for row in range(0, count - 5, 6):
            _six_rows(inputs, weights, outputs, row, panel)
        for row in range(count - count % 6, count - 1, 2):
            _two_rows(inputs, weights, outputs, row, panel)
        if count % 2:
            _one_row(inputs, weights, outputs, count - 1, panel)


@subroutine
def multiply_narrow(inputs: np.ndarray, weights: np.ndarray, outputs: np.ndarray, count: int) -> None:
    """As ``multiply``, for a layer that is packed in narrow panels."""
    for panel in range(len(weights)):
        for row in range(0, count - 4, 5):
            _five_narrow_rows(inputs, weights, outputs, row, panel)
        for row in range(count - count % 5, count):
            _one_narrow_row(inputs, weights, outputs, row, panel)
