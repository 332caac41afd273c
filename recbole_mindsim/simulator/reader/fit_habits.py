"""Estimates, for each period, what a simulator needs to know about single users and articles to simulate visits.

That is each user's habits of staying and returning, their pace of reading and how much it varies, and each article's
length. ``reader.visits`` defines these. In every function here, ``is_known`` [impressions] marks the
impressions that the estimate may use, and ``users`` are the users to estimate, who may repeat.

A user's *habits* are a point of a grid of levels of staying and of returning, and ``VisitModel.shares`` is the prior
over that grid. ``ReadingModel`` says that log(1 + seconds) is a mean, plus the user's *pace*, plus the article's
*length*, plus noise. ``Clicks`` holds those parts for every click of the log, with its ``impression`` and its article
(``news``). ``Behaviour`` holds users' choices to stay or leave, and ``Gaps`` their times away between visits.
"""

from typing import Any

import numpy as np

from recbole_mindsim.data.log import HOUR
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.simulator.reader.fit_reading import Clicks
from recbole_mindsim.simulator.reader.fit_visits import Behaviour, Gaps, habit_posteriors
from recbole_mindsim.simulator.reader.habits import Habits
from recbole_mindsim.simulator.reader.response import Response
from recbole_mindsim.simulator.reader.visits import STAY_LEVELS, ReadingModel, VisitModel


def habits_by_period(
    data: NewsDataset,
    clicks: Clicks,
    models: tuple[VisitModel, ReadingModel | None, Response],
    rows: dict[str, np.ndarray],
    readers: dict[str, np.ndarray],
    rng: np.random.Generator,
) -> dict[str, dict[str, Any]]:
    """Return, for each period, those fields of its ``Period`` that a model of visits needs.

    ``rows`` has each period's impressions, and ``readers`` its logged readers whom the simulator keeps. The fields are
    ``span``, the times of its first and last impression, ``habits``, those of its readers, and ``lengths`` [articles,
    2], what each article adds to the logarithm of the reading time. The model of reading is None if the log has too
    few such times.
    """
    log = data.log
    visits, reading, response = models
    fields_by_period = {}
    for name, period_readers in readers.items():
        times = log.time[rows[name]]
        users = log.reader_user[period_readers]
        is_before_end = log.time <= times.max()
        is_before_start = log.time < times.min()
        # In a held-out split, which ``fidelity`` checks, a user's habits and pace come from earlier days alone.
        # ``log.real`` leaves out the simulated users who were added to the log.
        is_known = log.real & (is_before_start if name in ("valid", "test") else is_before_end)
        fields_by_period[name] = {
            "span": np.array([times.min(), times.max()]),
            "habits": Habits(
                levels=_draw_habits(visits, response, data, clicks, is_known, users, rng),
                pace=_draw_paces(reading, data, clicks, is_known, users, rng),
                spread=_noise_scales(data, clicks, is_known, users),
            ),
            "lengths": _article_lengths(reading, data, clicks, is_before_end).astype(np.float32),
        }
    return fields_by_period


def _draw_habits(
    model: VisitModel,
    response: Response,
    data: NewsDataset,
    clicks: Clicks,
    is_known: np.ndarray,
    users: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw each user's habits from their posterior, as an index into the flattened grid of habits.

    The prior is ``model.shares``. A user who stayed away from the first known time until their first visit, or
    throughout, is likely to be one who seldom comes.
    """
    log = data.log
    probabilities = np.tile(model.shares.ravel(), (len(users), 1))
    rows = np.flatnonzero(is_known & np.isin(log.user, users))
    if len(rows):
        behaviour = Behaviour.of(data, clicks, rows, log.time[is_known].max(), response)
        observed_users = np.unique(log.user[rows])
        posteriors = habit_posteriors(model, behaviour, Gaps(behaviour)).reshape(len(observed_users), -1)
        is_observed = np.isin(users, observed_users)
        probabilities[is_observed] = posteriors[np.searchsorted(observed_users, users[is_observed])]

    if is_known.any():
        first_times = np.full(len(log.user_ids), log.time[is_known].max())
        np.minimum.at(first_times, log.user[rows], log.time[rows])
        hours_absent = (first_times[users] - log.time[is_known].min()) / HOUR
        has_come = np.isin(users, log.user[rows])
        probabilities *= np.tile(model.absence_likelihoods(hours_absent, has_come), len(STAY_LEVELS))

    # The largest log-probability plus Gumbel noise is a draw from those probabilities.
    keys = np.log(probabilities + 1e-300) + rng.gumbel(size=probabilities.shape)
    return np.asarray(np.argmax(keys, axis=1))


def _draw_paces(
    model: ReadingModel | None,
    data: NewsDataset,
    clicks: Clicks,
    is_known: np.ndarray,
    users: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw each user's pace of reading from its posterior. Without a model of reading, every pace is 0."""
    if model is None:
        return np.zeros(len(users))
    is_usable = _is_known_and_timed(clicks, is_known)
    user_of_click = data.log.user[clicks.impression[is_usable]]
    residuals = (clicks.pace + clicks.noise)[is_usable]
    sums = np.bincount(user_of_click, residuals, len(data.log.user_ids))[users]
    counts = np.bincount(user_of_click, minlength=len(data.log.user_ids))[users]
    means = model.posterior_mean(sums, counts, model.pace_variance)
    deviations = np.sqrt(model.posterior_variance(counts, model.pace_variance))
    return np.asarray(rng.normal(means, deviations))


def _noise_scales(data: NewsDataset, clicks: Clicks, is_known: np.ndarray, users: np.ndarray) -> np.ndarray:
    """Return a factor on the standard deviation of each user's reading times, shrunk towards 1.

    Some users always read for about as long, and others now skim and now linger.
    """
    is_usable = _is_known_and_timed(clicks, is_known)
    if not is_usable.any():
        return np.ones(len(users))
    user_of_click = data.log.user[clicks.impression[is_usable]]
    squared_noise = clicks.noise[is_usable] ** 2
    excess = squared_noise / (squared_noise.mean() + 1e-12) - 1  # relative to the mean, so 0 is typical
    sums = np.bincount(user_of_click, excess, len(data.log.user_ids))
    counts = np.bincount(user_of_click, minlength=len(data.log.user_ids))

    # The mean product of the excesses of two different clicks of one user estimates the variance between users.
    pair_products = sums @ sums - excess @ excess
    pair_count = counts @ (counts - 1)
    between_variance = max(1e-6, pair_products / max(1, pair_count))
    # The prior weighs as much as a number of clicks, which is the variance within users over that between them.
    prior_clicks = max(1, excess.var() / between_variance - 1)
    relative_variances = 1 + sums / (counts + prior_clicks)
    return np.asarray(np.sqrt(relative_variances)[users])


def _article_lengths(
    model: ReadingModel | None, data: NewsDataset, clicks: Clicks, is_known: np.ndarray
) -> np.ndarray:
    """Return the two parts of each article's length, as [articles, 2]: by its text, and by its readers' times.

    Like popularity, the second part is replayed from the log and not simulated.
    """
    article_count = data.log.news_count
    if model is None:
        return np.zeros((article_count, 2))
    is_usable = _is_known_and_timed(clicks, is_known)
    article_of_click = clicks.news[is_usable]
    residuals = (clicks.length_by_readers + clicks.noise)[is_usable]
    sums = np.bincount(article_of_click, residuals, article_count)
    counts = np.bincount(article_of_click, minlength=article_count)
    # ``by_text`` holds the weights that predict an article's length from its vector.
    length_by_text = data.news_vectors @ model.by_text
    length_by_readers = model.posterior_mean(sums, counts, model.length_variance)
    return np.column_stack([length_by_text, length_by_readers])


def _is_known_and_timed(clicks: Clicks, is_known: np.ndarray) -> np.ndarray:
    """Return, for each click, whether it is in a known impression and has its seconds recorded."""
    return is_known[clicks.impression] & np.isfinite(clicks.seconds)
