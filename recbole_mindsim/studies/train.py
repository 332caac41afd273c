"""The command ``train``, and the way of any run from its split to its folder."""

import logging
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.outputs import require_free, staged
from recbole_mindsim.core.resolve import checked
from recbole_mindsim.core.settings import MACHINE_SETTINGS, Folder, Settings
from recbole_mindsim.core.storage import resumable, writing_to
from recbole_mindsim.data.log import Log
from recbole_mindsim.data.sources import Dataset, fingerprint, read_log, recorded
from recbole_mindsim.data.splits import Split, split_log, within_training
from recbole_mindsim.model.lookup import ModelKind, find_model
from recbole_mindsim.runs.fit import fit_model
from recbole_mindsim.runs.folder import RESULT, RunFolder, RunSource, earlier_files, later_files, seal
from recbole_mindsim.runs.identity import cache_key
from recbole_mindsim.runs.run import Run, load
from recbole_mindsim.runs.save import save_run
from recbole_mindsim.runs.start import inherited_settings, require_newer
from recbole_mindsim.simulator.fitting.fit import fit_simulator, reader_accuracy
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.stored import save_simulator
from recbole_mindsim.studies.arguments import (
    ConfigFiles,
    gather,
    output_folder,
    require_users_for_simulator,
    tell_of_unused,
)
from recbole_mindsim.studies.augment.added_users import AddedUsers
from recbole_mindsim.studies.entries import one_model

_TRAINING = {
    "epochs",
    "stopping_step",
    "train_batch_size",
    "eval_batch_size",
    "learner",
    "learning_rate",
    "weight_decay",
    "popularity",
    "context",
    "context_width",
    "build_simulator",
}

logger = logging.getLogger(__name__)


@checked
def train(
    model: str | type | None = None,
    dataset: Dataset | None = None,
    output: Folder | None = None,
    config_files: ConfigFiles = (),
    start_from: RunSource | None = None,
    **settings: Any,
) -> Run:
    """Train a model, score the validation and test days, and write a run folder.

    Args:
        model: A bundled model's name, or your own as a class or ``module:Class``; by default MINDSim.
        dataset: A path, a name such as ``MINDsmall``, or a ``Log``; by default the bundled synthetic log.
        output: The folder to write; by default a new one in ``saved``.
        config_files: YAML files of settings, or the names of presets.
        start_from: A run to go on training, with its model, its settings and its space of news vectors.
        **settings: Any of ``properties/overall.yaml`` and of the model's own file, such as ``epochs=5``.

    Returns:
        The run.

    Example:
        >>> run = recbole_mindsim.train("NRMS", output="saved/nrms", epochs=2)
        >>> run.result["test"]["auc"]
    """
    given, dataset = gather(config_files, settings, dataset)
    machine = {key: given[key] for key in MACHINE_SETTINGS & given.keys()}
    start = load(start_from, model or given.pop("model", None), **machine) if start_from else None
    kind = start.kind if start else one_model(model, given, settings)
    resolved = inherited_settings(start, given) if start else kind.settings(given)
    require_users_for_simulator(resolved)
    tell_of_unused(settings, resolved.without_effect())
    output = output_folder(output, kind.name)
    require_free(output, resolved.overwrite)
    split = split_log(read_log(dataset, resolved, given=given if start else None), resolved)
    if start:
        require_newer(split, start)
    return train_run(kind, resolved, split, dataset, output, resolved.overwrite, start)


def train_run(
    kind: ModelKind,
    settings: Settings,
    split: Split,
    dataset: Dataset | None,
    output: Path,
    overwrite: bool = True,
    start: Run | None = None,
    projects_added: bool | None = None,
) -> Run:
    original, split = split.log, with_simulated_users(split, settings)
    counts = split.counts()
    sizes = ", ".join(f"{counts[part]['impressions']:,} {part}" for part in counts)
    logger.info("%s on %s: %s impressions", kind.name, split.log.title, sizes)
    progress = (
        settings.cache
        / "progress"
        / (cache_key(kind, settings, split) + (start.folder.fingerprint() if start else ""))
    )
    if settings.makes_simulator:
        _tell_of_small_pools(split)
    stale = earlier_files(output, settings.text_model)
    new = [name for name in later_files(settings) if name not in stale]
    with staged(output, RESULT, overwrite, stale, new) as draft, resumable(progress) as work:
        with writing_to(work):
            fit = fit_model(kind, settings, split, work, start=start, projects_added=projects_added)
        result = save_run(draft, fit, recorded(dataset), fingerprint(original), start.path if start else None)
        if settings.makes_simulator:
            save_simulator(simulator := fit_simulator(fit, fit.data), draft)
            result["reader"] = reader_accuracy(simulator, fit.data)
        seal(draft, result)
    return _loaded(output, kind, settings, dataset)


def _loaded(path: Path, kind: ModelKind, settings: Settings, dataset: Dataset | None = None) -> Run:
    folder = RunFolder.open(path, kind.cls, **settings.model_dump(include=MACHINE_SETTINGS))
    return Run(replace(folder, log=dataset if isinstance(dataset, Log) else None), kind, settings)


def _tell_of_small_pools(split: Split) -> None:
    rows, usual = split.rows("train"), EnvOptions().pool_size
    if (shown := np.count_nonzero(np.bincount(split.log.candidates.take(rows[-5000:]).values))) <= usual:
        logger.info(
            "The training days show only %d news, too few for the simulator's default pool of %d. "
            "Its environments will need a smaller pool_size.",
            *(shown, usual),
        )


def cached_run(kind: ModelKind, settings: Settings, split: Split) -> Run:
    """A run that a command needs along the way, trained once and kept in the cache."""
    path = settings.cache / "runs" / cache_key(kind, settings, split)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        with suppress(InputError):  # it is not there yet, or is damaged
            RunFolder.open(path).check()
            return _loaded(path, kind, settings)
        shutil.rmtree(path, ignore_errors=True)
        return train_run(kind, settings, split, None, path)


def data_settings(settings: Settings) -> dict[str, Any]:
    """What another model shares with a run so as to see the same data, and none of how it is trained."""
    return {key: getattr(settings, key) for key in Settings.model_fields.keys() - _TRAINING}


def simulator_for(split: Split, settings: Settings) -> Run:
    """The simulator that ``settings`` names, or one that has seen nothing but the training users of ``split``."""
    if settings.simulator:
        return load(settings.simulator, **{key: getattr(settings, key) for key in MACHINE_SETTINGS})
    kind = find_model("MINDSim")
    given = dict(settings) if isinstance(settings, kind.cls.schema()) else data_settings(settings)
    given = {key: value for key, value in given.items() if key not in _TRAINING}
    given |= {"ranking_only": False, "simulated_users": 0, "simulated_clicks": None}
    return cached_run(
        kind, kind.settings(given), within_training(split, np.random.default_rng(settings.seed))
    )


def with_simulated_users(split: Split, settings: Settings) -> Split:
    if not settings.simulated_users:
        return split
    return AddedUsers.simulated(
        split, simulator_for(split, settings), settings.simulated_users, settings
    ).added_to(split)
