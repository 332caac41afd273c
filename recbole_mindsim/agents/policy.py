"""Policies: what turns an observation into a slate."""

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from recbole_mindsim.agents.exploration import chances_of, explore
from recbole_mindsim.agents.fixed import SCORERS, Scorer
from recbole_mindsim.agents.trained import Agent, AgentPolicy, is_agent_folder
from recbole_mindsim.envs.view import EnvView
from recbole_mindsim.errors import InputError, excerpt, suggestion
from recbole_mindsim.runs.folder import class_if_own
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.slates import best_slates, checked_action

NAMES = ["random", *SCORERS]


class Policy:
    """``Policy(policy, env)(observation)`` is an action for ``env``, in any of its forms.

    Call it once a step, since it remembers the clicks that it has seen.

    Args:
        policy: ``"random"``, ``"popular"``, ``"content"``, ``"oracle"`` or ``"lookahead"``; a run folder, a
            loaded run or an agent's folder; or a function from an observation to an action, itself or as
            ``"module:function"``.
        exploration: The chance that each place of a slate goes to a random news of the pool.
        seed: For those draws.
        model: The class of the run folder's model, if it is your own.

    Attributes:
        propensities: For the last action, each place's chance given the places before it.
    """

    def __init__(
        self,
        policy: Any,
        env: Any,
        exploration: float = 0.0,
        seed: Any = None,
        model: str | type | None = None,
    ) -> None:
        if not (np.asarray(exploration).dtype.kind in "biuf" and 0 <= exploration <= 1):
            raise InputError(f"exploration cannot be {excerpt(exploration)}: it is a chance, from 0 to 1.")
        self._view = EnvView(env)
        self._is_random = isinstance(policy, str) and policy == "random"
        self._exploration, self._rng = 1 if self._is_random else exploration, np.random.default_rng(seed)
        self._choose = None if self._is_random else _find(policy, self._view, model)
        self.propensities = np.empty(0)
        self._wanted: np.ndarray | None = None

    def __call__(self, observation: Observation) -> np.ndarray:
        options = self._view.options
        shape = (*observation["pool"].shape[:-1], options.slate_size)
        if self._choose is None:
            slates = np.broadcast_to(np.arange(options.slate_size), shape)
        elif isinstance(self._choose, Scorer):
            scores = self._choose({key: np.atleast_2d(value) for key, value in observation.items()})
            slates = best_slates(scores, options.slate_size)
        else:
            slates = checked_action(self._choose(observation), shape, options.pool_size)
        self._wanted = np.array(slates, ndmin=2)
        slates, propensities = explore(np.atleast_2d(slates), options.pool_size, self._exploration, self._rng)
        self.propensities = propensities.reshape(shape)
        return slates.reshape(shape)

    def chances(self, action: Any) -> np.ndarray:
        """For the observation of the last call: the chance of each place of ``action``, given the places before it."""
        if self._wanted is None:
            raise InputError("Call the policy with an observation first: chances are for the last one.")
        shape, size = self.propensities.shape, self._view.options.pool_size
        slates = np.atleast_2d(checked_action(action, shape, size))
        return chances_of(slates, self._wanted, size, self._exploration).reshape(shape)


def is_run_folder(policy: Any) -> bool:
    is_folder = isinstance(policy, str | Path) and policy not in NAMES and Path(policy).expanduser().is_dir()
    return is_folder and not is_agent_folder(policy)


def opened(policy: Any, model: str | type | None, cache_dir: Path | None, show_progress: bool) -> Any:
    """``policy``, loaded if it is a run folder."""
    if not is_run_folder(policy):
        return policy
    from recbole_mindsim.runs.run import load  # the other policies need no RecBole

    return load(
        policy,
        class_if_own(Path(policy).expanduser(), model),
        cache_dir=cache_dir,
        show_progress=show_progress,
    )


def name_of(policy: Any) -> str:
    policy = getattr(policy, "path", policy)
    return (
        str(policy) if isinstance(policy, str | Path) else getattr(policy, "__name__", type(policy).__name__)
    )


def _find(policy: Any, view: EnvView, model: str | type | None) -> Callable[[Observation], Any]:
    if isinstance(policy, str) and policy in SCORERS:
        return SCORERS[policy](view)
    if is_agent_folder(policy):
        return AgentPolicy(view, Agent.load(Path(policy).expanduser(), view.options.slate_size))
    if is_run_folder(policy):
        from recbole_mindsim.runs.run import load  # the other policies need no RecBole

        policy = load(policy, model)
    elif isinstance(policy, str) and ":" in policy:
        try:
            policy = resolve_name(policy)
        except (ImportError, AttributeError, ValueError, SyntaxError) as error:
            raise InputError(f"The policy {excerpt(policy)} cannot be imported: {error}.") from error
    if callable(policy):
        return policy
    if hasattr(policy, "folder"):
        from recbole_mindsim.agents.ranker import RankerScorer

        return RankerScorer(view, policy)
    raise InputError(
        f"Unknown policy {excerpt(policy)}.{suggestion(str(policy), NAMES)} "
        f"A policy is one of {', '.join(NAMES)}, the folder of a run or an agent, or module:function."
    )
