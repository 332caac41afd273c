"""Models by seeds: which rows a comparison has, and the runs behind them."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from recbole_mindsim.data.splits import Split
from recbole_mindsim.errors import InputError, cause_of, excerpt
from recbole_mindsim.evaluator.ranking import Ranking
from recbole_mindsim.experiments.training import finished_run, train_run
from recbole_mindsim.integration.workers import Workers
from recbole_mindsim.model.catalogue import ModelKind, find_model
from recbole_mindsim.runs.folder import SCORES, RunFolder
from recbole_mindsim.runs.save import read_scores
from recbole_mindsim.settings.resolve import UnknownSetting, known_model
from recbole_mindsim.settings.schema import MACHINE_SETTINGS, DataSettings, Listed, Settings, as_list
from recbole_mindsim.storage import digest, require_free

Models = Annotated[list[str | type], Listed, Field(min_length=1)]
CONTROLS = ("Random", "Popularity", "MeanEmbedding")
RUNS = "runs"
SEARCHES = "searches"
COMMON = {
    "seed",
    "protocol",
    "valid_start",
    "test_start",
    "earlier_clicks",
    "topk",
    "valid_metric",
    *DataSettings.model_fields.keys() - MACHINE_SETTINGS,
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Row:
    label: str
    kind: ModelKind
    settings: Settings
    fixed: frozenset[str]
    """The settings that were given, and that no search changes."""

    @property
    def is_control(self) -> bool:
        return self.kind.is_bundled and self.kind.name in CONTROLS

    def with_settings(self, values: dict[str, Any]) -> "Row":
        return Row(
            self.label, self.kind, self.kind.settings(dict(self.settings) | values), self.fixed | {*values}
        )


def row_of(label: str, kind: ModelKind, given: dict[str, Any]) -> Row:
    ranking_only = {"ranking_only": True} if "ranking_only" in kind.cls.schema().model_fields else {}
    return Row(label, kind, kind.settings(ranking_only | given), frozenset(given))


def listed_models(given: dict[str, Any], default: list[str]) -> list[str]:
    """Take the models that a config file lists out of ``given``. A file imports nothing, so they are bundled."""
    names = [str(name) for name in as_list(given.pop("models", None) or given.pop("model", default))]
    for name in names:
        known_model(name.split("+")[0])
    return names


def rows_of(models: Iterable[str | type], given: dict[str, Any], also: Iterable[ModelKind] = ()) -> list[Row]:
    """A row for each of ``models``, where ``NAME+key=value`` has a setting of its own.

    Each row takes those of ``given`` that its model has. A key must belong to a row or to one of ``also``.
    The controls stay without the popularity term and without simulated users.
    """
    rows: dict[str, Row] = {}
    for model in models:
        name, *pairs = model.split("+") if isinstance(model, str) else (model,)
        kind, own = find_model(name), dict(_pair(str(pair)) for pair in pairs)
        shared = {key: value for key, value in given.items() if key in kind.cls.schema().model_fields}
        if kind.is_bundled and kind.name in CONTROLS:
            shared |= {"popularity": False, "simulated_users": 0}
        label = "+".join([kind.name, *map(str, pairs)])
        if label in rows and rows[label].kind != kind:
            raise InputError(f"Two different models are named {label}. Rename your class.")
        rows[label] = row_of(label, kind, shared | own)
    known = {key for row in rows.values() for key in type(row.settings).model_fields}
    known |= {key for kind in also for key in kind.cls.schema().model_fields}
    for key in given.keys() - known:
        raise UnknownSetting(key, known)
    return list(rows.values())


def _pair(text: str) -> tuple[str, str | None]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"{excerpt(text)} in --models should be key=value, as in CAUM+popularity=true.")
    if key in COMMON:
        raise InputError(f"{key} has to be the same for all models. Pass it as --{key}={value}.")
    return key, None if value == "~" else value


def require_resumable(output: Path, overwrite: bool) -> None:
    if not any((output / name).is_dir() for name in (RUNS, SEARCHES)):
        require_free(output, overwrite)


def file_name(label: str) -> str:
    name = re.sub(r"[^\w.+=-]", "_", label)[:100]
    return name if name == label else f"{name}-{digest(label)[:8]}"


def run_folder(output: Path, label: str, seed: int) -> Path:
    return output / RUNS / f"{file_name(label)}-seed{seed}"


@dataclass(frozen=True)
class Job:
    row: Row
    seed: int
    split: Split
    path: Path

    @property
    def settings(self) -> Settings:
        return self.row.settings.model_copy(update={"seed": self.seed})


class Grid:
    """Trains the runs that are not finished yet. A failure is kept in ``failures``, and stops no other run."""

    def __init__(self, dataset: Path | None, workers: Workers) -> None:
        self._dataset, self._workers = dataset, workers
        self.failures: dict[str, str] = {}

    def run(self, jobs: list[Job]) -> list[RunFolder | None]:
        runs = {job.path: finished_run(job.path, job.row.kind, job.settings, job.split) for job in jobs}
        todo, workers = [job for job in jobs if runs[job.path] is None], self._workers
        splits = {split: workers.put(split) for split in {job.split for job in todo}}
        calls = (
            (job.row.kind, workers.settings(job.settings), splits[job.split], self._dataset, job.path)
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
