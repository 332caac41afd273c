"""The inputs of ``../shared/cases``, which the first release got wrong. Each has its right result here."""

import shutil

import numpy as np
import pandas as pd
import pytest
from logs import read

import recbole_mindsim as rm
from recbole_mindsim.cli import main

GA4 = "user:user_pseudo_id,time:event_timestamp"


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
        *((case, {}) for case in ("float-items", "duplicate-item", "csv-gz", "jsonl")),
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
    ],
)
def test_it_is_refused_with_the_way_out(cases, case, given, message):
    with pytest.raises(rm.InputError, match=message):
        read(cases / case, **given)


def test_a_day_that_may_be_the_month_warns_and_the_setting_reads_it_right(cases, caplog):
    read(cases / "dayfirst-ampm")
    assert "--date_order=day_first" in caplog.text
    caplog.clear()
    log = read(cases / "dayfirst-ampm", date_order="day_first", history_until="2024-01-01")
    assert pd.to_datetime(log.time, unit="s").day.tolist() == [1, 2, 3, 4] and "date_order" not in caplog.text


def test_of_an_event_column_half_of_the_click_and_impression_rows_are_clicks(cases):
    log = read(cases / "event-column-ignored", click_values="click", history_until="2024-01-01")
    assert log.labels.values.tolist() == [1, 0] * 4


def test_an_updated_headline_and_missing_news_are_counted(cases, caplog):
    assert read(cases / "duplicate-item").news["title"][0].as_py() == "Updated headline"
    assert "1 rows of" in caplog.text
    rows, items = (pd.read_csv(cases / "missing-item" / f"{name}.csv") for name in ("log", "items"))
    log, missing = (
        read(cases / "missing-item", missing_items="drop", history_until="2024-01-01"),
        ~rows.item.isin(items.item),
    )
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
    news, shop = read(cases / "translated-news"), read(cases / "shop")
    assert (len(news), len(news.news), news.news["title"][0].as_py()) == (80, 80, "Keksitty otsikko 0")
    assert (shop.clicks_only, len(shop.user_ids), len(shop.news)) == (True, 20, 80)


def test_own_vectors_train_and_one_impression_is_scored(cases, quick, tmp_path):
    vectors = shutil.copyfile(cases / "own-vectors" / "vectors.tsv", tmp_path / "vectors.tsv")
    given = {key: value for key, value in quick.items() if key != "text_model"}
    run = rm.train("MeanEmbedding", cases / "own-vectors", tmp_path / "run", news_vectors=vectors, **given)
    (scores,) = run.score(cases / "one-impression")
    assert scores.tolist() == pytest.approx([1, 0, 0, 1, 0])


def test_the_first_read_says_how_the_log_was_understood_and_later_ones_only_warn(
    cases, quick, tmp_path, capsys
):
    flags = [f"--{key}={value}" for key, value in (quick | {"cache_dir": tmp_path / "cache"}).items()]
    logs = []
    for name in "ab":
        main(
            ["--model=Random", f"--dataset={cases / 'duplicate-item'}", f"--output={tmp_path / name}", *flags]
        )
        logs.append(capsys.readouterr().err)
    for words in ('time from "time"', "32 impressions with 32 clicks, 6 users", "from 2024-03-03T11:33:30"):
        assert words in logs[0] and words not in logs[1]
    assert all("another title" in text for text in logs)
