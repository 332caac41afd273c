"""Searches the arguments of a recommender on the simulated site, and resumes from ``search.json``.

A *play* is one replication of the site under one recommender. Play number n of every trial has the same readers and
the same luck as play n of the baseline, so gains are paired. The search is successive halving: every trial gets one
play, on Ray Tune, and the best get more in each further *round*. A trial's *settings* are the class's arguments.
"""

import inspect
import logging
import math
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from recbole_mindsim.core.errors import InputError, cause_of, excerpt, suggestion
from recbole_mindsim.core.outputs import exclusive
from recbole_mindsim.core.storage import read_versioned, replace_json
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.rl.policy import open_policy
from recbole_mindsim.site.audience import Figures
from recbole_mindsim.studies.compare.arms import Arm
from recbole_mindsim.studies.compare.site import SiteExperiment, play_arm
from recbole_mindsim.studies.compare.uncertainty import gain_errors, slate_distance
from recbole_mindsim.studies.tune.bayesian import suggest_batch
from recbole_mindsim.studies.tune.optuna_sampler import suggest
from recbole_mindsim.studies.tune.search import STATE_FILE
from recbole_mindsim.studies.tune.space import RecommenderSearchAlg, Space, draw

BASELINE = "baseline"
"""This labels the one arm of the search's experiment."""
PLAYS_BY_ROUND = (1, 3, 6)
"""A trial that reaches each round has so many plays after it."""
_KEPT_SHARES = (1, 1 / 4, 1 / 10)
"""This share of all trials reaches each round."""
_RANDOM_TRIALS = 16
_BATCH_TRIALS = 8
"""A Bayesian search begins with that many random trials, and then chooses this many at a time. So its choices do not
depend on the number of workers."""
_VIOLATION_WEIGHT = 3
"""In a trial's score, a point by which it breaks a constraint costs this many points of its gain."""
_SAFETY_MARGIN = 1
"""A trial has to clear a bound by so many standard errors. A wider margin cost too much of the gain."""
_DISTANCE = "slate distance"
"""A first play's figures hold, under this name, how far its slates lie from the baseline's."""
_STATE_FORMAT = 1

Bounds = tuple[float, float]
"""The lowest and the highest relative gain that a figure may have. Either may be infinite."""

logger = logging.getLogger(__name__)


@dataclass
class Trial:
    """One choice of a recommender's arguments."""

    settings: dict[str, Any] | None  # None until the search has chosen them
    plays: list[Figures] = field(default_factory=list)
    error: str | None = None


@dataclass(frozen=True)
class Goal:
    """The figure whose gain over the baseline is maximised, and the bounds on other figures' gains."""

    metric: str
    constraints: dict[str, Bounds]

    @property
    def figures(self) -> list[str]:
        """The names of all figures that matter, with the metric first."""
        return list(dict.fromkeys([self.metric, *self.constraints]))


def arm_of(recommender: Callable[..., Any], settings: dict[str, Any], exploration: float) -> Arm:
    """Return the arm in which the class ``recommender`` is called with these arguments."""
    policy = open_policy(partial(recommender, **settings))
    return Arm(
        policy, exploration, policy.name + "".join(f"+{key}={value}" for key, value in settings.items())
    )


def default_settings(recommender: Callable[..., Any], space: Space) -> dict[str, Any] | None:
    """Return the defaults of the arguments in ``space``, or None if one has none. Unknown arguments are refused."""
    parameters = inspect.signature(recommender).parameters
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    for key in space:
        if key not in parameters and not takes_any:
            raise InputError(f"The recommender has no argument {excerpt(key)}.{suggestion(key, parameters)}")
    values = {key: parameters[key].default for key in space if key in parameters}
    is_plain = all(isinstance(value, bool | int | float | str | None) for value in values.values())
    return values if is_plain and len(values) == len(space) else None


@dataclass(frozen=True, eq=False)
class Player:
    """Plays one replication. This is all that a worker gets of a search."""

    experiment: SiteExperiment  # with the baseline as its only arm
    recommender: Callable[..., Any]
    baseline_slates: np.ndarray  # the ``first_slates`` of the baseline's first play

    @classmethod
    def of(cls, experiment: SiteExperiment, recommender: Callable[..., Any]) -> Self:
        """Return the player of ``recommender`` against the baseline of ``experiment``. This plays the baseline once."""
        return cls(experiment, recommender, play_arm(experiment, BASELINE, 0).first_slates)

    def play(self, settings: dict[str, Any] | None, number: int) -> Figures:
        """Return the whole audience's figures in play ``number``, with these arguments or, for None, the baseline."""
        experiment = self.experiment
        if settings is not None:
            arm = arm_of(self.recommender, settings, experiment.settings.exploration)
            experiment = replace(experiment, arms={BASELINE: arm})
        tally = play_arm(experiment, BASELINE, number)
        figures = {
            name: float(value) for name, value in tally.by_segment["all"].items() if np.isfinite(value)
        }
        if number == 0 and settings is not None:
            figures[_DISTANCE] = slate_distance(tally.first_slates, self.baseline_slates)
        return figures


def _first_play(number: int, settings: dict[str, Any], player: Player, report: Callable[..., None]) -> None:
    """Give the trial ``number`` its first play. This is the task that Ray Tune runs."""
    report(0, 0.0, figures=player.play(settings, 0))


class RecommenderSearch:
    """A search of ``trial_count`` trials, whose state is saved in ``folder``. Trial 0 has the class's defaults.

    A saved search is resumed only if it has the same ``identity``, which is a digest of all that a play depends on.
    """

    def __init__(
        self,
        player: Player,
        space: Space,
        goal: Goal,
        trial_count: int,
        search_alg: RecommenderSearchAlg,
        folder: Path,
        identity: str,
    ) -> None:
        self._player = player
        self._space = space
        self.goal = goal
        self._folder = folder
        self._identity = identity
        self._seed = player.experiment.settings.seed
        self._baseline_plays: list[Figures] = []
        self._is_bayesian = search_alg == "bayesian"
        random_count = {"random": trial_count, "bayesian": _RANDOM_TRIALS, "optuna": 0}[search_alg]
        self.trials = [
            Trial(draw(space, self._seed, number) if number < random_count else None)
            for number in range(trial_count)
        ]
        self.trials[0].settings = default_settings(player.recommender, space) or self.trials[0].settings

    def run(self, workers: Workers, overwrite: bool) -> None:
        """Resume from any saved state, and play all rounds, on Ray or else in this process."""
        with exclusive(self._folder):
            self._resume(overwrite)
            shared_player = workers.put(self._player)
            numbers = range(len(self._baseline_plays), PLAYS_BY_ROUND[-1])
            for get_figures in workers.map(
                Player.play, [(shared_player, None, number) for number in numbers]
            ):
                self._baseline_plays.append(get_figures())
                self._save()
            self._require_known_figures()
            self._play_first_round(workers)
            contenders = [trial for trial in self.trials if trial.plays]
            for earlier_plays, play_count, share in zip(
                PLAYS_BY_ROUND, PLAYS_BY_ROUND[1:], _KEPT_SHARES[1:], strict=False
            ):
                contenders = self._best_of(contenders, earlier_plays, math.ceil(share * len(self.trials)))
                self._play_more(contenders, play_count, workers, shared_player)
                contenders = [trial for trial in contenders if not trial.error]
            # More plays may show that no finalist is safe. Then the best trial that still seems safe takes their place.
            while self.best() is None and (safe_trials := list(filter(self.keeps_constraints, self.trials))):
                substitute = max(safe_trials, key=lambda trial: self._score(trial.plays))
                self._play_more([substitute], PLAYS_BY_ROUND[-1], workers, shared_player)
            shutil.rmtree(self._folder / "work", ignore_errors=True)
        if not contenders:
            raise InputError(f"No trial finished. Trial 0 failed with: {self.trials[0].error}")

    def _require_known_figures(self) -> None:
        """Refuse a goal that names a figure which the site does not have, or which is 0 under the baseline."""
        known = [
            name for name in self._baseline_plays[0] if all(play.get(name) for play in self._baseline_plays)
        ]
        for name in self.goal.figures:
            if name not in known:
                raise InputError(
                    f"This site has no figure {excerpt(name)} to gain in.{suggestion(name, known)} "
                    f"Its figures are {', '.join(name for name in known if ':' not in name)}, and the sections' shares."
                )

    def _play_first_round(self, workers: Workers) -> None:
        """Give a first play to each trial that has none."""
        trial_count = len(self.trials)
        batch_starts = range(_RANDOM_TRIALS, trial_count, _BATCH_TRIALS) if self._is_bayesian else []
        for start, stop in pairwise([0, *batch_starts, trial_count]):
            batch = self.trials[start:stop]
            if start and any(trial.settings is None for trial in batch):
                for trial, settings in zip(batch, self._suggested_batch(start), strict=False):
                    trial.settings = trial.settings or settings
            self._play_once([number for number in range(start, stop) if self.is_open(number)], workers)

    def _suggested_batch(self, start: int) -> list[dict[str, Any]]:
        """Return the settings of a batch that begins with the trial ``start``, from the first plays before it."""
        names = [*self.goal.figures, _DISTANCE]
        results = [
            (trial.settings, {name: trial.plays[0].get(name, 0) for name in names})
            for trial in self.trials[:start]
            if trial.settings and trial.plays
        ]
        rng = np.random.default_rng([self._seed, start])
        return suggest_batch(self._space, results, lambda figures: self._score([figures]), _BATCH_TRIALS, rng)

    def _play_once(self, numbers: list[int], workers: Workers) -> None:
        """Give the trials ``numbers`` their first play."""
        if numbers and workers.on_ray:
            from recbole_mindsim.studies.tune.ray_tune import run_trials  # importing Ray takes seconds

            run_trials(self, numbers, workers.share, _first_play, self._player, self._folder / "work")
            return
        for number in numbers:
            try:
                _first_play(number, self.settings_of(number), self._player, partial(self.report, number))
            except Exception as error:
                self.end(number, cause_of(error))

    def _best_of(self, trials: list[Trial], play_count: int, count: int) -> list[Trial]:
        """Return the ``count`` best of ``trials`` by their first ``play_count`` plays, and the best that is safe."""
        ranked = sorted(trials, key=lambda trial: -self._score(trial.plays[:play_count]))
        safest = min(
            ranked,
            key=lambda trial: self._violation(trial.plays[:play_count]),
            default=None,
        )
        return [trial for rank, trial in enumerate(ranked) if rank < count or trial is safest]

    def _play_more(self, trials: list[Trial], play_count: int, workers: Workers, shared_player: Any) -> None:
        """Bring each of ``trials`` up to ``play_count`` plays."""
        plays = [(trial, number) for trial in trials for number in range(len(trial.plays), play_count)]
        getters = workers.map(
            Player.play, [(shared_player, trial.settings, number) for trial, number in plays]
        )
        for (trial, _), get_figures in zip(plays, getters, strict=True):
            try:
                figures = get_figures()
            except Exception as error:
                trial.error = cause_of(error)
            if not trial.error:
                trial.plays.append(figures)
            self._save()

    # The next four methods are those that ``ray_tune.TrialController`` asks for.

    def settings_of(self, number: int) -> dict[str, Any]:
        """Return the arguments of trial ``number``. If it has none yet, Optuna chooses them from the first plays."""
        trial = self.trials[number]
        if trial.settings is None:
            results = [
                (done.settings, self._score(done.plays[:1]))
                for done in self.trials
                if done.settings and done.plays
            ]
            trial.settings = suggest(self._space, self._seed, number, results)
        return trial.settings

    def is_open(self, number: int) -> bool:
        """Return whether trial ``number`` still needs its first play."""
        return not (self.trials[number].plays or self.trials[number].error)

    def report(self, number: int, epoch: int, score: float, **details: Any) -> None:
        """Record the first play of trial ``number``, whose figures are among the ``details``."""
        trial = self.trials[number]
        trial.plays = [details["figures"]]
        gains = ", ".join(f"{name} {gain:+.1%}" for name, gain in self.gains(trial.plays).items())
        logger.info("Trial %d, %s: %s", number, trial.settings, gains)
        self._save()

    def end(self, number: int, error: str | None = None) -> None:
        """Record the ``error`` with which trial ``number`` failed, if any."""
        if error:
            self.trials[number].error = error
            logger.info("Trial %d failed: %s", number, error)
            self._save()

    def gains(self, plays: list[Figures]) -> dict[str, float]:
        """Return the mean gain of ``plays`` in each figure of the goal."""
        return {name: float(self._gains_by_play(plays, name).mean()) for name in self.goal.figures}

    def _gains_by_play(self, plays: list[Figures], name: str) -> np.ndarray:
        """Return each play's gain in the figure ``name``. A figure without data, as after no click, counts as 0."""
        pairs = zip(plays, self._baseline_plays, strict=False)
        return np.array([play.get(name, 0) / baseline[name] - 1 for play, baseline in pairs])

    def _violation(self, plays: list[Figures]) -> float:
        """Return by how much ``plays`` break the constraints, summed over those.

        A gain has to clear its bound by a margin for its luck and for the model's own error. Otherwise the search would
        pick whichever trial was luckiest at the bound.
        """
        total = 0.0
        for name, (low, high) in self.goal.constraints.items():
            gains = self._gains_by_play(plays, name)
            gain = gains.mean()
            standard_error = gains.std() / max(1, len(gains) - 1) ** 0.5
            margin = _SAFETY_MARGIN * math.hypot(standard_error, gain_errors(gain, plays[0][_DISTANCE]))
            total += max(low + margin - gain, gain + margin - high, 0)
        return total

    def _score(self, plays: list[Figures]) -> float:
        """Return the gain in the metric, less a penalty for broken constraints."""
        return self.gains(plays)[self.goal.metric] - _VIOLATION_WEIGHT * self._violation(plays)

    def keeps_constraints(self, trial: Trial) -> bool:
        """Return whether ``trial`` clears all bounds by a safe margin."""
        return bool(trial.plays) and not trial.error and not self._violation(trial.plays)

    def best(self) -> int | None:
        """Return the number of the best trial of the last round that keeps the constraints, or None if none does."""
        finalists = [
            number
            for number, trial in enumerate(self.trials)
            if len(trial.plays) == PLAYS_BY_ROUND[-1] and self.keeps_constraints(trial)
        ]
        return max(finalists, key=lambda number: self._score(self.trials[number].plays), default=None)

    def _resume(self, overwrite: bool) -> None:
        """Load all plays that an earlier call saved. Trials that failed are tried again."""
        path = self._folder / STATE_FILE
        state = read_versioned(path, _STATE_FORMAT) if path.is_file() else {}
        if state.get("identity") == self._identity:
            self._baseline_plays = state["baseline"]
            self.trials += [Trial(None) for _ in state["trials"][len(self.trials) :]]
            for trial, saved in zip(self.trials, state["trials"], strict=False):
                trial.settings = trial.settings or saved["settings"]
                trial.plays = saved["plays"]
        elif state and not overwrite:
            raise InputError(
                f"{self._folder} holds a search with other settings, code or data. "
                "Name another --output, or pass --overwrite=true."
            )
        self._save()  # From now on, the folder is recognised as this search's.

    def _save(self) -> None:
        """Write the state to ``search.json``."""
        state = {
            "format": _STATE_FORMAT,
            "identity": self._identity,
            "baseline": self._baseline_plays,
            "trials": [asdict(trial) for trial in self.trials],
        }
        replace_json(self._folder / STATE_FILE, state)
