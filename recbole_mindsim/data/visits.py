"""Puts every user's impressions in order of time, and groups them into visits."""

from dataclasses import dataclass
from typing import Self

import numpy as np

VISIT_GAP = 1800
"""A visit ends after this many seconds without an impression."""


@dataclass(frozen=True, eq=False)
class Timeline:
    """Impressions sorted by user and then by time. Every array has one entry per impression."""

    rows: np.ndarray  # its index in the arrays that ``of`` was given
    user: np.ndarray  # numbered from 0
    time: np.ndarray
    wait: np.ndarray  # seconds until the user's next impression or, without one, until observation ends
    has_next: np.ndarray  # whether the user has a later impression
    visit: np.ndarray  # numbered from 0, over all users
    place: np.ndarray  # its number within the visit, from 1

    @classmethod
    def of(cls, user: np.ndarray, time: np.ndarray, end: float) -> Self:
        """Sort impressions by their ``user`` and ``time``. The users were observed until the time ``end``."""
        rows = np.lexsort((time, user))
        _, user = np.unique(user[rows], return_inverse=True)
        time = time[rows]
        has_next = np.append(user[1:] == user[:-1], False)
        wait = np.where(has_next, np.roll(time, -1), end) - time
        ends_visit = ~has_next | (wait >= VISIT_GAP)
        begins_visit = np.roll(ends_visit, 1)
        visit = np.cumsum(begins_visit) - 1
        visit_starts = np.flatnonzero(begins_visit)
        number_in_visit = np.arange(len(rows)) - visit_starts[visit] + 1
        return cls(rows, user, time, wait, has_next, visit, number_in_visit)

    @property
    def stayed(self) -> np.ndarray:
        """Whether the user had another impression in the same visit."""
        return self.has_next & (self.wait < VISIT_GAP)

    @property
    def returned(self) -> np.ndarray:
        """Whether the impression is the last of a visit after which the user was seen again."""
        return self.has_next & (self.wait >= VISIT_GAP)

    @property
    def is_decided(self) -> np.ndarray:
        """Whether the log continues long enough after the impression to tell if the user stayed."""
        return self.has_next | (self.wait >= VISIT_GAP)


def earlier_sums(groups: np.ndarray, times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return, for every entry, the sum of the ``values`` in its group that have strictly earlier ``times``.

    ``groups`` and ``times`` are [entries]. ``values`` and the result are [entries, ...].
    """
    # One integer key per entry sorts the entries by group and then by time.
    group_start_keys = groups.astype(np.int64) * len(times)
    _, time_ranks = np.unique(times, return_inverse=True)
    keys = group_start_keys + time_ranks
    order = np.argsort(keys, kind="stable")
    sorted_keys = keys[order]
    leading_zero = np.zeros_like(values[:1], float)
    running_sums = np.concatenate([leading_zero, np.cumsum(values[order], axis=0, dtype=float)])
    sums_before_entry = running_sums[np.searchsorted(sorted_keys, keys)]
    sums_before_group = running_sums[np.searchsorted(sorted_keys, group_start_keys)]
    return np.asarray(sums_before_entry - sums_before_group)
