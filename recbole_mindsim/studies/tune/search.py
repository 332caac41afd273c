"""A search for one model's settings. It never holds a test impression, and resumes from ``search.json``."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from recbole_mindsim.core import migrations
from recbole_mindsim.core.errors import InputError, cause_of
from recbole_mindsim.core.resolve import UnknownSetting
from recbole_mindsim.core.settings import MACHINE_SETTINGS, Settings
from recbole_mindsim.core.storage import digest, exclusive, read_versioned, replace_json
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.data.splits import Split
from recbole_mindsim.model.lookup import ModelKind
from recbole_mindsim.runs.fit import fit_model
from recbole_mindsim.runs.identity import dependencies, split_identity, versions
from recbole_mindsim.studies.entries import COMMON, Entry
from recbole_mindsim.studies.report.tables import write_csv
from recbole_mindsim.studies.train import with_simulated_users
from recbole_mindsim.studies.tune.asha import Trial, stops
from recbole_mindsim.studies.tune.optuna_sampler import require_optuna, suggest
from recbole_mindsim.studies.tune.space import SearchAlg, Space, draw, extremes, read_space

FORMAT, STATE = 3, "search.json"
_AFTER_FIRST_STAGE = {"learning_rate", "epochs", "user_weight", "decoding"}

logger = logging.getLogger(__name__)


def space_of(entry: Entry, file: Path | None, skip_unknown: bool = False) -> Space:
    """What is searched for ``entry``: its space, less the settings that the user has fixed."""
    known, space = type(entry.settings).model_fields, {}
    for key, values in read_space(entry.kind.name, file).items():
        if key not in known and not skip_unknown:
            raise UnknownSetting(key, known)
        if key in COMMON | MACHINE_SETTINGS:
            raise InputError(f"{file}: {key} has to be the same for all trials. Pass it as --{key}=...")
        if key in known and key not in entry.fixed:
            space[key] = values
            for value in extremes(values) if file else ():
                entry.with_settings({key: value})
    return space


class Search:
    """Trial 0 has the settings of ``entry`` as they are, so that tuning never loses on validation data."""

    def __init__(
        self, entry: Entry, space: Space, count: int, split: Split, folder: Path, alg: SearchAlg = "random"
    ) -> None:
        if alg == "optuna":
            require_optuna()
        if not space:
            raise InputError(
                f"There is nothing to search for {entry.label}: no key of its space is left open."
            )
        self.entry, self.split, self.folder = entry, split.take(np.flatnonzero(split.part < 2)), folder
        own = entry.settings.stored()
        self.trials = [Trial({key: own[key] for key in space})]
        self.trials += [
            Trial(draw(space, entry.settings.seed, number) if alg == "random" else {})
            for number in range(1, count)
        ]
        self._space = space
        self._facts = [
            entry.kind.name,
            split_identity(self.split),
            dependencies(entry.kind, entry.settings),
            space,
            alg,
        ]

    def settings_of(self, number: int) -> dict[str, Any]:
        """Optuna chooses them on the first call, from the trials that are over by then."""
        trial, seed = self.trials[number], self.entry.settings.seed
        if not trial.settings:
            running = set(self._open())
            over = [row for row in self.table() if row["trial"] not in running and row["valid"] is not None]
            trial.settings = suggest(
                self._space, seed, number, [(row["settings"], row["valid"]) for row in over]
            )
        return trial.settings

    def run(self, workers: Workers) -> None:
        with exclusive(self.folder):
            self._resume()
            while numbers := self._open():
                if workers.on_ray:
                    from recbole_mindsim.studies.tune.ray_tune import (
                        run_trials,  # importing Ray takes seconds
                    )

                    run_trials(
                        self, numbers, workers.share, self.task(workers), self.split, self.folder / "work"
                    )
                else:
                    self._run_here(numbers[0])
            shutil.rmtree(self.folder / "work", ignore_errors=True)

    def is_open(self, number: int) -> bool:
        return number in self._open()

    def _open(self) -> list[int]:
        stopped = stops(self.trials)
        return [number for number, trial in enumerate(self.trials) if not (trial.ended or number in stopped)]

    def report(self, number: int, epoch: int, score: float) -> None:
        self.trials[number].scores[epoch:] = [score]
        self._save()

    def end(self, number: int, error: str | None = None) -> None:
        error = error or (None if self.trials[number].scores else "it gave no validation score")
        self.trials[number].ended, self.trials[number].error = True, error
        self._save()

    def task(self, workers: Workers | None = None) -> Callable[..., None]:
        """A function that trains a trial, from its number, its settings, the split and ``on_epoch``."""
        kind, work, settings = self.entry.kind, self.folder / "work", self.entry.settings
        given = dict(workers.settings(settings) if workers else settings)
        return lambda number, own, split, on_epoch: _train(
            kind, kind.settings(given | own), split, work, number, on_epoch
        )

    def table(self) -> list[dict[str, Any]]:
        """A row for each trial, without what it did past its stop."""
        stopped, rows = stops(self.trials), []
        for number, trial in enumerate(self.trials):
            scores, error = trial.scores[: stopped.get(number)], None if number in stopped else trial.error
            keeps_last = trial.settings.get("stopping_step", self.entry.settings.stopping_step) is None
            rows.append(
                {
                    "trial": number,
                    "status": "stopped" if number in stopped else "failed" if error else "finished",
                    "epochs": len(scores),
                    "valid": (scores[-1] if keeps_last else max(scores)) if scores and not error else None,
                    "settings": trial.settings,
                    "error": error,
                }
            )
        return rows

    def best(self) -> dict[str, Any]:
        rows = self.table()
        if finished := [row for row in rows if row["status"] == "finished"]:
            return max(finished, key=lambda row: row["valid"])
        raise InputError(f"No trial of {self.entry.label} finished. Trial 0 failed with: {rows[0]['error']}")

    def _run_here(self, number: int) -> None:
        def on_epoch(epoch: int, score: float) -> None:
            self.report(number, epoch, score)
            if not self.is_open(number):
                raise _Stopped

        try:
            self.task()(number, self.settings_of(number), self.split, on_epoch)
        except _Stopped:
            return
        except Exception as error:
            self.end(number, cause_of(error))
        else:
            self.end(number)

    def _resume(self) -> None:
        """Trials that failed are tried again."""
        path = self.folder / STATE
        state = read_versioned(path, FORMAT) if path.is_file() else {}
        same = bool(state) and self._is_own(state)
        if same:
            for trial, saved in zip(self.trials, state["trials"], strict=False):
                trial.settings = trial.settings or saved["settings"]
                trial.scores, trial.ended = saved["scores"], saved["ended"] and not saved["error"]
        elif state and not self.entry.settings.overwrite:
            raise InputError(
                f"{self.folder} holds a search with other settings or data. "
                "Name another --output, or pass --overwrite=true."
            )
        for number, trial in enumerate(self.trials):
            if not trial.scores:
                shutil.rmtree(self.folder / "work" / str(number), ignore_errors=True)
        if not same:
            shutil.rmtree(self.folder / "work", ignore_errors=True)
        self._logged = set(range(len(self.trials))) - set(self._open())
        self._save()

    def _is_own(self, state: dict[str, Any]) -> bool:
        """Whether ``state`` was saved by this search."""
        settings = self.entry.settings.stored()
        state = migrations.search(state, self._facts, settings, versions())
        return (
            state["identity"] == digest(*self._facts)
            and self.entry.kind.settings(state["settings"]).stored() == settings
        )

    def _save(self) -> None:
        trials = [asdict(trial) for trial in self.trials]
        state = {
            "format": FORMAT,
            "identity": digest(*self._facts),
            "settings": self.entry.settings.stored(),
        }
        replace_json(self.folder / STATE, state | {"trials": trials})
        for row in self.table():
            if row["trial"] not in self._logged and (
                row["status"] == "stopped" or self.trials[row["trial"]].ended
            ):
                self._logged.add(row["trial"])
                outcome = row["error"] or f"validation {self.entry.settings.valid_metric} {row['valid']:.4f}"
                logger.info("%s, trial %d %s: %s", self.entry.label, row["trial"], row["status"], outcome)


class _Stopped(Exception):
    pass


def _train(
    kind: ModelKind,
    settings: Settings,
    split: Split,
    work: Path,
    number: int,
    on_epoch: Callable[[int, float], None],
) -> None:
    first_stage = {key: value for key, value in settings.stored().items() if key not in _AFTER_FIRST_STAGE}
    shared = work / f"first-stage-{digest(first_stage)}"
    if settings.augmentation != "pooled":  # a trial is judged by its epochs, which added users come after
        settings = settings.model_copy(update={"simulated_users": 0, "augmentation": 0.0})
    fit_model(kind, settings, with_simulated_users(split, settings), work / str(number), on_epoch, shared)


def write_trials(path: Path, search: Search) -> None:
    rows, first = search.table(), ["trial", "status", "epochs", "valid"]
    header = [*first[:-1], f"valid_{search.entry.settings.valid_metric}"]
    header += [f"max_{key}" if key in header else key for key in rows[0]["settings"]]
    lines = ([*(row[key] for key in first), *row["settings"].values(), row["error"]] for row in rows)
    write_csv(path, [*header, "error"], lines)
