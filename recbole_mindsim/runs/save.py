"""Writes a trained model, its settings and its test scores as a run folder."""

import shutil
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.numpy

from recbole_mindsim.core.resolve import write_yaml
from recbole_mindsim.core.storage import write_json
from recbole_mindsim.model.evaluator.scoring import score_impressions
from recbole_mindsim.runs.fit import Fit
from recbole_mindsim.runs.folder import (
    CONFIG,
    FORMAT,
    ITEM_VECTORS,
    PROJECTION,
    SCORES,
    TUNED_ENCODER,
    VOCABULARIES,
)
from recbole_mindsim.runs.identity import dependencies, versions
from recbole_mindsim.runs.score_files import in_input_order, input_order_checksum, write_scores
from recbole_mindsim.runs.users_file import write_weights_and_users


def save_run(
    folder: Path, fit: Fit, source: str | None, fingerprint: str, start: Path | None = None
) -> dict[str, Any]:
    """Score the test days and write the run. Its log lies at ``source``. Returns the result, for ``seal``."""
    kind, trainer, data, settings, fitted = fit.kind, fit.trainer, fit.data, fit.settings, fit.fitted
    log, test, started = data.log, data.part("test"), time.perf_counter()
    scores = score_impressions(trainer.model, test, settings.show_progress)
    seconds = {"training": fit.seconds, "scoring": time.perf_counter() - started}

    shutil.copytree(Path(trainer.checkpoint_dir) / "tensorboard", folder / "tensorboard")
    write_weights_and_users(folder, fit)
    (folder / PROJECTION).write_bytes(safetensors.numpy.save(vars(fitted.projection)))
    write_json(folder / VOCABULARIES, {"format": FORMAT, **fitted.vocabularies, "user": []})
    if fitted.item_vectors:
        fitted.item_vectors.write(folder / ITEM_VECTORS)
    if fitted.tuned_encoder:
        shutil.copytree(fitted.tuned_encoder, folder / TUNED_ENCODER)
    write_scores(folder / SCORES, *in_input_order(log, test.rows, scores))
    write_yaml(folder / CONFIG, {"model": kind.name, "dataset": source} | settings.stored())
    return ({"started_from": str(start)} if start else {}) | {
        "format": FORMAT,
        "model": kind.name,
        "own_model": not kind.is_bundled,
        "dataset": {**data.description(test.rows), "path": source, "fingerprint": fingerprint},
        "scores_order": input_order_checksum(log, test.rows),
        "protocol": settings.protocol,
        "earlier_clicks": settings.earlier_clicks,
        "simulated_users": int(log.simulated.sum()),
        "simulated_weight": fit.simulated_weight,
        "simulated_projection": fit.simulated_projection,
        "seed": settings.seed,
        "split": (fit.with_added or data.split).counts(),
        "cuts": data.split.cuts | ({} if log.history_until is None else {"history": log.history_until}),
        "valid": fit.valid,
        "test": trainer.metrics(scores, test) if len(test) else {},
        "best": trainer.best_epochs,
        "training_until": float(log.time[data.split.rows("train")].max()),
        "seconds": seconds,
        "device": trainer.device.type,
        "text_fingerprint": fitted.text_fingerprint,
        "pooling": fitted.pooling and asdict(fitted.pooling),
        "depends_on": dependencies(kind, settings),
        "versions": versions(),
    }
