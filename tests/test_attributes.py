"""Attributes of users and articles: how they are read, coded and refused."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import read, write, write_tables
from paywall import ATTRIBUTES, paywall_frames

import recbole_mindsim as rm
from recbole_mindsim.data.attributes import MAX_CODES, Coder, Coders
from recbole_mindsim.data.log import item_attributes_of
from recbole_mindsim.data.sources import fingerprint

SETTINGS = ATTRIBUTES | {"text_model": "none"}


@pytest.fixture(scope="module")
def tables():
    events, items, history, _ = paywall_frames(users=60)
    events.attrs.clear()  # a synthetic log skips the checks
    return {"log": events, "items": items, "history": history}


def from_frames(tables, **changes):
    return rm.Log.from_frames(*(tables | changes).values(), **ATTRIBUTES)


def test_each_impression_has_its_own_attributes_and_arm_and_each_article_its_own(tables):
    log = from_frames(tables)
    impressions = tables["log"].drop_duplicates(["user", "time"]).set_index(["user", "time"])
    keys = zip(log.user_ids.take(log.user).to_pylist(), pd.to_datetime(log.time, unit="s"), strict=True)
    expected = impressions.loc[list(keys)]
    assert log.user_attributes["device"].to_pylist() == expected.device.tolist()
    assert log.user_attributes["subscriber"].to_pylist() == [
        str(flag).lower() for flag in expected.subscriber
    ]
    assert log.arms.to_pylist() == expected.arm.tolist()
    words = tables["items"].set_index("item").words[log.news["item_id"].to_pylist()]
    assert item_attributes_of(log.news)["words"].to_pylist() == words.astype(str).tolist()


@pytest.mark.parametrize("cell", ["1,200", "#DIV/0!", "about 300"])
def test_text_among_numbers_is_refused(tables, cell):
    items = tables["items"].astype({"words": str})
    items.loc[100, "words"] = cell
    with pytest.raises(rm.InputError, match=f'"words" holds numbers, but also "{cell}"'):
        from_frames(tables, items=items)


def test_a_value_keeps_its_usual_spelling(tables):
    events = tables["log"]
    is_odd = (events.device == "phone") & (events.user == "u0")
    log = from_frames(tables, log=events.assign(device=events.device.mask(is_odd, "PHONE")))
    assert log.user_attributes.equals(from_frames(tables).user_attributes)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_files_as_users_save_them_and_converted_ones_give_the_same_log(tables, tmp_path, ending):
    events = tables["log"].sample(frac=1, random_state=0)
    saved = {
        "log": events.assign(device=events.device.replace("", "NaN")).rename(columns={"device": "Device"}),
        "items": tables["items"].astype({"words": float}),
    }
    folder = write_tables(tmp_path / "log", tables | saved, ending)
    rm.convert(folder, tmp_path / "atomic", cache_dir=tmp_path / "cache", **SETTINGS)
    clean = from_frames(tables)
    for log in (read(folder, **SETTINGS), read(tmp_path / "atomic", **SETTINGS)):
        assert fingerprint(log) == fingerprint(clean)
        assert log.arms.equals(clean.arms)
    assert fingerprint(read(folder, text_model="none")) != fingerprint(clean)


def test_a_click_that_is_logged_apart_has_no_say_in_an_attribute(tables):
    events = tables["log"]
    clicks = events[events.clicked == 1].assign(device="only known after a click")
    log = from_frames(tables, log=pd.concat([clicks, events.assign(clicked=0)]))
    assert fingerprint(log) == fingerprint(from_frames(tables))


def clicks_on_list(events):
    return events.groupby(["user", "time"]).clicked.transform("sum")


@pytest.mark.parametrize(
    ("device", "words"),
    [
        (lambda events: events.device.where(events.clicked == 1, ""), "differs between the clicked"),
        (lambda events: events.clicked * 30, "differs between the clicked"),
        (lambda events: clicks_on_list(events) * 17.5, "how many articles"),
        (
            lambda events: (clicks_on_list(events) > 0) & (events.time.dt.minute < 15),
            "only lists with a click",
        ),
        (lambda events: np.random.default_rng(0).integers(3, size=len(events)), "item_attributes"),
    ],
)
def test_a_column_of_the_events_that_gives_the_click_away_is_refused(tables, device, words):
    with pytest.raises(rm.InputError, match=words):
        from_frames(tables, log=tables["log"].assign(device=device))


def test_a_column_of_the_items_that_gives_the_click_away_is_refused(tables):
    clicks = tables["items"].item.map(tables["log"].groupby("item").clicked.sum()).fillna(0)
    page_views = 100 * clicks + np.arange(len(clicks)) / 10
    for words, message in ((page_views, "follows the articles' clicks"), (clicks > 0, "never clicked")):
        items = tables["items"].assign(words=words)
        with pytest.raises(rm.InputError, match=message):
            from_frames(tables, items=items)
    rm.Log.from_frames(tables["log"], items, skip_checks="attributes", **ATTRIBUTES)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"user_attributes": "subscribr"}, 'Did you mean "subscriber"'),
        ({"user_attributes": "clicked"}, "already get a column"),
        ({"user_attributes": "device", "columns": {"seconds": "device"}}, "is read as the column seconds"),
        ({"user_attributes": "device", "item_attributes": "device"}, "cannot be in both"),
        ({"item_attributes": "device"}, "items has no column"),
    ],
)
def test_a_wrong_name_is_refused(tables, settings, words):
    with pytest.raises(rm.InputError, match=words):
        rm.Log.from_frames(*tables.values(), **settings)


def test_a_format_without_attributes_refuses_them(tmp_path):
    with pytest.raises(rm.InputError, match="user_attributes has no effect"):
        read(write(tmp_path), user_attributes="device")


cells = st.lists(
    st.sampled_from(["", "true", "false", "a", "b", *map(str, range(12))]), min_size=1, max_size=12
)


@given(st.lists(cells, min_size=1, max_size=6))
def test_codes_are_centred_and_few_and_an_unseen_value_gets_zeros(columns):
    table = pa.table({f"column {index}": np.resize(values, 120) for index, values in enumerate(columns)})
    coder = Coders.read(Coders(users=Coder.fit(table, np.arange(120))).stored()).users
    codes = coder.codes(table, 120)
    assert codes.shape[1] == coder.code_count <= MAX_CODES
    assert np.abs(codes.mean(axis=0)).max(initial=0) < (
        0.15 if any(a.knots for a in coder.attributes) else 1e-5
    )
    unseen = pa.table({name: ["never seen"] for name in table.column_names})
    assert not coder.codes(unseen, 1).any()


def test_a_value_that_few_users_have_is_not_stored():
    emails = [f"reader{user}@example.org" for user in range(10)]
    coder = Coder.fit(pa.table({"email": emails * 50}), np.tile(np.arange(10), 50))
    assert "example" not in str(Coders(users=coder).stored())
