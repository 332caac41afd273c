"""Readings that are wrong whatever their cause, on a log that is large enough for shares to mean something."""

import numpy as np
import pandas as pd
import pytest
from logs import BEHAVIORS, plain, read, settings, write

import recbole_mindsim as rm
from recbole_mindsim.data.splits import split_log

START = 1_709_251_200


def events(lists=400, seed=0):
    rng = np.random.default_rng(seed)
    shown = pd.DataFrame(
        {"user": rng.integers(40, size=lists), "time": np.sort(START + rng.integers(8 * 86_400, size=lists))}
    )
    shown["item"] = [rng.permutation(200)[:4] for _ in range(lists)]
    rows = shown.explode("item").reset_index(names="list")
    return rows.assign(clicked=(rows.index % 4 == rows["list"] % 4) * 1)


def from_frames(rows, **given):
    return rm.Log.from_frames(rows.drop(columns="list"), history_until="2024-01-01", **given)


FAULTS = {
    "a shared id": (
        lambda rows: rows.assign(user=rows.user.where(rows["list"] % 3 > 0, 0)),
        "users",
        "many readers",
    ),
    "rows seconds apart": (
        lambda rows: rows.assign(time=rows.time + rows.index % 4 // 2),
        "lists",
        "--list_gap",
    ),
    "rows minutes apart": (
        lambda rows: rows.assign(time=rows.time + rows.index % 4 * 60),
        "lists",
        "impression",
    ),
    "an id for each row": (lambda rows: rows.assign(impression=rows.index), "lists", "a single news"),
    "sessions as lists": (
        lambda rows: pd.concat([rows, rows.assign(time=rows.time + 60)]).assign(
            impression=lambda frame: frame["list"]
        ),
        "lists",
        "have merged",
    ),
    "no click": (lambda rows: rows.assign(clicked=0), "clicks", "has no click"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_absurd_result_is_refused_until_the_user_vouches_for_it(fault):
    spoil, check, words = FAULTS[fault]
    with pytest.raises(rm.InputError, match=f"{words}.*--skip_checks={check}"):
        from_frames(spoil(events()))
    assert len(from_frames(spoil(events()), skip_checks=check)) >= 390


def test_the_clean_log_passes_and_its_split_rows_are_joined_again():
    rows = events()
    assert plain(from_frames(FAULTS["rows seconds apart"][0](rows), list_gap=1)) == plain(from_frames(rows))


@pytest.mark.parametrize("leaked", [slice(None), slice(-400, None)])
def test_a_history_that_holds_all_clicks_or_the_last_is_refused(leaked):
    rows = events().drop(columns="list")
    with pytest.raises(rm.InputError, match="histories hold the clicks"):
        rm.Log.from_frames(rows, history=rows[leaked].query("clicked == 1")[["user", "item"]])


def test_two_columns_of_times_are_a_choice_only_where_they_differ():
    rows = events().rename(columns={"time": "timestamp"})
    published = START + rows["item"] * 1000
    assert plain(from_frames(rows.assign(ms=rows.timestamp * 1000, out=published))) == plain(
        from_frames(rows)
    )
    batched = rows.assign(timestamp=rows.timestamp // 43_200 * 43_200 + 7, tidspunkt=rows.timestamp)
    with pytest.raises(rm.InputError, match='"timestamp" and "tidspunkt" could each be the column time'):
        from_frames(batched)
    assert plain(from_frames(batched, columns={"time": "tidspunkt"})) == plain(from_frames(rows))


def test_times_from_some_start_need_their_unit():
    rows = events().assign(time=lambda rows: (rows.time - START) // 10)
    with pytest.raises(rm.InputError, match="--units=time:s"):
        from_frames(rows)
    assert rm.Log.from_frames(
        rows, columns={"impression": "list"}, units="time:ms"
    ).time.max() == pytest.approx(rows.time.max() / 1000)


def test_late_rows_move_neither_the_histories_cut_nor_the_days():
    rows = events(2000).drop(columns="list")
    late = rows[:12].assign(time=rows.time[:12] + 86_400 * np.repeat([8, 30, 200], 4))
    clean, stray = (
        split_log(rm.Log.from_frames(frame), settings()) for frame in (rows, pd.concat([rows, late]))
    )
    assert (stray.cuts, stray.log.history_until) == (clean.cuts, clean.log.history_until)


def test_bad_rows_of_minds_format_are_refused_or_dropped(tmp_path):
    bad = ["4\t\t11/15/2019 3:07:09 PM\t\tN1-1 N2-0", "5\tU9\tnever\t\tN1-1 N2-0"]
    for row in bad:
        with pytest.raises(rm.InputError, match=r"line 4: .*--bad_rows=drop"):
            read(write(tmp_path, [*BEHAVIORS, row]))
    log = read(write(tmp_path, BEHAVIORS + bad), bad_rows="drop")
    assert plain(log) == plain(read(write(tmp_path))) and len(log.user_ids) == 2


@pytest.mark.parametrize(
    ("heading", "choice", "has_places"), [("position", "none", False), ("rank", "rank", True)]
)
def test_the_column_of_places_can_be_named_or_ignored(heading, choice, has_places):
    rows = events(200)
    rows[heading] = rows.groupby("list").cumcount()
    items = pd.DataFrame({"item": range(200), "title": "news"})
    log = rm.Log.from_frames(rows.drop(columns="list"), items, columns={"position": choice})
    assert (log.positions is not None) == has_places
