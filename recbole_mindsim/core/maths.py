"""Functions for compiled code, written so that the compiler can vectorise loops over them.

``inlined`` compiles a function with Numba, and inlines it into its compiled callers. Python cannot call it.
"""

import numpy as np
from numba import float32, int32, uint32

from recbole_mindsim.core.jit import inlined
from recbole_mindsim.core.simd import load, total

MOST_LANES = 16
"""No vector register holds more floats than this."""
_DOT_BLOCK = 64
"""``dots`` keeps this many entries of its vector in registers."""
_LOG_2 = 0.6931471805599453
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_BITS_OF_SQRT_HALF = 0x3F3504F3
_LOWEST_EXPONENT = -80


@inlined
def whole_registers(count: int) -> int:
    """Round ``count`` up to whole vector registers. A loop of that length does no number on its own, and is faster."""
    return (count + MOST_LANES - 1) & -MOST_LANES


@inlined
def log(value: float) -> float:
    """Return the logarithm of a positive float32, to its precision.

    The value is split into a power of 2 and a mantissa between 0.71 and 1.41, for which a short series is enough.
    """
    bits = int32(np.float32(value).view(np.int32))
    power = int32(int32(bits - int32(_BITS_OF_SQRT_HALF)) >> int32(_MANTISSA_BITS))
    mantissa = np.int32(bits - int32(power << int32(_MANTISSA_BITS))).view(np.float32)
    ratio = (mantissa - float32(1)) / (mantissa + float32(1))  # the logarithm is twice its inverse tanh
    square = ratio * ratio
    series = float32(2) + square * (float32(2 / 3) + square * (float32(2 / 5) + square * float32(2 / 7)))
    return float32(power) * float32(_LOG_2) + ratio * series


@inlined
def exp(value: float) -> float:
    """Return the exponential of a float32 that is at most 0, to its precision. It is 0 below -80.

    The result is a power of 2, which is built from its bits, times a Taylor series for the small remainder.
    """
    clipped = max(float32(value), float32(_LOWEST_EXPONENT))
    power = np.floor(clipped * float32(1 / _LOG_2) + float32(0.5))
    rest = clipped - power * float32(_LOG_2)
    high_terms = float32(1 / 24) + rest * (float32(1 / 120) + rest * float32(1 / 720))
    series = float32(1) + rest * (
        float32(1) + rest * (float32(0.5) + rest * (float32(1 / 6) + rest * high_terms))
    )
    power_bits = np.int32(int32(int32(power) + int32(_EXPONENT_BIAS)) << int32(_MANTISSA_BITS))
    result = series * power_bits.view(np.float32)
    return result if value > float32(_LOWEST_EXPONENT) else float32(0)


@inlined
def softplus(value: float) -> float:
    """Return log(1 + exp(value)) for a float32."""
    return max(value, float32(0)) + log(float32(1) + exp(-abs(value)))


@inlined
def gelu(value: float) -> float:
    """Return the GELU of a float32. The error function is formula 7.1.28 of Abramowitz and Stegun."""
    x = min(abs(value) * float32(0.5**0.5), float32(6))
    high_terms = float32(0.0001520143) + x * (float32(0.0002765672) + x * float32(0.0000430638))
    polynomial = float32(1) + x * (
        float32(0.0705230784) + x * (float32(0.0422820123) + x * (float32(0.0092705272) + x * high_terms))
    )
    for _ in range(4):  # this raises it to the power of 16, which gives 1 / erfc(x)
        polynomial *= polynomial
    return max(value, float32(0)) - float32(0.5) * abs(value) / polynomial


@inlined
def dot(first: np.ndarray, second: np.ndarray) -> float:
    """Return the dot product of two float32 arrays, over the length of ``first``."""
    product = float32(0)
    for index in range(len(first)):
        product += first[index] * second[index]
    return product


@inlined
def dots(vector: np.ndarray, table: np.ndarray, rows: np.ndarray, results: np.ndarray) -> None:
    """Write the dot product of ``vector`` with each of the ``rows`` of ``table`` to ``results``."""
    size = table.shape[1]
    in_blocks = size - size % _DOT_BLOCK
    for index in range(len(rows)):
        results[index] = 0
    for start in range(0, in_blocks, _DOT_BLOCK):
        block = load(vector, start, _DOT_BLOCK)
        for index in range(len(rows)):
            # Numba tests a signed index for being negative, and an unsigned one saves that test.
            results[index] += total(block * load(table[uint32(rows[index])], start, _DOT_BLOCK))
    if in_blocks < size:
        for index in range(len(rows)):
            results[index] += dot(table[uint32(rows[index]), in_blocks:], vector[in_blocks:])


@inlined
def copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    """Copy the first ``count`` entries. Assigning to a slice would allocate, in case the two overlap."""
    for index in range(count):
        target[index] = source[index]
