"""Gives compiled code a *vector* of float32 numbers that lives in the processor's registers.

The compiler vectorises a simple loop by itself. But it cannot be told to keep several running sums in registers, which
is what makes a matrix product fast. Vectors have ``+``, ``*`` and ``>``, with each other and with a number. One may be
wider than a register, and then takes several.

Each function here is a few LLVM instructions, through Numba's public ``intrinsic``. That is a function which takes the
types of the arguments, and returns a signature with a function that emits the code. No index is checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from recbole_mindsim.core.jit import HAS_WIDE_VECTORS

LANES = 16 if HAS_WIDE_VECTORS else 8
"""A register holds this many floats."""

Vector = Any
"""This annotates a vector, which exists only in compiled code."""

_INT32 = ir.IntType(32)
_FLOAT_BYTES = 4


class _VectorType(types.Type):
    """Numba's type of a vector of ``width`` floats."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.in_llvm = ir.VectorType(ir.FloatType(), width)
        super().__init__(f"{width} floats")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """Tells Numba that a vector is one value of LLVM's."""

    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.in_llvm)


@intrinsic(prefer_literal=True)
def zeros(_: Any, width: Any) -> Any:
    """Return a vector of zeros. Its ``width`` has to be a constant."""
    vector_type = _VectorType(width.literal_value)
    return vector_type(width), lambda *_: vector_type.in_llvm(None)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, start: Any, width: Any) -> Any:
    """Return ``array[start : start + width]`` of a flat array as a vector.

    ``width`` is a constant, or another vector whose width is meant.
    """
    vector_type = width if isinstance(width, _VectorType) else _VectorType(width.literal_value)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _address(context, builder, array, values[0], values[1], vector_type)
        return builder.load(address, align=_FLOAT_BYTES)

    return vector_type(array, types.intp, width), emit


@intrinsic
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """Write ``vector`` into a flat array, from the index ``start`` on."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = _address(context, builder, array, values[0], values[1], vector)
        builder.store(values[2], address, align=_FLOAT_BYTES)

    return types.void(array, types.intp, vector), emit


@intrinsic
def store_past_cache(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """Do what ``store`` does, but straight to memory. The address must be a multiple of the vector's bytes.

    That leaves the processor's cache as it is, and spares reading what is about to be overwritten.
    """

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = _address(context, builder, array, values[0], values[1], vector)
        instruction = builder.store(values[2], address, align=_FLOAT_BYTES * vector.width)
        instruction.set_metadata("nontemporal", builder.module.add_metadata([_INT32(1)]))

    return types.void(array, types.intp, vector), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """Return the sum of a vector's entries."""
    return types.float32(vector), _reduction("fadd", ir.FloatType()(0))


@intrinsic
def highest(_: Any, vector: Any) -> Any:
    """Return the highest of a vector's entries."""
    return types.float32(vector), _reduction("fmax")


def _reduction(operation: str, *start: Any) -> Callable[..., Any]:
    """Return a function that emits LLVM's reduction of a vector by ``operation``, which may need a ``start``."""

    def emit(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        arguments = [*start, values[0]]
        function_type = ir.FunctionType(ir.FloatType(), [argument.type for argument in arguments])
        name = f"llvm.vector.reduce.{operation}.v{values[0].type.count}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)

    return emit


def _address(context: Any, builder: Any, array_type: Any, array: Any, start: Any, vector_type: Any) -> Any:
    """Emit the address of the vector that begins at ``array[start]``."""
    assert (array_type.dtype, array_type.ndim, array_type.layout) == (types.float32, 1, "C")
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [start]), vector_type.in_llvm.as_pointer())


def _by_entry(instruction: Callable[[Any, Any, Any], Any]) -> Any:
    """Return a compiled function of two operands that emits ``instruction(builder, first, second)``.

    One of the operands may be a number, which then stands for a vector that has it in every entry.
    """

    @intrinsic
    def operation(_: Any, first: Any, second: Any) -> Any:
        vector_type = first if isinstance(first, _VectorType) else second
        operand_types = [kind if kind == vector_type else types.float32 for kind in (first, second)]

        def emit(_context: Any, builder: Any, _: Any, values: Any) -> Any:
            return instruction(builder, *(_as_vector(builder, value, vector_type) for value in values))

        return vector_type(*operand_types), emit

    return operation


def _as_vector(builder: Any, value: Any, vector_type: _VectorType) -> Any:
    """Emit a vector that has the number ``value`` in every entry, unless ``value`` is a vector already."""
    if isinstance(value.type, ir.VectorType):
        return value
    in_first_entry = builder.insert_element(vector_type.in_llvm(ir.Undefined), value, _INT32(0))
    all_from_first = ir.VectorType(_INT32, vector_type.width)(None)
    return builder.shuffle_vector(in_first_entry, in_first_entry, all_from_first)


def _add_operator(symbol: Callable[[Any, Any], Any], operation: Any) -> None:
    """Make the operator ``symbol`` call ``operation`` when one of its operands is a vector."""

    @overload(symbol, inline="always")
    def for_vectors(first, second):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
        if isinstance(first, _VectorType) or isinstance(second, _VectorType):
            return lambda first, second: operation(first, second)
        return None


def _is_greater(builder: Any, first: Any, second: Any) -> Any:
    """Emit a vector that has 1 where ``first`` is greater than ``second``, and 0 elsewhere."""
    return builder.uitofp(builder.fcmp_ordered(">", first, second), first.type)


def _greater_of(builder: Any, first: Any, second: Any) -> Any:
    """Emit a vector that has the greater of the two in each entry."""
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


maximum = _by_entry(_greater_of)
_add = _by_entry(ir.IRBuilder.fadd)
_add_operator(operator.add, _add)
_add_operator(operator.iadd, _add)
_add_operator(operator.mul, _by_entry(ir.IRBuilder.fmul))
_add_operator(operator.gt, _by_entry(_is_greater))
