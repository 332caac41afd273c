"""Makes a simulator from a trained model: fits the models of a reader above it, and keeps what is needed of the log.

The *choice* model says which article a reader clicks next, or whether they stop. The *reading* model gives the seconds
spent on a click, and the model of *visits* says whether a reader stays and when they return. A reader's *habits* are
their own parameters in those last two. Each model has a response network, whose output is added to it.
"""

import logging
import time
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from recbole_mindsim.core.recbole_config import device_of
from recbole_mindsim.data.log import DAY, Log
from recbole_mindsim.data.ragged import length_groups
from recbole_mindsim.data.splits import PARTS, held_out_readers
from recbole_mindsim.data.visits import Timeline
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import SIMILARITY_TO_LIST
from recbole_mindsim.model.evaluator.ranking import Ranking
from recbole_mindsim.model.trainer.stage import seeded
from recbole_mindsim.runs.trained import TrainedModel
from recbole_mindsim.simulator.earlier_events import HourlyTraffic, LoggedSlates
from recbole_mindsim.simulator.fit_logging_policy import fit_logging_policy, measure_imitation
from recbole_mindsim.simulator.hidden_states import (
    follows_all_users,
    with_filtered_states,
    with_smoothed_states,
)
from recbole_mindsim.simulator.lives import Lives
from recbole_mindsim.simulator.moments import moment_fields
from recbole_mindsim.simulator.reader.fit_choice import fit_clicks
from recbole_mindsim.simulator.reader.fit_habits import habits_by_period
from recbole_mindsim.simulator.reader.fit_reading import fit_reading, fit_seconds, with_reading_times
from recbole_mindsim.simulator.reader.fit_visits import fit_visits, has_visits
from recbole_mindsim.simulator.reader.hidden import history_summaries
from recbole_mindsim.simulator.reader.response import Response
from recbole_mindsim.simulator.replay import logged_logits, logged_users
from recbole_mindsim.simulator.requests import LoggedRequests, kept_readers, rows_of_last_days
from recbole_mindsim.simulator.simulator import LAST_DAYS, Period, Simulator
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.simulator.users.catalogue import Catalogue
from recbole_mindsim.simulator.users.generation import generate_users
from recbole_mindsim.simulator.users.interface import Source
from recbole_mindsim.simulator.users.realism import failed_user_checks

_MAX_GENERATED_USERS = 10_000
_GENERATED_PER_REAL_USER = 8
_SCORED_IMPRESSIONS = 30_000
_SAMPLED_LISTS = 2000
_MOMENTS = 96
"""A split has this many moments. The site's period has at least as many, and as many for each of its weeks."""

logger = logging.getLogger(__name__)


def fit_simulator(
    fit: TrainedModel, data: NewsDataset, unused: Collection[str] = (), clicks_alone: bool = False
) -> Simulator:
    """Fit a simulator to the training days of ``data``, with the model ``fit`` as its user model.

    The response networks do without the inputs that ``unused`` names. With ``clicks_alone``, the simulator gets no
    model of visits, no generated users and no posterior of the hidden states.

    ``Source`` holds what the user model is built from. ``clicks`` holds the log's clicks with their reading times. The
    setting ``earlier_clicks`` is false if the labels of the days being scored are hidden from the traffic counts.
    """
    started = time.perf_counter()
    settings = fit.settings
    bundled_name = fit.kind.name if fit.kind.is_bundled else None
    source = Source(bundled_name, settings.stored(), fit.weights, lambda: fit, device_of(settings))
    user_model = source.user_model(Catalogue.of(data))
    rows_by_period = {split: data.split.rows(split) for split in PARTS if len(data.split.rows(split))}
    if "test" in rows_by_period and not clicks_alone:
        rows_by_period[LAST_DAYS] = rows_of_last_days(data.split)
    readers_by_period = {name: kept_readers(data.log, rows) for name, rows in rows_by_period.items()}
    response = _untrained_response(data.part("train"))

    rng = seeded(settings.seed, "visits")
    shows_visits = has_visits(data.part("train"))
    reading = fit_reading(data.part("train")) if shows_visits else None
    data, clicks = with_reading_times(data, reading)  # this puts reading times into the readers' traces
    if reading and not clicks_alone:
        logger.info("Fitting the seconds of reading")
        reading, response.seconds = fit_seconds(data.part("train"), reading, clicks, rng, unused)
        # The clicks now get that network's effect on their reading times.
        _, clicks = with_reading_times(data, reading, response.seconds)
    visits = None
    visit_fields: dict[str, dict[str, Any]] = {}
    if shows_visits and not clicks_alone:
        logger.info("Fitting staying and coming back")
        visits = fit_visits(data.part("train"), clicks, response, rng, unused)
        models = (visits, reading, response)
        visit_fields = habits_by_period(data, clicks, models, rows_by_period, readers_by_period, rng)
    logger.info("Fitting the choice of news")
    choice, hidden, response.clicks = fit_clicks(user_model, data, seeded(settings.seed, "stop"), unused)
    response.requires_grad_(False)

    users_by_period = {name: data.log.reader_user[readers] for name, readers in readers_by_period.items()}
    logged_slates = LoggedSlates.of(data.log, np.concatenate(list(users_by_period.values())))
    features = hidden.features(user_model.catalogue)
    periods = {}
    for name, readers in readers_by_period.items():
        rows = rows_by_period[name]
        periods[name] = Period(
            logged_users(user_model, data, readers),
            summaries=history_summaries(data.log.histories.take(readers), features),
            requests=LoggedRequests.of(
                data.log, rows, readers, settings.MAX_ITEM_LIST_LENGTH, logged_slates.time[0]
            ),
            **moment_fields(choice, data.only(rows), _moment_count(name, data.log.time[rows])),
            **visit_fields.get(name, {}),
        )
    _, impression_counts = np.unique(data.log.user[rows_by_period["train"]], return_counts=True)
    simulator = Simulator(
        name=data.log.name,
        dataset=data.description(data.split.rows("test")),
        hides_labels=not settings.earlier_clicks,
        user_model=user_model,
        choice=choice,
        hidden=hidden,
        response=response,
        visits=visits,
        reading=reading,
        periods=periods,
        lives=Lives.of(
            data.log, data.traffic.published, data.traffic.first_shown, np.flatnonzero(data.log.real)
        ),
        impressions_per_user=np.bincount(impression_counts),
        generated=None,
        logged_slates=logged_slates,
        hourly_traffic=_hourly_traffic(data.log, periods),
    )
    if not clicks_alone:
        logger.info("Inferring the hidden states")
        known_data = data if settings.earlier_clicks else data.part("train")
        simulator = with_smoothed_states(simulator, known_data, users_by_period)
    if LAST_DAYS in periods:
        simulator = _with_logging_policy(simulator, data)
    if user_model.generator and not clicks_alone:
        simulator = _with_generated_users(simulator, data, readers_by_period["train"])
    logger.info("the simulator's behaviour model and days (%.1f s)", time.perf_counter() - started)
    return simulator


def _moment_count(period_name: str, times: np.ndarray) -> int:
    """Return how many moments a period with impressions at these ``times`` gets."""
    if period_name != LAST_DAYS:
        return _MOMENTS
    return max(_MOMENTS, round(_MOMENTS * np.ptp(times) / (7 * DAY)))


def _hourly_traffic(log: Log, periods: dict[str, Period]) -> HourlyTraffic | None:
    """Return the traffic from a day before the ``LAST_DAYS`` until their end, or None if there is no such period.

    Its hours are counted from the start of the test part, as a site's days are.
    """
    if LAST_DAYS not in periods:
        return None
    requests = periods[LAST_DAYS].requests
    assert requests
    test_start = periods["test"].start
    start = test_start - DAY * np.ceil((test_start - requests.begin) / DAY + 1)
    return HourlyTraffic.of(log, start, requests.end)


def _with_logging_policy(simulator: Simulator, data: NewsDataset) -> Simulator:
    """Add the imitation of the log's recommender, if the log allows one, and how well it does on the test days."""
    logger.info("Imitating the log's recommender")
    rng = seeded(data.settings.seed, "logging policy")
    policy = fit_logging_policy(data, simulator.catalogue, rng)
    if not policy:
        return simulator
    imitation = measure_imitation(policy, data.part("test"), simulator.catalogue, simulator.lives, rng)
    return replace(simulator, logging_policy=policy, imitation=imitation)


def _with_generated_users(simulator: Simulator, data: NewsDataset, training_readers: np.ndarray) -> Simulator:
    """Add generated users, and the outcome of comparing them with real users whom the generator never saw.

    ``training_readers`` has the log's number of each reader in the training period's population, in the same order.

    The check "copying" fails if too many generated users lie very near to training users. Then, or if nothing could be
    checked, they are stored with the real users' private data.
    """
    logger.info("Generating users")
    period = simulator.period("train")
    is_held_out = np.isin(training_readers, held_out_readers(data.split))
    known_rows = np.flatnonzero(~is_held_out)
    known_users = period.population.take(known_rows)
    held_out_users = period.population.take(np.flatnonzero(is_held_out))
    count = min(_MAX_GENERATED_USERS, _GENERATED_PER_REAL_USER * len(period.population))
    rng = seeded(data.settings.seed, "users")
    users, similar_users = generate_users(simulator.user_model, data, known_users, count, rng)
    # These are the names of the checks that failed beyond doubt, or None if there are too few users to check.
    failures = failed_user_checks(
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
    # Each generated user gets habits like those of the similar real user with whom they were matched.
    return replace(
        simulator,
        generated=users,
        generated_habits=period.habits
        and period.habits.imitated(known_rows[similar_users], simulator.reading, rng),
        failed_checks=failures,
        has_held_out_users=bool(is_held_out.any()),
        generated_are_private=failures is None or "copying" in failures,
    )


def _untrained_response(data: NewsDataset) -> Response:
    """Return a response model whose networks add nothing yet, with the facts about the lists of ``data`` filled in.

    ``usual_likeness`` is the mean similarity of two articles of one list, and ``usual_same_topic`` is the share of such
    pairs with one topic. The inputs ``SIMILARITY_TO_LIST`` hold ``log(1 + sum)`` of these two for each article.
    ``slate_seconds`` is the median time from one impression of a user to their next, and ``has_empty_slates`` says
    whether any impression has no click.
    """
    log = data.log
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        response = Response()
    rows = data.rows[:: max(1, len(data) // _SAMPLED_LISTS)]
    lengths = log.candidates.lengths[rows]
    # These are two sums over all ordered pairs of articles within a list: of similarity, and of sharing a topic.
    pair_totals = np.zeros(2)
    for group in length_groups(lengths, size=256):
        articles = log.candidates.padded(rows[group])
        inputs = data.signals.inputs(rows[group], articles).candidates[articles > 0]
        pair_totals += np.expm1(inputs[:, SIMILARITY_TO_LIST.columns]).sum(axis=0)
    similarity, same_topic_share = pair_totals / max(1, lengths @ (lengths - 1))
    timeline = Timeline.of(log.user[data.rows], log.time[data.rows], end=0)  # no wait until the end is used
    # A wait of one minute is added, so that there is a median even if nobody has two impressions.
    waits = np.append(timeline.wait[timeline.has_next], 60)
    response.usual_likeness.fill_(similarity)
    response.usual_same_topic.fill_(same_topic_share)
    response.slate_seconds.fill_(max(1, np.median(waits)))
    response.has_empty_slates.fill_(not log.clicks.lengths[data.rows].all())
    return response


def reader_accuracy(simulator: Simulator, data: NewsDataset) -> dict[str, dict[str, float]]:
    """Return for each held-out part the AUC with which the simulated reader predicts real clicks.

    It is measured on a sample of the ``rankable`` impressions, which are those with both a click and a non-click.
    """
    data, _ = with_reading_times(data, simulator.reading)  # this puts reading times into the readers' traces
    accuracy = {}
    filtered = None
    for part in ("test", "valid"):
        rows = data.split.rows(part)
        rows = np.random.default_rng(0).permutation(rows[data.log.rankable[rows]])[:_SCORED_IMPRESSIONS]
        if not len(rows):
            continue
        # One pass serves both parts, unless the test days would have a say in which users are followed.
        if filtered is None or not follows_all_users(data):
            filtered = with_filtered_states(simulator, data, rows)
        ranking = Ranking(logged_logits(filtered, data, rows), data.log.labels.take(rows).values)
        accuracy[part] = {"auc": float(ranking.auc().mean())}
    return dict(reversed(accuracy.items()))
