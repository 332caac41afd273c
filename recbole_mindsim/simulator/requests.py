"""When a period's logged readers came, and what they did. The site starts from this, and a live test is sized by it."""

import json
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from recbole_mindsim.data.attributes import Coder, json_as_array
from recbole_mindsim.data.log import DAY, HOUR, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.splits import Split, last_busy_day

_MAX_KEPT_READERS = 20_000
_MAX_SITE_DAYS = 28
"""A site plays at most this many of the log's real days."""
_STRAY_DAY_SHARE = 0.01
"""A day with less than this share of the busiest day's impressions is too thin to learn from."""
_STORED_NAMES = (
    "request_times",
    "request_offsets",
    "request_clicks",
    "request_seconds",
    "earlier_values",
    "earlier_offsets",
    "logged_users",
    "logged_readers",
    "kept_share",
)


@dataclass(frozen=True, eq=False)
class LoggedRequests:
    """A *request* is a logged impression without its articles. This is personal data."""

    times: Ragged  # for each reader, the times of their requests in rising order
    clicks: np.ndarray  # the number of clicks on each of ``times.values``
    seconds: np.ndarray  # the reading time of those clicks
    earlier: Ragged  # for each reader, their last clicked articles before the period and the kept slates
    users: np.ndarray  # for each reader, the log's number of their user
    readers: np.ndarray  # and the log's number of the reader, who is that user with one history
    kept_share: np.ndarray  # [1]: the share of the period's readers who are kept here
    attributes: pa.Table | None = None  # the user's attributes at each of ``times.values``

    @classmethod
    def of(
        cls, log: Log, rows: np.ndarray, readers: np.ndarray, max_earlier_clicks: int, slates_start: float
    ) -> Self:
        """Return the requests that ``readers`` made among the impressions ``rows``.

        ``readers`` are the log's reader numbers. Each also keeps their last ``max_earlier_clicks`` clicked articles
        from before the first of ``rows``, and before the time ``slates_start`` from which whole slates are kept.
        """
        earlier_rows = np.flatnonzero(log.time < min(log.time[rows].min(), slates_start))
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
            users=log.reader_user[readers],
            readers=readers,
            kept_share=np.array([len(readers) / len(np.unique(log.reader[rows]))]),
            attributes=None
            if log.user_attributes is None
            else log.user_attributes.take(rows_by_reader.values),
        )

    @classmethod
    def read(cls, arrays: dict[str, np.ndarray], prefix: str) -> Self | None:
        """Return the requests that ``arrays`` hold under ``prefix``, or None if there are none."""
        if f"{prefix}request_times" not in arrays:
            return None
        times, offsets, clicks, seconds, earlier, earlier_offsets, *rest = (
            arrays[prefix + name] for name in _STORED_NAMES
        )
        requests = cls(Ragged(times, offsets), clicks, seconds, Ragged(earlier, earlier_offsets), *rest)
        if f"{prefix}request_attributes" not in arrays:
            return requests
        values_by_name = json.loads(arrays[f"{prefix}attribute_values"].tobytes())
        columns = zip(values_by_name.items(), arrays[f"{prefix}request_attributes"], strict=True)
        attributes = {
            name: pa.array(values, pa.string()).take(indices) for (name, values), indices in columns
        }
        return replace(requests, attributes=pa.table(attributes))

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Return the arrays to store, by their names after ``prefix``."""
        values = (
            self.times.values,
            self.times.offsets,
            self.clicks,
            self.seconds,
            self.earlier.values,
            self.earlier.offsets,
            self.users,
            self.readers,
            self.kept_share,
        )
        arrays = dict(zip(_STORED_NAMES, values, strict=True))
        if self.attributes is not None:
            # Each attribute is stored as its distinct values, and each request's index into them.
            columns = {
                name: self.attributes[name].combine_chunks().dictionary_encode()
                for name in self.attributes.column_names
            }
            arrays["attribute_values"] = json_as_array(
                {name: column.dictionary.to_pylist() for name, column in columns.items()}
            )
            arrays["request_attributes"] = np.array([column.indices for column in columns.values()], np.int32)
        return {prefix + name: array for name, array in arrays.items()}

    def first_codes(self, coder: Coder) -> np.ndarray:
        """Return the codes [readers, codes] of the attributes that each reader had at their first request."""
        first_rows = None if self.attributes is None else self.attributes.take(self.times.offsets[:-1])
        return coder.codes(first_rows, len(self.times))

    @property
    def begin(self) -> float:
        """The time of the first request."""
        return float(self.times.values.min())

    @property
    def end(self) -> float:
        """The time of the last request."""
        return float(self.times.values.max())

    def totals(self, figure: str, begin: float, days: float) -> np.ndarray:
        """Return the total "clicks" or "seconds" in the ``days`` from ``begin``, for each user who came in them."""
        is_in_days = (self.times.values >= begin) & (self.times.values < begin + days * DAY)
        _, user_indices = np.unique(self.users[self.times.owners()][is_in_days], return_inverse=True)
        return np.bincount(user_indices, getattr(self, figure)[is_in_days])


def days_reached(begin: float, end: float) -> int:
    """Return how many days from ``begin`` it takes to reach ``end``. Up to an hour more does not count as another."""
    return max(1, int(np.ceil((end - begin - HOUR) / DAY)))


def whole_days(begin: float, end: float) -> int:
    """Return how many whole days lie between ``begin`` and ``end``. The last may lack up to an hour."""
    return int((end - begin + HOUR) // DAY)


def rows_of_last_days(split: Split) -> np.ndarray:
    """Return the impressions of the days that a site can play. They begin a whole number of days from the test part.

    They hold the test part and as many earlier days as leave a third of the log for a recommender to learn from, up to
    ``_MAX_SITE_DAYS`` in all. Stray rows after the log's last busy day are left out, and days of stray rows before it
    do not count.
    """
    log = split.log
    test_start = log.time[split.rows("test")].min()
    end = test_start + max(0, last_busy_day(log.time - test_start)) + DAY
    _, daily_counts = np.unique((log.time[log.time < end] - test_start) // DAY, return_counts=True)
    busy_days = int(np.count_nonzero(daily_counts >= _STRAY_DAY_SHARE * daily_counts.max()))
    logged_days = min(busy_days, days_reached(log.time.min(), end))
    day_count = max(days_reached(test_start, end), logged_days - max(1, logged_days // 3))
    start = end - min(day_count, _MAX_SITE_DAYS) * DAY
    return np.flatnonzero(log.real & (log.time >= start) & (log.time < end))


def kept_readers(log: Log, rows: np.ndarray) -> np.ndarray:
    """Return the numbers of a random sample of the readers of the impressions ``rows``, for a simulator to keep.

    The sample and its order are the same at every call. The caller stores these readers' histories, requests and habits
    in this order, so that a row means the same reader in each.
    """
    return np.random.default_rng(0).permutation(np.unique(log.reader[rows]))[:_MAX_KEPT_READERS]
