"""One episode for each user of a vector environment, recorded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from recbole_mindsim.agents.policy import Policy
from recbole_mindsim.envs.view import EnvView
from recbole_mindsim.settings.schema import Folder, Seed
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.options import SharedOptions
from recbole_mindsim.users.population import Population

_CELLS = 4_000_000
"""Commands play users in groups whose recorded pools hold about this many news."""


class CommandSettings(BaseModel):
    """What every command that runs an environment takes, the environment's arguments aside."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    seed: Seed
    overwrite: bool
    show_progress: bool
    cache_dir: Folder | None


class PlaySettings(CommandSettings):
    exploration: float = Field(0.0, ge=0, le=1)


def group_size(options: SharedOptions) -> int:
    """How many users to play at once. Where an episode's length is not set, a usual one stands in."""
    slates = getattr(options, "episode_length", 40)
    return max(1, _CELLS // (options.pool_size * (20 if slates == "log" else slates)))


@dataclass(frozen=True, eq=False)
class Rollout:
    """``steps`` has a row for each slate, by user and then by step. The other arrays have one for each user."""

    steps: dict[str, np.ndarray]
    population: Population
    user: np.ndarray  # the row among the generated users, or the split's logged ones
    history: np.ndarray
    start_time: np.ndarray
    activity: np.ndarray  # see ``EnvView.activities``

    @property
    def returns(self) -> np.ndarray:
        return np.bincount(self.steps["user"], self.steps["reward"])


def roll_out(env: Any, policy: Policy, seed: int) -> Rollout:
    """``env`` resets on the next step. Only the first episode of each of its rows is recorded."""
    observation, _ = env.reset(seed=seed)
    view = EnvView(env)
    (users, population), start_time, activity = view.arrivals(), view.times(), view.activities()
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
        rows = slice(None) if running.all() else running
        records.append({key: value[rows] for key, value in record.items()})
        running &= ~(terminated | truncated)
    lengths = np.bincount(np.concatenate([record["user"] for record in records]))
    steps = {key: np.empty((lengths.sum(), *own.shape[1:]), own.dtype) for key, own in records[0].items()}
    starts = np.cumsum(lengths) - lengths
    for step, record in enumerate(records):
        places = starts[record["user"]] + step
        for key, value in record.items():
            steps[key][places] = value
    return Rollout(steps, population, users, history, start_time, activity)


def episode_returns(env: Any, policy: Callable[[Observation], np.ndarray], seed: int) -> np.ndarray:
    """As ``roll_out(...).returns``, without the record."""
    observation, totals, running = (
        env.reset(seed=seed)[0],
        np.zeros(env.num_envs),
        np.ones(env.num_envs, bool),
    )
    while running.any():
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        totals += reward * running
        running &= ~(terminated | truncated)
    return totals
