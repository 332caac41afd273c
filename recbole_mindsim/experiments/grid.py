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
from recbole_mindsim.errors import InputError, excerpt
from recbole_mindsim.evaluator.ranking import Ranking
from recbole_mindsim.experiments.training import finished_run, train_run
from recbole_mindsim.model.catalogue import ModelKind, find_model
from recbole_mindsim.runs.folder import SCORES, RunFolder
from recbole_mindsim.runs.save import read_scores
from recbole_mindsim.settings.resolve import UnknownSetting, known_model
from recbole_mindsim.settings.schema import Listed, Settings, as_list
from recbole_mindsim.storage import digest, require_free

Models = Annotated[list[str | type], Listed, Field(min_length=1)]
CONTROLS = ("Random", "Popularity", "MeanEmbedding")
RUNS = "runs"
_COMMON = {
    "seed",
    "protocol",
    "valid_start",
    "test_start",
    "earlier_clicks",
    "topk",
    "valid_metric",
    "date_order",
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Row:
    label: str
    kind: ModelKind
    settings: Settings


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
        ranking_only = {"ranking_only": True} if "ranking_only" in kind.cls.schema().model_fields else {}
        label = "+".join([kind.name, *map(str, pairs)])
        if label in rows and rows[label].kind != kind:
            raise InputError(f"Two different models are named {label}. Rename your class.")
        rows[label] = Row(label, kind, kind.settings(ranking_only | shared | own))
    known = {key for row in rows.values() for key in type(row.settings).model_fields}
    known |= {key for kind in also for key in kind.cls.schema().model_fields}
    for key in given.keys() - known:
        raise UnknownSetting(key, known)
    return list(rows.values())


def _pair(text: str) -> tuple[str, str | None]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"{excerpt(text)} in --models should be key=value, as in CAUM+popularity=true.")
    if key in _COMMON:
        raise InputError(f"{key} has to be the same for all models. Pass it as --{key}={value}.")
    return key, None if value == "~" else value


def require_resumable(output: Path, overwrite: bool) -> None:
    if not (output / RUNS).is_dir():
        require_free(output, overwrite)


def run_folder(output: Path, label: str, seed: int) -> Path:
    name = re.sub(r"[^\w.+=-]", "_", label)[:100]
    return output / RUNS / f"{name}{'' if name == label else '-' + digest(label)[:8]}-seed{seed}"


class Grid:
    """Trains runs one after another. A failure is kept in ``failures``, and stops no other run."""

    def __init__(self, dataset: Path | None) -> None:
        self._dataset = dataset
        self.failures: dict[str, str] = {}

    def runs(self, row: Row, seeds: list[int], split: Split, output: Path) -> list[RunFolder] | None:
        """The finished run of ``row`` for each seed, or nothing if one of them failed."""
        found = [self.run(row, seed, split, run_folder(output, row.label, seed)) for seed in seeds]
        return None if None in found else [folder for folder in found if folder]

    def run(self, row: Row, seed: int, split: Split, path: Path) -> RunFolder | None:
        settings = row.settings.model_copy(update={"seed": seed})
        if (finished := finished_run(path, row.kind, settings, split)) is not None:
            return finished
        try:
            return train_run(row.kind, settings, split, self._dataset, path).folder
        except Exception as error:
            cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            self.failures[path.name] = cause
            logger.error("%s failed: %s", path.name, cause)
            return None


def per_impression(runs: list[RunFolder], split: Split, names: list[str]) -> dict[str, np.ndarray]:
    """Each metric as [seeds, the test impressions that can be ranked]."""
    labels = split.log.labels.take(split.rows("test")).values
    rankings = [Ranking(read_scores(run.file(SCORES)), labels) for run in runs]
    return {name: np.stack([ranking.metric(name) for ranking in rankings]) for name in names}
