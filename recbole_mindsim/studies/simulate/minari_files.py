"""Trajectories as a Minari dataset. Minari is an optional dependency."""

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
from recbole_mindsim.studies.simulate.record import Group

DATASET = "mindsim-v0"
MINARI_DATA = f"minari/{DATASET}/data"


def also_to_minari(
    groups: Iterator[Group],
    folder: Path,
    simulator: Simulator,
    options: EnvOptions,
    policy: str,
    holds_real_data: bool,
) -> Iterator[Group]:
    """Pass ``groups`` on, and write their episodes below ``folder``."""
    if not find_spec("minari"):
        raise InputError('minari=true needs Minari: pip install "recbole-mindsim[offline]"')
    import minari
    from minari.dataset.minari_storage import MinariStorage

    spec, spaces = gym.spec(options.env), MINDSimEnv(simulator, **options.arguments())
    arguments = options.arguments(simulator=str(Path(simulator.name).resolve()))
    (folder / MINARI_DATA).mkdir(parents=True)
    # Minari joins a relative path twice, and its default format, HDF5, crashes the process on a full disk.
    storage = MinariStorage.new(
        folder.absolute() / MINARI_DATA,
        spaces.observation_space,
        spaces.action_space,
        replace(spec, kwargs=arguments),
        "arrow",
    )
    description = f"Synthetic: simulated readers of {simulator.dataset['name']}"
    description += ". It holds real data: their histories" * holds_real_data
    storage.update_metadata(
        {
            "dataset_id": DATASET,
            "minari_version": minari.__version__,
            "algorithm_name": policy,
            "description": description,
        }
    )
    for table, part in groups:
        storage.update_episodes(_episodes(table))
        yield table, part


def _episodes(table: pa.Table) -> Iterator[Any]:
    """An episode has one observation more than it has actions."""
    from minari.data_collector import EpisodeBuffer

    def array(column: pa.Array) -> np.ndarray:
        if not pa.types.is_list(column.type):
            return np.asarray(column)
        return np.asarray(column.flatten()).reshape(len(column), len(column[0]))

    columns = {name: array(table[name].combine_chunks()) for name in table.column_names}
    for rows in np.split(np.arange(len(table)), np.flatnonzero(np.diff(columns["user"])) + 1):
        own = {name: values[rows] for name, values in columns.items()}
        seen = {name: np.concatenate([own[name][:1], own[f"next_{name}"]]) for name in ("pool", "shown")}
        seen |= {name: np.pad(own[name], ((1, 0), (0, 0))) for name in ("slate", "clicks")}
        if own["history"].size:
            seen["history"] = np.repeat(own["history"][:1], len(rows) + 1, axis=0)
        yield EpisodeBuffer(
            observations=seen,
            actions=own["action"].astype(np.int64),
            rewards=own["reward"].tolist(),
            terminations=own["terminated"].tolist(),
            truncations=own["truncated"].tolist(),
            infos={"propensities": np.pad(own["propensities"], ((1, 0), (0, 0)), constant_values=1)},
        )
