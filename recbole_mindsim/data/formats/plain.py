"""Reads a plain log, which has a row for each article shown or for each click. ``docs/own-log.md`` describes it.

``LogFiles`` holds the files of one part: the events in ``logs``, the articles in ``news``, and the ``history``.
``Rows`` is a whole table. It has the cells in ``text``, and each row's article number (``news``), time and label.
Its ``codes`` index the distinct values of a column. ``Impressions`` groups those rows: ``candidate_rows`` lists the
row that stands for each candidate, ``first_rows`` has one row of each impression, and ``labels``, ``seconds`` and
``positions`` are indexed by row.

``reading.use`` returns a setting, and records that it applies to this log. The setting ``normalize_log`` makes the
result independent of the order of the rows. It is on except in runs of earlier releases.
"""

from dataclasses import replace
from importlib.resources.abc import Traversable

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.formats.attribute_columns import ItemAttributes, refuse_numbers_mixed_with_text
from recbole_mindsim.data.formats.blank_cells import refuse_item_columns_that_reveal_labels
from recbole_mindsim.data.formats.builder import LogBuilder
from recbole_mindsim.data.formats.checks import check_log
from recbole_mindsim.data.formats.ids import id_ranks, indices_in
from recbole_mindsim.data.formats.items import Items
from recbole_mindsim.data.formats.locate import LogFiles
from recbole_mindsim.data.formats.plain_impressions import Impressions, check_lists, group_into_impressions
from recbole_mindsim.data.formats.plain_rows import Rows, item_blocks, read_history_rows, read_log_rows
from recbole_mindsim.data.formats.published import PublicationTimes
from recbole_mindsim.data.formats.revealing_attributes import refuse_attributes_that_reveal_labels
from recbole_mindsim.data.formats.unclicked import with_unclicked
from recbole_mindsim.data.log import DAY, UNLABELLED, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.splits import last_busy_day
from recbole_mindsim.data.tables.lists import row_blocks
from recbole_mindsim.data.tables.table import first_true

_HISTORY_SHARE = 0.25
"""Without a table of earlier clicks, this share of the impressions before the held-out days become the histories."""


def read_plain(name: str, parts: dict[int, LogFiles], reading: Reading) -> Log:
    """Read the files in ``parts``, whose keys are 0 for train, 1 for validation and 2 for test.

    The histories come from the first part: from its history file or, without one, from its earliest impressions.
    """
    reading.use("columns")
    item_files = {str(files.news): files.news for files in parts.values() if files.news}
    publication = PublicationTimes(reading)
    blocks = (block for file in item_files.values() for block in item_blocks(file, reading, publication))
    item_attributes = ItemAttributes(reading)
    items = Items(item_attributes.kept_from(blocks), reading, sort_by_id=reading.settings.normalize_log)
    part_of_file = {file: part for part, files in parts.items() for file in files.logs}
    impressions = group_into_impressions(read_log_rows(part_of_file, items, reading), reading)

    builder = LogBuilder(items, reading)
    if history_file := next(iter(parts.values())).history:
        history_until = None
        kept = np.arange(len(impressions))
        builder.use_histories(*_histories_from_file(history_file, impressions, items, reading))
    else:
        history_until, is_early = _cut_for_histories(impressions, reading)
        kept = np.flatnonzero(~is_early)
        builder.use_histories(*_histories_from_impressions(impressions, np.flatnonzero(is_early)))
    _add_impressions(builder, impressions, kept, keeps_input_rows=reading.settings.normalize_log)
    synthetic = any(files.synthetic for files in parts.values())
    log = builder.finish(name, synthetic, impressions.time[kept], impressions.parts[kept], entity_vectors={})
    log = replace(log, origin="plain", history_until=history_until)
    log = item_attributes.added_to(publication.added_to(log))

    if (impressions.rows.labels == 1).all():
        # Ranking needs non-clicks, so this many are drawn for each impression, from clicks of no later day or part.
        count = reading.use("unclicked_news")
        reading.note(f"Every row is a click. Up to {count} unclicked news are drawn beside each.")
        part = np.where(log.in_dev, 2, 0 if log.in_valid is None else log.in_valid)
        log = with_unclicked(log, count, part, by_day=True)
    check_log(log, reading)
    check_lists(impressions, reading)
    refuse_numbers_mixed_with_text(log, reading)
    refuse_attributes_that_reveal_labels(log, reading)
    if reading.settings.normalize_log:
        refuse_item_columns_that_reveal_labels(log, reading)
    return log


def _add_impressions(
    builder: LogBuilder, impressions: Impressions, kept: np.ndarray, keeps_input_rows: bool
) -> None:
    """Hand the impressions with the indices ``kept`` to the builder.

    In a log without ids, an impression's id is its index among all ``impressions`` plus one. With ``keeps_input_rows``,
    the log also records each candidate's row in the user's table.
    """
    rows = impressions.rows
    first_rows = impressions.first_rows
    for block_indices in row_blocks(len(kept)):
        numbers = kept[block_indices]
        candidate_rows = impressions.candidate_rows.take(numbers)
        block = rows.text.take(first_rows[numbers])
        ids = block["impression"] if "impression" in block.columns else pa.array(numbers + 1)
        columns = {"impression_id": ids.cast(pa.string()), "user_id": block["user"].cast(pa.string())}
        columns |= {
            name: values.take(first_rows[numbers]) for name, values in impressions.list_values.items()
        }
        builder.add(
            replace(block, columns=columns),
            candidate_rows.like(rows.news[candidate_rows.values]),
            impressions.labels[candidate_rows.values],
            seconds=None if impressions.seconds is None else impressions.seconds[candidate_rows.values],
            positions=None if impressions.positions is None else impressions.positions[candidate_rows.values],
            input_rows=candidate_rows.values if keeps_input_rows else None,
        )


def _histories_from_file(
    file: Traversable, impressions: Impressions, items: Items, reading: Reading
) -> tuple[pa.Array, Ragged]:
    """Return the user ids in a table of earlier clicks, and each user's history as article numbers.

    A history is in order of time or, if the table has no times, in the order of its rows.
    """
    history = read_history_rows(file, items, reading)
    _require_earlier_clicks(history, impressions)
    if "time" in history.text.columns and reading.settings.normalize_log:
        # Clicks at the same time are ordered by the article's id, so that the order of the rows does not matter.
        order = np.lexsort((id_ranks(history.text["item"]), history.time))
    else:
        order = np.argsort(history.time, kind="stable")
    user_ids = history.text["user"].dictionary
    return user_ids, Ragged.grouped(history.codes("user")[order], history.news[order], len(user_ids))


def _require_earlier_clicks(history: Rows, impressions: Impressions) -> None:
    """Refuse histories that run into the log, since they would give away the clicks that models are scored on."""
    user_ids = impressions.rows.text["user"].dictionary
    log_user = indices_in(user_ids, history.text["user"].dictionary)
    if (log_user < 0).all():
        raise InputError(
            f"{history.text.file} has no user of the log. Its ids look like "
            f"{excerpt(history.text['user'][0].as_py())}, and the log's like {excerpt(user_ids[0].as_py())}."
        )
    if "time" not in history.text.columns:
        return
    first_times = pd.Series(impressions.time).groupby(impressions.users).min().to_numpy()
    first_impression_times = np.where(log_user < 0, np.inf, first_times[log_user])[history.codes("user")]
    if (row := first_true(history.time >= first_impression_times)) is not None:
        raise history.text.error(
            row,
            f"this click is not before the first impression of user {excerpt(history.text['user'][row].as_py())}. "
            "A history holds only earlier clicks. --history_file=none takes them from the log's first days.",
        )


def _cut_for_histories(impressions: Impressions, reading: Reading) -> tuple[float, np.ndarray]:
    """Return the time before which the log's clicks become the histories, and which impressions lie before it."""
    is_first_part = impressions.parts == impressions.parts.min()
    if given := reading.use("history_until"):
        until = float(given.timestamp())
    else:
        times = impressions.time[is_first_part]
        # By default, the last two days are held out for validation and test. ``last_busy_day`` gives the midnight at
        # which the last day begins, passing over days with only a few stray rows.
        before_held_out = times[times < last_busy_day(times) - DAY]
        last_early = np.quantile(
            before_held_out if len(before_held_out) else times, _HISTORY_SHARE, method="inverted_cdf"
        )
        until = float(min(np.floor(last_early) + 1, times.max()))
    is_labelled = impressions.labels[impressions.first_rows] != UNLABELLED
    is_early = (impressions.time < until) & is_first_part & is_labelled
    if is_early.all():
        raise InputError(f"{impressions.rows.text.file} ends before history_until, so no impression is left.")
    reading.note(
        f"There is no history file, so the first {is_early.sum():,} impressions become the histories."
    )
    return until, is_early


def _histories_from_impressions(impressions: Impressions, early: np.ndarray) -> tuple[pa.Array, Ragged]:
    """Return the log's users, and for each the articles that they clicked in the impressions ``early``."""
    rows = impressions.rows
    in_time_order = early[np.argsort(impressions.time[early], kind="stable")]
    shown_rows = impressions.candidate_rows.take(in_time_order).values
    clicked_rows = shown_rows[impressions.labels[shown_rows] == 1]
    user_ids = rows.text["user"].dictionary
    return user_ids, Ragged.grouped(rows.codes("user")[clicked_rows], rows.news[clicked_rows], len(user_ids))
