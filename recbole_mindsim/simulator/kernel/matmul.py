"""Multiplies a few tokens with a small matrix, where a BLAS would spend most of its time on getting ready.

A block of the result stays in vector registers while the inputs stream past. Numba cannot be told to do that, so the
block is written in LLVM's terms, through Numba's public ``intrinsic``. ``multiply`` takes each sum in one order, so a
token's result does not depend on its batch.
"""

from functools import reduce
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from recbole_mindsim.core.jit import HAS_WIDE_VECTORS, subroutine

_LANES = 16 if HAS_WIDE_VECTORS else 8
"""A vector register holds this many floats."""
PANEL = (4 if HAS_WIDE_VECTORS else 2) * _LANES
"""Outputs are computed this many at a time, so an array that takes them is padded to a multiple of it."""
NARROW_PANEL = 2 * _LANES
"""This is for the response networks, whose layers would fill only half of a wide panel."""
_REGISTER = ir.VectorType(ir.FloatType(), _LANES)


def packed(weight: Tensor, bias: Tensor, panel: int = PANEL) -> Tensor:
    """Return a linear layer's ``weight`` [outputs, inputs] as [panels, inputs + 1, panel], with the bias last."""
    matrix = torch.nn.functional.pad(torch.cat([weight.T, bias[None]]), (0, -len(bias) % panel))
    return matrix.unflatten(1, (-1, panel)).transpose(0, 1).contiguous()


def _block_product(row_count: int, panel_width: int, partial_sums: int = 1) -> Any:
    """Return a compiled function that multiplies ``row_count`` rows of the inputs with one panel of the weights.

    That function takes the inputs, the packed weights, the outputs, the first row, and the number of the panel.
    With several ``partial_sums``, the inputs are added to them in turn, so that no addition waits for the one before.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        """Emit the function's LLVM instructions. Every call of ``builder`` adds one."""
        inputs, weights, outputs = (
            context.make_array(array_type)(context, builder, value)
            for array_type, value in zip(signature.args[:3], arguments[:3], strict=True)
        )
        first_row, panel = arguments[3:]
        integer = context.get_value_type(types.intp)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_REGISTER, [_REGISTER] * 3), f"llvm.fmuladd.v{_LANES}f32"
        )

        def address(array: Any, row: Any, column: Any) -> Any:
            """Return a pointer to an entry of ``array``. For the weights, ``row`` counts on from panel to panel."""
            width = (
                integer(panel_width) if array is weights else cgutils.unpack_tuple(builder, array.shape)[-1]
            )
            return builder.gep(array.data, [builder.add(builder.mul(row, width), column)])

        def register_addresses(array: Any, row: Any, first_column: Any) -> list[Any]:
            """Return pointers to the registers that cover one panel's width of ``row``, from ``first_column`` on."""
            columns = [builder.add(first_column, integer(start)) for start in range(0, panel_width, _LANES)]
            return [
                builder.bitcast(address(array, row, column), _REGISTER.as_pointer()) for column in columns
            ]

        def load_weights(row: Any) -> list[Any]:
            """Load one row of a panel of the weights into registers."""
            return [
                builder.load(pointer, align=4) for pointer in register_addresses(weights, row, integer(0))
            ]

        def broadcast(value: Any) -> Any:
            """Return a register with ``value`` in every lane."""
            in_first_lane = builder.insert_element(_REGISTER(ir.Undefined), value, ir.IntType(32)(0))
            all_from_first = ir.VectorType(ir.IntType(32), _LANES)(None)
            return builder.shuffle_vector(in_first_lane, in_first_lane, all_from_first)

        rows_per_panel = cgutils.unpack_tuple(builder, weights.shape)[1]
        panel_start = builder.mul(panel, rows_per_panel)
        input_size = builder.sub(rows_per_panel, integer(1))
        bias = load_weights(builder.add(panel_start, input_size))
        zeros = [_REGISTER(None)] * len(bias)
        rows = [builder.add(first_row, integer(offset)) for offset in range(row_count)]
        # A block has a list of registers for each row. The first block starts from the bias, and the others from 0.
        blocks = [
            [[cgutils.alloca_once_value(builder, part) for part in start] for _ in rows]
            for start in [bias] + [zeros] * (partial_sums - 1)
        ]

        def add_input(column: Any, block: list[list[Any]]) -> None:
            """Add to ``block`` what one column of the inputs contributes."""
            weight_parts = load_weights(builder.add(panel_start, column))
            for row, sums in zip(rows, block, strict=True):
                factor = broadcast(builder.load(address(inputs, row, column)))
                for total, part in zip(sums, weight_parts, strict=True):
                    builder.store(builder.call(multiply_add, [factor, part, builder.load(total)]), total)

        left_over = builder.urem(input_size, integer(partial_sums))
        with cgutils.for_range(builder, left_over) as loop:
            add_input(loop.index, blocks[0])
        with cgutils.for_range_slice(builder, left_over, input_size, integer(partial_sums)) as (column, _):
            for offset, block in enumerate(blocks):
                add_input(builder.add(column, integer(offset)), block)

        first_output = builder.mul(panel, integer(panel_width))
        for index, row in enumerate(rows):
            for part, pointer in enumerate(register_addresses(outputs, row, first_output)):
                total = reduce(builder.fadd, [builder.load(block[index][part]) for block in blocks])
                builder.store(total, pointer, align=4)

    @intrinsic
    def block_product(_: Any, inputs: Any, weights: Any, outputs: Any, first_row: Any, panel: Any) -> Any:
        """Give Numba the function's signature and the generator of its code, as ``intrinsic`` requires."""
        return types.void(inputs, weights, outputs, types.intp, types.intp), generate

    return block_product


_six_rows = _block_product(6, PANEL)
_two_rows = _block_product(2, PANEL)
_one_row = _block_product(1, PANEL)
_five_narrow_rows = _block_product(5, NARROW_PANEL)
_one_narrow_row = _block_product(1, NARROW_PANEL, partial_sums=4)


@subroutine
def multiply(inputs: np.ndarray, weights: np.ndarray, outputs: np.ndarray, count: int) -> None:
    """Pass the first ``count`` rows of ``inputs`` through a ``packed`` layer. All arrays are contiguous float32."""
    for panel in range(len(weights)):
        for row in range(0, count - 5, 6):
            _six_rows(inputs, weights, outputs, row, panel)
        for row in range(count - count % 6, count - 1, 2):
            _two_rows(inputs, weights, outputs, row, panel)
        if count % 2:
            _one_row(inputs, weights, outputs, count - 1, panel)


@subroutine
def multiply_narrow(inputs: np.ndarray, weights: np.ndarray, outputs: np.ndarray, count: int) -> None:
    """Do what ``multiply`` does, for a layer that is packed in panels of ``NARROW_PANEL``."""
    for panel in range(len(weights)):
        for row in range(0, count - 4, 5):
            _five_narrow_rows(inputs, weights, outputs, row, panel)
        for row in range(count - count % 5, count):
            _one_narrow_row(inputs, weights, outputs, row, panel)
