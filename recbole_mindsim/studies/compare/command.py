"""The command ``compare``."""

import itertools
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.outputs import finish_interrupted_swap, require_free, staged
from recbole_mindsim.core.resolve import checked, defaults, resolve, user_values
from recbole_mindsim.core.settings import EnvId, Folder, RayWorkers, by_commas
from recbole_mindsim.core.storage import read_versioned, write_json
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.data.sources import Dataset
from recbole_mindsim.rl.policy import Policy
from recbole_mindsim.runs.folder import USERS, RunFolder, RunSource
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.arguments import ConfigFiles, output_folder
from recbole_mindsim.studies.compare.arms import Arm, CompareSettings, arms_that_saw_the_days, open_arms
from recbole_mindsim.studies.compare.episodes import in_episodes
from recbole_mindsim.studies.compare.report import write_report
from recbole_mindsim.studies.compare.result import Comparison
from recbole_mindsim.studies.compare.site import RealLog, SiteSettings, check_arm, on_site
from recbole_mindsim.studies.compare.verdict import verdict, what_was_played

SUMMARY, _REPORT = "compare.json", "fidelity.json"
_OF_EPISODES, _OF_SITE = (
    {"turnover", "episode_length", "clock"},
    {"days", "retrain_hours", "reward", "no_click_leaving"},
)


def _policies(given: Any) -> list[Any] | dict[str, Any]:
    policies = (
        {str(name): own for name, own in given.items()} if isinstance(given, Mapping) else by_commas(given)
    )
    if not 2 <= len(policies) <= 20:
        raise ValueError("should hold at least 2 policies, and at most 20")
    return policies


@checked
def compare(
    run: Annotated[list[RunSource], BeforeValidator(by_commas), Field(min_length=1, max_length=10)],
    policies: Annotated[Any, AfterValidator(_policies)],
    users: Annotated[int, Field(gt=1, le=100_000)] | None = None,
    env: EnvId | None = None,
    reports: Annotated[list[Folder], BeforeValidator(by_commas)] | None = None,
    output: Folder | None = None,
    config_files: ConfigFiles = (),
    ray_workers: RayWorkers | None = None,
    ray_address: str | None = None,
    model: str | type | None = None,
    dataset: Dataset | None = None,
    **settings: Any,
) -> Comparison:
    """Forecast an A/B test: each policy serves a simulated site, with the same readers, news and luck.

    Args:
        run: One simulator or several, as run folders or loaded runs.
        policies: A list, or a dict by name. The first is the baseline. Each is a recommender with a method
            ``score(candidates, history)``, its class, ``"module:Class"``, or any that ``Policy`` takes.
        users: The size of the audience; by default the logged readers. With ``env``, the episodes: 2,000.
        env: Plays episodes of ``MINDSim-v0``, ``MINDSimLongTerm-v0`` or ``MINDSimVisits-v0``, and not the site.
        reports: Folders of ``fidelity`` that lie neither in ``saved`` nor in or beside a simulator.
        output: The folder to write; by default a new one in ``saved``.
        config_files: YAML files of settings, or the names of presets.
        ray_workers: How many Ray workers share the work.
        ray_address: A running Ray cluster, as ``HOST:PORT``.
        model: The class of a run folder's model, if it is your own.
        dataset: Where the simulator's log is now. Recommenders learn from its earlier days.
        **settings: ``days``, ``retrain_hours``, ``exploration``, ``seed`` and the environments' arguments.

    Returns:
        The content of ``compare.json``, with the DataFrames ``table``, ``by_day`` and ``readers``.

    Example:
        >>> recbole_mindsim.compare("saved/mindsim", {"today": "popular", "mine": MyRecommender}).table
    """
    given = {"split": "test"} | user_values(config_files, settings) | ({"env": env} if env else {})
    general = resolve(
        CompareSettings,
        defaults(),
        {key: given[key] for key in given.keys() - _OF_SITE - _OF_EPISODES - {"env"}},
    )
    output = output_folder(output, "compare")
    require_free(output, general.overwrite)
    folders = [RunFolder.open(source, model, **general.machine) for source in run]
    simulators = [load_simulator(folder, general.device) for folder in folders]
    found, arms = _fidelity_verdicts(folders, reports or []), open_arms(policies, general, model)
    no_site = _why_not_the_site(given, arms, simulators)
    resolved = resolve(CompareSettings if no_site else SiteSettings, defaults(), given)
    saw_the_days = arms_that_saw_the_days(arms, simulators, resolved)
    for simulator, arm in itertools.product(
        simulators, arms.values()
    ):  # so that a mistake shows before any play
        if isinstance(resolved, SiteSettings):
            check_arm(simulator, resolved, arm)
        else:
            Policy(arm.policy, resolved.make_env(1, simulator), arm.exploration)

    results: list[dict[str, Any]] = []
    readers = []
    with (
        staged(output, SUMMARY, resolved.overwrite) as draft,
        Workers(ray_workers, ray_address, resolved.device != "cpu") as workers,
    ):
        for folder, simulator in zip(folders, simulators, strict=True):
            if isinstance(resolved, SiteSettings):
                uses_log = any(arm.policy.uses_log for arm in arms.values())
                real = RealLog.of(folder, dataset, resolved.split) if uses_log else RealLog()
                played, own = on_site(simulator, arms, users, resolved, real, workers)
            else:
                played, own = in_episodes(simulator, arms, users or 2000, resolved, workers)
            about = {
                "run": simulator.name,
                "trained_on": simulator.dataset["name"],
                "clicks_only": simulator.dataset["clicks_only"],
            }
            results.append(about | {"fidelity": found.get(folder.fingerprint())} | played)
            readers.append(own)
        summary = {
            "format": 1,
            "synthetic": True,
            "env": resolved.env if no_site else None,
            "why_not_the_site": None if "env" in given else no_site,
            "users": results[0]["segments"]["all"]["episodes"],
            "settings": resolved.recorded("env", "exploration", "skip_checks"),
            "policies": list(arms),
            "spelled_out": {label: arm.spelled_out for label, arm in arms.items()},
            "see_what_is_hidden": [  # a simulator's own run knows its readers' taste exactly
                label
                for label, arm in arms.items()
                if arm.policy.sees_hidden
                or arm.policy.fingerprint in [folder.fingerprint() for folder in folders]
            ],
            "trained_on_these_days": saw_the_days,
            "simulators": results,
        }
        comparison = Comparison(
            summary | {"played": what_was_played(summary), "verdict": verdict(summary)}, readers
        )
        write_report(draft, comparison)
        write_json(draft / SUMMARY, comparison)
    comparison["output"] = str(output)
    return comparison


def _why_not_the_site(given: dict[str, Any], arms: dict[str, Arm], simulators: list[Simulator]) -> str | None:
    """What asks for episodes, if anything does. It is an error if something else needs the site."""
    reasons = [f"env is {given['env']}"] if "env" in given else []
    reasons += [f"{key} is an argument of the environments" for key in sorted(_OF_EPISODES & given.keys())]
    reasons += ["its readers cannot be generated ones"] * (given.get("user_source") == "generated")
    reasons += [
        f"{label} is a function of observations" for label, arm in arms.items() if arm.policy.needs_episodes
    ]
    reasons += [
        f"{own.name} does not hold when its readers came (train it again, and keep {USERS} in it)"
        for own in simulators
        if not own.period(given["split"]).requests
    ]
    needs = [label for label, arm in arms.items() if arm.policy.needs_site]
    needs += sorted(given.keys() & ({"retrain_hours"} if "env" in given else _OF_SITE))
    if reasons and needs:
        raise InputError(f"{needs[0]} needs the site, which cannot be played: {reasons[0]}.")
    return reasons[0] if reasons else None


def _fidelity_verdicts(folders: list[RunFolder], named: list[Path]) -> dict[str, str]:
    """By the simulator's fingerprint. Of several reports a named one counts, or else the newest."""
    near = {Path("saved"), *(path for folder in folders for path in (folder.path, folder.path.parent))}
    found, verdicts = [path for folder in near for path in folder.glob(f"*/{_REPORT}")], {}
    for path in sorted(found, key=lambda path: path.stat().st_mtime):
        with suppress(InputError, OSError, KeyError, TypeError):
            report = read_versioned(path, 1)
            verdicts[report["simulator"]] = str(report["verdict"])
    for folder in named:
        finish_interrupted_swap(folder)
    for path in (own if own.is_file() else own / _REPORT for own in named):
        report = read_versioned(path, 1) if path.is_file() else {}
        if report.get("simulator") not in [folder.fingerprint() for folder in folders]:
            raise InputError(
                f"{path} is not a fidelity report of one of these simulators. Run fidelity on it again."
            )
        verdicts[report["simulator"]] = str(report.get("verdict"))
    return verdicts
