"""The vector environment as Stable-Baselines3 takes it."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from recbole_mindsim.core.errors import InputError

try:
    from stable_baselines3.common.vec_env import VecEnv
except ImportError as error:
    raise ImportError('SB3VecEnv needs Stable-Baselines3: pip install "recbole-mindsim[rl]"') from error


class SB3VecEnv(VecEnv):
    """A vector environment as Stable-Baselines3 takes it.

    Each user's last step has ``info["episode"]``, from which Stable-Baselines3 logs rewards and lengths.

    Args:
        env: From ``gymnasium.make_vec``, with ``autoreset_mode="SameStep"``.

    Example:
        >>> PPO("MlpPolicy", SB3VecEnv(VectorClickSummary(VectorQueryAction(env)))).learn(100_000)
    """

    def __init__(self, env: VectorEnv) -> None:
        if env.metadata["autoreset_mode"] != AutoresetMode.SAME_STEP:
            raise InputError(
                'Stable-Baselines3 resets on the same step: pass autoreset_mode="SameStep" to make_vec.'
            )
        self.env = env
        self._returns, self._lengths = np.zeros((2, env.num_envs))
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> Any:
        observation, _ = self.env.reset(seed=self._seeds[0])
        self._reset_seeds()
        self._returns[:] = self._lengths[:] = 0
        return observation

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observation, rewards, terminated, truncated, info = self.env.step(self._actions)
        done, infos = terminated | truncated, _for_each_user(info, self.num_envs)
        self._returns += rewards
        self._lengths += 1
        for row in np.flatnonzero(done).tolist():
            own = infos[row]
            own |= own.pop("final_info", {})
            own["terminal_observation"] = own.pop("final_obs")
            own["TimeLimit.truncated"] = bool(truncated[row] and not terminated[row])
            own.setdefault("episode", {"r": self._returns[row], "l": int(self._lengths[row])})
        self._returns[done] = self._lengths[done] = 0
        return observation, rewards.astype(np.float32), done, infos

    def close(self) -> None:
        self.env.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._owner(attr_name), attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self._owner(attr_name), attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        """The users share one environment, so it is called once. An array with a row for each user is dealt out."""
        result = getattr(self._owner(method_name), method_name)(*args, **kwargs)
        has_rows = isinstance(result, np.ndarray) and result.ndim > 1 and len(result) == self.num_envs
        return [result[row] if has_rows else result for row in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [
            any(isinstance(layer, wrapper_class) for layer in self._layers())
            for _ in self._get_indices(indices)
        ]

    def _layers(self) -> list[VectorEnv]:
        """From the outermost wrapper to the environment."""
        layers = [self.env]
        while isinstance(layers[-1], VectorWrapper):
            layers.append(layers[-1].env)
        return layers

    def _owner(self, name: str) -> VectorEnv:
        return next((layer for layer in self._layers() if hasattr(layer, name)), self.env.unwrapped)


def _for_each_user(info: dict[str, Any], users: int) -> list[dict[str, Any]]:
    """Gymnasium's dict of arrays, where ``_key`` says who has a ``key``, as a dict for each user."""
    infos: list[dict[str, Any]] = [{} for _ in range(users)]
    for key, values in info.items():
        if not key.startswith("_"):
            each = _for_each_user(values, users) if isinstance(values, dict) else values
            for row in np.flatnonzero(info.get(f"_{key}", np.ones(users))).tolist():
                infos[row][key] = each[row]
    return infos
