"""Finds a past A/B test in a log: its days, its arms, and the part of the log that a simulator may learn from.

``log.arms`` has the arm of each impression, or "" outside the test. A *treated* arm is any but the control.
"""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from scipy.stats import chisquare

from recbole_mindsim.core.errors import InputError, count_of, excerpt, suggestion
from recbole_mindsim.data.log import DAY, HOUR, Log

_MAX_ARMS = 20
_MAX_DAYS = 92
_MIN_READERS = 10
_UNEQUAL_P_VALUE = 0.001
"""Arms count as unequal if an even split would give their sizes less often than this."""


@dataclass(frozen=True, eq=False)
class PastTest:
    """An A/B test within ``log``, from the time ``start`` until ``end``."""

    log: Log
    control: str
    start: float
    end: float
    rows_by_arm: dict[str, np.ndarray]  # each arm's impressions, with the control first

    @classmethod
    def of(cls, log: Log, control: str, start: float | None) -> Self:
        """Find the test in ``log``. It begins at ``start`` or, without one, with the first treated impression."""
        if log.arms is None:
            raise InputError(
                f"{log.name} has no column arm, which says which arm of the test served each row. "
                "Name it with --columns=arm:HEADING."
            )
        if log.clicks_only:
            raise InputError(
                f"{log.name} holds clicks alone, and a backtest needs the articles that were shown."
            )
        encoded = log.arms.dictionary_encode()
        names = encoded.dictionary.to_pylist()
        arm_of_row = np.asarray(encoded.indices)
        arms = sorted(set(names) - {""})
        if control not in arms:
            listed = ", ".join(map(excerpt, arms[:_MAX_ARMS])) or "blank"
            raise InputError(
                f"control is {excerpt(control)}, but the arms are {listed}.{suggestion(control, arms)}"
            )
        if not 2 <= len(arms) <= _MAX_ARMS:
            raise InputError(
                f"{log.name} has {count_of(len(arms), 'arm')}, and a backtest takes 2 to {_MAX_ARMS}."
            )

        treated = [arm for arm in arms if arm != control]
        treated_times = log.time[np.isin(arm_of_row, [names.index(arm) for arm in treated])]
        start = float(np.floor(treated_times.min()) if start is None else start)
        end = float(treated_times.max())
        _require_days(log, start, end)
        is_in_test = (log.time >= start) & (log.time <= end) & log.real
        rows_by_arm = {
            arm: np.flatnonzero(is_in_test & (arm_of_row == names.index(arm))) for arm in (control, *treated)
        }
        test = cls(log, control, start, end, rows_by_arm)
        test._require_separate_readers()
        return test

    def _require_separate_readers(self) -> None:
        """Refuse an arm with hardly a reader, and readers who are in two arms."""
        for arm, count in self.reader_counts.items():
            if count < _MIN_READERS:
                raise InputError(
                    f"The arm {excerpt(arm)} has {count_of(count, 'reader')} during the test, and needs {_MIN_READERS}."
                )
        users_by_arm = {arm: self.users_of(arm) for arm in self.rows_by_arm}
        in_several = np.flatnonzero(np.bincount(np.concatenate(list(users_by_arm.values()))) > 1)
        if len(in_several):
            user = in_several[0]
            first, second, *_ = (arm for arm, users in users_by_arm.items() if user in users)
            raise InputError(
                f"{count_of(len(in_several), 'reader')} of {self.log.name} had two arms, such as "
                f"{excerpt(self.log.user_ids[user].as_py())} in {excerpt(first)} and {excerpt(second)}. What they did "
                "cannot be put down to one arm. Take them out, or keep one test in the log."
            )

    def users_of(self, arm: str) -> np.ndarray:
        """Return the sorted numbers of the users who came during the test, and were in ``arm``."""
        return np.unique(self.log.user[self.rows_by_arm[arm]])

    @property
    def reader_counts(self) -> dict[str, int]:
        """The number of each arm's readers."""
        return {arm: len(self.users_of(arm)) for arm in self.rows_by_arm}

    @property
    def has_unequal_arms(self) -> bool:
        """Whether the arms' sizes differ by more than an even random split explains."""
        return bool(chisquare(list(self.reader_counts.values())).pvalue < _UNEQUAL_P_VALUE)

    @property
    def day_count(self) -> float:
        """The test's length in days, rounded up to a hundredth."""
        return float(np.ceil(100 * (self.end - self.start) / DAY) / 100)

    @property
    def rows(self) -> np.ndarray:
        """The test's impressions, arm by arm."""
        return np.concatenate(list(self.rows_by_arm.values()))

    @property
    def earlier_rows(self) -> np.ndarray:
        """The impressions of all readers before the test."""
        return np.flatnonzero(self.log.time < self.start)

    @property
    def known_rows(self) -> np.ndarray:
        """The impressions that a simulator may learn from: those before the test, and those of the control."""
        return np.union1d(self.earlier_rows, self.rows_by_arm[self.control])

    @property
    def valid_start(self) -> float:
        """When the simulator's validation days begin: a day before the test, or later in a short log."""
        last_sixth = np.quantile(self.log.time[self.earlier_rows], 5 / 6)
        return float(np.floor(max(self.start - DAY, last_sixth)))

    def known_log(self) -> Log:
        """Return the log of the ``known_rows``. It keeps nothing that the others could be read from again."""
        return _plain_log(self.log.take(self.known_rows))

    def log_without_clicks_in_test(self) -> Log:
        """Return the whole log as if nobody had clicked since the test began."""
        labels = self.log.labels
        is_earlier = (self.log.time < self.start)[labels.owners()]
        return _plain_log(self.log, labels=labels.like(labels.values * is_earlier), seconds=None)


def _plain_log(log: Log, **changes: Any) -> Log:
    """Return ``log`` with these ``changes``, and without any DataFrames that it was read from."""
    return Log(**{field.name: getattr(log, field.name) for field in fields(Log)} | changes)


def _require_days(log: Log, start: float, end: float) -> None:
    """Refuse a test that leaves too little of the log before it, or is too short or too long to be played."""
    if start - log.time.min() < DAY / 2:
        advice = "If the column arm is also filled before the test, say when that began with --test_start."
        if log.history_until:
            advice += (
                " The log's first days became the readers' histories; --history_until ends those earlier."
            )
        raise InputError(f"{log.name} has less than half a day before the test to learn from. {advice}")
    if not HOUR <= end - start <= _MAX_DAYS * DAY:
        raise InputError(f"The test in {log.name} has to last from an hour to {_MAX_DAYS} days.")
