"""Checks of what was read, whatever its format and whatever went wrong on the way."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.log import HOUR, Log
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.table import Block, first_true
from recbole_mindsim.data.tables.times import EXAMPLES, read_times

_NOBODY = r"(?i)^\(?(null|none|nan|n/?a|anon(ymous)?|guest|unknown|undefined)\)?$"
_DROP = "--bad_rows=drop leaves such rows out."
_ENOUGH = 20
"""Of fewer rows, lists or clicks, any share can be chance."""
_SAMPLE = 10_000


def times_of_good_rows(rows: Block, reading: Reading, is_mind: bool = False, hint: str = "") -> np.ndarray:
    """The times of a whole table with ``user`` and ``time``. A bad row is refused or, if the user asks, gets NaN.

    ``hint`` is added where a row has no user.
    """
    times, users = read_times(rows, reading, is_mind), rows["user"].dictionary_encode()
    codes, drops = users.indices.to_numpy(), reading.settings.bad_rows == "drop"
    counts, is_blank = np.bincount(codes), np.asarray(pc.equal(users.dictionary, ""))
    is_shared = np.asarray(pc.match_substring_regex(users.dictionary, _NOBODY))
    if len(counts) > 3:  # the fewer users there are, the more of the rows one of them may have
        is_shared = is_shared | (
            counts > max(_ENOUGH, len(rows) * np.clip(1.6 / np.sqrt(len(counts)), 0.05, 0.4))
        )
    is_bad = np.isnan(times) | (is_blank | is_shared & reading.checks("users"))[codes]
    if (row := first_true(is_bad)) is None:
        return times
    if drops and not is_bad.all():
        reading.note(f"{is_bad.sum():,} rows of {rows.file} without a user or a possible time are left out.")
        return np.where(is_bad, np.nan, times)
    if np.isnan(times[row]):
        other = "Name the times with --columns=time:HEADING or, if they count from some start, with --units=time:s."
        problem = f"{excerpt(rows['time'][row])} is not a time such as {EXAMPLES}."
        raise rows.error(row, f"{problem} {other if np.isnan(times).mean() > 0.5 else _DROP}")
    if not is_blank[codes[row]]:
        problem = f"user {excerpt(rows['user'][row])} has {counts[codes[row]] / len(rows):.0%} of the rows"
        reading.doubt("users", rows.error(row, f"{problem}, and seems to stand for many readers. {_DROP}"))
    raise rows.error(row, f"the row has no user. {_DROP}{hint}")


def check_log(log: Log, reading: Reading) -> Log:
    if log.seconds is not None and "seconds" not in reading.settings.units:
        seconds = log.seconds.values[log.seconds.values > 0]
        if len(seconds) and (seconds > HOUR).mean() > 0.25:
            raise InputError(
                f"{log.name}: a typical click is read for {np.median(seconds):,.0f} seconds. Name the unit of the "
                "reading times with --units=seconds:ms or --units=seconds:s."
            )
    if len(log) >= _ENOUGH and not log.clicks_only and (log.candidates.lengths == 1).mean() > 0.5:
        reading.doubt("lists", f"{log.name}: most impressions hold a single news. {HOW_LISTS_FORM}")
    if log.labelled.sum() >= _ENOUGH and not (log.labels.values == 1).any():
        reading.doubt("clicks", f"{log.name} has no click. {HOW_TO_NAME_CLICKS}")
    if _histories_foretell(log):
        reading.doubt(
            "history",
            f"{log.name}: the histories hold the clicks that are to be predicted. Give them only earlier clicks or, "
            "for a plain log, pass --history_file=none to take them from its first days.",
        )
    return log


HOW_LISTS_FORM = (
    "Rows of a plain log form a list when they share a user and a time. Name its ids of lists with "
    "--columns=impression:HEADING, or join rows that are a few seconds apart with --list_gap=SECONDS."
)
HOW_TO_NAME_CLICKS = (
    "Name the labels or events with --columns=clicked:HEADING, and the clicks with --click_values=A,B."
)


def _histories_foretell(log: Log) -> bool:
    """Whether, in some stretch of time, clicked news is in its reader's history far more often than other news is."""
    rows = np.argsort(log.time, kind="stable")[:: 1 + len(log) // _SAMPLE]
    for some in np.array_split(rows, np.clip(len(rows) // (2 * _ENOUGH), 1, 10)):
        readers, index = np.unique(log.reader[some], return_inverse=True)
        histories, lists = log.histories.take(readers), log.candidates.take(some)
        read = histories.owners().astype(np.int64) << 32 | histories.values
        is_read = np.asarray(pc.is_in(index[lists.owners()] << 32 | lists.values, value_set=pa.array(read)))
        labels = log.labels.take(some).values
        clicked, ignored = is_read[labels == 1], is_read[labels == 0]
        if len(clicked) >= _ENOUGH and clicked.mean() > 0.4 + ignored.sum() / max(1, len(ignored)):
            return True
    return False
