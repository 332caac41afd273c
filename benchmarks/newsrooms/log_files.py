"""Writes a synthetic newsroom's log in the plain format of ``docs/own-log.md``, and reads its articles back."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from newsrooms.articles import SECTIONS, VECTOR_DECIMALS, VECTOR_SIZE, Articles, article_ids
from newsrooms.readers import SLATE_SIZE
from newsrooms.recommender import NO_ARTICLE
from newsrooms.site import Impressions

EVENTS_FILE = "log.csv"
VECTORS_FILE = "vectors.txt"
_ITEMS_FILE = "items.csv"


def write_log(
    folder: Path, articles: Articles, first_histories: np.ndarray, batches: list[Impressions]
) -> None:
    """Write the impressions, the histories [readers, clicks] from before them, and the articles into ``folder``."""
    impression_table(batches).to_csv(folder / EVENTS_FILE, index=False)
    history_table(first_histories).to_csv(folder / "history.csv", index=False)
    items = item_table(articles)
    items.to_csv(folder / _ITEMS_FILE, index=False)
    vectors = pd.DataFrame(articles.vectors, index=items["item"])
    vectors.to_csv(folder / VECTORS_FILE, sep=" ", header=False, float_format=f"%.{VECTOR_DECIMALS}f")
    (folder / "synthetic.json").write_text(json.dumps({"synthetic": True}) + "\n")


def read_articles(folder: Path) -> Articles:
    """Return the articles of the log in ``folder``."""
    items = pd.read_csv(folder / _ITEMS_FILE)
    return Articles(
        published=items["published"].to_numpy("datetime64[s]").astype(np.int64),
        sections=pd.Index(SECTIONS).get_indexer(items["category"]),
        vectors=np.loadtxt(folder / VECTORS_FILE, np.float32, usecols=range(1, VECTOR_SIZE + 1)),
    )


def item_table(articles: Articles) -> pd.DataFrame:
    """Return a row for each article."""
    ids = article_ids(np.arange(len(articles)))
    columns = {
        "item": ids,
        "title": np.char.add("Synthetic article ", ids),
        "category": np.take(SECTIONS, articles.sections),
        "published": articles.published.astype("datetime64[s]"),
    }
    return pd.DataFrame(columns)


def history_table(histories: np.ndarray) -> pd.DataFrame:
    """Return a row for each click of ``histories`` [readers, clicks]."""
    readers, places = np.nonzero(histories != NO_ARTICLE)
    return pd.DataFrame({"user": _user_ids(readers), "item": article_ids(histories[readers, places])})


def impression_table(batches: list[Impressions]) -> pd.DataFrame:
    """Return a row for each article that was shown, in the order of time."""
    impressions = Impressions(*(np.concatenate(arrays) for arrays in zip(*batches, strict=True)))
    columns = {
        "user": _user_ids(impressions.readers).repeat(SLATE_SIZE),
        "time": impressions.times.astype(np.int64).repeat(SLATE_SIZE),
        "item": article_ids(impressions.articles.ravel()),
        "position": np.tile(np.arange(SLATE_SIZE), len(impressions.readers)),
        "clicked": impressions.clicked.ravel().astype(np.int8),
    }
    return pd.DataFrame(columns).sort_values("time", kind="stable")


def _user_ids(readers: np.ndarray) -> np.ndarray:
    return np.char.add("r", readers.astype(str))
