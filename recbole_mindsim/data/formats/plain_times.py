"""Finds out which column of a plain log holds the time of a showing, where several hold times.

A *plain log* is a user's own table, with a row for each click or *showing* of an article. Rows with the same user
and time form a list, so the choice of that column decides the lists. ``source`` is the open table, and ``columns``
maps our column names to indices in its header. ``USUAL_HEADINGS`` has the headings that each of our columns usually
has, as ``plain_name`` gives them: in lower case and without punctuation.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.data.formats.headings import USUAL_HEADINGS, ambiguous_column_error
from recbole_mindsim.data.log import DAY
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.columns import NamedTable
from recbole_mindsim.data.tables.layout import plain_name
from recbole_mindsim.data.tables.table import Block
from recbole_mindsim.data.tables.times import YEAR, holds_numbers, read_times

_PROBED_ROWS = 500
"""This many rows are read to tell whether a column holds times at all."""
_COMPARED_ROWS = 200_000
"""This many rows are compared to tell whether two columns of times would give the same lists."""


def columns_with_times(source: NamedTable, columns: dict[str, int], reading: Reading) -> pd.DataFrame:
    """Return the first rows of the column ``time``, and of each unused column that also holds times.

    The result's columns are named by their index in the header. Each holds seconds, or the word "clock" if it has
    a time of day without a date. The result's index is the user and the item.
    """
    chosen = columns["time"]
    unused = [index for index in range(len(source.header)) if index not in columns.values()]
    wanted = {str(index): index for index in (chosen, *unused)} | {
        name: columns[name] for name in ("user", "item")
    }
    block = next(source.blocks(wanted), None) if unused else None
    if block is None or any(block[name].type != pa.string() for name in ("user", "item")):
        return pd.DataFrame()
    block = block.take(np.arange(min(len(block), _COMPARED_ROWS)))
    probe = block.take(np.arange(min(len(block), _PROBED_ROWS)))

    times: dict[int, Any] = {}
    for index in (chosen, *unused):
        cells = probe[str(index)]
        if cells.type != pa.string():
            continue
        if pc.mean(pc.match_substring_regex(cells, r"^\d\d?:\d\d")).as_py() > 0.5:
            times[index] = "clock"
        elif _seconds_if_times(probe, str(index), reading) is not None:
            seconds = _seconds_if_times(block, str(index), reading)
            if seconds is not None and not _only_looks_like_unix_times(
                block[str(index)], seconds, times.get(chosen)
            ):
                times[index] = seconds
    user_and_item = pd.MultiIndex.from_arrays([block["user"].to_pandas(), block["item"].to_pandas()])
    return pd.DataFrame(dict(sorted(times.items())), user_and_item)


def _seconds_if_times(block: Block, column: str, reading: Reading) -> np.ndarray | None:
    """Return ``column`` in seconds if over 90% of its cells are times in either order of dates, or else None."""
    cells = replace(block, columns={"time": block[column]})
    for date_order in (reading.settings.date_order or "day_first", "month_first"):
        # The user's unit is meant for the log's own column of times, so it is cleared. A new ``Reading`` keeps this
        # trial out of the record of which settings were used.
        settings = reading.settings.model_copy(update={"date_order": date_order, "units": {}})
        seconds = read_times(cells, Reading(settings))
        if np.isfinite(seconds).mean() > 0.9:
            return seconds
    return None


def _only_looks_like_unix_times(cells: pa.Array, seconds: np.ndarray, chosen_seconds: Any) -> bool:
    """Return whether ``cells`` are other numbers, such as ids, which as Unix times lie far from the log's own times.

    ``seconds`` holds the cells read as times, and ``chosen_seconds`` the log's column ``time``. If that is "clock" or
    None, there is nothing to compare with, and the result is False.
    """
    if not (isinstance(chosen_seconds, np.ndarray) and holds_numbers(cells)):
        return False
    return bool(np.mean(np.abs(seconds - chosen_seconds) < YEAR) < 0.9)


def choose_time_columns(
    source: NamedTable, chosen: int, times: pd.DataFrame, is_named: bool
) -> dict[str, int]:
    """Return the index of the column ``time``, and of the column ``clock`` if the time of day stands apart.

    ``chosen`` is the column that its heading suggests, or that the user named if ``is_named``. ``times`` comes from
    ``columns_with_times``. A date is joined with a clock, and gives way to a full time under a usual heading. If
    another column would group the rows into other lists, the user has to choose. If the result has no entry
    for ``time``, that column stays ``chosen``.
    """
    usual = [index for index in times.columns if plain_name(source.header[index]) in USUAL_HEADINGS["time"]]
    clocks = [index for index in times.columns if times[index].dtype == object]
    dates = [
        index for index in times.columns if index not in clocks and not (times[index].dropna() % DAY).any()
    ]
    full_times = [index for index in times.columns if index not in clocks + dates]
    if chosen in clocks:
        if len(dates) > 1:
            raise ambiguous_column_error(source, "time", dates)
        return {"time": dates[0], "clock": chosen} if dates else {}
    if chosen in dates:
        usual_clocks = [index for index in clocks if index in usual]
        if len(usual_clocks) == 1:
            return {"clock": usual_clocks[0]}
        if not is_named:
            chosen = next((index for index in full_times if index in usual), chosen)
    if chosen in times.columns and not is_named:
        for rival in full_times:
            if _groups_differently(times[chosen], times[rival]) and not _is_fixed_per_user_or_item(
                times[rival], times[chosen]
            ):
                raise ambiguous_column_error(source, "time", [chosen, rival])
    return {"time": chosen}


def _groups_differently(first: pd.Series, second: pd.Series) -> bool:
    """Return whether two columns of times would give some user other lists, or the same lists in another order."""
    both = pd.DataFrame({"first": first, "second": second}).dropna()
    # Level 0 of the index is the user.
    ranks = both.groupby(level=0).rank(method="dense")
    return bool((ranks["first"] != ranks["second"]).any())


def _is_fixed_per_user_or_item(rival: pd.Series, chosen: pd.Series) -> bool:
    """Return whether ``rival`` is fixed for each item or for each user, while ``chosen`` is not.

    It is then a time of publication or of signing up, and cannot be the time of a showing.
    """

    def is_fixed(times: pd.Series, level: int) -> bool:
        return bool(times.groupby(level=level).nunique().max() <= 1)

    # Level 0 of the index is the user, and level 1 the item.
    return any(is_fixed(rival, level) and not is_fixed(chosen, level) for level in (0, 1))


def join_date_and_clock(dates: pa.Array, clocks: pa.Array) -> pa.Array:
    """Return each date followed by its time of day. A date such as 20240313 gets its hyphens first."""
    dates = pc.replace_substring_regex(dates, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
    return pc.binary_join_element_wise(dates, clocks, " ")
