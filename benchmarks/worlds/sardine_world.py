"""Synthetic worlds that we did not write: SARDINE's (Deffayet et al., 2024), with a log and twelve policies for each.

All of them have position bias. In ``bored``, five recent clicks on a topic stop all clicking for a while. ``calm``
has no boredom. In ``variety`` boredom stops one topic, and four articles of a topic spoil their slate. ``drifting``
played no part in designing the model: clicks move the taste, boredom comes sooner, and position bias is steeper.

An article's vector has an entry for each topic, and its largest entry names its topic.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

from recbole_mindsim import Log

SLATES_PER_VISIT = 20
SECONDS_PER_SLATE = 60
POOL_SIZE = 100
SLATE_SIZE = 10
HISTORY_LENGTH = 5

_LOG_START = pd.Timestamp("2024-03-01").timestamp()
_LOG_DAYS = 10
_VISITS_PER_READER = 3
_SECONDS_PER_DAY = 86_400
_EARLIEST_VISIT = 3600  # in seconds after midnight
_LATEST_VISIT = 80_000
_LEAST_LOGGED_EXPLORATION = 0.2

_RECENT_SLATES = 5
# A rule's scores are dot products of unit vectors, so these penalties put a topic behind all others.
_RESTING_PENALTY = 2
_FULL_TOPIC_PENALTY = 4

_BORED_OF_ONE_TOPIC: dict[str, Any] = {"boredom_type": "user_tloi"}
WORLDS: dict[str, dict[str, Any]] = {
    "bored": {},
    "calm": {"boredom_threshold": 11, "env_slope": 10},
    "variety": {**_BORED_OF_ONE_TOPIC, "env_slope": 10, "diversity_penalty": 3.0},
    "drifting": {
        **_BORED_OF_ONE_TOPIC,
        "env_omega": 0.95,
        "env_slope": 20,
        "boredom_threshold": 4,
        "boredom_moving_window": 3,
        "click_prop": 0.75,
    },
}
"""The arguments of SARDINE's environment for each world."""


@dataclass(frozen=True)
class Rule:
    """A policy that shows the articles most like the reader's history and clicks so far, with these variations."""

    exploration: float | np.ndarray = (
        0  # the probability that a position is filled at random; may be one a reader
    )
    ranked_positions: int = SLATE_SIZE  # the positions after so many are filled at random
    upside_down: bool = False  # the slate is shown in reverse order
    most_of_a_topic: int = SLATE_SIZE  # in one slate
    clicks_before_rest: int = 10**6  # a topic with so many clicks on the last five slates comes last
    similarity_sign: int = 1  # -1 prefers the least similar articles


RULES = {
    "random": Rule(exploration=1),
    "content": Rule(),
    "half": Rule(exploration=0.5),
    "a fifth": Rule(exploration=0.8),
    "reversed": Rule(upside_down=True),
    "best three first": Rule(ranked_positions=3),
    "best three last": Rule(ranked_positions=3, upside_down=True),
    "three a topic": Rule(most_of_a_topic=3),
    "one a topic": Rule(most_of_a_topic=1),
    "rest a topic": Rule(clicks_before_rest=3),
    "rest, three a topic": Rule(clicks_before_rest=3, most_of_a_topic=3),
    "opposite": Rule(similarity_sign=-1),
}


class RulePolicy:
    """Serves one visit of each of a batch of readers by a ``Rule``, and remembers what they click."""

    def __init__(
        self, rule: Rule, vectors: np.ndarray, histories: np.ndarray, rng: np.random.Generator
    ) -> None:
        """``histories`` [readers, clicks] has rows of the articles' ``vectors`` [articles, topics]."""
        self.rule = rule
        self.vectors = vectors
        self.histories = histories
        self.rng = rng
        self.one_hot_topics = np.eye(vectors.shape[1])[vectors.argmax(axis=1)]
        # Both have an array [readers, topics] for each slate so far.
        self.clicked_vector_sums: list[np.ndarray] = []
        self.clicks_by_topic: list[np.ndarray] = []

    def choose_slates(self, pools: np.ndarray) -> np.ndarray:
        """Return [readers, slate]: indices into ``pools`` [readers, pool], chosen one position at a time."""
        rule = self.rule
        readers = np.arange(len(pools))
        pool_topics = self.one_hot_topics[pools]  # [readers, pool, topics]
        base_scores = self._score(pools, pool_topics)

        topic_counts = np.zeros((len(pools), self.vectors.shape[1]))
        already_picked = np.zeros(pools.shape)  # minus infinity where the article is in the slate
        picks = []
        for position in range(SLATE_SIZE):
            is_topic_full = topic_counts >= rule.most_of_a_topic
            ranked_scores = base_scores - _FULL_TOPIC_PENALTY * _has_topic(pool_topics, is_topic_full)
            explores = self.rng.random(len(pools)) < rule.exploration
            is_random = explores | (position >= rule.ranked_positions)
            scores = np.where(is_random[:, None], self.rng.random(pools.shape), ranked_scores)
            pick = (scores + already_picked).argmax(axis=1)
            picks.append(pick)
            already_picked[readers, pick] = -np.inf
            topic_counts += pool_topics[readers, pick]
        if rule.upside_down:
            picks.reverse()
        return np.stack(picks, axis=1)

    def _score(self, pools: np.ndarray, pool_topics: np.ndarray) -> np.ndarray:
        """Return [readers, pool]: the similarity to each reader's clicks, less a penalty on topics that are resting.

        ``pool_topics`` [readers, pool, topics] has the one-hot topics of ``pools`` [readers, pool].
        """
        tastes = self.vectors[self.histories].sum(axis=1) + sum(self.clicked_vector_sums)
        tastes /= np.linalg.norm(tastes, axis=1, keepdims=True) + 1e-9
        similarity = (self.vectors[pools] @ tastes[..., None])[..., 0]
        recent_clicks = sum(self.clicks_by_topic[-_RECENT_SLATES:], np.zeros_like(tastes))
        is_topic_resting = recent_clicks >= self.rule.clicks_before_rest
        penalty = _RESTING_PENALTY * _has_topic(pool_topics, is_topic_resting)
        return np.asarray(self.rule.similarity_sign * similarity - penalty)

    def record_clicks(self, slates: np.ndarray, clicks: np.ndarray) -> None:
        """Remember the ``clicks`` on the articles ``slates``. Both are [readers, slate]."""
        self.clicked_vector_sums.append(np.einsum("us,usd->ud", clicks, self.vectors[slates]))
        self.clicks_by_topic.append(np.einsum("us,usd->ud", clicks, self.one_hot_topics[slates]))


def _has_topic(pool_topics: np.ndarray, topic_flags: np.ndarray) -> np.ndarray:
    """Return [readers, pool]: 1 where an article's topic is flagged in ``topic_flags`` [readers, topics], or else 0.

    ``pool_topics`` [readers, pool, topics] is one-hot.
    """
    return np.asarray(pool_topics @ topic_flags[..., None])[..., 0]


class SardineReaders:
    """A batch of readers in one of the ``WORLDS``, each with a SARDINE environment and a drawn history."""

    def __init__(self, world: str, count: int, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.seeds = self.rng.integers(2**31, size=count).tolist()
        self.envs: list[Any] = [
            gym.make("sardine:sardine/SlateTopK-Bored-v0", **WORLDS[world]).unwrapped for _ in self.seeds
        ]
        self.reset()
        self.vectors = self.envs[0].item_embedd  # [articles, topics]; all readers have the same articles
        self.histories = self._draw_histories()

    def _draw_histories(self) -> np.ndarray:
        """Return [readers, HISTORY_LENGTH]: distinct articles, drawn in proportion to SARDINE's attractiveness."""
        first_env = self.envs[0]
        reader_vectors = np.array([env.user_embedd for env in self.envs])
        logits = first_env.slope * (reader_vectors @ self.vectors.T - first_env.offset)
        attractiveness = 1 / (1 + np.exp(-logits))
        log_weights = np.log(attractiveness + 1e-9)
        # The best few under Gumbel noise are a weighted sample without replacement.
        return np.argsort(-log_weights - self.rng.gumbel(size=log_weights.shape), axis=1)[:, :HISTORY_LENGTH]

    def reset(self) -> None:
        """Put each reader back into their first state. Their clicks come from ``rng``, so visits still differ."""
        for env, seed in zip(self.envs, self.seeds, strict=True):
            env.reset(seed=seed)
            env.np_random = self.rng

    def show(self, rows: np.ndarray, slates: np.ndarray) -> np.ndarray:
        """Show ``slates`` [rows, slate] to the readers ``rows``, and return their clicks in the same shape."""
        clicks = []
        for row, slate in zip(rows, slates, strict=True):
            observation = self.envs[row].step(slate)[0]
            clicks.append(observation["clicks"])
        return np.array(clicks)

    def visit(self, rule: Rule) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Play one visit of every reader under ``rule``. Yield each step's slates and clicks, both [readers, slate].

        Pools are drawn at random. What was clicked is not offered again in the visit.
        """
        self.reset()
        policy = RulePolicy(rule, self.vectors, self.histories, self.rng)
        rows = np.arange(len(self.envs))
        is_clicked = np.zeros((len(self.envs), len(self.vectors)))
        for _ in range(SLATES_PER_VISIT):
            sort_keys = is_clicked + self.rng.random(is_clicked.shape)
            pools = np.argpartition(sort_keys, POOL_SIZE, axis=1)[:, :POOL_SIZE]
            slates = np.take_along_axis(pools, policy.choose_slates(pools), axis=1)
            clicks = self.show(rows, slates)
            np.put_along_axis(is_clicked, slates, clicks, axis=1)
            policy.record_clicks(slates, clicks)
            yield slates, clicks

    def log(self) -> Log:
        """Generate a log in which each reader makes three visits, on different days out of ten."""
        reader_count = len(self.envs)
        all_days = np.tile(np.arange(_LOG_DAYS), (reader_count, 1))
        visit_days = np.sort(self.rng.permuted(all_days, axis=1)[:, :_VISITS_PER_READER])
        event_tables: list[pd.DataFrame] = []
        for days in visit_days.T:
            event_tables.extend(self._log_one_visit(days))
        events = pd.concat(event_tables, ignore_index=True)

        article_ids = np.arange(len(self.vectors)).astype(str)
        categories = self.vectors.argmax(axis=1).astype(str)
        items = pd.DataFrame({"item": article_ids, "title": article_ids, "category": categories})
        history_users = np.arange(reader_count).repeat(HISTORY_LENGTH)
        history = pd.DataFrame({"user": history_users, "item": self.histories.ravel()})
        return Log.from_frames(events, items, history, dict(zip(article_ids, self.vectors, strict=True)))

    def _log_one_visit(self, days: np.ndarray) -> Iterator[pd.DataFrame]:
        """Play one visit of each reader, on their entry of ``days``. Yield a table of events for each step.

        The logging policy is the rule ``content``, with 20% to 100% of a visit's positions filled at random.
        """
        reader_count = len(self.envs)
        time_of_day = self.rng.integers(_EARLIEST_VISIT, _LATEST_VISIT, reader_count)
        visit_starts = _LOG_START + _SECONDS_PER_DAY * days + time_of_day
        rule = Rule(exploration=self.rng.uniform(_LEAST_LOGGED_EXPLORATION, 1, reader_count))
        for step, (slates, clicks) in enumerate(self.visit(rule)):
            reader, position = np.indices(slates.shape).reshape(2, -1)
            yield pd.DataFrame(
                {
                    "user": reader,
                    "time": visit_starts[reader] + SECONDS_PER_SLATE * step,
                    "position": position,
                    "item": slates.ravel(),
                    "clicked": clicks.ravel().astype(int),
                }
            )
