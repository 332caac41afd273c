"""Hands a named tuple of arrays to compiled code as one pointer, by Numba's interface for new types.

Numba passes a tuple field by field, at every call. The step has over a hundred arrays, so for one user that took longer
than the work, and it doubled the code to compile.

The pointer leads to a flat list of 64-bit *words*. A number takes one word. An array takes one for its address, and one
for the length of each axis. A nested tuple takes the words of its fields.
"""

from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, lower_getattr_generic, models, register_model, unbox

from recbole_mindsim.core.storage import digest

_WORD = ir.IntType(64)


class Reference:
    """Stands for the named tuple ``fields`` in a call of compiled code, which reads the same attributes from it.

    It shares the tuple's arrays, and keeps them alive.
    """

    def __init__(self, fields: Any) -> None:
        """Flatten ``fields`` into words. Numba reads an argument's type from its attribute ``_numba_type_``."""
        self.fields = fields
        self._words = np.array(list(_words(fields)), np.int64)
        self.address = self._words.ctypes.data
        self._numba_type_ = _ReferenceType(numba.typeof(fields))

    def __reduce__(self) -> tuple[type, tuple[tuple]]:
        """Make a copy work out its addresses again, since its arrays lie elsewhere."""
        return Reference, (self.fields,)


def _words(value: Any) -> Iterator[int]:
    """Yield the words of a tuple, an array or a number."""
    if isinstance(value, tuple):
        for field in value:
            yield from _words(field)
    elif isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:
            raise ValueError("compiled code takes contiguous arrays")
        yield value.ctypes.data
        yield from value.shape
    elif isinstance(value, float | np.floating):
        yield int(np.float64(value).view(np.int64))
    else:
        yield int(value)


def _word_count(numba_type: Any) -> int:
    """Return how many words a value of this type takes."""
    if isinstance(numba_type, types.BaseTuple):
        return sum(map(_word_count, numba_type))
    return 1 + numba_type.ndim if isinstance(numba_type, types.Array) else 1


class _ReferenceType(types.Type):
    """Numba's type of a ``Reference`` to a named tuple of the type ``tuple_type``."""

    def __init__(self, tuple_type: Any) -> None:
        self.tuple_type = tuple_type
        super().__init__(f"reference to {tuple_type}")

    @property
    def mangling_args(self) -> tuple[str, tuple]:
        """A short name for the symbols of compiled functions, which would otherwise spell out all the fields."""
        return self.tuple_type.instance_class.__name__ + digest(str(self.tuple_type)), ()


@register_model(_ReferenceType)
class _PointerModel(models.PrimitiveModel):
    """Tells Numba that in compiled code a reference is a pointer to words."""

    def __init__(self, manager: Any, reference_type: Any) -> None:
        super().__init__(manager, reference_type, _WORD.as_pointer())


@unbox(_ReferenceType)
def _unbox(_: Any, reference: Any, unboxing: Any) -> Any:
    """Emit the code that turns a Python ``Reference`` into its pointer."""
    address = unboxing.pyapi.object_getattr_string(reference, "address")
    pointer = unboxing.builder.bitcast(unboxing.pyapi.long_as_voidptr(address), _WORD.as_pointer())
    unboxing.pyapi.decref(address)
    return NativeValue(pointer)


@infer_getattr
class _AttributeTypes(AttributeTemplate):
    """Tells Numba the type of each attribute of a reference. A nested named tuple is a reference again."""

    key = _ReferenceType

    def generic_resolve(self, reference_type: Any, name: str) -> Any:
        tuple_type = reference_type.tuple_type
        field_type = tuple_type[tuple_type.fields.index(name)]
        return _ReferenceType(field_type) if isinstance(field_type, types.BaseNamedTuple) else field_type


@lower_getattr_generic(_ReferenceType)
def _load_attribute(context: Any, builder: Any, reference_type: Any, pointer: Any, name: str) -> Any:
    """Emit the code that reads the attribute ``name`` of a reference."""
    tuple_type = reference_type.tuple_type
    index = tuple_type.fields.index(name)
    offset = sum(map(_word_count, tuple_type.types[:index]))
    return _load(context, builder, tuple_type[index], builder.gep(pointer, [_WORD(offset)]))


def _load(context: Any, builder: Any, numba_type: Any, pointer: Any) -> Any:
    """Emit the code that builds a value of ``numba_type`` from the words at ``pointer``."""

    def load_word(index: int, llvm_type: Any = _WORD) -> Any:
        value = builder.load(builder.bitcast(builder.gep(pointer, [_WORD(index)]), llvm_type.as_pointer()))
        # No store changes a word, so the load can be moved out of a loop, which can then be vectorised.
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if isinstance(numba_type, types.BaseNamedTuple):
        return pointer  # A nested tuple is a reference again, to the first of its words.
    if not isinstance(numba_type, types.Array):
        stored_type = types.float64 if isinstance(numba_type, types.Float) else types.int64
        return context.cast(
            builder, load_word(0, context.get_value_type(stored_type)), stored_type, numba_type
        )

    element_type = context.get_data_type(numba_type.dtype)
    shape = [load_word(1 + axis) for axis in range(numba_type.ndim)]
    strides = [_WORD(context.get_abi_sizeof(element_type))]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(numba_type)(context, builder)
    data = load_word(0, element_type.as_pointer())
    # ``meminfo`` is Numba's record of who owns the memory. There is none, since the ``Reference`` keeps it alive.
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()
