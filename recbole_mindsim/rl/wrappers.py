"""Wrappers that change the action, the observation or the reward.

Each has a form for a single environment and one for a vector environment. They may be stacked in any order.
Articles are given by their numbers, and the number 0 is padding.

In an observation, "pool" holds the candidates, and "shown" how often the user has been shown each. "slate" is the last
slate, and "clicks" is 1 where it was clicked. An ``EnvView`` reads the environment through any wrappers. ``unit``
scales vectors to length 1, and ``vector_sums`` adds up the vectors of each user's articles.
"""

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
"""A function from the articles of a slate, and their clicks, to a reward."""

_MAX_MAGNITUDE = 1e18
"""The square of a smaller number still fits into a float32."""

# The columns of a click summary: a vector that describes what the user has read, and then two counts.
_PROFILE = slice(None, -2)
_COUNTS = slice(-2, None)
_CLICK_COUNT = -2
_SLATE_COUNT = -1
_HALF_SATURATION = 10
"""A summary gives a count n as n / (n + this), which stays below 1."""


def finite_numbers(values: Any, name: str) -> np.ndarray:
    """Return ``values`` as a float64 array. Raise an ``InputError`` about ``name`` unless all are finite numbers."""
    try:
        numbers = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} cannot be {excerpt(values)}: it should hold numbers.") from None
    if not (np.abs(numbers) < _MAX_MAGNITUDE).all():
        raise InputError(f"{name} holds NaN or an infinity; it should be of finite numbers.")
    return numbers


def _unit_article_vectors(view: EnvView, custom_vectors: np.ndarray | None) -> np.ndarray:
    """Return ``custom_vectors`` [articles, dim], or else the simulator's article vectors, scaled to length 1.

    Row 0 is set to zeros, because the number 0 is padding.
    """
    vectors = view.catalogue.news_vectors
    article_count = len(vectors)
    if custom_vectors is not None:
        vectors = finite_numbers(custom_vectors, "vectors").astype(np.float32)
    if vectors.ndim != 2 or len(vectors) != article_count or not vectors.size:
        raise InputError(
            f"vectors has the shape {vectors.shape}; it needs a row for each of the {article_count} news numbers."
        )
    is_article = np.arange(article_count) > 0
    return np.ascontiguousarray(unit(vectors)) * is_article[:, None]


def _as_lists(vectors: np.ndarray | None) -> Any:
    """Return ``vectors`` as nested lists, or None for None, because the environment's spec has to convert to JSON."""
    return None if vectors is None else np.asarray(vectors).tolist()


class AutoresetModeWrapper(VectorWrapper):
    """A vector wrapper with the attribute ``autoreset_mode``, which TorchRL reads from the outermost wrapper."""

    @property
    def autoreset_mode(self) -> AutoresetMode:
        """Whether a finished episode is reset in the same step or in the next."""
        return AutoresetMode(self.metadata["autoreset_mode"])


class _QueryRanker:
    """Turns query vectors into slates, for both the single and the vector form of ``QueryAction``.

    ``space`` is the space of one user's query.
    """

    def __init__(self, env: Any, vectors: np.ndarray | None, repeat_penalty: float) -> None:
        self.view = EnvView(env)
        self.repeat_penalty = finite_numbers(repeat_penalty, "repeat_penalty")
        if self.repeat_penalty.ndim:
            raise InputError(f"repeat_penalty cannot be {excerpt(repeat_penalty)}: it should be one number.")
        self.unit_vectors = _unit_article_vectors(self.view, vectors)
        self.space = Box(-1, 1, self.unit_vectors.shape[1:], np.float32)

    def __call__(self, queries: Any, expected_shape: tuple[int, ...]) -> np.ndarray:
        """Check ``queries``, [dim] or [users, dim], and return their slates as indices into the current pools.

        Candidates are ranked by their cosine to the query, less the penalty for each earlier showing.
        """
        queries = finite_numbers(queries, "The query").astype(np.float32)
        if queries.shape != expected_shape:
            raise InputError(f"The query has the shape {queries.shape}; it should be {expected_shape}.")
        unit_queries = unit(queries.reshape(-1, expected_shape[-1]))
        cosines = dots(self.unit_vectors, self.view.observed("pool"), unit_queries)
        scores = cosines - self.repeat_penalty * self.view.observed("shown")
        slates = best_slates(scores, self.view.options.slate_size)
        return slates.reshape(*expected_shape[:-1], -1)


class QueryAction(gym.ActionWrapper, RecordConstructorArgs):
    """Take a vector as the action, and show the articles of the pool that have the highest cosine to it.

    Args:
        env: One of our environments.
        vectors: An array [article number, dim] to use in place of the simulator's article vectors, for instance
            one with fewer dimensions.
        repeat_penalty: What each earlier showing of an article takes from its cosine.

    Example:
        >>> env = QueryAction(env, repeat_penalty=0.2)
    """

    def __init__(self, env: gym.Env, vectors: np.ndarray | None = None, repeat_penalty: float = 0.4) -> None:
        super().__init__(env)
        self._ranker = _QueryRanker(env, vectors, repeat_penalty)
        RecordConstructorArgs.__init__(self, vectors=_as_lists(vectors), repeat_penalty=float(repeat_penalty))
        self.action_space = self._ranker.space

    def action(self, action: Any) -> np.ndarray:
        """Turn a query [dim] into a slate of indices into the pool."""
        return self._ranker(action, self._ranker.space.shape)


class VectorQueryAction(AutoresetModeWrapper, VectorActionWrapper):
    """``QueryAction`` for a vector environment.

    Args:
        env: An environment from ``gymnasium.make_vec``.
        vectors: An array [article number, dim] to use in place of the simulator's article vectors, for instance
            one with fewer dimensions.
        repeat_penalty: What each earlier showing of an article takes from its cosine.

    Example:
        >>> env = VectorQueryAction(env, repeat_penalty=0.2)
    """

    def __init__(
        self, env: VectorEnv, vectors: np.ndarray | None = None, repeat_penalty: float = 0.4
    ) -> None:
        super().__init__(env)
        self._ranker = _QueryRanker(env, vectors, repeat_penalty)
        self.single_action_space = self._ranker.space
        self.action_space = batch_space(self._ranker.space, env.num_envs)

    def actions(self, actions: Any) -> np.ndarray:
        """Turn queries [users, dim] into slates [users, slate] of indices into the pools."""
        return self._ranker(actions, (self.num_envs, *self._ranker.space.shape))


class _ClickSummariser:
    """Keeps each user's running totals, for both the single and the vector form of ``ClickSummary``.

    ``space`` is the space of one user's summary.
    """

    def __init__(self, env: Any, vectors: np.ndarray | None) -> None:
        view = EnvView(env)
        self.unit_vectors = _unit_article_vectors(view, vectors)
        summary_size = self.unit_vectors.shape[1] + 2  # The counts of clicks and of slates follow the vector.
        self.space = Box(-1, 1, (summary_size,), np.float32)
        self._totals = np.zeros((view.users, summary_size), np.float32)

    def __call__(self, observation: Observation, rows: Any = slice(None)) -> np.ndarray:
        """Add an observation of the users ``rows`` to their totals, and return their summaries [users, dim + 2]."""
        slates, clicks = np.atleast_2d(observation["slate"], observation["clicks"])
        totals = self._totals[rows]

        # An empty last slate marks a new episode, whose totals start from the user's history.
        is_new_episode = slates[:, 0] == 0
        totals[is_new_episode] = 0
        if "history" in observation:
            histories = np.atleast_2d(observation["history"])[is_new_episode]
            totals[is_new_episode, _PROFILE] = vector_sums(self.unit_vectors, histories)

        clicked_articles = slates * clicks
        totals[:, _PROFILE] += vector_sums(self.unit_vectors, clicked_articles)
        totals[:, _CLICK_COUNT] += clicks.sum(axis=1)
        totals[~is_new_episode, _SLATE_COUNT] += 1
        self._totals[rows] = totals

        counts = totals[:, _COUNTS]
        return np.concatenate([unit(totals[:, _PROFILE]), counts / (counts + _HALF_SATURATION)], axis=1)


class ClickSummary(gym.ObservationWrapper, RecordConstructorArgs):
    """Replace the observation with one flat vector that summarises the episode so far.

    The vector holds the mean of the articles in the history and the clicks, scaled to length 1. Then comes
    n / (n + 10) for the number of clicks, and the same for the number of slates.

    Args:
        env: One of our environments.
        vectors: An array [article number, dim] to use in place of the simulator's article vectors, for instance
            one with fewer dimensions.

    Example:
        >>> env = ClickSummary(env)
    """

    def __init__(self, env: gym.Env, vectors: np.ndarray | None = None) -> None:
        super().__init__(env)
        self._summarise = _ClickSummariser(env, vectors)
        RecordConstructorArgs.__init__(self, vectors=_as_lists(vectors))
        self.observation_space = self._summarise.space

    def observation(self, observation: Observation) -> np.ndarray:
        """Add ``observation`` to the episode's totals, and return their summary."""
        return np.asarray(self._summarise(observation)[0])


class VectorClickSummary(AutoresetModeWrapper):
    """``ClickSummary`` for a vector environment.

    Args:
        env: An environment from ``gymnasium.make_vec``.
        vectors: An array [article number, dim] to use in place of the simulator's article vectors, for instance
            one with fewer dimensions.

    Example:
        >>> env = VectorClickSummary(env)
    """

    def __init__(self, env: VectorEnv, vectors: np.ndarray | None = None) -> None:
        super().__init__(env)
        self._summarise = _ClickSummariser(env, vectors)
        self.single_observation_space = self._summarise.space
        self.observation_space = batch_space(self._summarise.space, env.num_envs)
        self._summaries = np.zeros((env.num_envs, *self._summarise.space.shape), np.float32)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Reset the environment, and return the summaries. Users whom a ``reset_mask`` leaves out keep their last."""
        observation, info = self.env.reset(seed=seed, options=options)
        was_reset = observation["slate"][:, 0] == 0  # A new episode has an empty last slate.
        reset_observation = {key: batch[was_reset] for key, batch in observation.items()}
        self._summaries = self._summaries.copy()  # The caller may still hold the last array.
        self._summaries[was_reset] = self._summarise(reset_observation, was_reset)
        return self._summaries, info

    def step(self, actions: Any) -> Any:
        """Step the environment, and return the summaries in place of its observation."""
        observation, rewards, terminated, truncated, info = self.env.step(actions)
        # With resets in the same step, ``info`` holds the last observation of each episode that has ended. Those
        # are summarised first, because the new observation clears these users' totals.
        if "final_obs" in info:
            ended_rows = np.flatnonzero(info["_final_obs"])
            final_observations = info["final_obs"][ended_rows]
            final_batch = {key: np.stack([final[key] for final in final_observations]) for key in observation}
            for row, summary in zip(ended_rows, self._summarise(final_batch, ended_rows), strict=True):
                info["final_obs"][row] = summary
        self._summaries = self._summarise(observation)
        return self._summaries, rewards, terminated, truncated, info


def _checked_reward(reward: Reward) -> Reward:
    """Return ``reward``, or raise an ``InputError`` if it cannot be called."""
    if not callable(reward):
        raise InputError(f"reward cannot be {excerpt(reward)}: it should be a function of slate and clicks.")
    return reward


class CustomReward(gym.Wrapper, RecordConstructorArgs):
    """Compute the reward with a function of your own.

    Args:
        env: One of our environments.
        reward: A function that takes the numbers of the articles shown [slate] and their clicks [slate], each 0
            or 1, and returns a number.

    Example:
        >>> env = CustomReward(env, lambda slate, clicks: clicks[..., 0])
    """

    def __init__(self, env: gym.Env, reward: Reward) -> None:
        # Gymnasium would otherwise deep-copy ``reward`` for the spec, with any object that it belongs to.
        RecordConstructorArgs.__init__(self, reward=reward, _disable_deepcopy=True)
        super().__init__(env)
        self._view = EnvView(env)
        self._reward = _checked_reward(reward)

    def step(self, action: Any) -> Any:
        """Step the environment, and replace its reward with the custom one."""
        observation, _, terminated, truncated, info = self.env.step(action)
        slates, clicks = self._view.last_slates()  # The view gives a batch of one user.
        reward = float(self._reward(slates[0], clicks[0]))
        return observation, reward, terminated, truncated, info


class VectorCustomReward(AutoresetModeWrapper):
    """``CustomReward`` for a vector environment.

    Args:
        env: An environment from ``gymnasium.make_vec``.
        reward: A function that takes the numbers of the articles shown [users, slate] and their clicks
            [users, slate], each 0 or 1, and returns the rewards [users].

    Example:
        >>> env = VectorCustomReward(env, lambda slate, clicks: clicks[..., 0])
    """

    def __init__(self, env: VectorEnv, reward: Reward) -> None:
        super().__init__(env)
        self._view = EnvView(env)
        self._reward = _checked_reward(reward)

    def step(self, actions: Any) -> Any:
        """Step the environment, and replace its rewards with the custom ones."""
        observation, _, terminated, truncated, info = self.env.step(actions)
        slates, clicks = self._view.last_slates()
        rewards = np.asarray(self._reward(slates, clicks), float)
        if rewards.shape != (self.num_envs,):
            raise InputError(f"The reward has the shape {rewards.shape}; it should be {(self.num_envs,)}.")
        # A step that only resets a user shows an empty slate, and earns nothing.
        showed_slate = slates[:, 0] > 0
        return observation, np.where(showed_slate, rewards, 0), terminated, truncated, info
