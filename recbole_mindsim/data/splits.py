"""The two ways to split a log into training, validation and test impressions."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.data.formats.checks import HOW_TO_NAME_CLICKS
from recbole_mindsim.data.formats.unclicked import with_unclicked
from recbole_mindsim.data.log import DAY, Log

PARTS = ("train", "valid", "test")
SPLITTING = {"protocol", "valid_start", "test_start", "day_start"}
"""The settings that say how a log is split."""
_DAY_STARTS = {"ebnerd": 7}
"""The hour at which a log's day begins, where that is not midnight."""
_USERS_TO_SPARE = 400
_SHARES = {"test": 1 / 10, "valid": 1 / 9}
"""Of the impressions that are left, in a sparse log: a tenth of all for each."""


@dataclass(frozen=True, eq=False)
class Split:
    """A log, and for each of its impressions the index in ``PARTS`` of the part that it is in."""

    log: Log
    part: np.ndarray
    cuts: dict[str, float] = field(default_factory=dict)  # when a part starts, unless it is a file of its own

    @classmethod
    def whole(cls, log: Log, part: str) -> "Split":
        return cls(log, np.full(len(log), PARTS.index(part), np.int8))

    def rows(self, part: str) -> np.ndarray:
        return np.flatnonzero(self.part == PARTS.index(part))

    def take(self, rows: np.ndarray) -> "Split":
        return replace(self, log=self.log.take(rows), part=self.part[rows])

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


def split_log(log: Log, settings: Settings, cuts: dict[str, float] | None = None) -> Split:
    """``cuts`` are those that a run stored. They count where the settings name none."""
    if not log.labelled.all():
        first = log.impression_ids[int(np.argmin(log.labelled))]
        raise InputError(
            f'{log.name}: impression {first} has no labels. Training needs candidates such as "N12-1".'
        )
    if not len(log.clicks.values):
        raise InputError(f"{log.name} has no click. {HOW_TO_NAME_CLICKS}")
    split = _by_time(log, settings, cuts or {})
    if log.clicks_only and log.real.all() and any(cut % DAY for cut in split.cuts.values()):
        # Its unclicked news was drawn day by day, and these cuts fall within a day.
        split = replace(
            split,
            log=with_unclicked(log, int(np.max(log.candidates.lengths - log.clicks.lengths)), split.part),
        )
    if settings.protocol == "paper":
        split = _disjoint_users(split)
    for part in PARTS:
        if not split.log.rankable[split.rows(part)].any():
            first, last = (datetime.fromtimestamp(t, UTC) for t in (log.time.min(), log.time.max()))
            days = " By default it needs three days." * ((last.date() - first.date()).days < 2)
            raise InputError(
                f"{log.name}: under --protocol={settings.protocol} the {part} split has no impression with "
                f"both a click and a non-click. The log runs from {first:%Y-%m-%d %H:%M} to "
                f"{last:%Y-%m-%d %H:%M}; choose the cut-offs with --valid_start and --test_start.{days}"
            )
    return split


def _by_time(log: Log, settings: Settings, stored: dict[str, float]) -> Split:
    """The last two days are held out or, where they hold next to nothing, the last two tenths."""
    named = {"valid": settings.valid_start, "test": settings.test_start}
    cuts = stored | {part: moment.timestamp() for part, moment in named.items() if moment}
    start = 3600 * (_DAY_STARTS.get(log.origin, 0) if settings.day_start is None else settings.day_start)
    split = _cut(
        log, cuts, lambda part, times: last_busy_day(times - start, settings.day_start is None) + start
    )
    fewest = min((len(split.rows(part)) for part in split.cuts.keys() - cuts.keys()), default=np.inf)
    if (
        settings.day_start is None
        and fewest < min(1000, 0.02 * log.real.sum())
        and np.ptp(log.time) > 2 * DAY
    ):
        split = _cut(
            log,
            cuts,
            lambda part, times: np.floor(np.quantile(times if len(times) else 0, 1 - _SHARES[part])),
        )
        starts = (
            f"{part} from {np.datetime64(int(cut), 's')}"
            for part, cut in sorted(split.cuts.items(), reverse=True)
        )
        logging.getLogger(__name__).info(
            "%s: one of the last days has only %d impressions, so a tenth of the log is held out for each part: %s. "
            "--valid_start and --test_start move the cuts.",
            *(log.name, fewest, ", ".join(starts)),
        )
    for number in (2, 1):
        if log.time[split.part < number].max(initial=-np.inf) > log.time[split.part == number].min(
            initial=np.inf
        ):
            raise InputError(
                f"{log.name}: impressions before the {PARTS[number]} part are later than its first, so training would "
                "see the future. Pass --test_start to cut by time."
            )
    return split


def last_busy_day(times: np.ndarray, skips_strays: bool = True) -> float:
    """When it begins. A day of stray rows has a twentieth of a usual day's, or a quarter and no busy day before it."""
    days, counts = np.unique(times // DAY if len(times) else 0, return_counts=True)
    usual = np.quantile(counts, 0.5, weights=counts, method="inverted_cdf") * skips_strays
    is_busy = counts > usual / 4
    return float(days[is_busy | (counts > usual / 20) & np.isin(days - 1, days[is_busy])][-1] * DAY)


def _cut(log: Log, cuts: dict[str, float], rule: Callable[[str, np.ndarray], float]) -> Split:
    """Each part starts at its cut, or is its own file, or starts where ``rule`` says, from the times that are left."""
    files = {} if "test" in cuts else {"test": log.in_dev, "valid": log.in_valid}
    cuts, part = dict(cuts), np.zeros(len(log), np.int8)
    for name in ("test", "valid"):
        inside = files.get(name)
        if name in cuts or inside is None or not inside.any():
            cuts.setdefault(name, float(rule(name, log.time[(part == 0) & log.real])))
            inside = log.time >= cuts[name]
        part[inside & (part == 0)] = PARTS.index(name)
    return Split(log, part, cuts)


def _disjoint_users(split: Split) -> Split:
    """Section 4.1 of the paper: a user goes to the period with most of their impressions.

    Their other impressions are dropped. A tie goes to the earlier period.
    """
    log = split.log
    counts = np.zeros((len(log.user_ids), len(PARTS)), np.int32)
    np.add.at(counts, (log.user, split.part), 1)
    qualified = (counts.sum(axis=1)[log.user] >= 2) & (log.histories.lengths[log.reader] >= 2)
    kept = np.flatnonzero(qualified & (counts.argmax(axis=1)[log.user] == split.part))
    return split.take(kept)


def sample_training_users(split: Split, count: int | None, rng: np.random.Generator) -> Split:
    """The split with the training impressions of only ``count`` users. The other parts stay whole."""
    users = np.unique(split.log.user[split.rows("train")])
    if count and count > len(users):
        raise InputError(
            f"real_users is {count:,}, but {split.log.name} has only {len(users):,} training users."
        )
    kept = np.flatnonzero((split.part > 0) | np.isin(split.log.user, rng.permutation(users)[:count]))
    return split.take(kept)


def within_training(split: Split, rng: np.random.Generator) -> Split:
    """The training impressions alone, with a tenth of their users set aside for validation, and no test."""
    log = split.log.take(split.rows("train"))
    users = np.unique(log.user[log.rankable])
    if len(users) < 10:
        raise InputError(
            f"A simulator needs at least 10 training users with clicks, and there are {len(users)}."
        )
    return Split(log, np.isin(log.user, rng.permutation(users)[: len(users) // 10]).astype(np.int8))


def strangers(split: Split) -> np.ndarray:
    """The readers of a random quarter of the training users, from whom no generator learns, so that they can judge it.

    Users who are new after training would be no fair judges: they read less than the others.
    """
    log = split.log
    readers = np.unique(log.reader[(split.part == 0) & log.real])
    ids = log.user_ids.take(log.reader_user[readers]).to_pylist()
    is_stranger = np.array([hashlib.sha256(name.encode()).digest()[0] < 64 for name in ids], bool)
    return np.asarray(readers[is_stranger & (len(readers) >= _USERS_TO_SPARE)])
