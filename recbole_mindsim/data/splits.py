"""The two ways to split a log into training, validation and test impressions.

Under ``protocol=time``, the parts are consecutive spans of time. ``protocol=paper`` also keeps each user in one part
only, as the MINDSim paper does.

Of a log's flags for each impression, ``rankable`` says that it has both a click and a non-click, and ``real`` that
its user is no generated one who was added. ``in_dev`` and ``in_valid`` say that it came from a test file or from a
validation file. ``clicks_only`` says that only clicks were logged, so that we drew the unclicked candidates.
"""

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
from recbole_mindsim.data.log import DAY, HOUR, Log

PARTS = ("train", "valid", "test")
SPLITTING = {"protocol", "valid_start", "test_start", "day_start"}
"""These settings say how a log is split."""
_DAY_STARTS = {"ebnerd": 7}
"""By format, this is the hour at which a log's day begins, where that is not midnight."""
_MIN_READERS_TO_HOLD_OUT = 400
_SPARSE_LOG_SHARES = {"test": 1 / 10, "valid": 1 / 9}
"""A sparse log holds out these shares of the impressions that are left, which is a tenth of all for each part."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Split:
    """A log, and for each of its impressions the index in ``PARTS`` of the part that it is in."""

    log: Log
    part: np.ndarray
    cuts: dict[str, float] = field(default_factory=dict)
    """When "valid" and "test" start, in seconds since 1970. A part that is a file of its own has no entry."""

    @classmethod
    def whole(cls, log: Log, part: str) -> "Split":
        """Return the split that puts every impression into ``part``."""
        return cls(log, np.full(len(log), PARTS.index(part), np.int8))

    def rows(self, part: str) -> np.ndarray:
        """Return the numbers of the impressions in ``part``."""
        return np.flatnonzero(self.part == PARTS.index(part))

    def take(self, rows: np.ndarray) -> "Split":
        """Return the split of these impressions alone."""
        return replace(self, log=self.log.take(rows), part=self.part[rows])

    def counts(self) -> dict[str, dict[str, int]]:
        """Return for each part its users, its impressions, and how many of those the metrics leave out."""
        rows_by_part = {part: self.rows(part) for part in PARTS}
        return {
            part: {
                "users": len(np.unique(self.log.user[rows])),
                "impressions": len(rows),
                "left_out": int((~self.log.rankable[rows]).sum()),
            }
            for part, rows in rows_by_part.items()
        }


def split_log(log: Log, settings: Settings, cuts: dict[str, float] | None = None) -> Split:
    """Split ``log`` into training, validation and test impressions, as ``settings`` say.

    ``cuts`` holds the start times of "valid" and "test" that an earlier run stored. The settings ``valid_start`` and
    ``test_start`` override them.
    """
    if not log.labelled.all():
        first = log.impression_ids[int(np.argmin(log.labelled))]
        raise InputError(
            f'{log.name}: impression {first} has no labels. Training needs candidates such as "N12-1".'
        )
    if not len(log.clicks.values):
        raise InputError(f"{log.name} has no click. {HOW_TO_NAME_CLICKS}")
    split = _split_by_time(log, settings, cuts or {})
    if log.clicks_only and log.real.all() and any(cut % DAY for cut in split.cuts.values()):
        # The unclicked articles were drawn from other users' clicks, up to the end of each day. A cut within a day
        # would let a later part's clicks into an earlier part, so they are drawn again, part by part.
        count = int(np.max(log.candidates.lengths - log.clicks.lengths))
        split = replace(split, log=with_unclicked(log, count, split.part))
    if settings.protocol == "paper":
        split = _with_disjoint_users(split)
    for part in PARTS:
        if not split.log.rankable[split.rows(part)].any():
            start = datetime.fromtimestamp(log.time.min(), UTC)
            end = datetime.fromtimestamp(log.time.max(), UTC)
            hint = " By default it needs three days." if (end.date() - start.date()).days < 2 else ""
            raise InputError(
                f"{log.name}: under --protocol={settings.protocol} the {part} split has no impression with "
                f"both a click and a non-click. The log runs from {start:%Y-%m-%d %H:%M} to "
                f"{end:%Y-%m-%d %H:%M}; choose the cut-offs with --valid_start and --test_start.{hint}"
            )
    return split


def _split_by_time(log: Log, settings: Settings, stored_cuts: dict[str, float]) -> Split:
    """Split ``log`` by time. By default, its last day is the test part and the day before is the validation part.

    If one of those days has very few impressions, each part gets a tenth of the impressions instead. Neither rule
    applies to a part that is a file of its own, or whose start is in ``settings`` or ``stored_cuts``.
    """
    named_cuts = {"valid": settings.valid_start, "test": settings.test_start}
    cuts = stored_cuts | {part: moment.timestamp() for part, moment in named_cuts.items() if moment}
    # ``day_start`` is the hour at which the log's days begin, and ``log.origin`` the format that it was read from.
    has_default_days = settings.day_start is None
    day_start = HOUR * (_DAY_STARTS.get(log.origin, 0) if settings.day_start is None else settings.day_start)

    def start_of_last_day(part: str, times: np.ndarray) -> float:
        return last_busy_day(times - day_start, skips_strays=has_default_days) + day_start

    def start_of_last_tenth(part: str, times: np.ndarray) -> float:
        return float(np.floor(np.quantile(times if len(times) else 0, 1 - _SPARSE_LOG_SHARES[part])))

    split = _cut(log, cuts, start_of_last_day)
    # Only the parts that were cut by default count here, and not those whose start was given.
    smallest_part_size = min(
        (len(split.rows(part)) for part in split.cuts.keys() - cuts.keys()), default=np.inf
    )
    if (
        has_default_days
        and smallest_part_size < min(1000, 0.02 * log.real.sum())
        and np.ptp(log.time) > 2 * DAY
    ):
        split = _cut(log, cuts, start_of_last_tenth)
        starts = [
            f"{part} from {np.datetime64(int(cut), 's')}"
            for part, cut in sorted(split.cuts.items(), reverse=True)
        ]
        logger.info(
            "%s: one of the last days has only %d impressions, so a tenth of the log is held out for each part: %s. "
            "--valid_start and --test_start move the cuts.",
            log.name,
            smallest_part_size,
            ", ".join(starts),
        )
    for part in ("test", "valid"):
        latest_before = log.time[split.part < PARTS.index(part)].max(initial=-np.inf)
        if latest_before > log.time[split.rows(part)].min(initial=np.inf):
            raise InputError(
                f"{log.name}: impressions before the {part} part are later than its first, so training would "
                "see the future. Pass --test_start to cut by time."
            )
    return split


def last_busy_day(times: np.ndarray, skips_strays: bool = True) -> float:
    """Return the midnight at which the last day of ``times`` begins, in seconds since 1970.

    With ``skips_strays``, days with very few rows are passed over. A day then counts if it has over a quarter of a
    usual day's rows, or if it has over a twentieth and directly follows such a day.
    """
    days, counts = np.unique(times // DAY if len(times) else 0, return_counts=True)
    usual_count = np.quantile(counts, 0.5, weights=counts, method="inverted_cdf") if skips_strays else 0
    is_busy = counts > usual_count / 4
    is_partial_day = (counts > usual_count / 20) & np.isin(days - 1, days[is_busy])
    return float(days[is_busy | is_partial_day][-1] * DAY)


def _cut(log: Log, cuts: dict[str, float], default_cut: Callable[[str, np.ndarray], float]) -> Split:
    """Take the test part and then the validation part off the end of ``log``.

    A part starts at its entry in ``cuts``, or else is a file of its own. Failing both, ``default_cut`` gives its
    start, from the part's name and the times of the real impressions that are left.
    """
    in_file = {} if "test" in cuts else {"test": log.in_dev, "valid": log.in_valid}
    cuts = dict(cuts)
    part = np.zeros(len(log), np.int8)
    for name in ("test", "valid"):
        is_unassigned = part == 0
        is_in_part = in_file.get(name)
        if name in cuts or is_in_part is None or not is_in_part.any():
            cuts.setdefault(name, float(default_cut(name, log.time[is_unassigned & log.real])))
            is_in_part = log.time >= cuts[name]
        part[is_in_part & is_unassigned] = PARTS.index(name)
    return Split(log, part, cuts)


def _with_disjoint_users(split: Split) -> Split:
    """Keep each user only in the period with most of their impressions, as in section 4.1 of the paper.

    A tie goes to the earlier period. Users need two impressions, and two clicks in their history.
    """
    log = split.log
    counts = np.zeros((len(log.user_ids), len(PARTS)), np.int32)
    np.add.at(counts, (log.user, split.part), 1)
    qualifies = (counts.sum(axis=1)[log.user] >= 2) & (log.histories.lengths[log.reader] >= 2)
    is_in_main_period = counts.argmax(axis=1)[log.user] == split.part
    return split.take(np.flatnonzero(qualifies & is_in_main_period))


def sample_training_users(split: Split, count: int | None, rng: np.random.Generator) -> Split:
    """Return the split with the training impressions of only ``count`` random users, or of all if it is None.

    The validation and test parts stay whole.
    """
    users = np.unique(split.log.user[split.rows("train")])
    if count and count > len(users):
        raise InputError(
            f"real_users is {count:,}, but {split.log.name} has only {len(users):,} training users."
        )
    is_sampled = np.isin(split.log.user, rng.permutation(users)[:count])
    return split.take(np.flatnonzero((split.part > 0) | is_sampled))


def within_training(split: Split, rng: np.random.Generator) -> Split:
    """Return a split of the training impressions alone, with a tenth of their users for validation and no test."""
    log = split.log.take(split.rows("train"))
    users = np.unique(log.user[log.rankable])
    if len(users) < 10:
        raise InputError(
            f"A simulator needs at least 10 training users with clicks, and there are {len(users)}."
        )
    validation_users = rng.permutation(users)[: len(users) // 10]
    return Split(log, np.isin(log.user, validation_users).astype(np.int8))


def held_out_readers(split: Split) -> np.ndarray:
    """Return the reader numbers of a quarter of the training users, whom no generator of users may learn from.

    Generated users are checked against them. Users who first appear after the training period cannot serve for that,
    since they read less than the others. The choice goes by a hash of the user's id, so it does not depend on a seed.
    For a small log the result is empty.
    """
    log = split.log
    readers = np.unique(log.reader[(split.part == 0) & log.real])
    if len(readers) < _MIN_READERS_TO_HOLD_OUT:
        return readers[:0]
    user_ids = log.user_ids.take(log.reader_user[readers]).to_pylist()
    first_hash_bytes = np.array([hashlib.sha256(user_id.encode()).digest()[0] for user_id in user_ids])
    return np.asarray(readers[first_hash_bytes < 256 // 4])
