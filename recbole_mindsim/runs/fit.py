"""Trains a model on a split, and writes its run folder."""

import shutil
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from recbole.utils import init_seed

from recbole_mindsim.data.splits import Split
from recbole_mindsim.evaluator.scoring import score_impressions
from recbole_mindsim.inputs.dataset import NewsDataset
from recbole_mindsim.model.lookup import ModelKind
from recbole_mindsim.runs.folder import CONFIG, FORMAT, RESULT, SCORES, write_config
from recbole_mindsim.runs.identity import dependencies, versions
from recbole_mindsim.runs.save import save_model, write_scores
from recbole_mindsim.settings.schema import Settings
from recbole_mindsim.storage import write_json
from recbole_mindsim.trainer.config import NewsConfig
from recbole_mindsim.trainer.impressions import NewsTrainer
from recbole_mindsim.trainer.registry import trainer_of


@dataclass(frozen=True)
class Fit:
    """A trained model that is not saved yet."""

    kind: ModelKind
    trainer: NewsTrainer
    data: NewsDataset
    valid: dict[str, float]
    seconds: float


def fit_model(
    kind: ModelKind,
    settings: Settings,
    split: Split,
    work: Path,
    on_epoch: Callable[[int, float], None] | None = None,
    first_stage: Path | None = None,
) -> Fit:
    """Train from the checkpoints in ``work``, if any."""
    config = NewsConfig(kind.cls, settings, checkpoint_dir=str(work), first_stage_dir=first_stage)
    data = NewsDataset(config, split)
    init_seed(settings.seed, settings.reproducibility)
    trainer = trainer_of(kind.cls)(config, kind.cls(config, data).to(config["device"]))
    started = time.perf_counter()
    _, valid = trainer.fit(
        data.part("train"), data.part("valid"), show_progress=settings.show_progress, callback_fn=on_epoch
    )
    return Fit(kind, trainer, data, valid or {}, time.perf_counter() - started)


def write_run(folder: Path, fit: Fit, source: str | None, fingerprint: str) -> dict[str, Any]:
    """Score the test days and write the run. Its log lies at ``source``. Returns the content of ``result.json``."""
    kind, trainer, data = fit.kind, fit.trainer, fit.data
    settings, log, test, started = data.settings, data.log, data.part("test"), time.perf_counter()
    scores = score_impressions(trainer.model, test, settings.show_progress)
    seconds = {"training": fit.seconds, "scoring": time.perf_counter() - started}
    result = {
        "format": FORMAT,
        "model": kind.name,
        "own_model": not kind.is_bundled,
        "dataset": {**data.description(test.rows), "path": source, "fingerprint": fingerprint},
        "protocol": settings.protocol,
        "earlier_clicks": settings.earlier_clicks,
        "simulated_users": int(log.simulated.sum()),
        "seed": settings.seed,
        "split": data.split.counts(),
        "cuts": data.split.cuts,
        "valid": fit.valid,
        "test": trainer.metrics(scores, test) if len(test) else {},
        "best": trainer.best_epochs,
        "training_until": float(log.time[data.split.rows("train")].max()),
        "seconds": seconds,
        "device": trainer.device.type,
        "text_fingerprint": data.fitted.text_fingerprint,
        "pooling": data.fitted.pooling and asdict(data.fitted.pooling),
        "depends_on": dependencies(kind, settings),
        "versions": versions(),
    }
    shutil.copytree(Path(trainer.checkpoint_dir) / "tensorboard", folder / "tensorboard")
    save_model(folder, trainer.model, data)
    write_scores(folder / SCORES, log.impression_ids.take(test.rows), scores)
    write_config(folder / CONFIG, {"model": kind.name, "dataset": source}, settings)
    write_json(folder / RESULT, result)
    return result
