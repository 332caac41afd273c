"""The command ``compare``.

Each policy is an *arm* of the test. It plays either the simulated site, or independent episodes of an environment. A
run folder's *fingerprint* is a digest that identifies the run wherever the folder lies. ``machine`` holds the
settings that concern only this machine, such as the cache folder.
"""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.outputs import require_free, staged
from recbole_mindsim.core.resolve import checked, defaults, resolve, user_values
from recbole_mindsim.core.settings import EnvId, Folder, RayWorkers, by_commas
from recbole_mindsim.core.storage import write_json
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.data.sources import Dataset
from recbole_mindsim.rl.policy import Policy
from recbole_mindsim.runs.folder import USERS, RunFolder, RunSource
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.arguments import ConfigFiles, output_folder
from recbole_mindsim.studies.compare.arms import Arm, CompareSettings, arms_that_saw_the_days, open_arms
from recbole_mindsim.studies.compare.episodes import in_episodes
from recbole_mindsim.studies.compare.evidence import quoted_verdicts
from recbole_mindsim.studies.compare.report import write_report
from recbole_mindsim.studies.compare.result import Comparison, IdSource
from recbole_mindsim.studies.compare.site import (
    SiteExperiment,
    SiteSettings,
    level_check,
    logged_user_ids,
    on_site,
)
from recbole_mindsim.studies.compare.verdict import describe_setup, verdict

SUMMARY = "compare.json"
_EPISODE_SETTINGS = {"turnover", "episode_length", "clock"}
"""The site has none of these settings, so any of them asks for episodes."""
_SITE_SETTINGS = {"days", "retrain_hours", "reward", "no_click_leaving", "segments"}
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
            ``score(candidates, history)`` or ``recommend(requests, items, history)``, its class, ``"module:Class"``,
            ``"logged"`` for an imitation of the log's recommender, or any that ``Policy`` takes.
        users: The size of the audience; by default the logged readers of the days played. With ``env``, it is
            the number of episodes, by default 2,000.
        env: Plays episodes of ``MINDSim-v0``, ``MINDSimLongTerm-v0`` or ``MINDSimVisits-v0``, and not the site.
        reports: Folders of ``fidelity`` or ``backtest`` that lie neither in ``saved`` nor in or beside a simulator.
        output: The folder to write; by default a new one in ``saved``.
        config_files: YAML files of settings, or the names of presets.
        ray_workers: How many Ray workers share the work.
        ray_address: A running Ray cluster, as ``HOST:PORT``.
        model: The class of a run folder's model, if it is your own.
        dataset: Where the simulator's log is now. Recommenders learn from its earlier days.
        **settings: ``days``, ``replications``, ``retrain_hours``, ``segments``, ``exploration``, ``seed`` and the
            environments' arguments.

    Returns:
        The content of ``compare.json``, with the DataFrames ``table``, ``by_day`` and ``readers``.

    Example:
        >>> recbole_mindsim.compare("saved/mindsim", {"today": "logged", "mine": MyRecommender}).table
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
    verdicts = quoted_verdicts(folders, reports or [])
    arms = open_arms(policies, common_settings, model)
    reason_for_episodes = _why_not_the_site(given, arms, simulators)
    resolved: CompareSettings
    experiments = []
    if reason_for_episodes:
        resolved = resolve(CompareSettings, defaults(), {"split": "test"} | given)
        starts = [simulator.period(resolved.split).start for simulator in simulators]
        trained_on_these_days = _arms_that_saw_the_earliest_days(arms, folders, starts, resolved)
        _check_arms_in_episodes(arms, simulators, resolved)
    else:
        # All simulators play slates of the same length.
        resolved = resolve(SiteSettings, defaults(), given).for_simulator(simulators[0])
        experiments = [
            SiteExperiment.prepared(folder, simulator, arms, resolved, users, dataset)
            for folder, simulator in zip(folders, simulators, strict=True)
        ]
        starts = [experiment.plan.days.begin for experiment in experiments]
        trained_on_these_days = _arms_that_saw_the_earliest_days(arms, folders, starts, resolved)

    simulator_summaries: list[dict[str, Any]] = []
    all_played = []
    # The files in ``draft`` move into ``output`` on success.
    with (
        staged(output, SUMMARY, resolved.overwrite) as draft,
        Workers(ray_workers, ray_address, use_gpu=resolved.device != "cpu") as workers,
    ):
        for index, simulator in enumerate(simulators):
            if experiments:
                played = on_site(experiments[index], workers)
                played.summary["level"] = level_check(experiments[index], played.tallies.by_policy)
            else:
                played = in_episodes(simulator, arms, users or _DEFAULT_EPISODES, resolved, workers)
            # A "clicks_only" log recorded no unclicked candidates, so its simulator's click rates are uncalibrated.
            description = {
                "run": simulator.name,
                "trained_on": simulator.dataset["name"],
                "clicks_only": simulator.dataset["clicks_only"],
                "log_is_synthetic": simulator.dataset["synthetic"],
                **verdicts[index],
            }
            simulator_summaries.append(description | played.summary | {"pairs": played.tallies.pairs()})
            all_played.append(played)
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
        comparison = Comparison(summary, all_played, _id_sources(folders, experiments, dataset))
        write_report(draft, comparison)
        write_json(draft / SUMMARY, comparison)
    comparison["output"] = str(output)
    return comparison


def _id_sources(
    folders: list[RunFolder], experiments: list[SiteExperiment], dataset: Dataset | None
) -> list[IdSource]:
    """Return for each simulator's site a function that gives its readers' logged ids. Episodes have none."""
    return [
        partial(list, experiment.real_log.user_ids)
        if experiment.real_log.user_ids
        else partial(logged_user_ids, folder, dataset, experiment.plan.days.period_name)
        for folder, experiment in zip(folders, experiments, strict=False)
    ]


def _why_not_the_site(given: dict[str, Any], arms: dict[str, Arm], simulators: list[Simulator]) -> str | None:
    """Return why episodes have to be played, or None if the site can be. ``given`` has the user's settings.

    If there is such a reason, and a policy or a setting needs the site all the same, raise an ``InputError``.
    """
    reasons = _reasons_for_episodes(given, arms, simulators)
    if not reasons:
        return None
    # The other settings of the site are also arguments of an environment that the user may have named.
    site_only_settings = {"retrain_hours", "segments"} if "env" in given else _SITE_SETTINGS
    needing_site = [label for label, arm in arms.items() if arm.policy.needs_site]
    needing_site += sorted(given.keys() & site_only_settings)
    if needing_site:
        raise InputError(
            f"{needing_site[0]} needs the site, and does not work in separate episodes. "
            f"Episodes would be played here, because {reasons[0]}."
        )
    return reasons[0]


def _reasons_for_episodes(
    given: dict[str, Any], arms: dict[str, Arm], simulators: list[Simulator]
) -> list[str]:
    """Return, in words, each setting, policy and simulator that rules the site out."""
    reasons = []
    if "env" in given:
        reasons.append(f"env is set to {given['env']}")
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


def _arms_that_saw_the_earliest_days(
    arms: dict[str, Arm], folders: list[RunFolder], starts: list[float], settings: CompareSettings
) -> list[str]:
    """Call ``arms_that_saw_the_days`` for the simulator whose played days begin first."""
    earliest = starts.index(min(starts))
    return arms_that_saw_the_days(arms, starts[earliest], settings, folders[earliest].result["cuts"])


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
