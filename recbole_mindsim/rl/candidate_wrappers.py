"""Wrappers for agents that score each candidate: their features in the observation, and scores as the action."""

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
from recbole_mindsim.rl.wrappers import ResetMode, finite_numbers
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.slates import best_slates


def _slates(scores: Any, shape: tuple[int, ...], size: int) -> np.ndarray:
    if (scores := finite_numbers(scores, "The action")).shape != shape:
        raise InputError(
            f"The action has the shape {scores.shape}; it should be {shape}, a score for each candidate."
        )
    return best_slates(np.atleast_2d(scores), size).reshape(*shape[:-1], size)


class ScoreAction(gym.ActionWrapper, RecordConstructorArgs):
    """The action is a score for each news of the pool, and the slate is the highest, best first.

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
        return _slates(action, (self._options.pool_size,), self._options.slate_size)


class VectorScoreAction(ResetMode, VectorActionWrapper):
    """``ScoreAction`` for a vector environment.

    Args:
        env: From ``gymnasium.make_vec``.

    Example:
        >>> env = VectorScoreAction(env)
    """

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._options = EnvView(env).options
        self.single_action_space = Box(-1, 1, (self._options.pool_size,), np.float32)
        self.action_space = batch_space(self.single_action_space, env.num_envs)

    def actions(self, actions: Any) -> np.ndarray:
        return _slates(actions, (self.num_envs, self._options.pool_size), self._options.slate_size)


class _Added:
    def __init__(self, env: Any, inner: gym.Space) -> None:
        if not isinstance(inner, Dict):
            raise InputError(
                "CandidateFeatures adds to the environment's own observation, so not to a ClickSummary."
            )
        view = EnvView(env)
        self._features = Features(view, with_vectors=True)
        pool = view.options.pool_size
        shapes = {
            "vectors": (pool, view.catalogue.news_vectors.shape[1]),
            "features": (pool, len(CANDIDATE_FEATURES)),
            "user_features": (len(USER_FEATURES),),
        }
        added: dict[str, gym.Space] = {
            key: Box(-np.inf, np.inf, shape, np.float32) for key, shape in shapes.items()
        }
        added["categories"] = Box(0, int(view.catalogue.topics.max()), (pool,), np.int32)
        self.space = Dict(inner.spaces | added)

    def __call__(self, observation: Observation, has_stepped: np.ndarray | bool = True) -> Observation:
        seen = self._features(observation, has_stepped)
        added = {
            "features": seen.candidates,
            "user_features": seen.user,
            "categories": seen.categories,
            "vectors": seen.vectors,
        }
        own = {key: value if observation["pool"].ndim == 2 else value[0] for key, value in added.items()}
        return observation | own


class CandidateFeatures(gym.ObservationWrapper, RecordConstructorArgs):
    """The observation gains each candidate's ``vectors``, ``categories`` and ``features``, and ``user_features``.

    Args:
        env: One of our environments.

    Example:
        >>> env = CandidateFeatures(env)
    """

    names = {"features": CANDIDATE_FEATURES, "user_features": USER_FEATURES}  # noqa: RUF012

    def __init__(self, env: gym.Env) -> None:
        RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self._added = _Added(env, env.observation_space)
        self.observation_space = self._added.space

    def observation(self, observation: Observation) -> Observation:
        return self._added(observation)


class VectorCandidateFeatures(ResetMode):
    """``CandidateFeatures`` for a vector environment. It needs resets on the next step, which are the default.

    Args:
        env: From ``gymnasium.make_vec``.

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
        self._added = _Added(env, env.single_observation_space)
        self.single_observation_space = self._added.space
        self.observation_space = batch_space(self._added.space, env.num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._added(observation, observation["slate"][:, 0] == 0), info  # a reset_mask may spare some

    def step(self, actions: Any) -> Any:
        observation, *rest = self.env.step(actions)
        return self._added(observation), *rest


def _one_place(env: Any) -> Discrete:
    options = EnvView(env).options
    if options.slate_size != 1:
        raise InputError(
            f"DiscreteAction is for slates of one, and not of {options.slate_size}: pass slate_size=1."
        )
    return Discrete(options.pool_size)


class DiscreteAction(gym.ActionWrapper, RecordConstructorArgs):
    """For slates of one: the action is one index into the pool, as DQN needs it.

    Args:
        env: One of our environments, with ``slate_size=1``.

    Example:
        >>> env = DiscreteAction(gymnasium.make("MINDSim-v0", simulator="saved/mindsim", slate_size=1))
    """

    def __init__(self, env: gym.Env) -> None:
        RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self.action_space = _one_place(env)

    def action(self, action: Any) -> np.ndarray:
        return np.reshape(action, -1)


class VectorDiscreteAction(ResetMode, VectorActionWrapper):
    """``DiscreteAction`` for a vector environment.

    Args:
        env: From ``gymnasium.make_vec``, with ``slate_size=1``.

    Example:
        >>> env = VectorDiscreteAction(env)
    """

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self.single_action_space = _one_place(env)
        self.action_space = batch_space(self.single_action_space, env.num_envs)

    def actions(self, actions: Any) -> np.ndarray:
        return np.reshape(actions, (-1, 1))
