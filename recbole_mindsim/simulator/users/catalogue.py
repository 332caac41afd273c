"""The articles that a simulator knows, and how often each was read, shown and clicked in its training log."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from recbole_mindsim.data.attributes import Coders
from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.splits import Split
from recbole_mindsim.features.memory import article_facts
from recbole_mindsim.features.traces import ArticleFacts

if TYPE_CHECKING:  # a simulator opens without RecBole
    from recbole_mindsim.features.dataset import NewsDataset


@dataclass(frozen=True, eq=False)
class Catalogue:
    """All the articles of a log. Arrays and tuples are indexed by article number, and number 0 is padding."""

    news: pa.Table  # has no row for the padding, so article 1 is in row 0
    entity_vectors: dict[str, np.ndarray]
    news_vectors: np.ndarray
    history_counts: np.ndarray  # how often each article is in the histories of the training users
    shown_counts: np.ndarray  # how often it is a candidate in the training impressions
    click_counts: np.ndarray  # how often it is clicked in them
    history_lengths: np.ndarray  # indexed by length: how many training users had a history so long
    coders: Coders = field(default_factory=Coders)  # of the attributes of users and articles

    @classmethod
    def of(cls, data: "NewsDataset") -> Self:
        """Build the catalogue of the log of ``data``, with counts from its training impressions alone."""
        log = data.log
        train_rows = data.split.rows("train")
        train_readers = np.unique(log.reader[train_rows])
        histories = log.histories.take(train_readers, data.settings.MAX_ITEM_LIST_LENGTH)

        def count_by_article(lists: Ragged) -> np.ndarray:
            return np.bincount(lists.values, minlength=log.news_count).astype(np.int32)

        return cls(
            news=log.news,
            entity_vectors=log.entity_vectors,
            news_vectors=data.news_vectors,
            history_counts=count_by_article(histories),
            shown_counts=count_by_article(log.candidates.take(train_rows)),
            click_counts=count_by_article(log.clicks.take(train_rows)),
            history_lengths=np.bincount(histories.lengths),
            coders=data.fitted.coders,
        )

    def __len__(self) -> int:
        return len(self.news_vectors)

    @cached_property
    def titles(self) -> tuple[str, ...]:
        """The title of each article or, in a log without text, its id."""
        titles = self.news["title"].to_pylist()
        if not any(titles):
            titles = self.news["item_id"].to_pylist()
        return ("", *titles)

    @cached_property
    def categories(self) -> tuple[str, ...]:
        """The name of each article's category."""
        return ("", *self.news["category"].to_pylist())

    @cached_property
    def topics(self) -> np.ndarray:
        """The topic of each article, which is the number of its category in alphabetical order."""
        return np.unique(self.categories, return_inverse=True)[1]

    @cached_property
    def facts(self) -> ArticleFacts:
        """What the response networks' inputs need to know about each article, in the form that compiled code reads."""
        return article_facts(self.news_vectors, self.categories)

    @cached_property
    def attribute_codes(self) -> np.ndarray:
        """The codes [articles, codes] of the articles' attributes."""
        return self.coders.article_codes(self.news)

    def as_split(self) -> Split:
        """Return a split of a log that has just these articles, on which a trained ranker can be restored."""
        log = replace(Log.of_news(self.news), entity_vectors=self.entity_vectors)
        return Split.whole(log, "train")
