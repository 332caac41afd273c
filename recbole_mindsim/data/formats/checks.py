"""Checks of what was read, which every format shares. They catch a wrong reading whatever its cause.

A ``Block`` holds a file's rows as text columns, and its ``error`` names a row's line. ``Reading`` holds the
settings. Its ``is_checked`` and ``refuse_unless_skipped`` take the name of a check, such as "users", which the user
can turn off with ``skip_checks``. The setting ``units`` names the unit of the column "time" or of the reading times
("seconds"), and ``click_values`` lists the events that mean a click.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.log import HOUR, Log
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.table import Block, first_true
from recbole_mindsim.data.tables.times import (
    EXAMPLES,
    holds_numbers,
    read_times,
    require_plausible_unix_times,
)

HOW_LISTS_FORM = (
    "Rows of a plain log form a list when they share a user and a time. Name its ids of lists with "
    "--columns=impression:HEADING, or join rows that are a few seconds apart with --list_gap=SECONDS."
)
HOW_TO_NAME_CLICKS = (
    "Name the labels or events with --columns=clicked:HEADING, and the clicks with --click_values=A,B."
)
HOW_TO_DROP_ROWS = "--bad_rows=drop leaves such rows out."
IF_NO_SHOWINGS = "If the other events are no showings, pass --shown_values=none."
MAX_ACCIDENTAL_ROWS = 5
"""Up to this many odd rows or lists can be accidents. More point to a cause that concerns the whole log."""
MIN_SAMPLE_SIZE = 20
"""Among fewer rows, lists or clicks than this, any share can be chance."""

_PLACEHOLDER_USER = r"(?i)^\(?(null|none|nan|n/?a|anon(ymous)?|guest|unknown|undefined)\)?$"
_SAMPLED_IMPRESSIONS = 10_000
_MAX_TIME_SLICES = 10


def times_of_good_rows(rows: Block, reading: Reading, is_mind: bool = False, hint: str = "") -> np.ndarray:
    """Return the times of a whole table with the columns ``user`` and ``time``.

    A row without a user or a possible time is refused. With ``bad_rows=drop`` its time is NaN instead. ``hint`` is
    added to the message about a row without a user. With ``is_mind``, times in MIND's format are read month first.
    """
    # Bare numbers without a unit may count from some start, and not from 1970. Runs from before ``normalize_log``
    # existed have it off, and skip this check so that their logs are still read.
    may_be_relative = "time" not in reading.settings.units and holds_numbers(rows["time"])
    if may_be_relative and reading.settings.normalize_log:
        require_plausible_unix_times(rows)
    times = read_times(rows, reading, is_mind)
    users = rows["user"].dictionary_encode()
    user_of_row = users.indices.to_numpy()
    is_blank = np.asarray(pc.equal(users.dictionary, ""))[user_of_row]
    is_bad = np.isnan(times) | is_blank
    if reading.is_checked("users"):
        is_bad |= _is_shared_id(users)[user_of_row]

    row = first_true(is_bad)
    if row is None:
        return times
    if reading.settings.bad_rows == "drop" and not is_bad.all():
        reading.note(f"{is_bad.sum():,} rows of {rows.file} without a user or a possible time are left out.")
        return np.where(is_bad, np.nan, times)
    if np.isnan(times[row]):
        problem = f"{excerpt(rows['time'][row])} is not a time such as {EXAMPLES}."
        raise rows.error(row, f"{problem} {_advice_on_times(rows['time'], np.isnan(times))}")
    if not is_blank[row]:
        share = np.mean(user_of_row == user_of_row[row])
        problem = f"user {excerpt(rows['user'][row])} has {share:.0%} of the rows, and seems to stand for many readers."
        reading.refuse_unless_skipped("users", rows.error(row, f"{problem} {HOW_TO_DROP_ROWS}"))
    raise rows.error(row, f"the row has no user. {HOW_TO_DROP_ROWS}{hint}")


def _is_shared_id(users: pa.DictionaryArray) -> np.ndarray:
    """Return for each distinct user whether it is a placeholder such as "guest", or has far too many rows."""
    is_placeholder = np.asarray(pc.match_substring_regex(users.dictionary, _PLACEHOLDER_USER))
    row_counts = np.bincount(users.indices.to_numpy())
    if len(row_counts) <= 3:
        return is_placeholder
    # The fewer users there are, the more of the rows one of them may have: from 5% up to 40%.
    max_share = np.clip(1.6 / np.sqrt(len(row_counts)), 0.05, 0.4)
    return np.asarray(is_placeholder | (row_counts > max(MIN_SAMPLE_SIZE, max_share * len(users))))


def _advice_on_times(cells: pa.Array, is_unparsed: np.ndarray) -> str:
    """Return the advice that ends the error about the ``cells`` of times for which ``is_unparsed`` is true.

    Dropping their rows is advised only if they have few distinct values, as placeholders such as "n/a" do.
    """
    if is_unparsed.mean() > 0.5:
        return "Name the times with --columns=time:HEADING or, if they count from some start, with --units=time:s."
    distinct_unparsed = cells.filter(is_unparsed).unique()
    if len(distinct_unparsed) > max(MAX_ACCIDENTAL_ROWS, 0.01 * len(cells.unique())):
        return f"{is_unparsed.sum():,} rows seem to have their time in another form than the rest. Give all one form."
    return HOW_TO_DROP_ROWS


def check_log(log: Log, reading: Reading) -> Log:
    """Return ``log``, unless it looks like the result of a wrong reading."""
    if log.seconds is not None and "seconds" not in reading.settings.units:
        seconds = log.seconds.values[log.seconds.values > 0]
        if len(seconds) and (seconds > HOUR).mean() > 0.25:
            raise InputError(
                f"{log.name}: a typical click is read for {np.median(seconds):,.0f} seconds. Name the unit of the "
                "reading times with --units=seconds:ms or --units=seconds:s."
            )
    # In a log of clicks alone the lists were drawn by us, so their lengths say nothing about the reading.
    if len(log) >= MIN_SAMPLE_SIZE and not log.clicks_only and (log.candidates.lengths == 1).mean() > 0.5:
        problem = f"{log.name}: most impressions hold a single news. {HOW_LISTS_FORM}"
        if reading.settings.click_values:
            problem += f" {IF_NO_SHOWINGS}"
        reading.refuse_unless_skipped("lists", problem)
    if log.labelled.sum() >= MIN_SAMPLE_SIZE and not (log.labels.values == 1).any():
        reading.refuse_unless_skipped("clicks", f"{log.name} has no click. {HOW_TO_NAME_CLICKS}")
    if _histories_hold_later_clicks(log):
        reading.refuse_unless_skipped(
            "history",
            f"{log.name}: the histories hold the clicks that are to be predicted. Give them only earlier clicks or, "
            "for a plain log, pass --history_file=none to take them from its first days.",
        )
    return log


def _histories_hold_later_clicks(log: Log) -> bool:
    """Return whether clicked candidates are in their reader's history far more often than unclicked ones are.

    A sample of the impressions is cut into slices of time, and one such slice is enough, because the histories may run
    into only a part of the log.
    """
    sample = np.argsort(log.time, kind="stable")[:: 1 + len(log) // _SAMPLED_IMPRESSIONS]
    slice_count = np.clip(len(sample) // (2 * MIN_SAMPLE_SIZE), 1, _MAX_TIME_SLICES)
    for rows in np.array_split(sample, slice_count):
        readers, reader_of_row = np.unique(log.reader[rows], return_inverse=True)
        histories = log.histories.take(readers)
        candidates = log.candidates.take(rows)
        # Each pair of a reader and an article is packed into one integer.
        read_pairs = histories.owners().astype(np.int64) << 32 | histories.values
        shown_pairs = reader_of_row[candidates.owners()] << 32 | candidates.values
        is_in_history = np.asarray(pc.is_in(shown_pairs, value_set=pa.array(read_pairs)))
        labels = log.labels.take(rows).values
        # These say, for each clicked and for each unclicked candidate, whether it is in its reader's history.
        clicked = is_in_history[labels == 1]
        unclicked = is_in_history[labels == 0]
        if len(clicked) >= MIN_SAMPLE_SIZE and clicked.mean() > 0.4 + unclicked.sum() / max(
            1, len(unclicked)
        ):
            return True
    return False
