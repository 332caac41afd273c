"""What policies and wrappers may ask of an environment, in any of its forms."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from recbole_mindsim.errors import InputError
from recbole_mindsim.simulator.episodes import Episodes
from recbole_mindsim.simulator.options import SharedOptions
from recbole_mindsim.users.catalogue import Catalogue
from recbole_mindsim.users.population import Population


@dataclass(frozen=True)
class Task:
    """What stays the same from step to step."""

    options: SharedOptions
    catalogue: Catalogue
    topic_limit: int | None  # how many news of one topic a slate can hold without boring the user
    reading_lengths: (
        np.ndarray
    )  # [news]: what each title adds to the log of the seconds, as the training days say


class EnvView:
    """Every array has a row for each user, a single environment's too."""

    def __init__(self, env: Any) -> None:
        self._env = getattr(env, "unwrapped", env)
        if not (hasattr(self._env, "answer") or hasattr(self._env, "call")):
            raise InputError(f"{type(self._env).__name__} is not an environment of recbole_mindsim.")
        self.users: int = getattr(self._env, "num_envs", 1)
        task: Task = self._answers(_task)[0]
        self.options, self.catalogue, self.topic_limit = task.options, task.catalogue, task.topic_limit
        self.reading_lengths, self.has_signals = (
            task.reading_lengths,
            task.catalogue.folder.result["format"] > 1,
        )

    def pools(self) -> tuple[np.ndarray, np.ndarray]:
        """The observation's ``pool`` and ``shown``, whatever a wrapper has made of it."""
        return self._joined(_state, "pool"), self._joined(_state, "shown")

    def last_slates(self) -> tuple[np.ndarray, np.ndarray]:
        """The slates and clicks of the last step. They are zeros where that step only reset the user."""
        if self._env.metadata.get("autoreset_mode") == AutoresetMode.SAME_STEP:
            return self._joined(_last_step, 0), self._joined(_last_step, 1)
        return self._joined(_state, "slate"), self._joined(_state, "clicks")

    def true_logits(self) -> np.ndarray:
        """[users, pool]: the simulator's own scores, which no real recommender has."""
        return self._joined(Episodes.pool_logits)

    def times(self) -> np.ndarray:
        """[users]: the moment of the log at which each episode plays."""
        return self._joined(_times)

    def clocks(self) -> np.ndarray:
        """[users, 2]: the time of the next slate, and the share of the episode that is left, or 1 if that is drawn."""
        return self._joined(_clocks)

    def recent_counts(self) -> np.ndarray:
        """[users, 3, pool]: showings, clicks and expected clicks in the log's 24 hours before that moment.

        A simulator of format 1 has none.
        """
        return self._joined(_recent_counts)

    def shared_signals(self) -> np.ndarray:
        """[users, pool, signals]: the part of a ranker's context that is the same for all. Format 1 has none."""
        return self._joined(_shared_signals)

    def activities(self) -> np.ndarray:
        """[users], for analysis: how often each one visits or, without a learned clock, the length of their history."""
        return self._joined(_activities)

    def arrivals(self) -> tuple[np.ndarray, Population]:
        """Who the users of a batched environment are: each one's row among all who can arrive, and themselves."""
        rows, population = self._answers(_arrivals)[0]
        return rows, population

    def _answers(self, question: Any, *arguments: Any) -> tuple[Any, ...]:
        """Gymnasium's sync and async forms hold an environment for each user, and pass a call on to each."""
        if hasattr(self._env, "answer"):
            return (self._env.answer(question, *arguments),)
        return tuple(self._env.call("answer", question, *arguments))

    def _joined(self, question: Any, *arguments: Any) -> np.ndarray:
        return np.concatenate(self._answers(question, *arguments))


# The questions are plain functions, so that they can be sent to another process.


def _task(episodes: Episodes) -> Task:
    catalogue, reading = episodes.simulator.catalogue, episodes.simulator.reading
    lengths = catalogue.news_vectors @ reading.by_text if reading else np.zeros(len(catalogue))
    return Task(episodes.options, catalogue, episodes.task.tolerated or None, lengths.astype(np.float32))


def _state(episodes: Episodes, key: str) -> np.ndarray:
    return episodes.state[key]


def _last_step(episodes: Episodes, part: int) -> np.ndarray:
    return episodes.last_slates[part]


def _times(episodes: Episodes) -> np.ndarray:
    return np.asarray(episodes.period.times[episodes.records["moment"]])


def _clocks(episodes: Episodes) -> np.ndarray:
    records, length = episodes.records, getattr(episodes.options, "episode_length", "log")
    left = np.ones(len(records)) if length == "log" else 1 - records["slates"] / length
    if episodes.clock.seconds:
        left = np.maximum(records["end"] - records["now"], 0) / episodes.clock.seconds
    return np.column_stack([records["now"], left])


def _recent_counts(episodes: Episodes) -> np.ndarray:
    counts = episodes.period.recent_counts
    assert counts is not None
    return np.asarray(counts.reshape(3, -1)[:, episodes.pool_cells].transpose(1, 0, 2))


def _shared_signals(episodes: Episodes) -> np.ndarray:
    signals = episodes.period.shared_signals
    assert signals is not None
    return signals.reshape(-1, signals.shape[2])[episodes.pool_cells].astype(np.float32)


def _activities(episodes: Episodes) -> np.ndarray:
    traits = episodes.clock.traits
    return np.asarray(
        (traits[:, 4] if len(traits) else episodes.population.histories.lengths)[episodes.records["user"]]
    )


def _arrivals(episodes: Episodes) -> tuple[np.ndarray, Population]:
    return episodes.records["user"].copy(), episodes.population.take(episodes.records["user"])
