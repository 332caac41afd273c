"""The command ``simulate``."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow.parquet
from pydantic import Field
from tqdm import tqdm

from recbole_mindsim.core.resolve import checked, defaults, resolve, user_values
from recbole_mindsim.core.settings import EnvId, Folder, RayWorkers
from recbole_mindsim.core.storage import require_free, staged, write_json
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.data.formats.locate import SYNTHETIC_MARK
from recbole_mindsim.data.formats.mind_writer import write_mind
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.rl.policy import OpenedPolicy, Policy, open_policy
from recbole_mindsim.rl.rollout import PlaySettings, group_size, roll_out
from recbole_mindsim.runs.folder import RunSource
from recbole_mindsim.simulator.assumptions import assumptions
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.arguments import ConfigFiles, output_folder
from recbole_mindsim.studies.simulate.minari_files import MINARI_DATA, also_to_minari
from recbole_mindsim.studies.simulate.record import Group, Record, part_of, trajectory_table

SUMMARY = "simulation.json"
_FILES = "behaviors.tsv", "news.tsv", SYNTHETIC_MARK, "trajectories.parquet"


class SimulateSettings(PlaySettings):
    minari: bool = False
    real_histories: bool = False  # whether logged users' histories are written

    @property
    def writes_real_data(self) -> bool:
        return self.real_histories and self.user_source == "log"


@checked
def simulate(
    run: RunSource,
    users: Annotated[int, Field(gt=0, le=100_000_000)] = 1000,
    policy: Any = "random",
    output: Folder | None = None,
    config_files: ConfigFiles = (),
    ray_workers: RayWorkers | None = None,
    ray_address: str | None = None,
    model: str | type | None = None,
    env: EnvId = "MINDSim-v0",
    **settings: Any,
) -> dict[str, Any]:
    """Play a policy for one episode with each user, and write the log and the trajectories.

    Args:
        run: A simulator's run folder, or the loaded run.
        users: How many.
        policy: As for ``Policy``.
        output: The folder to write; by default a new one in ``saved``.
        config_files: YAML files of settings, or the names of presets.
        ray_workers: How many Ray workers share the work.
        ray_address: A running Ray cluster, as ``HOST:PORT``.
        model: The class of a run folder's model, if it is your own.
        env: ``MINDSim-v0``, ``MINDSimLongTerm-v0`` or ``MINDSimVisits-v0``.
        **settings: The environment's arguments, ``minari``, ``real_histories``, ``exploration`` and ``seed``.

    Returns:
        The content of ``simulation.json``.

    Example:
        >>> recbole_mindsim.simulate("saved/mindsim", 500, "content", env="MINDSimVisits-v0")
    """
    resolved = resolve(SimulateSettings, defaults(), user_values(config_files, settings) | {"env": env})
    output = output_folder(output, "simulation")
    require_free(output, resolved.overwrite)
    simulator = load_simulator(run, resolved.device, model, **resolved.machine)
    source = resolved.user_source or simulator.user_source
    resolved = resolved.model_copy(update={"user_source": source})
    opened, record = open_policy(policy, model, **resolved.machine), Record(simulator)
    with staged(output, SUMMARY, resolved.overwrite, [*_FILES, f"{MINARI_DATA}/**/*.*"]) as draft:
        with Workers(ray_workers, ray_address, resolved.device != "cpu") as workers:
            groups = _groups(simulator, opened, users, resolved, workers)
            if resolved.minari:
                groups = also_to_minari(
                    groups, draft, simulator, resolved, opened.name, resolved.writes_real_data
                )
            _write_groups(groups, draft, record)
        origin = {
            "made_by": "simulate",
            "holds_real_data": resolved.writes_real_data,
            "policy": opened.name,
            "trained_on": simulator.dataset["name"],
            "clicks_only": simulator.dataset["clicks_only"],
            "text": simulator.dataset["text"],
        }
        write_mind(record.log(), draft, origin)
        summary = {
            "format": 1,
            "synthetic": True,
            **origin,
            "users": users,
            "settings": resolved.recorded(),
            "assumed": assumptions(simulator, resolved),
            "unfamiliar_slates": record.unfamiliar_slates,
            **{key: estimate.json() for key, estimate in record.figures().items()},
        }
        write_json(draft / SUMMARY, summary)
    return summary | {"output": str(output)}


def _write_groups(groups: Iterator[Group], folder: Path, record: Record) -> None:
    """Writing a group takes as long as playing it, so the next is played meanwhile."""
    table, part = next(groups)
    path, options = folder / "trajectories.parquet", {"use_dictionary": False, "compression": "zstd"}
    with (
        pyarrow.parquet.ParquetWriter(path, table.schema, **options) as writer,
        ThreadPoolExecutor(1) as thread,
    ):
        record.parts.append(part)
        writing = thread.submit(writer.write_table, table)
        for table, part in groups:
            record.parts.append(part)
            writing.result()
            writing = thread.submit(writer.write_table, table)
        writing.result()


def _groups(
    simulator: Simulator, policy: OpenedPolicy, users: int, settings: SimulateSettings, workers: Workers
) -> Iterator[Group]:
    """Each group has a seed of its own, so it does not matter which worker runs it."""
    size = group_size(settings)
    shared = workers.put(simulator)
    calls = ((shared, policy, first, min(size, users - first), settings) for first in range(0, users, size))
    with tqdm(
        total=users, desc="Simulating", unit=" users", disable=not settings.show_progress, leave=False
    ) as bar:
        for result in workers.map(_group, calls):
            yield result()
            bar.update(min(size, users - bar.n))


def _group(
    simulator: Simulator, policy: OpenedPolicy, first: int, count: int, settings: SimulateSettings
) -> Group:
    seeds = np.random.SeedSequence([settings.seed, first]).generate_state(2).tolist()
    env = settings.make_env(count, simulator)
    rollout = roll_out(env, Policy(policy, env, settings.exploration, seeds[1]), seeds[0])
    if settings.user_source == "log" and not settings.real_histories:
        nothing = Ragged.from_lengths(np.zeros(0, np.int32), np.zeros(count, np.int64))
        rollout = replace(
            rollout, history=0 * rollout.history, population=replace(rollout.population, histories=nothing)
        )
    return trajectory_table(rollout, first, settings.writes_real_data), part_of(
        rollout, first, simulator.catalogue.news_vectors
    )
