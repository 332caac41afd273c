"""Wrappers for agents that score each candidate.

They add the candidates' features to the observation, and take scores, or the index of one candidate, as the action.

An ``EnvView`` reads the environment's options and its ``catalogue`` of articles through any wrappers.
``CANDIDATE_FEATURES`` and ``USER_FEATURES`` are the names of the features' columns.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import AutoresetMode, VectorActionWrapper, VectorEnv
from gymnasium.vector.utils import batch_space

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.rl.features import CANDIDATE_FEATURES, USER_FEATURES, Features
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.rl.wrappers import AutoresetModeWrapper, finite_numbers
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.slates import best_slates


def _slates_from_scores(scores: Any, expected_shape: tuple[int, ...], slate_size: int) -> np.ndarray:
    """Check an action of ``scores``, [pool] or [users, pool], and return the indices of the highest, best first."""
    scores = finite_numbers(scores, "The action")
    if scores.shape != expected_shape:
        raise InputError(
            f"The action has the shape {scores.shape}; it should be {expected_shape}, a score for each candidate."
        )
    slates = best_slates(np.atleast_2d(scores), slate_size)
    return slates.reshape(*expected_shape[:-1], slate_size)


class ScoreAction(gym.ActionWrapper, RecordConstructorArgs):
    """Take a score for each article of the pool as the action, and show the highest-scoring ones, best first.

    Args:
        env: One of our environments.

    Example:
        >>> env = ScoreAction(env)
    """

    def __init__(self, env: gym.Env) -> None:
        RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self._options = EnvView(env).options
        self.action_space = Box(-1, 1, (self._options.pool_size,), np.float32)

    def action(self, action: Any) -> np.ndarray:
        """Turn scores [pool] into a slate of indices into the pool."""
        return _slates_from_scores(action, (self._options.pool_size,), self._options.slate_size)


class VectorScoreAction(AutoresetModeWrapper, VectorActionWrapper):
    """``ScoreAction`` for a vector environment.

    Args:
        env: An environment from ``gymnasium.make_vec``.

    Example:
        >>> env = VectorScoreAction(env)
    """

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._options = EnvView(env).options
        self.single_action_space = Box(-1, 1, (self._options.pool_size,), np.float32)
        self.action_space = batch_space(self.single_action_space, env.num_envs)

    def actions(self, actions: Any) -> np.ndarray:
        """Turn scores [users, pool] into slates [users, slate] of indices into the pools."""
        return _slates_from_scores(
            actions, (self.num_envs, self._options.pool_size), self._options.slate_size
        )


class _FeatureAdder:
    """Adds features to observations, for both the single and the vector form of ``CandidateFeatures``.

    ``inner_space`` is the space of one user's observation before the addition, and ``space`` is that after it.
    """

    def __init__(self, env: Any, inner_space: gym.Space) -> None:
        # The wrapper ``ClickSummary`` replaces the dict with a flat vector, to which no keys can be added.
        if not isinstance(inner_space, Dict):
            raise InputError(
                "CandidateFeatures adds to the environment's own observation, so not to a ClickSummary."
            )
        view = EnvView(env)
        self._features = Features(view, with_vectors=True)
        pool_size = view.options.pool_size
        vector_size = view.catalogue.news_vectors.shape[1]
        added_spaces: dict[str, gym.Space] = {
            "vectors": Box(-np.inf, np.inf, (pool_size, vector_size), np.float32),
            "features": Box(-np.inf, np.inf, (pool_size, len(CANDIDATE_FEATURES)), np.float32),
            "user_features": Box(-np.inf, np.inf, (len(USER_FEATURES),), np.float32),
            "categories": Box(0, int(view.catalogue.topics.max()), (pool_size,), np.int32),
        }
        self.space = Dict(inner_space.spaces | added_spaces)

    def __call__(self, observation: Observation, has_stepped: np.ndarray | bool = True) -> Observation:
        """Return ``observation``, of one user or of a batch, with the features added.

        ``has_stepped`` [users] says who has taken a step, or been reset, since the last call. Only their last
        slates are added to the running counts behind the features.
        """
        features = self._features(observation, has_stepped)
        added = {
            "features": features.candidates,
            "user_features": features.user,
            "categories": features.categories,
            "vectors": features.vectors,
        }
        is_batched = observation["pool"].ndim == 2
        if not is_batched:
            added = {key: batch[0] for key, batch in added.items()}
        return observation | added


class CandidateFeatures(gym.ObservationWrapper, RecordConstructorArgs):
    """Add each candidate's ``vectors``, ``categories`` and ``features``, and ``user_features``, to the observation.

    ``CandidateFeatures.names`` lists the columns of ``features`` and ``user_features``.

    Args:
        env: One of our environments.

    Example:
        >>> env = CandidateFeatures(env)
    """

    names = {"features": CANDIDATE_FEATURES, "user_features": USER_FEATURES}  # noqa: RUF012

    def __init__(self, env: gym.Env) -> None:
        RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self._add_features = _FeatureAdder(env, env.observation_space)
        self.observation_space = self._add_features.space

    def observation(self, observation: Observation) -> Observation:
        """Return ``observation`` with the features added."""
        return self._add_features(observation)


class VectorCandidateFeatures(AutoresetModeWrapper):
    """``CandidateFeatures`` for a vector environment, which must reset on the next step, as it does by default.

    Args:
        env: An environment from ``gymnasium.make_vec``.

    Example:
        >>> env = VectorCandidateFeatures(env)
    """

    def __init__(self, env: VectorEnv) -> None:
        if env.metadata.get("autoreset_mode") == AutoresetMode.SAME_STEP:
            raise InputError(
                'VectorCandidateFeatures needs autoreset_mode="NextStep": after a reset in the same step, the last '
                "pool's features are gone. For Stable-Baselines3, wrap each environment in CandidateFeatures."
            )
        super().__init__(env)
        self._add_features = _FeatureAdder(env, env.single_observation_space)
        self.single_observation_space = self._add_features.space
        self.observation_space = batch_space(self._add_features.space, env.num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the environment, and add the features to its observation."""
        observation, info = self.env.reset(seed=seed, options=options)
        # The option ``reset_mask`` can leave users in mid-episode, and their last slate must not count twice.
        # A user who was reset has an empty last slate.
        was_reset = observation["slate"][:, 0] == 0
        return self._add_features(observation, has_stepped=was_reset), info

    def step(self, actions: Any) -> Any:
        """Step the environment, and add the features to its observation."""
        observation, rewards, terminated, truncated, info = self.env.step(actions)
        return self._add_features(observation), rewards, terminated, truncated, info


def _discrete_action_space(env: Any) -> Discrete:
    """Return the space of one index into the pool. Raise an ``InputError`` unless the slate size is 1."""
    options = EnvView(env).options
    if options.slate_size != 1:
        raise InputError(
            f"DiscreteAction is for slates of one, and not of {options.slate_size}: pass slate_size=1."
        )
    return Discrete(options.pool_size)


class DiscreteAction(gym.ActionWrapper, RecordConstructorArgs):
    """Take one index into the pool as the action, as DQN needs it. This is for slates of one article.

    Args:
        env: One of our environments, with ``slate_size=1``.

    Example:
        >>> env = DiscreteAction(gymnasium.make("MINDSim-v0", simulator="saved/mindsim", slate_size=1))
    """

    def __init__(self, env: gym.Env) -> None:
        RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self.action_space = _discrete_action_space(env)

    def action(self, action: Any) -> np.ndarray:
        """Turn an index into a slate of one article."""
        return np.reshape(action, -1)


class VectorDiscreteAction(AutoresetModeWrapper, VectorActionWrapper):
    """``DiscreteAction`` for a vector environment.

    Args:
        env: An environment from ``gymnasium.make_vec``, with ``slate_size=1``.

    Example:
        >>> env = VectorDiscreteAction(env)
    """

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self.single_action_space = _discrete_action_space(env)
        self.action_space = batch_space(self.single_action_space, env.num_envs)

    def actions(self, actions: Any) -> np.ndarray:
        """Turn indices [users] into slates [users, 1]."""
        return np.reshape(actions, (-1, 1))
