"""A plain log reads the same in any order of its rows, and no blank cell tells a model about the click."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import plain, read, write_tables
from test_checks import START, events, from_frames

import recbole_mindsim as rm
from recbole_mindsim.data.sources import fingerprint

ITEMS = pd.DataFrame({"item": range(200), "title": [f"news {number}" for number in range(200)]})


def with_positions(rows):
    return rows.assign(position=rows.groupby("list").cumcount() + 1)


def with_click_rows(rows, **cells):
    """Return the log with every article as a showing, and each click as a further row that has these ``cells``."""
    clicks = rows[rows.clicked == 1]
    return pd.concat(
        [rows.assign(clicked=0), clicks.assign(time=clicks.time + 20, **cells)], ignore_index=True
    )


@st.composite
def logs(draw):
    """Draw the tables of a log with few users, times and articles, so that ties of every kind occur."""
    rows = []
    moments = st.tuples(st.sampled_from(["ann", "bob", "c"]), st.integers(0, 4))
    has_ids = draw(st.booleans())
    for number, (user, hour) in enumerate(
        draw(st.lists(moments, min_size=2, max_size=6, unique=not has_ids))
    ):
        shown = draw(st.lists(st.integers(7, 12), min_size=2, max_size=4, unique=True))
        for position, item in enumerate(shown, 1):
            row = {"user": user, "time": START + 3600 * hour + 5, "item": item, "impression": f"list{number}"}
            rows.append(row | {"clicked": 0, "position": position})
            for _ in range(draw(st.integers(0, 2))):  # it may be clicked twice
                click = {"clicked": 1, "time": row["time"] + draw(st.sampled_from([0, 20, 90]))}
                click["position"] = draw(st.sampled_from([None, 0, position]))
                click["seconds"] = draw(st.sampled_from([None, 5.0, 60.0]))
                click["impression"] = draw(st.sampled_from(["", row["impression"]]))
                rows.append(row | click)
    table = pd.DataFrame(rows).drop(columns=[] if has_ids else ["impression"])
    if draw(st.booleans()) and table.clicked.any():
        table = table[table.clicked == 1].drop(columns=["clicked", "impression"], errors="ignore")
    history = pd.DataFrame({"user": table.user.iloc[0], "item": [7, 9, 8], "time": START - 60})
    return table, draw(st.sampled_from([None, ITEMS[7:13]])), draw(st.sampled_from([None, history]))


@given(logs(), st.integers(0, 2**31))
def test_any_order_of_rows_gives_the_same_log(tables, seed):
    shuffled = [None if table is None else table.sample(frac=1, random_state=seed) for table in tables]
    first, second = (rm.Log.from_frames(*frames, skip_checks="users,lists") for frames in (tables, shuffled))
    assert plain(first) == plain(second) and fingerprint(first) == fingerprint(second)
    if first.positions is not None:
        expected = [position for length in first.candidates.lengths for position in range(length)]
        assert first.positions.values.tolist() == expected


@pytest.mark.parametrize("position_of_click", [np.nan, 0])
def test_a_click_that_comes_before_its_showing_leaves_the_position_alone(position_of_click):
    newest_first = with_click_rows(with_positions(events()), position=position_of_click)[::-1]
    assert fingerprint(from_frames(newest_first)) == fingerprint(from_frames(with_positions(events())))


LEAKY_POSITIONS = {
    "only on clicks": lambda rows: rows.assign(position=rows.position.where(rows.clicked == 1)),
    "only on separate clicks": lambda rows: with_click_rows(rows.assign(position=np.nan), position=2),
    "missing on clicks": lambda rows: rows.assign(position=rows.position.where(rows.clicked == 0)),
    "missing on some clicks": lambda rows: rows.assign(
        position=rows.position.where((rows.clicked == 0) | (rows["list"] % 3 > 0))
    ),
    "a default on clicks": lambda rows: rows.assign(position=rows.position.where(rows.clicked == 0, 1)),
    "0 on clicks": lambda rows: rows.assign(position=rows.position.where(rows.clicked == 0, 0)),
    "99 on some clicks": lambda rows: rows.assign(
        position=rows.position.where((rows.clicked == 0) | (rows["list"] % 3 > 0), 99)
    ),
    "only in lists with a click": lambda rows: rows.assign(
        clicked=rows.clicked * (rows["list"] % 2), position=rows.position.where(rows["list"] % 2 == 1)
    ),
}


@pytest.mark.parametrize("leak", LEAKY_POSITIONS)
def test_positions_that_give_the_click_away_are_refused_with_the_way_out(leak):
    rows = LEAKY_POSITIONS[leak](with_positions(events()))
    with pytest.raises(rm.InputError, match=r"give the clicks away.*--columns=position:none"):
        from_frames(rows)
    assert from_frames(rows, columns={"position": "none"}).positions is None


def test_a_first_position_that_is_always_clicked_is_no_placeholder():
    rows = with_positions(events())
    assert from_frames(rows.assign(clicked=rows.position == 1)).positions[0].tolist() == [0, 1, 2, 3]


def test_a_list_with_a_blank_position_has_none_and_the_others_keep_theirs():
    rows = with_positions(events())
    rows.loc[rows.query("list == 7 and clicked == 1").index, "position"] = np.nan
    positions = from_frames(rows).positions
    assert np.isnan(positions[7]).all() and np.isnan(positions.values).sum() == 4


def test_atomic_files_that_were_converted_with_the_leak_are_refused_too(tmp_path):
    rm.convert(from_frames(with_positions(events())), tmp_path, text_model="none")
    (path,) = tmp_path.glob("*.inter")
    table = pd.read_csv(path, sep="\t", dtype=str)
    blank_on_clicks = table["label_list:float_seq"].str.replace("1", "-1")
    table.assign(**{"position_list:float_seq": blank_on_clicks}).to_csv(path, sep="\t", index=False)
    with pytest.raises(rm.InputError, match="--columns=position:none"):
        read(tmp_path, text_model="none")
    assert read(tmp_path, text_model="none", columns="position:none").positions is None


def test_a_category_that_only_clicked_articles_have_is_refused():
    rows = events().drop(columns="list")
    items = ITEMS.assign(category=np.where(ITEMS.item.isin(rows.item[rows.clicked == 1]), "sport", ""))
    with pytest.raises(rm.InputError, match=r"without a category .* --columns=category:none"):
        rm.Log.from_frames(rows, items)
    assert set(rm.Log.from_frames(rows, items, columns={"category": "none"}).categories) == {""}


def test_a_run_knows_its_log_in_another_order_and_hands_scores_back_in_that_order(quick, tmp_path):
    rows = with_positions(events(800)).rename(columns={"list": "impression"})
    write_tables(tmp_path / "log", {"log": rows, "items": ITEMS}, "csv")
    run = rm.train("FM", tmp_path / "log", tmp_path / "run", **quick)
    table = rm.benchmark("FM", 1, tmp_path / "log", tmp_path / "table", **quick)["models"]["FM"]
    assert table["test"]["auc"]["value"] == pytest.approx(run.result["test"]["auc"])

    def by_row(rows, ids, scores):
        """Match the scores with the rows as a user would, by their order in the file."""
        items = rows.groupby("impression", sort=False).item.agg(list)
        assert ids == [number for number in items.index if number in ids]
        pairs = zip(ids, scores, strict=True)
        return {
            (number, item): score
            for number, row in pairs
            for item, score in zip(items[number], row, strict=True)
        }

    def in_file(folder):
        lines = [line.split("\t") for line in (folder / "scores.tsv").read_text().splitlines()]
        return [int(number) for number, _ in lines], [np.float32(scores.split()) for _, scores in lines]

    expected = by_row(rows, *in_file(run.path))
    shuffled = rows.sample(frac=1, random_state=0)
    write_tables(tmp_path / "log", {"log": shuffled, "items": ITEMS[::-1]}, "csv")
    again = rm.train("FM", tmp_path / "log", tmp_path / "again", **quick)
    ids, scores = in_file(again.path)
    assert by_row(shuffled, ids, scores) == expected
    assert by_row(shuffled, ids, rm.load(run.path, cache_dir=quick["cache_dir"]).score()) == pytest.approx(
        expected
    )
    table_again = rm.benchmark("FM", 1, tmp_path / "log", tmp_path / "table", **quick)["models"]["FM"]
    assert (table_again["test"], table_again["exposure"]) == (table["test"], table["exposure"])
    rm.predict(run, tmp_path / "log", tmp_path / "ranks")
    assert by_row(shuffled, *in_file(tmp_path / "ranks")).keys() >= expected.keys()
