"""From a trained model to a simulator: the behaviour model, and what is needed of the log."""

import logging
import time
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from recbole_mindsim.core.recbole_config import device_of
from recbole_mindsim.data.ragged import Ragged, length_groups
from recbole_mindsim.data.splits import PARTS, held_out_readers
from recbole_mindsim.data.visits import Timeline
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import LIKENESS, SAME_TOPIC
from recbole_mindsim.features.traffic import SHARED_SIGNALS, STORED_SIGNALS
from recbole_mindsim.model.behaviour.choice import ChoiceModel
from recbole_mindsim.model.behaviour.response import Response
from recbole_mindsim.model.evaluator.ranking import Ranking
from recbole_mindsim.model.trainer.stage import seeded
from recbole_mindsim.runs.trained import TrainedModel
from recbole_mindsim.simulator.fitting.choice import fit_clicks
from recbole_mindsim.simulator.fitting.generated_users import generate_users
from recbole_mindsim.simulator.fitting.habits import habits_by_split
from recbole_mindsim.simulator.fitting.reading import as_read, fit_reading, fit_seconds
from recbole_mindsim.simulator.fitting.visits import fit_visits, has_visits
from recbole_mindsim.simulator.kernel.pools import MOMENT_NEWS
from recbole_mindsim.simulator.logged import logged_users
from recbole_mindsim.simulator.replay import logged_logits
from recbole_mindsim.simulator.requests import LoggedRequests, kept_readers
from recbole_mindsim.simulator.simulator import Period, Simulator
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.simulator.users.catalogue import Catalogue
from recbole_mindsim.simulator.users.interface import Source
from recbole_mindsim.simulator.users.realism import clear_failures

_MOMENTS = 96
_NEAR_IMPRESSIONS = (400, 1600, 6400)
"""A moment takes its news from the first of these numbers of impressions that holds enough."""
_GENERATED_USERS, _SCORED = 10_000, 30_000

logger = logging.getLogger(__name__)


def fit_simulator(
    fit: TrainedModel, data: NewsDataset, unused: Collection[str] = (), clicks_alone: bool = False
) -> Simulator:
    """The responses do without the inputs ``unused``. ``clicks_alone`` leaves out visits and generated users."""
    settings, started = fit.settings, time.perf_counter()
    name = fit.kind.name if fit.kind.is_bundled else None
    user_model = Source(name, settings.stored(), fit.weights, lambda: fit, device_of(settings)).user_model(
        Catalogue.of(data)
    )
    readers = {
        split: kept_readers(data.log, data.split.rows(split))
        for split in PARTS
        if len(data.split.rows(split))
    }
    response, rng, lives_days = (
        _usual_lists(data.part("train")),
        seeded(settings.seed, "visits"),
        has_visits(data.part("train")),
    )
    reading = fit_reading(data.part("train")) if lives_days else None
    (data, clicks), visits, days = as_read(data, reading), None, dict[str, dict[str, Any]]()
    if reading and not clicks_alone:
        logger.info("Fitting the seconds of reading")
        reading, response.seconds = fit_seconds(data.part("train"), reading, clicks, rng, unused)
        clicks = as_read(data, reading, response.seconds)[1]
    if lives_days and not clicks_alone:
        logger.info("Fitting staying and coming back")
        visits = fit_visits(data.part("train"), clicks, response, rng, unused)
        days = habits_by_split(data, clicks, (visits, reading, response), readers, rng)
    logger.info("Fitting the choice of news")
    choice, response.clicks = fit_clicks(user_model, data, seeded(settings.seed, "stop"), unused)
    response.to(user_model.device).requires_grad_(False)
    periods = {
        split: Period(
            logged_users(user_model, data, some),
            requests=LoggedRequests.of(data.log, data.split.rows(split), some, settings.MAX_ITEM_LIST_LENGTH),
            **_moments(choice, data.part(split)),
            **days.get(split, {}),
        )
        for split, some in readers.items()
    }
    impressions = np.bincount(np.unique(data.log.user[data.split.rows("train")], return_counts=True)[1])
    simulator = Simulator(
        name=data.log.name,
        dataset=data.description(data.split.rows("test")),
        hides_labels=not settings.earlier_clicks,
        user_model=user_model,
        choice=choice,
        response=response,
        visits=visits,
        reading=reading,
        periods=periods,
        impressions_per_user=impressions,
        generated=None,
    )
    if user_model.generator and not clicks_alone:
        simulator = _with_generated_users(simulator, data, readers["train"])
    logger.info("the simulator's behaviour model and days (%.1f s)", time.perf_counter() - started)
    return simulator


def _with_generated_users(simulator: Simulator, data: NewsDataset, training_readers: np.ndarray) -> Simulator:
    """Add generated users, and the outcome of comparing them with real users whom the generator never saw."""
    logger.info("Generating users")
    period = simulator.period("train")
    is_held_out = np.isin(training_readers, held_out_readers(data.split))
    known = np.flatnonzero(~is_held_out)
    known_users = period.population.take(known)
    held_out_users = period.population.take(np.flatnonzero(is_held_out))
    count = min(_GENERATED_USERS, 8 * len(period.population))
    rng = seeded(data.settings.seed, "users")
    users, similar_users = generate_users(simulator.user_model, data, known_users, count, rng)
    failures = clear_failures(
        users, held_out_users, known_users, unit(data.text_vectors), simulator.catalogue.topics
    )
    if failures is None:
        logger.info(
            "There are too few real users to check that none is copied, so they are kept in users.safetensors."
        )
    elif failures:
        logger.info(
            "They fail on %s, so its environments will play the logged users.", " and ".join(failures)
        )
    return replace(
        simulator,
        generated=users,
        generated_habits=period.habits
        and period.habits.imitated(known[similar_users], simulator.reading, rng),
        failed_checks=failures,
        has_held_out_users=bool(is_held_out.any()),
        generated_are_private=failures is None or "copying" in failures,
    )


def _usual_lists(data: NewsDataset) -> Response:
    """A response of zeros that knows what the lists of ``data`` are like."""
    log, rows = data.log, data.rows[:: max(1, len(data) // 2000)]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        response = Response()
    sums, lengths = np.zeros(2), log.candidates.lengths[rows]
    for group in length_groups(lengths, 256):
        news = log.candidates.padded(rows[group])
        sums += np.expm1(
            data.signals.inputs(rows[group], news).candidates[news > 0][:, [LIKENESS, SAME_TOPIC]]
        ).sum(axis=0)
    likeness, same_topic = sums / max(1, lengths @ (lengths - 1))
    timeline = Timeline.of(log.user[data.rows], log.time[data.rows], 0)
    response.usual_likeness.fill_(likeness)
    response.usual_same_topic.fill_(same_topic)
    response.slate_seconds.fill_(max(1, np.median(np.append(timeline.wait[timeline.has_next], 60))))
    response.has_empty_slates.fill_(not log.clicks.lengths[data.rows].all())
    return response


def _moments(choice: ChoiceModel, data: NewsDataset) -> dict[str, Any]:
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
        "published": np.where(
            data.traffic.first_shown <= log.time[rows[-1]], data.traffic.first_shown, np.inf
        ),
        "list_lengths": np.bincount(log.candidates.lengths[rows]),
        "news": padded,
        "weights": news.like(np.concatenate(weights).astype(np.float32)).padded(np.arange(_MOMENTS)),
        "appeal": choice.popularity_logits(signals[..., : len(SHARED_SIGNALS)]).cpu().numpy(),
        "signals": signals.astype(np.float16),
    }


def reader_accuracy(simulator: Simulator, data: NewsDataset) -> dict[str, dict[str, float]]:
    """By held-out part: how well the simulated reader foretells real clicks, from earlier events alone."""
    data, found = as_read(data, simulator.reading)[0], {}
    for part in PARTS[1:]:
        rows = data.split.rows(part)
        if len(rows := np.random.default_rng(0).permutation(rows[data.log.rankable[rows]])[:_SCORED]):
            ranking = Ranking(logged_logits(simulator, data, rows), data.log.labels.take(rows).values)
            found[part] = {"auc": float(ranking.auc().mean())}
    return found
