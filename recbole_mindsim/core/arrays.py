"""NumPy arrays in the form that compiled code takes."""

import math
from typing import Any

import numpy as np

CACHE_LINE_BYTES = 64


def aligned(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Return zeros that begin on a line of the processor's cache, so that no vector load straddles two lines."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE_BYTES
    return memory[start : start + size].view(dtype).reshape(shape)


def kernel_array(values: Any, dtype: Any) -> np.ndarray:
    """Return an aligned, contiguous and writeable copy of ``values``.

    Numba compiles a function anew for each kind of array, so compiled code is only ever given this kind.
    """
    array = aligned(np.shape(values), dtype)
    array[...] = values
    return array
