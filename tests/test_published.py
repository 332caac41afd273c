"""The articles' times of publication, from each source to the log and to the identity of a run."""

import logging
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from logs import NEWS_IDS, plain, read, settings, write, write_tables
from test_checks import START, events
from test_other_readers import write_ebnerd

from recbole_mindsim import InputError, Log
from recbole_mindsim.data.formats.atomic import write_atomic
from recbole_mindsim.data.sources import fingerprint, publication_digest, read_log
from recbole_mindsim.data.splits import split_log
from recbole_mindsim.runs import identity

EVENTS = events()
ITEMS = pd.DataFrame({"item": range(200), "title": [f"Title {number}" for number in range(200)]})
SECONDS = START - 5000 * (ITEMS.item + 1)
TIMES = pd.to_datetime(SECONDS, unit="s")


def with_items(rows=EVENTS, given=None, **columns):
    return Log.from_frames(rows.drop(columns="list"), ITEMS.assign(**columns), **given or {})


def assert_times(log, expected):
    """Check that each article has the time that the series ``expected`` holds under its id, or else NaN."""
    ids = [int(item_id) for item_id in log.news["item_id"].to_pylist()]
    assert log.published.dtype == np.float64
    np.testing.assert_array_equal(log.published, [np.nan, *expected.reindex(ids)])


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_times_follow_their_articles_through_sorting_the_cache_and_atomic_files(tmp_path, ending):
    # Article 3 has a blank cell, 7 has a later row, and those below 2 have no row.
    items = ITEMS.assign(published_at=TIMES.where(ITEMS.item != 3))[:1:-1]
    items = pd.concat([items, ITEMS[7:8].assign(published_at=TIMES[0])])
    expected = SECONDS.where(ITEMS.item != 7, SECONDS[0]).drop([0, 1, 3])
    tables = {"log": EVENTS.drop(columns="list").astype(int), "items": items}
    folder = write_tables(tmp_path / "log", tables, ending)
    log = read_log(folder, settings(text_model="none", cache_dir=tmp_path / "cache"))
    assert_times(log, expected)
    write_atomic(log, tmp_path, "log")
    assert_times(read(tmp_path), expected)
    assert read(tmp_path, columns="published:none").published is None


def test_times_follow_the_articles_that_have_vectors():
    vectors = {number: [number, 1.0] for number in range(50, 200)}
    log = with_items(published=TIMES, given={"vectors": vectors, "missing_items": "drop"})
    assert len(log.news) == 150
    assert_times(log, SECONDS)


READABLE = {
    "an offset": {"published": TIMES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")},
    "milliseconds": {"Publish Date": SECONDS * 1000},
    "a flag beside it": {"published": True, "published_at": TIMES},
    "a date beside it": {"published": TIMES.dt.date, "published_time": TIMES},
    "a named heading": {"out": TIMES, "published": TIMES[0], "given": {"columns": {"published": "out"}}},
    "dates beside a unit": {"published": TIMES, "given": {"units": "time:s"}},
}


@pytest.mark.parametrize("case", READABLE)
def test_times_are_read_in_the_forms_of_the_events_times(case):
    assert_times(with_items(**READABLE[case]), SECONDS)


def test_numbers_count_from_the_same_start_as_the_events():
    rows = EVENTS.assign(time=(EVENTS.time - START) * 1000)
    given = {"units": "time:ms"}
    assert_times(with_items(rows, given, published=(SECONDS - START) * 1000), SECONDS - START)
    assert with_items(rows, given, published=ITEMS.item % 2).published is None


def test_a_placeholder_counts_as_blank():
    is_known = ITEMS.item > 120
    assert_times(with_items(published=TIMES.astype(str).where(is_known, "n/a")), SECONDS[is_known])
    assert with_items(published=None).published is None


UNREADABLE = {
    "flags": (ITEMS.item > 5, "not a time"),
    "years": (2020 + ITEMS.item % 4, "not a time"),
    "lists": ([[1]] * len(ITEMS), "holds lists"),
    "two forms": (
        TIMES.astype(str).where(ITEMS.item > 50, TIMES.dt.strftime("%d %b %Y %H:%M")),
        "not a time",
    ),
    "day or month first": ("01/02/2024", "--date_order"),
    "after the log": ("2031-01-01", "after the log's end"),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_an_unreadable_column_is_ignored_with_a_reason_and_refused_if_named(case, caplog):
    cells, reason = UNREADABLE[case]
    with caplog.at_level(logging.INFO, "recbole_mindsim"):
        log = with_items(published=cells)
    assert log.published is None
    assert plain(log) == plain(with_items())
    assert reason in caplog.text
    with pytest.raises(InputError, match=f"{reason}.*published:none"):
        with_items(published=cells, given={"columns": {"published": "published"}})


DOUBTFUL = {
    "ids": {"pubdate": 200_000_000 + ITEMS.item},
    "updates": {"pubdate": START + 7 * 86_400 + ITEMS.item},
    "two columns": {"pubdate": SECONDS, "published_at": SECONDS - 60},
}


@pytest.mark.parametrize("case", DOUBTFUL)
def test_a_doubtful_column_is_read_only_if_named(case):
    columns = DOUBTFUL[case]
    assert with_items(**columns).published is None
    assert_times(with_items(**columns, given={"columns": {"published": "pubdate"}}), columns["pubdate"])


def test_ebnerd_and_a_news_file_with_headings_may_have_the_column(tmp_path):
    folder = write_ebnerd(tmp_path / "ebnerd", [("1", "U1", START, ["N1"], ["N2", "N3"], [1, 0])], NEWS_IDS)
    assert read(folder).published is None
    articles = pd.read_parquet(folder / "articles.parquet")
    articles.assign(published_time=TIMES[articles.article_id].array).to_parquet(folder / "articles.parquet")
    assert_times(read(folder), SECONDS)

    news = ["id\ttitle\tpublished", "N1\tA\t2019-11-12", "N2\tB\t", "N3\tC\t2019-11-12 00:01"]
    log = read(write(tmp_path / "mind", news=news))
    np.testing.assert_array_equal(log.published, [np.nan, 1_573_516_800, np.nan, 1_573_516_860])


def test_earlier_runs_know_their_log_and_new_ones_tell_the_times_apart(monkeypatch):
    undated = split_log(with_items(), settings())
    dated = split_log(with_items(published=TIMES), settings())
    redated = replace(dated, log=replace(dated.log, published=dated.log.published - 1))
    earlier = {
        "split": undated.counts(),
        "simulated_users": 0,
        "dataset": {"fingerprint": fingerprint(undated.log)},
    }
    assert identity.change_of_log(earlier, dated) is None
    assert not identity.has_other_publication_times(earlier, dated)
    assert identity.split_identity(dated) == identity.split_identity(undated)

    trained_with = earlier | {"publication_digest": publication_digest(dated.log)}
    assert identity.change_of_log(trained_with, dated) is None
    assert "publication" in identity.change_of_log(trained_with, redated)
    trained_without = earlier | {"publication_digest": None}
    assert identity.change_of_log(trained_without, dated) is None
    assert identity.has_other_publication_times(trained_without, dated)

    monkeypatch.setattr(identity, "dependencies", lambda kind, settings: {})
    kind = SimpleNamespace(name="BPR")
    assert len({identity.cache_key(kind, settings(), split) for split in (undated, dated, redated)}) == 3
