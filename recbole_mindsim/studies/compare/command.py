"""The command ``compare``."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field
from tqdm import tqdm

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.resolve import checked, defaults, resolve, user_values
from recbole_mindsim.core.settings import EnvId, Folder, RayWorkers, by_commas
from recbole_mindsim.core.storage import read_versioned, require_free, staged, write_json
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.rl.policy import OpenedPolicy, Policy, PolicySource, open_policy
from recbole_mindsim.rl.rollout import PlaySettings, group_size, roll_out
from recbole_mindsim.runs.folder import RunFolder, RunSource
from recbole_mindsim.simulator.assumptions import assumptions
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.arguments import ConfigFiles, output_folder
from recbole_mindsim.studies.compare.outcomes import Outcome, compared, joined, outcome_of
from recbole_mindsim.studies.compare.report import verdict, write_report

Arms = dict[str, tuple[OpenedPolicy, float]]
"""By label, each policy with its exploration."""
SUMMARY, _REPORT = "compare.json", "fidelity.json"


@checked
def compare(
    run: Annotated[list[RunSource], BeforeValidator(by_commas), Field(min_length=1, max_length=10)],
    policies: Annotated[list[Any], BeforeValidator(by_commas), Field(min_length=2, max_length=20)],
    users: Annotated[int, Field(gt=1, le=100_000)] = 2000,
    env: EnvId = "MINDSim-v0",
    reports: Annotated[list[Folder], BeforeValidator(by_commas)] | None = None,
    output: Folder | None = None,
    config_files: ConfigFiles = (),
    ray_workers: RayWorkers | None = None,
    ray_address: str | None = None,
    model: str | type | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """An A/B test: play policies with the same users and luck.

    Args:
        run: One simulator or several, as run folders or loaded runs.
        policies: As for ``Policy``. The first is the baseline.
        users: Episodes for each policy.
        env: ``MINDSim-v0``, ``MINDSimLongTerm-v0`` or ``MINDSimVisits-v0``.
        reports: Folders of ``fidelity`` that lie neither in ``saved`` nor in or beside a simulator.
        output: The folder to write; by default a new one in ``saved``.
        config_files: YAML files of settings, or the names of presets.
        ray_workers: How many Ray workers share the work.
        ray_address: A running Ray cluster, as ``HOST:PORT``.
        model: The class of a run folder's model, if it is your own.
        **settings: The environment's arguments, ``exploration`` and ``seed``.

    Returns:
        The content of ``compare.json``.

    Example:
        >>> recbole_mindsim.compare("saved/mindsim", ["popular", "content"])["verdict"]
    """
    given = user_values(config_files, settings) | {"env": env}
    resolved = resolve(PlaySettings, defaults() | {"split": "test"}, given)
    output = output_folder(output, "compare")
    require_free(output, resolved.overwrite)
    folders = [RunFolder.open(source, model, **resolved.machine) for source in run]
    simulators = [load_simulator(folder, resolved.device) for folder in folders]
    found, arms = _fidelity_verdicts(folders, reports or []), _arms(policies, resolved, model)
    for simulator in simulators:  # so that a mistake shows before anything is played
        for policy, exploration in arms.values():
            Policy(policy, resolved.make_env(1, simulator), exploration)

    with (
        staged(output, SUMMARY, resolved.overwrite) as draft,
        Workers(ray_workers, ray_address, resolved.device != "cpu") as workers,
    ):
        results = [
            {
                "run": simulator.name,
                "trained_on": simulator.dataset["name"],
                "clicks_only": simulator.dataset["clicks_only"],
                "assumed": assumptions(simulator, resolved),
                "fidelity": found.get(folder.fingerprint()),
                **compared(_outcomes(simulator, arms, users, resolved, workers), simulator),
            }
            for folder, simulator in zip(folders, simulators, strict=True)
        ]
        summary = {
            "format": 1,
            "synthetic": True,
            "env": env,
            "users": users,
            "settings": resolved.recorded("env", "exploration"),
            "policies": list(arms),
            "simulators": results,
        }
        summary["verdict"] = verdict(summary)
        write_report(draft, summary)
        write_json(draft / SUMMARY, summary)
    return summary | {"output": str(output)}


def _arms(policies: list[PolicySource], settings: PlaySettings, model: str | type | None) -> Arms:
    arms: Arms = {}
    for policy in policies:
        exploration, suffix = (
            settings.exploration,
            f"+exploration={settings.exploration:g}" * bool(settings.exploration),
        )
        if isinstance(policy, str) and (match := re.fullmatch(r"(.+)(\+(\w+)=(.*))", policy)):
            if match[3] != "exploration":
                raise InputError(f"{policy}: after a + a policy takes only exploration=CHANCE.")
            policy, suffix = match[1], match[2]
            exploration = resolve(PlaySettings, defaults(), {"exploration": match[4]}).exploration
        opened = open_policy(policy, model, **settings.machine)
        label = opened.name + suffix
        arms[label + f" ({len(arms) + 1})" * (label in arms)] = opened, exploration
    return arms


def _fidelity_verdicts(folders: list[RunFolder], named: list[Path]) -> dict[str, str]:
    """By the simulator's fingerprint. Of several reports a named one counts, or else the newest."""
    near = {Path("saved"), *(path for folder in folders for path in (folder.path, folder.path.parent))}
    found, verdicts = [path for folder in near for path in folder.glob(f"*/{_REPORT}")], {}
    for path in sorted(found, key=lambda path: path.stat().st_mtime):
        with suppress(InputError, OSError, KeyError, TypeError):
            report = read_versioned(path, 1)
            verdicts[report["simulator"]] = str(report["verdict"])
    for path in (own if own.is_file() else own / _REPORT for own in named):
        report = read_versioned(path, 1) if path.is_file() else {}
        if report.get("simulator") not in [folder.fingerprint() for folder in folders]:
            raise InputError(
                f"{path} is not a fidelity report of one of these simulators. Run fidelity on it again."
            )
        verdicts[report["simulator"]] = str(report.get("verdict"))
    return verdicts


def _outcomes(
    simulator: Simulator, arms: Arms, users: int, settings: PlaySettings, workers: Workers
) -> dict[str, Outcome]:
    """A group's seed is the same for all policies. Their exploration draws differ."""
    size, shared = group_size(settings), workers.put(simulator)
    tasks = [(label, number, first) for number, label in enumerate(arms) for first in range(0, users, size)]
    calls = (
        (shared, settings, *arms[label], min(size, users - first), first, number)
        for label, number, first in tasks
    )
    outcomes: dict[str, Outcome] = {}
    bar = tqdm(tasks, "Comparing", disable=not settings.show_progress, leave=False)
    for (label, _, _), result in zip(bar, workers.map(_group, calls), strict=True):
        outcomes[label] = joined(outcomes[label], result()) if label in outcomes else result()
    return outcomes


def _group(
    simulator: Simulator,
    settings: PlaySettings,
    policy: OpenedPolicy,
    chance: float,
    count: int,
    first: int,
    arm: int,
) -> Outcome:
    env, seeds = settings.make_env(count, simulator), [settings.seed, first]
    seed = int(np.random.SeedSequence(seeds).generate_state(1)[0])
    rollout = roll_out(env, Policy(policy, env, chance, [*seeds, 1 + arm]), seed)
    return outcome_of(rollout, simulator.catalogue.news_vectors)
