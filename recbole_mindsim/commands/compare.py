"""The command ``compare``."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field
from tqdm import tqdm

from recbole_mindsim.agents.comparison import Outcome, compared, joined, outcome_of
from recbole_mindsim.agents.policy import Policy, name_of, opened
from recbole_mindsim.agents.rollout import PlaySettings, group_size, roll_out
from recbole_mindsim.envs.lookup import EnvId, take_options, vector_env
from recbole_mindsim.errors import InputError
from recbole_mindsim.integration.workers import Workers
from recbole_mindsim.report.compare import verdict, write_report
from recbole_mindsim.runs.folder import class_if_own
from recbole_mindsim.settings.arguments import ConfigFiles, output_folder
from recbole_mindsim.settings.resolve import checked, defaults, resolve, user_values
from recbole_mindsim.settings.schema import Folder, RayWorkers, by_commas
from recbole_mindsim.simulator.options import EnvOptions, VisitOptions
from recbole_mindsim.simulator.stored import Simulator
from recbole_mindsim.storage import read_versioned, require_free, staged, write_json

SUMMARY, _REPORT = "compare.json", "fidelity.json"


@checked
def compare(
    run: Annotated[list[Folder], BeforeValidator(by_commas), Field(min_length=1, max_length=10)],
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
    """Play ``policies`` with the same ``users`` and luck in each simulator of ``run``. Returns ``compare.json``.

    The first policy is the baseline. ``settings`` are the environment's arguments, ``exploration`` and ``seed``.
    ``reports`` are folders of ``fidelity``, for those that lie neither in ``saved`` nor in or beside a simulator.
    """
    given = user_values(config_files, settings)
    options = take_options(env, given, split="test")
    own, output = resolve(PlaySettings, defaults(), given), output_folder(output, "compare")
    require_free(output, own.overwrite)
    simulators = [Simulator(path, options.device, class_if_own(path, model), own.cache_dir) for path in run]
    found = _fidelity_verdicts(simulators, reports or [])
    arms = _arms(policies, own, model)
    for simulator in simulators:  # so that a mistake shows before anything is played
        for policy, exploration in arms.values():
            Policy(policy, vector_env(env, 1, simulator, options), exploration)
    with (
        staged(output, SUMMARY) as draft,
        Workers(ray_workers, ray_address, options.device != "cpu") as workers,
    ):
        results = [
            {
                "run": str(simulator.folder.path),
                "trained_on": simulator.folder.result["dataset"]["name"],
                "clicks_only": simulator.clicks_only,
                "fidelity": found.get(simulator.folder.fingerprint()),
                **compared(_outcomes(simulator, env, options, arms, users, own, workers)),
            }
            for simulator in simulators
        ]
        summary = {
            "format": 1,
            "synthetic": True,
            "env": env,
            "users": users,
            "settings": options.model_dump() | {"seed": own.seed},
            "policies": list(arms),
            "simulators": results,
        }
        summary["verdict"] = verdict(summary)
        write_report(draft, summary)
        write_json(draft / SUMMARY, summary)
    return summary | {"output": str(output)}


def _arms(
    policies: list[Any], settings: PlaySettings, model: str | type | None
) -> dict[str, tuple[Any, float]]:
    """By label, each policy with its exploration."""
    arms: dict[str, tuple[Any, float]] = {}
    for policy in policies:
        label, exploration = name_of(policy), settings.exploration
        if isinstance(policy, str) and (match := re.fullmatch(r"(.+)\+(\w+)=(.*)", policy)):
            if match[2] != "exploration":
                raise InputError(f"{policy}: after a + a policy takes only exploration=CHANCE.")
            policy, exploration = (
                match[1],
                resolve(PlaySettings, dict(settings), {match[2]: match[3]}).exploration,
            )
        elif exploration:
            label += f"+exploration={exploration:g}"
        label += f" ({len(arms) + 1})" * (label in arms)
        arms[label] = opened(policy, model, settings.cache_dir, settings.show_progress), exploration
    return arms


def _fidelity_verdicts(simulators: list[Simulator], named: list[Path]) -> dict[str, str]:
    """By the simulator's fingerprint. Of several reports a named one counts, or else the newest."""
    near = {
        Path("saved"),
        *(folder for own in simulators for folder in (own.folder.path, own.folder.path.parent)),
    }
    found, verdicts = [path for folder in near for path in folder.glob(f"*/{_REPORT}")], {}
    for path in sorted(found, key=lambda path: path.stat().st_mtime):
        with suppress(InputError, OSError, KeyError, TypeError):
            report = read_versioned(path, 1)
            verdicts[report["simulator"]] = str(report["verdict"])
    for path in (own if own.is_file() else own / _REPORT for own in named):
        report = read_versioned(path, 1) if path.is_file() else {}
        if report.get("simulator") not in [own.folder.fingerprint() for own in simulators]:
            raise InputError(
                f"{path} is not a fidelity report of one of these simulators. Run fidelity on it again."
            )
        verdicts[report["simulator"]] = str(report.get("verdict"))
    return verdicts


def _outcomes(
    simulator: Simulator,
    env: EnvId,
    options: EnvOptions | VisitOptions,
    arms: dict[str, tuple[Any, float]],
    users: int,
    settings: PlaySettings,
    workers: Workers,
) -> dict[str, Outcome]:
    """A group's seed is the same for all policies. Their exploration draws differ."""
    size, shared = group_size(options), workers.put(simulator)
    tasks = [(label, number, first) for number, label in enumerate(arms) for first in range(0, users, size)]
    calls = (
        (shared, env, options, *arms[label], min(size, users - first), [settings.seed, first], number)
        for label, number, first in tasks
    )
    outcomes: dict[str, Outcome] = {}
    bar = tqdm(tasks, "Comparing", disable=not settings.show_progress, leave=False)
    for (label, _, _), result in zip(bar, workers.map(_group, calls), strict=True):
        outcomes[label] = joined(outcomes[label], result()) if label in outcomes else result()
    return outcomes


def _group(
    simulator: Simulator,
    name: EnvId,
    options: EnvOptions | VisitOptions,
    policy: Any,
    exploration: float,
    count: int,
    seeds: list[int],
    number: int,
) -> Outcome:
    env, seed = (
        vector_env(name, count, simulator, options),
        int(np.random.SeedSequence(seeds).generate_state(1)[0]),
    )
    rollout = roll_out(env, Policy(policy, env, exploration, [*seeds, 1 + number]), seed)
    return outcome_of(rollout, simulator.catalogue.news_vectors)
