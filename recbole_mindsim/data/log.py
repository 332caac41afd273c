"""A click log in memory, whatever format it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from recbole_mindsim.data.ragged import Ragged

if TYPE_CHECKING:
    from recbole_mindsim.data.formats.frames import Frames
    from recbole_mindsim.data.formats.vectors import ItemVectors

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
"""The optional fields of a log that hold a number, or NaN, for each candidate."""
UNLABELLED = -1
HOUR, DAY = 3600, 86_400


def news_table(ids: Any, **columns: Any) -> pa.Table:
    """With blanks in the columns that are not given."""
    cells = {"item_id": ids} | columns
    return pa.table({name: pa.array(cells.get(name, [""] * len(ids)), pa.string()) for name in NEWS_COLUMNS})


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """News, readers and impressions.

    A news is known by its number: its row in ``news`` plus one, since 0 is padding. A *reader* is a user
    with one history. MIND gives a user the same history on every line; where a log does not, each distinct
    history starts a reader, so that no click is counted twice and no later history is seen early.

    Example:
        >>> log = Log.from_frames(events, items)
    """

    name: str
    synthetic: bool
    news: pa.Table
    entity_vectors: dict[str, np.ndarray]

    # One entry a user
    user_ids: pa.Array
    simulated: np.ndarray  # whether the augmenter added them
    # One entry a reader
    reader_user: np.ndarray
    histories: Ragged
    # One entry an impression, in the order of the input
    impression_ids: pa.Array
    reader: np.ndarray
    time: np.ndarray  # seconds since 1970, float64
    in_dev: np.ndarray  # whether it came from the test file, or the dev file of a train and dev pair
    candidates: Ragged
    labels: Ragged  # 1, 0 or UNLABELLED for each candidate

    in_valid: np.ndarray | None = None  # whether it came from the valid file, where there were three
    seconds: Ragged | None = None  # of reading, for each candidate; NaN without a click or a record

    positions: Ragged | None = None  # each candidate's place in its list, from 0; NaN without a record
    clicks_only: bool = False  # whether the unclicked candidates were drawn by us, and not logged
    origin: str = "mind"  # the format that it was first read from: mind, ebnerd or plain
    history_until: float | None = None  # where the histories were cut from the log itself
    vectors: "ItemVectors | None" = None  # those that came with DataFrames
    frames: "Frames | None" = None  # the DataFrames that it was read from

    @classmethod
    def from_frames(
        cls,
        events: Any,
        items: Any = None,
        history: Any = None,
        vectors: Any = None,
        columns: Mapping[str, str] | None = None,
        **settings: Any,
    ) -> "Log":
        """Read a plain log from pandas tables, or any that Arrow can take. It is checked as files are.

        Args:
            events: A row for each news shown: ``user``, ``time``, ``item`` and ``clicked``, and optionally
                ``impression``, ``position`` and ``seconds``.
            items: ``item`` and ``title``, and optionally ``category``, ``subcategory`` and ``abstract``.
            history: Clicks from before the log: ``user`` and ``item``, and optionally ``time``.
            vectors: News vectors in place of the titles': a dict by id, or a table of ids and numbers.
            columns: Your headings for those names, such as ``{"user": "visitor"}``.
            **settings: Other settings of reading, such as ``click_values`` or ``history_until``.

        Returns:
            The log, which every ``dataset=`` takes.

        Example:
            >>> log = Log.from_frames(events, items, columns={"user": "visitor"})
            >>> run = recbole_mindsim.train("MINDSim", dataset=log)
        """
        from recbole_mindsim.data.formats.frames import Frames  # the readers are built on this class

        return Frames.of(events, items, history, vectors, settings | {"columns": columns or {}}).read()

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
    ) -> "Log":
        """A synthetic log with a user for each history. Users and impressions are numbered from 1."""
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
    def of_news(cls, news: pa.Table, history: Sequence[int] = (), shown: Sequence[int] = (1,)) -> "Log":
        """One unlabelled impression of a stranger, so that a model can be built on ``news``."""
        read, candidates = (
            Ragged.from_lengths(np.array(own, np.int32), np.array([len(own)])) for own in (history, shown)
        )
        log = cls.generated(
            "news", news, read, np.zeros(1), np.zeros(1), candidates, np.full(len(shown), UNLABELLED)
        )
        return replace(log, user_ids=pa.array([""]))  # no training user has this id

    def __len__(self) -> int:
        return len(self.time)

    def __repr__(self) -> str:
        first, last = np.array([self.time.min(), self.time.max()]).astype("datetime64[s]")
        return (
            f"{self.title}: {len(self):,} impressions with {np.count_nonzero(self.labels.values == 1):,} clicks, "
            f"{len(self.user_ids):,} users and {len(self.news):,} news, from {first} to {last}"
        )

    @property
    def title(self) -> str:
        return f"{self.name} (synthetic data)" if self.synthetic else self.name

    @property
    def description(self) -> dict[str, str | bool]:
        """What every result says of its data."""
        return {"name": self.name, "synthetic": self.synthetic, "clicks_only": self.clicks_only}

    @property
    def news_count(self) -> int:
        """The number of news, plus one for padding."""
        return len(self.news) + 1

    @cached_property
    def user(self) -> np.ndarray:
        return self.reader_user[self.reader]

    @cached_property
    def categories(self) -> tuple[str, ...]:
        """By news number."""
        return ("", *self.news["category"].to_pylist())

    @cached_property
    def topics(self) -> np.ndarray:
        """The number of each news's category."""
        return np.unique(self.categories, return_inverse=True)[1]

    @cached_property
    def real(self) -> np.ndarray:
        """Whether each impression is of a user whom the augmenter did not add."""
        return ~self.simulated[self.user]

    @cached_property
    def labelled(self) -> np.ndarray:
        return self.labels.values[self.labels.offsets[:-1]] != UNLABELLED

    @cached_property
    def clicks(self) -> Ragged:
        """Each impression's clicked news. Logs record no order, so they are sorted by number."""
        clicks = self.candidates.where(self.labels.values == 1)
        return clicks.sorted_by(clicks.values)

    @cached_property
    def rankable(self) -> np.ndarray:
        """Whether each impression has both a click and a non-click."""
        return (self.clicks.lengths > 0) & (self.clicks.lengths < self.candidates.lengths)

    @property
    def measures(self) -> dict[str, Any]:
        """By field, those of ``MEASURES`` that this log has."""
        return {name: getattr(self, name) for name in MEASURES if getattr(self, name) is not None}

    def places(self, rows: np.ndarray) -> np.ndarray | float:
        """[rows, candidates], or NaN in a log without them."""
        return np.nan if self.positions is None else self.positions.padded(rows)

    def take(self, rows: np.ndarray) -> "Log":
        """The log of these impressions alone. Users and news keep their numbers."""
        return replace(
            self,
            impression_ids=self.impression_ids.take(rows),
            reader=self.reader[rows],
            time=self.time[rows],
            in_dev=self.in_dev[rows],
            candidates=self.candidates.take(rows),
            labels=self.labels.take(rows),
            in_valid=None if self.in_valid is None else self.in_valid[rows],
            **{name: own.take(rows) for name, own in self.measures.items()},
        )
