"""The command ``benchmark``."""

from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_mindsim.core import migrations
from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.resolve import UnknownSetting, checked
from recbole_mindsim.core.settings import Folder, RayWorkers, Seeds, Trials
from recbole_mindsim.core.storage import staged, write_json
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
    output_folder,
    require_users_for_simulator,
    tell_of_unused,
)
from recbole_mindsim.studies.benchmark.report import write_report
from recbole_mindsim.studies.entries import CONTROLS, Entry, Models, entries_of, listed_models
from recbole_mindsim.studies.grid import (
    SEARCHES,
    Grid,
    Job,
    file_name,
    per_impression,
    require_resumable,
    run_folder,
)
from recbole_mindsim.studies.report.tables import write_csv
from recbole_mindsim.studies.tune.search import Search, space_of, write_trials
from recbole_mindsim.studies.tune.space import SearchAlg, Space, read_space

SUMMARY = "benchmark.json"
_HISTORIES = {"0": 0, "1-5": 1, "6-20": 6, "21-50": 21, "over 50": 51}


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
        num_seeds: How often each is trained.
        dataset: A path, a name such as ``MINDsmall``, or a ``Log``; by default the bundled synthetic log.
        trials: First search each model's settings with so many, on the first seed.
        search_space: A YAML file in place of the bundled space.
        search_alg: The sampler.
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
    given = migrations.study(output) | given
    listed = listed_models(given, ["MINDSim", "CAUM"])
    entries = entries_of([*CONTROLS, *(models or listed)], given)
    common, output = entries[0].settings, output_folder(output, "benchmark")
    require_resumable(output, common.overwrite)
    require_users_for_simulator(entries[-1].settings)
    tell_of_unused(settings, entries[-1].settings.without_effect())
    if search_alg != "random" and not trials:
        raise InputError("search_alg is for a search. Pass --trials too.")
    spaces = _spaces(entries, trials, search_space)
    split = split_log(read_log(dataset, common), common)
    seeds = [common.seed + offset for offset in range(num_seeds)]
    with Workers(ray_workers, ray_address, common.use_gpu) as workers:
        grid, tuned, ready = Grid(dataset, workers), {}, []
        for entry in entries:
            if trials and entry.label in spaces:
                search = Search(
                    entry,
                    spaces[entry.label],
                    trials,
                    split,
                    output / SEARCHES / file_name(entry.label),
                    search_alg,
                )
                search.run(workers)
                write_trials(search.folder / "trials.csv", search)
                try:
                    tuned[entry.label] = search.best()["settings"]
                except InputError as error:
                    grid.failures[entry.label] = str(error)
                    continue
            ready.append(entry.with_settings(tuned.get(entry.label, {})))
        jobs = [
            Job(entry, seed, split, run_folder(output, entry.label, seed))
            for entry in ready
            for seed in seeds
        ]
        found = iter(grid.run(jobs))
    done = [(entry, [run for run in islice(found, num_seeds) if run]) for entry in ready]
    done = [(entry, runs) for entry, runs in done if len(runs) == num_seeds]
    if not done:
        raise InputError(next(iter(grid.failures.values())))

    summary = _summary(done, split) | {
        "seeds": seeds,
        "trials": trials,
        "tuned": tuned,
        "failures": grid.failures,
    }
    with staged(output, SUMMARY, overwrite=True) as draft:
        lines = (
            [entry.label, run.result["seed"], *run.result["test"].values()]
            for entry, runs in done
            for run in runs
        )
        write_csv(draft / "benchmark.csv", ["model", "seed", *common.metric_names], lines)
        write_report(draft, summary)
        write_json(draft / SUMMARY, summary)
    return summary | {"output": str(output)}


def _spaces(entries: list[Entry], trials: int | None, file: Path | None) -> dict[str, Space]:
    """The space of each trained entry that has one. A key of ``file`` goes to the entries that have it."""
    if file and not trials:
        raise InputError("search_space is for a search. Pass --trials too.")
    entries = [entry for entry in entries if trials and not entry.is_control]
    known = {key for entry in entries for key in type(entry.settings).model_fields}
    for key in read_space("", file).keys() - known if entries else ():
        raise UnknownSetting(key, known)
    return {entry.label: space for entry in entries if (space := space_of(entry, file, skip_unknown=True))}


def _summary(done: list[tuple[Entry, list[RunFolder]]], split: Split) -> dict[str, Any]:
    log, common = split.log, done[0][0].settings
    metric, test = common.valid_metric, split.rows("test")
    candidates, test = log.candidates.take(test), test[log.rankable[test]]
    clicks = log.histories.lengths[log.reader] + Past(log, label_horizons(split, common.earlier_clicks)).seen
    bucket = np.digitize(clicks[test], list(_HISTORIES.values())) - 1
    buckets = {name: bucket == number for number, name in enumerate(_HISTORIES) if (bucket == number).any()}

    def mean(runs: list[RunFolder], section: str, key: str) -> float:
        return float(np.mean([run.result[section][key] for run in runs]))

    def estimate(values: np.ndarray, among: Any = slice(None)) -> dict[str, float | None]:
        return over_seeds_and_users(values[:, among], log.user[test][among])[0].json()

    models: dict[str, dict[str, Any]] = {}
    best, p_values = None, {}
    for entry, runs in sorted(done, key=lambda each: -mean(each[1], "valid", metric)):
        values = per_impression(runs, split, common.metric_names)
        spread = pd.DataFrame(exposure(candidates, read_scores(run.file(SCORES))) for run in runs)
        models[entry.label] = {
            "popularity": bool(entry.kind.cls.signal_names(entry.settings)),
            "simulated_users": runs[0].result["simulated_users"],
            "valid": mean(runs, "valid", metric),
            "test": {name: estimate(each) for name, each in values.items()},
            "exposure": {
                name: intervals.mean(by_seed.to_numpy()).as_share().json() for name, by_seed in spread.items()
            },
            "by_history": {name: estimate(values[metric], among) for name, among in buckets.items()},
            "seconds": {key: mean(runs, "seconds", key) for key in ("training", "scoring")},
        }
        if best is None:
            best = values[metric]
        else:
            difference, p_values[entry.label] = over_seeds_and_users(values[metric] - best, log.user[test])
            models[entry.label]["difference"] = difference.json()
    for label, p in holm(p_values).items():
        models[label]["p"] = p
    return {
        "format": 1,
        **{key: done[0][1][0].result[key] for key in ("dataset", "protocol", "earlier_clicks")},
        "metric": metric,
        "impressions": len(test),
        "history_lengths": {name: int(among.sum()) for name, among in buckets.items()},
        "best": next(iter(models)),
        "models": models,
    }
