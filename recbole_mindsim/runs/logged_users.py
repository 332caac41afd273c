"""A trained model's view of a log's own users, once they have made all of their clicks."""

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

_AT_A_TIME = 256


def after_the_log(log: Log, users: Sequence[str] | None = None) -> Split:
    """Its test part is one more impression for each of ``users``, or of all, a second after the log's last."""
    order = np.argsort(log.time, kind="stable")
    last = np.full(len(log.user_ids), -1)
    last[log.user[order]] = order
    last = last[last >= 0] if users is None else last[places_of(users, log.user_ids, "user", log.name)]
    if (last < 0).any():
        raise InputError(f"One of these users has a history in {log.name}, but no impression.")
    longer = log.take(np.r_[: len(log), last])
    is_new = np.arange(len(longer)) >= len(log)
    labels = longer.labels.like(np.where(is_new[longer.labels.owners()], UNLABELLED, longer.labels.values))
    longer = replace(longer, time=np.where(is_new, log.time.max() + 1, longer.time), labels=labels)
    return Split(longer, (is_new * PARTS.index("test")).astype(np.int8))


def places_of(ids: Sequence[str], known: pa.Array, kind: str, log_name: str) -> np.ndarray:
    places = pd.Index(known.to_pylist()).get_indexer(pd.Index(ids))
    if (places < 0).any():
        raise InputError(f"{log_name} has no {kind} {excerpt(ids[places.argmin()])}.")
    return np.asarray(places)


def top_news(model: NewsRecommender, data: NewsDataset, k: int, among: np.ndarray) -> pd.DataFrame:
    log, parts = data.log, []
    for rows in np.array_split(data.rows, -(-len(data) // _AT_A_TIME)):
        scores, news = (
            values[:, :k].numpy()
            for values in unread_scores(model, data, rows, among).sort(descending=True, stable=True)
        )
        row, place = np.isfinite(scores).nonzero()
        found = log.news.take(news[row, place] - 1)
        columns = {
            "user": log.user_ids.take(log.user[rows[row]]).to_pylist(),
            "rank": place + 1,
            "item": found["item_id"].to_pylist(),
            "title": found["title"].to_pylist(),
            "score": scores[row, place],
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


@torch.no_grad()
def user_table(model: NewsRecommender, data: NewsDataset) -> pd.DataFrame:
    log, parts = data.log, []
    for rows in np.array_split(data.rows, -(-len(data) // _AT_A_TIME)):
        if isinstance(model, MINDSim):
            parts.append(model.queries(data.batch(rows).to(model.device)).cpu().numpy())
        else:
            latest = data.past.history(rows, data.settings.MAX_ITEM_LIST_LENGTH)
            parts.append(Ragged.from_padded(latest).means(data.news_vectors))
    ids = log.user_ids.take(log.user[data.rows]).to_pylist()
    return pd.DataFrame(np.concatenate(parts), pd.Index(ids, name="user"))
