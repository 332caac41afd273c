"""The command ``compare``.

Each policy is an *arm* of the test. It plays either the simulated site, or independent episodes of an environment. A
run folder's *fingerprint* is a digest that identifies the run wherever the folder lies. ``machine`` holds the
settings that concern only this machine, such as the cache folder.
"""

import math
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
from recbole_mindsim.site.days import choose_days
from recbole_mindsim.site.plan import SitePlan
from recbole_mindsim.studies.arguments import ConfigFiles, output_folder
from recbole_mindsim.studies.compare.arms import Arm, CompareSettings, arms_that_saw_the_days, open_arms
from recbole_mindsim.studies.compare.episodes import in_episodes
from recbole_mindsim.studies.compare.report import write_report
from recbole_mindsim.studies.compare.result import Comparison
from recbole_mindsim.studies.compare.site import RealLog, SiteExperiment, SiteSettings, check_arms, on_site
from recbole_mindsim.studies.compare.verdict import describe_setup, verdict

SUMMARY = "compare.json"
_FIDELITY_REPORT = "fidelity.json"
_EPISODE_SETTINGS = {"turnover", "episode_length", "clock"}
"""The site has none of these settings, so any of them asks for episodes."""
_SITE_SETTINGS = {"days", "retrain_hours", "reward", "no_click_leaving"}
"""These are settings of the site. Episodes take one of them only if ``env`` names an environment that has it."""
_OPTIONAL_SETTINGS = {"days", "pool_size", "split"}
"""The site records None for these if they were not given, so None means that."""
_DEFAULT_EPISODES = 2000


def _parse_policies(given: Any) -> list[Any] | dict[str, Any]:
    """Return the argument ``policies`` as a dict by name if it is a mapping, and otherwise as a list."""
    is_named = isinstance(given, Mapping)
    policies = {str(name): policy for name, policy in given.items()} if is_named else by_commas(given)
    if not 2 <= len(policies) <= 20:
        raise ValueError("should hold at least 2 policies, and at most 20")
    return policies


@checked
def compare(
    run: Annotated[list[RunSource], BeforeValidator(by_commas), Field(min_length=1, max_length=10)],
    policies: Annotated[Any, AfterValidator(_parse_policies)],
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
    """Forecast an A/B test: each policy serves a simulated site, with the same readers, articles and random draws.

    Args:
        run: One simulator or several, as run folders or loaded runs.
        policies: A list, or a dict by name. The first is the baseline. Each is a recommender with a method
            ``score(candidates, history)``, its class, ``"module:Class"``, or any that ``Policy`` takes.
        users: The size of the audience; by default the logged readers of the days played. With ``env``, it is
            the number of episodes, by default 2,000.
        env: Plays episodes of ``MINDSim-v0``, ``MINDSimLongTerm-v0`` or ``MINDSimVisits-v0``, and not the site.
        reports: Folders of ``fidelity`` that lie neither in ``saved`` nor in or beside a simulator.
        output: The folder to write; by default a new one in ``saved``.
        config_files: YAML files of settings, or the names of presets.
        ray_workers: How many Ray workers share the work.
        ray_address: A running Ray cluster, as ``HOST:PORT``.
        model: The class of a run folder's model, if it is your own.
        dataset: Where the simulator's log is now. Recommenders learn from its earlier days.
        **settings: ``days``, ``replications``, ``retrain_hours``, ``exploration``, ``seed`` and the environments'
            arguments.

    Returns:
        The content of ``compare.json``, with the DataFrames ``table``, ``by_day`` and ``readers``.

    Example:
        >>> recbole_mindsim.compare("saved/mindsim", {"today": "popular", "mine": MyRecommender}).table
    """
    given = {
        key: value
        for key, value in user_values(config_files, settings).items()
        if value is not None or key not in _OPTIONAL_SETTINGS
    }
    if env:
        given["env"] = env
    # Only the opened policies and simulators tell whether the site is played, and so which settings are valid.
    common_keys = given.keys() - _SITE_SETTINGS - _EPISODE_SETTINGS - {"env", "pool_size", "slate_size"}
    common_settings = resolve(CompareSettings, defaults(), {key: given[key] for key in common_keys})
    output = output_folder(output, "compare")
    require_free(output, common_settings.overwrite)
    folders = [RunFolder.open(source, model, **common_settings.machine) for source in run]
    simulators = [load_simulator(folder, common_settings.device) for folder in folders]
    fidelity_verdicts = _fidelity_verdicts(folders, reports or [])
    arms = open_arms(policies, common_settings, model)
    reason_for_episodes = _why_not_the_site(given, arms, simulators)
    resolved: CompareSettings
    experiments = []
    if reason_for_episodes:
        resolved = resolve(CompareSettings, defaults(), {"split": "test"} | given)
        start = min(simulator.period(resolved.split).start for simulator in simulators)
        trained_on_these_days = arms_that_saw_the_days(arms, start, resolved)
        _check_arms_in_episodes(arms, simulators, resolved)
    else:
        resolved = resolve(SiteSettings, defaults(), given)
        plans = [_site_plan(simulator, arms, users, resolved) for simulator in simulators]
        trained_on_these_days = arms_that_saw_the_days(arms, min(plan.days.begin for plan in plans), resolved)
        # A policy ``uses_log`` if it has a use for the real log's user ids or earlier days. An empty ``RealLog`` has
        # neither.
        uses_log = any(arm.policy.uses_log for arm in arms.values())
        for folder, plan in zip(folders, plans, strict=True):
            real_log = RealLog.of(folder, dataset, plan) if uses_log else RealLog()
            experiments.append(SiteExperiment.of(plan, resolved, arms, real_log))
            check_arms(experiments[-1])

    simulator_summaries: list[dict[str, Any]] = []
    readers = []
    # The files in ``draft`` move into ``output`` on success.
    with (
        staged(output, SUMMARY, resolved.overwrite) as draft,
        Workers(ray_workers, ray_address, use_gpu=resolved.device != "cpu") as workers,
    ):
        for index, (folder, simulator) in enumerate(zip(folders, simulators, strict=True)):
            if experiments:
                figures, reader_columns = on_site(experiments[index], workers)
            else:
                figures, reader_columns = in_episodes(
                    simulator, arms, users or _DEFAULT_EPISODES, resolved, workers
                )
            # A "clicks_only" log recorded no unclicked candidates, so its simulator's click rates are uncalibrated.
            description = {
                "run": simulator.name,
                "trained_on": simulator.dataset["name"],
                "clicks_only": simulator.dataset["clicks_only"],
                "fidelity": fidelity_verdicts.get(folder.fingerprint()),
            }
            simulator_summaries.append(description | figures)
            readers.append(reader_columns)
        summary: dict[str, Any] = {
            "format": 1,
            "synthetic": True,
            "env": resolved.env if reason_for_episodes else None,
            "why_not_the_site": None if "env" in given else reason_for_episodes,
            # A segment's "episodes" is its number of episodes or, on the site, of readers.
            "users": simulator_summaries[0]["segments"]["all"]["episodes"],
            # These are the settings for the summary, without the three that are named.
            "settings": resolved.recorded("env", "exploration", "skip_checks"),
            "policies": list(arms),
            "spelled_out": {label: arm.spelled_out for label, arm in arms.items()},
            "see_what_is_hidden": _arms_that_see_what_is_hidden(arms, folders),
            "trained_on_these_days": trained_on_these_days,
            "simulators": simulator_summaries,
        }
        if experiments:
            summary["settings"]["days"] = experiments[0].plan.days.day_count
        # "played" is a paragraph on how the test was set up, and "verdict" is a list of sentences on its results.
        summary["played"] = describe_setup(summary)
        summary["verdict"] = verdict(summary)
        comparison = Comparison(summary, readers)
        write_report(draft, comparison)
        write_json(draft / SUMMARY, comparison)
    comparison["output"] = str(output)
    return comparison


def _why_not_the_site(given: dict[str, Any], arms: dict[str, Arm], simulators: list[Simulator]) -> str | None:
    """Return why episodes have to be played, or None if the site can be. ``given`` has the user's settings.

    If there is such a reason, and a policy or a setting needs the site all the same, raise an ``InputError``.
    """
    reasons = _reasons_for_episodes(given, arms, simulators)
    if not reasons:
        return None
    # The other settings of the site are also arguments of an environment that the user may have named.
    site_only_settings = {"retrain_hours"} if "env" in given else _SITE_SETTINGS
    needing_site = [label for label, arm in arms.items() if arm.policy.needs_site]
    needing_site += sorted(given.keys() & site_only_settings)
    if needing_site:
        raise InputError(f"{needing_site[0]} needs the site, which cannot be played: {reasons[0]}.")
    return reasons[0]


def _reasons_for_episodes(
    given: dict[str, Any], arms: dict[str, Arm], simulators: list[Simulator]
) -> list[str]:
    """Return, in words, each setting, policy and simulator that rules the site out."""
    reasons = []
    if "env" in given:
        reasons.append(f"env is {given['env']}")
    for key in sorted(_EPISODE_SETTINGS & given.keys()):
        reasons.append(f"{key} is an argument of the environments")
    # ``user_source`` says whether the users are logged or generated, and the site has only logged ones.
    if given.get("user_source") == "generated":
        reasons.append("its readers cannot be generated ones")
    for label, arm in arms.items():
        if arm.policy.needs_episodes:
            reasons.append(f"{label} is a function of observations")
    for simulator in simulators:
        # ``requests`` holds the times at which the logged readers came, by which the site schedules its own.
        # It is stored in ``USERS``, the file of real users' data, which a copy of a run folder may lack.
        if not simulator.period(given.get("split", "test")).requests:
            reasons.append(
                f"{simulator.name} does not hold when its readers came (train it again, and keep {USERS} in it)"
            )
    return reasons


def _site_plan(
    simulator: Simulator, arms: dict[str, Arm], reader_count: int | None, settings: SiteSettings
) -> SitePlan:
    """Plan the simulator's site. If it can, it begins after the last event that any of the policies was trained on."""
    not_before = -math.inf
    if "future" not in settings.skip_checks:
        not_before = max(arm.policy.training_until or -math.inf for arm in arms.values())
    days = choose_days(simulator, settings.split, settings.days, not_before)
    return SitePlan.of(simulator, settings, days, reader_count, settings.seed)


def _check_arms_in_episodes(
    arms: dict[str, Arm], simulators: list[Simulator], settings: CompareSettings
) -> None:
    """Set each arm up in each simulator's environment, so that a mistake shows before anything is played."""
    for simulator in simulators:
        env = settings.make_env(user_count=1, simulator=simulator)
        for arm in arms.values():
            Policy(arm.policy, env, arm.exploration)


def _arms_that_see_what_is_hidden(arms: dict[str, Arm], folders: list[RunFolder]) -> list[str]:
    """Return the labels of the policies that know more about the simulated readers than a live one could.

    The model of a simulator's run is among them, because its scores are those readers' exact preferences.
    """
    # ``sees_hidden`` marks a policy that reads the simulator's hidden state. A policy's ``fingerprint`` is that of
    # its run folder, or None if it has none.
    fingerprints = [folder.fingerprint() for folder in folders]
    return [
        label
        for label, arm in arms.items()
        if arm.policy.sees_hidden or arm.policy.fingerprint in fingerprints
    ]


def _fidelity_verdicts(folders: list[RunFolder], named_reports: list[Path]) -> dict[str, str]:
    """Return the overall verdict of each report of the command ``fidelity``, by its simulator's fingerprint.

    A verdict is text that says how closely the simulator matches its log. Where a simulator has several reports, one
    that the user named counts, or else the newest.
    """
    return _nearby_verdicts(folders) | _named_verdicts(folders, named_reports)


def _nearby_verdicts(folders: list[RunFolder]) -> dict[str, str]:
    """Return, by simulator's fingerprint, the verdicts of the reports in ``saved``, or in or beside a simulator.

    A newer report overrides an older one, and a damaged one is skipped.
    """
    directories = {Path("saved")}
    for folder in folders:
        directories.update((folder.path, folder.path.parent))
    paths = [path for directory in directories for path in directory.glob(f"*/{_FIDELITY_REPORT}")]
    verdicts = {}
    for path in sorted(paths, key=lambda path: path.stat().st_mtime):
        with suppress(InputError, OSError, KeyError, TypeError):
            report = read_versioned(path, newest=1)
            verdicts[report["simulator"]] = str(report["verdict"])
    return verdicts


def _named_verdicts(folders: list[RunFolder], named_reports: list[Path]) -> dict[str, str]:
    """Return, by simulator's fingerprint, the verdicts of the reports that the user named by file or by folder.

    A report that is not about one of the simulators in ``folders`` is refused.
    """
    # A command may have been stopped while it moved a finished report into its folder.
    for named_path in named_reports:
        finish_interrupted_swap(named_path)
    verdicts = {}
    for named_path in named_reports:
        path = named_path if named_path.is_file() else named_path / _FIDELITY_REPORT
        report = read_versioned(path, newest=1) if path.is_file() else {}
        if report.get("simulator") not in [folder.fingerprint() for folder in folders]:
            raise InputError(
                f"{path} is not a fidelity report of one of these simulators. Run fidelity on it again."
            )
        verdicts[report["simulator"]] = str(report.get("verdict"))
    return verdicts
