"""The command ``simulate`` plays a policy against simulated users, and writes what happened.

The users are played in groups, so that the trajectories of all of them are never in memory at once.

A ``Rollout`` is the record of one episode for each user of a group. A ``PlayedGroup`` is what is kept of it: a table
of trajectories with a row for each slate, and a *tally*, which has its part of the click log and each user's totals.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow.parquet
from pydantic import Field
from tqdm import tqdm

from recbole_mindsim.core.outputs import require_free, staged
from recbole_mindsim.core.resolve import checked, defaults, resolve, user_values
from recbole_mindsim.core.settings import EnvId, Folder, RayWorkers
from recbole_mindsim.core.storage import write_json
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.data.formats.locate import SYNTHETIC_MARK
from recbole_mindsim.data.formats.mind_writer import write_mind
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.rl.policy import OpenedPolicy, Policy, open_policy
from recbole_mindsim.rl.rollout import PlaySettings, Rollout, group_size, roll_out
from recbole_mindsim.runs.folder import RunSource
from recbole_mindsim.simulator.assumptions import assumptions
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.arguments import ConfigFiles, output_folder
from recbole_mindsim.studies.report import console
from recbole_mindsim.studies.simulate.minari_files import MINARI_DATA, tee_to_minari
from recbole_mindsim.studies.simulate.record import (
    PlayedGroup,
    SimulationRecord,
    tally_rollout,
    trajectory_table,
)

SUMMARY = "simulation.json"
_OUTPUT_FILES = ("behaviors.tsv", "news.tsv", SYNTHETIC_MARK, "trajectories.parquet", f"{MINARI_DATA}/**/*.*")
"""What matches these patterns in the output folder belongs to an earlier simulation, and is replaced."""


class SimulateSettings(PlaySettings):
    """These are the settings of ``simulate``: those of playing a policy, and what is written."""

    minari: bool = False  # whether the trajectories are also written as a Minari dataset
    real_histories: bool = False  # whether to write histories even if they may be those of real users

    def plays_real_users(self, simulator: Simulator) -> bool:
        """Return whether the users come from the log, or are generated ones that may be copies of those."""
        return self.user_source == "log" or simulator.generated_are_private

    def writes_real_data(self, simulator: Simulator) -> bool:
        """Return whether the output holds what real users have read."""
        return self.real_histories and self.plays_real_users(simulator)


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
        users: How many users to simulate.
        policy: The policy that chooses the slates, as for ``Policy``.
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
    # ``machine`` has the settings that concern only this machine, such as the cache folder.
    simulator = load_simulator(run, resolved.device, model, **resolved.machine)
    # The users are "generated" or come from the "log". Unless the settings say which, the simulator's default
    # applies.
    user_source = resolved.user_source or simulator.user_source
    resolved = resolved.model_copy(update={"user_source": user_source})
    opened_policy = open_policy(policy, model, **resolved.machine)
    record = SimulationRecord(simulator)
    # The files in ``draft`` move into ``output`` on success.
    with staged(output, SUMMARY, resolved.overwrite, stale=_OUTPUT_FILES) as draft:
        with Workers(ray_workers, ray_address, use_gpu=resolved.device != "cpu") as workers:
            # The groups are a lazy stream: each is played only when ``_write_groups`` asks for it.
            groups = _play_groups(simulator, opened_policy, users, resolved, workers)
            if resolved.minari:
                groups = tee_to_minari(
                    groups,
                    draft,
                    simulator,
                    resolved,
                    opened_policy.name,
                    holds_real_data=resolved.writes_real_data(simulator),
                )
            _write_groups(groups, draft, record)
        # This is stored with the written log, to say where its synthetic data came from.
        origin = {
            "made_by": "simulate",
            "holds_real_data": resolved.writes_real_data(simulator),
            "policy": opened_policy.name,
            "trained_on": simulator.dataset["name"],
            # Such a log recorded no unclicked candidates, so its simulator's click rates are uncalibrated.
            "clicks_only": simulator.dataset["clicks_only"],
            "text": simulator.dataset["text"],  # whether the simulator used the articles' text
        }
        write_mind(record.log(), draft, origin)
        summary = {
            "format": 1,
            "synthetic": True,
            **origin,
            "users": users,
            "settings": resolved.recorded(),
            # These are phrases for what the simulator assumes, and its log could not confirm.
            "assumed": assumptions(simulator, resolved),
            # This is the share of slates that were unlike any in the real log.
            "unfamiliar_slates": record.unfamiliar_slates,
            **{key: estimate.json() for key, estimate in record.metrics().items()},
        }
        write_json(draft / SUMMARY, summary)
    return console.Summary(summary | {"output": str(output)}, console.simulate)


def _write_groups(groups: Iterator[PlayedGroup], folder: Path, record: SimulationRecord) -> None:
    """Write each group's trajectories to ``trajectories.parquet``, and add its tally to ``record``.

    Writing a group takes as long as playing it, so a second thread writes while the next group is played.
    """
    trajectories, tally = next(groups)  # The writer needs the first group's schema.
    path = folder / "trajectories.parquet"
    with (
        pyarrow.parquet.ParquetWriter(
            path, trajectories.schema, use_dictionary=False, compression="zstd"
        ) as writer,
        ThreadPoolExecutor(max_workers=1) as writer_thread,
    ):
        record.tallies.append(tally)
        pending_write = writer_thread.submit(writer.write_table, trajectories)
        for trajectories, tally in groups:
            record.tallies.append(tally)
            pending_write.result()  # Waiting keeps unwritten groups from piling up in memory.
            pending_write = writer_thread.submit(writer.write_table, trajectories)
        pending_write.result()


def _play_groups(
    simulator: Simulator, policy: OpenedPolicy, user_count: int, settings: SimulateSettings, workers: Workers
) -> Iterator[PlayedGroup]:
    """Play ``user_count`` users in groups on the ``workers``, and yield the groups in order, with a progress bar."""
    users_per_group = group_size(settings)
    shared_simulator = workers.put(simulator)
    calls = (
        (shared_simulator, policy, first_user, min(users_per_group, user_count - first_user), settings)
        for first_user in range(0, user_count, users_per_group)
    )
    with tqdm(
        total=user_count, desc="Simulating", unit=" users", disable=not settings.show_progress, leave=False
    ) as progress:
        for wait_for_group in workers.map(_play_group, calls):
            yield wait_for_group()
            progress.update(min(users_per_group, user_count - progress.n))


def _play_group(
    simulator: Simulator, policy: OpenedPolicy, first_user: int, user_count: int, settings: SimulateSettings
) -> PlayedGroup:
    """Play one episode with each of ``user_count`` users, and return their trajectories and their tally.

    The users are numbered from ``first_user``. The group's seeds derive from that number, so it does not matter
    which worker plays it.
    """
    env_seed, policy_seed = np.random.SeedSequence([settings.seed, first_user]).generate_state(2).tolist()
    env = settings.make_env(user_count, simulator)
    rollout = roll_out(env, Policy(policy, env, settings.exploration, policy_seed), env_seed)
    if settings.plays_real_users(simulator) and not settings.real_histories:
        rollout = _without_histories(rollout, user_count)
    trajectories = trajectory_table(rollout, first_user, settings.writes_real_data(simulator))
    tally = tally_rollout(rollout, first_user, simulator.catalogue.news_vectors)
    return trajectories, tally


def _without_histories(rollout: Rollout, user_count: int) -> Rollout:
    """Return ``rollout`` with every user's history emptied, so that no real reader's clicks are written."""
    # A rollout holds them twice: whole in ``population``, and padded in ``history``, as the first observation had
    # them.
    empty_histories = Ragged.from_lengths(np.zeros(0, np.int32), np.zeros(user_count, np.int64))
    population = replace(rollout.population, histories=empty_histories)
    only_padding = np.zeros_like(rollout.history)
    return replace(rollout, history=only_padding, population=population)
