"""The command ``tune``."""

from pathlib import Path
from typing import Any

import yaml

from recbole_mindsim.data.sources import read_log, recorded
from recbole_mindsim.data.splits import split_log
from recbole_mindsim.errors import InputError
from recbole_mindsim.integration.workers import Workers
from recbole_mindsim.jobs.entries import Entry, entry_of, one_model
from recbole_mindsim.jobs.grid import Grid, Job, rules_of_earlier_work
from recbole_mindsim.report.search import write_trials
from recbole_mindsim.runs.folder import stored_settings
from recbole_mindsim.search.search import STATE, Search, space_of
from recbole_mindsim.search.space import SearchAlg
from recbole_mindsim.settings.arguments import ConfigFiles, gather, output_folder, warn_of_unused
from recbole_mindsim.settings.resolve import checked
from recbole_mindsim.settings.schema import Folder, RayWorkers, Trials
from recbole_mindsim.storage import require_free, staged, write_json

SUMMARY = "tune.json"


@checked
def tune(
    model: str | type | None = None,
    dataset: Folder | None = None,
    trials: Trials = 16,
    search_space: Folder | None = None,
    output: Folder | None = None,
    config_files: ConfigFiles = (),
    ray_workers: RayWorkers | None = None,
    ray_address: str | None = None,
    search_alg: SearchAlg = "random",
    **settings: Any,
) -> dict[str, Any]:
    """Search the settings of ``model`` on validation data, and score the test split once, for the winner.

    Returns the content of ``tune.json``.
    """
    given, dataset = gather(config_files, settings, dataset)
    given = rules_of_earlier_work(output) | given
    kind = one_model(model, given, settings)
    entry = entry_of(kind.name, kind, given)
    warn_of_unused(settings, entry.settings.without_effect())
    if entry.is_control:
        raise InputError(f"{kind.name} is a control, and has nothing to tune.")
    space, output = space_of(entry, search_space), output_folder(output, f"tune-{kind.name}")
    if not (output / "search" / STATE).is_file():
        require_free(output, entry.settings.overwrite)
    split = split_log(read_log(dataset, entry.settings), entry.settings)
    search = Search(entry, space, trials, split, output / "search", search_alg)
    with Workers(ray_workers or (None if ray_address else 1), ray_address, entry.settings.use_gpu) as workers:
        search.run(workers)
        best, grid = search.best(), Grid(dataset, workers)
        # More trials may have found another winner, which then replaces the run in best/.
        winner = entry.with_settings(best["settings"] | {"overwrite": True})
        (run,) = grid.run([Job(winner, winner.settings.seed, split, output / "best")])
    if run is None:
        raise InputError(grid.failures["best"])

    summary = {
        "format": 1,
        **{
            key: run.result[key]
            for key in ("model", "dataset", "protocol", "earlier_clicks", "valid", "test")
        },
        "metric": entry.settings.valid_metric,
        "search_alg": search_alg,
        "best": best["trial"],
        "trials": search.table(),
    }
    with staged(output, SUMMARY) as draft:
        write_trials(draft / "trials.csv", search)
        _write_best(draft / "best.yaml", winner, dataset)
        write_json(draft / SUMMARY, summary)
    return summary | {"output": str(output)}


def _write_best(path: Path, entry: Entry, dataset: Path | None) -> None:
    """Only what was searched or given, so that training from it makes a whole simulator."""
    head: dict[str, Any] = {"model": entry.kind.name} if entry.kind.is_bundled else {}
    head |= {"dataset": recorded(dataset)} if dataset else {}
    values = {key: value for key, value in stored_settings(entry.settings).items() if key in entry.fixed}
    path.write_text(yaml.safe_dump(head | values, sort_keys=False), encoding="utf-8")
