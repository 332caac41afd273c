"""Plain logs and EB-NeRD's files."""

import csv
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import NEWS_IDS, impressions, in_sorted_order, plain, read, save, tables_of, titles, write_tables

import recbole_mindsim as rm
from recbole_mindsim.cli import main
from recbole_mindsim.data import limits

LOG = """user,time,item,clicked
ann,2024-03-13 08:00:00,a,0
bob,2024-03-13 09:00:00,b,1
ann,2024-03-13 08:00:00,b,1
bob,2024-03-13 09:00:00,c,0
ann,2024-03-17 08:00:00,c,0
ann,2024-03-17 08:00:00,a,0
"""
ITEMS = 'item,title\na,"One, ""two"""\nb,=1+1\nc,Café\n'
HISTORY = "user,item\nann,c\nann,a\n"
START = pd.Timestamp("2024-03-13 08:00").timestamp()
EXPECTED = [
    ("1", "ann", START, ["c", "a"], ["a", "b"], [0, 1]),
    ("2", "bob", START + 3600, [], ["b", "c"], [1, 0]),
    ("3", "ann", START + 4 * 86_400, ["c", "a"], ["a", "c"], [0, 0]),
]


def write(folder, log=LOG, items=ITEMS, history=HISTORY):
    for name, text in {"log": log, "items": items, "history": history}.items():
        if text is not None:
            (folder / f"{name}.csv").write_bytes(text.encode())
    return folder


def one_history_a_user(rows):
    first = {}
    return [(*row[:3], first.setdefault(row[1], row[3]), *row[4:]) for row in rows]


def through_atomic_files(folder):
    rm.convert(folder, folder.parent / "atomic", skip_checks="users,lists,clicks,history")
    return read(folder.parent / "atomic")


@given(impressions(), st.lists(titles, min_size=6, max_size=6), st.sampled_from(["csv", "tsv", "parquet"]))
def test_any_plain_log_goes_to_atomic_files_and_back_without_loss(
    tmp_path_factory, rows, news_titles, ending
):
    rows = [*one_history_a_user(rows), ("99", "U9", 1e9, ["N1"], ["N1", "N2"], [0, 1])]
    tables = tables_of(rows, {"item_id": NEWS_IDS, "title": news_titles})
    log = through_atomic_files(write_tables(tmp_path_factory.mktemp("log") / "raw", tables, ending))
    assert (
        plain(log) == in_sorted_order(rows)
        and log.news["title"].to_pylist() == news_titles
        and not log.clicks_only
    )


def write_ebnerd(folder, rows, news_titles=None):
    def numbers(ids):
        return [int(article_id[1:]) for article_id in ids]

    ids, users, times, histories, shown, labels = zip(*rows, strict=True)
    behaviors = {
        "impression_id": [int(impression_id) for impression_id in ids],
        "user_id": numbers(users),
        "impression_time": pd.to_datetime(times, unit="s"),
        "article_ids_inview": [numbers(articles) for articles in shown],
        "article_ids_clicked": [
            numbers(np.compress(flags, articles)) for articles, flags in zip(shown, labels, strict=True)
        ],
    }
    history = pd.DataFrame({"user_id": numbers(users), "article_id_fixed": map(numbers, histories)})
    tables = {"behaviors": pd.DataFrame(behaviors), "history": history.drop_duplicates("user_id")}
    if news_titles:
        tables["articles"] = pd.DataFrame({"article_id": numbers(NEWS_IDS), "title": news_titles})
    return write_tables(folder, tables, "parquet")


def numbered(rows):
    return [(n, u[1:], t, [x[1:] for x in h], [x[1:] for x in c], labels) for n, u, t, h, c, labels in rows]


@given(impressions().map(one_history_a_user), st.lists(titles, min_size=6, max_size=6))
def test_any_ebnerd_log_goes_to_atomic_files_and_back_without_loss(tmp_path_factory, rows, news_titles):
    log = through_atomic_files(write_ebnerd(tmp_path_factory.mktemp("log") / "raw", rows, news_titles))
    assert plain(log) == numbered(rows) and log.news["title"].to_pylist() == news_titles


def test_ebnerds_zip_has_articles_above_train_and_validation_and_a_history_for_each(tmp_path):
    train = [("1", "U1", 1e9, ["N1"], ["N2", "N3"], [1, 0]), ("2", "U2", 1e9, [], ["N2", "N3"], [1, 0])]
    valid = [("1", "U1", 2e9, ["N1", "N2"], ["N4", "N5"], [0, 1])]
    root = tmp_path / "raw" / "ebnerd_demo"
    write_ebnerd(root / "validation", valid)
    (write_ebnerd(root / "train", train, NEWS_IDS) / "articles.parquet").rename(root / "articles.parquet")
    log = read(type(root)(shutil.make_archive(tmp_path / "demo", "zip", root.parent)))
    assert plain(log) == numbered(train + valid) and log.in_dev.tolist() == [False, False, True]


def resave(**options):
    return lambda path: pd.read_csv(path).to_csv(path, **{"index": False} | options)


def edit(change):
    return lambda path: path.write_bytes(change(path.read_text(encoding="utf-8")).encode())


AS_PEOPLE_SAVE_THEM = {
    "clean": edit(str),
    "BOM and CRLF": edit(lambda text: "\ufeff" + text.replace("\n", "\r\n")),
    "blank lines": edit(lambda text: "\n" + text.replace("\n", "\n\n")),
    "a title": edit(lambda text: "Export, March, all users\n\n" + text),
    "other case": edit(
        lambda text: text.replace("user", "User ID").replace("item", "ITEM").replace("title", "Title")
    ),
    "words for labels": edit(lambda text: text.replace(",0\n", ",FALSE\n").replace(",1\n", ", yes\n")),
    "floats for labels": edit(lambda text: text.replace(",0\n", ",0.0\n").replace(",1\n", ",1.0\n")),
    "day first": edit(
        lambda text: text.replace("2024-03-13", "13.03.2024").replace("2024-03-17", "17.03.2024")
    ),
    "an index": resave(index=True),
    "semicolons": resave(sep=";"),
    "all quoted": resave(sep="\t", quoting=csv.QUOTE_ALL),
    "parquet": lambda path: (save(pd.read_csv(path), path.with_suffix(".parquet")), path.unlink()),
}


@pytest.mark.parametrize("form", AS_PEOPLE_SAVE_THEM)
def test_a_plain_log_as_people_save_it_reads_like_a_clean_one(form, tmp_path):
    for path in list(write(tmp_path).iterdir()):
        AS_PEOPLE_SAVE_THEM[form](path)
    log = read(tmp_path)
    assert plain(log) == EXPECTED and log.news["title"].to_pylist() == ['One, "two"', "=1+1", "Café"]


def test_columns_and_files_of_other_names_are_mapped_by_settings(tmp_path):
    write(
        tmp_path,
        LOG.replace("user,time,item,clicked", "Who,When,What,Read?"),
        None,
        "Who,What\nann,c\nann,a\n",
    )
    (tmp_path / "pages.csv").write_text("id,Overskrift\na,A\nb,B\nc,C\n")
    export = (tmp_path / "log.csv").rename(tmp_path / "March export.csv")
    columns = "user:who,time:When,item:What,clicked:Read?,title:Overskrift"
    assert plain(read(export, columns=columns, items_file="pages.csv")) == EXPECTED


def test_without_a_history_file_the_first_part_becomes_the_history(tmp_path):
    write(tmp_path, history=None)
    assert [row[3] for row in plain(read(tmp_path))] == [[], ["b"]]
    assert plain(read(tmp_path, history_until="2024-03-14")) == [(*EXPECTED[2][:3], ["b"], *EXPECTED[2][4:])]


def test_a_click_logged_after_its_showing_is_one_candidate(tmp_path):
    log = read(write(tmp_path, LOG + "ann,2024-03-17 08:00:00,a,1\n"))
    assert plain(log)[2][4:] == (["a", "c"], [1, 0])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"log": LOG.replace("user,", "who,")}, 'no column for user among "who".*--columns=user:'),
        ({"log": LOG.replace("clicked", "read")}, "may say what was clicked.*--columns=clicked:read"),
        ({"log": LOG.replace("b,1", "b,maybe")}, 'log.csv, line 3: clicked is "maybe"'),
        ({"log": LOG.replace(",c,", ",z,")}, 'log.csv, line 5: news "z" has no row in .*items.csv'),
        ({"log": LOG.replace("2024-03-1", "03/03/202").replace("3/2027", "4/2023")}, "--date_order"),
        ({"log": LOG.partition("\n")[0]}, "has no rows"),
        ({"log": ""}, "is empty"),
        (
            {"log": LOG.replace("\n", ",top\n").replace("top", "impression", 1)},
            'line 6: impression "top".*reused',
        ),
        ({"items": None}, "items.csv is missing"),
        ({"items": "item,text\na,A\n"}, "no column for title"),
        ({"history": HISTORY.replace("ann", "Ann")}, 'no user of the log.*"Ann".*"ann"'),
        ({"history": "user,item,time\nann,c,2024-03-14\n"}, "history.csv, line 2: .* not before the first"),
    ],
)
def test_a_bad_plain_log_gets_a_message_that_names_the_cause(files, message, tmp_path):
    with pytest.raises(rm.InputError, match=message):
        read(write(tmp_path, **files))


def test_damaged_and_oversized_parquet_is_refused(tmp_path, monkeypatch):
    AS_PEOPLE_SAVE_THEM["parquet"](write(tmp_path) / "log.csv")
    with monkeypatch.context() as patched, pytest.raises(rm.InputError, match="unpacks to more"):
        patched.setattr(limits, "UNPACKED_BYTES", 10)
        read(tmp_path)
    (tmp_path / "log.parquet").write_bytes((tmp_path / "log.parquet").read_bytes()[:-20])
    with pytest.raises(rm.InputError, match="cannot be read as Parquet"):
        read(tmp_path)


def test_unused_parquet_columns_may_hold_anything(tmp_path):
    log = pd.read_csv(write(tmp_path) / "log.csv")
    (tmp_path / "log.csv").unlink()
    log = log.drop(columns="clicked").assign(device=[{"os": "x"}] * 6, tags=[[{"a": 1}]] * 6)
    log.to_parquet(tmp_path / "log.parquet")
    assert read(tmp_path, columns="clicked:none").clicks_only
    with pytest.raises(rm.InputError, match="device holds lists or records"):
        read(tmp_path, columns="user:device,clicked:none")


def test_a_user_with_more_clicks_than_the_limit_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CLICKS", 1)
    assert plain(read(write(tmp_path))) == EXPECTED
    with pytest.raises(rm.InputError, match=r'User "bob" .* crawler'):
        read(write(tmp_path, LOG.replace("c,0", "c,1", 1)))


def test_a_zip_writes_nothing_outside_its_folder(tmp_path):
    (tmp_path / "in").mkdir()
    with zipfile.ZipFile(tmp_path / "in" / "log.zip", "w") as archive:
        for name, text in {
            "log.csv": LOG,
            "items.csv": ITEMS,
            "history.csv": HISTORY,
            "../out.txt": "x",
        }.items():
            archive.writestr(name, text)
    assert plain(read(tmp_path / "in" / "log.zip")) == EXPECTED
    assert {path.name for path in tmp_path.rglob("*")} == {"in", "log.zip"}


@pytest.fixture(scope="module")
def world_tables(world):
    log = read(world)
    return tables_of(plain(log), log.news.select(["item_id", "title", "category"]).to_pydict())


@pytest.mark.usefixtures("rough_fit")
def test_clicks_alone_get_news_that_others_read_then_and_say_that_rates_are_uncalibrated(
    world_tables, quick_mindsim, tmp_path, capsys
):
    clicks = world_tables["log"].query("clicked == 1").drop(columns="clicked")
    folder = write_tables(tmp_path / "raw", world_tables | {"log": clicks}, "csv")
    log = through_atomic_files(folder)
    read_later = 0
    when = clicks.groupby("item").time.agg(lambda times: times.astype("int64").tolist())
    assert len(log) == clicks.impression.nunique()
    for impression, user, time, history, shown, labels in plain(log)[::5]:
        impression_clicks = clicks[clicks.impression == impression]
        drawn = {news for news, label in zip(shown, labels, strict=True) if not label}
        assert set(shown) - drawn == set(impression_clicks.item) and len(drawn) == 20
        user_clicks = clicks[clicks.user == user]
        assert not drawn & {*history, *user_clicks.item[user_clicks.time <= impression_clicks.time.iloc[0]]}
        read_later += len(drawn & set(user_clicks.item))
        assert all(np.abs(np.array(when[news]) / 1e9 - time).min() < 86_400 for news in drawn)
    assert read_later  # the draw does not know what a user will read

    flags = [f"--{key}={value}" for key, value in quick_mindsim.items()]
    main([f"--dataset={tmp_path / 'atomic'}", f"--output={tmp_path / 'run'}", *flags])
    main(["simulate", f"--run={tmp_path / 'run'}", "--users=5", f"--output={tmp_path / 'visits'}"])
    assert capsys.readouterr().out.count("click rates are uncalibrated") == 2
    with pytest.raises(rm.InputError, match="context needs the lists"):
        rm.train("MINDSim", folder, tmp_path / "context", context=True, **quick_mindsim)
    with pytest.raises(rm.InputError, match="no lists to rank"):
        rm.predict(tmp_path / "run", folder, tmp_path / "ranks", cache_dir=quick_mindsim["cache_dir"])


@pytest.mark.usefixtures("rough_fit")
def test_impressions_without_a_click_teach_the_simulator_to_stop(world_tables, quick_mindsim, tmp_path):
    log = world_tables["log"]
    ignored = log.assign(clicked=0, impression="x" + log.impression, user="x" + log.user)
    rates = []
    for name, rows in {"engaged": log, "all": pd.concat([log, ignored])}.items():
        folder = write_tables(tmp_path / name, world_tables | {"log": rows}, "parquet")
        run = rm.train("MINDSim", folder, tmp_path / f"{name}-run", **quick_mindsim)
        summary = rm.simulate(
            run.path, 500, output=tmp_path / f"{name}-visits", episode_length=1, user_source="log"
        )
        rates.append(summary["clicks_per_slate"]["value"])
    assert rates[1] == pytest.approx(rates[0] / 2, rel=0.25)
