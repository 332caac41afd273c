"""Hands a named tuple of arrays to compiled code as one pointer.

Numba passes a tuple field by field, at every call. The step has over a hundred arrays, so for one user that took longer
than the work, and it doubled the code to compile.
"""

from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, models, register_model, unbox

from recbole_mindsim.core.storage import digest

_WORD = ir.IntType(64)


class Reference:
    """Compiled code reads its attributes as those of ``fields``, whose arrays it shares and keeps alive."""

    def __init__(self, fields: tuple) -> None:
        self.fields, self._words = fields, np.array(list(_words(fields)), np.int64)
        self.address, self._numba_type_ = self._words.ctypes.data, _ReferenceType(numba.typeof(fields))

    def __reduce__(self) -> tuple[type, tuple[tuple]]:
        """A copy's arrays lie elsewhere."""
        return Reference, (self.fields,)


def _words(value: Any) -> Iterator[int]:
    if isinstance(value, tuple):
        for part in value:
            yield from _words(part)
    elif isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:
            raise ValueError("compiled code takes contiguous arrays")
        yield from (value.ctypes.data, *value.shape)
    else:
        yield int(np.float64(value).view(np.int64) if isinstance(value, float | np.floating) else value)


def _word_count(kind: Any) -> int:
    return sum(map(_word_count, kind)) if isinstance(kind, types.BaseTuple) else 1 + getattr(kind, "ndim", 0)


class _ReferenceType(types.Type):
    def __init__(self, fields: Any) -> None:
        self.fields = fields
        super().__init__(f"reference to {fields}")

    @property
    def mangling_args(self) -> tuple[str, tuple]:
        """Or each function's symbol would spell out all the fields."""
        return self.fields.instance_class.__name__ + digest(str(self.fields)), ()


@register_model(_ReferenceType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@unbox(_ReferenceType)
def _unbox(_: Any, reference: Any, unboxing: Any) -> Any:
    address = unboxing.pyapi.object_getattr_string(reference, "address")
    pointer = unboxing.builder.bitcast(unboxing.pyapi.long_as_voidptr(address), _WORD.as_pointer())
    unboxing.pyapi.decref(address)
    return NativeValue(pointer)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = _ReferenceType

    def generic_resolve(self, kind: Any, name: str) -> Any:
        field = kind.fields[kind.fields.fields.index(name)]
        return _ReferenceType(field) if isinstance(field, types.BaseNamedTuple) else field


@lower_getattr_generic(_ReferenceType)
def _attribute(context: Any, builder: Any, kind: Any, pointer: Any, name: str) -> Any:
    index = kind.fields.fields.index(name)
    offset = sum(map(_word_count, kind.fields.types[:index]))
    return _load(context, builder, kind.fields[index], builder.gep(pointer, [_WORD(offset)]))


def _load(context: Any, builder: Any, kind: Any, pointer: Any) -> Any:
    def word(index: int, as_type: Any = _WORD) -> Any:
        value = builder.load(builder.bitcast(builder.gep(pointer, [_WORD(index)]), as_type.as_pointer()))
        # No store changes it, so it can leave a loop, which can then be vectorised.
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if isinstance(kind, types.BaseNamedTuple):
        return pointer
    if isinstance(kind, types.BaseTuple):  # of numbers
        parts = [
            _load(context, builder, own, builder.gep(pointer, [_WORD(at)])) for at, own in enumerate(kind)
        ]
        return context.make_tuple(builder, kind, parts)
    if not isinstance(kind, types.Array):
        stored = types.float64 if isinstance(kind, types.Float) else types.int64
        return context.cast(builder, word(0, context.get_value_type(stored)), stored, kind)
    array, shape = context.make_array(kind)(context, builder), [word(1 + axis) for axis in range(kind.ndim)]
    strides = [_WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    data = word(0, context.get_data_type(kind.dtype).as_pointer())
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()
