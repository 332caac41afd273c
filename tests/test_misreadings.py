"""Logs that could be misread are read right or refused, and the advice in a refusal leads to the right reading."""

import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from logs import plain, read, write_tables
from test_checks import START, events, from_frames
from test_row_order import ITEMS, with_click_rows

import recbole_mindsim as rm

ROWS = events().assign(impression=lambda rows: rows["list"].astype(str))


def lists(log):
    """Return each impression's user, candidates and labels."""
    return [(row[1], row[4], row[5]) for row in plain(log)]


CLEAN = lists(from_frames(ROWS))


def refusal(rows, **given):
    with pytest.raises(rm.InputError) as error:
        from_frames(rows, **given)
    return str(error.value)


def outside_clicks(count, impression):
    """Return clicks on articles that no list showed, as from a search engine."""
    rows = ROWS.query("clicked == 1")[:count]
    return rows.assign(item=rows["item"] + 1000, time=rows.time + 600, impression=impression(rows))


def test_the_user_names_the_showings_among_several_other_events():
    rows = with_click_rows(ROWS).replace({"clicked": {0: "listed", 1: "opened"}})
    rows = pd.concat([rows, rows[::4].assign(clicked="page", item=999), rows[::7].assign(clicked="")])
    message = refusal(rows, click_values="opened")
    assert "--shown_values" in message and '1,600 "listed"' in message and '"blank"' in message
    assert lists(from_frames(rows, click_values="opened", shown_values="Listed")) == CLEAN
    assert from_frames(rows, click_values="opened", shown_values="none").clicks_only
    assert "holds only" in refusal(rows, click_values="opened", shown_values="seen")
    assert "in both" in refusal(rows, click_values="opened", shown_values="opened,listed")
    assert "shown_values has no effect" in refusal(ROWS, shown_values="0")


def test_blank_and_zero_can_both_be_named_as_showings():
    rows = ROWS.assign(clicked=ROWS.clicked.where((ROWS.clicked == 1) | (ROWS.index % 3 > 0)))
    assert lists(from_frames(rows, click_values="1", shown_values="0,blank")) == CLEAN


def test_a_last_click_that_lost_its_label_does_not_become_a_list_to_be_ranked():
    rows = with_click_rows(ROWS.drop(columns="impression"))
    assert "clicked is empty here" in refusal(
        rows.assign(clicked=rows.clicked.mask(rows.time == rows.time.max()))
    )


@pytest.mark.parametrize("impression", [lambda rows: "", lambda rows: "x" + rows.impression, None])
def test_clicks_from_outside_the_lists_are_refused_or_left_out(impression):
    rows = pd.concat([ROWS, outside_clicks(30, impression or (lambda rows: ""))])
    rows = rows if impression else rows.drop(columns="impression")
    assert "--bad_rows=drop" in refusal(rows)
    assert lists(from_frames(rows, bad_rows="drop")) == CLEAN


def test_a_click_without_an_id_joins_its_showing():
    assert lists(from_frames(with_click_rows(ROWS, impression=""))) == CLEAN


@pytest.mark.parametrize("bad_rows", ["refuse", "drop"])
@pytest.mark.parametrize(
    "rows",
    [
        with_click_rows(ROWS, impression=lambda clicks: "event" + clicks.impression),
        ROWS.assign(impression=ROWS.impression.where(ROWS.clicked == 1, "")),
    ],
    ids=["clicks with ids of their own", "ids on clicks alone"],
)
def test_ids_that_do_not_join_clicks_and_showings_cost_neither(rows, bad_rows):
    message = refusal(rows, bad_rows=bad_rows)
    assert "--columns=impression:none" in message and "--bad_rows" not in message
    assert lists(from_frames(rows, columns={"impression": "none"})) == CLEAN


@pytest.mark.parametrize("separator", ["|", ",", " "])
def test_a_list_of_articles_is_not_taken_for_an_id(separator):
    shown = ROWS.groupby("list")["item"].transform(lambda items: separator.join(map(str, items)))
    rows = ROWS.assign(impression=shown).query("clicked == 1").drop(columns="clicked")
    assert '"impression" holds the articles of each list' in refusal(rows)


def test_an_id_that_is_made_of_parts_is_an_id():
    assert (
        lists(from_frames(ROWS.assign(impression=ROWS.user.astype(str) + "|" + ROWS.time.astype(str))))
        == CLEAN
    )


@pytest.mark.parametrize("bad_rows", ["refuse", "drop"])
@pytest.mark.parametrize(("unit", "scale", "start"), [("ms", 1e3, 0), ("ms", 1e3, 7e8), ("us", 1e6, 0)])
def test_times_from_some_start_are_not_taken_for_unix_times(unit, scale, start, bad_rows):
    rows = ROWS.drop(columns="list").assign(time=(ROWS.time - START) * scale + start)
    with pytest.raises(rm.InputError, match=rf"7\.\d days with --units=time:{unit}"):
        rm.Log.from_frames(rows, bad_rows=bad_rows)
    assert lists(rm.Log.from_frames(rows, units={"time": unit}, history_until="1969-01-01")) == CLEAN


def test_a_day_of_milliseconds_is_not_taken_for_years_of_the_1970s():
    rows = ROWS.assign(time=(ROWS.time - START) // 8 * 1000 + 200_000_000)
    assert "1.0 days with --units=time:ms" in refusal(rows)


def test_dropping_is_advised_for_placeholders_and_not_for_times_in_a_second_form():
    times = pd.to_datetime(ROWS.time, unit="s")
    is_late = ROWS["list"] >= 300
    assert "--bad_rows=drop" in refusal(ROWS.assign(time=times.astype(str).mask(is_late, "n/a")))
    message = refusal(ROWS.assign(time=times.astype(str).mask(is_late, times.dt.strftime("%d %b %Y %H:%M"))))
    assert "another form" in message and "--bad_rows" not in message


@pytest.mark.parametrize("heading", ["time", "date"])
def test_a_usual_heading_does_not_settle_which_column_is_the_time(heading):
    published = pd.to_datetime(START - 86_400 * 9 + ROWS["item"].astype(int) * 1000, unit="s")
    rows = ROWS.drop(columns="impression").rename(columns={"time": "served"}).assign(**{heading: published})
    assert "could each be the column time" in refusal(rows)
    assert lists(from_frames(rows, columns={"time": "served"})) == CLEAN


def test_a_number_that_only_looks_like_a_time_is_no_rival():
    assert lists(from_frames(ROWS.assign(event_number=500_000_000 + ROWS.index))) == CLEAN


@pytest.mark.parametrize("form", ["frames", "parquet", "csv"])
def test_floats_are_ids_while_they_are_exact(form, tmp_path):
    def user_ids(first):
        rows = ROWS.drop(columns="list").assign(user=ROWS.user + float(first))
        if form == "frames":
            return rm.Log.from_frames(rows).user_ids.to_pylist()
        folder = write_tables(tmp_path, {"log": rows.astype({"item": float}), "items": ITEMS}, form)
        return read(folder).user_ids.to_pylist()

    assert sorted(user_ids(10**15)) == [str(10**15 + number) for number in range(40)]
    with pytest.raises(rm.InputError, match=r"past 2\^53"):
        user_ids(2**53 + 12345678)


def test_floats_of_32_bits_lose_their_digits_sooner():
    assert "past 2^24" in refusal(ROWS.assign(user=(ROWS.user + 2**25).astype(np.float32)))


NAMES = [str(uuid.UUID(int=2**127 + user)) for user in ROWS.user]


@pytest.mark.parametrize(
    "column",
    [
        lambda: pa.array([uuid.UUID(name).bytes for name in NAMES], pa.uuid()),
        lambda: pa.array([uuid.UUID(name).bytes for name in NAMES], pa.binary(16)),
        lambda: pa.array([name.encode() for name in NAMES], pa.large_binary()),
        lambda: pa.array(NAMES, pa.string_view()).dictionary_encode(),
        lambda: [uuid.UUID(name) for name in NAMES],
    ],
    ids=["uuid", "raw bytes", "encoded text", "a categorical of polars", "Python's UUID"],
)
def test_ids_of_other_types_read_as_their_text(column):
    rows = ROWS.drop(columns=["list", "user"])
    users = column()
    table = (
        rows.assign(user=users) if isinstance(users, list) else pa.table(rows).append_column("user", users)
    )
    assert plain(rm.Log.from_frames(table)) == plain(rm.Log.from_frames(rows.assign(user=NAMES)))


def test_categories_that_differ_in_case_or_outer_spaces_are_one():
    items = ITEMS.assign(category=["Sport", "sport ", "Sport", " SPORT", "Économie"] * 40)
    assert set(rm.Log.from_frames(ROWS.drop(columns="list"), items).categories) == {"", "Sport", "Économie"}


def test_dropping_is_not_advised_when_the_tables_have_different_ids():
    with pytest.raises(rm.InputError, match="Give both tables the same ids") as error:
        rm.Log.from_frames(ROWS.drop(columns="list"), ITEMS.assign(item="N" + ITEMS.item.astype(str)))
    assert "--missing_items" not in str(error.value)
