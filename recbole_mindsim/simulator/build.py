"""Makes a run folder a simulator: fits the behaviour model, and writes what is needed of the log."""

import logging
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import safetensors.numpy
import safetensors.torch

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.splits import PARTS
from recbole_mindsim.inputs.context import shared_signals
from recbole_mindsim.inputs.dataset import NewsDataset
from recbole_mindsim.integration.config import device_of
from recbole_mindsim.model.behaviour.choice import ChoiceModel
from recbole_mindsim.runs.folder import BEHAVIOUR, ENTITIES, NEWS, SIMULATOR
from recbole_mindsim.runs.run import Run
from recbole_mindsim.simulator.build_users import generate_users
from recbole_mindsim.simulator.build_visits import visit_arrays
from recbole_mindsim.simulator.fit_choice import fit_choice
from recbole_mindsim.simulator.kernel.pools import MOMENT_NEWS
from recbole_mindsim.simulator.logged import logged_users
from recbole_mindsim.simulator.stored import GENERATED_USERS
from recbole_mindsim.trainer.stage import seeded
from recbole_mindsim.users.catalogue import STORED, Catalogue
from recbole_mindsim.users.interface import Source
from recbole_mindsim.users.lookup import load_user_model
from recbole_mindsim.users.population import Population

_MOMENTS = 96
_NEAR_IMPRESSIONS = (400, 1600, 6400)
"""A moment takes its news from the first of these numbers of impressions that holds enough."""
_USERS = 20_000


def build_simulator(run: Run, data: NewsDataset) -> None:
    """``run`` was trained on ``data``. Its user model is loaded from its files, as it will be later."""
    settings, folder, started = run.settings, run.path, time.perf_counter()
    _write_news(folder, data.log)
    arrays = training_counts(data)
    catalogue = Catalogue(run.folder, *(arrays[name] for name in STORED))
    own_class = None if run.kind.is_bundled else run.kind.cls
    user_model = load_user_model(
        Source(run.folder, catalogue, device_of(settings), own_class, settings.cache)
    )
    choice = fit_choice(user_model, data, seeded(settings.seed, "stop"))
    readers = {name: _some_readers(data.part(name)) for name in PARTS if len(data.split.rows(name))}
    arrays |= visit_arrays(data, readers, seeded(settings.seed, "visits"))
    users = {name: logged_users(user_model, data, own) for name, own in readers.items()}
    if user_model.generator:
        count = min(GENERATED_USERS, 8 * len(users["train"]))
        users["generated"], arrays["generated.likes"] = generate_users(
            user_model, data, users["train"], count, seeded(settings.seed, "users")
        )
    for name, population in users.items():
        own = _arrays_of(population) | (_moments(choice, data.part(name)) if name in PARTS else {})
        arrays |= {f"{name}.{key}": value for key, value in own.items()}
    contiguous = {name: np.ascontiguousarray(value) for name, value in arrays.items()}
    (folder / SIMULATOR).write_bytes(safetensors.numpy.save(contiguous))
    (folder / BEHAVIOUR).write_bytes(safetensors.torch.save(choice.cpu().state_dict()))
    logging.getLogger(__name__).info(
        "the simulator's behaviour model and days (%.1f s)", time.perf_counter() - started
    )


def _write_news(folder: Path, log: Log) -> None:
    pyarrow.parquet.write_table(log.news, folder / NEWS)
    if log.entity_vectors:
        entities = pa.table({"id": list(log.entity_vectors), "vector": list(log.entity_vectors.values())})
        pyarrow.parquet.write_table(entities, folder / ENTITIES)


def training_counts(data: NewsDataset) -> dict[str, np.ndarray]:
    log, train = data.log, data.split.rows("train")
    readers = np.unique(log.reader[train])
    histories = log.histories.take(readers, data.settings.MAX_ITEM_LIST_LENGTH)

    def per_news(lists: Ragged) -> np.ndarray:
        return np.bincount(lists.values, minlength=log.news_count).astype(np.int32)

    return {
        "news_vectors": data.news_vectors,
        "history_counts": per_news(histories),
        "shown_counts": per_news(log.candidates.take(train)),
        "click_counts": per_news(log.clicks.take(train)),
        "history_lengths": np.bincount(histories.lengths),
        "impressions_per_user": np.bincount(np.unique(log.user[train], return_counts=True)[1]),
    }


def _moments(choice: ChoiceModel, data: NewsDataset) -> dict[str, np.ndarray]:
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
        nearest = np.argsort(hours, kind="stable")
        for count in _NEAR_IMPRESSIONS:
            shown = log.candidates.take(rows[near := nearest[:count]])
            if np.count_nonzero(np.bincount(shown.values)) >= MOMENT_NEWS // 2:
                break
        weight = np.bincount(shown.values, (1 / (1 + hours[near] ** 4))[shown.owners()])
        lists.append(np.argsort(-weight, kind="stable")[: min(MOMENT_NEWS, np.count_nonzero(weight))])
        weights.append(weight[lists[-1]])
    news = Ragged.from_lengths(
        np.concatenate(lists).astype(np.int32), np.array([len(each) for each in lists])
    )
    padded = news.padded(np.arange(_MOMENTS))
    signals = shared_signals(data.popularity, padded, log.time[moments])
    return {
        "times": log.time[moments],
        "list_lengths": np.bincount(log.candidates.lengths[rows]),
        "news": padded,
        "weights": news.like(np.concatenate(weights).astype(np.float32)).padded(np.arange(_MOMENTS)),
        "appeal": choice.popularity_logits(signals).cpu().numpy(),
        "shared_signals": signals.astype(np.float16),
        "recent_counts": data.popularity.of_lists(padded, log.time[moments]),
    }


def _some_readers(data: NewsDataset) -> np.ndarray:
    return np.random.default_rng(0).permutation(np.unique(data.log.reader[data.rows]))[:_USERS]


def _arrays_of(population: Population) -> dict[str, np.ndarray]:
    return {
        "users": population.vectors,
        "user_numbers": population.numbers,
        "history_values": population.histories.values,
        "history_offsets": population.histories.offsets,
    }
