"""The command ``simulate``."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from pydantic import Field
from tqdm import tqdm

from recbole_mindsim.agents.minari_files import MINARI_DATA, also_to_minari
from recbole_mindsim.agents.policy import Policy, name_of, opened
from recbole_mindsim.agents.record import Part, Record, part_of, trajectory_table
from recbole_mindsim.agents.rollout import PlaySettings, group_size, roll_out
from recbole_mindsim.data.formats.mind_writer import write_mind
from recbole_mindsim.envs.env import MINDSimVectorEnv
from recbole_mindsim.integration.workers import Workers
from recbole_mindsim.runs.folder import class_if_own
from recbole_mindsim.settings.arguments import ConfigFiles, output_folder
from recbole_mindsim.settings.resolve import checked, defaults, resolve, user_values
from recbole_mindsim.settings.schema import Folder, RayWorkers
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.stored import Simulator
from recbole_mindsim.storage import require_free, staged, write_json

SUMMARY = "simulation.json"


class SimulateSettings(PlaySettings, EnvOptions):
    long_term: bool = False
    minari: bool = False


@checked
def simulate(
    run: Folder,
    users: Annotated[int, Field(gt=0, le=100_000_000)] = 1000,
    policy: Any = "random",
    output: Folder | None = None,
    config_files: ConfigFiles = (),
    ray_workers: RayWorkers | None = None,
    ray_address: str | None = None,
    model: str | type | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Run ``policy`` for one episode with each of ``users`` users, and write what happened.

    ``settings`` are the environment's arguments, and ``long_term``, ``minari``, ``exploration`` and ``seed``.
    ``model`` is your own class, for the simulator or the policy that is a run of it.
    """
    resolved = resolve(SimulateSettings, defaults(), user_values(config_files, settings))
    output = output_folder(output, "simulation")
    require_free(output, resolved.overwrite)
    simulator = Simulator(run, resolved.device, class_if_own(run, model), resolved.cache_dir)
    source = resolved.user_source or ("generated" if simulator.user_model.generator else "log")
    resolved = resolved.model_copy(update={"user_source": source})
    name = name_of(policy)
    policy = opened(policy, model, resolved.cache_dir, resolved.show_progress)
    record = Record(simulator)
    with staged(output, SUMMARY, [f"{MINARI_DATA}/*"]) as draft:
        with Workers(ray_workers, ray_address, resolved.device != "cpu") as workers:
            groups = _groups(simulator, policy, users, resolved, workers)
            if resolved.minari:
                env = "MINDSimLongTerm-v0" if resolved.long_term else "MINDSim-v0"
                options = resolved.model_dump(include={*EnvOptions.model_fields})
                groups = also_to_minari(groups, draft, env, simulator, options, name)
            _write_groups(groups, draft, record)
        origin = {
            "made_by": "simulate",
            "policy": name,
            "trained_on": simulator.folder.result["dataset"]["name"],
            "clicks_only": simulator.clicks_only,
            "text": simulator.folder.result["dataset"].get("text", True),
        }
        write_mind(record.log(), draft, origin)
        summary = {
            "format": 1,
            "synthetic": True,
            **origin,
            "users": users,
            "settings": resolved.model_dump(mode="json", exclude={"overwrite", "show_progress", "cache_dir"}),
            **{key: estimate.json() for key, estimate in record.figures().items()},
        }
        write_json(draft / SUMMARY, summary)
    return summary | {"output": str(output)}


def _write_groups(groups: Iterator[tuple[pa.Table, Part]], folder: Path, record: Record) -> None:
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
    simulator: Simulator, policy: Any, users: int, settings: SimulateSettings, workers: Workers
) -> Iterator[tuple[pa.Table, Part]]:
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
    simulator: Simulator, policy: Any, first: int, count: int, settings: SimulateSettings
) -> tuple[pa.Table, Part]:
    options = settings.model_dump(include={*EnvOptions.model_fields, "long_term"})
    seeds = np.random.SeedSequence([settings.seed, first]).generate_state(3).tolist()
    env = MINDSimVectorEnv(count, simulator, **options)
    rollout = roll_out(env, Policy(policy, env, settings.exploration, seeds[1]), seeds[0])
    part = part_of(
        rollout, first, simulator, settings.user_source == "generated", np.random.default_rng(seeds[2])
    )
    return trajectory_table(rollout, first), part
