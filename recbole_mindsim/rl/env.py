"""The Gymnasium environment, for one user and for many."""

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
from recbole_mindsim.core.threads import OneAtATime
from recbole_mindsim.rl.render import as_picture, as_text
from recbole_mindsim.runs.folder import RunSource
from recbole_mindsim.simulator.episodes import Episodes, Observation, share_of_empty_slates
from recbole_mindsim.simulator.headlines import with_headlines
from recbole_mindsim.simulator.options import LONGEST_EPISODE, GymOptions
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.slates import checked_action
from recbole_mindsim.simulator.stored import load_simulator

_MOST_USERS = 1_000_000
_RENDERERS: dict[str, Callable[..., Any]] = {"ansi": as_text, "rgb_array": as_picture}
_METADATA = {"render_modes": list(_RENDERERS), "render_fps": 1}


def _one_at_a_time(method: Callable[..., Any]) -> Any:
    """The compiled step releases Python's lock, and two calls at once would write into each other's room."""

    @functools.wraps(method)
    def locked(self: "_Shared", *arguments: Any, **keywords: Any) -> Any:
        with self._turns.lock:
            return method(self, *arguments, **keywords)

    return locked


class _Shared:
    """What the two forms share."""

    episodes: Episodes
    render_mode: str | None
    np_random: Any
    _seeded_by: np.random.Generator | None = None
    _spec: EnvSpec | None = None

    @property
    def spec(self) -> EnvSpec | None:
        """Its arguments are made plain, so that it converts to JSON. d3rlpy needs it to have a limit of steps."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        if spec:
            arguments = {key: _plain(value) for key, value in spec.kwargs.items()}
            limit = 100 * LONGEST_EPISODE if isinstance(self, gym.Env) else None  # which no episode reaches
            spec = replace(spec, kwargs=arguments, max_episode_steps=spec.max_episode_steps or limit)
        self._spec = spec

    def _open(
        self,
        simulator: RunSource | Simulator | None,
        model: str | type | None,
        users: int,
        given: dict[str, Any],
    ) -> tuple[Dict, MultiDiscrete]:
        if not isinstance(simulator, str | os.PathLike | Simulator):
            raise InputError("Name the run folder of a trained simulator: simulator=DIR.")
        for key in given.keys() & {
            "frameskip",
            "from_pixels",
        }:  # TorchRL offers them, and then expects these words
            raise TypeError(f"The environment got an unexpected keyword argument '{key}'.")
        if "autoreset_mode" in given:
            raise InputError(
                'With vectorization_mode, Gymnasium takes vector_kwargs={"autoreset_mode": ...}.'
            )
        self._options = options = resolve(GymOptions, {}, given)
        if not isinstance(simulator, Simulator):
            simulator = load_simulator(simulator, options.device, model)
        if model and simulator.user_model.source.bundled_name:
            raise InputError(
                f"model is for a class of your own, and {simulator.name} was trained with a bundled one."
            )
        if options.headlines:
            simulator = with_headlines(simulator, options.headlines)
        self.render_mode, self._turns = options.render_mode, OneAtATime()
        self.episodes = Episodes(simulator, options, users, share_of_empty_slates(simulator, options))
        highest = {"shown": 10_000, "clicks": 1}
        spaces = {
            key: Box(0, highest.get(key, len(simulator.catalogue) - 1), value.shape[1:], np.int32)
            for key, value in self.episodes.state.items()
        }
        return Dict(dict(spaces)), MultiDiscrete([options.pool_size] * options.slate_size)

    @property
    def news_vectors(self) -> np.ndarray:
        """[news number, size], read-only. Row 0 is zeros, for an empty place."""
        return self.episodes.simulator.catalogue.news_vectors

    @property
    def titles(self) -> tuple[str, ...]:
        return self.episodes.simulator.catalogue.titles

    @property
    def categories(self) -> tuple[str, ...]:
        return self.episodes.simulator.catalogue.categories

    @_one_at_a_time
    def answer(self, name: str) -> Any:
        """For ``EnvView`` alone."""
        return operator.attrgetter(name)(self.episodes)

    def _start(self, rows: np.ndarray, seeds: Sequence[int | None] = ()) -> None:
        """A new ``np_random``, as a seed gives, is drawn from once. After that the users' draws are their own."""
        if self._seeded_by is not self.np_random:
            self._seeded_by = self.np_random
            self.episodes.seed(rows, self.np_random)
        for row in rows if len(seeds) else ():
            if (seed := seeds[row]) is not None:  # as a single environment with that seed
                self.episodes.seed(
                    np.array([row]), gym.utils.seeding.np_random(int(seed))[0], as_rows=np.zeros(1, int)
                )
        self.episodes.start(rows)

    def _about_users(self) -> dict[str, np.ndarray]:
        """What was asked for in ``info``, of the users whose observation comes with it."""
        about = {"user_number": self.episodes.records["user"].copy()} if self._options.user_number else {}
        return about | self.episodes.hidden_state() if self._options.hidden_state else about

    def _frame(self, row: int) -> Any:
        observation = {key: value[row] for key, value in self.episodes.state.items()}
        return _RENDERERS[str(self.render_mode)](observation, self.episodes.simulator.catalogue)

    def _checked(self, action: Any, *users: int) -> np.ndarray:
        options = self.episodes.options
        return checked_action(action, (*users, options.slate_size), options.pool_size)


def _plain(argument: Any) -> Any:
    if isinstance(argument, os.PathLike):
        return str(Path(argument).expanduser().resolve())
    return argument.item() if isinstance(argument, np.generic) else argument


def _refuse_unknown(options: dict[str, Any] | None, known: set[str]) -> None:
    if not isinstance(options, dict | None):
        raise InputError(f"The options of reset cannot be {excerpt(options)}: they should be a dict.")
    for key in (options or {}).keys() - known:
        raise InputError(f"reset has no option {excerpt(key)}. The environment's arguments go to gym.make.")


class MINDSimEnv(_Shared, gym.Env):
    """A news reader, learned from a click log. An agent shows them slates, and earns their clicks.

    `MINDSim-v0`, `MINDSimLongTerm-v0` and `MINDSimVisits-v0` are presets of this class.

    ## Action

    `MultiDiscrete([pool_size] * slate_size)`: the slate, as indices into the pool. A repeated index counts
    once, and leaves its later places empty.

    ## Observation

    A `Dict` of fresh `int32` arrays. News is given by number, an index into `news_vectors`, `titles` and
    `categories` of `env.unwrapped`; 0 is an empty place. The user's vector is never shown.

    | Key | Shape | Meaning |
    | --- | --- | --- |
    | `pool` | `pool_size` | The news on offer. One that is clicked or expires is replaced. |
    | `shown` | `pool_size` | How often each has been shown. Each showing lowers its chance of a click. |
    | `slate` | `slate_size` | The last slate; zeros at the start of an episode. |
    | `clicks` | `slate_size` | 1 where it was clicked. |
    | `history` | `history_length` | News that the user read before. Left out when the length is 0. |

    ## Reward

    The number of clicks on the slate. The user picks one news after another until they pick *stop*.

    ## Start

    A user, a moment of the days of `split`, and a pool drawn from the news being shown at that moment.

    ## End

    `truncated` after `episode_length` slates. With `clock`, past
    the end of `split` its days of news come round again.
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
    | `no_click_leaving` | learned, or else 0.25 | There, the chance of leaving after a slate without a click. |
    | `history_length` | 5 | 0 is the paper's cold start. |
    | `split` | `"train"` | Whose days, and whose logged users: `"train"`, `"valid"` or `"test"`. |
    | `user_source` | | `"generated"`, MINDSim's default unless they failed their checks, or from the `"log"`. |
    | `position_bias` | learned, or 0 | The odds of a click at rank r are multiplied by r to the power of minus this. |
    | `single_click` | False | At most one click a slate. |
    | `click_probabilities` | False | `info["click_probabilities"]` holds each place's chance of the first click. |
    | `user_number` | False | `info["user_number"]` says which of the users who can arrive this is. |
    | `hidden_state` | False | For analysis only: `info` has the pool's true `logits`, `boredom` and `habits`. |
    | `headlines` | None | Titles of your own, or a dict from title to category, which start in every pool. |
    | `device` | `"cpu"` | Where the networks run. |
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
        self.observation_space, self.action_space = self._open(simulator, model, 1, options)
        self._running = False

    @_one_at_a_time
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        _refuse_unknown(options, set())
        super().reset(seed=seed)
        self._start(np.arange(1))
        self._running = True
        return self._observe(), {key: own[0] for key, own in self._about_users().items()}

    @_one_at_a_time
    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise gym.error.ResetNeeded("No episode is running. Call reset() first.")
        episodes = self.episodes
        episodes.step(self._checked(action)[None])
        own = episodes.records[0]
        terminated, truncated = bool(own["terminated"]), bool(own["truncated"])
        self._running = not (terminated or truncated)
        info = {key: own[key].item() for key in episodes.info_keys}
        info |= {key: value[0] for key, value in self._about_users().items()}
        if episodes.options.click_probabilities:
            info["click_probabilities"] = episodes.chances[0].copy()
        return self._observe(), float(own["reward"]), terminated, truncated, info

    def render(self) -> Any:
        return self._frame(0) if self.render_mode else None

    def _observe(self) -> Observation:
        return {key: value[0].copy() for key, value in self.episodes.state.items()}


class MINDSimVectorEnv(_Shared, VectorEnv):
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
        if not isinstance(num_envs, int | np.integer) or not 0 < num_envs <= _MOST_USERS:
            raise InputError(
                f"num_envs cannot be {excerpt(num_envs)}: it should be a whole number from 1 to {_MOST_USERS:,}."
            )
        self.num_envs, self.metadata = num_envs, _METADATA | {"autoreset_mode": AutoresetMode(mode)}
        self.autoreset_mode = AutoresetMode(mode)
        spaces = self._open(simulator, model, num_envs, options)
        self.single_observation_space, self.single_action_space = spaces
        self.observation_space, self.action_space = (batch_space(space, num_envs) for space in spaces)
        self._running, self._resets_at_once = False, mode == "SameStep"

    @_one_at_a_time
    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        chosen = self._chosen(options)
        seeds = seed if np.ndim(seed) else ()
        if np.ndim(seed) and np.shape(seed) != (self.num_envs,):
            raise InputError(
                f"seed should be a number, or a list with one for each of the {self.num_envs} users."
            )
        super().reset(seed=None if seed is None or len(seeds) else int(seed))
        self._start(np.flatnonzero(chosen), seeds)
        self._running = True
        return self.episodes.observe(), self._about_everyone()

    @_one_at_a_time
    def step(self, actions: Any) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if not self._running:
            raise gym.error.ResetNeeded("No episode is running. Call reset() first.")
        episodes, records, info = self.episodes, self.episodes.records, {}
        episodes.step(self._checked(actions, self.num_envs))
        if self._max_episode_steps:
            episodes.truncate_after(self._max_episode_steps)
        rewards, terminated, truncated = (
            records[key].copy() for key in ("reward", "terminated", "truncated")
        )
        if episodes.options.click_probabilities:
            info = {
                "click_probabilities": episodes.chances.copy(),
                "_click_probabilities": records["stepped"].copy(),
            }
        for key in episodes.info_keys:
            info |= {key: records[key].copy(), f"_{key}": records["stepped"].copy()}
        if self._resets_at_once and (ended := terminated | truncated).any():
            info = self._with_final(info | self._about_everyone(), ended)
            episodes.start(np.flatnonzero(ended))
        return episodes.observe(), rewards, terminated, truncated, info | self._about_everyone()

    def render(self) -> Any:
        return tuple(map(self._frame, range(self.num_envs))) if self.render_mode else None

    def _about_everyone(self) -> dict[str, np.ndarray]:
        about = self._about_users()
        return about | {f"_{key}": np.ones(self.num_envs, bool) for key in about}

    def _chosen(self, options: dict[str, Any] | None) -> np.ndarray:
        """The users to reset: those of the option ``reset_mask``, or all. The first reset is of all."""
        _refuse_unknown(options, {"reset_mask"})
        everyone = np.ones(self.num_envs, bool)
        mask = np.asarray((options or {}).get("reset_mask", everyone), object)
        if mask.shape != everyone.shape or not np.isin(mask, (0, 1)).all():
            raise InputError(f"reset_mask should hold True or False for each of the {self.num_envs} users.")
        return mask.astype(bool) if self._running else everyone

    def _with_final(self, info: dict[str, Any], ended: np.ndarray) -> dict[str, Any]:
        """Gymnasium's form for same-step resets: an object array with a ``Dict`` for each user who ended."""
        last = {key: value[ended] for key, value in self.episodes.state.items()}
        final = np.full(self.num_envs, None, object)
        final[ended] = [dict(zip(last, values, strict=True)) for values in zip(*last.values(), strict=True)]
        final_info = {key: value & ended if key.startswith("_") else value for key, value in info.items()}
        return info | {
            "final_obs": final,
            "_final_obs": ended,
            "final_info": final_info,
            "_final_info": ended,
        }
