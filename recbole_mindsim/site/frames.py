"""Builds the DataFrames that a user's recommender gets. ``docs/forecast.md`` lists their columns."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_mindsim.data.attributes import Coder, Coders
from recbole_mindsim.data.log import DAY, HOUR, Log, item_attributes_of
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.traffic import Traffic

COUNT_COLUMNS = ("showings_1h", "clicks_1h", "showings_24h", "clicks_24h")
_MAX_EARLIER_ROWS = 2_000_000


def id_of_copy(original_id: str, copy_number: int) -> str:
    """Return the id of a reader's copy, or of a new article that has the text of a logged one.

    A ``copy_number`` of 0 gives ``original_id`` itself, 1 gives "id~2", and so on.
    """
    return f"{original_id}~{copy_number + 1}" if copy_number else original_id


class ItemColumns:
    """Looks up the columns ``item``, ``title`` and ``category`` of the articles in ``news``, and their attributes.

    ``news`` is a log's table of articles, and ``coder`` gives their attributes' types.

    After its log's days, a site publishes new articles in *laps*, each with the text of a logged one. An *item number*
    is that article's number, plus ``items_per_lap`` for each lap.
    """

    def __init__(self, news: pa.Table, coder: Coder) -> None:
        # Articles are numbered from 1.
        self._ids = np.array(["", *news["item_id"].to_pylist()], object)
        self._titles = np.array(["", *news["title"].to_pylist()], object)
        self._categories = np.array(["", *news["category"].to_pylist()], object)
        self._attributes = coder.typed(item_attributes_of(news))  # by row, so from article 1
        self.items_per_lap = len(self._ids)
        self._id_set: set[str] = set()  # it is filled when it is first needed

    def __call__(self, item_numbers: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns for a flat array of item numbers."""
        # The ids of a later lap are made when they are first needed.
        while item_numbers.max(initial=0) >= len(self._ids):
            lap = len(self._ids) // self.items_per_lap
            lap_ids = [id_of_copy(item_id, lap) for item_id in self._ids[: self.items_per_lap]]
            self._ids = np.append(self._ids, np.array(lap_ids, object))
        articles = item_numbers % self.items_per_lap
        return {
            "item": self._ids[item_numbers],
            "title": self._titles[articles],
            "category": self._categories[articles],
            **{name: values[articles - 1] for name, values in self._attributes.items()},
        }

    def are_known(self, ids: np.ndarray) -> np.ndarray:
        """Return whether each of ``ids`` is that of a logged article, or of a new one that has been looked up."""
        if len(self._id_set) < len(self._ids):
            self._id_set.update(self._ids)
        return np.array([item_id in self._id_set for item_id in ids], bool) & (ids != "")


class Lists(NamedTuple):
    """Requests or impressions. Each array has an entry for each of them."""

    key: str  # "request" or "impression": the name of the column that holds ``numbers``
    numbers: np.ndarray
    users: dict[str, np.ndarray]  # their ids under "user", and their attributes
    times: np.ndarray  # seconds since 1970
    lengths: np.ndarray | int  # how many articles each has, or one number for all


def list_columns(lists: Lists) -> dict[str, np.ndarray]:
    """Return the columns that describe ``lists``, with an entry for each of their articles."""
    times = (lists.times * 1000).astype("datetime64[ms]").astype("datetime64[ns]")
    columns = {lists.key: lists.numbers, "user": lists.users["user"], "time": times} | lists.users
    return {name: values.repeat(lists.lengths) for name, values in columns.items()}


def candidate_frame(
    lists: Lists,
    items: dict[str, np.ndarray],
    age_hours: np.ndarray,
    counts: np.ndarray,
    times_shown: np.ndarray,
    **outcomes: np.ndarray,
) -> pd.DataFrame:
    """Return a DataFrame with a row for each article of ``lists``.

    ``items`` comes from ``ItemColumns``. The other arrays may have any shape that flattens to an entry for each row,
    but ``counts`` has a last axis for ``COUNT_COLUMNS``. ``outcomes`` are further columns.

    ``times_shown`` is how often the list's own user had been shown the article, whereas ``counts`` are over all users.
    """
    columns = {
        **list_columns(lists),
        **items,
        "age_hours": age_hours.ravel().astype(float),
        **dict(zip(COUNT_COLUMNS, counts.reshape(-1, len(COUNT_COLUMNS)).T.astype(np.int64), strict=True)),
        "times_shown": times_shown.ravel().astype(np.int64),
        **{name: values.ravel() for name, values in outcomes.items()},
    }
    return pd.DataFrame(columns, copy=False)


def logged_events(log: Log, before: float, published: np.ndarray, coders: Coders) -> pd.DataFrame:
    """Return a real log's latest impressions before the time ``before``, with the columns of a site's events.

    There is a row for each article shown, and at most ``_MAX_EARLIER_ROWS`` rows. The impressions get negative
    numbers that end at -1, so that the site's own can go on from 0. Ages count from ``published`` [articles], and
    ``coders`` give the attributes' types.
    """
    # ``log.real`` leaves out the users whom augmentation added.
    rows = np.flatnonzero(log.real & (log.time < before))
    rows = rows[np.argsort(log.time[rows], kind="stable")]
    candidates_from_here_on = np.cumsum(log.candidates.lengths[rows][::-1])[::-1]
    rows = rows[candidates_from_here_on <= _MAX_EARLIER_ROWS]
    candidates = log.candidates.take(rows)

    # Each candidate is looked up as a list of one.
    articles = candidates.values[:, None]
    times = log.time[rows][candidates.owners()]
    # Only the impressions that ``counted`` marks add to an article's showings and clicks.
    traffic = Traffic(log, counted=log.time < before)
    # ``of_lists`` gives showings, clicks and expected clicks. The first two are kept, in the order of COUNT_COLUMNS.
    counts = np.concatenate([traffic.of_lists(articles, times, seconds)[:2, :, 0] for seconds in (HOUR, DAY)])
    users = log.user[rows][candidates.owners()].astype(np.int64)
    user_and_article = pd.Series(users * log.news_count + candidates.values)

    def optional_column(values: Ragged | None) -> np.ndarray:
        """Return the log's ``values`` for the chosen impressions as a flat column, or NaN if the log has none."""
        return np.full(len(articles), np.nan) if values is None else values.take(rows).values.astype(float)

    user_columns = {"user": np.array(log.user_ids.to_pylist(), object)[log.user[rows]]}
    if log.user_attributes is not None:
        user_columns |= coders.users.typed(log.user_attributes.take(rows))
    return candidate_frame(
        Lists("impression", np.arange(-len(rows), 0), user_columns, log.time[rows], candidates.lengths),
        ItemColumns(log.news, coders.items)(candidates.values),
        age_hours=np.maximum(times - published[candidates.values], 0) / HOUR,
        counts=counts.T,
        times_shown=user_and_article.groupby(user_and_article).cumcount().to_numpy(),
        position=optional_column(log.positions),
        clicked=log.labels.take(rows).values.astype(np.int64),
        seconds=optional_column(log.seconds),
    )
