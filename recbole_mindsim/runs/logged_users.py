"""Gives recommendations and vectors for the users of a log, as they are once they have made all of their clicks.

A model only scores impressions. So each user gets an extra impression after the log's end, with the whole log as its
past.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.log import UNLABELLED, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.splits import PARTS, Split
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.evaluator.full_sort import unread_scores
from recbole_mindsim.model.mindsim.model import MINDSim

_USERS_PER_BATCH = 256


def with_final_impressions(log: Log, users: Sequence[str] | None = None) -> Split:
    """Return a split whose training part is ``log``, and whose test part is an extra impression for each of ``users``.

    That impression is an unlabelled copy of the user's last one, and comes a second after the end of the log. By
    default, every user who has an impression gets one.
    """
    rows_by_time = np.argsort(log.time, kind="stable")
    last_rows = np.full(len(log.user_ids), -1)
    last_rows[log.user[rows_by_time]] = rows_by_time  # of a user's several rows, the last one stays
    if users is None:
        last_rows = last_rows[last_rows >= 0]
    else:
        last_rows = last_rows[indices_of(users, log.user_ids, kind="user", log_name=log.name)]
    if (last_rows < 0).any():
        raise InputError(f"One of these users has a history in {log.name}, but no impression.")

    longer_log = log.take(np.r_[: len(log), last_rows])
    is_extra = np.arange(len(longer_log)) >= len(log)
    labels = longer_log.labels
    labels = labels.like(np.where(is_extra[labels.owners()], UNLABELLED, labels.values))
    times = np.where(is_extra, log.time.max() + 1, longer_log.time)
    parts = np.where(is_extra, PARTS.index("test"), PARTS.index("train"))
    return Split(replace(longer_log, time=times, labels=labels), parts.astype(np.int8))


def indices_of(ids: Sequence[str], known_ids: pa.Array, kind: str, log_name: str) -> np.ndarray:
    """Return the index of each of ``ids`` in ``known_ids``.

    ``kind``, such as "user", and ``log_name`` are used only in the error for an unknown id.
    """
    indices = pd.Index(known_ids.to_pylist()).get_indexer(pd.Index(ids))
    if (indices < 0).any():
        raise InputError(f"{log_name} has no {kind} {excerpt(ids[indices.argmin()])}.")
    return np.asarray(indices)


def top_articles(model: NewsRecommender, data: NewsDataset, k: int, among: np.ndarray) -> pd.DataFrame:
    """Return the table of ``Run.top_k``: the ``k`` best unread articles at each impression of ``data``.

    ``among`` has the numbers of the articles to choose from. A user gets fewer rows if too few of those are unread.
    """
    log = data.log
    tables = []
    for rows in _row_batches(data):
        ranking = unread_scores(model, data, rows, among).sort(descending=True, stable=True)
        scores = ranking.values[:, :k].numpy()  # [rows, k]
        article_numbers = ranking.indices[:, :k].numpy()
        # An article that was read already, or is not in ``among``, has a score of minus infinity.
        batch_rows, ranks = np.isfinite(scores).nonzero()
        articles = log.news.take(article_numbers[batch_rows, ranks] - 1)  # article 1 is in row 0
        columns = {
            "user": log.user_ids.take(log.user[rows[batch_rows]]).to_pylist(),
            "rank": ranks + 1,
            "item": articles["item_id"].to_pylist(),
            "title": articles["title"].to_pylist(),
            "score": scores[batch_rows, ranks],
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


@torch.no_grad()
def user_vector_table(model: NewsRecommender, data: NewsDataset) -> pd.DataFrame:
    """Return the table of ``Run.user_vectors``: the user's vector at each impression of ``data``, by user id.

    MINDSim's is the query with which it scores articles. For other models it is the mean vector of the latest clicks.
    """
    log = data.log
    vector_batches = []
    for rows in _row_batches(data):
        if isinstance(model, MINDSim):
            queries = model.queries(data.batch(rows).to(model.device))
            vector_batches.append(queries.cpu().numpy())
        else:
            # These are the article numbers [rows, length] of the latest clicks before each impression.
            latest_clicks = data.past.history(rows, data.settings.MAX_ITEM_LIST_LENGTH)
            vector_batches.append(Ragged.from_padded(latest_clicks).means(data.news_vectors))
    user_ids = log.user_ids.take(log.user[data.rows]).to_pylist()
    return pd.DataFrame(np.concatenate(vector_batches), pd.Index(user_ids, name="user"))


def _row_batches(data: NewsDataset) -> list[np.ndarray]:
    """Divide the log's rows that ``data`` covers into batches of nearly equal size."""
    return np.array_split(data.rows, math.ceil(len(data) / _USERS_PER_BATCH))
