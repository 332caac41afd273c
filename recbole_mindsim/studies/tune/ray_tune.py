"""This module runs a search's trials on Ray Tune.

Tune's own record of an experiment is a pickle, so it is thrown away, and a search resumes from ours.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol
from unittest.mock import patch

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from recbole_mindsim.core.errors import cause_of
from recbole_mindsim.core.workers import RETRIES, Share

_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class TrialController(Protocol):
    """A controller says what each trial tries and whether it continues, and keeps the results. ``Search`` is one."""

    def settings_of(self, number: int) -> dict[str, Any]:
        """Return the settings that trial ``number`` tries."""

    def is_open(self, number: int) -> bool:
        """Return whether the trial has training left to do: it has not ended, failed or been stopped early."""

    def report(self, number: int, epoch: int, score: float, **details: Any) -> None:
        """Record the trial's validation score after an epoch, and any ``details`` that JSON can hold."""

    def end(self, number: int, error: str | None = None) -> None:
        """Record that the trial ran to its end, or failed with ``error``."""


class _ControlledScheduler(FIFOScheduler):
    """This scheduler passes each result to the search, and stops a trial when the search says so."""

    def __init__(self, search: TrialController) -> None:
        super().__init__()
        self._search = search

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        """Record an epoch's score or the trial's end, and tell Tune whether the trial continues."""
        number = trial.config["number"]
        if "score" in result:
            self._search.report(number, result["epoch"], result["score"], **json.loads(result["details"]))
        else:  # This is the trial's last report, whose error is None if all went well.
            self._search.end(number, result["error"])
        return str(self.CONTINUE if self._search.is_open(number) else self.STOP)


class _TrialQueue(Searcher):
    """This searcher hands out the trials ``numbers`` in order.

    A trial's settings are asked for only when a worker is free, so that Optuna knows the earlier results by then.
    """

    def __init__(self, search: TrialController, numbers: list[int]) -> None:
        super().__init__(metric="score", mode="max")
        self._search = search
        self._waiting = numbers[::-1]  # The next trial is last, where pop takes it.

    def suggest(self, trial_id: str) -> dict[str, Any]:
        """Return the next trial's number and settings, which Tune passes to ``_trial`` as its ``config``."""
        number = self._waiting.pop()
        return {"number": number, "settings": self._search.settings_of(number)}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing, because ``_ControlledScheduler`` has already told the search."""

    def save(self, checkpoint_path: str) -> None:
        """Create the checkpoint file that Tune expects, but leave it empty: the search keeps its own record."""
        Path(checkpoint_path).touch()


def run_trials(
    search: TrialController,
    numbers: list[int],
    share: Share,
    task: Callable[..., None],
    data: Any,
    work_folder: Path,
) -> None:
    """Run the trials ``numbers`` on the Ray cluster that is already connected, and report them to ``search``.

    Args:
        search: It supplies each trial's settings and receives its scores.
        numbers: The trials to run, in order.
        share: The number of workers, and the CPUs and GPUs of each.
        task: It trains one trial, given its number, its settings, the data and a callback for each epoch's score.
        data: What all trials share, such as the split to train and validate on.
        work_folder: Where Tune may write its own files.
    """
    # Tune starts a trial again at most ``RETRIES`` times after its worker has died.
    with patch.dict(os.environ, _TUNE_ENVIRONMENT):
        analysis = tune.run(
            tune.with_parameters(_trial, share=share, task=task, data=data),
            search_alg=_TrialQueue(search, numbers),
            num_samples=len(numbers),
            scheduler=_ControlledScheduler(search),
            resources_per_trial={"cpu": share.cpus, "gpu": share.gpus},
            max_concurrent_trials=share.workers,
            reuse_actors=True,
            max_failures=RETRIES,
            raise_on_failed_trial=False,
            storage_path=str(work_folder.resolve()),
            name="tune",
            verbose=0,
        )
    # ``_trial`` catches the errors of training, so a trial that Tune counts as failed has lost its worker.
    for trial in analysis.trials:
        if trial.status == "ERROR":
            search.end(
                trial.config["number"], "its worker died again and again. Is there memory for all workers?"
            )


def _trial(config: dict[str, Any], share: Share, task: Callable[..., None], data: Any) -> None:
    """Train one trial in a Ray worker. Report each epoch's score, and at the end the error's message or None.

    ``config`` has the trial's "number" and "settings". The other arguments are those of ``run_trials``.
    """

    def report_epoch(epoch: int, score: float, **details: Any) -> None:
        # Tune would flatten a nested dict, so the details travel as text.
        tune.report({"epoch": epoch, "score": score, "details": json.dumps(details)})

    share.enter()  # This sets the worker's thread count and working directory.
    error_message = None
    try:
        task(config["number"], config["settings"], data, report_epoch)
    except Exception as error:
        error_message = cause_of(error)
    tune.report({"error": error_message})
