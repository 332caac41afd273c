"""One run, from a split to its folder. Every command that trains comes through here."""

import inspect
import logging
import platform
import shutil
import time
import zlib
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from filelock import FileLock
from recbole.utils import init_seed

from recbole_mindsim.data.sources import fingerprint, recorded
from recbole_mindsim.data.splits import Split, within_training
from recbole_mindsim.errors import InputError
from recbole_mindsim.evaluator.scoring import score_impressions
from recbole_mindsim.inputs.dataset import NewsDataset
from recbole_mindsim.integration.config import NewsConfig
from recbole_mindsim.model.catalogue import ModelKind, find_model
from recbole_mindsim.model.mindsim import MINDSim
from recbole_mindsim.model.mindsim_settings import MINDSimSettings
from recbole_mindsim.runs.folder import (
    CONFIG,
    FORMAT,
    RESULT,
    SCORES,
    WEIGHTS,
    RunFolder,
    stored_settings,
    write_config,
)
from recbole_mindsim.runs.run import Run, load
from recbole_mindsim.runs.save import save_model, write_scores
from recbole_mindsim.settings.schema import MACHINE_SETTINGS, Settings
from recbole_mindsim.simulator.augmenter import Newcomers
from recbole_mindsim.simulator.export import write_simulator
from recbole_mindsim.storage import digest, resumable, staged, write_json
from recbole_mindsim.text.encoder import TextModel
from recbole_mindsim.trainer.impressions import NewsTrainer

_TRAINING = {
    "epochs",
    "stopping_step",
    "train_batch_size",
    "eval_batch_size",
    "learner",
    "learning_rate",
    "weight_decay",
    "popularity",
}

logger = logging.getLogger(__name__)


def fit_model(
    kind: ModelKind,
    settings: Settings,
    split: Split,
    work: Path,
    on_epoch: Callable[[int, float], None] | None = None,
    first_stage: Path | None = None,
) -> tuple[NewsTrainer, NewsDataset, dict[str, float], float]:
    """Train from the checkpoints in ``work``, if any. Also returns the validation metrics and the seconds."""
    config = NewsConfig(kind.cls, settings, checkpoint_dir=str(work), first_stage_dir=first_stage)
    data = NewsDataset(config, split)
    init_seed(settings.seed, settings.reproducibility)
    trainer = resolve_name(kind.cls.trainer)(config, kind.cls(config, data).to(config["device"]))
    started = time.perf_counter()
    _, valid = trainer.fit(
        data.part("train"), data.part("valid"), show_progress=settings.show_progress, callback_fn=on_epoch
    )
    return trainer, data, valid, time.perf_counter() - started


def train_run(kind: ModelKind, settings: Settings, split: Split, dataset: Path | None, output: Path) -> Run:
    original, split = split.log, with_simulated_users(split, settings)
    counts = split.counts()
    sizes = ", ".join(f"{counts[part]['impressions']:,} {part}" for part in counts)
    logger.info("%s on %s: %s impressions", kind.name, split.log.title, sizes)
    progress = settings.cache / "progress" / run_identity(kind, settings, split)
    with staged(output, RESULT) as draft, resumable(progress) as work:
        trainer, data, valid, seconds = fit_model(kind, settings, split, work)
        model, test, started = trainer.model, data.part("test"), time.perf_counter()
        scores = score_impressions(model, test, settings.show_progress)
        scored = time.perf_counter()

        source = recorded(dataset)
        result = {
            "format": FORMAT,
            "model": kind.name,
            "own_model": not kind.is_bundled,
            "dataset": {
                **split.log.description,
                "path": source,
                "fingerprint": fingerprint(original),
            },
            "protocol": settings.protocol,
            "earlier_clicks": settings.earlier_clicks,
            "simulated_users": int(split.log.simulated.sum()),
            "seed": settings.seed,
            "split": counts,
            "valid": valid or {},
            "test": trainer.metrics(scores, test) if len(test) else {},
            "best": trainer.best_epochs,
            "training_until": float(split.log.time[split.rows("train")].max()),
            "seconds": {"training": seconds, "scoring": scored - started},
            "device": trainer.device.type,
            "text_fingerprint": data.fitted.text_fingerprint,
            "depends_on": _dependencies(kind, settings),
            "versions": _versions(),
        }
        shutil.copytree(work / "tensorboard", draft / "tensorboard")
        save_model(draft, model, data)
        if isinstance(model, MINDSim) and not model.settings.ranking_only:
            write_simulator(draft, model, data)
        write_scores(draft / SCORES, split.log.impression_ids.take(test.rows), scores)
        write_config(draft / CONFIG, {"model": kind.name, "dataset": source}, settings)
        write_json(draft / RESULT, result)
    return Run(RunFolder(output, result), kind, settings)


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
        for name, now in _dependencies(kind, settings).items()
        if folder.result.get("depends_on", {}).get(name) != now
    ]
    if changed and not settings.overwrite:
        raise InputError(
            f"{path} is a run with another {changed[0]}. Name another --output, or pass --overwrite=true."
        )
    return None if changed else folder


def cached_run(kind: ModelKind, settings: Settings, split: Split) -> Run:
    """A run that a command needs along the way, trained once and kept in the cache."""
    path = settings.cache / "runs" / run_identity(kind, settings, split)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if (path / RESULT).is_file():
            return Run(RunFolder.open(path), kind, settings)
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
    return Newcomers.simulated(
        split, simulator_for(split, settings), settings.simulated_users, settings
    ).added_to(split)


def run_identity(kind: ModelKind, settings: Settings, split: Split) -> str:
    """Equal for two runs that would give the same result."""
    data = fingerprint(split.log), zlib.crc32(split.part.data)
    return digest(kind.name, stored_settings(settings), data, _dependencies(kind, settings), _versions())


def _dependencies(kind: ModelKind, settings: Settings) -> dict[str, str]:
    """Digests of what a run depends on that can change while its settings stay the same."""
    found = {"text model": TextModel.find(settings.text_model).fingerprint}
    if not kind.is_bundled:
        try:
            found["model source"] = digest(files=[Path(inspect.getfile(kind.cls))])
        except (OSError, TypeError):  # defined in a notebook, so it may have changed at any time
            found["model source"] = digest(time.time_ns())
    if settings.simulated_users and settings.simulator:
        found["simulator"] = digest(files=[RunFolder.open(settings.simulator).file(WEIGHTS)])
    return found


def _versions() -> dict[str, str]:
    packages = ("recbole-mindsim", "recbole", "torch", "numpy", "transformers")
    return {"python": platform.python_version()} | {name: version(name) for name in packages}
