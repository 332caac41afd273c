"""The compiled work of ``features`` and of the learners. Loops in ``tests/test_candidates.py`` are its plain form."""

from typing import NamedTuple

import numpy as np
from numba import float32, uint32

from recbole_mindsim.core.jit import compiled, helper
from recbole_mindsim.core.maths import copy, dot, dots, exp, log
from recbole_mindsim.data.log import HOUR
from recbole_mindsim.data.visits import VISIT_GAP
from recbole_mindsim.features.inputs import FATIGUE_SECONDS
from recbole_mindsim.simulator.kernel.matmul import multiply_narrow

_KEPT = 0.9
"""Of what is recent, after each slate."""
TASTE, LATEST = range(2)
READ, CLICKED, SHOWN, CROWDED = range(4)
SLATES, CLICKS, SINCE_CLICK, IN_VISIT, BEGAN, TIME = range(6)


class KnownNews(NamedTuple):
    """By news number."""

    vectors: np.ndarray
    directions: np.ndarray  # the vectors, at length 1
    topics: np.ndarray
    reading_lengths: np.ndarray


class Remembered(NamedTuple):
    """What a recommender keeps of each user."""

    directions: np.ndarray  # [users, TASTE and LATEST, size]
    by_topic: np.ndarray  # [users, READ to CROWDED, topics]
    counts: np.ndarray  # [users, SLATES to TIME]


class Requests(NamedTuple):
    """All but ``signals`` have a row for each request."""

    user: np.ndarray
    has_stepped: np.ndarray  # since the last call
    slate: np.ndarray
    clicks: np.ndarray
    history: np.ndarray
    pool: np.ndarray
    shown: np.ndarray
    now: np.ndarray
    share_left: np.ndarray
    signal_rows: np.ndarray  # [requests, pool]
    signals: np.ndarray


@compiled
def fill_features(
    news: KnownNews,
    remembered: Remembered,
    requests: Requests,
    candidates: np.ndarray,
    users: np.ndarray,
    topics: np.ndarray,
    vectors: np.ndarray,
    room: np.ndarray,
    first: int,
    last: int,
) -> None:
    """``vectors`` may be empty. ``room`` is [6, the larger of the pool and the topics]."""
    for row in range(first, last):
        if requests.has_stepped[row]:
            _remember(news, remembered, requests, row, room[0])
        user, pool, matches = requests.user[row], requests.pool[row], room[4]
        taste, latest = remembered.directions[user, TASTE], remembered.directions[user, LATEST]
        by_topic, counts, read, crowding = remembered.by_topic[user], remembered.counts[user], 0.0, 0.0
        for count in by_topic[READ]:
            read += count
        for topic in range(by_topic.shape[1]):
            room[READ, topic] = by_topic[READ, topic] / (read + 1)
            crowding += room[READ, topic] * by_topic[CROWDED, topic]
            for kind in range(CLICKED, CROWDED + 1):
                room[kind, topic] = log(1 + by_topic[kind, topic])
        to_taste = float32(1 / max(np.sqrt(dot(taste, taste)), 1e-12))
        to_latest = float32(1 / max(np.sqrt(dot(latest, latest)), 1e-12))
        dots(taste, news.directions, pool, room[4])
        dots(latest, news.directions, pool, room[5])
        for place in range(len(pool)):
            features, topic = candidates[row, place], uint32(news.topics[uint32(pool[place])])
            features[0], features[1] = to_taste * room[4, place], to_latest * room[5, place]
            features[2] = log(1 + requests.shown[row, place]) if requests.shown[row, place] else 0
            for kind in range(4):
                features[3 + kind] = room[kind, topic]
            features[8] = news.reading_lengths[pool[place]]
            copy(requests.signals[requests.signal_rows[row, place]], features[9:], len(features) - 9)
            topics[row, place], matches[place] = topic, features[0] - float32(0.3) * features[2]
            if len(vectors):
                copy(news.vectors[pool[place]], vectors[row, place], vectors.shape[2])
        _count_better(topics[row], matches, room[5])
        for place in range(len(pool)):
            candidates[row, place, 7] = log(1 + room[5, place])
        hours = (requests.now[row] - counts[BEGAN]) / HOUR
        values = (
            requests.share_left[row],
            np.log1p(read),
            np.log1p(counts[SLATES]),
            counts[CLICKS] / (counts[SLATES] + 3),
            np.log1p(counts[SINCE_CLICK]),
            np.log1p(counts[IN_VISIT]),
            np.log1p(24 * counts[SLATES] / (hours + 12)),
            crowding,
        )
        for column, value in enumerate(values):
            users[row, column] = value


@helper
def _count_better(topics: np.ndarray, matches: np.ndarray, better: np.ndarray) -> None:
    """For each candidate, how many of its topic match better. Of two equal ones the earlier does."""
    better[: len(topics)] = 0
    for other in range(len(topics)):
        topic, match = topics[other], matches[other]
        for place in range(len(topics)):
            is_ahead = (match > matches[place]) | (
                (match == matches[place]) & (np.int32(other) < np.int32(place))
            )
            better[place] += float32(1) if is_ahead & (topics[place] == topic) else float32(0)


@helper
def _remember(
    news: KnownNews, remembered: Remembered, requests: Requests, row: int, shown: np.ndarray
) -> None:
    user, slate, now = requests.user[row], requests.slate[row], requests.now[row]
    directions, by_topic, counts = (
        remembered.directions[user],
        remembered.by_topic[user],
        remembered.counts[user],
    )
    if not slate[0]:  # a new episode
        directions[:, :], by_topic[:, :], counts[:] = 0, 0, 0
        counts[BEGAN] = counts[TIME] = now
        for each in requests.history[row]:
            _add_read(news, each, 0.1, directions, by_topic)
        return
    clicks, fading = 0, float32(np.exp((counts[TIME] - now) / FATIGUE_SECONDS))
    shown[: by_topic.shape[1]] = 0
    for place in range(len(slate)):
        clicks += requests.clicks[row, place]
        shown[news.topics[slate[place]]] += slate[place] > 0
    for topic in range(by_topic.shape[1]):
        by_topic[CLICKED, topic] *= _KEPT * fading
        by_topic[SHOWN, topic] = _KEPT * by_topic[SHOWN, topic] + shown[topic] / len(slate)
        by_topic[CROWDED, topic] = (
            _KEPT * by_topic[CROWDED, topic] + shown[topic] * (shown[topic] - 1) / len(slate) ** 2
        )
    kept = float32(0.7**clicks)
    for column in range(directions.shape[1]):
        directions[LATEST, column] *= kept
    for place in range(len(slate)):
        if requests.clicks[row, place]:
            _add_read(news, slate[place], 1.0, directions, by_topic)
            by_topic[CLICKED, news.topics[slate[place]]] += fading
    counts[SLATES], counts[CLICKS] = counts[SLATES] + 1, counts[CLICKS] + clicks
    counts[SINCE_CLICK] = (counts[SINCE_CLICK] + 1) * (clicks == 0)
    counts[IN_VISIT], counts[TIME] = (counts[IN_VISIT] + 1) * (now - counts[TIME] < VISIT_GAP), now


@helper
def _add_read(
    news: KnownNews, read: int, recency: float, directions: np.ndarray, by_topic: np.ndarray
) -> None:
    for column in range(directions.shape[1]):
        directions[TASTE, column] += news.directions[read, column]
        directions[LATEST, column] += float32(recency) * news.directions[read, column]
    by_topic[READ, news.topics[read]] += read > 0


@compiled
def fill_scores(
    candidates: np.ndarray,
    of_user: np.ndarray,
    of_candidate: np.ndarray,
    head: np.ndarray,
    direct: np.ndarray,
    hidden: np.ndarray,
    scores: np.ndarray,
) -> None:
    """``learners.base.Scores`` a user at a time, so that the ``hidden`` units never leave the processor's cache."""
    for row in range(len(scores)):
        own, shared = candidates[row], of_user[row]
        multiply_narrow(own, of_candidate, hidden, len(own))
        for place in range(len(own)):
            for unit in range(len(head)):
                hidden[place, unit] = max(hidden[place, unit] + shared[unit], float32(0))
        for place in range(len(own)):
            scores[row, place] = dot(head, hidden[place]) + dot(direct, own[place])


@compiled
def fill_by_place(
    logits: np.ndarray,
    steps: np.ndarray,
    topics: np.ndarray,
    draws: np.ndarray,
    weights: np.ndarray,
    slates: np.ndarray,
) -> None:
    """Each pick adds the next of ``steps`` to the ``logits`` of its topic. Without ``draws``, the highest win."""
    for row in range(len(logits)):
        open_logits, own_topics = logits[row], topics[row]
        for place in range(slates.shape[1]):
            pick, top = 0, open_logits[0]
            for column in range(len(weights)):
                if open_logits[column] > top:
                    pick, top = column, open_logits[column]
            if len(draws):
                total = float32(0)
                for column in range(len(weights)):
                    weights[column] = exp(open_logits[column] - top)
                    total += weights[column]
                left = draws[row, place] * total
                for column in range(len(weights)):
                    left -= weights[column]
                    if left < 0:
                        pick = column
                        break
            topic, earlier = own_topics[pick], 0
            for other in slates[row, :place]:
                earlier += own_topics[other] == topic
            step = steps[row, earlier]
            for column in range(len(weights)):
                open_logits[column] += step if own_topics[column] == topic else float32(0)
            slates[row, place], open_logits[pick] = pick, -np.inf
