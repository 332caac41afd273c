"""Random numbers that depend only on a key, such as a reader and the number of their visit.

A reader then meets the same chances under every recommender. The true gains are paired, and need far fewer plays.
"""

import numpy as np

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


def subkeys(keys: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return an unrelated 64-bit key for each pair of a key and a number, by the generator SplitMix64."""
    bits = keys + (numbers.astype(np.uint64) + 1) * _INCREMENT
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


class Draws:
    """A stream of random numbers for each of ``keys``. Every call takes the next numbers of all the streams."""

    def __init__(self, keys: np.ndarray) -> None:
        self._keys = keys
        self._taken = 0

    def uniforms(self, count: int) -> np.ndarray:
        """Return [keys, count] numbers strictly between 0 and 1."""
        bits = subkeys(self._keys[:, None], np.arange(self._taken, self._taken + count))
        self._taken += count
        return ((bits >> 12) + 0.5) / 2**52

    def uniform(self) -> np.ndarray:
        """Return one number strictly between 0 and 1 for each key."""
        return self.uniforms(1)[:, 0]

    def exponential(self) -> np.ndarray:
        """Return one exponentially distributed number with a mean of 1 for each key."""
        return -np.log(self.uniform())
