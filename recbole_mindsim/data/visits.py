"""A log as each user lived it: impressions in order, grouped into visits."""

from dataclasses import dataclass
from typing import Self

import numpy as np

VISIT_GAP = 1800
"""A visit ends after this many seconds without an impression."""


@dataclass(frozen=True, eq=False)
class Timeline:
    """Some impressions by user and then by time, watched until ``end``."""

    rows: np.ndarray  # where each stands among those that it was made from
    user: np.ndarray  # numbered from 0
    time: np.ndarray
    wait: np.ndarray  # seconds until the user's next impression or, without one, until the end
    has_next: np.ndarray
    visit: np.ndarray  # numbered from 0, over all users
    place: np.ndarray  # in the visit, from 1

    @classmethod
    def of(cls, user: np.ndarray, time: np.ndarray, end: float) -> Self:
        rows = np.lexsort((time, user))
        user, time = np.unique(user[rows], return_inverse=True)[1], time[rows]
        has_next = np.append(user[1:] == user[:-1], False)
        wait = np.where(has_next, np.roll(time, -1), end) - time
        begins = np.roll(~has_next | (wait >= VISIT_GAP), 1)
        visit = np.cumsum(begins) - 1
        return cls(
            rows, user, time, wait, has_next, visit, np.arange(len(rows)) - np.flatnonzero(begins)[visit] + 1
        )

    @property
    def stayed(self) -> np.ndarray:
        return self.has_next & (self.wait < VISIT_GAP)

    @property
    def returned(self) -> np.ndarray:
        """Whether each is the last of a visit after which the user was seen again."""
        return self.has_next & (self.wait >= VISIT_GAP)

    @property
    def is_decided(self) -> np.ndarray:
        """Whether the log goes on for long enough to tell if the user stayed."""
        return self.has_next | (self.wait >= VISIT_GAP)


def earlier_sums(groups: np.ndarray, times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each entry, the sum of the ``values`` [entries, ...] of its group at strictly earlier ``times``."""
    starts = groups.astype(np.int64) * len(times)
    keys = starts + np.unique(times, return_inverse=True)[1]
    order = np.argsort(keys, kind="stable")
    running = np.concatenate(
        [np.zeros_like(values[:1], float), np.cumsum(values[order], axis=0, dtype=float)]
    )
    return np.asarray(
        running[np.searchsorted(keys[order], keys)] - running[np.searchsorted(keys[order], starts)]
    )
