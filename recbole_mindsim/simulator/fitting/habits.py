"""What lets a simulator's readers live through days: each split's habits and lengths of reading."""

from typing import Any

import numpy as np

from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.behaviour.response import Response
from recbole_mindsim.model.behaviour.visits import ReadingModel, VisitModel
from recbole_mindsim.simulator.fitting.reading import Clicks
from recbole_mindsim.simulator.fitting.visits import Behaviour, Gaps, habit_chances
from recbole_mindsim.simulator.habits import Habits


def habits_by_split(
    data: NewsDataset,
    clicks: Clicks,
    models: tuple[VisitModel, ReadingModel | None, Response],
    readers: dict[str, np.ndarray],
    rng: np.random.Generator,
) -> dict[str, dict[str, Any]]:
    """By split, the fields of its ``Period``. ``readers`` are the logged users who are kept."""
    log, (model, reading, response), days = data.log, models, {}
    for split, some in readers.items():
        times, users = log.time[data.split.rows(split)], log.reader_user[some]
        # A held-out user's habits and pace come from earlier days alone.
        known = log.real & (log.time <= times.max() if split == "train" else log.time < times.min())
        days[split] = {
            "span": np.array([times.min(), times.max()]),
            "habits": Habits(
                _habits(model, response, data, clicks, known, users, rng),
                _pace(reading, data, clicks, known, users, rng) if reading else np.zeros(len(users)),
                _spread(data, clicks, known, users),
            ),
            "lengths": _lengths(reading, data, clicks, log.time <= times.max()).astype(np.float32),
        }
    return days


def _habits(
    model: VisitModel,
    response: Response,
    data: NewsDataset,
    clicks: Clicks,
    known: np.ndarray,
    users: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """For each of ``users`` a point of the flattened grid, drawn by what they did in the ``known`` impressions."""
    log, chances = data.log, np.tile(model.shares.ravel(), (len(users), 1))
    if len(rows := np.flatnonzero(known & np.isin(log.user, users))):
        behaviour, seen = (
            Behaviour.of(data, clicks, rows, log.time[known].max(), response),
            np.unique(log.user[rows]),
        )
        own = habit_chances(model, behaviour, Gaps(behaviour)).reshape(len(seen), -1)
        chances[np.isin(users, seen)] = own[np.searchsorted(seen, users[np.isin(users, seen)])]
    return np.asarray(np.argmax(np.log(chances + 1e-300) + rng.gumbel(size=chances.shape), axis=1))


def _pace(
    model: ReadingModel,
    data: NewsDataset,
    clicks: Clicks,
    known: np.ndarray,
    users: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    timed, user = known[clicks.impression] & np.isfinite(clicks.seconds), data.log.user[clicks.impression]
    sums, counts = (
        np.bincount(user, own * timed, len(data.log.user_ids))[users]
        for own in (clicks.pace + clicks.noise, 1.0)
    )
    spread = np.sqrt(model.shrunk(model.noise.var(), counts, model.pace_variance))
    return np.asarray(rng.normal(model.shrunk(sums, counts, model.pace_variance), spread))


def _spread(data: NewsDataset, clicks: Clicks, known: np.ndarray, users: np.ndarray) -> np.ndarray:
    """A factor on each user's noise, shrunk towards 1: some always read alike, and others skim or linger."""
    timed = known[clicks.impression] & np.isfinite(clicks.seconds)
    if not timed.any():
        return np.ones(len(users))
    squares, user = clicks.noise[timed] ** 2, data.log.user[clicks.impression[timed]]
    excess = squares / (squares.mean() + 1e-12) - 1
    sums, counts = (np.bincount(user, own, len(data.log.user_ids)) for own in (excess, None))
    # What two clicks of one user share is the variance between users.
    between = max(1e-6, (sums @ sums - excess @ excess) / max(1, counts @ (counts - 1)))
    return np.asarray(np.sqrt(1 + sums / (counts + max(1, excess.var() / between - 1)))[users])


def _lengths(model: ReadingModel | None, data: NewsDataset, clicks: Clicks, known: np.ndarray) -> np.ndarray:
    """[news number, 2]. Like popularity, what other readers' times say of a news is replayed from the log."""
    if model is None:
        return np.zeros((data.log.news_count, 2))
    timed = known[clicks.impression] & np.isfinite(clicks.seconds)
    sums, counts = (
        np.bincount(clicks.news, own * timed, data.log.news_count)
        for own in (clicks.lengths[:, 1] + clicks.noise, 1.0)
    )
    return np.column_stack(
        [data.news_vectors @ model.by_text, model.shrunk(sums, counts, model.length_variance)]
    )
