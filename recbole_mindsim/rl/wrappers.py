"""Small wrappers, each for one environment and in vector form. They may be stacked in any order."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import AutoresetMode, VectorActionWrapper, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.slates import best_slates, dots, unit, vector_sums

Reward = Callable[[np.ndarray, np.ndarray], Any]


def finite_numbers(values: Any, name: str) -> np.ndarray:
    try:
        numbers = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} cannot be {excerpt(values)}: it should hold numbers.") from None
    if not (np.abs(numbers) < 1e18).all():  # whose squares fit float32
        raise InputError(f"{name} holds NaN or an infinity; it should be of finite numbers.")
    return numbers


def _table(view: EnvView, vectors: np.ndarray | None) -> np.ndarray:
    own = view.catalogue.news_vectors
    table = own if vectors is None else finite_numbers(vectors, "vectors").astype(np.float32)
    if table.ndim != 2 or len(table) != len(own) or not table.size:
        raise InputError(
            f"vectors has the shape {table.shape}; it needs a row for each of the {len(own)} news numbers."
        )
    return np.ascontiguousarray(unit(table)) * (np.arange(len(table)) > 0)[:, None]


def _as_lists(vectors: np.ndarray | None) -> Any:
    """For the environment's spec, which has to convert to JSON."""
    return None if vectors is None else np.asarray(vectors).tolist()


class ResetMode(VectorWrapper):
    """TorchRL asks the outermost wrapper for this."""

    @property
    def autoreset_mode(self) -> AutoresetMode:
        return AutoresetMode(self.metadata["autoreset_mode"])


class _Query:
    def __init__(self, env: Any, vectors: np.ndarray | None, repeat_penalty: float) -> None:
        self.view, self.repeat_penalty = EnvView(env), finite_numbers(repeat_penalty, "repeat_penalty")
        if self.repeat_penalty.ndim:
            raise InputError(f"repeat_penalty cannot be {excerpt(repeat_penalty)}: it should be one number.")
        self.table = _table(self.view, vectors)
        self.space = Box(-1, 1, self.table.shape[1:], np.float32)

    def __call__(self, queries: Any, shape: tuple[int, ...]) -> np.ndarray:
        queries = finite_numbers(queries, "The query").astype(np.float32)
        if queries.shape != shape:
            raise InputError(f"The query has the shape {queries.shape}; it should be {shape}.")
        cosines = dots(self.table, self.view.observed("pool"), unit(queries.reshape(-1, shape[-1])))
        slates = best_slates(
            cosines - self.repeat_penalty * self.view.observed("shown"), self.view.options.slate_size
        )
        return slates.reshape(*shape[:-1], -1)


class QueryAction(gym.ActionWrapper, RecordConstructorArgs):
    """The action is a vector, and the slate is the news of the pool with the highest cosine to it.

    Args:
        env: One of our environments.
        vectors: [news number, size] in place of the news vectors, for instance with fewer dimensions.
        repeat_penalty: What each earlier showing takes from a cosine.

    Example:
        >>> env = QueryAction(env, repeat_penalty=0.2)
    """

    def __init__(self, env: gym.Env, vectors: np.ndarray | None = None, repeat_penalty: float = 0.4) -> None:
        super().__init__(env)
        self._query = _Query(env, vectors, repeat_penalty)
        RecordConstructorArgs.__init__(self, vectors=_as_lists(vectors), repeat_penalty=float(repeat_penalty))
        self.action_space = self._query.space

    def action(self, action: Any) -> np.ndarray:
        return self._query(action, self._query.space.shape)


class VectorQueryAction(ResetMode, VectorActionWrapper):
    """``QueryAction`` for a vector environment.

    Args:
        env: From ``gymnasium.make_vec``.
        vectors: [news number, size] in place of the news vectors, for instance with fewer dimensions.
        repeat_penalty: What each earlier showing takes from a cosine.

    Example:
        >>> env = VectorQueryAction(env, repeat_penalty=0.2)
    """

    def __init__(
        self, env: VectorEnv, vectors: np.ndarray | None = None, repeat_penalty: float = 0.4
    ) -> None:
        super().__init__(env)
        self._query = _Query(env, vectors, repeat_penalty)
        self.single_action_space = self._query.space
        self.action_space = batch_space(self._query.space, env.num_envs)

    def actions(self, actions: Any) -> np.ndarray:
        return self._query(actions, (self.num_envs, *self._query.space.shape))


class _Summary:
    def __init__(self, env: Any, vectors: np.ndarray | None) -> None:
        view = EnvView(env)
        self.table = _table(view, vectors)
        self.space = Box(-1, 1, (self.table.shape[1] + 2,), np.float32)
        self._totals = np.zeros((view.users, self.space.shape[0]), np.float32)

    def __call__(self, observation: Observation, rows: Any = slice(None)) -> np.ndarray:
        """Take in an observation of the users ``rows``, and summarise their episodes so far."""
        slate, clicks = np.atleast_2d(observation["slate"], observation["clicks"])
        totals, is_new = self._totals[rows], slate[:, 0] == 0
        totals[is_new] = 0
        if "history" in observation:
            totals[is_new, :-2] = vector_sums(self.table, np.atleast_2d(observation["history"])[is_new])
        totals[:, :-2] += vector_sums(self.table, slate * clicks)
        totals[:, -2] += clicks.sum(axis=1)
        totals[:, -1] += ~is_new
        self._totals[rows] = totals
        return np.concatenate([unit(totals[:, :-2]), totals[:, -2:] / (totals[:, -2:] + 10)], axis=1)


class ClickSummary(gym.ObservationWrapper, RecordConstructorArgs):
    """The observation is one flat vector.

    It holds the direction of the mean of the history and the clicks so far, then n / (n + 10) for the number of
    clicks and for the number of slates.

    Args:
        env: One of our environments.
        vectors: [news number, size] in place of the news vectors, for instance with fewer dimensions.

    Example:
        >>> env = ClickSummary(env)
    """

    def __init__(self, env: gym.Env, vectors: np.ndarray | None = None) -> None:
        super().__init__(env)
        self._summary = _Summary(env, vectors)
        RecordConstructorArgs.__init__(self, vectors=_as_lists(vectors))
        self.observation_space = self._summary.space

    def observation(self, observation: Observation) -> np.ndarray:
        return np.asarray(self._summary(observation)[0])


class VectorClickSummary(ResetMode):
    """``ClickSummary`` for a vector environment.

    Args:
        env: From ``gymnasium.make_vec``.
        vectors: [news number, size] in place of the news vectors, for instance with fewer dimensions.

    Example:
        >>> env = VectorClickSummary(env)
    """

    def __init__(self, env: VectorEnv, vectors: np.ndarray | None = None) -> None:
        super().__init__(env)
        self._summary = _Summary(env, vectors)
        self.single_observation_space = self._summary.space
        self.observation_space = batch_space(self._summary.space, env.num_envs)
        self._latest = np.zeros((env.num_envs, *self._summary.space.shape), np.float32)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        rows = observation["slate"][:, 0] == 0  # all of them, unless a reset_mask chose some
        self._latest = self._latest.copy()
        self._latest[rows] = self._summary({key: value[rows] for key, value in observation.items()}, rows)
        return self._latest, info

    def step(self, actions: Any) -> Any:
        observation, rewards, terminated, truncated, info = self.env.step(actions)
        if "final_obs" in info:
            rows = np.flatnonzero(info["_final_obs"])
            last = {key: np.stack([final[key] for final in info["final_obs"][rows]]) for key in observation}
            for row, summary in zip(rows, self._summary(last, rows), strict=True):
                info["final_obs"][row] = summary
        self._latest = self._summary(observation)
        return self._latest, rewards, terminated, truncated, info


def _function(reward: Reward) -> Reward:
    if not callable(reward):
        raise InputError(f"reward cannot be {excerpt(reward)}: it should be a function of slate and clicks.")
    return reward


class CustomReward(gym.Wrapper, RecordConstructorArgs):
    """The reward is a function of your own.

    Args:
        env: One of our environments.
        reward: Takes the news numbers shown [slate] and their 0 or 1, and returns a number.

    Example:
        >>> env = CustomReward(env, lambda slate, clicks: clicks[..., 0])
    """

    def __init__(self, env: gym.Env, reward: Reward) -> None:
        RecordConstructorArgs.__init__(self, reward=reward, _disable_deepcopy=True)
        super().__init__(env)
        self._view, self._reward = EnvView(env), _function(reward)

    def step(self, action: Any) -> Any:
        observation, _, *rest = self.env.step(action)
        slate, clicks = self._view.last_slates()
        return observation, float(self._reward(slate[0], clicks[0])), *rest


class VectorCustomReward(ResetMode):
    """``CustomReward`` for a vector environment.

    Args:
        env: From ``gymnasium.make_vec``.
        reward: Takes the news numbers shown [users, slate] and their 0 or 1, and returns [users].

    Example:
        >>> env = VectorCustomReward(env, lambda slate, clicks: clicks[..., 0])
    """

    def __init__(self, env: VectorEnv, reward: Reward) -> None:
        super().__init__(env)
        self._view, self._reward = EnvView(env), _function(reward)

    def step(self, actions: Any) -> Any:
        observation, _, *rest = self.env.step(actions)
        slates, clicks = self._view.last_slates()
        rewards = np.asarray(self._reward(slates, clicks), float)
        if rewards.shape != (self.num_envs,):
            raise InputError(f"The reward has the shape {rewards.shape}; it should be {(self.num_envs,)}.")
        return observation, np.where(slates[:, 0] > 0, rewards, 0), *rest  # a step that resets earns nothing
