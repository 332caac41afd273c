"""Small logs for tests, and a plain view of any log."""

import pandas as pd
from hypothesis import strategies as st

from recbole_mindsim.core.resolve import defaults, resolve
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.data.sources import read_log

NEWS = [
    'N1\tsports\tgolf\t"Best" round, he says\tAn abstract\thttp://a\t[{"Label": "A", "WikidataId": "Q1"}]\t[]',
    "N2\tnews\tworld\tCafé; crème\t\thttp://b\t[]\t[]",
    'N3\tnews\tus\tA 12" pizza\t"Unclosed\thttp://c\t[]\t[]',
]
BEHAVIORS = [
    "1\tU1\t11/13/2019 12:05:01 AM\tN1 N2\tN3-1 N2-0",
    "2\tU2\t11/14/2019 12:05:01 PM\t\tN1-0 N2-1 N3-0",
    "3\tU1\t11/15/2019 3:07:09 PM\tN1 N2\tN1-1 N2-0",
]


def settings(**given):
    return resolve(Settings, defaults(), given)


def write(folder, behaviors=BEHAVIORS, news=NEWS):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "behaviors.tsv").write_text("\n".join(behaviors) + "\n", encoding="utf-8")
    (folder / "news.tsv").write_text("\n".join(news) + "\n", encoding="utf-8")
    return folder


def read(path, **given):
    return read_log(path, settings(**given), cache=False)


def plain(log):
    """(id, user, time, history, candidates, labels) for each impression, in Python's own types."""
    ids = ["", *log.news["item_id"].to_pylist()]
    return [
        (
            log.impression_ids[row].as_py(),
            log.user_ids[log.user[row]].as_py(),
            float(log.time[row]),
            [ids[news] for news in log.histories[log.reader[row]]],
            [ids[news] for news in log.candidates[row]],
            log.labels[row].tolist(),
        )
        for row in range(len(log))
    ]


def in_sorted_order(rows):
    """Sort what ``plain`` gives as a plain log is sorted: by time, user and id, and its candidates by their ids."""

    def by_id(text):
        return len(text), text

    lists = [sorted(zip(*row[4:], strict=True), key=lambda pair: by_id(pair[0])) for row in rows]
    rows = [(*row[:4], *map(list, zip(*pairs, strict=True))) for row, pairs in zip(rows, lists, strict=True)]
    return sorted(rows, key=lambda row: (row[2], by_id(row[1]), by_id(row[0])))


NEWS_IDS = [f"N{n}" for n in range(1, 7)]
titles = st.text(st.sampled_from("ab é中\",;'#=\\"), min_size=1, max_size=8).map(lambda text: f"T{text}.")


@st.composite
def impressions(draw):
    """What ``plain`` gives, with few users and times so that they often coincide."""
    rows = []
    for number in range(draw(st.integers(1, 12))):
        candidates = draw(st.lists(st.sampled_from(NEWS_IDS), min_size=1, max_size=5, unique=True))
        rows.append(
            (
                str(number + 1),
                draw(st.sampled_from(["U1", "U2", "U3"])),
                1_573_603_200.0 + 43_199 * draw(st.integers(0, 6)),
                draw(st.sampled_from([[], ["N1"], ["N2", "N1", "N2"]])),
                candidates,
                [draw(st.integers(0, 1)) for _ in candidates],
            )
        )
    return rows


def write_plain(folder, rows, news_titles=None):
    from datetime import UTC, datetime

    behaviors = [
        f"{number}\t{user}\t{datetime.fromtimestamp(time, UTC):%m/%d/%Y %I:%M:%S %p}\t{' '.join(history)}\t"
        + " ".join(f"{news}-{label}" for news, label in zip(candidates, labels, strict=True))
        for number, user, time, history, candidates, labels in rows
    ]
    news = [f"{news}\tc\ts\t{title}" for news, title in zip(NEWS_IDS, news_titles or NEWS_IDS, strict=True)]
    return write(folder, behaviors, news)


def tables_of(rows, items):
    """What ``plain`` gives, as the three tables of a plain log."""
    log = pd.DataFrame(rows, columns=["impression", "user", "time", "history", "item", "clicked"])
    history = log.drop_duplicates("user")[["user", "history"]].explode("history").dropna()
    return {
        "log": log.drop(columns="history")
        .explode(["item", "clicked"])
        .astype({"clicked": int})
        .assign(time=lambda log: pd.to_datetime(log.time, unit="s")),
        "history": history.rename(columns={"history": "item"}),
        "items": pd.DataFrame(items),
    }


def save(frame, path):
    if path.suffix == ".parquet":
        frame.to_parquet(path, index=False)
    else:
        frame.to_csv(path, index=False, sep="\t" if path.suffix == ".tsv" else ",")


def write_tables(folder, tables, ending):
    folder.mkdir(parents=True, exist_ok=True)
    for name, frame in tables.items():
        save(frame, folder / f"{name}.{ending}")
    return folder
