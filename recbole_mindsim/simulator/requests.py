"""When a split's logged readers came, and what they did. The site starts from this, and a live test is sized by it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recbole_mindsim.data.log import DAY, HOUR, Log
from recbole_mindsim.data.ragged import Ragged

_MAX_KEPT_READERS = 20_000
_STORED_NAMES = (
    "request_times",
    "request_offsets",
    "request_clicks",
    "request_seconds",
    "earlier_values",
    "earlier_offsets",
)


@dataclass(frozen=True, eq=False)
class LoggedRequests:
    """A *request* is a logged impression without its articles. This is personal data."""

    times: Ragged  # for each reader, the times of their requests in rising order
    clicks: np.ndarray  # the number of clicks on each of ``times.values``
    seconds: np.ndarray  # the reading time of those clicks
    earlier: Ragged  # for each reader, the articles that they clicked last in the log before the split

    @classmethod
    def of(cls, log: Log, rows: np.ndarray, readers: np.ndarray, max_earlier_clicks: int) -> Self:
        """Return the requests that ``readers`` made among the impressions ``rows``.

        ``readers`` are the log's reader numbers. Each also keeps their last ``max_earlier_clicks`` clicked articles
        from before the first of ``rows``.
        """
        earlier_rows = np.flatnonzero(log.time < log.time[rows].min())
        earlier_rows = earlier_rows[np.argsort(log.time[earlier_rows], kind="stable")]
        clicks = log.clicks.take(earlier_rows)
        earlier_clicks = Ragged.grouped(
            log.reader[earlier_rows][clicks.owners()], clicks.values, len(log.histories)
        )

        rows = rows[np.argsort(log.time[rows], kind="stable")]
        rows_by_reader = Ragged.grouped(log.reader[rows], rows).take(readers)
        seconds = np.zeros(len(rows_by_reader.values))
        if log.seconds is not None:
            by_candidate = log.seconds.take(rows_by_reader.values)
            seconds = by_candidate.like(np.nan_to_num(by_candidate.values)).sums()
        return cls(
            times=rows_by_reader.like(log.time[rows_by_reader.values]),
            clicks=log.clicks.lengths[rows_by_reader.values].astype(np.int32),
            seconds=seconds.astype(np.float32),
            earlier=earlier_clicks.take(readers, max_earlier_clicks),
        )

    @classmethod
    def read(cls, arrays: dict[str, np.ndarray], prefix: str) -> Self | None:
        """Return the requests that ``arrays`` hold under ``prefix``, or None if there are none."""
        if f"{prefix}request_times" not in arrays:
            return None
        times, offsets, clicks, seconds, *earlier = (arrays[prefix + name] for name in _STORED_NAMES)
        return cls(Ragged(times, offsets), clicks, seconds, Ragged(*earlier))

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Return the arrays to store, by their names after ``prefix``."""
        values = (
            self.times.values,
            self.times.offsets,
            self.clicks,
            self.seconds,
            self.earlier.values,
            self.earlier.offsets,
        )
        return {prefix + name: array for name, array in zip(_STORED_NAMES, values, strict=True)}

    @property
    def begin(self) -> float:
        """The time of the first request."""
        return float(self.times.values.min())

    @property
    def days(self) -> int:
        """The number of days that the requests reach into. Up to an hour past a whole day does not count as another."""
        return max(1, int(np.ceil((np.ptp(self.times.values) - HOUR) / DAY)))

    @property
    def whole_days(self) -> int:
        """The number of days that the requests cover fully. The last request may come up to an hour early."""
        return int((np.ptp(self.times.values) + HOUR) // DAY)

    def totals(self, figure: str, days: float) -> np.ndarray:
        """Return the total "clicks" or "seconds" in the first ``days``, for each reader who came in them."""
        is_in_days = self.times.values < self.begin + days * DAY
        readers = self.times.owners()
        has_come = np.bincount(readers, is_in_days) > 0
        return np.bincount(readers, np.where(is_in_days, getattr(self, figure), 0))[has_come]


def kept_readers(log: Log, rows: np.ndarray) -> np.ndarray:
    """Return the numbers of a random sample of the readers of the impressions ``rows``, for a simulator to keep.

    The sample and its order are the same at every call. The caller stores these readers' histories, requests and habits
    in this order, so that a row means the same reader in each.
    """
    return np.random.default_rng(0).permutation(np.unique(log.reader[rows]))[:_MAX_KEPT_READERS]
