"""The command ``tune`` for a recommender searches its arguments on the site, and tests the winner afresh."""

import inspect
import math
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Annotated, Any

import torch
from pydantic import BeforeValidator, Field, FiniteFloat

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.outputs import require_free, staged
from recbole_mindsim.core.resolve import checked, defaults, resolve
from recbole_mindsim.core.settings import as_mapping
from recbole_mindsim.core.storage import code_digest, digest, write_json
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.data.sources import Dataset
from recbole_mindsim.rl.policy import imported
from recbole_mindsim.rl.signatures import makes_instances
from recbole_mindsim.runs.folder import RunFolder, RunSource
from recbole_mindsim.simulator.reader.replications import plan_replications
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.arguments import output_folder
from recbole_mindsim.studies.compare.arms import open_arms
from recbole_mindsim.studies.compare.figures import CANNOT_FORECAST, unsupported_figures
from recbole_mindsim.studies.compare.site import SiteExperiment, SiteSettings, on_site
from recbole_mindsim.studies.tune.optuna_sampler import require_optuna
from recbole_mindsim.studies.tune.recommender_report import Tuning, verdict, write_report
from recbole_mindsim.studies.tune.recommender_search import (
    BASELINE,
    PLAYS_BY_ROUND,
    Goal,
    Player,
    RecommenderSearch,
    arm_of,
    default_settings,
)
from recbole_mindsim.studies.tune.search import STATE_FILE
from recbole_mindsim.studies.tune.space import RecommenderSearchAlg, Space, draw

SUMMARY = "tune.json"
Constraints = Annotated[
    dict[str, FiniteFloat | tuple[FiniteFloat | None, FiniteFloat | None]], BeforeValidator(as_mapping)
]
"""Each figure has the lowest relative gain that it may have, or a pair of the lowest and the highest."""


@checked
def tune_recommender(
    run: RunSource,
    policy: Any,
    space: Space,
    baseline: Any,
    constraints: Constraints,
    trials: int,
    search_alg: RecommenderSearchAlg,
    output: Path | None,
    workers: Workers,
    model: str | type | None,
    dataset: Dataset | None,
    metric: str | None = None,
    users: Annotated[int, Field(gt=1, le=100_000)] | None = None,
    **settings: Any,
) -> Tuning:
    """Search the arguments of the class ``policy`` within ``space``. ``tune`` explains the other arguments."""
    recommender = imported(policy) if isinstance(policy, str) and ":" in policy else policy
    if not makes_instances(recommender):
        raise InputError(
            "policy should be a recommender's class, or module:Class, whose arguments are searched."
        )
    if search_alg == "optuna":
        require_optuna()
    resolved = resolve(SiteSettings, defaults(), settings)
    goal = Goal(metric or resolved.reward, {name: _bounds(limits) for name, limits in constraints.items()})
    output = output_folder(output, "tune-recommender")
    if not (output / "search" / STATE_FILE).is_file():
        require_free(output, resolved.overwrite)

    folder = RunFolder.open(run, model, **resolved.machine)
    simulator = load_simulator(folder, resolved.device)
    arms = open_arms({BASELINE: baseline}, resolved, model)
    first_settings = default_settings(recommender, space) or draw(space, resolved.seed, trial=0)
    first_arm = arm_of(recommender, first_settings, resolved.exploration)
    # This also checks the recommender, so that a mistake shows before anything is played.
    experiment = SiteExperiment.prepared(
        folder, simulator, arms | {"trial": first_arm}, resolved, users, dataset
    )
    for name in unsupported_figures(simulator, experiment.plan.options) & {*goal.figures}:
        raise InputError(f"A change in {name} {CANNOT_FORECAST}, so it cannot be tuned for.")

    # The search has another seed than the final test, so the two share no draw.
    replications = plan_replications(2 * PLAYS_BY_ROUND[-1], resolved.seed + 1)[::2]
    player = Player.of(replace(experiment, arms=arms, replications=replications), recommender)
    identity = digest(
        folder.fingerprint(),
        [_code_identity(code) for code in (recommender, baseline)],
        space,
        search_alg,
        experiment.settings.recorded("replications"),
        users,
        experiment.real_log.earlier_events is not None,
        code_digest(),
    )
    search = RecommenderSearch(player, space, goal, trials, search_alg, output / "search", identity)
    with workers:
        search.run(workers, resolved.overwrite)
        winner = _tested_winner(search, experiment, recommender, workers)

    result = Tuning(
        format=1,
        policy=first_arm.policy.name,
        baseline=arms[BASELINE].spelled_out,
        metric=goal.metric,
        figures=goal.figures,
        constraints={
            name: [bound if math.isfinite(bound) else None for bound in bounds]
            for name, bounds in goal.constraints.items()
        },
        search_alg=search_alg,
        settings=experiment.settings.recorded() | {"days": experiment.plan.days.day_count},
        winner=winner,
        trials=_trial_rows(search),
    )
    result["verdict"] = verdict(result)
    with staged(output, SUMMARY, overwrite=True) as draft:
        write_report(draft, result)
        write_json(draft / SUMMARY, result)
    result["output"] = str(output)
    return result


def default_worker_count() -> int:
    """Return how many Ray workers a search starts by default. A play takes one thread, so there is one for each."""
    return torch.get_num_threads()


def _bounds(limits: float | tuple[float | None, float | None]) -> tuple[float, float]:
    """Return the lowest and the highest gain that a constraint allows."""
    low, high = limits if isinstance(limits, tuple) else (limits, None)
    return -math.inf if low is None else low, math.inf if high is None else high


def _code_identity(policy: Any) -> str:
    """Return a digest of a policy's name, files, or code and fixed arguments, by which a search is recognised."""
    if isinstance(policy, str) and ":" in policy and not Path(policy).exists():
        return digest(policy, _code_identity(imported(policy.split("+")[0])))
    if isinstance(policy, str | Path):
        return digest(
            str(policy), [path.stat().st_mtime for path in sorted(Path(policy).glob("*.safetensors"))]
        )
    if isinstance(policy, partial):
        return digest(_code_identity(policy.func), _without_addresses((policy.args, policy.keywords)))
    if inspect.isfunction(policy):
        return _function_identity(policy)
    # Compiled code is compared, since a class from a notebook has no source file.
    cls = policy if isinstance(policy, type) else type(policy)
    methods = [_function_identity(method) for _, method in inspect.getmembers(cls, inspect.isfunction)]
    return digest(
        cls.__qualname__,
        methods,
        "" if policy is cls else _without_addresses(getattr(policy, "__dict__", {})),
    )


def _function_identity(function: FunctionType) -> str:
    """Return a digest of the instructions, the constants and the default arguments of ``function``."""

    def parts(code: CodeType) -> list[Any]:
        constants = [
            parts(value)
            if isinstance(value, CodeType)
            else repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)
            for value in code.co_consts
        ]
        return [code.co_code.hex(), code.co_names, constants]

    return digest(
        parts(function.__code__), _without_addresses((function.__defaults__, function.__kwdefaults__))
    )


def _without_addresses(value: Any) -> str:
    """Return the ``repr`` of ``value`` without the memory addresses, which differ from one process to the next."""
    return re.sub(r"0x[0-9a-fA-F]+", "", repr(value))


def _tested_winner(
    search: RecommenderSearch, experiment: SiteExperiment, recommender: Any, workers: Workers
) -> dict[str, Any] | None:
    """Return the best trial's number, its settings and its gains in fresh replications, or None if there is none."""
    number = search.best()
    if number is None:
        return None
    settings = search.settings_of(number)
    arms = experiment.arms | {"trial": arm_of(recommender, settings, experiment.settings.exploration)}
    figures = on_site(replace(experiment, arms=arms), workers).summary["policies"]["trial"]["all"]
    return {
        "trial": number,
        "settings": settings,
        "gains": {name: figures[name]["gain"] for name in search.goal.figures},
    }


def _trial_rows(search: RecommenderSearch) -> list[dict[str, Any]]:
    """Return the summary's entry for each trial."""
    return [
        {
            "trial": number,
            "settings": search.settings_of(number),
            "gains": search.gains(trial.plays) if trial.plays else {},
            "replications": len(trial.plays),
            "keeps_constraints": search.keeps_constraints(trial),
            "error": trial.error,
        }
        for number, trial in enumerate(search.trials)
    ]
