"""The inputs of ``../shared/cases``, each with its right result."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from logs import plain, read, settings

import recbole_mindsim as rm
from recbole_mindsim.cli import main
from recbole_mindsim.data.splits import split_log

GA4 = "user:user_pseudo_id,time:event_timestamp"
NO_TEXT = {"text_model": "none"}
SNOWPLOW = NO_TEXT | {
    "columns": "time:collector_tstamp,item:page_urlpath,clicked:event",
    "click_values": "page_view",
    "shown_values": "none",
}
KUAIRAND = NO_TEXT | {"columns": "item:video_id,time:time_ms,impression:date,seconds:play_time_ms"}


@pytest.fixture(scope="module")
def cases(shared):
    return shared.parent / "cases"


def assert_as_clean(log, cases):
    clean = read(cases / "clean")
    assert (len(log), len(log.user_ids), log.time.min()) == (
        32,
        6,
        pd.Timestamp("2024-03-03 11:33:30").timestamp(),
    )
    assert set(log.candidates.lengths) == {3} and set(log.clicks.lengths) == {1}
    for name in ("candidates", "labels", "histories"):
        np.testing.assert_array_equal(getattr(log, name).values, getattr(clean, name).values)
    np.testing.assert_array_equal(log.time, clean.time)


@pytest.mark.parametrize(
    ("case", "given"),
    [
        *(
            (case, {})
            for case in ("clean", "click-row-later", "date-beats-timestamp", "date-and-time-columns")
        ),
        *((case, {}) for case in ("float-items", "duplicate-item", "csv-gz", "jsonl", "seconds-one-bad")),
        ("read-col", {"columns": "clicked:engagement", "click_values": "read"}),
        ("blank-is-unclicked", {"click_values": "1"}),
        ("row-times", {"list_gap": 2}),
        ("published-date", {"columns": "time:served_at"}),
        ("ga4", {"columns": f"{GA4},clicked:event_name", "click_values": "select_item"}),
        ("ga4", {"click_values": "select_item"}),
    ],
)
def test_it_reads_as_the_clean_log(cases, case, given):
    assert_as_clean(read(cases / case, **given), cases)


@pytest.mark.parametrize(
    ("case", "given", "message"),
    [
        (
            "event-column-ignored",
            {},
            '"event" may say what was clicked.*--columns=clicked:event.*--click_values',
        ),
        ("ga4", {"columns": GA4}, '"event_name" may say what was clicked'),
        ("excel-sci-users", {}, "line 2: .*a spreadsheet has cut these ids"),
        ("missing-item", {}, "--missing_items=drop"),
        ("read-col", {}, "--columns=clicked:engagement, with --click_values"),
        ("blank-is-unclicked", {}, "line 2: clicked is empty.*--click_values"),
        ("dayfirst-ampm", {}, "--date_order"),
        ("anon-guest", {}, 'user "guest".*--bad_rows=drop'),
        ("row-times", {}, "--list_gap"),
        ("whole-days", {}, "no clock.*--skip_checks=lists"),
        ("untimed-history/all-clicks", {}, "histories hold the clicks.*--history_file=none"),
        ("lists-in-cells", NO_TEXT, "cells hold lists.*Log.from_frames"),
        ("lists-in-cells/slates", NO_TEXT, "Log.from_frames"),
        ("blank-user", SNOWPLOW, "no user. --bad_rows=drop.*domain_userid"),
        (
            "daily-json/2024*",
            NO_TEXT | {"columns": "item:id,seconds:activeTime"},
            "holds JSON.*Log.from_frames",
        ),
        ("one-at-a-time", KUAIRAND, "21,000 seconds.*--units=seconds:ms"),
        ("position-on-clicks", {}, "only clicked rows have a position.*--columns=position:none"),
        ("shown-list-as-id", {}, '"IMPRESSION" holds the articles of each list'),
        ("relative-ms", {}, r"3\.\d days with --units=time:ms"),
        ("relative-ms", {"bad_rows": "drop"}, "--units"),
        ("other-event-as-showing", {"click_values": "select_item"}, "--shown_values"),
        ("clicks-outside-lists", {}, "belongs to no list.*--bad_rows=drop"),
        ("clicks-with-own-lists", {}, "impressions of their own.*--bad_rows=drop"),
        *(
            (
                "ranking-events",
                {"columns": "clicked:type", "click_values": "click", "missing_items": missing},
                '"items" holds nested lists.*Log.from_frames',
            )
            for missing in ("refuse", "drop")
        ),
        ("published-date", {}, '"date" and "served_at" could each be the column time'),
    ],
)
def test_it_is_refused_with_the_way_out(cases, case, given, message):
    with pytest.raises(rm.InputError, match=message):
        read(cases / case, **given)


@pytest.mark.parametrize(
    ("case", "given"),
    [
        ("position-newest-first", {}),
        ("position-on-clicks", {"columns": "position:none"}),
        ("relative-ms", {"units": "time:ms", "history_until": "1969-12-31"}),
        ("other-event-as-showing", {"click_values": "select_item", "shown_values": "view_item_list"}),
        ("clicks-outside-lists", {"bad_rows": "drop"}),
        ("clicks-with-own-lists", {"bad_rows": "drop"}),
    ],
)
def test_it_reads_as_the_lists_of_four(cases, case, given):
    def lists(log):
        return [(row[1], dict(zip(row[4], row[5], strict=True))) for row in plain(log)]

    log = read(cases / case, **{"history_until": "2024-03-01"} | given)
    assert lists(log) == lists(read(cases / "lists-of-four", history_until="2024-03-01")) and len(log) == 32
    assert log.positions is None or log.positions.values.tolist() == [0, 1, 2, 3] * 32


def test_the_setting_that_a_refusal_names_reads_the_log_right(cases):
    log = read(cases / "dayfirst-ampm", date_order="day_first", history_until="2024-01-01")
    assert pd.to_datetime(log.time, unit="s").day.tolist() == [1, 2, 3, 4]
    log = read(cases / "anon-guest", bad_rows="drop", history_until="2024-01-01")
    assert (len(log), sorted(log.user_ids.to_pylist())) == (23, ["u3", "u4", "u5"])
    log = read(cases / "one-at-a-time", **KUAIRAND, units="seconds:ms")
    assert np.nanmedian(log.seconds.values) == 21
    rows = pd.read_csv(cases / "blank-user" / "events.csv").query("event == 'page_view'")
    log = read(cases / "blank-user", **SNOWPLOW, bad_rows="drop", history_until="2024-01-01")
    assert len(log.clicks.values) == rows.user_id.notna().sum() < len(rows)
    assert len(read(cases / "untimed-history/all-clicks", history_file="none")) > 500
    assert len(read(cases / "untimed-history/honest")) > 1000


def test_one_bad_cell_costs_one_reading_time(cases):
    log = read(cases / "seconds-one-bad", history_until="2024-01-01")
    assert np.isfinite(log.seconds.values).sum() >= 39


def test_a_history_in_json_lines_is_read(cases):
    log = read(cases / "history-jsonl")
    assert len(log) == 40 and len(log.histories.values)


def test_a_stray_late_row_moves_no_cut(cases):
    clean, stray = (split_log(read(cases / case), settings()) for case in ("clean", "stray-late-row"))
    assert (len(stray.log), stray.cuts) == (33, clean.cuts)


def test_logs_that_differ_on_the_test_day_have_the_same_training_rows(cases):
    splits = [split_log(read(cases / "unclicked-from-test-day" / name), settings()) for name in "ab"]
    first, second = (plain(split.log.take(np.flatnonzero(split.part < 2))) for split in splits)
    assert first == second and len(first) > 100


def test_a_file_in_a_flag_is_found_from_the_working_folder(cases, monkeypatch):
    monkeypatch.chdir(cases)
    given = {"columns": "user:personId,item:contentId,clicked:eventType", "click_values": "VIEW"}
    given["shown_values"] = "none"
    by_path, by_name = (
        read(
            Path("items-file-path/users_interactions.csv"), items_file=f"{folder}shared_articles.csv", **given
        )
        for folder in ("items-file-path/", "")
    )
    assert plain(by_path) == plain(by_name) and len(by_path) > 150


def test_nested_json_goes_in_through_dataframes(cases):
    events = pd.concat(pd.read_json(file, lines=True) for file in sorted((cases / "daily-json").iterdir()))
    log = rm.Log.from_frames(events.dropna(subset="id"), columns={"item": "id", "clicked": "none"})
    assert len(log.user_ids) == 20 and len(log) > 150


def test_of_an_event_column_half_of_the_click_and_impression_rows_are_clicks(cases):
    log = read(
        cases / "event-column-ignored",
        click_values="click",
        shown_values="impression",
        history_until="2024-01-01",
    )
    assert log.labels.values.tolist() == [1, 0] * 4


def test_an_updated_headline_and_missing_news_are_counted(cases, caplog):
    caplog.set_level("INFO", "recbole_mindsim")
    assert read(cases / "duplicate-item").news["title"][0].as_py() == "Updated headline"
    assert "1 rows of" in caplog.text
    rows, items = (pd.read_csv(cases / "missing-item" / f"{name}.csv") for name in ("log", "items"))
    log = read(cases / "missing-item", missing_items="drop", history_until="2024-01-01")
    missing = ~rows.item.isin(items.item)
    assert (
        len(log.candidates.values) == (~missing).sum()
        and f"left out: {missing.sum()} candidates" in caplog.text
    )


@pytest.mark.parametrize("form", ["xlsx", "windows-1252", "utf-16"])
def test_the_clean_log_in_excel_or_another_encoding(cases, form, tmp_path):
    for name in ("log", "items"):
        table = pd.read_csv(cases / "clean" / f"{name}.csv", parse_dates=["time"] * (name == "log") or None)
        table = table.replace("Harbour", "Café €", regex=True)
        if form == "xlsx":
            table.to_excel(tmp_path / f"{name}.xlsx", index=False)
        else:
            table.to_csv(tmp_path / f"{name}.csv", index=False, encoding=form)
    if form != "xlsx":
        with pytest.raises(rm.InputError, match="--encoding"):
            read(tmp_path)
    log = read(tmp_path, encoding=None if form == "xlsx" else form)
    assert_as_clean(log, cases)
    assert log.news["title"][0].as_py().startswith("Café €")


def test_titles_that_the_text_model_cannot_read_are_refused(cases, quick, tmp_path):
    with pytest.raises(rm.InputError, match=r"--text_model=\S*multilingual"):
        rm.train("FM", cases / "thai-titles", tmp_path / "run", **quick)


def test_train_valid_and_test_folders_are_the_three_parts_also_as_atomic_files(cases, quick, tmp_path):
    rm.convert(cases / "train-valid-test", tmp_path / "atomic")
    for dataset in (cases / "train-valid-test", tmp_path / "atomic"):
        split = rm.train("Random", dataset, tmp_path / f"run-{dataset.name}", **quick).result["split"]
        assert [part["impressions"] for part in split.values()] == [60, 13, 7]


def test_translated_news_and_recboles_own_files(cases):
    news = read(cases / "translated-news")
    shop = read(cases / "shop")
    assert (len(news), len(news.news), news.news["title"][0].as_py()) == (80, 80, "Keksitty otsikko 0")
    assert (shop.clicks_only, len(shop.user_ids), len(shop.news)) == (True, 20, 80)


def test_own_vectors_train_and_one_impression_is_scored(cases, quick, tmp_path):
    vectors = shutil.copyfile(cases / "own-vectors" / "vectors.tsv", tmp_path / "vectors.tsv")
    given = {key: value for key, value in quick.items() if key != "text_model"}
    run = rm.train("MeanEmbedding", cases / "own-vectors", tmp_path / "run", news_vectors=vectors, **given)
    (scores,) = run.score(cases / "one-impression")
    assert scores.tolist() == pytest.approx([1, 0, 0, 1, 0])


def test_the_first_read_says_how_the_log_was_understood_and_later_ones_do_not(cases, quick, tmp_path, capsys):
    flags = [f"--{key}={value}" for key, value in (quick | {"cache_dir": tmp_path / "cache"}).items()]
    logs = []
    for name in "ab":
        main(
            ["--model=Random", f"--dataset={cases / 'duplicate-item'}", f"--output={tmp_path / name}", *flags]
        )
        logs.append(capsys.readouterr().err)
    for words in (
        'time from "time"',
        "32 impressions with 32 clicks, 6 users",
        "from 2024-03-03T11:33:30",
        "another title",
    ):
        assert words in logs[0] and words not in logs[1]
