"""Policies: what turns an observation into a slate.

A ``Chooser`` ranks the pools, and sees its environment or site through an ``EnvView``. ``BUILT_IN`` maps the name of
each built-in policy to its chooser's class.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from recbole_mindsim.core.errors import InputError, excerpt, place_of, suggestion
from recbole_mindsim.core.outputs import finish_interrupted_swap
from recbole_mindsim.core.storage import read_versioned
from recbole_mindsim.rl.agent import FORMAT, SUMMARY, AgentChooser
from recbole_mindsim.rl.choosers import BUILT_IN, Chooser
from recbole_mindsim.rl.exploration import explore, slate_probabilities
from recbole_mindsim.rl.signatures import as_recommender, makes_instances
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.runs.folder import RunFolder
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.slates import checked_action

LOGGED = "logged"
"""This names the policy that imitates the recommender which produced the simulator's log."""


@dataclass(frozen=True)
class OpenedPolicy:
    """A policy that has been found and loaded, and can play in any number of environments."""

    name: str
    chooser: Callable[[EnvView], Chooser]  # makes the chooser for one environment or site
    needs_site: bool = False  # whether it can play only on a site
    needs_episodes: bool = False  # whether it can play only in a Gymnasium environment
    sees_hidden: bool = False  # whether it reads the simulator's hidden state
    fingerprint: str | None = None  # of its run folder, if it has one
    uses_log: bool = False  # whether on a site it has a use for the real log's user ids or earlier days
    exploration: float | None = None  # set by an editor's lever; None leaves it to the caller's setting
    training_until: float | None = None  # the time of the last impression that a run or an agent learned from


class PolicyWrapper(ABC):
    """Changes another policy, as an editor's levers do."""

    policy: Any

    @abstractmethod
    def wrap(self, inner: OpenedPolicy) -> OpenedPolicy:
        """Return the changed policy, given ``self.policy`` in its opened form."""


PolicySource = str | os.PathLike[str] | PolicyWrapper | Callable[[Observation], Any]
"""These are what users may give as a policy. ``Policy`` lists the kinds."""


class Policy:
    """``Policy(policy, env)(observation)`` is an action for ``env``, in any of its forms.

    Call it once a step, since it remembers the clicks that it has seen.

    Args:
        policy: ``"random"``, ``"popular"``, ``"content"``, ``"oracle"`` or ``"lookahead"``; a run folder, a
            loaded run or an agent's folder; or a function from an observation to an action, itself or as
            ``"module:function"``.
        env: One of our environments, with or without wrappers.
        exploration: The probability that each position of a slate goes to a random article of the pool.
        seed: For those draws.
        model: The class of the run folder's model, if it is your own.

    Attributes:
        propensities: For the last action, each position's probability given the positions before it.

    Example:
        >>> policy = Policy("content", env, exploration=0.1)
        >>> observation, clicks, *_ = env.step(policy(env.reset(seed=0)[0]))
    """

    def __init__(
        self,
        policy: PolicySource | OpenedPolicy,
        env: gym.Env | VectorEnv | EnvView,
        exploration: float = 0.0,
        seed: int | Sequence[int] | np.random.Generator | None = None,
        model: str | type | None = None,
    ) -> None:
        if not (np.asarray(exploration).dtype.kind in "biuf" and 0 <= exploration <= 1):
            raise InputError(f"exploration cannot be {excerpt(exploration)}: it is a chance, from 0 to 1.")
        opened = open_policy(policy, model)
        view = env if isinstance(env, EnvView) else EnvView(env)
        if opened.needs_site and not view.is_site:
            raise InputError(f"{opened.name} plays only on the site: pass it to compare, without env.")
        self.chooser = opened.chooser(view)
        if opened.exploration is not None:
            exploration = opened.exploration
        # The chooser of the policy "random" returns only placeholders, so every position is filled at random.
        self._exploration = 1 if self.chooser.is_random else exploration
        self._pool_size = view.options.pool_size
        self._rng = np.random.default_rng(seed)
        self.propensities = np.empty(0)
        self._greedy_slates: np.ndarray | None = None  # the chooser's last slates, before exploration

    def __call__(self, observation: Observation) -> np.ndarray:
        """Return the action for an observation of one user or of many."""
        action_shape = (*observation["pool"].shape[:-1], -1)
        if observation["pool"].ndim == 1:
            observation = _BatchOfOne({key: np.asarray(value)[None] for key, value in observation.items()})
        self._greedy_slates = self.chooser.slates(observation)
        is_offered = self.chooser.view.is_offered()
        pool_sizes = self._pool_size if is_offered is None else is_offered.sum(axis=1)
        slates, propensities = explore(self._greedy_slates.copy(), pool_sizes, self._exploration, self._rng)
        self.propensities = propensities.reshape(action_shape)
        return slates.reshape(action_shape)

    def chances(self, action: Any) -> np.ndarray:
        """Return how likely this policy was to take another action, on the observation of the last call.

        Args:
            action: Indices into the pool.

        Returns:
            The probability of each of its positions, given the positions before it.

        Example:
            >>> weight = np.prod(policy.chances(logged_action) / logged_propensities)
        """
        if self._greedy_slates is None:
            raise InputError("Call the policy with an observation first: chances are for the last one.")
        shape = self.propensities.shape
        slates = np.atleast_2d(checked_action(action, shape, self._pool_size))
        return slate_probabilities(slates, self._greedy_slates, self._pool_size, self._exploration).reshape(
            shape
        )


class _BatchOfOne(Observation):
    """A single environment's observation, whose arrays have been given an axis of users."""


class _FunctionChooser(Chooser):
    """Calls a user's function with the observation as the environment gave it, batched or not."""

    def __init__(self, function: Callable[[Observation], Any], view: EnvView) -> None:
        super().__init__(view)
        self._function = function

    def slates(self, observation: Observation) -> np.ndarray:
        """Return the function's action, checked, as [users, slate]."""
        if isinstance(observation, _BatchOfOne):
            observation = {key: value[0] for key, value in observation.items()}
        options = self.view.options
        shape = (*observation["pool"].shape[:-1], options.slate_size)
        return np.array(checked_action(self._function(observation), shape, options.pool_size), ndmin=2)


def open_policy(policy: Any, model: str | type | None = None, **overrides: Any) -> OpenedPolicy:
    """Find and load a policy of any of the kinds that ``Policy`` lists.

    The other arguments apply only to a run folder. ``model`` is the class of its model, or None for a bundled one,
    and ``overrides`` replace its stored settings.
    """
    if isinstance(policy, OpenedPolicy):
        return policy
    if isinstance(policy, PolicyWrapper):
        return policy.wrap(open_policy(policy.policy, model, **overrides))
    if not isinstance(policy, str | os.PathLike):
        unwrapped = policy.func if isinstance(policy, partial) else policy
        return _open_user_code(policy, getattr(unwrapped, "__name__", type(unwrapped).__name__))
    name = os.fspath(policy)
    if isinstance(policy, str) and name in BUILT_IN:
        return OpenedPolicy(name, BUILT_IN[name], sees_hidden=name in ("oracle", "lookahead"))
    if isinstance(policy, str) and name == LOGGED:
        return OpenedPolicy(name, methodcaller("logged_chooser"), needs_site=True)
    if Path(name).expanduser().is_dir():
        return _open_folder(policy, model, overrides)
    if ":" not in name:
        raise InputError(
            f"Unknown policy {excerpt(name)}.{suggestion(name, [*BUILT_IN, LOGGED])} A policy is one of "
            f"{', '.join(BUILT_IN)}, {LOGGED}, the folder of a run or an agent, module:Class or module:function."
        )
    return _open_user_code(imported(name), name)


def imported(name: str) -> Any:
    """Return the class or the function that ``module:Name`` names."""
    try:
        return resolve_name(name)
    except Exception as error:
        raise InputError(
            f"The policy {excerpt(name)} cannot be imported{place_of(error)}: {error}."
        ) from error


def _open_folder(
    source: str | os.PathLike[str], model: str | type | None, overrides: dict[str, Any]
) -> OpenedPolicy:
    """Open the folder of an agent or of a run. ``source`` may also be a loaded run."""
    name = os.fspath(source)
    folder = Path(name).expanduser()
    finish_interrupted_swap(folder)  # A command may have been killed while it replaced this folder.
    if (folder / SUMMARY).is_file():  # Only an agent's folder has this file.
        # ``SUMMARY`` is the agent's JSON file, and ``FORMAT`` the version of it that this code reads.
        training_until = read_versioned(folder / SUMMARY, FORMAT).get("training_until")
        return OpenedPolicy(name, partial(AgentChooser, folder), training_until=training_until)
    # These import RecBole, which is slow, and no other policy needs it.
    from recbole_mindsim.rl.ranker_policy import RankerChooser
    from recbole_mindsim.runs.run import load

    run = load(RunFolder.open(source, model, **overrides))
    return OpenedPolicy(
        name,
        partial(RankerChooser, run),
        fingerprint=run.folder.fingerprint(),
        uses_log="ids" in run.folder.users(),  # whether the run stores the ids of its log's users
        training_until=run.result["training_until"],
    )


def _open_user_code(policy: Any, name: str) -> OpenedPolicy:
    """Open a user's recommender, which takes DataFrames, or their function from an observation to an action."""
    recommender = as_recommender(policy)
    if recommender is not None:
        return OpenedPolicy(
            name,
            # Given a view, this calls ``view.recommender_chooser(recommender, name)``.
            methodcaller("recommender_chooser", recommender, name),
            needs_site=True,
            uses_log=True,
            training_until=getattr(recommender, "training_until", None),
        )
    if makes_instances(policy) or not callable(policy):
        raise InputError(
            f"The policy {excerpt(name)} is no function, and has no method score(candidates, history) "
            "or recommend(requests, items, history)."
        )
    return OpenedPolicy(name, partial(_FunctionChooser, policy), needs_episodes=True)
