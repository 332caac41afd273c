"""``Log.from_frames``."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from logs import NEWS_IDS, impressions, in_sorted_order, plain, read, tables_of, write_tables
from test_checks import events

import recbole_mindsim as rm
from recbole_mindsim import InputError, Log


@pytest.fixture(scope="module")
def tables(world):
    log = read(world)
    return tables_of(plain(log), log.news.select(["item_id", "title", "category"]).to_pydict())


def log_of(tables, **given):
    return Log.from_frames(tables["log"], tables["items"], tables.get("history"), **given)


def scores_of(run):
    return (run.path / "scores.tsv").read_bytes()


@given(rows=impressions())
def test_any_frames_read_as_their_files_do(tmp_path_factory, rows):
    rows = [(*row[:3], ["N1"], *row[4:]) for row in rows]
    tables = tables_of(rows, {"item_id": NEWS_IDS, "title": NEWS_IDS})
    assert plain(log_of(tables)) == plain(read(write_tables(tmp_path_factory.mktemp("log"), tables, "csv")))


@pytest.mark.parametrize("with_history", [True, False])
def test_they_train_to_the_same_scores_as_their_files(tables, quick, tmp_path, with_history):
    tables = {name: table for name, table in tables.items() if with_history or name != "history"}
    files = rm.train("FM", write_tables(tmp_path / "log", tables, "csv"), tmp_path / "a", **quick)
    frames = rm.train("FM", log_of(tables), tmp_path / "b", **quick)
    assert scores_of(frames) == scores_of(files) and frames.result["cuts"] == files.result["cuts"]
    assert ("history" in frames.result["cuts"]) != with_history
    np.testing.assert_array_equal(np.concatenate(frames.score()), np.concatenate(files.score()))


@pytest.mark.parametrize("form", ["dict", "index", "column", "lists"])
def test_vectors_train_as_their_file_does(tables, quick, tmp_path, form):
    ids = tables["items"].iloc[:, 0].to_numpy()
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(len(ids), 20)).astype(np.float32), ids)
    lists = pd.DataFrame({"item": ids, "vector": list(wide.to_numpy())})
    forms = {
        "dict": dict(lists.to_numpy()),
        "index": wide,
        "column": wide.reset_index(names="item"),
        "lists": lists,
    }
    lists.to_parquet(tmp_path / "vectors.parquet")
    given = {key: value for key, value in quick.items() if key != "text_model"}
    folder = write_tables(tmp_path / "log", tables, "csv")
    files = rm.train("FM", folder, tmp_path / "a", news_vectors=tmp_path / "vectors.parquet", **given)
    assert scores_of(
        rm.train("FM", log_of(tables, vectors=forms[form]), tmp_path / "b", **given)
    ) == scores_of(files)
    again = rm.load(tmp_path / "b", cache_dir=quick["cache_dir"]).score(folder)  # the run keeps the vectors
    np.testing.assert_allclose(np.concatenate(again), np.concatenate(files.score()), atol=1e-5)


def test_pandas_own_types_and_arrow_tables_read_alike(tables):
    events = tables["log"]
    user, time, clicked = (
        next(name for name in events if name.startswith(start)) for start in ("user", "time", "click")
    )
    typed = events.astype({user: "category", clicked: "boolean"}).assign(
        **{time: pd.to_datetime(events[time], utc=True).dt.tz_convert("Asia/Tokyo")},
        seconds=pd.Timedelta("90s"),
    )
    for form in (typed, typed.set_index([user, time]), pa.table(typed)):
        log = log_of(tables | {"log": form})
        assert plain(log) == plain(log_of(tables)) and np.nanmax(log.seconds.values) == 90


def test_an_error_names_the_table_and_the_row_by_its_index():
    events = pd.DataFrame(
        {"user": "u", "time": ["2024-03-01 08:00", "soon"], "item": [1, 2], "clicked": [1, 0]}, [40, 7]
    )
    with pytest.raises(InputError, match='events, row 7: "soon" is not a time'):
        Log.from_frames(events)
    events["time"] = "2024-03-01 08:00"
    with pytest.raises(InputError, match='events, row 7: news "2" has no row in items'):
        Log.from_frames(events, pd.DataFrame({"item": [1], "title": ["One"]}))
    with pytest.raises(InputError, match="events should be a pandas DataFrame"):
        Log.from_frames("log.csv")
    with pytest.raises(InputError, match='Did you mean "click_values"'):
        Log.from_frames(events, click_value=1)


def test_a_commands_settings_of_reading_apply_to_them(tables, tmp_path):
    log = Log.from_frames(tables["log"], tables["items"])
    later = rm.convert(
        log, tmp_path / "later", history_until=pd.Timestamp(log.history_until + 86_400, unit="s")
    )
    assert later["impressions"] < rm.convert(log, tmp_path / "usual")["impressions"] == len(log)
    with pytest.raises(InputError, match="--text_model=none"):
        rm.train("FM", Log.from_frames(tables["log"]), tmp_path / "run")


def test_every_dataset_takes_them_and_a_run_never_mistakes_another_log_for_them(
    tables, quick, tmp_path, without_ray
):
    log = log_of(tables)
    given = quick | {"epochs": 1}
    run = rm.train("FM", log, tmp_path / "run", **given)
    assert rm.predict(run, log, tmp_path / "ranks", refit=True)["impressions"] == len(log)
    assert (
        rm.benchmark("FM", 1, log, tmp_path / "table", **given)["models"]["FM"]["valid"]
        == run.result["valid"]["auc"]
    )
    assert rm.tune("FM", log, 1, output=tmp_path / "tuned", **given)["test"] == run.result["test"]
    assert json.loads((run.path / "result.json").read_text())["dataset"]["name"] == "DataFrames"
    for call in (rm.load(run.path).score, lambda: rm.train(config_files=run.path / "config.yaml")):
        with pytest.raises(InputError, match="Make it again with Log"):
            call()


def test_the_sample_as_frames_is_the_bundled_log_and_stays_synthetic():
    log = rm.Log.from_frames(*rm.sample_frames())
    bundled = read(None)
    assert plain(log) == in_sorted_order(plain(bundled)) and log.synthetic
    assert np.nansum(log.seconds.values) == np.nansum(bundled.seconds.values) > 0


def test_a_run_reads_its_frames_again_as_it_was_told_to(quick, tmp_path):
    rows = events(800).drop(columns="list")
    log = rm.Log.from_frames(
        rows, pd.DataFrame({"item": range(200), "title": [f"news {n}" for n in range(200)]})
    )
    run = rm.train("MeanEmbedding", log, tmp_path, history_until=rows.time.quantile(0.4), **quick)
    assert len(run.score()) == run.result["split"]["test"]["impressions"]
