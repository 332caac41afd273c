"""Synthetic worlds that we did not write: SARDINE's (Deffayet et al., 2024), with a log and twelve policies for each.

Lower places are seen less in all of them. In ``bored``, five recent clicks on a topic stop all clicking for a while.
``calm`` has no boredom. In ``variety`` boredom stops one topic, and four news of a topic spoil their slate.
``drifting`` played no part in designing the model: clicks move the taste, boredom comes sooner, and places fall faster.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

from recbole_mindsim import Log

SLATES, POOL, SIZE, HISTORY = 20, 100, 10, 5
_ONE_TOPIC: dict[str, Any] = {"boredom_type": "user_tloi"}
WORLDS: dict[str, dict[str, Any]] = {
    "bored": {},
    "calm": {"boredom_threshold": 11, "env_slope": 10},
    "variety": _ONE_TOPIC | {"env_slope": 10, "diversity_penalty": 3.0},
    "drifting": _ONE_TOPIC
    | {
        "env_omega": 0.95,
        "env_slope": 20,
        "boredom_threshold": 4,
        "boredom_moving_window": 3,
        "click_prop": 0.75,
    },
}


@dataclass(frozen=True)
class Rule:
    """Shows what is most like the history and the clicks so far, but for these changes."""

    chance: float | np.ndarray = 0  # that a place goes to a random news
    chosen: int = SIZE  # the places after so many are random
    upside_down: bool = False
    most_of_a_topic: int = SIZE
    rests_after: int = 10**6  # a topic with so many clicks on the last five slates comes last
    direction: int = 1


RULES = {
    "random": Rule(chance=1),
    "content": Rule(),
    "half": Rule(chance=0.5),
    "a fifth": Rule(chance=0.8),
    "reversed": Rule(upside_down=True),
    "best three first": Rule(chosen=3),
    "best three last": Rule(chosen=3, upside_down=True),
    "three a topic": Rule(most_of_a_topic=3),
    "one a topic": Rule(most_of_a_topic=1),
    "rest a topic": Rule(rests_after=3),
    "rest, three a topic": Rule(rests_after=3, most_of_a_topic=3),
    "opposite": Rule(direction=-1),
}


class Visit:
    """A rule at work, for one visit of each of some readers."""

    def __init__(
        self, rule: Rule, vectors: np.ndarray, histories: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.rule, self.vectors, self.rng = rule, vectors, rng
        self.clicked: list[list[np.ndarray]] = []
        self.histories, self.topics = histories, np.eye(vectors.shape[1])[vectors.argmax(axis=1)]

    def slates(self, pools: np.ndarray) -> np.ndarray:
        """As indices into ``pools``."""
        rule, readers, topics = self.rule, np.arange(len(pools)), self.topics[pools]
        taste = self.vectors[self.histories].sum(axis=1) + sum(own for own, _ in self.clicked)
        taste /= np.linalg.norm(taste, axis=1, keepdims=True) + 1e-9
        lately = sum((own for _, own in self.clicked[-5:]), np.zeros_like(taste))
        liking = (
            rule.direction * (self.vectors[pools] @ taste[..., None])
            - 2 * topics @ (lately >= rule.rests_after)[..., None]
        )
        counts, closed, picks = np.zeros_like(taste), np.zeros(pools.shape), []
        for place in range(SIZE):
            wanted = (liking - 4 * topics @ (counts >= rule.most_of_a_topic)[..., None])[..., 0]
            at_random = (self.rng.random(len(pools)) < rule.chance) | (place >= rule.chosen)
            picks.append(
                (np.where(at_random[:, None], self.rng.random(pools.shape), wanted) + closed).argmax(axis=1)
            )
            closed[readers, picks[-1]] = -np.inf
            counts += topics[readers, picks[-1]]
        return np.stack(picks[::-1] if rule.upside_down else picks, axis=1)

    def saw(self, slates: np.ndarray, clicks: np.ndarray) -> None:
        self.clicked.append(
            [np.einsum("us,usd->ud", clicks, own[slates]) for own in (self.vectors, self.topics)]
        )


class SardineReaders:
    def __init__(self, world: str, count: int, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.seeds = self.rng.integers(2**31, size=count).tolist()
        self.readers: list[Any] = [
            gym.make("sardine:sardine/SlateTopK-Bored-v0", **WORLDS[world]).unwrapped for _ in self.seeds
        ]
        self.begin()
        first = self.readers[0]
        self.vectors = first.item_embedd
        logits = first.slope * (
            np.array([own.user_embedd for own in self.readers]) @ self.vectors.T - first.offset
        )
        liking = np.log(1 / (1 + np.exp(-logits)) + 1e-9)
        self.histories = np.argsort(-liking - self.rng.gumbel(size=liking.shape), axis=1)[:, :HISTORY]

    def begin(self) -> None:
        for reader, seed in zip(self.readers, self.seeds, strict=True):
            reader.reset(seed=seed)
            reader.np_random = self.rng

    def visit(self, rule: Rule) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The slates and the clicks of each step. What was clicked is not offered again in the visit."""
        self.begin()
        visit, is_read = (
            Visit(rule, self.vectors, self.histories, self.rng),
            np.zeros((len(self.readers), len(self.vectors))),
        )
        for _ in range(SLATES):
            pools = np.argpartition(is_read + self.rng.random(is_read.shape), POOL, axis=1)[:, :POOL]
            slates = np.take_along_axis(pools, visit.slates(pools), axis=1)
            clicks = np.array(
                [own.step(slate)[0]["clicks"] for own, slate in zip(self.readers, slates, strict=True)]
            )
            np.put_along_axis(is_read, slates, clicks, axis=1)
            visit.saw(slates, clicks)
            yield slates, clicks

    def log(self) -> Log:
        """Three visits of each reader in ten days. Each is served by ``content``, with 20% to 100% of places random."""
        count, parts = len(self.readers), []
        days = np.sort(self.rng.permuted(np.tile(np.arange(10), (count, 1)), axis=1)[:, :3])
        for day in days.T:
            begins = (
                pd.Timestamp("2024-03-01").timestamp() + 86_400 * day + self.rng.integers(3600, 80_000, count)
            )
            for step, (slates, clicks) in enumerate(self.visit(Rule(self.rng.uniform(0.2, 1, count)))):
                reader, place = np.indices(slates.shape).reshape(2, -1)
                rows = {"user": reader, "time": begins[reader] + 60 * step, "position": place}
                parts.append(
                    pd.DataFrame(rows | {"item": slates.ravel(), "clicked": clicks.ravel().astype(int)})
                )
        ids = np.arange(len(self.vectors)).astype(str)
        items = pd.DataFrame({"item": ids, "title": ids, "category": self.vectors.argmax(axis=1).astype(str)})
        history = pd.DataFrame({"user": np.arange(count).repeat(HISTORY), "item": self.histories.ravel()})
        return Log.from_frames(
            pd.concat(parts, ignore_index=True), items, history, dict(zip(ids, self.vectors, strict=True))
        )
