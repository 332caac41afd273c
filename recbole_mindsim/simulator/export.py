"""Writes what a simulator needs of its log into the run folder, so that it works without the dataset."""

from pathlib import Path

import numpy as np
import pyarrow.parquet
import safetensors.numpy

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.splits import PARTS
from recbole_mindsim.inputs.dataset import NewsDataset
from recbole_mindsim.model.mindsim import MINDSim
from recbole_mindsim.simulator.stored import ARRAYS, MOMENT_NEWS, NEWS
from recbole_mindsim.trainer.mindsim import user_vectors

_MOMENTS = 96
_NEAR_IMPRESSIONS = 400
_USERS = 20_000


def write_simulator(folder: Path, model: MINDSim, data: NewsDataset) -> None:
    log, train = data.log, data.split.rows("train")
    readers = np.unique(log.reader[train])
    histories = log.histories.take(readers, data.settings.MAX_ITEM_LIST_LENGTH)

    def per_news(lists: Ragged) -> np.ndarray:
        return np.bincount(lists.values, minlength=log.news_count).astype(np.int32)

    arrays = {
        "news_vectors": data.news_vectors,
        "history_counts": per_news(histories),
        "shown_counts": per_news(log.candidates.take(train)),
        "click_counts": per_news(log.clicks.take(train)),
        "history_lengths": np.bincount(histories.lengths),
        "list_lengths": np.bincount(log.candidates.lengths[train]),
        "impressions_per_user": np.bincount(np.unique(log.user[train], return_counts=True)[1]),
    }
    for name in (name for name in PARTS if len(data.split.rows(name))):
        own = _moments(model, data.part(name)) | _users(model, data.part(name))
        arrays |= {f"{name}.{key}": value for key, value in own.items()}
    (folder / ARRAYS).write_bytes(
        safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
    )
    pyarrow.parquet.write_table(log.news, folder / NEWS)


def _moments(model: MINDSim, data: NewsDataset) -> dict[str, np.ndarray]:
    """Moments spaced by equal traffic, each with the news being shown then, the most shown first.

    A showing counts for less the further it is in time, so that in a thin log the news of other hours is
    drawn only once that of the moment has run out.
    """
    log = data.log
    rows = data.rows[np.argsort(log.time[data.rows], kind="stable")]
    moments = rows[((np.arange(_MOMENTS) + 0.5) * len(rows) / _MOMENTS).astype(int)]
    lists, weights = [], []
    for moment in moments:
        hours = np.abs(log.time[rows] - log.time[moment]) / 3600
        near = np.argsort(hours, kind="stable")[:_NEAR_IMPRESSIONS]
        shown = log.candidates.take(rows[near])
        weight = np.bincount(shown.values, (1 / (1 + hours[near] ** 4))[shown.owners()])
        lists.append(np.argsort(-weight, kind="stable")[: min(MOMENT_NEWS, np.count_nonzero(weight))])
        weights.append(weight[lists[-1]])
    news = Ragged.from_lengths(
        np.concatenate(lists).astype(np.int32), np.array([len(each) for each in lists])
    )
    padded = news.padded(np.arange(_MOMENTS))
    return {
        "times": log.time[moments],
        "news": padded,
        "weights": news.like(np.concatenate(weights).astype(np.float32)).padded(np.arange(_MOMENTS)),
        "appeal": model.stop.appeal(data.popularity.buzz(padded, log.time[moments])),
    }


def _users(model: MINDSim, data: NewsDataset) -> dict[str, np.ndarray]:
    readers = np.unique(data.log.reader[data.rows])
    readers = np.random.default_rng(0).permutation(readers)[:_USERS]
    histories = data.log.histories.take(readers, data.settings.MAX_ITEM_LIST_LENGTH)
    return {
        "users": user_vectors(model, data, readers)[readers].cpu().numpy(),
        "history_values": histories.values,
        "history_offsets": histories.offsets,
    }
