"""Lists of different lengths, held as one flat array with offsets."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import scipy


def positions(lengths: np.ndarray) -> np.ndarray:
    """0, 1, ... within each list: lengths [2, 3] give [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def windows(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """``values[start : start + length]`` as rows, padded with zeros on the right to at least one column."""
    inside = np.arange(lengths.max(initial=1)) < lengths[:, None]
    rows = np.zeros(inside.shape + values.shape[1:], values.dtype)
    rows[inside] = values[np.repeat(starts, lengths) + positions(lengths)]
    return rows


def length_groups(lengths: np.ndarray, size: int) -> list[np.ndarray]:
    """Groups of at most ``size`` lists of like length, fewer where they are long, so that memory stays level."""
    order = np.argsort(lengths, kind="stable")
    group = (np.cumsum(np.maximum(lengths[order], 32)) - 1) // (32 * size)
    return np.split(order, np.flatnonzero(np.diff(group)) + 1) if len(order) else []


@dataclass(frozen=True, eq=False)
class Ragged:
    """List ``i`` is ``values[offsets[i] : offsets[i + 1]]``."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray) -> Self:
        return cls(values, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    @classmethod
    def from_padded(cls, matrix: np.ndarray) -> Self:
        """The rows of ``matrix`` without their zeros, wherever those stand."""
        return cls.from_lengths(matrix[matrix > 0], np.count_nonzero(matrix, axis=1))

    @classmethod
    def grouped(cls, owners: np.ndarray, values: np.ndarray, count: int = 0) -> Self:
        """At least ``count`` lists, with each value in the one that ``owners`` says, and in the same order."""
        return cls.from_lengths(
            values[np.argsort(owners, kind="stable")], np.bincount(owners, minlength=count)
        )

    @classmethod
    def concatenate(cls, parts: "list[Ragged]") -> Self:
        values = np.concatenate([part.values for part in parts])
        return cls.from_lengths(values, np.concatenate([part.lengths for part in parts]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def owners(self) -> np.ndarray:
        """The list that each value is in."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    def places(self, rows: np.ndarray) -> np.ndarray:
        """Where in ``values`` the lists ``rows`` lie."""
        return np.repeat(self.offsets[rows], self.lengths[rows]) + positions(self.lengths[rows])

    def like(self, values: np.ndarray) -> "Ragged":
        """Other values in lists of the same lengths."""
        return Ragged(values, self.offsets)

    def where(self, keep: np.ndarray) -> "Ragged":
        """The same lists with only the values where ``keep`` is true."""
        kept = np.flatnonzero(keep)
        return Ragged(self.values[kept], np.searchsorted(kept, self.offsets))

    def take(self, rows: np.ndarray, last: int | None = None) -> "Ragged":
        """The lists ``rows``, each cut to its ``last`` values."""
        lengths = self.lengths[rows] if last is None else np.minimum(self.lengths[rows], last)
        taken = Ragged.from_lengths(np.empty(lengths.sum(), self.values.dtype), lengths)
        step = 1 << 16  # bounds the 64-bit index arrays, which for a whole log would take gigabytes
        for start in range(0, len(rows), step):
            some = lengths[start : start + step]
            index = np.repeat(self.offsets[rows[start : start + step] + 1] - some, some) + positions(some)
            taken.values[taken.offsets[start] :][: len(index)] = self.values[index]
        return taken

    def padded(self, rows: np.ndarray, last: int | None = None) -> np.ndarray:
        """As ``take``, in a matrix padded with zeros."""
        lengths = self.lengths[rows] if last is None else np.minimum(self.lengths[rows], last)
        return windows(self.values, self.offsets[rows + 1] - lengths, lengths)

    def fixed_width(self, width: int) -> np.ndarray:
        """[lists, width]: the last values of each list, padded with zeros."""
        matrix = np.zeros((len(self), width), self.values.dtype)
        if width:
            latest = self.padded(np.arange(len(self)), width)
            matrix[:, : latest.shape[1]] = latest
        return matrix

    def order(self, keys: np.ndarray) -> np.ndarray:
        """The places in ``values`` that sort each list by its ``keys``. Ties keep their order."""
        order, owners = np.empty(len(keys), np.int64), self.owners()
        step = 256  # small sorts stay in the processor's cache, so the time is linear in the log's size
        for start, end in pairwise([*self.offsets[::step], len(keys)]):
            order[start:end] = start + np.lexsort((keys[start:end], owners[start:end]))
        return order

    def sorted_by(self, keys: np.ndarray) -> "Ragged":
        """Each list in the order of its values' ``keys``."""
        return self.like(self.values[self.order(keys)])

    def sums(self) -> np.ndarray:
        return np.bincount(self.owners(), self.values, len(self))

    def means(self, table: np.ndarray) -> np.ndarray:
        """[lists, size]: the mean of each list's rows of ``table``, or zeros for an empty one."""
        shares = (1 / self.lengths[self.owners()]).astype(np.float32)
        return np.asarray(
            scipy.sparse.csr_array((shares, self.values, self.offsets), (len(self), len(table))) @ table
        )
