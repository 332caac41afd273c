"""Playing one episode for each user of a vector environment, and the settings of the commands that do so.

``Episodes`` is the simulation inside an environment, with a row for each user. Its ``records`` describe each row's
episode, and its ``readers`` hold the simulated readers, whose ``population`` is all the users who can arrive.
"""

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
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.slates import unit, vector_sums
from recbole_mindsim.simulator.users.population import Population

_MAX_RECORDED_CANDIDATES = 4_000_000
"""To limit memory, commands play users in groups whose recorded pools hold about this many articles in all."""
_TYPICAL_SLATES_IN_DAYS = 40
"""The number of slates that is assumed for an episode whose length is set in days."""
_TYPICAL_LOGGED_SLATES = 20
"""The number of slates that is assumed for an episode whose length is drawn from the log."""


class CommandSettings(EnvOptions):
    """The settings of every command that runs an environment: the environment's options, and a few more."""

    seed: Seed
    overwrite: bool
    show_progress: bool
    cache_dir: Folder | None

    @property
    def machine(self) -> dict[str, Any]:
        """The settings that concern only this machine, which the command passes on to the runs that it loads."""
        settings: dict[str, Any] = {"show_progress": self.show_progress}
        if self.cache_dir:
            settings["cache_dir"] = self.cache_dir
        return settings

    def recorded(self, *excluded: str) -> dict[str, Any]:
        """Return the settings as a command's JSON summary lists them.

        That leaves out the ``excluded`` ones, those that concern only this machine, and the options that do not
        apply to the chosen environment.
        """
        # ``arguments()`` holds only the options that the chosen environment takes.
        inapplicable = EnvOptions.model_fields.keys() - self.arguments().keys()
        return self.model_dump(mode="json", exclude={*MACHINE_SETTINGS, *inapplicable, *excluded})

    def make_env(self, user_count: int, simulator: Simulator, **changes: Any) -> MINDSimVectorEnv:
        """Return a vector environment of ``user_count`` users with these options, overridden by ``changes``."""
        return MINDSimVectorEnv(user_count, simulator, **self.arguments(**changes))


class PlaySettings(CommandSettings):
    """The settings of a command that plays given policies."""

    exploration: float = Field(0.0, ge=0, le=1)


def group_size(options: EnvOptions) -> int:
    """Return how many users to play at once, so that the record of their episodes stays small enough.

    Where the number of slates in an episode is not fixed, a typical number stands in for it.
    """
    if options.lasts_for_days:  # The episode lasts for a number of days.
        slates_per_episode = _TYPICAL_SLATES_IN_DAYS
    elif options.episode_length == "log":
        slates_per_episode = _TYPICAL_LOGGED_SLATES
    else:
        slates_per_episode = options.episode_length
    return max(1, _MAX_RECORDED_CANDIDATES // (options.pool_size * slates_per_episode))


@dataclass(frozen=True, eq=False)
class Rollout:
    """The record of one episode for each user.

    The arrays in ``steps`` have a row for each slate, sorted by user and then by step. The other fields have a row
    for each user.
    """

    steps: dict[str, np.ndarray]
    population: Population
    user: np.ndarray  # the user's row among the generated users, or among the split's logged users
    history: np.ndarray  # the history in the first observation
    start_time: np.ndarray
    activity: np.ndarray  # visits per hour or, without a learned model of visits, the length of the history
    response: np.ndarray  # which of the fitted response models the episode drew, or 0 where all are the same
    unfamiliar: np.ndarray  # how many of the user's slates were unlike any in the log

    @property
    def returns(self) -> np.ndarray:
        """The sum of each user's rewards."""
        return np.bincount(self.steps["user"], self.steps["reward"])


def roll_out(env: VectorEnv, policy: Policy, seed: int) -> Rollout:
    """Reset ``env`` with ``seed``, play ``policy``, and return the record of each user's first episode.

    ``env`` must reset on the next step, which is its default.
    """
    observation, _ = env.reset(seed=seed)
    episodes: Episodes = env.unwrapped.episodes  # type: ignore[attr-defined]

    # These are read before playing, because the environment gives a row to a new user when its episode ends.
    readers = episodes.readers
    users = readers.records["user"].copy()
    # An episode's start is given as the time of the moment from which its first pool was drawn.
    start_time = episodes.period.times[episodes.pools.state.records["moment"]]
    population = readers.population.take(users)
    activity = readers.user_activity[users]
    responses = readers.responses
    no_history = observation["pool"][:, :0]
    history = observation.get("history", no_history)

    step_records, unfamiliar_counts = _record_steps(env, episodes, policy, observation)
    steps = _join_by_user(step_records)
    return Rollout(steps, population, users, history, start_time, activity, responses, unfamiliar_counts)


def _record_steps(
    env: VectorEnv, episodes: Episodes, policy: Policy, observation: Observation
) -> tuple[list[dict[str, np.ndarray]], np.ndarray]:
    """Play ``policy`` from the first ``observation`` until every user's first episode has ended.

    ``episodes`` is the simulator's state inside ``env``. Return a record for each step, with a row for each user
    who was still in their first episode, and each user's count of slates that were unlike any in the log.
    """
    running = np.ones(env.num_envs, bool)
    unfamiliar_counts = np.zeros(env.num_envs)
    step_records: list[dict[str, np.ndarray]] = []
    while running.any():
        action = policy(observation)
        next_observation, reward, terminated, truncated, info = env.step(action)
        record = {
            "user": np.arange(env.num_envs),
            "step": np.full(env.num_envs, len(step_records)),
            "pool": observation["pool"],
            "shown": observation["shown"],
            "action": action.astype(np.int32),
            "propensities": policy.propensities,
            "slate": next_observation["slate"],
            "clicks": next_observation["clicks"],
            "reward": reward,
            "next_pool": next_observation["pool"],
            "next_shown": next_observation["shown"],
            "terminated": terminated,
            "truncated": truncated,
        }
        # The keys with an underscore are Gymnasium's masks, and hold no data.
        record |= {key: column for key, column in info.items() if not key.startswith("_")}
        # A slate is unfamiliar if it gave the response networks an input outside the range that the log had.
        unfamiliar_counts += running & episodes.readers.records["is_unfamiliar"]
        rows = slice(None) if running.all() else running  # A slice saves a copy.
        step_records.append({key: column[rows] for key, column in record.items()})
        running &= ~(terminated | truncated)
        observation = next_observation
    return step_records, unfamiliar_counts


def _join_by_user(step_records: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Join the records of consecutive steps into one table, whose rows are sorted by user and then by step."""
    episode_lengths = np.bincount(np.concatenate([record["user"] for record in step_records]))
    row_count = episode_lengths.sum()
    table = {
        key: np.empty((row_count, *column.shape[1:]), column.dtype) for key, column in step_records[0].items()
    }
    episode_starts = np.cumsum(episode_lengths) - episode_lengths
    for step, record in enumerate(step_records):
        rows = episode_starts[record["user"]] + step
        for key, column in record.items():
            table[key][rows] = column
    return table


def episode_returns(env: Any, policy: Callable[[Observation], np.ndarray], seed: int) -> np.ndarray:
    """Return the total reward of each user's first episode, like ``roll_out(...).returns`` but with no record."""
    observation, _ = env.reset(seed=seed)
    returns = np.zeros(env.num_envs)
    running = np.ones(env.num_envs, bool)
    while running.any():
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        returns += reward * running
        running &= ~(terminated | truncated)
    return returns


def first_episodes(
    env: MINDSimVectorEnv, make_chooser: Callable[[EnvView], Chooser], seed: int
) -> Iterator[tuple[np.ndarray, Observation, np.ndarray]]:
    """Play each user's first episode. After each step, yield its users, their observation before it, and their slates.

    Users are given as rows of ``env``, and slates as indices into their pools. This bypasses ``env.step``, so
    that users whose episode has ended are not restarted and cost no time.
    """
    env.reset(seed=seed)
    episodes = env.episodes
    view = EnvView(env)
    chooser = make_chooser(view)
    running_rows = np.arange(env.num_envs)
    while len(running_rows):
        # This tells the chooser which users the next observation is of.
        view.rows = running_rows
        observation = {key: batch[running_rows] for key, batch in episodes.state.items()}
        actions = chooser.slates(observation)
        episodes.step(actions, running_rows)
        yield running_rows, observation, actions
        running_rows = running_rows[~episodes.records["is_over"][running_rows]]


def pair_cosines(news_vectors: np.ndarray, slates: np.ndarray) -> np.ndarray:
    """Return, for each slate, the sum of the cosines over all ordered pairs of its different positions.

    ``slates`` [slates, slate] holds rows of ``news_vectors`` [articles, dim]. The sum over the pairs is the squared
    length of the sum of the slate's unit vectors, less the squared length of each.
    """
    unit_vectors = unit(news_vectors)
    squared_lengths = np.square(unit_vectors).sum(axis=1)  # This is 1, or 0 for padding.
    sum_of_squares = squared_lengths[slates].sum(axis=1)
    square_of_sum = np.square(vector_sums(unit_vectors, slates)).sum(axis=1)
    return np.asarray(square_of_sum - sum_of_squares)
