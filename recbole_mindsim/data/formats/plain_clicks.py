"""Finds the list that a separately logged click belongs to, and deals with clicks that belong to none.

``Rows`` is the user's table of events. A row's label is 1 for a click, 0 for a *showing* (the article was shown in a
list), and -1 if it is not given. ``rows.text`` holds the cells, in which the column "impression" is the id of the
row's list. ``rows.codes`` gives each row's index into the distinct values of a column.

Up to ``MAX_ACCIDENTAL_ROWS`` odd rows can be accidents, and below ``MIN_SAMPLE_SIZE`` a share can be chance. The
other imported constants are sentences of advice for error messages. The setting ``bad_rows`` is "refuse" or "drop".
``reading.refuse_unless_skipped`` raises an error, unless ``skip_checks`` names that check.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.data.formats.checks import (
    HOW_LISTS_FORM,
    HOW_TO_DROP_ROWS,
    IF_NO_SHOWINGS,
    MAX_ACCIDENTAL_ROWS,
    MIN_SAMPLE_SIZE,
)
from recbole_mindsim.data.formats.ids import id_ranks
from recbole_mindsim.data.formats.plain_rows import Rows
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.table import first_true

_MAX_DELAY_MINUTES = 30
"""A click belongs to a showing of its article that came at most this long before."""
_GROUP_BY_TIME = "To group the rows by user and time instead, pass --columns=impression:none."


def latest_showings(rows: Rows, clicks: np.ndarray, is_showing: np.ndarray) -> np.ndarray:
    """Return, for each click, the row in which its user was last shown that article before it, or -1.

    ``clicks`` holds row numbers, and ``is_showing`` says for every row whether it counts as a showing. A showing more
    than ``_MAX_DELAY_MINUTES`` before the click does not count.
    """
    user_and_item = rows.codes("user").astype(np.int64) << 32 | rows.codes("item")
    showings = np.flatnonzero(is_showing & np.isin(user_and_item, user_and_item[clicks]))
    # Two lists may show the article at the same time. The one with the later id wins, in any order of rows.
    tie_breakers = id_ranks(rows.text["impression"].dictionary_encode())[showings]
    showings = showings[np.lexsort((tie_breakers, rows.time[showings]))]
    click_order = np.argsort(rows.time[clicks], kind="stable")
    sorted_clicks = clicks[click_order]
    matches = pd.merge_asof(
        pd.DataFrame({"time": rows.time[sorted_clicks], "pair": user_and_item[sorted_clicks]}),
        pd.DataFrame({"time": rows.time[showings], "pair": user_and_item[showings], "showing": showings}),
        on="time",
        by="pair",
        tolerance=60.0 * _MAX_DELAY_MINUTES,
    )
    showing_of_click = np.empty(len(clicks), np.int64)
    showing_of_click[click_order] = matches["showing"].fillna(-1)
    return showing_of_click


def with_late_clicks_moved(rows: Rows, reading: Reading) -> Rows:
    """In a log without impression ids, give a click that is logged on its own the time of its showing.

    A click may also fall in the very second of the user's next list. It is then moved only if nearly all clicks of
    the log follow a showing, since otherwise it may be the only row of a clicked article of that list.
    """
    is_showing = rows.labels != 1
    user_and_time = pd.factorize(rows.codes("user").astype(np.int64) << 32 | pd.factorize(rows.time)[0])[0]
    user_time_and_item = pd.factorize(user_and_time << 32 | rows.codes("item"))[0]
    is_outside_any_list = np.bincount(user_and_time, is_showing)[user_and_time] == 0
    # These are the rows of clicks whose article was not shown to that user at that very time.
    clicks = np.flatnonzero(np.bincount(user_time_and_item, is_showing)[user_time_and_item] == 0)
    if not len(clicks):
        return rows
    showings = latest_showings(rows, clicks, rows.labels == 0)
    is_moved = showings >= 0
    if is_moved.sum() < max(MIN_SAMPLE_SIZE, 0.9 * len(clicks)):
        is_moved &= is_outside_any_list[clicks]
    if is_moved.any():
        reading.note(f"{is_moved.sum():,} clicks were logged after their list, and are joined to it.")
    time = rows.time.copy()
    time[clicks[is_moved]] = rows.time[showings[is_moved]]
    return replace(rows, time=time)


def with_blank_ids_resolved(rows: Rows, reading: Reading) -> Rows:
    """In a log with impression ids, give a click without one the id of its showing.

    Any other row without an id is a bad row, as a click that came from a search engine would be. If many showings
    have none, dropping them could change the click-through rate, so the ids are refused as a whole.
    """
    ids = rows.text["impression"]
    is_blank = np.asarray(pc.equal(ids.dictionary, ""))[rows.codes("impression")]
    if not is_blank.any():
        return rows
    is_click = rows.labels == 1
    # Lists are made of showings, except in a log of clicks alone.
    is_listed = is_click if is_click.all() else ~is_click
    blank_listed = np.flatnonzero(is_blank & is_listed)
    if (
        len(blank_listed) > max(MAX_ACCIDENTAL_ROWS, 0.01 * is_listed.sum())
        or len(blank_listed) == is_listed.sum()
    ):
        problem = f"impression is empty here and in {len(blank_listed) - 1:,} more rows of lists."
        raise rows.text.error(int(blank_listed[0]), f"{problem} {_GROUP_BY_TIME}")

    clicks = np.flatnonzero(is_blank & is_click)
    showings = latest_showings(rows, clicks, (rows.labels == 0) & ~is_blank)
    joined = clicks[showings >= 0]
    if len(joined):
        reading.note(
            f"{len(joined):,} clicks have no impression id, and are joined to the list that showed them."
        )
        codes = rows.codes("impression").copy()
        codes[joined] = codes[showings[showings >= 0]]
        columns = rows.text.columns | {"impression": pa.DictionaryArray.from_arrays(codes, ids.dictionary)}
        rows = replace(rows, text=replace(rows.text, columns=columns))
        is_blank[joined] = False

    row = first_true(is_blank)
    if row is None:
        return rows
    if reading.settings.bad_rows != "drop":
        problem = (
            f"the row has no impression id, and belongs to no list ({is_blank.sum():,} such rows in all)."
        )
        raise rows.text.error(row, f"{problem} {HOW_TO_DROP_ROWS}")
    reading.note(f"{is_blank.sum():,} rows of {rows.text.file} that belong to no list are left out.")
    return rows.where(~is_blank)


def stray_clicks_to_drop(rows: Rows, list_of_row: np.ndarray, reading: Reading) -> np.ndarray:
    """Return the rows of clicks that came from outside the lists, if they are many and the user has them dropped.

    Such clicks form lists of their own in which everything is clicked, and would inflate the click-through rate.
    ``list_of_row`` numbers each row's list. Many strays are refused unless ``bad_rows`` is "drop".
    """
    is_click = rows.labels == 1
    sizes = np.bincount(list_of_row)
    is_all_clicks = np.bincount(list_of_row, is_click) == sizes
    # A short list may be clicked whole by chance. It is a stray only if most lists of its size are like that.
    all_click_lists = np.bincount(sizes, is_all_clicks)
    other_lists = np.bincount(sizes, ~is_all_clicks)
    is_stray_list = is_all_clicks & (all_click_lists > 2 * other_lists)[sizes]
    strays = np.flatnonzero(is_stray_list[list_of_row])
    no_rows = strays[:0]
    if len(strays) <= max(MAX_ACCIDENTAL_ROWS, 0.01 * is_click.sum()):
        return no_rows

    problem = f"{rows.text.file}: {len(strays):,} of {is_click.sum():,} clicks"
    if (
        "impression" in rows.text.columns
        and (latest_showings(rows, strays, rows.labels == 0) >= 0).mean() > 0.5
    ):
        advice = f"have another impression id than the list that showed them. {_GROUP_BY_TIME}"
        reading.refuse_unless_skipped("lists", f"{problem} {advice}")
        return no_rows
    if reading.settings.bad_rows == "drop" and len(strays) < is_click.sum():
        reading.note(f"{problem} belong to no list, and are left out.")
        return strays

    problem += (
        f" follow no showing of their news within {_MAX_DELAY_MINUTES} minutes, "
        "so they would form impressions of their own."
    )
    if _mostly_single_showings(Ragged.grouped(list_of_row, is_click)) or len(strays) == is_click.sum():
        problem += f" {HOW_LISTS_FORM}"
        if reading.settings.click_values:
            problem += f" {IF_NO_SHOWINGS}"
    else:
        problem += f" If they came from elsewhere, such as a search engine, {HOW_TO_DROP_ROWS}"
    reading.refuse_unless_skipped("lists", problem)
    return no_rows


def _mostly_single_showings(is_click: Ragged) -> bool:
    """Return whether most lists that have a showing consist of one row, which suggests that lists fell apart."""
    has_showing = is_click.sums() < is_click.lengths
    return bool((is_click.lengths[has_showing] == 1).mean() > 0.5)
