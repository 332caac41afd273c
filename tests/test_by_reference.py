import copy
import gc
from typing import NamedTuple

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recbole_mindsim.core import jit
from recbole_mindsim.core.by_reference import Reference


class Inner(NamedTuple):
    table: np.ndarray
    flag: bool


class Outer(NamedTuple):
    count: int
    inner: Inner
    number: float
    records: np.ndarray
    small: np.float32


@numba.njit
def read_and_write(outer):
    table = outer.inner.table
    outer.records[0].total += table.sum() + 1
    return outer.count, table.shape, table.strides, outer.inner.flag, outer.number, outer.small


def outer(count=1, shape=(2, 3, 4), flag=True, number=0.5):
    table = np.arange(np.prod(shape), dtype=np.uint16).reshape(shape)
    records = np.zeros(1, [("flag", bool), ("total", float)])
    return Outer(count, Inner(table, flag), number, records, np.float32(number))


@given(
    st.integers(-(2**63), 2**63 - 1),
    st.tuples(*[st.integers(2, 5)] * 3),
    st.booleans(),
    st.floats(allow_nan=False, width=32),
)
def test_compiled_code_sees_the_same_by_reference_as_by_value(count, shape, flag, number):
    first, second = (outer(count, shape, flag, number) for _ in range(2))
    assert read_and_write(Reference(first)) == read_and_write(second)
    assert first.records == second.records


def test_a_copy_writes_into_its_own_arrays():
    first = Reference(outer())
    read_and_write(second := copy.deepcopy(first))
    assert (first.fields.records["total"][0], second.fields.records["total"][0]) == (0, 277)


def test_an_array_with_gaps_is_refused():
    with pytest.raises(ValueError, match="contiguous"):
        Reference(Inner(np.zeros(4)[::2], True))


def test_compiling_leaves_the_garbage_collector_on_even_when_it_fails():
    with pytest.raises(numba.TypingError):
        jit.compiled(lambda number: number.missing)(1)
    assert gc.isenabled()
