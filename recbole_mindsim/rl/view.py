"""What policies and wrappers may ask of an environment, in any of its forms."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.users.catalogue import Catalogue


class EnvView:
    """Every array has a row for each user, a single environment's too."""

    def __init__(self, env: Any) -> None:
        self._env = getattr(env, "unwrapped", env)
        if not (hasattr(self._env, "answer") or hasattr(self._env, "call")):
            raise InputError(f"{type(self._env).__name__} is not an environment of recbole_mindsim.")
        self.users: int = getattr(self._env, "num_envs", 1)
        self.options: EnvOptions = self._first("options")
        self.catalogue: Catalogue = self._first("simulator.catalogue")
        self.hides_labels: bool = self._first("simulator.hides_labels")
        self.longest_history: int = self._first("simulator.user_model.source.settings")[
            "MAX_ITEM_LIST_LENGTH"
        ]
        self.topic_limit: int = self._first("task.tolerated")
        """How many news of one topic a slate can hold without boring the user, or 0 for any number."""

    def reading_lengths(self) -> np.ndarray:
        """[news]: what each title adds to the log of the seconds, as the training days say."""
        reading, vectors = self._first("simulator.reading"), self.catalogue.news_vectors
        return np.asarray(vectors @ reading.by_text if reading else np.zeros(len(vectors)), np.float32)

    def observed(self, key: str) -> np.ndarray:
        """That part of the observation, whatever a wrapper has made of it."""
        return np.concatenate([state[key] for state in self._answers("state")])

    def last_slates(self) -> tuple[np.ndarray, np.ndarray]:
        """The slates and clicks of the last step. They are zeros where that step only reset the user."""
        if self._env.metadata.get("autoreset_mode") != AutoresetMode.SAME_STEP:
            return self.observed("slate"), self.observed("clicks")
        slates, clicks = np.concatenate(self._answers("last_slates"), axis=1)
        return slates, clicks

    def true_logits(self) -> np.ndarray:
        """[users, pool]: the simulator's own scores, which no real recommender has."""
        return np.concatenate(self._answers("pool_logits"))

    def signals(self) -> np.ndarray:
        """[users, pool, STORED_SIGNALS]."""
        return np.concatenate(self._answers("pool_signals"))

    def clocks(self) -> tuple[np.ndarray, np.ndarray]:
        """The time of the next slate, and the share of the episode that is left, or 1 if that is drawn."""
        records, seconds = np.concatenate(self._answers("records")), self._first("clock.seconds")
        if seconds:
            return records["now"], np.maximum(records["end"] - records["now"], 0) / seconds
        length = self.options.episode_length
        return records["now"], np.ones(len(records)) if length == "log" else 1 - records["slates"] / length

    def _answers(self, name: str) -> tuple[Any, ...]:
        """That attribute of ``Episodes``. Gymnasium's sync and async forms have one for each user."""
        return (
            (self._env.answer(name),)
            if hasattr(self._env, "answer")
            else tuple(self._env.call("answer", name))
        )

    def _first(self, name: str) -> Any:
        return self._answers(name)[0]
