"""One episode for each user of a vector environment, recorded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from pydantic import Field

from recbole_mindsim.core.settings import MACHINE_SETTINGS, Folder, Seed
from recbole_mindsim.rl.choosers import Chooser
from recbole_mindsim.rl.env import MINDSimVectorEnv
from recbole_mindsim.rl.policy import Policy
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.episodes import Episodes, Observation
from recbole_mindsim.simulator.kernel.step import OFFER
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.slates import unit, vector_sums
from recbole_mindsim.simulator.users.population import Population

_CELLS = 4_000_000
"""Commands play users in groups whose recorded pools hold about this many news."""


class CommandSettings(EnvOptions):
    """What every command that runs an environment takes."""

    seed: Seed
    overwrite: bool
    show_progress: bool
    cache_dir: Folder | None

    @property
    def machine(self) -> dict[str, Any]:
        """For the runs that the command loads."""
        return {"show_progress": self.show_progress} | (
            {"cache_dir": self.cache_dir} if self.cache_dir else {}
        )

    def recorded(self, *others: str) -> dict[str, Any]:
        """As a summary lists them, without the ``others``."""
        unused = EnvOptions.model_fields.keys() - self.arguments().keys()
        return self.model_dump(mode="json", exclude={*MACHINE_SETTINGS, *unused, *others})

    def make_env(self, users: int, simulator: Simulator, **changes: Any) -> MINDSimVectorEnv:
        return MINDSimVectorEnv(users, simulator, **self.arguments(**changes))


class PlaySettings(CommandSettings):
    exploration: float = Field(0.0, ge=0, le=1)


def group_size(options: EnvOptions) -> int:
    """How many users to play at once. Where an episode's length is not set, a usual one stands in."""
    slates = 40 if options.lives_days else options.episode_length
    return max(1, _CELLS // (options.pool_size * (20 if slates == "log" else slates)))


@dataclass(frozen=True, eq=False)
class Rollout:
    """``steps`` has a row for each slate, by user and then by step. The other arrays have one for each user."""

    steps: dict[str, np.ndarray]
    population: Population
    user: np.ndarray  # the row among the generated users, or the split's logged ones
    history: np.ndarray
    start_time: np.ndarray
    activity: np.ndarray  # how often they visit or, without a learned clock, the length of their history
    response: np.ndarray  # which of the fitted ones they had, or 0 where all are the same
    unfamiliar: np.ndarray  # how many of their slates were unlike any in the log

    @property
    def returns(self) -> np.ndarray:
        return np.bincount(self.steps["user"], self.steps["reward"])


def roll_out(env: VectorEnv, policy: Policy, seed: int) -> Rollout:
    """``env`` resets on the next step. Only the first episode of each of its rows is recorded."""
    observation, _ = env.reset(seed=seed)
    episodes: Episodes = env.unwrapped.episodes  # type: ignore[attr-defined]
    users, start_time = episodes.records["user"].copy(), episodes.period.times[episodes.records["moment"]]
    population, traits = episodes.population.take(users), episodes.clock.traits
    activity = traits[users, 4] if len(traits) else population.histories.lengths
    history = observation.get("history", observation["pool"][:, :0])
    running = np.ones(env.num_envs, bool)
    response, unfamiliar = (
        episodes.records["response"] % episodes.simulator.response.count,
        np.zeros(env.num_envs),
    )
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
        unfamiliar += running & episodes.records["is_unfamiliar"]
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
    return Rollout(steps, population, users, history, start_time, activity, response, unfamiliar)


def episode_returns(env: Any, policy: Callable[[Observation], np.ndarray], seed: int) -> np.ndarray:
    """As ``roll_out(...).returns``, without the record."""
    observation = env.reset(seed=seed)[0]
    totals = np.zeros(env.num_envs)
    running = np.ones(env.num_envs, bool)
    while running.any():
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        totals += reward * running
        running &= ~(terminated | truncated)
    return totals


def first_episodes(
    env: MINDSimVectorEnv, chooser: Callable[[EnvView], Chooser], seed: int
) -> Iterator[tuple[np.ndarray, Observation, np.ndarray]]:
    """After each step, the users who took it, what they saw and their actions. Those who have ended take no time."""
    env.reset(seed=seed)
    episodes, view, rows = env.episodes, EnvView(env), np.arange(env.num_envs)
    choose = chooser(view).slates
    while len(rows):
        view.rows, seen = rows, {key: part[rows] for key, part in episodes.state.items()}
        episodes.show(rows, actions := choose(seen), OFFER)
        yield rows, seen, actions
        rows = rows[~episodes.records["is_over"][rows]]


def pair_cosines(news_vectors: np.ndarray, slates: np.ndarray) -> np.ndarray:
    """For each slate, the sum over its ordered pairs: the square of the sum, less each vector's own square."""
    vectors = unit(news_vectors)
    own = np.square(vectors).sum(axis=1)[slates].sum(axis=1)
    return np.asarray(np.square(vector_sums(vectors, slates)).sum(axis=1) - own)
