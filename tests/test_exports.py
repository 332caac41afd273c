"""Logs as analytics tools, warehouses and spreadsheets export them."""

import gzip
import json
import logging
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import BEHAVIORS, plain, read, settings
from logs import write as write_mind
from test_other_readers import EXPECTED, ITEMS, LOG, START, write, write_ebnerd

import recbole_mindsim as rm
from recbole_mindsim.data.formats.vectors import read_vectors
from recbole_mindsim.data.splits import split_log

TITLES = ['One, "two"', "=1+1", "Café"]


def as_json_lines(table, path):
    path.write_text("\n\n".join(json.dumps(row, default=str) for row in table.to_dict("records")))


def as_recbole(table, path):
    table.rename(columns=lambda name: f"{name}:token").to_csv(path, sep="\t", index=False)


def as_excel(table, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Read me": ["Exported in March"]}).to_excel(book, sheet_name="Notes")
        table.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"]["A1"] = "March, all users"
        book.sheets["Data"].insert_rows(5)


def packed(save):
    def write_packed(table, path):
        save(table, path)
        path.write_bytes(gzip.compress(path.read_bytes()))

    return write_packed


FORMS = {
    "csv.gz": packed(lambda table, path: path.write_text("A title\n\n" + table.to_csv(sep=";"), "utf-8")),
    "JSONL": as_json_lines,
    "ndjson.gz": packed(as_json_lines),
    "XLSX": as_excel,
    "inter": as_recbole,
}
DATES = {
    "text": lambda times: times,
    "dates": pd.to_datetime,
    "day first": lambda times: pd.to_datetime(times).dt.strftime("%d.%m.%Y %H:%M"),
    "Unix": lambda times: pd.to_datetime(times).astype("int64") // 10**6,
}


@pytest.mark.parametrize("dates", DATES)
@pytest.mark.parametrize("form", FORMS)
def test_each_new_format_reads_like_the_clean_log_with_any_dates_and_letter_case(form, dates, tmp_path):
    for name in ("log", "items"):
        table = pd.read_csv(write(tmp_path) / f"{name}.csv")
        table = table.assign(time=DATES[dates](table.time)) if name == "log" else table
        file_name = (
            f"Shop.{'inter' if name == 'log' else 'item'}" if form == "inter" else f"{name.title()}.{form}"
        )
        FORMS[form](table.rename(columns=str.upper), tmp_path / file_name)
    for name in ("log", "items"):
        (tmp_path / f"{name}.csv").unlink()
    log = read(tmp_path)
    assert plain(log) == EXPECTED and log.news["title"].to_pylist() == TITLES


def test_a_copy_in_a_new_format_beside_a_log_is_passed_over(tmp_path):
    (write(tmp_path) / "log.xlsx").touch()
    (tmp_path / "items.csv.gz").touch()
    assert plain(read(tmp_path)) == EXPECTED


def in_parts(folder, names):
    """The clean log's three impressions, one to a file."""
    rows = pd.read_csv(write(folder) / "log.csv")
    (folder / "log.csv").unlink()
    for name, (_, part) in zip(names, rows.groupby("time"), strict=True):
        (folder / name).parent.mkdir(exist_ok=True)
        part[part.columns[:: 1 if "0" in name else -1]].to_csv(folder / name, index=False)
    return folder


def test_a_log_in_many_files_is_one_log_and_an_error_names_its_file_and_line(tmp_path):
    in_parts(tmp_path, [f"part-{number}.csv" for number in range(3)])
    (tmp_path / "part-9.csv").write_text(LOG.partition("\n")[0])
    assert plain(read(tmp_path / "part-*.csv")) == plain(read(tmp_path / "*.csv")) == EXPECTED
    (tmp_path / "part-1.csv").write_text("user,time,item,clicked\n\nbob,soon,b,1")
    with pytest.raises(rm.InputError, match=r'part-1.csv, line 3: "soon"'):
        read(tmp_path / "part-*.csv")
    (tmp_path / "part-1.csv").write_text("user,time,item\nbob,2024-03-13,b")
    with pytest.raises(rm.InputError, match=r"Only one of .* has a column for clicked"):
        read(tmp_path / "part-*.csv")


@pytest.mark.parametrize("pattern", ["{}/log.csv", "{}.csv"])
def test_a_plain_log_can_come_as_train_valid_and_test(pattern, tmp_path):
    log = read(in_parts(tmp_path, [pattern.format(part) for part in ("train", "valid", "test")]))
    assert plain(log) == EXPECTED and (log.in_valid + 2 * log.in_dev).tolist() == [0, 1, 2]


def with_column(heading, values):
    rows = LOG.replace(",clicked", f",{heading}").replace(",0\n", f",{values[0]}\n")
    return rows.replace(",1\n", f",{values[1]}\n")


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (with_column("kind", ["view", "click"]), '"kind" may say what was clicked'),
        (with_column("label", ["-1", "1"]), 'line 2: clicked is "-1".*--click_values'),
        (
            LOG.replace("2024-03-17 08:00:00", "0")
            .replace("2024-03-13 0", "171")
            .replace(":00:00", "316800"),
            "line 6.*--bad_rows=drop",
        ),
        (
            LOG.replace("2024-03-1", "").replace(" 0", "").replace(":00:00", ""),
            "--columns=time:.*--units=time:s",
        ),
        (LOG.replace("bob", "1.2e+17").replace("ann", "1.3e+17"), "line 2: .*spreadsheet"),
        (LOG.replace("bob", "1,2E+17".join('""')), "line 3: .*spreadsheet"),
        (with_column("rating", ["2", "5"]), '"rating" may say what was clicked'),
        (with_column("reaktion", ["nej", "ja"]), '"reaktion" may say what was clicked'),
        (with_column("label", ["1", "2"]), "a count with zeros among them"),
        (with_column("label", ["", "1"]), "line 2: clicked is empty"),
        (
            LOG + "NULL,2024-03-17 08:00:00,a,0\n",
            "line 8: .*many readers.*--bad_rows=drop.*--skip_checks=users",
        ),
        (LOG + ",2024-03-17 08:00:00,a,0\n", "line 8: the row has no user"),
        (
            LOG.replace("\n", ",x\n").replace("x", "visitor", 1).replace("user", "uid"),
            '"uid" and "visitor" could each be',
        ),
        (
            LOG.replace("\n", ",12s\n").replace("12s", "seconds", 1),
            'line 2: "12s" is not a number of seconds',
        ),
    ],
)
def test_what_would_be_misread_is_refused(log, message, tmp_path):
    with pytest.raises(rm.InputError, match=message):
        read(write(tmp_path, log))


@pytest.mark.parametrize(
    ("log", "given"),
    [
        (LOG.replace("\n", ",2024-02-01 10:00\n").replace("2024-02-01 10:00", "published_at", 1), {}),
        (LOG.replace("\n", ",x\n").replace("x", "visitor", 1), {}),
        (with_column("label", ["\u0660", "\u0663"]), {}),
        (with_column("clicks", ["0", "17"]), {}),
        (
            LOG + "NULL,2024-03-17 08:00:00,a,0\n,2024-03-17 08:00:00,a,0\nbob,,a,0\nbob,1970-01-01,a,1\n",
            {"bad_rows": "drop"},
        ),
    ],
)
def test_what_has_one_sensible_reading_gets_it(log, given, tmp_path):
    assert plain(read(write(tmp_path, log), **given)) == EXPECTED


def test_the_clean_log_gets_no_warning_and_an_account(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "recbole_mindsim"):
        read(write(tmp_path, LOG.replace("\n", ",web\n").replace("web", "device", 1)))
    assert {record.levelname for record in caplog.records} == {"INFO"} and 'ignored: "device"' in caplog.text


@pytest.mark.parametrize(
    ("values", "click_values"),
    [(["-1", "1"], "1"), (["", "Yes"], "yes"), (["served", "open item"], "open item,buy")],
)
def test_click_values_name_the_clicks_and_shown_values_the_showings(values, click_values, tmp_path):
    log = with_column("event", values) + "bob,2024-03-13 09:00:05,,scroll\n"
    shown_values = values[0] or "blank"
    assert plain(read(write(tmp_path, log), click_values=click_values, shown_values=shown_values)) == EXPECTED
    with pytest.raises(rm.InputError, match='click_values has "tap", but "event"'):
        read(tmp_path, click_values="tap")


def test_a_late_click_joins_the_latest_showing_within_half_an_hour(tmp_path):
    late = "ann,2024-03-17 08:29:00,a,1\nbob,2024-03-13 09:31:00,c,1\n"
    log = plain(read(write(tmp_path, LOG + late)))
    assert log[3][4:] == (["a", "c"], [1, 0]) and log[1] == EXPECTED[1] and log[2][4:] == (["c"], [1])


def test_hours_written_as_ten_digits_are_no_unix_time(tmp_path):
    assert (
        plain(read(write(tmp_path, LOG.replace("-", "").replace(" ", "").replace(":00:00", "")))) == EXPECTED
    )


@given(st.lists(st.none() | st.floats(0, 1800, width=32), min_size=3, max_size=3), st.booleans())
def test_seconds_of_reading_go_to_atomic_files_and_back(tmp_path_factory, seconds, clicks_only):
    folder = write(tmp_path_factory.mktemp("log"), LOG.replace("17 08:00:00,c,0", "17 08:00:00,c,1"))
    rows = pd.read_csv(folder / "log.csv")
    rows.loc[rows.clicked == 1, "Read time"] = np.array(seconds, float)
    (rows.query("clicked == 1") if clicks_only else rows).sort_values("time").to_csv(folder / "log.csv")
    rm.convert(folder, folder / "atomic")
    for log in (read(folder), read(folder / "atomic")):
        np.testing.assert_array_equal(
            log.seconds.values[log.labels.values == 1], np.float32(np.array(seconds, float))[[1, 0, 2]]
        )
        assert np.isnan(log.seconds.values[log.labels.values == 0]).all()


def test_a_log_without_text_needs_no_items_and_one_with_vectors_drops_what_has_none(tmp_path):
    log = read(write(tmp_path, items=None), text_model="None")
    assert plain(log) == EXPECTED and not any(log.news["title"].to_pylist())
    (write_mind(tmp_path / "mind") / "news.tsv").unlink()
    assert plain(read(tmp_path / "mind", text_model="none")) == plain(read(write_mind(tmp_path / "whole")))
    pd.DataFrame({"article_id": ["b", "a"], "vector": [[1.0, 2.0], [3.0, 4.0]]}).to_parquet(
        tmp_path / "v.parquet"
    )
    with pytest.raises(rm.InputError, match=r'"c" has no row in .*v.parquet. --missing_items=drop'):
        read(tmp_path, news_vectors=tmp_path / "v.parquet")
    log = read(tmp_path, news_vectors=tmp_path / "v.parquet", missing_items="drop")
    assert [row[3:5] for row in plain(log)] == [(["a"], ["a", "b"]), ([], ["b"]), (["a"], ["a"])]


@pytest.mark.parametrize(
    "text",
    [
        "iid:token\tv:float_seq\nb\t1 2\na\t3 4\n",
        "\ufeffMy vectors\r\n\r\nb;1;2\r\na;3;4",
        "2 2\nb 1 2\na 3 4",
        "id\tx\ty\nb\t1,0\t2\na\t3,00\t4,0e0",
        'ID,V\nb,"[1, 2]"\na,"[3, 4e0]"',
    ],
)
def test_vectors_as_people_save_them(text, tmp_path):
    (tmp_path / "v.tsv").write_bytes(text.encode())
    vectors = read_vectors(tmp_path / "v.tsv")
    assert (vectors.ids.to_pylist(), vectors.matrix.tolist()) == (["b", "a"], [[1, 2], [3, 4]])
    for fault, message in (
        ("c 1", "a vector of 1"),
        ("c nan 1", "not a finite"),
        ("a 0 0", "another vector"),
    ):
        (tmp_path / "v.tsv").write_bytes(f"{text}\n{fault}".replace("2 2\n", "3 2\n").encode())
        with pytest.raises(rm.InputError, match=rf"line \d: .*{message}"):
            read_vectors(tmp_path / "v.tsv")


def test_an_index_from_pandas_is_no_id_of_a_vector(tmp_path):
    pd.DataFrame({"id": [7, 9], 0: [1.5, 2.5], 1: [3.0, 4.0]}).to_csv(tmp_path / "v.csv")
    vectors = read_vectors(tmp_path / "v.csv")
    assert (vectors.ids.to_pylist(), vectors.matrix.tolist()) == (["7", "9"], [[1.5, 3], [2.5, 4]])


@pytest.mark.parametrize(
    ("heading", "value", "seconds"),
    [("hour", "08:30", 8.5 * 3600), ("time_on_page", "00:01:30", 0), ("published_at", "2024-03-13 07:00", 0)],
)
def test_a_date_takes_its_clock_only_from_a_column_that_surely_holds_one(heading, value, seconds, tmp_path):
    rows = f"user,date,item,clicked,{heading}\nann,20240313,a,1,{value}\nann,20240313,b,0,{value}\n"
    if seconds:
        assert read(write(tmp_path, rows)).time.tolist() == [START - 8 * 3600 + seconds]
    else:
        with pytest.raises(rm.InputError, match="no clock"):
            read(write(tmp_path, rows))


def test_a_user_with_and_without_a_decimal_point_is_one(tmp_path):
    log = read(
        write(
            tmp_path,
            LOG.replace("ann,2024-03-17", "3.0,2024-03-17").replace("ann", "3"),
            ITEMS,
            "user,item\n3,a",
        )
    )
    assert log.user_ids.to_pylist() == ["3", "bob"]


def test_a_late_click_in_the_second_of_the_next_list_joins_its_own(tmp_path):
    times = [f"u{n},2024-03-13 08:00:" for n in range(30)]
    rows = "".join(
        f"{minute}00,a,0\n{minute}00,b,0\n{minute}09,a,1\n{minute}09,c,0\n{minute}09,b,0\n"
        for minute in times
    )
    log = read(write(tmp_path, "user,time,item,clicked\n" + rows, ITEMS, "user,item\nu0,a"))
    assert log.labels.values.tolist() == [1, 0] * 30 + [0, 0] * 30


def test_a_history_in_another_format_than_its_log_is_read(tmp_path):
    as_json_lines(pd.read_csv(write(tmp_path) / "history.csv"), tmp_path / "history.jsonl")
    (tmp_path / "history.csv").unlink()
    assert plain(read(tmp_path)) == EXPECTED


def test_a_test_part_without_labels_is_left_out_also_beside_train_alone(tmp_path):
    (write(tmp_path, with_column("event", ["seen", "open"])) / "log.csv").rename(tmp_path / "train.csv")
    (tmp_path / "test.csv").write_text(
        "user,time,item\nann,2024-03-20 08:00:00,a\nann,2024-03-20 08:00:00,b\n"
    )
    write_mind(tmp_path / "mind" / "train")
    write_mind(tmp_path / "mind" / "test", [BEHAVIORS[2].replace("N1-1 N2-0", "N1 N2")])
    assert plain(read(tmp_path / "mind")) == plain(read(tmp_path / "mind" / "train"))
    shutil.rmtree(tmp_path / "mind")
    assert plain(read(tmp_path, click_values="open")) == EXPECTED


def test_recboles_vectors_are_found_by_the_types_of_their_columns(tmp_path):
    (tmp_path / "v.tsv").write_text("emb:float_seq\tyear:float\tiid:token\n1 2\t1999\t7\n")
    vectors = read_vectors(tmp_path / "v.tsv")
    assert (vectors.ids.to_pylist(), vectors.matrix.tolist()) == (["7"], [[1, 2]])


def test_a_run_on_own_vectors_takes_a_longer_file_and_refuses_other_vectors(world, quick, tmp_path):
    vectors = pd.DataFrame(
        {"id": read(world).news["item_id"], "v": list(np.random.default_rng(0).normal(size=(1500, 20)))}
    )
    vectors.to_parquet(tmp_path / "first.parquet")
    run = rm.train(
        "FM",
        world,
        tmp_path / "run",
        **quick | {"text_model": "none", "news_vectors": tmp_path / "first.parquet"},
    )
    pd.concat([vectors[::-1], vectors.assign(id="new" + vectors.id)]).to_parquet(
        tmp_path / "longer.parquet", index=False
    )
    vectors.assign(v=-vectors.v).to_parquet(tmp_path / "other.parquet")
    longer, other = (
        rm.load(run.path, news_vectors=tmp_path / f"{name}.parquet", cache_dir=quick["cache_dir"])
        for name in ("longer", "other")
    )
    np.testing.assert_allclose(np.concatenate(longer.score()), np.concatenate(run.score()), atol=1e-5)
    with pytest.raises(rm.InputError, match="other vectors"):
        other.score()


def test_fm_beats_random_on_recboles_own_dataset_with_ids_alone(quick, tmp_path, caplog):
    caplog.set_level("INFO", "recbole_mindsim")
    given = quick | {"text_model": "none", "epochs": 1, "train_batch_size": 512, "MAX_ITEM_LIST_LENGTH": 10}
    fm, chance = (rm.train(model, "ml-100k", tmp_path / model, **given) for model in ("FM", "Random"))
    assert (
        fm.result["split"]["test"]["impressions"] > 1000 and "a tenth of the log is held out" in caplog.text
    )
    assert fm.result["test"]["auc"] > chance.result["test"]["auc"] + 0.1


def test_a_run_keeps_its_cuts_when_the_rule_changes(world, quick, tmp_path, monkeypatch):
    run = rm.train("Random", world, tmp_path, **quick)
    monkeypatch.setattr("recbole_mindsim.data.splits._DAY_STARTS", {"mind": 40_000})
    assert (
        rm.load(tmp_path).training_split().counts()
        == run.result["split"]
        != split_log(read(world), settings()).counts()
    )


def test_ebnerds_validation_is_a_whole_day_from_seven(tmp_path):
    hours = [7, 30, 31, 47, 50, 54, 55]
    rows = [
        (str(n), "U1", START - 8 * 3600 + 3600 * hour, [], ["N1", "N2"], [1, 0])
        for n, hour in enumerate(hours)
    ]
    write_ebnerd(tmp_path / "train", rows[:-1]), write_ebnerd(tmp_path / "validation", rows[-1:])
    assert split_log(read(tmp_path, text_model="none"), settings()).part.tolist() == [0, 0, 1, 1, 1, 1, 2]


def test_a_log_without_a_click_too_few_days_or_too_few_news_is_told_so(quick_mindsim, tmp_path, caplog):
    caplog.set_level("INFO", "recbole_mindsim")
    for lines, message in (
        ([line.replace("-1", "-0") for line in BEHAVIORS], "has no click"),
        (BEHAVIORS[:2], "three days"),
    ):
        with pytest.raises(rm.InputError, match=message):
            rm.train("MINDSim", write_mind(tmp_path / "log", lines), tmp_path / "run", **quick_mindsim)
    rm.train("MINDSim", write_mind(tmp_path / "log"), tmp_path / "run", **quick_mindsim)
    assert "too few for the simulator's default pool" in caplog.text
