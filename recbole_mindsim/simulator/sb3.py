"""The vector environment as Stable-Baselines3 takes it."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from recbole_mindsim.errors import InputError

try:
    from stable_baselines3.common.vec_env import VecEnv
except ImportError as error:
    raise ImportError('SB3VecEnv needs Stable-Baselines3: pip install "recbole-mindsim[rl]"') from error


class SB3VecEnv(VecEnv):
    """Wraps a vector environment that was made with ``autoreset_mode="SameStep"``."""

    def __init__(self, env: VectorEnv) -> None:
        if env.metadata["autoreset_mode"] != AutoresetMode.SAME_STEP:
            raise InputError(
                'Stable-Baselines3 resets on the same step: pass autoreset_mode="SameStep" to make_vec.'
            )
        self.env = env
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> Any:
        observation, _ = self.env.reset(seed=self._seeds[0])
        self._reset_seeds()
        return observation

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observation, rewards, terminated, truncated, info = self.env.step(self._actions)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for row, chances in enumerate(info.get("click_probabilities", ())):
            infos[row]["click_probabilities"] = chances
        for row in np.flatnonzero(terminated | truncated).tolist():
            infos[row]["terminal_observation"] = info["final_obs"][row]
            infos[row]["TimeLimit.truncated"] = bool(truncated[row])
        return observation, rewards.astype(np.float32), terminated | truncated, infos

    def close(self) -> None:
        self.env.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.env.unwrapped, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self.env.unwrapped, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        """The users share one environment, so the method is called once."""
        return [getattr(self.env.unwrapped, method_name)(*args, **kwargs)] * len(
            list(self._get_indices(indices))
        )

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
