"""Runs a search's trials on Ray Tune.

Tune's own record of an experiment is a pickle, so it is thrown away, and a search resumes from ours.
"""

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
from recbole_mindsim.data.splits import Split

_TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class Referee(Protocol):
    """Who says what each trial tries and whether it goes on, and keeps the results."""

    def settings_of(self, number: int) -> dict[str, Any]: ...
    def is_open(self, number: int) -> bool: ...
    def report(self, number: int, epoch: int, score: float) -> None: ...
    def end(self, number: int, error: str | None = None) -> None: ...


class _Halving(FIFOScheduler):
    def __init__(self, search: Referee) -> None:
        super().__init__()
        self._search = search

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        number = trial.config["number"]
        if "score" in result:
            self._search.report(number, result["epoch"], result["score"])
        else:
            self._search.end(number, result["error"])
        return str(self.CONTINUE if self._search.is_open(number) else self.STOP)


class _Trials(Searcher):
    """Hands out the trials ``numbers``, each when a worker is free, so that Optuna knows the earlier results."""

    def __init__(self, search: Referee, numbers: list[int]) -> None:
        super().__init__("score", "max")
        self._search, self._waiting = search, numbers[::-1]

    def suggest(self, trial_id: str) -> dict[str, Any]:
        number = self._waiting.pop()
        return {"number": number, "settings": self._search.settings_of(number)}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """``_Halving`` has told the search."""

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


def run_trials(
    search: Referee, numbers: list[int], share: Share, task: Callable[..., None], split: Split, work: Path
) -> None:
    with patch.dict(os.environ, _TUNE):
        analysis = tune.run(
            tune.with_parameters(_trial, share=share, task=task, split=split),
            search_alg=_Trials(search, numbers),
            num_samples=len(numbers),
            scheduler=_Halving(search),
            resources_per_trial={"cpu": share.cpus, "gpu": share.gpus},
            max_concurrent_trials=share.workers,
            reuse_actors=True,
            max_failures=RETRIES,
            raise_on_failed_trial=False,
            storage_path=str(work.resolve()),
            name="tune",
            verbose=0,
        )
    for trial in analysis.trials:
        if trial.status == "ERROR":
            search.end(
                trial.config["number"], "its worker died again and again. Is there memory for all workers?"
            )


def _trial(config: dict[str, Any], share: Share, task: Callable[..., None], split: Split) -> None:
    share.enter()
    failure = None
    try:
        task(
            config["number"],
            config["settings"],
            split,
            lambda epoch, score: tune.report({"epoch": epoch, "score": score}),
        )
    except Exception as error:
        failure = cause_of(error)
    tune.report({"error": failure})
