"""Holds lists of different lengths as one flat array with offsets."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import scipy

_NOMINAL_LENGTH = 32
"""``length_groups`` budgets this many values for a list, and counts a shorter list as this long."""
_TAKE_CHUNK_LISTS = 1 << 16
"""Working in chunks bounds the 64-bit index arrays, which for a whole log would take gigabytes."""
_SORT_CHUNK_LISTS = 256
"""Small sorts stay in the processor's cache, so the total time is linear in the log's size."""


def positions(lengths: np.ndarray) -> np.ndarray:
    """Return every value's position within its list: lengths [2, 3] give [0, 1, 0, 1, 2]."""
    starts = np.cumsum(lengths) - lengths
    return np.arange(lengths.sum()) - np.repeat(starts, lengths)


def windows(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the slices ``values[start : start + length]`` as the rows of a matrix.

    The rows are padded with zeros on the right, and have at least one column.
    """
    is_filled = np.arange(lengths.max(initial=1)) < lengths[:, None]
    rows = np.zeros(is_filled.shape + values.shape[1:], values.dtype)
    rows[is_filled] = values[np.repeat(starts, lengths) + positions(lengths)]
    return rows


def length_groups(lengths: np.ndarray, size: int) -> list[np.ndarray]:
    """Divide lists into groups of similar length, and return the indices of every group's lists.

    A group has at most ``size`` lists. It has fewer if they are long, so that all groups need similar memory.
    """
    order = np.argsort(lengths, kind="stable")
    if not len(order):
        return []
    running_cost = np.cumsum(np.maximum(lengths[order], _NOMINAL_LENGTH))
    group_numbers = (running_cost - 1) // (_NOMINAL_LENGTH * size)
    return np.split(order, np.flatnonzero(np.diff(group_numbers)) + 1)


@dataclass(frozen=True, eq=False)
class Ragged:
    """A sequence of lists, in which list ``i`` is ``values[offsets[i] : offsets[i + 1]]``."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray) -> Self:
        """Cut ``values`` into consecutive lists of these ``lengths``."""
        return cls(values, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    @classmethod
    def from_padded(cls, matrix: np.ndarray) -> Self:
        """Make a list of every row of ``matrix``, without its zeros, wherever in the row they are."""
        return cls.from_lengths(matrix[matrix > 0], np.count_nonzero(matrix, axis=1))

    @classmethod
    def grouped(cls, owners: np.ndarray, values: np.ndarray, count: int = 0) -> Self:
        """Put ``values[i]`` into list ``owners[i]``, keeping their order. There are at least ``count`` lists."""
        order = np.argsort(owners, kind="stable")
        return cls.from_lengths(values[order], np.bincount(owners, minlength=count))

    @classmethod
    def concatenate(cls, parts: "list[Ragged]") -> Self:
        """Return the lists of all ``parts``, one part after another."""
        values = np.concatenate([part.values for part in parts])
        return cls.from_lengths(values, np.concatenate([part.lengths for part in parts]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @cached_property
    def lengths(self) -> np.ndarray:
        """The number of values in every list."""
        return np.diff(self.offsets)

    def owners(self) -> np.ndarray:
        """Return, for every value, the index of the list that it is in."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    def places(self, rows: np.ndarray) -> np.ndarray:
        """Return the indices into ``values`` of everything in the lists ``rows``."""
        return np.repeat(self.offsets[rows], self.lengths[rows]) + positions(self.lengths[rows])

    def like(self, values: np.ndarray) -> "Ragged":
        """Cut other ``values`` into lists of the same lengths as these."""
        return Ragged(values, self.offsets)

    def where(self, keep: np.ndarray) -> "Ragged":
        """Return the same lists with only the values for which ``keep`` [values] is true."""
        kept = np.flatnonzero(keep)
        return Ragged(self.values[kept], np.searchsorted(kept, self.offsets))

    def take(self, rows: np.ndarray, last: int | None = None) -> "Ragged":
        """Return the lists ``rows``. With ``last``, a list keeps only that many values from its end."""
        lengths = self._capped_lengths(rows, last)
        taken = Ragged.from_lengths(np.empty(lengths.sum(), self.values.dtype), lengths)
        for first_list in range(0, len(rows), _TAKE_CHUNK_LISTS):
            chunk = slice(first_list, first_list + _TAKE_CHUNK_LISTS)
            chunk_lengths = lengths[chunk]
            source_starts = self.offsets[rows[chunk] + 1] - chunk_lengths
            source_indices = np.repeat(source_starts, chunk_lengths) + positions(chunk_lengths)
            target_start = taken.offsets[first_list]
            taken.values[target_start : target_start + len(source_indices)] = self.values[source_indices]
        return taken

    def padded(self, rows: np.ndarray, last: int | None = None) -> np.ndarray:
        """Return the lists that ``take`` would, as a matrix that is padded with zeros on the right."""
        lengths = self._capped_lengths(rows, last)
        return windows(self.values, self.offsets[rows + 1] - lengths, lengths)

    def _capped_lengths(self, rows: np.ndarray, cap: int | None) -> np.ndarray:
        """Return the lengths of the lists ``rows``, limited to ``cap`` unless that is None."""
        return self.lengths[rows] if cap is None else np.minimum(self.lengths[rows], cap)

    def fixed_width(self, width: int) -> np.ndarray:
        """Return the last ``width`` values of every list as a matrix [lists, width], padded with zeros."""
        matrix = np.zeros((len(self), width), self.values.dtype)
        if width:
            latest = self.padded(np.arange(len(self)), width)
            matrix[:, : latest.shape[1]] = latest
        return matrix

    def order(self, keys: np.ndarray) -> np.ndarray:
        """Return the indices into ``values`` that sort every list by ``keys`` [values]. Ties keep their order."""
        order = np.empty(len(keys), np.int64)
        owners = self.owners()
        for start, end in pairwise([*self.offsets[::_SORT_CHUNK_LISTS], len(keys)]):
            order[start:end] = start + np.lexsort((keys[start:end], owners[start:end]))
        return order

    def sorted_by(self, keys: np.ndarray) -> "Ragged":
        """Return the same lists, with the values of every one in ascending order of ``keys`` [values]."""
        return self.like(self.values[self.order(keys)])

    def sums(self) -> np.ndarray:
        """Return the sum of every list."""
        return np.bincount(self.owners(), self.values, len(self))

    def means(self, table: np.ndarray) -> np.ndarray:
        """Average, for every list, the rows of ``table`` [rows, size] that its values index.

        The result is [lists, size], with zeros for an empty list.
        """
        weights = (1 / self.lengths[self.owners()]).astype(np.float32)
        averaging = scipy.sparse.csr_array((weights, self.values, self.offsets), (len(self), len(table)))
        return np.asarray(averaging @ table)
