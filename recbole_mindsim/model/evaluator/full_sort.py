"""Scores the whole catalogue, for ``Run.top_k`` and for RecBole's ``full_sort_scores`` and ``full_sort_topk``.

``data.item_num`` is the number of articles plus one for padding. ``model.offsets`` is what the settings ``popularity``
and ``context`` add to a score. A user's clicks from before the log are in ``log.histories``, and ``past.log_clicks``
gives those within it that an impression may know.
"""

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import LIST_INPUTS
from recbole_mindsim.model.base import NewsRecommender

# The catalogue is scored in blocks of this shape, which bounds the memory.
_IMPRESSIONS_AT_ONCE = 8
_ARTICLES_AT_ONCE = 512


def catalogue_scores(model: NewsRecommender, data: NewsDataset, users: np.ndarray) -> Tensor:
    """Return ``unread_scores`` of all articles for ``users``, who are given by RecBole's internal ids.

    Each user is taken as they were at their last impression up to the end of ``data``.
    """
    return unread_scores(model, data, _last_impressions(data, users), np.arange(1, data.item_num))


@torch.no_grad()
def unread_scores(model: NewsRecommender, data: NewsDataset, rows: np.ndarray, among: np.ndarray) -> Tensor:
    """Score the articles ``among`` as if they were the candidates of the log's impressions ``rows``.

    The result has a row for each impression, and a column for each article number. It is minus infinity outside
    ``among``, and for the articles that the user had read before the impression.
    """
    scores = torch.full((len(rows), data.item_num), -torch.inf)
    model.eval()
    precomputed = model.precomputed_fields(data.only(rows))
    for first_row in range(0, len(rows), _IMPRESSIONS_AT_ONCE):
        block = slice(first_row, first_row + _IMPRESSIONS_AT_ONCE)
        fields = {name: values[block] for name, values in precomputed.items()}
        for first_article in range(0, len(among), _ARTICLES_AT_ONCE):
            articles = among[first_article : first_article + _ARTICLES_AT_ONCE]
            scores[block, articles] = _block_scores(model, data, rows[block], articles, fields)
    # Both lists are padded with 0, so the column of the padding article gets minus infinity too.
    read_before_log = data.log.histories.padded(data.log.reader[rows])
    already_read = np.hstack([read_before_log, data.past.log_clicks(rows)])
    return scores.scatter_(1, torch.tensor(already_read).long(), -torch.inf)


def _block_scores(
    model: NewsRecommender,
    data: NewsDataset,
    rows: np.ndarray,
    articles: np.ndarray,
    fields: dict[str, Tensor],
) -> Tensor:
    """Return the scores [rows, articles] of the same ``articles`` at each of the impressions ``rows``.

    ``fields`` has the model's ``precomputed_fields`` for those impressions.
    """
    batch = data.batch(rows, np.tile(articles, (len(rows), 1))).to(model.device)
    batch.interaction.update(fields)
    if model.settings.context:
        # These articles are not shown together, so the signals that describe a candidate's list do not apply.
        describes_list = [name in LIST_INPUTS for name in model.signal_names(model.settings)]
        batch.signals[..., describes_list] = 0
    return (model.score(batch) + model.offsets(batch)).cpu()


def _last_impressions(data: NewsDataset, users: np.ndarray) -> np.ndarray:
    """Return the log's row of each user's last impression up to the end of ``data``.

    ``users`` holds RecBole's internal ids.
    """
    log = data.log
    rows = np.flatnonzero(log.time <= log.time[data.rows].max())
    rows = rows[np.argsort(log.time[rows], kind="stable")]
    # The rows are in order of time, so a user's later impression replaces an earlier one.
    last_row_by_user_id = dict(zip(log.user_ids.take(log.user[rows]).to_pylist(), rows, strict=True))
    user_ids = data.id2token(data.uid_field, users).tolist()
    for user_id in user_ids:
        if user_id not in last_row_by_user_id:
            raise InputError(f"The user {user_id} has no impression until the end of this part of the log.")
    return np.array([last_row_by_user_id[user_id] for user_id in user_ids], int)
