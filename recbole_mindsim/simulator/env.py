"""The Gymnasium environments."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, MultiDiscrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from recbole_mindsim.errors import InputError, excerpt
from recbole_mindsim.settings.resolve import resolve
from recbole_mindsim.simulator.episodes import Episodes, Observation
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.stored import Simulator

_METADATA = {"render_modes": ["ansi"], "render_fps": 1}


class _Readers:
    """What the two forms share."""

    episodes: Episodes
    render_mode: str | None

    def _open(
        self, simulator: Any, users: int, long_term: bool, render_mode: str | None, given: dict[str, Any]
    ) -> tuple[Dict, MultiDiscrete]:
        if simulator is None:
            raise InputError("Name the run folder of a trained MINDSim: simulator=DIR.")
        if render_mode not in (None, "ansi"):
            raise InputError(f'render_mode cannot be {excerpt(render_mode)}: the one mode is "ansi".')
        options = resolve(EnvOptions, {}, given)
        if not isinstance(simulator, Simulator):
            simulator = Simulator(Path(simulator).expanduser(), options.device)
        self.episodes, self.render_mode = Episodes(simulator, options, users, long_term), render_mode
        highest = {"shown": 10_000, "clicks": 1}
        spaces = {
            key: Box(0, highest.get(key, len(simulator.table) - 1), value.shape[1:], np.int32)
            for key, value in self.episodes.state.items()
        }
        return Dict(dict(spaces)), MultiDiscrete([options.pool_size] * options.slate_size)

    @property
    def news_vectors(self) -> np.ndarray:
        """[news number, size], read-only. Row 0 is zeros, for an empty place."""
        return self.episodes.simulator.arrays["news_vectors"]

    @property
    def titles(self) -> tuple[str, ...]:
        return self.episodes.simulator.titles

    @property
    def categories(self) -> tuple[str, ...]:
        return self.episodes.simulator.categories

    def _text(self, row: int) -> str:
        state = {key: value[row] for key, value in self.episodes.state.items()}
        lines = [("read", news) for news in state.get("history", ())]
        lines += [
            ("CLICK" if hit else "shown", news)
            for news, hit in zip(state["slate"], state["clicks"], strict=True)
        ]
        return "\n".join(
            f"{mark:5} [{self.categories[news]}] {self.titles[news]}" for mark, news in lines if news
        )


class MINDSimEnv(_Readers, gym.Env):
    """A news reader, simulated by a trained MINDSim. An agent shows them slates, and earns their clicks.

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
    | `simulator` | | The run folder of a trained MINDSim. |
    | `slate_size` | 10 | |
    | `pool_size` | 100 | |
    | `turnover` | 0.2 | The share of the pool that expires after each slate, while fresh news lasts. |
    | `episode_length` | 20 | Slates; `"log"` draws it from the training users' numbers of impressions. |
    | `history_length` | 5 | 0 is the paper's cold start. |
    | `split` | `"train"` | Whose days, and whose logged users: `"train"`, `"valid"` or `"test"`. |
    | `user_source` | `"generated"` | From the GAN, or from the `"log"`. |
    | `position_bias` | 0 | The odds of a click at rank r are multiplied by r to the power of minus this. |
    | `single_click` | False | At most one click a slate. |
    | `click_probabilities` | False | `info["click_probabilities"]` holds each place's chance of the first click. |
    | `device` | `"cpu"` | Where the networks run. |
    | `render_mode` | None | With `"ansi"`, `render()` returns the history and the last slate as text. |
    """

    metadata = _METADATA

    def __init__(
        self,
        simulator: str | Path | None = None,
        long_term: bool = False,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self.observation_space, self.action_space = self._open(simulator, 1, long_term, render_mode, options)
        self._seat, self._running = np.arange(1), False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self.episodes.arrivals.forget()
        self.episodes.start(self._seat, self.np_random)
        self._running = True
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise gym.error.ResetNeeded("No episode is running. Call reset() first.")
        indices = self.episodes.checked(action, (self.episodes.options.slate_size,))
        clicks, left, over, chances = self.episodes.step(self._seat, indices[None], self.np_random)
        self._running = not (left[0] or over[0])
        info = {"click_probabilities": chances[0]} if self.episodes.options.click_probabilities else {}
        return self._observe(), float(clicks[0]), bool(left[0]), bool(over[0]), info

    def render(self) -> Any:
        return self._text(0) if self.render_mode else None

    def _observe(self) -> Observation:
        return {key: value[0] for key, value in self.episodes.observe().items()}


class MINDSimVectorEnv(_Readers, VectorEnv):
    """``num_envs`` users of ``MINDSimEnv``, stepped together as arrays.

    ``autoreset_mode`` is Gymnasium's ``"NextStep"`` (the default) or ``"SameStep"``. All users draw from
    one generator, so a seed repeats a rollout with the same ``num_envs``.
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
        if not isinstance(num_envs, int | np.integer) or num_envs < 1:
            raise InputError(f"num_envs cannot be {excerpt(num_envs)}: it should be a whole number above 0.")
        self.num_envs, self.metadata = num_envs, _METADATA | {"autoreset_mode": AutoresetMode(mode)}
        spaces = self._open(simulator, num_envs, long_term, render_mode, options)
        self.single_observation_space, self.single_action_space = spaces
        self.observation_space, self.action_space = (batch_space(space, num_envs) for space in spaces)
        self._ended: np.ndarray | None = None

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        if np.ndim(seed):  # one for each user, as Gymnasium's own vector forms take
            known = [each for each in seed if each is not None]
            seed = int(np.random.SeedSequence(known).generate_state(1)[0]) if known else None
        super().reset(seed=None if seed is None else int(seed))
        if seed is not None:
            self.episodes.arrivals.forget()
        chosen = np.ones(self.num_envs, bool)
        if self._ended is not None:
            chosen = np.asarray((options or {}).get("reset_mask", chosen), bool)
        self._start(chosen)
        self._ended = ~chosen & (self._ended if self._ended is not None else False)
        return self.episodes.observe(), {}

    def step(self, actions: Any) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if self._ended is None:
            raise gym.error.ResetNeeded("No episode is running. Call reset() first.")
        episodes, shape = self.episodes, (self.num_envs, self.episodes.options.slate_size)
        indices, rows = episodes.checked(actions, shape), np.flatnonzero(~self._ended)
        rewards, chances = np.zeros(self.num_envs), np.zeros(shape, np.float32)
        left, over = np.zeros((2, self.num_envs), bool)
        rewards[rows], left[rows], over[rows], chances[rows] = episodes.step(
            rows, indices[rows], self.np_random
        )
        info: dict[str, Any] = {}
        if episodes.options.click_probabilities:
            info = {"click_probabilities": chances, "_click_probabilities": ~self._ended}
        ended = left | over
        if self.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP:
            self._start(self._ended)
            self._ended = ended
        elif ended.any():
            info = self._with_final(info, ended)
            self._start(ended)
        return episodes.observe(), rewards, left, over, info

    def render(self) -> Any:
        return tuple(map(self._text, range(self.num_envs))) if self.render_mode else None

    def _start(self, chosen: np.ndarray) -> None:
        if chosen.any():
            self.episodes.start(np.flatnonzero(chosen), self.np_random)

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
