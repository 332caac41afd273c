"""The news that a simulator knows, and how often its training log showed and clicked each."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.splits import Split
from recbole_mindsim.features.memory import news_facts
from recbole_mindsim.features.traces import NewsFacts

if TYPE_CHECKING:  # a simulator opens without RecBole
    from recbole_mindsim.features.dataset import NewsDataset


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Arrays are indexed by news number."""

    news: pa.Table
    entity_vectors: dict[str, np.ndarray]
    news_vectors: np.ndarray
    history_counts: np.ndarray
    shown_counts: np.ndarray
    click_counts: np.ndarray
    history_lengths: np.ndarray  # how many training users had a history of each length

    @classmethod
    def of(cls, data: "NewsDataset") -> Self:
        log, train = data.log, data.split.rows("train")
        histories = log.histories.take(np.unique(log.reader[train]), data.settings.MAX_ITEM_LIST_LENGTH)
        lists = histories, log.candidates.take(train), log.clicks.take(train)
        read, shown, clicked = (
            np.bincount(each.values, minlength=log.news_count).astype(np.int32) for each in lists
        )
        return cls(
            log.news,
            log.entity_vectors,
            data.news_vectors,
            read,
            shown,
            clicked,
            np.bincount(histories.lengths),
        )

    def __len__(self) -> int:
        return len(self.news_vectors)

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

    @cached_property
    def facts(self) -> NewsFacts:
        return news_facts(self.news_vectors, self.categories)

    def as_split(self) -> Split:
        """A log with this news, on which a ranker can be built."""
        return Split.whole(replace(Log.of_news(self.news), entity_vectors=self.entity_vectors), "train")
