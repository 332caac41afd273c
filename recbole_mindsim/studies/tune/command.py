"""The command ``tune`` searches one model's settings, and trains and tests the best of them.

For a recommender's arguments, it hands over to ``recommender.py``.

An ``Entry`` is a model's class (``kind``) with its settings, and ``fixed`` names those that were given. A *control*
is one of a benchmark's three plain baselines, such as Random.
"""

from pathlib import Path
from typing import Any

from recbole_mindsim.core import migrations
from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.outputs import require_free, staged
from recbole_mindsim.core.resolve import checked, user_values, write_yaml
from recbole_mindsim.core.settings import Folder, RayWorkers, Trials
from recbole_mindsim.core.storage import write_json
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.data.sources import Dataset, read_log, recorded
from recbole_mindsim.data.splits import split_log
from recbole_mindsim.rl.policy import LOGGED
from recbole_mindsim.runs.folder import RunSource
from recbole_mindsim.studies.arguments import (
    ConfigFiles,
    gather,
    log_unused_settings,
    output_folder,
    require_users_for_simulator,
)
from recbole_mindsim.studies.entries import Entry, entry_of, one_model
from recbole_mindsim.studies.grid import Grid, Job
from recbole_mindsim.studies.report import console
from recbole_mindsim.studies.tune.recommender import SUMMARY, default_worker_count, tune_recommender
from recbole_mindsim.studies.tune.search import STATE_FILE, Search, space_of, write_trials
from recbole_mindsim.studies.tune.space import RecommenderSearchAlg, given_space

_MODEL_TRIALS = 16
_RECOMMENDER_TRIALS = 40


@checked
def tune(
    model: str | type | None = None,
    dataset: Dataset | None = None,
    trials: Trials | None = None,
    search_space: dict[str, Any] | Folder | None = None,
    output: Folder | None = None,
    config_files: ConfigFiles = (),
    ray_workers: RayWorkers | None = None,
    ray_address: str | None = None,
    search_alg: RecommenderSearchAlg | None = None,
    run: RunSource | None = None,
    policy: Any = None,
    baseline: Any = None,
    constraints: Any = None,
    **settings: Any,
) -> dict[str, Any]:
    """Search a model's settings on validation data, and score the test split once, for the winner.

    With ``run`` and ``policy``, search the arguments of a recommender on that simulator's site instead.

    Args:
        model: The model's name or class, as for ``train``.
        dataset: A path, a name such as ``MINDsmall``, or a ``Log``; by default the bundled synthetic log.
        trials: How many settings to try: by default 16 of a model, or 40 of a recommender. The first is untuned.
        search_space: A YAML file or a dict, in place of the bundled space. A recommender needs one.
        search_alg: How the trials' settings are chosen: ``random``, which is the default for a model, or ``optuna``.
            A recommender can also have ``bayesian``, which is its default.
        output: The folder to write; by default a new one in ``saved``.
        config_files: YAML files of settings, or the names of presets.
        ray_workers: How many Ray workers share the work.
        ray_address: A running Ray cluster, as ``HOST:PORT``.
        run: The simulator whose site a recommender serves.
        policy: The recommender's class, or ``module:Class``.
        baseline: The policy that its gains are relative to; by default ``"logged"``.
        constraints: By figure, the lowest relative gain that the winner may have, or a pair of the lowest and the
            highest, such as ``{"breadth": -0.02, "gini": (None, 0.05)}``.
        **settings: These are fixed, and not searched. For a recommender they are those of ``compare``, and
            ``metric``, the figure to maximise.

    Returns:
        The content of ``tune.json``. For a recommender, it has the DataFrame ``table`` and the arguments ``best``.

    Example:
        >>> recbole_mindsim.tune("NAML", trials=8, output="saved/tuned")["test"]
        >>> recbole_mindsim.tune(run="saved/mindsim", policy=Mine, search_space={"decay": {"uniform": [0, 1]}}).best
    """
    if any(argument is not None for argument in (run, policy, baseline, constraints)):
        space = search_space and given_space(search_space)
        if not (run and policy and space):
            raise InputError("To tune a recommender, pass run, policy and search_space.")
        worker_count = ray_workers or (None if ray_address else default_worker_count())
        return tune_recommender(
            run=run,
            policy=policy,
            space=space,
            baseline=baseline or LOGGED,
            constraints=constraints,
            trials=trials or _RECOMMENDER_TRIALS,
            search_alg=search_alg or "bayesian",
            output=output,
            workers=Workers(worker_count, ray_address, use_gpu=False),
            model=model,
            dataset=dataset,
            **user_values(config_files, settings),
        )
    search_alg = search_alg or "random"
    if search_alg == "bayesian":
        raise InputError('search_alg "bayesian" is for a recommender. A model can have "random" or "optuna".')
    given, dataset = gather(config_files, settings, dataset)
    # A study that an earlier release began in ``output`` continues with that release's behaviour.
    given = migrations.study(output) | given
    kind = one_model(model, given, flags=settings)
    entry = entry_of(kind.name, kind, given)
    require_users_for_simulator(entry.settings)
    log_unused_settings(settings, entry.settings.without_effect())
    if entry.is_control:
        raise InputError(f"{kind.name} is a control, and has nothing to tune.")
    space = space_of(entry, search_space)
    output = output_folder(output, f"tune-{kind.name}")
    # ``STATE_FILE`` holds the trials' scores so far, so a folder that has it was begun by an earlier call.
    search_folder = output / "search"
    is_resumed = (search_folder / STATE_FILE).is_file()
    if not is_resumed:
        require_free(output, entry.settings.overwrite)

    split = split_log(read_log(dataset, entry.settings), entry.settings)
    search = Search(entry, space, trials or _MODEL_TRIALS, split, search_folder, search_alg)
    if not ray_workers:
        # The trials always run on Ray: by default on one local worker, or on as many as a cluster has room for.
        ray_workers = None if ray_address else 1
    with Workers(ray_workers, ray_address, entry.settings.use_gpu) as workers:
        search.run(workers)
        best_trial = search.best()
        grid = Grid(dataset, workers)
        # A search that was resumed with more trials may have another winner, which then replaces the run in best/.
        winner = entry.with_settings(best_trial["settings"] | {"overwrite": True})
        (best_run,) = grid.run([Job(winner, winner.settings.seed, split, output / "best")])
    if best_run is None:
        raise InputError(grid.failures["best"])  # Failures are keyed by the name of the run's folder.

    # "protocol" is the rule by which the log was split, and "earlier_clicks" is whether the model saw the earlier
    # labels of the days that it scored.
    keys_from_run = ("model", "dataset", "protocol", "earlier_clicks", "valid", "test")
    summary = {
        "format": 1,
        **{key: best_run.result[key] for key in keys_from_run},
        "metric": entry.settings.valid_metric,
        "search_alg": search_alg,
        "best": best_trial["trial"],
        "trials": search.table(),
    }
    # The files in ``draft`` move into ``output`` on success.
    with staged(output, SUMMARY, overwrite=True) as draft:
        write_trials(draft / "trials.csv", search)
        _write_best_config(draft / "best.yaml", winner, dataset)
        write_json(draft / SUMMARY, summary)
    return console.Summary(summary | {"output": str(output)}, console.tune)


def _write_best_config(path: Path, winner: Entry, dataset: Dataset | None) -> None:
    """Write a config file with the winner's model, its dataset, and the settings that were searched or given.

    The other settings are left out, because the search switched off the stages that only a simulator needs.
    Training from the file then makes a whole simulator.
    """
    config: dict[str, Any] = {}
    if winner.kind.is_bundled:  # A config file cannot name a user's own class.
        config["model"] = winner.kind.name
    if dataset:
        config["dataset"] = recorded(dataset)
    config |= {key: value for key, value in winner.settings.stored().items() if key in winner.fixed}
    write_yaml(path, config)
