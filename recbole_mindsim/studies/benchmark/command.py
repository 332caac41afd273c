"""The command ``benchmark`` trains models on one split with several seeds, and compares their test metrics.

An ``Entry`` is a model with its label, its class (``kind``) and its settings. The ``CONTROLS`` are three baselines
with nothing to tune: Random, Popularity and MeanEmbedding. A ``Grid`` trains the runs that are not finished yet, and
keeps the cause of each failure in ``failures``.
"""

from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_mindsim.core import migrations
from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.outputs import staged
from recbole_mindsim.core.resolve import UnknownSetting, checked
from recbole_mindsim.core.settings import Folder, RayWorkers, Seeds, Trials
from recbole_mindsim.core.storage import write_json
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.data.sources import Dataset, read_log
from recbole_mindsim.data.splits import Split, split_log
from recbole_mindsim.features.past import Past, label_horizons
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.exposure import exposure
from recbole_mindsim.model.evaluator.intervals import holm, over_seeds_and_users
from recbole_mindsim.runs.folder import SCORES, RunFolder
from recbole_mindsim.runs.score_files import read_scores
from recbole_mindsim.studies.arguments import (
    ConfigFiles,
    gather,
    log_unused_settings,
    output_folder,
    require_users_for_simulator,
)
from recbole_mindsim.studies.benchmark.report import MIND_METRICS, SIGNIFICANCE_LEVEL, write_report
from recbole_mindsim.studies.entries import CONTROLS, Entry, Models, entries_of, listed_models
from recbole_mindsim.studies.grid import (
    SEARCHES,
    Grid,
    Job,
    file_name,
    metrics_per_impression,
    require_resumable,
    run_folder,
)
from recbole_mindsim.studies.report import console
from recbole_mindsim.studies.report.tables import write_csv
from recbole_mindsim.studies.tune.search import Search, space_of, write_trials
from recbole_mindsim.studies.tune.space import SearchAlg, Space, read_space

SUMMARY = "benchmark.json"
_HISTORY_BUCKETS = {"0": 0, "1-5": 1, "6-20": 6, "21-50": 21, "over 50": 51}
"""Each bucket of history lengths has a name, and starts at this number of clicks."""


@checked
def benchmark(
    models: Models | None = None,
    num_seeds: Seeds = 3,
    dataset: Dataset | None = None,
    output: Folder | None = None,
    config_files: ConfigFiles = (),
    trials: Trials | None = None,
    search_space: Folder | None = None,
    ray_workers: RayWorkers | None = None,
    ray_address: str | None = None,
    search_alg: SearchAlg = "random",
    **settings: Any,
) -> dict[str, Any]:
    """Train models and the three controls on one split, and compare them.

    Args:
        models: Names or classes. ``NAME+key=value`` has a setting of its own.
        num_seeds: How many seeds each model is trained with.
        dataset: A path, a name such as ``MINDsmall``, or a ``Log``; by default the bundled synthetic log.
        trials: If given, each model is first tuned with this many trials, on the first seed.
        search_space: A YAML file in place of the bundled space.
        search_alg: How the trials' settings are chosen: ``random`` or ``optuna``.
        output: The folder to write; by default a new one in ``saved``.
        config_files: YAML files of settings, or the names of presets.
        ray_workers: How many Ray workers share the work.
        ray_address: A running Ray cluster, as ``HOST:PORT``.
        **settings: Any of ``properties/overall.yaml`` and of the model's own file, such as ``epochs=5``.

    Returns:
        The content of ``benchmark.json``. Runs that failed are under ``failures``.

    Example:
        >>> recbole_mindsim.benchmark(["CAUM", "NRMS"], num_seeds=2)["best"]
    """
    given, dataset = gather(config_files, settings, dataset)
    # A study that an earlier release began in ``output`` continues with that release's behaviour.
    given = migrations.study(output) | given
    configured_models = listed_models(given, default=["MINDSim", "CAUM"])
    entries = entries_of([*CONTROLS, *(models or configured_models)], given)
    common_settings = entries[0].settings  # The seed, the split and the metrics are the same for all entries.
    output = output_folder(output, "benchmark")
    require_resumable(output, common_settings.overwrite)
    # The controls come first and ignore some of the user's settings, so these checks read the last entry.
    require_users_for_simulator(entries[-1].settings)
    log_unused_settings(settings, entries[-1].settings.without_effect())
    if search_alg != "random" and not trials:
        raise InputError("search_alg is for a search. Pass --trials too.")
    spaces = _search_spaces(entries, trials, search_space)

    split = split_log(read_log(dataset, common_settings), common_settings)
    seeds = [common_settings.seed + offset for offset in range(num_seeds)]
    with Workers(ray_workers, ray_address, common_settings.use_gpu) as workers:
        grid = Grid(dataset, workers)
        tuned_settings = {}
        entries_to_train = []
        for entry in entries:
            if trials and entry.label in spaces:
                search_folder = output / SEARCHES / file_name(entry.label)
                search = Search(entry, spaces[entry.label], trials, split, search_folder, search_alg)
                search.run(workers)
                write_trials(search.folder / "trials.csv", search)
                try:
                    tuned_settings[entry.label] = search.best()["settings"]
                except InputError as error:  # No trial finished.
                    grid.failures[entry.label] = str(error)
                    continue
            entries_to_train.append(entry.with_settings(tuned_settings.get(entry.label, {})))
        finished = _train_with_all_seeds(entries_to_train, seeds, split, grid, output)
    if not finished:
        first_failure = next(iter(grid.failures.values()))
        raise InputError(first_failure)

    summary = _summarise(finished, split) | {
        "seeds": seeds,
        "trials": trials,
        "tuned": tuned_settings,
        "failures": grid.failures,
    }
    # The files in ``draft`` move into ``output`` on success.
    with staged(output, SUMMARY, overwrite=True) as draft:
        _write_test_metrics(draft / "benchmark.csv", finished, common_settings.metric_names)
        write_report(draft, summary)
        write_json(draft / SUMMARY, summary)
    return console.Summary(summary | {"output": str(output)}, console.benchmark)


def _search_spaces(entries: list[Entry], trials: int | None, file: Path | None) -> dict[str, Space]:
    """Return, by label, the search space of each entry that has something to tune. Without ``trials`` none has.

    The space in ``file`` replaces the bundled ones. Each of its settings goes to the entries whose model has that
    setting, and one that no model has is refused.
    """
    if file and not trials:
        raise InputError("search_space is for a search. Pass --trials too.")
    tunable_entries = [entry for entry in entries if not entry.is_control]
    if not trials or not tunable_entries:
        return {}

    known_keys = {key for entry in tunable_entries for key in type(entry.settings).model_fields}
    # With no model's name, this reads the file or else the bundled space that all models share.
    unknown_keys = read_space(model="", given=file).keys() - known_keys
    if unknown_keys:
        raise UnknownSetting(next(iter(unknown_keys)), known_keys)

    spaces = {}
    for entry in tunable_entries:
        space = space_of(entry, file, skip_unknown=True)
        if space:
            spaces[entry.label] = space
    return spaces


def _train_with_all_seeds(
    entries: list[Entry], seeds: list[int], split: Split, grid: Grid, output: Path
) -> list[tuple[Entry, list[RunFolder]]]:
    """Train each entry with each seed, and return the entries whose runs all finished, each with its runs."""
    jobs = [
        Job(entry, seed, split, run_folder(output, entry.label, seed)) for entry in entries for seed in seeds
    ]
    outcomes = iter(grid.run(jobs))  # They are in the order of the jobs, with None for a run that failed.
    finished = []
    for entry in entries:
        runs = [run for run in islice(outcomes, len(seeds)) if run]
        if len(runs) == len(seeds):
            finished.append((entry, runs))
    return finished


def _write_test_metrics(
    path: Path, finished: list[tuple[Entry, list[RunFolder]]], metric_names: list[str]
) -> None:
    """Write a CSV file with the test metrics of each model and seed."""
    rows = []
    for entry, runs in finished:
        for run in runs:
            rows.append([entry.label, run.result["seed"], *run.result["test"].values()])
    write_csv(path, ["model", "seed", *metric_names], rows)


def _summarise(finished: list[tuple[Entry, list[RunFolder]]], split: Split) -> dict[str, Any]:
    """Return the results for ``benchmark.json``, from each entry and its runs, which are one for each seed.

    The models are in order of their validation score, the best first. Each of the others also gets its paired
    difference from the best one on the test data, and a p-value with Holm's correction.
    """
    first_entry, first_runs = finished[0]
    common_settings = first_entry.settings
    metric = common_settings.valid_metric
    log = split.log
    test_rows = split.rows("test")
    rankable_rows = test_rows[log.rankable[test_rows]]  # Metrics need both a click and a non-click.
    users = log.user[rankable_rows]
    buckets = _history_buckets(split, rankable_rows, common_settings.earlier_clicks)

    valid_scores = {entry.label: _mean_over_seeds(runs, "valid", metric) for entry, runs in finished}
    runs_by_label = {entry.label: runs for entry, runs in finished}
    best_first = sorted((entry for entry, _ in finished), key=lambda entry: -valid_scores[entry.label])

    models: dict[str, dict[str, Any]] = {}
    best_model_values = None
    p_values = {}
    mind_values: dict[str, dict[str, np.ndarray]] = {name: {} for name in MIND_METRICS}
    for entry in best_first:
        runs = runs_by_label[entry.label]
        # Each metric's values are [seeds, rankable test impressions].
        values_by_metric = metrics_per_impression(runs, split, common_settings.metric_names)
        main_values = values_by_metric[metric]
        for name, values_by_label in mind_values.items():
            values_by_label[entry.label] = values_by_metric[name].astype(np.float32)
        models[entry.label] = {
            # This says whether the model reads any signals of other readers' traffic.
            "popularity": bool(entry.kind.cls.signal_names(entry.settings)),
            "simulated_users": runs[0].result["simulated_users"],
            "valid": valid_scores[entry.label],
            "test": {name: _mean_with_interval(values, users) for name, values in values_by_metric.items()},
            "exposure": _exposure_over_seeds(runs, split),
            "by_history": {
                name: _mean_with_interval(main_values[:, in_bucket], users[in_bucket])
                for name, in_bucket in buckets.items()
            },
            "seconds": {phase: _mean_over_seeds(runs, "seconds", phase) for phase in ("training", "scoring")},
        }
        if best_model_values is None:
            best_model_values = main_values
        else:
            difference, p_values[entry.label] = over_seeds_and_users(main_values - best_model_values, users)
            models[entry.label]["difference"] = difference.json()
    for label, p_value in holm(p_values).items():
        models[label]["p"] = p_value
    return {
        "format": 1,
        # "protocol" is the rule by which the log was split, and "earlier_clicks" is whether the models saw the
        # earlier labels of the days that they scored.
        **{key: first_runs[0].result[key] for key in ("dataset", "protocol", "earlier_clicks")},
        "metric": metric,
        "impressions": len(rankable_rows),
        "history_lengths": {name: int(in_bucket.sum()) for name, in_bucket in buckets.items()},
        "history_users": {name: len(np.unique(users[in_bucket])) for name, in_bucket in buckets.items()},
        "best": best_first[0].label,
        "leaders": {name: leaders(values_by_label, users) for name, values_by_label in mind_values.items()},
        "models": models,
    }


def leaders(values_by_label: dict[str, np.ndarray], users: np.ndarray) -> list[str]:
    """Return the model with the highest mean, followed by those that a paired test cannot tell from it.

    Each model's values are [seeds, impressions], and ``users`` has each impression's user.
    """
    best = max(values_by_label, key=lambda label: values_by_label[label].mean(dtype=float))
    p_values = {}
    for label, values in values_by_label.items():
        if label != best:
            differences = np.subtract(values, values_by_label[best], dtype=float)
            _, p_values[label] = over_seeds_and_users(differences, users)
    return [best, *(label for label, p_value in holm(p_values).items() if p_value >= SIGNIFICANCE_LEVEL)]


def _history_buckets(split: Split, rows: np.ndarray, earlier_clicks: bool) -> dict[str, np.ndarray]:
    """Group the impressions ``rows`` by history length, and return a mask [rows] for each bucket that is not empty.

    The length counts the reader's history from before the log, and their earlier clicks in the log that a model may
    see at that impression. Without ``earlier_clicks``, it sees none from the impression's own held-out part.
    """
    log = split.log
    # An impression's horizon is the time before which it may know labels. ``seen`` counts, for each impression, its
    # reader's clicks in the log that it may know.
    visible_clicks = Past(log, label_horizons(split, earlier_clicks)).seen
    history_lengths = log.histories.lengths[log.reader] + visible_clicks
    bucket_indices = np.digitize(history_lengths[rows], list(_HISTORY_BUCKETS.values())) - 1
    buckets = {}
    for index, name in enumerate(_HISTORY_BUCKETS):
        in_bucket = bucket_indices == index
        if in_bucket.any():
            buckets[name] = in_bucket
    return buckets


def _mean_over_seeds(runs: list[RunFolder], section: str, key: str) -> float:
    """Return the mean of one number in the runs' results, such as the key "auc" of the section "valid"."""
    return float(np.mean([run.result[section][key] for run in runs]))


def _mean_with_interval(values: np.ndarray, users: np.ndarray) -> dict[str, float | None]:
    """Return the mean of ``values`` [seeds, impressions] and its 95% interval over seeds and ``users``."""
    estimate, _ = over_seeds_and_users(values, users)
    return estimate.json()


def _exposure_over_seeds(runs: list[RunFolder], split: Split) -> dict[str, dict[str, float | None]]:
    """Return the coverage and the Gini index of the top-ranked test candidates, as means over the runs.

    Their 95% intervals are over the seeds alone, and are clipped to between 0 and 1.
    """
    rows = split.rows("test")
    candidates = split.log.candidates.take(rows)
    by_seed = pd.DataFrame(
        exposure(candidates, read_scores(run.file(SCORES), split.log, rows)) for run in runs
    )
    return {
        name: intervals.mean(column.to_numpy()).clipped_to_unit_interval().json()
        for name, column in by_seed.items()
    }
