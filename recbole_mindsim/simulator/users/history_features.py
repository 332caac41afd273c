"""What tells one kind of history from another, whatever its topics."""

import numpy as np
import pandas as pd

from recbole_mindsim.data.ragged import Ragged, length_groups


def history_features(
    histories: Ragged, vectors: np.ndarray, topics: np.ndarray, counts: np.ndarray
) -> pd.DataFrame:
    """A row for each history of at least two distinct news, indexed by its number. A repeated news counts once.

    ``vectors`` have length 1, and ``counts`` says in how many other histories each news is.
    """
    histories, parts = distinct(histories), []
    rows = np.flatnonzero(histories.lengths > 1)
    for group in (rows[some] for some in length_groups(histories.lengths[rows], 256)):
        news, length = histories.padded(group), histories.lengths[group]
        present, own = news > 0, vectors[news]
        pairs = present[:, :, None] & present[:, None] & ~np.eye(news.shape[1], dtype=bool)
        cosines = own @ own.mT
        alike = ((topics[news][:, :, None] == topics[news][:, None]) & pairs).sum(axis=2) + 1
        columns = {
            "length": length,
            "coherence": cosines.mean(axis=(1, 2), where=pairs),
            "spread": cosines.std(axis=(1, 2), where=pairs),
            "nearest": cosines.max(axis=2, where=pairs, initial=-1).mean(axis=1, where=present),
            "consecutive": cosines.diagonal(1, 1, 2).mean(axis=1, where=present[:, 1:]),
            "top_share": alike.max(axis=1) / length,
            "topics": (present / alike).sum(axis=1).round(),
            "popularity": np.log1p(counts[news]).mean(axis=1, where=present),
        }
        parts.append(pd.DataFrame(columns, group))
    return pd.concat(parts).sort_index() if parts else pd.DataFrame()


def distinct(lists: Ragged) -> Ragged:
    """Each list with only the first of its equal values."""
    keep = np.zeros(len(lists.values), bool)
    keep[np.unique(lists.owners().astype(np.int64) << 32 | lists.values, return_index=True)[1]] = True
    return lists.where(keep)


def reader_counts(histories: Ragged, news_count: int) -> np.ndarray:
    """In how many of ``histories`` each news is."""
    return np.bincount(distinct(histories).values, minlength=news_count)
