"""An adapter from Gymnasium's vector environment to that of Stable-Baselines3."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from recbole_mindsim.core.errors import InputError

try:
    from stable_baselines3.common.vec_env import VecEnv
except ImportError as error:
    raise ImportError('SB3VecEnv needs Stable-Baselines3: pip install "recbole-mindsim[rl]"') from error


class SB3VecEnv(VecEnv):
    """Adapt a vector environment to the ``VecEnv`` interface of Stable-Baselines3.

    The last step of each episode has ``info["episode"]``, from which Stable-Baselines3 logs rewards and lengths.

    Args:
        env: An environment from ``gymnasium.make_vec``, with ``autoreset_mode="SameStep"``.

    Example:
        >>> PPO("MlpPolicy", SB3VecEnv(VectorClickSummary(VectorQueryAction(env)))).learn(100_000)
    """

    def __init__(self, env: VectorEnv) -> None:
        if env.metadata["autoreset_mode"] != AutoresetMode.SAME_STEP:
            raise InputError(
                'Stable-Baselines3 resets on the same step: pass autoreset_mode="SameStep" to make_vec.'
            )
        self.env = env
        self._episode_returns = np.zeros(env.num_envs)
        self._episode_lengths = np.zeros(env.num_envs)
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> Any:
        """Start a new episode for every user, and return the observation."""
        # ``VecEnv.seed`` stores a seed for each user, to be used once. The first seeds the whole environment.
        observation, _ = self.env.reset(seed=self._seeds[0])
        self._reset_seeds()
        self._episode_returns[:] = 0
        self._episode_lengths[:] = 0
        return observation

    def step_async(self, actions: np.ndarray) -> None:
        """Keep ``actions`` for ``step_wait``, which takes the step."""
        self._actions = actions

    def step_wait(self) -> Any:
        """Take the step, and return the observation, the rewards, whose episodes ended, and an info for each user."""
        observation, rewards, terminated, truncated, batched_info = self.env.step(self._actions)
        done = terminated | truncated
        infos = _split_info_by_user(batched_info, self.num_envs)
        self._episode_returns += rewards
        self._episode_lengths += 1
        # Stable-Baselines3 describes the end of an episode with other keys than Gymnasium does.
        for row in np.flatnonzero(done).tolist():
            info = infos[row]
            final_info = info.pop("final_info", {})
            info.update(final_info)
            info["terminal_observation"] = info.pop("final_obs")
            info["TimeLimit.truncated"] = bool(truncated[row] and not terminated[row])
            # It reads an episode's return from "r", and its length from "l".
            info.setdefault(
                "episode", {"r": self._episode_returns[row], "l": int(self._episode_lengths[row])}
            )
        self._episode_returns[done] = 0
        self._episode_lengths[done] = 0
        return observation, rewards.astype(np.float32), done, infos

    def close(self) -> None:
        """Close the environment."""
        self.env.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        """Return an attribute of the environment or of a wrapper, repeated for each of the users ``indices``."""
        return [getattr(self._layer_with(attr_name), attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        """Set an attribute of the environment or of a wrapper. All users share it, so ``indices`` is ignored."""
        setattr(self._layer_with(attr_name), attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        """Call a method of the environment or of a wrapper, and return a result for each of the users ``indices``.

        The users share one environment, so the method is called once. If it returns an array with a row for each
        user, each gets their row. Otherwise each gets the whole result.
        """
        method = getattr(self._layer_with(method_name), method_name)
        result = method(*args, **kwargs)
        has_row_per_user = isinstance(result, np.ndarray) and result.ndim > 1 and len(result) == self.num_envs
        return [result[row] if has_row_per_user else result for row in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        """Return whether the environment has a wrapper of that class, repeated for each of the users ``indices``."""
        is_wrapped = any(isinstance(layer, wrapper_class) for layer in self._layers())
        return [is_wrapped for _ in self._get_indices(indices)]

    def _layers(self) -> list[VectorEnv]:
        """Return the wrappers, from the outermost inwards, and then the environment itself."""
        layers = [self.env]
        while isinstance(layers[-1], VectorWrapper):
            layers.append(layers[-1].env)
        return layers

    def _layer_with(self, attribute: str) -> VectorEnv:
        """Return the outermost wrapper that has ``attribute``, or else the environment itself."""
        for layer in self._layers():
            if hasattr(layer, attribute):
                return layer
        return self.env.unwrapped


def _split_info_by_user(info: dict[str, Any], user_count: int) -> list[dict[str, Any]]:
    """Turn Gymnasium's batched ``info``, a dict of arrays and of nested dicts, into a dict for each user.

    In Gymnasium's form, the mask ``info["_key"]`` says which users have a value in ``info["key"]``.
    """
    infos: list[dict[str, Any]] = [{} for _ in range(user_count)]
    for key, values in info.items():
        if key.startswith("_"):
            continue
        values_by_user = _split_info_by_user(values, user_count) if isinstance(values, dict) else values
        has_value = info.get(f"_{key}", np.ones(user_count))
        for row in np.flatnonzero(has_value).tolist():
            infos[row][key] = values_by_user[row]
    return infos
