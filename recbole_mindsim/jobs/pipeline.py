"""One run, from a split to its folder: added users, training, then the simulator."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from recbole_mindsim.augmentation.added_users import AddedUsers
from recbole_mindsim.data.sources import fingerprint, recorded
from recbole_mindsim.data.splits import Split, within_training
from recbole_mindsim.errors import InputError
from recbole_mindsim.model.lookup import ModelKind, find_model
from recbole_mindsim.model.mindsim.settings import MINDSimSettings
from recbole_mindsim.runs.fit import fit_model, write_run
from recbole_mindsim.runs.folder import RESULT, RunFolder, earlier_files, later_files, stored_settings
from recbole_mindsim.runs.identity import cache_key, dependencies
from recbole_mindsim.runs.run import Run, load
from recbole_mindsim.settings.schema import MACHINE_SETTINGS, Settings
from recbole_mindsim.simulator.build import build_simulator
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.storage import resumable, spare_inputs, staged, writing_to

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
    "build_simulator",
}

logger = logging.getLogger(__name__)


def train_run(kind: ModelKind, settings: Settings, split: Split, dataset: Path | None, output: Path) -> Run:
    original, split = split.log, with_simulated_users(split, settings)
    counts = split.counts()
    sizes = ", ".join(f"{counts[part]['impressions']:,} {part}" for part in counts)
    logger.info("%s on %s: %s impressions", kind.name, split.log.title, sizes)
    progress = settings.cache / "progress" / cache_key(kind, settings, split)
    if settings.makes_simulator:
        _warn_of_small_pools(split)
    stale = earlier_files(output, settings.text_model)
    foreign = [name for name in later_files(settings) if name not in stale or not (output / RESULT).is_file()]
    spare_inputs(output, foreign, [dataset, settings.news_vectors])
    with staged(output, RESULT, stale) as draft, resumable(progress) as work:
        with writing_to(work):
            fit = fit_model(kind, settings, split, work)
        result = write_run(draft, fit, recorded(dataset), fingerprint(original))
        if settings.makes_simulator:
            build_simulator(Run(RunFolder(draft, result), kind, settings), fit.data)
        RunFolder(draft, result).seal()
    return Run(RunFolder(output, result), kind, settings)


def _warn_of_small_pools(split: Split) -> None:
    rows, usual = split.rows("train"), EnvOptions().pool_size
    if (shown := np.count_nonzero(np.bincount(split.log.candidates.take(rows[-5000:]).values))) <= usual:
        logger.warning(
            "The training days show only %d news, too few for the simulator's default pool of %d. "
            "Its environments will need a smaller pool_size.",
            *(shown, usual),
        )


def finished_run(path: Path, kind: ModelKind, settings: Settings, split: Split) -> RunFolder | None:
    """The run at ``path``, if it is the one that these settings and data would give."""
    if not (path / RESULT).is_file():
        return None
    folder = RunFolder.open(path)
    old, new = stored_settings(kind.settings(folder.settings())), stored_settings(settings)
    changed = [key for key in new if old[key] != new[key]]
    changed += ["dataset"] * (folder.result["dataset"]["fingerprint"] != fingerprint(split.log))
    changed += [
        name
        for name, now in dependencies(kind, settings).items()
        if folder.result.get("depends_on", {}).get(name) != now
    ]
    if changed and not settings.overwrite:
        raise InputError(
            f"{path} is a run with another {changed[0]}. Name another --output, or pass --overwrite=true."
        )
    return None if changed else folder


def cached_run(kind: ModelKind, settings: Settings, split: Split) -> Run:
    """A run that a command needs along the way, trained once and kept in the cache."""
    path = settings.cache / "runs" / cache_key(kind, settings, split)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        with suppress(InputError):  # it is not there yet, or is damaged
            return Run(RunFolder.open(path).check(), kind, settings)
        return train_run(kind, settings, split, None, path)


def data_settings(settings: Settings) -> dict[str, Any]:
    """What another model shares with a run so as to see the same data, and none of how it is trained."""
    return {key: getattr(settings, key) for key in Settings.model_fields.keys() - _TRAINING}


def simulator_for(split: Split, settings: Settings) -> Run:
    """The simulator that ``settings`` names, or one that has seen nothing but the training users of ``split``."""
    if settings.simulator:
        return load(settings.simulator, **{key: getattr(settings, key) for key in MACHINE_SETTINGS})
    kind = find_model("MINDSim")
    given = dict(settings) if isinstance(settings, MINDSimSettings) else data_settings(settings)
    given = {key: value for key, value in given.items() if key not in _TRAINING}
    given |= {"ranking_only": False, "simulated_users": 0, "simulated_clicks": "sampled"}
    return cached_run(
        kind, kind.settings(given), within_training(split, np.random.default_rng(settings.seed))
    )


def with_simulated_users(split: Split, settings: Settings) -> Split:
    if not settings.simulated_users:
        return split
    return AddedUsers.simulated(
        split, simulator_for(split, settings), settings.simulated_users, settings
    ).added_to(split)
