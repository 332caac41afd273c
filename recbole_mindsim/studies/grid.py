"""Trains the runs behind a comparison, one for each model and seed, and reuses those that are finished.

A run's folder holds its weights (``WEIGHTS``), its test scores (``SCORES``) and its metrics and origin (``RESULT``).
An ``Entry`` is a model's label, its class (``kind``) and its settings.
"""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recbole_mindsim.core.errors import InputError, cause_of
from recbole_mindsim.core.outputs import finish_interrupted_swap, require_free
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.core.storage import UNFINISHED, digest
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.data.sources import Dataset
from recbole_mindsim.data.splits import Split
from recbole_mindsim.model.evaluator.ranking import Ranking
from recbole_mindsim.model.lookup import ModelKind
from recbole_mindsim.runs.folder import RESULT, SCORES, WEIGHTS, RunFolder
from recbole_mindsim.runs.identity import change_of_log, dependencies, has_other_publication_times
from recbole_mindsim.runs.score_files import input_order_checksum, read_scores
from recbole_mindsim.studies.entries import Entry
from recbole_mindsim.studies.train import train_run

RUNS = "runs"
SEARCHES = "searches"
_MAX_NAME_LENGTH = 100  # well within what file systems allow

logger = logging.getLogger(__name__)


def require_resumable(output: Path, overwrite: bool) -> None:
    """Refuse ``output`` unless it is free or holds a comparison that was begun earlier.

    Many other folders have a subfolder ``runs`` too, so this looks for the files that a comparison writes there.
    """
    # ``UNFINISHED`` is in the name of whatever is still being written.
    patterns = (f"{RUNS}/*-seed*/{WEIGHTS}", f"{RUNS}/*-seed*/*{UNFINISHED}*", f"{SEARCHES}/*/search.json")
    holds_comparison = any(any(output.glob(pattern)) for pattern in patterns)
    if not holds_comparison:
        require_free(output, overwrite)


def file_name(label: str) -> str:
    """Turn ``label`` into a safe file name. A label that has to change gets a digest, so that names stay distinct."""
    name = re.sub(r"[^\w.+=-]", "_", label)[:_MAX_NAME_LENGTH]
    return name if name == label else f"{name}-{digest(label)[:8]}"


def run_folder(output: Path, label: str, seed: int) -> Path:
    """Return the folder, within a comparison's ``output``, of the run of the model ``label`` with ``seed``."""
    return output / RUNS / f"{file_name(label)}-seed{seed}"


@dataclass(frozen=True)
class Job:
    """One run to train: a model with its settings, a seed, the data, and the folder to write."""

    entry: Entry
    seed: int
    split: Split
    path: Path

    @property
    def settings(self) -> Settings:
        """The entry's settings, with this job's seed."""
        return self.entry.settings.model_copy(update={"seed": self.seed})


class Grid:
    """Trains the runs that are not finished yet. A failure is kept in ``failures``, and stops no other run."""

    def __init__(self, dataset: Dataset | None, workers: Workers) -> None:
        """Keep the ``workers`` for ``run``. ``dataset`` is only recorded in each run, and None is the bundled log."""
        self._dataset = dataset
        self._workers = workers
        self.failures: dict[str, str] = {}  # the cause of each failure, by the name of the run's folder

    def run(self, jobs: list[Job]) -> list[RunFolder | None]:
        """Train the ``jobs`` that are not finished, and return the folder of every job, or None where it failed."""
        workers = self._workers
        runs = {job.path: finished_run(job.path, job.entry.kind, job.settings, job.split) for job in jobs}
        pending = [job for job in jobs if runs[job.path] is None]
        # A split is large and serves many jobs, so it is sent to the workers only once.
        sent_splits = {split: workers.put(split) for split in {job.split for job in pending}}
        # ``workers.settings`` gives a worker this process's cache folder, and turns its progress bars off.
        calls = (
            (job.entry.kind, workers.settings(job.settings), sent_splits[job.split], self._dataset, job.path)
            for job in pending
        )
        # Each outcome is a function that waits for its run, and returns it or raises its error.
        outcomes = workers.map(train_run, calls)
        for number, (job, get_run) in enumerate(zip(pending, outcomes, strict=True), start=1):
            try:
                runs[job.path] = get_run().folder
                logger.info("%s is finished (%d of %d)", job.path.name, number, len(pending))
            except Exception as error:
                self.failures[job.path.name] = cause_of(error)
                logger.error("%s failed: %s", job.path.name, cause_of(error))
        return [runs[job.path] for job in jobs]


def metrics_per_impression(runs: list[RunFolder], split: Split, names: list[str]) -> dict[str, np.ndarray]:
    """Return the value of each metric in ``names`` for each run and test impression, from the runs' stored scores.

    Each array is [runs, test impressions that can be ranked], which are those with both a click and a non-click.
    """
    rows = split.rows("test")
    labels = split.log.labels.take(rows).values
    rankings = [Ranking(read_scores(run.file(SCORES), split.log, rows), labels) for run in runs]
    return {name: np.stack([ranking.metric(name) for ranking in rankings]) for name in names}


def finished_run(path: Path, kind: ModelKind, settings: Settings, split: Split) -> RunFolder | None:
    """Return the run at ``path`` if these settings and data would give the same one, or None if it must be trained.

    A run with other settings or data is an error, unless ``overwrite`` is set.
    """
    # A command may have been stopped while it moved a finished run's files into ``path``.
    finish_interrupted_swap(path)
    if not (path / RESULT).is_file():
        return None
    folder = RunFolder.open(path)
    changes = _changes_since(folder, kind, settings, split)
    if changes and not settings.overwrite:
        raise InputError(
            f"{path} is a run with another {changes[0]}. Name another --output, or pass --overwrite=true."
        )
    # If the same log has come in another order of rows, the stored scores cannot be matched with it.
    has_same_order = folder.result.get("scores_order") == input_order_checksum(split.log, split.rows("test"))
    return folder if has_same_order and not changes else None


def _changes_since(run: RunFolder, kind: ModelKind, settings: Settings, split: Split) -> list[str]:
    """Name the settings, the data and the user's files that differ from those that ``run`` was trained with."""
    # ``stored`` gives the settings as a run's config.yaml holds them, without those that concern only the machine.
    old_settings = kind.settings(run.settings()).stored()
    changes = [key for key, value in settings.stored().items() if old_settings[key] != value]
    if log_change := change_of_log(run.result, split):
        changes.append(f"dataset: {log_change}")
    elif has_other_publication_times(run.result, split):
        changes.append("dataset: its articles had no times of publication")
    # These are digests of the user's files and code, which can change while the settings stay the same.
    for name, current_digest in dependencies(kind, settings).items():
        if run.result["depends_on"].get(name) != current_digest:
            changes.append(name)
    return changes
