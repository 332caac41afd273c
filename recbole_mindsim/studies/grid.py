"""Models by seeds: the runs behind a comparison."""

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
from recbole_mindsim.runs.identity import change_of_log, dependencies
from recbole_mindsim.runs.score_files import input_order_checksum, read_scores
from recbole_mindsim.studies.entries import Entry
from recbole_mindsim.studies.train import train_run

RUNS = "runs"
SEARCHES = "searches"

logger = logging.getLogger(__name__)


def require_resumable(output: Path, overwrite: bool) -> None:
    """``output`` is free, or holds what a comparison began. Many other folders have a ``runs`` too."""
    ours = (f"{RUNS}/*-seed*/{WEIGHTS}", f"{RUNS}/*-seed*/*{UNFINISHED}*", f"{SEARCHES}/*/search.json")
    if not any(any(output.glob(pattern)) for pattern in ours):
        require_free(output, overwrite)


def file_name(label: str) -> str:
    name = re.sub(r"[^\w.+=-]", "_", label)[:100]
    return name if name == label else f"{name}-{digest(label)[:8]}"


def run_folder(output: Path, label: str, seed: int) -> Path:
    return output / RUNS / f"{file_name(label)}-seed{seed}"


@dataclass(frozen=True)
class Job:
    entry: Entry
    seed: int
    split: Split
    path: Path

    @property
    def settings(self) -> Settings:
        return self.entry.settings.model_copy(update={"seed": self.seed})


class Grid:
    """Trains the runs that are not finished yet. A failure is kept in ``failures``, and stops no other run."""

    def __init__(self, dataset: Dataset | None, workers: Workers) -> None:
        self._dataset, self._workers = dataset, workers
        self.failures: dict[str, str] = {}

    def run(self, jobs: list[Job]) -> list[RunFolder | None]:
        runs = {job.path: finished_run(job.path, job.entry.kind, job.settings, job.split) for job in jobs}
        todo, workers = [job for job in jobs if runs[job.path] is None], self._workers
        splits = {split: workers.put(split) for split in {job.split for job in todo}}
        calls = (
            (job.entry.kind, workers.settings(job.settings), splits[job.split], self._dataset, job.path)
            for job in todo
        )
        for done, (job, result) in enumerate(zip(todo, workers.map(train_run, calls), strict=True), 1):
            try:
                runs[job.path] = result().folder
                logger.info("%s is finished (%d of %d)", job.path.name, done, len(todo))
            except Exception as error:
                self.failures[job.path.name] = cause_of(error)
                logger.error("%s failed: %s", job.path.name, cause_of(error))
        return [runs[job.path] for job in jobs]


def per_impression(runs: list[RunFolder], split: Split, names: list[str]) -> dict[str, np.ndarray]:
    """Each metric as [seeds, the test impressions that can be ranked]."""
    rows = split.rows("test")
    labels = split.log.labels.take(rows).values
    rankings = [Ranking(read_scores(run.file(SCORES), split.log, rows), labels) for run in runs]
    return {name: np.stack([ranking.metric(name) for ranking in rankings]) for name in names}


def finished_run(path: Path, kind: ModelKind, settings: Settings, split: Split) -> RunFolder | None:
    """The run at ``path``, if it is the one that these settings and data would give."""
    finish_interrupted_swap(path)
    if not (path / RESULT).is_file():
        return None
    folder = RunFolder.open(path)
    old, new = kind.settings(folder.settings()).stored(), settings.stored()
    changed = [key for key in new if old[key] != new[key]]
    changed += [f"dataset: {change}"] if (change := change_of_log(folder.result, split)) else []
    changed += [
        name
        for name, now in dependencies(kind, settings).items()
        if folder.result["depends_on"].get(name) != now
    ]
    if changed and not settings.overwrite:
        raise InputError(
            f"{path} is a run with another {changed[0]}. Name another --output, or pass --overwrite=true."
        )
    # If the same log has come in another order of rows, the stored scores cannot be matched with it.
    has_same_order = folder.result.get("scores_order") == input_order_checksum(split.log, split.rows("test"))
    return folder if has_same_order and not changed else None
