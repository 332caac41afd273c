"""What a real recommender knows of each candidate and of the user. It comes from observations and the log alone."""

from typing import NamedTuple

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.jit import in_parallel
from recbole_mindsim.core.threads import threads_for
from recbole_mindsim.features.memory import aligned, own_copy
from recbole_mindsim.features.traffic import SHARED_SIGNALS
from recbole_mindsim.rl.feature_kernel import KnownNews, Remembered, Requests, fill_features
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.slates import news_numbers, unit

CANDIDATE_FEATURES = (
    "likeness to the history and the clicks",
    "likeness to the latest clicks",
    "showings to this user",
    "its category's share of the history and the clicks",
    "recent clicks on its category",
    "recent showings of its category",
    "recent slates crowded with its category",
    "better matches of its category in the pool",
    "expected reading time",
    *SHARED_SIGNALS,
)
USER_FEATURES = (
    "share of the episode left",
    "news read",
    "slates",
    "clicks a slate",
    "slates since a click",
    "slates in this visit",
    "slates an hour",
    "recent slates crowded with the categories read",
)


class Seen(NamedTuple):
    candidates: np.ndarray  # [users, pool, CANDIDATE_FEATURES]
    user: np.ndarray  # [users, USER_FEATURES]
    categories: np.ndarray  # [users, pool], as numbers
    vectors: np.ndarray  # [users, pool, size], or empty unless they were asked for


class Features:
    """Call it with each observation in turn. Counts come as the log of one plus the count."""

    def __init__(self, view: EnvView, with_vectors: bool = False) -> None:
        self._view, self._with_vectors = view, with_vectors
        self._news = known_news(view.catalogue.news_vectors, view.catalogue.topics, view.reading_lengths())
        self._remembered, self._users = blank_memory(self._news, view.users), np.arange(view.users)

    def __call__(self, observation: Observation, has_stepped: np.ndarray | bool = True) -> Seen:
        """``has_stepped`` says which users have taken a step since the last call."""
        users, view = self._users[self._view.rows], self._view
        seen = {key: np.atleast_2d(observation[key]) for key in ("slate", "clicks", "pool", "shown")}
        seen["history"] = np.atleast_2d(observation.get("history", seen["slate"][:, :0]))
        if {len(values) for values in seen.values()} != {len(users)} or seen["pool"].shape[
            1
        ] != view.options.pool_size:
            raise InputError("The features need the observation of their own environment.")
        numbers = {key: news_numbers(seen[key], self._news.vectors) for key in ("slate", "history", "pool")}
        counts = {key: np.ascontiguousarray(seen[key], np.int32) for key in ("clicks", "shown")}
        (now, share_left), (signals, signal_rows) = view.clocks(), view.signal_table()
        requests = Requests(
            user=users,
            has_stepped=np.full(len(users), has_stepped),
            now=np.ascontiguousarray(now),
            share_left=share_left,
            signals=signals,
            signal_rows=signal_rows,
            **numbers | counts,
        )
        return features_of(self._news, self._remembered, requests, self._with_vectors)


def known_news(vectors: np.ndarray, topics: np.ndarray, reading_lengths: np.ndarray) -> KnownNews:
    return KnownNews(
        own_copy(vectors, np.float32),
        own_copy(unit(vectors), np.float32),
        own_copy(topics, np.int32),
        own_copy(reading_lengths, np.float32),
    )


def blank_memory(news: KnownNews, users: int) -> Remembered:
    return Remembered(
        directions=aligned((users, 2, news.vectors.shape[1])),
        by_topic=np.zeros((users, 4, news.topics.max() + 1), np.float32),
        counts=np.zeros((users, 6)),
    )


def features_of(
    news: KnownNews, remembered: Remembered, requests: Requests, with_vectors: bool = False
) -> Seen:
    count, pool = requests.pool.shape
    seen = Seen(
        np.empty((count, pool, len(CANDIDATE_FEATURES)), np.float32),
        np.empty((count, len(USER_FEATURES)), np.float32),
        np.empty((count, pool), np.int32),
        np.empty((count * with_vectors, pool, news.vectors.shape[1]), np.float32),
    )

    def fill(_: int, first: int, last: int) -> None:
        room = np.empty((6, max(pool, remembered.by_topic.shape[2])), np.float32)
        fill_features(news, remembered, requests, *seen, room, first, last)

    in_parallel(fill, count, threads_for(count, 64))
    return seen
