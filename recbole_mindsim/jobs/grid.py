"""Models by seeds: the runs behind a comparison."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recbole_mindsim.data.splits import Split
from recbole_mindsim.errors import cause_of
from recbole_mindsim.evaluator.ranking import Ranking
from recbole_mindsim.integration.workers import Workers
from recbole_mindsim.jobs.entries import Entry
from recbole_mindsim.jobs.pipeline import finished_run, train_run
from recbole_mindsim.runs.folder import CONFIG, SCORES, WEIGHTS, RunFolder
from recbole_mindsim.runs.save import read_scores
from recbole_mindsim.settings.resolve import read_yaml
from recbole_mindsim.settings.schema import Settings
from recbole_mindsim.storage import UNFINISHED, digest, read_versioned, require_free

RUNS = "runs"
SEARCHES = "searches"
SEARCH_FORMAT = 2

logger = logging.getLogger(__name__)


def require_resumable(output: Path, overwrite: bool) -> None:
    """``output`` is free, or holds what a comparison began. Many other folders have a ``runs`` too."""
    ours = (f"{RUNS}/*-seed*/{WEIGHTS}", f"{RUNS}/*-seed*/*{UNFINISHED}*", f"{SEARCHES}/*/search.json")
    if not any(any(output.glob(pattern)) for pattern in ours):
        require_free(output, overwrite)


def rules_of_earlier_work(output: Path | None) -> dict[str, int]:
    """The setting with which a comparison or search that format 1 began in ``output`` goes on as it began."""
    began = []
    for path in (
        [*output.glob("search/search.json"), *output.glob(f"{SEARCHES}/*/search.json")] if output else ()
    ):
        began.append(read_versioned(path, SEARCH_FORMAT).get("settings", {}).get("data_rules", 1))
    for path in output.glob(f"{RUNS}/*-seed*/{CONFIG}") if output else ():
        began.append(read_yaml(path).get("data_rules", 1))
    return {"data_rules": 1} if 1 in began else {}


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

    def __init__(self, dataset: Path | None, workers: Workers) -> None:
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
    labels = split.log.labels.take(split.rows("test")).values
    rankings = [Ranking(read_scores(run.file(SCORES)), labels) for run in runs]
    return {name: np.stack([ranking.metric(name) for ranking in rankings]) for name in names}
