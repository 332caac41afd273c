"""Random draws that are functions of what they are for, and not of how many draws came before.

Each draw has a 64-bit *key*. Keys form a tree: the seed, the reader, the episode, the step, and the draw's purpose.
So two policies meet the same random numbers, whatever either of them has shown before.
"""

import numpy as np
from numba import float32, int32, uint32, uint64

from recbole_mindsim.core.jit import compiled, inlined
from recbole_mindsim.core.maths import log

# These are the purposes of the draws. Each is the number of a child of an episode's key or of a step's key.
USER = 0
EPISODE_LENGTH = 1
MOMENT = 2
POOL = 3
WAITING_TIMES = 4
SHUFFLE = 5
CLICK_OR_STOP = 6
WHICH_CLICK = 7
LEAVING = 8
EPISODE_START = 9
FIRST_VISIT = 10
READING_NOISE = 11
STAYING = 12
BROWSING = 13
RETURNING = 14
REPLICATION = 15
FIRST_STEP = 100
"""The keys of an episode's steps are numbered from here, past the purposes."""

_GOLDEN_RATIO_BITS = 0x9E3779B97F4A7C15


@inlined
def child_key(key: int, number: int) -> int:
    """Return the child ``number`` of ``key``, by SplitMix64 (Steele et al., 2014)."""
    bits = uint64(key) + (uint64(number) + uint64(1)) * uint64(_GOLDEN_RATIO_BITS)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return bits ^ (bits >> uint64(31))


@inlined
def uniform(key: int, number: int) -> float:
    """Return the draw ``number`` of ``key`` as a uniform number strictly between 0 and 1."""
    return (np.int64(child_key(key, number) >> uint64(12)) + 0.5) * 2.0**-52


@inlined
def exponential(key: int, number: int) -> float:
    """Return the draw ``number`` of ``key`` as an exponential number with a mean of 1.

    It hashes in 32 bits and keeps 23 of them, so that a loop of such draws can be vectorised.
    """
    bits = uint32(uint32(key) + uint32(uint32(number) * uint32(_GOLDEN_RATIO_BITS >> 32)))
    bits = uint32(uint32(bits ^ (bits >> uint32(16))) * uint32(0x21F0AAAD))
    bits = uint32(uint32(bits ^ (bits >> uint32(15)) ^ uint32(key >> uint64(32))) * uint32(0x735A2D97))
    bits = uint32(bits ^ (bits >> uint32(15)))
    return -log((float32(int32(bits >> uint32(9))) + float32(0.5)) * float32(2.0**-23))


@compiled
def fill_exponentials(keys: np.ndarray, purpose: int, numbers: np.ndarray, draws: np.ndarray) -> None:
    """Fill ``draws`` [keys, numbers] with the exponential draws ``numbers`` that each key has for this ``purpose``."""
    for row in range(len(keys)):
        key = child_key(keys[row], purpose)
        for column in range(len(numbers)):
            draws[row, column] = exponential(key, numbers[column])


@compiled
def fill_reader_keys(seed: int, keys: np.ndarray) -> None:
    """Fill ``keys`` with the key of the reader in each row."""
    for row in range(len(keys)):
        keys[row] = child_key(seed, row)
