"""Functions for compiled code, written so that the compiler can vectorise loops over them."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import float32, int32, intp, types, uint32, uint64, void
from numba.core import cgutils
from numba.extending import intrinsic

from recbole_mindsim.core.jit import inlined


@inlined
def log(value: float) -> float:
    """Of a positive float32, to its precision."""
    bits = int32(np.float32(value).view(np.int32))
    power = int32(int32(bits - int32(0x3F3504F3)) >> int32(23))  # leaves a mantissa between 0.71 and 1.41
    mantissa = np.int32(bits - int32(power << int32(23))).view(np.float32)
    ratio = (mantissa - float32(1)) / (mantissa + float32(1))
    square = ratio * ratio
    series = float32(2) + square * (float32(2 / 3) + square * (float32(2 / 5) + square * float32(2 / 7)))
    return float32(power) * float32(0.6931471805599453) + ratio * series


@inlined
def exp(value: float) -> float:
    """Of a float32 that is at most 0, to its precision. It is 0 below -80."""
    inside = max(float32(value), float32(-80))
    power = np.floor(inside * float32(1.4426950408889634) + float32(0.5))
    rest = inside - power * float32(0.6931471805599453)
    series = float32(1 / 24) + rest * (float32(1 / 120) + rest * float32(1 / 720))
    series = float32(1) + rest * (
        float32(1) + rest * (float32(0.5) + rest * (float32(1 / 6) + rest * series))
    )
    result = series * np.int32(int32(int32(power) + int32(127)) << int32(23)).view(np.float32)
    return result if value > float32(-80) else float32(0)


@inlined
def gelu(value: float) -> float:
    """With the error function of Abramowitz and Stegun's 7.1.28."""
    x = min(abs(value) * float32(0.7071067811865476), float32(6))
    high = float32(0.0001520143) + x * (float32(0.0002765672) + x * float32(0.0000430638))
    base = float32(1) + x * (
        float32(0.0705230784) + x * (float32(0.0422820123) + x * (float32(0.0092705272) + x * high))
    )
    for _ in range(4):
        base *= base
    return max(value, float32(0)) - float32(0.5) * abs(value) / base


@intrinsic
def _dot_of_blocks(_: Any, first: Any, second: Any, blocks: Any) -> Any:
    """Over so many ``blocks`` of 16. The compiler's own loop spends longer on getting ready than on so short a sum."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), 16)
        arrays = (
            context.make_array(*own)(context, builder, value)
            for *own, value in zip(signature.args, arguments[:2], strict=False)
        )
        starts = [builder.bitcast(own.data, vector.as_pointer()) for own in arrays]
        total = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, arguments[2]) as loop:
            factors = (builder.load(builder.gep(start, [loop.index]), align=4) for start in starts)
            builder.store(builder.fadd(builder.load(total), builder.fmul(*factors)), total)
        add_up = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(vector.element, [vector.element, vector]),
            "llvm.vector.reduce.fadd.v16f32",
        )
        return builder.call(add_up, [vector.element(0), builder.load(total)], fastmath=("reassoc", "nsz"))

    return float32(first, second, intp), generate


@inlined
def dot(first: np.ndarray, second: np.ndarray) -> float:
    """Of two contiguous float32 arrays, over the length of ``first``."""
    total, index = _dot_of_blocks(first, second, len(first) >> 4), len(first) & -16
    while index < len(first):
        total, index = total + first[index] * second[index], index + 1
    return total


@inlined
def copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for index in range(count):
        target[index] = source[index]


@intrinsic
def _four_dots_of_blocks(_: Any, vector: Any, table: Any, rows: Any, blocks: Any) -> Any:
    """As ``_dot_of_blocks``. The four sums are folded into one register, which costs little more than one of them."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.VectorType(ir.FloatType(), 16)
        vector, table = (
            context.make_array(signature.args[at])(context, builder, arguments[at]) for at in (0, 1)
        )
        width = cgutils.unpack_tuple(builder, table.shape)[1]
        rows = (
            builder.gep(table.data, [builder.mul(row, width)])
            for row in cgutils.unpack_tuple(builder, arguments[2])
        )
        starts = [builder.bitcast(start, wide.as_pointer()) for start in (vector.data, *rows)]
        totals = [cgutils.alloca_once_value(builder, wide(None)) for _ in range(4)]
        with cgutils.for_range(builder, arguments[3]) as loop:
            factor, *others = (builder.load(builder.gep(start, [loop.index]), align=4) for start in starts)
            for total, other in zip(totals, others, strict=True):
                product = builder.fmul(factor, other, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)

        def folded(first: Any, second: Any, run: int, length: int) -> Any:
            """Of the two registers end to end, each run of lanes plus the next."""
            lanes = [at + at // run * run for at in range(length)]
            masks = (
                ir.VectorType(ir.IntType(32), length)([at + shift for at in lanes]) for shift in (0, run)
            )
            return builder.fadd(*(builder.shuffle_vector(first, second, mask) for mask in masks))

        sums = [builder.load(total) for total in totals]
        fours = folded(folded(*sums[:2], 8, 16), folded(*sums[2:], 8, 16), 4, 16)  # type: ignore[call-arg]
        pairs = folded(fours, fours, 2, 8)
        ones = folded(pairs, pairs, 1, 4)
        results = [builder.extract_element(ones, ir.IntType(32)(at)) for at in range(4)]
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(float32, 4)(vector, table, types.UniTuple(intp, 4), intp), generate


@inlined
def dots(vector: np.ndarray, table: np.ndarray, rows: np.ndarray, results: np.ndarray) -> None:
    """``dot`` of ``vector`` with each of the ``rows`` of ``table``."""
    size, last = table.shape[1], uint64(max(len(rows) - 1, 0))
    for first in range(0, len(rows), 4):
        a, b, c, d = (
            uint64(first),
            min(uint64(first + 1), last),
            min(uint64(first + 2), last),
            min(uint64(first + 3), last),
        )
        four = (intp(rows[a]), intp(rows[b]), intp(rows[c]), intp(rows[d]))
        sums = _four_dots_of_blocks(vector, table, four, size >> 4)
        results[d], results[c], results[b], results[a] = sums[3], sums[2], sums[1], sums[0]
    for column in range(size & -16, size):
        for index in range(len(rows)):
            results[index] += vector[column] * table[uint32(rows[index]), column]


@intrinsic
def prefetch(_: Any, array: Any) -> Any:
    """Ask the processor to load a contiguous ``array`` into its cache, and go on without waiting."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values, byte, number = (
            context.make_array(array)(context, builder, arguments[0]),
            ir.IntType(8),
            ir.IntType(32),
        )
        start, size = (
            builder.bitcast(values.data, byte.as_pointer()),
            builder.mul(values.nitems, values.itemsize),
        )
        kind = ir.FunctionType(ir.VoidType(), [start.type, number, number, number])
        load = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        with cgutils.for_range_slice(builder, size.type(0), size, size.type(64)) as (offset, _):
            builder.call(load, [builder.gep(start, [offset]), number(0), number(2), number(1)])

    return void(array), generate
