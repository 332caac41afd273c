"""From a trained model to a simulator: the behaviour model, and what is needed of the log."""

import logging
import time

import numpy as np

from recbole_mindsim.core.recbole_config import device_of
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.splits import PARTS
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.traffic import SHARED_SIGNALS, STORED_SIGNALS
from recbole_mindsim.model.behaviour.choice import ChoiceModel
from recbole_mindsim.model.trainer.stage import seeded
from recbole_mindsim.runs.fit import Fit
from recbole_mindsim.simulator.fitting.choice import fit_choice
from recbole_mindsim.simulator.fitting.generated_users import generate_users
from recbole_mindsim.simulator.fitting.habits import fit_days
from recbole_mindsim.simulator.kernel.pools import MOMENT_NEWS
from recbole_mindsim.simulator.logged import logged_users
from recbole_mindsim.simulator.simulator import Period, Simulator
from recbole_mindsim.simulator.users.catalogue import Catalogue
from recbole_mindsim.simulator.users.interface import Source

_MOMENTS = 96
_NEAR_IMPRESSIONS = (400, 1600, 6400)
"""A moment takes its news from the first of these numbers of impressions that holds enough."""
_USERS, _GENERATED_USERS = 20_000, 10_000


def fit_simulator(fit: Fit) -> Simulator:
    settings, data, started = fit.settings, fit.data, time.perf_counter()
    name = fit.kind.name if fit.kind.is_bundled else None
    user_model = Source(name, settings.stored(), fit.weights, lambda: fit, device_of(settings)).user_model(
        Catalogue.of(data)
    )
    choice = fit_choice(user_model, data, seeded(settings.seed, "stop"))
    readers = {split: _some_readers(data.part(split)) for split in PARTS if len(data.split.rows(split))}
    visits, reading, days = fit_days(data, readers, seeded(settings.seed, "visits"))
    periods = {
        split: Period(
            logged_users(user_model, data, some), **_moments(choice, data.part(split)), **days[split]
        )
        for split, some in readers.items()
    }
    generated, likes, real = None, np.zeros(0, np.int64), periods["train"].population
    if user_model.generator:
        count = min(_GENERATED_USERS, 8 * len(real))
        generated, likes = generate_users(user_model, data, real, count, seeded(settings.seed, "users"))
    impressions = np.bincount(np.unique(data.log.user[data.split.rows("train")], return_counts=True)[1])
    logging.getLogger(__name__).info(
        "the simulator's behaviour model and days (%.1f s)", time.perf_counter() - started
    )
    about = data.log.name, data.description(data.split.rows("test")), not settings.earlier_clicks
    return Simulator(*about, user_model, choice, visits, reading, periods, impressions, generated, likes)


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
    signals = data.traffic.appeal_signals(padded, log.time[moments], STORED_SIGNALS)
    return {
        "times": log.time[moments],
        "list_lengths": np.bincount(log.candidates.lengths[rows]),
        "news": padded,
        "weights": news.like(np.concatenate(weights).astype(np.float32)).padded(np.arange(_MOMENTS)),
        "appeal": choice.popularity_logits(signals[..., : len(SHARED_SIGNALS)]).cpu().numpy(),
        "signals": signals.astype(np.float16),
    }


def _some_readers(data: NewsDataset) -> np.ndarray:
    return np.random.default_rng(0).permutation(np.unique(data.log.reader[data.rows]))[:_USERS]
