"""Asks the processor to fetch memory that compiled code will soon need, while it works on something else.

Numba has no function for this, so it is one LLVM instruction, through Numba's public ``intrinsic``. It changes no
result. Without it, a step of 1,024 users takes 17% longer on a Zen 5.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from recbole_mindsim.core.arrays import CACHE_LINE_BYTES
from recbole_mindsim.core.jit import inlined

_INT32 = ir.IntType(32)
_BYTE_POINTER = ir.IntType(8).as_pointer()
_FOR_READING = _INT32(0)
_INTO_ALL_CACHES = _INT32(3)
_OF_DATA = _INT32(1)


def _emit_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    """Emit the instruction that fetches the cache line at a byte offset into an array."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    address = builder.gep(builder.bitcast(array.data, _BYTE_POINTER), [arguments[1]])
    function_type = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER, _INT32, _INT32, _INT32])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, [address, _FOR_READING, _INTO_ALL_CACHES, _OF_DATA])


@intrinsic
def _prefetch_line(_: Any, array: Any, byte_offset: Any) -> Any:
    """Give Numba the function's signature and the generator of its code, as ``intrinsic`` requires."""
    return types.void(array, types.intp), _emit_prefetch


@inlined
def prefetch(array: np.ndarray) -> None:
    """Begin to fetch all of a contiguous ``array``."""
    byte_count = array.size * array.itemsize
    for byte_offset in range(0, byte_count, CACHE_LINE_BYTES):
        _prefetch_line(array, byte_offset)
    _prefetch_line(array, byte_count - 1)  # the array need not begin on a line


@inlined
def prefetch_entry(array: np.ndarray, index: int) -> None:
    """Begin to fetch ``array[index]``, of a contiguous ``array`` with one axis."""
    _prefetch_line(array, index * array.itemsize)
