"""Reads a plain log, with a row for each shown news or for each click. ``docs/own-log.md`` describes it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.formats.builder import LogBuilder
from recbole_mindsim.data.formats.checks import HOW_LISTS_FORM, check_log
from recbole_mindsim.data.formats.ids import places_in
from recbole_mindsim.data.formats.items import Items
from recbole_mindsim.data.formats.locate import LogFiles
from recbole_mindsim.data.formats.plain_rows import Rows, item_blocks, read_history_rows, read_log_rows
from recbole_mindsim.data.formats.unclicked import with_unclicked
from recbole_mindsim.data.log import DAY, UNLABELLED, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.splits import last_busy_day
from recbole_mindsim.data.tables import table
from recbole_mindsim.data.tables.lists import row_blocks

_HISTORY_SHARE = 0.25
_FEW, _MOMENT_SECONDS = 5, 3
_LONGEST_HOURS = 6
_LATE_CLICK_SECONDS = 1800


def read_plain(name: str, parts: dict[int, LogFiles], reading: Reading) -> Log:
    """``parts`` holds the files by the number of their part. The histories are those beside the first."""
    reading.use("columns")
    news = {str(files.news): files.news for files in parts.values() if files.news}
    items = Items((block for file in news.values() for block in item_blocks(file, reading)), reading)
    rows = read_log_rows({log: part for part, files in parts.items() for log in files.logs}, items, reading)
    clicks_only = bool((rows.labels == 1).all())
    if "impression" not in rows.text.columns:
        rows = _with_lists_joined(rows, reading.use("list_gap"))
        rows = rows if clicks_only else _with_late_clicks_moved(rows, reading)
    members, labels, seconds = _impressions(rows)
    first, user, users = (
        members.values[members.offsets[:-1]],
        rows.codes("user"),
        rows.text["user"].dictionary,
    )
    time = np.minimum.reduceat(rows.time[members.values], members.offsets[:-1])
    part = rows.text["part"].take(first).cast(pa.string()).cast(pa.int8()).to_numpy()
    _check_spans(rows, members, time)

    builder, kept, history_until = LogBuilder(items, reading), np.arange(len(members)), None
    if history_file := next(iter(parts.values())).history:
        history = read_history_rows(history_file, items, reading)
        _check_history(history, users, pd.Series(time).groupby(user[first]).min().to_numpy())
        order = np.argsort(history.time, kind="stable")
        owners = history.text["user"].dictionary
        builder.use_histories(
            owners, Ragged.grouped(history.codes("user")[order], history.news[order], len(owners))
        )
    else:
        is_first_part = part == part.min()
        history_until = _history_end(time[is_first_part], reading)
        is_early = (time < history_until) & is_first_part & (labels[first] != UNLABELLED)
        kept, early = np.flatnonzero(~is_early), np.flatnonzero(is_early)
        if not len(kept):
            raise InputError(f"{rows.text.file} ends before history_until, so no impression is left.")
        reading.note(
            f"There is no history file, so the first {len(early):,} impressions become the histories."
        )
        read = members.take(early[np.argsort(time[early], kind="stable")]).values
        read = read[labels[read] == 1]
        builder.use_histories(users, Ragged.grouped(user[read], rows.news[read], len(users)))

    for some in (kept[block] for block in row_blocks(len(kept))):
        own, block = members.take(some), rows.text.take(first[some])
        ids = block["impression"] if "impression" in block.columns else pa.array(some + 1)
        block = replace(
            block, columns={"impression_id": ids.cast(pa.string()), "user_id": users.take(user[first[some]])}
        )
        builder.add(
            block,
            own.like(rows.news[own.values]),
            labels[own.values],
            None if seconds is None else seconds[own.values],
            None if rows.positions is None else rows.positions[own.values],
        )
    synthetic = any(files.synthetic for files in parts.values())
    log = builder.finish(name, synthetic, time[kept], part[kept], {})
    log = replace(log, origin="plain", history_until=history_until)
    if clicks_only:
        count = reading.use("unclicked_news")
        reading.note(f"Every row is a click. Up to {count} unclicked news are drawn beside each.")
        log = with_unclicked(
            log, count, log.in_dev * 2 + (0 if log.in_valid is None else log.in_valid), by_day=True
        )
    check_log(log, reading)
    _check_lists(rows, members, user[first], time, reading)
    return log


def _with_lists_joined(rows: Rows, gap: float) -> Rows:
    """A row that follows its user's last within ``gap`` seconds gets that one's time."""
    if not gap:
        return rows
    order, time = np.lexsort((rows.time, rows.codes("user"))), rows.time.copy()
    begins = (np.diff(time[order], prepend=-np.inf) > gap) | (
        np.diff(rows.codes("user")[order], prepend=-1) > 0
    )
    time[order] = time[order][begins][np.cumsum(begins) - 1]
    return replace(rows, time=time)


def _with_late_clicks_moved(rows: Rows, reading: Reading) -> Rows:
    """A click that is logged on its own gets the time of the user's latest showing of that news.

    So does one that falls in the second of the next list, if nearly all clicks of the log follow a showing.
    """
    labels, user, item = rows.labels, rows.codes("user").astype(np.int64), rows.codes("item")
    moment = pd.factorize(user << 32 | pd.factorize(rows.time)[0])[0]
    is_alone = np.bincount(moment, labels != 1)[moment] == 0
    pair = pd.factorize(moment << 32 | item)[0]
    is_only_row = np.bincount(pair, labels != 1)[pair] == 0
    if not is_only_row.any():
        return rows
    frame = pd.DataFrame({"reading": user << 32 | item, "time": rows.time, "shown": rows.time})
    clicks = frame.loc[is_only_row, ["reading", "time"]]
    found = pd.merge_asof(
        clicks.sort_values("time").reset_index(names="row"),
        frame[(labels == 0) & frame["reading"].isin(clicks["reading"])].sort_values("time"),
        on="time",
        by="reading",
        tolerance=float(_LATE_CLICK_SECONDS),
    ).dropna(subset="shown")
    if len(found) < max(20, 0.9 * is_only_row.sum()):
        found = found[is_alone[found["row"]]]
    time = rows.time.copy()
    time[found["row"]] = found["shown"]
    if len(found):
        reading.note(f"{len(found):,} clicks were logged after their list, and are joined to it.")
    if (lost := is_alone.sum() - len(found)) > max(_FEW, 0.1 * (labels == 1).sum()):
        reading.doubt(
            "lists",
            f"{lost:,} clicks follow no showing of their news within {_LATE_CLICK_SECONDS // 60} minutes, "
            f"so they would form impressions of their own. {HOW_LISTS_FORM}",
        )
    return replace(rows, time=time)


def _impressions(rows: Rows) -> tuple[Ragged, np.ndarray, np.ndarray | None]:
    """Each impression's rows, both in the file's order, and each row's label and seconds.

    Event logs write a news once when it is shown and again when it is clicked. The first row stands for both.
    """
    labels = rows.labels
    within = rows.codes("impression") if "impression" in rows.text.columns else pd.factorize(rows.time)[0]
    impression = pd.factorize((rows.codes("user").astype(np.int64) << 2 | rows.codes("part")) << 32 | within)[
        0
    ]
    news = np.where(
        rows.news > 0, rows.news, 2**31 + rows.codes("item").astype(np.int64)
    )  # 0 is any that is dropped
    pair = pd.factorize(impression << 32 | news)[0]
    first = np.flatnonzero(np.diff(np.maximum.accumulate(pair), prepend=-1))
    merged, clicked = labels.copy(), first[pair[labels == 1]]
    merged[clicked], seconds = 1, None
    if rows.seconds is not None:
        seconds = np.full(len(labels), np.nan, np.float32)
        np.fmax.at(seconds, clicked, rows.seconds[labels == 1])
    return Ragged.grouped(impression[first], first), merged, seconds


def _check_lists(rows: Rows, members: Ragged, user: np.ndarray, start: np.ndarray, reading: Reading) -> None:
    """That lists have neither merged nor fallen apart. ``user`` and ``start`` have an entry for each."""
    is_shown, problem = rows.labels != 1, ""
    if "impression" not in rows.text.columns:
        order = np.lexsort((start, user))
        is_sequel = (np.diff(user[order]) == 0) & (np.diff(start[order]) <= _MOMENT_SECONDS)
        if not (rows.time % DAY).any():
            problem = "the times have no clock, so all that a user saw on a day would be one impression"
        elif is_shown.any() and is_sequel.sum() > max(_FEW, 0.1 * len(members)):
            problem = f"{is_sequel.sum():,} lists follow another within {_MOMENT_SECONDS} seconds, as parts of it would"
    if (repeats := is_shown.sum() - len(members.values)) > max(4 * _FEW, 0.05 * is_shown.sum()):
        problem = (
            problem or f"{repeats:,} rows show a news again within its list, so lists seem to have merged"
        )
    if problem:
        reading.doubt("lists", f"{rows.text.file}: {problem}. {HOW_LISTS_FORM}")


def _check_spans(rows: Rows, members: Ragged, start: np.ndarray) -> None:
    """An id that comes round again, such as a slot's, would move later clicks into the past."""
    late = rows.time[members.values] - start[members.owners()] > _LONGEST_HOURS * 3600
    if (place := table.first_true(late)) is not None:
        row = int(members.values[place])
        raise rows.text.error(
            row,
            f"impression {excerpt(rows.text['impression'][row].as_py())} began over {_LONGEST_HOURS} hours "
            "before this row. If its ids are reused, pass --columns=impression:none to group rows by time.",
        )


def _history_end(time: np.ndarray, reading: Reading) -> float:
    """By default after a quarter of the impressions that come before the two days that are usually held out."""
    if until := reading.use("history_until"):
        return float(until.timestamp())
    training = time[time < last_busy_day(time) - DAY]
    last_early = np.quantile(training if len(training) else time, _HISTORY_SHARE, method="inverted_cdf")
    return float(min(np.floor(last_early) + 1, time.max()))


def _check_history(history: Rows, users: pa.Array, first_times: np.ndarray) -> None:
    """A history that runs into the log would give away the clicks that models are scored on."""
    place = places_in(users, history.text["user"].dictionary)
    if (place < 0).all():
        own, logged = (excerpt(ids[0].as_py()) for ids in (history.text["user"], users))
        raise InputError(
            f"{history.text.file} has no user of the log. Its ids look like {own}, and the log's like {logged}."
        )
    if "time" not in history.text.columns:
        return
    limit = np.append(first_times, np.inf)[place][history.codes("user")]
    if (row := table.first_true(history.time >= limit)) is not None:
        raise history.text.error(
            row,
            f"this click is not before the first impression of user {excerpt(history.text['user'][row].as_py())}. "
            "A history holds only earlier clicks. --history_file=none takes them from the log's first days.",
        )
