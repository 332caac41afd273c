"""The two ways to split a log into training, validation and test impressions."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from recbole_mindsim.data.log import DAY, Log
from recbole_mindsim.errors import InputError
from recbole_mindsim.settings.schema import Settings

PARTS = ("train", "valid", "test")


@dataclass(frozen=True, eq=False)
class Split:
    """A log, and for each of its impressions the index in ``PARTS`` of the part that it is in."""

    log: Log
    part: np.ndarray

    def rows(self, part: str) -> np.ndarray:
        return np.flatnonzero(self.part == PARTS.index(part))

    def counts(self) -> dict[str, dict[str, int]]:
        rows = {part: self.rows(part) for part in PARTS}
        return {
            part: {
                "users": len(np.unique(self.log.user[own])),
                "impressions": len(own),
                "left_out": int((~self.log.rankable[own]).sum()),
            }
            for part, own in rows.items()
        }


def split_log(log: Log, settings: Settings) -> Split:
    if not log.labelled.all():
        first = log.impression_ids[int(np.argmin(log.labelled))]
        raise InputError(
            f'{log.name}: impression {first} has no labels. Training needs candidates such as "N12-1".'
        )
    split = Split(log, _by_time(log, settings))
    if settings.protocol == "paper":
        split = _disjoint_users(split)
    for part in PARTS:
        if not split.log.rankable[split.rows(part)].any():
            first, last = (datetime.fromtimestamp(t, UTC) for t in (log.time.min(), log.time.max()))
            raise InputError(
                f"{log.name}: under --protocol={settings.protocol} the {part} split has no impression with "
                f"both a click and a non-click. The log runs from {first:%Y-%m-%d %H:%M} to "
                f"{last:%Y-%m-%d %H:%M}; choose the cut-offs with --valid_start and --test_start."
            )
    return split


def _by_time(log: Log, settings: Settings) -> np.ndarray:
    def last_day(among: np.ndarray) -> np.ndarray:
        return log.time >= log.time[among].max(initial=0) // DAY * DAY

    if settings.test_start:
        test = log.time >= settings.test_start.timestamp()
    else:
        test = log.in_dev if log.in_dev.any() else last_day(~log.in_dev)
    if test.any() and log.time[~test].max(initial=-np.inf) > log.time[test].min():
        raise InputError(
            f"{log.name}: train has impressions later than the first of dev, so training would see the future. "
            "Pass --test_start to cut by time."
        )
    valid = log.time >= settings.valid_start.timestamp() if settings.valid_start else last_day(~test)
    return np.where(test, 2, valid).astype(np.int8)


def _disjoint_users(split: Split) -> Split:
    """Section 4.1 of the paper: a user goes to the period with most of their impressions.

    Their other impressions are dropped. A tie goes to the earlier period.
    """
    log = split.log
    counts = np.zeros((len(log.user_ids), len(PARTS)), np.int32)
    np.add.at(counts, (log.user, split.part), 1)
    qualified = (counts.sum(axis=1)[log.user] >= 2) & (log.histories.lengths[log.reader] >= 2)
    kept = np.flatnonzero(qualified & (counts.argmax(axis=1)[log.user] == split.part))
    return Split(log.take(kept), split.part[kept])


def sample_training_users(split: Split, count: int | None, rng: np.random.Generator) -> Split:
    """The split with the training impressions of only ``count`` users. The other parts stay whole."""
    users = np.unique(split.log.user[split.rows("train")])
    if count and count > len(users):
        raise InputError(
            f"real_users is {count:,}, but {split.log.name} has only {len(users):,} training users."
        )
    kept = np.flatnonzero((split.part > 0) | np.isin(split.log.user, rng.permutation(users)[:count]))
    return Split(split.log.take(kept), split.part[kept])


def within_training(split: Split, rng: np.random.Generator) -> Split:
    """The training impressions alone, with a tenth of their users set aside for validation, and no test."""
    log = split.log.take(split.rows("train"))
    users = np.unique(log.user[log.rankable])
    if len(users) < 10:
        raise InputError(
            f"A simulator needs at least 10 training users with clicks, and there are {len(users)}."
        )
    return Split(log, np.isin(log.user, rng.permutation(users)[: len(users) // 10]).astype(np.int8))
