"""The Gymnasium environment, for one user and for many.

``episodes`` runs the simulation, with a row for each user. ``episodes.state`` holds the arrays of the observation,
``episodes.records`` the reward and the flags of the last step, and ``episodes.readers.records`` each reader's own
state. ``episodes.info_keys`` names the fields of that state which go into ``info``. The docstring of ``MINDSimEnv``
explains the options and the keys.
"""

import functools
import operator
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, MultiDiscrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.core.resolve import resolve
from recbole_mindsim.core.threads import CopyableLock
from recbole_mindsim.rl.render import as_picture, as_text
from recbole_mindsim.runs.folder import RunSource
from recbole_mindsim.simulator.episodes import Episodes, Observation, share_of_empty_slates
from recbole_mindsim.simulator.headlines import with_headlines
from recbole_mindsim.simulator.options import LONGEST_EPISODE, GymOptions
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.slates import checked_action
from recbole_mindsim.simulator.stored import load_simulator

_MAX_USERS = 1_000_000
_RENDERERS: dict[str, Callable[..., Any]] = {"ansi": as_text, "rgb_array": as_picture}
_METADATA = {"render_modes": list(_RENDERERS), "render_fps": 1}
_UNREACHABLE_STEP_LIMIT = 100 * LONGEST_EPISODE


def _one_at_a_time(method: Callable[..., Any]) -> Any:
    """Make a method hold its environment's lock.

    The compiled step releases Python's own lock, so two calls at once would write into the same scratch buffers.
    """

    @functools.wraps(method)
    def locked(self: "_EnvBase", *arguments: Any, **keywords: Any) -> Any:
        with self._guard.lock:
            return method(self, *arguments, **keywords)

    return locked


class _EnvBase:
    """What the single and the vector environment share."""

    episodes: Episodes
    render_mode: str | None
    np_random: Any
    _seeded_by: np.random.Generator | None = None  # the ``np_random`` that last seeded the readers
    _spec: EnvSpec | None = None

    @property
    def spec(self) -> EnvSpec | None:
        """Gymnasium's record of how the environment was made."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        """Store ``spec`` with arguments that convert to JSON.

        d3rlpy requires ``max_episode_steps``, so a single environment without one gets a limit that it never reaches.
        """
        if spec:
            arguments = {key: _as_json_value(value) for key, value in spec.kwargs.items()}
            default_limit = _UNREACHABLE_STEP_LIMIT if isinstance(self, gym.Env) else None
            spec = replace(spec, kwargs=arguments, max_episode_steps=spec.max_episode_steps or default_limit)
        self._spec = spec

    def _open(
        self,
        simulator: RunSource | Simulator | None,
        model: str | type | None,
        user_count: int,
        arguments: dict[str, Any],
    ) -> tuple[Dict, MultiDiscrete]:
        """Check the arguments and set up ``episodes``. Return the spaces of one user's observation and action.

        ``model`` is the class of the simulator's model, or None for a bundled one. ``arguments`` holds the other
        keywords that the environment was made with.
        """
        if not isinstance(simulator, str | os.PathLike | Simulator):
            raise InputError("Name the run folder of a trained simulator: simulator=DIR.")
        # TorchRL tries these arguments, and leaves them out if it gets exactly this error.
        for key in arguments.keys() & {"frameskip", "from_pixels"}:
            raise TypeError(f"The environment got an unexpected keyword argument '{key}'.")
        if "autoreset_mode" in arguments:
            raise InputError(
                'With vectorization_mode, Gymnasium takes vector_kwargs={"autoreset_mode": ...}.'
            )
        options = resolve(GymOptions, {}, arguments)
        if not isinstance(simulator, Simulator):
            simulator = load_simulator(simulator, options.device, model)
        # ``bundled_name`` is set if the simulator's model is one that comes with this package.
        if model and simulator.user_model.source.bundled_name:
            raise InputError(
                f"model is for a class of your own, and {simulator.name} was trained with a bundled one."
            )
        if options.headlines:
            simulator = with_headlines(simulator, options.headlines)
        self._options = options
        self._guard = CopyableLock()
        self.render_mode = options.render_mode
        # The last argument is the share of random slates that get no click. A model of visits that was fitted on a log
        # without such slates uses it to correct the rates of staying and returning.
        self.episodes = Episodes(simulator, options, user_count, share_of_empty_slates(simulator, options))

        last_article = len(simulator.catalogue) - 1
        # "shown" counts showings, up to the most slates that an episode may have. Other keys hold article numbers.
        highest_values = {"shown": LONGEST_EPISODE, "clicks": 1}
        spaces: dict[str, gym.Space] = {
            key: Box(0, highest_values.get(key, last_article), array.shape[1:], np.int32)
            for key, array in self.episodes.state.items()
        }
        return Dict(spaces), MultiDiscrete([options.pool_size] * options.slate_size)

    @property
    def news_vectors(self) -> np.ndarray:
        """The articles' vectors [article number, size], read-only. Row 0 is zeros, for an empty position."""
        return self.episodes.simulator.catalogue.news_vectors

    @property
    def titles(self) -> tuple[str, ...]:
        """The articles' titles, by their numbers."""
        return self.episodes.simulator.catalogue.titles

    @property
    def categories(self) -> tuple[str, ...]:
        """The articles' categories, by their numbers."""
        return self.episodes.simulator.catalogue.categories

    @_one_at_a_time
    def answer(self, name: str) -> Any:
        """Return the attribute of ``episodes`` with this dotted name. Only ``EnvView`` calls this."""
        return operator.attrgetter(name)(self.episodes)

    def _start(self, rows: np.ndarray, seeds: Sequence[int | None] = ()) -> None:
        """Start new episodes for the users ``rows``. ``seeds`` is empty, or has a seed or None for every user.

        Gymnasium makes a new ``np_random`` whenever ``reset`` gets a seed. Only then are the readers seeded from it.
        Otherwise they go on with their own streams of random numbers.
        """
        readers = self.episodes.readers
        if self._seeded_by is not self.np_random:
            self._seeded_by = self.np_random
            readers.seed(rows, self.np_random)
        if len(seeds):
            for row in rows:
                seed = seeds[row]
                if seed is not None:  # the user then behaves as that of a single environment with this seed
                    rng, _ = gym.utils.seeding.np_random(int(seed))
                    # ``as_rows`` gives the user the random numbers of row 0, a single environment's only row.
                    readers.seed(np.array([row]), rng, as_rows=np.zeros(1, int))
        self.episodes.start(rows)

    def _optional_info(self) -> dict[str, np.ndarray]:
        """Return the entries that the options ``user_number`` and ``hidden_state`` add to ``info``, as [users, ...]."""
        info = {}
        if self._options.user_number:
            info["user_number"] = self.episodes.readers.records["user"].copy()
        if self._options.hidden_state:
            info |= self.episodes.hidden_state()
        return info

    def _frame(self, row: int) -> Any:
        """Return the observation of the user in ``row`` as text or as a picture, as ``render_mode`` says."""
        observation = {key: array[row] for key, array in self.episodes.state.items()}
        return _RENDERERS[str(self.render_mode)](observation, self.episodes.simulator.catalogue)

    def _checked_action(self, action: Any, *batch_shape: int) -> np.ndarray:
        """Return ``action`` as integers [*batch_shape, slate] that index the pool, or raise an ``InputError``."""
        options = self.episodes.options
        return checked_action(action, (*batch_shape, options.slate_size), options.pool_size)


def _as_json_value(argument: Any) -> Any:
    """Turn a path into absolute text and a NumPy scalar into Python's. Anything else is returned as it is."""
    if isinstance(argument, os.PathLike):
        return str(Path(argument).expanduser().resolve())
    return argument.item() if isinstance(argument, np.generic) else argument


def _require_known_reset_options(options: dict[str, Any] | None, known: set[str]) -> None:
    """Raise an ``InputError`` unless the ``options`` of ``reset`` are None or a dict with only ``known`` keys."""
    if not isinstance(options, dict | None):
        raise InputError(f"The options of reset cannot be {excerpt(options)}: they should be a dict.")
    for key in (options or {}).keys() - known:
        raise InputError(f"reset has no option {excerpt(key)}. The environment's arguments go to gym.make.")


class MINDSimEnv(_EnvBase, gym.Env):
    """A news reader, learned from a click log. An agent shows them slates, and earns their clicks.

    `MINDSim-v0`, `MINDSimLongTerm-v0` and `MINDSimVisits-v0` are presets of this class.

    ## Action

    `MultiDiscrete([pool_size] * slate_size)`: the slate, as indices into the pool. A repeated index counts
    once, and leaves its later positions empty.

    ## Observation

    A `Dict` of fresh `int32` arrays. An article is given by its number, an index into `news_vectors`, `titles` and
    `categories` of `env.unwrapped`; 0 is an empty position. The user's vector is never shown.

    | Key | Shape | Meaning |
    | --- | --- | --- |
    | `pool` | `pool_size` | The articles on offer. One that is clicked or expires is replaced. |
    | `shown` | `pool_size` | How often each has been shown. Each showing lowers its probability of a click. |
    | `slate` | `slate_size` | The last slate; zeros at the start of an episode. |
    | `clicks` | `slate_size` | 1 where it was clicked. |
    | `history` | `history_length` | Articles that the user read before. Left out when the length is 0. |

    ## Reward

    The number of clicks on the slate. The user picks one article after another until they pick *stop*.

    ## Start

    A user, a moment of the days of `split`, and a pool drawn from the articles being shown at that moment.

    ## End

    `truncated` after `episode_length` slates. With `clock`, past
    the end of `split` its days come round again.
    `MINDSim-v0` never terminates. In `MINDSimLongTerm-v0` a topic that fills more than
    30% of a slate bores the user, and after three slates in a row without a click they may leave
    (`terminated`).

    ## Visits

    In `MINDSimVisits-v0` the reader clicks, reads, and stays or leaves. The clock moves on by their reading or to
    their next visit, and the pool is drawn again from what the log was showing then, less what they have clicked.
    `info` has the `seconds` read on the slate, whether the `visit_ended` with it, and its `time`, in seconds since
    1970. The `days` begin at a random time of `split`, and the episode is `truncated` when they are over. It takes
    no `turnover`, `episode_length` or `clock`.

    ## Arguments

    | Name | Default | Meaning |
    | --- | --- | --- |
    | `simulator` | | A MINDSim's run or its folder, or that of any model trained with `build_simulator`. |
    | `model` | None | The class of that model, if it is your own. |
    | `slate_size` | 10 | |
    | `pool_size` | 100 | |
    | `turnover` | 0.2 | The share of the pool that expires after each slate. |
    | `episode_length` | 20 | Slates; `"log"` draws it from the training users' numbers of impressions. |
    | `clock` | False | In place of `turnover`, time passes and the pool follows it, as in `MINDSimVisits-v0`. |
    | `days` | the split's whole days, up to 7 | Of an episode of `MINDSimVisits-v0`. |
    | `reward` | `"clicks"` | There it can be `"seconds"` of reading. |
    | `no_click_leaving` | learned, or else 0.25 | There, the probability of leaving after a slate without a click. |
    | `history_length` | 5 | 0 is the paper's cold start. |
    | `split` | `"train"` | Whose days, and whose logged users: `"train"`, `"valid"` or `"test"`. |
    | `user_source` | | `"generated"`, MINDSim's default unless they failed their checks, or from the `"log"`. |
    | `position_bias` | learned, or 0 | The odds of a click at rank r are multiplied by r to the power of minus this. |
    | `single_click` | False | At most one click a slate. |
    | `click_probabilities` | False | `info["click_probabilities"]` has each position's probability of a first click. |
    | `user_number` | False | `info["user_number"]` says which of the users who can arrive this is. |
    | `hidden_state` | False | For analysis only: `info` has the pool's true `logits`, `boredom` and `habits`. |
    | `headlines` | None | Titles of your own, or a dict from title to category, which start in every pool. |
    | `device` | `"cpu"` | Where a ranker's networks run. MINDSim's users always run on the CPU. |
    | `render_mode` | None | `render()` gives the history and the last slate as `"ansi"` text or an `"rgb_array"`. |

    Example:
        >>> env = gymnasium.make("recbole_mindsim:MINDSim-v0", simulator="saved/mindsim")
        >>> observation, info = env.reset(seed=0)
        >>> observation, clicks, terminated, truncated, info = env.step(np.arange(10))
    """

    metadata = _METADATA

    def __init__(
        self,
        simulator: RunSource | Simulator | None = None,
        model: str | type | None = None,
        **options: Any,
    ) -> None:
        self.observation_space, self.action_space = self._open(
            simulator, model, user_count=1, arguments=options
        )
        self._running = False

    @_one_at_a_time
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start an episode with a new user, and return the first observation."""
        _require_known_reset_options(options, known=set())
        super().reset(seed=seed)
        self._start(rows=np.arange(1))
        self._running = True
        return self._observe(), {key: values[0] for key, values in self._optional_info().items()}

    @_one_at_a_time
    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Show the user a slate, and return what Gymnasium's ``step`` does."""
        if not self._running:
            raise gym.error.ResetNeeded("No episode is running. Call reset() first.")
        episodes = self.episodes
        episodes.step(self._checked_action(action)[None])
        terminated = episodes.records["terminated"].item()
        truncated = episodes.records["truncated"].item()
        self._running = not (terminated or truncated)
        info = {key: episodes.readers.records[key].item() for key in episodes.info_keys}
        for key, values in self._optional_info().items():
            info[key] = values[0]
        if episodes.options.click_probabilities:
            info["click_probabilities"] = episodes.readers.state.first_click_probabilities[0].copy()
        return self._observe(), episodes.records["reward"].item(), terminated, truncated, info

    def render(self) -> Any:
        """Return the user's history and last slate in the form that ``render_mode`` names."""
        return self._frame(row=0) if self.render_mode else None

    def _observe(self) -> Observation:
        """Return a copy of the only user's observation, without the axis of users."""
        return {key: array[0].copy() for key, array in self.episodes.state.items()}


class MINDSimVectorEnv(_EnvBase, VectorEnv):
    """``num_envs`` users of ``MINDSimEnv``, stepped together as arrays.

    ``autoreset_mode`` is Gymnasium's ``"NextStep"`` (the default) or ``"SameStep"``. With one seed, the user of
    each row is the same whatever ``num_envs`` is. ``max_episode_steps`` truncates an episode after so many slates, as
    Gymnasium's ``TimeLimit`` does for a single environment.
    """

    def __init__(
        self,
        num_envs: int = 1,
        simulator: RunSource | Simulator | None = None,
        model: str | type | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        **options: Any,
    ) -> None:
        if max_episode_steps is not None and not (
            isinstance(max_episode_steps, int | np.integer) and max_episode_steps > 0
        ):
            raise InputError(
                f"max_episode_steps cannot be {excerpt(max_episode_steps)}: it is a number of slates."
            )
        self._max_episode_steps = max_episode_steps
        mode = getattr(autoreset_mode, "value", autoreset_mode)
        if mode not in ("NextStep", "SameStep"):
            raise InputError(f'autoreset_mode cannot be {excerpt(mode)}: it is "NextStep" or "SameStep".')
        if not isinstance(num_envs, int | np.integer) or not 0 < num_envs <= _MAX_USERS:
            raise InputError(
                f"num_envs cannot be {excerpt(num_envs)}: it should be a whole number from 1 to {_MAX_USERS:,}."
            )
        self.num_envs = num_envs
        self.autoreset_mode = AutoresetMode(mode)
        self.metadata = _METADATA | {"autoreset_mode": self.autoreset_mode}
        self.single_observation_space, self.single_action_space = self._open(
            simulator, model, num_envs, options
        )
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._running = False

    @_one_at_a_time
    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start new episodes for all users, or for those of the option ``reset_mask``.

        ``seed`` is one number for the whole batch, or a list with one for each user.
        """
        rows = self._rows_to_reset(options)
        if not np.ndim(seed):
            super().reset(seed=None if seed is None else int(seed))
            self._start(rows)
        elif np.shape(seed) == (self.num_envs,):
            self._start(rows, seed)
        else:
            raise InputError(
                f"seed should be a number, or a list with one for each of the {self.num_envs} users."
            )
        self._running = True
        return self.episodes.observe(), self._masked_optional_info()

    @_one_at_a_time
    def step(self, actions: Any) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Show each user a slate, and return what Gymnasium's vector ``step`` does."""
        if not self._running:
            raise gym.error.ResetNeeded("No episode is running. Call reset() first.")
        episodes = self.episodes
        episodes.step(self._checked_action(actions, self.num_envs))
        if self._max_episode_steps:
            episodes.truncate_after(self._max_episode_steps)
        rewards = episodes.records["reward"].copy()
        terminated = episodes.records["terminated"].copy()
        truncated = episodes.records["truncated"].copy()

        # Beside each ``info["key"]``, Gymnasium wants a mask ``info["_key"]`` of the users who have a value there.
        # Those are the users who were shown a slate ("stepped"), and not those whom this step only reset.
        info = {key: episodes.readers.records[key].copy() for key in episodes.info_keys}
        if episodes.options.click_probabilities:
            info["click_probabilities"] = episodes.readers.state.first_click_probabilities.copy()
        info |= {f"_{key}": episodes.records["stepped"].copy() for key in info}
        if self.autoreset_mode is AutoresetMode.SAME_STEP and (has_ended := terminated | truncated).any():
            info = self._with_final_observations(info | self._masked_optional_info(), has_ended)
            episodes.start(np.flatnonzero(has_ended))
        return episodes.observe(), rewards, terminated, truncated, info | self._masked_optional_info()

    def render(self) -> Any:
        """Return each user's history and last slate in the form that ``render_mode`` names."""
        return tuple(map(self._frame, range(self.num_envs))) if self.render_mode else None

    def _masked_optional_info(self) -> dict[str, np.ndarray]:
        """Return ``_optional_info`` with Gymnasium's masks, which say that every user has a value."""
        info = self._optional_info()
        return info | {f"_{key}": np.ones(self.num_envs, bool) for key in info}

    def _rows_to_reset(self, options: dict[str, Any] | None) -> np.ndarray:
        """Return the users of the option ``reset_mask``, or all of them. The first reset is always of all."""
        _require_known_reset_options(options, known={"reset_mask"})
        everyone = np.ones(self.num_envs, bool)
        mask = np.asarray((options or {}).get("reset_mask", everyone), object)
        if mask.shape != everyone.shape or not np.isin(mask, (0, 1)).all():
            raise InputError(f"reset_mask should hold True or False for each of the {self.num_envs} users.")
        return np.flatnonzero(mask.astype(bool) if self._running else everyone)

    def _with_final_observations(self, info: dict[str, Any], has_ended: np.ndarray) -> dict[str, Any]:
        """Add the last observation and ``info`` of each user who has ended, as Gymnasium's same-step resets do."""
        ended_state = {key: array[has_ended] for key, array in self.episodes.state.items()}
        final_observations = np.full(self.num_envs, None, object)
        final_observations[has_ended] = [
            dict(zip(ended_state, arrays, strict=True)) for arrays in zip(*ended_state.values(), strict=True)
        ]
        final_info = {key: value & has_ended if key.startswith("_") else value for key, value in info.items()}
        return info | {
            "final_obs": final_observations,
            "_final_obs": has_ended,
            "final_info": final_info,
            "_final_info": has_ended,
        }
