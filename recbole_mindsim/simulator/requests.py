"""When a split's logged readers came, and what they did. The site starts from this, and a live test is sized by it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recbole_mindsim.data.log import DAY, HOUR, Log
from recbole_mindsim.data.ragged import Ragged

_STORED = (
    "request_times",
    "request_offsets",
    "request_clicks",
    "request_seconds",
    "earlier_values",
    "earlier_offsets",
)


@dataclass(frozen=True, eq=False)
class LoggedRequests:
    times: Ragged  # for each reader, rising
    clicks: np.ndarray  # like ``times.values``
    seconds: np.ndarray
    earlier: Ragged  # for each reader, their latest clicks in the log before the split

    @classmethod
    def of(cls, log: Log, rows: np.ndarray, readers: np.ndarray, most_earlier: int) -> Self:
        """Of the impressions ``rows``, those of ``readers``."""
        before = np.flatnonzero(log.time < log.time[rows].min())
        before = before[np.argsort(log.time[before], kind="stable")]
        clicks = log.clicks.take(before)
        earlier = Ragged.grouped(log.reader[before][clicks.owners()], clicks.values, len(log.histories))
        rows = rows[np.argsort(log.time[rows], kind="stable")]
        own = Ragged.grouped(log.reader[rows], rows).take(readers)
        seconds = np.zeros(len(own.values))
        if log.seconds is not None:
            logged = log.seconds.take(own.values)
            seconds = logged.like(np.nan_to_num(logged.values)).sums()
        return cls(
            own.like(log.time[own.values]),
            log.clicks.lengths[own.values].astype(np.int32),
            seconds.astype(np.float32),
            earlier.take(readers, most_earlier),
        )

    @classmethod
    def read(cls, arrays: dict[str, np.ndarray], prefix: str) -> Self | None:
        if prefix + _STORED[0] not in arrays:
            return None
        times, offsets, clicks, seconds, *earlier = (arrays[prefix + name] for name in _STORED)
        return cls(Ragged(times, offsets), clicks, seconds, Ragged(*earlier))

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        values = (
            self.times.values,
            self.times.offsets,
            self.clicks,
            self.seconds,
            self.earlier.values,
            self.earlier.offsets,
        )
        return {prefix + name: value for name, value in zip(_STORED, values, strict=True)}

    @property
    def begin(self) -> float:
        return float(self.times.values.min())

    @property
    def days(self) -> int:
        """The number of days that the requests reach into. Up to an hour of stragglers begins no new day."""
        return max(1, int(np.ceil((np.ptp(self.times.values) - HOUR) / DAY)))

    @property
    def whole_days(self) -> int:
        """The number of days that the requests cover fully. The last request may come up to an hour early."""
        return int((np.ptp(self.times.values) + HOUR) // DAY)

    def totals(self, figure: str, days: float) -> np.ndarray:
        """The ``"clicks"`` or ``"seconds"`` of each reader who came in the first ``days``."""
        early, reader = self.times.values < self.begin + days * DAY, self.times.owners()
        return np.bincount(reader, getattr(self, figure) * early)[np.bincount(reader, early) > 0]


def kept_readers(log: Log, rows: np.ndarray) -> np.ndarray:
    """Those readers of the impressions ``rows`` whom a simulator keeps, in its order."""
    return np.random.default_rng(0).permutation(np.unique(log.reader[rows]))[:20_000]
