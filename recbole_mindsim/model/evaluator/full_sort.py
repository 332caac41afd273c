"""Scores of the whole catalogue, for RecBole's ``full_sort_scores`` and ``full_sort_topk``."""

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import OF_LIST
from recbole_mindsim.model.base import NewsRecommender

_USERS, _NEWS = 8, 512


@torch.no_grad()
def catalogue_scores(model: NewsRecommender, data: NewsDataset, users: np.ndarray) -> Tensor:
    """[users, news number], with each user as they were at their last impression up to the end of ``data``."""
    rows, scores = _last_impressions(data, users), torch.full((len(users), data.item_num), -torch.inf)
    model.eval()
    for first in range(0, len(rows), _USERS):
        some = rows[first : first + _USERS]
        for start in range(1, data.item_num, _NEWS):
            news = np.arange(start, min(start + _NEWS, data.item_num))
            batch = data.batch(some, np.tile(news, (len(some), 1))).to(model.device)
            if model.settings.context:  # there is no list for a news to compete in
                batch.signals[..., [name in OF_LIST for name in model.signal_names(model.settings)]] = 0
            scores[first : first + _USERS, news] = (model.score(batch) + model.offsets(batch)).cpu()
    return scores


def _last_impressions(data: NewsDataset, users: np.ndarray) -> np.ndarray:
    log = data.log
    rows = np.flatnonzero(log.time <= log.time[data.rows].max())
    rows = rows[np.argsort(log.time[rows], kind="stable")]
    last = dict(zip(log.user_ids.take(log.user[rows]).to_pylist(), rows, strict=True))
    tokens = data.id2token(data.uid_field, users).tolist()
    if absent := [token for token in tokens if token not in last]:
        raise InputError(f"The user {absent[0]} has no impression until the end of this part of the log.")
    return np.array([last[token] for token in tokens], int)
