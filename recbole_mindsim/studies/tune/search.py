"""This module searches one model's settings. A search never holds a test impression, and resumes from ``search.json``.

Trials are known by their number. A trial is *open* while it has training left to do: it has not run to its end,
failed, or been stopped early by ASHA (``asha.py``).

An ``Entry`` is a model's class (``kind``) with its settings, and ``fixed`` names those that the user gave. A
``Space`` maps each searched setting to a list of choices or a range. ``stops`` maps each trial that ASHA stops to the
number of epochs after which it does. ``stored()`` gives settings as a dict, without those of the machine.
"""

import logging
import shutil
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from recbole_mindsim.core import migrations
from recbole_mindsim.core.errors import InputError, cause_of
from recbole_mindsim.core.outputs import exclusive
from recbole_mindsim.core.resolve import UnknownSetting
from recbole_mindsim.core.settings import MACHINE_SETTINGS, Settings
from recbole_mindsim.core.storage import digest, read_versioned, replace_json
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.data.splits import PARTS, Split
from recbole_mindsim.model.lookup import ModelKind
from recbole_mindsim.runs.fit import fit_model
from recbole_mindsim.runs.identity import dependencies, split_identity, versions
from recbole_mindsim.studies.entries import COMMON_SETTINGS, Entry
from recbole_mindsim.studies.report.tables import write_csv
from recbole_mindsim.studies.train import with_simulated_users
from recbole_mindsim.studies.tune.asha import Trial, stops
from recbole_mindsim.studies.tune.optuna_sampler import require_optuna, suggest
from recbole_mindsim.studies.tune.space import SearchAlg, Space, draw, extremes, read_space

STATE_FILE = "search.json"
_STATE_FORMAT = 4
_LATER_STAGE_SETTINGS = {"learning_rate", "epochs", "user_weight", "decoding"}
"""These settings have no effect on the first stage of MINDSim's training, the history auto-encoder."""

logger = logging.getLogger(__name__)


def space_of(entry: Entry, file: Path | dict[str, Any] | None, skip_unknown: bool = False) -> Space:
    """Return the space to search for ``entry``, without the settings that the user has fixed.

    The space is the one in ``file``, which may also be a dict, or else the model's bundled one. A setting that the
    model does not have is refused or, with ``skip_unknown``, left out.
    """
    known_keys = type(entry.settings).model_fields
    space = {}
    for key, values in read_space(entry.kind.name, file).items():
        if key not in known_keys and not skip_unknown:
            raise UnknownSetting(key, known_keys)
        # The first set has the seed and how the log is read, split and scored, on which trials must agree to be
        # comparable. The second says where a command runs, and not what it computes.
        if key in COMMON_SETTINGS | MACHINE_SETTINGS:
            raise InputError(f"{file}: {key} has to be the same for all trials. Pass it as --{key}=...")
        if key not in known_keys or key in entry.fixed:
            continue
        space[key] = values
        if file:
            # These are all the choices, or a range's two ends.
            for value in extremes(values):
                entry.with_settings({key: value})  # This refuses an invalid value before any trial starts.
    return space


class Search:
    """A search runs ``trial_count`` trials of one model, stops the poor ones early, and saves its state in ``folder``.

    Trial 0 has the settings of ``entry`` as they are, so the untuned model is always among the candidates.
    """

    def __init__(
        self,
        entry: Entry,
        space: Space,
        trial_count: int,
        split: Split,
        folder: Path,
        search_alg: SearchAlg = "random",
    ) -> None:
        """Set up the trials, and keep only the training and validation impressions of ``split``."""
        if search_alg == "optuna":
            require_optuna()
        if not space:
            raise InputError(
                f"There is nothing to search for {entry.label}: no key of its space is left open."
            )
        self.entry = entry
        # ``split.part`` holds each impression's index into ``PARTS``, in which "test" comes last.
        self.split = split.take(np.flatnonzero(split.part < PARTS.index("test")))
        self.folder = folder
        self._work_folder = folder / "work"  # It holds the trials' checkpoints until the search is over.
        self._space = space

        untuned_settings = entry.settings.stored()
        self.trials = [Trial({key: untuned_settings[key] for key in space})]
        for number in range(1, trial_count):
            # Optuna's trials start with no settings. ``settings_of`` fills them in.
            trial_settings = draw(space, entry.settings.seed, number) if search_alg == "random" else {}
            self.trials.append(Trial(trial_settings))

        # A saved search is resumed only if the digest of these is the same.
        self._identity_parts = [
            entry.kind.name,
            split_identity(self.split),
            # These are digests of the user's files and code, which can change while the settings stay the same.
            dependencies(entry.kind, entry.settings),
            space,
            search_alg,
        ]

    def settings_of(self, number: int) -> dict[str, Any]:
        """Return the searched settings of trial ``number``.

        If the trial has none yet, Optuna chooses them now, from the scores of the trials that are no longer open.
        """
        trial = self.trials[number]
        if not trial.settings:
            open_trials = set(self._open_trials())
            results = [
                (row["settings"], row["valid"])
                for row in self.table()
                if row["trial"] not in open_trials and row["valid"] is not None
            ]
            trial.settings = suggest(self._space, self.entry.settings.seed, number, results)
        return trial.settings

    def run(self, workers: Workers) -> None:
        """Resume from any saved state and train until no trial is open, on Ray or else in this process."""
        # The lock keeps a second command from running the same search at once.
        with exclusive(self.folder):
            self._resume()
            while open_trials := self._open_trials():
                if workers.on_ray:
                    # Importing Ray takes seconds, so only a search that uses it does so.
                    from recbole_mindsim.studies.tune.ray_tune import run_trials

                    # This gives the number of workers and the CPUs and GPUs of each.
                    # Its first use starts Ray, or connects to it.
                    resources = workers.share
                    run_trials(
                        self, open_trials, resources, self.task(workers), self.split, self._work_folder
                    )
                else:
                    self._run_in_this_process(open_trials[0])
            shutil.rmtree(self._work_folder, ignore_errors=True)

    def is_open(self, number: int) -> bool:
        """Return whether trial ``number`` has training left to do."""
        return number in self._open_trials()

    def _open_trials(self) -> list[int]:
        """Return the numbers of the trials that have neither ended nor been stopped early."""
        stop_epochs = stops(self.trials)
        return [
            number for number, trial in enumerate(self.trials) if not (trial.ended or number in stop_epochs)
        ]

    def report(self, number: int, epoch: int, score: float, **details: Any) -> None:
        """Record the validation score of trial ``number`` after ``epoch``, counted from 0, and save the state.

        A trial that restarts from a checkpoint may repeat epochs, so any scores from ``epoch`` on are replaced.
        """
        self.trials[number].scores[epoch:] = [score]
        self._save()

    def end(self, number: int, error: str | None = None) -> None:
        """Record that trial ``number`` has ended, and save the state. It failed if it has an error or no score."""
        trial = self.trials[number]
        if not error:
            error = None if trial.scores else "it gave no validation score"
        trial.ended = True
        trial.error = error
        self._save()

    def task(self, workers: Workers | None = None) -> Callable[..., None]:
        """Return a function that trains one trial, in this process or, with ``workers``, in one of those.

        The function takes the trial's number, its searched settings, the split, and a callback that gets each epoch
        and its validation score.
        """
        # The function is sent to Ray's workers, so it must not refer to ``self``, which holds all the data.
        kind = self.entry.kind
        work_folder = self._work_folder
        base_settings = dict(workers.settings(self.entry.settings) if workers else self.entry.settings)

        def train(
            number: int, trial_settings: dict[str, Any], split: Split, on_epoch: Callable[[int, float], None]
        ) -> None:
            settings = kind.settings(base_settings | trial_settings)
            _train_trial(kind, settings, split, work_folder, number, on_epoch)

        return train

    def table(self) -> list[dict[str, Any]]:
        """Return a row for each trial, with its status, its number of epochs, its validation score and its settings.

        A trial may have run past the epoch at which ASHA stops it, and the scores or the error from that time are
        ignored. An open trial has the status "finished" too, so the status is final only when the search is over.
        The score, under "valid", is None for a trial that failed or has finished no epoch.
        """
        stop_epochs = stops(self.trials)
        rows = []
        for number, trial in enumerate(self.trials):
            if number in stop_epochs:
                status = "stopped"
                scores = trial.scores[: stop_epochs[number]]
                error = None
            else:
                status = "failed" if trial.error else "finished"
                scores = trial.scores
                error = trial.error
            rows.append(
                {
                    "trial": number,
                    "status": status,
                    "epochs": len(scores),
                    "valid": self._score_of_kept_epoch(trial, scores) if scores and not error else None,
                    "settings": trial.settings,
                    "error": error,
                }
            )
        return rows

    def _score_of_kept_epoch(self, trial: Trial, scores: list[float]) -> float:
        """Return the score of the epoch that a run would keep: the best one or, without early stopping, the last."""
        # This is RecBole's patience in epochs, and None switches early stopping off.
        stopping_step = trial.settings.get("stopping_step", self.entry.settings.stopping_step)
        return scores[-1] if stopping_step is None else max(scores)

    def best(self) -> dict[str, Any]:
        """Return the row of the finished trial with the best validation score. If none finished, raise an error."""
        rows = self.table()
        finished = [row for row in rows if row["status"] == "finished"]
        if not finished:
            raise InputError(
                f"No trial of {self.entry.label} finished. Trial 0 failed with: {rows[0]['error']}"
            )
        return max(finished, key=lambda row: row["valid"])

    def _run_in_this_process(self, number: int) -> None:
        """Train trial ``number`` without Ray, until it ends, fails or is stopped early."""

        def on_epoch(epoch: int, score: float) -> None:
            self.report(number, epoch, score)
            if not self.is_open(number):
                raise _TrialStopped

        try:
            train = self.task()
            train(number, self.settings_of(number), self.split, on_epoch)
        except _TrialStopped:
            return
        except Exception as error:
            self.end(number, cause_of(error))
        else:
            self.end(number)

    def _resume(self) -> None:
        """Load the trials that an earlier run of this search saved, if any. Those that failed are tried again.

        The state of a different search is refused or, with ``overwrite``, discarded along with its checkpoints.
        """
        path = self.folder / STATE_FILE
        state = read_versioned(path, _STATE_FORMAT) if path.is_file() else {}
        is_same_search = bool(state) and self._is_same_search(state)
        if is_same_search:
            # The number of trials may have changed since the state was saved.
            for trial, saved in zip(self.trials, state["trials"], strict=False):
                trial.settings = trial.settings or saved["settings"]
                trial.scores = saved["scores"]
                trial.ended = saved["ended"] and not saved["error"]
        elif state and not self.entry.settings.overwrite:
            raise InputError(
                f"{self.folder} holds a search with other settings or data. "
                "Name another --output, or pass --overwrite=true."
            )
        # A trial without a recorded score starts afresh, and not from a checkpoint that was left behind.
        for number, trial in enumerate(self.trials):
            if not trial.scores:
                shutil.rmtree(self._work_folder / str(number), ignore_errors=True)
        if not is_same_search:
            shutil.rmtree(self._work_folder, ignore_errors=True)
        # The outcomes of the trials that were already over are not logged again.
        self._logged_trials = set(range(len(self.trials))) - set(self._open_trials())
        self._save()

    def _is_same_search(self, state: dict[str, Any]) -> bool:
        """Return whether ``state`` was saved by a search with this model, data, space, sampler and settings."""
        settings = self.entry.settings.stored()
        # A state of an older format is converted. The oldest has one digest of everything, the packages' versions
        # included.
        state = migrations.search(state, self._identity_parts, settings, versions())
        return (
            state["identity"] == digest(*self._identity_parts)
            and self.entry.kind.settings(state["settings"]).stored() == settings
        )

    def _save(self) -> None:
        """Write the state to ``search.json``, and log the outcome of any trial that has just ended or stopped."""
        state = {
            "format": _STATE_FORMAT,
            "identity": digest(*self._identity_parts),
            "settings": self.entry.settings.stored(),
            "trials": [asdict(trial) for trial in self.trials],
        }
        replace_json(self.folder / STATE_FILE, state)
        for row in self.table():
            number = row["trial"]
            is_over = row["status"] == "stopped" or self.trials[number].ended
            if is_over and number not in self._logged_trials:
                self._logged_trials.add(number)
                outcome = row["error"] or f"validation {self.entry.settings.valid_metric} {row['valid']:.4f}"
                logger.info("%s, trial %d %s: %s", self.entry.label, number, row["status"], outcome)


class _TrialStopped(Exception):
    """An epoch's callback raises this to break out of the training of a trial that ASHA has stopped."""


def _train_trial(
    kind: ModelKind,
    settings: Settings,
    split: Split,
    work_folder: Path,
    number: int,
    on_epoch: Callable[[int, float], None],
) -> None:
    """Train trial ``number`` with checkpoints in ``work_folder``, and call ``on_epoch`` with each epoch's score.

    Trials that differ only in ``_LATER_STAGE_SETTINGS`` share a folder for MINDSim's first stage, so that it is
    trained once for all of them.
    """
    first_stage_settings = {
        key: value for key, value in settings.stored().items() if key not in _LATER_STAGE_SETTINGS
    }
    first_stage_folder = work_folder / f"first-stage-{digest(first_stage_settings)}"
    if settings.augmentation != "pooled":
        # A trial is scored by its epochs. Simulated users who are not pooled with the real ones come in only
        # after those epochs, so they could not change the score.
        settings = settings.model_copy(update={"simulated_users": 0, "augmentation": 0.0})
    split = with_simulated_users(split, settings)
    fit_model(kind, settings, split, work_folder / str(number), on_epoch, first_stage_folder)


def write_trials(path: Path, search: Search) -> None:
    """Write a CSV file with a row for each trial: its outcome, its searched settings, and any error."""
    trials = search.table()
    outcome_headings = ["trial", "status", "epochs", f"valid_{search.entry.settings.valid_metric}"]
    # The setting "epochs" is a limit. It is headed "max_epochs", to tell it from the epochs that a trial ran.
    setting_headings = [f"max_{key}" if key in outcome_headings else key for key in trials[0]["settings"]]
    rows = []
    for trial in trials:
        outcome = [trial["trial"], trial["status"], trial["epochs"], trial["valid"]]
        rows.append([*outcome, *trial["settings"].values(), trial["error"]])
    write_csv(path, [*outcome_headings, *setting_headings, "error"], rows)
