"""Reads a plain log, with a row for each shown news or for each click. ``docs/data.md`` describes it."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.data.formats.builder import LogBuilder
from recbole_mindsim.data.formats.locate import LogFiles
from recbole_mindsim.data.formats.plain_rows import Rows, read_history_rows, read_items, read_log_rows
from recbole_mindsim.data.formats.unclicked import with_unclicked
from recbole_mindsim.data.log import UNLABELLED, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.tables import table
from recbole_mindsim.data.tables.lists import row_blocks
from recbole_mindsim.errors import InputError, excerpt
from recbole_mindsim.settings.schema import DataSettings

_HISTORY_SHARE = 0.25
_LONGEST_HOURS = 6

logger = logging.getLogger(__name__)


def read_plain(name: str, files: LogFiles, settings: DataSettings) -> Log:
    builder = LogBuilder(read_items(files.news, settings), str(files.news))
    rows = read_log_rows(files.log, builder, settings)
    labels = np.ones(len(rows.news), np.int8) if rows.labels is None else rows.labels
    members, labels = _impressions(rows, labels)
    assert rows.time is not None
    first, user, users = (
        members.values[members.offsets[:-1]],
        rows.codes("user"),
        rows.text["user"].dictionary,
    )
    time = np.minimum.reduceat(rows.time[members.values], members.offsets[:-1])
    clicks_only = bool((labels == 1).all())
    _check_spans(rows, members, time)
    if not clicks_only and len(members) == len(members.values) > 100:
        raise InputError(
            f"{files.log}: no impression has two rows. Rows form one when they have the same user and time, "
            "or the same impression id: --columns=impression:HEADING."
        )

    if files.history:
        kept = np.arange(len(members))
        history = read_history_rows(files.history, builder, settings)
        _check_history(history, users, pd.Series(time).groupby(user[first]).min().to_numpy())
        order = (
            np.arange(len(history.news)) if history.time is None else np.argsort(history.time, kind="stable")
        )
        owners = history.text["user"].dictionary
        builder.use_histories(
            owners, Ragged.grouped(history.codes("user")[order], history.news[order], len(owners))
        )
    else:
        is_early = (time < _history_end(time, settings)) & (labels[first] != UNLABELLED)
        kept, early = np.flatnonzero(~is_early), np.flatnonzero(is_early)
        if not len(kept):
            raise InputError(f"{files.log} ends before history_until, so no impression is left.")
        logger.info(
            "%s has no history file, so its first %d impressions become the histories.", name, len(early)
        )
        read = members.take(early[np.argsort(time[early], kind="stable")]).values
        read = read[labels[read] == 1]
        builder.use_histories(users, Ragged.grouped(user[read], rows.news[read], len(users)))

    for some in (kept[block] for block in row_blocks(len(kept))):
        own = members.take(some)
        ids = (
            rows.text["impression"].take(first[some])
            if "impression" in rows.text.columns
            else pa.array(some + 1)
        )
        columns = {"impression_id": ids.cast(pa.string()), "user_id": users.take(user[first[some]])}
        block = replace(rows.text, columns=columns, lines=rows.text.lines[first[some]])
        builder.add(block, own.like(rows.news[own.values]), labels[own.values])
    log = builder.finish(name, files.synthetic, time[kept], np.zeros(len(kept), bool), {})
    return with_unclicked(log, settings.unclicked_news) if clicks_only else log


def _impressions(rows: Rows, labels: np.ndarray) -> tuple[Ragged, np.ndarray]:
    """Each impression's rows, both in the file's order, and each row's label.

    Event logs write a news once when it is shown and again when it is clicked. The first row stands for both.
    """
    assert rows.time is not None
    within = rows.codes("impression") if "impression" in rows.text.columns else pd.factorize(rows.time)[0]
    impression = pd.factorize(rows.codes("user").astype(np.int64) << 32 | within)[0]
    pair = pd.factorize(impression << 32 | rows.news)[0]
    first = np.flatnonzero(np.diff(np.maximum.accumulate(pair), prepend=-1))
    merged = labels.copy()
    merged[first[pair[labels == 1]]] = 1
    return Ragged.grouped(impression[first], first), merged


def _check_spans(rows: Rows, members: Ragged, start: np.ndarray) -> None:
    """An id that comes round again, such as a slot's, would move later clicks into the past."""
    assert rows.time is not None
    late = rows.time[members.values] - start[members.owners()] > _LONGEST_HOURS * 3600
    if (place := table.first_true(late)) is not None:
        row = int(members.values[place])
        raise rows.text.error(
            row,
            f"impression {excerpt(rows.text['impression'][row].as_py())} began over {_LONGEST_HOURS} hours "
            "before this row. If its ids are reused, pass --columns=impression:none to group rows by time.",
        )


def _history_end(time: np.ndarray, settings: DataSettings) -> float:
    if settings.history_until:
        return settings.history_until.timestamp()
    return float(time.min() + _HISTORY_SHARE * np.ptp(time))


def _check_history(history: Rows, users: pa.Array, first_times: np.ndarray) -> None:
    """A history that runs into the log would give away the clicks that models are scored on."""
    place = np.asarray(pc.index_in(history.text["user"].dictionary, value_set=users).fill_null(-1))
    if (place < 0).all():
        own, logged = (excerpt(ids[0].as_py()) for ids in (history.text["user"], users))
        raise InputError(
            f"{history.text.file} has no user of the log. Its ids look like {own}, and the log's like {logged}."
        )
    if history.time is None:
        return
    limit = np.append(first_times, np.inf)[place][history.codes("user")]
    if (row := table.first_true(history.time >= limit)) is not None:
        raise history.text.error(
            row,
            f"this click is not before the first impression of user {excerpt(history.text['user'][row].as_py())}. "
            "A history holds only earlier clicks.",
        )
