"""One episode for each user of a vector environment, recorded."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from recbole_mindsim.simulator.policies import Policy


@dataclass(frozen=True, eq=False)
class Rollout:
    """``steps`` has a row for each slate, by user and then by step. The other arrays have one for each user."""

    steps: dict[str, np.ndarray]
    users: np.ndarray
    logged: np.ndarray  # the row among the split's logged users, or -1 for a generated one
    history: np.ndarray
    start_time: np.ndarray

    @property
    def returns(self) -> np.ndarray:
        return np.bincount(self.steps["user"], self.steps["reward"])


def roll_out(env: Any, policy: Policy, seed: int) -> Rollout:
    """``env`` resets on the next step. What a seat sees after its first episode is not recorded."""
    observation, _ = env.reset(seed=seed)
    episodes = env.unwrapped.episodes
    users, start_time = episodes.users.copy(), episodes.arrivals.period.times[episodes.moment]
    logged = episodes.logged.copy()
    history = observation.get("history", observation["pool"][:, :0])
    running = np.ones(env.num_envs, bool)
    records: list[dict[str, np.ndarray]] = []
    while running.any():
        before, action = observation, policy(observation)
        observation, reward, terminated, truncated, info = env.step(action)
        record = {
            "user": np.arange(env.num_envs),
            "step": np.full(env.num_envs, len(records)),
            "pool": before["pool"],
            "shown": before["shown"],
            "action": action.astype(np.int32),
            "propensities": policy.propensities,
            "slate": observation["slate"],
            "clicks": observation["clicks"],
            "reward": reward,
            "next_pool": observation["pool"],
            "next_shown": observation["shown"],
            "terminated": terminated,
            "truncated": truncated,
        } | {key: value for key, value in info.items() if not key.startswith("_")}
        records.append({key: value[running] for key, value in record.items()})
        running &= ~(terminated | truncated)
    order = np.argsort(np.concatenate([record["user"] for record in records]), kind="stable")
    steps = {key: np.concatenate([record[key] for record in records])[order] for key in records[0]}
    return Rollout(steps, users, logged, history, start_time)
