"""What a real recommender knows of each candidate and of the user. It comes from observations and the log alone."""

from typing import NamedTuple

import numpy as np

from recbole_mindsim.features.inputs import FATIGUE_SECONDS
from recbole_mindsim.features.traffic import SHARED_SIGNALS
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.kernel.clock import HOUR, VISIT_GAP
from recbole_mindsim.simulator.slates import dots, unit, vector_sums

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
_KEPT = 0.9
"""Of what is recent, after each slate."""


class Seen(NamedTuple):
    candidates: np.ndarray  # [users, pool, CANDIDATE_FEATURES]
    user: np.ndarray  # [users, USER_FEATURES]
    categories: np.ndarray  # [users, pool], as numbers


class Features:
    """Call it with each observation in turn. Counts come as the log of one plus the count."""

    def __init__(self, view: EnvView) -> None:
        self._view, self._topics = view, view.catalogue.topics
        self._vectors, self._reading_lengths = unit(view.catalogue.news_vectors), view.reading_lengths()
        size, topics = self._vectors.shape[1], self._topics.max() + 1
        fields = [(name, np.float32, size) for name in ("taste", "latest")]
        fields += [(name, np.float32, (topics,)) for name in ("read", "clicked", "shown", "crowded")]
        fields += [(name, np.float64) for name in ("slates", "clicks", "dry", "place", "began", "time")]  # type: ignore[misc]
        self._memory = np.zeros(view.users, np.dtype(fields, align=True))

    def __call__(self, observation: Observation, rows: np.ndarray | slice = slice(None)) -> Seen:
        """Only the users ``rows`` have taken a step since the last call."""
        seen = {key: np.atleast_2d(value) for key, value in observation.items()}
        (now, left), pool, own = self._view.clocks(), seen["pool"], self._memory[self._view.rows]
        own[rows] = self._remembered(own[rows], {key: value[rows] for key, value in seen.items()}, now[rows])
        self._memory[self._view.rows] = own

        topics, read = self._topics[pool], own["read"].sum(axis=1)
        shares, likeness = own["read"] / (read[:, None] + 1), dots(self._vectors, pool, unit(own["taste"]))
        by_topic = np.stack(
            [shares, *(np.log1p(own[key]) for key in ("clicked", "shown", "crowded"))], axis=2
        )
        candidates = np.zeros((*pool.shape, len(CANDIDATE_FEATURES)), np.float32)
        candidates[..., 0], candidates[..., 1] = likeness, dots(self._vectors, pool, unit(own["latest"]))
        candidates[..., 2] = np.log1p(seen["shown"], dtype=np.float32)
        candidates[..., 3:7] = by_topic.reshape(-1, 4).take(topics + _offsets(own["read"]), axis=0)
        candidates[..., 7] = np.log1p(
            _ranks_within(topics, likeness - 0.3 * candidates[..., 2]), dtype=np.float32
        )
        candidates[..., 8] = self._reading_lengths[pool]
        candidates[..., 9:] = self._view.signals()[..., : len(SHARED_SIGNALS)]
        user = [
            left,
            np.log1p(read),
            np.log1p(own["slates"]),
            own["clicks"] / (own["slates"] + 3),
            np.log1p(own["dry"]),
            np.log1p(own["place"]),
            np.log1p(24 * own["slates"] / ((now - own["began"]) / HOUR + 12)),
            (shares * own["crowded"]).sum(axis=1),
        ]
        return Seen(candidates, np.stack(user, axis=1, dtype=np.float32), topics)

    def _remembered(self, own: np.ndarray, seen: Observation, now: np.ndarray) -> np.ndarray:
        slate, is_new = seen["slate"], seen["slate"][:, 0] == 0
        own[is_new] = 0
        own["began"][is_new] = own["time"][is_new] = now[is_new]
        history, clicks = seen.get("history", slate) * is_new[:, None], slate * seen["clicks"]
        before, since = vector_sums(self._vectors, history), vector_sums(self._vectors, clicks)
        count, shown, away = seen["clicks"].sum(axis=1), self._by_topic(slate), now - own["time"]
        own["taste"] += before + since
        own["latest"] = own["latest"] * 0.7 ** count[:, None] + 0.1 * before + since
        own["read"] += self._by_topic(history) + (clicked := self._by_topic(clicks))
        own["clicked"] = (_KEPT * own["clicked"] + clicked) * np.exp(-away / FATIGUE_SECONDS)[:, None]
        own["shown"] = _KEPT * own["shown"] + shown / slate.shape[1]
        own["crowded"] = _KEPT * own["crowded"] + shown * (shown - 1) / slate.shape[1] ** 2
        own["slates"] += ~is_new
        own["clicks"] += count
        own["dry"] = (own["dry"] + ~is_new) * (count == 0)
        own["place"], own["time"] = (own["place"] + ~is_new) * (away < VISIT_GAP), now
        return own

    def _by_topic(self, news: np.ndarray) -> np.ndarray:
        """[users, topics]: how many of each user's ``news`` are of each."""
        like = self._memory["read"][: len(news)]
        cells = (self._topics[news] + _offsets(like))[news > 0]
        return np.bincount(cells, minlength=like.size).reshape(like.shape)


def _offsets(table: np.ndarray) -> np.ndarray:
    return np.arange(len(table))[:, None] * table.shape[1]


def _ranks_within(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each entry, how many of its row and its group have a higher score. Scores lie within 10 of zero."""
    order, places = np.argsort(100.0 * groups - scores, axis=1), np.arange(groups.shape[1])
    starts = np.diff(np.take_along_axis(groups, order, axis=1), axis=1, prepend=-1) != 0
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, places - np.maximum.accumulate(starts * places, axis=1), axis=1)
    return ranks
