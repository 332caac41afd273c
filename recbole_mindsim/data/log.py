"""A click log in memory, whatever format it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from recbole_mindsim.core.errors import printable
from recbole_mindsim.data.item_vectors import ItemVectors
from recbole_mindsim.data.ragged import Ragged

NEWS_COLUMNS = (
    "item_id",
    "category",
    "subcategory",
    "title",
    "abstract",
    "url",
    "title_entities",
    "abstract_entities",
)
MEASURES = ("seconds", "positions")
"""These optional fields of a log hold a number, or NaN, for each candidate."""
ATTRIBUTE_PREFIX = "attribute:"
"""In a table of articles, the columns of the setting ``item_attributes`` have this before their names."""
UNLABELLED = -1
HOUR = 3600
DAY = 86_400


def news_table(ids: Any, **columns: Any) -> pa.Table:
    """Return a table of articles with all of ``NEWS_COLUMNS``. Those that are not given are blank."""
    cells = {"item_id": ids} | columns
    return pa.table({name: pa.array(cells.get(name, [""] * len(ids)), pa.string()) for name in NEWS_COLUMNS})


def item_attributes_of(news: pa.Table) -> pa.Table | None:
    """Return the attributes in a table of articles by their own names, or None if it has none."""
    columns = [name for name in news.column_names if name.startswith(ATTRIBUTE_PREFIX)]
    names = [name.removeprefix(ATTRIBUTE_PREFIX) for name in columns]
    return news.select(columns).rename_columns(names) if columns else None


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Articles, readers and impressions.

    An article is known by its number, which is its row in ``news`` plus one, since 0 is padding. A *reader* is a
    user with one history. MIND gives a user the same history on every line. Where a log does not, each distinct
    history starts a reader, so that no click is counted twice and no later history is seen early.
    """

    name: str
    synthetic: bool
    news: pa.Table
    entity_vectors: dict[str, np.ndarray]

    # These have an entry for each user.
    user_ids: pa.Array
    simulated: np.ndarray  # whether augmentation added the user
    # These have an entry for each reader.
    reader_user: np.ndarray
    histories: Ragged
    # These have an entry for each impression.
    impression_ids: pa.Array
    reader: np.ndarray
    time: np.ndarray  # seconds since 1970, as float64
    in_dev: np.ndarray  # whether it came from the test file, or from the dev file of a train and dev pair
    candidates: Ragged
    labels: Ragged  # 1, 0 or UNLABELLED for each candidate
    in_valid: np.ndarray | None = None  # whether it came from the validation file of a log in three parts
    seconds: Ragged | None = None  # each candidate's reading time; NaN without a click or a record
    positions: Ragged | None = None  # each candidate's position in its list, from 0; NaN without a record
    input_rows: Ragged | None = None
    """Each candidate's row in the user's table, where sorting the log has changed their order.

    It is no part of the log's content, and only serves to hand scores back in the user's order.
    """

    user_attributes: pa.Table | None = None  # as text; they may change from one impression to the next
    arms: pa.Array | None = None  # the arm of a past A/B test that served the impression, or ""

    clicks_only: bool = False  # whether we drew the unclicked candidates, because none were logged
    origin: str = "mind"  # the format that the log was first read from: mind, ebnerd or plain
    history_until: float | None = None  # when the histories end, if they were cut from the log itself
    vectors: ItemVectors | None = None  # the vectors that were passed together with DataFrames
    published: np.ndarray | None = None
    """Each article's time of publication by its number, as float64 seconds on the clock of ``time``.

    Entry 0 and unknown times are NaN. A time is kept as it was given, so it may lie after the article's first showing.
    """

    @classmethod
    def generated(
        cls,
        name: str,
        news: pa.Table,
        histories: Ragged,
        reader: np.ndarray,
        time: np.ndarray,
        candidates: Ragged,
        labels: np.ndarray,
        user_prefix: str = "U",
    ) -> Self:
        """Return a synthetic log with a user for each history. The ids of users and impressions count from 1.

        ``reader`` and ``time`` have an entry for each impression, and ``reader`` indexes ``histories``. ``labels`` has
        an entry for each of ``candidates.values``.
        """
        return cls(
            name=name,
            synthetic=True,
            news=news,
            entity_vectors={},
            user_ids=pa.array([f"{user_prefix}{number + 1}" for number in range(len(histories))]),
            simulated=np.zeros(len(histories), bool),
            reader_user=np.arange(len(histories), dtype=np.int32),
            histories=histories,
            impression_ids=pa.array(np.arange(len(time)) + 1).cast(pa.string()),
            reader=reader.astype(np.int32),
            time=time,
            in_dev=np.zeros(len(time), bool),
            candidates=candidates,
            labels=candidates.like(labels.astype(np.int8)),
        )

    @classmethod
    def of_news(cls, news: pa.Table, history: Sequence[int] = (), shown: Sequence[int] = (1,)) -> Self:
        """Return a log with one unlabelled impression of an unknown user, so that a model can be built on ``news``.

        ``history`` and ``shown`` hold the article numbers of that user's history and of the impression's candidates.
        """
        log = cls.generated(
            name="news",
            news=news,
            histories=Ragged.from_lengths(np.array(history, np.int32), np.array([len(history)])),
            reader=np.zeros(1),
            time=np.zeros(1),
            candidates=Ragged.from_lengths(np.array(shown, np.int32), np.array([len(shown)])),
            labels=np.full(len(shown), UNLABELLED),
        )
        return replace(log, user_ids=pa.array([""]))  # no training user has this id

    def __len__(self) -> int:
        """Return the number of impressions."""
        return len(self.time)

    def __repr__(self) -> str:
        first, last = np.array([self.time.min(), self.time.max()]).astype("datetime64[s]")
        clicks = np.count_nonzero(self.labels.values == 1)
        return (
            f"{printable(self.title)}: {len(self):,} impressions with {clicks:,} clicks, "
            f"{len(self.user_ids):,} users and {len(self.news):,} news, from {first} to {last}"
        )

    @property
    def title(self) -> str:
        """The log's name, which says so if the data is synthetic."""
        return f"{self.name} (synthetic data)" if self.synthetic else self.name

    @property
    def description(self) -> dict[str, str | bool]:
        """The facts that every result states about its data."""
        return {"name": self.name, "synthetic": self.synthetic, "clicks_only": self.clicks_only}

    @property
    def news_count(self) -> int:
        """The number of articles, plus one for padding."""
        return len(self.news) + 1

    @cached_property
    def user(self) -> np.ndarray:
        """The number of each impression's user."""
        return self.reader_user[self.reader]

    @cached_property
    def categories(self) -> tuple[str, ...]:
        """The name of each article's category, by the article's number."""
        return ("", *self.news["category"].to_pylist())

    @cached_property
    def topics(self) -> np.ndarray:
        """The number of each article's category, by the article's number."""
        return np.unique(self.categories, return_inverse=True)[1]

    @cached_property
    def real(self) -> np.ndarray:
        """Whether each impression is of a real user, and not of one whom augmentation added."""
        return ~self.simulated[self.user]

    @cached_property
    def labelled(self) -> np.ndarray:
        """Whether each impression has labels. Its candidates either all have one, or none has."""
        return self.labels.values[self.labels.offsets[:-1]] != UNLABELLED

    @cached_property
    def clicks(self) -> Ragged:
        """Each impression's clicked articles. Logs record no order of clicks, so they are sorted by number."""
        clicks = self.candidates.where(self.labels.values == 1)
        return clicks.sorted_by(clicks.values)

    @cached_property
    def rankable(self) -> np.ndarray:
        """Whether each impression has both a click and a non-click."""
        return (self.clicks.lengths > 0) & (self.clicks.lengths < self.candidates.lengths)

    @property
    def measures(self) -> dict[str, Ragged]:
        """Those fields of ``MEASURES`` that this log has, by name."""
        return {name: getattr(self, name) for name in MEASURES if getattr(self, name) is not None}

    @property
    def optional_candidate_fields(self) -> dict[str, Any]:
        """All optional fields that this log has with a value for each candidate, by name."""
        if self.input_rows is None:
            return self.measures
        return self.measures | {"input_rows": self.input_rows}

    def places(self, rows: np.ndarray) -> np.ndarray | float:
        """Return where in their lists the candidates of the impressions ``rows`` were shown, counted from 0.

        The result is [rows, candidates], padded with zeros. A log without positions gives a single NaN.
        """
        # A single NaN broadcasts against any shape, and stands for an unknown position.
        return np.nan if self.positions is None else self.positions.padded(rows)

    def take(self, rows: np.ndarray) -> Self:
        """Return the log of these impressions alone. Users and articles keep their numbers."""
        return replace(
            self,
            impression_ids=self.impression_ids.take(rows),
            reader=self.reader[rows],
            time=self.time[rows],
            in_dev=self.in_dev[rows],
            candidates=self.candidates.take(rows),
            labels=self.labels.take(rows),
            in_valid=None if self.in_valid is None else self.in_valid[rows],
            user_attributes=None if self.user_attributes is None else self.user_attributes.take(rows),
            arms=None if self.arms is None else self.arms.take(rows),
            **{name: lists.take(rows) for name, lists in self.optional_candidate_fields.items()},
        )
