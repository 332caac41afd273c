"""The news that a simulator knows, and how often its training log showed and clicked each."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.errors import InputError
from recbole_mindsim.runs.folder import ENTITIES, NEWS, RunFolder

STORED = ("news_vectors", "history_counts", "shown_counts", "click_counts", "history_lengths")
"""The names of the arrays in the simulator's file."""


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Arrays are indexed by news number. The text is read from ``folder`` on first use."""

    folder: RunFolder
    news_vectors: np.ndarray
    history_counts: np.ndarray
    shown_counts: np.ndarray
    click_counts: np.ndarray
    history_lengths: np.ndarray  # how many training users had a history of each length
    _: KW_ONLY
    added: pa.Table | None = None  # the last news, which is not in the folder
    other: Log | None = None  # a log whose news takes the place of the folder's

    def __len__(self) -> int:
        return len(self.news_vectors)

    @cached_property
    def news(self) -> pa.Table:
        if self.other:
            return self.other.news
        news = self._table(NEWS) if self.added is None else pa.concat_tables([self._table(NEWS), self.added])
        if len(news) + 1 != len(self):  # all that format 1 lets us check
            raise InputError(f"{self.folder.path / NEWS} is another run's. Copy the whole run folder again.")
        return news

    @cached_property
    def titles(self) -> tuple[str, ...]:
        """In a log without text, the ids stand in."""
        titles = self.news["title"].to_pylist()
        return ("", *(titles if any(titles) else self.news["item_id"].to_pylist()))

    @cached_property
    def categories(self) -> tuple[str, ...]:
        return ("", *self.news["category"].to_pylist())

    @cached_property
    def topics(self) -> np.ndarray:
        """The number of each news's category."""
        return np.unique(self.categories, return_inverse=True)[1]

    def mean_vectors(self, lists: Ragged) -> np.ndarray:
        """[lists, size]: the mean of each list's news vectors, or zeros for an empty one."""
        return lists.means(self.news_vectors)

    def as_log(self) -> Log:
        """A log with this news, and the one impression that a log must have. A ranker is built on it."""
        zero, one = np.zeros(1, np.int32), np.ones(1, np.int32)
        no_history, shown = Ragged.from_lengths(one[:0], zero), Ragged.from_lengths(one, one)
        log = Log.generated("simulator", self.news, no_history, zero, np.zeros(1), shown, zero)
        if self.other:
            log.entity_vectors.update(self.other.entity_vectors)
        elif (self.folder.path / ENTITIES).is_file():
            entities = self._table(ENTITIES)
            log.entity_vectors.update(
                zip(entities["id"].to_pylist(), entities["vector"].to_numpy(), strict=True)
            )
        return log

    def _table(self, name: str) -> pa.Table:
        try:
            return pyarrow.parquet.ParquetFile(
                self.folder.file(name)
            ).read()  # read_table would import pandas
        except pa.ArrowInvalid as error:
            raise InputError(f"{self.folder.path / name} is damaged. Copy it again.") from error
