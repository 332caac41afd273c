"""Statistics that tell one kind of reading history from another, whatever its topics are."""

import numpy as np
import pandas as pd

from recbole_mindsim.data.ragged import Ragged, length_groups

_HISTORIES_PER_BATCH = 256


def history_features(
    histories: Ragged, vectors: np.ndarray, topics: np.ndarray, counts: np.ndarray
) -> pd.DataFrame:
    """Return a row of statistics for each history of at least two different articles, indexed by the history's number.

    An article that is repeated counts once. ``vectors``, ``topics`` and ``counts`` are indexed by article. The vectors
    have length 1, and ``counts`` says in how many other histories each article is. The columns are:

    - ``length``: the number of articles.
    - ``coherence`` and ``spread``: the mean and the standard deviation of the cosine of two of its articles.
    - ``nearest``: the mean cosine of an article with the most similar other one.
    - ``consecutive``: the mean cosine of an article with the next one.
    - ``top_share``: the share of the articles that have the most frequent topic.
    - ``topics``: the number of different topics.
    - ``popularity``: the mean of ``log(1 + counts)``.
    """
    histories = distinct(histories)
    rows = np.flatnonzero(histories.lengths > 1)
    tables = []
    for group in length_groups(histories.lengths[rows], _HISTORIES_PER_BATCH):
        batch_rows = rows[group]
        columns = _feature_columns(histories.padded(batch_rows), vectors, topics, counts)
        tables.append(pd.DataFrame({"length": histories.lengths[batch_rows], **columns}, index=batch_rows))
    return pd.concat(tables).sort_index() if tables else pd.DataFrame()


def _feature_columns(
    articles: np.ndarray, vectors: np.ndarray, topics: np.ndarray, counts: np.ndarray
) -> dict[str, np.ndarray]:
    """Compute every column but the length, for the histories ``articles`` [histories, longest], padded with 0."""
    present = articles > 0
    is_off_diagonal = ~np.eye(articles.shape[1], dtype=bool)
    is_pair = present[:, :, None] & present[:, None] & is_off_diagonal  # [histories, longest, longest]

    article_vectors = vectors[articles]
    cosines = article_vectors @ article_vectors.mT
    nearest_cosines = cosines.max(axis=2, where=is_pair, initial=-1)
    next_cosines = cosines.diagonal(offset=1, axis1=1, axis2=2)

    article_topics = topics[articles]
    is_same_topic = (article_topics[:, :, None] == article_topics[:, None]) & is_pair
    topic_sizes = is_same_topic.sum(axis=2) + 1  # the 1 counts the article itself
    return {
        "coherence": cosines.mean(axis=(1, 2), where=is_pair),
        "spread": cosines.std(axis=(1, 2), where=is_pair),
        "nearest": nearest_cosines.mean(axis=1, where=present),
        "consecutive": next_cosines.mean(axis=1, where=present[:, 1:]),
        "top_share": topic_sizes.max(axis=1) / present.sum(axis=1),
        # The n articles of a topic add 1 / n each, so every topic adds 1.
        "topics": (present / topic_sizes).sum(axis=1).round(),
        "popularity": np.log1p(counts[articles]).mean(axis=1, where=present),
    }


def distinct(lists: Ragged) -> Ragged:
    """Return ``lists`` with only the first occurrence of each value in each list."""
    # Each key has the list's number in its upper 32 bits, and the value in its lower ones.
    keys = lists.owners().astype(np.int64) << 32 | lists.values
    _, first_occurrences = np.unique(keys, return_index=True)
    keep = np.zeros(len(lists.values), bool)
    keep[first_occurrences] = True
    return lists.where(keep)


def reader_counts(histories: Ragged, news_count: int) -> np.ndarray:
    """Count, for each article, the histories that contain it."""
    return np.bincount(distinct(histories).values, minlength=news_count)
