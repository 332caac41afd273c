"""Scores of the whole catalogue, for ``Run.top_k`` and RecBole's ``full_sort_scores`` and ``full_sort_topk``."""

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import OF_LIST
from recbole_mindsim.model.base import NewsRecommender

_USERS, _NEWS = 8, 512


def catalogue_scores(model: NewsRecommender, data: NewsDataset, users: np.ndarray) -> Tensor:
    """[users, news number], with each user as they were at their last impression up to the end of ``data``."""
    return unread_scores(model, data, _last_impressions(data, users), np.arange(1, data.item_num))


@torch.no_grad()
def unread_scores(model: NewsRecommender, data: NewsDataset, rows: np.ndarray, among: np.ndarray) -> Tensor:
    """[impressions ``rows``, news number]. It is minus infinity outside ``among``, and for what was read before."""
    scores = torch.full((len(rows), data.item_num), -torch.inf)
    model.eval()
    for first in range(0, len(rows), _USERS):
        some = rows[first : first + _USERS]
        for start in range(0, len(among), _NEWS):
            news = among[start : start + _NEWS]
            batch = data.batch(some, np.tile(news, (len(some), 1))).to(model.device)
            if model.settings.context:  # there is no list for a news to compete in
                batch.signals[..., [name in OF_LIST for name in model.signal_names(model.settings)]] = 0
            scores[first : first + _USERS, news] = (model.score(batch) + model.offsets(batch)).cpu()
    read = np.hstack([data.log.histories.padded(data.log.reader[rows]), data.past.log_clicks(rows)])
    return scores.scatter_(1, torch.tensor(read).long(), -torch.inf)


def _last_impressions(data: NewsDataset, users: np.ndarray) -> np.ndarray:
    log = data.log
    rows = np.flatnonzero(log.time <= log.time[data.rows].max())
    rows = rows[np.argsort(log.time[rows], kind="stable")]
    last = dict(zip(log.user_ids.take(log.user[rows]).to_pylist(), rows, strict=True))
    tokens = data.id2token(data.uid_field, users).tolist()
    if absent := [token for token in tokens if token not in last]:
        raise InputError(f"The user {absent[0]} has no impression until the end of this part of the log.")
    return np.array([last[token] for token in tokens], int)
