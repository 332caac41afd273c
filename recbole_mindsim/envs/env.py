"""The Gymnasium environments."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, MultiDiscrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from recbole_mindsim.envs.render import as_picture, as_text
from recbole_mindsim.errors import InputError, excerpt
from recbole_mindsim.settings.resolve import resolve
from recbole_mindsim.simulator.episodes import Episodes, Observation
from recbole_mindsim.simulator.headlines import with_headlines
from recbole_mindsim.simulator.options import EnvOptions, ExtraOptions, VisitOptions
from recbole_mindsim.simulator.slates import checked_action
from recbole_mindsim.simulator.stored import Simulator

_MOST_USERS = 1_000_000
_RENDERERS: dict[str, Callable[..., Any]] = {"ansi": as_text, "rgb_array": as_picture}
_ELSEWHERE = dict.fromkeys(("days", "reward", "no_click_leaving"), "MINDSimVisits-v0 takes it") | {
    "episode_length": 'its episodes last some "days"',
    "clock": "it always has one",
    "turnover": "its pool follows the clock",
    "autoreset_mode": 'with vectorization_mode, Gymnasium takes it in vector_kwargs={"autoreset_mode": ...}',
}
_METADATA = {"render_modes": list(_RENDERERS), "render_fps": 1}


def refuse_misplaced(given: dict[str, Any], options: Any) -> None:
    for key in given.keys() & _ELSEWHERE.keys() - options.model_fields.keys():
        raise InputError(f"Unknown setting {excerpt(key)} for this environment: {_ELSEWHERE[key]}.")


class _Shared:
    """What the two forms share."""

    _options: Any = EnvOptions
    episodes: Episodes
    render_mode: str | None
    np_random: Any
    _seeded_by: np.random.Generator | None = None

    def _open(
        self, simulator: Any, users: int, long_term: bool, render_mode: str | None, given: dict[str, Any]
    ) -> tuple[Dict, MultiDiscrete]:
        if simulator is None:
            raise InputError("Name the run folder of a trained simulator: simulator=DIR.")
        if render_mode not in (None, *_RENDERERS):
            raise InputError(f'render_mode cannot be {excerpt(render_mode)}: it is "ansi" or "rgb_array".')
        model = given.pop("model", None)
        extras = {key: given.pop(key) for key in list(given) if key in ExtraOptions.model_fields}
        self._extras = resolve(ExtraOptions, {}, extras)
        refuse_misplaced(given, self._options)
        options = resolve(self._options, {}, given)
        if not isinstance(simulator, Simulator):
            simulator = Simulator(Path(simulator).expanduser(), options.device, model)
        if headlines := self._extras.headlines:
            if 2 * len(headlines) > options.pool_size:
                raise InputError(
                    f"{len(headlines)} headlines need a pool_size of at least {2 * len(headlines)}."
                )
            simulator = with_headlines(simulator, headlines, model)
        if isinstance(options, VisitOptions) and long_term:
            raise InputError("long_term is for MINDSim-v0. Here the long-term effects are learned.")
        self.render_mode = render_mode
        self.episodes = Episodes(simulator, options, users, long_term)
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

    def answer(self, question: Callable[..., Any], *arguments: Any) -> Any:
        """For ``EnvView`` alone."""
        return question(self.episodes, *arguments)

    def _start(self, rows: np.ndarray) -> None:
        """A new ``np_random``, as a seed gives, is drawn from once. After that the users' draws are their own."""
        if self._seeded_by is not self.np_random:
            self._seeded_by = self.np_random
            self.episodes.seed(rows, self.np_random)
        self.episodes.start(rows)

    def _about_users(self) -> dict[str, np.ndarray]:
        """What was asked for in ``info``, of the users whose observation comes with it."""
        about = {"user_number": self.episodes.records["user"].copy()} if self._extras.user_number else {}
        return about | self.episodes.hidden_state() if self._extras.hidden_state else about

    def _frame(self, row: int) -> Any:
        observation = {key: value[row] for key, value in self.episodes.state.items()}
        return _RENDERERS[str(self.render_mode)](observation, self.episodes.simulator.catalogue)

    def _checked(self, action: Any, *users: int) -> np.ndarray:
        options = self.episodes.options
        return checked_action(action, (*users, options.slate_size), options.pool_size)


def _refuse_unknown(options: dict[str, Any] | None, known: set[str]) -> None:
    if not isinstance(options, dict | None):
        raise InputError(f"The options of reset cannot be {excerpt(options)}: they should be a dict.")
    for key in (options or {}).keys() - known:
        raise InputError(f"reset has no option {excerpt(key)}. The environment's arguments go to gym.make.")


class MINDSimEnv(_Shared, gym.Env):
    """A news reader, learned from a click log. An agent shows them slates, and earns their clicks.

    ## Action

    `MultiDiscrete([pool_size] * slate_size)`: the slate, as indices into the pool. A repeated index counts
    once, and leaves its later places empty.

    ## Observation

    A `Dict` of fresh `int32` arrays. News is given by number, an index into `news_vectors`, `titles` and
    `categories` of `env.unwrapped`; 0 is an empty place. The user's vector is never shown.

    | Key | Shape | Meaning |
    | --- | --- | --- |
    | `pool` | `pool_size` | The news on offer. One that is clicked or expires is replaced, and never returns. |
    | `shown` | `pool_size` | How often each has been shown. Each showing lowers its chance of a click. |
    | `slate` | `slate_size` | The last slate; zeros at the start of an episode. |
    | `clicks` | `slate_size` | 1 where it was clicked. |
    | `history` | `history_length` | News that the user read before. Left out when the length is 0. |

    ## Reward

    The number of clicks on the slate. The user picks one news after another until they pick *stop*.

    ## Start

    A user, a moment of the days of `split`, and a pool drawn from the news being shown at that moment.

    ## End

    `truncated` after `episode_length` slates, or when no fresh news is left to replace a click.
    `MINDSim-v0` never terminates. In `MINDSimLongTerm-v0` (`long_term=True`) a topic that fills more than
    30% of a slate bores the user, and after three slates in a row without a click they may leave
    (`terminated`).

    ## Arguments

    | Name | Default | Meaning |
    | --- | --- | --- |
    | `simulator` | | The run folder of a MINDSim, or of any model trained with `build_simulator`. |
    | `model` | None | The class of that model, if it is your own. |
    | `slate_size` | 10 | |
    | `pool_size` | 100 | |
    | `turnover` | 0.2 | The share of the pool that expires after each slate, while fresh news lasts. |
    | `episode_length` | 20 | Slates; `"log"` draws it from the training users' numbers of impressions. |
    | `clock` | False | In place of `turnover`, time passes and the pool follows it, as in `MINDSimVisits-v0`. |
    | `history_length` | 5 | 0 is the paper's cold start. |
    | `split` | `"train"` | Whose days, and whose logged users: `"train"`, `"valid"` or `"test"`. |
    | `user_source` | | `"generated"` by the GAN, which is MINDSim's default, or from the `"log"`. |
    | `position_bias` | 0 | The odds of a click at rank r are multiplied by r to the power of minus this. |
    | `single_click` | False | At most one click a slate. |
    | `click_probabilities` | False | `info["click_probabilities"]` holds each place's chance of the first click. |
    | `user_number` | False | `info["user_number"]` says which of the users who can arrive this is. |
    | `hidden_state` | False | For analysis only: `info` has the pool's true `logits`, `boredom` and `habits`. |
    | `headlines` | None | Titles of your own, or a dict from title to category, which start in every pool. |
    | `device` | `"cpu"` | Where the networks run. |
    | `render_mode` | None | `render()` gives the history and the last slate as `"ansi"` text or an `"rgb_array"`. |
    """

    metadata = _METADATA

    def __init__(
        self,
        simulator: str | Path | Simulator | None = None,
        long_term: bool = False,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self.observation_space, self.action_space = self._open(simulator, 1, long_term, render_mode, options)
        self._running = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        _refuse_unknown(options, set())
        super().reset(seed=seed)
        self._start(np.arange(1))
        self._running = True
        return self._observe(), {key: own[0] for key, own in self._about_users().items()}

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
    each row is the same whatever ``num_envs`` is.
    """

    def __init__(
        self,
        num_envs: int = 1,
        simulator: str | Path | Simulator | None = None,
        long_term: bool = False,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **options: Any,
    ) -> None:
        mode = getattr(autoreset_mode, "value", autoreset_mode)
        if mode not in ("NextStep", "SameStep"):
            raise InputError(f'autoreset_mode cannot be {excerpt(mode)}: it is "NextStep" or "SameStep".')
        if not isinstance(num_envs, int | np.integer) or not 0 < num_envs <= _MOST_USERS:
            raise InputError(
                f"num_envs cannot be {excerpt(num_envs)}: it should be a whole number from 1 to {_MOST_USERS:,}."
            )
        self.num_envs, self.metadata = num_envs, _METADATA | {"autoreset_mode": AutoresetMode(mode)}
        spaces = self._open(simulator, num_envs, long_term, render_mode, options)
        self.single_observation_space, self.single_action_space = spaces
        self.observation_space, self.action_space = (batch_space(space, num_envs) for space in spaces)
        self._running, self._resets_at_once = False, mode == "SameStep"

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        chosen = self._chosen(options)
        if np.ndim(seed):  # one for each user, as Gymnasium's own vector forms take
            known = [each for each in seed if each is not None]
            seed = int(np.random.SeedSequence(known).generate_state(1)[0]) if known else None
        super().reset(seed=None if seed is None else int(seed))
        self._start(np.flatnonzero(chosen))
        self._running = True
        return self.episodes.observe(), self._about_everyone()

    def step(self, actions: Any) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if not self._running:
            raise gym.error.ResetNeeded("No episode is running. Call reset() first.")
        episodes, records, info = self.episodes, self.episodes.records, {}
        episodes.step(self._checked(actions, self.num_envs))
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
