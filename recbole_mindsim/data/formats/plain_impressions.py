"""Groups the rows of a plain log into impressions, with one candidate for each article of a list.

``Rows`` is the user's table of events. A row's label is 1 for a click, 0 for a *showing* (the article was shown in a
list), and -1 if it is not given. ``rows.news`` holds article numbers, and ``rows.seconds`` reading times.
``rows.text`` holds the cells, in which "impression" is the id of the row's list, and "part" is 0, 1 or 2 for a
train, validation or test file. ``rows.codes`` gives each row's index into the distinct values of a column, and
``id_ranks`` the rank of its id among the sorted ids.

The setting ``normalize_log`` is on except in runs of earlier releases, whose logs must still be read as they were.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.formats.blank_cells import in_incomplete_list, refuse_positions_that_reveal_labels
from recbole_mindsim.data.formats.checks import HOW_LISTS_FORM, MAX_ACCIDENTAL_ROWS, MIN_SAMPLE_SIZE
from recbole_mindsim.data.formats.ids import id_ranks
from recbole_mindsim.data.formats.plain_attributes import values_of_lists
from recbole_mindsim.data.formats.plain_clicks import (
    stray_clicks_to_drop,
    with_blank_ids_resolved,
    with_late_clicks_moved,
)
from recbole_mindsim.data.formats.plain_rows import Rows
from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.table import first_true

_MAX_IMPRESSION_HOURS = 6
_MIN_SECONDS_BETWEEN_LISTS = 3


@dataclass(frozen=True, eq=False)
class Impressions:
    """The impressions of a plain log.

    Event logs write an article once when it is shown and again when it is clicked. Such rows are one candidate, for
    which the first of them stands. ``labels``, ``seconds`` and ``positions`` hold the candidate's values in that row.
    """

    rows: Rows
    candidate_rows: Ragged  # for each impression, the row that stands for each of its candidates
    time: np.ndarray  # for each impression, the time of its earliest row
    labels: np.ndarray
    seconds: np.ndarray | None
    positions: np.ndarray | None  # counted from 0
    list_values: dict[str, pa.Array]  # by row: the arm of its list, and the attributes of its list's user

    def __len__(self) -> int:
        return len(self.time)

    @property
    def first_rows(self) -> np.ndarray:
        """One row of each impression, from which its user, its part and its id can be read."""
        return self.candidate_rows.values[self.candidate_rows.offsets[:-1]]

    @property
    def users(self) -> np.ndarray:
        """Each impression's index into the distinct users of ``rows``."""
        return self.rows.codes("user")[self.first_rows]

    @property
    def parts(self) -> np.ndarray:
        """Each impression's part of the log: 0 for train, 1 for validation and 2 for test."""
        return np.asarray(self.rows.text["part"].take(self.first_rows).cast(pa.string()).cast(pa.int8()))


def group_into_impressions(rows: Rows, reading: Reading) -> Impressions:
    """Return the impressions of ``rows``. Under ``normalize_log``, they are the same for any order of the rows."""
    normalizes = reading.settings.normalize_log
    has_showings = bool((rows.labels != 1).any())
    if "impression" in rows.text.columns:
        rows = with_blank_ids_resolved(rows, reading)
    else:
        # ``list_gap`` is the most seconds by which a user's consecutive rows may differ and still form one list.
        rows = _with_close_times_joined(rows, reading.use("list_gap"))
        if has_showings:
            rows = with_late_clicks_moved(rows, reading)
    list_of_row = _number_lists(rows)
    if has_showings and normalizes:
        # Strays are clicks that came from outside any list, as from a search engine.
        strays = stray_clicks_to_drop(rows, list_of_row, reading)
        if len(strays):
            rows = rows.where(~np.isin(np.arange(len(list_of_row)), strays))
            list_of_row = _number_lists(rows)

    impressions = _merge_rows_of_candidates(rows, list_of_row)
    _refuse_reused_impression_ids(rows, impressions.time[list_of_row])
    if impressions.positions is not None:
        positions = impressions.candidate_rows.like(impressions.positions[impressions.candidate_rows.values])
        refuse_positions_that_reveal_labels(
            rows.text.file, positions, impressions.labels[impressions.candidate_rows.values]
        )
        # A blank within a list could still give its click away, so such a list loses all of its positions.
        if normalizes:
            impressions.positions[impressions.candidate_rows.values[in_incomplete_list(positions)]] = np.nan
    return _sorted(impressions) if normalizes else impressions


def _with_close_times_joined(rows: Rows, gap: float) -> Rows:
    """Give each row that follows its user's previous row within ``gap`` seconds the time of that row."""
    if not gap:
        return rows
    users = rows.codes("user")
    order = np.lexsort((rows.time, users))
    sorted_times = rows.time[order]
    starts_list = (np.diff(sorted_times, prepend=-np.inf) > gap) | (np.diff(users[order], prepend=-1) > 0)
    time = np.empty_like(rows.time)
    time[order] = sorted_times[starts_list][np.cumsum(starts_list) - 1]
    return replace(rows, time=time)


def _number_lists(rows: Rows) -> np.ndarray:
    """Return the number of each row's list. Rows form a list if they share a user, a part, and an id or a time."""
    id_or_time = rows.codes("impression") if "impression" in rows.text.columns else pd.factorize(rows.time)[0]
    user_and_part = rows.codes("user").astype(np.int64) << 2 | rows.codes("part")
    return np.asarray(pd.factorize(user_and_part << 32 | id_or_time)[0])


def _merge_rows_of_candidates(rows: Rows, list_of_row: np.ndarray) -> Impressions:
    """Return the impressions, in which the rows that name the same article in the same list are one candidate.

    ``list_of_row`` numbers each row's list. Lists and candidates keep the order in which they first appear.
    """
    # All missing articles have the number 0, so their ids tell them apart.
    articles = np.where(rows.news > 0, rows.news, 2**31 + rows.codes("item").astype(np.int64))
    candidate_of_row = pd.factorize(list_of_row << 32 | articles)[0]
    # Candidates are numbered as they first appear, so the running maximum rises in each one's first row.
    first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(candidate_of_row), prepend=-1))
    representative_row = first_rows[candidate_of_row]

    is_click = rows.labels == 1
    labels = rows.labels.copy()
    labels[representative_row[is_click]] = 1
    seconds = None
    if rows.seconds is not None:
        seconds = np.full(len(labels), np.nan, np.float32)
        np.fmax.at(seconds, representative_row[is_click], rows.seconds[is_click])
    time = np.full(list_of_row.max() + 1, np.inf)
    np.minimum.at(time, list_of_row, rows.time)
    candidate_rows = Ragged.grouped(list_of_row[first_rows], first_rows)
    # A click's row counts only if its candidate has no showing, so nothing depends on a separately logged click.
    has_showing = np.bincount(representative_row, ~is_click)[representative_row] > 0
    is_counted = ~is_click | ~has_showing
    positions = _merge_positions(rows, representative_row, is_counted)
    list_values = values_of_lists(rows, list_of_row, is_counted)
    return Impressions(rows, candidate_rows, time, labels, seconds, positions, list_values)


def _merge_positions(rows: Rows, representative_row: np.ndarray, is_counted: np.ndarray) -> np.ndarray | None:
    """Return each candidate's position from 0, in the candidate's first row, or None for a log without positions.

    ``representative_row`` gives, for every row, the first row of its candidate. The position is that of the row
    that ``is_counted``, and the one nearest the top if there were two.
    """
    if rows.positions is None:
        return None
    is_showing = rows.labels != 1
    if np.isnan(rows.positions[is_showing]).all():
        raise InputError(
            f"{rows.text.file}: only clicked rows have a position, so the positions would give the clicks away. "
            "Log the position of every article shown, or pass --columns=position:none."
        )
    positions = np.full(len(representative_row), np.nan, np.float32)
    np.fmin.at(positions, representative_row[is_counted], rows.positions[is_counted])
    return np.asarray(positions - min(1.0, float(np.nanmin(positions))))  # the log may count from 1


def _sorted(impressions: Impressions) -> Impressions:
    """Sort the impressions by part, time, user and id, and their candidates by position and id."""
    text = impressions.rows.text
    first_rows = impressions.first_rows
    keys = [id_ranks(text["user"])[first_rows], impressions.time, impressions.parts]
    if "impression" in text.columns:
        keys.insert(0, id_ranks(text["impression"])[first_rows])
    order = np.lexsort(keys)  # the last key decides first

    candidate_rows = impressions.candidate_rows.take(order)
    candidate_keys = id_ranks(text["item"])[candidate_rows.values].astype(np.int64)
    if impressions.positions is not None:
        candidate_keys |= np.nan_to_num(impressions.positions[candidate_rows.values]).astype(np.int64) << 32
    return replace(
        impressions, candidate_rows=candidate_rows.sorted_by(candidate_keys), time=impressions.time[order]
    )


def _refuse_reused_impression_ids(rows: Rows, list_start: np.ndarray) -> None:
    """Refuse a list whose rows span many hours, as happens when an id is reused, such as that of a page's slot.

    Its later clicks would be moved into the past. ``list_start`` has for each row the time at which its list began.
    """
    row = first_true(rows.time - list_start > _MAX_IMPRESSION_HOURS * HOUR)
    if row is not None:
        raise rows.text.error(
            row,
            f"impression {excerpt(rows.text['impression'][row].as_py())} began over {_MAX_IMPRESSION_HOURS} hours "
            "before this row. If its ids are reused, pass --columns=impression:none to group rows by time.",
        )


def check_lists(impressions: Impressions, reading: Reading) -> None:
    """Refuse a log whose lists seem to have merged or to have fallen apart.

    Each test needs a count that is too large to be an accident (``MAX_ACCIDENTAL_ROWS``) or chance
    (``MIN_SAMPLE_SIZE``). The user can turn them off with ``--skip_checks=lists``.
    """
    rows = impressions.rows
    showings = np.count_nonzero(rows.labels != 1)
    repeats = showings - len(impressions.candidate_rows.values)
    has_ids = "impression" in rows.text.columns
    order = np.lexsort((impressions.time, impressions.users))
    is_same_user = np.diff(impressions.users[order]) == 0
    # This counts the lists that follow the same user's previous list too soon to be a new page.
    too_soon = np.count_nonzero(
        is_same_user & (np.diff(impressions.time[order]) <= _MIN_SECONDS_BETWEEN_LISTS)
    )

    if not has_ids and not (rows.time % DAY).any():
        problem = "the times have no clock, so all that a user saw on a day would be one impression"
    elif not has_ids and showings and too_soon > max(MAX_ACCIDENTAL_ROWS, 0.1 * len(impressions)):
        problem = f"{too_soon:,} lists follow another within {_MIN_SECONDS_BETWEEN_LISTS} seconds, as parts of it would"
    elif repeats > max(MIN_SAMPLE_SIZE, 0.05 * showings):
        problem = f"{repeats:,} rows show a news again within its list, so lists seem to have merged"
    else:
        return
    reading.refuse_unless_skipped("lists", f"{rows.text.file}: {problem}. {HOW_LISTS_FORM}")
