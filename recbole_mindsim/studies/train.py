"""Defines the command ``train``, and the steps that take any command's run from its split to its folder.

A ``kind`` is a model's class with its name, and ``kind.settings(values)`` returns that model's checked settings, with
``values`` over its defaults. ``MACHINE_SETTINGS`` names those that say where a command runs and not what it computes,
such as the cache folder. A run does not store them, so they are passed whenever one is opened.
"""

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
from recbole_mindsim.runs.folder import (
    RESULT,
    RunFolder,
    RunSource,
    earlier_files,
    files_that_may_clash,
    seal,
)
from recbole_mindsim.runs.identity import cache_key
from recbole_mindsim.runs.run import Run, load
from recbole_mindsim.runs.save import save_run
from recbole_mindsim.runs.start import inherited_settings, require_newer
from recbole_mindsim.simulator.fit import fit_simulator, reader_accuracy
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.stored import save_simulator
from recbole_mindsim.studies.arguments import (
    ConfigFiles,
    gather,
    log_unused_settings,
    output_folder,
    require_users_for_simulator,
)
from recbole_mindsim.studies.augment.added_users import AddedUsers
from recbole_mindsim.studies.entries import one_model

_TRAINING_SETTINGS = {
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
"""These say how one model is trained. A second model that a command trains on the same data does not inherit them."""
_RECENT_IMPRESSIONS = 5000
"""Only this many training impressions are searched for distinct articles, which keeps that check quick."""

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
        start_from: A run whose training is continued, with its model, its settings and its space of news vectors.
        **settings: Any of ``properties/overall.yaml`` and of the model's own file, such as ``epochs=5``.

    Returns:
        The run.

    Example:
        >>> run = recbole_mindsim.train("NRMS", output="saved/nrms", epochs=2)
        >>> run.result["test"]["auc"]
    """
    given, dataset = gather(config_files, settings, dataset)
    if start_from:
        machine_settings = {key: given[key] for key in MACHINE_SETTINGS & given.keys()}
        start = load(start_from, model or given.pop("model", None), **machine_settings)
        kind = start.kind
        resolved = inherited_settings(start, given)
    else:
        start = None
        kind = one_model(model, given, flags=settings)
        resolved = kind.settings(given)
    require_users_for_simulator(resolved)
    log_unused_settings(settings, resolved.without_effect())
    output = output_folder(output, kind.name)
    require_free(output, resolved.overwrite)
    # An inherited setting was meant for the earlier log, so it is no error if it does not apply to this one.
    # ``given`` names the settings that must apply, and None stands for all.
    log = read_log(dataset, resolved, given=given if start else None)
    split = split_log(log, resolved)
    if start:
        # The held-out days must not begin before the earlier run's training days have ended.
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
    """Train a model on ``split``, fit its simulator if the settings ask for one, and write the run folder ``output``.

    Checkpoints are kept in the cache, so the same call resumes after an interruption. ``dataset`` is recorded as the
    source of the split's log. ``start`` is a run whose training is continued, or None to train a new model.
    ``projects_added`` says whether the projection from text to article vectors is fitted on simulated users too, and
    None lets validation decide.
    """
    original_log = split.log
    split = with_simulated_users(split, settings)
    counts = split.counts()
    sizes = ", ".join(f"{counts[part]['impressions']:,} {part}" for part in counts)
    logger.info("%s on %s: %s impressions", kind.name, split.log.title, sizes)
    checkpoint_key = cache_key(kind, settings, split)
    if start:
        checkpoint_key += start.folder.fingerprint()
    checkpoint_folder = settings.cache / "progress" / checkpoint_key
    if settings.makes_simulator:
        _tell_of_small_pools(split)

    stale_files = earlier_files(output, settings.text_model)
    # These would be new in ``output``, so a user's own file of such a name is noticed before training starts.
    new_files = [name for name in files_that_may_clash(settings) if name not in stale_files]
    # The files in ``draft`` move into ``output`` on success. ``work`` holds checkpoints, and survives a crash.
    with (
        staged(output, RESULT, overwrite, stale_files, new_files) as draft,
        resumable(checkpoint_folder) as work,
    ):
        with writing_to(work):
            fit = fit_model(kind, settings, split, work, start=start, projects_added=projects_added)
        start_path = start.path if start else None
        result = save_run(draft, fit, recorded(dataset), fingerprint(original_log), start_path)
        if settings.makes_simulator:
            simulator = fit_simulator(fit, fit.data)
            save_simulator(simulator, draft)
            # This is the AUC with which the simulated reader predicts the real clicks of each held-out part.
            result["reader"] = reader_accuracy(simulator, fit.data)
        # This writes result.json, with a record of the folder's files by which a later change is noticed.
        seal(draft, result)
    return _open_run(output, kind, settings, dataset)


def _open_run(path: Path, kind: ModelKind, settings: Settings, dataset: Dataset | None = None) -> Run:
    """Open the run at ``path``, whose model and settings are known.

    If ``dataset`` is a log in memory, the run keeps a reference to it, since there is no path to read it from again.
    """
    folder = RunFolder.open(path, kind.cls, **settings.model_dump(include=MACHINE_SETTINGS))
    log_in_memory = dataset if isinstance(dataset, Log) else None
    return Run(replace(folder, log=log_in_memory), kind, settings)


def _tell_of_small_pools(split: Split) -> None:
    """Tell the user if the training days show too few articles to fill the simulator's default pool of candidates."""
    recent_rows = split.rows("train")[-_RECENT_IMPRESSIONS:]
    default_pool_size = EnvOptions().pool_size
    shown_articles = split.log.candidates.take(recent_rows).values
    article_count = np.count_nonzero(np.bincount(shown_articles))
    if article_count <= default_pool_size:
        logger.info(
            "The training days show only %d news, too few for the simulator's default pool of %d. "
            "Its environments will need a smaller pool_size.",
            article_count,
            default_pool_size,
        )


def cached_run(kind: ModelKind, settings: Settings, split: Split) -> Run:
    """Return a run that a command needs along the way. It is trained once, and then kept in the cache."""
    path = settings.cache / "runs" / cache_key(kind, settings, split)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        with suppress(InputError):  # the run is not there yet, or is damaged
            RunFolder.open(path).check()
            return _open_run(path, kind, settings)
        shutil.rmtree(path, ignore_errors=True)
        return train_run(kind, settings, split, dataset=None, output=path)


def data_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings that another model needs in order to see the same data, and none on how to train it."""
    return {key: getattr(settings, key) for key in Settings.model_fields.keys() - _TRAINING_SETTINGS}


def simulator_for(split: Split, settings: Settings) -> Run:
    """Return the simulator that ``settings`` names, or else a MINDSim that saw only the training part of ``split``."""
    if settings.simulator:
        machine_settings = {key: getattr(settings, key) for key in MACHINE_SETTINGS}
        return load(settings.simulator, **machine_settings)
    kind = find_model("MINDSim")
    # If the model being trained is MINDSim too, the simulator also takes over the settings of its networks.
    given = dict(settings) if isinstance(settings, kind.cls.schema()) else data_settings(settings)
    given = {key: value for key, value in given.items() if key not in _TRAINING_SETTINGS}
    # ``ranking_only`` would skip fitting the simulator. The simulator itself trains without simulated users, so the
    # rule for their clicks (``simulated_clicks``) is reset too.
    given |= {"ranking_only": False, "simulated_users": 0, "simulated_clicks": None}
    simulator_settings = kind.settings(given)
    # The simulator validates on a tenth of the training users, so it never sees the held-out parts of ``split``.
    training_part = within_training(split, np.random.default_rng(settings.seed))
    return cached_run(kind, simulator_settings, training_part)


def with_simulated_users(split: Split, settings: Settings) -> Split:
    """Return ``split`` with as many simulated users added to its training part as ``settings`` ask for."""
    if not settings.simulated_users:
        return split
    simulator_run = simulator_for(split, settings)
    added_users = AddedUsers.simulated(split, simulator_run, settings.simulated_users, settings)
    return added_users.added_to(split)
