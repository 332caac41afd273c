"""Trains an agent on the training days, and keeps the weights that did best on the validation days."""

import copy
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field
from tqdm import tqdm

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.data.log import DAY
from recbole_mindsim.model.trainer.checkpoint import Checkpoint
from recbole_mindsim.rl.agent import Agent, AgentChooser
from recbole_mindsim.rl.env import MINDSimVectorEnv
from recbole_mindsim.rl.features import Features
from recbole_mindsim.rl.learners.base import Situation, Steps
from recbole_mindsim.rl.policy import Policy
from recbole_mindsim.rl.rollout import CommandSettings, first_episodes
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.clock import episode_seconds
from recbole_mindsim.simulator.simulator import Simulator

_USERS, _STEPS = 256, 21
"""Of one round of playing, after which the agent learns. An episode of the default length takes 21 steps."""
_EPOCHS, _VALID_USERS = 10, 500


class AgentSettings(CommandSettings):
    steps: int = Field(1_000_000, gt=0, le=10**10)
    discount: float = Field(0.97, ge=0, le=1)
    agent_learning_rate: float = Field(0.01, gt=0, le=1)


def train_agent(
    name: str,
    simulator: Simulator,
    settings: AgentSettings,
    path: Path,
    draw: Callable[[str, float, int], Any],
) -> tuple[Agent, list[dict[str, Any]]]:
    """The best agent, and its curve. Each epoch seeds itself, so one that resumes from ``path`` ends the same."""
    env, valid = settings.make_env(_USERS, simulator), _validation_env(simulator, settings)
    torch.manual_seed(settings.seed)
    agent = Agent(name, settings.slate_size, settings.discount)
    _set_scales(agent, env, settings.seed)
    best, optimizer = copy.deepcopy(agent), torch.optim.Adam(agent.parameters(), fused=True)
    checkpoint = Checkpoint(path, {"agent": agent, "best": best, "optimizer": optimizer})
    curve: list[dict[str, Any]] = (checkpoint.restore() or {}).get("curve", [])

    def draw_point(point: dict[str, Any]) -> None:
        for key in ("train_reward", "valid_return"):
            draw(key, point[key], point["steps"])

    for point in curve:
        draw_point(point)
    rounds = -(-settings.steps // (_USERS * _STEPS))
    epochs = np.array_split(np.arange(rounds), min(_EPOCHS, rounds))
    for epoch, own in list(enumerate(epochs))[len(curve) :]:
        seed = int(np.random.SeedSequence([settings.seed, epoch]).generate_state(1)[0])
        torch.manual_seed(seed)
        player, rewards = _Player(agent, env, seed), []
        for number in tqdm(
            own, f"{name}, epoch {epoch + 1}", disable=not settings.show_progress, leave=False
        ):
            optimizer.param_groups[0]["lr"] = settings.agent_learning_rate * min(1, 2 - 2 * number / rounds)
            agent.learner.learn(steps := player.play(), optimizer)
            rewards.append(float(steps.rewards.sum() / steps.is_real.sum() * agent.click_worth))
            if not all(weight.isfinite().all() for weight in agent.parameters()):
                raise InputError("The agent's training diverged. Lower agent_learning_rate.")
        if epoch == 0 and player.ended < _USERS / 2:
            logging.getLogger(__name__).info(
                "Most episodes outlast a tenth of the training, after which all start again. "
                "The agent will hardly learn their end: raise steps."
            )
        earned = _mean_return(agent, valid, settings.seed)
        if all(earned > point["valid_return"] for point in curve):
            best.load_state_dict(agent.state_dict())
        done = int(own[-1] + 1) * _USERS * _STEPS
        curve.append({"steps": done, "train_reward": float(np.mean(rewards)), "valid_return": float(earned)})
        checkpoint.save(curve=curve)
        draw_point(curve[-1])
        logging.getLogger(__name__).info(
            "%s, %s steps: %.3f a slate in training, %.2f an episode on the validation days",
            *(name, f"{done:,}", np.mean(rewards), earned),
        )
    return best, curve


def _mean_return(agent: Agent, env: MINDSimVectorEnv, seed: int) -> float:
    steps = first_episodes(env, partial(AgentChooser, agent), seed)
    return float(sum(env.episodes.records["reward"][rows].sum() for rows, _, _ in steps) / env.num_envs)


def _validation_env(simulator: Simulator, settings: AgentSettings) -> MINDSimVectorEnv:
    """Validation days are few, so there an episode is cut to as many as there are."""
    changes: dict[str, Any] = {"split": "valid"}
    if settings.days:
        whole = episode_seconds(simulator, settings.model_copy(update=changes | {"days": None})) / DAY
        changes["days"] = min(settings.days, whole)
    return settings.make_env(_VALID_USERS, simulator, **changes)


def _set_scales(agent: Agent, env: MINDSimVectorEnv, seed: int) -> None:
    """On slates that are partly random and partly of one topic, so that every feature shows its range."""
    observation, features = env.reset(seed=seed)[0], Features(EnvView(env))
    policy, steps, totals = Policy("content", env, 0.3, seed), [], np.full(2, 1e-9)
    for _ in range(2 * _STEPS):
        steps.append(features(observation))
        observation, rewards, *_ = env.step(policy(observation))
        totals += rewards.sum(), observation["clicks"].sum()
    agent.set_scale(steps)
    agent.click_worth.fill_(totals[0] / totals[1])


class _Player:
    """Goes on with the same episodes from round to round. A round overwrites the states of the last."""

    def __init__(self, agent: Agent, env: MINDSimVectorEnv, seed: int) -> None:
        self._agent, self._env, self._features = agent, env, Features(EnvView(env))
        first, self.ended = agent.state(self._features(env.reset(seed=seed)[0])), 0
        self._states = Situation(*(torch.stack([part] * (_STEPS + 1)) for part in first))

    @torch.no_grad()
    def play(self) -> Steps:
        states, rows = self._states, []
        for part in states:
            part[0] = part[-1]
        for step in range(_STEPS):
            slates = self._agent.learner.act(states.at(step), explores=True)
            seen, rewards, terminated, truncated, _ = self._env.step(slates.numpy())
            self.ended += int(np.count_nonzero(terminated | truncated))
            shares = seen["clicks"] / np.maximum(seen["clicks"].sum(axis=1, keepdims=True), 1)
            rewards = (shares * rewards[:, None] / float(self._agent.click_worth)).astype(np.float32)
            rows.append(
                (slates.numpy(), seen["clicks"], rewards, terminated | truncated, seen["slate"][:, 0] > 0)
            )
            self._agent.state(self._features(seen), states.at(step + 1))
        return Steps(states, *(torch.from_numpy(np.stack(own)) for own in zip(*rows, strict=True)))
