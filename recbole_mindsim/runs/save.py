"""Writes a trained model, its settings and its test scores as a run folder."""

import shutil
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.numpy

from recbole_mindsim.core.resolve import write_yaml
from recbole_mindsim.core.storage import write_json
from recbole_mindsim.data.sources import publication_digest
from recbole_mindsim.features.fitted import Fitted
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
    """Score the test days, write all of the run's files but ``result.json``, and return that file's content.

    The caller may add a simulator to the folder, and then passes the result to ``seal``.

    Args:
        folder: An empty draft folder.
        fit: The trained model.
        source: Where the log is, or None for the bundled sample.
        fingerprint: The log's fingerprint, from before any simulated users were added.
        start: The folder of the run from which training continued, if any.
    """
    kind = fit.kind
    trainer = fit.trainer
    data = fit.data
    settings = fit.settings
    log = data.log
    test_data = data.part("test")
    started = time.perf_counter()
    scores = score_impressions(trainer.model, test_data, settings.show_progress)
    seconds = {"training": fit.seconds, "scoring": time.perf_counter() - started}

    shutil.copytree(Path(trainer.checkpoint_dir) / "tensorboard", folder / "tensorboard")
    write_weights_and_users(folder, fit)
    _write_fitted(folder, fit.fitted)
    write_scores(folder / SCORES, *in_input_order(log, test_data.rows, scores))
    write_yaml(folder / CONFIG, {"model": kind.name, "dataset": source} | settings.stored())

    # ``log.history_until`` is set if the histories were made from the log's own clicks before that time.
    origin = {"started_from": str(start)} if start else {}
    history_cut = {} if log.history_until is None else {"history": log.history_until}
    return origin | {
        "format": FORMAT,
        "model": kind.name,
        "own_model": not kind.is_bundled,
        "dataset": {**data.description(test_data.rows), "path": source, "fingerprint": fingerprint},
        "publication_digest": publication_digest(log),
        # This shows later whether the stored scores still line up with the log's rows.
        "scores_order": input_order_checksum(log, test_data.rows),
        "protocol": settings.protocol,
        "earlier_clicks": settings.earlier_clicks,
        "simulated_users": int(log.simulated.sum()),
        # These two say how the added users were used: the weight of the model that learned from them in the final
        # average, and whether the news vectors were fitted on their clicks too.
        "simulated_weight": fit.simulated_weight,
        "simulated_projection": fit.simulated_projection,
        "seed": settings.seed,
        # The counts of users and impressions in each part include any added users.
        "split": (fit.split_with_added or data.split).counts(),
        # These are the times at which the parts start, and at which histories end.
        "cuts": data.split.cuts | history_cut,
        "valid": fit.valid,
        "test": trainer.metrics(scores, test_data) if len(test_data) else {},
        "best": trainer.best_epochs,  # for each stage, the epoch whose weights were kept
        "training_until": float(log.time[data.split.rows("train")].max()),
        "seconds": seconds,
        "device": trainer.device.type,
        # These two identify the source of the news vectors, and how token vectors became a title's vector.
        "text_fingerprint": fit.fitted.text_fingerprint,
        "pooling": asdict(fit.fitted.pooling) if fit.fitted.pooling else None,
        # These are digests of the user's files and code that the result depends on.
        "depends_on": dependencies(kind, settings),
        "versions": versions(),
    }


def _write_fitted(folder: Path, fitted: Fitted) -> None:
    """Write what is needed to give a later log the same news vectors and the same numbers for its ids."""
    (folder / PROJECTION).write_bytes(safetensors.numpy.save(vars(fitted.projection)))
    # The users' ids are private, so they go into the users' file instead.
    vocabularies: dict[str, list[str]] = fitted.vocabularies | {"user": []}
    write_json(
        folder / VOCABULARIES, {"format": FORMAT, **vocabularies, "attributes": fitted.coders.stored()}
    )
    if fitted.item_vectors:  # a run without text keeps its articles' vectors
        fitted.item_vectors.write(folder / ITEM_VECTORS)
    if fitted.tuned_encoder:  # the folder of the text model, if it was fine-tuned
        shutil.copytree(fitted.tuned_encoder, folder / TUNED_ENCODER)
