"""This module writes trajectories as a Minari dataset for offline RL. Minari is an optional dependency.

A ``PlayedGroup`` is a pair: the trajectories of a group of users, as a table with a row for each slate, and a tally
of them that this module only passes on.
"""

from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pyarrow as pa

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.rl.env import MINDSimEnv
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.studies.simulate.record import PlayedGroup

DATASET = "mindsim-v0"
MINARI_DATA = f"minari/{DATASET}/data"


def tee_to_minari(
    groups: Iterator[PlayedGroup],
    folder: Path,
    simulator: Simulator,
    options: EnvOptions,
    policy_name: str,
    holds_real_data: bool,
) -> Iterator[PlayedGroup]:
    """Yield each of ``groups`` unchanged, after adding its episodes to a new Minari dataset below ``folder``.

    ``options`` are the environment's. ``policy_name`` and ``holds_real_data``, which says whether the trajectories
    include real users' histories, go only into the dataset's metadata.
    """
    if not find_spec("minari"):
        raise InputError('minari=true needs Minari: pip install "recbole-mindsim[offline]"')
    import minari
    from minari.dataset.minari_storage import MinariStorage

    env_spec = gym.spec(options.env)
    # ``options.arguments`` returns the options that apply to this environment, with any changes that it is passed.
    env = MINDSimEnv(simulator, **options.arguments())  # It is made only for its spaces.
    # The dataset records the arguments with which Minari can make the environment again.
    env_arguments = options.arguments(simulator=str(Path(simulator.name).resolve()))
    (folder / MINARI_DATA).mkdir(parents=True)
    # The path is absolute because Minari joins a relative one twice.
    # The format is Arrow because Minari's default, HDF5, crashes the process on a full disk.
    storage = MinariStorage.new(
        folder.absolute() / MINARI_DATA,
        env.observation_space,
        env.action_space,
        replace(env_spec, kwargs=env_arguments),
        "arrow",
    )
    description = f"Synthetic: simulated readers of {simulator.dataset['name']}"
    if holds_real_data:
        description += ". It holds real data: their histories"
    storage.update_metadata(
        {
            "dataset_id": DATASET,
            "minari_version": minari.__version__,
            "algorithm_name": policy_name,
            "description": description,
        }
    )
    for trajectories, tally in groups:
        storage.update_episodes(_episode_buffers(trajectories))
        yield trajectories, tally


def _episode_buffers(trajectories: pa.Table) -> Iterator[Any]:
    """Yield a Minari ``EpisodeBuffer`` for each user in ``trajectories``, whose rows are by user and then by step."""
    from minari.data_collector import EpisodeBuffer

    columns = {name: _to_numpy(trajectories[name].combine_chunks()) for name in trajectories.column_names}
    # An episode starts at each row where the user changes.
    episode_starts = np.flatnonzero(np.diff(columns["user"])) + 1
    for rows in np.split(np.arange(len(trajectories)), episode_starts):
        episode = {name: values[rows] for name, values in columns.items()}
        yield EpisodeBuffer(
            observations=_observations(episode),
            actions=episode["action"].astype(np.int64),
            rewards=episode["reward"].tolist(),
            terminations=episode["terminated"].tolist(),
            truncations=episode["truncated"].tolist(),
            # Minari has an info for the reset too, when no action has been taken.
            # A propensity is the probability of the policy's choice for a position, given the positions before it.
            infos={"propensities": _prepend_row(episode["propensities"], fill=1)},
        )


def _observations(episode: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return an episode's observations [steps + 1, ...], from its columns [steps, ...] of the trajectories.

    There is one observation after the reset, and one after each action. The columns "pool" and "shown" hold what was
    observed before a step's action, and "next_pool" and "next_shown" what was observed after it.
    """
    observations = {}
    # "shown" counts how often the user has been shown each article of the pool.
    for name in ("pool", "shown"):
        observations[name] = np.concatenate([episode[name][:1], episode[f"next_{name}"]])
    for name in ("slate", "clicks"):  # Nothing has been shown or clicked at the reset.
        observations[name] = _prepend_row(episode[name], fill=0)
    if episode["history"].size:  # The column has no width if the environment shows no history.
        step_count = len(episode["history"])
        observations["history"] = np.repeat(episode["history"][:1], step_count + 1, axis=0)
    return observations


def _prepend_row(values: np.ndarray, fill: int) -> np.ndarray:
    """Return ``values`` [steps, width] with a row of ``fill`` before the first."""
    return np.pad(values, ((1, 0), (0, 0)), constant_values=fill)


def _to_numpy(column: pa.Array) -> np.ndarray:
    """Return a column of scalars as an array [rows], or a column of equally long lists as an array [rows, length]."""
    if not pa.types.is_list(column.type):
        return np.asarray(column)
    return np.asarray(column.flatten()).reshape(len(column), len(column[0]))
