"""Reads the articles' times of publication from the optional column ``published`` of the tables of items.

A column with such a heading often holds something else, such as a flag or a year, and a log does not need it. So one
that cannot be read for sure is left out, and the account says why. It is refused only if the user named it in the
setting ``columns``. The column is read apart from the others, so that it cannot change how they are read.

``NamedTable`` is an open table with a header, and a ``Block`` is a run of its rows as text columns. ``Reading`` holds
the settings, and takes notes for the user. ``plain_name`` gives a heading in lower case and without punctuation.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.formats.checks import MAX_ACCIDENTAL_ROWS
from recbole_mindsim.data.formats.headings import (
    NO_COLUMN,
    ambiguous_column_error,
    headings_of,
    how_to_name,
    is_named,
)
from recbole_mindsim.data.formats.ids import indices_in
from recbole_mindsim.data.log import DAY, HOUR, Log
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.columns import NamedTable
from recbole_mindsim.data.tables.layout import plain_name
from recbole_mindsim.data.tables.table import Block, first_true
from recbole_mindsim.data.tables.times import (
    EARLIEST_TIME,
    EXAMPLES,
    LATEST_TIME,
    YEAR,
    holds_numbers,
    read_times,
)

COLUMN = "published"
_IF_IT_IS_RIGHT = f"If it does hold the times of publication, name it with --columns={COLUMN}:HEADING."


@dataclass(frozen=True)
class _ItemTable:
    """A table of items with columns whose headings suggest times of publication."""

    source: NamedTable
    id_column: int  # this and the next are indices into the header
    possible_columns: list[int]


class PublicationTimes:
    """Remembers the columns that may hold times of publication, and reads them once there is a log to check them by."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._is_named = is_named(COLUMN, reading.settings)
        self._tables: list[_ItemTable] = []

    def find_in(self, source: NamedTable, columns: dict[str, int], id_name: str) -> list[int]:
        """Remember and return the indices of the columns of ``source`` that may hold times of publication.

        ``columns`` maps our names to the indices of the columns that are in use, and ``id_name`` is that of the ids.
        """
        if COLUMN in self._reading.settings.columns:
            self._reading.use("columns")
        headings = headings_of([COLUMN], self._reading.settings)[COLUMN]
        possible_columns = [
            index
            for index, heading in enumerate(source.header)
            if plain_name(heading) in headings and index not in columns.values()
        ]
        if possible_columns:
            self._tables.append(_ItemTable(source, columns[id_name], possible_columns))
        elif self._is_named:
            source.require(columns, [COLUMN], how_to_name)
        return possible_columns

    def added_to(self, log: Log) -> Log:
        """Return ``log`` with the field ``published``, or as it is if none of its articles has such a time."""
        if not self._tables:
            if self._is_named:
                self._reading.note(
                    f"{COLUMN} is not read, since the log has no table of items with a header."
                )
            return log
        first_shown = np.full(log.news_count, np.inf)
        np.minimum.at(first_shown, log.candidates.values, np.repeat(log.time, log.candidates.lengths))
        published = np.full(log.news_count, np.nan)
        for table in self._tables:
            times = self._times_in(table, log, first_shown)
            if times is not None:
                published = np.where(np.isnan(times), published, times)
        return log if np.isnan(published).all() else replace(log, published=published)

    def _times_in(self, table: _ItemTable, log: Log, first_shown: np.ndarray) -> np.ndarray | None:
        """Return the times in ``table`` by article number, or None if no column can be read for sure.

        ``first_shown`` has the time of each article's first showing, or infinity.
        """
        source = table.source
        times_by_column = {}
        for index in table.possible_columns:
            try:
                times_by_column[index] = self._read_column(table, index, log, first_shown)
            except InputError as error:
                if self._is_named:
                    raise InputError(
                        f"{error} To do without it, pass --columns={COLUMN}:{NO_COLUMN}."
                    ) from None
                self._reading.note(f"{excerpt(source.header[index])} is ignored. {error}")
        if not times_by_column:
            return None
        chosen, *rivals = _best_columns(times_by_column, source.header)
        times = times_by_column[chosen]
        if not all(np.array_equal(times, times_by_column[rival], equal_nan=True) for rival in rivals):
            ambiguity = ambiguous_column_error(source, COLUMN, [chosen, *rivals])
            if self._is_named:
                raise ambiguity
            self._reading.note(f"The times of publication are ignored. {ambiguity}")
            return None
        self._reading.note(
            f"{source.file}: {COLUMN} from {excerpt(source.header[chosen])}, for {np.isfinite(times).sum():,} of "
            f"{len(log.news):,} articles. {(times > first_shown).sum():,} of them are shown before that time."
        )
        return times

    def _read_column(self, table: _ItemTable, index: int, log: Log, first_shown: np.ndarray) -> np.ndarray:
        """Return the times in the column ``index`` by article number, or raise an error that says why they are none."""
        cells = _filled_cells(table, index)
        times = by_article_number(log, cells["item_id"], _parse(cells, log, self._reading))
        if np.isnan(times).all():
            if self._is_named:
                return times
            raise InputError(f"{cells.file}: it is blank for every article of the log.")
        if np.nanmin(times) > log.time.max():
            raise InputError(f"{cells.file}: every article would be published after the log's end.")
        if not self._is_named:
            _require_plausible(times, first_shown, cells, self._reading)
        return times


def by_article_number(log: Log, ids: pa.Array, times: np.ndarray) -> np.ndarray:
    """Return the ``times`` of the articles ``ids`` by their numbers in ``log``, with NaN for all other numbers.

    Of several times for one article, the last that is not NaN counts.
    """
    latest_first = np.flatnonzero(np.isfinite(times))[::-1]
    indices = indices_in(ids.take(latest_first), log.news["item_id"].combine_chunks())
    by_number = np.full(log.news_count, np.nan)
    is_listed = indices >= 0
    by_number[1:][is_listed] = times[latest_first[indices[is_listed]]]
    return by_number


def _filled_cells(table: _ItemTable, index: int) -> Block:
    """Return the rows in which the column ``index`` is not blank, with the columns ``item_id`` and ``time``."""
    blocks = list(table.source.required_blocks({"item_id": table.id_column, "time": index}))
    if any(block["time"].type != pa.string() for block in blocks):
        raise InputError(
            f"{table.source.file}: {excerpt(table.source.header[index])} holds lists or records."
        )
    columns = {name: pa.concat_arrays([block[name] for block in blocks]) for name in ("item_id", "time")}
    rows = replace(blocks[0], columns=columns, lines=np.concatenate([block.lines for block in blocks]))
    return rows.take(np.flatnonzero(np.asarray(pc.not_equal(rows["time"], ""))))


def _parse(cells: Block, log: Log, reading: Reading) -> np.ndarray:
    """Return the column ``time`` in seconds, read as the events' times are. A placeholder such as "n/a" gives NaN."""
    if not len(cells):
        return np.zeros(0)
    if not holds_numbers(cells["time"]):
        # The unit of the events' times applies only to numbers, and the items may have dates beside them.
        account = reading.account
        reading = Reading(reading.settings.model_copy(update={"units": {}}))
        reading.account = account
    times = read_times(cells, reading)
    # Only on a clock that counts from some start can a time lie near 0, or before it.
    earliest = EARLIEST_TIME if log.time.min() > EARLIEST_TIME else -np.inf
    is_time = (times > earliest) & (times < LATEST_TIME)

    row = first_true(~is_time)
    if row is None:
        return times
    # Placeholders have few distinct values. Many of them are times in another form, which must not get lost.
    other_count = len(cells["time"].filter(~is_time).unique())
    distinct_count = len(cells["time"].unique())
    if other_count > max(MAX_ACCIDENTAL_ROWS, 0.01 * distinct_count) or other_count > distinct_count / 2:
        raise cells.error(
            row, f"{excerpt(cells['time'][row])} is not a time of publication such as {EXAMPLES}."
        )
    reading.note(
        f"{cells.file}: {(~is_time).sum():,} cells such as {excerpt(cells['time'][row])} are no time of "
        "publication, and count as blank."
    )
    return np.where(is_time, times, np.nan)


def _require_plausible(times: np.ndarray, first_shown: np.ndarray, cells: Block, reading: Reading) -> None:
    """Raise an error if ``times``, which were read from ``cells``, do not fit the articles' first showings."""
    is_numeric = holds_numbers(cells["time"])
    # With a unit, every number reads as a time. Flags and years then lie within seconds of each other.
    if is_numeric and "time" in reading.settings.units and np.nanmax(times) - np.nanmin(times) < HOUR:
        raise InputError(f"{cells.file}: all its times would lie within one hour. {_IF_IT_IS_RIGHT}")
    ages = first_shown - times
    ages = ages[np.isfinite(ages)]
    if not len(ages):
        return
    typical_age = np.median(ages)
    if typical_age < -HOUR / 2:
        raise InputError(
            f"{cells.file}: a typical article would be shown {-typical_age / HOUR:,.1f} hours before it is published, "
            f"as with times of updates or of another zone. {_IF_IT_IS_RIGHT}"
        )
    # Other numbers, such as ids, can look like Unix times of long ago.
    if is_numeric and typical_age > YEAR:
        raise InputError(
            f"{cells.file}: a typical article would be {typical_age / YEAR:,.1f} years old when it is first shown. "
            + _IF_IT_IS_RIGHT
        )


def _best_columns(times_by_column: dict[int, np.ndarray], header: list[str]) -> list[int]:
    """Return the indices of the best columns. A full time beats a date, and then the heading "published" wins."""
    with_clock = [index for index, times in times_by_column.items() if (np.nan_to_num(times) % DAY).any()]
    indices = with_clock or list(times_by_column)
    return [index for index in indices if plain_name(header[index]) == COLUMN] or indices
