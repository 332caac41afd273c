"""NumPy arrays in the form that compiled code takes."""

import math
import mmap
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

CACHE_LINE_BYTES = 64
_FEWEST_LAZY_BYTES = 2**27
_MAP_NORESERVE = 0x4000
"""Without this flag, Linux refuses a mapping that is larger than its memory, however little of it is used. The module
``mmap`` names the flag only from Python 3.13."""


def aligned(
    shape: tuple[int, ...], dtype: Any = np.float32, allocate: Callable[..., np.ndarray] = np.zeros
) -> np.ndarray:
    """Return zeros that begin on a line of the processor's cache, so that no vector load straddles two lines.

    With ``np.empty`` as ``allocate``, the entries are left as they are.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = allocate(size + CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE_BYTES
    return memory[start : start + size].view(dtype).reshape(shape)


def lazy_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Return aligned float32 zeros, of which only the small pages that are written take memory.

    NumPy asks for huge pages for a large array, so that each write to an unused part of it would take 2 MiB. But the
    first write to each small page is slow, so an array that is too small to matter is allocated as usual.
    """
    size = math.prod(shape) * np.dtype(np.float32).itemsize
    if size < _FEWEST_LAZY_BYTES:
        return aligned(shape)
    if sys.platform == "linux":
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
    else:
        memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    return np.frombuffer(memory, np.float32).reshape(shape)


def kernel_array(values: Any, dtype: Any) -> np.ndarray:
    """Return an aligned, contiguous and writeable copy of ``values``.

    Numba compiles a function anew for each kind of array, so compiled code is only ever given this kind.
    """
    array = aligned(np.shape(values), dtype)
    array[...] = values
    return array
