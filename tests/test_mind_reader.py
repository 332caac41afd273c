import csv
import shutil
import zipfile
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import BEHAVIORS, NEWS, impressions, plain, read, settings, titles, write, write_plain

from recbole_mindsim import InputError, convert
from recbole_mindsim.data import limits
from recbole_mindsim.data.sources import read_log
from recbole_mindsim.data.tables import table


def at(*moment):
    return datetime(*moment, tzinfo=UTC).timestamp()


EXPECTED = [
    ("1", "U1", at(2019, 11, 13, 0, 5, 1), ["N1", "N2"], ["N3", "N2"], [1, 0]),
    ("2", "U2", at(2019, 11, 14, 12, 5, 1), [], ["N1", "N2", "N3"], [0, 1, 0]),
    ("3", "U1", at(2019, 11, 15, 15, 7, 9), ["N1", "N2"], ["N1", "N2"], [1, 0]),
]
TITLES = ['"Best" round, he says', "Café; crème", 'A 12" pizza']


def test_ids_histories_noon_midnight_and_bare_quotes_are_kept(tmp_path):
    log = read(write(tmp_path))
    assert plain(log) == EXPECTED
    assert log.news["title"].to_pylist() == TITLES
    assert log.news["abstract"].to_pylist() == ["An abstract", "", '"Unclosed']


@given(rows=impressions(), news_titles=st.lists(titles, min_size=6, max_size=6))
def test_any_log_goes_to_atomic_files_and_back_without_loss(tmp_path_factory, rows, news_titles):
    folder = tmp_path_factory.mktemp("log")
    convert(write_plain(folder / "raw", rows, news_titles), folder / "atomic")
    log = read(folder / "atomic")
    assert plain(log) == rows
    assert log.news["title"].to_pylist() == news_titles


def test_the_size_of_a_block_changes_nothing(world, monkeypatch):
    whole = plain(read(world))
    monkeypatch.setattr(table, "BLOCK_CHARACTERS", 5000)
    assert plain(read(world)) == whole


def resave(**options):
    def change(path):
        cells = pd.read_csv(path, sep="\t", header=None, quoting=csv.QUOTE_NONE, keep_default_na=False)
        cells.to_csv(path, **{"sep": "\t", "header": False, "index": False} | options)

    return change


def edit(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


@pytest.mark.parametrize(
    "change",
    [
        edit(lambda data: b"\xef\xbb\xbf" + data),
        edit(lambda data: data.replace(b"\n", b"\r\n")),
        edit(lambda data: b"\n" + data.replace(b"\n", b"\n\n")),
        edit(lambda data: b"Exported from our archive\n" + data),
        edit(bytes.rstrip),
        resave(),
        resave(header=True, index=True),
        resave(quoting=csv.QUOTE_ALL),
        resave(sep=";"),
        resave(sep=","),
    ],
)
def test_files_as_people_save_them_read_like_clean_ones(tmp_path, change):
    for name in ("behaviors.tsv", "news.tsv"):
        change(write(tmp_path / name) / name)
        log = read(tmp_path / name)
        assert plain(log) == EXPECTED
        assert log.news["title"].to_pylist() == TITLES


def test_minds_early_file_without_impression_ids_is_numbered_by_line(tmp_path):
    assert plain(read(write(tmp_path, [line.partition("\t")[2] for line in BEHAVIORS]))) == EXPECTED


def test_train_and_dev_zips_with_shared_ids_stay_apart(tmp_path):
    for name, lines in (("train", BEHAVIORS[:2]), ("dev", ["1" + BEHAVIORS[2][1:]])):
        write(tmp_path / "raw" / name / "extra", lines)
        shutil.make_archive(tmp_path / "zips" / f"MINDsmall_{name}", "zip", tmp_path / "raw" / name)
    log = read(tmp_path / "zips")
    assert plain(log) == [*EXPECTED[:2], ("1", *EXPECTED[2][1:])]
    assert log.in_dev.tolist() == [False, False, True]


def test_entity_vectors_survive_conversion(tmp_path):
    (write(tmp_path / "raw") / "entity_embedding.vec").write_text("Q1\t0.25\t-0.1\t\nQ2\t1\t2\t\n")
    convert(tmp_path / "raw", tmp_path / "atomic")
    vectors = read(tmp_path / "atomic").entity_vectors
    np.testing.assert_array_equal(vectors["Q1"], np.float32([0.25, -0.1]))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("N2-1", "N2-2", r'behaviors.tsv, line 2: candidate "N2-2" has label 2'),
        ("N2-1", "N9-1", r'behaviors.tsv, line 2: news "N9" has no row in .*news.tsv'),
        ("PM\t\t", "PM\tN8\t", r'line 2: news "N8" has no row'),
        ("PM\t\t", "PM\t", r"line 2: found 4 columns"),
        ("11/14/2019", "11/34/2019", r"line 2: .* is not a time"),
        ("N2-1", "N2", r"line 2: some candidates have a label"),
        ("U2", "", r"line 2: the row has no user"),
        ("N1-0 N2-1 N3-0", "", r"line 2: the impression has no candidates"),
        ("N2-1", "N2-1 " * limits.CANDIDATES, r"line 2: more candidates than the limit"),
        ("N2-1", "x" * limits.LINE_CHARACTERS, r"line 2: longer than the limit"),
    ],
    ids=range(10),
)
def test_a_broken_line_is_named(tmp_path, old, new, message):
    write(tmp_path / "raw", [BEHAVIORS[0], BEHAVIORS[1].replace(old, new), BEHAVIORS[2]])
    with pytest.raises(InputError, match=message):
        convert(tmp_path / "raw", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_date_that_could_be_either_way_round_names_the_setting(tmp_path):
    write(tmp_path, ["1\tU1\t01/02/2024 10:00\t\tN1-1 N2-0"])
    with pytest.raises(InputError, match="--date_order"):
        read(tmp_path)
    assert read(tmp_path, date_order="day_first").time[0] == at(2024, 2, 1, 10)


def test_a_first_row_with_a_spreadsheet_error_is_no_comment(tmp_path):
    assert len(read(write(tmp_path, ["# exported, by hand", "#N/A" + BEHAVIORS[0][1:], *BEHAVIORS[1:]]))) == 3


@pytest.mark.parametrize(
    ("title", "message"), [([], "a column before them is missing"), ([""], "has no titles")]
)
def test_news_without_titles_is_refused(tmp_path, title, message):
    news = ["\t".join([*cells[:3], *title, *cells[4:]]) for cells in (line.split("\t") for line in NEWS)]
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, news=news))


def test_news_files_of_two_sizes_are_not_mixed(tmp_path):
    write(tmp_path / "train")
    write(tmp_path / "dev", news=[NEWS[0].replace("Best", "Worst"), *NEWS[1:]])
    with pytest.raises(InputError, match="already has another title"):
        read(tmp_path)


def test_a_zip_past_the_limit_is_refused(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        archive.writestr("behaviors.tsv", "x" * 100)
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 99)
    with pytest.raises(InputError, match="unpacks to more"):
        read(tmp_path / "log.zip")


def test_the_cache_serves_the_same_log_and_never_a_changed_one(tmp_path):
    cached = settings(cache_dir=tmp_path / "cache")
    for _ in range(2):
        assert plain(read_log(write(tmp_path / "raw"), cached)) == EXPECTED
    write(tmp_path / "raw", [line.replace("N3-1", "N3-0") for line in BEHAVIORS])
    assert read_log(tmp_path / "raw", cached).labels[0].tolist() == [0, 0]
